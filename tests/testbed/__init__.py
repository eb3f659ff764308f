"""Hosts in network namespaces, joined by links of a chosen rate, delay, buffer and loss.

It needs root. Namespaces and devices have no names outside, and belong to processes that end when
their standard input closes, so they are gone however the caller exits.
"""

import contextlib
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.programs import BUILD, environment, run, tool, words

MBIT = 1_000_000
FLOWS = Path(__file__).with_name("flows.py")


@dataclass
class Host:
    pid: int
    congestion: str | None  # on its links; None is the machine's own
    wrapper: tuple = ()  # goes before each of its commands

    @property
    def prefix(self):
        """Runs a command on this host."""
        return [*self.wrapper, "nsenter", "--net", "--mount", "--target", self.pid]

    def name(self, address, names):
        with open(f"/proc/{self.pid}/root/etc/hosts", "a") as hosts:
            print(address, names, file=hosts)

    def run(self, *command, **options):
        return run(*self.prefix, *command, env=environment(), **options)

    @contextlib.contextmanager
    def deaf(self, device):
        """Meanwhile it loses every packet that comes on that link, and nobody is told."""
        rules = (
            f"table inet {device} {{"
            f" chain in {{ type filter hook input priority 0; iifname {device} drop; }}; }}"
        )
        self.run(tool("nft"), "-f", "-", input=rules.encode())
        yield
        self.run(tool("nft"), "delete", "table", "inet", device)


class Network(contextlib.ExitStack):
    links = 0

    def hold(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen(words(*command), **pipes))
        assert process.stdout.readline() == b"ready\n"
        return process.pid

    def host(self, congestion=None):
        """It has its own /etc/hosts, since Globus needs a name for the address that it serves."""
        script = (
            'names=$(mktemp) && chmod 644 "$names" && mount --bind "$names" /etc/hosts &&'
            ' rm "$names" && echo ready && exec cat'
        )
        host = Host(self.hold("unshare", "--net", "--mount", "sh", "-c", script), congestion)
        host.name("127.0.0.1", f"localhost {socket.gethostname()}")
        host.run(tool("ip"), "link", "set", "lo", "up")
        return host

    def link(
        self,
        first,
        second,
        rate,
        rtt_ms,
        buffer=None,
        loss=0.0,
        back_loss=None,
        mtu=1500,
        seed=0,
        offloads=True,
    ):
        """Returns the two hosts' addresses on it. Its devices are link1, link2 and so on.

        rate is in bits a second. loss applies to each direction, unless that towards the first host
        is given. The buffer, in bytes, holds one round trip's worth unless it is given. With
        offloads, a direction that has no loss carries segments of up to 64 KiB as one packet.
        """
        self.links += 1
        device = f"link{self.links}"
        buffer = buffer or max(rate / 8 * rtt_ms / 1000, 256 << 10)
        traits = [rate, rtt_ms * 500, buffer, loss, loss if back_loss is None else back_loss, seed]
        self.hold(BUILD / "tests/wire", first.pid, second.pid, device, *traits, int(offloads))
        addresses = [f"10.77.{self.links}.{end}" for end in (1, 2)]
        for host, own, other in zip((first, second), addresses, addresses[::-1], strict=True):
            host.name(own, f"here-{self.links}")
            host.name(other, f"there-{self.links}")
            host.run(tool("ip"), "address", "add", own, "dev", device)
            host.run(tool("ip"), "link", "set", device, "mtu", mtu, "txqueuelen", 10000, "up")
            control = ["congctl", host.congestion] if host.congestion else []
            host.run(tool("ip"), "route", "add", other, "dev", device, *control)
        return addresses
