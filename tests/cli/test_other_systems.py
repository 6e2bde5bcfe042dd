"""The command without the names that Windows lacks."""

import subprocess
import sys
from pathlib import Path

# These libraries choose by the platform, which a test cannot change, so they load first.
SCRIPT = """
import ctypes, os, signal, sys
import filelock, numba, psutil

for name in ("fcntl", "resource", "pwd", "grp", "termios"):
    sys.modules[name] = None
for name in ("uname", "fork", "register_at_fork", "sched_getaffinity", "sysconf", "getuid", "killpg"):
    delattr(os, name)
for name in ("SIGUSR1", "SIGUSR2", "SIGHUP", "SIGPIPE", "SIGKILL", "SIGALRM", "pthread_sigmask"):
    delattr(signal, name)
open_library = ctypes.CDLL.__init__
ctypes.CDLL.__init__ = lambda self, name, *more, **keys: open_library(self, os.fspath(name), *more, **keys)

from mrflearn.cli import main
main()
"""


def test_a_whole_run_needs_nothing_that_only_posix_has(spec):
    command = [sys.executable, "-c", SCRIPT, "run", spec, "-o", "a", "--threads", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert Path("a/report.html").exists()
