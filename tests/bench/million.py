"""A million files, in one directory and in a deep tree: is time linear, and memory bounded?"""

import os

from .measure import assert_same_tree, remove, show, time_command
from .rows import Cast

COUNTS = (250_000, 1_000_000)
LINEAR_MARGIN = 1.5  # for each file, since the larger tree outgrows the processor's caches


def flat(root, number):
    return root


def deep(root, number):
    """Ten files in each directory of a binary tree, 17 levels down at a million."""
    return os.path.join(root, *bin(number // 10 + 1)[3:])


def grow(root, shape, start, end):
    for number in range(start, end):
        directory = shape(root, number)
        if number % 10 == 0:
            os.makedirs(directory, exist_ok=True)
        with open(f"{directory}/file-{number}", "wb", 0) as file:
            # A page of tmpfs for each would take 8 GiB.
            file.write(b"%d" % number * (number % 8 == 0))


def million(servers, source, target):
    """Returns whether time was linear, and the runners."""
    linear, everyone = True, []
    for shape in (flat, deep):
        seconds = []
        for start, count in zip((0, *COUNTS), COUNTS, strict=False):
            grow(source, shape, start, count)
            runners = Cast(servers, source, target).both_ways()
            for runner in runners:
                time_command(runner, target.with_name("memory"), servers.site.client_env())
                assert_same_tree(source, target)
                remove(target)
            show(f"{count:,} files, {shape.__name__}, once", runners)
            seconds.append(sum(runner.median for runner in runners) / count)
            everyone += runners
        remove(source)
        growth = seconds[1] / seconds[0]
        verdict = "reached" if growth <= LINEAR_MARGIN else "MISSED"
        print(f"  {growth:.2f}x the time for each file (at most {LINEAR_MARGIN}x): {verdict}")
        linear &= growth <= LINEAR_MARGIN
    return linear, everyone
