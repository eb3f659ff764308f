"""Fails the Nth call of each kind during a copy. BRAID_SWEEP is how many values of N to try for
each kind and each shape of copy; without it, a small sample is taken. See docs/reliability.md."""

import collections
import contextlib
import dataclasses
import errno
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from faults import ENDS, Kind, identity
from faults.scene import REMOTE_ROUTES, Scene, Stage
from harness.files import MIB, assert_same, roomy_directory, sample, small_tree
from harness.programs import CREDENTIALS, FILES, INTEGRITY, NETWORK, assert_no_sanitizer_report

SWEEP = int(os.environ.get("BRAID_SWEEP", 0))
STORAGE = [errno.ENOSPC, errno.EDQUOT, errno.EIO]
ERRORS = {
    Kind.WRITE: STORAGE,
    Kind.FLUSH: STORAGE,
    Kind.CLOSE: STORAGE,
    Kind.READ: [errno.EIO],
    Kind.LOOK: [errno.EIO],
    Kind.NAME: STORAGE,
    Kind.OPEN: [errno.EMFILE],
    Kind.THREAD: [errno.EAGAIN],
    Kind.MEMORY: [errno.ENOMEM],
}
STORAGE_KINDS = [Kind.WRITE, Kind.FLUSH, Kind.CLOSE, Kind.NAME]
SHAPES = {
    "file": [],
    "clear": ["--clear", "--no-verify", "-p2"],  # by sendfile and splice
    "slow": ["--bwlimit=600K"],  # long enough to be journalled
    "tree": ["-r"],
    "sync": ["--delete"],
}
PLACES = [("local", "client")] + [(route, end) for route in REMOTE_ROUTES for end in ENDS]


@dataclasses.dataclass(frozen=True)
class Fault:
    shape: str
    kind: Kind
    nth: int
    error: int
    lasting: bool


