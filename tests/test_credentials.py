"""Whom each end accepts, and what it says when it does not."""

import base64
import datetime
import hashlib
import re
import ssl
import subprocess
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from harness import pki
from harness.files import assert_same, sample
from harness.ftp import Control, read_all, tls_context
from harness.mock import Login, Mock
from harness.programs import ACCOUNT, BRAID, CREDENTIALS, Client
from harness.servers import braid_server, globus_server, striped_globus, wait_until

VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


@pytest.fixture
def server(own_site):
    with braid_server(own_site.server_env()) as started:
        yield started


@pytest.fixture
def client(own_site):
    return Client([BRAID], own_site.client_env())


@pytest.fixture
def log_in(own_site, server):
    def attempt(credential=None, **options):
        file = (credential or own_site.proxy).save(own_site.directory / "attempt.pem")
        with Control(server) as control:
            return control.login(file, **options)

    return attempt


class WithDcau(Login):
    features = (*Login.features, "DCAU")


@pytest.mark.parametrize("flags", [[], ["--clear"]], ids=str)
@pytest.mark.parametrize("tickets", [0, 1, 2])
@pytest.mark.parametrize("version", VERSIONS)
def test_tickets_stay_out_of_the_data(braid, site, tmp_path, version, tickets, flags):
    source = sample(tmp_path / "source", 700_001)
    with Mock(WithDcau, site=site, version=version, tickets=tickets) as mock:
        braid("cp", *flags, source, mock.url("/f"))
        assert mock.files["/f"] == source.read_bytes()
        braid("cp", *flags, mock.url("/f"), tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("tickets", [0, 1, 2])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_server_keeps_tickets_out_of_the_data(gsi, site, tmp_path, version, tickets):
    gsi("PROT P")
    context = tls_context(site.proxy_file, True, version, tickets)
    with gsi.listen() as listener:
        gsi.send(f"STOR {tmp_path}/f")
        with context.wrap_socket(listener.accept()[0], server_side=True) as stream:
            stream.sendall(b"payload")
    gsi.expect(150, 226)
    assert (tmp_path / "f").read_bytes() == b"payload"


def test_the_server_uses_new_files_at_the_next_login(own_site, server, client, log_in):
    second = own_site.ca.issue("Second User")
    assert "does not map /O=Test/CN=Second User" in log_in(second)
    own_site.map(own_site.user, second)
    assert log_in(second).startswith("230")

    own_site.ca_file.with_suffix(".r0").write_bytes(own_site.ca.crl([second]))
    assert "revoked" in log_in(second)
    assert log_in().startswith("230")

    own_site.ca.issue("renewed", ["renewed.test"]).save(own_site.host_file)
    assert "renewed.test" in client.fails(CREDENTIALS, "stat", server.url("/"))


FLAWS = {
    "weak signature": {"weak": True},
    "weak key": {"bits": 1024},
    "expired": {"lifetime": -pki.HOUR},
    "revoked": {},
}


def flawed_chain(site, flaw, common_name, where, **options):
    """Returns the end entity, and the credential that has the flaw: it, or the CA above it."""
    middle = site.ca.issue("Middle CA", is_ca=True, **(FLAWS[flaw] if where == "ca" else {}))
    site.add_ca(middle)
    entity = middle.issue(common_name, **options, **(FLAWS[flaw] if where == "entity" else {}))
    issuer, culprit = (site.ca, middle) if where == "ca" else (middle, entity)
    if flaw == "revoked":
        site.add_ca(issuer).with_suffix(".r0").write_bytes(issuer.crl([culprit]))
    return entity, culprit


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("where", ["entity", "ca"])
@pytest.mark.parametrize("flaw", FLAWS)
def test_the_server_refuses_a_flawed_chain(own_site, server, log_in, flaw, where, version):
    user, culprit = flawed_chain(own_site, flaw, "First User", where)
    reply = log_in(user.proxy(), version=version)
    assert reply.startswith("530")
    assert f"{culprit.dn} is refused" in reply
    assert flaw in reply
    assert flaw in server.log


@pytest.mark.parametrize("where", ["entity", "ca"])
@pytest.mark.parametrize("flaw", FLAWS)
def test_the_client_refuses_a_flawed_server(own_site, client, flaw, where):
    host, culprit = flawed_chain(own_site, flaw, "localhost", where, hosts=["localhost"])
    host.save(own_site.host_file)
    with Mock(site=own_site) as mock:
        error = client.fails(CREDENTIALS, "stat", mock.url("/"))
    assert f"{culprit.dn} is refused" in error
    assert flaw in error


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_client_names_the_flaw_in_its_own_chain(own_site, server, client, flaw):
    user, _ = flawed_chain(own_site, flaw, "First User", "entity")
    user.proxy().save(own_site.proxy_file)
    error = client.fails(CREDENTIALS, "stat", server.url("/"))
    assert user.dn in error
    assert flaw in error


def test_kinds_of_proxy(own_site, log_in):
    user = own_site.user
    for good in (user, user.proxy().proxy().proxy(pki.LIMITED).proxy(pki.LIMITED)):
        assert log_in(good).startswith("230")
    assert "signed by a limited one" in log_in(user.proxy(pki.LIMITED).proxy())
    assert f"does not map {user.dn}/CN=1" in log_in(user.proxy(pki.INDEPENDENT))
    assert "unknown policy" in log_in(user.proxy(pki.UNKNOWN_POLICY))
    assert "expired" in log_in(user.proxy(lifetime=-pki.HOUR).proxy())


def test_a_user_cannot_sign_for_another(own_site, log_in):
    thief = own_site.ca.issue("Thief")
    _, extensions = thief.proxy_parts(pki.FULL)
    assert "is refused" in log_in(thief.derive(own_site.proxy.cert.subject, extensions))
    assert "is refused" in log_in(thief.issue("First User"))
    assert "not in the trust directory" in log_in(pki.make_ca("Other CA").issue("First User"))


def test_the_signing_policy_binds_a_ca(own_site, log_in):
    outsider = own_site.ca.issue("Outsider", organization="Elsewhere")
    own_site.map(outsider, own_site.user)
    assert f"does not let {own_site.ca.dn} sign {outsider.dn}" in log_in(outsider)
    policy = own_site.ca_file.with_suffix(".signing_policy")
    policy.write_bytes(
        b"\xef\xbb\xbf# Two CAs\r\n\r\n"
        b"access_id_CA X509 '/CN=Another'\r\npos_rights globus CA:sign\r\n"
        b"cond_subjects globus '\"/*\"'\r\n\tACCESS_ID_CA\tX509\t'/O=Test/CN=Test CA' # ours\r\n"
        b'pos_rights globus CA:sign\r\ncond_subjects globus\r\n \'"/O=None/*" "/O=Else?here/*"\''
    )
    assert log_in(outsider).startswith("230")
    assert "does not let" in log_in()
    policy.unlink()
    assert f"cannot read {policy}" in log_in(outsider)


def test_a_bad_crl_shuts_its_ca_out(own_site, log_in):
    crl = own_site.ca_file.with_suffix(".r0")
    crl.write_bytes(own_site.ca.crl(lifetime=-pki.HOUR))
    assert "CRL has expired" in log_in()
    crl.write_bytes(own_site.ca.crl([own_site.user])[:200])
    assert f"the CRL in {crl} is damaged" in log_in()
    crl.write_bytes(pki.Credential(own_site.user.key, own_site.ca.chain).crl())
    assert "CRL signature failure" in log_in()


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff"/O=Test/CN=First User" {}\r\n',
        '# people\n\n\t"/o=test/cn=FIRST USER"\t{},other # ours',
        '"/O=Test/CN=First User/CN=x" other\n"/O=Test/CN=First\\x20User" {}, other\n',
    ],
)
def test_a_grid_mapfile_as_people_save_it(own_site, log_in, text):
    own_site.gridmap.write_text(text.format(ACCOUNT), newline="")
    assert log_in().startswith(f"230 User {ACCOUNT}")
    assert log_in(user=ACCOUNT).startswith("230")
    assert "to stranger" in log_in(user="stranger")


