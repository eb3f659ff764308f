"""Several servers behind one name or HAProxy, set up as docs/scale-out.md says."""

import contextlib
import re
import shlex
import signal
import socket

import pytest

from harness.files import MIB, assert_same, sample
from harness.pki import Site
from harness.programs import BRAID, ROOT, Client, environment, run, tool
from harness.routes import bytes_by, read_trace
from harness.servers import Daemon, braid_server, wait_until
from testbed import MBIT, Network

pytestmark = [pytest.mark.once, pytest.mark.needs_root("make network namespaces")]

PAGE = (ROOT / "docs/scale-out.md").read_text()
NAME, FRONT, NODES = "dtn.example.org", "192.0.2.10", ["192.0.2.11", "192.0.2.12", "192.0.2.13"]
STREAMS = 6


def example(word):
    return next(text for text in re.findall("```.*?\n(.*?)```", PAGE, re.S) if word in text)


class Farm(contextlib.ExitStack):
    """A client, and across a link a balancer and nodes. Each of those is a host of its own."""

    def __init__(self, work):
        super().__init__()
        self.work, self.site = work, Site(work / "site")
        self.site.ca.issue(NAME, [NAME]).save(self.site.host_file)
        network = self.enter_context(Network())
        self.near, self.front = network.host(), network.host()
        self.client, gateway = network.link(self.near, self.front, 1000 * MBIT, 1)
        self.ip(self.near, "route", "add", "default", "via", gateway)
        self.ip(self.front, "address", "add", FRONT, "dev", "lo")
        self.front.run(tool("sysctl"), "-q", "net.ipv4.ip_forward=1")
        self.hosts = [network.host() for _ in NODES]
        for host, address in zip(self.hosts, NODES, strict=True):
            own, gateway = network.link(host, self.front, 1000 * MBIT, 0)
            self.ip(host, "address", "add", address, "dev", "lo")
            self.ip(host, "route", "add", "default", "via", gateway, "src", address)
            self.ip(self.front, "route", "add", address, "via", own, "src", FRONT)
        self.braid = Client([*self.near.prefix, BRAID], self.site.client_env())

    def ip(self, host, *words):
        host.run(tool("ip"), *words)

    def resolve(self, *addresses):
        self.near.run("sh", "-c", "echo 127.0.0.1 localhost > /etc/hosts")
        self.near.name(self.client, socket.gethostname())  # Globus's clients listen there
        for address in addresses:
            self.near.name(address, NAME)

    @contextlib.contextmanager
    def serving(self, flags):
        """flags gives those of a node, from its number."""
        with contextlib.ExitStack() as stack:
            servers = []
            for number, host in enumerate(self.hosts):
                place = {"address": NODES[number], "prefix": host.prefix, "port": 2811}
                env = self.site.server_env()
                servers.append(braid_server(env, "-d", "INFO,WARN", *flags(number), **place))
                stack.enter_context(servers[-1])
            for server in servers:
                server.await_log("listening at")
            yield servers

    @contextlib.contextmanager
    def balancing(self, method, flags=None):
        settings = example("listen gridftp").replace("balance source", f"balance {method}")
        (path := self.work / "haproxy.cfg").write_text(settings)
        self.resolve(FRONT)
        command = [*self.front.prefix, tool("haproxy"), "-db", "-f", path]
        with self.serving(flags or forwarded) as servers, Daemon(command, environment()):
            wait_until(lambda: b":50299" in self.front.run(tool("ss"), "-ltn").stdout)
            yield servers

    def run(self, *command, **options):
        env = self.site.client_env(GFAL_PYTHONBIN="/usr/bin/python3")
        return run(*self.near.prefix, *command, env=env, **options)

    def streams_of_a_copy(self, is_enough):
        """The trace of a copy that would never end, as soon as it shows enough."""
        (trace := self.work / "trace").unlink(missing_ok=True)
        words = [f"-p{STREAMS}", "--bwlimit=20M", "--trace", trace, "/dev/zero", url("/dev/null")]
        with self.braid.start("cp", *words) as job:
            try:
                wait_until(lambda: is_enough(read_trace(trace)), 60)
            finally:
                job.send_signal(signal.SIGKILL)
        return read_trace(trace)


