#!/usr/bin/env python3
"""Plots what 'braid cp --trace FILE' recorded: each stream's rate, window and share."""

import argparse
import csv
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

# The column, its label, what to multiply it by, and whether a path's sum means anything.
PANELS = [
    ("bytes_per_second", "Rate (Mbit/s)", 8 / 1e6, True),
    ("window", "Congestion window (KiB)", 1 / 1024, False),
    ("share", "Share (%)", 100.0, True),
]
COLUMNS = ["seconds", *(panel[0] for panel in PANELS)]
POINTS = 40  # single readings are too erratic to follow
LEAST_STEP_SECONDS = 0.1


@dataclass
class Stream:
    path: str = ""
    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def means(self, column: str, step: float) -> dict[float, float]:
        """By the middle of each step of time."""
        steps = defaultdict(list)
        for seconds, value in zip(self.values["seconds"], self.values[column], strict=True):
            steps[(seconds // step + 0.5) * step].append(value)
        return {middle: fmean(values) for middle, values in steps.items()}


def host_of(address: str) -> str:
    return address.rpartition(":")[0] or address


def read_trace(name: str) -> list[Stream]:
    streams: dict[tuple[str, str], Stream] = defaultdict(Stream)
    with open(name, encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        for row in rows:
            try:
                stream = streams[row["stream"], row["local"]]
                stream.path = f"{host_of(row['local'])} to {host_of(row['remote'])}"
                for column in COLUMNS:
                    stream.values[column].append(float(row[column]))
            except (AttributeError, KeyError, TypeError, ValueError):
                raise ValueError(f"line {rows.line_num} is not as braid writes it") from None
    if not streams:
        raise ValueError("it has no readings; the copy was local, or over in a moment")
    return list(streams.values())


def plot(streams: list[Stream], picture: str) -> None:
    """Each path has a colour, with a thin line for each stream and a thick one for their sum."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 7), layout="constrained")
    panels = figure.subplots(len(PANELS), sharex=True)
    paths = list(dict.fromkeys(stream.path for stream in streams))
    step = max(
        LEAST_STEP_SECONDS, max(one.values["seconds"][-1] for one in streams) / (POINTS - 0.01)
    )
    for panel, (column, label, scale, adds_up) in zip(panels, PANELS, strict=True):
        for number, path in enumerate(paths):
            total: dict[float, float] = defaultdict(float)
            for stream in (one for one in streams if one.path == path):
                means = {at: mean * scale for at, mean in stream.means(column, step).items()}
                panel.plot(list(means), list(means.values()), f"C{number}.-", lw=0.6, ms=1)
                for at, mean in means.items():
                    total[at] += mean
            if adds_up:
                name = path.replace("$", r"\$")
                panel.plot(*zip(*sorted(total.items()), strict=True), f"C{number}.-", label=name)
        panel.set_ylabel(label)
        panel.set_ylim(bottom=0)
        panel.grid(alpha=0.3)
    panels[0].legend()
    panels[-1].set_xlabel("Seconds")
    figure.savefig(picture)


def main() -> None:
    parser = argparse.ArgumentParser(prog="braid-plot", description=__doc__)
    parser.add_argument("trace", help="the file that --trace wrote")
    parser.add_argument("picture", help="the file to make, ending in .png, .svg or .pdf")
    options = parser.parse_args()
    culprit = options.trace
    try:
        streams = read_trace(options.trace)
        culprit = options.picture
        plot(streams, options.picture)
    except ImportError:
        sys.exit("braid-plot: it needs matplotlib; install it with pip, or python3-matplotlib")
    except OSError as error:
        sys.exit(f"braid-plot: {culprit!r}: {error.strerror}")
    except (csv.Error, ValueError) as error:
        sys.exit(f"braid-plot: {culprit!r}: {error}")


if __name__ == "__main__":
    main()