def test_a_grid_mapfile_line_without_quotes_is_pointed_out(own_site, log_in):
    own_site.gridmap.write_text(f"# people\n{own_site.user.dn} {ACCOUNT}\n")
    assert "line 2 lacks quotes" in log_in()


def test_host_names(own_site, server, client):
    url = server.url("/")
    own_site.ca.issue("localhost", ["dtn.test", "*.dtn.test"]).save(own_site.host_file)
    assert "is for dtn.test, *.dtn.test, not for localhost" in client.fails(
        CREDENTIALS, "stat", url
    )
    client("stat", "--subject", "/O=Test/CN=localhost", url)
    assert "not /CN=x" in client.fails(CREDENTIALS, "stat", "--subject", "/CN=x", url)

    own_site.ca.issue("host/LocalHost").save(own_site.host_file)
    client("stat", url)
    client.fails(CREDENTIALS, "stat", server.url("/", host="127.0.0.1"))

    own_site.user.proxy(common_name="localhost").save(own_site.host_file)
    assert "is for First User" in client.fails(CREDENTIALS, "stat", url)


@pytest.mark.needs_root("give a name with a trailing dot an address, in a private /etc/hosts")
def test_a_trailing_dot_is_the_same_host(braid, ours, tmp_path):
    (hosts := tmp_path / "hosts").write_text("127.0.0.1 localhost. localhost\n")
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    braid.using("unshare", "--mount", "sh", "-c", script, hosts)(
        "stat", ours.url("/", host="localhost.")
    )


