"""How braid saves round trips with a GridFTP server. These count; the benchmarks time."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest

from harness.files import MIB, assert_same, contents, hidden_files, sample, small_tree, snapshot
from harness.programs import BRAID, FILES, HEEDING_MODES, Client, tool
from harness.servers import braid_server, dsi_server, globus_server, wait_until
from testbed import MBIT, Network


def waits(errors):
    """How often a command had to wait for replies, by what -dbg shows."""
    return len(re.findall(r"debug: to .*\n.*debug: from ", errors))


@pytest.mark.parametrize("way", ["down", "up", "third"])
def test_files_share_their_round_trips(buc, theirs, tmp_path, way):
    tree = small_tree(tmp_path / "tree", 400, per_directory=4)
    source = f"{tree}/" if way == "up" else theirs.url(f"{tree}/")
    target = f"{tmp_path}/copy/" if way == "down" else theirs.url(f"{tmp_path}/copy/")
    assert waits(buc("-r", "-dbg", source, target).errors) < 80
    assert snapshot(tmp_path / "copy") == snapshot(tree)
    again = buc("-r", "-dbg", source, target).errors
    assert not re.search("(RETR|STOR) /", again)
    assert len(re.findall(r"debug: to .*CKSM.*\n.*debug: from ", again)) < 20


def test_many_named_files_share_them_too(buc, theirs, tmp_path):
    files = list(small_tree(tmp_path / "tree", 300).rglob("f*"))
    lines = "".join(f"{theirs.url(path)} {tmp_path}/{path.name}\n" for path in files)
    assert waits(buc("-dbg", "-f", "-", input=lines.encode()).errors) < 30
    assert all(path.read_bytes() == (tmp_path / path.name).read_bytes() for path in files)


@pytest.mark.parametrize("start", [braid_server, globus_server, dsi_server])
def test_what_cannot_be_read_is_named_and_the_rest_comes(braid, site, tmp_path, start):
    tree = small_tree(tmp_path / "tree", 60, per_directory=6)
    for number in range(9000):  # too long to be listed ahead
        (tree / f"d2/e 5/{number:0150}").touch()
    expected = {
        name: data for name, data in contents(tree).items() if not re.search("/f7$|/e 4/", name)
    }
    for name in ("d1/e 1/f7", "d1/e 4"):
        (tree / name).chmod(0)
    with start(site.server_env(), prefix=HEEDING_MODES) as server:
        words = [
            "cp",
            "-r",
            "--protocol=gridftp",
            "--exclude=0*",
            "--exclude=e 8",
            server.url(f"{tree}/"),
            tmp_path / "copy",
        ]
        errors = braid(*words, status=FILES).errors
    assert sorted(re.findall(r"tree/(.*): source: .*denied", errors)) == ["d1/e 1/f7", "d1/e 4"]
    (tmp_path / "copy/d1/e 4").chmod(0o700)
    assert contents(tmp_path / "copy") == {
        name: data for name, data in expected.items() if not re.search("/0|/e 8/", name)
    }


class Far:
    """A Globus server behind a link, which makes a transfer last."""

    def __init__(self, network, site, log, start=globus_server):
        self.near, far = network.host(), network.host()
        _, address = network.link(self.near, far, 300 * MBIT, 4)
        site.ca.issue("far", [address]).save(site.host_file)
        flags = [
            "-data-interface",
            address,
            "-d",
            "ALL",
            "-l",
            log,
            "-log-module",
            "stdio:buffer=0",
        ]
        self.server = network.enter_context(
            start(site.server_env(), *flags, address=address, prefix=far.prefix)
        )
        self.braid = Client([*self.near.prefix, BRAID], site.client_env())
        self.log = log

    def url(self, path):
        return self.server.url(path, host=self.server.address)

    def commands(self, verb):
        return re.findall(rf"\[CLIENT\]: {verb} (.*)", self.log.read_text(errors="replace"))


@pytest.fixture
def far(request, own_site, tmp_path):
    with Network() as network:
        yield Far(network, own_site, tmp_path / "log", getattr(request, "param", globus_server))


needs_links = pytest.mark.needs_root("make network namespaces")


@needs_links
@pytest.mark.parametrize("way", ["down", "up"])
def test_a_large_file_is_summed_while_it_moves(far, tmp_path, way):
    source, copy = sample(tmp_path / "source", 130 * MIB), tmp_path / "copy"
    far.braid("cp", *((far.url(source), copy) if way == "down" else (source, far.url(copy))))
    assert_same(source, copy)
    stretches = sorted(tuple(map(int, one.split()[1:3])) for one in far.commands("CKSM"))
    assert len(stretches) > 2
    assert [start for start, _ in stretches] + [130 * MIB] == [0] + [
        start + size for start, size in stretches
    ]


@needs_links
def test_a_change_to_a_stretch_that_was_summed_is_noticed(far, tmp_path):
    source = sample(tmp_path / "source", 130 * MIB)
    with far.braid.start("cp", far.url(source), tmp_path / "copy") as job:
        wait_until(lambda: far.log.exists() and len(far.commands("CKSM")) > 1, 60)
        with open(source, "r+b") as file:
            file.write(b"changed")
    assert job.returncode == 0
    assert_same(source, tmp_path / "copy")


def interrupt(braid, words, directory):
    with braid.start(*words, stderr=subprocess.DEVNULL) as job:
        wait_until(
            lambda: any(one.stat().st_blocks * 512 > 30 * MIB for one in hidden_files(directory)),
            60,
        )
        job.send_signal(signal.SIGINT)


def moved(result):
    return json.loads(result.stdout.splitlines()[-1])["bytes"]


@needs_links
def test_a_server_that_cannot_connect_is_fetched_from_by_ranges(far, tmp_path):
    rules = (
        "table inet wall { chain in { type filter hook input priority 0;"
        " tcp flags & (syn | ack) == syn reject with tcp reset; }; }"
    )
    far.near.run(tool("nft"), "-f", "-", input=rules.encode())
    source = sample(tmp_path / "source", 90 * MIB + 5)
    words = ["cp", "-p3", "--json", far.url(source), tmp_path / "copy"]
    interrupt(far.braid, words, tmp_path)
    assert moved(far.braid(*words)) < 70 * MIB
    assert_same(source, tmp_path / "copy")
    assert (
        len(set(re.findall(r"^\[(\d+)\].*\[CLIENT\]: ERET", far.log.read_text(), re.MULTILINE)))
        >= 4
    )


@needs_links
@pytest.mark.parametrize("far", [dsi_server], indirect=True)
def test_an_upload_to_the_plugin_resumes(far, tmp_path):
    source = sample(tmp_path / "source", 70 * MIB)
    words = ["cp", "--json", source, far.url(tmp_path / "copy")]
    interrupt(far.braid, words, tmp_path)
    wait_until(lambda: not far.server.children())
    assert moved(far.braid(*words)) < 50 * MIB
    assert_same(source, tmp_path / "copy")
    assert not hidden_files(tmp_path)


@needs_links
def test_a_copy_between_servers_shows_progress_and_resumes(far, own_site, tmp_path):
    source = sample(tmp_path / "source", 130 * MIB)
    own_site.ca.issue("near", ["10.77.1.1", "10.77.1.2"]).save(own_site.host_file)
    with braid_server(own_site.server_env(), address="10.77.1.1", prefix=far.near.prefix) as near:
        words = ["cp", "--json", near.url(source, host=near.address), far.url(tmp_path / "copy")]
        interrupt(far.braid, words, tmp_path)
        # A Globus session does not always end when its client has gone.
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not far.server.children(), seconds=10)
        for pid in far.server.children():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        result = far.braid(*words)
    assert any(
        0 < json.loads(line)["bytes"] < moved(result) < 125 * MIB
        for line in result.stdout.splitlines()
    )
    assert_same(source, tmp_path / "copy")
