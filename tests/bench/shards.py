"""Four shards on four links, against one process on one; and the balance of other trees."""

import collections
import math
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.files import GIB, MIB, roomy_directory
from harness.pki import Site
from harness.programs import BRAID, Client, environment
from harness.routes import events_in
from harness.servers import braid_server
from testbed import MBIT, Network

from .measure import assert_same_tree, remove, verdict
from .rows import make_tree

SHARDS, MUST_REACH, ROUNDS = 4, 3.4, 3
RATE_MBIT, RTT_MS = 50, 10
FILES, MEDIAN, SIGMA = 2000, 8192, 2.2
OTHER_SEEDS = range(1, 21)


def mixed_sizes(seed):
    """Log-normal, so that a hundredth of the files hold about half of the bytes."""
    generator = random.Random(seed)
    return [int(generator.lognormvariate(math.log(MEDIAN), SIGMA)) for _ in range(FILES)]


def time_copy(nodes, source, target, uploads):
    def run_shard(index):
        braid, url = nodes[index]
        ends = [f"{source}/", url(target)] if uploads else [url(f"{source}/"), target]
        braid("cp", "-r", f"--shard={index}/{len(nodes)}", *ends, timeout=600)

    start = time.perf_counter()
    with ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(run_shard, range(len(nodes))))
    seconds = time.perf_counter() - start
    assert_same_tree(source, target)
    remove(target)
    return seconds


def speed_ups(work):
    sizes = mixed_sizes(0)
    source, site = make_tree(work / "source", sizes, 50), Site(work / "site")
    site.ca.issue("far", ["far"]).save(site.host_file)
    print(
        f"\n{FILES:,} files, {sum(sizes) / MIB:.0f} MiB, the largest {max(sizes) / MIB:.0f} MiB; "
        f"each shard on its own link of {RATE_MBIT} Mbit/s and {RTT_MS} ms"
    )
    with Network() as network:
        far, nodes = network.host(), []
        server = braid_server(site.server_env(), address="0.0.0.0", prefix=far.prefix)
        network.enter_context(server)
        for near in (network.host() for _ in range(SHARDS)):
            near.name(network.link(near, far, RATE_MBIT * MBIT, RTT_MS)[1], "far")
            braid = Client([*near.prefix, BRAID], site.client_env())
            nodes.append((braid, lambda path: server.url(path, host="far")))
        for uploads in (False, True):
            rounds = [
                [time_copy(some, source, work / "copy", uploads) for some in (nodes[:1], nodes)]
                for _ in range(ROUNDS)
            ]
            one, all_four = map(statistics.median, zip(*rounds, strict=True))
            way = "Uploading" if uploads else "Downloading"
            print(f"  {way}: one {one:.2f} s, four {all_four:.2f} s, {one / all_four:.2f}x")
            yield one / all_four


def balance(tree, count, nowhere):
    """The fullest shard's bytes over the mean, and the least that any split could reach."""
    braid, shares = Client([BRAID], environment()), collections.defaultdict(dict)
    for index in range(count):
        words = ["-r", "--dry-run", "--json", f"--shard={index}/{count}", tree, nowhere]
        for event in events_in(braid("cp", *words, status=None, timeout=600).stdout):
            if event["event"] == "file" and "source" in event:
                status = os.lstat(event["source"])
                shares[index][status.st_dev, status.st_ino] = status.st_size
    loads = [sum(share.values()) for share in shares.values()]
    largest, mean = max(max(share.values()) for share in shares.values()), sum(loads) / count
    return max(loads) / mean, max(largest / mean, 1)


def show_balances(work):
    print("  The fullest shard's bytes over the mean, and the least that the largest file allows:")
    for count in (SHARDS, 8):
        print("    /usr in {}: {:.3f} ({:.3f})".format(count, *balance("/usr", count, work / "no")))
    results = []
    for seed in OTHER_SEEDS:
        with tempfile.TemporaryDirectory(dir=work) as tree:
            for number, size in enumerate(mixed_sizes(seed)):
                with open(f"{tree}/{seed}-{number}", "wb") as file:
                    file.truncate(size)
            results.append(balance(tree, SHARDS, work / "no"))
    middle, worst = statistics.median_high(results), max(results)
    text = "    {} other seeds in {}: median {:.3f} ({:.3f}), worst {:.3f} ({:.3f})"
    print(text.format(len(results), SHARDS, *middle, *worst))


def shards(_plots):
    with roomy_directory(GIB) as directory:
        ratio = min(speed_ups(Path(directory)))
        show_balances(Path(directory))
    text = f"Four shards are {ratio:.2f}x as fast as one (must reach {MUST_REACH}x)"
    return verdict(text, ratio >= MUST_REACH)