def test_the_server_refuses_another_user_on_a_data_connection(gsi, site, tmp_path):
    (file := tmp_path / "f").write_bytes(b"private")
    other = site.ca.issue("Second User")
    other_file = other.proxy().save(tmp_path / "other.pem")
    gsi("PROT P")
    port = gsi.passive_port()
    gsi.send(f"RETR {file}")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        read_all(tls_context(other_file).wrap_socket(gsi.connect(port)))
    assert read_all(tls_context(site.proxy_file).wrap_socket(gsi.connect(port))) == b"private"
    gsi.expect(150, 226)

    gsi(f"DCAU S {other.dn}")
    stream = gsi.connect()
    gsi.send(f"RETR {file}")
    assert read_all(tls_context(other_file).wrap_socket(stream)) == b"private"


def test_the_client_refuses_another_user_on_a_data_connection(braid, site, tmp_path):
    with Mock(WithDcau, site=site) as mock:
        mock.data_credential = site.ca.issue("Second User").proxy().save(tmp_path / "other.pem")
        error = braid.fails(CREDENTIALS, "cp", "-", mock.url("/f"), input=b"private")
    assert "the peer is /O=Test/CN=Second User, not /O=Test/CN=First User" in error
    assert mock.files == {}


def test_dcau_needs_a_delegated_proxy(ours, site):
    with Control(ours) as control:
        control.login(site.proxy_file)
        control.passive_port()
        assert "delegated" in control("RETR /etc/passwd", 535)
        control("DCAU N")
        assert control.get("NLST /etc/passwd") == b"passwd\r\n"


def test_a_proxy_is_delegated_only_for_data_and_is_limited(braid, site, tmp_path):
    seen = []

    class Watching(WithDcau):
        def delegation(self, message):
            if len(message) > 1:
                proxy = x509.load_der_x509_certificate(message)
                seen.append(proxy.extensions.get_extension_for_oid(pki.PROXY_CERT_INFO).value.value)
                return "235 Done."
            seen.append(message)
            if message == b"0":
                return "235 Done."
            request = x509.CertificateSigningRequestBuilder(pki.name_of("any"))
            der = request.sign(site.host.key, hashes.SHA256()).public_bytes(Encoding.DER)
            return "335 ADAT=" + base64.b64encode(self.tokens.wrap(der)).decode()

    with Mock(Watching, {"/f": b"x"}, site=site) as mock:
        braid("stat", mock.url("/f"))
        braid("cp", mock.url("/f"), tmp_path)
    assert seen == [b"0", b"D", pki.LIMITED]


