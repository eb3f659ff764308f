"""Running braid-server as a service: systemd's protocols, reloading, stopping, and reports."""

import base64
import contextlib
import json
import os
import pwd
import re
import signal
import socket
import subprocess
import sys

import pytest

from harness.crowd import METRICS, metrics, metrics_url
from harness.files import MIB, assert_same, sample
from harness.ftp import Control
from harness.programs import ACCOUNT, NETWORK, SERVER, USAGE, run
from harness.servers import AS_OURSELVES, Daemon, Server, braid_server, wait_until

BOTH_PROTOCOLS = pytest.mark.parametrize("protocol", ["auto", "gridftp"])

# What systemd does between its fork and its exec. It prints the port.
ACTIVATE = """
import os, socket, sys
listener = socket.socket(type=getattr(socket, sys.argv[1]))
listener.bind(("127.0.0.1", 0))
if listener.type == socket.SOCK_STREAM:
    listener.listen()
print("bound to", listener.getsockname()[1], flush=True)
os.set_inheritable(os.dup2(listener.detach(), 3), True)
os.environ |= {"LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())}
os.execv(sys.argv[2], sys.argv[2:])
"""


def activated(kind):
    return [sys.executable, "-S", "-c", ACTIVATE, kind, SERVER, "-c", "/dev/null", *AS_OURSELVES]


def test_a_socket_from_systemd(braid, site, tmp_path):
    source = sample(tmp_path / "source", 3 * MIB)
    with Daemon(activated("SOCK_STREAM"), site.server_env()) as server:
        port = server.await_log(r"bound to (\d+)")[1]
        braid("cp", "-p3", f"gsiftp://localhost:{port}{source}", tmp_path / "copy")
        assert f"listening at 127.0.0.1:{port}" in server.log
    assert_same(source, tmp_path / "copy")
    wrong = run(*activated("SOCK_DGRAM"), env=site.server_env(), status=USAGE)
    assert "ListenStream" in wrong.errors


def test_systemd_is_told_of_each_state(site, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name := f"\0{tmp_path}"[:100])
        systemd.settimeout(20)

        def next_besides_the_watchdog():
            while (said := systemd.recv(1000)) == b"WATCHDOG=1":
                pass
            return said.split()[0]

        env = site.server_env(NOTIFY_SOCKET="@" + name[1:], WATCHDOG_USEC=400_000)
        with braid_server(env) as server:
            assert [systemd.recv(1000) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]
            server.process.send_signal(signal.SIGHUP)
            assert next_besides_the_watchdog() == b"RELOADING=1"
            assert next_besides_the_watchdog() == b"READY=1"
            server.process.terminate()
            assert next_besides_the_watchdog() == b"STOPPING=1"
            assert server.process.wait(20) == 0


def test_the_journal_gets_priorities_and_no_times(site):
    script = 'JOURNAL_STREAM=$(stat -Lc %d:%i /dev/stderr) exec "$@"'
    with braid_server(site.server_env(), prefix=["sh", "-c", script, "sh"]) as server:
        with Control(server) as control:
            control("AUTH GSSAPI", 334)
            control("ADAT !", 530)
        server.await_log(r"\n<4>login from \S+ refused")


class Configured(Server):
    def __init__(self, site, conf, text):
        self.conf = conf
        conf.write_text(text)
        command = ["env", "-C", conf.parent, SERVER, "-c", conf.name, *AS_OURSELVES, *METRICS]
        super().__init__(command, site.server_env(), "127.0.0.1")

    def reload(self, text, result):
        before = metrics(self)[f"reloads_total {result}"]
        self.conf.write_text(text)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: metrics(self)[f"reloads_total {result}"] == before + 1)


def test_a_reload_serves_the_next_login_and_spares_the_last(site, tmp_path):
    text = "allow_anonymous 1\nchdir_to /\n"
    with Configured(site, tmp_path / "conf", text) as server, Control(server) as earlier:
        earlier.anonymous()
        server.reload("banner Hello\nlog_single log\nlog_level INFO\nmptcp 0\n", "ok")
        with Control(server) as later:
            later("USER anonymous", 530)
            assert later.login(site.proxy_file).startswith("230")
        assert earlier.get("RETR /dev/null") == b""
        assert "First User logged in" in (tmp_path / "log").read_text()
        server.reload("paths 127.0.0.2\n", "ok")
        assert "change only at a restart" in server.log


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("prot 1", "line 2: unknown key"),
        ("$X509_USER_KEY /nonexistent", "/nonexistent"),
        ("log_json /nonexistent/log", "cannot open the log"),
    ],
)
def test_a_bad_reload_keeps_the_old_settings(site, tmp_path, flaw, cause):
    (tmp_path / "nobody").write_text("")
    with Configured(site, tmp_path / "conf", "log_single log\nlogin_msg Old\n") as server:
        (tmp_path / "log").rename(tmp_path / "log.1")
        server.reload(f"$GRIDMAP {tmp_path}/nobody\n{flaw}\n", "failed")
        assert re.search(f"ERROR kept the old settings: .*{cause}", (tmp_path / "log").read_text())
        with Control(server) as control:
            assert control.login(site.proxy_file).startswith("230-Old")


