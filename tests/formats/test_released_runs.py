"""Whole runs of every release, one for each kind and learner. The scripts make_version_*.py wrote them."""

import csv
import json
import re
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from support import commands

from mrflearn.tasks import task_class

HERE = Path(__file__).parent
RUNS = sorted(f"{path.parents[2].name}/{path.parent.name}" for path in HERE.glob("*/runs/*/spec.yaml"))
# The other cases differ from `denoise` and `graph` only in their learner.
MODELS = [
    run for run in RUNS if any(kind in run for kind in ("denoise", "stereo", "segment", "potts", "shape"))
] + ["version-1/graph", "version-2/graph", "version-2/chains"]


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    """The name of a case, which is copied to the working directory, beside a link to its data."""
    version, name = request.param.split("/")
    shutil.copytree(HERE / version / "runs" / name, tmp_path / name, copy_function=shutil.copyfile)
    (tmp_path / "data").symlink_to(HERE / version / "runs/data")
    for path in tmp_path.glob(f"{name}/*/*.json"):
        path.write_text(path.read_text().replace("ROOT", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)
    return name


def command(name, case, folder, *more):
    return commands.command(name, f"{case}/spec.yaml", "-o", folder, "--threads=1", *more)


def values(path):
    if path.suffix == ".csv":
        return np.loadtxt(path, delimiter=",", skiprows=1)
    if path.suffix == ".gz":
        import nibabel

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
    command("train", case, f"{case}/finished", "--set=train.checkpoint_seconds=60")
    assert "format_version: 3" in Path(case, "finished/spec.yaml").read_text()


@pytest.mark.parametrize("case", ["version-1/pn-potts", "version-2/graph"], indirect=True)
def test_a_spec_that_has_lost_a_key_does_not_replace_a_finished_folder(case, refused):
    spec = Path(case, "spec.yaml")
    spec.write_text(spec.read_text().replace("  tolerance: 0\n", ""))
    assert "train.tolerance is 0.0 there" in refused("train", spec, "-o", f"{case}/finished")


# These end elsewhere than at 60 epochs. Shape's are slow. This pn-potts run takes another path, on which the
# objective still jumps by a tenth at 60, so that its best there is a draw.
EPOCHS = {"version-1/shape": 42, "version-2/shape": 42, "version-1/pn-potts": 120}


@pytest.mark.parametrize(("case", "run"), [(run, run) for run in RUNS], indirect=["case"], ids=RUNS)
def test_a_stopped_run_goes_on_from_its_state_to_the_same_objective(case, run, monkeypatch):
    monkeypatch.setattr(task_class("shape"), "calibrate", lambda task, *_: task)  # It comes after all this.
    resume = ["train", case, f"{case}/stopped", "--resume", "--set=train.checkpoint_seconds=60"]
    resume += [f"--set=train.epochs={EPOCHS[run]}"] if run in EPOCHS else []
    stop = int(re.search(r"resuming after epoch (\d+)", command(*resume).stderr)[1])
    assert "already finished" in command(*resume).stderr
    now, then = history(f"{case}/stopped"), history(f"{case}/finished")
    assert now[-1]["best_objective"] <= 1.02 * then[: len(now)][-1]["best_objective"]
    if case != "folds":  # That one stopped in a fold, which has no history.
        ours, theirs = ([row["objective"] for row in rows[: stop + 2]] for rows in (now, then))
        assert stop >= 39 and ours[:stop] == theirs[:stop]
        # An epoch's objective shows the weights and duals that it began with. One of these two may go to a
        # second solver, which starts afresh. The first release's running means do not carry over.
        error = np.abs(np.divide(ours[stop:], theirs[stop:]) - 1).min()
        assert error < (5e-3 if run.startswith("version-1") else 1e-5)
