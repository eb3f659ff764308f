"""--shard: several processes share one copy."""

import collections
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.files import MIB, contents, hidden_files, sample, small_tree, snapshot
from harness.programs import FILES, HEEDING_MODES, USAGE, WITHOUT_PRIVILEGE
from harness.routes import ROUTES, Route, events_in
from harness.servers import braid_server, globus_server, wait_until

N = 3
NAME_COST = 256
LONG_AGO = 1_500_000_000


def cheaply(*names):
    """A shard logs in several times, which is dear with Globus and ssh."""
    dear = ("theirs", "ssh")
    return [pytest.param(name, marks=[pytest.mark.once] * name.endswith(dear)) for name in names]


def routes(*names):
    return pytest.mark.parametrize("copy", cheaply(*names), indirect=True)


@pytest.fixture
def local(braid):
    return Route("local", braid, str)


@pytest.fixture
def source(tmp_path):
    """Six large files hold most of its bytes. Their names' hashes do not spread them evenly."""
    root = small_tree(tmp_path / "source", 30, per_directory=10)
    for number in range(6):
        sample(root / f"d{number % 2}/large{number}", MIB, seed=number)
    (root / "empty").mkdir()
    for path in [root, *root.rglob("*")]:
        os.utime(path, (LONG_AGO, LONG_AGO))
    return root


def shard(copy, index, *arguments, **options):
    """Returns its events."""
    return copy.events("-r", f"--shard={index}/{N}", *arguments, **options)


def in_turn(copy, *arguments, order=range(N), **options):
    return [shard(copy, index, *arguments, **options) for index in order]


def at_once(copy, *arguments, **options):
    with ThreadPoolExecutor(N) as pool:
        return list(pool.map(lambda index: shard(copy, index, *arguments, **options), range(N)))


def named(kind, *runs):
    return sorted(one["target"] for events in runs for one in events if one["event"] == kind)


def assert_copied(source, target, exact=False):
    assert snapshot(target, exact) == snapshot(source, exact)
    assert (target.stat().st_mode, int(target.stat().st_mtime)) == (
        source.stat().st_mode,
        int(source.stat().st_mtime),
    )


@routes(*ROUTES)
def test_shards_race_for_a_new_target_and_balance_bytes(copy, source, tmp_path):
    runs = at_once(copy, f"{source}/", target := tmp_path / "target")
    assert_copied(source, target, copy.faithful)
    assert len(named("file", *runs)) == len(set(named("file", *runs))) == 36
    moved = [events[-1]["bytes"] for events in runs]
    assert sum(moved) == sum(map(len, contents(source).values()))
    assert max(moved) < 1.03 * sum(moved) / N


@pytest.mark.once
def test_many_small_files_balance_one_that_is_large(local, tmp_path):
    """More files than a survey keeps in mind. A dry run tells each one's share."""
    (source := tmp_path / "source").mkdir()
    sizes = {f"f{number}": 50_000 + number for number in range(9000)} | {"large": 100 * MIB}
    for name, size in sizes.items():
        with open(source / name, "wb") as file:
            file.truncate(size)
    runs = in_turn(local, "--dry-run", f"{source}/", target := tmp_path / "target")
    shares = [[os.path.basename(path) for path in named("file", events)] for events in runs]
    assert collections.Counter(name for share in shares for name in share) == dict.fromkeys(
        sizes, 1
    )
    weights = [sum(sizes[name] + NAME_COST for name in share) for share in shares]
    assert max(weights) < 1.01 * sum(weights) / N
    assert not target.exists()


@routes("local", "down-braid")
def test_nodes_may_number_and_order_files_differently(copy, source, tmp_path):
    for number, path in enumerate([*source.rglob("large[01]"), *source.rglob("f1*")]):
        os.link(path, source / f"d2/alias{number}")
    (source / "link").symlink_to("d0/large0")
    runs = []
    for index in range(N):
        view = tmp_path / f"view{index}/source"
        view.parent.mkdir()
        subprocess.run(["cp", "-a", source, view], check=True)
        runs.append(shard(copy, index, view, tmp_path / "target"))
    assert_copied(source, target := tmp_path / "target/source", exact=True)
    files = [path for path in source.rglob("*") if path.is_file() and not path.is_symlink()]
    assert all((target / p.relative_to(source)).stat().st_nlink == p.stat().st_nlink for p in files)
    once = sum({path.stat().st_ino: path.stat().st_size for path in files}.values())
    assert sum(events[-1]["bytes"] for events in runs) == once


