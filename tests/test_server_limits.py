"""The server's limits: on connections, and on all that a peer can make grow."""

import base64
import contextlib
import os
import socket
import subprocess
import time

import pytest

from harness import peer
from harness.crowd import METRICS, holdings, kib_of, loiterers, metrics
from harness.files import MIB, assert_same, sample
from harness.ftp import Control, block, end
from harness.programs import FILES, NETWORK
from harness.servers import braid_server, wait_until

BOTH_PROTOCOLS = pytest.mark.parametrize("protocol", ["auto", "gridftp"])
HALF_A_HANDSHAKE = b"AUTH GSSAPI\r\nADAT " + base64.b64encode(b"\x16\3\1\2\0\1") + b"\r\n"
OPENINGS = [b"", b"NO", HALF_A_HANDSHAKE]


def test_only_logins_count_as_connections(site):
    with (
        braid_server(site.server_env(), "-aa", "-connections-max", "1") as server,
        Control(server) as first,
        Control(server) as second,
    ):
        first.anonymous()
        second("USER ftp", 331)
        assert "Too many connections;" in second("PASS x", 421)
        with pytest.raises(AssertionError, match="421 Too many"):
            Control(server)
        first("QUIT")
        wait_until(lambda: not server.children())
        with Control(server) as third:
            third.anonymous()


@BOTH_PROTOCOLS
def test_one_user_cannot_take_every_connection(braid, own_site, tmp_path):
    other = own_site.ca.issue("Second User")
    own_site.map(own_site.user, other)
    first = braid.using(**own_site.client_env())
    second = first.using(X509_USER_PROXY=other.proxy().save(tmp_path / "proxy"))
    with (
        braid_server(own_site.server_env(), "-user-connections-max", "1") as server,
        Control(server) as control,
    ):
        assert control.login(own_site.proxy_file).startswith("230")
        assert "connections of yours" in first.fails(NETWORK, "stat", server.url("/"))
        second("stat", server.url("/"))


@pytest.mark.parametrize("opening", OPENINGS, ids=["silent", "half a line", "half a handshake"])
def test_strangers_at_a_users_address_cannot_keep_it_out(braid, site, tmp_path, opening):
    limits = ["-connections-max", "2", "-preauth-processes-max", "8", "-preauth-waiting-max", "8"]
    source = sample(tmp_path / "source", MIB)
    with (
        braid_server(site.server_env(), *limits, *METRICS) as server,
        loiterers(server, 40, opening),
    ):
        braid("cp", "--retry=0", server.url(source), tmp_path / "copy")
        counts = metrics(server)
        assert counts["turned_away_total displaced"] >= 24
        assert counts["connections logging_in"] <= 8
        assert counts["connections silent"] + counts["connections queued"] <= 8
        assert server.log.count("turned") < 10
    assert_same(source, tmp_path / "copy")


def test_a_crowd_from_one_address_displaces_only_itself(site):
    limits = ["-preauth-processes-max", "4", "-preauth-waiting-max", "100"]
    with (
        braid_server(site.server_env(), "-aa", *limits, *METRICS) as server,
        Control(server) as slow,
    ):
        slow("USER ftp", 331)
        with Control(server) as silent, loiterers(server, 130, b"NO", source="127.0.0.2") as crowd:
            assert crowd[-1].recv(3) == b"220"
            assert metrics(server)["turned_away_total displaced"] > 20
            silent.anonymous()
            slow("PASS x", 230)


def test_the_time_to_log_in_holds_for_every_kind_of_stranger(site):
    with (
        braid_server(site.server_env(), "-control-preauth-timeout", "1") as server,
        loiterers(server, 24, *OPENINGS) as connections,
    ):
        for connection in connections:
            assert b"\r\n421 Timed out" in connection.makefile("rb").read()


def test_running_out_of_descriptors_displaces_strangers(braid, site):
    with (
        braid_server(site.server_env(), prefix=["prlimit", "--nofile=64"]) as server,
        loiterers(server, 200, b""),
    ):
        braid("stat", server.url("/"))
        assert "ERROR" not in server.log


@pytest.mark.alone
@pytest.mark.once
@pytest.mark.needs_root("read another process's memory")
def test_five_hundred_clients_beside_as_many_strangers(braid, site, tmp_path):
    """Each upload is held open until all have logged in. Only metrics are not as by default."""
    data = sample(tmp_path / "source", 300_000).read_bytes()
    with braid_server(site.server_env(), *METRICS) as server, contextlib.ExitStack() as stack:
        braid("stat", server.url("/"))
        metrics(server)
        wait_until(lambda: not server.children())
        idle, idle_kib = holdings(server), kib_of(server.process.pid, "Anonymous")
        with loiterers(server, 500, *OPENINGS):
            jobs = []
            for number in range(500):
                flags = ["--protocol=gridftp"] * (number % 5 == 0)
                command = ["cp", "--retry=0", *flags, "-", server.url(tmp_path / str(number))]
                jobs.append(stack.enter_context(braid.start(*command, stdin=subprocess.PIPE)))
                stack.callback(jobs[-1].kill)
            wait_until(lambda: time.sleep(0.2) or metrics(server)["transfers"] == 500, seconds=100)
            for number, job in enumerate(jobs):
                job.stdin.write(data[number:])
                job.stdin.close()
            assert [job.wait(100) for job in jobs] == [0] * 500
            assert metrics(server)["turned_away_total displaced"] == 0
        wait_until(lambda: holdings(server) == idle)
        wait_until(lambda: kib_of(server.process.pid, "Anonymous") <= idle_kib + 64)
    assert all((tmp_path / str(number)).read_bytes() == data[number:] for number in range(500))


