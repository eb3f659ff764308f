"""What braid-server offers for third-party copies: pipelining, stripes, addresses and the like."""

import base64
import contextlib
import hashlib
import re
import socket

import pytest

from harness.files import MIB, assert_same, sample
from harness.ftp import TIMEOUT, Control, block, end, read_all, read_blocks, tls_context
from harness.pki import make_ca
from harness.servers import braid_server, dsi_server


def ports_in(reply):
    found = re.findall(r"(\d+),(\d+),(\d+),(\d+),(\d+),(\d+)", reply)
    return [(".".join(one[:4]), int(one[4]) * 256 + int(one[5])) for one in found]


def test_put_get_and_list_in_turn(ftp, tmp_path):
    for number in range(50):
        data = b"%d" % number
        assert ftp.put(f"STOR {tmp_path}/f{number}", data).startswith("226")
        assert ftp.get(f"RETR {tmp_path}/f{number}") == data
        assert len(ftp.get(f"NLST {tmp_path}").split()) == number + 1


def test_fifty_uploads_unanswered_with_one_failing(ftp, tmp_path):
    ftp("MODE E")
    paths = [tmp_path / ("absent/f" if number == 20 else f"f{number}") for number in range(50)]
    with ftp.connect() as connection:
        for path in paths:
            ftp.send(f"STOR {path}")
        connection.sendall(b"".join(block(0, path.name.encode()) + end() for path in paths))
        codes = [ftp.outcome()[:3] for _ in paths]
    assert codes == ["226"] * 20 + ["550"] + ["226"] * 29
    assert all(path.read_text() == path.name for path in paths if path.parent.exists())


def test_fifty_downloads_unanswered_with_one_failing(ftp, tmp_path):
    ftp("MODE E")
    good = [number for number in range(50) if number != 20]
    for number in good:
        (tmp_path / str(number)).write_text(str(number))
    with ftp.listen() as listener:
        for number in range(50):
            ftp.send(f"RETR {tmp_path}/{number}")
        with listener.accept()[0] as connection:
            assert [int(read_blocks(connection)[0]) for _ in good] == good
            assert [ftp.outcome()[:3] for _ in range(50)] == ["226"] * 20 + ["550"] + ["226"] * 29


@pytest.mark.parametrize(("verb", "code"), [("PASV", 127), ("EPSV", 129), ("SPAS", 129)])
def test_delayed_passive(ftp, old, verb, code):
    ftp("OPTS PASV AllowDelayed=1;")
    assert ftp(verb) == "200 Passive delayed."
    reply = ftp(f"RETR {old}", code)
    port = ports_in(reply)[0][1] if "," in reply else int(reply.split("|")[3])
    assert read_all(ftp.connect(port)) == b"precious"
    ftp.expect(150, 226)


@pytest.mark.parametrize("name", ["ours", "dsi"])
@pytest.mark.parametrize(
    ("layout", "shares"),
    [
        ("Partitioned", [{0: b"01234"}, {5: b"56789"}]),
        ("Blocked;BlockSize=3", [{0: b"012", 6: b"678"}, {3: b"345", 9: b"9"}]),
    ],
)
def test_each_stripe_gets_its_share(request, tmp_path, name, layout, shares):
    (tmp_path / "f").write_text("0123456789")
    with Control(request.getfixturevalue(name)) as control, contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in shares]
        control.anonymous()("MODE E")
        control(f"OPTS RETR StripeLayout={layout};")
        ports = [divmod(listener.getsockname()[1], 256) for listener in listeners]
        control("SPOR " + " ".join(f"127,0,0,1,{high},{low}" for high, low in ports))
        control.send(f"RETR {tmp_path}/f")
        assert [read_blocks(stack.enter_context(one.accept()[0])) for one in listeners] == shares
        assert control.outcome().startswith("226")


@pytest.fixture(params=["ours", "dsi"])
def two_addresses(request, site):
    env = site.server_env()
    with (
        braid_server(env, "-aa", "-paths", "127.0.0.1,127.0.0.2")
        if request.param == "ours"
        else dsi_server(env, "-aa", options="path=127.0.0.1,path=127.0.0.2")
    ) as server:
        yield server