def forwarded(number):
    return ["-data-interface", FRONT, "-port-range", f"50{number}00,50{number}99"]


def url(path):
    return f"gsiftp://{NAME}{path}"


def all_joined(rows):
    return len({row["stream"] for row in rows}) >= STREAMS


def logins(servers):
    return [len(re.findall("logged in", server.log)) for server in servers]


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("farm")) as whole:
        yield whole


@pytest.fixture
def source(tmp_path):
    return sample(tmp_path / "source", 2 * MIB)


def check_gridftp_clients(farm, source):
    up, third, down = (source.with_name(name) for name in ("up", "third", "down"))
    for client, scheme in (
        ([BRAID, "cp", "--protocol=gridftp", "-p2"], ""),
        ([tool("globus-url-copy"), "-p", 2], "file://"),
        ([tool("globus-url-copy")], "file://"),
    ):
        farm.run(*client, f"{scheme}{source}", url(up))
        farm.run(*client, url(up), url(third))
        farm.run(*client, url(third), f"{scheme}{down}")
        assert_same(source, down)
        for path in (up, third, down):
            path.unlink()


@pytest.mark.parametrize("method", ["source", "roundrobin"])
def test_all_streams_join_through_haproxy(farm, method):
    with farm.balancing(method) as servers:
        rows = farm.streams_of_a_copy(all_joined)
        assert list(bytes_by("remote", rows)) == [FRONT]
        assert sorted(logins(servers)) == [0, 0, 1]
        assert farm.client not in "".join(server.log for server in servers)


def test_gridftp_through_haproxy(farm, source):
    with farm.balancing("roundrobin") as servers:
        check_gridftp_clients(farm, source)
        assert all(logins(servers))


def test_an_anonymous_login_must_be_passive(farm, source):
    with farm.balancing("roundrobin", lambda number: ["-aa", *forwarded(number)]):
        curl = [tool("curl"), "-sS", f"ftp://{NAME}:2811/{source}"]
        assert farm.run(*curl).stdout == source.read_bytes()
        assert farm.run(*curl, "--ftp-port", "-", status=None).returncode != 0


def test_a_node_may_offer_its_own_address(farm):
    with farm.balancing("roundrobin", lambda number: ["-paths", NODES[number]]) as servers:
        rows = farm.streams_of_a_copy(lambda rows: len(+bytes_by("remote", rows)) == 2)
        assert set(bytes_by("remote", rows)) == {FRONT, NODES[logins(servers).index(1)]}


def test_allow_from_sees_the_balancer(farm):
    with farm.balancing("source", lambda _: ["-allow-from", farm.client]):
        assert farm.braid("stat", url("/"), status=None).returncode != 0
    with farm.balancing("source", lambda _: ["-allow-from", FRONT]):
        farm.braid("stat", url("/"))


def test_one_name_for_all_nodes(farm, source):
    """The name's first address changes once the login is made, and one node is down."""

    def rotate_and_count(rows):
        if any(logins(servers)):
            farm.resolve(*NODES[2:], *NODES[:2])
        return all_joined(rows)

    with farm.serving(lambda _: []) as servers:
        servers[0].kill()
        farm.resolve(*NODES)
        rows = farm.streams_of_a_copy(rotate_and_count)
        assert list(bytes_by("remote", rows)) == [NODES[logins(servers).index(1)]]
        check_gridftp_clients(farm, source)


def test_the_gfal2_commands_of_the_manual(farm, source, tmp_path):
    """gfal2 sometimes crashes as it cleans up, after it has printed its result."""
    script = example("gfal-copy")
    ends = {"$SRC": url(source), "$DST": url(copy := tmp_path / "new/copy")}
    outputs = []
    with farm.balancing("roundrobin"):
        for line in script.splitlines():
            command = [ends.get(word, word) for word in shlex.split(line, comments=True)]
            result = farm.run(*command, status=None)
            assert result.returncode in (0, -signal.SIGSEGV, -signal.SIGABRT), result.errors
            outputs.append(result.stdout.decode())
    assert_same(source, copy)
    assert f"Size: {source.stat().st_size}" in outputs[0]
    assert re.fullmatch(r"\S+ [0-9a-f]{8}\n", outputs[-1])
