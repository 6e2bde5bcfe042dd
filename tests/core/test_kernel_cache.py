import importlib
import logging
import multiprocessing
import os
import resource
import runpy
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np

import mrflearn
import mrflearn.kernels.jit
from mrflearn.kernels.cache import _announce, _fingerprint

JOB = """
import limits
from mrflearn.kernels.jit import kernel

@kernel
def total(i):
    return limits.HIGH + i

print(total(1), sum(total.stats.cache_hits.values()))
"""
FINGERPRINTS = """
import importlib, pathlib, mrflearn
from mrflearn.kernels.cache import _fingerprint
root = pathlib.Path(mrflearn.__file__).parent
for path in sorted(root.rglob("*.py")):
    if "kernel\\ndef " in path.read_text("utf-8"):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        print(name, _fingerprint.__wrapped__(importlib.import_module(name).__name__))
"""


def run(folder, *arguments, **environment):
    environment |= {"PYTHONPATH": str(Path(mrflearn.__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=os.environ | environment, check=True)


def run_in_a_fork(folder, most_bytes=resource.RLIM_INFINITY):
    def job():
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True
        numba.config.reload_config()
        _announce.cache_clear()
        logging.getLogger("mrflearn").handlers = [logging.StreamHandler()]
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        runpy.run_path(str(folder / "job.py"), run_name="__main__")

    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join()


def test_a_kernel_is_compiled_again_exactly_when_its_code_would_differ(tmp_path, monkeypatch, capfd):
    (tmp_path / "job.py").write_text(JOB)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))

    def result_and_hits(high, start, *arguments, **conditions):
        (tmp_path / "limits.py").write_text(f"HIGH = {high}")
        start(tmp_path, *arguments, **conditions)
        output = capfd.readouterr()
        result, hits = map(int, output.out.split())
        assert ("compiling" in output.err) == (not hits)
        return result, hits

    assert result_and_hits(10, run_in_a_fork) == (11, 0)
    [first] = tmp_path.glob("cache/mrflearn/*")
    # A quota lets this run write a little, but not its machine code.
    assert result_and_hits(20, run_in_a_fork, most_bytes=3000) == (21, 0)
    assert [*first.parent.iterdir()] == [first]
    assert result_and_hits(20, run_in_a_fork) == (21, 0)
    assert result_and_hits(10, run, "job.py") == (11, 1)
    assert result_and_hits(10, run, "job.py", NUMBA_CPU_NAME="generic") == (11, 0)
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


def test_no_module_has_a_fingerprint_that_differs_between_processes(tmp_path, capfd):
    exec(FINGERPRINTS, {})
    here = capfd.readouterr().out.split()
    run(tmp_path, "-c", FINGERPRINTS, PYTHONHASHSEED="random")
    assert len(here) > 20 and capfd.readouterr().out.split() == here
