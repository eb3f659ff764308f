"""Many connections to one server, and what it uses for them."""

import contextlib
import os
import re
import resource
import socket
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

METRICS = ["-metrics-address", "0"]


def metrics_url(server):
    return server.await_log(r"Metrics at (\S+)")[1]


def metrics(server):
    """By name without 'braid_', followed by the labels' values: 'logins_total ok'."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(metrics_url(server), timeout=20) as answer:
        families = list(text_string_to_metric_families(answer.read().decode()))
    assert all(family.documentation and family.type != "unknown" for family in families)
    return {
        " ".join([sample.name.removeprefix("braid_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def allow_many_descriptors():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextlib.contextmanager
def loiterers(server, count, *openings, source=None):
    """Connections that each send one of the openings, in turn, and then nothing."""
    allow_many_descriptors()
    with contextlib.ExitStack() as stack:
        connections = []
        for number in range(count):
            connection = socket.create_connection(
                (server.address, server.port), 60, (source, 0) if source else None
            )
            connections.append(stack.enter_context(connection))
            connection.sendall(openings[number % len(openings)])
        yield connections


def kib_of(pid, field):
    """Such as Pss, which divides each shared page among its processes, or Anonymous."""
    return int(
        re.search(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]
    )


def holdings(server):
    """The listener's children, descriptors and mappings."""
    process = Path(f"/proc/{server.process.pid}")
    mappings = len((process / "maps").read_text().splitlines())
    return len(server.children()), len(os.listdir(process / "fd")), mappings
