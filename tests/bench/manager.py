"""The Congestion Manager beside Reno. docs/congestion-manager.md has the method."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from harness.programs import BUILD, environment, tool, words
from harness.servers import Daemon
from testbed import FLOWS, MBIT, Network

from . import charts
from .controls import arrivals
from .measure import verdict

MANAGED = BUILD / "tests/managed"
BOTTLENECKS_MBIT = [0.5, 1, 2, 4, 8, 16]
RTT_MS = 60
LEAST_BUFFER = 10 * 1500
CROSS_LOAD = 0.15  # of the link, for each of the two kinds
WARM_UP, SECONDS, ROUNDS = 10, 60, 3


def cross_traffic(network, near, far, addresses, mbit, seed):
    """As in the thesis: a flow of constant rate, and the short flows of the web."""
    listener = [*far.prefix, tool("iperf3"), "-s", "-p5202", "--forceflush"]
    network.enter_context(Daemon(listener, environment())).await_log("listening")
    steady = ["-c", addresses[1], "-p5202", "-t0", "-u", "-l500", "-b", CROSS_LOAD * mbit * MBIT]
    talker = [*near.prefix, tool("iperf3"), *steady, "--forceflush"]
    network.enter_context(Daemon(talker, environment())).await_log("connected")
    pages = arrivals(mbit, CROSS_LOAD, 2 * WARM_UP + SECONDS, 10, most_segments=200, seed=seed)
    plan = [{"start": at, "control": "reno", "bytes": size} for at, size in pages]
    command = words(*near.prefix, sys.executable, FLOWS, far.pid, addresses[0])
    web = network.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    )
    network.callback(web.kill)
    web.stdin.write(json.dumps(plan).encode())
    web.stdin.close()


def compete(mbit, count, crossed, seed):
    """Returns the Mbit/s of a Reno flow, and of each managed one, on one link."""
    with Network() as network:
        near, far = network.host("reno"), network.host("reno")
        buffer = max(mbit * MBIT / 8 * RTT_MS / 1000, LEAST_BUFFER)
        addresses = network.link(near, far, mbit * MBIT, RTT_MS, buffer, offloads=False)
        address = addresses[1]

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
        if crossed:
            cross_traffic(network, near, far, addresses, mbit, seed)
        start(far, tool("iperf3"), "-s", "--forceflush").await_log("listening")
        start(near, tool("iperf3"), "-c", address, "-t0", "--forceflush").await_log("connected")
        start(near, MANAGED, "send", address, count)
        time.sleep(WARM_UP)
        before, began = all_bytes(), time.monotonic()
        time.sleep(SECONDS)
        after, seconds = all_bytes(), time.monotonic() - began
    return [8 * (new - old) / seconds / MBIT for old, new in zip(before, after, strict=True)]


def tabulate(title, crossed):
    """Returns Reno's Mbit/s and the managed flows', by bottleneck and number of flows."""
    cases = [(mbit, count) for count in (1, 2) for mbit in BOTTLENECKS_MBIT]
    with ThreadPoolExecutor(len(cases)) as pool:
        rounds = [
            [*pool.map(lambda case, seed=seed: compete(*case, crossed, seed), cases)]
            for seed in range(ROUNDS)
        ]
    print(f"\nManaged UDP flows beside one of Reno, {RTT_MS} ms, {title}: Mbit/s")
    print("  Bottleneck    Reno  Managed   Ratio   In each round       Each flow")
    rates = {}
    for (mbit, count), results in zip(cases, zip(*rounds, strict=True), strict=True):
        reno, *flows = (mean(column) for column in zip(*results, strict=True))
        rates[mbit, count] = reno, sum(flows)
        each = " ".join(f"{sum(rest) / first:5.2f}" for first, *rest in results)
        print(
            f"  {mbit:10}{reno:8.2f}{sum(flows):9.2f}{sum(flows) / reno:8.2f}  {each}  ",
            *(f"{one:5.2f}" for one in flows),
        )
    return rates


def congestion_manager(plots):
    """The thesis's experiment is the one that is judged."""
    tabulate("alone on the link", False)
    ratios, panels = {1: [], 2: []}, {}
    for (mbit, count), (reno, managed) in tabulate("with cross traffic", True).items():
        ratios[count].append(managed / reno)
        panel = panels.setdefault(f"{count} managed beside Reno (Mbit/s)", {})
        panel[f"{mbit} Mbit/s"] = {"Reno": reno, "managed": managed}
    charts.bars(panels, plots / "congestion-manager.png")
    reached = [
        verdict(
            f"{name} {min(of):.2f} to {max(of):.2f} of Reno's rate (must be within 25%)",
            all(abs(ratio - 1) <= 0.25 for ratio in of),
        )
        for name, of in (("one flow has", ratios[1]), ("two together have", ratios[2]))
    ]
    return all(reached)
