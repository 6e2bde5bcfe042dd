import importlib
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

import mrflearn
import mrflearn.kernels.jit
from mrflearn.kernels.cache import _fingerprint

JOB = """
import limits
from mrflearn.kernels.jit import kernel

@kernel
def total(i):
    return limits.HIGH + i

print(total(1), sum(total.stats.cache_hits.values()))
"""


def run(folder, *arguments, most_bytes=resource.RLIM_INFINITY, **environment):
    environment |= {"PYTHONPATH": str(Path(mrflearn.__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | environment,
        text=True,
        capture_output=True,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
    )


def test_a_kernel_is_compiled_again_exactly_when_its_code_would_differ(tmp_path):
    (tmp_path / "job.py").write_text(JOB)

    def result_and_hits(high, **conditions):
        (tmp_path / "limits.py").write_text(f"HIGH = {high}")
        process = run(tmp_path, "job.py", NUMBA_CACHE_DIR=str(tmp_path / "cache"), **conditions)
        result, hits = map(int, process.stdout.split())
        assert ("compiling" in process.stderr) == (not hits)
        return result, hits

    assert result_and_hits(10) == (11, 0)
    [first] = tmp_path.glob("cache/mrflearn/*")
    # A quota lets this run write a little, but not its machine code.
    assert result_and_hits(20, most_bytes=3000) == (21, 0)
    assert [*first.parent.iterdir()] == [first]
    assert result_and_hits(20) == (21, 0)
    assert result_and_hits(10) == (11, 1)
    assert result_and_hits(10, NUMBA_CPU_NAME="generic") == (11, 0)
    assert len([*first.parent.iterdir()]) == 3


def test_the_fingerprint_follows_imported_constants_and_tables(tmp_path, monkeypatch):
    (tmp_path / "user.py").write_text(
        "import bounds\nfrom bounds import TABLE, low\nhigh = lambda: bounds.HIGH"
    )
    (tmp_path / "bounds.py").write_text("import numpy\nlow, HIGH, TABLE = 1, 2, numpy.arange(3)")
    monkeypatch.syspath_prepend(tmp_path)
    user, seen = importlib.import_module("user"), set()
    for module, name, value in (
        (user, "low", 1),
        (user, "low", 5),
        (user.bounds, "HIGH", 5),
        (user, "TABLE", np.ones(3)),
    ):
        setattr(module, name, value)
        seen.add(_fingerprint.__wrapped__("user"))
    assert len(seen) == 4


def test_no_module_has_a_fingerprint_that_differs_between_processes(tmp_path):
    script = """
import importlib, pathlib, mrflearn
from mrflearn.kernels.cache import _fingerprint
root = pathlib.Path(mrflearn.__file__).parent
for path in sorted(root.rglob("*.py")):
    if "kernel\\ndef " in path.read_text("utf-8"):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        print(name, _fingerprint(importlib.import_module(name).__name__))
"""
    first, second = (run(tmp_path, "-c", script, PYTHONHASHSEED=seed).stdout.split() for seed in "12")
    assert len(first) > 20 and first == second
