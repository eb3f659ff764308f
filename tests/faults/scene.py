"""A source, a target that holds older versions, and what must be true of them after any copy."""

import contextlib
import os
import shutil

from harness.files import snapshot
from harness.routes import Route
from harness.servers import braid_server, wait_until

from . import CACHED, LOST, Injector, identity

REMOTE_ROUTES = ["up-braid", "down-braid", "up-gridftp", "down-gridftp"]
BYSTANDER = "bystander"


def visible(root):
    return {name: facts for name, facts in snapshot(root).items() if ".braid-" not in name}


class Scene:
    """At the target, a third of the files are new, a third differ, and the rest differ in size."""

    def __init__(self, injector, source, target):
        self.injector, self.source, self.target = injector, source, target
        self.new = visible(source)
        self.old = {}

    def reset(self):
        shutil.rmtree(self.target, ignore_errors=True)
        self.target.mkdir()
        (self.target / BYSTANDER).write_bytes(b"precious")
        files = sorted(name for name, facts in self.new.items() if facts[0].startswith("-"))
        for number, name in enumerate(files):
            if number % 3 < 2:
                (path := self.target / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"precious" if number % 3 else self.new[name][2][::-1])
                os.utime(path, (1e9, 1e9))
        self.old = visible(self.target)
        self.injector.forget()

    def check_unharmed(self, deletes=False):
        """Each name holds all the old bytes or all the new, and would after a power cut."""
        found, disk = visible(self.target), self.injector.disk()
        assert found.keys() >= self.old.keys() - ({BYSTANDER} if deletes else set())
        for name, facts in found.items():
            known = [version[name][-1] for version in (self.old, self.new) if name in version]
            is_known = facts[-1] in known
            assert is_known, f"{name} is wrong"
            states = disk.get(identity(self.target / name), b"")
            has_lost, has_cached = LOST in states, CACHED in states
            assert not has_lost, f"{name} has bytes whose write, flush or close failed"
            assert not has_cached, f"{name} has bytes that were never flushed"
        return found

    def differences(self, found, deletes=False):
        wanted = self.new if deletes else self.old | self.new
        return sorted(name for name in wanted | found if wanted.get(name) != found.get(name))

    def check_complete(self, deletes=False):
        assert self.differences(self.check_unharmed(deletes), deletes) == []


class Stage(contextlib.ExitStack):
    """A client, and a server unless the route is local, with the injector in both."""

    def __init__(self, route, braid, site, directory, disk=None):
        super().__init__()
        self.route, self.site, self.disk = route, site, disk
        self.injector = Injector(directory / "board")
        self.client = braid.using(*self.wrapper("client"))
        self.server = None
        self.start_server()

    def wrapper(self, end):
        variables = (f"{name}={value}" for name, value in self.injector.variables(end).items())
        return [*(self.disk.prefix if self.disk else []), "env", *variables]

    def inside(self, path):
        """A path on the small disk, as the programs see it."""
        return self.disk.path / path.relative_to(self.disk.seen_from_here)

    def start_server(self):
        self.close()
        if self.route == "local":
            self.copy = Route(self.route, self.client, str)
            return
        server = braid_server(self.site.server_env(), prefix=self.wrapper("server"))
        self.server = self.enter_context(server)
        flags = ["--protocol=gridftp"] * self.route.endswith("gridftp")
        self.copy = Route(self.route, self.client, self.server.url, *flags)

    def await_logouts(self):
        wait_until(lambda: not self.server or not self.server.children())
