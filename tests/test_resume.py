"""Running a command again, and what braid survives by itself."""

import os
import random
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness.files import MIB, assert_same, hidden_files, sample, snapshot
from harness.programs import FILES, INTEGRITY, NETWORK, assert_no_sanitizer_report, tool
from harness.relay import Relay
from harness.routes import BOTH_PROTOCOLS, Route, events_in
from harness.servers import braid_server, globus_server, wait_until

SIZE = 24 * MIB
SLOW = "--bwlimit=12M"
JOURNALLED = [
    "up-braid",
    "down-braid",
    "up-ssh",
    "up-gridftp",
    "down-gridftp",
    "down-theirs",
    "local",
]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

ways = pytest.mark.parametrize("way", ["up", "down"])


@pytest.fixture
def source(tmp_path):
    return sample(tmp_path / "source", SIZE)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "target").mkdir()
    (path := tmp_path / "target/old").write_bytes(b"precious")
    return path


def journalled(directory):
    """How many bytes the journal there vouches for."""
    for path in directory.glob(".braid-*.ranges"):
        try:
            words = [word for (word,) in struct.iter_unpack(">Q", path.read_bytes())]
            bounds = words[4 : 4 + 2 * words[3]]
        except FileNotFoundError, IndexError:
            return 0
        return sum(bounds[1::2]) - sum(bounds[::2])
    return 0


def interrupt(copy, source, old, number=signal.SIGKILL, *flags):
    with copy.start(SLOW, *flags, source, old, stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: journalled(old.parent) > MIB)
        job.send_signal(number)
    assert job.returncode == -number
    assert old.read_bytes() == b"precious"
    (partial,) = old.parent.glob(".braid-*.part")
    wait_until(lambda: subprocess.call(["flock", "-n", partial, "true"]) == 0)
    return partial


