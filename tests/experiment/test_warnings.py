"""Results that are legal but suspect, and where they are told."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mrflearn.experiment.formats import read_json, to_csv

pytestmark = pytest.mark.usefixtures("no_figures")


def costs_spec(train_shift, test_shift, labels=3):
    """Chains whose costs point at their label plus a shift."""
    rng = np.random.default_rng(0)
    for split, shift in (("train", train_shift), ("test", test_shift)):
        truth = np.repeat([0, 1, 2, 0, 1, 2], 20)
        costs = rng.normal(0, 0.4, (len(truth), labels)) - np.eye(labels)[(truth + shift) % 3]
        edges = np.column_stack([np.arange(len(truth) - 1), np.arange(1, len(truth))])
        np.savez(f"{split}.npz", unary_costs=costs, edges=edges, labels=truth)
    Path("g.yaml").write_text("{model: {kind: graph}, data: {train: train.npz, test: test.npz}}")
    return "g.yaml"


def test_a_sound_run_has_no_warning(spec, cli):
    assert cli("run", costs_spec(0, 0), "-o", "a", "--strict", "--quiet").stderr == ""
    metrics = read_json(Path("a/metrics.json"))
    assert metrics["warnings"] == [] and metrics["total"]["accuracy"] > metrics["baseline"]["accuracy"]


def test_a_warning_stands_everywhere_and_strict_changes_only_the_status(spec, cli):
    graph = costs_spec(0, 0, labels=4)
    [line] = cli("run", graph, "-o", "a", "--quiet").stderr.splitlines()
    assert line.startswith("warning: class 3 never occurs in the training truth")
    message = line.removeprefix("warning: ")
    assert all(
        read_json(Path("a", name))["warnings"] == [message] for name in ("training.json", "metrics.json")
    )
    assert "class 3 never occurs" in Path("a/report.html").read_text()
    cli("run", graph, "-o", "b", "--strict", status=3)
    assert Path("b/weights.npz").read_bytes() == Path("a/weights.npz").read_bytes()
    assert Path("b/report.html").exists()
    assert line in cli("run", graph, "-o", "b", "--strict", "--resume", status=3).stderr


def test_a_model_that_is_no_better_than_nothing(spec, cli):
    shutil.rmtree("data/train/clean")
    shutil.copytree("data/train/noisy", "data/train/clean")
    assert "does no better than the noisy images: mae" in cli("train", spec).stderr


def test_weights_that_are_all_zero_warn_whenever_they_predict(spec, cli):
    settings = ("--set", "train.regularizer=l1", "--set", "train.mu=1e9")
    assert cli("run", spec, "-o", "a", *settings).stderr.count("are zero") == 1
    for inputs in ([spec, "-o", "a"], ["--weights", "a/weights.npz", "data/test/noisy"]):
        assert "all weights are zero" in cli("infer", *inputs, "--strict", status=3).stderr


def test_so_do_those_that_an_earlier_release_left_near_zero(spec, cli):
    run = Path(shutil.copytree(Path(__file__).parents[1] / "formats/version-2/runs/denoise/finished", "old"))
    stored = dict(np.load(run / "weights.npz"))

    def warns(path, factor):
        np.savez(path, **stored | {"w": factor * stored["w"]})
        return "are zero" in cli("infer", "--weights", path, "data/test/noisy", "--force").stderr

    assert warns("alone.npz", 1e-9) and not warns("alone.npz", 1e-4)
    assert not warns(run / "weights.npz", 1e-9)
    record = read_json(run / "training.json") | {"warnings": ["all weights are zero, so the model has..."]}
    (run / "training.json").write_text(json.dumps({"format_version": 1} | record, indent=2))
    assert warns(run / "weights.npz", 1e-4)


def test_a_model_that_harms_the_test_samples(spec, cli):
    graph = costs_spec(0, 0)
    truth = np.arange(120) % 3  # Nothing like the long runs of training.
    np.savez("test.npz", **{**np.load("test.npz"), "labels": truth, "unary_costs": -np.eye(3)[truth] / 9})
    assert "on the test samples, the predictions are worse" in cli("run", graph).stderr


def test_run_predicts_a_test_set_that_has_no_truth(spec, cli):
    shutil.rmtree("data/test/clean")
    assert "predicted and not scored" in cli("run", spec, "-o", "a").stderr
    assert len(list(Path("a/predictions").iterdir())) == 3 and Path("a/report.html").exists()
    assert json.loads(Path("a/metrics.json").read_text())["samples"] == {}


def test_truth_that_only_some_test_samples_lack_is_an_error(spec, refused):
    Path("data/test/clean/005.png").unlink()
    assert "005" in refused("run", spec, "-o", "a")
    assert not Path("a/weights.npz").exists()


def test_text_in_a_csv_file_is_never_a_formula():
    table = to_csv([{"=a": value} for value in ("=1+1", "@x", "-2+3", " +x", "-1.5", -2, "a=b")])
    assert table.decode().splitlines() == ["'=a", "'=1+1", "'@x", "'-2+3", "' +x", "-1.5", "-2", "a=b"]
