"""Commands on two ranks: forks with a stand-in for mpi4py, and real ones for what only MPI can show."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.forked_ranks import worlds
from support.training_runs import EAGER, LONG, last_checkpoint, names, wait_until, weights_bytes

from mrflearn.experiment.formats import read_json

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def mpiexec():
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not mpiexec or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpiexec and mpi4py")
    return mpiexec, "-n", "2"


@pytest.fixture
def ranks(fork, finish):
    """Run a command on two ranks, and return what they wrote. `{rank}` in an argument is each one's own."""

    def run(*arguments):
        processes = [
            fork(*(str(word).format(rank=world.rank) for word in arguments), before=world.install)
            for world in worlds(2)
        ]
        return "".join(finish(process)[1] for process in processes)

    return run


def test_a_missing_mpi4py_is_named(spec, refused, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install mpi4py" in refused("train", spec)


def test_two_ranks_match_one_and_resume_exactly(spec, ready, refused, ranks, start, finish, mpiexec):
    ready("train", *LONG, to="one")
    ranks("train", spec, "-o", "two", *LONG)
    one, two = (read_json(Path(name, "training.json"))["best_objective"] for name in ("one", "two"))
    assert two == pytest.approx(one, rel=0.01)

    process = start("train", spec, "-o", "a", *LONG, *EAGER, launcher=mpiexec)
    wait_until(lambda: last_checkpoint("a") >= 3, process)
    process.send_signal(signal.SIGUSR1)
    assert finish(process, 128 + signal.SIGUSR1)[1].count("Stopped by") == 1
    assert "written by 2 rank(s)" in refused("train", spec, "-o", "a", *LONG, "--resume")
    assert "resuming" in ranks("train", spec, "-o", "a", *LONG, "--resume")
    assert weights_bytes("a") == weights_bytes("two")


def test_ranks_share_a_run_in_which_one_has_no_sample_of_a_fold(spec, cli, ranks):
    cli("make-denoise-data", "-o", "few", "--train", 2, "--test", 3, "--size", 8, "--labels", 8)
    settings = ("--data", "few", "--set", "train.mu=[1, 10]", "--set", "train.epochs=3")
    out = ranks("run", spec, "-o", "a", *settings)
    assert Path("a/validation.csv").exists() and out.count("Weights:") == out.count("Tested on 3") == 1
    assert all("energy" in row for row in read_json(Path("a/metrics.json"))["samples"].values())


def test_a_rank_that_fails_alone_says_so_and_ends_the_job(spec, fork, finish, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # It gives the first rank its turn.
    first, second = worlds(2)

    def on_a_damaged_disk():
        second.install()
        os.chdir("copy")

    shutil.copytree("data", "copy/data")
    shutil.copy(spec, "copy")
    Path("copy/data/train/noisy/001.png").write_bytes(b"junk")
    waiting = fork("train", spec, "-q", before=first.install)
    message = finish(fork("train", spec, "-q", before=on_a_damaged_disk), 2)[1]
    assert re.fullmatch(r"Error: .*001.png.* \(rank 1\)\n", message) and not waiting.log.read_text()


FAILING = """
from mpi4py import MPI
from mrflearn import InputError
from mrflearn.cli.failure import reporting_failure
with reporting_failure():
    MPI.COMM_WORLD.Barrier()
    raise InputError("on every rank")
"""


def test_ranks_that_fail_alike_end_the_job_with_one_message(mpiexec):
    result = subprocess.run(
        [*mpiexec, sys.executable, "-c", FAILING], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 2 and result.stderr.count("Error: on every rank") == 1
    assert "Traceback" not in result.stderr


def test_no_mpi_makes_a_process_work_alone(spec, cli, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    cli("check", spec, "--no-mpi")
    monkeypatch.setenv("MRFLEARN_MPI", "0")
    cli("check", spec)
    assert "pip install mpi4py" in cli("train", spec, "-o", "c", "--mpi", status=2).stderr


@pytest.mark.parametrize(("shard", "samples"), [("{rank}/2", "456"), ("0/2", "46")])
def test_shards_under_a_launcher_divide_the_work_once(spec, ready, ranks, shard, samples):
    ready("train")
    ranks("infer", spec, "-o", "a", "--shard", shard)
    assert names("a/predictions") == [f"00{i}.png" for i in samples]
