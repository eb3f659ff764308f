"""Policies, weights, ordered writes and traces, as the programs offer them."""

import itertools
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict

import pytest

from harness.files import MIB, assert_same, hidden_files, sample, snapshot, sparse_sample
from harness.ftp import EOD, Control, block, end
from harness.programs import FILES, NETWORK, ROOT, USAGE, environment, run, tool
from harness.relay import Relay
from harness.routes import BOTH_PROTOCOLS, Route, bytes_by, read_trace
from harness.servers import braid_server, wait_until

POLICIES = ["auto", "urr", "wrr", "stripe", "pin"]
TLS_HANDSHAKE = 22  # the type of a record
ways = pytest.mark.parametrize("way", ["up", "down"])


def routes(*names):
    return pytest.mark.parametrize("copy", names, indirect=True)


@pytest.fixture
def source(tmp_path):
    return sample(tmp_path / "source", 20 * MIB + 1)


@routes("up-braid", "down-braid", "down-gridftp", "up-theirs")
def test_every_policy_copies_a_tree(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for size in (0, 1000, 300_000, MIB, 3 * MIB, 9 * MIB):
        sample(root / str(size), size)
    for policy in POLICIES:
        copy("-r", "-p3", f"--policy={policy}", root, tmp_path / policy)
        assert snapshot(tmp_path / policy / "tree") == snapshot(root)


def test_the_clients_policy_governs_the_server_and_else_its_own(braid, site, source, tmp_path):
    """Pinning keeps a file to one stream, and striping does not."""

    def streams_used(*flags):
        with Relay(server) as relay:
            braid("cp", "-p3", "--bwlimit=60M", *flags, relay.url(source), "/dev/null")
            return sum(one.passed > MIB for one in relay.connections)

    with braid_server(site.server_env(), "-policy", "PIN") as server:
        assert streams_used() == 1
        assert streams_used("--policy=stripe") > 1
    with braid_server(site.server_env()) as server:
        assert streams_used("--policy=pin") == 1


def test_the_hosts_congestion_control_is_not_asked_of_each_stream(braid, ours, source, tmp_path):
    log = tmp_path / "calls"
    traced = [tool("strace"), "-f", "--seccomp-bpf", "-qq", "-e", "trace=getsockopt", "-o", log]
    client = braid.using(*traced, ASAN_OPTIONS="detect_leaks=0")
    assert Route("up", client, ours.url).summary("-p8", source, tmp_path / "to")["congestion"]
    assert log.read_text().count("TCP_CONGESTION") == 1


def sizes_of_partial_files(directory):
    return sorted(path.stat().st_size for path in directory.glob(".braid-*.part"))


@routes("up-braid", "down-braid")
def test_weights_are_shares(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    (target := tmp_path / "to").mkdir()
    for name in ("a.raw", "b.log"):
        sample(root / name, 40 * MIB)
    with copy.start("-r", "--bwlimit=16M", "--weight=*.raw=4", f"{root}/", target) as job:
        wait_until(lambda: sum(sizes_of_partial_files(target)) > 8 * MIB)
        before = sizes_of_partial_files(target)
        wait_until(lambda: sum(sizes_of_partial_files(target)) > sum(before) + 15 * MIB)
        after = sizes_of_partial_files(target)
        job.kill()
    assert 3 < (after[1] - before[1]) / (after[0] - before[0]) < 5.5


@routes("up-braid", "down-braid", "down-gridftp", "local")
@pytest.mark.parametrize(("count", "size"), [(40, 8 * MIB), (600, 200_000)], ids=["large", "small"])
def test_urgent_files_overtake_the_rest(copy, tmp_path, count, size):
    """The rest would take many seconds, and is found first."""
    (urgent := tmp_path / "tree/z/urgent").mkdir(parents=True)
    (tmp_path / "tree/0").write_bytes(os.urandom(size))
    for number in range(1, count):
        (tmp_path / f"tree/{number}").write_bytes((tmp_path / "tree/0").read_bytes())
    sample(urgent / "small", 1000)
    sample(urgent / "large", MIB)
    flags = ["-r", "--bwlimit=8M", "--weight=urgent/=100"]
    with copy.start(*flags, f"{tmp_path}/tree/", target := tmp_path / "to") as job:
        wait_until(
            lambda: all((target / "z/urgent" / name).exists() for name in os.listdir(urgent))
        )
        done = len(list(target.glob("[0-9]*")))
        job.kill()
    assert done < count / 3
    assert snapshot(target / "z/urgent") == snapshot(urgent)


@routes("up-braid", "down-braid", "up-theirs", "local")
def test_a_job_with_weights_brings_everything(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for number in range(60):
        sample(root / f"{number % 20}={number}", number**3 * 2)
    flags = [f"--weight={number}=*={number + 1}" for number in range(16)]
    for command in ("cp", "sync"):
        copy("-r", *flags, root, tmp_path / command, command=command)
        assert snapshot(tmp_path / command / "tree") == snapshot(root)


@pytest.mark.parametrize(
    "flags",
    [["--weight", text] for text in ("a", "a=", "=2", "a=0", "a=1001", "a=-1", "a=1.5")]
    + [["--weight=a=2"] * 17, ["--path=127.0.0.1"] * 17],
    ids=lambda flags: f"{flags[-1]} {len(flags)}",
)
def test_a_bad_weight_or_too_many(braid, flags):
    assert "up to 16 times" in braid.fails(USAGE, "cp", *flags, "a", "b")


class Writes:
    """Watches the offsets at which a program writes partial files."""

    def __init__(self, log):
        self.log = log
        self.prefix = [tool("strace"), "-f", "--seccomp-bpf", "-qq", "-s0", "-o", log]
        self.prefix += ["-e", "trace=pwrite64,splice", "-E", "ASAN_OPTIONS=detect_leaks=0"]

    def offsets(self):
        text, by_file = self.log.read_text(), defaultdict(list)
        assert "splice" not in text
        for fd, size, offset in re.findall(r'pwrite64\((\d+), ""\.*, (\d+), (\d+)', text):
            by_file[fd].append((int(offset), int(size)))
        return max(by_file.values(), key=lambda writes: sum(size for _, size in writes))

    def assert_rising(self, total):
        writes = self.offsets()
        assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(writes))
        assert sum(size for _, size in writes) == total


def slow_second_stream(connection, data):
    if connection.number == 1:
        threading.Event().wait(0.02)
    return data


@BOTH_PROTOCOLS
@pytest.mark.parametrize("asker", ["download", "upload", "server"])
def test_ordered_writes_rise(braid, site, source, tmp_path, asker):
    writes, target = Writes(tmp_path / "writes"), tmp_path / "to"
    down = asker == "download"
    client = braid.using(*writes.prefix) if down else braid
    setting = ["-ordered"] * (asker == "server")
    with (
        braid_server(site.server_env(), *setting, prefix=[] if down else writes.prefix) as server,
        Relay(server, slow_second_stream) as relay,
    ):
        flags = ["-p10", "--clear", "--no-verify", *["--ordered"] * (not setting)]
        Route("down" if down else "up", client, relay.url)(*flags, source, target)
    assert_same(source, target)
    writes.assert_rising(source.stat().st_size)


def test_the_globus_programs_and_ordered_writes(braid, guc, site, theirs, source, tmp_path):
    writes = Writes(tmp_path / "writes")
    with braid_server(site.server_env(), "-ordered", prefix=writes.prefix) as server:
        guc("-p", "10", f"file://{source}", server.url(tmp_path / "up"))
    writes.assert_rising(source.stat().st_size)
    braid.using(*writes.prefix)("cp", "--ordered", "-p10", theirs.url(source), tmp_path / "down")
    writes.assert_rising(source.stat().st_size)
    braid(
        "cp",
        "--ordered",
        "-p10",
        "--trace",
        tmp_path / "trace",
        source,
        theirs.url(tmp_path / "to"),
    )
    assert len(bytes_by("stream", read_trace(tmp_path / "trace"))) == 1
    for name in ("up", "down", "to"):
        assert_same(source, tmp_path / name)


@routes("up-braid", "down-braid", "up-gridftp", "down-gridftp")
def test_an_ordered_copy_resumes(copy, source, tmp_path):
    """The first run is not ordered, so what it leaves may have gaps."""
    (directory := tmp_path / "to").mkdir()
    for flags in (["-p4"], ["--ordered"]):
        before = sum(sizes_of_partial_files(directory))
        with copy.start(
            *flags, "--bwlimit=6M", source, directory, stderr=subprocess.DEVNULL
        ) as job:
            wait_until(
                lambda least=before + 4 * MIB: sum(sizes_of_partial_files(directory)) > least
            )
            job.send_signal(signal.SIGINT)
    assert copy.summary("--ordered", "-p4", source, directory)["bytes"] < 16 * MIB
    assert_same(source, directory / "source")
    assert hidden_files(directory) == []


def test_an_ordered_tree_of_sparse_files(braid, ours, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for number in range(20):
        sparse_sample(root / str(number), 12 * MIB)
    result = braid("cp", "-r", "--ordered", "-p4", ours.url(root), tmp_path / "to")
    assert "holes were filled" in result.errors
    run("diff", "-r", root, tmp_path / "to/tree", env=environment())


def test_a_slow_stream_holds_up_ordered_blocks_only_until_it_comes(site, source, tmp_path):
    data = source.read_bytes()
    with braid_server(site.server_env(), "-aa", "-ordered") as server, Control(server) as ftp:
        ftp.anonymous()("MODE E")
        port = ftp.passive_port()
        with ftp.connect(port) as slow, ftp.connect(port) as fast:
            ftp(f"STOR {tmp_path}/to", 150)
            rest = block(10, data[10:]) + end(2)
            (sender := threading.Thread(target=fast.sendall, args=[rest])).start()
            sender.join(0.5)
            assert sizes_of_partial_files(tmp_path) == [0]
            slow.sendall(block(0, data[:10], EOD))
            ftp.expect(226)
    assert_same(source, tmp_path / "to")


def test_blocks_that_can_never_be_put_in_order_end_the_transfer(site, tmp_path):
    with braid_server(site.server_env(), "-aa", "-ordered") as server, Control(server) as ftp:
        ftp.anonymous()("MODE E")
        with ftp.connect() as stream:
            stream.sendall(block(40 * MIB, b"late") + block(0, b"early") + end())
            ftp(f"STOR {tmp_path}/to", 150)
            assert re.match("4.*16 MiB out of order", ftp.outcome())
    assert os.listdir(tmp_path) == []


@ways
@pytest.mark.parametrize("fate", ["stall", "cut"])
def test_a_pipe_outlives_a_stream(braid, ours, tmp_path, way, fate):
    """More than the window is behind the blocks that the stream has swallowed."""
    data, over = sample(tmp_path / "source", 24 * MIB).read_bytes(), threading.Event()
    victims = []

    def meddle(connection, piece):
        others = [one for one in relay.connections if one != connection and one.passed > 100_000]
        if others and connection.passed > 100_000 and not victims:
            victims.append(connection)
        if connection in victims[:1]:
            connection.cut() if fate == "cut" else over.wait()
        return piece

    with Relay(ours, meddle) as relay:
        flags = ["cp", "-p3", "--bwlimit=30M", "--policy=stripe"]
        if way == "up":
            braid(*flags, "-", relay.url(tmp_path / "to"), input=data)
        else:
            (tmp_path / "to").write_bytes(braid(*flags, relay.url(tmp_path / "source"), "-").stdout)
        over.set()
        assert victims
    assert_same(tmp_path / "source", tmp_path / "to")


@pytest.mark.parametrize("outcome", ["opens", "fails", "opens in clear"])
def test_the_only_stream_is_cut_while_another_is_joining(braid, ours, source, tmp_path, outcome):
    """The client has finished its handshake, and the server has yet to hear so."""
    dialling, victims = set(), []

    def meddle(connection, piece):
        direction = threading.current_thread()
        if outcome == "fails" and connection.number > 1:
            connection.cut()
        elif piece.startswith(b"BRAID "):
            dialling.add(direction)
        elif direction in dialling and piece[0] != TLS_HANDSHAKE and not victims:
            victims.append(relay.connections[0])
            time.sleep(0.3)
            victims[0].cut()
            time.sleep(0.3)
            if outcome == "fails":
                connection.cut()
        return piece

    flags = ["-p2", "--bwlimit=20M", *["--clear"] * (outcome == "opens in clear")]
    data, status = source.read_bytes(), 0 if outcome == "opens" else NETWORK
    with Relay(ours, meddle) as relay:
        result = braid("cp", *flags, "-", relay.url(tmp_path / "to"), input=data, status=status)
        assert victims
        if status:
            assert "the connection was lost" in result.errors
            wait_until(lambda: os.listdir(tmp_path) == ["source"])
        else:
            assert_same(source, tmp_path / "to")


@routes("up-braid", "down-braid", "down-ssh", "up-gridftp", "down-theirs")
def test_a_trace_accounts_for_the_bytes(copy, source, tmp_path):
    copy("-p3", "--bwlimit=25M", f"--trace={tmp_path}/trace", source, tmp_path / "to")
    rows = read_trace(tmp_path / "trace")
    assert 0.5 < sum(bytes_by("stream", rows).values()) / source.stat().st_size < 1.5
    assert len(bytes_by("stream", rows)) >= 3
    assert any(float(row["share"]) > 0.3 and int(row["bytes_per_second"]) > MIB for row in rows)
    assert any(int(row["window"]) for row in rows) == (copy.route != "down-theirs")


def test_a_trace_is_plotted(braid, ours, source, tmp_path):
    def plot(*words, **options):
        env = environment(MPLCONFIGDIR=tmp_path)
        return run(sys.executable, ROOT / "client/plot.py", *words, env=env, **options)

    braid("cp", "-p2", "--trace", trace := tmp_path / "trace", source, ours.url(tmp_path / "to"))
    plot(trace, tmp_path / "plot.svg")
    assert "127.0.0.1 to 127.0.0.1" in (tmp_path / "plot.svg").read_text()
    trace.write_text(trace.read_text() + "1,2\n")
    assert "is not as braid writes it" in plot(trace, tmp_path / "plot.svg", status=1).errors
    assert "write the trace" in braid.fails(
        FILES, "cp", "--trace", tmp_path, source, tmp_path / "f"
    )
    assert not (tmp_path / "f").exists()
