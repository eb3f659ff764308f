"""Debian's packages, and a fresh root that has them. Each is made once in a process, so the tests
that use them are in one xdist group."""

import atexit
import functools
import platform
import shutil
import tempfile
from pathlib import Path

import pytest

from testbed import guest

from .programs import ROOT, environment, run, tool

SHARING = [pytest.mark.packages, pytest.mark.xdist_group("packages")]
IN_ROOT = [*SHARING, pytest.mark.needs_root("install packages in a root of its own")]
NAMES = [
    "braid",
    "braid-dkms",
    "braid-dsi",
    "braid-net",
    "braid-server",
    "libbraid-dev",
    "libbraid0",
]


def scratch():
    path = Path(tempfile.mkdtemp(prefix="braid-packages-"))
    atexit.register(shutil.rmtree, path)
    return path


@functools.cache
def debs():
    """Their directory. They are unoptimised, to save time."""
    directory = scratch()
    env = environment(
        DEB_BUILD_OPTIONS="noopt noautodbgsym",
        DEB_CFLAGS_APPEND="-g0",
        DPKG_DEB_COMPRESSOR_LEVEL=1,
        HOME=directory,
    )
    run(ROOT / "packaging/build-deb.sh", directory, env=env, timeout=900)
    return directory


def debian_sources():
    """The address and suite of each of Debian's archives that apt uses here."""
    line = ["apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE) $(CODENAME)"]
    listed = run(*line, "Origin: Debian", "Identifier: Packages", env=environment()).stdout
    assert listed, "apt knows no Debian archive; run 'apt-get update'"
    return sorted({tuple(one.split()) for one in listed.decode().splitlines()})


class Root:
    """A minimal Debian of this machine's release, whose apt knows what this machine's does."""

    def __init__(self):
        self.path = scratch() / "root"
        sources = debian_sources()
        suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
        mirror = next(address for address, _, codename in sources if codename == suite)
        line = [tool("debootstrap"), "--variant=minbase", "--include=eatmydata", suite]
        apart = ["unshare", "--mount", "eatmydata"]
        run(*apart, *line, self.path, mirror, env=self.environment(), timeout=900)
        (self.path / "etc/apt/sources.list").write_text(
            "".join(f"deb {address} {release} main\n" for address, release, _ in sources)
        )
        lists = "var/lib/apt/lists"
        shutil.rmtree(self.path / lists)
        shutil.copytree(f"/{lists}", self.path / lists)
        shutil.copytree(debs(), self.path / "packages")

    @staticmethod
    def environment():
        return environment(PATH="/usr/sbin:/usr/bin:/sbin:/bin", DEBIAN_FRONTEND="noninteractive")

    def shell(self, script, network=False):
        """Returns what it prints. What it starts or mounts ends with it. Without network it has a
        loopback of its own."""
        apart = [
            "unshare",
            "--fork",
            "--kill-child",
            "--pid",
            "--mount",
            *["--net"] * (not network),
        ]
        enter = 'mount -t proc proc "$0/proc" && exec chroot "$0" bash -euo pipefail -c "$1"'
        enter = "ip link set lo up && " * (not network) + enter
        line = [*apart, "sh", "-c", enter, self.path, script]
        return run(*line, env=self.environment(), timeout=900).stdout.decode()

    def install(self, *names):
        files = [f"/packages/{name}_*.deb" if name in NAMES else name for name in names]
        line = "eatmydata apt-get install -y --no-install-recommends " + " ".join(files)
        self.shell(f"{line} >&2; apt-get clean", network=True)


@functools.cache
def small_root():
    """With the client and the server, and then a site whose one user is alice."""
    root = Root()
    root.install("braid", "braid-server")
    root.shell("""
        echo 127.0.0.1 localhost >/etc/hosts
        useradd --create-home alice
        braid cred init /etc/grid-security --host localhost,10.0.0.1 --user alice
        cp -r /etc/grid-security/users/alice /home/alice/.globus
        chown -R alice: /home/alice
    """)
    return root


@functools.cache
def full_root():
    """The same root, with all of the packages, Globus's, systemd and a guest kernel's headers."""
    root = small_root()
    with guest.unpacked(guest.SERIES[0]) as release:
        root.release = release
    globus = ["globus-gridftp-server-progs", "globus-gass-copy-progs"]
    root.install(*NAMES, *globus, "systemd", "gcc", "libc6-dev", f"linux-headers-{release}")
    return root
