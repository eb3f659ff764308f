"""The programs under ThreadSanitizer. See docs/reliability.md."""

import os
import sys

import pytest

from harness.files import sample
from harness.programs import ROOT, Client, run
from harness.servers import AS_OURSELVES, Server, wait_until

pytestmark = [pytest.mark.once, pytest.mark.xdist_group("threads")]

THREADS = ROOT / "build/threads"
TARGETS = "client/braid server/braid-server tests/unit-tests tests/race.so"
SELECTION = [
    "test_units.py::test_unit[bundle_delivery]",
    "test_units.py::test_unit[bundle_failures]",
    "test_scheduling.py::test_a_job_with_weights_brings_everything[up-braid]",
    "test_scheduling.py::test_a_job_with_weights_brings_everything[local]",
    "test_scheduling.py::test_every_policy_copies_a_tree[down-gridftp]",
    "test_scheduling.py::test_a_pipe_outlives_a_stream[cut-down]",
    "test_scheduling.py::test_an_ordered_copy_resumes[up-gridftp]",
    "test_scheduling.py::test_a_trace_accounts_for_the_bytes[down-braid]",
]


@pytest.fixture(scope="module", autouse=True)
def build():
    run("make", "-C", ROOT, "build-threads", f"TARGETS={TARGETS}", env=os.environ, timeout=900)


def test_a_race_in_a_login_fails_a_test(site, tmp_path):
    command = [THREADS / "server/braid-server", "-c", "/dev/null", *AS_OURSELVES]
    env = site.server_env() | {"LD_PRELOAD": str(THREADS / "tests/race.so")}
    braid = Client([THREADS / "client/braid"], site.client_env())

    def copy():
        with Server(command, env, "127.0.0.1") as server:
            braid("cp", sample(tmp_path / "source", 10), server.url(tmp_path / "to"))
            wait_until(lambda: not server.children())

    with pytest.raises(AssertionError, match=r"(?s)ThreadSanitizer: data race.*race\.c"):
        copy()


def test_the_engine_has_no_races(tmp_path):
    env = os.environ | {"BRAID_BUILD": str(THREADS)}
    line = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}", *SELECTION]
    result = run(*line, env=env, cwd=ROOT / "tests", status=None, timeout=900)
    assert result.returncode == 0, result.stdout.decode()
    assert f"{len(SELECTION)} passed" in result.stdout.decode()
