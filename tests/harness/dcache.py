"""A mock with the habits of a dCache door, which Debian does not have."""

import re
import socket
import zlib

from .ftp import TIMEOUT, block, end, read_blocks
from .mock import Login


class Door(Login):
    features = (
        "EOF",
        "PARALLEL",
        "SIZE",
        "ERET",
        "ESTO",
        "GETPUT",
        "CKSUM ADLER32,MD4,MD5",
        "MODEX",
        "MLST Size*;Type*;",
    )
    pool = "127.0.0.2"
    extended, remote = False, None

    def dcau(self, level):
        return "200 Off." if level == "N" else "202 Not supported."

    def mode(self, mode):
        self.extended = mode == "E"
        return "200 OK."

    def cksm(self, argument):
        """It has only the checksum that it stored."""
        algorithm, start, length, path = argument.split(" ", 3)
        if (algorithm, start, length) != ("ADLER32", "0", "-1"):
            return "504 Checksum is not available"
        return f"213 {zlib.adler32(self.files[path]):08x}"

    def port(self, address):
        *host, high, low = address.split(",")
        self.remote = (".".join(host), int(high) * 256 + int(low))
        return "200 OK."

    def redirect(self, argument):
        self.listener = socket.create_server((self.pool, 0))
        self.listener.settimeout(TIMEOUT)
        high, low = divmod(self.listener.getsockname()[1], 256)
        self.send(f"127 PORT ({self.pool.replace('.', ',')},{high},{low})")
        return re.fullmatch("path=([^;]*);pasv;", argument)[1]

    def get(self, argument):
        return self.retr(self.redirect(argument))

    def put(self, argument):
        return self.stor(self.redirect(argument))

    def mlsd(self, path):
        """A listing is a plain stream, whatever the mode."""
        return super().mlsd(path) if not self.remote else "425 The client expects blocks."

    def retr(self, path):
        if not self.extended:
            return super().retr(path)
        with socket.create_connection(self.remote, TIMEOUT) as connection:
            self.send("150 Sending.")
            connection.sendall(block(0, self.files[path]) + end())
        self.remote = None
        return "226 Sent."

    def stor(self, path):
        if path in self.files:
            return "550 File exists"
        if not self.extended:
            return super().stor(path)
        with self.accept() as connection:
            self.send("150 Receiving.")
            self.files[path] = b"".join(data for _, data in sorted(read_blocks(connection).items()))
        return "226 Stored."
