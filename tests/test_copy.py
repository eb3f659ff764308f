"""braid cp: where things go, what is kept, and what the user is shown."""

import json
import os
import re
import subprocess

import pytest

from harness.files import MIB, assert_same, hidden_files, sample, snapshot
from harness.programs import FILES, USAGE, WITHOUT_PRIVILEGE
from harness.routes import BOTH_PROTOCOLS
from harness.servers import braid_server

ODD_NAMES = [
    " edges ",
    '"it\'s"',
    "100%41",
    "a;b=c",
    "-rf",
    "~",
    "$(x)",
    "é",
    "\udcff\udcfe",
    "n" * 255,
]


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    for directory in ("empty", "a/b/c", "private", "read-only"):
        (root / directory).mkdir(parents=True)
    for number in range(60):
        sample(root / "a" / ("b" if number % 2 else "") / f"f{number}", number * 777)
    for name in [*ODD_NAMES, "private/key", "read-only/f", "tool"]:
        sample(root / name, len(name))
    sample(root / "a/b/c/large", 9 * MIB)
    modes = {"private/key": 0o600, "private": 0o700, "tool": 0o755, "read-only/f": 0o444}
    for name, mode in (modes | {"read-only": 0o555}).items():
        (root / name).chmod(mode)
    for number, path in enumerate(sorted(root.rglob("*"), reverse=True)):
        os.utime(path, (0, 1_500_000_000 + number))
    return root


def test_a_tree_arrives_whole_and_twice_is_the_same(copy, tree, tmp_path):
    for _ in range(2):
        assert copy("-r", tree, tmp_path / "to").errors == ""
        assert os.listdir(tmp_path / "to") == ["tree"]
        assert snapshot(tmp_path / "to/tree") == snapshot(tree)


def test_a_slash_copies_the_contents(copy, tree, tmp_path):
    (tmp_path / "existing").mkdir(0o700)
    for target in ("new", "existing"):
        copy("-r", f"{tree}/a/", tmp_path / target)
        assert snapshot(tmp_path / target) == snapshot(tree / "a")
    assert (tmp_path / "existing").stat().st_mode & 0o777 == 0o700


def test_where_files_go(copy, tmp_path):
    first, second = sample(tmp_path / "first", 10), sample(tmp_path / "second", 20)
    copy(first, tmp_path / "renamed")
    copy(first, f"{tmp_path}/made/")
    copy(second, tmp_path / "made")
    copy(first, second, tmp_path / "both")
    assert_same(first, tmp_path / "renamed")
    assert snapshot(tmp_path / "made") == snapshot(tmp_path / "both")
    assert sorted(os.listdir(tmp_path / "both")) == ["first", "second"]
    assert "not a directory" in copy(first, second, tmp_path / "renamed", status=FILES).errors
    assert "give -r" in copy(tmp_path / "both", tmp_path / "other", status=FILES).errors


def test_a_named_target_may_be_a_link(copy, tmp_path):
    source = sample(tmp_path / "source", 10)
    (tmp_path / "real").mkdir()
    (tmp_path / "real/file").write_text("old")
    (tmp_path / "to-directory").symlink_to("real")
    (tmp_path / "to-file").symlink_to("real/file")
    copy(source, tmp_path / "to-directory")
    copy(source, tmp_path / "to-file")
    assert (tmp_path / "to-file").is_symlink()
    assert_same(source, tmp_path / "real/source")
    assert_same(source, tmp_path / "real/file")


