"""braid-url-copy, beside globus-url-copy wherever the two are to agree."""

import os
import re
import signal
import socket
import subprocess

import pytest

from harness.files import MIB, assert_same, contents, hidden_files
from harness.mock import Mock
from harness.programs import ROOT, WITHOUT_PRIVILEGE
from harness.servers import braid_server
from harness.ssh import free_port


@pytest.fixture(params=["ours", "theirs"])
def url(request):
    return request.getfixturevalue(request.param).url


@pytest.fixture
def tree(tmp_path):
    for name in ("a.txt", "b c.txt", "d.dat", ".e.txt", "sub/f.txt", "x[1]"):
        (path := tmp_path / "tree" / name).parent.mkdir(exist_ok=True)
        path.write_text(name)
    (tmp_path / "tree/link").symlink_to("d.dat")
    return tmp_path / "tree"


def test_every_flag_of_globus_is_known(buc, guc):
    manual = guc("-help", status=None)
    flags = re.findall(
        r"^ +(-[\w-]+(?: \| -[\w-]+)*)", (manual.stdout + manual.stderr).decode(), re.MULTILINE
    )
    assert len(flags) > 60
    migration = (ROOT / "docs/migration.md").read_text()
    for names in (line.split(" | ") for line in flags):
        assert any(f"`{name}`" in migration for name in names)
        for name in names:
            assert "unknown option" not in buc(name, status=None).errors


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-udt", "a", "b"], "-udt belongs to a part of Globus"),
        (["-preserve", "a", "b"], "-preserve belongs"),
        (["-dcpriv", "-nodcau", "a", "b"], "cannot go with -nodcau"),
        (["-p", "many", "a", "b"], "-p takes N"),
        (["a"], "a source and a target"),
        ([], "a source and a target"),
        (["http://localhost/a", "b"], "does not speak"),
        (["-f", "/nonexistent"], "No such file"),
    ],
)
def test_what_is_refused(buc, words, cause):
    assert cause in buc.fails(1, *words)


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ([], ""),
        (["-r"], ""),
        ([], "*.txt"),
        (["-r"], "[ds]*"),
        ([], "a.txt"),
        ([], "x%5B1%5D"),
        (["-a"], "link"),
    ],
    ids=str,
)
def test_the_same_files_arrive(buc, guc, url, tree, tmp_path, flags, name):
    guc("-cd", *flags, url(f"{tree}/") + name, f"file://{tmp_path}/theirs/")
    buc("-cd", *flags, url(f"{tree}/") + name, f"file://{tmp_path}/down/")
    buc("-cd", *flags, f"file://{tree}/{name}", url(f"{tmp_path}/new/up/"))
    assert (
        contents(tmp_path / "down")
        == contents(tmp_path / "new/up")
        == contents(tmp_path / "theirs")
        != {}
    )
    assert not (tmp_path / "down/link").is_symlink()


def test_failures_exit_with_1_and_harm_nothing(buc, url, tree, old, tmp_path):
    assert "No such file" in buc.fails(1, url(tree / "absent"), old)
    assert "no file matches" in buc.fails(1, url(tree) + "/z*", f"{tmp_path}/")
    assert "with a slash" in buc.fails(1, "-r", url(tree), f"{tmp_path}/copy/")
    assert "No such file" in buc.fails(1, old, url(tmp_path / "no/directory"))
    assert "cannot connect" in buc.fails(1, f"gsiftp://localhost:{free_port()}/f", old)
    assert old.read_text() == "precious"


def test_pipes_and_devices(buc, url, tmp_path):
    buc("-", url(tmp_path / "f"), input=b"piped")
    assert buc("-vb", url(tmp_path / "f"), "-").stdout == b"piped"
    buc(tmp_path / "f", url("/dev/null"))
    result = buc("-t", "1", "-vb", "-p", "2", url("/dev/zero"), "/dev/null", status=1)
    assert int(re.findall(rb"(\d+) bytes +[\d.]+ MB/sec avg", result.stdout)[-1]) > MIB
    assert result.errors == "braid-url-copy: the time of -t was up before all was copied\n"


@pytest.mark.parametrize("flags", [[], ["-p", "2"]], ids=str)
@pytest.mark.parametrize("way", ["down", "up", "third", "local"])
def test_a_part(buc, url, old, tmp_path, way, flags):
    (source := tmp_path / "source").write_text("0123456789AB")
    ends = [
        url(source) if way in ("down", "third") else source,
        url(old) if way in ("up", "third") else old,
    ]
    buc(*flags, "-off", "2", "-len", "3", *ends)
    assert old.read_text() == "pr234ous"
    buc(*flags, "-off", "7", *ends)
    assert old.read_text() == "pr234ou789AB"
    assert buc("-off", "9", "-len", "1K", ends[0], "-").stdout == b"9AB"


