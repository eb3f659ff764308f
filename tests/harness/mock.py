"""A stream-mode server over a dictionary of files. Tests subclass it to make it misbehave."""

import base64
import contextlib
import hashlib
import socket
import ssl
import threading

from .ftp import TIMEOUT, Tokens, read_exactly, tls_context


def read_record(connection):
    header = read_exactly(connection, 5)
    return header + read_exactly(connection, int.from_bytes(header[3:]))


class Login:
    """One connection. A method named after a verb answers it, and returns the final reply."""

    features = ("MLST Type*;Size*;", "CKSM MD5:10;")
    greeting = "220 Mock."

    def __init__(self, mock, connection):
        self.mock, self.files, self.connection = mock, mock.files, connection
        self.tokens = self.listener = self.renamed = None
        self.secure = False
        self.protection = "C"

    def send(self, reply):
        for line in reply.split("\n"):
            data = line.encode(errors="surrogateescape") + b"\r\n"
            if self.secure:
                data = b"632 " + base64.b64encode(self.tokens.wrap(data)) + b"\r\n"
            self.connection.sendall(data)

    def serve(self):
        with self.connection, self.connection.makefile("rb") as lines, contextlib.suppress(OSError):
            self.send(self.greeting)
            for raw in lines:
                line = self.tokens.unwrap(base64.b64decode(raw[4:])) if self.secure else raw
                verb, _, argument = line[:-2].decode(errors="surrogateescape").partition(" ")
                self.mock.commands.append(f"{verb} {argument}")
                reply = getattr(self, verb.lower(), lambda _: "200 OK.")(argument)
                if reply:
                    self.send(reply)
                    self.secure |= reply.startswith("235")

    def context(self, credential_file):
        return tls_context(credential_file, True, self.mock.version, self.mock.tickets)

    def auth(self, _):
        self.tokens = Tokens(self.context(self.mock.site.host_file))
        self.shaken = False
        return "334 Go on."

    def adat(self, token):
        if self.shaken:
            return self.delegation(self.tokens.unwrap(base64.b64decode(token)))
        self.shaken = self.tokens.shake(base64.b64decode(token))
        answer = self.tokens.outgoing.read() or self.tokens.wrap(b"\0")
        return "335 ADAT=" + base64.b64encode(answer).decode()

    def delegation(self, message):
        """A proxy that is offered is declined."""
        assert message in (b"0", b"D")
        return "235 Done."

    def user(self, _):
        return "230 Welcome."

    def feat(self, _):
        return "\n".join(["211-Features", *(f" {one}" for one in self.features), "211 End."])

    def prot(self, level):
        self.protection = level
        return "200 OK."

    def missing(self):
        return "550 No such file or directory"

    def facts(self, path):
        if path in self.files:
            return f"Type=file;Size={len(self.files[path])};"
        return "Type=dir;" if path.rstrip("/") in self.mock.listings else None

    def mlst(self, path):
        facts = self.facts(path)
        return f"250-Facts\n {facts} {path}\n250 End." if facts else self.missing()

    def size(self, path):
        return f"213 {len(self.files[path])}" if path in self.files else self.missing()

    def cksm(self, argument):
        return "213 " + hashlib.md5(self.files[argument.split(" ", 3)[3]]).hexdigest()

    def pasv(self, _):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(TIMEOUT)
        high, low = divmod(self.listener.getsockname()[1], 256)
        return f"227 Passive (127,0,0,1,{high},{low})"

    def accept(self):
        with self.listener:
            connection, _ = self.listener.accept()
        connection.settimeout(TIMEOUT)
        if not self.secure or "DCAU" not in self.features:
            return connection
        context = self.context(self.mock.data_credential)
        if self.protection == "P":
            return context.wrap_socket(connection, server_side=True)
        tokens, shaken = Tokens(context), False
        while not shaken:
            shaken = tokens.shake(read_record(connection))
            connection.sendall(tokens.outgoing.read())
        if tokens.tls.version() == "TLSv1.3":
            connection.sendall(tokens.wrap(b"\0"))
        assert tokens.unwrap(read_record(connection)) == b"0"
        return connection

    def deliver(self, data):
        with self.accept() as connection:
            self.send("150 Sending.")
            connection.sendall(data)
        return "226 Sent."

    def retr(self, path):
        return self.deliver(self.files[path])

    def mlsd(self, path):
        return self.deliver(
            b"".join(line + b"\r\n" for line in self.mock.listings[path.rstrip("/")])
        )

    def stor(self, path):
        data = b""
        with self.accept() as connection, contextlib.suppress(ssl.SSLEOFError):
            self.send("150 Receiving.")
            while piece := connection.recv(1 << 20):
                data += piece
        self.files[path] = data
        return "226 Stored."

    def dele(self, path):
        return "250 Gone." if self.files.pop(path, None) is not None else self.missing()

    def rnfr(self, path):
        self.renamed = path
        return "350 Go on."

    def rnto(self, path):
        self.files[path] = self.files.pop(self.renamed)
        return "250 Renamed."


class Mock:
    def __init__(self, login=Login, files=None, listings=None, site=None, version=None, tickets=0):
        self.login, self.site, self.version, self.tickets = login, site, version, tickets
        self.files, self.listings = dict(files or {}), {"": []} | (listings or {})
        self.data_credential = site and site.proxy_file
        self.commands = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                login = self.login(self, connection)
                threading.Thread(target=login.serve, daemon=True).start()

    def url(self, path):
        return f"{'gsiftp' if self.site else 'ftp'}://localhost:{self.port}{path}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
