"""braid between two servers, and with striped servers, dCache and GridFTP over ssh."""

import json
import os
import re

import pytest

from harness.dcache import Door
from harness.files import MIB, assert_same, hidden_files, sample, small_tree, snapshot
from harness.mock import Login, Mock
from harness.programs import (
    ACCOUNT,
    CREDENTIALS,
    FILES,
    HEEDING_MODES,
    INTEGRITY,
    NETWORK,
    SERVER,
    USAGE,
    tool,
)
from harness.servers import AS_OURSELVES, braid_server, globus_server, striped_globus
from harness.ssh import sshd


@pytest.fixture
def source(tmp_path):
    return sample(tmp_path / "source", 9 * MIB + 1)


def test_a_tree_between_each_pair(braid, server, second, tmp_path):
    tree = small_tree(tmp_path / "tree", 150)
    sample(tree / "large", 17 * MIB).chmod(0o600)
    (tree / "d1/e 1/f21").chmod(0o600)
    result = braid("cp", "-r", "--json", server.url(f"{tree}/"), second.url(tmp_path / "copy"))
    assert snapshot(tmp_path / "copy") == snapshot(tree)
    summary = json.loads(result.stdout.splitlines()[-1])
    size = sum(path.stat().st_size for path in tree.rglob("*") if path.is_file())
    assert (summary["files"], summary["bytes"]) == (151, size)


@pytest.mark.parametrize(
    "flags", [["-p0"], ["-p8", "--clear"], ["--no-verify"], ["--relay"]], ids=str
)
def test_other_ways(braid, ours, theirs, source, tmp_path, flags):
    (tmp_path / "in").mkdir()
    (empty := tmp_path / "empty").touch()
    braid("cp", *flags, ours.url(source), ours.url(empty), theirs.url(tmp_path / "in"))
    braid("cp", *flags, theirs.url(tmp_path / "in/source"), ours.url(tmp_path / "back"))
    assert_same(source, tmp_path / "back")
    assert_same(empty, tmp_path / "in/empty")


def test_sync_between_servers(braid, ours, theirs, tmp_path):
    tree, copy = small_tree(tmp_path / "tree", 30), tmp_path / "copy"
    braid("sync", f"{tree}/", copy)
    (copy / "extra").touch()
    changed = tree / "d0/e 0/f3"
    sample(changed, changed.stat().st_size, seed=99)
    os.utime(changed, (0, (copy / "d0/e 0/f3").stat().st_mtime))
    output = braid("sync", "-cv", "--delete", theirs.url(f"{tree}/"), ours.url(copy)).stdout
    assert sorted(line.split()[0] for line in output.splitlines()) == [b"delete", b"update"]
    assert snapshot(copy) == snapshot(tree)


def test_a_file_onto_itself_and_a_tree_into_itself(braid, server, old):
    braid("cp", server.url(old), server.url(old, host="127.0.0.1"))
    assert old.read_text() == "precious"
    assert "inside it" in braid.fails(
        USAGE, "cp", "-r", server.url(old.parent), server.url(old.parent / "sub")
    )


def test_an_ftp_url_at_one_end_is_clear_at_both(braid, ours, theirs, source, tmp_path):
    braid("cp", theirs.url(source), ours.url(tmp_path / "copy", "ftp"))
    assert_same(source, tmp_path / "copy")


def test_data_between_servers_is_encrypted(braid, site, source, tmp_path):
    env = site.server_env()
    with braid_server(env, "-encrypt-data") as first, globus_server(env, "-encrypt-data") as second:
        braid("cp", first.url(source), second.url(tmp_path / "copy"))
        braid.fails(CREDENTIALS, "cp", "--clear", first.url(source), second.url(tmp_path / "clear"))
    assert_same(source, tmp_path / "copy")


