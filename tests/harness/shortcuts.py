"""Spares the tests the making of keys, which is slow and proves nothing of braid. The benchmarks
time other people's servers, and so take these shortcuts only where all rivals gain alike."""

import fcntl
import functools
import subprocess
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

sshd_settings = []
_directory = None


def take(directory):
    """All the processes of one run share that directory."""
    global _directory
    _directory = directory
    sshd_settings.append("KexAlgorithms=curve25519-sha256")  # and not the post-quantum one


def _made_once(name, make):
    path = _directory / name
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make(path)
    return path


def _new_key(bits):
    return rsa.generate_private_key(65537, bits).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _key_pem(name, bits):
    if not _directory:
        return _new_key(bits)
    path = _made_once(f"{name}-{bits}.pem", lambda path: path.write_bytes(_new_key(bits)))
    return path.read_bytes()


@functools.cache
def rsa_key(name, bits):
    return serialization.load_pem_private_key(_key_pem(name, bits), None)


def _build_ready_key(path):
    source = Path(__file__).with_name("ready_key.c")
    subprocess.check_call(["cc", "-shared", "-fPIC", source, "-lcrypto", "-o", path])
    return path


def _with_ready_key(env, library):
    return env | {
        "LD_PRELOAD": f"{env.get('LD_PRELOAD', '')} {library}",
        "READY_KEY": _key_pem("delegated", 2048).decode(),
    }


def for_globus(env):
    """The environment in which the Globus server has its key for delegation ready."""
    return _with_ready_key(env, _made_once("ready_key.so", _build_ready_key)) if _directory else env


def ready_key_prefix(directory):
    """The same as a prefix, for a benchmark in which every rival has a Globus server."""
    env = _with_ready_key({}, _build_ready_key(directory / "ready_key.so"))
    return ["env", *(f"{name}={value}" for name, value in env.items())]
