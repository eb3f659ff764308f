"""braid cp when things go wrong: one clear error, and nothing lost."""

import itertools
import os
import random
import re
import signal
import socket
import struct
import subprocess
import threading
import time

import pytest

from harness import pki
from harness.files import MIB, assert_same, hidden_files, sample
from harness.mock import Login, Mock, read_record
from harness.programs import CREDENTIALS, FILES, INTEGRITY, NETWORK, tool
from harness.routes import BOTH_PROTOCOLS
from harness.servers import braid_server, globus_server, wait_until

DATA = random.Random(4).randbytes(100_000)


@pytest.fixture
def old(tmp_path):
    """A file that no failure may harm, alone in its directory."""
    (tmp_path / "target").mkdir()
    (path := tmp_path / "target/old").write_bytes(b"precious")
    return path


def assert_untouched(old):
    assert old.read_bytes() == b"precious"
    assert os.listdir(old.parent) == ["old"]


def test_a_missing_source(braid, either, old, tmp_path):
    missing = tmp_path / "nonexistent"
    error = braid.fails(FILES, "cp", either.url(missing), old)
    assert re.search("/nonexistent: source: .*No such file or directory.*; check the path", error)
    braid.fails(FILES, "cp", "-r", either.url(missing), f"{old.parent}/new/")
    assert "/nonexistent: source:" in braid.fails(FILES, "cp", missing, either.url(old))
    assert "/no/where: target:" in braid.fails(FILES, "cp", old, either.url("/no/where"))
    assert_untouched(old)


def test_a_server_that_is_down(braid, old):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"gsiftp://127.0.0.1:{closed.getsockname()[1]}/f"
        assert "source: cannot connect to 127.0.0.1" in braid.fails(NETWORK, "cp", url, old)
        assert "target: cannot connect" in braid.fails(NETWORK, "cp", "-r", old.parent, url)
    assert_untouched(old)


