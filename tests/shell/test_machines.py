"""Life on shared machines: few cores, little memory, read-only folders and damaged caches."""

import os
import pty
import re
import resource
import shutil
import subprocess
import sys
import termios
import threading
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
from support.training_runs import weights_bytes

import mrflearn
from mrflearn.experiment.sizing import Budget
from mrflearn.runtime import limits, memory, threads

REFERENCE = Path(__file__).parents[1] / "reference"


def imported(start, finish, *arguments):
    _, log = finish(start(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}))
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_commands_import_only_what_they_use(spec, cli, start, finish):
    modules = imported(start, finish, "--help")
    assert "click" in modules and not modules & {"numpy", "pydantic", "yaml"}
    cli("train", spec)
    modules = imported(start, finish, "infer", spec)
    assert not modules & {"matplotlib", "scipy.optimize", "skimage", "tqdm", "mrflearn.learning.loop"}


def test_one_thread_equals_two(spec, cli):
    cli("make-denoise-data", "-o", "big", "--train=3", "--test=2", "--size=128", "--labels=8", "--sigma=1")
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


def test_a_terminal_gets_a_bar(spec, start, finish):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    finish(start("train", spec, stderr=terminal))
    assert b"\rtraining:   0%|" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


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


def test_a_prediction_too_large_is_refused(spec, cli, refused, monkeypatch):
    cli("train", spec)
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


def test_a_read_only_install_and_home(spec, cli, tmp_path, start, finish):
    """A file in the place of each folder stops even root from writing there."""
    cli("train", spec, "-o", "a")
    cli("infer", spec, "-o", "a")
    site = tmp_path / "site"
    shutil.copytree(
        Path(mrflearn.__file__).parent, site / "mrflearn", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in list(site.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    Path("home").touch()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "PYTHONPATH": str(site)}
    process = start("evaluate", spec, "-o", "a", "-q", env=environment)
    assert finish(process)[1] == ""
    assert Path("a/report.html").exists()


def test_many_jobs_at_once_on_a_truncated_cache(tmp_path):
    source = "@kernel\ndef double(x):\n    return 2 * x\nprint(double(21))"
    Path(tmp_path, "job.py").write_text(f"from mrflearn.kernels.jit import kernel\n{source}")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run(count):
        command = [sys.executable, tmp_path / "job.py"]
        jobs = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(count)]
        assert [job.communicate()[0] for job in jobs] == [b"42\n"] * count

    run(1)
    cached = list(tmp_path.rglob("*.kernel"))
    assert cached
    for path in cached:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    run(2)
