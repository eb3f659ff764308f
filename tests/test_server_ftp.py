"""braid-server as an FTP server: ordinary clients, commands on names, and malformed commands."""

import ftplib
import hashlib
import io
import os
import random
import zlib

import pytest

from harness.files import MIB, assert_same, sample
from harness.ftp import Control
from harness.programs import SERVER, environment, run, tool
from harness.servers import braid_server, wait_until


@pytest.mark.parametrize("passive", [True, False])
def test_ftplib(ours, tmp_path, passive):
    with ftplib.FTP(timeout=20) as client:
        client.connect(ours.address, ours.port)
        client.login()
        client.set_pasv(passive)
        client.cwd(str(tmp_path))
        assert client.mkd('a "b"') == f'{tmp_path}/a "b"'
        client.cwd('a "b"')
        assert client.pwd() == f'{tmp_path}/a "b"'
        client.storbinary("STOR raw", io.BytesIO(b"one\ntwo\r\n"))
        client.storbinary("APPE raw", io.BytesIO(b"three"))
        client.storlines("STOR text", io.BytesIO(b"one\ntwo\n"))
        assert (tmp_path / 'a "b"/raw').read_bytes() == b"one\ntwo\r\nthree"
        assert (tmp_path / 'a "b"/text').read_bytes() == b"one\ntwo\n"

        pieces, lines = [], []
        client.retrbinary("RETR raw", pieces.append, rest=4)
        assert b"".join(pieces) == b"two\r\nthree"
        client.rename("raw", "moved")
        assert sorted(client.nlst()) == ["moved", "text"]
        assert dict(client.mlsd(facts=["size"]))["moved"] == {"size": "14"}
        client.dir("-la", lines.append)
        assert sorted((line[0], line.split()[4]) for line in lines) == [("-", "14"), ("-", "8")]
        client.delete("moved")
        client.delete("text")
        client.cwd("..")
        client.rmd('a "b"')
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [[], ["--disable-epsv"], ["-P", "-"]], ids=str)
def test_curl(ours, tmp_path, flags):
    source = sample(tmp_path / "source", MIB + 5)
    url = f"ftp://127.0.0.1:{ours.port}/{tmp_path}/new/copy"
    curl = [tool("curl"), "-sS", *flags]
    run(*curl, "--ftp-create-dirs", "-T", source, url, env=environment())
    (tmp_path / "back").write_bytes(source.read_bytes()[:1000])
    run(*curl, "-C", "-", "-o", tmp_path / "back", url, env=environment())
    assert_same(source, tmp_path / "back")


def test_an_ipv4_client_of_an_ipv6_socket_gets_pasv(site):
    with braid_server(site.server_env(), "-aa", address="::ffff:127.0.0.1") as server:
        server.address = "127.0.0.1"
        with Control(server) as control:
            assert "(127,0,0,1," in control.anonymous()("PASV", 227)


def test_type_a_converts_line_ends(ftp, tmp_path):
    text = b"a\rb\n" * 200_000 + b"\r"
    ftp("TYPE A")
    assert ftp.put(f"STOR {tmp_path}/f", text.replace(b"\n", b"\r\n")).startswith("226")
    assert (tmp_path / "f").read_bytes() == text
    assert ftp.get(f"RETR {tmp_path}/f") == text.replace(b"\n", b"\r\n")


def test_checksums(ftp, tmp_path):
    data = sample(tmp_path / "f", MIB + 3).read_bytes()
    for name in ("md5", "SHA1", "Sha256", "SHA512"):
        assert ftp(f"CKSM {name} 0 -1 {tmp_path}/f")[4:] == hashlib.new(name, data).hexdigest()
    assert ftp(f"CKSM ADLER32 7 9 {tmp_path}/f")[4:] == f"{zlib.adler32(data[7:16]):08x}"
    (tmp_path / "check").write_text("123456789")
    assert ftp(f"CKSM CRC64 0 -1 {tmp_path}/check") == "213 995dc9bbdf1939fa"


def test_a_long_checksum_sends_markers_and_can_be_aborted(ftp):
    ftp("OPTS CKSM Markers=1;")
    ftp.send("CKSM MD5 0 -1 /dev/zero")
    assert "Bytes Processed" in ftp.any_reply()
    ftp("ABOR", 451, 226)


