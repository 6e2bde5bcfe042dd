"""Whole runs of every release, one for each kind and learner. The scripts make_version_*.py wrote them."""

import csv
import json
import shutil
from pathlib import Path

import imageio.v3 as iio
import nibabel
import numpy as np
import pytest
from click.testing import CliRunner

from mrflearn.cli import main

HERE = Path(__file__).parent
RUNS = sorted(f"{path.parents[2].name}/{path.parent.name}" for path in HERE.glob("*/runs/*/spec.yaml"))
# The other cases differ from `denoise` and `graph` only in their learner.
MODELS = [
    run for run in RUNS if any(kind in run for kind in ("denoise", "stereo", "segment", "potts", "shape"))
] + ["version-1/graph", "version-2/graph", "version-2/chains"]


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    """The name of a case, which is copied with its data to the working directory."""
    version, name = request.param.split("/")
    for folder in ("data", name):
        shutil.copytree(HERE / version / "runs" / folder, tmp_path / folder)
    for path in tmp_path.glob("*/*/*.json"):
        path.write_text(path.read_text().replace("ROOT", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)
    return name


def command(name, case, folder, *more):
    arguments = [name, f"{case}/spec.yaml", "-o", folder, "--threads", "1", *more]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def values(path):
    if path.suffix == ".csv":
        return np.loadtxt(path, delimiter=",", skiprows=1)
    if path.suffix == ".gz":
        return nibabel.load(path).get_fdata()
    return np.load(path) if path.suffix == ".npy" else iio.imread(path, plugin="pillow")


def history(folder):
    with Path(folder, "history.csv").open() as file:
        return [{name: float(cell or "nan") for name, cell in row.items()} for row in csv.DictReader(file)]


def means(folder):
    return json.loads(Path(folder, "metrics.json").read_text())["mean"]


@pytest.mark.parametrize("case", MODELS, indirect=True)
def test_weights_predict_and_score_as_they_did(case, no_figures):
    command("infer", case, "new", "--weights", f"{case}/finished/weights.npz")
    command("evaluate", case, "new")
    then = Path(case, "finished/predictions")
    # The other pictures are previews.
    pattern = "*.pfm" if "stereo" in case else "*.csv" if case == "shape" else "*.*"
    paths = [path for path in then.rglob(pattern) if "overlays" not in path.parts]
    assert paths
    for path in paths:
        now = values(Path("new/predictions", path.relative_to(then)))
        np.testing.assert_allclose(now, values(path), atol=1 if "confidence" in path.parts else 1e-3)
    now, then = means("new"), means(f"{case}/finished")
    assert {name: now[name] for name in then} == pytest.approx(then, rel=1e-3)
    now, then = (json.loads(Path(run, "metrics.json").read_text()) for run in ("new", f"{case}/finished"))
    assert all(then.get(part, {}).keys() <= now.get(part, {}).keys() for part in ("total", "baseline"))


@pytest.mark.parametrize("case", MODELS, indirect=True)
def test_a_finished_folder_is_evaluated_and_resumed(case, no_figures):
    folder = f"{case}/finished"
    weights, then = Path(folder, "weights.npz").read_bytes(), means(folder)
    command("evaluate", case, folder)
    assert {name: means(folder)[name] for name in then} == pytest.approx(then, rel=1e-3)
    assert "already finished" in command("run", case, folder, "--resume").stderr
    assert Path(folder, "weights.npz").read_bytes() == weights


@pytest.mark.parametrize(
    "case", [f"version-{n}/{kind}" for n in (1, 2) for kind in ("stereo", "segment")], indirect=True
)
def test_a_finished_folder_is_trained_again_in_the_present_format(case):
    command("train", case, f"{case}/finished", "--set", "train.checkpoint_seconds=60")
    assert "format_version: 3" in Path(case, "finished/spec.yaml").read_text()


@pytest.mark.parametrize("case", RUNS, indirect=True)
def test_a_stopped_run_resumes_to_the_same_objective(case):
    resume = "train", case, f"{case}/stopped", "--resume", "--set", "train.checkpoint_seconds=60"
    if case == "pn-potts":  # After 60 epochs its objective still jumps by a tenth, so its best is a draw.
        resume += ("--set", "train.epochs=120")
    assert "resuming after epoch" in command(*resume).stderr
    assert "already finished" in command(*resume).stderr
    now, then = history(f"{case}/stopped"), history(f"{case}/finished")
    if case != "folds":  # That one stopped in a fold, which has no history.
        assert [row["objective"] for row in now[:39]] == [row["objective"] for row in then[:39]]
    assert now[-1]["best_objective"] <= 1.02 * then[-1]["best_objective"]