def test_links_in_the_target_are_not_written_through(copy, tmp_path):
    for directory in ("tree/d", "to/tree", "outside"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("tree/d/f", "tree/f", "outside/victim"):
        (tmp_path / name).write_text(name)
    (tmp_path / "to/tree/d").symlink_to(tmp_path / "outside")
    (tmp_path / "to/tree/f").symlink_to(tmp_path / "outside/victim")
    before = snapshot(tmp_path / "outside")
    errors = copy("-r", tmp_path / "tree", tmp_path / "to", status=FILES).errors
    assert "/to/tree/d: target: a file or a link has the directory's name" in errors
    assert snapshot(tmp_path / "outside") == before
    assert (tmp_path / "to/tree/f").read_text() == "tree/f"


def test_links_are_copied_as_links(copy, tmp_path):
    root, copied = tmp_path / "tree", tmp_path / "to/tree"
    (root / "run42/sub").mkdir(parents=True)
    (root / "run42/data").write_text("data")
    links = {"latest": "run42", "run42/sub/up": "../data", "a": "b", "b": "c", "c": "run42/data"}
    if "theirs" not in copy.route:  # Globus can neither list nor make these
        links |= {"dangling": "no where", "loop": "loop", "absolute": "/etc"}
    for name, text in links.items():
        (root / name).symlink_to(text)
    for _ in range(2):
        copy("-r", root, tmp_path / "to")
        for name, text in links.items():
            if "theirs" in copy.route:
                assert (copied / name).is_symlink()
                assert (copied / name).resolve() == copied / (root / name).resolve().relative_to(
                    root
                )
            else:
                assert os.readlink(copied / name) == text
    assert not (copied / "run42").is_symlink()


def test_a_link_that_globus_cannot_make_is_named(braid, theirs, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/dangling").symlink_to("nowhere")
    error = braid.fails(FILES, "cp", "-r", tmp_path / "tree", theirs.url(tmp_path / "to"))
    assert "/dangling: target: this server cannot link to nowhere" in error


def test_what_cannot_be_copied_is_named_and_the_rest_arrives(copy, braid, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for name in ("good", "unreadable", "line\nend"):
        (root / name).write_text(name)
    os.mkfifo(root / "fifo")
    (root / "unreadable").chmod(0)
    result = copy("-r", root, tmp_path / "to", client=braid.using(*WITHOUT_PRIVILEGE), status=FILES)
    arrived = set(os.listdir(tmp_path / "to/tree"))
    assert "good" in arrived
    assert "/fifo: source: not a regular file" in result.errors
    if copy.route not in ("down-theirs", "down-ssh"):  # as root, those read anything
        assert re.search("/unreadable: source: .*Permission denied", result.errors)
    if not copy.faithful:
        assert re.search(r"/line\\x0aend: .*line end", result.errors)
    assert len(arrived) + len(result.errors.splitlines()) == 4


def test_set_id_bits_are_not_copied(copy, tmp_path):
    sample(tmp_path / "tool", 5).chmod(0o6755)
    copy(tmp_path / "tool", tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_mode == 0o100755


def test_a_file_copied_onto_itself_stays_whole(copy, tmp_path):
    file = sample(tmp_path / "f", 20 * MIB)
    copy(file, file)
    assert_same(file, sample(tmp_path / "expected", 20 * MIB))
    assert hidden_files(tmp_path) == []


@pytest.mark.parametrize("flags", [[], ["-p", "0"], ["-p", "6", "--clear"]], ids=str)
def test_pipes(braid, either, tmp_path, flags):
    data = sample(tmp_path / "source", 40 * MIB + 1).read_bytes()
    (tmp_path / "f").touch(0o600)
    braid("cp", *flags, "-", either.url(tmp_path / "f"), input=data)
    assert (tmp_path / "f").stat().st_mode == 0o100600
    assert braid("cp", *flags, either.url(tmp_path / "f"), "-").stdout == data


@BOTH_PROTOCOLS
def test_devices_and_open_files_are_written_in_place(braid, ours, tmp_path):
    source = sample(tmp_path / "source", MIB)
    braid("cp", source, ours.url("/dev/null"))
    braid("cp", ours.url(source), "/dev/null")
    assert "No space left" in braid.fails(FILES, "cp", source, ours.url("/dev/full"))
    with open(tmp_path / "redirected", "w+b") as redirected:
        redirected.write(b"before")
        redirected.flush()
        braid("cp", ours.url(source), "/dev/stdout", stdout=redirected)
        redirected.seek(0)
        assert redirected.read() == b"before" + source.read_bytes()


@pytest.mark.parametrize("upload", [True, False])
@BOTH_PROTOCOLS
def test_a_pipe_in_the_target_is_never_replaced(braid, ours, tmp_path, upload):
    def ends(source, target):
        return (source, ours.url(target)) if upload else (ours.url(source), target)

    for directory in ("from", "to"):
        (tmp_path / directory).mkdir()
    (tmp_path / "from/f").write_text("data")
    os.mkfifo(tmp_path / "to/f")
    with open(tmp_path / "to/f", "r+b", 0) as pipe:
        braid("cp", *ends(tmp_path / "from/f", tmp_path / "to"))
        assert pipe.read(100) == b"data"
    braid.fails(FILES, "cp", "-r", *ends(f"{tmp_path}/from/", tmp_path / "to"))
    assert [path.is_fifo() for path in (tmp_path / "to").iterdir()] == [True]


@BOTH_PROTOCOLS
def test_names_that_cannot_be_examined_are_reported(braid, ours, tmp_path):
    (root := tmp_path / "tree").mkdir()
    (root / "f").touch()
    root.chmod(0o600)
    error = braid.fails(FILES, "cp", "-r", ours.url(root), tmp_path / "to")
    assert re.search("/tree(/f)?: source:", error)


@pytest.mark.parametrize(
    ("protocol", "count"),
    [("auto", 17_000), pytest.param("gridftp", 17_000, marks=pytest.mark.once), ("gridftp", 1000)],
)
def test_many_files_with_few_logins_or_descriptors(braid, site, tmp_path, count):
    """The larger count is more than the client queues in memory."""
    (root := tmp_path / "tree").mkdir()
    for number in range(count):
        (root / str(number)).write_text(str(number))
    with braid_server(site.server_env(), "-connections-max", "1") as server:
        braid("cp", "-r", root, server.url(tmp_path / "up"), timeout=300)
    with braid_server(site.server_env()) as server:
        limited = braid.using("prlimit", "--nofile=256")
        limited("cp", "-r", server.url(tmp_path / "up/tree"), tmp_path / "down", timeout=300)
    assert snapshot(tmp_path / "down/tree") == snapshot(root)


@BOTH_PROTOCOLS
def test_urls(braid, site, tmp_path):
    (tmp_path / "a b").write_text("home")
    with braid_server(site.server_env(), "-home-dir", tmp_path) as server:
        for path in ("/~/a%20b", "/~/a b"):
            url = f"GSIFTP://localhost:{server.port}{path}"
            assert braid("cp", url, "-").stdout == b"home"
        braid("cp", url, f"file://{tmp_path}/c%3Ad")
    assert (tmp_path / "c:d").read_text() == "home"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["frobnicate"], "unknown command"),
        (["cp", "only-one"], "takes SOURCE... TARGET"),
        (["cp", "--fast", "a", "b"], "unknown option '--fast'"),
        (["cp", "-rz", "a", "b"], "unknown option '-z'"),
        (["cp", "--recusive", "a", "b"], "the nearest is --recursive"),
        (["cp", "-av", "a", "b"], "-r copies trees"),
        (["sync", "--delete", "-exclude=*.o", "a", "b"], "write --exclude, with two"),
        (["sync", "--delete", "-exlude=*.o", "a", "b"], "write --exclude, with two"),
        (["sync", "a", "b", "-dry-run"], "write --dry-run, with two"),
        (["cp", "a", "gsiftp:/localhost/b"], "lacks a slash"),
        (["cp", "-p", "65", "a", "b"], "--parallel takes N"),
        (["cp", "a", "b", "-p"], "--parallel takes N"),
        (["cp", "--policy", "best", "a", "b"], "auto, urr, wrr, stripe or pin"),
        (["cp", "a", "host::module"], "does not speak"),
        (["cp", "a", "--", "-oProxyCommand=x:y"], "cannot start with '-'"),
        (["cp", "a", "gsiftp://local\thost/"], "cannot hold a control character"),
        (["cp", "a", "https://localhost/"], "does not speak"),
        (["cp", "a", "gsiftp://localhost:0/"], "port"),
        (["cp", "a", "gsiftp://[::1/"], "bracket"),
        (["cp", "a", "gsiftp:///f"], "no host"),
        (["cp", "a", "ftp://me:secret@localhost/%00"], "%00"),
        (["cp", "x/a", "y/a", "z"], "same name"),
        (["cp", "-", "a", "z"], "only source"),
        (
            ["cp", "--bwlimit=1M", "gsiftp://localhost/a", "gsiftp://localhost/b"],
            "server to a server",
        ),
        (["cp", "-r", ".", "inside"], "inside"),
        (["sum", "-a", "crc7", "a"], "unknown algorithm"),
    ],
    ids=str,
)
def test_usage_errors(braid, tmp_path, arguments, cause):
    error = braid.fails(USAGE, *arguments, cwd=tmp_path)
    assert cause in error
    assert "secret" not in error
    assert os.listdir(tmp_path) == []


def test_every_command_has_help_with_an_example(braid):
    commands = re.findall(r"^  ((?:cred )?\w+)  +\w", braid("--help").stdout.decode(), re.M)
    assert len(commands) == 14
    for command in commands:
        assert f"\n  braid {command}" in braid(*command.split(), "--help").stdout.decode()
    assert braid("help", "cred", "init").stdout == braid("cred", "init", "--help").stdout


@BOTH_PROTOCOLS
def test_a_missing_name_gets_its_own_remedy(braid, ours, tmp_path):
    source, deep = sample(tmp_path / "source", 10), ours.url(tmp_path / "no/such")
    assert "'braid mkdir -p'" in braid.fails(FILES, "cp", source, deep)
    assert "give -p" in braid.fails(FILES, "mkdir", deep)
    assert "no wildcards" in braid.fails(FILES, "cp", ours.url(tmp_path / "s*"), tmp_path / "to")


@BOTH_PROTOCOLS
def test_json_events(braid, ours, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for name in ('say "hi"\x1b', "\udcff"):
        sample(root / name, 100)
    os.mkfifo(root / "fifo")
    result = braid("cp", "--json", "-r", root, ours.url(tmp_path / "to"), status=FILES)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    files = [event for event in events if event["event"] == "file"]
    (error,) = (event for event in events if event["event"] == "error")
    assert {event.get("source") or event["source_escaped"] for event in files} == {
        f'{root}/say "hi"\x1b',
        f"{root}/%FF",
    }
    assert (error["path"], error["side"], error["class"]) == (f"{root}/fifo", "source", "files")
    assert events[-1].items() >= {"event": "summary", "files": 2, "bytes": 200, "errors": 1}.items()


def test_json_progress_keeps_off_the_data(braid, ours, tmp_path):
    source = sample(tmp_path / "source", 40 * MIB)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with braid.start("cp", "--json", ours.url(source), "-", **pipes) as job:
        event = json.loads(job.stderr.readline())
        assert job.stdout.read() == source.read_bytes()
    assert (event["event"], event["bytes_total"]) == ("progress", 40 * MIB)
    assert event["bytes"] < event["bytes_total"]
