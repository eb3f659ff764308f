"""Streams over several paths, and multipath TCP."""

import contextlib
import os
import re
import subprocess
import threading

import pytest

from harness.files import MIB, assert_same, sample
from harness.programs import BRAID, NETWORK, SERVER, USAGE, Client, run, tool
from harness.routes import BOTH_PROTOCOLS, Route, bytes_by, read_trace
from harness.servers import AS_OURSELVES, Daemon, braid_server, wait_until
from harness.ssh import free_port, sshd
from testbed import MBIT, Network

needs_links = pytest.mark.needs_root("make network namespaces")
ways = pytest.mark.parametrize("way", ["up", "down"])
LOGIN, FIRST, SECOND = "127.0.0.1", "10.77.1.2", "10.77.2.2"
BOTH = [f"--path={FIRST}", f"--path={SECOND}"]


@pytest.fixture
def source(tmp_path):
    return sample(tmp_path / "source", 12 * MIB)


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace"


def busy(column, trace):
    return {key for key, count in bytes_by(column, read_trace(trace)).items() if count > MIB}


@ways
def test_only_the_named_paths_are_used(braid, site, source, trace, tmp_path, way):
    with braid_server(site.server_env(), "-paths", "127.0.0.2, 127.0.0.3,127.0.0.4") as server:
        paths = ["--path=127.0.0.8,127.0.0.2", f"--path=lo,127.0.0.3:{server.port}"]
        flags = ["--bwlimit=12M", "--policy=stripe", f"--trace={trace}"]
        assert Route(way, braid, server.url)(*paths, *flags, source, tmp_path / "to").errors == ""
    assert busy("remote", trace) - {LOGIN} == {"127.0.0.2", "127.0.0.3"}
    # The login has data only until a named path works, which takes longer on a busy host.
    rows = read_trace(trace)
    named = [not row["remote"].startswith(LOGIN) and int(row["bytes"]) > MIB for row in rows]
    early = bytes_by("remote", rows[: named.index(True)])
    assert bytes_by("remote", rows)[LOGIN] - early[LOGIN] < MIB
    assert "127.0.0.8" in busy("local", trace)
    assert_same(source, tmp_path / "to")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("", USAGE, "[LOCAL,]REMOTE"),
        ("lo,", USAGE, "[LOCAL,]REMOTE"),
        (",127.0.0.1", USAGE, "no interface or address"),
        ("127.0.0.1:x", USAGE, "no port"),
        ("[::1]:65536", USAGE, "no port"),
        ("::1,127.0.0.1", USAGE, "IPv4 and the other IPv6"),
        ("192.0.2.1,127.0.0.1", USAGE, "Cannot assign requested address"),
        ("a b", NETWORK, "cannot look up"),
    ],
)
def test_a_path_that_cannot_be_is_refused_at_once(braid, source, tmp_path, path, status, cause):
    assert cause in braid.fails(status, "cp", "--path", path, source, tmp_path / "to")
    assert not (tmp_path / "to").exists()


def test_a_path_that_is_no_use_is_named(braid, ours, theirs, source, tmp_path):
    path = f"127.0.0.1:{free_port()}"
    for server, cause in ((ours, f"{path} was not used: .*refused"), (theirs, "needs streams")):
        result = braid("cp", "--bwlimit=40M", "--path", path, source, server.url(tmp_path / "to"))
        assert re.fullmatch(f"braid: warning: --path .*{cause}.*\n", result.errors)
        assert_same(source, tmp_path / "to")
        (tmp_path / "to").unlink()


@pytest.mark.parametrize("text", ["0.0.0.0", "fe80::1", "127.0.0.2," * 17])
def test_a_server_does_not_start_with_useless_offers(site, text):
    assert "path" in run(SERVER, "-paths", text, env=site.server_env(), status=USAGE).errors


class TwoLinks:
    def __init__(self, stack, site):
        self.stack, self.site = stack, site
        network = stack.enter_context(Network())
        self.near, self.far = network.host(), network.host()
        for rtt_ms in (4, 30):
            network.link(self.near, self.far, 60 * MBIT, rtt_ms)
        for host in (self.near, self.far):
            host.run("sh", "-c", "echo 1 >/proc/sys/net/mptcp/enabled")
        site.ca.issue("far", [FIRST]).save(site.host_file)
        self.client = Client([*self.near.prefix, BRAID], site.client_env())

    def route(self, way, *settings):
        command = [*self.far.prefix, SERVER, *AS_OURSELVES, *settings]
        self.stack.enter_context(Daemon(command, self.site.server_env())).await_log("listening")
        return Route(way, self.client, lambda path: f"gsiftp://{FIRST}{path}")

    def streams_to(self, address):
        return self.near.run("ss", "-Htn", "state", "established", "dst", address).stdout

    def carried(self):
        """The bytes that have crossed each link."""
        lines = self.near.run("cat", "/proc/net/dev").stdout.decode().splitlines()
        rows = sorted(line.split() for line in lines if "link" in line)
        return [int(row[1]) + int(row[9]) for row in rows]


