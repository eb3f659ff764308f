"""The servers that braid is measured against, on loopback and across a long link."""

import contextlib
import functools
import os
import signal
import tempfile
from pathlib import Path

from harness import shortcuts
from harness.pki import Site
from harness.programs import IS_ROOT, environment, tool
from harness.servers import Daemon, braid_server, dsi_server, globus_server, wait_until
from harness.ssh import free_port, sshd
from testbed import MBIT, Network


@contextlib.contextmanager
def xrootd(directory, exported):
    """Yields the start of its URLs."""
    port = free_port()
    admin = directory / "xrootd"
    admin.mkdir(exist_ok=True)
    admin.chmod(0o777)
    config = directory / "xrootd.conf"
    config.write_text(
        f"all.export {exported} r/o\nall.adminpath {admin}\nall.pidpath {admin}\n"
        "xrd.allow host localhost\n"
    )
    command = [tool("xrootd"), "-p", port, "-c", config, *(["-R", "nobody"] if IS_ROOT else [])]
    with Daemon(command, environment()) as daemon:
        daemon.await_log("initialization completed[^\n]*\n(?s:.*)xrootd anon.* completed")
        yield f"root://127.0.0.1:{port}/"


class Servers(contextlib.ExitStack):
    """Each starts when it is first named. With links, they are across the first of those.

    A link is its Mbit/s and its round trip in milliseconds, and perhaps a dict of its other traits.
    """

    def __init__(self, work, links=(), congestion=None):
        super().__init__()
        self.work, self.links = work, links
        self.address, self.host, self.near, self.far = "127.0.0.1", "localhost", [], []
        self.site = Site(Path(tempfile.mkdtemp(dir=work)) / "site")
        if links:
            network = self.enter_context(Network())
            near, far = self.hosts = network.host(congestion), network.host(congestion)
            self.addresses = [
                network.link(near, far, rate * MBIT, ms, **dict(*traits))[1]
                for rate, ms, *traits in links
            ]
            self.address = self.addresses[0]
            self.host, self.near, self.far = "there-1", near.prefix, far.prefix
            self.site.ca.issue("far", [self.host]).save(self.site.host_file)

    def start(self, kind, *flags, prefix=()):
        options = {"address": self.address, "prefix": [*self.far, *prefix]}
        server = self.enter_context(kind(self.site.server_env(), *flags, **options))
        server.url = functools.partial(server.url, host=self.host)
        return server

    @functools.cached_property
    def ours(self):
        return self.start(braid_server, prefix=[tool("time"), "-f", "%M", "-o", self.report])

    @functools.cached_property
    def on_all_links(self):
        return self.start(braid_server, "-paths", ",".join(self.addresses))

    @functools.cached_property
    def theirs(self):
        return self.start(globus_server, "-data-interface", self.address)

    @functools.cached_property
    def plugged(self):
        return self.start(dsi_server, "-data-interface", self.address)

    @functools.cached_property
    def both_dsis(self):
        """braid's and the file DSI, in servers that are spared their RSA keys. The time for one
        varies by more than the DSIs differ."""
        options = {"prefix": shortcuts.ready_key_prefix(self.work)}
        kinds = (dsi_server, globus_server)
        return [self.start(kind, "-data-interface", self.address, **options) for kind in kinds]

    @functools.cached_property
    def ssh(self):
        return self.enter_context(sshd(self.work, self.address, self.far))

    @functools.cached_property
    def xroot(self):
        return self.enter_context(xrootd(self.work, self.work / "data"))

    @property
    def report(self):
        return self.work / "server-memory"

    def stop_ours(self):
        """Returns its peak in MiB, which covers the logins that it has reaped."""
        if "ours" not in vars(self):
            return 0
        server = self.ours
        del self.ours
        (listener,) = server.children()
        wait_until(lambda: not Path(f"/proc/{listener}/task/{listener}/children").read_text())
        os.kill(listener, signal.SIGTERM)
        server.process.wait()
        return int(self.report.read_text()) / 1024
