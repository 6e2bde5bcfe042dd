"""Running commands on tiny data: in this process where that will do, and in a real one otherwise."""

import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mrflearn.cli import main
from mrflearn.runtime import threads
from mrflearn.tasks.denoise.synthetic import DenoiseData, make_data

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


@pytest.fixture
def spec(tmp_path, monkeypatch):
    """tiny.yaml and its data, in the working directory."""
    monkeypatch.chdir(tmp_path)
    make_data(DenoiseData(train=4, test=3, size=12, labels=8, sigma=1), tmp_path / "data")
    Path("tiny.yaml").write_text(SPEC)
    return Path("tiny.yaml")


@pytest.fixture
def cli():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield invoke
    threads.set_count(None)


@pytest.fixture
def refused(cli):
    """The one-line message of a command that must exit with status 2."""

    def invoke(*arguments):
        result = cli(*arguments, "--quiet", status=2)
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    return invoke


@pytest.fixture
def start():
    """Start a command as a process, behind `launcher` if one is given."""
    processes = []

    def popen(*arguments, launcher=(), **options):
        command = [*launcher, sys.executable, "-m", "mrflearn", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, **pipes | options))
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
