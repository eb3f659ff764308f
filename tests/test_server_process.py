"""What a connection's process is and may do, before login and after it."""

import contextlib
import os
import pwd
import re
import socket
import struct
import tempfile
from pathlib import Path

import pytest

from harness.ftp import Control
from harness.programs import BRAID, SERVER, Client
from harness.servers import Server, braid_server, wait_until

CAPABILITIES = 1 << 6 | 1 << 7 | 1 << 18  # setgid, setuid, sys_chroot


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def plain_server(site, *flags):
    """Without the flags that let the other tests log in as root."""
    return Server([SERVER, *flags], site.server_env(), "127.0.0.1")


@pytest.mark.needs_root("change user")
def test_a_login_becomes_the_mapped_user(own_site):
    account = pwd.getpwnam("daemon")
    own_site.map(own_site.user, account="daemon")
    own_site.gridmap.chmod(0o600)
    with plain_server(own_site, "-allow-disabled-login") as server, Control(server) as control:
        control("NOOP")
        (child,) = server.children()
        before = status_of(child)
        assert before["Uid"] == ["65534"] * 4
        assert int(before["CapPrm"][0], 16) == CAPABILITIES
        assert (before["Seccomp"], before["NoNewPrivs"]) == (["2"], ["1"])

        assert control.login(own_site.proxy_file).startswith("230")
        assert "Permission denied" in control(f"CKSM MD5 0 -1 {own_site.host_file}", 550)
        for thread in os.listdir(f"/proc/{child}/task"):
            after = status_of(thread)
            assert after["Uid"] == [str(account.pw_uid)] * 4
            assert after["Groups"] == [str(account.pw_gid)]
            assert int(after["CapPrm"][0], 16) == 0
        assert os.stat(f"/proc/{child}/mem").st_uid == 0  # not dumpable
        assert status_of(server.process.pid)["Threads"] == ["1"]

        with tempfile.TemporaryDirectory(prefix="braid-") as drop:
            os.chown(drop, account.pw_uid, account.pw_gid)
            Client([BRAID], own_site.client_env())("cp", "-", server.url(f"{drop}/f"), input=b"x")
            assert os.stat(f"{drop}/f").st_uid == account.pw_uid


@pytest.mark.needs_root("change user")
@pytest.mark.parametrize(
    ("account", "cause"),
    [("root", "-allow-root"), ("daemon", "is disabled"), ("no-such-user", "has no account")],
)
def test_accounts_that_may_not_log_in(own_site, account, cause):
    own_site.map(own_site.user, account=account)
    with plain_server(own_site) as server, Control(server) as control:
        assert re.match(f"530 .*{cause}", control.login(own_site.proxy_file))


@pytest.mark.needs_root("change user")
def test_anonymous_logins_are_nobody(own_site):
    with plain_server(own_site, "-aa") as server, Control(server) as control:
        assert control.anonymous()("SITE WHOAMI") == "200 nobody"


def test_nothing_is_served_before_login(site):
    with braid_server(site.server_env()) as server, Control(server) as control:
        control("USER anonymous", 530)
        control("PASS x", 503)
        for command in ("SIZE /etc/passwd", "PASV", "MLST /", "SITE CHMOD 0 /f"):
            control(command, 530)
        control("AUTH TLS", 504)
        control("ADAT AAAA", 503)
        assert control.authenticate(site.proxy_file).startswith("235")
        control("SIZE /etc/passwd", 530)


def test_a_command_slipped_in_after_authentication_is_refused(gsi, tmp_path):
    gsi.socket.sendall(f"MKD {tmp_path}/clear\r\n".encode())
    gsi.expect(533)
    assert not (tmp_path / "clear").exists()


@pytest.mark.parametrize("token", ["!!!!", "AAAA" * 50, "FgMBAAQBAAAA"])
def test_a_bad_token_is_refused(ours, token):
    with Control(ours) as control:
        control("AUTH GSSAPI", 334)
        control(f"ADAT {token}", 530)


def holds(pid, secrets):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start < 1 << 27:  # not ASan's shadow
                with contextlib.suppress(OSError):
                    contents = os.pread(memory.fileno(), end - start, start)
                    if any(secret in contents for secret in secrets):
                        return True
    return False


@pytest.mark.needs_root("read another process's memory")
def test_no_copy_of_the_host_key_outlives_login(site):
    numbers = site.host.key.private_numbers()
    secrets = [
        number.to_bytes(256, order).strip(b"\0")[32:64]
        for number in (numbers.p, numbers.q, numbers.d, numbers.dmp1, numbers.dmq1)
        for order in ("big", "little")
    ] + site.host.key_pem().splitlines()[8:-2]
    with braid_server(site.server_env()) as server, Control(server) as control:
        control("NOOP")
        (child,) = server.children()
        assert holds(child, secrets)
        assert control.login(site.proxy_file, signer=site.proxy).startswith("230")
        assert not holds(child, secrets)
        assert not holds(server.process.pid, secrets)


def test_health_checks_leave_nothing_behind(site):
    with braid_server(site.server_env()) as server:
        descriptors = f"/proc/{server.process.pid}/fd"
        idle = len(os.listdir(descriptors))
        for _ in range(200):
            with socket.create_connection((server.address, server.port)) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        Control(server).close()
        wait_until(lambda: not server.children() and len(os.listdir(descriptors)) == idle)