@pytest.mark.parametrize(
    ("level", "copied"),
    [
        (0, "absent"),
        (1, "absent resized"),
        (2, "absent older resized"),
        (3, "absent newer older resized"),
    ],
)
def test_sync_levels(buc, guc, url, tmp_path, level, copied):
    (tmp_path / "from").mkdir()
    for client, target in ((guc, tmp_path / "theirs"), (buc, tmp_path / "ours")):
        target.mkdir()
        for name, text, time in (
            ("absent", "", 0),
            ("resized", "o", 3000),
            ("older", "old", 1000),
            ("newer", "old", 3000),
        ):
            (tmp_path / "from" / name).write_text("new")
            os.utime(tmp_path / "from" / name, (2000, 2000))
            if text:
                (target / name).write_text(text)
                os.utime(target / name, (time, time))
        client("-sync", "-sync-level", level, f"{tmp_path}/from/", url(f"{target}/"))
        assert (
            sorted(name for name, data in contents(target).items() if data == b"new")
            == copied.split()
        )


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_list_as_it_is_really_saved(buc, url, tree, tmp_path, line_end):
    text = (
        f'\ufeff# two\r\n\r\n\t"{url(tree / "b c.txt")}"\t"file://{tmp_path}/one" 0,-1 size=7;\r\n'
        f"{tmp_path}/one {url(tmp_path / 'two')}\r\n"
        f"{url(tmp_path / 'two')} {url(tmp_path / 'three')}\r\n"
        f"{url(tmp_path / 'three')} {url(tmp_path / 'four')}\r\n"
        f"{url(tree / 'sub')}/ {tmp_path}/sub/\r\n"
        f"{url(tree / 'd.dat')} {tmp_path}/one 1,2"
    )
    buc("-f", "-", input=text.replace("\r\n", line_end).encode())
    assert [(tmp_path / name).read_text() for name in ("four", "one", "sub/f.txt")] == [
        "b c.txt",
        "b.d.txt",
        "sub/f.txt",
    ]
    assert "line 2" in buc.fails(
        1, "-f", "-", input=f"{tree}/a.txt {tmp_path}/no\nb c.txt d\n".encode()
    )
    assert not (tmp_path / "no").exists()


def test_a_missing_directory_names_the_flag_that_makes_it(buc, tree, tmp_path):
    assert "give -cd" in buc.fails(1, tree / "a.txt", tmp_path / "no/such")


def test_a_long_list_is_one_login(buc, site, theirs, tree, tmp_path):
    lines = [
        f"{theirs.url(tree / 'a.txt')} {theirs.url(tmp_path / f'to/{n % 3}/{n}')}\n"
        for n in range(300)
    ]
    errors = buc("-dbg", "-cd", "-f", "-", input="".join(lines).encode()).errors
    assert list(contents(tmp_path / "to").values()) == [b"a.txt"] * 300
    assert errors.count("AUTH GSSAPI") == 2


def test_a_dump_file_holds_what_is_left(buc, guc, ours, tree, tmp_path):
    dump, unprivileged = tmp_path / "dump", buc.using(*WITHOUT_PRIVILEGE)
    (tmp_path / "list").write_text(
        f"{tree}/ {ours.url(tmp_path / 'up')}/\n{tree}/a.txt {ours.url(tmp_path / 'a')}\n"
        f"{tree}/late {ours.url(tmp_path)}/\n"
    )
    (tree / "b c.txt").chmod(0)
    unprivileged("-r", "-df", dump, "-f", tmp_path / "list", status=1)
    assert dump.read_text().splitlines() == [
        f'"file://{tree}/b%20c.txt" "{ours.url(tmp_path / "up/b c.txt")}" 0,-1',
        f'"file://{tree}/late" "{ours.url(tmp_path)}/" 0,-1',
    ]
    (tree / "b c.txt").chmod(0o644)
    (tree / "late").write_text("late")
    buc("-df", dump, "ignored", "too")
    assert contents(tmp_path / "up") | {"late": b"late"} == contents(tree)
    assert (tmp_path / "late").exists()
    for client in (guc, buc):
        client("-df", dump, status=2)


def test_each_reads_the_others_dump(buc, guc, url, tree, tmp_path):
    for writer, reader, target in ((guc, buc, tmp_path / "one"), (buc, guc, tmp_path / "two")):
        writer("-r", "-do", tmp_path / "dump", url(f"{tree}/sub/"), f"file://{target}/")
        assert not contents(target)
        reader("-cd", "-f", tmp_path / "dump")
        assert contents(target) == contents(tree / "sub")
        (tmp_path / "dump").unlink()


def test_an_offset_in_a_dump_file_is_not_believed(buc, ours, tree, old, tmp_path):
    (tmp_path / "dump").write_text(f'"file://{tree}/a.txt" "{ours.url(old)}" 3,-1\n')
    buc("-df", tmp_path / "dump")
    assert old.read_text() == "a.txt"