@pytest.fixture
def links(own_site):
    with contextlib.ExitStack() as stack:
        yield TwoLinks(stack, own_site)


@needs_links
@ways
def test_the_servers_addresses_are_used(links, source, tmp_path, way):
    assert links.route(way, "-paths", SECOND)(source, tmp_path / "to").errors == ""
    assert min(links.carried()) > MIB
    assert_same(source, tmp_path / "to")


@needs_links
@pytest.mark.parametrize(("mib", "several"), [(2, False), (6, True)])
@ways
def test_only_a_long_copy_takes_several_streams_on_a_further_path(
    links, trace, tmp_path, way, mib, several
):
    source = sample(tmp_path / "source", mib * MIB)
    links.route(way)(*BOTH, "--bwlimit=3M", f"--trace={trace}", source, tmp_path / "to")
    streams = {row["stream"] for row in read_trace(trace) if row["remote"].startswith(SECOND)}
    assert streams
    assert (len(streams) > 1) == several


@needs_links
def test_a_server_cannot_offer_the_clients_own_loopback(links, source, tmp_path):
    links.near.run(
        *[tool("nft"), "-f", "-"],
        input=b"table ip t { chain c { type filter hook output priority 0; oif lo counter; }; }",
    )
    links.route("down", "-paths", f"127.0.0.1,{SECOND}")(source, tmp_path / "to")
    assert links.carried()[1] > MIB
    assert b"counter packets 0 " in links.near.run("nft", "list", "ruleset").stdout


@needs_links
def test_paths_over_ssh(links, source, tmp_path):
    with sshd(tmp_path, FIRST, links.far.prefix) as ssh:
        paths = [f"--path=link1,{FIRST}", f"--path=10.77.2.1,{SECOND}"]
        copy = Route("up", links.client, ssh.url, "-e", ssh.command, *paths)
        assert copy(source, tmp_path / "to").errors == ""
    assert min(links.carried()) > MIB
    assert_same(source, tmp_path / "to")


@needs_links
@pytest.mark.parametrize(
    ("way", "flag"),
    [("down", "--policy=auto"), ("up", "--clear"), ("down", "--policy=pin"), ("up", "--ordered")],
)
def test_the_logins_path_dies_and_returns(links, tmp_path, way, flag):
    """The source is a pipe, which ends when all has been seen, and allows no second attempt."""
    os.mkfifo(pipe := tmp_path / "pipe")
    piece, enough, count = os.urandom(99_991), threading.Event(), 0

    def feed():
        nonlocal count
        with open(pipe, "wb") as writer:
            while not enough.is_set():
                writer.write(piece)
                count += 1

    def written():
        return sum(path.stat().st_size for path in tmp_path.glob(".braid-*.part"))

    def await_more(measure, amount):
        least = measure() + amount
        wait_until(lambda: measure() > least, 40)

    threading.Thread(target=feed, daemon=True).start()
    with links.route(way).start(*BOTH, flag, pipe, tmp_path / "to", stderr=subprocess.PIPE) as job:
        try:
            await_more(written, 4 * MIB)
            with links.near.deaf("link1"), links.far.deaf("link1"):
                await_more(written, 34 * MIB)  # more than any window
                wait_until(lambda: not links.streams_to(FIRST))
            wait_until(lambda: links.streams_to(FIRST))
            if flag != "--policy=pin":
                await_more(lambda: links.carried()[0], 2 * MIB)
        finally:
            enough.set()
        assert job.communicate(timeout=60)[1] == b""
    assert job.returncode == 0
    assert (tmp_path / "to").read_bytes() == piece * count


@needs_links
@BOTH_PROTOCOLS
@ways
def test_multipath_tcp(links, source, tmp_path, way, protocol):
    for host in (links.near, links.far):
        host.run(tool("ip"), "mptcp", "limits", "set", "subflow", 2, "add_addr_accepted", 2)
    if (protocol, way) == ("gridftp", "down"):  # the server dials
        links.near.run("ip", "mptcp", "endpoint", "add", "10.77.2.1", "signal")
    else:
        links.far.run("ip", "mptcp", "endpoint", "add", SECOND, "signal")
    flags = ["--mptcp", "-p2", f"--protocol={protocol}"]
    assert links.route(way, "-mptcp")(*flags, source, tmp_path / "to").errors == ""
    assert min(links.carried()) > MIB / 4
    assert_same(source, tmp_path / "to")


@needs_links
def test_multipath_tcp_that_an_end_lacks(links, tmp_path):
    copy, source = links.route("up"), sample(tmp_path / "source", MIB)
    assert "braid-server needs -mptcp" in copy("--mptcp", source, tmp_path / "to").errors
    assert_same(source, tmp_path / "to")
    links.near.run("sh", "-c", "echo 0 >/proc/sys/net/mptcp/enabled")
    assert "net.mptcp.enabled=1" in copy("--mptcp", source, tmp_path / "to", status=USAGE).errors
