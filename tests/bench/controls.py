"""Combined TCP and RCP, on this machine's kernel. docs/kernel.md has the method."""

import json
import random
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

from harness.files import MIB, assert_same, sample
from harness.pki import Site
from harness.programs import environment, tool
from harness.servers import Daemon
from testbed import MBIT, Network
from testbed.kernel import Dumbbell, Kernel, Pair, net

from . import charts
from .measure import verdict

SEGMENT = 1448


class Bed(Network):
    """A dumbbell of its own, with a server at the far end."""

    def __init__(self, kernel, rtt_ms, **link):
        super().__init__()
        self.bell = Dumbbell(self, kernel, rtt_ms, **link)
        self.work = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self.braid = Pair(self, self.bell, Site(self.work / "site")).braid
        self.url = f"gsiftp://{self.bell.FAR}{self.work}/copy"

    def time_copy(self, size, *flags):
        source, began = sample(self.work / "source", size), time.monotonic()
        output = self.braid("cp", "--json", *flags, source, self.url).stdout
        seconds = time.monotonic() - began
        assert_same(source, self.work / "copy")
        (self.work / "copy").unlink()
        return seconds, json.loads(output.splitlines()[-1])["congestion"]

    def use_cubic(self):
        route = ["route", "change", "default", "via", "10.78.0.2", "congctl", "cubic"]
        self.bell.near.run(tool("ip"), *route)


def bystanders_rate(kernel, flags):
    with Bed(kernel, 40, rate=50 * MBIT, offloads=False) as bed:
        bed.use_cubic()
        bell, source = bed.bell, sample(bed.work / "source", 200 * MIB)
        iperf = Daemon([*bell.far.prefix, tool("iperf3"), "-s", "--forceflush"], environment())
        bed.enter_context(iperf).await_log("listening")
        with bed.braid.start("cp", *flags, source, bed.url) as copy:
            report = json.loads(bell.near.run("iperf3", "-Jc", bell.FAR, "-t", 25).stdout)
            assert copy.poll() is None
            copy.kill()
    return report["end"]["sum_received"]["bits_per_second"] / MBIT


def lossy_rate(kernel, flags):
    with Bed(kernel, 40, rate=50 * MBIT, loss=0.01, back_loss=0, seed=1) as bed:
        bed.use_cubic()
        return 8 * 8 * MIB / MBIT / bed.time_copy(8 * MIB, *flags)[0]


def combined(plots):
    cases = {"1 stream": ["-p1"], "8 combined": ["-p8", "--congestion=combined"], "8": ["-p8"]}
    with Kernel() as kernel:
        kernel.load()
        beside = {name: bystanders_rate(kernel, flags) for name, flags in cases.items()}
        alone = {name: lossy_rate(kernel, flags) for name, flags in cases.items()}
    print("\nCombined TCP, 50 Mbit/s and 40 ms: Mbit/s beside braid, and of braid at 1% loss")
    for name in cases:
        print(f"  {name:12}{beside[name]:7.1f}{alone[name]:7.1f}")
    panels = {
        "A CUBIC flow beside braid (Mbit/s)": beside,
        "braid alone at 1% loss (Mbit/s)": alone,
    }
    charts.bars({title: {"": of} for title, of in panels.items()}, plots / "combined.png")
    kept, gain = (of["8 combined"] / of["1 stream"] for of in (beside, alone))
    text = f"the flow keeps {kept:.0%} (must keep 80%), and braid is {gain:.2f}x one stream"
    return verdict(text, kept >= 0.8 and gain > 1)


def settling(flows, began, ended, goal, rtt):
    """Round trips until all rates stay within 10% of the goal, and the mean queue after that."""
    samples = [one for flow in flows for one in flow["samples"] if began <= one[0] < ended]
    last = max((at for at, _, bits, _ in samples if abs(bits / goal - 1) > 0.1), default=began)
    queue_ms = mean(ms - 1000 * rtt for at, _, _, ms in samples if at > (began + ended) / 2)
    return (last - began) / rtt, queue_ms


