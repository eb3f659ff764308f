"""Starts braid-server and the Globus server on loopback, and stops them with their children."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.parse
from pathlib import Path

from . import shortcuts
from .programs import BUILD, IS_ROOT, SERVER, assert_no_sanitizer_report, tool, words


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


class Daemon:
    """A process group of our own, whose output goes to a file."""

    def __init__(self, command, env):
        handle, self.log_path = tempfile.mkstemp(prefix="braid-log-")
        self.process = subprocess.Popen(
            words(*command),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=handle,
            stderr=handle,
            start_new_session=True,
        )
        os.close(handle)

    @property
    def log(self):
        return Path(self.log_path).read_text(errors="replace")

    def await_log(self, pattern):
        def found():
            assert self.process.poll() is None, self.log
            return re.search(pattern, self.log)

        return wait_until(found)

    def children(self):
        pid = self.process.pid
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        log = self.log
        os.unlink(self.log_path)
        assert_no_sanitizer_report(log)
        assert not re.search(r"process \d+ died: (?!Killed)", log), log


class Server(Daemon):
    """Given a port, it may not be listening yet when this returns."""

    def __init__(self, command, env, address, port=0):
        super().__init__([*command, "-p", port, "-control-interface", address], env)
        self.address = address
        self.port = port or int(self.await_log(r"listening at \S+:(\d+)")[1])

    def url(self, path, scheme="gsiftp", host=None):
        host = host or ("[::1]" if self.address == "::1" else "localhost")
        return f"{scheme}://{host}:{self.port}{urllib.parse.quote(os.fsencode(path))}"


# The tests' files belong to whoever runs them, so as root the logins are root's too.
AS_OURSELVES = ["-allow-root", "-anonymous-user", "root"] if IS_ROOT else []


def braid_server(env, *flags, address="127.0.0.1", prefix=(), port=0):
    return Server([*prefix, SERVER, "-c", "/dev/null", *AS_OURSELVES, *flags], env, address, port)


def globus_server(env, *flags, address="127.0.0.1", prefix=(), port=0):
    command = [tool("globus-gridftp-server"), "-c", "/dev/null", "-allow-disabled-login"]
    env = shortcuts.for_globus(env)
    return Server([*prefix, *command, *AS_OURSELVES, *flags], env, address, port)


def dsi_server(env, *flags, options="", **place):
    """The Globus server with braid's plugin. A sanitizer's library must be loaded ahead of all."""
    needed = subprocess.check_output(["ldd", BUILD / "dsi/libglobus_gridftp_server_braid.so"])
    env = env | {"LD_LIBRARY_PATH": str(BUILD / "dsi")}
    if sanitizer := re.search(r"/\S*libasan\S*", needed.decode()):
        env |= {"LD_PRELOAD": sanitizer[0], "ASAN_OPTIONS": "detect_leaks=0"}
    return globus_server(env, "-dsi", f"braid:{options}".rstrip(":"), *flags, **place)


@contextlib.contextmanager
def striped_globus(env, directory):
    """A front end with two data nodes, at 127.0.0.2 and 127.0.0.3. Each has a log there."""
    with contextlib.ExitStack() as stack:
        nodes = []
        for address in ("127.0.0.2", "127.0.0.3"):
            flags = ["-dn", "-data-interface", address, "-d", "ALL", "-l", directory / address]
            flags += ["-log-module", "stdio:buffer=0"]
            nodes.append(stack.enter_context(globus_server(env, *flags)))
        yield stack.enter_context(
            globus_server(env, "-r", ",".join(f"localhost:{node.port}" for node in nodes))
        )
