"""Finds and runs the programs under test."""

import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BRAID_BUILD", ROOT / "build/release")).resolve()
BRAID = BUILD / "client/braid"
URL_COPY = BUILD / "client/braid-url-copy"
SERVER = BUILD / "server/braid-server"
NET = BUILD / "server/net/braid-net"
ACCOUNT = pwd.getpwuid(os.getuid()).pw_name
IS_ROOT = os.geteuid() == 0

USAGE, CREDENTIALS, NETWORK, FILES, INTEGRITY = 2, 3, 4, 5, 6

# Root would otherwise read and write files whatever their modes.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if IS_ROOT else []
# The same for a server, which must still be able to change user.
HEEDING_MODES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if IS_ROOT else []


def tool(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    assert path, f"{name} is not installed; run 'make deps'"
    return path


def environment(**variables):
    """Only the given credentials and settings, whatever the developer's shell holds."""
    base = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "LC_ALL": "C.UTF-8"}
    return base | {name: str(value) for name, value in variables.items()}


def assert_no_sanitizer_report(text):
    assert not re.search("Sanitizer|runtime error:", text), text


def words(*arguments):
    return [word if isinstance(word, bytes) else str(word) for word in arguments]


def run(*command, env, status=0, timeout=120, **options):
    """Runs a command and checks its exit status, unless that is None. Output stays bytes."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    result = subprocess.run(
        words(*command), env=env, stderr=subprocess.PIPE, timeout=timeout, check=False, **options
    )
    result.errors = result.stderr.decode(errors="replace")
    assert_no_sanitizer_report(result.errors)
    assert status in (None, result.returncode), f"exit {result.returncode}: {result.errors}"
    return result


class Client:
    """One program, with one user's environment."""

    def __init__(self, command, env, flags=()):
        self.command = command
        self.env = env
        self.flags = flags  # put after the first argument

    def line(self, arguments):
        return [*self.command, *arguments[:1], *self.flags, *arguments[1:]]

    def __call__(self, *arguments, **options):
        return run(*self.line(arguments), env=self.env, **options)

    def using(self, *prefix, **variables):
        """The same client behind a wrapper command, or with other variables."""
        return Client([*prefix, *self.command], self.env | environment(**variables), self.flags)

    def start(self, *arguments, **options):
        return subprocess.Popen(words(*self.line(arguments)), env=self.env, **options)

    def fails(self, status, *arguments, **options):
        """Returns the error, which must be one line."""
        lines = self(*arguments, status=status, **options).errors.splitlines()
        assert len(lines) == 1, lines
        assert re.match("braid(-url-copy)?: ", lines[0])
        return lines[0]
