"""braid-server's data channel: MODE E, restarts, and uploads that go wrong."""

import os
import random
import re
import socket
import struct
import time
from pathlib import Path

import pytest

from harness.files import MIB, assert_same, hidden_files, sample
from harness.ftp import CLOSE, EOD, EOF, Control, block, end, read_all, read_blocks, tls_context
from harness.servers import braid_server, wait_until


@pytest.fixture
def eblock(ftp):
    ftp("MODE E")
    return ftp


def range_markers(control):
    return [marker.split()[-1] for marker in control.markers if marker.startswith("111")]


def test_blocks_come_in_any_order_on_any_stream(eblock, tmp_path):
    data = random.Random(2).randbytes(300_000)
    starts = random.Random(3).sample(range(0, len(data), 1000), 300)
    port = eblock.passive_port()
    eblock.send(f"STOR {tmp_path}/f")
    with eblock.connect(port) as first:
        first.sendall(block(3, flags=EOF))  # before the other connections exist
        with eblock.connect(port) as second, eblock.connect(port) as third:
            streams = [first, second, third]
            for number, start in enumerate(starts):  # they overlap, too
                streams[number % 3].sendall(block(start, data[start : start + 1500]))
            first.sendall(block(0, flags=EOD))
            second.sendall(block(0, flags=EOD | CLOSE))
            third.sendall(block(0, data[:5], EOD))
            eblock.expect(150, 226)
    assert (tmp_path / "f").read_bytes() == data
    assert range_markers(eblock) == ["0-300000"]
    assert "Stripe Bytes Transferred: 300000" in eblock.markers[-1] + eblock.markers[-2]


def test_cached_streams_carry_files_back_to_back(eblock, tmp_path):
    with eblock.connect() as stream:
        stream.sendall(b"".join(block(0, bytes([n]) * n) + end() for n in range(20)))
        for number in range(20):
            eblock(f"STOR {tmp_path}/{number}", 125 if number else 150, 226)
            assert (tmp_path / str(number)).read_bytes() == bytes([number]) * number


