"""The packages, installed in a fresh Debian."""

import shutil

from harness import packages
from harness.files import contents, small_tree, snapshot
from harness.programs import ROOT

pytestmark = packages.IN_ROOT

AWAIT_SERVER = """
for _ in {1..600}; do (: </dev/tcp/127.0.0.1/2811) 2>/dev/null && break; sleep 0.1; done
"""


def test_braid_copies_a_tree():
    root = packages.small_root()
    tree = small_tree(root.path / "srv/tree", 50)
    root.shell(f"""
        braid-server & {AWAIT_SERVER}
        runuser -u alice -- braid cp -r /srv/tree gsiftp://localhost/~/
        runuser -u alice -- braid cp -r gsiftp://localhost/~/tree /tmp
    """)
    assert snapshot(root.path / "home/alice/tree") == snapshot(root.path / "tmp/tree")
    assert snapshot(root.path / "tmp/tree") == snapshot(tree)
    assert root.shell("stat -c %U /home/alice/tree") == "alice\n"


def test_globus_is_installed_beside_it_and_finds_the_dsi():
    root = packages.full_root()
    tree = small_tree(root.path / "srv/other", 5)
    root.shell(f"""
        globus-gridftp-server -dsi braid -hostname 127.0.0.1 & {AWAIT_SERVER}
        runuser -u alice -- braid cred proxy
        runuser -u alice -- globus-url-copy -r -cd /srv/other/ gsiftp://localhost/~/other/
        grep -q libglobus_gridftp_server_braid.so /proc/$!/maps
    """)
    assert contents(root.path / "home/alice/other") == contents(tree)


def test_no_unit_is_enabled():
    line = "systemctl is-enabled braid-server.socket braid-server braid-net || true"
    assert packages.full_root().shell(line).split() == ["disabled"] * 3


def test_dkms_has_built_the_modules():
    root = packages.full_root()
    assert f"{root.release}, x86_64: installed" in root.shell("dkms status braid")
    for name in ("sch_afcd", "sch_fall"):
        assert root.release in root.shell(f"modinfo -k {root.release} -F vermagic {name}")


def test_tc_finds_its_plugins():
    for name in ("afcd", "fall"):
        said = packages.full_root().shell(f"tc qdisc add dev lo root {name} help 2>&1 || true")
        assert f"{name} takes [" in said


def test_a_program_builds_with_the_library():
    root = packages.full_root()
    shutil.copy(ROOT / "docs/examples/schedule.c", root.path / "tmp")
    assert "urgent" in root.shell("cd /tmp && gcc schedule.c -lbraid && ./a.out")
