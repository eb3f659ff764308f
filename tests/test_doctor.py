"""braid doctor, and the summary's word on what limited a job."""

import socket
import subprocess
import time

import pytest

from harness import pki
from harness.files import MIB, sample
from harness.programs import CREDENTIALS, FILES, NETWORK, USAGE
from harness.routes import Route, events_in
from harness.servers import braid_server


def checks(result):
    return {event["topic"]: event for event in events_in(result.stdout) if "topic" in event}


def test_a_healthy_site(braid, either, ours, protocol, tmp_path):
    found = checks(braid("doctor", "--json", either.url(tmp_path)))
    if either is ours and protocol == "auto":
        assert "Mbit/s, round trip " in found.pop("network")["result"]
    assert list(found) == ["credentials", "login", "clock", "path", "ports", "sockets"]
    assert "advice" not in found["ports"]


def test_over_ssh(braid, ssh, tmp_path):
    output = braid("doctor", "-e", ssh.command, ssh.url(tmp_path)).stdout.decode()
    assert "ok     ports        further streams reach 127.0.0.1:" in output
    assert "credentials" not in output


def test_each_fault_has_its_fix(braid, ours, site, tmp_path):
    expired = site.user.proxy(lifetime=-pki.HOUR).save(tmp_path / "expired.pem")
    error = braid.using(X509_USER_PROXY=expired).fails(CREDENTIALS, "doctor", ours.url("/"))
    assert "credentials: " in error
    assert "braid cred proxy" in error
    assert "path: " in braid.fails(FILES, "doctor", ours.url("/nonexistent"))
    assert "URL of a server" in braid.fails(USAGE, "doctor", tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"gsiftp://localhost:{closed.getsockname()[1]}/"
        assert "login: cannot connect" in braid.fails(NETWORK, "doctor", url)
    with braid_server(site.server_env(), "-connections-max", "1") as server:
        ports = checks(braid("doctor", "--json", server.url("/")))["ports"]
    assert "Too many connections" in ports["result"]
    assert "-connections-max" in ports["advice"]


def test_a_clock_that_is_off(braid, site):
    env = site.server_env() | {
        "LD_PRELOAD": "/usr/$LIB/faketime/libfaketimeMT.so.1",
        "FAKETIME": "+200",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    with braid_server(env) as server:
        error = braid.fails(CREDENTIALS, "doctor", server.url("/"))
        server.process.terminate()  # so that the library removes its shared memory
        server.process.wait()
    assert "s ahead of this host's; set both by NTP" in error


@pytest.mark.parametrize("slow", ["source disk", "target disk"])
def test_a_slow_end_is_named(braid, ours, tmp_path, slow):
    """A pipe stands in for the disk."""
    source = sample(tmp_path / "source", 4 * MIB)
    ends = ["-", ours.url(tmp_path / "f")] if slow == "source disk" else [ours.url(source), "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with braid.start("cp", "--json", *ends, **pipes) as job:
        events = job.stdout if slow == "source disk" else job.stderr
        events.readline()
        time.sleep(2)
        output = job.communicate(b"data")[slow == "target disk"]
    assert events_in(output)[-1]["limited_by"] == slow


def test_a_limit_that_was_asked_for_is_named(braid, ours, tmp_path):
    copy = Route("down", braid, ours.url, "--bwlimit=100K")
    summary = copy.summary(sample(tmp_path / "source", 300_000), tmp_path / "copy")
    assert summary["limited_by"] == "--bwlimit"
