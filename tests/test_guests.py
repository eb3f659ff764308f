"""The modules and the BPF programs on Debian's kernels. Each boots once."""

import json
import shlex

import pytest

from harness.files import MIB, assert_same, sample
from harness.pki import Site
from harness.routes import events_in
from testbed import guest

pytestmark = pytest.mark.once

SCRIPT = """
cp -r site /run
on r tc qdisc add dev to-a root netem delay 50ms
braid-net load
mount -t bpf bpf /sys/fs/bpf
for name in braid_settings braid_flows braid_rcp braid_vrtt; do
    bpftool map create /sys/fs/bpf/$name type array key 4 value 24 entries 1 name $name
done
braid-net load --cap 2gbit
bpftool -j map lookup pinned /sys/fs/bpf/braid_settings key 0 0 0 0 >namesake
on r braid-net router to-b --rate 5mbit
on b env $server braid-server -c /dev/null -allow-root -allow-disabled-login -p 2811 2>server.log &
await_port 2811
for control in rcp combined; do
    on a setpriv --bounding-set=-all --inh-caps=-all env $client \\
        braid cp --json -p 3 --congestion $control source gsiftp://10.0.2.2/run/$control >$control
    cp /run/$control $control.copy
done
on r braid-net status --json >router

on r tc qdisc change dev to-a root netem delay 5ms
on a sysctl -q net.ipv4.tcp_ecn=1
for port in 1 2; do on b iperf3 -s -p $port >/dev/null & await_port $port; done
for kind in "afcd target 2ms interval 20ms limit 500" "fall rtt 4ms interval 20ms noecn"; do
    on r braid-net qdisc to-b $kind --rate 3mbit
    on c iperf3 -c 10.0.2.2 -p 2 -u -b 5M -t 3 >/dev/null &
    on a iperf3 -c 10.0.2.2 -p 1 -t 3 -l 16K -w 64K >/dev/null
    wait $!
    on r braid-net status --json >${kind%% *}
done
on r tc qdisc change dev to-b parent b1d:20 fall rtt 7ms
on r tc qdisc show dev to-b >shown
on r braid-net qdisc to-c afcd
on r braid-net qdisc to-c afcd rtt 1ms 2>refused || true
on r tc qdisc show dev to-c >>shown
on r braid-net unload
on r braid-net unload
{ on r tc qdisc; cat /proc/modules /proc/sys/net/ipv4/tcp_available_congestion_control; } >left
echo /bin/false >/proc/sys/kernel/modprobe
on r braid-net qdisc to-b fall 2>lacking || true
"""


def kernel(series):
    """The oldest is the furthest from the host's own, on which other tests run."""
    further = [pytest.mark.thorough] * (series != guest.SERIES[0])
    return pytest.param(series, marks=[pytest.mark.xdist_group(series), *further])


@pytest.fixture(scope="module", params=map(kernel, guest.SERIES))
def work(request, tmp_path_factory):
    work = tmp_path_factory.mktemp("guest")
    site = Site(work / "site")
    site.ca.issue("b", ["10.0.2.2"]).save(site.host_file)
    site.map(site.user, account="root")
    sample(work / "source", MIB)
    script = ""
    for name, env in (("server", site.server_env()), ("client", site.client_env())):
        pairs = [f"{key}={value}" for key, value in env.items() if str(work) in value]
        script += f"{name}={shlex.quote(' '.join(pairs).replace(str(work), '/run'))}\n"
    guest.boot(guest.prepare(request.param), work, script + SCRIPT)
    return work


@pytest.mark.parametrize(("control", "name"), [("rcp", "braid_rcp"), ("combined", "braid_vrtt")])
def test_a_control_carries_a_copy(work, control, name):
    assert_same(work / "source", work / f"{control}.copy")
    assert name in events_in((work / control).read_bytes())[-1]["congestion"].split(",")


def test_the_router_runs(work):
    router = json.loads((work / "router").read_text())["device to-b"]
    assert 0 < router["rate_bps"] < router["link_bps"] == 5_000_000


def test_other_maps_of_the_same_names_are_left_alone(work):
    assert set(json.loads((work / "namesake").read_text())["value"]) == {"0x00"}
    assert json.loads((work / "router").read_text())["controls"]["cap_bps"] == 2 * 10**9


def test_the_disciplines_mark_drop_and_thin(work):
    afcd, fall = (json.loads((work / name).read_text())["device to-b"] for name in ("afcd", "fall"))
    assert afcd["options"] == {"target": 2000, "interval": 20000, "limit": 500, "ecn": 1}
    assert fall["options"] == {"rtt": 4000, "interval": 20000, "limit": 10240, "ecn": 0}
    assert afcd["marked"] > 0 == fall["marked"]
    for queue in (afcd, fall):
        assert queue["drops"] == queue["early_drops"] + queue["thinned"] + queue["overflows"]
        assert min(queue["early_drops"], queue["thinned"], queue["flows"]) > 0
    assert afcd["target_us"] == 2000
    assert fall["target_us"] == pytest.approx(4000 / fall["flows"] ** 0.5, rel=0.01)


def test_parameters_can_be_changed_and_are_checked(work):
    assert "rtt 7000us interval 20000us" in (work / "shown").read_text()
    assert "afcd b1d: root" in (work / "shown").read_text()
    assert "afcd takes [target TIME]" in (work / "refused").read_text()


def test_all_is_unloaded(work):
    left = (work / "left").read_text()
    assert "netem" in left
    assert not [word for word in ("afcd", "fall", "braid", "b1d:", "clsact") if word in left]
    assert "lacks sch_fall; build it with 'dkms install" in (work / "lacking").read_text()