@routes("up-braid", "down-gridftp")
def test_no_file_is_dropped_when_shards_see_different_trees(copy, local, source, tmp_path):
    """Each shard sees a different file grow, which makes it leave others' files alone."""
    kept, target, taken = contents(source), tmp_path / "target", set()
    for index in range(N):
        for number in range(20):
            grown = sample(source / f"passing{number}", 4 * MIB)
            share = named("file", shard(local, index, "-n", f"{source}/", tmp_path / "none"))
            if len(share) == 1:
                break
            grown.unlink()
        taken |= set(share)
        shard(copy, index, f"{source}/", target)
        grown.unlink()
    assert len(taken) <= N < len(kept)
    assert kept.items() <= contents(target).items()
    assert not hidden_files(target)


@routes("local")
def test_each_file_that_seems_right_is_still_compared(copy, source, tmp_path):
    shutil.copytree(source, target := tmp_path / "target")
    for path in target.rglob("large*"):
        path.write_bytes(bytes(MIB))
        os.utime(path, (LONG_AGO, LONG_AGO))
    assert len(named("file", *in_turn(copy, f"{source}/", target))) == 6
    assert_copied(source, target)


@pytest.fixture(params=["local", "up-braid", "up-gridftp", "up-theirs"])
def heeding(request, site, braid):
    """A route on which a directory's mode holds for root too."""
    if request.param == "local":
        yield Route("local", braid.using(*WITHOUT_PRIVILEGE), str)
        return
    start = globus_server if request.param == "up-theirs" else braid_server
    flags = ["--protocol=gridftp"] * (request.param == "up-gridftp")
    with start(site.server_env(), prefix=HEEDING_MODES) as server:
        yield Route(request.param, braid, server.url, *flags)


