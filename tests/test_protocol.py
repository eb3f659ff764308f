"""braid/1 on the wire: how it is chosen, what it hides, and peers that break its rules."""

import contextlib
import errno
import os
import random
import socket
import stat
import subprocess

import pytest

from harness import peer
from harness.files import MIB, assert_same, sample, snapshot
from harness.peer import ASK, END, ENTER, LEAVE, NAME, ROOT, TALK, TREE, FalseClient, FalseServer
from harness.programs import CREDENTIALS, FILES, INTEGRITY, NETWORK
from harness.relay import Relay
from harness.routes import BOTH_PROTOCOLS, Route
from harness.servers import braid_server, wait_until

TOP = [peer.directory(ROOT, ""), peer.directory(ENTER, "")]


def test_it_is_chosen_when_both_ends_are_braid(braid, ours, theirs, tmp_path):
    source = sample(tmp_path / "source", 10)

    def spoken(server, *flags, client=braid):
        return Route("up", client, server.url).summary(*flags, source, tmp_path / "to")["protocol"]

    assert spoken(ours) == spoken(ours, "--protocol=braid") == "braid/1"
    assert spoken(ours, "--protocol=gridftp") == spoken(theirs) == "gridftp"
    old_tls = braid.using(GLOBUS_GSSAPI_MAX_TLS_PROTOCOL="TLS1_2_VERSION")
    assert spoken(ours, client=old_tls) == "gridftp"
    assert "does not speak" in braid.fails(NETWORK, "ls", "--protocol=braid", theirs.url("/"))


@BOTH_PROTOCOLS
def test_the_login_is_that_of_gridftp(braid, ours, site, tmp_path):
    """The refusal arrives although the client has sent on."""
    source = sample(tmp_path / "source", 200_000)
    stranger = site.ca.issue("stranger").proxy().save(tmp_path / "stranger.pem")
    as_other = ours.url(tmp_path / "to").replace("//", "//daemon@")
    for client, url in (
        (braid.using(X509_USER_PROXY=stranger), ours.url(tmp_path / "to")),
        (braid, as_other),
    ):
        assert "Login incorrect" in client.fails(CREDENTIALS, "cp", source, url)
    assert not (tmp_path / "to").exists()


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize("way", ["up", "down"])
def test_clear_exposes_payload_only(braid, ours, tmp_path, way, clear):
    (root := tmp_path / "hidden-tree").mkdir()
    (root / "hidden-name").write_bytes(b"payload " * MIB)
    (root / "link").symlink_to("hidden-text")
    seen = []
    with Relay(ours, lambda _, data: seen.append(data) or data) as relay:
        flags = ["-r", "--bwlimit=20M", *["--clear"] * clear]
        Route(way, braid, relay.url)(*flags, root, tmp_path / "to")
    assert any(b"payload" in data for data in seen) == clear
    assert not any(b"hidden" in data for data in seen)
    assert snapshot(tmp_path / "to/hidden-tree") == snapshot(root)


def test_knowing_the_public_id_admits_nobody(braid, ours, tmp_path):
    source, joins = sample(tmp_path / "source", 8 * MIB), []

    def overhear(_, data):
        if data.startswith(b"BRAID "):
            joins.append(data)
        return data

    def intrude(data):
        with socket.create_connection(("127.0.0.1", ours.port), timeout=20) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionResetError):
                return connection.makefile("rb").read()
        return b""

    with (
        Relay(ours, overhear) as relay,
        braid.start("cp", "-p2", "--bwlimit=5M", relay.url(source), tmp_path / "to") as job,
    ):
        line = wait_until(lambda: joins)[0].partition(b"\n")[0] + b"\n"
        with socket.create_connection(("127.0.0.1", ours.port)) as silent:
            silent.sendall(line)
            # Junk, and a replay of a true stream's first flight.
            assert all(len(intrude(data)) < 1000 for data in (line + bytes(5000), joins[0]))
            assert b"550 No such login" in intrude(b"BRAID " + b"0" * 32 + b"\r\n")
            assert job.wait() == 0
    assert_same(source, tmp_path / "to")