class Sweep:
    def __init__(self, stage, end, root):
        self.stage, self.end = stage, end
        self.plan = stage.injector.plans[end]
        (single := root / "single").mkdir()
        sample(single / "file", 700_000)
        tree = small_tree(root / "tree", 11, per_directory=6)
        sample(tree / "large", 300_000)
        os.truncate(sample(tree / "sparse", 100_000), MIB // 2)
        (tree / "link").symlink_to("large")
        (tree / "empty").mkdir()
        self.scenes = {
            shape: Scene(stage.injector, tree if shape in ("tree", "sync") else single, root / "to")
            for shape in SHAPES
        }

    def copy(self, shape, status):
        scene = self.scenes[shape]
        source = scene.source / "file" if scene.source.name == "single" else f"{scene.source}/"
        command = "sync" if shape == "sync" else "cp"
        words = "--retry=1", *SHAPES[shape], source, scene.target
        try:
            result = self.stage.copy(*words, command=command, status=status, timeout=60)
            self.stage.await_logouts()
        finally:
            self.plan.disarm()
        return result

    def census(self, shape):
        """How many calls of each kind a copy makes."""
        self.scenes[shape].reset()
        self.plan.arm()
        self.copy(shape, 0)
        self.scenes[shape].check_complete(shape == "sync")
        kinds = (Kind.WRITE, Kind.FLUSH, Kind.CLOSE) if shape == "slow" else Kind
        return {kind: self.plan.counts[kind] for kind in kinds if self.plan.counts[kind]}

    def log(self):
        return self.stage.server.log if self.stage.server else ""

    def inject(self, fault):
        """Returns the exit status, or None if this time there were not so many calls."""
        scene, deletes, logged = self.scenes[fault.shape], fault.shape == "sync", len(self.log())
        scene.reset()
        self.plan.arm([fault.kind], fault.nth, fault.error, fault.lasting)
        result = self.copy(fault.shape, None)
        log = self.log()[logged:]
        assert_no_sanitizer_report(log)
        assert " died: " not in log
        if result.returncode == 0:
            scene.check_complete(deletes)
            kept = {identity(path) for path in (scene.target, *scene.target.rglob("*"))}
            assert not kept & self.stage.injector.refused(), "a failed flush or close was ignored"
            return 0 if self.plan.hits else None
        assert self.plan.hits, result.errors
        assert result.returncode in (CREDENTIALS, NETWORK, FILES, INTEGRITY), result.errors
        assert re.fullmatch("(braid: .*\n)+", result.errors), result.errors
        # The server's own troubles may be told only in its log; those of the user's files may not.
        told = result.errors + log * (fault.kind not in STORAGE_KINDS)
        # A listener without descriptors makes room by turning a connection away.
        crowded = self.plan.first_hit == b"accept4" and "Too many connections" in result.errors
        assert crowded or os.strerror(fault.error) in told, f"no cause in: {result.errors}{log}"
        scene.check_unharmed(deletes)
        self.copy(fault.shape, 0)
        scene.check_complete(deletes)
        return result.returncode

    def run(self, faults):
        tally, problems = collections.Counter(), []
        for fault in faults:
            try:
                while (status := self.inject(fault)) is None:
                    assert fault.nth > 1, "the fault was never injected"
                    fault = dataclasses.replace(fault, nth=fault.nth * 3 // 4)
                tally["failed cleanly" if status else "got over it"] += 1
            except (AssertionError, subprocess.TimeoutExpired) as problem:
                problems.append(f"{fault} in {self.plan.first_hit.decode()}: {problem}")
                print(problems[-1])
                self.stage.start_server()
        print(self.stage.route, self.end, dict(tally))
        assert not problems, "\n".join(problems)
        assert tally


@pytest.fixture
def sweep(request, braid, site, tmp_path):
    route, end = request.param
    with roomy_directory(16 * MIB) as root, Stage(route, braid, site, tmp_path) as stage:
        yield Sweep(stage, end, Path(root))


@pytest.mark.parametrize("sweep", PLACES, indirect=True, ids="-".join)
def test_any_call_may_fail(sweep):
    chance = random.Random(f"{sweep.stage.route} {sweep.end} {os.environ.get('BRAID_SEED')}")
    shapes = list(SHAPES) if SWEEP else [chance.choice(["file", "clear", "tree", "sync"])]
    faults = [
        Fault(shape, kind, nth, chance.choice(ERRORS[kind]), chance.random() < 0.25)
        for shape in shapes
        for kind, count in sweep.census(shape).items()
        for nth in sorted(chance.sample(range(1, count + 1), min(count, SWEEP or 1)))
    ]
    sweep.run(faults)


@pytest.mark.once
@pytest.mark.parametrize(
    ("sweep", "shape", "kinds", "some"),
    [
        (("local", "client"), "file", [*STORAGE_KINDS, Kind.LOOK, Kind.OPEN], slice(None)),
        (("local", "client"), "tree", [Kind.FLUSH, Kind.CLOSE], slice(12)),
        (("local", "client"), "tree", [Kind.LOOK], slice(-6, None)),  # of directories
        (("down-braid", "client"), "slow", [Kind.FLUSH], slice(1)),  # of a checkpoint
        (("up-gridftp", "server"), "file", [Kind.FLUSH, Kind.CLOSE, Kind.THREAD], slice(None)),
        (("up-gridftp", "server"), "clear", [Kind.OPEN], slice(-21, -15)),  # of the trusted CAs
        (("down-braid", "server"), "file", [Kind.READ, Kind.THREAD], slice(None)),
    ],
    indirect=["sweep"],
)
def test_each_of_these_calls_may_fail(sweep, shape, kinds, some):
    counts = sweep.census(shape)
    sweep.run(
        Fault(shape, kind, nth, ERRORS[kind][0], lasting=False)
        for kind in kinds
        for nth in range(1, counts[kind] + 1)[some]
    )


@pytest.mark.once
def test_any_real_limit_on_descriptors(braid, ours, tmp_path):
    source, statuses = sample(tmp_path / "source", 100_000), []
    while 0 not in statuses:
        limited = braid.using("prlimit", f"--nofile={4 + len(statuses)}")
        result = limited("cp", "--retry=0", ours.url(source), tmp_path / "to", status=None)
        assert result.returncode in (0, CREDENTIALS, NETWORK, FILES)
        assert bool(result.returncode) == (os.strerror(errno.EMFILE) in result.errors)
        statuses.append(result.returncode)
    assert len(statuses) > 10
    assert_same(source, tmp_path / "to")


def test_an_aborted_transfer_tells_why_its_connection_failed(gsi, tmp_path):
    with gsi.connect() as stream:
        gsi.send(f"STOR {tmp_path}/to")
        stream.sendall(b"no handshake")
        with contextlib.suppress(ConnectionResetError):
            while stream.recv(100):
                pass
    assert "aborted, after a connection was refused: TLS failed" in gsi("ABOR", 426)
