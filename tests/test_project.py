"""The README's commands."""

import os
import re
import shlex
import shutil

import pytest

from harness.files import MIB, sample, small_tree, snapshot
from harness.programs import BUILD, ROOT, environment, run
from harness.servers import AS_OURSELVES, Server


def commit_the_source(work):
    """A repository of the files as they are now, committed or not, less those that git ignores."""
    env = environment(GIT_DIR=work / "origin.git", GIT_WORK_TREE=ROOT)
    run("git", "init", "--bare", work / "origin.git", env=environment())
    run("git", "add", "--all", env=env, cwd=ROOT)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", env=env)
    return f"file://{work}/origin.git"


@pytest.mark.once
def test_a_clone_installs_inside_its_prefix_and_copies_a_tree(site, tmp_path):
    prefix, clone = tmp_path / "a prefix", tmp_path / "clone"
    run("git", "clone", commit_the_source(tmp_path), clone, env=environment())
    env = environment(CFLAGS="-O0 -g0", HOME=tmp_path)  # unoptimised, to save time
    run("make", "install", "PREFIX=~/a prefix", env=env, cwd=clone, timeout=900)
    assert sorted(os.listdir(prefix)) == ["bin", "include", "lib", "sbin", "share", "src"]
    log = (clone / "build/install/meson-logs/install-log.txt").read_text().splitlines()
    shutil.rmtree(clone)
    assert all(line.startswith(("#", str(prefix))) for line in log)
    assert run(prefix / "bin/braid", "--version", env=environment()).stdout.startswith(b"braid ")
    assert b"-port-range" in run(prefix / "sbin/braid-server", "-help", env=environment()).stdout

    assert b"-dcpriv" in run(prefix / "bin/braid-url-copy", "-help", env=environment()).stdout
    assert (prefix / "lib/libglobus_gridftp_server_braid.so").is_file()
    assert b"--trace" in run(prefix / "bin/braid-plot", "--help", env=environment()).stdout
    assert b"router" in run(prefix / "sbin/braid-net", "--help", env=environment()).stdout
    assert sorted(os.listdir(prefix / "lib/tc")) == ["q_afcd.so", "q_fall.so"]
    assert len([*prefix.glob("src/braid-*/dkms.conf"), *prefix.glob("src/*/qdisc/sch_*.c")]) == 3
    check_extras(prefix)
    check_copy(prefix, site, tmp_path)
    check_libraries(prefix, tmp_path)


def check_extras(prefix):
    for program in (*os.listdir(prefix / "bin"), *os.listdir(prefix / "sbin")):
        run("man", "-w", program, env=environment(MANPATH=prefix / "share/man"))
        assert (prefix / "share/bash-completion/completions" / program).is_file()
        assert (prefix / f"share/zsh/site-functions/_{program}").is_file()
    for name in ("braid-server", "braid-net"):
        unit = (prefix / f"lib/systemd/system/{name}.service").read_text()
        assert f'ExecStart="{prefix}/sbin/{name}"' in unit
    assert (prefix / "lib/systemd/system/braid-server.socket").is_file()


def check_copy(prefix, site, work):
    line = [prefix / "sbin/braid-server", "-c", "/dev/null", *AS_OURSELVES]
    tree = small_tree(work / "tree", 50)
    with Server(line, site.server_env(), "127.0.0.1") as server:
        target = server.url(work / "copy")
        run(prefix / "bin/braid", "cp", "-r", f"{tree}/", target, env=site.client_env())
    assert snapshot(work / "copy") == snapshot(tree)


def check_libraries(prefix, work):
    env = environment(PKG_CONFIG_PATH=prefix / "lib/pkgconfig", LD_LIBRARY_PATH=prefix / "lib")
    for example, library in (
        ("schedule", "braid"),
        ("layers", "braid"),
        ("channels", "braid-bundle"),
    ):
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