@pytest.mark.parametrize("start", [braid_server, globus_server])
@pytest.mark.parametrize("flags", [[], ["--no-verify"], ["--relay"]], ids=str)
def test_refused_files_do_not_disturb_the_rest(braid, site, tmp_path, start, flags):
    """A server that refuses one file of a batch takes or gives the next one's data in its place."""
    tree, copy = tmp_path / "tree", tmp_path / "copy"
    for number in range(30):
        (tree / f"d{number % 3}").mkdir(parents=True, exist_ok=True)
        sample(tree / f"d{number % 3}/f{number}", 1000, seed=number)
    expected = snapshot(tree)
    (tree / "d0/f9").chmod(0)
    rules = ["-rp", f"{tmp_path},R{copy}/d1/.braid*"]
    with start(site.server_env(), *rules, prefix=HEEDING_MODES) as server:
        errors = braid(
            "cp", "-r", *flags, server.url(f"{tree}/"), server.url(copy), status=FILES
        ).errors
    assert re.search("d0/f9: source: .*denied", errors)
    assert len(errors.splitlines()) == 11
    arrived = {name: facts[2] for name, facts in snapshot(copy).items() if "/" in name}
    assert arrived == {
        name: facts[2] for name, facts in expected.items() if re.fullmatch("d[02]/f(?!9$).*", name)
    }


def test_a_source_that_lies_is_found_out(braid, ours, old):
    class Liar(Door):
        features = ("PARALLEL", "GETPUT", "MODEX", "MLST Size*;Type*;", "CKSUM ADLER32")

        def cksm(self, _):
            return "213 1"

    with Mock(Liar, {"/f": b"data"}) as mock:
        assert "checksums differ" in braid.fails(
            INTEGRITY, "cp", mock.url("/f"), ours.url(old, "ftp")
        )
    assert old.read_text() == "precious"
    assert not hidden_files(old.parent)


def test_servers_that_cannot_connect_are_relayed(braid, ours, old):
    class Walled(Login):
        def retr(self, path):
            return super().retr(path) if self.listener else "425 Connection refused."

    with Mock(Walled, {"/f": b"data"}) as mock:
        ends = [mock.url("/f"), ours.url(old, "ftp")]
        assert "--relay" in braid.fails(NETWORK, "cp", *ends)
        assert old.read_text() == "precious"
        braid("cp", "--relay", *ends)
    assert old.read_text() == "data"


def test_two_identities(buc, own_site, source, tmp_path):
    other = own_site.ca.issue("Second User")
    own_site.map(own_site.user, other)
    env, buc = own_site.server_env(), buc.using(**own_site.client_env())
    with braid_server(env, "-encrypt-data") as first, globus_server(env, "-encrypt-data") as second:
        flags = ["-sc", own_site.proxy_file, "-dc", other.proxy().save(tmp_path / "other.pem")]
        buc(*flags, first.url(source), second.url(tmp_path / "copy"))
    assert_same(source, tmp_path / "copy")


def test_a_striped_globus_server(braid, buc, site, ours, source, tmp_path):
    """Both nodes take part, except in sending to a server that has one address."""

    def parts():
        logs = [(tmp_path / node).read_text() for node in ("127.0.0.2", "127.0.0.3")]
        return [len(re.findall("Finished transferring", log)) for log in logs]

    with striped_globus(site.server_env(), tmp_path) as front:
        braid("cp", "--stripe", source, front.url(tmp_path / "up"))
        braid("cp", "--stripe", front.url(tmp_path / "up"), tmp_path / "down")
        buc("-stripe", "-sbs", "0", front.url(tmp_path / "down"), ours.url(tmp_path / "out"))
        buc("-stripe", "-sbs", "64K", ours.url(tmp_path / "out"), front.url(tmp_path / "in"))
        assert sum(parts()) == 7
        assert min(parts()) >= 2
        tree = small_tree(tmp_path / "tree", 25)
        braid("cp", "-r", "--stripe", f"{tree}/", front.url(tmp_path / "tree-up"))
        braid("cp", "-r", "--stripe", front.url(f"{tmp_path}/tree-up/"), tmp_path / "tree-down")
    assert_same(source, tmp_path / "in")
    assert snapshot(tmp_path / "tree-down") == snapshot(tree)


