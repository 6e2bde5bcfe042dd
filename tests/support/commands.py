"""Running commands on tiny data: in this process, in a fork of it, or else in a new one."""

import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mrflearn.cli import main

SPEC = """\
model:
  kind: denoise
  labels: 8
data:
  root: data
  train: train
  test: test
train:
  mu: 1
  epochs: 20
  tolerance: 0
"""


def command(*arguments, status=0):
    """Run `mrflearn` in this process, and check its status."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    command(
        "make-denoise-data", "-o", folder, "--train=4", "--test=3", "--size=12", "--labels=8", "--sigma=1"
    )
    return folder


@pytest.fixture
def spec(tiny_data, tmp_path, monkeypatch):
    """tiny.yaml and its data, in the working directory. The test samples are 004, 005 and 006.

    That directory has the same path in every test, so that an output folder of one is valid in the next.
    """
    work = tmp_path.with_name("work")
    for split in ("train", "test"):
        shutil.copytree(tiny_data / split, work / "data" / split, copy_function=shutil.copyfile)
    monkeypatch.chdir(work)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Handing out such small work costs more than doing it.
    Path("tiny.yaml").write_text(SPEC)
    yield Path("tiny.yaml")
    work.rename(tmp_path / "work")


_made = {}


@pytest.fixture
def ready(spec, tmp_path_factory):
    """Like `cli(step, spec, "-o", to, *options)` on the unchanged data, but run only once for all tests."""

    def copy(step, *options, to="a"):
        if (step, options) not in _made:
            result = command(step, spec, "-o", "ready", *options)
            _made[step, options] = result, Path("ready").rename(tmp_path_factory.mktemp(step) / "ready")
        result, folder = _made[step, options]
        shutil.copytree(folder, to, copy_function=shutil.copyfile)
        return result

    return copy


@pytest.fixture
def cli():
    return command


@pytest.fixture
def refused():
    """The one-line message of a command that must exit with status 2."""

    def invoke(*arguments):
        result = command(*arguments, "--quiet", status=2)
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    return invoke


class Forked:
    """A command in a copy of this process, which has its kernels loaded. It answers like a `Popen`."""

    def __init__(self, arguments, log, before):
        def run():
            sys.stdout = sys.stderr = log.open("w", buffering=1)
            before()
            main([str(argument) for argument in arguments])

        self.log, self.process = log, multiprocessing.get_context("fork").Process(target=run)
        log.touch()
        self.process.start()

    def poll(self):
        return self.process.exitcode

    def send_signal(self, number):
        os.kill(self.process.pid, number)

    def communicate(self, timeout=None):
        self.process.join(timeout)
        self.returncode = self.process.exitcode
        return "", self.log.read_text()


@pytest.fixture
def fork(tmp_path_factory):
    """Start a command that is to be killed or limited. `before` is called in its process first."""
    children = []

    def begin(*arguments, before=lambda: None):
        children.append(Forked(arguments, tmp_path_factory.mktemp("fork") / "log", before))
        return children[-1]

    yield begin
    for child in children:
        child.process.kill()
        child.process.join()


@pytest.fixture
def start():
    """Start a command as a process, behind `launcher` if one is given."""
    processes = []

    def popen(*arguments, launcher=(), **options):
        words = [*launcher, sys.executable, "-m", "mrflearn", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(words, **pipes | options))
        return processes[-1]

    yield popen
    for process in processes:
        if process.poll() is None:
            process.terminate()
            process.communicate()


@pytest.fixture
def finish():
    """Wait for a process, check its status, and return its stdout and stderr."""

    def wait(process, status=0):
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, err
        return out, err

    return wait


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Runs an example in an empty folder, and gives its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        variables = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
        variables["plt"].close("all")
        assert [path.name for path in tmp_path.iterdir()] == [f"{name}.png"]
        return variables

    return run
