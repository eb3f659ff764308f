"""Each interface beside the fastest other tool for the same job, on inputs and links that are not
those of the targets. docs/performance.md has the method."""

import csv
import os
import random
import re
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.files import GIB, MIB, roomy_directory
from harness.programs import run

from . import charts, inputs
from .jobs import UNEVEN, Jobs
from .measure import busy_seconds, remove, reserve_warm_memory, size_of, verdict
from .peers import Servers

ENOUGH_SECONDS = 1.5  # a program that has run for this long in all gets no further turn
PATIENCE = 5  # a peer that takes this many times as long as braid is stopped
LEVEL = 0.95  # ratios from here to 1 are within the noise
TIMED_OUT = 124


@dataclass
class Scene:
    name: str
    make: Callable
    jobs: str  # methods of Jobs
    link: tuple = ()  # as Servers takes it
    congestion: str | None = None
    on_disk: bool = False
    changed: int | None = None  # the target is there already, but for this many files


ALL = "native ssh clear with_globus replacing third_party"
HEADERS = inputs.system_tree("/usr/include/linux", "/usr/include/c++", "/usr/include/openssl")
SCENES = [
    Scene("100 bytes", inputs.file_of(100), f"{ALL} gfal pipes local"),
    Scene("30 MiB", inputs.file_of(30 * MIB), f"{ALL} gfal pipes local"),
    Scene("700 MiB", inputs.file_of(700 * MIB), f"{ALL} gfal pipes local checksum"),
    Scene("8 GiB", inputs.file_of(8 * GIB), "native"),
    Scene("50 of 20 kB", inputs.files_of(50, 20_000, 10), "gfal"),
    Scene("headers", HEADERS, f"{ALL} local"),
    Scene("/usr/share", inputs.system_tree("/usr/share"), "native ssh local"),
    Scene("huge and tiny", inputs.mix(200 * MIB), "native ssh clear replacing local"),
    Scene("600 of 1 MiB", inputs.files_of(600, MIB), "native ssh with_globus local"),
    Scene("sparse image", inputs.sparse_image, "sparse"),
    Scene("100 names", inputs.wide(100), "listing"),
    Scene("100,000 names", inputs.wide(100_000), "listing"),
    Scene("headers, 5 changed", HEADERS, "sync sync_sums sync_with_globus", changed=5),
    Scene("600 of 1 MiB, 5 changed", inputs.files_of(600, MIB), "sync sync_sums", changed=5),
    Scene("700 MiB on disk", inputs.file_of(700 * MIB), "native ssh local", on_disk=True),
    Scene("20 GiB on disk", inputs.file_of(20 * GIB), "native", on_disk=True),
    Scene("headers on disk", HEADERS, "replacing", on_disk=True),
    Scene(
        "/usr/include on disk", inputs.system_tree("/usr/include"), "native ssh local", on_disk=True
    ),
    Scene("600 of 1 MiB on disk", inputs.files_of(600, MIB), "native local", on_disk=True),
    Scene("200 MiB, 5 ms", inputs.file_of(200 * MIB), "native ssh", (1000, 5), "cubic"),
    Scene("100 bytes, 80 ms", inputs.file_of(100), "native ssh", (1000, 80), "cubic"),
    Scene("3 MiB, 80 ms", inputs.file_of(3 * MIB), f"{ALL} pipes", (1000, 80), "cubic"),
    Scene(
        "100 MiB, 80 ms",
        inputs.file_of(100 * MIB),
        "native ssh with_globus pipes",
        (1000, 80),
        "cubic",
    ),
    Scene("headers, 80 ms", HEADERS, "native ssh", (1000, 80), "cubic"),
    Scene(
        "200 of 1 MiB, 20 ms",
        inputs.files_of(200, MIB),
        "native ssh with_globus third_party",
        (1000, 20),
        "bbr",
    ),
    Scene("100 names, 80 ms", inputs.wide(100), "listing", (1000, 80), "bbr"),
    Scene("headers, 5 changed, 80 ms", HEADERS, "sync", (1000, 80), "bbr", changed=5),
    Scene("60 MiB, 200 ms", inputs.file_of(60 * MIB), "native ssh", (1000, 200), "bbr"),
    *(
        Scene(f"{name}, {control}", inputs.file_of(size), "native ssh", link, control)
        for control in ("cubic", "bbr")
        for name, size, link in (
            ("8 MiB, 30 ms, 1% loss", 8 * MIB, (100, 30, {"loss": 0.01})),
            ("40 MiB, 30 ms, 0.1% loss", 40 * MIB, (200, 30, {"loss": 0.001})),
            ("60 MiB, 30 ms, shallow", 60 * MIB, (200, 30, {"buffer": 50_000, "offloads": False})),
        )
    ),
]


