"""Debian's GridFTP clients and braid's, against each server and between each pair of servers."""

import errno
import hashlib
import re
import zlib
from pathlib import Path

import pytest

from harness.files import MIB, assert_same, contents, sample, small_tree
from harness.programs import ROOT, Client, environment, run, tool


@pytest.fixture
def source(tmp_path):
    return sample(tmp_path / "source", 2 * MIB + 3)


@pytest.fixture
def gfal(site):
    env = site.client_env(GFAL_PYTHONBIN="/usr/bin/python3")

    def call(name, *words, status=0, **options):
        """gfal2 sometimes crashes as it cleans up, after it has printed its result."""
        result = run(tool(f"gfal-{name}"), *words, env=env, status=None, **options)
        if result.returncode < 0:
            printed = re.search(r"error: (\d+)", result.errors)
            result.returncode = int(printed[1]) if printed else 0
        assert status in (None, result.returncode), result.errors
        return result

    return call


@pytest.fixture
def arc(site, tmp_path):
    env = site.client_env(HOME=tmp_path)
    return lambda name, *words, **options: run(tool(f"arc{name}"), *words, env=env, **options)


@pytest.fixture(params=["guc", "buc"])
def url_copy(request) -> Client:
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("flags", [[], ["-p", "3", "-dcpriv"], ["-fast", "-nodcau"]], ids=str)
def test_url_copy(url_copy, server, tmp_path, flags):
    tree = small_tree(tmp_path / "tree", 7, per_directory=3)
    url_copy("-r", "-cd", *flags, f"{tree}/", server.url(f"{tmp_path}/a/up/"))
    url_copy("-r", "-cd", *flags, server.url(f"{tmp_path}/a/up/"), f"{tmp_path}/b/down/")
    assert contents(tmp_path / "a/up") == contents(tmp_path / "b/down") == contents(tree)


def test_url_copy_between_servers(url_copy, server, second, tmp_path):
    tree = small_tree(tmp_path / "tree", 7, per_directory=4)
    sample(tree / "large", 5 * MIB)
    flags = ["-r", "-cd", "-pp", "-p", "2", "-dcpriv"]
    url_copy(*flags, server.url(f"{tree}/"), second.url(f"{tmp_path}/copy/"))
    assert contents(tmp_path / "copy") == contents(tree)


def test_globus_url_copy_hands_over_a_data_credential(guc, server, second, source, tmp_path):
    guc("-data-cred", "auto", "-dcpriv", server.url(source), second.url(tmp_path / "copy"))
    assert_same(source, tmp_path / "copy")


def test_gfal(gfal, server, source, tmp_path):
    up, data = tmp_path / "new/up", source.read_bytes()
    gfal("copy", "-p", "-K", "adler32", f"file://{source}", server.url(up))
    gfal("rename", server.url(up), server.url(up.with_name("moved")))
    gfal("chmod", "0600", server.url(up := up.with_name("moved")))
    assert gfal("ls", "-l", server.url(up.parent)).stdout.split()[::8] == [b"-rw-------", b"moved"]
    assert f"{zlib.adler32(data):08x}".encode() in gfal("sum", server.url(up), "ADLER32").stdout
    gfal("copy", server.url(up), f"file://{tmp_path}/down")
    assert_same(source, tmp_path / "down")
    gfal("rm", "-r", server.url(up.parent))
    assert not up.parent.exists()


def test_gfal_derives_the_errno(gfal, server, source, tmp_path):
    gfal("stat", server.url(tmp_path / "exists credential"), status=errno.ENOENT)
    gfal("mkdir", server.url(tmp_path), status=errno.EEXIST)
    gfal("stat", server.url(source / "below"), status=errno.ENOTDIR)
    gfal("cat", server.url(tmp_path / "absent"), status=errno.ENOENT)
    gfal("sum", server.url(tmp_path / "absent"), "MD5", status=errno.ENOENT)


def test_gfal_between_servers(gfal, server, second, source, tmp_path):
    gfal("copy", "-n", "2", server.url(source), second.url(tmp_path / "copy"))
    assert_same(source, tmp_path / "copy")


def test_arc(arc, server, source, tmp_path):
    up = tmp_path / "new/up"
    arc("cp", source, server.url(up))
    assert arc("ls", server.url(up.parent)).stdout.split()[-1] == b"up"
    arc("cp", server.url(up), tmp_path / "down")
    assert_same(source, tmp_path / "down")
    arc("rm", server.url(up))
    assert not up.exists()


def test_arc_between_servers(arc, server, second, source, tmp_path):
    """It relays the data. Debian's build fails at -3, with any server."""
    arc("cp", server.url(source), second.url(tmp_path / "copy"))
    assert_same(source, tmp_path / "copy")


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    jars = ["jglobus-gridftp", "jglobus-ssl-proxies", "jglobus-jsse", "jglobus-gss", "bcprov"]
    jars += ["commons-codec", "commons-io", "commons-lang3", "commons-logging", "log4j-1.2"]
    classes = tmp_path_factory.mktemp("classes")
    path = ":".join([str(classes), *(f"/usr/share/java/{jar}.jar" for jar in jars)])
    brief = "-XX:TieredStopAtLevel=1"  # the optimising compiler never pays for itself here
    source = ROOT / "tests/harness/Copy.java"
    run("javac", f"-J{brief}", "-cp", path, "-d", classes, source, env=environment())
    return ["java", brief, "-cp", path]


@pytest.mark.xdist_group("java")
def test_jglobus(java, site, server, ours, theirs, dsi, source, tmp_path):
    settings = [f"-DX509_USER_PROXY={site.proxy_file}", f"-DX509_CERT_DIR={site.trust}"]
    # jGlobus cannot accept the handshakes of several streams from the file DSI.
    settings += ["-Dbare=true"] * (server is theirs)
    ports = [one.port for one in (server, ours, theirs, dsi)]
    output = run(*java, *settings, "Copy", tmp_path, *ports, env=site.client_env()).stdout.decode()
    digest = hashlib.md5(source.read_bytes()).hexdigest()
    assert {"listed up", f"size {2 * MIB + 3}", f"md5 {digest}"} <= set(output.splitlines())
    for name in ("up", "down", "up-e", "down-e", "third-0", "third-1", "third-2"):
        assert_same(source, Path(tmp_path, name))
