"""One way for a copy to go: a direction, and what is at the far end."""

import collections
import csv
import json

import pytest

SERVERS = ["braid", "ssh", "gridftp", "theirs"]
ROUTES = [f"{way}-{server}" for server in SERVERS for way in ("up", "down")] + ["local"]
FAITHFUL = [name for name in ROUTES if not name.endswith(("gridftp", "theirs"))]
OVER_FTP = [name for name in ROUTES if name not in FAITHFUL]

BOTH_PROTOCOLS = pytest.mark.parametrize("protocol", ["auto", "gridftp"])


class Route:
    """Runs braid on local paths, making one side remote. Options are written --name=value."""

    def __init__(self, route, client, url, *flags):
        self.route, self.client, self.url, self.flags = route, client, url, flags
        self.faithful = route in FAITHFUL

    def words(self, arguments, command):
        *sources, target = (word for word in arguments if not str(word).startswith("-"))
        flags = [word for word in arguments if str(word).startswith("-")]
        up = self.route.startswith("up")
        ends = [*sources, self.url(target)] if up else [*map(self.url, sources), target]
        return [command, *self.flags, *flags, *ends]

    def __call__(self, *arguments, client=None, command="cp", **options):
        return (client or self.client)(*self.words(arguments, command), **options)

    def start(self, *arguments, **options):
        return self.client.start(*self.words(arguments, "cp"), **options)

    def sync(self, *arguments, **options):
        return self(*arguments, command="sync", **options)

    def events(self, *arguments, **options):
        return events_in(self("--json", *arguments, **options).stdout)

    def summary(self, *arguments, **options):
        return self.events(*arguments, **options)[-1]


def events_in(output):
    return [json.loads(line) for line in output.splitlines()]


def read_trace(path):
    """The lines that are whole so far."""
    return list(csv.DictReader(path.read_text().split("\n")[:-1])) if path.exists() else []


def bytes_by(column, rows):
    """What the streams of a trace have moved, summed by a column, less any port."""
    totals = collections.Counter()
    for row in {row["stream"]: row for row in rows}.values():
        totals[row[column].partition(":")[0]] += int(row["bytes"])
    return totals
