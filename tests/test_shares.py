"""braid-net share, a job's side of it, and the server's own rates. tests/bench has the accuracy."""

import collections
import contextlib
import os
import signal
import socket
import struct
import subprocess
import time

import pytest

from harness.crowd import METRICS, metrics
from harness.files import MIB, assert_same, sample
from harness.ftp import Control
from harness.programs import ACCOUNT, BRAID, NET, NETWORK, SERVER, USAGE, Client, environment, run
from harness.servers import braid_server, dsi_server, wait_until
from harness.shares import Endless, rates, share_daemon
from testbed import MBIT, Network

BOTH_PROTOCOLS = pytest.mark.parametrize("protocol", ["auto", "gridftp"])
BOTH_WAYS = pytest.mark.parametrize("downloads", [False, True], ids=["up", "down"])

REPORT, GRANT = struct.Struct("IIQIIII16s"), struct.Struct("QQII")
Report = collections.namedtuple("Report", "version weight rate rtt_us streams hungry held host")
Grant = collections.namedtuple("Grant", "rate path_rate rtt_us streams")


@pytest.fixture
def name(tmp_path):
    return "@" + str(tmp_path)[-80:]


def packet_socket(name):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(20)
    return connection, name.replace("@", "\0")


class FalseJob(contextlib.ExitStack):
    def __init__(self, name, weight=1, host=b"a"):
        super().__init__()
        self.weight, self.host = weight, host
        self.connection, address = packet_socket(name)
        self.enter_context(self.connection).connect(address)

    def report(self, rate, streams=0):
        self.connection.send(
            REPORT.pack(1, self.weight, int(rate), 20_000, streams, 1, 0, self.host)
        )

    def grant(self):
        return Grant(*GRANT.unpack(self.connection.recv(100)))


def last_grants(jobs, rates, periods=12):
    for _ in range(periods):
        for job, rate in zip(jobs, rates, strict=True):
            job.report(rate)
        grants = [job.grant() for job in jobs]
    return [grant.rate for grant in grants]


@pytest.mark.parametrize(
    ("allowances", "held"), [([], 0), (["*=2"], 1), ([f"{ACCOUNT}=9", "*=2"], 0)]
)
def test_the_job_that_is_ahead_of_its_allowed_weight_is_held(name, allowances, held):
    """The second sends four times as much as the first, and asks for nine times."""
    with (
        share_daemon(name, *allowances),
        FalseJob(name) as light,
        FalseJob(name, weight=9) as heavy,
        FalseJob(name, host=b"b") as elsewhere,
    ):
        grants = last_grants([light, heavy, elsewhere], [10e6, 40e6, 90e6])
    assert [bool(grant) for grant in grants] == [held == 0, held == 1, False]


def test_a_new_job_is_told_what_the_host_knows(name):
    with share_daemon(name), FalseJob(name, weight=3) as first:
        first.report(0, streams=12)
        assert first.grant()[:2] == (0, 0)
        last_grants([first], [40e6], periods=15)
        with FalseJob(name) as second:
            second.report(0)
            grant = second.grant()
        assert (grant.rtt_us, grant.streams) == (20_000, 12)
        assert 35e6 < grant.path_rate <= 40e6
        assert grant.rate == pytest.approx(1.125 * grant.path_rate / 4, rel=0.01)
        first.close()
        time.sleep(0.2)
        with FalseJob(name) as lone:
            lone.report(0)
            assert lone.grant()[::3] == (0, 12)


@pytest.mark.parametrize(
    "packets",
    [
        [b"junk"],
        [REPORT.pack(2, 1, 0, 0, 0, 0, 0, b"a")],
        [REPORT.pack(1, 0, 0, 0, 0, 0, 0, b"a")],
        [REPORT.pack(1, 1, 1 << 63, 0, 0, 0, 0, b"a")],
        [REPORT.pack(1, 1, 0, 0, 0, 0, 0, b"a")] * 50,
    ],
    ids=["junk", "version", "weight", "rate", "flood"],
)
def test_a_job_that_breaks_the_rules_is_dropped(name, packets):
    with share_daemon(name), FalseJob(name) as bad, FalseJob(name) as good:
        with contextlib.suppress(ConnectionError):
            for packet in packets:
                bad.connection.send(packet)
            assert len(list(iter(lambda: bad.connection.recv(100), b""))) < 10
        assert last_grants([good], [1e6], periods=2) == [0]


