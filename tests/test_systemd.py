"""The packages' units, in a guest whose first process is systemd. It boots once, and runs
testbed/service.sh."""

import json
import re

import pytest

from harness import packages
from harness.files import MIB, sample, small_tree
from harness.programs import FILES, ROOT
from harness.routes import events_in
from testbed import guest

pytestmark = packages.IN_ROOT

SIZE = MIB // 2
MODULES = ["veth", "sch_netem", "sch_htb", "sch_ingress", "cls_bpf"]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work, root = tmp_path_factory.mktemp("systemd"), packages.full_root()
    sample(root.path / "srv/source", SIZE)
    small_tree(root.path / "srv/small", 6, per_directory=3)
    root.shell("""
        mkdir /etc/gridftp.d
        echo log_level ERROR,WARN,INFO,TRANSFER >/etc/gridftp.d/logs
        echo log_transfer /var/log/braid/transfers.log >>/etc/gridftp.d/logs
        systemctl enable braid-net.service braid-server.socket
        systemctl mask getty.target serial-getty@.service timers.target e2scrub_reap.service
    """)
    script = (ROOT / "tests/testbed/service.sh").read_text()
    guest.boot_systemd(guest.prepare(guest.SERIES[0]), work, root.path, script, MODULES)
    return work


@pytest.fixture
def said(work):
    return lambda name: (work / name).read_text()


@pytest.fixture
def shown(said):
    return lambda name: dict(line.split("=", 1) for line in said(name).splitlines())


def test_the_units_are_sound(said):
    assert said("verified") == ""
    assert "ordering cycle" not in said("journal")


def test_the_first_client_starts_the_server(shown):
    assert shown("socket")["SubState"] == "listening"
    assert shown("before")["ActiveState"] == "inactive"
    activated = shown("activated")
    assert (activated["Type"], activated["ActiveState"]) == ("notify", "active")


def test_the_shim_comes_first_and_serves_the_socket(shown, said):
    loaded = int(shown("net")["ActiveEnterTimestampMonotonic"])
    assert 0 < loaded < int(shown("socket")["ActiveEnterTimestampMonotonic"])
    assert "braid_rcp" in events_in(said("events").encode())[-1]["congestion"].split(",")
    status = json.loads(said("unloaded"))
    assert (status["controls"], status["shim"]) == ({"loaded": False}, {"attached": False})


def test_users_jobs_find_the_share_daemon(said):
    assert [line for line in said("weighed").splitlines() if not line.startswith("+")] == []


def test_the_module_from_dkms_loads(said):
    assert re.match("qdisc afcd .* target 5000us", said("queue"))


def test_users_write_their_files_under_the_hardening(said):
    assert said("owners").splitlines() == [
        "/home/alice/small alice alice",
        "/tmp/small alice alice",
        "/data/d0 alice project",
    ]
    assert "Read-only file system" in said("read-only")
    assert re.search(r"CapBnd:\s0+404e4\n.*NoNewPrivs:\s1\nSeccomp:\s2", said("process"), re.S)


def test_a_reload_takes_good_settings_and_keeps_them_over_bad(shown, said):
    assert said("reloaded").endswith(f"exit {FILES}\n")
    assert said("bad-reload").endswith("exit 1\n")
    assert said("kept") == said("reloaded")
    assert shown("after-reloads")["ActiveState"] == "active"
    assert shown("after-reloads")["MainPID"] == shown("activated")["MainPID"]


def test_an_upgrade_restarts_the_server_and_keeps_the_socket(shown):
    assert shown("upgraded")["ActiveState"] == "active"
    assert shown("upgraded")["MainPID"] != shown("activated")["MainPID"]
    assert shown("socket-upgraded")["InvocationID"] == shown("socket")["InvocationID"]


def test_a_stop_lets_a_transfer_finish(shown, work, tmp_path):
    assert shown("draining")["MainPID"] == shown("upgraded")["MainPID"]
    assert "Waiting for" in shown("draining")["StatusText"]
    assert (work / "drained").read_bytes() == 2 * sample(tmp_path / "source", SIZE).read_bytes()
    assert shown("stopped")["Result"] == "success"


def test_the_service_runs_without_the_socket(said):
    assert said("jailed") == "inside\n"


def test_the_watchdog_restarts_only_a_server_that_hangs(shown, said):
    assert (shown("fed")["ActiveState"], shown("fed")["NRestarts"]) == ("active", "0")
    assert shown("restarted")["MainPID"] != shown("fed")["MainPID"]
    assert "braid-server.service: Watchdog timeout" in said("journal")
    assert said("jailed-again") == "inside\n"


def test_the_journal_has_logins_transfers_and_the_bad_setting(said):
    lines = re.findall(r"braid-server\[(\d+)\]: (.*)", said("journal"))
    assert any("CN=alice" in text for _, text in lines)
    assert any("/home/alice/drained" in text for _, text in lines)
    assert len({pid for pid, text in lines if "unknown key 'nonsense'" in text}) == 2