def test_a_failed_join_only_costs_speed(braid, site, tmp_path):
    source = sample(tmp_path / "source", 8 * MIB)
    with braid_server(site.server_env(), "-connections-max", "1") as server:
        assert braid("cp", "--clear", "-p4", source, server.url(tmp_path / "to")).errors == ""
    assert_same(source, tmp_path / "to")


def test_each_file_is_logged(braid, site, tmp_path):
    with braid_server(site.server_env(), "-d", "WARN,TRANSFER") as server:
        for size in (10, MIB):
            braid("cp", sample(tmp_path / "source", size), server.url(tmp_path / f"f{size}"))
            braid("cp", server.url(tmp_path / f"f{size}"), tmp_path / "back")
            for verb in ("STOR", "RETR"):
                server.await_log(rf'TRANSFER .*"{verb}","result":"ok".*"bytes":{size},.*/f{size}"')
        assert "WARN" not in server.log
        with braid.start("cp", "-", server.url(tmp_path / "cut"), stdin=subprocess.PIPE) as job:
            job.stdin.write(bytes(20 * MIB))
            job.kill()
        server.await_log(r"WARN STOR \S+/cut ")
    assert not (tmp_path / "cut").exists()


@pytest.mark.parametrize("path", ["../escaped", "ABSOLUTE", "a/../../escaped", "a//b", "."])
def test_a_name_that_leads_outside_is_refused(braid, tmp_path, path):
    path = path.replace("ABSOLUTE", f"{tmp_path}/escaped")
    server = FalseServer(braid, "cp", "-r", "there:d/", tmp_path / "to")
    server.send(TREE, *TOP, peer.small_file("good", b"1"), peer.small_file(path, b"2"))
    status, errors = server.finish()
    assert (status, "does not allow" in errors) == (NETWORK, True)
    assert set(snapshot(tmp_path)) == {"to", "to/good"}


def test_a_link_and_then_a_file_beneath_it(braid, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    link = peer.finding(NAME, "trap", peer.entry(stat.S_IFLNK, link=str(outside)))
    for _ in range(2):  # the second time, the link is there already
        server = FalseServer(braid, "cp", "-r", "there:d/", tmp_path / "to")
        server.send(TREE, *TOP, link, peer.small_file("trap/f", b"1"), [LEAVE], [END])
        assert server.finish()[0] != 0
    assert (tmp_path / "to/trap").is_symlink()
    assert os.listdir(outside) == []


@pytest.mark.parametrize("way", ["up", "down"])
def test_a_server_without_threads_ends_the_copy(braid, tmp_path, way):
    """Its error has the code that otherwise means that no message has come yet."""
    local = sample(tmp_path / "f", MIB)
    server = FalseServer(braid, "cp", *((local, "there:f") if way == "up" else ("there:f", local)))
    server.send(TALK, [peer.REFUSAL, FILES, 0, errno.EAGAIN, "cannot start a thread", ""])
    status, errors = server.finish()
    assert (status, "cannot start a thread" in errors) == (FILES, True)


def test_a_server_cannot_send_what_was_not_asked_for(braid, tmp_path):
    server = FalseServer(braid, "cp", "-r", "--exclude=.profile", "there:d/", tmp_path)
    server.send(TREE, *TOP, peer.small_file(".profile", b"1"), [LEAVE], [END])
    assert server.finish() == (0, "")
    server = FalseServer(braid, "cp", "there:f", tmp_path)
    server.send(TREE, *TOP, peer.small_file("inside", b"1"), [LEAVE], [END])
    assert server.finish()[0] != 0
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("sent", "claimed", "status"), [(99, 99, INTEGRITY), (100, 100, INTEGRITY), (101, 100, NETWORK)]
)
def test_too_few_bytes_wrong_bytes_or_too_many(braid, tmp_path, sent, claimed, status):
    (old := tmp_path / "old").write_bytes(b"precious")
    facts = peer.entry(stat.S_IFREG | 0o644, 100)
    server = FalseServer(braid, "cp", "there:f", old)
    server.send(TREE, peer.finding(ROOT, "", facts), [END])
    with contextlib.suppress(BrokenPipeError):
        while ask := server.receive(TALK, ASK):
            number = ask.number()
            server.frame(number, 0, b"x" * sent)
            server.send(TALK, [peer.ANSWER, number, 0, claimed, peer.crc64(b"x" * 99), *facts])
    assert server.finish()[0] == status
    assert snapshot(tmp_path)["old"][2] == b"precious"
    assert os.listdir(tmp_path) == ["old"]


