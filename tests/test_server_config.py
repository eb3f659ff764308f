"""braid-server in the place of globus-gridftp-server: its settings, its modes and its logs."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness.files import sample
from harness.ftp import Control
from harness.programs import ROOT, SERVER, USAGE, run, tool, words
from harness.servers import AS_OURSELVES, Server, braid_server, globus_server, wait_until
from harness.ssh import free_port


@pytest.fixture
def check(site, tmp_path):
    def check(text, *flags, status=0):
        (tmp_path / "conf").write_bytes(text.encode())
        words = [SERVER, "-c", tmp_path / "conf", "--check", *flags]
        return run(*words, env=site.server_env(), status=status)

    return check


def test_every_key_of_globus_is_known(check):
    """Each is taken, or refused by its name; none is unknown."""
    manual = run(tool("globus-gridftp-server"), "-longhelp", env=os.environ).stdout.decode()
    flags = re.findall(r"^ (?:-[\w-]+ )*-([a-z-]{4,}) ", manual, re.MULTILINE)
    keys = {flag.replace("-", "_") for flag in flags}
    assert len(keys) > 80
    migration = (ROOT / "docs/migration.md").read_text()
    for key in keys:
        flag = "-" + key.replace("_", "-")
        assert "unknown option" not in check("", flag, status=None).errors
        assert f"`{key}`" in migration or f"`{flag}`" in migration


@pytest.mark.parametrize(
    "line",
    [
        "acl cas",
        "cas 1",
        "sharing_dn /O=x",
        "sharing_rp R/",
        "remote_nodes a:1",
        "data_node 1",
        "load_dsi_module hpss",
        "pw_file /etc/x",
        "auth_level 0",
    ],
)
def test_what_affects_access_and_is_lacking_stops_the_start(check, line):
    (error,) = check(f"port 0\n{line}\n", status=USAGE).errors.splitlines()
    assert line.split()[0] in error


def test_callouts_are_not_passed_over(check, site, tmp_path):
    (tmp_path / "authz").write_text("globus_mapping liblcas.so lcmaps_callout\n")
    text = f"$GSI_AUTHZ_CONF {tmp_path}/authz\n"
    assert "names callouts" in check(text, status=USAGE).errors
    check(f"{text}cas 0\n")


def test_a_harmless_key_gives_a_warning(check):
    result = check("usage_stats_target a:1\nthreads 4\ndata_node 0\nload_dsi_module file\n")
    assert re.findall(r"warning: (\w+)", result.errors) == ["usage_stats_target", "threads"]
    assert result.stdout == b"The configuration is good.\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nprot 1\n", "line 2: unknown key 'prot'"),
        ("encrypt_data yes\n", "line 1: encrypt_data takes 0 or 1"),
        ("restrict_paths /a, /b\n", "needs double quotes"),
        ('banner "Hello\n', "a quote is not closed"),
        ("port_range 9\n", "LOW,HIGH"),
        ("restrict_paths data\n", "data"),
        ("chroot_path /nonexistent\n", "chroot_path"),
    ],
)
def test_a_mistake_is_named(check, text, cause):
    assert cause in check(text, status=USAGE).errors


def test_the_example_configuration(check, tmp_path):
    check((ROOT / "conf/gridftp.conf").read_text())


def test_a_directory_then_the_file_then_the_flags(site, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/10").write_text(
        "version_tag one\nlogin_msg first\nperms 0600\nallow_anonymous 1\n"
    )
    (tmp_path / "d/20.dpkg-old").write_text("no such key\n")
    (tmp_path / "conf").write_bytes(
        b'\xef\xbb\xbf# ours\r\n\r\n\tLogin_Msg\t"two words"  # why\r\nversion_tag two\r\n'
        + f"$GLOBUS_TCP_PORT_RANGE {(port := free_port())},{port}".encode()
    )
    command = [
        SERVER,
        *AS_OURSELVES,
        "-C",
        tmp_path / "d",
        "-c",
        tmp_path / "conf",
        "-version-tag",
        "three",
    ]
    with Server(command, site.server_env(), "127.0.0.1") as server, Control(server) as control:
        control("USER ftp", 331)
        assert "two words" in control("PASS x", 230)
        assert "three" in control("SITE VERSION")
        assert control.passive_port() == port
        assert control.put(f"STOR {tmp_path}/f", b"x").startswith("226")
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flags", "admitted"),
    [
        (["-allow-from", "10.,127.0.0."], True),
        (["-allow-from", "10."], False),
        (["-allow-from", "127.", "-deny-from", "127.0.0.1"], False),
        (["-connections-disabled"], False),
    ],
)
def test_who_is_admitted(site, flags, admitted):
    with (
        braid_server(site.server_env(), *flags) as server,
        socket.create_connection((server.address, server.port)) as connection,
    ):
        assert connection.recv(3) == (b"220" if admitted else b"421")


def test_a_banner_does_not_disturb_braid(braid, site, tmp_path):
    (tmp_path / "banner").write_text("Welcome\n530 users today\n\nto the site\n")
    source = sample(tmp_path / "source", 3 << 20)
    with braid_server(site.server_env(), "-banner-file", tmp_path / "banner") as server:
        assert braid("cp", "-p3", server.url(source), "-").stdout == source.read_bytes()
        assert b"further streams reach" in braid("doctor", server.url(tmp_path)).stdout


def test_a_data_interface_that_a_nat_has(site):
    with (
        braid_server(site.server_env(), "-aa", "-data-interface", "192.0.2.7") as server,
        Control(server) as control,
    ):
        high, low = re.search(r"\(192,0,2,7,(\d+),(\d+)\)", control.anonymous()("PASV")).groups()
        with control.connect(int(high) * 256 + int(low)):
            control("RETR /dev/null", 150, 226)


def test_under_inetd(braid, guc, site, tmp_path):
    source = sample(tmp_path / "source", 100_000)
    command = words(SERVER, "-c", "/dev/null", *AS_OURSELVES, "-i", "-l", tmp_path / "log")
    with socket.create_server(("127.0.0.1", 0)) as inetd:
        url = f"gsiftp://localhost:{inetd.getsockname()[1]}{source}"
        for client, flags in ((guc, ["-p", "2"]), (braid, ["cp"])):
            with client.start(*flags, url, tmp_path / "copy") as job, inetd.accept()[0] as peer:
                ends = dict.fromkeys(("stdin", "stdout", "stderr"), peer)
                assert (
                    subprocess.run(
                        command, env=site.server_env(), check=False, timeout=60, **ends
                    ).returncode
                    == 0
                )
            assert job.returncode == 0
            assert (tmp_path / "copy").read_bytes() == source.read_bytes()
            (tmp_path / "copy").unlink()


def test_a_directory_that_the_file_names_starts_at_the_base_path(check, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/one").write_text("threads 4\n")
    assert "threads" in check("config_dir more\n", "-config-base-path", tmp_path).errors


def test_in_the_background_with_a_pidfile_and_a_rotated_log(site, tmp_path):
    flags = [
        "-S",
        "-pidfile",
        "pid",
        "-l",
        "log",
        "-d",
        "INFO",
        "-aa",
        "-config-base-path",
        tmp_path,
    ]
    command = [
        SERVER,
        "-c",
        "/dev/null",
        *AS_OURSELVES,
        "-p",
        "0",
        "-hostname",
        "127.0.0.1",
        *flags,
    ]
    said = run(*command, env=site.server_env()).stdout
    pid = int((tmp_path / "pid").read_text())
    try:
        (tmp_path / "log").rename(tmp_path / "log.1")
        os.kill(pid, signal.SIGHUP)
        wait_until((tmp_path / "log").exists)
        run("curl", "-s", f"ftp://127.0.0.1:{int(said.split(b':')[-1])}//dev/null", env=os.environ)
        assert "anonymous logged in" in (tmp_path / "log").read_text()
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not (tmp_path / "pid").exists())


def records(log, count):
    wait_until(lambda: log.exists() and log.read_text().count("\n") >= count)
    lines = log.read_text().splitlines()
    return [dict(re.findall(r"([A-Z.]+)=(.*?)(?= [A-Za-z.]+=|$)", line)) for line in lines]


def test_the_transfer_log_is_globuss(guc, site, tmp_path):
    source, seen = sample(tmp_path / "a source", 70_000), []
    for start in (globus_server, braid_server):
        with start(site.server_env(), "-Z", log := tmp_path / start.__name__) as server:
            guc("-p", "3", server.url(source), tmp_path / "copy")
            seen += records(log, 1)
    theirs, ours = seen
    assert list(ours) == list(theirs)
    for key in ("USER", "FILE", "NBYTES", "STREAMS", "STRIPES", "DEST", "TYPE", "CODE", "TASKID"):
        assert ours[key] == theirs[key]


def test_the_transfer_log_is_true_about_failures(braid, site, tmp_path):
    with braid_server(site.server_env(), "-aa", "-Z", tmp_path / "log") as server:
        with Control(server) as control:
            control.anonymous()("ALLO 10")
            control.put(f"STOR {tmp_path}/short CODE=226", b"123")
            control.passive_port()
            control(f"RETR {tmp_path}/absent", 550)
        braid("cp", sample(tmp_path / "source", 5), server.url(tmp_path / "up"))
        found = [
            (Path(one["FILE"]).name, one["NBYTES"], one["CODE"])
            for one in records(tmp_path / "log", 3)
        ]
    assert found == [(r"short\x20CODE=226", "3", "451"), ("absent", "0", "550"), ("up", "5", "226")]
