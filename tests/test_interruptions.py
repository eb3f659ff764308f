"""Kills an end, cuts the link or fills the disk during a tree copy, and then runs the copy again.
BRAID_ROUNDS is how many rounds must land, over all the tests. See docs/reliability.md."""

import collections
import contextlib
import ctypes
import errno
import math
import os
import random
import socket
import subprocess
import time

import pytest

from faults import ENDS, Kind
from faults.scene import REMOTE_ROUTES, Scene, Stage, visible
from harness.files import MIB, hidden_files, sample, small_tree
from harness.programs import FILES, NETWORK, assert_no_sanitizer_report, environment, run
from harness.servers import wait_until

BLOWS = ["kill the client", "kill the server", "cut the link", "cut a stream", "fill the disk"]
ROUNDS = math.ceil(int(os.environ.get("BRAID_ROUNDS", 1)) / len(BLOWS) / len(REMOTE_ROUTES))
STEPS = [Kind.WRITE, Kind.FLUSH, Kind.NAME]
CHECKPOINT_SECONDS = 0.6
PIDFD_OPEN, PIDFD_GETFD = 434, 438  # on every architecture; not every build of Python has them

libc = ctypes.CDLL(None)


def connections_of(pid):
    """Our own descriptors for the TCP connections of a process."""
    found, process = [], libc.syscall(PIDFD_OPEN, pid, 0)
    for number in sorted(map(int, os.listdir(f"/proc/{pid}/fd"))):
        if (fd := libc.syscall(PIDFD_GETFD, process, number, 0)) < 0:
            continue
        info = ctypes.create_string_buffer(1)
        size = ctypes.byref(ctypes.c_int(1))
        is_tcp = libc.getsockopt(fd, socket.IPPROTO_TCP, socket.TCP_INFO, info, size) == 0
        if is_tcp and info.raw == b"\1":  # established
            found.append(fd)
        else:
            os.close(fd)
    os.close(process)
    return found


def reset(fd):
    """Connecting to no address makes the kernel drop a connection, and send a reset."""
    return libc.connect(fd, bytes(16), 16) == 0


