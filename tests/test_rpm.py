"""make rpm. rpmbuild itself fails if a file is installed and is in no package."""

import pytest

from harness.programs import ROOT, environment, run

HOLDS = {
    "braid": ["/bin/braid", "/man1/braid.1", "/completions/braid", "/doc/braid/client.md"],
    "braid-server": [
        "/braid-server.socket",
        "/man8/braid-server.8",
        "/logrotate.d/braid-server",
    ],
    "braid-libs": ["/libbraid.so.0", "/libbraid-bundle.so.0"],
    "braid-devel": ["/braid/sched.h", "/libbraid.so", "/pkgconfig/braid.pc"],
    "braid-dsi": ["/libglobus_gridftp_server_braid.so"],
    "braid-net": ["/sbin/braid-net", "/tc/q_afcd.so", "/braid-net.service"],
    "braid-dkms": ["/dkms.conf", "/qdisc/sch_fall.c"],
}


@pytest.mark.packages
def test_the_spec_builds(tmp_path):
    line = [ROOT / "packaging/build-rpm.sh", tmp_path, "--define", "optflags -O0"]
    assert "warning: " not in run(*line, env=environment(HOME=tmp_path), timeout=900).errors
    (source,) = tmp_path.glob("*.src.rpm")
    found = {}
    for package in set(tmp_path.glob("*.rpm")) - {source}:
        query = ["rpm", "--dbpath", tmp_path / "database", "-qp", package]
        listed = run(*query, "--qf", "%{NAME}[ %{FILENAMES}]", env=environment()).stdout
        name, *files = listed.decode().split()
        found[name] = [
            end
            for end in HOLDS[name]
            if any(file.removesuffix(".gz").endswith(end) for file in files)
        ]
    assert found == HOLDS
