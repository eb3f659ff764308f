"""HOST:PATH, through a real sshd, with no certificates anywhere."""

import csv
import os
import subprocess
import sys

import pytest

from harness.files import MIB, assert_same, sample, small_tree, snapshot
from harness.programs import ACCOUNT, BRAID, NETWORK, Client, environment
from harness.servers import wait_until
from harness.ssh import free_port, sshd

FAR_COMMAND = (
    "sh -c 'PATH=$PATH:$HOME/.local/bin; command -v braid >/dev/null && exec braid remote; exit 97'"
)


@pytest.fixture
def bare():
    return Client([BRAID], environment())


def counting(ssh, directory):
    """A command like ssh's, and a file that gets all that it is sent."""
    (script := directory / "counting").write_text(
        f'tee {directory}/sent | {ssh.command} "$@" | cat\n'
    )
    return f"sh {script}", directory / "sent"


@pytest.mark.parametrize(("flags", "on_ssh"), [([], False), (["--clear"], False), (["-p0"], True)])
def test_data_takes_its_own_streams(bare, ssh, tmp_path, flags, on_ssh):
    source = sample(tmp_path / "source", 16 * MIB)
    shell, sent = counting(ssh, tmp_path)
    bare("cp", "-e", shell, "--bwlimit=16M", *flags, source, ssh.url(tmp_path / "copy"))
    assert (sent.stat().st_size > 12 * MIB) == on_ssh
    assert_same(source, tmp_path / "copy")


def test_streams_take_over_what_is_stuck_in_a_slow_ssh(bare, ssh, tmp_path):
    (root := tmp_path / "tree").mkdir()
    for number in range(12):
        sample(root / str(number), 4 * MIB, seed=number)
    (tmp_path / "trickle.py").write_text(
        "import os, time\nwhile data := os.read(0, 4096): os.write(1, data); time.sleep(0.005)\n"
    )
    (script := tmp_path / "slow").write_text(
        f'{sys.executable} {tmp_path}/trickle.py | {ssh.command} "$@" | cat\n'
    )
    flags = ["-r", "--no-verify", "--retry=0", "--bwlimit=40M", "-e", f"sh {script}"]
    bare("cp", *flags, root, ssh.url(tmp_path / "to"), timeout=50)
    assert snapshot(tmp_path / "to/tree") == snapshot(root)


def test_ssh_is_given_little_until_the_far_end_confirms(bare, tmp_path):
    tree, sent = small_tree(tmp_path / "tree", 100), tmp_path / "sent"
    (script := tmp_path / "mute").write_text(
        f"echo 220 braid; head -c 60000 >{sent}; timeout 0.3 cat >>{sent}\n"
    )
    bare.fails(NETWORK, "cp", "-r", "-e", f"sh {script}", tree, "127.0.0.1:to")
    assert 60_000 <= sent.stat().st_size < 80_000


def test_streams_that_were_dialled_for_a_long_path_are_dropped_on_a_short_one(bare, ssh, tmp_path):
    source, trace = sample(tmp_path / "source", 4 * MIB), tmp_path / "trace"
    flags = ["-e", ssh.command, "--bwlimit=8M", "--trace", trace]
    bare("cp", *flags, ssh.url(source), tmp_path / "copy")
    rows = csv.DictReader(trace.read_text().splitlines())
    streams = {row["stream"] for row in rows if row["local"] != "ssh"}
    assert 1 <= len(streams) <= max(2, min(len(os.sched_getaffinity(0)) // 2, 8))
    assert_same(source, tmp_path / "copy")


def test_paths_are_text_and_never_part_of_the_command(bare, ssh, tmp_path):
    name = f"$(touch {tmp_path.name}); 'a' \"b\" *%41\n"
    (script := tmp_path / "spy").write_text(f'echo "$@" >{tmp_path}/words; {ssh.command} "$@"\n')
    bare("cp", "-e", f"sh {script}", sample(tmp_path / "source", 10), ssh.url(tmp_path / name))
    assert (tmp_path / "words").read_text() == f"-l {ACCOUNT} 127.0.0.1 {FAR_COMMAND}\n"
    assert_same(tmp_path / "source", tmp_path / name)


def test_homes_pipes_and_the_other_commands(bare, tmp_path):
    with sshd(tmp_path) as ssh:

        def braid(command, *words, **options):
            return bare(command, "-e", ssh.command, *words, **options).stdout

        data = sample(tmp_path / "source", 20 * MIB).read_bytes()
        braid("mkdir", "-p", ssh.url("~/a/b"))
        braid("cp", "-", ssh.url("~/a/b/f"), input=data)
        braid("mv", ssh.url("~/a/b/f"), ssh.url("~/a"))
        assert braid("ls", ssh.url("~/a")) == b"b\nf\n"
        assert braid("cp", "sshftp://127.0.0.1/~/a/%66", "-") == data
        assert braid("sum", ssh.url("~/a/f"))[:32] == braid("sum", tmp_path / "source")[:32]
        braid("rm", "-r", ssh.url("~/a"))
    assert not (tmp_path / "a").exists()


def test_a_shell_that_talks_at_login(bare, ssh, tmp_path):
    (script := tmp_path / "noisy").write_text(
        f'printf "Hi\\n530 mails\\n200 jobs"; {ssh.command} "$@"\n'
    )
    bare("cp", "-e", f"sh {script}", sample(tmp_path / "source", 10), ssh.url(tmp_path / "copy"))
    assert_same(tmp_path / "source", tmp_path / "copy")


def test_what_keeps_braid_from_answering_is_named(bare, tmp_path):
    source = sample(tmp_path / "source", 10)
    with sshd(tmp_path, path=tmp_path) as ssh:
        words = ["cp", "-e", ssh.command, source, ssh.url(tmp_path / "copy")]
        assert "target: braid was not found there" in bare.fails(NETWORK, *words)
    assert "ssh ended with status 255" in bare(*words, status=NETWORK).errors
    words[2] = "no-such-ssh"
    assert "target: ssh, or the command" in bare(*words, status=NETWORK).errors


def test_braid_is_found_outside_the_path(bare, tmp_path):
    with sshd(tmp_path, path=tmp_path) as ssh:
        words = ["stat", "-e", ssh.command, ssh.url(tmp_path)]
        bare.using(BRAID_REMOTE=BRAID)(*words)
        (tmp_path / ".local/bin").mkdir(parents=True)
        (tmp_path / ".local/bin/braid").symlink_to(BRAID)
        bare(*words)


def test_the_port_is_in_the_range_and_closes_with_ssh(bare, ssh, tmp_path):
    port = free_port()

    def listening():
        return subprocess.check_output(["ss", "-Hltn", f"sport = {port}"]).split()[3:4]

    client = bare.using(GLOBUS_TCP_PORT_RANGE=f"{port},{port}")
    with client.start("cp", "-e", ssh.command, "-", ssh.url(tmp_path / "f"), stdin=-1) as job:
        assert wait_until(listening) == [f"127.0.0.1:{port}".encode()]
        job.kill()
    wait_until(lambda: not listening())
    wait_until(lambda: not os.listdir(tmp_path))
