"""Certificates of every kind, good and bad, made without any of braid's code."""

import datetime
import ipaddress
import itertools
import subprocess
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.x509.oid import NameOID

from . import shortcuts
from .programs import ACCOUNT, environment

PEM = serialization.Encoding.PEM
HOUR = datetime.timedelta(hours=1)
PROXY_CERT_INFO = x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14")
# ProxyCertInfo in DER: a sequence that holds a sequence that holds the policy's OID.
FULL = bytes.fromhex("300c300a06082b06010505071501")
INDEPENDENT = bytes.fromhex("300c300a06082b06010505071502")
LIMITED = bytes.fromhex("300f300d060b2b060104019b5001010109")
UNKNOWN_POLICY = bytes.fromhex("300c300a06082b06010505071563")
RSA_SHA256 = bytes.fromhex("06092a864886f70d01010b")
RSA_SHA1 = bytes.fromhex("06092a864886f70d010105")

_key_numbers = itertools.cycle(range(5))


def now():
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None)


def name_of(common_name, organization="Test"):
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, organization),
            x509.NameAttribute(NameOID.COMMON_NAME, common_name),
        ]
    )


def key_usage(is_ca):
    return x509.KeyUsage(not is_ca, False, not is_ca, False, False, is_ca, is_ca, False, False)


@dataclass
class Credential:
    key: rsa.RSAPrivateKey
    chain: list

    @property
    def cert(self):
        return self.chain[0]

    @property
    def dn(self):
        return "".join(f"/{part.rfc4514_attribute_name}={part.value}" for part in self.cert.subject)

    def key_pem(self, phrase=None):
        protection = (
            serialization.BestAvailableEncryption(phrase)
            if phrase
            else serialization.NoEncryption()
        )
        return self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, protection)

    def save(self, path):
        """Writes certificate, key and chain into one private file, replacing it in one step."""
        first, *rest = (cert.public_bytes(PEM) for cert in self.chain)
        fresh = path.with_suffix(".new")
        fresh.touch(0o600)
        fresh.write_bytes(first + self.key_pem() + b"".join(rest))
        return fresh.replace(path)

    def sign(self, subject, public_key, extensions, lifetime=24 * HOUR, weak=False):
        builder = x509.CertificateBuilder(
            issuer_name=self.cert.subject if self.chain else subject,
            subject_name=subject,
            public_key=public_key,
            serial_number=x509.random_serial_number(),
            not_valid_before=now() - 48 * HOUR,
            not_valid_after=now() + lifetime,
        )
        for extension in extensions:
            critical = not isinstance(extension, x509.SubjectAlternativeName)
            builder = builder.add_extension(extension, critical)
        cert = builder.sign(self.key, hashes.SHA256())
        return self.sign_weakly(cert) if weak else cert

    def sign_weakly(self, cert):
        """With SHA-1, which the library's builder refuses. No length changes."""
        body = cert.tbs_certificate_bytes.replace(RSA_SHA256, RSA_SHA1)
        signature = self.key.sign(body, padding.PKCS1v15(), hashes.SHA1())
        der = cert.public_bytes(serialization.Encoding.DER).replace(RSA_SHA256, RSA_SHA1)
        return x509.load_der_x509_certificate(der.replace(cert.signature, signature))

    def derive(self, subject, extensions, bits=2048, **options):
        key = shortcuts.rsa_key(next(_key_numbers), bits)
        above = [cert for cert in self.chain if cert.issuer != cert.subject]
        return Credential(
            key, [self.sign(subject, key.public_key(), extensions, **options), *above]
        )

    def issue(self, common_name, hosts=(), organization="Test", is_ca=False, **options):
        extensions = [x509.BasicConstraints(is_ca, None), key_usage(is_ca)]
        if hosts:
            extensions.append(x509.SubjectAlternativeName([alternative(host) for host in hosts]))
        return self.derive(name_of(common_name, organization), extensions, **options)

    def proxy_parts(self, policy, common_name=None):
        last = x509.NameAttribute(NameOID.COMMON_NAME, common_name or str(len(self.chain)))
        extensions = [x509.UnrecognizedExtension(PROXY_CERT_INFO, policy), key_usage(False)]
        return x509.Name([*self.cert.subject, last]), extensions

    def proxy(self, policy=FULL, common_name=None, **options):
        return self.derive(*self.proxy_parts(policy, common_name), **options)

    def delegate(self, request_der):
        subject, extensions = self.proxy_parts(LIMITED)
        public_key = x509.load_der_x509_csr(request_der).public_key()
        return self.sign(subject, public_key, extensions).public_bytes(serialization.Encoding.DER)

    def crl(self, revoked=(), lifetime=24 * HOUR):
        builder = x509.CertificateRevocationListBuilder(
            issuer_name=self.cert.subject,
            last_update=now() - 48 * HOUR,
            next_update=now() + lifetime,
        )
        for credential in revoked:
            entry = x509.RevokedCertificateBuilder(credential.cert.serial_number, now() - HOUR)
            builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(self.key, hashes.SHA256()).public_bytes(PEM)


def alternative(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def make_ca(common_name):
    ca = Credential(shortcuts.rsa_key(common_name, 2048), [])
    extensions = [x509.BasicConstraints(True, None), key_usage(True)]
    ca.chain = [ca.sign(name_of(common_name), ca.key.public_key(), extensions)]
    return ca


class Site:
    """A CA, a host, a mapped user with a proxy, and the files that hold them."""

    def __init__(self, directory):
        self.directory = directory
        self.trust = directory / "certificates"
        self.trust.mkdir(parents=True)
        self.ca = make_ca("Test CA")
        self.ca_file = self.add_ca(self.ca)
        self.host = self.ca.issue("localhost", ["localhost", "127.0.0.1", "::1"])
        self.host_file = self.host.save(directory / "host.pem")
        self.user = self.ca.issue("First User")
        self.proxy = self.user.proxy()
        self.proxy_file = self.proxy.save(directory / "proxy.pem")
        self.gridmap = directory / "grid-mapfile"
        self.map(self.user)

    def add_ca(self, ca):
        """Returns the CA's file, whose other suffixes name its policy and its CRL."""
        pem = ca.cert.public_bytes(PEM)
        digest = subprocess.check_output(["openssl", "x509", "-noout", "-hash"], input=pem)
        path = self.trust / f"{digest.decode().strip()}.0"
        path.write_bytes(pem)
        path.with_suffix(".signing_policy").write_text(
            f"access_id_CA X509 '{ca.dn}'\npos_rights globus CA:sign\n"
            "cond_subjects globus '\"/O=Test/*\"'\n"
        )
        return path

    def map(self, *users, account=ACCOUNT):
        self.gridmap.write_text("".join(f'"{user.dn}" {account}\n' for user in users))

    def server_env(self, **more):
        return environment(
            X509_CERT_DIR=self.trust,
            X509_USER_CERT=self.host_file,
            X509_USER_KEY=self.host_file,
            GRIDMAP=self.gridmap,
            **more,
        )

    def client_env(self, **more):
        return environment(X509_CERT_DIR=self.trust, X509_USER_PROXY=self.proxy_file, **more)
