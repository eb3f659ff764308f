"""The survey's jobs. Each is one of braid's interfaces, and the other tools that do the same."""

import hashlib
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from harness.programs import BRAID, URL_COPY, tool, words

from .inputs import files_in
from .measure import assert_same_tree

# Such a job is shown and not judged, since the server does more for braid.
UNEVEN = " (the peer in clear and unverified)"


@dataclass(frozen=True)
class Way:
    label: str
    script: str  # for sh
    check: Callable | None = None  # takes its output; without one, the target must equal the source


@dataclass
class Job:
    name: str
    ours: Way
    peers: list


def line(*command):
    return shlex.join(words(*command))


class Jobs:
    """A method's up says that the client has the source."""

    def __init__(self, servers, source, target):
        self.servers, self.source, self.target = servers, source, target
        self.tree = source.is_dir()
        self.start = f"{source}{'/' * self.tree}"

    def check(self, way, output):
        if way.check:
            assert way.check(output), f"{way.label} printed {output[:500]!r}"
        else:
            assert_same_tree(self.source, self.target)

    def ends(self, server, up, scheme=""):
        target = f"{self.target}{'/' * (self.tree and bool(scheme))}"
        if up is None:
            return [server.url(self.start), server.url(target)]
        if up:
            return [scheme + self.start, server.url(target)]
        return [server.url(self.start), scheme + target]

    def remote(self, script):
        ssh = self.servers.ssh
        return f"{ssh.command} {ssh.address} {shlex.quote(script)}"

    def braid(self, server, up, *flags, verb="cp"):
        shell = ["-e", server.command] if hasattr(server, "command") else []
        flags = [*flags, *["-r"] * (self.tree and verb == "cp")]
        return Way("braid", line(BRAID, verb, *flags, *shell, *self.ends(server, up)))

    def listed(self, source, target):
        """globus-url-copy 10.12 fails on the checksum of a directory, so it is given the files."""
        names = [quote(str(one.relative_to(self.source))) for one in files_in(self.source)]
        path = self.source.with_name(hashlib.md5(f"{source} {target}".encode()).hexdigest())
        path.write_text("".join(f"{source}{name} {target}{name}\n" for name in names))
        return path

    def url_copy(self, server, up, *flags, program=None):
        program = program or tool("globus-url-copy")
        ends = self.ends(server, up, "file://")
        more = ["-r", "-cd", "-fast", "-pp", "-cc", "4"] if self.tree else []
        if self.tree and "-verify-checksum" in flags:
            ends, more = ["-f", self.listed(*ends)], ["-cd", "-fast", "-cc", "4"]
        script = line(program, *flags, *more, *ends)
        return Way(" ".join(["globus-url-copy", *flags]), script)

    def globus(self, up, *flags):
        """With one stream, and with as many as its users would try."""
        choices = [[], ["-p", "8" if self.servers.links else "2"]]
        return [self.url_copy(self.servers.theirs, up, *flags, *one) for one in choices]

    def rsync(self, up, *flags):
        ssh = self.servers.ssh
        return Way("rsync", line("rsync", "-a", *flags, "-e", ssh.command, *self.ends(ssh, up)))

    def piped(self, label, up, read, write):
        read, write = (read, self.remote(write)) if up else (self.remote(read), write)
        return Way(f"{label} over ssh", f"{read} | {write}")

    def over_ssh(self, up):
        source, target = self.source, self.target
        if self.tree:
            unpack = f"(mkdir {target} && tar -C {target} -x)"
            return [self.rsync(up), self.piped("tar", up, f"tar -C {source} -c .", unpack)]
        return [self.rsync(up), self.piped("cat", up, f"cat {source}", f"cat >{target}")]

    def both(self, name, ours, peers):
        return [Job(f"{name}, {'up' if up else 'down'}", ours(up), peers(up)) for up in (0, 1)]

    def native(self):
        def peers(up):
            return [*self.over_ssh(up), *self.globus(up, "-dcpriv")[1:]]

        return self.both("braid", lambda up: self.braid(self.servers.ours, up), peers)

    def ssh(self):
        return self.both(
            "braid over ssh", lambda up: self.braid(self.servers.ssh, up), self.over_ssh
        )

    def clear(self):
        return self.both(
            "braid --clear --no-verify",
            lambda up: self.braid(self.servers.ours, up, "--clear", "--no-verify"),
            self.globus,
        )

    def with_globus(self):
        return self.both(
            "braid with a Globus server",
            lambda up: self.braid(self.servers.theirs, up),
            lambda up: self.globus(up, "-dcpriv", "-verify-checksum"),
        )

    def in_place_of(self, name, server, program=None, peers_flags=(), rival=None):
        """One end of a Globus pair is replaced."""
        flags = ["-p", "4"] * bool(self.servers.links)
        return self.both(
            name,
            lambda up: self.url_copy(server, up, *flags, program=program),
            lambda up: [self.url_copy(rival or self.servers.theirs, up, *peers_flags, *flags)],
        )

    def replacing(self):
        servers, name = self.servers, "braid-url-copy with a Globus server"
        plugged, stock = servers.both_dsis
        return [
            *self.in_place_of("braid-url-copy with braid-server", servers.ours, URL_COPY),
            *self.in_place_of(name, servers.theirs, URL_COPY, ["-dcpriv", "-verify-checksum"]),
            *self.in_place_of(f"{name}{UNEVEN}", servers.theirs, URL_COPY),
            *self.in_place_of("globus-url-copy with braid-server", servers.ours),
            *self.in_place_of("globus-url-copy with the DSI", plugged, rival=stock),
        ]

    def gfal(self):
        def copy(server, up):
            """gfal2 sometimes crashes as it exits. The copy is checked all the same."""
            words = [*["-r"] * self.tree, *self.ends(server, up, "file://")]
            return Way("gfal-copy with a Globus server", line(tool("gfal-copy"), *words) + " || :")

        return self.both(
            "gfal-copy with braid-server",
            lambda up: copy(self.servers.ours, up),
            lambda up: [copy(self.servers.theirs, up)],
        )

    def third_party(self):
        peers = self.globus(None, "-dcpriv", "-verify-checksum")
        return [
            Job("braid between braid-servers", self.braid(self.servers.ours, None), peers),
            Job("braid between Globus servers", self.braid(self.servers.theirs, None), peers),
        ]

    def sparse(self):
        return [
            job
            for name, server in (("braid", self.servers.ours), ("braid over ssh", self.servers.ssh))
            for job in self.both(
                name, lambda up, to=server: self.braid(to, up), lambda up: [self.rsync(up, "-S")]
            )
        ]

    def pipes(self):
        def ours(up):
            url = self.servers.ours.url
            if up:
                return Way("braid", f"cat {self.source} | {BRAID} cp - {url(self.target)}")
            return Way("braid", f"{BRAID} cp {url(self.source)} - | cat >{self.target}")

        return self.both("braid in a pipe", ours, lambda up: self.over_ssh(up)[1:])

    def local(self):
        ends = [self.start, self.target]
        ours = Way("braid", line(BRAID, "cp", *["-r"] * self.tree, *ends))
        return [Job("braid on one host", ours, [Way("rsync", line("rsync", "-a", *ends))])]

    def sync(self, *flags):
        name = " ".join(["braid sync", *flags])
        return [
            job
            for how, server in (("", self.servers.ours), (" over ssh", self.servers.ssh))
            for job in self.both(
                name + how,
                lambda up, to=server: self.braid(to, up, *flags, verb="sync"),
                lambda up: [self.rsync(up, *flags)],
            )
        ]

    def sync_sums(self):
        return self.sync("-c")

    def sync_with_globus(self):
        return self.both(
            "braid sync with a Globus server",
            lambda up: self.braid(self.servers.theirs, up, verb="sync"),
            lambda up: [self.url_copy(self.servers.theirs, up, "-sync")],
        )

    def asking(self, name, check, ours, shell, theirs):
        """Commands that move no file. ours, and each of theirs by its label, takes a URL."""
        servers, path = self.servers, self.source / "d0" if self.tree else self.source

        def ask(label, command, server):
            return Way(label, line(*command, server.url(f"{path}{'/' * self.tree}")), check)

        old = [ask(label, command, servers.theirs) for label, command in theirs.items()]
        by_ssh = Way(f"{shell} over ssh", self.remote(f"{shell} {path}"), check)
        new = ask(old[0].label, theirs[old[0].label], servers.ours)
        over_ssh = [BRAID, *ours, "-e", servers.ssh.command]
        return [
            Job(name, ask("braid", [BRAID, *ours], servers.ours), [by_ssh, *old]),
            Job(f"{name} over ssh", ask("braid", over_ssh, servers.ssh), [by_ssh]),
            Job(f"{name} with a Globus server", ask("braid", [BRAID, *ours], servers.theirs), old),
            Job(f"{old[0].label} with braid-server", new, old[:1]),
        ]

    def listing(self):
        count = len(list((self.source / "d0").iterdir()))

        def check(output):
            return output.count(b"file-") == count

        peers = {one: one.split() for one in ("globus-url-copy -list", "gfal-ls -l")}
        return self.asking("braid ls -l", check, ["ls", "-l"], "ls -l", peers)

    def checksum(self):
        with open(self.source, "rb") as file:
            digest = hashlib.file_digest(file, "md5").hexdigest().encode()
        peers = {"gfal-sum": ["sh", "-c", 'gfal-sum "$0" MD5 || :']}
        return self.asking("braid sum", lambda output: digest in output, ["sum"], "md5sum", peers)
