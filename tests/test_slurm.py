"""--shard auto under Debian's Slurm."""

import shlex
import sys

import pytest

from harness.files import contents, small_tree, snapshot
from harness.programs import BRAID, USAGE, words
from harness.routes import events_in
from harness.servers import wait_until
from harness.slurm import slurm
from testbed import Network

pytestmark = [pytest.mark.once, pytest.mark.needs_root("run Slurm in a network namespace")]

NODES = 4


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        Network() as network,
        slurm(network.host(), tmp_path_factory.mktemp("slurm"), NODES) as run,
    ):
        yield run


class Copy:
    def __init__(self, work):
        self.work, self.source = work, small_tree(work / "source", 120)
        self.command = [BRAID, "cp", "--shard", "auto", "-r", "--json", self.source, work / "copy"]

    def batch(self, *launcher):
        """The arguments of an sbatch whose script runs the command."""
        line = shlex.join(words(*launcher, *self.command))
        return ["-o", self.work / "%j.out", f"--wrap={line}; echo $? > {self.work}/$$.status"]

    def await_statuses(self, count):
        def statuses():
            return [text for path in self.work.glob("*.status") if (text := path.read_text())]

        wait_until(lambda: len(statuses()) == count, 90)
        return [int(text) for text in statuses()]

    def output(self):
        return b"".join(path.read_bytes() for path in self.work.glob("*.out"))

    def assert_split(self, output, shards):
        assert snapshot(self.work / "copy/source", exact=True) == snapshot(self.source, exact=True)
        moved = [one["bytes"] for one in events_in(output) if one["event"] == "summary"]
        assert len(moved) == shards
        assert sum(moved) == sum(map(len, contents(self.source).values()))
        assert max(moved) < 1.1 * sum(moved) / shards

    def assert_refused(self):
        assert self.await_statuses(1) == [USAGE]
        assert b"--shard auto" in self.output()
        assert not (self.work / "copy").exists()


@pytest.fixture
def job(tmp_path):
    return Copy(tmp_path)


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_srun_splits_a_tree(cluster, job, mpi):
    job.assert_split(cluster("srun", "-N", NODES, f"--mpi={mpi}", *job.command).stdout, NODES)


def test_a_step_counts_its_own_tasks(cluster, job):
    cluster("sbatch", "-n", 8, *job.batch("srun", "-Q", "-N", 1, "-n", 3))
    assert job.await_statuses(1) == [0]
    job.assert_split(job.output(), 3)


def test_an_array_that_runs_one_task_at_a_time(cluster, job):
    cluster("sbatch", "--array=1-3%1", *job.batch())
    assert job.await_statuses(3) == [0] * 3
    job.assert_split(job.output(), 3)


def test_a_batch_script_is_not_task_0_of_8(cluster, job):
    cluster("sbatch", "-n", 8, *job.batch())
    job.assert_refused()


def test_a_job_does_not_take_the_rank_of_the_task_that_submitted_it(cluster, job):
    only_one = 'test "$SLURM_PROCID" = 0 || sbatch "$@"'
    cluster("srun", "-N", 2, "sh", "-c", only_one, "sh", *job.batch())
    job.assert_refused()


def test_a_job_is_not_in_the_array_that_submitted_it(cluster, job):
    line = shlex.join(words("sbatch", *job.batch()))
    only_one = f'--wrap=test "$SLURM_ARRAY_TASK_ID" = 0 || {line}'
    cluster("sbatch", "--array=0-1", "-o", "/dev/null", only_one)
    job.assert_refused()


def test_a_terminal_is_not_task_0_of_2(cluster, job):
    with_terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    typed = ["sh", "-c", 'test ! -t 0 || "$@"', "sh", *job.command]
    shown = cluster(*with_terminal, "srun", "-n", 2, "--pty", *typed).stdout
    assert b"--pty" in shown
    assert not (job.work / "copy").exists()
