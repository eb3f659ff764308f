"""A copy over two paths, of which the login's dies for a while."""

import sys
import tempfile
import time
from pathlib import Path

from harness.programs import BRAID, ROOT, Client, environment, run
from harness.routes import bytes_by, read_trace

from .measure import verdict
from .peers import Servers

CUT, BACK, END = 5, 15, 22
RATE = 200e6 / 8


def record(servers, trace):
    """It is in order, so the living path too stops until the dead one's blocks are sent again."""
    braid = Client([*servers.near, BRAID], servers.site.client_env())
    near, far = servers.hosts
    url = servers.on_all_links.url("/dev/null")
    with braid.start("cp", "--trace", trace, "/dev/zero", url) as job:
        try:
            time.sleep(CUT)
            with near.deaf("link1"), far.deaf("link1"):
                time.sleep(BACK - CUT)
            time.sleep(END - BACK)
        finally:
            job.kill()


def outage(plots):
    with (
        tempfile.TemporaryDirectory() as work,
        Servers(Path(work), [(200, 20), (200, 120)]) as servers,
    ):
        record(servers, trace := Path(work, "trace"))
        run(sys.executable, ROOT / "client/plot.py", trace, plots / "outage.png", env=environment())
        rows, (dying, living) = read_trace(trace), servers.addresses

    def moved(address, start, end):
        before, after = (
            bytes_by("remote", [row for row in rows if float(row["seconds"]) < mark])[address]
            for mark in (start, end)
        )
        return after - before

    idle = BACK - CUT - moved(living, CUT, BACK) / RATE
    tenths = (n / 10 for n in range(1, 10 * (END - BACK)))
    back = next((delay for delay in tenths if moved(dying, BACK, BACK + delay) > 1e6), END)
    print(f"\nTwo paths of 200 Mbit/s, of which the login's is cut for {BACK - CUT} s")
    text = f"The other falls {idle:.1f} s short; the first is at work again after {back} s (5 each)"
    return verdict(text, max(idle, back) <= 5)
