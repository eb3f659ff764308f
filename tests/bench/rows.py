"""What is measured. Each function makes its input at source, and returns the row."""

import math
import random

from harness.files import GIB, MIB, sample
from harness.programs import BRAID, BUILD, tool

from .measure import Row, Runner


class Cast:
    """The programs that can copy source to target through some servers."""

    def __init__(self, servers, source, target):
        self.servers, self.source, self.target = servers, source, target
        self.tree = source.is_dir()
        self.end = "/" if self.tree else ""

    def runner(self, role, label, *command):
        return Runner(role, label, [*self.servers.near, *command])

    def braid(self, role, *words, upload=False, ssh=False, server=None):
        url = (server or (self.servers.ssh if ssh else self.servers.ours)).url
        source, target = f"{self.source}{self.end}", self.target
        ends = [source, url(target)] if upload else [url(source), target]
        words = [*(words or ["cp"]), *["-r"] * (self.tree and not words)]
        label = " ".join(["braid", *words]) + " over ssh" * ssh + ", uploading" * upload
        shell = ["-e", self.servers.ssh.command] if ssh else []
        return self.runner(role, label, BRAID, *words, *shell, *ends)

    def both_ways(self, *words):
        return [self.braid("braid", *words), self.braid("braid", *words, upload=True)]

    def over_all_links(self):
        paths = [word for address in self.servers.addresses for word in ("--path", address)]
        url, command = self.servers.on_all_links.url, [BRAID, "cp", *paths]
        label = "braid cp --path A --path B"
        return [
            self.runner("braid", label, *command, url(self.source), self.target),
            self.runner("braid", f"{label}, uploading", *command, self.source, url(self.target)),
        ]

    def globus(self, *flags, server=None, label=None, role="peer"):
        url = (server or self.servers.theirs).url(f"{self.source}{self.end}")
        label = label or " ".join(["globus-url-copy", *flags])
        flags = [*flags, *["-r", "-cd"] * self.tree]
        return self.runner(
            role, label, tool("globus-url-copy"), *flags, url, f"file://{self.target}{self.end}"
        )

    def third_party(self, role, label, server, *command):
        """Each login is a process of its own, so one listener is as good as two."""
        ends = [server.url(f"{path}{self.end}") for path in (self.source, self.target)]
        return self.runner(role, label, *command, *ends)

    def rsync(self):
        ssh = self.servers.ssh
        command = ["rsync", "-a", "-e", ssh.command, ssh.url(f"{self.source}{self.end}")]
        return self.runner("peer", "rsync -a over ssh (AES-128-GCM)", *command, self.target)

    def floors(self, kind, label):
        words = [self.source, self.target, self.servers.site.host_file]
        return [
            self.runner("floor", f"floor: {label} x {n}", BUILD / "tests/floor", kind, n, *words)
            for n in (1, 2)
        ]


def make_tree(root, sizes, per_directory):
    generator = random.Random(1)
    for number, size in enumerate(sizes):
        directory = root / f"d{number // per_directory}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"file-{number}").write_bytes(generator.randbytes(size))
    return root


def encrypted(servers, source, target):
    cast = Cast(servers, sample(source, 2 * GIB), target)
    runners = [
        *cast.both_ways(),
        cast.braid("extra", "cp", "--protocol=gridftp"),
        cast.braid("extra", ssh=True),
        cast.rsync(),
        cast.globus("-dcpriv", "-verify-checksum"),
        *cast.floors("tls", "bare OpenSSL and CRC-64"),
    ]
    return Row("2 GiB, loopback, encrypted and verified", source, 2.5, runners)


def clear(servers, source, target):
    cast = Cast(servers, sample(source, 2 * GIB), target)
    runners = [
        *cast.both_ways("cp", "--clear", "--no-verify"),
        cast.globus("-p", "2"),
        cast.runner("peer", "xrdcp", "xrdcp", "-s", f"{servers.xroot}{source}", target),
        *cast.floors("clear", "sendfile and splice"),
    ]
    return Row("2 GiB, loopback, clear and unverified", source, 1.8, runners, repeats=2)


def login(servers, source, target):
    cast = Cast(servers, sample(source, 1000), target)
    runners = [
        cast.globus(server=servers.ours, label="from braid-server", role="braid"),
        cast.globus(label="from the Globus server"),
        cast.braid("extra"),
    ]
    return Row("1 kB, loopback, fetched by globus-url-copy", source, 3, runners, repeats=8)


def small_files(servers, source, target):
    cast = Cast(servers, make_tree(source, [4096] * 10_000, 100), target)
    runners = [
        *cast.both_ways(),
        cast.braid("extra", ssh=True),
        cast.rsync(),
        cast.globus("-fast", "-cc", "4"),
        cast.runner("extra", "cp -a", "cp", "-a", source, target),
    ]
    return Row("10,000 files of 4 KiB, loopback", source, 2, runners, repeats=2)


