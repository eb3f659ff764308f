"""The README's commands."""

import os
import re
import shlex

import pytest

from harness.files import MIB, sample
from harness.programs import BUILD, ROOT, environment, run


@pytest.mark.once
def test_install_stays_inside_its_prefix(tmp_path):
    prefix = tmp_path / "a prefix"
    run("make", "install", f"PREFIX={prefix}", env=environment(), cwd=ROOT, timeout=600)
    assert sorted(os.listdir(prefix)) == ["bin", "include", "lib", "sbin", "src"]
    log = (ROOT / "build/install/meson-logs/install-log.txt").read_text().splitlines()
    assert all(line.startswith(("#", str(prefix))) for line in log)
    assert run(prefix / "bin/braid", "--version", env=environment()).stdout.startswith(b"braid ")
    assert b"-port-range" in run(prefix / "sbin/braid-server", "-help", env=environment()).stdout

    assert b"-dcpriv" in run(prefix / "bin/braid-url-copy", "-help", env=environment()).stdout
    assert (prefix / "lib/libglobus_gridftp_server_braid.so").is_file()
    assert b"--trace" in run(prefix / "bin/braid-plot", "--help", env=environment()).stdout
    assert b"router" in run(prefix / "sbin/braid-net", "--help", env=environment()).stdout
    assert sorted(os.listdir(prefix / "lib/tc")) == ["q_afcd.so", "q_fall.so"]
    assert len([*prefix.glob("src/braid-*/dkms.conf"), *prefix.glob("src/*/qdisc/sch_*.c")]) == 3
    check_libraries(prefix, tmp_path)


def check_libraries(prefix, work):
    env = environment(PKG_CONFIG_PATH=prefix / "lib/pkgconfig", LD_LIBRARY_PATH=prefix / "lib")
    for example, library in (("schedule", "braid"), ("channels", "braid-bundle")):
        flags = shlex.split(
            run("pkg-config", "--cflags", "--libs", library, env=env).stdout.decode()
        )
        source = ROOT / f"docs/examples/{example}.c"
        run("cc", "-Wall", "-Wextra", "-Werror", source, *flags, "-o", work / example, env=env)
        assert f"lib{library}.so.0 " in run("ldd", work / example, env=env).stdout.decode()
        symbols = run("nm", "-D", "--defined-only", prefix / f"lib/lib{library}.so", env=env).stdout
        headers = "".join(path.read_text() for path in (prefix / "include/braid").iterdir())
        names = re.findall(r" T (\w+)@@BRAID", symbols.decode())
        assert len(names) == symbols.count(b" T ") > 10
        assert all(f"{name}(" in headers for name in names)
    assert not re.search(b"libuv|libssl", run("ldd", work / "schedule", env=env).stdout)
    turns = re.findall("urgent|bulk", run(work / "schedule", env=env).stdout.decode())
    assert (turns[:8].count("urgent"), turns[8:]) == (6, ["bulk", "bulk"])
    data = sample(work / "data", 40 * MIB).read_bytes()
    assert run(work / "channels", env=env, input=data).stdout == data


@pytest.mark.once
def test_the_demo():
    result = run(ROOT / "packaging/demo.sh", BUILD, env=environment(), timeout=300)
    assert b"identical" in result.stdout
