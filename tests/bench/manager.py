"""The Congestion Manager beside Reno. docs/congestion-manager.md has the method."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from harness.programs import BUILD, environment, tool, words
from harness.servers import Daemon
from testbed import MBIT, Network

from . import charts
from .measure import verdict

MANAGED = BUILD / "tests/managed"
BOTTLENECKS_MBIT = [0.5, 1, 2, 4, 8, 16]
RTT_MS = 60
LEAST_BUFFER = 10 * 1500
WARM_UP, SECONDS, ROUNDS = 10, 60, 3


def compete(mbit, count):
    """Returns the Mbit/s of a Reno flow, and of each managed one, on one link."""
    with Network() as network:
        near, far = network.host("reno"), network.host("reno")
        buffer = max(mbit * MBIT / 8 * RTT_MS / 1000, LEAST_BUFFER)
        _, address = network.link(near, far, mbit * MBIT, RTT_MS, buffer, offloads=False)

        def start(host, *command):
            return network.enter_context(Daemon([*host.prefix, *command], environment()))

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        command = words(*far.prefix, MANAGED, "receive", address, count)
        receiver = network.enter_context(subprocess.Popen(command, **pipes))

        def managed_bytes():
            receiver.stdin.write(b"\n")
            return [int(word) for word in receiver.stdout.readline().split()]

        def all_bytes():
            sockets = far.run(tool("ss"), "-Htin").stdout.decode()
            return [max(map(int, re.findall(r"bytes_received:(\d+)", sockets))), *managed_bytes()]

        managed_bytes()  # so it is listening
        start(far, tool("iperf3"), "-s", "--forceflush").await_log("listening")
        start(near, tool("iperf3"), "-c", address, "-t0", "--forceflush").await_log("connected")
        start(near, MANAGED, "send", address, count)
        time.sleep(WARM_UP)
        before, began = all_bytes(), time.monotonic()
        time.sleep(SECONDS)
        after, seconds = all_bytes(), time.monotonic() - began
    return [8 * (new - old) / seconds / MBIT for old, new in zip(before, after, strict=True)]


def congestion_manager(plots):
    cases = [(mbit, count) for count in (1, 2) for mbit in BOTTLENECKS_MBIT]
    with ThreadPoolExecutor(len(cases)) as pool:
        rounds = [list(pool.map(lambda case: compete(*case), cases)) for _ in range(ROUNDS)]
    print(f"\nManaged UDP flows beside one of Reno, {RTT_MS} ms: Mbit/s")
    print("  Bottleneck    Reno  Managed   Ratio   In each round       Each flow")
    ratios, panels = {1: [], 2: []}, {}
    for (mbit, count), results in zip(cases, zip(*rounds, strict=True), strict=True):
        reno, *flows = (mean(column) for column in zip(*results, strict=True))
        ratios[count].append(sum(flows) / reno)
        each = " ".join(f"{sum(rest) / first:5.2f}" for first, *rest in results)
        print(
            f"  {mbit:10}{reno:8.2f}{sum(flows):9.2f}{sum(flows) / reno:8.2f}  {each}  ",
            *(f"{one:5.2f}" for one in flows),
        )
        panel = panels.setdefault(f"{count} managed beside Reno (Mbit/s)", {})
        panel[f"{mbit} Mbit/s"] = {"Reno": reno, "managed": sum(flows)}
    charts.bars(panels, plots / "congestion-manager.png")
    reached = [
        verdict(
            f"{name} {min(of):.2f} to {max(of):.2f} of Reno's rate (must be within 25%)",
            all(abs(ratio - 1) <= 0.25 for ratio in of),
        )
        for name, of in (("one flow has", ratios[1]), ("two together have", ratios[2]))
    ]
    return all(reached)