def nothing_to_do(servers, source, target):
    cast = Cast(servers, make_tree(source, [100] * 100_000, 100), target)
    runners = [*cast.both_ways("sync"), cast.braid("extra", "sync", ssh=True), cast.rsync()]
    return Row("A sync of 100,000 unchanged files, loopback", source, 1, runners, keeps_target=True)


def with_plugin(name, must_reach, floor, *flags):
    def make(servers, source, target):
        cast, guc = Cast(servers, sample(source, 2 * GIB), target), tool("globus-url-copy")
        runners = [
            cast.third_party("braid", "-dsi braid", servers.plugged, guc, *flags),
            cast.third_party("peer", "the file DSI", servers.theirs, guc, *flags),
            *cast.floors(*floor),
        ]
        title = " ".join(["2 GiB between Globus servers, loopback, by globus-url-copy", *flags])
        return Row(title, source, must_reach, runners)

    make.__name__ = name
    return make


def thousand_files(root):
    generator = random.Random(2)
    weights = [generator.lognormvariate(0, 1.2) for _ in range(1000)]
    return make_tree(root, [math.ceil(weight * 18e6 / sum(weights)) for weight in weights], 25)


def far_globus(servers, source, target):
    cast, theirs = Cast(servers, thousand_files(source), target), servers.theirs
    pipelined = ["-r", "-cd", "-fast", "-pp", "-cc", "8"]
    runners = [
        cast.braid("braid", server=theirs),
        cast.globus("-fast", "-cc", "8"),
        cast.braid("extra", server=theirs, upload=True),
        cast.third_party("extra", "braid cp -r, third party", theirs, BRAID, "cp", "-r"),
        cast.third_party(
            "extra",
            "globus-url-copy -fast -pp -cc 8, third party",
            theirs,
            tool("globus-url-copy"),
            *pipelined,
        ),
    ]
    return Row("1,000 files, 18 MB, 1 Gbit/s and 50 ms, with a Globus server", source, 2, runners)


def far_tree(servers, source, target):
    cast = Cast(servers, thousand_files(source), target)
    runners = [*cast.both_ways(), cast.braid("extra", ssh=True), cast.rsync()]
    return Row("1,000 files, 18 MB, 1 Gbit/s and 50 ms", source, 2, runners)


def far_small(servers, source, target):
    cast = Cast(servers, sample(source, 1000), target)
    runners = [*cast.both_ways(), cast.braid("extra", ssh=True), cast.rsync(), cast.globus()]
    return Row("1 kB, 50 ms", source, 4, runners)


def far_large(servers, source, target):
    cast = Cast(servers, sample(source, 512 * MIB), target)
    runners = [*cast.both_ways(), cast.globus("-p", "4")]
    return Row("512 MiB, 1 Gbit/s and 50 ms", source, 1.15, runners)


def two_paths(servers, source, target):
    cast = Cast(servers, sample(source, 256 * MIB), target)
    offered = [BRAID, "cp", servers.on_all_links.url(source), target]
    runners = [
        *cast.over_all_links(),
        cast.runner("extra", "braid cp, with the server offering both", *offered),
        cast.globus("-p", "4", label="globus-url-copy -p 4, on the first"),
    ]
    return Row("256 MiB, two paths of 200 Mbit/s, 20 and 120 ms", source, 1.8, runners)


def slow_path(mib):
    def make(servers, source, target):
        cast = Cast(servers, sample(source, mib * MIB), target)
        runners = [*cast.over_all_links(), cast.braid("peer")]
        (rate, ms), (slow_rate, slow_ms) = servers.links
        title = f"{mib} MiB, {rate} Mbit/s and {ms} ms, adding {slow_rate} Mbit/s and {slow_ms} ms"
        return Row(title, source, round(1 / 1.05, 3), runners, repeats=3 if mib < 10 else 1)

    make.__name__ = "slow_path"
    return make


PLUGIN = [
    with_plugin(name, must_reach, floor, *protection, *streams)
    for name, must_reach, floor, protection in (
        ("dsi_clear", 1.5, ("clear", "sendfile and splice"), []),
        ("dsi_encrypted", 1, ("tls", "bare OpenSSL and CRC-64"), ["-dcpriv"]),
    )
    for streams in ([], ["-p", "4"])
]
NEAR = [encrypted, clear, login, small_files, nothing_to_do, *PLUGIN]
SLOW_PATH = [slow_path(mib) for mib in (1, 6, 48)]
# The links, each with the rows that are measured across them.
FAR = [
    ([(1000, 50)], [far_tree, far_globus, far_small, far_large]),
    ([(200, 20), (200, 120)], [two_paths]),
    ([(200, 20), (20, 20)], SLOW_PATH),
    ([(200, 20), (20, 200)], SLOW_PATH),
]
