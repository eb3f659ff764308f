#!/usr/bin/python3
"""Plots what 'braid cp --trace FILE' recorded: each stream's rate, window and share."""

import argparse
import csv
import sys
from collections import defaultdict
from dataclasses import dataclass, field

# The column, its label, and what to multiply it by.
PANELS = [
    ("bytes_per_second", "Rate (Mbit/s)", 8 / 1e6),
    ("window", "Congestion window (KiB)", 1 / 1024),
    ("share", "Share (%)", 100.0),
]
COLUMNS = ["seconds", *(column for column, _, _ in PANELS)]


@dataclass
class Stream:
    path: str = ""
    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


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
    """The streams of one path have one colour."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 7), layout="constrained")
    panels = figure.subplots(len(PANELS), sharex=True)
    paths = list(dict.fromkeys(stream.path for stream in streams))
    for panel, (column, label, scale) in zip(panels, PANELS, strict=True):
        lines = {}
        for stream in streams:
            (lines[stream.path.replace("$", r"\$")],) = panel.plot(
                stream.values["seconds"],
                [value * scale for value in stream.values[column]],
                color=f"C{paths.index(stream.path)}",
                linewidth=0.8,
                marker="." if len(stream.values[column]) == 1 else "",
            )
        panel.set_ylabel(label)
        panel.set_ylim(bottom=0)
        panel.grid(alpha=0.3)
    panels[0].legend(lines.values(), lines.keys(), loc="upper right")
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
        sys.exit("braid-plot: it needs matplotlib; on Debian, install python3-matplotlib")
    except OSError as error:
        sys.exit(f"braid-plot: {culprit!r}: {error.strerror}")
    except (csv.Error, ValueError) as error:
        sys.exit(f"braid-plot: {culprit!r}: {error}")


if __name__ == "__main__":
    main()