@pytest.mark.parametrize("path", ["../secret", "excluded", "offered"])
def test_a_server_gets_only_what_it_was_offered(braid, tmp_path, path):
    (root := tmp_path / "tree").mkdir()
    for name in ("../secret", "excluded", "offered"):
        sample(root / name, MIB)
    server = FalseServer(braid, "cp", "-r", "--exclude=excluded", root, "there:d")
    server.receive(TREE, END)
    server.send(TALK, [ASK, 4, 1, 0, path, 12345, 0, 0, 0, 0])
    assert server.receive(TALK, peer.ANSWER) is None
    assert server.finish()[0] == NETWORK


def test_a_client_cannot_write_outside_its_target_either(tmp_path):
    client = FalseClient()
    client.order(1, "source/", str(tmp_path / "to"))
    client.send(TREE, *TOP, peer.small_file("good", b"1"), peer.small_file("../escaped", b"2"))
    wait_until((tmp_path / "to/good").exists)
    client.finish()
    assert set(snapshot(tmp_path)) == {"to", "to/good"}


@pytest.mark.parametrize(
    "frame",
    [
        {"channel": TREE, "offset": 16 * MIB, "payload": b"x"},
        {"channel": TALK, "offset": 0, "payload": b"", "kind": 3},
        {"channel": TALK, "offset": MIB, "kind": peer.CREDIT},
        {"channel": 0, "offset": 999, "kind": peer.CONFIRM},
        {"channel": TREE, "offset": 0, "payload": b"\xff\xff\xff\xff"},
    ],
    ids=["past the credit", "unknown kind", "false credit", "false confirmation", "huge message"],
)
def test_a_frame_that_breaks_the_rules(braid, tmp_path, frame):
    server = FalseServer(braid, "cp", "there:f", tmp_path / "to")
    server.frame(**frame)
    status, errors = server.finish()
    assert (status, len(errors.splitlines())) == (NETWORK, 1)


def test_damaged_messages_never_crash_either_end(braid, tmp_path):
    generator = random.Random(7)
    link = peer.finding(NAME, "l", peer.entry(stat.S_IFLNK, link="f"))
    script = [*TOP, peer.small_file("f", b"data"), link, [LEAVE], peer.directory(ENTER, "d"), [END]]
    for number in range(80):
        bodies = [bytearray(b"".join(map(peer.field, message))) for message in script]
        body = generator.choice(bodies)
        body[generator.randrange(len(body))] = generator.choice([0, 1, 2, 5, 127, 128, 255])
        (work := tmp_path / str(number)).mkdir()
        if number % 2:
            end = FalseServer(braid, "sync", "--delete", "-X", "there:d/", work / "to")
        else:
            (end := FalseClient()).order(1, "d/", str(work / "to"))
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            for body in bodies:
                end.send_raw(TREE, bytes(body))
            end.connection.shutdown(socket.SHUT_WR)
        if number % 2:
            assert end.finish()[0] in range(7)
        else:
            end.receive(TALK, peer.RESULT)
            end.finish()
        assert os.listdir(work) in ([], ["to"])
