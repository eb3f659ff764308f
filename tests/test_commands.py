"""braid ls, stat, sum, mkdir, mv and rm, against both servers."""

import hashlib
import json
import os
import zlib

from harness.files import MIB, sample
from harness.programs import ACCOUNT, FILES, USAGE


def test_ls(braid, either, tmp_path):
    (tmp_path / "b").write_text("12345")
    (tmp_path / "b").chmod(0o640)
    os.utime(tmp_path / "b", (0, 1577934245))
    (tmp_path / "a\x1b[2J").mkdir()
    (tmp_path / "c").symlink_to(tmp_path / "b")
    url = either.url(tmp_path)
    assert braid("ls", url).stdout == b"a\\x1b[2J\nb\nc\n"
    assert braid("ls", f"{url}/b").stdout == b"b\n"
    directory, file, link = (
        line.split() for line in braid("ls", "-l", url).stdout.decode().splitlines()
    )
    assert directory[0].startswith("d")
    assert file[:2] + file[3:] == ["-rw-r-----", ACCOUNT, "5", "2020-01-02T03:04:05Z", "b"]
    assert link[-3:] == ["c", "->", f"{tmp_path}/b"]
    events = map(json.loads, braid("ls", "--json", url).stdout.splitlines())
    types = {event["name"]: event["type"] for event in events}
    assert types == {"a\x1b[2J": "directory", "b": "file", "c": "link"}
    assert "No such file" in braid.fails(FILES, "ls", f"{url}/missing")


def test_stat(braid, either, tmp_path):
    url = either.url(sample(tmp_path / "f", 42))
    assert b"size:     42\n" in braid("stat", url).stdout
    assert (
        json.loads(braid("stat", "--json", url).stdout).items() >= {"size": 42, "path": url}.items()
    )


def test_sum(braid, either, tmp_path):
    file = sample(tmp_path / "f", MIB + 1)
    data, url = file.read_bytes(), either.url(file)
    expected = {
        name: hashlib.new(name, data).hexdigest() for name in ("md5", "sha1", "sha256", "sha512")
    }
    for name, digest in (expected | {"adler32": f"{zlib.adler32(data):08x}"}).items():
        assert (
            braid("sum", "-a", name, url, file).stdout.decode()
            == f"{digest}  {url}\n{digest}  {file}\n"
        )
    assert json.loads(braid("sum", "--json", url).stdout)["sum"] == expected["md5"]
    braid.fails(FILES, "sum", either.url(tmp_path))


def test_mkdir(braid, either, tmp_path):
    url = either.url(tmp_path)
    braid("mkdir", f"{url}/a", f"{url}/b/")
    assert "File exists" in braid.fails(FILES, "mkdir", f"{url}/a")
    assert "No such file" in braid.fails(FILES, "mkdir", f"{url}/c/d")
    braid("mkdir", "-p", f"{url}/a", f"{url}/c/d/e/")
    assert all((tmp_path / name).is_dir() for name in ("a", "b", "c/d/e"))


def test_mv(braid, either, tmp_path):
    url = either.url(tmp_path)
    (tmp_path / "d").mkdir()
    for name in "ab":
        (tmp_path / name).write_text(name)
    braid("mv", f"{url}/a", f"{url}/c")
    braid("mv", f"{url}/b", f"{url}/c", f"{url}/d")
    assert {path.name: path.read_text() for path in (tmp_path / "d").iterdir()} == {
        "b": "b",
        "c": "a",
    }
    assert "No such file" in braid.fails(FILES, "mv", f"{url}/a", f"{url}/z")
    assert "within one server" in braid.fails(USAGE, "mv", f"{url}/d", tmp_path / "local")


def test_rm(braid, either, tmp_path):
    url = either.url(tmp_path)
    for directory in ("tree/a/b", "kept"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("f", "tree/a/b/f", "tree/f", "kept/f"):
        (tmp_path / name).touch()
    for name in ("link", "tree/a/link"):
        (tmp_path / name).symlink_to(tmp_path / "kept")
    assert "give -r" in braid.fails(FILES, "rm", f"{url}/tree")
    assert "does not remove" in braid.fails(USAGE, "rm", "-r", f"{url}/tree/..")
    assert "No such file" in braid.fails(FILES, "rm", f"{url}/missing", f"{url}/f")
    braid("rm", "-r", f"{url}/tree/", f"{url}/link/")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "kept", tmp_path / "kept/f"]
