"""Times programs in turn, checks their copies, and judges the ratios."""

import os
import random
import shutil
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness.files import MIB
from harness.programs import run, tool

FLOOR_MARGIN = 1.10


@dataclass
class Runner:
    role: str  # each "braid" is judged, against the best "peer" and "floor"; "extra" is only shown
    label: str
    command: list
    seconds: list = field(default_factory=list)
    cpu_seconds: list = field(default_factory=list)
    own_cpu_seconds: list = field(default_factory=list)  # of the client alone
    peak_mib: float = 0

    @property
    def median(self):
        return statistics.median(self.seconds)


@dataclass
class Row:
    title: str
    source: Path
    must_reach: float
    runners: list
    repeats: int = 1
    keeps_target: bool = False  # the copy is there already


def remove(path):
    run("rm", "-rf", path, env=os.environ, timeout=600)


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


def size_of(path):
    return int(run("du", "-sB1", path, env=os.environ).stdout.split()[0])


def time_command(runner, memory, env):
    cpu, start = busy_seconds(), time.perf_counter()
    run(tool("time"), "-f", "%M %U %S", "-o", memory, *runner.command, env=env, timeout=600)
    runner.seconds.append(time.perf_counter() - start)
    runner.cpu_seconds.append(busy_seconds() - cpu)
    kib, user, system = map(float, memory.read_text().split())
    runner.own_cpu_seconds.append(user + system)
    runner.peak_mib = max(runner.peak_mib, kib / 1024)


def assert_same_tree(source, target):
    run("diff", "-rq", source, target, env=os.environ, timeout=600)


def measure(row, target, env, rounds):
    """The programs take turns, so that a noisy minute hurts all alike. Their order is shuffled,
    since each leaves the memory in its own state for the next. A first round is dropped."""
    order, size = random.Random(0), size_of(row.source)
    remove(target)
    if row.keeps_target:
        shutil.copytree(row.source, target)
    for number in range(1 + rounds * row.repeats):
        for runner in order.sample(row.runners, len(row.runners)):
            if not row.keeps_target:
                remove(target)
                reserve_warm_memory(target.parent, size * 9 // 8)
            time_command(runner, target.with_name("memory"), env)
            assert_same_tree(row.source, target)
            if number == 0:
                runner.seconds, runner.cpu_seconds, runner.own_cpu_seconds = [], [], []
    remove(target)


def verdict(text, reached):
    print(f"  {text}: {'reached' if reached else 'MISSED'}", flush=True)
    return reached


def show(title, runners):
    print(f"\n{title}")
    print(f"  {'':48}{'median':>8}{'least':>8}{'most':>8}{'CPU s':>8}{'own':>6}{'MiB':>6}")
    for one in runners:
        print(
            f"  {one.label:48}{one.median:8.3f}{min(one.seconds):8.3f}{max(one.seconds):8.3f}"
            f"{statistics.mean(one.cpu_seconds):8.2f}"
            f"{statistics.mean(one.own_cpu_seconds):6.2f}{one.peak_mib:6.0f}"
        )


def judge(row):
    """The slower of braid's directions is the one that counts."""
    show(row.title, row.runners)
    medians = {
        role: [one.median for one in row.runners if one.role == role]
        for role in ("braid", "peer", "floor")
    }
    ours = max(medians["braid"])
    ratio = min(medians["peer"]) / ours
    outcome = "reached" if ratio >= row.must_reach else "MISSED"
    summary = f"{ratio:.2f}x the fastest peer (must reach {row.must_reach}x)"
    if medians["floor"]:
        summary += f", {ours / min(medians['floor']):.2f}x the floor's time"
        if outcome == "MISSED" and ours <= FLOOR_MARGIN * min(medians["floor"]):
            outcome = "reached, by being within 10% of the floor"
    print(f"  {summary}: {outcome}", flush=True)
    if len(medians["braid"]) == 2:
        down, up = medians["braid"]
        print(f"  The upload takes {up / down:.2f}x the download's time")
    return outcome != "MISSED"
