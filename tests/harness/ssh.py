"""A real sshd, which lets its owner in by key and has the build's braid on its PATH."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

from . import shortcuts
from .programs import ACCOUNT, BRAID, IS_ROOT, environment, tool
from .servers import Daemon


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Sshd:
    def __init__(self, daemon, address, command):
        self.daemon = daemon
        self.address = address
        self.command = command  # the ssh that reaches it, with the fastest cipher

    def url(self, path):
        return f"{ACCOUNT}@{self.address}:{path}"


@contextlib.contextmanager
def sshd(directory, address="127.0.0.1", prefix=(), path=BRAID.parent):
    """directory holds the key, and is the home that commands see."""
    port = free_port()
    key = directory / "ssh_key"
    if not key.exists():
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    if IS_ROOT:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        f"ListenAddress={address}:{port}",
        f"HostKey={key}",
        f"AuthorizedKeysFile={key}.pub",
        "PasswordAuthentication=no",
        "StrictModes=no",
        "PidFile=none",
        "UsePAM=yes" if IS_ROOT else "UsePAM=no",
        "KbdInteractiveAuthentication=no",
        # With this home there are no start-up files, whose time is not the copy's.
        f"SetEnv=HOME={directory} PATH={path}:{os.defpath}",
        *shortcuts.sshd_settings,
    ]
    command = [tool("sshd"), "-D", "-e", "-f", "/dev/null", *(f"-o{one}" for one in settings)]
    with Daemon([*prefix, *command], environment()) as daemon:
        daemon.await_log("Server listening")
        yield Sshd(
            daemon,
            address,
            f"ssh -F none -p {port} -i {key} -c aes128-gcm@openssh.com -oBatchMode=yes "
            "-oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oLogLevel=ERROR",
        )