def rcp_rate(plots):
    mbit, rtt, step, most = 100, 0.05, 2, 4
    plan = [
        {"start": n * step, "stop": (2 * most - 1 - n) * step, "control": "braid_rcp"}
        for n in range(most)
    ]
    mixed = [
        {"start": 0, "stop": 16, "control": name} for name in ["braid_rcp"] * 2 + ["cubic"] * 4
    ]
    with Kernel() as kernel, Network() as network:
        bell = Dumbbell(network, kernel.load(), 1000 * rtt)
        bell.route(mbit)
        flows, shared = bell.flows(plan), bell.flows(mixed)
    print(
        f"\nRCP, {mbit} Mbit/s and {1000 * rtt:.0f} ms: flows, round trips to settle, queue in ms"
    )
    results = []
    for phase in range(2 * most - 1):
        count = min(phase + 1, 2 * most - 1 - phase)
        # Pacing counts payload, and the router counts headers too.
        goal = mbit * MBIT / count * (SEGMENT - 16) / 1514
        results.append(settling(flows, phase * step, (phase + 1) * step, goal, rtt))
        print(f"  {count:3}{results[-1][0]:7.1f}{results[-1][1]:7.1f}")
    shares = {}
    for asked, flow in zip(mixed, shared, strict=True):
        half, last = flow["samples"][len(flow["samples"]) // 2], flow["samples"][-1]
        rate = 8 * (last[1] - half[1]) / (last[0] - half[0]) / MBIT
        shares.setdefault(asked["control"], []).append(rate)
    print(
        "  Together, each:",
        ", ".join(f"{name} {mean(of):.1f} Mbit/s" for name, of in shares.items()),
    )
    panels = {
        (title, "Seconds", unit): {
            f"flow {n + 1}": {one[0]: one[column] / scale for one in flow["samples"][1::3]}
            for n, flow in enumerate(flows)
        }
        for title, unit, column, scale in [("Rate", "Mbit/s", 2, MBIT), ("Round trip", "ms", 3, 1)]
    }
    charts.lines(panels, plots / "rcp-rate.png")
    slowest, queue_ms = (max(column) for column in zip(*results, strict=True))
    stayed = all(flow["control"] == "braid_rcp" for flow in flows + shared[:2])
    text = f"it settles in {slowest:.1f} round trips (about 10), with {queue_ms:.1f} ms queued"
    return verdict(text, stayed and slowest <= 11 and queue_ms < 5)


def arrivals(mbit, load, seconds, mean_segments=25, shape=1.2, most_segments=5000, seed=1):
    """Poisson arrivals of Pareto sizes, as (start, bytes)."""
    chance, at, made = random.Random(seed), 0, []
    while (
        at := at + chance.expovariate(load * mbit * MBIT / 8 / SEGMENT / mean_segments)
    ) < seconds:
        segments = chance.paretovariate(shape) * mean_segments * (shape - 1) / shape
        made.append((at, SEGMENT * min(round(segments), most_segments)))
    return made


def processor_sharing(flows, bytes_per_second, rtt):
    """Each flow's time under the ideal, with the two round trips that any download needs."""
    left, times, now = {}, {}, 0
    for number, (start, size) in enumerate([*flows, (float("inf"), 0)]):
        while left and now < start:
            first = min(left, key=left.get)
            needed = left[first] * len(left) / bytes_per_second
            spent = min(needed, start - now)
            left = {one: rest - spent * bytes_per_second / len(left) for one, rest in left.items()}
            now = now + spent if spent == needed else start
            if spent == needed:
                del left[first]
                times[first] = now - flows[first][0] + 2 * rtt
        left[number], now = size, start
    return [times[number] for number in range(len(flows))]


def rcp_completion(plots):
    mbit, rtt, bounds = 100, 0.1, [1, 10, 30, 100, 300, 1000, 10000]
    flows = arrivals(mbit, 0.5, 20)
    times = {"processor sharing": processor_sharing(flows, mbit * MBIT / 8 * SEGMENT / 1514, rtt)}
    copies, fell_back = {}, {}
    with Kernel() as kernel, Bed(kernel.load(), 1000 * rtt) as bed:
        bed.bell.route(mbit)
        for host in (bed.bell.near, bed.bell.far):
            net(host, "tune", "--apply")
        bed.braid.command = [*bed.bell.near.prefix, bed.braid.command[-1]]  # root may name CUBIC
        for name in ("braid_rcp", "cubic", "bbr"):
            plan = [{"start": start, "bytes": size, "control": name} for start, size in flows]
            results = bed.bell.flows(plan)
            times[name] = [one["seconds"] for one in results]
            fell_back[name] = sum(one["control"] != name for one in results)
            copies[name] = [
                median(bed.time_copy(size, f"--congestion={name}")[0] for _ in range(3))
                for size in (MIB, 16 * MIB)
            ]

    def average(name, low, high):
        pairs = zip(times[name], flows, strict=True)
        return mean(took for took, (_, size) in pairs if low <= size / SEGMENT < high)

    long = {name: average(name, 100, bounds[-1]) for name in times}
    print(f"\n{len(flows)} flows at 100 ms: seconds from 100 packets up; braid cp of 1 and 16 MiB")
    for name in times:
        print(f"  {name:18}{long[name]:7.3f}", *(f"{one:7.2f}" for one in copies.get(name, [])))
    print(f"  {fell_back['braid_rcp']} flows fell back from RCP")
    steps = list(pairwise(bounds))
    by_size = {name: {f"{low}+": average(name, low, high) for low, high in steps} for name in times}
    by_copy = {name: dict(zip(["1 MiB", "16 MiB"], of, strict=True)) for name, of in copies.items()}
    panels = {("Flows", "Packets", "Seconds"): by_size, ("braid cp", "Size", "Seconds"): by_copy}
    charts.lines(panels, plots / "rcp-completion.png")
    ratio = long["cubic"] / long["braid_rcp"]
    return verdict(f"{ratio:.2f}x sooner than CUBIC (must reach 2x)", ratio >= 2)


CONTROLS = [combined, rcp_rate, rcp_completion]
