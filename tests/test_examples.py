import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in an empty folder, and gives its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        variables["plt"].close("all")
        assert [path.name for path in tmp_path.iterdir()] == [f"{name}.png"]
        return variables

    return run


def test_train_network(run):
    pytest.importorskip("torch")
    result = run("train_network")
    assert result["after"] > result["before"] + 0.05


def test_graph_crf(run):
    result = run("graph_crf")
    assert result["after"] > result["before"] + 0.2


def test_refine_scores(run):
    result = run("refine_scores")
    assert result["after"] > result["before"] + 0.02


def test_stereo(run):
    result = run("stereo")
    assert result["wrong"] < 10
    assert 2 < np.nanmedian(result["metres"]) < 4
