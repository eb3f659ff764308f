"""Measures braid beside its peers. docs/performance.md has the method."""

import argparse
import os
import sys
from pathlib import Path

from harness.files import GIB, roomy_directory
from harness.programs import BRAID, BUILD, IS_ROOT

from .controls import CONTROLS
from .library import library
from .logins import logins
from .manager import congestion_manager
from .measure import judge, measure, remove
from .million import million
from .outage import outage
from .papers import PAPERS
from .peers import Servers
from .queues import queues
from .rows import FAR, NEAR
from .shards import shards
from .shares import shares
from .survey import survey

MEMORY_LIMIT_MIB = 128
SHARING = (congestion_manager, shares, shards)
EXPERIMENTS = {
    experiment.__name__: experiment
    for experiment in (logins, library, outage, *PAPERS, *CONTROLS, queues, *SHARING)
}


def judge_memory(runners, servers):
    server_mib = servers.stop_ours()
    client_mib = max((one.peak_mib for one in runners if BRAID in one.command), default=0)
    if not server_mib and not client_mib:
        return True
    reached = max(server_mib, client_mib) < MEMORY_LIMIT_MIB
    print(
        f"  Peak memory: braid {client_mib:.0f} MiB, braid-server {server_mib:.0f} MiB "
        f"(limit {MEMORY_LIMIT_MIB}): {'reached' if reached else 'MISSED'}",
        flush=True,
    )
    return reached


def run_rows(makers, servers, rounds):
    source, target = servers.work / "data/source", servers.work / "copy"
    reached = []
    for make in makers:
        if make is million:
            passed, runners = million(servers, source, target)
        else:
            row = make(servers, source, target)
            measure(row, target, servers.site.client_env(), rounds)
            passed, runners = judge(row), row.runners
        reached += [passed, judge_memory(runners, servers)]
        remove(source)
    return reached


def main():
    settings = [([], [*NEAR, million]), *FAR]
    names = [make.__name__ for _, makers in settings for make in makers] + [*EXPERIMENTS, "survey"]
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=list(dict.fromkeys(names)), action="append")
    parser.add_argument("--congestion", help="for the copies' links, in place of the machine's own")
    parser.add_argument("--plots", type=Path, default=BUILD / "plots", help="where pictures go")
    parser.add_argument("--scenes", default="", help="a pattern that narrows the survey")
    parser.add_argument("--jobs", default="", help="another")
    options = parser.parse_args()
    chosen = set(options.only or names)
    if chosen - {make.__name__ for make in settings[0][1]} - {"decisions"} and not IS_ROOT:
        parser.error("links need root; choose other rows with --only")
    reached = []
    with roomy_directory(6 * GIB) as directory:
        (work := Path(directory)).chmod(0o755)
        (work / "data").mkdir()
        print(
            f"Seconds for whole processes, on {os.cpu_count()} cores, with files in {work.parent}"
        )
        for links, all_makers in settings:
            if makers := [make for make in all_makers if make.__name__ in chosen]:
                with Servers(work, links, options.congestion) as servers:
                    reached += run_rows(makers, servers, options.rounds)
    options.plots.mkdir(parents=True, exist_ok=True)
    reached += [run(options.plots) for name, run in EXPERIMENTS.items() if name in chosen]
    if "survey" in chosen:
        reached.append(survey(options.plots, options.rounds, options.scenes, options.jobs))
    return 0 if all(reached) else 1


sys.exit(main())
