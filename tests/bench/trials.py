"""One trial of a policy on real sockets, and the papers' measures of it."""

import bisect
import functools
import itertools
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness.programs import BUILD, environment, run
from testbed import Network

WARM_UP_SECONDS = 3
GOODPUT_PERIOD_SECONDS = 1
# As the papers require, no socket buffer limits a stream.
LARGE_BUFFERS = (
    "for way in r w; do echo 4096 131072 134217728 >/proc/sys/net/ipv4/tcp_${way}mem; done"
)


@dataclass
class Trial:
    policy: str
    congestion: str
    links: list  # of the arguments of Network.link
    streams: int  # on each
    seconds: int
    weights: tuple = (1,)
    cross_flows: int = 0
    seed: int = 0

    def hosts(self, network):
        """Returns the sender, the receiver and its addresses. Without links, they are one host."""
        sender = network.host(self.congestion)
        receiver = network.host(self.congestion) if self.links else sender
        addresses = [
            network.link(sender, receiver, **link, back_loss=0, seed=self.seed)[1]
            for link in self.links
        ]
        for host in (sender, receiver):
            host.run("sh", "-c", LARGE_BUFFERS)
        return sender, receiver, addresses or ["127.0.0.1"]

    def run(self):
        with Network() as network:
            sender, receiver, addresses = self.hosts(network)
            output = run(
                *[BUILD / "tests/channels", sender.pid, receiver.pid, self.policy, self.seconds],
                *[self.cross_flows, ",".join(map(str, self.weights)), *addresses * self.streams],
                env=environment(),
                timeout=self.seconds + 120,
            ).stdout
        *samples, delivered = (list(map(int, line.split())) for line in output.splitlines())
        return Result(self, samples, delivered)


class Result:
    """Rates are in bytes a second, and leave out the first seconds."""

    def __init__(self, trial, samples, delivered):
        self.trial, self.delivered = trial, delivered
        kept = [sample for sample in samples if sample[0] >= WARM_UP_SECONDS * 1e6]
        microseconds, self.scheduled, self.arrived, self.early = zip(*kept, strict=True)
        self.times = [each / 1e6 for each in microseconds]
        self.throughput = (self.arrived[-1] - self.arrived[0]) / (self.times[-1] - self.times[0])
        self.mean_memory = statistics.mean(self.early)
        self.peak_memory = max(sample[3] for sample in samples)

    @functools.cached_property
    def goodput_variation(self):
        marks = range(WARM_UP_SECONDS, self.trial.seconds, GOODPUT_PERIOD_SECONDS)
        points = [bisect.bisect_left(self.times, mark) for mark in marks]
        in_order = [(self.times[i], self.arrived[i] - self.early[i]) for i in points]
        rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(in_order)]
        return statistics.pstdev(rates) / statistics.mean(rates)

    # By Little's law, a byte's mean time in a stage is the stage's mean content over the rate.

    @property
    def tcp_delay(self):
        return (statistics.mean(self.scheduled) - statistics.mean(self.arrived)) / self.throughput

    @property
    def reorder_delay(self):
        return self.mean_memory / self.throughput


def run_all(trials, at_once):
    """Each has a network of its own, so those that hardly need a processor can share the time."""
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(Trial.run, trials))
