import importlib.util
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support.training_runs import EAGER, LONG, last_checkpoint, wait_until, weights_bytes

from mrflearn.experiment.formats import read_json
from mrflearn.runtime import limits
from mrflearn.runtime.ranks import suggested


@pytest.fixture
def mpiexec():
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not mpiexec or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpiexec and mpi4py")
    return mpiexec


@pytest.fixture
def ranks(start, mpiexec):
    return lambda count, *arguments: start(*arguments, launcher=(mpiexec, "-n", str(count)))


SHELL = {"SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": "1", "SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "4"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"PMI_SIZE": "2", "SLURM_STEP_NUM_TASKS": "1"}, (0, 2)),
        (
            {"PMI_SIZE": "1", "PMI_RANK": "0", "OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_RANK": "2"},
            (2, 3),
        ),
        ({"PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "1"}, (1, 4)),
        ({"PMIX_RANK": "2"}, (2, 3)),
        ({"PMIX_RANK": "0", "PMI_SIZE": "1"}, (0, 1)),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "1"}, (0, 1)),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None),
        (SHELL, None),
        (SHELL | {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}, (0, 2)),
        (SHELL | {"SLURM_TASK_PID": "99"}, (0, 4)),
    ],
)
def test_when_mpi_is_worth_asking(monkeypatch, environment, expected):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "getpid", lambda: 99)
    assert suggested() == expected


def test_a_missing_mpi4py_is_named(spec, refused, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install mpi4py" in refused("train", spec)


def test_ranks_on_one_machine_share_its_cores(monkeypatch):
    monkeypatch.setattr(limits, "affinity", lambda: set(range(8)))
    monkeypatch.setattr(limits, "_cgroup_cores", list)
    assert limits.allowed_cores([set(range(8)), set(range(4, 12)), {99}]) == 4


def test_two_ranks_match_one_and_resume_exactly(spec, cli, refused, ranks, finish):
    cli("train", spec, "-o", "one", *LONG)
    finish(ranks(2, "train", spec, "-o", "two", *LONG))
    one, two = (read_json(Path(name, "training.json"))["best_objective"] for name in ("one", "two"))
    assert two == pytest.approx(one, rel=0.01)

    process = ranks(2, "train", spec, "-o", "a", *LONG, *EAGER)
    wait_until(lambda: last_checkpoint("a") >= 3, process)
    process.send_signal(signal.SIGUSR1)
    assert finish(process, 128 + signal.SIGUSR1)[1].count("Stopped by") == 1
    assert "written by 2 rank(s)" in refused("train", spec, "-o", "a", *LONG, "--resume")
    assert "resuming" in finish(ranks(2, "train", spec, "-o", "a", *LONG, "--resume"))[1]
    assert weights_bytes("a") == weights_bytes("two")


def test_ranks_share_a_run_in_which_one_has_no_sample_of_a_fold(spec, cli, ranks, finish):
    cli("make-denoise-data", "-o", "few", "--train", 2, "--test", 3, "--size", 8, "--labels", 8)
    settings = ("--data", "few", "--set", "train.mu=[1, 10]", "--set", "train.epochs=3")
    out, _ = finish(ranks(2, "run", spec, "-o", "a", *settings))
    assert Path("a/validation.csv").exists() and out.count("Weights:") == out.count("Tested on 3") == 1
    assert all("energy" in row for row in read_json(Path("a/metrics.json"))["samples"].values())


@pytest.mark.parametrize("damaged", [["001"], ["000", "001"]])
def test_a_failing_rank_ends_the_job_with_one_message(spec, ranks, finish, damaged):
    for name in damaged:
        Path(f"data/train/noisy/{name}.png").write_bytes(b"junk")
    message = finish(ranks(2, "train", spec, "-q"), 2)[1]
    assert message.count("Error:") == 1 and f"{damaged[0]}.png" in message and "Traceback" not in message


def test_no_mpi_makes_a_process_work_alone(spec, cli, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    cli("train", spec, "-o", "a", "--no-mpi")
    monkeypatch.setenv("MRFLEARN_MPI", "0")
    cli("train", spec, "-o", "b")
    assert "pip install mpi4py" in cli("train", spec, "-o", "c", "--mpi", status=2).stderr


@pytest.mark.parametrize(
    ("shard", "names"), [("$PMI_RANK/2", ["004", "005", "006"]), ("0/2", ["004", "006"])]
)
def test_shards_under_a_launcher_divide_the_work_once(spec, cli, start, finish, mpiexec, shard, names):
    cli("train", spec, "-o", "a")
    launcher = (mpiexec, "-n", "2", "sh", "-c", f'exec "$@" --shard {shard}', "sh")
    finish(start("infer", spec, "-o", "a", launcher=launcher))
    assert sorted(path.stem for path in Path("a/predictions").iterdir()) == names
