"""The README's commands."""

import os

from harness.programs import BUILD, ROOT, environment, run


def test_install_stays_inside_its_prefix(tmp_path):
    prefix = tmp_path / "a prefix"
    run("make", "install", f"PREFIX={prefix}", env=environment(), cwd=ROOT, timeout=600)
    assert sorted(os.listdir(prefix)) == ["bin", "include", "lib", "sbin"]
    log = (ROOT / "build/install/meson-logs/install-log.txt").read_text().splitlines()
    assert all(line.startswith(("#", str(prefix))) for line in log)
    assert run(prefix / "bin/braid", "--version", env=environment()).stdout.startswith(b"braid ")
    assert b"-port-range" in run(prefix / "sbin/braid-server", "-help", env=environment()).stdout

    (tmp_path / "use.c").write_text(
        "#include <braid/policy.h>\n"
        "int main(void) { return braid_policy_grant(BRAID_POLICY_URR,"
        " &(struct braid_sample){ 0 }).bytes != 1 << 20; }\n"
    )
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lbraid"]
    run("cc", "use.c", *flags, env=environment(), cwd=tmp_path)
    run(tmp_path / "a.out", env=environment())


def test_the_demo():
    result = run(ROOT / "packaging/demo.sh", BUILD, env=environment(), timeout=300)
    assert b"identical" in result.stdout