def logins_in(debugged):
    """Whether each login that got as far as its data's protection tried DCSC."""
    commands = re.findall(r"debug: to \S+ (AUTH|DCSC|PROT P)", debugged.errors)
    return ["DCSC" in login for login in " ".join(commands).split("AUTH") if "PROT" in login]


def test_a_server_of_plain_files_needs_no_proxy(buc, theirs, dsi, ours, old):
    for server in (theirs, dsi, ours):
        words = ["-dbg", "-dcpriv", "-len", "8", server.url(old), "-"]
        assert buc(*words).stdout == b"precious"
        assert logins_in(buc(*words)) == [True]
        assert logins_in(buc("-delegate", *words)) == [False]


def test_a_proxy_goes_to_servers_that_need_one(buc, site, theirs, tmp_path):
    source, copies = sample(tmp_path / "source", 100_000), (tmp_path / f"{n}" for n in range(9))
    with (
        globus_server(site.server_env(), "-disable-command-list", "DCSC") as without_dcsc,
        striped_globus(site.server_env(), tmp_path) as striped,
    ):
        for ends in (
            (without_dcsc.url, str),
            (striped.url, str),
            (without_dcsc.url, theirs.url),
            (theirs.url, without_dcsc.url),
        ):
            copy = next(copies)
            assert not logins_in(buc("-dbg", "-dcpriv", ends[0](source), ends[1](copy)))[-1]
            assert_same(source, copy)


def test_a_login_that_is_refused_without_a_proxy_is_made_with_one(braid, site, tmp_path):
    flags = []

    class Demanding(WithDcau):
        greeting = "220 mock GridFTP Server 1.0 ready."

        def delegation(self, message):
            flags.append(message)
            return "235 Done."

        def user(self, _):
            if flags[-1] == b"D":
                return "230 Welcome."
            self.send("530 Login incorrect.")
            raise ConnectionAbortedError

    with Mock(Demanding, {"/f": b"x"}, site=site) as mock:
        braid("cp", mock.url("/f"), tmp_path)
    assert flags == [b"0", b"D"]
    assert (tmp_path / "f").read_bytes() == b"x"


def test_a_renewed_proxy_is_taken_up_during_the_job(own_site, server, client, tmp_path):
    """The first file waits in a pipe until the proxy has expired; the second needs the new one."""
    first, second = sample(tmp_path / "a", 40 << 20), sample(tmp_path / "b", 1000)
    lifetime = datetime.timedelta(seconds=5)
    own_site.user.proxy(lifetime=lifetime).save(own_site.proxy_file)
    expiry = time.time() + lifetime.seconds
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with client.start("cp", "-p", "0", server.url(first), server.url(second), "-", **pipes) as job:
        assert b"warning: your credential expires in 1 min" in job.stderr.readline()
        wait_until(lambda: time.time() > expiry + 1)
        own_site.proxy.save(own_site.proxy_file)
        output, errors = job.communicate(timeout=60)
    assert (job.returncode, errors) == (0, b"")
    expected = first.read_bytes() + second.read_bytes()
    assert hashlib.md5(output).digest() == hashlib.md5(expected).digest()


def test_unusable_client_files(own_site, server, client):
    url = server.url("/")
    missing = client.using(X509_USER_PROXY="/nonexistent").fails(CREDENTIALS, "ls", url)
    assert "braid cred proxy" in missing
    assert "X509_CERT_DIR" in client.using(X509_CERT_DIR="/none").fails(CREDENTIALS, "ls", url)
    own_site.proxy_file.chmod(0o644)
    assert "chmod 600" in client.fails(CREDENTIALS, "ls", url)
    own_site.proxy_file.write_text("not PEM")
    assert "no PEM certificate" in client.fails(CREDENTIALS, "ls", url)
    own_site.ca.issue("Second User").save(own_site.proxy_file)
    assert "does not map" in client.fails(CREDENTIALS, "ls", url)
