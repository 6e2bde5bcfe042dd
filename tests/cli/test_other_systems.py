"""One real run, without the names that Windows lacks and with a home that it cannot write to."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import SPEC, command
from support.training_runs import announced_bytes, kibibytes

# These libraries choose by the platform, which a test cannot change, so they load first.
SCRIPT = """
import atexit, ctypes, os, signal, sys
import filelock, numba, psutil

for name in ("fcntl", "resource", "pwd", "grp", "termios"):
    sys.modules[name] = None
for name in ("uname", "fork", "register_at_fork", "sched_getaffinity", "sysconf", "getuid", "killpg"):
    delattr(os, name)
for name in ("SIGUSR1", "SIGUSR2", "SIGHUP", "SIGPIPE", "SIGKILL", "SIGALRM", "pthread_sigmask"):
    delattr(signal, name)
open_library = ctypes.CDLL.__init__
ctypes.CDLL.__init__ = lambda self, name, *more, **keys: open_library(self, os.fspath(name), *more, **keys)
if sys.platform == "linux":
    atexit.register(lambda: print(open("/proc/self/status").read()))

from mrflearn.cli import main
main()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("other")


@pytest.fixture(scope="module")
def result(folder, tiny_data):
    (folder / "tiny.yaml").write_text(SPEC)
    job = [folder / "tiny.yaml", "--data", tiny_data, "--threads=2", "-o"]
    command("train", *job, folder / "compiled")  # Compiling would add to the peak. Training predicts too.
    (folder / "home").touch()  # A file in the place of a folder stops even root from writing there.
    kept = {
        name: os.environ[name] for name in ("PATH", "PYTHONPATH", "NUMBA_CACHE_DIR") if name in os.environ
    }
    process = [sys.executable, "-c", SCRIPT, "run", *job, folder / "a"]
    return subprocess.run(process, env=kept | {"HOME": str(folder / "home")}, capture_output=True, text=True)


def test_a_whole_run_needs_nothing_that_only_posix_has(result, folder):
    assert result.returncode == 0, result.stderr
    assert Path(folder, "a/report.html").exists()


def test_no_library_complains_of_the_home(result):
    ours = ("memory: ", "training: ", "predicting: ", "scoring: ")
    assert [line for line in result.stderr.splitlines() if not line.startswith(ours)] == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_program_takes_no_more_memory_than_its_estimate_and_not_far_less(result):
    assert 0.5 < 1024 * kibibytes("VmHWM", result.stdout) / announced_bytes(result.stderr) <= 1
