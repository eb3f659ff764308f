import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import shortcuts  # noqa: E402
from harness.ftp import Control  # noqa: E402
from harness.pki import Site  # noqa: E402
from harness.programs import BRAID, IS_ROOT, URL_COPY, Client, tool  # noqa: E402
from harness.routes import ROUTES, Route  # noqa: E402
from harness.servers import braid_server, dsi_server, globus_server  # noqa: E402
from harness.ssh import sshd  # noqa: E402


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("needs_root")
    if marker and not IS_ROOT:
        pytest.skip(f"needs root, to {marker.args[0]}")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("BRAID_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def _shortcuts(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    shortcuts.take(own.parent if "PYTEST_XDIST_WORKER" in os.environ else own)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"))


@pytest.fixture
def own_site(tmp_path):
    """A site that the test may change."""
    return Site(tmp_path / "site")


@pytest.fixture(scope="session")
def ours(site):
    with braid_server(site.server_env(), "-aa") as server:
        yield server


@pytest.fixture(scope="session")
def theirs(site):
    with globus_server(site.server_env()) as server:
        yield server


@pytest.fixture(scope="session")
def dsi(site):
    with dsi_server(site.server_env(), "-aa") as server:
        yield server


@pytest.fixture(params=["ours", "theirs", "dsi"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["ours", "theirs", "dsi"])
def second(request):
    """With server, this makes every pair."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def ssh(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("ssh")) as server:
        yield server


@pytest.fixture(params=["ours", "ours-gridftp", "theirs"])
def either(request):
    return request.getfixturevalue(request.param.partition("-")[0])


@pytest.fixture
def protocol(request):
    """A test may be parametrized by this name."""
    chosen = getattr(request.node, "callspec", None)
    return "gridftp" if chosen and chosen.params.get("either") == "ours-gridftp" else "auto"


@pytest.fixture
def braid(site, protocol):
    return Client([BRAID], site.client_env(), [f"--protocol={protocol}"] * (protocol != "auto"))


@pytest.fixture(params=ROUTES)
def copy(request, braid):
    name = request.param.partition("-")[2]
    if not name:
        return Route(request.param, braid, str)
    server = request.getfixturevalue(name if name in ("ssh", "theirs") else "ours")
    flags = ["--protocol=gridftp"] if name == "gridftp" else []
    return Route(
        request.param, braid, server.url, *(["-e", server.command] if name == "ssh" else flags)
    )


@pytest.fixture(scope="session")
def guc(site):
    return Client([tool("globus-url-copy")], site.client_env())


@pytest.fixture(scope="session")
def buc(site):
    return Client([URL_COPY], site.client_env())


@pytest.fixture
def old(tmp_path):
    """A file that no failure may harm."""
    (path := tmp_path / "old").write_bytes(b"precious")
    return path


@pytest.fixture
def ftp(ours):
    """An anonymous login, in TYPE I."""
    with Control(ours) as control:
        yield control.anonymous()


@pytest.fixture
def gsi(ours, site):
    """A GSI login that has delegated, in TYPE I."""
    with Control(ours) as control:
        assert control.login(site.proxy_file, signer=site.proxy).startswith("230")
        control("TYPE I")
        yield control


class SmallDisk:
    """A file system of 4 MiB at path, for programs that are started behind prefix."""

    def __init__(self, path, pid):
        self.path = path
        self.prefix = ["nsenter", "--mount", "--target", pid]
        self.seen_from_here = Path(f"/proc/{pid}/root{path}")


@pytest.fixture
def small_disk(tmp_path):
    (path := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=4m small "$0" && echo ready && cat'
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-c", script, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield SmallDisk(path, holder.pid)