def test_a_failed_read_never_gives_a_digest(ftp, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "Illegal seek" in ftp(f"CKSM MD5 0 -1 {tmp_path}/pipe", 451)


def test_attributes_and_links(ftp, tmp_path):
    (file := tmp_path / "f").write_text("abc")
    ftp(f"MFMT 20200102030405 {file}")
    ftp(f"SITE CHMOD 0640 {file}")
    ftp(f"SITE CHGRP {os.getgid()} {file}")
    ftp("SITE SYMLINKFROM f", 350)
    ftp(f"SITE SYMLINKTO {tmp_path}/link")
    assert (file.stat().st_mtime, file.stat().st_mode) == (1577934245, 0o100640)
    assert ftp(f"MDTM {file}") == "213 20200102030405"
    assert ftp(f"SIZE {file}") == "213 3"
    assert "-rw-r-----" in ftp(f"STAT {file}")
    facts = ftp(f"MLST {tmp_path}/link")
    for fact in ("Type=file;", "Size=3;", "UNIX.mode=0640;", f"UNIX.slink={file};", "X.link=f;"):
        assert fact in facts


def test_home_and_relative_paths(site, tmp_path):
    (tmp_path / "f").write_text("abc")
    with (
        braid_server(site.server_env(), "-aa", "-home-dir", tmp_path) as server,
        Control(server) as control,
    ):
        control.anonymous()
        assert [control(f"SIZE {path}") for path in ("f", "~/f", "./f")] == ["213 3"] * 3
        control("SIZE /~/f", 550)


def test_a_name_cannot_forge_lines(ftp, tmp_path):
    (tmp_path / "x\r\nType=file; forged").touch()
    for verb, count in (("MLSD", 2), ("NLST", 1), ("LIST", 1)):
        assert ftp.get(f"{verb} {tmp_path}").count(b"\n") == count


def test_a_large_listing(ftp, tmp_path):
    names = {f"{number:0100}" for number in range(30_000)}
    for name in names:
        (tmp_path / name).touch()
    assert set(ftp.get(f"NLST {tmp_path}").decode().split()) == names


def test_errors_use_the_words_of_globus(ftp, tmp_path):
    ftp.passive_port()
    missing = ftp(f"RETR {tmp_path}/exists", 550)
    assert "c=PATH_NOT_FOUND" in missing
    assert "No such file or directory" in missing
    assert "exists" not in missing  # gfal2 would take that for EEXIST
    assert "c=PATH_EXISTS" in ftp(f"MKD {tmp_path}", 553)
    for verb in ("RETR", "STOR"):
        ftp.passive_port()
        assert "Is a directory" in ftp(f"{verb} {tmp_path}", 550)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("", 500),
        ("XYZZY", 500),
        ("SITE XYZZY", 500),
        ("RETR", 501),
        ("RETR /etc/passwd", 425),
        (b"SIZE /etc\0/passwd", 501),
        (b"SIZE /etc\rNOOP", 501),
        ("SIZE /" + "a/" * 3000, 451),
        ("TYPE E", 504),
        ("MODE B", 504),
        ("STRU R", 504),
        ("PORT 1,2,3", 501),
        ("PORT 127,0,0,1,256,1", 501),
        ("PORT 127,0,0,1,0,25", 504),
        ("PORT 127,0,0,2,200,0", 504),
        ("EPRT |3|127.0.0.1|5000|", 501),
        ("EPRT |||5000|", 501),
        ("EPRT |1|127.0.0.1|70000|", 501),
        ("EPSV 2", 522),
        ("REST -1", 501),
        ("REST 9-3", 501),
        ("REST 0-5,", 501),
        ("REST 99999999999999999999", 501),
        ("ALLO many", 501),
        ("ERET P 1 /f", 501),
        ("ESTO A -4 /f", 501),
        ("CKSM CRC7 0 -1 /f", 504),
        ("CKSM MD5 0 /f", 501),
        ("MFMT 2020 /f", 501),
        ("MFMT 20201399000000 /f", 501),
        ("SITE CHMOD 99 /f", 501),
        ("OPTS RETR Parallelism=0,0,0;", 501),
        ("OPTS RETR " + "x" * 100, 501),
        ("RNTO /f", 503),
        ("PROT P", 503),
        ("DCAU A", 503),
        ("USER root", 503),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_command_gets_one_error(ftp, command, code):
    ftp(command, code)
    ftp("NOOP", 200)


def test_random_arguments_each_get_one_reply(ftp):
    generator = random.Random(1)
    verbs = [
        "PORT",
        "EPRT",
        "REST",
        "ALLO",
        "TREV",
        "OPTS RETR",
        "OPTS MLST",
        "DCAU",
        "MLST",
        "PBSZ",
    ]
    pieces = ["", "-", "1", "9" * 19, ",", "|", ";", "=", " ", "%s", "~", "Parallelism=", "S", "::"]
    for _ in range(2000):
        argument = "".join(generator.choices(pieces, k=generator.randrange(9)))
        ftp.send(f"{generator.choice(verbs)} {argument}")
        assert ftp.reply()[0] in "2345"
    ftp("SYST", 215)


def test_an_endless_line_ends_the_connection(ftp):
    ftp.socket.sendall(b"A" * 65536)
    ftp.expect(500)
    assert ftp.lines.read() == b""


def test_commands_sent_ahead_are_answered_in_order(ftp, tmp_path):
    for size in range(10):
        sample(tmp_path / str(size), size)
    ftp.socket.sendall(b"".join(f"SIZE {tmp_path}/{n % 10}\nNOOP\n".encode() for n in range(3000)))
    for number in range(3000):
        assert (ftp.reply(), ftp.reply()[:3]) == (f"213 {number % 10}", "200")


def test_timeouts(site):
    flags = ["-aa", "-control-preauth-timeout", "1", "-control-idle-timeout", "2"]
    with braid_server(site.server_env(), *flags) as server:
        with Control(server) as stranger, Control(server) as idle:
            idle.anonymous()
            stranger.expect(421)
            idle("NOOP")
            idle.expect(421)
        wait_until(lambda: not server.children())


def test_the_log_keeps_text_as_text_and_holds_no_password(site):
    with braid_server(site.server_env(), "-aa", "-d", "ALL") as server, Control(server) as control:
        control("USER ftp", 331)
        control("PASS hunter2", 230)
        control("SIZE /\x1b[2J", 550)
        assert "SIZE /\\x1b[2J" in server.log
        assert "hunter2" not in server.log


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["-restrict", "/data"], 2, "unknown option '-restrict'"),
        (["-p"], 2, "-p takes PORT"),
        (["-p", "70000"], 2, "-p takes PORT"),
        (["-policy", "fastest"], 2, "urr, wrr"),
        (["-p", "0"], 3, "braid cred init"),
    ],
)
def test_the_server_refuses_to_start(flags, status, cause):
    env = environment(X509_USER_PROXY="/nonexistent")
    (line,) = run(SERVER, *flags, env=env, status=status).errors.splitlines()
    assert cause in line