def test_a_server_that_turns_us_away_and_resets(braid, old):
    def turn_away():
        with listener.accept()[0] as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.recv(1)
            connection.sendall(b"220 Hello.\r\n421 No room\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=turn_away).start()
        url = f"gsiftp://127.0.0.1:{listener.getsockname()[1]}/f"
        assert "the server says: No room (421)" in braid.fails(NETWORK, "cp", url, old)


def test_an_expired_proxy(braid, ours, site, old, tmp_path):
    expired = site.user.proxy(lifetime=-pki.HOUR).save(tmp_path / "expired.pem")
    error = braid.using(X509_USER_PROXY=expired).fails(CREDENTIALS, "cp", ours.url(expired), old)
    assert "has expired; make a new proxy with 'braid cred proxy'" in error
    assert_untouched(old)


@pytest.mark.needs_root("mount a small file system")
@pytest.mark.parametrize("flags", [[], ["--clear", "--no-verify"], ["-p", "0"]], ids=str)
@pytest.mark.parametrize("start", [braid_server, globus_server])
@BOTH_PROTOCOLS
def test_a_full_disk_at_the_server(braid, site, small_disk, tmp_path, start, flags):
    source = sample(tmp_path / "source", 20 * MIB)
    (old := small_disk.seen_from_here / "old").write_bytes(b"precious")
    with start(site.server_env(), prefix=small_disk.prefix) as server:
        url = server.url(small_disk.path / "old")
        for error in (
            braid.fails(FILES, "cp", *flags, source, url),
            braid.fails(FILES, "cp", *flags, "-", url, input=source.read_bytes()),
        ):
            assert re.search("/old: target: .*No space left on device.*; free some space", error)
    assert_untouched(old)


@pytest.mark.needs_root("mount a small file system")
def test_a_full_disk_under_globus_url_copy(guc, site, small_disk, tmp_path):
    source = sample(tmp_path / "source", 20 * MIB)
    (old := small_disk.seen_from_here / "old").write_bytes(b"precious")
    with braid_server(site.server_env(), prefix=small_disk.prefix) as server:
        result = guc("-p", "2", source, server.url(small_disk.path / "old"), status=1)
        assert "No space left on device" in result.errors
        assert "cannot fit the file" in server.log
    assert_untouched(old)


@pytest.mark.needs_root("mount a small file system")
@pytest.mark.parametrize("flags", [[], ["--clear", "--no-verify"]], ids=str)
@BOTH_PROTOCOLS
def test_a_full_disk_at_the_client(braid, ours, small_disk, tmp_path, flags):
    """The size is known in the first case, so it fails early; a device has none."""
    (old := small_disk.seen_from_here / "old").write_bytes(b"precious")
    confined = braid.using(*small_disk.prefix)
    for source, action in ((sample(tmp_path / "source", 20 * MIB), "fit"), ("/dev/zero", "write")):
        error = confined.fails(FILES, "cp", *flags, ours.url(source), small_disk.path / "old")
        assert f"/old: target: cannot {action} the file: No space left on device" in error
    assert_untouched(old)


@BOTH_PROTOCOLS
def test_a_read_error(braid, ours, old):
    """Reading unmapped memory gives EIO."""
    with open("/proc/self/mem", "rb") as unreadable:
        error = braid.fails(FILES, "cp", "-", ours.url(old), stdin=unreadable)
    assert "source: cannot read it: Input/output error" in error
    assert_untouched(old)


@BOTH_PROTOCOLS
def test_a_file_that_understates_its_size_is_not_cut_short(braid, ours, old):
    assert "more than its size says" in braid.fails(INTEGRITY, "cp", "/proc/version", ours.url(old))
    braid("cp", ours.url("/proc/version"), old, status=INTEGRITY)
    assert_untouched(old)


def begun(directory):
    def has_data():
        try:
            return any(path.stat().st_size for path in hidden_files(directory))
        except FileNotFoundError:
            return False

    return has_data


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_copy_cleans_up(braid, either, old, signal_number):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with braid.start("cp", "-", either.url(old), **pipes) as job:
        job.stdin.write(bytes(2 * MIB))
        job.stdin.flush()
        wait_until(begun(old.parent))
        job.send_signal(signal_number)
        assert job.wait() == -signal_number
        assert job.stderr.read().count(b"\n") == 1
    wait_until(lambda: not hidden_files(old.parent))
    assert_untouched(old)


@pytest.mark.parametrize("copy", ["up-braid", "up-gridftp", "local"], indirect=True)
def test_what_abandoned_copies_left_expires(copy, old, tmp_path):
    """An upload that is about to be renamed has its source's mtime."""
    ages = {"0.up": (15, 15), "1.part": (15, 15), "2.up": (13, 13), "3.up": (0, 400)}
    for name, days in ages.items():
        (path := old.parent / f".braid-{'0' * 31}{name}").write_bytes(b"left")
        os.utime(path, tuple(time.time() - 86400 * age for age in days))
    (root := tmp_path / "tree").mkdir()
    for number in range(20):
        sample(root / str(number), number)
    copy.sync(f"{root}/", old.parent)
    assert [path.name[-4:] for path in hidden_files(old.parent)] == ["2.up", "3.up"]


def test_a_private_file_is_never_exposed(braid, either, old):
    old.chmod(0o600)
    with braid.start("cp", "-", either.url(old), stdin=subprocess.PIPE) as job:
        job.stdin.write(bytes(2 * MIB))
        job.stdin.flush()
        (hidden,) = wait_until(lambda: hidden_files(old.parent))
        wait_until(lambda: hidden.is_file() or any(hidden.iterdir()))
        assert hidden.stat().st_mode & 0o077 == 0
    assert (job.returncode, old.stat().st_mode, old.stat().st_size) == (0, 0o100600, 2 * MIB)
    assert hidden_files(old.parent) == []


@pytest.mark.parametrize("victim", ["client", "server"])
@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("protocol", ["gridftp"])
def test_killing_an_end_leaves_old_or_new(braid, site, old, tmp_path, direction, victim):
    source = sample(tmp_path / "source", 48 * MIB)
    new, generator = source.read_bytes(), random.Random(5)
    for attempt in range(9):
        with braid_server(site.server_env()) as server:
            ends = (source, server.url(old)) if direction == "up" else (server.url(source), old)
            if attempt == 8:
                braid("cp", *ends)
                break
            old.write_bytes(b"precious")
            with braid.start(
                "cp", "--retry=0", "-p", attempt % 3, *ends, stderr=subprocess.DEVNULL
            ) as job:
                time.sleep(generator.uniform(0.02, 0.15))
                (job if victim == "client" else server).kill()
            assert old.read_bytes() in ((new,) if job.returncode == 0 else (b"precious", new))
    assert_same(source, old)
    assert hidden_files(old.parent) == []


@pytest.mark.parametrize("direction", ["up", "down"])
@BOTH_PROTOCOLS
def test_a_source_that_keeps_changing_is_reported(braid, ours, old, tmp_path, direction):
    (root := tmp_path / "tree").mkdir()
    sample(root / "steady", 1000)
    done = threading.Event()

    def grow(path):
        with open(path, "ab", 0) as file:
            while not done.wait(0.001):
                file.write(b"x")

    writer = threading.Thread(target=grow, args=[sample(root / "old", 128 * MIB)])
    writer.start()
    try:
        ends = [f"{root}/", str(old.parent)]
        ends[direction == "up"] = ours.url(ends[direction == "up"])
        error = braid.fails(INTEGRITY, "cp", "-r", *ends)
    finally:
        done.set()
        writer.join()
    assert "/tree/old: source:" in error
    assert old.read_bytes() == b"precious"
    assert sorted(os.listdir(old.parent)) == ["old", "steady"]


def test_a_lost_server_stops_a_tree_and_says_so(braid, tmp_path):
    class Dies(Login):
        def retr(self, path):
            self.mock.login = Refuses
            self.connection.shutdown(socket.SHUT_RDWR)

    class Refuses(Login):
        def user(self, _):
            return "421 Going down."

    listing = [f"Type=file;Size=1; f{n}".encode() for n in range(5)]
    with Mock(Dies, listings={"/d": listing}) as mock:
        lines = braid(
            "cp", "-r", "--retry=0", mock.url("/d"), tmp_path, status=NETWORK
        ).errors.splitlines()
    assert len(lines) == 2, lines
    assert "/d: not all of it was copied" in lines[-1]


def flip(data):
    return data[:500] + bytes([data[500] ^ 1]) + data[501:]


class Flips(Login):
    def deliver(self, data):
        return super().deliver(flip(data))

    def stor(self, path):
        reply = super().stor(path)
        self.files[path] = flip(self.files[path])
        return reply


class StopsShort(Login):
    def deliver(self, data):
        return super().deliver(data[:-1])


class SendsTooMuch(Login):
    def deliver(self, data):
        return super().deliver(data * 2)


class NeverBegins(Login):
    def retr(self, path):
        self.accept().close()
        return "226 Done."


class FailsAtTheEnd(Login):
    def retr(self, path):
        super().retr(path)
        return "451 Input/output error"


class GivesNoSum(Login):
    def cksm(self, _):
        return "213 soon"


class Babbles(Login):
    def mlst(self, _):
        return "250-More\n" + " and more\n" * 20_000


class ClearsTheScreen(Login):
    def mlst(self, _):
        return "550 \x1b[2J\x9b"


@pytest.mark.parametrize(
    ("login", "flags", "status", "cause"),
    [
        (Flips, [], INTEGRITY, "MD5 checksums differ"),
        (StopsShort, ["--no-verify"], INTEGRITY, "99999 bytes were moved"),
        (SendsTooMuch, ["--no-verify"], INTEGRITY, "past the expected end"),
        (NeverBegins, ["--no-verify"], NETWORK, "never began"),
        (FailsAtTheEnd, [], FILES, "source: the server says: Input/output error"),
        (GivesNoSum, [], INTEGRITY, "no checksum"),
        (Babbles, [], NETWORK, "too long"),
        (ClearsTheScreen, [], FILES, r"\x1b[2J\xc2\x9b"),
    ],
)
def test_a_misbehaving_server(braid, old, login, flags, status, cause):
    with Mock(login, {"/f": DATA}) as mock:
        assert cause in braid.fails(status, "cp", *flags, mock.url("/f"), old)
    assert_untouched(old)


@pytest.mark.parametrize("cut", [0, 3, 4, 9, 23])
def test_any_reply_may_be_cut_short(braid, old, cut):
    """Each reply in turn is cut to that many bytes, as it is and as a refusal."""

    class Cuts(Login):
        def send(self, reply):
            self.mock.replies += 1
            if self.mock.replies != self.mock.victim:
                return super().send(reply)
            super().send(("550" + reply[3:] if self.mock.refuses else reply)[:cut])
            self.connection.shutdown(socket.SHUT_RDWR)

    for victim, refuses in itertools.product(range(1, 10), (False, True)):
        old.write_bytes(b"precious")
        with Mock(Cuts, {"/f": DATA}) as mock:
            mock.replies, mock.victim, mock.refuses = 0, victim, refuses
            status = braid("cp", "--retry=0", mock.url("/f"), old, status=None).returncode
        assert status in (0, CREDENTIALS, NETWORK, FILES, INTEGRITY)
        assert old.read_bytes() == (b"precious" if status else DATA)


def test_a_damaged_upload_never_takes_the_name(braid, tmp_path):
    with Mock(Flips, {"/f": b"precious"}) as mock:
        error = braid.fails(INTEGRITY, "cp", sample(tmp_path / "f", 1000), mock.url("/f"))
    assert "checksums differ" in error
    assert mock.files == {"/f": b"precious"}


def test_damage_that_passes_is_repaired(braid, old):
    class FlipsOnce(Login):
        def deliver(self, data):
            first = self.mock.commands.count("RETR /f") == 1
            return super().deliver(flip(data) if first else data)

    with Mock(FlipsOnce, {"/f": DATA}) as mock:
        braid("cp", mock.url("/f"), old)
    assert old.read_bytes() == DATA


@pytest.mark.parametrize(("times", "status"), [(1, 0), (100, NETWORK)], ids=["once", "always"])
def test_a_data_connection_is_lost_in_its_handshake(braid, site, old, times, status):
    class HangsUp(Login):
        features = (*Login.features, "DCAU")

        def deliver(self, data):
            if self.mock.commands.count("RETR /f") > times:
                return super().deliver(data)
            with self.listener, self.listener.accept()[0] as connection:
                read_record(connection)
            time.sleep(0.2)  # so that the client meets the loss before it is told of it
            return "426 The data connection was lost."

    before = old.read_bytes()
    with Mock(HangsUp, {"/f": DATA}, site=site) as mock:
        errors = braid("cp", mock.url("/f"), old, status=status).errors
    assert bool(errors) == bool(status)
    assert old.read_bytes() == (before if status else DATA)


def test_braid_never_downgrades_by_itself(braid, site, old):
    class Bare(Login):
        features = ("MLST Type*;",)

    with Mock(Bare, {"/f": DATA}, site=site) as mock:
        url = mock.url("/f")
        assert "give --clear" in braid.fails(CREDENTIALS, "cp", url, old)
        assert "give --clear" in braid.fails(CREDENTIALS, "ls", mock.url("/"))
        assert "give --no-verify" in braid.fails(INTEGRITY, "cp", "--clear", old, url)
        assert not any(command.startswith("PASV") for command in mock.commands)
        braid("cp", "--clear", "--no-verify", url, old)
    assert old.read_bytes() == DATA


def test_other_servers_habits(braid, old):
    class Terse(Login):
        features = ("CKSM adler32",)

        def cwd(self, _):
            return "550 Nope."

        def missing(self):
            return "550 Unavailable."

        def cksm(self, _):
            return "213 2A002A"

        def site(self, _):
            return "502 Not implemented."

    with Mock(Terse, {"/f": b")"}) as mock:
        braid("cp", mock.url("/f"), old)
        assert "could not be set" in braid("cp", old, mock.url("/new")).errors
    assert mock.files == {"/f": b")", "/new": b")"}


def test_a_directory_that_cannot_be_examined_is_not_called_a_file(braid, tmp_path):
    class Ails(Login):
        def mkd(self, _):
            return "550 File exists"

        def mlst(self, path):
            return "451 Input/output error" if path.endswith("sub") else super().mlst(path)

    (tmp_path / "tree/sub").mkdir(parents=True)
    with Mock(Ails, listings={"/d": []}) as mock:
        result = braid("cp", "-r", f"{tmp_path}/tree/", mock.url("/d"), status=FILES)
    assert "/d/sub: target: the server says: Input/output error" in result.errors


def test_a_hostile_listing_stays_beneath_the_target(braid, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    file = b"Type=file;Size=1;"
    listing = [
        file + b" ../escaped",
        file + b" " + bytes(outside / "absolute"),
        file + b" a/b",
        file + b"X.escaped=1; ..%2Fencoded",
        file + b" nul\0name",
        file + b"X.escaped=1; x%0D%0ADELE good",
        b"Type=OS.unix=slink:" + bytes(outside) + b"; trap",
        b"Type=dir; trap",
        file + b" good",
    ]
    files = {"/d/good": b"1", "/d/trap/f": b"1"}
    with Mock(files=files, listings={"/d": listing, "/d/trap": [file + b" f"]}) as mock:
        result = braid("cp", "-r", mock.url("/d"), tmp_path / "to", status=FILES)
    assert len(result.errors.splitlines()) == 8
    assert "has trap twice" in result.errors
    found = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert found == {"outside", "to", "to/d", "to/d/good", "to/d/trap", "to/d/trap/f"}
    assert "DELE good" not in mock.commands


def test_a_data_address_on_another_host(braid, old):
    class Elsewhere(Login):
        def pasv(self, _):
            self.listener = socket.create_server(("127.0.0.2", 0))
            self.listener.settimeout(1)
            return "227 (127,0,0,2,{},{})".format(*divmod(self.listener.getsockname()[1], 256))

    with Mock(Elsewhere, {"/f": DATA}) as mock:
        error = braid.fails(NETWORK, "cp", mock.url("/f"), old)
        assert re.search("127.0.0.2:.*--allow-other-host.*-data-interface", error)
        braid("cp", "--allow-other-host", mock.url("/f"), old)
    assert old.read_bytes() == DATA


@pytest.mark.parametrize("reply", ["425 Cannot connect.", None])
def test_a_server_that_cannot_call_back(braid, old, reply):
    class BehindNat(Login):
        features = (*Login.features, "PARALLEL")

        def retr(self, path):
            return super().retr(path) if self.listener else reply

    with Mock(BehindNat, {"/f": DATA}) as mock:
        assert "cannot connect to this host" in braid("cp", "-p", "4", mock.url("/f"), old).errors
    assert old.read_bytes() == DATA


def steps_in(trace):
    """F is a flush, S stages a GridFTP upload under a hidden name, and N gives a final name."""
    steps = r'^(?:(?P<F>f(?:data)?sync|syncfs)|(?P<N>rename.*[/"]\d+")|(?P<S>rename.*\.part",))'
    return "".join(step.lastgroup for step in re.finditer(steps, trace, re.M))


def names_only_what_is_flushed(order):
    """Each group of names has a flush before it and another after it. Uploads that were flushed
    together may be named in several groups, if nothing is staged in between."""
    if "S" in order:
        order = re.sub("(?<=N)F(?=N)", "", order)
    return "SN" not in order and re.fullmatch("(F+N+F)*F*", order.replace("S", ""))


@pytest.mark.needs_root("trace a process that is not dumpable")
@BOTH_PROTOCOLS
def test_data_is_flushed_in_groups_before_it_is_named(braid, site, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for number in range(600):
        (root / str(number)).write_text("x")

    def traced(name):
        calls = "trace=fsync,fdatasync,syncfs,rename,renameat,renameat2"
        return [tool("strace"), "-ff", "--seccomp-bpf", "-e", calls, "-o", tmp_path / name]

    quiet = {"ASAN_OPTIONS": "detect_leaks=0"}  # the leak check cannot run under ptrace
    with braid_server(site.server_env(), prefix=traced("server")) as server:
        braid("cp", "-r", root, server.url(tmp_path / "up"))
        braid.using(*traced("client"), **quiet)("cp", "-r", server.url(root), tmp_path / "down")
    for side in ("server", "client"):
        flushes = named = 0
        for trace in tmp_path.glob(f"{side}.*"):
            order = steps_in(trace.read_text())
            assert names_only_what_is_flushed(order), order
            flushes, named = flushes + order.count("F"), named + order.count("N")
        assert named == 600
        assert flushes < 150
