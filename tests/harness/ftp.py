"""A raw GridFTP peer, for saying what no real program would."""

import base64
import contextlib
import re
import socket
import ssl
import struct

EOF, EOD, CLOSE = 0x40, 0x08, 0x04
TIMEOUT = 20


def tls_context(credential_file, is_server=False, version=None, tickets=0):
    """It shows a credential and checks none: the checking is what braid is tested for."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_ciphers("HIGH:!aNULL:@SECLEVEL=0")
    context.load_cert_chain(credential_file)
    if version:
        context.minimum_version = context.maximum_version = version
    if is_server:
        context.num_tickets = tickets
    return context


class Tokens:
    """TLS without a socket."""

    def __init__(self, context):
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_side=is_server)

    def shake(self, received):
        """Returns whether the handshake is over."""
        self.incoming.write(received)
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
            return True
        return False

    def wrap(self, text):
        self.tls.write(text)
        return self.outgoing.read()

    def unwrap(self, records):
        self.incoming.write(records)
        text = b""
        with contextlib.suppress(ssl.SSLWantReadError):
            while piece := self.tls.read(65536):
                text += piece
        return text


def block(offset, data=b"", flags=0):
    return struct.pack(">BQQ", flags, len(data), offset) + data


def end(streams=1):
    return block(streams, flags=EOF | EOD)


def read_exactly(connection, size):
    data = b""
    while len(data) < size:
        piece = connection.recv(size - len(data))
        assert piece, "the connection closed early"
        data += piece
    return data


def read_all(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def read_blocks(connection):
    """Returns {offset: data} up to the EOD."""
    blocks = {}
    while True:
        flags, size, offset = struct.unpack(">BQQ", read_exactly(connection, 17))
        if size and not flags & EOF:
            blocks[offset] = read_exactly(connection, size)
        if flags & EOD:
            return blocks


class Control:
    """A control connection. Replies come back as text, with their lines joined by LF."""

    def __init__(self, server):
        self.address = server.address
        self.socket = socket.create_connection((server.address, server.port), TIMEOUT)
        self.lines = self.socket.makefile("rb")
        self.tokens = None
        self.markers = []
        self.expect(220)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.lines.close()
        self.socket.close()

    def send(self, command):
        line = (command if isinstance(command, bytes) else command.encode()) + b"\r\n"
        if self.tokens:
            line = b"ENC " + base64.b64encode(self.tokens.wrap(line)) + b"\r\n"
        self.socket.sendall(line)

    def line(self):
        line = self.lines.readline()
        assert line.endswith(b"\r\n"), f"the server hung up: {line}"
        if self.tokens:
            assert line.startswith(b"632")
            line = self.tokens.unwrap(base64.b64decode(line[4:]))
        return line[:-2].decode(errors="surrogateescape")

    def any_reply(self):
        lines = [self.line()]
        while not lines[-1].startswith(lines[0][:3] + " "):
            lines.append(self.line())
        return "\n".join(lines)

    def reply(self):
        """The next reply that is not a marker. Markers are kept."""
        while (reply := self.any_reply())[:3] in ("111", "112", "113"):
            self.markers.append(reply)
        return reply

    def expect(self, *codes):
        for code in codes:
            reply = self.reply()
            assert reply.startswith(str(code)), reply
        return reply

    def outcome(self):
        """The final reply to a transfer, whether or not it got as far as a 150."""
        while (reply := self.reply()).startswith("1"):
            pass
        return reply

    def __call__(self, command, *codes):
        self.send(command)
        return self.expect(*codes or ["2"])

    def adat(self, token):
        self.send(b"ADAT " + base64.b64encode(token))
        reply = self.reply()
        return reply, base64.b64decode(reply[9:]) if reply.startswith("335") else b""

    def authenticate(self, credential_file, signer=None, version=None):
        """Returns the last reply. With a signer, delegates."""
        self("AUTH GSSAPI", 334)
        tokens = Tokens(tls_context(credential_file, version=version))
        received = b""
        while not tokens.shake(received) or tokens.outgoing.pending:
            reply, received = self.adat(tokens.outgoing.read())
            if not reply.startswith("335"):
                return reply
        tokens.unwrap(b"")
        reply, received = self.adat(tokens.wrap(b"D" if signer else b"0"))
        if signer:
            reply, _ = self.adat(tokens.wrap(signer.delegate(tokens.unwrap(received))))
        self.tokens = tokens
        return reply

    def login(self, credential_file, user=":globus-mapping:", **options):
        """Returns the reply that settled it."""
        reply = self.authenticate(credential_file, **options)
        if reply.startswith("235"):
            self(f"USER {user}", 331)
            self.send("PASS x")
            reply = self.reply()
        return reply

    def anonymous(self):
        self("USER anonymous", 331)
        self("PASS x", 230)
        self("TYPE I")
        return self

    def passive_port(self):
        return int(re.search(r"\|(\d+)\|", self("EPSV", 229))[1])

    def connect(self, port=None):
        return socket.create_connection((self.address, port or self.passive_port()), TIMEOUT)

    def listen(self):
        listener = socket.create_server((self.address, 0))
        listener.settimeout(TIMEOUT)
        self(f"EPRT |1|{self.address}|{listener.getsockname()[1]}|")
        return listener

    def get(self, command):
        connection = self.connect()
        self(command, 150)
        data = read_all(connection)
        self.expect(226)
        return data

    def put(self, command, data):
        """Sends those bytes on one connection, closes it, and returns the final reply."""
        with self.connect() as connection:
            self.send(command)
            with contextlib.suppress(ConnectionError):
                connection.sendall(data)
        return self.outcome()
