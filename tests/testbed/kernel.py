"""braid's kernel pieces on this machine, confined to a cgroup and to the test bed's hosts."""

import contextlib
import fcntl
import json
import os
import sys
from pathlib import Path

from harness.programs import BRAID, NET, SERVER, WITHOUT_PRIVILEGE, Client, environment, run, tool
from harness.servers import AS_OURSELVES, Daemon, wait_until

from . import FLOWS, MBIT, Network

# The kernel has one table of congestion controls.
LOCK = "/run/lock/braid-kernel-tests"


def net(host, *words, **options):
    env = environment(PATH=os.environ["PATH"] + ":/usr/sbin:/sbin")
    return run(*host.prefix, NET, *words, env=env, **options)


def status(host):
    return json.loads(net(host, "status", "--json").stdout)


def admin_host(network):
    """braid-net keeps its files under /run, so this host has its own."""
    host = network.host()
    host.run("mount", "-t", "tmpfs", "run", "/run")
    return host


def remove_cgroup(cgroup):
    wait_until(lambda: not (cgroup / "cgroup.procs").read_text())
    cgroup.rmdir()


class Kernel(contextlib.ExitStack):
    """Has the machine's table to itself, and leaves it as empty as it found it."""

    def __init__(self):
        super().__init__()
        fcntl.flock(self.enter_context(open(LOCK, "w")), fcntl.LOCK_EX)  # noqa: SIM115
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
        root = next(Path(fields[1]) for fields in mounts if fields[2] == "cgroup2")
        self.cgroup = root / f"braid-test-{os.getpid()}"
        self.wrapper = ("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.cgroup)
        self.host = admin_host(self.enter_context(Network()))
        if status(self.host)["controls"]["loaded"]:
            self.close()
            raise AssertionError("braid's controls are in use here; run 'braid-net unload'")
        self.cgroup.mkdir()
        self.callback(remove_cgroup, self.cgroup)
        self.callback(net, self.host, "unload")

    def load(self, *flags):
        net(self.host, "load", "--cgroup", self.cgroup, *flags)
        return self


class Dumbbell:
    """near -- router ---- far, in IPv4 and IPv6. The long link is the router's link1. Both ends are
    under the shim."""

    FAR, FAR6 = "10.77.1.2", "fd77::2"
    NEAR = "10.78.0.1"

    def __init__(self, network, kernel, rtt_ms, rate=1000 * MBIT, **link):
        self.near, self.router, self.far = (admin_host(network) for _ in range(3))
        network.link(self.router, self.far, rate, rtt_ms, **link)
        self.ip(
            self.router,
            f"link add cable type veth peer name cable netns {self.near.pid}",
            "address add 10.78.0.2/24 dev cable",
            "address add fd78::2/64 dev cable nodad",
            "address add fe80::2/64 dev cable nodad",
            "address add fd77::1/64 dev link1 nodad",
            "link set cable up",
        )
        self.router.run(tool("sysctl"), "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
        self.ip(
            self.near,
            f"address add {self.NEAR}/24 dev cable",
            "address add fd78::1/64 dev cable nodad",
            "link set cable gso_max_segs 4 up",
            "route add default via 10.78.0.2",
            "route add ::/0 via fd78::2",
        )
        self.ip(
            self.far,
            f"address add {self.FAR6}/64 dev link1 nodad",
            "route add default dev link1",
            "route add ::/0 dev link1",
        )
        self.near.wrapper = self.far.wrapper = kernel.wrapper

    @staticmethod
    def ip(host, *commands):
        host.run(tool("ip"), "-batch", "-", input="\n".join(commands).encode())

    def route(self, mbit):
        net(self.router, "router", "link1", "--rate", f"{mbit}mbit")

    def flows(self, plan):
        """Sends from near to far. flows.py has the form of the plan and of the results."""
        line = [sys.executable, FLOWS, self.far.pid, self.NEAR]
        return json.loads(self.near.run(*line, input=json.dumps(plan).encode(), timeout=300).stdout)


class Pair:
    """A server at the far end of a dumbbell, and a client without privilege at the near one."""

    def __init__(self, network, bell, site, protocol="auto"):
        site.ca.issue("far", [bell.FAR, bell.FAR6]).save(site.host_file)
        server = Daemon([*bell.far.prefix, SERVER, *AS_OURSELVES], site.server_env())
        network.enter_context(server).await_log("listening")
        line = [*bell.near.prefix, *WITHOUT_PRIVILEGE, BRAID]
        self.braid = Client(line, site.client_env(), [f"--protocol={protocol}"])
