"""braid cred, checked by the Globus tools."""

import json
import shlex

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from harness import pki
from harness.files import assert_same, sample, snapshot
from harness.programs import ACCOUNT, BRAID, CREDENTIALS, USAGE, Client, environment, run, tool
from harness.servers import braid_server, globus_server


def sourced(path):
    pairs = (shlex.split(line)[1].split("=", 1) for line in path.read_text().splitlines())
    return environment(**dict(pairs))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("cred") / "it's a site"
    run(BRAID, "cred", "init", root, env=environment())
    return root


def fields(output):
    pairs = (line.split(":", 1) for line in output.decode().splitlines())
    return {name.strip(): value.strip() for name, value in pairs}


@pytest.mark.parametrize("start", [braid_server, globus_server])
@pytest.mark.parametrize(
    "maker", [["braid"], ["braid", "--limited"], ["grid-proxy-init"], []], ids=str
)
def test_globus_accepts_the_site_and_its_proxies(made, tmp_path, start, maker):
    env = sourced(made / f"users/{ACCOUNT}/client.env")
    if maker:
        command = (
            [BRAID, "cred", "proxy", *maker[1:]] if maker[0] == "braid" else [*maker, "-verify"]
        )
        run(*command, env=env | {"X509_USER_PROXY": str(tmp_path / "proxy")})
        env = environment(X509_CERT_DIR=env["X509_CERT_DIR"], X509_USER_PROXY=tmp_path / "proxy")
    source = sample(tmp_path / "source", 1000)
    with start(sourced(made / "server.env")) as server:
        run(tool("globus-url-copy"), "-dcpriv", source, server.url(tmp_path / "up"), env=env)
        run(BRAID, "cp", server.url(tmp_path / "up"), tmp_path / "down", env=env)
    assert_same(source, tmp_path / "down")


def test_a_user_without_a_certificate_is_told_how_to_go_on():
    assert "'braid cred init'" in Client([BRAID], environment()).fails(CREDENTIALS, "cred", "proxy")


def test_init_again_adds_users_and_keeps_keys(tmp_path):
    braid = Client([BRAID], environment())
    braid("cred", "init", "--user", "first", "--host", "dtn.test", cwd=tmp_path)
    keys = {name: facts for name, facts in snapshot(tmp_path).items() if name.endswith("key.pem")}
    assert [facts[0] for facts in keys.values()] == ["-rw-------"] * 3
    braid("cred", "init", "--user", "first,second", cwd=tmp_path)
    assert snapshot(tmp_path).items() >= keys.items()
    assert (tmp_path / "site/grid-mapfile").read_text().split()[1::2] == ["first", "second"]
    error = braid.fails(CREDENTIALS, "cred", "init", "--host", "other.test", cwd=tmp_path)
    assert "is for dtn.test, not for other.test" in error
    braid.fails(USAGE, "cred", "init", "--user", "../x", cwd=tmp_path)


@pytest.mark.parametrize("flags", [[], ["--limited", "--bits", "3072"]], ids=str)
def test_info_agrees_with_grid_proxy_info(site, tmp_path, flags):
    user = site.user.save(tmp_path / "user.pem")
    braid = Client([BRAID], environment(X509_USER_PROXY=tmp_path / "proxy"))
    braid("cred", "proxy", "--cert", user, "--key", user, "--valid", "2:30", *flags)
    assert (tmp_path / "proxy").stat().st_mode == 0o100600
    ours = fields(braid("cred", "info").stdout)
    theirs = fields(run(tool("grid-proxy-info"), env=braid.env).stdout)
    assert ours.pop("timeleft").startswith(("2:29", "2:30"))
    assert theirs.pop("timeleft").startswith(("2:29", "2:30"))
    assert ours == theirs
    assert json.loads(braid("cred", "info", "--json").stdout)["identity"] == site.user.dn
    braid("cred", "info", "--valid", "2")
    assert "expires too soon" in braid.fails(CREDENTIALS, "cred", "info", "--valid", "3")


@pytest.mark.parametrize("form", ["pem", "p12"])
def test_a_key_with_a_pass_phrase(site, ours, tmp_path, form):
    (home := tmp_path / ".globus").mkdir()
    if form == "pem":
        (home / "usercert.pem").write_bytes(site.user.cert.public_bytes(pki.PEM))
        secret, contents = home / "userkey.pem", site.user.key_pem(b"open sesame")
    else:
        secret = home / "usercred.p12"
        contents = pkcs12.serialize_key_and_certificates(
            None, site.user.key, site.user.cert, None, BestAvailableEncryption(b"open sesame")
        )
    secret.touch(0o600)
    secret.write_bytes(contents)
    env = environment(HOME=tmp_path, X509_CERT_DIR=site.trust, X509_USER_PROXY=tmp_path / "proxy")
    braid = Client([BRAID], env)
    error = braid.fails(CREDENTIALS, "cred", "proxy", "--pwstdin", input=b"guess\n")
    assert "wrong pass phrase" in error
    made = braid("cred", "proxy", "--pwstdin", "--valid", "100", input=b"open sesame\r\n")
    assert "expires before then" in made.errors
    braid("stat", ours.url("/"))


def test_a_credential_saved_on_windows(braid, site, ours, tmp_path):
    (proxy := tmp_path / "proxy").touch(0o600)
    proxy.write_bytes(b"\xef\xbb\xbf" + site.proxy_file.read_bytes().replace(b"\n", b"\r\n"))
    braid.using(X509_USER_PROXY=proxy)("stat", ours.url("/"))


def test_an_expired_proxy_is_described_and_fails(braid, site, tmp_path):
    proxy = site.user.proxy(lifetime=-pki.HOUR).save(tmp_path / "proxy")
    assert fields(braid("cred", "info", proxy, status=CREDENTIALS).stdout)["timeleft"] == "0:00:00"
