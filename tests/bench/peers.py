"""The servers that braid is measured against, besides Globus."""

import contextlib
import socket
import subprocess
from pathlib import Path

from harness.programs import IS_ROOT, environment, tool
from harness.servers import Daemon


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def sshd(directory):
    """Yields the ssh command that reaches it, with the fastest cipher."""
    port = free_port()
    key = directory / "ssh_key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    if IS_ROOT:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"HostKey={key}",
        f"AuthorizedKeysFile={key}.pub",
        "PasswordAuthentication=no",
        "StrictModes=no",
        "PidFile=none",
        "UsePAM=yes" if IS_ROOT else "UsePAM=no",
        "KbdInteractiveAuthentication=no",
        f"SetEnv=HOME={directory}",  # no start-up files, whose time is not rsync's
    ]
    command = [tool("sshd"), "-D", "-e", "-f", "/dev/null", *(f"-o{one}" for one in settings)]
    with Daemon(command, environment()) as daemon:
        daemon.await_log("Server listening")
        yield (
            f"ssh -F none -p {port} -i {key} -c aes128-gcm@openssh.com -oBatchMode=yes "
            "-oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oLogLevel=ERROR"
        )


@contextlib.contextmanager
def xrootd(directory, exported):
    """Yields the start of its URLs."""
    port = free_port()
    admin = directory / "xrootd"
    admin.mkdir()
    admin.chmod(0o777)
    config = directory / "xrootd.conf"
    config.write_text(
        f"all.export {exported} r/o\nall.adminpath {admin}\nall.pidpath {admin}\n"
        "xrd.allow host localhost\n"
    )
    command = [tool("xrootd"), "-p", port, "-c", config, *(["-R", "nobody"] if IS_ROOT else [])]
    with Daemon(command, environment()) as daemon:
        daemon.await_log("initialization completed[^\n]*\n(?s:.*)xrootd anon.* completed")
        yield f"root://127.0.0.1:{port}/"
