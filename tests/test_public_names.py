import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mrflearn

DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "python.md").read_text("utf-8")
DOTTED = r"\bmrflearn(?:\.\w+){2,}"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_example_runs_and_learns_to_smooth():
    names = {}
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1], names)
    assert (names["solution"].labels == names["truth"]).mean() > 0.95
    assert names["result"].w.min() > 0


def test_every_public_name_loads_and_is_documented():
    for name in mrflearn.__all__:
        assert getattr(mrflearn, name) is not None and re.search(f"`{name}[`(]", PAGE), name
    for name in re.findall(DOTTED, PAGE):
        assert name.startswith("mrflearn.torch") or pkgutil.resolve_name(name) is not None


def test_no_page_shows_a_name_that_this_one_lacks():
    for path in DOCS.glob("*.md"):
        text = re.sub(r"from (mrflearn\S+) import ", r"\1.", path.read_text("utf-8"))
        assert path.name == "architecture.md" or all(name in PAGE for name in re.findall(DOTTED, text)), path


def test_the_package_and_a_first_prediction_import_only_what_they_use():
    result = python(
        "import sys, mrflearn; print(*sys.modules); import numpy as np; random = np.random.default_rng(0)\n"
        "mrflearn.refine(random.random((16, 16, 3)), random.random((16, 16, 2))); print(*sys.modules)"
    )
    at_import, after = (set(line.split()) for line in result.stdout.splitlines())
    assert "mrflearn" in at_import and not at_import & {"numba", "numpy", "pydantic"}
    assert not after & {"torch", "sklearn", "matplotlib", "nibabel", "imagecodecs", "mrflearn.learning.loop"}


def test_without_pytorch_its_module_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "mrflearn.torch", raising=False)
    with pytest.raises(ModuleNotFoundError, match="pip install torch"):
        importlib.import_module("mrflearn.torch")
