"""braid probe, its responder, and the Congestion Manager's example."""

import contextlib
import math
import re
import socket
import struct

import pytest

from harness import peer
from harness.programs import (
    BRAID,
    BUILD,
    NETWORK,
    ROOT,
    SERVER,
    USAGE,
    Client,
    environment,
    run,
    tool,
)
from harness.routes import events_in
from harness.servers import AS_OURSELVES, Daemon, wait_until
from testbed import MBIT, Network

PROBE, PORT, PROBED = range(34, 37)
needs_links = pytest.mark.needs_root("make network namespaces")


def test_over_ssh(braid, ssh):
    line = braid("probe", "-e", ssh.command, ssh.url("/")).stdout.decode()
    assert re.fullmatch(r"[\d.]+ Mbit/s, round trip [\d.]+ ms, [\d.]+% loss \(\d+ of \d+\)\n", line)


def test_what_cannot_be_probed(braid, theirs):
    assert "speaks GridFTP, which has no probes" in braid.fails(NETWORK, "probe", theirs.url("/"))
    assert "URL of a server" in braid.fails(USAGE, "probe", "/")


def datagram(kind, token, *tally):
    return struct.pack(f">BBxx16s{len(tally)}Q", 1, kind, token, *tally)


def udp_socket(stack, host, port):
    made = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    made.bind((host, 0))
    made.connect(("127.0.0.1", port))
    made.settimeout(20)
    return made


def is_bound(port):
    return run(tool("ss"), "-Hlun", f"src 127.0.0.1:{port}", env=environment()).stdout != b""


def open_responder(client):
    client.send(peer.TALK, [PROBE])
    answer = client.receive(peer.TALK, PORT)
    assert answer.number() == 0
    port = answer.number()
    assert answer.number() == len(answer.data) == 16
    return port, answer.data


def test_only_the_login_is_answered():
    client = peer.FalseClient(SSH_CONNECTION="127.0.0.1 1 127.0.0.1 22")
    port, token = open_responder(client)
    with contextlib.ExitStack() as stack:
        hosts = ("127.0.0.1", "127.0.0.1", "127.0.0.2")
        own, neighbour, stranger = (udp_socket(stack, host, port) for host in hosts)
        probe = datagram(1, token, 9, 0, 0)
        stranger.send(probe)
        for wrong in (b"", probe[:-1], probe + b"x", datagram(1, bytes(16), 9, 0, 0)):
            neighbour.send(wrong)
        own.send(datagram(3, token) + bytes(80))
        neighbour.send(probe)  # another port has shown the token first
        own.send(datagram(3, bytes(16)) + bytes(80))
        own.send(datagram(2, token, 8, 0, 0))
        for stamp in (5, 5, 4, 6):
            own.send(datagram(1, token, stamp, 100, 0))
        assert [own.recv(99), own.recv(99)] == [datagram(2, token, n, 100, 100) for n in (5, 6)]
        for one in (own, neighbour, stranger):
            one.setblocking(False)
            with pytest.raises(BlockingIOError):
                one.recv(99)
    assert is_bound(port)
    client.send(peer.TALK, [PROBED])
    wait_until(lambda: not is_bound(port))
    port, second_token = open_responder(client)
    assert second_token != token
    client.finish()
    assert not is_bound(port)


@contextlib.contextmanager
def far_server(site, *flags, **link):
    """Yields a client, the server's host, and its URL."""
    with Network() as network:
        near, far = network.host(), network.host()
        _, address = network.link(near, far, **link)
        site.ca.issue("far", [address]).save(site.host_file)
        with Daemon([*far.prefix, SERVER, *AS_OURSELVES, *flags], site.server_env()) as server:
            server.await_log("listening")
            yield Client([*near.prefix, BRAID], site.client_env()), far, f"gsiftp://{address}/"


def measure(site, **link):
    with far_server(site, **link) as (braid, _, url):
        [found] = events_in(braid("probe", "--json", url).stdout)
    assert 0 <= found["round_trip_us"] / 1000 - link["rtt_ms"] < 10
    return found


@needs_links
@pytest.mark.once
@pytest.mark.parametrize(("mbit", "rtt_ms"), [(1, 20), (8, 60)])
def test_a_clean_link(own_site, mbit, rtt_ms):
    """The bounds leave room for a busy machine, which stalls the link and then lets it catch up."""
    found = measure(own_site, rate=mbit * MBIT, rtt_ms=rtt_ms, buffer=60_000)
    assert 0.6 < found["bytes_per_second"] * 8 / (mbit * MBIT) < 1.25
    assert found["lost"] == 0 < found["datagrams"]
    assert found["bytes"] * 8 < 5 * mbit * MBIT  # what the link carries in five seconds


@needs_links
@pytest.mark.once
def test_a_lossy_link(own_site):
    """Responses are lost too, and do not count. The rate is what TCP would get."""
    found = measure(own_site, rate=50 * MBIT, rtt_ms=20, loss=0.03, back_loss=0.1)
    expected = 0.03 * found["datagrams"]
    assert found["lost"] > 0
    assert abs(found["lost"] - expected) < 4 * math.sqrt(expected)
    assert found["loss"] == pytest.approx(found["lost"] / found["datagrams"], rel=1e-5)
    assert found["bytes_per_second"] * 8 < 25 * MBIT


@needs_links
def test_firewalls(own_site):
    link = {"rate": 4 * MBIT, "rtt_ms": 2}
    with far_server(own_site, "-port-range", "50000,50000", **link) as (braid, far, url):

        def treat_udp(verdict):
            rules = (
                "flush ruleset; table inet wall { chain in { type filter hook input priority 0;"
                f" udp dport 50000 {verdict}; }}; }}"
            )
            far.run(tool("nft"), "-f", "-", input=rules.encode())

        treat_udp("drop")
        error = braid.fails(NETWORK, "probe", url)
        assert re.search(r"UDP does not reach \S+:50000: no answer; have the firewalls", error)
        treat_udp("reject")
        advice = braid("doctor", url).stdout.decode()
        assert re.search("advice +network +not measured: UDP .*refused; have the firewalls", advice)


@needs_links
@pytest.mark.once
def test_the_example_changes_layers(tmp_path):
    """The link has room for layer 2, of 1.0 Mbit/s, and not for layer 3, of 2.6."""
    (tmp_path / "braid").symlink_to(ROOT / "lib/cm")
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{tmp_path}", f"-L{BUILD}/lib", "-lbraid"]
    program = tmp_path / "layers"
    source = ROOT / "docs/examples/layers.c"
    run("cc", source, *flags, f"-Wl,-rpath,{BUILD}/lib", "-o", program, env=environment())
    with Network() as network:
        near, far = network.host(), network.host()
        _, address = network.link(near, far, 1.5 * MBIT, 40, buffer=8000)
        place = [address, 5004, "sixteen letters."]
        with Daemon([*far.prefix, program, "receive", *place], environment()) as receiver:
            receiver.await_log("ready")
            with Daemon([*near.prefix, program, "send", *place, 60], environment()):
                receiver.await_log("layer 3\nlayer [012]\n")