def prepare(scene, source, target, size):
    if scene.changed is not None:
        if not target.exists():
            shutil.copytree(source, target)
        run("rsync", "-a", f"{source}/", target, env=os.environ)
        for path in random.Random(5).sample(inputs.files_in(target), scene.changed):
            path.write_bytes(b"out of date")
            os.utime(path, (0, 0))
        return
    remove(target)
    if not scene.on_disk:
        reserve_warm_memory(target.parent, size * 9 // 8)
        return
    run("sync", "-f", source, env=os.environ)
    for path in inputs.files_in(source):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def race(scene, jobs, chosen, rounds):
    """Returns each way's median seconds and processor seconds. A peer that was stopped counts with
    the time that it had."""
    source, target, servers = jobs.source, jobs.target, jobs.servers
    env = servers.site.client_env() | {"GFAL_PYTHONBIN": "/usr/bin/python3"}
    ours = list(dict.fromkeys(job.ours for job in chosen))
    ways = list(dict.fromkeys([*ours, *(way for job in chosen for way in job.peers)]))
    times, size, order = defaultdict(list), size_of(source), random.Random(0)
    for _ in range(rounds):
        for way in ways:
            if sum(seconds for seconds, _ in times[way]) > ENOUGH_SECONDS:
                continue
            rivals = [times[job.ours][0][0] for job in chosen if way in job.peers]
            limit = max(ENOUGH_SECONDS, PATIENCE * max(rivals)) if rivals else 600
            flush = f" && sync -f {target}" * scene.on_disk
            command = [*servers.near, "timeout", limit, "sh", "-c", way.script + flush]
            prepare(scene, source, target, size)
            cpu, start = busy_seconds(), time.perf_counter()
            result = run(*command, env=env, status=None, timeout=limit + 10)
            times[way].append((time.perf_counter() - start, busy_seconds() - cpu))
            if not (rivals and result.returncode == TIMED_OUT):
                assert result.returncode == 0, f"{way.script}: {result.errors}"
                jobs.check(way, result.stdout)
        order.shuffle(ways)
    return {way: [*map(statistics.median, zip(*of, strict=True))] for way, of in times.items()}


def play(scene, pattern, rounds):
    """Returns a row for each job."""
    place = tempfile.TemporaryDirectory(dir="/var/tmp") if scene.on_disk else roomy_directory(GIB)
    with place as directory:
        work = Path(directory)
        with Servers(work, [scene.link] if scene.link else [], scene.congestion) as servers:
            scene.make(work / "source")
            if scene.on_disk:  # or the first program pays for a virtual disk's untouched blocks
                run("cp", "-r", work / "source", work / "copy", env=os.environ, timeout=600)
                run("sync", "-f", work, env=os.environ, timeout=600)
            jobs = Jobs(servers, work / "source", work / "copy")
            made = [job for name in scene.jobs.split() for job in getattr(jobs, name)()]
            chosen = [job for job in made if re.search(pattern, job.name)]
            medians = race(scene, jobs, chosen, rounds)
    for job in chosen:
        peer = min(job.peers, key=medians.get)
        (seconds, cpu), (peer_seconds, peer_cpu) = medians[job.ours], medians[peer]
        figures = {
            "ratio": peer_seconds / seconds,
            "seconds": seconds,
            "cpu": cpu,
            "peer_seconds": peer_seconds,
            "peer_cpu": peer_cpu,
        }
        names = {"scene": scene.name, "job": job.name, "peer": peer.label}
        yield names | {name: round(value, 3) for name, value in figures.items()}


def show(row):
    print(
        "  {ratio:6.2f}x {seconds:7.3f} ({cpu:5.2f}) {peer_seconds:7.3f} ({peer_cpu:5.2f})"
        "  {scene}: {job}; {peer}".format(**row),
        flush=True,
    )


def survey(plots, rounds, scenes, jobs):
    print("\nThe survey: ratio; braid's seconds (processor); the fastest peer's")
    rows = []
    for scene in (one for one in SCENES if re.search(scenes, one.name)):
        for row in play(scene, jobs, rounds):
            show(row)
            rows.append(row)
    rows.sort(key=lambda row: row["ratio"])
    with open(plots / "survey.csv", "w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        table.writeheader()
        table.writerows(rows)
    ratios = defaultdict(list)
    for row in rows:
        ratios[re.sub(", (up|down)$", "", row["job"])].append(row["ratio"])
    charts.spread(ratios, "Times as fast as the fastest peer", plots / "survey.png")
    behind = [row for row in rows if row["ratio"] < LEVEL and UNEVEN not in row["job"]]
    print("\nBehind a peer, the worst first" if behind else "")
    for row in behind:
        show(row)
    return verdict(f"behind in {len(behind)} of {len(rows)} (must be none)", not behind)
