"""Each of braid's ends against the other end of Globus, and against each other."""

from pathlib import Path

import pytest

from harness.files import GIB, MIB, assert_same, roomy_directory, sample, sparse_sample
from harness.servers import braid_server, globus_server

SIZES = [0, 1, 3 * MIB + 4099]
THOROUGH = pytest.mark.thorough
# 0 is stream mode.
STREAMS = [0, 1, pytest.param(2, marks=THOROUGH), pytest.param(5, marks=THOROUGH), 16]
VERSIONS = ["TLS1_2_VERSION", "TLS1_3_VERSION"]


def only(version):
    return {"GLOBUS_GSSAPI_MIN_TLS_PROTOCOL": version, "GLOBUS_GSSAPI_MAX_TLS_PROTOCOL": version}


def up_and_down(copy, url, source, directory):
    """copy takes a source and a target. The large files do not both fit, so one goes first."""
    for target, ends in (
        (directory / "up", (source, url(directory / "up"))),
        (directory / "down", (url(source), directory / "down")),
    ):
        copy(*ends)
        assert_same(source, target)
        target.unlink()


def guc_streams(streams):
    return ["-p", streams] if streams else []


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("protection", [["-nodcau"], [], ["-dcsafe"], ["-dcpriv"]], ids=str)
@pytest.mark.parametrize("streams", STREAMS)
def test_globus_url_copy_with_braid_server(guc, ours, tmp_path, streams, protection, version):
    def copy(*ends):
        guc.using(**only(version))(*guc_streams(streams), *protection, *ends)

    for size in SIZES:
        up_and_down(copy, ours.url, sample(tmp_path / "source", size), tmp_path)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("protection", [["--clear"], []], ids=str)
@pytest.mark.parametrize("streams", STREAMS)
def test_braid_with_each_server(braid, either, tmp_path, streams, protection, version):
    def copy(*ends):
        assert braid.using(**only(version))("cp", "-p", streams, *protection, *ends).errors == ""

    for size in SIZES:
        up_and_down(copy, either.url, sample(tmp_path / "source", size), tmp_path)


@pytest.mark.parametrize("policy", ["urr", "wrr"])
@pytest.mark.parametrize("flags", [[], ["--clear", "--no-verify"], ["-p", "7"]], ids=str)
def test_policies_and_automatic_streams(braid, either, tmp_path, flags, policy):
    source = sample(tmp_path / "source", 40 * MIB + 1)
    up_and_down(
        lambda *ends: braid("cp", "--policy", policy, *flags, *ends), either.url, source, tmp_path
    )


@pytest.mark.xdist_group("large")
@pytest.mark.parametrize(
    ("client", "server", "flags"),
    [
        pytest.param("guc", "ours", [], marks=THOROUGH),
        pytest.param("guc", "ours", ["-p", "4", "-dcpriv"], marks=THOROUGH),
        pytest.param("braid", "theirs", ["-p", "4"], marks=pytest.mark.once),
        pytest.param("braid", "theirs", ["-p", "0", "--clear", "--no-verify"], marks=THOROUGH),
        ("braid", "ours", ["-p", "3"]),
    ],
    ids=str,
)
def test_over_4_gib(request, client, server, flags):
    program, url = request.getfixturevalue(client), request.getfixturevalue(server).url
    command = [*(["cp"] if client == "braid" else []), *flags]
    with roomy_directory(5 * GIB) as name:
        source = sparse_sample(Path(name, "source"), 4 * GIB + MIB + 77)
        up_and_down(lambda *ends: program(*command, *ends, timeout=300), url, source, Path(name))


@pytest.mark.parametrize("flags", [[], ["-p", "3"], ["-p", "8", "-dcpriv"]], ids=str)
def test_third_party_copies_with_globus(guc, ours, theirs, tmp_path, flags):
    """The Globus server accepts the P-256 proxy that braid-server had delegated to it."""
    for size in (0, 2 * MIB + 3):
        source = sample(tmp_path / "source", size)
        guc(*flags, ours.url(source), theirs.url(tmp_path / "there"))
        guc(*flags, theirs.url(tmp_path / "there"), ours.url(tmp_path / "back"))
        assert_same(source, tmp_path / "back")


@pytest.mark.parametrize("flags", [[], ["-fast"], ["-p", "3", "-cc", "2", "-dcpriv"]], ids=str)
def test_globus_url_copy_moves_trees(guc, ours, tmp_path, flags):
    names = [f"d{n % 3}/sub dir/f{n}" for n in range(20)]
    for number, name in enumerate(names):
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        sample(tmp_path / "tree" / name, number * 1001)
    guc("-r", "-cd", *flags, f"{tmp_path}/tree/", ours.url(f"{tmp_path}/up/"))
    guc("-r", "-cd", *flags, ours.url(f"{tmp_path}/up/"), f"{tmp_path}/down/")
    for name in names:
        assert_same(tmp_path / "tree" / name, tmp_path / "down" / name)


def test_globus_url_copy_options(guc, ours, tmp_path):
    source = sample(tmp_path / "source", MIB)
    copy = tmp_path / "copy"
    guc("-verify-checksum", "-tcp-bs", "1000000", "-vb", source, ours.url(copy))
    assert_same(source, copy)
    assert b"copy" in guc("-list", ours.url(f"{tmp_path}/")).stdout

    expected = bytearray(copy.read_bytes())
    patch = sample(tmp_path / "patch", MIB, seed=1)
    expected[1000:6000] = patch.read_bytes()[1000:6000]
    guc("-off", "1000", "-len", "5000", "-p", "2", ours.url(patch), ours.url(copy))
    assert copy.read_bytes() == expected


@pytest.mark.parametrize("start", [braid_server, globus_server])
@pytest.mark.parametrize("streams", [0, 3])
def test_braid_over_ipv6(braid, site, tmp_path, start, streams):
    with start(site.server_env(), address="::1") as server:
        source = sample(tmp_path / "source", MIB + 1)
        up_and_down(lambda *ends: braid("cp", "-p", streams, *ends), server.url, source, tmp_path)


@pytest.mark.parametrize("streams", [0, 3])
def test_globus_url_copy_over_ipv6(guc, site, tmp_path, streams):
    with braid_server(site.server_env(), address="::1") as server:
        source = sample(tmp_path / "source", MIB + 1)
        flags = ["-ipv6", *guc_streams(streams)]
        up_and_down(lambda *ends: guc(*flags, *ends), server.url, source, tmp_path)


@pytest.mark.parametrize("start", [braid_server, globus_server])
@pytest.mark.parametrize("streams", [0, 3])
def test_braid_over_anonymous_ftp(braid, site, tmp_path, start, streams):
    with start(site.server_env(), "-aa") as server:
        up_and_down(
            lambda *ends: braid("cp", "-p", streams, *ends),
            lambda path: server.url(path, "ftp"),
            sample(tmp_path / "source", MIB + 1),
            tmp_path,
        )


@pytest.mark.parametrize("start", [braid_server, globus_server])
def test_data_is_encrypted_unless_told_otherwise(braid, site, tmp_path, start):
    source = sample(tmp_path / "source", 1000)
    with start(site.server_env(), "-encrypt-data") as server:
        up_and_down(lambda *ends: braid("cp", *ends), server.url, source, tmp_path)
        refused = braid("cp", "--clear", server.url(source), tmp_path / "clear", status=3)
    assert "Encryption is required" in refused.errors
    assert not (tmp_path / "clear").exists()