class Rounds:
    def __init__(self, stage, scene):
        self.stage, self.scene = stage, scene
        self.plan = stage.injector.plans[ENDS[stage.route.startswith("up")]]
        self.ballast = scene.target.with_name("ballast")
        scene.reset()
        self.plan.arm()
        stage.copy(*self.words("--retry=0"))
        self.reach = self.steps = sum(self.plan.counts[kind] for kind in STEPS)

    def words(self, *flags):
        return "-r", *flags, f"{self.scene.source}/", self.stage.inside(self.scene.target)

    def fill_the_disk(self, chance):
        with open(self.ballast, "wb", 0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(MIB))
        os.truncate(self.ballast, max(self.ballast.stat().st_size - chance.randrange(MIB // 4), 0))

    def strike(self, blow, job, chance):
        """Returns whether there was anything to hit."""
        if blow == "kill the client":
            job.kill()
        elif blow == "kill the server":
            self.stage.server.kill()
        elif blow == "fill the disk":
            self.fill_the_disk(chance)
        else:
            found = connections_of(job.pid)
            victims = found if blow == "cut the link" else chance.sample(found, min(len(found), 1))
            cut = [fd for fd in victims if reset(fd)]
            for fd in found:
                os.close(fd)
            return bool(cut)
        return True

    def interrupt(self, blow, flags, chance):
        """The target's end is held at one of its steps, so that the copy cannot get past the blow.
        Returns the exit status, or None if the blow fell on nothing."""
        self.plan.arm(STEPS, chance.randint(1, self.reach), lasting=True)
        retry = f"--retry={chance.choice([0, 20]) if blow.startswith('cut') else 0}"
        with self.stage.copy.start(*self.words(retry, *flags), stderr=subprocess.PIPE) as job:
            try:
                wait_until(lambda: self.plan.hits or job.poll() is not None)
                time.sleep(chance.choice([0, 0, CHECKPOINT_SECONDS]))
                landed = job.poll() is None and self.strike(blow, job, chance)
                self.plan.disarm()
                errors = job.communicate(timeout=100)[1].decode()
            finally:
                job.kill()
        assert_no_sanitizer_report(errors)
        expected = {"kill the client": [-9], "fill the disk": [FILES]}.get(blow, [NETWORK])
        if blow.startswith("cut") and retry != "--retry=0":
            expected = []
        assert job.returncode in (0, *expected), errors
        if blow == "fill the disk" and job.returncode:
            assert os.strerror(errno.ENOSPC) in errors
        return job.returncode if landed and (job.returncode or blow.startswith("cut")) else None

    def play(self, blow, chance):
        flags = chance.choice([[], [], ["-p3"], ["--clear", "--no-verify"], ["--ordered"]])
        self.scene.reset()
        status = self.interrupt(blow, flags, chance)
        if self.stage.server.process.poll() is not None:
            self.stage.start_server()
        self.stage.await_logouts()
        self.ballast.unlink(missing_ok=True)
        if status in (0, None):
            self.scene.check_complete()
        lacking = self.scene.differences(self.scene.check_unharmed())
        self.stage.copy(*self.words("--retry=0", *flags))
        self.stage.await_logouts()
        self.scene.check_complete()
        assert hidden_files(self.scene.target) == []
        # A late blow may find nothing left to stop, so the next one comes earlier.
        self.reach = (self.reach + 1) // 2 if status is None else self.steps
        if status is None:
            return "missed"
        return "got over it" if status == 0 else "finished on a rerun" if lacking else "too late"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """The largest file is enough for a GridFTP upload to be resumed."""
    root = small_tree(tmp_path_factory.mktemp("tree"), 30, per_directory=8)
    for size in (200_000, 700_000, 2 * MIB, 9 * MIB):
        sample(root / f"d0/{size}", size)
    (root / "link").symlink_to("d0")
    return root


@pytest.mark.once
@pytest.mark.needs_root("mount a small file system")
@pytest.mark.parametrize("route", REMOTE_ROUTES)
def test_a_tree_copy_is_interrupted(braid, site, small_disk, tree, tmp_path, route):
    grow = ["mount", "--options-mode=ignore", "-o", "remount,size=32m", small_disk.path]
    run(*small_disk.prefix, *grow, env=environment())
    tally, seed = collections.Counter(), os.environ.get("BRAID_SEED", "")
    with Stage(route, braid, site, tmp_path, small_disk) as stage:
        rounds = Rounds(stage, Scene(stage.injector, tree, small_disk.seen_from_here / "to"))
        for blow in BLOWS:
            landed = number = 0
            while landed < ROUNDS:
                assert number < 10 + 5 * ROUNDS, f"'{blow}' keeps missing"
                print(name := f"{route}, {blow}, round {seed}/{number}", end=": ")
                print(outcome := rounds.play(blow, random.Random(name)))
                tally[blow, outcome] += 1
                landed += outcome not in ("missed", "too late")
                number += 1
    assert visible(tree) == rounds.scene.new
    print(*(f"{route}, {blow}: {n} {outcome}" for (blow, outcome), n in tally.items()), sep="\n")


def test_a_rerun_replaces_a_link_that_was_left_staged(braid, site, tmp_path):
    (source := tmp_path / "from").mkdir()
    (source / "link").symlink_to("elsewhere")
    (target := tmp_path / "to").mkdir()
    with Stage("up-gridftp", braid, site, tmp_path) as stage:
        plan = stage.injector.plans["server"]
        plan.arm([Kind.FLUSH], 1)
        with stage.copy.start("-r", f"{source}/", target) as job:
            wait_until(lambda: plan.hits)
            job.kill()
        plan.disarm()
        stage.await_logouts()
        assert hidden_files(target)
        stage.copy("-r", f"{source}/", target)
    assert os.listdir(target) == ["link"]
