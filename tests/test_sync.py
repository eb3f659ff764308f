"""braid sync, and the options that choose what a copy takes."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness.files import MIB, sample, snapshot
from harness.programs import FILES, USAGE, WITHOUT_PRIVILEGE, environment, run, tool
from harness.routes import FAITHFUL
from harness.servers import braid_server

both_ways = pytest.mark.parametrize("copy", ["up-braid", "down-braid"], indirect=True)


def make(root, *names):
    for name in names:
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_text(name)
            os.utime(path, (0, 1_500_000_000))
    return root


def names_in(root):
    return {name for name, facts in snapshot(root).items() if not facts[0].startswith("d")}


def changes(result, target):
    lines = [line.split(maxsplit=1) for line in result.stdout.decode().splitlines()]
    return {(path.split(f"{target}/")[1], change) for change, path in lines}


def rewrite(path, seconds=0, nanoseconds=0):
    """Other bytes of the same size, at a time that far from the old one."""
    moment = path.stat().st_mtime_ns + seconds * 10**9 + nanoseconds
    sample(path, path.stat().st_size, seed=moment + 1)
    os.utime(path, ns=(0, moment))


@pytest.fixture
def pair(tmp_path):
    """A source and an equal target."""
    source = make(tmp_path / "source", "a", "b", "d/c", "d/e/f", "empty/")
    os.utime(sample(source / "large", 2 * MIB), (0, 1_500_000_000))
    return source, shutil.copytree(source, tmp_path / "target")


def test_only_what_differs_is_copied(copy, pair):
    source, target = pair
    untouched = (target / "b").stat().st_ino
    assert copy.summary(f"{source}/", target, command="sync")["unchanged"] == 5
    rewrite(source / "a", seconds=-100)
    rewrite(source / "large", seconds=-1)
    (source / "d/c").chmod(0o600)
    make(source, "d/new/g")
    expected = {
        ("a", "update"),
        ("large", "update"),
        ("d/c", "attributes"),
        ("d/new/", "new"),
        ("d/new/g", "new"),
    }
    before = snapshot(target, exact=True)
    assert changes(copy.sync("--dry-run", f"{source}/", target), target) == expected
    assert snapshot(target, exact=True) == before
    assert changes(copy.sync("--verbose", f"{source}/", target), target) == expected
    assert snapshot(target) == snapshot(source)
    assert (target / "b").stat().st_ino == untouched
    assert copy.sync("--verbose", f"{source}/", target).stdout == b""


@pytest.mark.parametrize("copy", FAITHFUL, indirect=True)
def test_times_are_exact(copy, pair):
    source, target = pair
    rewrite(source / "a", nanoseconds=1)
    os.utime(source / "b", ns=(0, 1_500_000_000_000_000_007))  # as if the target drops fractions
    assert changes(copy.sync("-v", f"{source}/", target), target) == {
        ("a", "update"),
        ("b", "attributes"),
    }
    assert snapshot(target, exact=True) == snapshot(source, exact=True)


def test_contents_are_compared_on_request_and_always_by_cp(copy, pair):
    source, target = pair
    for flags, command in ((["--checksum"], "sync"), (["-r"], "cp")):
        for name in ("a", "large"):
            rewrite(target / name)
        assert copy.summary(f"{source}/", target, command="sync")["files"] == 0
        summary = copy.summary(*flags, f"{source}/", target, command=command)
        assert (summary["files"], summary["unchanged"], summary["bytes"]) == (2, 3, 2 * MIB + 1)
        assert snapshot(target) == snapshot(source)
    os.utime(source / "large", (0, 1_000_000_000))
    assert copy.summary("--checksum", f"{source}/", target, command="sync")["bytes"] == 0
    assert snapshot(target) == snapshot(source)


@both_ways
def test_long_runs_of_old_and_new_files(copy, tmp_path):
    """The sender keeps changing its mind about enclosing them."""
    source = make(tmp_path / "source", *(f"{d}/{n}" for d in range(40) for n in range(100)))
    for command in ("cp", "sync"):
        target = shutil.copytree(source, tmp_path / command)
        for directory in range(0, 40, 2):
            shutil.rmtree(target / str(directory))
        summary = copy.summary("-r", "--bwlimit=1M", f"{source}/", target, command=command)
        assert (summary["files"], summary["unchanged"]) == (2000, 2000)
        assert snapshot(target) == snapshot(source)


def test_delete(copy, pair, tmp_path):
    source, target = pair
    outside = make(tmp_path / "outside", "victim")
    make(target, "extra", "d/gone/deep/x", "d/kept/x.log", "d/kept/y", "z.log", "locked/x")
    (target / "locked").chmod(0o555)
    (target / "link").symlink_to(outside)
    flags = ["--delete", "--exclude=*.log", f"{source}/", target]
    gone = ["extra", "link", "d/gone/", "d/gone/deep/", "d/gone/deep/x", "d/kept/y"]
    expected = {(name, "delete") for name in [*gone, "locked/", "locked/x"]}
    copy.sync(f"{source}/", target)
    before = snapshot(target)
    assert changes(copy.sync("--dry-run", *flags), target) == expected
    assert snapshot(target) == before
    assert changes(copy.sync("--verbose", *flags), target) == expected
    assert names_in(target) == names_in(source) | {"z.log", "d/kept/x.log"}
    assert names_in(outside) == {"victim"}


def test_what_is_of_the_wrong_kind_makes_way_only_with_delete(copy, tmp_path):
    source = make(tmp_path / "source", "file", "directory/x")
    target = make(tmp_path / "target", "file/precious", "directory")
    assert len(copy.sync(f"{source}/", target, status=FILES).errors.splitlines()) == 2
    assert names_in(target) == {"file/precious", "directory"}
    copy.sync("--delete", f"{source}/", target)
    assert snapshot(target) == snapshot(source)


@pytest.mark.parametrize("trouble", ["directory", "file", "missing"])
@pytest.mark.parametrize(
    "copy", ["up-braid", "down-braid", "up-theirs", "down-gridftp", "local"], indirect=True
)
def test_nothing_is_deleted_after_an_error_at_the_source(copy, braid, pair, trouble):
    source, target = pair
    make(target, "extra", "d/e/extra")
    before = names_in(target)
    (make(source, "new") / ("d" if trouble == "directory" else "new")).chmod(0)
    result = copy.sync(
        "--delete",
        f"{source}{'/no' if trouble == 'missing' else ''}/",
        target,
        client=braid.using(*WITHOUT_PRIVILEGE),
        status=FILES,
    )
    assert "nothing was deleted" in result.errors
    (target / "d").chmod(0o755)
    assert names_in(target) >= before


def test_a_dry_run_makes_no_target(copy, pair, tmp_path):
    result = copy("-r", "-n", pair[0], tmp_path / "new")
    assert len(changes(result, tmp_path / "new")) == 9
    assert not (tmp_path / "new").exists()


RULES = [
    ["--exclude=*.o"],
    ["--include=keep.o", "--exclude=*.o"],
    ["--exclude=build/"],
    ["--exclude=/build"],
    ["--exclude=/source/build"],
    ["--exclude=src/*.c"],
    ["--exclude=src/**.c"],
    ["--exclude=**/deep"],
    ["--exclude=[a-m]*.?"],
    ["--include=*/", "--include=*.c", "--exclude=*"],
]


@pytest.mark.parametrize("slash", ["", "/"])
@pytest.mark.parametrize("copy", ["up-braid", "down-braid", "down-gridftp"], indirect=True)
def test_rules_mean_what_they_do_to_rsync(copy, tmp_path, slash):
    names = ["a.o", "keep.o", "build/x", "src/build", "src/a.c", "src/deep/z.c", "doc/src/b.c"]
    source = f"{make(tmp_path / 'source', *names)}{slash}"
    for number, rules in enumerate(RULES):
        ours, theirs = (tmp_path / f"{who}{number}" for who in ("ours", "theirs"))
        run(tool("rsync"), "-a", *rules, source, theirs, env=environment())
        copy.sync(*rules, source, ours)
        assert snapshot(ours).keys() == snapshot(theirs).keys(), rules


def test_files_from(copy, pair, tmp_path):
    source, listing = pair[0], tmp_path / "list"
    (source / "d").chmod(0o750)
    listing.write_text(f"./a\n{source}/d/c\nd/e\nd/c\n")
    for flags, expected in (([], {"a", "d/c"}), (["-r"], {"a", "d/c", "d/e/f"})):
        target = tmp_path / f"to{len(flags)}"
        copy(*flags, f"--files-from={listing}", source, target)
        assert snapshot(target / "source").items() <= snapshot(source).items()
        assert names_in(target / "source") == expected


@pytest.mark.parametrize("copy", ["up-braid", "down-braid", "local"], indirect=True)
@pytest.mark.parametrize("name", ["d/missing", "shortcut/c"])
def test_a_listed_name_that_its_listed_parent_does_not_bring(copy, pair, tmp_path, name):
    (pair[0] / "shortcut").symlink_to("d")
    text = f"d\nshortcut\n{name}\n".encode()
    result = copy("-r", "--files-from=-", pair[0], tmp_path / "to", input=text, status=FILES)
    assert name in result.errors
    assert (tmp_path / "to/source/d/c").exists()


@both_ways
@pytest.mark.parametrize("flags", [[], ["-r"]], ids=str)
def test_the_output_of_find_takes_each_file_once(copy, pair, tmp_path, flags):
    for start in (".", "d"):
        text = run("find", start, env=environment(), cwd=pair[0]).stdout
        target = tmp_path / f"to{start}"
        summary = copy.summary(*flags, "--files-from=-", f"{pair[0]}/", target, input=text)
        assert snapshot(target / start) == snapshot(pair[0] / start)
        assert (summary["files"], summary["unchanged"]) == (len(names_in(target)), 0)


@pytest.mark.parametrize(
    "text",
    [
        b"a\nd/c",
        b"\xef\xbb\xbfa\r\nd/c\r\n",
        b"a\rd/c\r",
        b"\n \t\n\ta \n\n/d//c\t\n",
        b'"%61" \nd/c\n',
        b"./a\0./d/c\0",
    ],
    ids=str,
)
def test_a_list_as_people_save_it(braid, ours, pair, tmp_path, text):
    braid("cp", "--files-from=-", ours.url(f"{pair[0]}/"), tmp_path / "to", input=text)
    assert names_in(tmp_path / "to") == {"a", "d/c"}


@both_ways
def test_a_list_stays_beneath_its_source(copy, pair, tmp_path):
    source = pair[0]
    make(tmp_path, "outside/secret")
    (source / "link").symlink_to(tmp_path / "outside")
    text = b"../outside/secret\nlink/secret\nmissing\na\n"
    result = copy("--files-from=-", f"{source}/", tmp_path / "to", input=text, status=USAGE)
    assert len(result.errors.splitlines()) == 3
    assert names_in(tmp_path / "to") == {"a"}


@pytest.mark.parametrize("copy", ["up-braid", "down-braid", "up-theirs", "local"], indirect=True)
def test_failures_can_be_fed_back(copy, braid, tmp_path):
    odd = [" edge ", '"quoted"', "100%41", *(["line\nend"] if copy.faithful else [])]
    source = make(tmp_path / "source", "good", "closed/x", *(f"d/{name}" for name in odd), *odd)
    broken = [source / "closed", *(source / top / name for name in odd for top in ("", "d"))]
    for path in broken:
        path.chmod(0)
    failures = tmp_path / "failed"
    words = ["-r", f"--failures={failures}", source, tmp_path / "to"]
    copy(*words, client=braid.using(*WITHOUT_PRIVILEGE), status=FILES)
    assert len(failures.read_bytes().splitlines()) == len(broken)
    for path in broken:
        path.chmod(0o755)
    summary = copy.summary(f"--files-from={failures}", *words)
    assert (summary["files"], summary["unchanged"]) == (len(broken), 0)
    assert snapshot(tmp_path / "to/source") == snapshot(source)
    assert failures.read_bytes() == b""


def test_a_job_that_never_ran_has_failed_whole(braid, pair, tmp_path):
    words = ["cp", "-r", "--failures", tmp_path / "failed", pair[0]]
    braid(*words, "/nonexistent/target", status=FILES)
    assert (tmp_path / "failed").read_text() == ".\n"
    braid(*words, "--files-from", tmp_path / "failed", tmp_path / "to")
    assert snapshot(tmp_path / "to/source") == snapshot(pair[0])


def test_bwlimit(copy, tmp_path):
    """Only a lower bound on the time, which a busy machine cannot break."""
    (source := tmp_path / "source").mkdir()
    for number, size in enumerate([2 * MIB, *[MIB // 8] * 16]):
        sample(source / str(number), size)
    started = time.monotonic()
    copy("-r", "--bwlimit=5M", source, tmp_path / "to")
    assert time.monotonic() - started > 0.7
    assert snapshot(tmp_path / "to/source") == snapshot(source)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sync", "--delete", "a/", "b", "z"], "what the other sources bring"),
        (["sync", "--delete", "d/e/", "d"], "--delete would remove it"),
        (["sync", "-", "z"], "use 'braid cp'"),
        (["cp", "--delete", "a", "z"], "unknown option"),
        (["cp", "--failures=f", "a", "b", "z"], "only one"),
        (["cp", "--files-from=utf16", "d", "z"], "UTF-16"),
        (["cp", "--exclude=", "a", "z"], "--exclude takes PATTERN"),
        (["cp", "--protocol=http", "a", "z"], "auto (the default), braid or gridftp"),
        (["cp", "--protocol=gridftp", "a", "host:z"], "only braid/1"),
        *((["cp", f"--bwlimit={rate}", "a", "z"], "takes RATE") for rate in ("", "-1", "5Mbit")),
    ],
    ids=str,
)
def test_usage_errors(braid, tmp_path, arguments, cause):
    make(tmp_path, "a", "d/e/f")
    (tmp_path / "utf16").write_text("e/f\n", encoding="utf-16")
    before = snapshot(tmp_path)
    assert cause in braid.fails(USAGE, *arguments, cwd=tmp_path)
    assert snapshot(tmp_path) == before


@pytest.fixture
def caseless(tmp_path):
    """An NTFS volume that ignores letter case, and the prefix of programs that see it."""
    (path := tmp_path / "volume").mkdir()
    script = """truncate -s 8M "$0.img" && mkntfs -qQF "$0.img" >/dev/null 2>&1 &&
        lowntfs-3g -o ignore_case "$0.img" "$0" && echo ready && cat; umount "$0" """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script, path], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        prefix = ["nsenter", "--mount", "--target", holder.pid]
        yield path, Path(f"/proc/{holder.pid}/root{path}"), prefix


@pytest.mark.needs_root("mount a file system")
@pytest.mark.parametrize("protocol", ["braid", "gridftp"])
def test_a_target_that_ignores_case_loses_nothing(braid, site, caseless, tmp_path):
    path, seen, prefix = caseless
    source = tmp_path / "source"
    make(source, "Notes", "Deep/Été", "plain", "old")
    with braid_server(site.server_env(), prefix=prefix) as server:
        words = ["sync", "--delete", f"{source}/", server.url(path / "copy")]
        braid(*words)
        (source / "old").unlink()
        braid(*words)
        assert sorted(os.listdir(seen / "copy")) == ["deep", "notes", "plain"]
        assert (seen / "copy/Deep/Été").read_bytes() == (source / "Deep/Été").read_bytes()
        make(source, "PLAIN")
        (source / "Notes").unlink()
        assert "has plain twice or in several spellings" in braid(*words, status=None).errors
        assert (seen / "copy/notes").exists()


def test_names_that_differ_only_in_case_are_kept_apart(copy, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    make(source, "a", "A", "renamed", "Dir/x", "\u00e9")
    make(target, "RENAMED", "Renamed", "dir/y", "e\u0301")
    copy.sync("--delete", f"{source}/", target)
    assert sorted(os.listdir(target)) == sorted(os.listdir(source))
