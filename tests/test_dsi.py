"""The Globus server with braid's plugin, with threads and without."""

import os
import re
import time
from pathlib import Path

import pytest

from harness.files import MIB, assert_same, hidden_files, sample, small_tree, snapshot
from harness.ftp import Control, block, end, read_blocks
from harness.servers import dsi_server, globus_server, wait_until


@pytest.fixture(scope="module", params=[[], ["-threads", "4"]], ids=["unthreaded", "threaded"])
def plugged(request, site, tmp_path_factory):
    log = tmp_path_factory.mktemp("dsi") / "transfers"
    with dsi_server(site.server_env(), "-aa", "-Z", log, *request.param) as server:
        server.transfers = log
        yield server


@pytest.fixture
def control(plugged):
    with Control(plugged) as control:
        yield control.anonymous()


@pytest.mark.parametrize("flags", [[], ["-p", "5"], ["-p", "2", "-dcsafe"], ["-dcpriv"]], ids=str)
def test_globus_url_copy(guc, plugged, tmp_path, flags):
    source = sample(tmp_path / "source", 5 * MIB + 1)
    guc(*flags, source, plugged.url(tmp_path / "up"))
    guc(*flags, "-verify-checksum", plugged.url(tmp_path / "up"), tmp_path / "down")
    assert_same(source, tmp_path / "down")
    for verb in ("STOR", "RETR"):
        pattern = f"FILE={tmp_path}/up .*NBYTES={5 * MIB + 1} .*TYPE={verb} CODE=226"
        assert re.search(pattern, plugged.transfers.read_text())


def test_a_tree_on_cached_connections(braid, plugged, tmp_path):
    tree = small_tree(tmp_path / "tree", 200)
    braid("cp", "-r", f"{tree}/", plugged.url(tmp_path / "up"))
    braid("cp", "-r", "--policy=wrr", plugged.url(f"{tmp_path}/up/"), tmp_path / "down")
    assert snapshot(tmp_path / "down") == snapshot(tree)


def test_over_ipv6(braid, site, tmp_path):
    source = sample(tmp_path / "source", MIB)
    with dsi_server(site.server_env(), address="::1") as server:
        braid("cp", "-p2", source, server.url(tmp_path / "up"))
        assert braid("cp", "-p2", server.url(tmp_path / "up"), "-").stdout == source.read_bytes()


def test_listings_are_the_file_dsis(site, plugged, tmp_path):
    for number in range(3000):
        (tmp_path / f"f{number}").touch()
    (tmp_path / "link").symlink_to("f1")
    (tmp_path / "broken").symlink_to("absent")
    with (
        globus_server(site.server_env(), "-aa") as stock,
        Control(stock) as theirs,
        Control(plugged) as ours,
    ):
        for one in (theirs, ours):
            one.anonymous()
        for command in ("MLSD {}", "NLST {}", "LIST {}/link", "MLSD {}/f2"):
            found = [
                {
                    line
                    for line in one.get(command.format(tmp_path)).split(b"\r\n")
                    if not line.endswith(b" ..")
                }
                for one in (theirs, ours)
            ]
            assert found[0] == found[1]
        ours.passive_port()
        assert "No such file" in ours(f"MLSD {tmp_path}/absent", 550)


def test_a_listing_at_once_after_each_login_is_whole(plugged, tmp_path):
    """With threads, the login's end, the command and the listing's parts race."""
    for number in range(1100):
        (tmp_path / f"f{number}").touch()
    for _ in range(15):
        with Control(plugged) as control:
            names = control.anonymous().get(f"NLST {tmp_path}").split()
        assert len(names) == len(set(names)) == 1100 + len([".", ".."])


def test_a_broken_upload_is_marked_and_restarted(control, old):
    control("MODE E")
    control("ALLO 10")
    assert control.put(f"STOR {old}", block(0, b"012") + block(6, b"67")).startswith("426")
    assert "111 Range Marker 0-3,6-8" in control.markers
    assert control(f"SITE HELD {old}") == "213 0-3,6-8"
    assert old.read_text() == "precious"
    control("REST 0-5", 350)
    assert control.put(f"STOR {old}", block(5, b"56789") + end()).startswith("554")
    control("REST 0-3,6-8", 350)
    assert control.put(f"STOR {old}", block(8, b"89") + block(3, b"345") + end()).startswith("226")
    assert old.read_text() == "0123456789"
    assert "Stripe Bytes Transferred: 5" in [one for one in control.markers if one[:3] == "112"][-1]


