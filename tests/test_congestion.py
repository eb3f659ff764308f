"""--congestion, the BPF controls, RCP's shim and router, and braid-net."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.files import MIB, assert_same, sample
from harness.programs import CREDENTIALS, NET, NETWORK, SERVER, USAGE, environment, run, tool
from harness.routes import BOTH_PROTOCOLS, events_in
from harness.servers import AS_OURSELVES, braid_server, dsi_server, wait_until
from testbed import MBIT, Network
from testbed.kernel import Dumbbell, Kernel, Pair, admin_host, net, status

ORDINARY = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
needs_root = pytest.mark.needs_root("load BPF programs")


def in_kernel(test):
    return needs_root(pytest.mark.xdist_group("kernel")(test))


def controls(client, *arguments):
    names = events_in(client("cp", "--json", *arguments).stdout)[-1].get("congestion")
    return set(names.split(",")) if names else None


@pytest.fixture
def source(tmp_path):
    return sample(tmp_path / "source", 3 * MIB)


@BOTH_PROTOCOLS
def test_any_control_at_whichever_end_sends(braid, ours, source, tmp_path):
    up, down = ours.url(tmp_path / "up"), tmp_path / "down"
    assert controls(braid, source, f"{up}-first") == {ORDINARY}
    assert controls(braid, "--congestion=Reno", source, up) == {"reno"}
    assert controls(braid, "--congestion=reno", up, down) == {"reno"}
    assert_same(source, down)
    for ends in ((source, up), (up, down)):
        error = braid.fails(USAGE, "cp", "--congestion=nosuch", *ends)
        assert re.search("nosuch is not loaded.*tcp_available_congestion_control", error)


def test_over_ssh(braid, ssh, source, tmp_path):
    slowly = ["-e", ssh.command, "--congestion=reno", "--bwlimit=2M", "-p2"]
    assert controls(braid, *slowly, ssh.url(source), tmp_path / "down") == {"reno"}


def test_a_source_server_is_asked(braid, server, theirs, ours, source, tmp_path):
    for target in (tmp_path / "down", ours.url(tmp_path / "across")):
        result = braid("cp", "--json", "--congestion=reno", server.url(source), target)
        warned = b"its own congestion control" in result.stdout + result.stderr
        assert events_in(result.stdout)[-1].get("congestion") == (None if warned else "reno")
        assert warned == (server is theirs)


def test_the_settings_of_servers(site, braid, guc, source, tmp_path):
    with braid_server(site.server_env(), "-congestion", "reno") as server:
        assert controls(braid, server.url(source), tmp_path / "a") == {"reno"}
        chosen = f"--congestion={ORDINARY}"
        assert controls(braid, chosen, server.url(source), tmp_path / "b") == {ORDINARY}
    line = [SERVER, *AS_OURSELVES, "--check", "-congestion", "nosuch"]
    result = run(*line, env=site.server_env(), status=None)
    assert result.returncode
    assert "nosuch is not loaded" in result.errors
    trace = ["strace", "-f", "-qq", "-e", "trace=setsockopt", "-o", tmp_path / "calls"]
    with dsi_server(site.server_env(), options="congestion=reno", prefix=trace) as server:
        guc("-p", "3", server.url(source), tmp_path / "c")
    assert (tmp_path / "calls").read_text().count("TCP_CONGESTION") > 3


@pytest.mark.parametrize(
    "flags", [["--congestion="], ["--congestion=a\r\nb"], ["--congestion=rcp", "--mptcp"]]
)
def test_a_bad_choice(braid, flags):
    assert re.search("takes NAME|no room", braid.fails(USAGE, "cp", *flags, "a", "b"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "must be a verb"),
        ("status --rate 1gbit", "does not take"),
        ("load --multiplier 0", "from 1 to 1000"),
        ("shim --cap 100", "with such a unit"),
        ("router nosuch --rate nanmbit", "with such a unit"),
        ("router --rate", "needs a value"),
        ("router", "takes one device"),
    ],
)
def test_braid_net_checks_its_words(line, cause):
    assert cause in run(NET, *line.split(), env=environment(), status=USAGE).errors


@pytest.fixture
def kernel():
    with Kernel() as made:
        yield made


@pytest.fixture
def network(kernel):
    with Network() as made:
        yield made


@in_kernel
def test_load_and_unload(kernel, braid, ours, source, tmp_path):
    for name in ("combined", "rcp"):
        error = braid.fails(USAGE, "cp", "--congestion", name, source, ours.url(tmp_path))
        assert "braid-net load" in error
    before = status(kernel.host)
    net(kernel.host, "load", "--cgroup", tmp_path, status=USAGE)
    assert status(kernel.host) == before
    kernel.load("--multiplier", "10").load()
    net(kernel.host, "shim", "--cap", "400gbit")
    settings = {"multiplier": 10, "cap_bps": 400 * 10**9, "falls_back_to": ORDINARY}
    assert status(kernel.host) == {
        "controls": {"loaded": True} | settings,
        "shim": {"attached": True, "cgroup": str(kernel.cgroup)},
    }
    for _ in range(2):
        net(kernel.host, "shim", "--off")
        assert "shim: attached=false" in net(kernel.host, "status").stdout.decode()
    for _ in range(2):
        net(kernel.host, "unload")
        assert status(kernel.host) == before


@in_kernel
def test_what_is_lacking_is_named(kernel):
    host = kernel.host
    with tempfile.TemporaryDirectory() as public:
        Path(public).chmod(0o755)
        line = ["setpriv", "--reuid=65534", shutil.copy(NET, public), "load"]
        env = environment(ASAN_OPTIONS="detect_leaks=0")
        assert "needs root" in run(*line, env=env, status=CREDENTIALS).errors
    host.run("mount", "-t", "tmpfs", "none", "/sys/kernel/btf")
    error = net(host, "load", "--cgroup", kernel.cgroup, status=NETWORK).errors
    assert "CONFIG_DEBUG_INFO_BTF" in error


@in_kernel
def test_a_router_and_tuning_are_undone(network):
    host = admin_host(network)

    def state():
        return host.run(tool("tc"), "qdisc").stdout, net(host, "tune", "--json").stdout

    before = state()
    for undo in (["router lo --off", "tune --off"], ["unload"]):
        for mbit in (400_000, 10):
            net(host, "router", "lo", "--rate", f"{mbit}mbit")
            net(host, "tune", "--apply")
            assert status(host)["device lo"]["link_bps"] == mbit * MBIT
        assert all(one["now"] == one["advised"] for one in json.loads(state()[1]).values())
        for line in undo * 2:
            net(host, *line.split())
        assert state() == before
    net(host, "qdisc", "lo", "afcd", "--rate=1mbit", "nonsense", status=USAGE)
    assert state() == before
    host.run(tool("tc"), "qdisc", "add", "dev", "lo", "root", "pfifo")
    assert "not braid's" in net(host, "router", "lo", "--rate=1gbit", status=USAGE).errors
    net(host, "unload")
    assert b"pfifo" in state()[0]


@in_kernel
@BOTH_PROTOCOLS
def test_combined_streams_have_one_ordinary(kernel, network, own_site, protocol, source, tmp_path):
    bell = Dumbbell(network, kernel.load(), 10)
    braid = Pair(network, bell, own_site, protocol).braid
    flags, url = (
        ["--congestion=combined", "-p8", "--bwlimit=2M"],
        f"gsiftp://{bell.FAR}{tmp_path}/up",
    )
    with braid.start("cp", *flags, source, url) as copy:
        seen = set()
        while copy.poll() is None:
            sockets = bell.near.run("ss", "-Hti", "state", "established").stdout.decode()
            seen.add((sockets.count("braid_vrtt"), sockets.count(f"{ORDINARY} ")))
    assert copy.returncode == 0
    assert (7, 1 if protocol == "auto" else 2) in seen  # GridFTP has a control connection too
    assert controls(braid, *flags, url, tmp_path / "down") == {ORDINARY, "braid_vrtt"}
    assert_same(source, tmp_path / "down")


@in_kernel
def test_a_lost_ordinary_stream_is_replaced(kernel, network, own_site, source, tmp_path):
    bell = Dumbbell(network, kernel.load(), 10)
    braid = Pair(network, bell, own_site).braid

    def ports(control):
        sockets = bell.near.run("ss", "-HtinO", "state", "established").stdout.decode()
        return set(re.findall(rf"{bell.NEAR}:(\d+) .*\b{control} ", sockets))

    flags = ["--congestion=combined", "-p4", "--bwlimit=1M"]
    with braid.start("cp", *flags, source, f"gsiftp://{bell.FAR}{tmp_path}/up") as copy:
        wait_until(lambda: len(ports("braid_vrtt")) == 3)
        others, (ordinary,) = ports("braid_vrtt"), ports(ORDINARY)
        rules = (
            "table inet cut { chain through { type filter hook forward priority 0;"
            f" tcp sport {ordinary} reject with tcp reset; }}; }}"
        )
        bell.router.run(tool("nft"), "-f", "-", input=rules.encode())
        wait_until(lambda: len(ports(ORDINARY) & others) == 1)
    assert copy.returncode == 0
    assert_same(source, tmp_path / "up")


@in_kernel
@pytest.mark.parametrize(
    ("address", "protocol"),
    [(Dumbbell.FAR, "auto"), (f"[{Dumbbell.FAR6}]", "auto"), (Dumbbell.FAR, "gridftp")],
)
def test_rcp_carries_a_copy(kernel, network, own_site, address, protocol, source, tmp_path):
    """With checksums made and checked in software, so that a wrong one would show."""
    bell = Dumbbell(network, kernel.load(), 80)
    bell.route(40)
    net(bell.router, "router", "cable", "--rate=40mbit")
    for host in (bell.near, bell.router):
        host.run(tool("ethtool"), "-K", "cable", "tx", "off", "rx", "off")
    braid, url = Pair(network, bell, own_site, protocol).braid, f"gsiftp://{address}{tmp_path}/up"
    assert "braid_rcp" in controls(braid, "--congestion=rcp", "-p1", source, url)
    assert "braid_rcp" in controls(braid, "--congestion=rcp", "-p1", url, tmp_path / "down")
    assert_same(source, tmp_path / "down")
    for host in (bell.near, bell.far):
        counts = json.loads(host.run("nstat", "-jasz", "TcpInCsumErrors").stdout)
        assert counts["kernel"] == {"TcpInCsumErrors": 0}


@in_kernel
@pytest.mark.parametrize("missing", ["near", "far", "router"])
def test_rcp_falls_back_at_once(kernel, network, own_site, missing, source, tmp_path):
    bell = Dumbbell(network, kernel.load(), 5)
    if missing != "router":
        bell.route(200)
        getattr(bell, missing).wrapper = ()
    braid = Pair(network, bell, own_site).braid
    url = f"gsiftp://{bell.FAR}{tmp_path}/up"
    assert controls(braid, "--congestion=rcp", source, url) == {ORDINARY}
    assert_same(source, tmp_path / "up")


@in_kernel
@pytest.mark.parametrize("buffer", [20_000, 2_000_000])
def test_rcp_falls_back_from_another_bottleneck(kernel, network, buffer):
    bell = Dumbbell(network, kernel.load(), 20, rate=10 * MBIT, buffer=buffer)
    bell.route(40)
    (flow,) = bell.flows([{"start": 0, "control": "braid_rcp", "bytes": 3 * MIB}])
    assert flow["control"] == ORDINARY


@in_kernel
@pytest.mark.parametrize(("cap", "expected"), [("1gbit", 0.97 * 40), ("8mbit", 8)])
def test_the_first_rate_is_the_routers_under_the_cap(kernel, network, cap, expected):
    bell = Dumbbell(network, kernel.load("--cap", cap), 200)
    bell.route(40)
    (flow,) = bell.flows([{"start": 0, "control": "braid_rcp", "stop": 2}])
    paced = [bits / MBIT for _, _, bits, _ in flow["samples"][1:]]
    assert flow["control"] == "braid_rcp"
    assert 0.9 * expected < paced[0]
    assert max(paced) < expected
