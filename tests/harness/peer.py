"""Speaks braid/1 as docs/protocol.md has it, over one socket, for peers that misbehave."""

import socket
import stat
import struct
import subprocess
import sys
import tempfile
import zlib

from .programs import BRAID, assert_no_sanitizer_report, environment

TALK, TREE, SMALL = range(3)
ROOT, ENTER, NAME, LEAVE, PROBLEM, END = range(6)
HELLO, WELCOME, REFUSAL, CALL, ENTRY, REPLY, ORDER, SELECT, ENCLOSE, WANT, ASK = range(16, 27)
ANSWER, CLOSE, READING, OUTCOME, NEWS, RESULT = range(27, 33)
DATA, CONFIRM, CREDIT = range(3)


def field(value):
    """A number, bytes, or text."""
    if isinstance(value, str):
        value = value.encode() + b"\0"
    if isinstance(value, bytes):
        return field(len(value)) + value
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + field(value >> 7)


def crc64(data):
    crc = mask = (1 << 64) - 1
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xC96C5795D7870F42 if crc & 1 else 0)
    return crc ^ mask


def entry(mode, size=0, link=""):
    return [mode, 1, 1, size, 0, 1_500_000_000, 0, 1, 1, 0, 0, "", "", link, "", b""]


def finding(step, path, facts, *enclosed):
    return [step, 0, path, *facts, 1, 0, 0, *(enclosed or [0]), 0]


def directory(step, path):
    return finding(step, path, entry(stat.S_IFDIR | 0o755))


def small_file(path, content, step=NAME):
    facts = entry(stat.S_IFREG | 0o644, len(content))
    return finding(step, path, facts, 2, crc64(content), content)


class Message:
    def __init__(self, data):
        self.data = data
        self.type = self.number()

    def number(self):
        value = shift = 0
        while True:
            byte, self.data = self.data[0], self.data[1:]
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value


class Peer:
    def __init__(self, connection):
        connection.settimeout(20)
        self.connection, self.input = connection, connection.makefile("rb")
        self.sent, self.received = [0] * 3, [b""] * 3

    def frame(self, channel, offset, payload=b"", kind=DATA):
        header = struct.pack(">IIQ", kind << 24 | len(payload), channel, offset)
        self.connection.sendall(header + struct.pack(">I", zlib.crc32(header)) + payload)

    def send_raw(self, pipe, body):
        self.frame(pipe, self.sent[pipe], struct.pack(">I", len(body)) + body)
        self.sent[pipe] += 4 + len(body)

    def send(self, pipe, *messages):
        for fields in messages:
            self.send_raw(pipe, b"".join(map(field, fields)))

    def receive(self, pipe, *types):
        """The next message of one of those types, or None at the end of the connection."""
        while True:
            held = self.received[pipe]
            if len(held) >= 4 and len(held) >= (end := 4 + int.from_bytes(held[:4], "big")):
                self.received[pipe] = held[end:]
                if (message := Message(held[4:end])).type in types:
                    return message
            elif not self.take_frame():
                return None

    def take_frame(self):
        try:
            header = self.input.read(20)
        except ConnectionResetError:
            return False
        if header:
            first, channel = struct.unpack(">II", header[:8])
            payload = self.input.read(first & 0xFFFFFF)
            if channel <= SMALL:
                self.received[channel] += payload
        return bool(header)

    def close(self):
        self.input.close()
        self.connection.close()


class FalseServer(Peer):
    """What a braid command reaches when it is given a name on the host 'there'."""

    def __init__(self, braid, *arguments):
        with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := f"{directory}/socket")
            listener.listen()
            listener.settimeout(20)
            script = (
                "import socket, sys, time; s = socket.socket(socket.AF_UNIX);"
                "s.connect(sys.argv[1]); socket.send_fds(s, [bytes(1)], [0]); import os;"
                "os.close(0); os.close(1); os.close(2); time.sleep(60)"
            )
            shell = f"{sys.executable} -S -c '{script}' {path}"
            command, *rest = arguments
            self.job = braid.start(
                command, "-p0", "--retry=0", "-e", shell, *rest, stderr=subprocess.PIPE
            )
            with listener.accept()[0] as carrier:
                super().__init__(socket.socket(fileno=socket.recv_fds(carrier, 1, 1)[1][0]))
        self.connection.sendall(b"220 braid/1\n")
        self.send(TALK, [WELCOME, 0, 0, 0, "", 0, ""])

    def finish(self):
        """Returns the command's status and errors."""
        errors = self.job.communicate(timeout=60)[1].decode(errors="replace")
        self.close()
        assert_no_sanitizer_report(errors)
        return self.job.returncode, errors


class FalseClient(Peer):
    def __init__(self, **variables):
        ours, theirs = socket.socketpair()
        with theirs:
            self.job = subprocess.Popen(
                [BRAID, "remote"],
                stdin=theirs,
                stdout=theirs,
                stderr=subprocess.PIPE,
                env=environment(**variables),
            )
        super().__init__(ours)
        while not self.input.readline().startswith(b"220"):
            pass
        self.send(TALK, [HELLO, 0, 0, 0, 0, b"", 0, 0, 0, 0, ""])

    def order(self, uploads, source, target, *rules):
        """A recursive copy of one source's contents."""
        flags = [1, *[0] * 10, 1, *[0] * 6]
        patterns = [part for rule in rules for part in (0, rule)]
        choices = [0, len(rules), *patterns]
        self.send(TALK, [ORDER, uploads, *flags, 0, 0, *choices, 1, source, "", "", target, 0])

    def finish(self):
        self.close()
        assert_no_sanitizer_report(self.job.communicate(timeout=60)[1].decode(errors="replace"))
        assert self.job.returncode == 0