def test_the_daemon_refuses_to_start(tmp_path):
    env = environment(BRAID_SHARE=(path := tmp_path / "s"))
    for operand in ("3", "*=0", "*=1001", "no-such-user=1"):
        run(NET, "share", operand, env=env, status=USAGE)
    for _ in range(2):  # the second finds the first one's file
        with share_daemon(path):
            assert "in use" in run(NET, "share", env=env, status=NETWORK).errors
            assert path.stat().st_mode & 0o666 == 0o666


class FalseDaemon(contextlib.ExitStack):
    def __init__(self, name):
        super().__init__()
        self.listener, address = packet_socket(name)
        self.enter_context(self.listener).bind(address)
        self.listener.listen()

    def serve(self, grant, until):
        """Returns the job's reports, as soon as they satisfy until."""
        reports = []
        job = self.listener.accept()[0]
        while not job.recv(1, socket.MSG_PEEK):  # it only asked whether there is a daemon
            job.close()
            job = self.listener.accept()[0]
        with job:
            job.settimeout(20)
            while not reports or not until(reports):
                assert len(reports) < 600
                reports.append(Report(*REPORT.unpack(job.recv(100))))
                time.sleep(0.1 * (len(reports) > 1))
                job.send(GRANT.pack(*grant))
        return reports