def test_a_variable_that_is_no_longer_set_goes_back(site, tmp_path):
    (tmp_path / "nobody").write_text("")
    with Configured(site, tmp_path / "conf", f"$GRIDMAP {tmp_path}/nobody\n") as server:
        for code in ("530", "230"):
            with Control(server) as control:
                assert control.login(site.proxy_file).startswith(code)
            server.reload("", "ok")


@contextlib.contextmanager
def held_upload(braid, server, target):
    """An upload that has moved 20 MiB, and ends when its input is closed."""
    command = ["cp", "--retry=0", "-", server.url(target)]
    with braid.start(*command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdin.write(bytes(20 * MIB))
        job.stdin.flush()
        wait_until(lambda: metrics(server)["bytes_total received"] > 16 * MIB)
        yield job


@BOTH_PROTOCOLS
def test_a_stop_waits_for_transfers_and_not_for_idlers(braid, site, tmp_path):
    with (
        braid_server(site.server_env(), "-aa", "-d", "INFO", *METRICS) as server,
        Control(server) as idler,
        Control(server) as stranger,
        held_upload(braid, server, tmp_path / "up") as job,
    ):
        idler.anonymous()
        server.process.terminate()
        server.await_log("stopping")
        assert stranger.lines.read()[:3] in (b"", b"421")
        with pytest.raises(ConnectionRefusedError):
            Control(server)
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(2.5)
        assert job.communicate(b"end", timeout=60)[1] == b""
        assert (job.returncode, server.process.wait(20)) == (0, 0)
        assert idler.lines.read() == b""
    assert (tmp_path / "up").read_bytes() == bytes(20 * MIB) + b"end"


@pytest.mark.parametrize("flags", [["-drain-timeout", "1"], []], ids=["timeout", "second signal"])
def test_a_stop_does_not_wait_for_ever(braid, site, old, flags):
    with (
        braid_server(site.server_env(), "-d", "INFO,WARN", *METRICS, *flags) as server,
        held_upload(braid, server, old) as job,
    ):
        server.process.terminate()
        server.await_log("stopping")
        if not flags:
            server.process.terminate()
        assert server.process.wait(20) == 0
        assert "in the middle of transfers" in server.log
        job.communicate(timeout=60)
        assert job.returncode == NETWORK
    assert old.read_bytes() == b"precious"


def transfers(server, *prefix, status=0):
    flags = ["-c", "/dev/null", "-p", server.port, "-control-interface", server.address]
    return run(*prefix, SERVER, "--transfers", *flags, env={}, status=status)


@BOTH_PROTOCOLS
def test_live_transfers_are_listed(braid, site, tmp_path, protocol):
    (directory := tmp_path / "a\x1b[2J").mkdir()
    with braid_server(site.server_env(), *METRICS) as server:
        assert transfers(server).stdout == b""
        with held_upload(braid, server, directory / "up"):
            heading, line = transfers(server).stdout.decode().splitlines()
            row = dict(zip(heading.split(), line.split(), strict=True))
            assert int(row["PID"]) in server.children()
            assert (row["USER"], row["WAY"]) == (ACCOUNT, "in")
            assert row["PROTOCOL"] == protocol.replace("auto", "braid/1")
            assert 16 * MIB < int(row["BYTES"]) <= 20 * MIB
            assert row["PATH"].startswith(rf"{tmp_path}/a\x1b[2J/")
            assert metrics(server)["transfers"] == 1
        wait_until(lambda: transfers(server).stdout == b"")
    assert "found no server" in transfers(server, status=NETWORK).errors


@pytest.mark.needs_root("ask as another user")
def test_users_see_only_their_own_transfers(site):
    def as_user(name):
        # Only the checkout's place needs the capability.
        caps = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        return ["setpriv", f"--reuid={pwd.getpwnam(name).pw_uid}", *caps]

    with (
        braid_server(site.server_env(), "-aa", "-anonymous-user", "daemon") as server,
        Control(server) as control,
        control.anonymous().connect(),
    ):
        control("RETR /dev/zero", 150)
        assert b" out " in transfers(server, *as_user("daemon")).stdout
        assert transfers(server, *as_user("nobody")).stdout == b""


@BOTH_PROTOCOLS
def test_the_metrics_count_what_happened(braid, site, tmp_path):
    source = sample(tmp_path / "source", 3 * MIB)
    with braid_server(site.server_env(), "-aa", *METRICS) as server:
        braid("cp", source, server.url(tmp_path / "up"))
        for name in ("down", "again"):
            braid("cp", server.url(tmp_path / "up"), tmp_path / name)
        with Control(server) as control:
            control("AUTH GSSAPI", 334)
            control("ADAT !", 530)
            control.anonymous().passive_port()
            control(f"RETR {tmp_path}/absent", 550)
        wait_until(lambda: not server.children())
        counts = metrics(server)
    assert counts["bytes_total received"] == 3 * MIB
    assert 6 * MIB <= counts["bytes_total sent"] < 6.1 * MIB
    assert (counts["files_total received ok"], counts["files_total sent ok"]) == (1, 2)
    assert (counts["files_total sent failed"], counts["logins_total failed"]) == (1, 1)
    assert (counts["logins_total ok"], counts["connections logged_in"]) == (4, 0)


def listening_ports(server):
    sockets = run("ss", "-Hltnp", env=os.environ).stdout.decode().splitlines()
    return [line.split()[3] for line in sockets if f"pid={server.process.pid}," in line]


def test_metrics_are_off_unless_configured_and_then_on_loopback(ours, site):
    assert listening_ports(ours) == [f"127.0.0.1:{ours.port}"]
    with braid_server(site.server_env(), *METRICS) as server, contextlib.ExitStack() as stack:
        host, port = re.match(r"http://(.*):(\d+)", metrics_url(server)).groups()
        assert host == "127.0.0.1"

        def ask(request):
            connection = stack.enter_context(socket.create_connection((host, int(port)), 20))
            connection.sendall(request)
            return connection.makefile("rb")

        assert b" 404 " in ask(b"GET /metricsx HTTP/1.0\r\n\r\n").readline()
        assert b" 405 " in ask(b"POST /metrics HTTP/1.0\r\n\r\n").readline()
        for _ in range(20):
            ask(b"GET /metr")
        assert metrics(server)["crashes_total"] == 0
        wait_until(lambda: len(server.children()) <= 8, seconds=3)


@BOTH_PROTOCOLS
def test_each_transfer_is_a_line_of_json(braid, site, tmp_path, protocol):
    names = [b'"quoted" \x1b\xc3\xa9\\', b"latin-\xe9"]
    with braid_server(site.server_env(), "-aa", "-log-json", log := tmp_path / "log") as server:
        for name in names:
            source = sample(tmp_path / os.fsdecode(name), MIB)
            braid("cp", server.url(source), f"{source}.copy")
        with Control(server) as control:
            control.anonymous()("SITE TASKID job-7")
            control("ALLO 10")
            control.put(f"STOR {tmp_path}/short", b"123")
        wait_until(lambda: not server.children())
    assert re.fullmatch(rb"[ -~\n]*", log.read_bytes())
    first, second, failed = sorted(map(json.loads, log.open()), key=lambda line: line["time"])
    assert first["path"] == f"{tmp_path}/{names[0].decode()}"
    assert second["path_escaped"] == f"{tmp_path}/latin-%E9"
    assert (first["user"], first["subject"], first["bytes"]) == (ACCOUNT, site.user.dn, MIB)
    assert (first["result"], first["protocol"]) == ("ok", protocol.replace("auto", "braid/1"))
    assert (failed["result"], failed["bytes"], failed["task"]) == ("failed", 3, "job-7")
    assert "ended at byte 3" in failed["error"]


def test_no_log_holds_a_secret(braid, guc, site, tmp_path):
    logs = [tmp_path / name for name in ("general", "globus", "json")]
    flags = ["-aa", "-d", "ALL", "-l", logs[0], "-Z", logs[1], "-log-json", logs[2]]
    source = sample(tmp_path / "source", 3 * MIB)
    blob = base64.b64encode(site.proxy_file.read_bytes()).decode()
    with braid_server(site.server_env(), *flags) as server:
        braid("cp", "-p3", server.url(source), tmp_path / "copy")
        braid("cp", server.url(source), server.url(tmp_path / "third"))
        guc("-dcpriv", server.url(source), tmp_path / "copy")
        with Control(server) as control:
            control("USER ftp", 331)
            control("PASS hunter2", 230)
            control("ACCT hunter2", 202)
            control(f"DCSC P {blob}")
            control(f"DCSC P {blob[:-40]}hunter2", 5)
            control(f"DCSCP {blob}", 500)
        wait_until(lambda: not server.children())
    text = "".join(log.read_text() for log in logs)
    assert all(verb in text for verb in ("ADAT", "DCSC", "PASS", "RETR"))
    # A key or a token, in base64 or in hex, is a longer word than anything that belongs there.
    assert not re.search("hunter2|[A-Za-z0-9+]{40}", text)
