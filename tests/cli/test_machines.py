"""Life on shared machines: few cores, little memory, read-only folders and damaged caches."""

import logging
import multiprocessing
import os
import re
import resource
import runpy
import threading
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
from support.training_runs import weights_bytes

from mrflearn.experiment.model import Budget
from mrflearn.runtime import limits, memory, threads

REFERENCE = Path(__file__).parents[1] / "reference"
JOB = """
from mrflearn.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x

assert double(21) == 42
"""


def test_commands_import_only_what_they_use(spec, ready, start, finish):
    def imported(*arguments, **streams):
        _, log = finish(start(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, **streams))
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    modules = imported("--help")
    assert "click" in modules and not modules & {"numpy", "pydantic", "yaml"}
    ready("train")
    # Only a real process flushes its streams at exit, so this one also has an output that nobody reads.
    reader, writer = os.pipe()
    os.close(reader)
    modules = imported("infer", spec, "-o", "a", stdout=writer)
    os.close(writer)
    assert not modules & {"matplotlib", "scipy.optimize", "skimage", "tqdm", "mrflearn.learning.loop"}


def test_one_thread_equals_two(spec, cli):
    cli("make-denoise-data", "-o", "big", "--train=2", "--test=2", "--size=128", "--labels=8", "--sigma=1")
    outputs = []
    for count in "12":
        cli("train", spec, "-o", count, "--data", "big", "--threads", count, "--set", "train.epochs=5")
        cli("infer", spec, "-o", count, "--data", "big", "--threads", count)
        outputs.append({path.name: path.read_bytes() for path in Path(count, "predictions").glob("*.png")})
    assert weights_bytes("1") == weights_bytes("2")
    assert len(outputs[0]) == 2 and outputs[0] == outputs[1]


@pytest.mark.parametrize("variable", ["SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_the_environment_limits_the_threads_unless_they_are_given(spec, cli, monkeypatch, variable):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(limits, "_cgroup_cores", list)
    monkeypatch.setattr(threads, "using", lambda count: asked.append(count) or nullcontext())
    monkeypatch.setattr(os, "environ", {variable: "3"})
    asked = []
    cli("check", spec)
    cli("check", spec, "--threads", 5)
    assert asked == [3, 5]


@pytest.mark.parametrize(
    "arguments",
    [
        (REFERENCE / "stereo-l2/spec.yaml", "--set", "model.labels=100000000"),
        ("denoise", "--set", "data.synthetic.size=1000000"),
        ("denoise", "--set", "data.synthetic.train=1000000000"),
        ("pn-potts", "--set", "data.synthetic.train=1000000000"),
        ("shape-demo", "--set", "data.synthetic.train=1000000000"),
        (
            "denoise",
            "--set=data.synthetic={size: 1000, train: 2, test: 0}",
            "--set=train.crops.size=[999, 999]",
        ),
    ],
)
def test_hostile_sizes_are_refused_under_a_cap(tmp_path, fork, finish, arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    message = finish(fork("run", *arguments, "-o", tmp_path, "-q", "--threads", 1, before=cap), 2)[1]
    assert message.count("\n") == 1
    assert re.search(r"is available \(under ulimit -v\)|less than or equal to|the most is", message)


def test_a_prediction_too_large_is_refused(spec, ready, cli, refused, monkeypatch):
    ready("train", to="runs/tiny")
    cli("make-denoise-data", "-o", "big", "--train", 1, "--test", 1, "--size", 300, "--labels", 8)
    monkeypatch.setattr(memory, "_tightest", lambda: (5 * 2**20, "in this test"))
    assert "001.png (90,000 nodes with 8 labels) needs" in refused("infer", spec, "--data", "big")


def test_samples_that_do_not_fit_together_take_turns(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2000)
    budget, entered = Budget(), threading.Event()

    def second():
        with budget.room_for(600):
            entered.set()

    with budget.room_for(600):
        with budget.room_for(100):
            threading.Thread(target=second).start()
        assert not entered.wait(0.1)
    assert entered.wait(60)


def test_running_out_of_memory_is_one_message(spec, cli, monkeypatch):
    def exhaust(*_):
        raise MemoryError

    monkeypatch.setattr("mrflearn.learning.loop.Trainer.__iter__", exhaust)
    assert cli("train", spec, "-q", status=1).stderr.startswith("Error: out of memory")


def test_kernels_run_where_no_folder_can_keep_them(tmp_path, monkeypatch, caplog):
    """A file in the place of each folder stops even root from writing there."""
    (tmp_path / "job.py").write_text(JOB)
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "home")})
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    caplog.set_level(logging.WARNING, "mrflearn")
    runpy.run_path(str(tmp_path / "job.py"))
    assert "set NUMBA_CACHE_DIR to a writable folder" in caplog.text


def test_many_jobs_at_once_on_a_truncated_cache(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(JOB)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))

    def job():
        runpy.run_path(str(tmp_path / "job.py"))

    job()
    [path] = tmp_path.rglob("*.kernel")
    path.write_bytes(truncated := path.read_bytes()[: path.stat().st_size // 2])
    jobs = [multiprocessing.get_context("fork").Process(target=job) for _ in range(2)]
    for process in jobs:
        process.start()
    assert [process.join() or process.exitcode for process in jobs] == [0, 0]
    assert len(path.read_bytes()) > len(truncated)