@BOTH_PROTOCOLS
@BOTH_WAYS
def test_the_sender_keeps_to_its_grant_until_the_daemon_dies(braid, site, name, downloads):
    with (
        FalseDaemon(name) as daemon,
        braid_server(site.server_env(BRAID_SHARE=name * downloads)) as server,
        Endless(
            braid.using(BRAID_SHARE=name * (not downloads)),
            server,
            "--job-weight=7",
            "--bwlimit=20M",
            downloads=downloads,
        ) as job,
    ):
        reports = daemon.serve(
            Grant(MIB // 2, 0, 0, 0), lambda so_far: sum(r.held for r in so_far) > 10
        )
        last = reports[-8:]
        assert 0 < sum(report.rate for report in last) / len(last) < MIB
        assert (last[-1].weight, last[-1].hungry) == (7, 1)
        assert last[-1].host == socket.inet_aton("127.0.0.1").ljust(16, b"\0")
        daemon.close()
        wait_until(lambda: rates([job], 1)[0] > 2 * MIB)


def test_the_dsi_keeps_to_its_grant(braid, site, name):
    with (
        FalseDaemon(name) as daemon,
        dsi_server(site.server_env(BRAID_SHARE=name)) as server,
        Endless(
            braid.using(BRAID_SHARE=""), server, "--no-verify", "--bwlimit=20M", downloads=True
        ),
    ):
        reports = daemon.serve(
            Grant(MIB // 2, 0, 0, 0), lambda so_far: sum(r.held for r in so_far) > 30
        )
        assert 0 < sum(report.rate for report in reports[-8:]) / 8 < MIB


def test_a_job_outlasts_a_daemon_that_hangs_and_finds_the_next(braid, ours, name):
    braid = braid.using(BRAID_SHARE=name)
    with share_daemon(name) as first, Endless(braid, ours, "--bwlimit=2M") as job:
        job.next_report()
        first.process.send_signal(signal.SIGSTOP)
        assert rates([job], 1)[0] > 0
        first.kill()
        with FalseDaemon(name) as second:
            reports = second.serve(Grant(0, 0, 0, 0), lambda so_far: len(so_far) == 10)
    assert not reports[-1].hungry  # --bwlimit is its limit, and not the network


def test_a_job_starts_with_the_streams_that_others_needed(braid, ours, name):
    def streams():
        listed = subprocess.check_output(["ss", "-Htnp"], text=True)
        return listed.count(f"pid={job.job.pid},")

    with (
        FalseDaemon(name) as daemon,
        Endless(braid.using(BRAID_SHARE=name), ours, "--bwlimit=4M") as job,
    ):
        daemon.serve(Grant(0, 0, 0, 5), lambda _: streams() == 5)


def test_a_weight_that_nobody_heeds_is_pointed_out(braid, ours, old, name):
    copy = ["cp", "--job-weight=3", old, ours.url(old.with_name("copy"))]
    assert "braid-net share" in braid.using(BRAID_SHARE=name)(*copy).errors
    with share_daemon(name):
        assert braid.using(BRAID_SHARE=name)(*copy).errors == ""
    braid.fails(USAGE, "cp", "--job-weight=0", old, old)


@pytest.mark.once
@pytest.mark.needs_root("make network namespaces")
def test_weights_and_not_streams_split_a_link(own_site):
    """Under the usual name, which is one for each network namespace."""
    with Network() as network:
        near, far = network.host("cubic"), network.host("cubic")
        address = network.link(near, far, 40 * MBIT, 20)[1]
        own_site.ca.issue("far", ["there-1"]).save(own_site.host_file)
        usual = ["env", "-u", "BRAID_SHARE", *near.prefix]
        network.enter_context(share_daemon("", prefix=usual))
        server = network.enter_context(
            braid_server(own_site.server_env(), address=address, prefix=far.prefix)
        )
        server.url = lambda path, url=server.url: url(path, host="there-1")
        braid = Client([*usual, BRAID], own_site.client_env())
        flags = [["--job-weight=3", "-p2"], ["-p16"]]
        jobs = [network.enter_context(Endless(braid, server, *own)) for own in flags]
        wait_until(lambda: (both := rates(jobs, 2))[0] > 2 * both[1] > 0, seconds=40)


@BOTH_PROTOCOLS
@pytest.mark.parametrize(
    "flags", [["-total-rate", "4M"], ["-user-rates", f"x=1,{ACCOUNT}=4M,*=1G"]]
)
def test_logins_together_keep_to_the_servers_rate(braid, site, tmp_path, flags):
    source = sample(tmp_path / "source", 2 * MIB)
    with braid_server(site.server_env(), *flags) as server:
        began = time.monotonic()
        ends = [(source, server.url(tmp_path / f"up{n}")) for n in range(2)]
        ends += [(server.url(source), tmp_path / f"down{n}") for n in range(2)]
        jobs, took = [braid.start("cp", *pair) for pair in ends], []
        for job in jobs:
            assert job.wait(60) == 0
            took.append(time.monotonic() - began)
    assert min(took[1], took[3]) > 0.9
    for copy in ("up0", "up1", "down0", "down1"):
        assert_same(source, tmp_path / copy)


@pytest.mark.needs_root("change user")
@BOTH_WAYS
def test_users_split_the_total_by_weight(braid, own_site, tmp_path, downloads):
    """The lighter user has three logins, and the heavier one."""
    other = own_site.ca.issue("Second User")
    own_site.gridmap.write_text(f'"{own_site.user.dn}" root\n"{other.dn}" daemon\n')
    light = braid.using(**own_site.client_env())
    heavy = light.using(X509_USER_PROXY=other.proxy().save(tmp_path / "proxy"))
    flags = ["-allow-disabled-login", "-total-rate", "4M", "-user-weights", "daemon=3"]
    with braid_server(own_site.server_env(), *flags) as server, contextlib.ExitStack() as stack:
        jobs = [
            stack.enter_context(Endless(client, server, downloads=downloads))
            for client in (heavy, light, light, light)
        ]

        def split_as_told():
            first, *others = rates(jobs, 1.5)
            return 2.4 * sum(others) < first < 3.6 * sum(others) and first < 3.3 * MIB

        wait_until(split_as_told, seconds=40)
        jobs.pop(0).close()
        wait_until(lambda: 3 * MIB < sum(rates(jobs, 1)) < 4.4 * MIB, seconds=40)


def test_a_reload_changes_the_rate_of_logins_that_are_under_way(site, tmp_path):
    (conf := tmp_path / "conf").write_text("total_rate 1\n")
    with (
        braid_server(site.server_env(), "-aa", "-c", conf, *METRICS) as server,
        Control(server) as control,
        control.anonymous().connect() as data,
    ):
        control(f"RETR {sample(tmp_path / 'source', 4 * MIB)}", 150)
        wait_until(lambda: metrics(server)["bytes_total sent"] > 0)
        assert metrics(server)["bytes_total sent"] < MIB
        conf.write_text("")
        os.kill(server.process.pid, signal.SIGHUP)
        assert len(data.makefile("rb").read()) == 4 * MIB


@pytest.mark.parametrize(
    "flags",
    [
        ["-total-rate", "fast"],
        ["-user-rates", "alice"],
        ["-user-rates", "alice = 1G"],
        ["-user-weights", "alice=0"],
        ["-total-rate", "1G", "-i"],
    ],
)
def test_a_rate_that_cannot_be_kept_stops_the_start(site, flags):
    errors = run(
        SERVER, "-c", "/dev/null", "--check", *flags, env=site.server_env(), status=USAGE
    ).errors
    assert flags[0][1:] in errors.replace("_", "-")
