"""The test bed itself, and braid between hosts."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.files import MIB, assert_same, sample, snapshot
from harness.programs import BRAID, BUILD, ROOT, SERVER, Client, environment, tool
from harness.routes import BOTH_PROTOCOLS, events_in
from harness.servers import AS_OURSELVES, Daemon, wait_until
from harness.ssh import sshd
from testbed import MBIT, Network

pytestmark = pytest.mark.needs_root("make network namespaces")


@pytest.fixture
def network():
    with Network() as made:
        yield made


def iperf(network, *flags, **link):
    near, far = network.host("cubic"), network.host("cubic")
    _, address = network.link(near, far, **link)
    with Daemon([*far.prefix, tool("iperf3"), "-s", "--forceflush"], environment()) as server:
        server.await_log("listening")
        return json.loads(near.run("iperf3", "-c", address, "-J", *flags).stdout)["end"]


def test_a_link_has_its_rate_delay_and_buffer(network):
    """Bounds that a busy machine cannot break: it can only make the link slower."""
    end = iperf(network, "-n", "8M", rate=40 * MBIT, rtt_ms=30, buffer=100_000)
    assert 4 * MBIT < end["sum_received"]["bits_per_second"] <= 40 * MBIT
    assert end["streams"][0]["sender"]["min_rtt"] >= 30_000
    assert end["sum_sent"]["retransmits"] > 0


def test_a_link_has_its_loss(network):
    flags = ["-u", "-b", "8M", "-l", "500", "-k", "4000", "-w", "2M"]
    end = iperf(network, *flags, rate=100 * MBIT, rtt_ms=2, loss=0.03)
    assert 2 < end["sum"]["lost_percent"] < 4


def test_a_killed_test_leaves_nothing_behind():
    script = (
        "from testbed import *; n = Network(); n.link(n.host(), n.host(), MBIT, 1);"
        "print(flush=True); input()"
    )
    env = environment(PYTHONPATH=ROOT / "tests", BRAID_BUILD=BUILD)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=env, **pipes) as test:
        test.stdout.readline()
        holders = Path(f"/proc/{test.pid}/task/{test.pid}/children").read_text().split()
        test.send_signal(signal.SIGKILL)
    assert len(holders) == 3
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}/ns/net") for pid in holders))


@pytest.fixture
def far_site(network, own_site, protocol):
    """Yields a client behind a lossy link, its host, and a server that starts with only a port."""
    near, far = network.host(), network.host()
    _, address = network.link(near, far, 400 * MBIT, 20, loss=0.001)
    own_site.ca.issue("far", [address]).save(own_site.host_file)
    with Daemon([*far.prefix, SERVER, *AS_OURSELVES], own_site.server_env()) as server:
        server.await_log(r"listening at \[::\]:2811")
        yield (
            Client([*near.prefix, BRAID], own_site.client_env(), [f"--protocol={protocol}"]),
            near,
            f"gsiftp://{address}",
        )


@BOTH_PROTOCOLS
@pytest.mark.parametrize("policy", ["urr", "wrr"])
def test_a_long_lossy_link(far_site, tmp_path, policy):
    braid, _, origin = far_site
    source = sample(tmp_path / "source", 24 * MIB + 1)
    braid("cp", "--policy", policy, source, f"{origin}{tmp_path}/up")
    assert (
        braid("cp", "--policy", policy, f"{origin}{tmp_path}/up", "-").stdout == source.read_bytes()
    )


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"])
def test_a_download_through_a_firewall(far_site, tmp_path, verdict):
    braid, near, origin = far_site
    rules = (
        "table inet wall { chain in { type filter hook input priority 0;"
        f" tcp flags & (syn | ack) == syn {verdict}; }}; }}"
    )
    near.run(tool("nft"), "-f", "-", input=rules.encode())
    source = sample(tmp_path / "source", 9 * MIB)
    advice = braid("doctor", "--protocol=gridftp", f"{origin}{tmp_path}").stdout.decode()
    assert re.search("advice +ports .*GLOBUS_TCP_PORT_RANGE", advice)
    result = braid("cp", "--protocol=gridftp", f"{origin}{source}", tmp_path / "copy")
    assert re.fullmatch("braid: warning: the server cannot connect.*\n", result.errors)
    assert_same(source, tmp_path / "copy")


def allow_only(host, port):
    """Nothing gets in or out but connections that this host makes to that port."""
    rules = (
        "table inet wall {"
        " chain in { type filter hook input priority 0; policy drop;"
        f" tcp sport {port} tcp flags & (syn | ack) != syn accept; }};"
        " chain out { type filter hook output priority 0; policy drop;"
        f" tcp dport {port} accept; }}; }}"
    )
    host.run(tool("nft"), "-f", "-", input=rules.encode())


def streams_that_received(host, at_least):
    output = host.run("ss", "-Htin").stdout.decode()
    return sum(int(count) >= at_least for count in re.findall(r"bytes_received:(\d+)", output))


def test_one_port_is_enough(far_site, tmp_path):
    braid, near, origin = far_site
    allow_only(near, 2811)
    (root := tmp_path / "tree").mkdir()
    sample(root / "large", 48 * MIB)
    sample(root / "small", 10)
    assert braid("cp", "-r", root, f"{origin}{tmp_path}/up").errors == ""
    assert braid("ls", f"{origin}{tmp_path}/up").stdout == b"tree\n"
    with braid.start("cp", "-r", f"{origin}{tmp_path}/up/", tmp_path / "down") as job:
        wait_until(lambda: streams_that_received(near, MIB) >= 4)
    assert job.returncode == 0
    assert snapshot(tmp_path / "down/tree") == snapshot(root)


def test_streams_are_added_while_loss_limits_each(network, own_site, tmp_path):
    near, far = network.host("cubic"), network.host("cubic")
    _, address = network.link(near, far, 1000 * MBIT, 24, loss=0.005)
    own_site.ca.issue("far", [address]).save(own_site.host_file)
    braid = Client([*near.prefix, BRAID], own_site.client_env())
    with Daemon([*far.prefix, SERVER, *AS_OURSELVES], own_site.server_env()) as server:
        server.await_log("listening")
        with braid.start("cp", f"gsiftp://{address}/dev/zero", "/dev/null") as job:
            try:
                wait_until(lambda: streams_that_received(near, 100_000) > 6)
            finally:
                job.kill()


def test_a_slow_long_link_is_named_and_advised_on(network, own_site, tmp_path):
    near, far = network.host(), network.host()
    _, address = network.link(near, far, 20 * MBIT, 60)
    own_site.ca.issue("far", [address]).save(own_site.host_file)
    braid = Client([*near.prefix, BRAID], own_site.client_env())
    near.run("sh", "-c", "echo 4096 16384 1048576 >/proc/sys/net/ipv4/tcp_wmem")
    with Daemon([*far.prefix, SERVER, *AS_OURSELVES], own_site.server_env()) as server:
        server.await_log("listening")
        url = f"gsiftp://{address}{tmp_path}"
        result = braid("cp", "--json", sample(tmp_path / "source", 4 * MIB), f"{url}/copy")
        advice = braid("doctor", url).stdout.decode()
    assert events_in(result.stdout)[-1]["limited_by"] == "network"
    assert re.search("advice +sockets .*this host's .*braid-net tune --apply", advice)


def test_data_stays_on_ssh_where_no_port_can_be_reached(network, tmp_path):
    near, far = network.host(), network.host()
    _, address = network.link(near, far, 400 * MBIT, 4)
    source = sample(tmp_path / "source", 16 * MIB)
    with sshd(tmp_path, address, far.prefix) as ssh:
        allow_only(near, re.search(r"-p (\d+)", ssh.command)[1])
        braid = Client([*near.prefix, BRAID], environment(), ["-e", ssh.command])
        assert braid("cp", source, ssh.url(tmp_path / "up")).errors == ""
        assert braid("cp", ssh.url(tmp_path / "up"), tmp_path / "down").errors == ""
        assert b"data will go through ssh" in braid("doctor", ssh.url(tmp_path)).stdout
    assert_same(source, tmp_path / "down")


def test_a_remote_client_cannot_aim_the_server_at_its_loopback(far_site, own_site):
    _, near, origin = far_site
    script = (
        "import sys, types; from harness.ftp import Control\n"
        "control = Control(types.SimpleNamespace(address=sys.argv[1], port=2811))\n"
        "control.login(sys.argv[2])\n"
        "control('PORT 10,77,1,9,19,136', 200)\n"
        "control('PORT 127,0,0,1,19,136', 504)\n"
        "control('EPRT |2|::1|5000|', 504)\n"
    )
    address = origin.removeprefix("gsiftp://")
    python = ["env", f"PYTHONPATH={ROOT}/tests", sys.executable]
    near.run(*python, "-c", script, address, own_site.proxy_file)
