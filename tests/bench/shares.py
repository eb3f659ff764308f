"""Jobs that split one link under braid-net share."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from harness.programs import BRAID, Client
from harness.servers import braid_server
from harness.shares import Endless, rates, share_daemon

from .measure import verdict
from .peers import Servers

MBITS, RTT_MS = 200, 20
# Of each packet of 1500 bytes, 1448 are TCP's payload.
PAYLOAD = MBITS * 1e6 / 8 * 1448 / 1500
SETTLE, SECONDS = 4, 10


def split(congestion, jobs, downloads=False, shared=True):
    """Each job is its flags. Returns their parts of the link."""
    with (
        tempfile.TemporaryDirectory() as work,
        Servers(Path(work), [(MBITS, RTT_MS)], congestion) as servers,
        contextlib.ExitStack() as stack,
    ):
        name, site = os.path.join(work, "share"), servers.site
        if shared:
            stack.enter_context(share_daemon(name))
        server = servers.start(braid_server, prefix=["env", f"BRAID_SHARE={name}"])
        braid = Client([*servers.near, BRAID], site.client_env(BRAID_SHARE=name))
        running = [
            stack.enter_context(Endless(braid, server, *flags, downloads=downloads))
            for flags in jobs
        ]
        time.sleep(SETTLE)
        return [rate / PAYLOAD for rate in rates(running, SECONDS)]


def pair(heavy, light):
    return [["--job-weight=3", f"-p{heavy}"], ["--job-weight=1", f"-p{light}"]]


def shares(_plots):
    print(f"\nJobs of weights 3 and 1 on a link of {MBITS} Mbit/s and {RTT_MS} ms")
    reached = []
    for congestion in ("cubic", "bbr"):
        first, second = split(congestion, pair(2, 16), shared=False)
        print(f"  {congestion}, 2 and 16 streams, with no daemon: {first / second:.2f} to 1")
        for streams, downloads in (((2, 16), False), ((16, 2), False), ((2, 16), True)):
            first, second = split(congestion, pair(*streams), downloads)
            text = (
                f"{congestion}, {streams[0]} and {streams[1]} streams, "
                f"{'down' if downloads else 'up'}: {first / second:.2f} to 1 (2.7 to 3.3), "
                f"{first + second:.0%} of the link (90%)"
            )
            reached.append(verdict(text, 2.7 <= first / second <= 3.3 and first + second >= 0.9))
        slow, other = split(congestion, [["--job-weight=3", "--bwlimit=2M"], ["-p4"]])
        text = f"{congestion}, the heavier held to 2 MiB/s: {slow + other:.0%} of the link (90%)"
        reached.append(verdict(text, slow + other >= 0.9))
        (alone,), (lone,) = (split(congestion, [[]], shared=shared) for shared in (False, True))
        text = f"{congestion}, a lone job: {lone:.1%} of the link, and {alone:.1%} with no daemon"
        reached.append(verdict(text, lone >= 0.98 * alone))
    return all(reached)