@pytest.mark.once
def test_read_only_directories_in_any_order_and_again(heeding, source, tmp_path):
    for path in [source, *source.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    in_turn(heeding, f"{source}/", target := tmp_path / "target", order=[2, 0, 1])
    assert_copied(source, target)
    assert shard(heeding, 0, f"{source}/", target)[-1]["bytes"] == 0
    assert_copied(source, target)


def start_slowly(copy, index, source, target):
    job = copy.start("-r", f"--shard={index}/{N}", "--bwlimit=1M", source, target)
    wait_until(lambda: any(path.is_file() for path in hidden_files(target)))
    return job


@pytest.mark.once
def test_a_shard_that_is_locked_out_lets_itself_in(heeding, source, tmp_path):
    """As when it starts while another is giving directories their modes."""
    in_turn(heeding, source, target := tmp_path / "target", order=[0, 1])
    with start_slowly(heeding, 2, source, target) as job:
        for path in (target / "source").glob("d*"):
            path.chmod(0o555)
        assert job.wait(timeout=60) == 0
    assert_copied(source, target / "source")


@routes("local")
def test_a_killed_shard_is_run_again_alone(copy, source, tmp_path):
    target = tmp_path / "target"
    (source / "d0").chmod(0o555)
    with start_slowly(copy, 1, source, target) as job:
        job.send_signal(signal.SIGKILL)
    partial = {path for path in hidden_files(target) if path.is_file()}
    (extra := target / "source/extra").touch()
    in_turn(copy, "--delete", source, target, order=[0, 2], command="sync")
    assert all(path.exists() for path in [*partial, extra])
    shard(copy, 1, "--delete", source, target, command="sync")
    assert_copied(source, target / "source")


@routes("local", "up-braid", "up-gridftp")
def test_sync_deletes_once_and_spares_what_is_excluded(copy, source, tmp_path):
    target = small_tree(tmp_path / "target", 3)
    small_tree(target / "gone", 3)
    small_tree(target / "d0/large0", 1)
    (target / "d1").touch()
    (target / "spared.log").touch()
    (source / "left.log").touch()
    words = ["--delete", "--exclude=*.log", f"{source}/", target]
    before = snapshot(target)
    foretold = named("delete", *at_once(copy, "--dry-run", *words, command="sync"))
    assert snapshot(target) == before
    assert named("delete", *at_once(copy, *words, command="sync")) == sorted(set(foretold))
    (target / "spared.log").unlink()
    (source / "left.log").unlink()
    assert snapshot(target) == snapshot(source)


def test_nothing_is_deleted_after_an_error_and_the_failed_shard_mends_it(braid, source, tmp_path):
    copy = Route("local", braid.using(*WITHOUT_PRIVILEGE), str)
    (target := tmp_path / "target").mkdir()
    (extra := target / "extra").touch()
    (source / "d0/large0").chmod(0)
    words = ["--delete", f"{source}/", target]
    runs = in_turn(copy, *words, command="sync", status=None)
    failed = [index for index in range(N) if runs[index][-1]["errors"]]
    assert failed
    assert extra.exists()
    (source / "d0/large0").chmod(0o644)
    in_turn(copy, *words, command="sync", order=failed)
    assert snapshot(target) == snapshot(source)


@routes("up-theirs")
def test_a_link_may_lead_to_a_file_of_a_later_shard(copy, source, tmp_path):
    for path in [*source.rglob("large*")]:
        (source / f"to-{path.name}").symlink_to(path.relative_to(source))
    in_turn(copy, f"{source}/", target := tmp_path / "target")
    assert contents(target) == contents(source)


@routes("down-braid", "up-gridftp")
def test_a_list_several_sources_and_one_file(copy, source, tmp_path):
    (names := tmp_path / "names").write_text("d0\nd1/large1\nd1/large3\n")
    at_once(copy, f"--files-from={names}", f"{source}/", tmp_path / "listed")
    assert contents(tmp_path / "listed") == {
        name: content
        for name, content in contents(source).items()
        if name.startswith(("d0/", "d1/large1", "d1/large3"))
    }
    large = sorted(source.rglob("large*"))
    runs = at_once(copy, *large, source / "empty", several := tmp_path / "several")
    assert [events[-1]["files"] for events in runs] == [2] * N
    assert sorted(os.listdir(several)) == ["empty", *sorted(path.name for path in large)]
    runs = at_once(copy, large[0], tmp_path / "one")
    assert [events[-1]["files"] for events in runs] == [1, 0, 0]
    assert (tmp_path / "one").read_bytes() == large[0].read_bytes()
    assert not hidden_files(tmp_path)


def test_two_commands_share_a_target_that_keeps_its_own_mode(local, source, tmp_path):
    (target := tmp_path / "target").mkdir(0o700)
    for index in range(N):
        for part in ("d0", "d1"):
            shard(local, index, f"{source / part}/", target)
    assert snapshot(target) == snapshot(source / "d0") | snapshot(source / "d1")
    assert target.stat().st_mode & 0o777 == 0o700


def test_a_target_that_stays_locked_is_reported(braid, source, tmp_path):
    (target := tmp_path / "target").mkdir(0o555)
    words = ["cp", "-r", f"--shard=1/{N}", source, target]
    assert "Permission denied" in braid.using(*WITHOUT_PRIVILEGE).fails(FILES, *words)


def test_what_cannot_be_copied_is_reported_once(local, source, tmp_path):
    os.mkfifo(source / "pipe")
    in_turn(local, source, tmp_path / "target", order=range(N - 1))
    assert shard(local, N - 1, source, tmp_path / "target", status=FILES)[-1]["errors"] == 1


STEP = {"SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2}
ARRAY = {f"SLURM_ARRAY_TASK_{k}": v for k, v in {"ID": 2, "MIN": 1, "MAX": 3, "COUNT": 3}.items()}


@pytest.mark.parametrize(
    "variables",
    [
        STEP | {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": N, "PMIX_RANK": 1},
        STEP | {"PMI_RANK": 1, "PMI_SIZE": N},
        STEP
        | {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": N}
        | {"PMIX_RANK": 1, "PMIX_NAMESPACE": "slurm.pmix.7.0"},
        STEP | {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": N} | ARRAY | {"SLURM_ARRAY_TASK_ID": 1},
    ],
)
def test_auto_takes_the_innermost_rank(braid, local, source, tmp_path, variables):
    words = ["-n", source, tmp_path / "target"]
    found = braid.using(**variables)("cp", "-r", "--json", "--shard=auto", *words)
    assert named("file", events_in(found.stdout)) == named("file", shard(local, 1, *words))


@pytest.mark.parametrize(
    "variables",
    [
        {},
        STEP | {"SLURM_STEP_ID": 0xFFFFFFFA},
        STEP | {"SLURM_PROCID": 2},
        STEP | {"PMIX_RANK": 1, "PMIX_NAMESPACE": "prterun-node-1@1"},
        ARRAY | {"SLURM_ARRAY_TASK_MAX": 7},
    ],
)
def test_auto_does_not_guess(braid, tmp_path, variables):
    line = braid.using(**variables).fails(USAGE, "cp", "--shard=auto", __file__, tmp_path)
    assert "--shard auto" in line


def test_what_cannot_be_split_is_refused(braid, tmp_path):
    for text in ("3/3", "0/0", "1", "-1/2", "0/2x", "0/4097", ""):
        assert "K/N" in braid.fails(USAGE, "cp", f"--shard={text}", __file__, tmp_path)
    for words in (["-"], ["--files-from=-", "a"], [f"--failures={tmp_path}/failed", "a"]):
        assert "shard" in braid.fails(USAGE, "cp", "--shard=0/2", *words, tmp_path / "copy")
    assert not os.listdir(tmp_path)
