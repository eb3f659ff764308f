"""The servers that braid is measured against, on loopback and across a long link."""

import contextlib
import functools
import os
import signal
from pathlib import Path

from harness.pki import Site
from harness.programs import IS_ROOT, environment, tool
from harness.servers import Daemon, braid_server, globus_server, wait_until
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
    """Each starts when it is first named. With rtt_ms, they are across a link of 1 Gbit/s."""

    def __init__(self, work, rtt_ms=None, congestion=None):
        super().__init__()
        self.work = work
        self.address, self.host, self.near, self.far = "127.0.0.1", "localhost", [], []
        self.site = Site(work / f"site-{rtt_ms}-{congestion}")
        if rtt_ms:
            network = self.enter_context(Network())
            near, far = network.host(congestion), network.host(congestion)
            _, self.address = network.link(near, far, 1000 * MBIT, rtt_ms)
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
    def theirs(self):
        return self.start(globus_server, "-data-interface", self.address)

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
        server = self.ours
        del self.ours
        (listener,) = server.children()
        wait_until(lambda: not Path(f"/proc/{listener}/task/{listener}/children").read_text())
        os.kill(listener, signal.SIGTERM)
        server.process.wait()
        return int(self.report.read_text()) / 1024