def test_parts_and_restarts(control, old):
    control("REST 5", 350)
    assert control.get(f"RETR {old}") == b"ous"
    assert control.get(f"ERET P 1 3 {old}") == b"rec"
    assert control.put(f"ESTO A 1 {old}", b"REC").startswith("226")
    assert control.put(f"APPE {old}", b"\n").startswith("226")
    control("TYPE A")
    assert control.get(f"RETR {old}") == b"pRECious\r\n"
    control("TYPE I")
    control("MODE E")
    with control.listen() as listener:
        control("REST 0-2,4-6", 350)
        control.send(f"RETR {old}")
        with listener.accept()[0] as connection:
            assert read_blocks(connection) == {2: b"EC", 6: b"us\n"}
            assert control.outcome().startswith("226")


@pytest.mark.parametrize("farewell", ["ABOR", None])
def test_an_abandoned_upload_leaves_the_old_file(plugged, control, old, farewell):
    with control.connect() as connection:
        control(f"STOR {old}", 1)
        connection.sendall(b"half")
        (partial,) = hidden_files(old.parent)
        wait_until(lambda: partial.stat().st_size == 4)
        if farewell:
            control(farewell, "")
        control.close()
    wait_until(lambda: len(hidden_files(old.parent)) == 2)
    assert old.read_text() == "precious"
    with Control(plugged) as other:
        assert b".braid" not in other.anonymous().get(f"NLST {old.parent}")
        wait_until(lambda: other(f"SITE HELD {old}", "").startswith("213"))
        other(f"DELE {old}")
    assert not os.listdir(old.parent)


def test_a_failure_does_not_end_the_session(control, old, tmp_path):
    for _ in range(20):
        control.passive_port()
        assert "PATH_NOT_FOUND" in control(f"RETR {tmp_path}/absent", 550)
        connection = control.connect()
        control("RETR /dev/zero", 1)
        connection.close()
        control.expect(426)
        control(f"RETR {old}", 5)
        assert control.get(f"RETR {old}") == b"precious"


def test_markers_come_while_data_moves(control, tmp_path):
    control("MODE E")
    control("TREV PERF 1")
    with control.connect() as connection:
        control(f"STOR {tmp_path}/f", 1)
        connection.sendall(block(0, b"12345"))
        deadline = time.monotonic() + 20
        while "Transferred: 5" not in control.any_reply():
            assert time.monotonic() < deadline


def test_the_policy_is_set_by_option_and_by_command(site):
    with (
        dsi_server(site.server_env(), "-aa", options="policy=urr") as server,
        Control(server) as control,
    ):
        assert " DSI braid-" in control.anonymous()("FEAT")
        assert control("SITE BRAID ordered") == "200 policy=urr,ordered=1"
        assert control("SITE BRAID policy=WRR ordered=0") == "200 policy=wrr,ordered=0"
        control("SITE BRAID policy=fastest", 501)
        control("SITE BRAID path=127.0.0.2", 501)


def test_a_bad_option_stops_the_server(site):
    with pytest.raises(AssertionError, match="policy takes auto"):
        dsi_server(site.server_env(), options="policy=fastest")


def test_the_servers_own_rules_hold(braid, site, tmp_path):
    source = sample(tmp_path / "source", 10)
    with dsi_server(site.server_env(), "-encrypt-data") as server:
        assert (
            "Encryption is required"
            in braid("cp", "--clear", server.url(source), "-", status=3).errors
        )
        assert braid("cp", server.url(source), "-").stdout == source.read_bytes()


def test_clear_data_is_not_copied(guc, site, tmp_path):
    source, trace = sample(tmp_path / "source", 8 * MIB), tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=sendfile,splice", "-o", trace]
    with dsi_server(site.server_env(), prefix=strace) as server:
        guc("-fast", server.url(source), server.url(tmp_path / "copy"))
        wait_until(
            lambda: {"sendfile", "splice"} <= set(re.findall(r"(\w+)\(", Path(trace).read_text()))
        )
    assert_same(source, tmp_path / "copy")
