"""A TCP relay in front of a server, through which a test can watch, damage or cut streams."""

import contextlib
import socket
import struct
import threading


class Connection:
    def __init__(self, number, near, far):
        self.number, self.sockets = number, (near, far)
        self.passed = 0

    def cut(self):
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)


class Relay:
    """meddle(connection, data) returns what to pass on. Connections are numbered from 0."""

    def __init__(self, server, meddle=lambda _, data: data):
        self.server, self.meddle = server, meddle
        self.connections = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def url(self, path):
        return self.server.url(path).replace(f":{self.server.port}/", f":{self.port}/", 1)

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                far = socket.create_connection((self.server.address, self.server.port))
                self.connections.append(connection := Connection(len(self.connections), near, far))
                for way in ((near, far), (far, near)):
                    threading.Thread(
                        target=self.carry, args=(connection, *way), daemon=True
                    ).start()

    def carry(self, connection, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                connection.passed += len(data)
                target.sendall(self.meddle(connection, data))
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        for connection in self.connections:
            connection.cut()
            for end in connection.sockets:
                end.close()
