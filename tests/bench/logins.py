"""What a login costs the server: memory, and logins a second, beside the Globus server."""

import contextlib
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness.crowd import METRICS, allow_many_descriptors, kib_of, metrics
from harness.files import MIB, sample
from harness.ftp import Control
from harness.pki import Site
from harness.programs import BRAID, Client
from harness.servers import braid_server, globus_server, wait_until

from .measure import verdict

HELD = 50
DRIVERS = 4
SECONDS = 3
ROUNDS = 3
SERVERS = {"braid-server": braid_server, "globus-gridftp-server": globus_server}


def log_in(server, site, delegates=True):
    control = Control(server)
    reply = control.login(site.proxy_file, signer=site.proxy if delegates else None)
    assert reply.startswith("230"), reply
    return control


def kib_of_all(server):
    """Proportional set sizes, so that what the processes share counts once."""
    return sum(kib_of(pid, "Pss") for pid in [server.process.pid, *server.children()])


def memory_of_gridftp(start, site, file):
    """KiB for each login: as it begins, and once it has sent a file."""
    with start(site.server_env()) as server, contextlib.ExitStack() as stack:
        idle = kib_of_all(server)
        controls = [stack.enter_context(log_in(server, site)) for _ in range(HELD)]
        fresh = kib_of_all(server)
        for control in controls:
            control("TYPE I")
            control("DCAU N")
            assert len(control.get(f"RETR {file}")) == MIB
        return (fresh - idle) / HELD, (kib_of_all(server) - idle) / HELD


def memory_of_braid(site, work):
    """KiB for each braid/1 login that has taken in as much, and waits for more."""
    braid = Client([BRAID], site.client_env())
    with braid_server(site.server_env(), *METRICS) as server, contextlib.ExitStack() as stack:
        idle = kib_of_all(server)
        for number in range(HELD):
            command = ["cp", "-", server.url(work / str(number))]
            job = stack.enter_context(braid.start(*command, stdin=subprocess.PIPE))
            job.stdin.write(os.urandom(MIB))
            job.stdin.flush()
        wait_until(lambda: metrics(server)["bytes_total received"] == HELD * MIB)
        wait_until(lambda: len(server.children()) == HELD)
        return (kib_of_all(server) - idle) / HELD


def drive(server, site, delegates, until, count):
    while time.monotonic() < until:
        with log_in(server, site, delegates) as control:
            control("QUIT")
        with count.get_lock():
            count.value += 1


def logins_a_second(server, site, delegates):
    forks = multiprocessing.get_context("fork")
    count, began = forks.Value("i"), time.monotonic()
    arguments = (server, site, delegates, began + SECONDS, count)
    drivers = [forks.Process(target=drive, args=arguments) for _ in range(DRIVERS)]
    for driver in drivers:
        driver.start()
    for driver in drivers:
        driver.join()
        assert driver.exitcode == 0
    return count.value / (time.monotonic() - began)


def rates(site, delegates):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(start(site.server_env())) for start in SERVERS.values()]
        rounds = [[logins_a_second(one, site, delegates) for one in servers] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def logins(_plots):
    allow_many_descriptors()
    with tempfile.TemporaryDirectory(prefix="braid-") as directory:
        work = Path(directory)
        site, file = Site(work / "site"), sample(work / "file", MIB)
        fresh, used = zip(
            *(memory_of_gridftp(start, site, file) for start in SERVERS.values()), strict=True
        )
        rows = {
            "KiB for a GridFTP login": fresh,
            "KiB once it has sent 1 MiB": used,
            "Logins a second, delegating": (delegating := rates(site, True)),
            "Logins a second, not delegating": rates(site, False),
        }
        native = memory_of_braid(site, work)
    print(f"\nLogins\n  {'':36}" + "".join(f"{name:>24}" for name in SERVERS))
    for title, figures in rows.items():
        print(f"  {title:36}" + "".join(f"{figure:24.1f}" for figure in figures))
    print(f"  {'KiB for a braid/1 upload of 1 MiB':36}{native:24.1f}")
    share = max(ours / theirs for ours, theirs in (fresh, used))
    ratio = delegating[0] / delegating[1]
    small = verdict(f"{share:.2f}x the memory (at most 0.5x)", share <= 0.5)
    return verdict(f"{ratio:.1f}x the logins (at least 5x)", ratio >= 5) and small
