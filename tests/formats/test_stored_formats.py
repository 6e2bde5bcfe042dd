"""Files that an earlier mrflearn wrote must stay readable.

Each `version-N/` holds one file of each stored format. They are the output of `mrflearn run` on
tests/reference/denoise-l2/spec.yaml with `data.test=train` and `train.epochs=5`, with their paths
made relative afterwards. If a change makes one unreadable, raise the format's version and keep these.
"""

import shutil
from pathlib import Path

import pytest
from support import commands

from mrflearn.experiment.formats import read_json, read_numbers
from mrflearn.experiment.spec import Request
from mrflearn.experiment.weights import read_weights

DATA = Path(__file__).parents[1] / "reference" / "denoise-l2"


@pytest.fixture(params=["version-1", "version-2", "version-3"])
def stored(request):
    return Path(__file__).with_name(request.param)


def command(stored, name, folder, *more):
    commands.command(name, stored / "spec.yaml", "-o", folder, "--data", DATA, "--threads=1", *more)


def test_spec(stored):
    spec = Request(stored / "spec.yaml").load()
    assert (spec.model.labels, spec.train.epochs, Path(spec.data.root)) == (6, 5, DATA.resolve())


def test_weights_and_metrics(stored, tmp_path, no_figures):
    weights = read_weights(stored / "weights.npz")
    assert (weights.task.options.kind, weights.w.shape, weights.mu) == ("denoise", (6,), 1)
    command(stored, "infer", tmp_path, "--weights", stored / "weights.npz")
    command(stored, "evaluate", tmp_path)
    now, then = (read_json(folder / "metrics.json") for folder in (tmp_path, stored))
    assert now["samples"].keys() == then["samples"].keys()
    assert now["mean"] == pytest.approx(then["mean"], rel=0.05)


def test_checkpoint(stored, tmp_path):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    command(stored, "train", tmp_path, "--resume", "--set", "train.epochs=8")
    now, then = (read_numbers(folder / "history.csv") for folder in (tmp_path, stored))
    assert len(now) == 8
    assert [row["seconds"] for row in now[:5]] == [row["seconds"] for row in then]
