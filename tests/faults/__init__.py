"""Steers inject.c, and works out from its record what a real disk would hold."""

import ctypes
import enum
import mmap
import os

from harness.programs import BUILD

Kind = enum.IntEnum("Kind", "WRITE FLUSH CLOSE READ LOOK NAME OPEN THREAD MEMORY", start=0)
ENDS = ["client", "server"]
STABLE, CACHED, LOST = range(3)


def numbers(names):
    return [(name, ctypes.c_int64) for name in names.split()]


class Plan(ctypes.Structure):
    _fields_ = (
        *numbers("kinds countdown error lasting hits"),
        ("counts", ctypes.c_int64 * len(Kind)),
        ("first_hit", ctypes.c_char * 32),
    )

    def arm(self, kinds=(), nth=0, error=0, lasting=False):
        """Without an error, the call waits for disarm."""
        ctypes.memset(ctypes.addressof(self), 0, ctypes.sizeof(self))
        self.countdown, self.error, self.lasting = nth, error, lasting
        self.kinds = sum(1 << kind for kind in kinds)

    def disarm(self):
        self.kinds = 0


class Event(ctypes.Structure):
    _fields_ = numbers("kind failed thread device inode start end")


class Board(ctypes.Structure):
    _fields_ = (("plans", Plan * 2), *numbers("event_count"), ("events", Event * (1 << 16)))


def identity(path):
    status = os.lstat(path)
    return os.major(status.st_dev) << 32 | os.minor(status.st_dev), status.st_ino


class Injector:
    def __init__(self, path):
        self.path = path
        with open(path, "w+b") as file:
            file.truncate(ctypes.sizeof(Board))
            self.board = Board.from_buffer(mmap.mmap(file.fileno(), 0))
        self.plans = dict(zip(ENDS, self.board.plans, strict=True))

    def variables(self, end):
        return {
            "LD_PRELOAD": str(BUILD / "tests/inject.so"),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "BRAID_FAULTS": str(self.path),
            "BRAID_FAULTS_END": str(ENDS.index(end)),
        }

    def forget(self):
        self.board.event_count = 0

    def disk(self):
        """The state of each byte that was written, by file. As on Linux and NFS, a flush or a
        close that fails loses what was only cached, though it can still be read and the next flush
        succeeds. The kernel tells of a loss on every open file that it concerns, so a failed syncfs
        stands only for the files that its own thread made."""
        assert self.board.event_count <= len(self.board.events)
        files, makers = {}, {}
        for event in self.board.events[: self.board.event_count]:
            key = event.device, event.inode
            if event.kind == Kind.OPEN:
                files[key], makers[key] = bytearray(), event.thread
            elif event.kind == Kind.WRITE:
                states = files.setdefault(key, bytearray())
                states.extend(bytes(max(event.end - len(states), 0)))
                state = LOST if event.failed else CACHED
                states[event.start : event.end] = bytes([state]) * (event.end - event.start)
            else:
                outcome = bytes([LOST if event.failed else STABLE])
                for other in files:
                    spared = event.failed and makers.get(other) != event.thread
                    if key == other or (key == (other[0], 0) and not spared):
                        files[other] = files[other].replace(bytes([CACHED]), outcome)
        return files

    def refused(self):
        """The files that have not been written since their flush or close failed."""
        files = set()
        for event in self.board.events[: self.board.event_count]:
            if event.kind in (Kind.FLUSH, Kind.CLOSE) and event.failed:
                files.add((event.device, event.inode))
            elif event.kind in (Kind.OPEN, Kind.WRITE):
                files.discard((event.device, event.inode))
        return files