def verbs(mock):
    return {command.split()[0] for command in mock.commands}


def test_dcache(braid, buc, site, ours, tmp_path):
    listing = [b"Type=file;Size=3; a", b"Type=file;Size=2; b"]
    with Mock(Door, {"/d/a": b"one", "/d/b": b"to"}, {"/d": listing}, site) as door:
        assert "--clear" in braid.fails(CREDENTIALS, "cp", door.url("/d/a"), "-")
        assert "-dcpriv" in buc.fails(1, "-dcpriv", door.url("/d/a"), "-")
        braid("cp", "-r", "--clear", "-p1", door.url("/d"), tmp_path)
        braid("cp", "--clear", tmp_path / "d/a", tmp_path / "d/b", door.url("/"))
        assert not verbs(door) & {"GET", "PUT"}
        assert buc(door.url("/a"), "-").stdout == b"one"
        buc(tmp_path / "d/b", door.url("/x;y"))
        buc(ours.url(tmp_path / "d/a"), door.url("/third"))
        buc(door.url("/x;y"), ours.url(tmp_path / "back"))
        assert [one[:3] for one in door.commands if "path=" in one] == ["GET", "PUT", "PUT"]
    assert (door.files["/third"], (tmp_path / "back").read_text()) == (b"one", "to")


@pytest.fixture(params=[SERVER, "globus-gridftp-server"], ids=["ours", "theirs"])
def sshftp(request, site, tmp_path):
    """A host that has a GridFTP server for sshftp://, and no braid."""
    script = tmp_path / "sshftp"
    flags = " ".join(["-c /dev/null -ssh -encrypt-data", *AS_OURSELVES])
    script.write_text(f"#!/bin/sh\nX509_CERT_DIR={site.trust} exec {tool(request.param)} {flags}\n")
    script.chmod(0o755)
    with sshd(tmp_path, path=tmp_path) as ssh:
        ssh.script = script
        ssh.url = lambda path: f"sshftp://{ACCOUNT}@127.0.0.1{path}"
        yield ssh


def test_gridftp_over_ssh_is_encrypted(braid, buc, sshftp, theirs, source, tmp_path):
    words = ["cp", "-e", sshftp.command]
    assert ".globus/sshftp" in braid.fails(NETWORK, *words, sshftp.url(source), "-")
    braid, buc = (one.using(GLOBUS_REMOTE_SSHFTP=sshftp.script) for one in (braid, buc))
    braid(*words, source, sshftp.url(tmp_path / "up"))
    braid(*words, sshftp.url(tmp_path / "up"), theirs.url(tmp_path / "on"))
    buc(
        "-rsh", sshftp.command, "-dcpriv", "-p", "3", sshftp.url(tmp_path / "on"), tmp_path / "down"
    )
    assert_same(source, tmp_path / "down")
    assert b"source\n" in braid("ls", "-e", sshftp.command, sshftp.url(tmp_path)).stdout


@pytest.mark.needs_root("give globus-url-copy another ssh")
def test_globus_url_copy_over_ssh(guc, sshftp, source, tmp_path):
    (script := tmp_path / "gridftp-ssh").write_text(
        f"#!/bin/sh\nexec {sshftp.command} $2 {sshftp.script}\n"
    )
    script.chmod(0o755)
    swap = 'mount --bind "$0" /usr/share/globus/gridftp-ssh && exec "$@"'
    guc = guc.using("unshare", "--mount", "sh", "-c", swap, script)
    url = "sshftp://127.0.0.1"
    guc("-data-cred", "auto", "-dcpriv", "-p", "2", f"{url}{source}", f"{url}{tmp_path}/copy")
    assert_same(source, tmp_path / "copy")
