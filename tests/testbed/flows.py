"""Bare TCP flows from this host to another, which opens them. The shim takes them for braid's.

    flows.py PID OWN_ADDRESS <plan >results

A plan lists flows: a start in seconds, a control, and either bytes or a stop. A result has the
seconds from the SYN to the last byte, and the sender's last control. For a flow with a stop it also
has samples of [time, bytes received, paced bits a second, round trip in ms].
"""

import asyncio
import contextlib
import ctypes
import json
import socket
import struct
import sys

KEEP_IDLE, KEEP_INTERVAL = 53, 11  # as in lib/kernel/host.h
RTT_AND_PACING = struct.Struct("=68xI32xQ")  # in struct tcp_info
CHUNK = memoryview(bytes(1 << 20))


def new_socket():
    made = socket.socket()
    made.setblocking(False)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEP_IDLE)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEP_INTERVAL)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return made


class Flow:
    def __init__(self, start, control, bytes=None, stop=None):
        self.start, self.control, self.bytes, self.stop = start, control, bytes, stop
        self.received, self.samples = 0, []
        self.accepted = asyncio.get_running_loop().create_future()

    async def send(self, loop):
        sender = await self.accepted
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, self.control.encode())
        left = self.bytes or 1 << 60
        while left > 0:
            await loop.sock_sendall(sender, CHUNK[:left])
            left -= len(CHUNK)
            await asyncio.sleep(0)

    async def receive(self, loop, receiver, scratch):
        while self.received != self.bytes:
            count = await loop.sock_recv_into(receiver, scratch)
            self.received += count
            await asyncio.sleep(0)

    async def sample(self, loop, epoch):
        sender = await self.accepted
        while (now := loop.time() - epoch) < self.stop:
            info = sender.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, RTT_AND_PACING.size)
            rtt_us, pacing = RTT_AND_PACING.unpack(info)
            self.samples.append([now, self.received, 8 * pacing, rtt_us / 1000])
            await asyncio.sleep(0.02)

    async def run(self, epoch, address, by_port, scratch):
        loop = asyncio.get_running_loop()
        await asyncio.sleep(epoch + self.start - loop.time())
        with new_socket() as receiver:
            receiver.bind(("", 0))
            by_port[receiver.getsockname()[1]] = self
            began = loop.time()
            await loop.sock_connect(receiver, address)
            tasks = [loop.create_task(self.send(loop))]
            tasks.append(loop.create_task(self.receive(loop, receiver, scratch)))
            await (self.sample(loop, epoch) if self.stop else tasks[1])
            seconds = loop.time() - began
            for task in tasks:
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task
            with self.accepted.result() as sender:
                control = sender.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
        name = control.rstrip(b"\0").decode()
        return {"seconds": seconds, "control": name, "samples": self.samples}


async def accept(listener, by_port):
    while True:
        sender, (_, port) = await asyncio.get_running_loop().sock_accept(listener)
        by_port.pop(port).accepted.set_result(sender)


async def main(far, own_address):
    listener, by_port, scratch = new_socket(), {}, bytearray(1 << 20)
    listener.bind((own_address, 0))
    listener.listen(4096)
    with open(f"/proc/{far}/ns/net") as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    flows = [Flow(**one) for one in json.load(sys.stdin)]
    epoch = asyncio.get_running_loop().time() + 0.2
    acceptor = asyncio.create_task(accept(listener, by_port))
    runs = [flow.run(epoch, listener.getsockname(), by_port, scratch) for flow in flows]
    json.dump(await asyncio.gather(*runs), sys.stdout)
    acceptor.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
