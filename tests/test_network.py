"""The test bed itself, and braid between hosts."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.files import MIB, assert_same, sample
from harness.programs import BRAID, BUILD, ROOT, SERVER, Client, environment, tool
from harness.servers import AS_OURSELVES, Daemon, wait_until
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
def far_site(network, own_site):
    """Yields a client behind a lossy link, its host, and a server that starts with only a port."""
    near, far = network.host(), network.host()
    _, address = network.link(near, far, 400 * MBIT, 20, loss=0.001)
    own_site.ca.issue("far", [address]).save(own_site.host_file)
    with Daemon([*far.prefix, SERVER, *AS_OURSELVES], own_site.server_env()) as server:
        server.await_log(r"listening at \[::\]:2811")
        yield Client([*near.prefix, BRAID], own_site.client_env()), near, f"gsiftp://{address}"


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
    result = braid("cp", f"{origin}{source}", tmp_path / "copy")
    assert re.fullmatch("braid: warning: the server cannot connect.*\n", result.errors)
    assert_same(source, tmp_path / "copy")
