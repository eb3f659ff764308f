"""braid-net share, and endless jobs whose rates can be read."""

import contextlib
import json
import subprocess
import threading
import time

from .programs import NET, environment
from .servers import Daemon, wait_until


@contextlib.contextmanager
def share_daemon(name, *allowances, prefix=()):
    with Daemon([*prefix, NET, "share", *allowances], environment(BRAID_SHARE=name)) as daemon:
        daemon.await_log("Sharing at")
        yield daemon


class Endless(contextlib.ExitStack):
    """A copy from /dev/zero to standard output, or to a server's /dev/null."""

    def __init__(self, braid, server, *flags, downloads=False):
        super().__init__()
        zero, null = "/dev/zero", "/dev/null"
        ends = [server.url(zero), null] if downloads else [zero, server.url(null)]
        command = ["cp", "--retry=0", "--json", *flags, *ends]
        self.job = self.enter_context(braid.start(*command, stdout=subprocess.PIPE))
        self.progress = []
        reader = threading.Thread(target=self.read)
        reader.start()
        self.callback(reader.join)
        self.callback(self.job.kill)

    def read(self):
        for line in self.job.stdout:
            if line.endswith(b"\n") and (event := json.loads(line))["event"] == "progress":
                self.progress.append((time.monotonic(), event["bytes"]))

    def next_report(self):
        return next_reports([self])[0]


def next_reports(jobs):
    due = [(job.progress, len(job.progress)) for job in jobs]
    wait_until(lambda: all(len(reports) > count for reports, count in due))
    return [reports[count] for reports, count in due]


def rates(jobs, seconds):
    """Bytes a second of each, over about so long from now."""
    firsts = next_reports(jobs)
    time.sleep(max(seconds - 1, 0))  # a job reports each second
    spans = zip(firsts, next_reports(jobs), strict=True)
    return [(last[1] - first[1]) / (last[0] - first[0]) for first, last in spans]
