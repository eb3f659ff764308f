"""All that a copy of a tree keeps, and what it says where it cannot."""

import os
import pwd
import random
import subprocess

import pytest

from harness.files import GIB, MIB, assert_same, roomy_directory, sample, small_tree, snapshot
from harness.programs import FILES, WITHOUT_PRIVILEGE, tool
from harness.routes import FAITHFUL, OVER_FTP, events_in

faithful = pytest.mark.parametrize("copy", FAITHFUL, indirect=True)


def exact(root):
    return snapshot(root, exact=True)


def inodes(root, *names):
    return {(root / name).stat().st_ino for name in names}


@faithful
def test_every_name_and_nanosecond(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    names = [bytes([byte]) for byte in range(1, 256) if byte not in b"./"]
    for name in [*names, b"cr\rlf\n", b"both\r\n", b"\xff" * 255, b"...", b".braid-mine"]:
        (root / os.fsdecode(name)).write_bytes(name)
    (root / "d\n/empty").mkdir(parents=True)
    (root / "d\n/link").symlink_to("no\nwhere\udcff")
    sample(root / "d\n/large", 3 * MIB)
    generator = random.Random(1)
    for path in sorted(root.rglob("*"), reverse=True):
        moment = generator.randrange(-(10**17), 2 * 10**18)
        os.utime(path, ns=(0, moment), follow_symlinks=False)
    assert copy("-r", root, tmp_path / "to").errors == ""
    assert exact(tmp_path / "to/tree") == exact(root)


@faithful
def test_hard_links(copy, tmp_path):
    root, copied = tmp_path / "tree", tmp_path / "to/tree"
    (root / "d").mkdir(parents=True)
    for name, size in (("small", 10), ("large", 2 * MIB), ("empty", 0)):
        os.link(sample(root / name, size), root / f"{name}-2")
        os.link(root / name, root / "d" / name)
    os.link(sample(root / "alone", 5), tmp_path / "outside")
    assert copy.summary("-r", root, tmp_path / "to")["bytes"] == 2 * MIB + 15
    for _ in range(2):
        assert exact(copied) == exact(root)
        for name in ("small", "large", "empty"):
            assert len(inodes(copied, name, f"{name}-2", f"d/{name}")) == 1
        assert len(inodes(copied, "small", "large", "empty", "alone")) == 4
        sample(root / "large", MIB)
        (copied / "small-2").unlink()
        copy.sync(root, tmp_path / "to")
    assert copy.summary(root, tmp_path / "to", command="sync")["files"] == 0


@pytest.mark.parametrize("copy", ["up-braid", "down-braid", "local"], indirect=True)
def test_no_name_is_linked_to_a_copy_that_failed(copy, braid, tmp_path):
    root, copied = tmp_path / "tree", tmp_path / "to"
    for directory in (root, copied):
        directory.mkdir()
    os.link(sample(root / "a", 10), root / "b")
    (root / "a").chmod(0)
    for name in "ab":
        (copied / name).write_text(name)
    result = copy("-r", f"{root}/", copied, client=braid.using(*WITHOUT_PRIVILEGE), status=FILES)
    assert result.errors.count("Permission denied") == 2
    assert [(copied / name).read_text() for name in "ab"] == ["a", "b"]


@faithful
def test_holes_are_neither_sent_nor_filled(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    layouts = {"void": [], "ends": [0, 64 * GIB - 4096], "middle": [GIB, 5 * GIB + 4096]}
    for name, offsets in layouts.items():
        with open(root / name, "wb") as file:
            file.truncate(64 * GIB)
            for offset in offsets:
                os.pwrite(file.fileno(), f"{offset:16}".encode() * 256, offset)
    os.truncate(sample(root / "small", 10), 200_000)
    assert copy.summary("-r", root, tmp_path / "to")["bytes"] <= 5 * 65536
    assert_same(root / "small", tmp_path / "to/tree/small")
    assert copy.summary("-r", root, tmp_path / "to")["unchanged"] == 4
    for name, offsets in layouts.items():
        with open(tmp_path / "to/tree" / name, "rb") as file:
            status = os.fstat(file.fileno())
            assert (status.st_size, status.st_blocks * 512 <= MIB) == (64 * GIB, True)
            for offset in offsets:
                assert os.pread(file.fileno(), 16, offset) == f"{offset:16}".encode()


def test_more_holes_than_can_be_told(braid, ours):
    with roomy_directory(GIB) as work:
        with open(source := f"{work}/source", "wb") as file:
            for number in range(40_000):
                os.pwrite(file.fileno(), b"%d" % number, number * 8192)
        braid("cp", ours.url(source), f"{work}/copy")
        assert_same(source, f"{work}/copy")


@pytest.mark.parametrize("copy", OVER_FTP, indirect=True)
def test_gridftp_says_what_it_could_not_keep(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    os.link(sample(root / "a", 10), root / "b")
    os.truncate(sample(root / "sparse", 10), MIB)
    result = copy("-r", "--json", "--owners", root, tmp_path / "to")
    lost = {"owners", "fractions of seconds"}
    if copy.route.startswith("up"):  # a listing shows neither
        lost |= {"hard links", "holes"}
    assert set(events_in(result.stdout)[-1]["not_kept"]) == lost
    assert result.errors.count("braid: warning: ") == len(lost) - 1
    assert snapshot(tmp_path / "to/tree") == snapshot(root)


@faithful
def test_extended_attributes_on_request(copy, tmp_path):
    (root := tmp_path / "tree/d").mkdir(parents=True)
    paths = [sample(root / "small", 10), sample(root / "large", MIB), root, root.parent]
    for path in paths:
        os.setxattr(path, "user.origin", b"\0" + os.fsencode(path.name))
        os.setxattr(path, "user.empty", b"")
    (root / "small").chmod(0o444)

    def kept(target):
        copies = [tmp_path / target / path.relative_to(tmp_path) for path in paths]
        return [{name: os.getxattr(one, name) for name in os.listxattr(one)} for one in copies]

    copy("-r", root.parent, tmp_path / "plain")
    assert kept("plain") == [{}] * 4
    copy("-r", "-X", root.parent, tmp_path / "to")
    assert kept("to") == kept("")
    os.setxattr(root / "large", "user.origin", b"changed")
    assert copy.summary("-X", root.parent, tmp_path / "to", command="sync")["files"] == 1
    assert kept("to") == kept("")


@pytest.mark.needs_root("give files away")
@pytest.mark.parametrize("copy", ["up-ssh", "down-ssh", "down-braid", "local"], indirect=True)
def test_owners_and_set_id_bits_on_request(copy, tmp_path):
    (root := tmp_path / "tree/d").mkdir(parents=True)
    (root / "link").symlink_to("nowhere")
    tool, daemon = sample(root / "tool", 10), pwd.getpwnam("daemon").pw_uid
    for path in (root, root / "link", tool):
        os.chown(path, daemon, 54321, follow_symlinks=False)
    tool.chmod(0o6755)
    copy("-r", "--owners", root, tmp_path / "to")
    copied = [(tmp_path / "to/d" / name).lstat() for name in ("", "link", "tool")]
    assert {(status.st_uid, status.st_gid) for status in copied} == {(daemon, 54321)}
    assert copied[2].st_mode == 0o100755
    os.lchown(root / "link", 54321, 54321)
    copy.sync("--owners", "--set-id", root, tmp_path / "to")
    assert (tmp_path / "to/d/link").lstat().st_uid == 54321
    assert (tmp_path / "to/d/tool").stat().st_mode == 0o106755


@pytest.mark.needs_root("give files away")
def test_attributes_that_the_server_cannot_read_are_missed(braid, ours, tmp_path):
    os.setxattr(source := sample(tmp_path / "source", 10), "user.origin", b"1")
    source.chmod(0o600)
    braid("cp", source, tmp_path / "copy")
    os.chown(source, 54321, 54321)
    assert "extended attributes" in braid("sync", "-X", ours.url(source), tmp_path / "copy").errors


@pytest.mark.needs_root("give files away")
def test_a_set_id_bit_never_passes_to_another_owner(braid, ours, tmp_path):
    os.chown(tool := sample(tmp_path / "tool", 10), 54321, 54321)
    tool.chmod(0o6755)
    result = braid("cp", "--owners", "--set-id", tool, ours.url(tmp_path / "copy"))
    assert "some owners could not be kept" in result.errors
    assert (tmp_path / "copy").stat().st_mode == 0o100755


@pytest.mark.parametrize("streams", [0, 1, 8])
def test_an_empty_file(copy, tmp_path, streams):
    (tmp_path / "empty").touch()
    (tmp_path / "old").write_text("old")
    copy(f"--parallel={streams}", tmp_path / "empty", tmp_path / "old", timeout=20)
    assert (tmp_path / "old").read_bytes() == b""


@faithful
def test_a_private_file_is_not_exposed_while_partial(copy, tmp_path):
    sample(tmp_path / "secret", 4 * MIB).chmod(0o600)
    (target := tmp_path / "to").mkdir()
    modes = set()
    with copy.start("--bwlimit=6M", tmp_path / "secret", target) as job:
        while job.poll() is None:
            listing = subprocess.run(
                ["find", target, "-type", "f", "-printf", "%m %f\n"],
                capture_output=True,
                check=False,
            )
            modes |= set(listing.stdout.splitlines())
    assert any(b".part" in line for line in modes)
    assert {line.split()[0] for line in modes} == {b"600"}


@faithful
def test_files_of_every_size_in_flight_together(copy, tmp_path):
    (root := tmp_path / "tree").mkdir()
    generator = random.Random(3)
    sizes = [int(2 ** generator.uniform(0, 21)) for _ in range(300)]
    for number, size in enumerate([*sizes, 256 << 10, (256 << 10) + 1]):
        sample(root / str(number), size, seed=number)
    copy("-r", "--parallel=5", root, tmp_path / "cp")
    copy.sync("--parallel=3", "--clear", "--no-verify", root, tmp_path / "sync")
    assert exact(tmp_path / "cp/tree") == exact(tmp_path / "sync/tree") == exact(root)


@pytest.mark.parametrize("copy", ["up-braid", "down-braid"], indirect=True)
def test_a_large_directory_starts_to_move_before_it_has_been_read(copy, tmp_path):
    """The benchmark has the million entries, and their memory."""
    with roomy_directory(GIB) as root:
        for number in range(60_000):
            os.mknod(f"{root}/{number}")
        with copy.start("-r", "--bwlimit=50K", "--json", root, tmp_path, stdout=-1) as job:
            next(line for line in job.stdout if b'"file"' in line)
            progress = next(line for line in job.stdout if b'"progress"' in line)
            job.kill()
    assert events_in(progress)[0]["files_total"] < 60_000
    assert any((tmp_path / os.path.basename(root)).glob("[0-9]*"))


def test_small_files_on_slow_storage_are_read_many_at_once(braid, ours, tmp_path):
    tree, calls = small_tree(tmp_path / "tree", 400), tmp_path / "calls"
    slow = [tool("strace"), "-fqq", "--seccomp-bpf", "-s0", "-o", calls, "-e", "trace=pread64"]
    slow += ["-e", "inject=pread64:delay_enter=5000"]
    client = braid.using(*slow, ASAN_OPTIONS="detect_leaks=0")
    client("cp", "-r", tree, ours.url(tmp_path / "to"))
    assert exact(tmp_path / "to/tree") == exact(tree)
    assert len({line.split()[0] for line in calls.read_text().splitlines()}) > 8
