"""Measures braid beside its peers on loopback. docs/performance.md has the method."""

import argparse
import contextlib
import os
import random
import signal
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness.files import GIB, MIB, assert_same, roomy_directory, sample
from harness.pki import Site
from harness.programs import BRAID, BUILD, run, tool
from harness.servers import braid_server, globus_server, wait_until

from .peers import sshd, xrootd

MEMORY_LIMIT_MIB = 128
FLOOR_MARGIN = 1.10


@dataclass
class Runner:
    role: str  # "braid" is judged, against each "peer" and "floor"; "extra" is only shown
    label: str
    command: list
    seconds: list = field(default_factory=list)
    cpu_seconds: list = field(default_factory=list)
    peak_mib: float = 0

    @property
    def median(self):
        return statistics.median(self.seconds)


@dataclass
class Row:
    name: str
    title: str
    source: Path
    must_reach: float
    runners: list
    repeats: int = 1


def reserve_warm_memory(directory, size):
    """Keeps the memory that a copy will land in from going back to a hypervisor.

    A virtual machine may hand its host every free block of 2 MiB, and then pays a second or more
    to touch 2 GiB again, in whichever run that hits. A page kept in each MiB leaves none.
    """
    with open(directory / "pool", "wb", 0) as pool, open(directory / "pins", "wb", 0) as pins:
        for _ in range(size // MIB):
            pool.write(bytes(MIB))
            pins.write(bytes(4096))
    (directory / "pool").unlink()


def busy_seconds():
    """Processor time of the whole machine, so that both ends and the kernel count."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def time_once(runner, source, target, env):
    memory = target.with_name("memory")
    target.unlink(missing_ok=True)
    reserve_warm_memory(target.parent, source.stat().st_size * 9 // 8)
    cpu, start = busy_seconds(), time.perf_counter()
    run(tool("time"), "-f", "%M", "-o", memory, *runner.command, env=env)
    runner.seconds.append(time.perf_counter() - start)
    runner.cpu_seconds.append(busy_seconds() - cpu)
    runner.peak_mib = max(runner.peak_mib, int(memory.read_text()) / 1024)
    assert_same(source, target)


def measure(row, target, env, rounds):
    """The programs take turns, so that a noisy minute hurts all alike. Their order is shuffled,
    since each leaves the memory in its own state for the next. A first round is dropped."""
    order = random.Random(0)
    for number in range(1 + rounds * row.repeats):
        for runner in order.sample(row.runners, len(row.runners)):
            time_once(runner, row.source, target, env)
            if number == 0:
                runner.seconds, runner.cpu_seconds = [], []


def judge(row):
    print(f"\n{row.title}")
    print(f"  {'':48}{'median':>8}{'least':>8}{'most':>8}{'CPU s':>8}{'MiB':>6}")
    for one in row.runners:
        print(
            f"  {one.label:48}{one.median:8.3f}{min(one.seconds):8.3f}{max(one.seconds):8.3f}"
            f"{statistics.mean(one.cpu_seconds):8.2f}{one.peak_mib:6.0f}"
        )
    best = {
        role: min((one.median for one in row.runners if one.role == role), default=None)
        for role in ("braid", "peer", "floor")
    }
    ratio = best["peer"] / best["braid"]
    verdict = "reached" if ratio >= row.must_reach else "MISSED"
    summary = f"{ratio:.2f}x the fastest peer (must reach {row.must_reach}x)"
    if best["floor"]:
        summary += f", {best['braid'] / best['floor']:.2f}x the floor's time"
        if verdict == "MISSED" and best["braid"] <= FLOOR_MARGIN * best["floor"]:
            verdict = "reached, by being within 10% of the floor"
    print(f"  {summary}: {verdict}", flush=True)
    return verdict != "MISSED"


def make_rows(big, small, target, site, ours, theirs, ssh, xroot):
    guc = tool("globus-url-copy")

    def braid(role, *flags, upload=False):
        ends = [big, ours.url(target)] if upload else [ours.url(big), target]
        label = " ".join(["braid cp", *flags]) + (", uploading" if upload else "")
        return Runner(role, label, [BRAID, "cp", *flags, *ends])

    def globus(*flags):
        label = " ".join(["globus-url-copy", *flags])
        return Runner("peer", label, [guc, *flags, theirs.url(big), target])

    def floors(kind, label):
        program = BUILD / "tests/floor"
        return [
            Runner(
                "floor", f"floor: {label} x {n}", [program, kind, n, big, target, site.host_file]
            )
            for n in (1, 2)
        ]

    rsync = ["rsync", "-e", ssh, f"127.0.0.1:{big}", target]
    bare = ("--clear", "--no-verify")
    encrypted = [
        braid("braid"),
        braid("extra", upload=True),
        Runner("peer", "rsync over ssh (AES-128-GCM)", rsync),
        globus("-dcpriv", "-verify-checksum"),
        *floors("tls", "bare OpenSSL and CRC-64"),
    ]
    clear = [
        braid("braid", *bare),
        braid("extra", *bare, upload=True),
        globus("-p", "2"),
        Runner("peer", "xrdcp", ["xrdcp", "-s", f"{xroot}{big}", target]),
        *floors("clear", "sendfile and splice"),
    ]
    login = [
        Runner("braid", "from braid-server", [guc, ours.url(small), target]),
        Runner("peer", "from the Globus server", [guc, theirs.url(small), target]),
        Runner("extra", "braid cp, from braid-server", [BRAID, "cp", ours.url(small), target]),
    ]
    return [
        Row("encrypted", "2 GiB, encrypted and verified", big, 2.5, encrypted),
        Row("clear", "2 GiB, clear and unverified", big, 1.8, clear, repeats=2),
        Row("login", "1 kB, fetched by globus-url-copy", small, 3, login, repeats=8),
    ]


def judge_memory(rows, server, report):
    """A process's peak, as its parent learns it, covers the children that it has reaped."""
    (listener,) = server.children()
    wait_until(lambda: not Path(f"/proc/{listener}/task/{listener}/children").read_text())
    os.kill(listener, signal.SIGTERM)
    server.process.wait()
    server_mib = int(report.read_text()) / 1024
    ours = [one for row in rows for one in row.runners if one.command[0] == BRAID]
    client_mib = max(one.peak_mib for one in ours)
    reached = max(server_mib, client_mib) < MEMORY_LIMIT_MIB
    print(
        f"\nPeak memory: braid {client_mib:.0f} MiB, braid-server {server_mib:.0f} MiB "
        f"(limit {MEMORY_LIMIT_MIB}): {'reached' if reached else 'MISSED'}"
    )
    return reached


def main():
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=["encrypted", "clear", "login"], action="append")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(roomy_directory(5 * GIB)))
        work.chmod(0o755)
        (data := work / "data").mkdir()
        site = Site(work / "site")
        report, target = work / "server-memory", work / "copy"
        timed = [tool("time"), "-f", "%M", "-o", report]
        ours = stack.enter_context(braid_server(site.server_env(), prefix=timed))
        rows = make_rows(
            sample(data / "big", 2 * GIB),
            sample(data / "small", 1000),
            target,
            site,
            ours,
            stack.enter_context(globus_server(site.server_env())),
            stack.enter_context(sshd(work)),
            stack.enter_context(xrootd(work, data)),
        )
        rows = [row for row in rows if row.name in (options.only or [row.name])]
        print(
            f"Seconds for whole processes, on {os.cpu_count()} cores, with files in {work.parent}"
        )
        reached = []
        for row in rows:
            measure(row, target, site.client_env(), options.rounds)
            reached.append(judge(row))
        reached.append(judge_memory(rows, ours, report))
    return 0 if all(reached) else 1


sys.exit(main())