def test_a_failed_download_keeps_the_cached_streams(eblock, old):
    with eblock.listen() as listener:
        for name in (old, "/nonexistent", old):
            eblock.send(f"RETR {name}")
        eblock.expect(150, 226, 550, 125, 226)
        with listener.accept()[0] as stream:
            assert [read_blocks(stream), read_blocks(stream)] == [{0: b"precious"}] * 2


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        (block(0, b"new", 0x13), "unknown descriptor 0x13"),
        (struct.pack(">BQQ", 0, 10, 2**63 - 5), "largest possible offset"),
        (struct.pack(">BQQ", 0, 2**64 - 1, 0), "largest possible offset"),
        (block(0, b"new") + end(0), "announces 0 connections"),
        (block(0, b"new") + block(0, flags=CLOSE), "before the end of data"),
        (block(0, b"new"), "closed before the end"),
        (block(0, b"new")[:9], "closed before the end"),
        (block(0, b"longer than it is")[:-3], "closed before the end"),
        (block(0, b"a") + block(5, b"b") + end(), "bytes 1 to 5 never arrived"),
        (b"".join(block(2 * n, b"x") for n in range(70_000)), "more than 65536 gaps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_blocks_lose_nothing(eblock, old, wire, cause):
    reply = eblock.put(f"STOR {old}", wire)
    assert reply[0] == "4"
    assert cause in reply
    assert old.read_bytes() == b"precious"
    assert eblock.put(f"STOR {old}", block(0, b"new") + end()).startswith("226")
    assert old.read_bytes() == b"new"
    assert hidden_files(old.parent) == []


def test_an_upload_must_reach_its_allo(ftp, old):
    ftp("ALLO 100")
    assert "ended at byte 3 of 100" in ftp.put(f"STOR {old}", b"new")
    assert old.read_bytes() == b"precious"


def test_a_dropped_control_connection_leaves_no_name(ours, ftp, tmp_path):
    with ftp.connect() as stream:
        ftp(f"STOR {tmp_path}/dropped", 150)
        stream.sendall(b"half")
        (partial,) = hidden_files(tmp_path)
        assert partial.stat().st_mode & 0o777 == 0o600
        ftp.close()
    ours.await_log(f"WARN STOR {tmp_path}/dropped .*aborted")
    assert not (tmp_path / "dropped").exists()


def test_abor(ftp, old):
    with ftp.connect() as stream:
        ftp(f"STOR {old}", 150)
        stream.sendall(b"half")
        ftp.socket.sendall(b"\xff\xf4\xff")
        ftp.socket.sendall(b"\xf2", socket.MSG_OOB)
        ftp("ABOR", 426, 226)
    assert ftp.get(f"RETR {old}") == b"precious"


def test_two_uploads_to_one_name_do_not_mix(ours, ftp, old):
    with ftp.connect() as stream, Control(ours) as rival:
        ftp(f"STOR {old}", 150)
        assert "another transfer" in rival.anonymous().put(f"STOR {old}", b"rival")
        stream.sendall(b"first")
    ftp.expect(226)
    assert old.read_bytes() == b"first"


def test_replacing_keeps_the_mode_and_follows_a_link(ftp, old):
    old.chmod(0o600)
    (link := old.with_name("link")).symlink_to("old")
    assert ftp.put(f"STOR {link}", b"new").startswith("226")
    assert (link.is_symlink(), old.read_bytes(), old.stat().st_mode) == (True, b"new", 0o100600)
    old.chmod(0o400)
    assert "Permission denied" in ftp.put(f"STOR {old}", b"newer")


def test_a_planted_partial_file_is_not_written_through(eblock, old, tmp_path):
    eblock.put(f"STOR {tmp_path}/f", block(0, b"abc"))
    (partial,) = tmp_path.glob("*.part")
    for plant in (partial.symlink_to, partial.hardlink_to):
        partial.unlink(missing_ok=True)
        plant(old)
        eblock("REST 0-3", 350)
        assert eblock.put(f"STOR {tmp_path}/f", block(3, b"def") + end()).startswith("554")
    assert old.read_bytes() == b"precious"


def test_partial_reads(eblock, tmp_path):
    (file := tmp_path / "f").write_bytes(b"0123456789")
    with eblock.listen() as listener:
        eblock("REST 0-2,5-8", 350)
        eblock(f"RETR {file}", 150, 226)
        with listener.accept()[0] as stream:
            assert read_blocks(stream) == {2: b"234", 8: b"89"}
            eblock(f"ERET P 6 100 {file}", 125, 226)
            assert read_blocks(stream) == {0: b"6789"}
    eblock("MODE S")
    eblock.passive_port()
    eblock("REST 11", 350)
    eblock(f"RETR {file}", 554)


def test_writes_into_an_existing_file(eblock, old):
    assert eblock.put(f"ESTO A 2 {old}", block(0, b"XY") + end()).startswith("226")
    assert range_markers(eblock) == ["0-2"]
    eblock("MODE S")
    eblock("REST 7", 350)
    assert eblock.put(f"STOR {old}", b"!!").startswith("226")
    assert old.read_bytes() == b"prXYiou!!"
    eblock("ALLO 4")
    assert "ended at byte 3 of 5" in eblock.put(f"ESTO A 1 {old}", b"rX")
    assert eblock.put(f"ESTO A 50 {old}", b"hole").startswith("554")


@pytest.fixture
def interrupted(eblock, old):
    """An upload of 0123456789 over the old file, of which 0-3 and 6-8 arrived."""
    eblock("ALLO 10")
    assert eblock.put(f"STOR {old}", block(0, b"012") + block(6, b"67")).startswith("42")
    return eblock


@pytest.mark.parametrize(
    ("rest", "verb", "wire"),
    [
        ("0-3,6-8", "STOR", block(8, b"89") + block(3, b"345")),
        ("0", "ESTO A 2", block(0, b"23456789")),
        ("0", "ESTO A 0", block(0, b"0123456789")),
    ],
)
def test_a_restart_continues_the_partial_file(interrupted, old, rest, verb, wire):
    assert old.read_bytes() == b"precious"
    interrupted(f"REST {rest}", 350)
    assert interrupted.put(f"{verb} {old}", wire + end()).startswith("226")
    assert old.read_bytes() == b"0123456789"
    assert hidden_files(old.parent) == []


@pytest.mark.parametrize(
    ("rest", "verb", "wire", "code"),
    [
        ("0-4", "STOR", block(4, b"456789"), "554"),
        ("0", "ESTO A 8", block(0, b"89"), "554"),
        ("0-3", "STOR", block(3, b"345"), "451"),
    ],
)
def test_a_restart_never_finishes_with_holes(interrupted, old, rest, verb, wire, code):
    interrupted(f"REST {rest}", 350)
    assert interrupted.put(f"{verb} {old}", wire + end()).startswith(code)
    assert old.read_bytes() == b"precious"


@pytest.mark.parametrize("damage", ["cut the journal", "cut the data", "wait a month"])
def test_what_is_in_doubt_is_not_resumed(interrupted, old, damage):
    partial, journal = hidden_files(old.parent)
    if damage == "wait a month":
        os.utime(partial, (0, time.time() - 30 * 86400))
    else:
        os.truncate(journal if "journal" in damage else partial, 2)
    interrupted("REST 0-3", 350)
    assert interrupted.put(f"STOR {old}", block(3, b"3456789") + end()).startswith("554")
    assert old.read_bytes() == b"precious"


def test_globus_url_copy_resumes_or_is_refused(guc, ours, old, tmp_path):
    """Its dump file can claim more than the server has stored."""
    source = sample(tmp_path / "source", 3 * MIB)
    with Control(ours) as control:
        control.anonymous()(f"ALLO {3 * MIB}")
        control.put(f"STOR {old}", source.read_bytes()[:MIB])
    for offset, status in ((MIB + 1, 1), (MIB, 0)):
        assert old.read_bytes() == b"precious"
        (tmp_path / "dump").write_text(f'"file://{source}" "{ours.url(old)}" {offset}\n')
        guc("-p", "4", "-df", tmp_path / "dump", source, ours.url(old), status=status)
    assert_same(source, old)


def test_partial_files_are_hidden_and_go_with_their_directory(eblock, tmp_path):
    (directory := tmp_path / "d").mkdir()
    for name in "ab":
        eblock.put(f"STOR {directory}/{name}", block(0, b"abc"))
    eblock("MODE S")
    assert eblock.get(f"NLST {directory}") == b""
    eblock(f"DELE {directory}/a")
    assert len(hidden_files(directory)) == 2
    eblock(f"RMD {directory}")
    assert not directory.exists()


def test_a_range_marker_outlives_the_server(site, tmp_path):
    with braid_server(site.server_env(), "-aa") as server, Control(server) as control:
        control.anonymous()("MODE E")
        control("TREV RESTART 1")
        with control.connect() as stream:
            stream.sendall(block(0, b"kept"))
            control(f"STOR {tmp_path}/f", 150)
            while (marker := control.any_reply()).startswith("112"):
                pass
            assert marker == "111 Range Marker 0-4"
            server.kill()
    with braid_server(site.server_env(), "-aa") as server, Control(server) as control:
        control.anonymous()("REST 4", 350)
        wait_until(lambda: control.put(f"STOR {tmp_path}/f", b" on").startswith("226"))
    assert (tmp_path / "f").read_bytes() == b"kept on"


def test_a_file_that_changes_while_it_is_sent_is_reported(ftp, tmp_path):
    file = sample(tmp_path / "f", 64 * MIB)
    stream = ftp.connect()
    ftp(f"RETR {file}", 150)
    with open(file, "r+b") as writer:
        writer.write(b"changed")
    read_all(stream)
    assert "changed while it was read" in ftp.expect(451)


def test_the_digest_is_taken_in_flight(ftp, tmp_path):
    """A file that can no longer be opened still has its checksum: it is not read again."""
    (file := tmp_path / "f").touch(0o200)
    ftp("OPTS CKSM InFlight=CRC64;")
    assert ftp.put(f"STOR {file}", b"123456789").startswith("226")
    assert ftp(f"CKSM CRC64 0 -1 {file}") == "213 995dc9bbdf1939fa"
    ftp(f"CKSM MD5 0 -1 {file}", 550)
    file.write_bytes(b"other")
    ftp(f"CKSM CRC64 0 -1 {file}", 550)


def test_strangers_at_the_data_port_do_no_harm(eblock, tmp_path):
    port = eblock.passive_port()
    with eblock.connect(port) as stream:
        stream.sendall(block(0, b"abc"))
        eblock(f"STOR {tmp_path}/f", 150)
        with eblock.connect(port), eblock.connect(port) as junk:
            junk.sendall(b"GET / HTTP/1.1\r\n\r\n\r\n")
            with pytest.raises(ConnectionResetError):
                junk.recv(1)
            stream.sendall(block(3, b"def") + end())
            eblock.expect(226)
    assert (tmp_path / "f").read_bytes() == b"abcdef"


def test_settings_at_the_transfer_command_count(gsi, site, old):
    stream = gsi.connect()
    gsi("PROT P")
    gsi.send(f"RETR {old}")
    assert read_all(tls_context(site.proxy_file).wrap_socket(stream)) == b"precious"
    gsi.expect(150, 226)


def test_a_damaged_record_fails_the_upload(gsi, site, old):
    gsi("PROT P")
    stream = gsi.connect()
    gsi.send(f"STOR {old}")
    with tls_context(site.proxy_file).wrap_socket(stream) as secured:
        secured.sendall(b"good")
        os.write(secured.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        assert "damaged record" in gsi.outcome()
    assert old.read_bytes() == b"precious"


def test_a_dead_data_address_is_named(eblock, old):
    with eblock.listen() as listener:
        port = listener.getsockname()[1]
    assert f"127.0.0.1:{port}: Connection refused" in eblock(f"RETR {old}", 425)


def test_a_narrow_port_range_is_not_used_up(site, old):
    with braid_server(site.server_env(), "-aa", "-port-range", "29301,29302") as server:
        for _ in range(30):
            with Control(server) as control:
                assert control.anonymous().passive_port() in (29301, 29302)
                assert control.get(f"RETR {old}") == b"precious"


def queued_towards(port):
    """The send queue of the connection to that port, once it has stopped growing."""

    def look():
        pattern = rf":[0-9A-F]{{4}} \w+:{port:04X} 01 (\w+):"
        return int(re.search(pattern, Path("/proc/net/tcp").read_text())[1], 16)

    def settled():
        before = look()
        time.sleep(0.3)
        return before == look() and before

    return wait_until(settled)


@pytest.mark.parametrize("policy", ["urr", "wrr"])
def test_the_policy_sets_how_much_a_socket_holds(ftp, tmp_path, policy):
    """URR stops at two blocks. WRR follows the window, which on loopback is far larger."""
    file = sample(tmp_path / "f", 64 * MIB)
    ftp(f"OPTS RETR Policy={policy};")
    stream = ftp.connect()
    ftp(f"RETR {file}", 150)
    queued = queued_towards(stream.getsockname()[1])
    assert queued > MIB
    assert (queued <= 2 * MIB) == (policy == "urr")
    (tmp_path / "copy").write_bytes(read_all(stream))
    assert_same(file, tmp_path / "copy")