def test_an_interrupted_copy_stays_in_the_dump_file(buc, ours, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    words = ["-df", tmp_path / "dump", tmp_path / "pipe", ours.url(tmp_path / "copy")]
    with buc.start(*words, stderr=subprocess.DEVNULL) as job, open(tmp_path / "pipe", "wb"):
        job.send_signal(signal.SIGINT)
        assert job.wait() == -signal.SIGINT
    assert "/pipe" in (tmp_path / "dump").read_text()
    assert not (tmp_path / "copy").exists()


def test_listings_and_names_look_the_same(buc, guc, url, tree, tmp_path):
    def lines(client, words):
        (tmp_path / "b").unlink(missing_ok=True)  # braid would leave an equal copy alone
        return {line for line in client(*words).stdout.splitlines() if line[:1] != b"g"} - {b""}

    for words in (
        ["-r", "-list", url(f"{tree}/")],
        ["-list", url(tree) + "/*.txt"],
        ["-v", url(tree / "a.txt"), f"file://{tmp_path}/b"],
    ):
        assert lines(buc, words) == lines(guc, words)


def test_data_is_encrypted_wherever_it_can_be(buc, site, old):
    with braid_server(site.server_env(), "-encrypt-data", "-aa") as server:
        assert buc(server.url(old), "-").stdout == b"precious"
        assert (
            buc("-data-cred", "auto", "-dcpriv", server.url(old, "ftp"), "-").stdout == b"precious"
        )
        assert "cannot encrypt" in buc.fails(1, "-dcpriv", server.url(old, "ftp"), "-")
        buc.fails(1, "-nodcau", server.url(old), "-")
    with Mock(files={"/f": b"data"}, site=site) as mock:
        assert buc(mock.url("/f"), "-").stdout == b"data"
        assert "cannot encrypt" in buc.fails(1, "-dcsafe", mock.url("/f"), "-")


def test_subjects_and_credentials(buc, site, url, old):
    without = buc.using(X509_USER_PROXY="/nonexistent")
    assert (
        without("-cred", site.proxy_file, "-ss", site.host.dn, url(old), "-").stdout == b"precious"
    )
    buc("-s", "host@localhost", "-ds", "/O=Other", url(old), "-")
    assert "not /O=Other" in buc.fails(1, "-ds", "/O=Other", old, url(old))


def test_relative_paths_and_aliases(buc, site, old, tmp_path):
    with braid_server(site.server_env(), "-home-dir", tmp_path) as server:
        (tmp_path / "aliases").write_text(
            f"# ours\n@dtn\nlocalhost:{server.port}\n127.0.0.1:{server.port}\n"
        )
        assert (
            buc("-rp", "-af", tmp_path / "aliases", "gsiftp://dtn/old", "-").stdout == b"precious"
        )


def test_flags_that_change_the_commands(buc, theirs, old, tmp_path):
    def said(*flags, **variables):
        ends = [theirs.url(old), theirs.url(tmp_path / "copy")]
        errors = buc.using(**variables)("-dbg", *flags, *ends).errors
        assert_same(old, tmp_path / "copy")
        (tmp_path / "copy").unlink()
        return errors

    assert re.search("ALLO 8(?s:.*)CKSM SHA256", said("-checksum-alg", "sha256"))
    assert not re.search("ALLO|CKSM \\w+ 0", said("-no-allo", "-no-verify"))
    assert "MODE E" not in said(GLOBUS_FTP_CLIENT_SOURCE_PASV=1)
    errors = said(
        "-notpt",
        "-p",
        "3",
        GLOBUS_HOSTNAME="127.0.0.5",
        GLOBUS_TCP_PORT_RANGE=f"{(port := free_port())},{port}",
    )
    assert f"PORT 127,0,0,5,{port // 256},{port % 256}" in errors


def test_restarts_wait_for_a_server(buc, site, old):
    url = f"gsiftp://localhost:{(port := free_port())}{old}"
    with socket.create_server(("127.0.0.1", port)) as listener:
        with buc.start(
            "-rst-retries", "2", url, "copy", cwd=old.parent, stderr=subprocess.DEVNULL
        ) as job:
            for _ in range(3):
                listener.accept()[0].close()
        assert job.returncode == 1
    with buc.start(
        "-rst", "-rst-retries", "0", url, "copy", cwd=old.parent, stderr=subprocess.PIPE
    ) as job:
        assert b"trying again" in job.stderr.readline()
        with braid_server(site.server_env(), port=port):
            assert job.wait(60) == 0
    assert_same(old, old.parent / "copy")


def test_a_stalled_transfer_is_given_up(buc, ours, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    keeper = os.open(tmp_path / "pipe", os.O_RDWR)
    errors = buc.using(GUC_STALL_TIMEOUT=1).fails(
        1, ours.url(tmp_path / "pipe", "ftp"), tmp_path / "copy"
    )
    os.close(keeper)
    assert "no data moved for 1 seconds" in errors
    assert not hidden_files(tmp_path)