def finish(job):
    """Returns the summary of a job that was started with --json."""
    output, errors = job.communicate(timeout=100)
    assert_no_sanitizer_report(errors.decode())
    assert job.returncode == 0, errors
    return events_in(output)[-1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("copy", JOURNALLED, indirect=True)
def test_the_same_command_resumes(copy, source, old, number):
    interrupt(copy, source, old, number)
    held = journalled(old.parent)
    assert copy.summary(source, old)["bytes"] == SIZE - held
    assert_same(source, old)
    assert hidden_files(old.parent) == []


@pytest.mark.parametrize("copy", ["up-gridftp", "down-gridftp", "down-theirs"], indirect=True)
def test_stream_mode_resumes(copy, source, old):
    interrupt(copy, source, old, signal.SIGKILL, "--parallel=0")
    assert copy.summary("--parallel=0", source, old)["bytes"] < SIZE
    assert_same(source, old)


@pytest.mark.parametrize("flag", ["--parallel=0", "--parallel=3"])
@pytest.mark.parametrize("changes", [False, True])
def test_an_upload_to_globus_resumes(braid, theirs, source, old, flag, changes):
    words = [flag, source, old]
    copy = Route("up-theirs", braid, theirs.url)
    with copy.start(SLOW, *words, stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: any(one.stat().st_size > 12 * MIB for one in hidden_files(old.parent)))
        job.kill()
    wait_until(lambda: not theirs.children())
    if changes:
        sample(source, SIZE, seed=1)
    assert (copy.summary(*words)["bytes"] == SIZE) == changes
    assert_same(source, old)
    assert hidden_files(old.parent) == []


@pytest.mark.parametrize("doubt", ["journal", "source", "partial"])
@pytest.mark.parametrize("copy", JOURNALLED, indirect=True)
def test_what_is_in_doubt_is_sent_again(copy, source, old, doubt):
    partial = interrupt(copy, source, old)
    if doubt == "journal":
        os.truncate(partial.with_suffix(".ranges"), 40)
    else:  # with the same size and time
        before = source.stat()
        with open(source if doubt == "source" else partial, "r+b") as file:
            file.write(b"different")
        if doubt == "source":
            os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert copy.summary(source, old)["bytes"] == SIZE
    assert_same(source, old)


@pytest.mark.parametrize("victim", ["client", "server"])
@ways
def test_twenty_kills(braid, site, source, old, way, victim):
    new, generator = source.read_bytes(), random.Random(6)
    for _ in range(20):
        with braid_server(site.server_env()) as server:
            copy = Route(way, braid, server.url, "--retry=0")
            flags = [f"--bwlimit={generator.choice([4, 20, 200])}M", "-p3"]
            with copy.start(*flags, source, old, stderr=subprocess.DEVNULL) as job:
                time.sleep(generator.uniform(0, 0.8) ** 2)
                (job if victim == "client" else server).kill()
            assert old.read_bytes() in ((new,) if job.returncode == 0 else (b"precious", new))
            if old.stat().st_size == SIZE:
                old.write_bytes(b"precious")
    with braid_server(site.server_env()) as server:
        Route(way, braid, server.url)(source, old)
    assert_same(source, old)
    assert hidden_files(old.parent) == []


@pytest.mark.parametrize("copy", ["up-braid", "down-braid", "down-gridftp"], indirect=True)
def test_a_tree_resumes(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for number in range(400):
        sample(root / str(number), 30_000 if number % 40 else 500_000, seed=number)
    target = tmp_path / "to"
    with copy.start("-r", "--bwlimit=4M", f"{root}/", target) as job:
        wait_until(lambda: len(list(target.glob("[0-9]*"))) > 20)
        job.kill()
    done = len(list(target.glob("[0-9]*")))
    assert copy.summary("-r", f"{root}/", target)["unchanged"] >= done
    assert snapshot(target) == snapshot(root)


@pytest.mark.parametrize(
    ("route", "start"),
    [
        ("up-braid", braid_server),
        ("down-braid", braid_server),
        ("up-theirs", globus_server),
        ("down-theirs", globus_server),
    ],
)
def test_a_restarted_server_is_survived(braid, site, source, tmp_path, route, start):
    (root := tmp_path / "tree").mkdir()
    source.rename(root / "large")
    sample(root / "small", 100)
    target = tmp_path / "to"
    with start(site.server_env()) as server:
        job = Route(route, braid, server.url).start("-r", SLOW, "--json", root, target, **PIPES)
        wait_until(lambda: any(one.stat().st_size > 9 * MIB for one in target.rglob(".braid*")))
    time.sleep(1)
    with start(site.server_env(), port=server.port):
        assert finish(job)["errors"] == 0
    assert snapshot(target / "tree") == snapshot(root)
    assert hidden_files(target) == []


@ways
def test_a_server_that_stays_away_is_given_up(braid, site, source, old, way):
    with braid_server(site.server_env()) as server:
        job = Route(way, braid, server.url).start("--retry=1", SLOW, source, old, **PIPES)
        wait_until(lambda: journalled(old.parent))
    warning, error = job.communicate(timeout=60)[1].decode().splitlines()
    assert "trying again for up to 1 s" in warning
    assert "cannot connect" in error
    assert (job.returncode, old.read_bytes()) == (NETWORK, b"precious")


@ways
def test_a_loss_before_the_welcome_is_survived(braid, ours, source, old, way):
    """The client is at work by then, since it waits for no answer after the handshake."""

    def cut_at_first_record(connection, data):
        if connection.number == 0 and b"\x17\3\3" in data:
            connection.cut()
        return data

    with Relay(ours, cut_at_first_record) as relay:
        assert "trying again" in Route(way, braid, relay.url)(source, old).errors
    assert_same(source, old)


def test_a_pipe_is_never_sent_twice(braid, ours, source, tmp_path):
    def cut_once(connection, data):
        if connection.number == 0 and connection.passed > 4 * MIB:
            connection.cut()
        return data

    os.mkfifo(pipe := tmp_path / "pipe")
    with open(pipe, "r+b", 0) as held, Relay(ours, cut_once) as relay:
        with subprocess.Popen(["cat"], stdin=held, stdout=subprocess.DEVNULL) as reader:
            result = braid("cp", "-p1", relay.url(source), pipe, status=NETWORK)
            reader.kill()
        assert "a pipe or a device cannot be resumed" in result.errors


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("how", ["cut", "silent"])
@ways
def test_a_lost_stream_is_survived(braid, ours, source, tmp_path, way, how, victim):
    """No second attempt is allowed, and the small files put messages at stake too."""
    (root := tmp_path / "tree").mkdir()
    source.rename(root / "large")
    for number in range(200):
        sample(root / str(number), 50_000, seed=number)
    struck = []

    def meddle(connection, data):
        others = [one for one in relay.connections if one is not connection and one.passed > MIB]
        if connection.number == victim and (struck or (connection.passed > MIB // 2 and others)):
            struck.append(True)
            if how == "cut":
                connection.cut()
            return b""
        if not struck and connection.number != victim and connection.passed > MIB:
            time.sleep(0.02)  # or the policy might leave the victim too little
        return data

    with Relay(ours, meddle) as relay:
        copy = Route(way, braid, relay.url, "--retry=0", "-p4", "--bwlimit=40M")
        assert copy("-r", root, tmp_path / "to", timeout=50).errors == ""
    assert struck
    assert snapshot(tmp_path / "to/tree") == snapshot(root)


def flip_in_clear_stream(mark, times):
    """Damages the bytes that follow a mark, so many times."""
    flips = []

    def meddle(_, data):
        at = data.find(mark)
        if at < 0 or len(flips) == times:
            return data
        flips.append(at)
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    return meddle, flips


@pytest.mark.parametrize(
    ("mark", "times", "status"),
    [(b"payload", 1, 0), (b"payload", None, INTEGRITY), (b"\0\0\0\3\0\0\0\0", 1, 0)],
    ids=["once", "always", "header"],
)
@ways
def test_damage_under_clear_is_repaired_or_fails(
    braid, ours, tmp_path, old, way, mark, times, status
):
    (source := tmp_path / "source").write_bytes(b"payload " * MIB)
    meddle, flips = flip_in_clear_stream(mark, times)
    with Relay(ours, meddle) as relay:
        Route(way, braid, relay.url, "--clear", "--bwlimit=20M")(source, old, status=status)
    assert flips
    assert old.read_bytes() == (b"precious" if status else source.read_bytes())
    wait_until(lambda: not hidden_files(old.parent))


@pytest.mark.needs_root("trace a process that is not dumpable")
@BOTH_PROTOCOLS
@ways
def test_a_read_error_half_way(braid, site, source, old, way):
    faulty = [tool("strace"), "-f", "-qq", "-o", old.parent.with_name("trace"), "-P", source]
    faulty += ["-e", "trace=pread64", "-e", "inject=pread64:error=EIO:when=30+"]
    client = braid.using(*faulty, ASAN_OPTIONS="detect_leaks=0") if way == "up" else braid
    with braid_server(site.server_env(), prefix=faulty if way == "down" else ()) as server:
        error = Route(way, client, server.url, "-p1")(source, old, status=FILES).errors
        assert "/source: source:" in error
        assert "Input/output error" in error
        if way == "down":
            assert braid("sum", server.url(source), status=FILES).stdout == b""
    assert old.read_bytes() == b"precious"
    assert hidden_files(old.parent) == []


@pytest.mark.parametrize("change", ["grow", "shrink", "rewrite"])
@pytest.mark.parametrize("copy", ["up-braid", "down-braid", "down-gridftp", "local"], indirect=True)
def test_a_source_that_changes_once_is_copied_as_it_ends_up(copy, source, old, change):
    with copy.start("--json", "--bwlimit=30M", source, old, **PIPES) as job:
        wait_until(lambda: any(Path(one).stat().st_size for one in hidden_files(old.parent)))
        if change == "rewrite":
            with open(source, "r+b") as file:
                file.write(b"different")
        else:
            os.truncate(source, SIZE + 1 if change == "grow" else MIB)
        finish(job)
    assert_same(source, old)


def test_a_gridftp_upload_waits_for_another_writer_of_its_file(braid, site, tmp_path):
    """As when the login that a lost connection left behind still holds the partial file."""
    source = sample(tmp_path / "source", 4 * MIB)
    (target := tmp_path / "to").mkdir()
    with braid_server(site.server_env()) as server:
        command = ["cp", "--protocol=gridftp", source, server.url(target)]
        with braid.start(*command, "--bwlimit=100K") as first:
            wait_until(lambda: hidden_files(target))
            with braid.start(*command) as second:
                server.await_log("another transfer is writing")
                first.kill()
        assert second.returncode == 0
    assert_same(source, target / "source")


@pytest.mark.parametrize("staged", [False, True], ids=["alone", "after a small file"])
def test_a_gridftp_upload_waits_for_its_own_lost_login(braid, site, source, tmp_path, staged):
    """That login keeps the partial file for longer than another writer would be waited for. A
    small file that it had not flushed ends the first attempt in the middle of the wait."""
    sources = [sample(tmp_path / "small", 100)] * staged + [source]
    (target := tmp_path / "to").mkdir()
    with braid_server(site.server_env()) as server, Relay(server) as relay:
        copy = Route("up-gridftp", braid, relay.url, "--protocol=gridftp")
        with copy.start("--json", SLOW, *sources, target, **PIPES) as job:
            wait_until(lambda: any(one.stat().st_size > MIB for one in target.glob(".*.part")))
            (login,) = server.children()
            os.kill(login, signal.SIGSTOP)
            try:
                relay.connections[0].cut()
                server.await_log("another transfer is writing")
                time.sleep(4)
            finally:
                os.kill(login, signal.SIGCONT)
            assert finish(job)["errors"] == 0
    for one in sources:
        assert_same(one, target / one.name)
    assert hidden_files(target) == []
