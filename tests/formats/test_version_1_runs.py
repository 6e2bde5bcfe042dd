"""Whole runs of the first release, one for each kind and learner. make_version_1.py wrote them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from mrflearn.cli import main
from mrflearn.experiment.formats import read_json, read_numbers
from mrflearn.io.landmarks import read_landmarks
from mrflearn.io.raster import read_raster

RUNS = Path(__file__).with_name("version-1") / "runs"
KINDS = ["denoise", "stereo", "rich-stereo", "segment", "segment-cues", "graph", "pn-potts", "shape"]
CASES = sorted(path.parent.name for path in RUNS.glob("*/spec.yaml"))


@pytest.fixture(autouse=True)
def copy(request, tmp_path, monkeypatch):
    for name in ("data", request.node.callspec.params["case"]):
        shutil.copytree(RUNS / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


def command(name, case, folder, *more):
    result = CliRunner().invoke(
        main, [name, f"{case}/spec.yaml", "-o", folder, *more], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result


def values(path):
    readers = {".npy": np.load, ".csv": read_landmarks}
    return readers.get(path.suffix, lambda path: read_raster(path).values)(path)


@pytest.mark.parametrize("case", KINDS)
def test_weights_predict_and_score_as_they_did(case):
    command("infer", case, "new", "--weights", f"{case}/finished/weights.npz")
    command("evaluate", case, "new")
    then = Path(case, "finished/predictions")
    # The other pictures are previews.
    pattern = {"stereo": "*.pfm", "rich-stereo": "*.pfm", "shape": "*.csv"}.get(case, "*.*")
    assert list(then.glob(pattern))
    for path in then.rglob(pattern):
        now = values(Path("new/predictions", path.relative_to(then)))
        np.testing.assert_allclose(now, values(path), atol=1 if "confidence" in path.parts else 1e-3)
    now, then = (read_json(Path(folder, "metrics.json"))["mean"] for folder in ("new", f"{case}/finished"))
    assert {name: now[name] for name in then} == pytest.approx(then, rel=1e-3)


@pytest.mark.parametrize("case", ["stereo", "segment"])
def test_a_finished_folder_is_evaluated_resumed_and_run_again(case):
    folder = f"{case}/finished"
    weights = Path(folder, "weights.npz").read_bytes()
    command("evaluate", case, folder)
    assert "already finished" in command("run", case, folder, "--resume").stderr
    assert Path(folder, "weights.npz").read_bytes() == weights
    command("train", case, folder)
    assert "format_version: 2" in Path(folder, "spec.yaml").read_text()


@pytest.mark.parametrize("case", CASES)
def test_a_stopped_run_resumes_to_the_same_objective(case):
    folder = f"{case}/stopped"
    assert "resuming after epoch" in command("train", case, folder, "--resume").stderr
    assert "already finished" in command("train", case, folder, "--resume").stderr
    now, then = (read_numbers(Path(case, name, "history.csv")) for name in ("stopped", "finished"))
    if case != "folds":  # That one stopped in a fold, which has no history.
        assert [row["objective"] for row in now[:39]] == [row["objective"] for row in then[:39]]
    assert now[-1]["best_objective"] <= 1.02 * then[-1]["best_objective"]
