"""`run`, and the steps that it is made of."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.training_runs import contents, read_record, read_rows, weights_bytes

REFERENCE = Path(__file__).parents[1] / "reference"
pytestmark = pytest.mark.usefixtures("no_figures")


def test_run_fills_the_output_folder(spec, cli):
    result = cli("run", spec, "--threads", 2)
    out = Path("runs/tiny")
    stored = np.load(out / "weights.npz")
    meta = json.loads(str(stored["meta"]))
    assert stored["w"].shape == (8,)
    assert (meta["format_version"], meta["model"]["kind"], meta["mu"]) == (3, "denoise", 1)
    assert meta["blocks"] == [{"name": "V", "shape": [8], "constraint": "none"}]
    history = (out / "history.csv").read_text()
    assert history.startswith("epoch,seconds,objective,") and "nan" not in history
    metrics = read_record(out / "metrics.json")
    assert sorted(path.stem for path in (out / "predictions").iterdir()) == list(metrics["samples"])
    assert metrics["mean"]["mae"] == pytest.approx(np.mean([s["mae"] for s in metrics["samples"].values()]))
    assert all(s["lower_bound"] == pytest.approx(s["energy"], rel=0.1) for s in metrics["samples"].values())
    page = (out / "report.html").read_text()
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 5
    assert len(list((out / "figures").iterdir())) == 5
    assert "Tested on 3 samples" in result.stdout and "epoch 1/" not in result.stdout
    assert "epoch 1/" in result.stderr and not re.search(r"[\r\x1b]", result.stderr)


def test_steps_and_the_saved_spec_repeat_a_run(spec, cli, monkeypatch):
    assert cli("run", spec, "-o", "a", "--set", "train.mu=3", "--quiet").stderr == ""
    weights, metrics = weights_bytes("a"), read_record("a/metrics.json")
    monkeypatch.chdir("data")
    for step in ("train", "infer", "evaluate"):
        cli(step, "../a/spec.yaml", "-o", "../b")
    cli("train", "../a/spec.yaml", "-o", "../a")
    assert weights_bytes("../a") == weights_bytes("../b") == weights
    assert read_record("../b/metrics.json") == metrics


@pytest.mark.parametrize("case", ["denoise", "stereo", "segment", "graph", "pn-potts", "shape"])
def test_run_writes_and_scores_as_the_three_steps_do(cli, tmp_path, case):
    """`run` scores what it holds in memory, and predicts samples that were read with their truth."""
    stored = Path(__file__).parents[1] / "formats/version-2/runs" / case / "spec.yaml"
    settings = ["-o", tmp_path, "--threads=1", "--set=train.epochs=5", "--set=train.checkpoint_seconds=60"]
    if case == "shape":  # Its training is slow, so the stored one serves.
        shutil.copytree(stored.with_name("finished"), tmp_path, dirs_exist_ok=True)
        shutil.rmtree(tmp_path / "predictions")
        (tmp_path / "one").write_text("train-000")
        test = {role: f"data/shapes/train/{role}" for role in ("images", "landmarks")}
        settings[3:] = [f"--set=data.test={json.dumps(test | {'list': str(tmp_path / 'one')})}"]
    cli("run", stored, *settings, "--resume")
    predictions, metrics = contents(tmp_path / "predictions"), read_record(tmp_path / "metrics.json")
    cli("infer", stored, *settings)
    cli("evaluate", stored, *settings)
    assert predictions and contents(tmp_path / "predictions") == predictions
    assert metrics["mean"] and read_record(tmp_path / "metrics.json") == metrics


@pytest.mark.parametrize("name", ["denoise-l1", "stereo-l2", "grid32"])
def test_reference_specs_run(cli, tmp_path, name):
    cli("run", REFERENCE / name / "spec.yaml", "-o", tmp_path, "--set", "train.epochs=3")
    assert (tmp_path / "report.html").exists()
    assert bool(read_record(tmp_path / "metrics.json")["samples"]) == (name == "grid32")


def test_evaluate_scores_another_programs_predictions(spec, cli):
    shutil.copytree("data/test/clean", "a/predictions")
    cli("evaluate", spec, "-o", "a")
    assert read_record("a/metrics.json")["mean"]["mae"] == 0


def test_missing_things_are_named_with_their_remedy(spec, refused):
    assert "mrflearn train" in refused("infer", spec)
    assert "mrflearn infer" in refused("evaluate", spec)
    assert "fetch-data middlebury" in refused("run", "stereo-paper")
    assert "Did you mean 'denoise'" in refused("run", "denoize")
    assert "data.train names no samples" in refused("train", spec, "--set", "data.train=")
    assert "cannot be the output folder" in refused("train", spec, "-o", spec)


def test_a_bad_test_file_shows_before_training(spec, refused):
    Path("data/test/clean/006.png").write_bytes(b"junk")
    assert "006.png" in refused("run", spec, "-o", "a")
    assert "006.png" in refused("check", spec)
    assert not Path("a/weights.npz").exists()


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_predictor_that_cannot_take_the_cliques_shows_before_training(spec, refused, command):
    settings = ["data.synthetic={train: 2, test: 1, size: 8}", "infer.method=belief-propagation"]
    message = refused(command, "pn-potts", *(f"--set={setting}" for setting in settings))
    assert "belief-propagation does not fit" in message
    assert not Path("runs/pn-potts/weights.npz").exists()


def test_odd_names_stay_text_and_inside_the_folder(spec, cli, refused):
    names = ["../../<script>", "=1+1", "$\\x$"]
    pair = {role: f"train/a/{role}.png" for role in ("left", "right", "truth")} | {"scale": 1}
    run = ("run", REFERENCE / "stereo-l2/spec.yaml", "-o", "deep/out", "--set", "train.epochs=3")
    before = set(Path().rglob("*"))
    cli(
        *run,
        "--set",
        "name=<script>",
        "--set",
        f"data.test={json.dumps([pair | {'name': n} for n in names])}",
    )
    assert list(read_record("deep/out/metrics.json")["samples"]) == names
    assert all(path.is_relative_to("deep/out") for path in set(Path().rglob("*")) - before - {Path("deep")})
    page = Path("deep/out/report.html").read_text()
    assert "<script>" not in page and "../../&lt;script&gt;" in page
    assert "both the sample 'left'" in refused(*run, "--set", f"data.test={json.dumps([pair, pair])}")


@pytest.mark.parametrize("held_out", ["data.validation=test", "train.folds=2"])
def test_mu_is_chosen_by_validation(spec, cli, held_out):
    shutil.rmtree("data")
    cli("make-denoise-data", "-o", "data", "--train=4", "--test=3", "--size=24", "--labels=8", "--sigma=2")
    spec.write_text(spec.read_text().replace("epochs: 20", "epochs: 40"))
    result = cli("run", spec, "-o", "a", "--set", "train.mu=[1, 1e4]", "--set", held_out)
    table = read_rows("a/validation.csv")
    assert [(float(row["mu"]), row["chosen"]) for row in table] == [(1e4, "False"), (1, "True")]
    assert float(table[1]["mae"]) < float(table[0]["mae"])
    assert "chosen" in result.stdout and "chosen" in Path("a/report.html").read_text()
    cli("train", spec, "-o", "b", "--set", "train.mu=[1]", "--set", held_out)
    assert weights_bytes("a") == weights_bytes("b")


def graph_spec(train, test):
    """A spec whose training and test graphs are chains with the given lists of labels."""
    for split, chains in (("train", train), ("test", test)):
        Path(split).mkdir()
        for i, labels in enumerate(chains):
            np.savez(f"{split}/{i}.npz", unary_features=np.eye(3), edges=[[0, 1], [1, 2]], labels=labels)
    Path("graph.yaml").write_text("{model: {kind: graph}, data: {train: train, test: test}}")
    return "graph.yaml"


def test_folds_may_lack_a_class_or_any_known_truth(spec, cli, refused):
    graph = graph_spec([[0, 1, 1], [0, 1, 2], [-1, -1, -1]], [[-1, -1, -1]])
    train = ("train", graph, "--set", "train.mu=[0.1, 0.2]", "--set", "train.epochs=30")
    cli(*train, "-o", "a")
    assert float(read_rows("a/validation.csv")[0]["accuracy"]) == pytest.approx(2 / 3)
    assert "no held-out sample has any known truth" in refused(*train, "--set", "data.validation=test")


def test_w_and_meta_are_all_that_a_graph_model_needs(spec, cli):
    cli("run", graph_spec([[0, 1, 2]], [[0, 1, 2]]), "-o", "a")
    stored = np.load("a/weights.npz")
    np.savez("negated.npz", w=-stored["w"], meta=stored["meta"])
    cli("infer", "--weights", "negated.npz", "test", "-o", "b")
    assert np.load("a/predictions/0.npy").tolist() == [0, 1, 2] != np.load("b/predictions/0.npy").tolist()


def test_check_refuses_test_samples_that_do_not_suit_the_model(spec, refused):
    graph = graph_spec([[0, 1, 2]], [])
    np.savez("test/a.npz", unary_features=np.ones((1, 2)), labels=[0])
    assert "a.npz: has 2 columns of unary_features" in refused("check", graph)


def test_graph_files_without_labels_are_a_test_set_without_truth(spec, cli):
    graph = graph_spec([[0, 1, 2]], [])
    np.savez("test/a.npz", unary_features=np.eye(3), edges=[[0, 1], [1, 2]])
    assert "not scored" in cli("check", graph).stdout


def test_check_reads_every_test_sample_of_a_spec_that_does_not_train(spec, refused):
    Path("data/test/noisy/006.png").write_bytes(b"junk")
    spec.write_text(spec.read_text().replace("  train: train\n", ""))
    assert "006.png" in refused("check", spec)


def test_one_sample_makes_no_folds(spec, cli, refused):
    cli("make-denoise-data", "-o", "one", "--train", 1, "--size", 8, "--labels", 8)
    assert "cannot be split into folds" in refused("train", spec, "--data", "one", "--set", "train.mu=[1, 2]")