# Each process may have 128 MiB and 10 s of a core. The sanitizers need more, hence "once".
CAPS = ["prlimit", f"--data={128 * MIB}", "--cpu=10"]


@pytest.fixture
def capped(site):
    """A process that passes a cap dies of a signal, which fails the test, or cannot say why."""
    with braid_server(site.server_env(), "-aa", prefix=CAPS) as server:
        yield server
        assert "died" not in server.log


def flood(connection, piece, most=1 << 30):
    """Sends until the peer has had enough, which it must have before most."""
    with contextlib.suppress(ConnectionError):
        for _ in range(most // len(piece)):
            connection.sendall(piece)
        pytest.fail("the peer took it all")


@pytest.mark.once
class TestInputPastEachLimit:
    def test_a_line(self, capped):
        with Control(capped) as control:
            flood(control.socket, b"x" * MIB, 64 * MIB)

    def test_commands_before_login(self, capped):
        with Control(capped) as control:
            control.socket.sendall(b"NOOP\r\n" * 65)
            control.expect(*[200] * 64, 421)

    def test_failed_logins(self, capped):
        with Control(capped) as control:
            control.socket.sendall(b"AUTH GSSAPI\r\nADAT !\r\n" * 3)
            control.expect(*[334, 530] * 3)
            assert control.lines.read() == b""

    def test_a_handshake_message(self, capped):
        with Control(capped) as control:
            control("AUTH GSSAPI", 334)
            reply, _ = control.adat(b"\x16\3\1\0\4\1\xff\xff\xff")
            assert "excessive message size" in reply

    def test_a_chain(self, capped, site, tmp_path):
        padded = tmp_path / "padded"
        padded.write_bytes(site.proxy_file.read_bytes() + site.ca_file.read_bytes() * 40)
        with Control(capped) as control:
            assert "chain is too long" in control.login(padded)

    def test_commands_behind_a_transfer(self, capped):
        with Control(capped) as control, control.anonymous().connect():
            control("RETR /dev/zero", 150)
            control.socket.settimeout(1)
            with pytest.raises(TimeoutError):
                flood(control.socket, b"NOOP\r\n" * 10_000, 64 * MIB)

    def test_streams(self, capped, tmp_path):
        with Control(capped) as control, contextlib.ExitStack() as stack:
            control.anonymous()("MODE E")
            port = control.passive_port()
            streams = [stack.enter_context(control.connect(port)) for _ in range(200)]
            control(f"STOR {tmp_path}/f", 150)
            with contextlib.suppress(ConnectionResetError):
                assert streams[-1].recv(1) == b""
            streams[0].sendall(block(0, b"data") + end())
            control.expect(226)

    def test_fragments(self, capped, old):
        with Control(capped) as control:
            control.anonymous()("MODE E")
            scattered = b"".join(block(2 * n, b"x") for n in range(70_000, 0, -1))
            assert "gaps" in control.put(f"STOR {old}", scattered + end())
        assert old.read_bytes() == b"precious"

    def test_a_block(self, capped, old):
        with Control(capped) as control:
            control.anonymous()("MODE E")
            assert control.put(f"STOR {old}", b"\0" + b"\xff" * 16)[0] in "45"
        assert old.read_bytes() == b"precious"

    @pytest.mark.parametrize("length", [3 * MIB + 1, 0xFFFFFFFF])
    def test_a_message(self, braid, tmp_path, length):
        server = peer.FalseServer(braid.using(*CAPS), "cp", "there:f", tmp_path / "to")
        server.frame(peer.TREE, 0, length.to_bytes(4, "big"))
        assert server.finish()[0] == NETWORK

    @BOTH_PROTOCOLS
    def test_depth(self, braid, capped, tmp_path):
        """The tree is deeper than any path can name. What can be named is copied."""
        (top := tmp_path / "top").mkdir()
        (top / "f").write_text("near the top")
        here = os.open(top, os.O_PATH)
        for _ in range(300):
            os.mkdir("fifteen-letters", dir_fd=here)
            here, above = os.open("fifteen-letters", os.O_PATH, dir_fd=here), here
            os.close(above)
        os.close(here)
        result = braid.using(*CAPS)("cp", "-r", capped.url(top), tmp_path / "to", status=FILES)
        assert "too long" in result.errors
        assert (tmp_path / "to/top/f").read_text() == "near the top"


def test_a_stream_joins_only_through_the_listener(braid, site, tmp_path):
    """No local user can reach a login, or pose as one, if it has no name."""
    with (
        braid_server(site.server_env(), *METRICS) as server,
        braid.start("cp", "-p2", "-", server.url(tmp_path / "f"), stdin=subprocess.PIPE),
    ):
        wait_until(lambda: metrics(server)["transfers"] == 1)
        listed = subprocess.check_output(["ss", "-Hxap"], text=True).splitlines()
        logins = [f"pid={pid}," for pid in server.children()]
        theirs = [line for line in listed if "u_dgr" in line and any(pid in line for pid in logins)]
        assert theirs
        assert all(line.split()[4] == "*" for line in theirs)
        with socket.create_connection((server.address, server.port), 20) as stream:
            stream.sendall(b"BRAID " + b"0" * 32 + b"\r\n")
            assert b"550 No such login" in stream.makefile("rb").read()
