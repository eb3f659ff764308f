"""What a login may reach: restrict_paths, chroot_path and disabled commands."""

import collections
import contextlib
import hashlib
import os
import re
import subprocess
import sys

import pytest

from harness.files import snapshot
from harness.ftp import Control, read_all
from harness.programs import FILES
from harness.servers import braid_server, dsi_server

BOTH_PROTOCOLS = pytest.mark.parametrize("protocol", ["auto", "gridftp"])


@pytest.fixture
def top(tmp_path):
    top = tmp_path / "top"
    for name in ("open/f", "open/keys/key", "read/f", "secret/f", "opener/f"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(name)
    (top / "open/to-file").symlink_to(top / "secret/f")
    (top / "open/to-dir").symlink_to("../secret")
    (top / "open/to-read").symlink_to("../read/f")
    return top


def files_in(root):
    return {name for name, facts in snapshot(root).items() if facts[0].startswith("-")}


def rules(top):
    return ["-rp", f"RW{top}/open,R{top}/read,N{top}/open/keys"]


@pytest.fixture
def fenced(site, top):
    with braid_server(site.server_env(), "-aa", *rules(top)) as server:
        yield server


FORBIDDEN = [
    "secret/f",
    "opener/f",
    "open/keys/key",
    "open/to-file",
    "open/to-dir/f",
    "open/../secret/f",
]


@pytest.mark.parametrize("start", [braid_server, dsi_server])
def test_ftp_stays_within_the_rules(site, top, start):
    before = snapshot(top)
    with start(site.server_env(), "-aa", *rules(top)) as server, Control(server) as control:
        control.anonymous()
        assert (
            control.get(f"RETR {top}/read/f")
            == control.get(f"RETR {top}/open/to-read")
            == b"read/f"
        )
        for name in FORBIDDEN:
            for verb in (
                "RETR",
                "STOR",
                "APPE",
                "SIZE",
                "MLST",
                "CKSM MD5 0 -1",
                "SITE CHMOD 0600",
                "SITE HELD",
            ):
                control.passive_port()
                control(f"{verb} {top}/{name}", 5)
        for command in (
            "STOR {}/read/f",
            "STOR {}/open/to-read",
            "DELE {}/read/f",
            "MKD {}/read/d",
            "MKD {}/d",
        ):
            control.passive_port()
            control(command.format(top), 5)
        assert set(control.get(f"NLST {top}").split()) - {b".", b".."} == {b"open", b"read"}
        assert b"secret" not in control.get(f"MLSR {top}")
    assert snapshot(top) == before


def test_a_refusal_says_that_it_is_the_rules(fenced, top):
    verbs = ["RETR", "STOR", "MLSD", "MLSC", "MLST", "CWD", "SIZE", "CKSM MD5 0 -1", "SITE HELD"]
    verbs += ["MKD", "RMD", "DELE", "RNFR", "SITE CHMOD 0600", "MFMT 20010101000000"]
    with Control(fenced) as control:
        control.anonymous()
        for verb in verbs:
            control.passive_port()
            assert "the server restricts" in control(f"{verb} {top}/secret/f", 550)
        assert "restricts" not in control(f"SIZE {top}/open/absent", 550)


def test_what_may_only_be_written_has_no_checksum(site, top):
    """Not even the one that was kept from its upload."""
    with (
        braid_server(site.server_env(), "-aa", "-rp", f"W{top}/open") as server,
        Control(server) as control,
    ):
        control.anonymous()("OPTS CKSM InFlight=CRC64;")
        assert control.put(f"STOR {top}/open/new", b"data").startswith("226")
        control(f"CKSM CRC64 0 -1 {top}/open/new", 550)


def test_no_listing_shows_what_is_hidden(fenced, top):
    with Control(fenced) as control:
        control.anonymous()
        for listing in (
            control.get(f"MLSD {top}/open"),
            control.get(f"MLSR {top}"),
            control(f"MLSC {top}/open").encode(),
        ):
            assert b"to-read" in listing
            assert b"secret" not in listing
            assert b"key" not in listing


def test_names_cannot_be_moved_or_linked_out(fenced, top):
    with Control(fenced) as control:
        control.anonymous()
        for old, new in (
            ("open", "open/x"),
            ("open/keys", "open/k"),
            ("open/f", "secret/g"),
            ("read/f", "open/g"),
        ):
            control.send(f"RNFR {top}/{old}")
            control.reply()
            control(f"RNTO {top}/{new}", 5)
        control(f"SITE SYMLINKFROM {top}/secret", 350)
        control(f"SITE SYMLINKTO {top}/open/mine")
        control(f"SIZE {top}/open/mine/f", 550)


@BOTH_PROTOCOLS
def test_braid_stays_within_the_rules(braid, fenced, top, old, tmp_path):
    before = snapshot(top)
    for name in FORBIDDEN:
        assert "denied" in braid.fails(FILES, "cp", fenced.url(top / name), old)
        assert "denied" in braid.fails(FILES, "cp", old, fenced.url(top / name))
        braid.fails(FILES, "sum", fenced.url(top / name))
    braid.fails(FILES, "cp", old, fenced.url(top / "read/f"))
    braid("rm", "-r", fenced.url(top / "read"), status=FILES)
    (tmp_path / "empty").mkdir()
    braid("sync", "--delete", f"{tmp_path}/empty/", fenced.url(top / "read"), status=FILES)
    assert snapshot(top) == before
    braid("cp", "-r", fenced.url(f"{top}/"), tmp_path / "copy")
    assert files_in(tmp_path / "copy") == {"open/f", "read/f"}


def test_following_links_does_not_lead_out(buc, fenced, top, tmp_path):
    buc("-r", "-cd", fenced.url(f"{top}/open/"), f"{tmp_path}/copy/")
    assert files_in(tmp_path / "copy") == {"f", "to-read"}


def test_links_lead_out_if_the_site_says_so(site, top):
    with (
        braid_server(site.server_env(), "-aa", "-rp-follow-symlinks", *rules(top)) as server,
        Control(server) as control,
    ):
        assert control.anonymous().get(f"RETR {top}/open/to-dir/f") == b"secret/f"
        control(f"SIZE {top}/secret/f", 550)
        control("SITE SYMLINKFROM /", 350)
        control(f"SITE SYMLINKTO {top}/open/mine", 550)


@pytest.mark.needs_root("change the root directory")
@BOTH_PROTOCOLS
def test_chroot(braid, guc, site, top, tmp_path):
    with braid_server(site.server_env(), "-chroot-path", top / "open") as server:
        assert braid("cp", server.url("/../../f"), "-").stdout == b"open/f"
        braid.fails(FILES, "cp", server.url("/to-file"), "-")
        guc("-dcpriv", "-p", "2", top / "read/f", server.url("/~/up"))
    assert sorted(os.listdir(top / "open"))[-1] == "up"


def test_a_disabled_command_has_no_other_way(braid, site, top):
    with braid_server(site.server_env(), "-disable-command-list", "DELE,RMD") as server:
        assert "disabled" in braid.fails(FILES, "rm", server.url(top / "open/f"))
        assert braid("cp", server.url(top / "open/f"), "-").stdout == b"open/f"


@contextlib.contextmanager
def swapping(first, second):
    """Two names trade places as fast as they can, as a user with a shell could have them do."""
    script = (
        "import ctypes, sys\n"
        "swap, (a, b) = ctypes.CDLL(None).renameat2, map(str.encode, sys.argv[1:])\n"
        "print(flush=True)\n"
        "while swap(-100, a, -100, b, 2) == 0: pass"
    )
    command = [sys.executable, "-c", script, first, second]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as swapper:
        try:
            swapper.stdout.readline()
            yield
        finally:
            swapper.kill()


@pytest.fixture
def racy(site, top, tmp_path):
    """open/d is now a directory, and now a link to the secrets. The server is held up after each
    look at a link, so that most checks are out of date when they end."""
    (top / "open/d").mkdir()
    (top / "open/d/f").write_text("harmless")
    (top / "secret/only-here").mkdir()
    (top / "secret/f").write_text("secret" * 1000)
    os.setxattr(top / "secret/f", "user.secret", b"1")
    before = snapshot(top / "secret", exact=True)
    delay = ["--seccomp-bpf", "-etrace=readlink", "-einject=readlink:delay_exit=50"]
    slow = ["strace", "-fqq", "-o/dev/null", *delay]
    with (
        braid_server(site.server_env(), "-aa", *rules(top), prefix=slow) as server,
        swapping(top / "open/d", top / "open/to-dir"),
    ):
        yield server
    assert snapshot(top / "secret", exact=True) == before


def test_ftp_cannot_race_a_link_past_the_rules(racy, top):
    d, codes, seen = top / "open/d", collections.Counter(), b""
    commands = ["SIZE {}/f", "MLST {}/only-here", "MLSC {}", "CKSM MD5 0 -1 {}/f", "MKD {}/new"]
    commands += ["RMD {}/only-here", "SITE CHMOD 0666 {}/f", "MFMT 20010101000000 {}/f"]
    commands += ["SITE SYMLINKFROM x", "SITE SYMLINKTO {}/l", "RNFR {}/f", "RNTO {}/g", "DELE {}/f"]
    with Control(racy) as control:
        control.anonymous()
        for _ in range(25):
            with control.connect() as data:
                control.send(f"RETR {d}/f")
                seen += read_all(data) if control.outcome().startswith("226") else b""
            codes[control.put(f"STOR {d}/f", b"harmless")[:3]] += 1
            for command in commands:
                control.send(command.format(d))
                reply = control.reply()
                seen += reply.replace(str(top), "").encode() if reply[0] == "2" else b""
    digest = hashlib.md5(b"secret" * 1000).hexdigest().encode()
    assert not re.search(b"secretsecret|only-here|213 6000|ize=6000|" + digest, seen)
    assert codes["550"] > 0


def test_braid_cannot_race_a_link_past_the_rules(braid, racy, top, old, tmp_path):
    file, hidden = (racy.url(top / "open/d" / name) for name in ("f", "only-here"))
    sums = braid("sum", "--algorithm=MD5", *[file] * 150, status=FILES).stdout
    assert set(re.findall(rb"\b[0-9a-f]{32}\b", sums)) == {
        hashlib.md5(b"harmless").hexdigest().encode()
    }
    assert braid("stat", *[hidden] * 150, status=FILES).stdout == b""
    assert b"only-here" not in braid("ls", *[racy.url(top / "open/d")] * 100, status=None).stdout
    braid("rm", "-r", *[hidden] * 100, status=FILES)
    braid("mkdir", *[racy.url(top / f"open/d/new{n}") for n in range(100)], status=None)
    for number in range(3):
        braid("cp", "-rX", racy.url(f"{top}/open/d/"), tmp_path / str(number), status=None)
        braid("cp", old, file, status=None)
        assert "secretsecret" not in str(snapshot(tmp_path / str(number)))