def test_an_upload_waits_for_every_stripe(two_addresses, tmp_path):
    with Control(two_addresses) as control:
        control.anonymous()("MODE E")
        first, second = ports_in(control("SPAS", 229))
        assert (first[0], second[0]) == ("127.0.0.1", "127.0.0.2")
        control.send(f"STOR {tmp_path}/f")
        with socket.create_connection(first, TIMEOUT) as one:
            one.sendall(block(0, b"ab") + end())
            control.expect(1)
            with socket.create_connection(second, TIMEOUT) as other:
                other.sendall(block(2, b"cd") + end())
                control.expect(226)
    assert (tmp_path / "f").read_text() == "abcd"


@pytest.mark.parametrize("flags", [[], ["-sbs", "0"], ["-sbs", "70000"]], ids=str)
def test_globus_url_copy_stripes(guc, server, two_addresses, tmp_path, flags):
    source = sample(tmp_path / "source", 3 * MIB + 1)
    guc("-stripe", "-p", "2", *flags, server.url(source), two_addresses.url(tmp_path / "copy"))
    assert_same(source, tmp_path / "copy")


@pytest.mark.parametrize(
    "command",
    [
        "PORT 127,0,0,1,0,22",
        "EPRT |1|169.254.0.9|5000|",
        "EPRT |2|fe80::1|5000|",
        "EPRT |2|::ffff:169.254.0.9|5000|",
        "PORT 0,0,0,0,19,136",
        "SPOR 127,0,0,1,19,136 127,0,0,1,0,25",
    ],
)
def test_addresses_that_are_never_dialled(gsi, command):
    gsi(command, 504)


def test_an_anonymous_login_names_only_itself(ftp, gsi):
    ftp("PORT 127,0,0,2,19,136", 504)
    gsi("PORT 127,0,0,2,19,136", 200)


def test_addresses_stay_in_the_connections_family(site):
    with braid_server(site.server_env(), "-aa", address="::") as server:
        for server.address, stripe in (("127.0.0.1", " 127,0,0,1,"), ("::1", " |2|::1|")):
            with Control(server) as control:
                assert stripe in control.anonymous()("SPAS", 229)
                assert control.get("RETR /dev/null") == b""


@pytest.mark.parametrize("name", ["ours", "dsi"])
def test_only_the_credential_of_dcsc_is_accepted(request, site, old, tmp_path, name):
    shared = make_ca("Anyone").save(tmp_path / "shared.pem")
    with Control(request.getfixturevalue(name)) as control:
        control.anonymous()(b"DCSC P " + base64.b64encode(shared.read_bytes()))
        for command in ("DCAU A", "PBSZ 16384", "PROT P"):
            control(command)
        port = control.passive_port()
        control.send(f"RETR {old}")
        with (
            contextlib.suppress(OSError),
            tls_context(site.proxy_file).wrap_socket(control.connect(port)) as stranger,
        ):
            assert stranger.recv(8) == b""
        with tls_context(shared).wrap_socket(control.connect(port)) as connection:
            assert connection.recv(8) == b"precious"


@pytest.mark.parametrize("name", ["ours", "dsi"])
def test_an_expected_checksum(request, old, name):
    with Control(request.getfixturevalue(name)) as control:
        control.anonymous()(f"SCKS MD5 {hashlib.md5(b'right').hexdigest()}")
        assert re.match("550.*INCORRECT_CHECKSUM", control.put(f"STOR {old}", b"wrong"))
        assert old.read_text() == "precious"
        control(f"SCKS MD5 {hashlib.md5(b'right').hexdigest()}")
        assert control.put(f"STOR {old}", b"right").startswith("226")


def test_mlsc_and_mlsr_list_what_globus_does(server, site, tmp_path):
    (tmp_path / "b/c").mkdir(parents=True)
    (tmp_path / "b/c/g h").touch()
    (tmp_path / "loop").symlink_to(".")
    with Control(server) as control:
        control.login(site.proxy_file)
        control("DCAU N")
        lines = control(f"MLSC {tmp_path}/b").splitlines()[1:-1]
        assert {line.split(" ", 2)[2] for line in lines} - {".."} == {".", "c"}
        lines = control.get(f"MLSR {tmp_path}").decode().splitlines()
        assert {line.split(" ", 1)[1] for line in lines if line} == {
            ".",
            "b",
            "b/c",
            "b/c/g h",
            "loop",
        }
