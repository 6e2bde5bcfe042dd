import csv
import json
import re
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from support.training_runs import contents, names, weights_bytes

from mrflearn.io import middlebury
from mrflearn.io.arrays import read_npz, write_npz

REFERENCE = Path(__file__).parents[1] / "reference"
pytestmark = pytest.mark.usefixtures("no_figures")


def read(path):
    return json.loads(Path(path).read_text())


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_run_fills_the_output_folder(spec, cli):
    result = cli("run", spec)
    out = Path("runs/tiny")
    stored = np.load(out / "weights.npz")
    meta = json.loads(str(stored["meta"]))
    assert stored["w"].shape == (8,)
    assert (meta["format_version"], meta["model"]["kind"], meta["mu"]) == (3, "denoise", 1)
    assert meta["blocks"] == [{"name": "V", "shape": [8], "constraint": "none"}]
    history = (out / "history.csv").read_text()
    assert history.startswith("epoch,seconds,objective,") and "nan" not in history
    metrics = read(out / "metrics.json")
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
    weights, metrics = weights_bytes("a"), read("a/metrics.json")
    monkeypatch.chdir("data")
    for step in ("train", "infer", "evaluate"):
        cli(step, "../a/spec.yaml", "-o", "../b")
    cli("train", "../a/spec.yaml", "-o", "../a")
    assert weights_bytes("../a") == weights_bytes("../b") == weights
    assert read("../b/metrics.json") == metrics


@pytest.mark.parametrize("case", ["denoise", "stereo", "segment", "graph", "pn-potts", "shape"])
def test_run_writes_and_scores_as_the_three_steps_do(cli, tmp_path, case):
    """`run` scores what it holds in memory, and predicts samples that were read with their truth."""
    stored = Path(__file__).parents[1] / "formats/version-2/runs" / case / "spec.yaml"
    settings = ["-o", tmp_path, "--set", "train.epochs=5", "--set", "train.checkpoint_seconds=60"]
    settings += ["--set", "model.stiffness=16", "--set", "model.rounds=1"] * (case == "shape")
    cli("run", stored, *settings)
    predictions, metrics = contents(tmp_path / "predictions"), read(tmp_path / "metrics.json")
    cli("infer", stored, *settings)
    cli("evaluate", stored, *settings)
    assert predictions and contents(tmp_path / "predictions") == predictions
    assert metrics["mean"] and read(tmp_path / "metrics.json") == metrics


@pytest.mark.parametrize("name", ["denoise-l1", "stereo-l2", "grid32"])
def test_reference_specs_run(cli, tmp_path, name):
    cli("run", REFERENCE / name / "spec.yaml", "-o", tmp_path, "--set", "train.epochs=3")
    assert (tmp_path / "report.html").exists()
    assert bool(read(tmp_path / "metrics.json")["samples"]) == (name == "grid32")


def test_synthetic_data_is_that_of_make_denoise_data(spec, cli):
    cli("make-denoise-data", "-o", "made", "--train", 2, "--test", 1, "--size", 8, "--labels", 8)
    small = ("--set", "model.labels=8", "--set", "train.epochs=5")
    cli(
        "train",
        "denoise",
        "-o",
        "a",
        *small,
        "--set",
        "data.synthetic={train: 2, test: 1, size: 8, labels: 8}",
    )
    cli("train", "denoise", "-o", "b", *small, "--data", "made")
    assert weights_bytes("a") == weights_bytes("b")
    assert not Path("b/synthetic").exists()
    cli("infer", "denoise", "-o", "a")
    assert names("a/predictions") == ["002.png"]
    cli("infer", "denoise", "-o", "a", "--data", "data")
    assert Path("a/predictions/006.png").exists()


def test_make_denoise_data_from_clean_images(spec, cli, refused):
    cli("make-denoise-data", "-o", "made", "--from", "data/train/clean", "--train", 3, "--test", 1)
    assert sorted(p.name for p in Path("made").glob("*/noisy/*")) == [f"00{i}.png" for i in range(4)]
    assert "--size: should be greater than 0" in refused("make-denoise-data", "-o", "made", "--size", 0)


def test_infer_needs_neither_truth_nor_training_data_nor_a_spec(spec, cli, refused):
    cli("train", spec, "-o", "a")
    shutil.rmtree("data/train")
    shutil.rmtree("data/test/clean")
    assert "Predicted 3 samples" in cli("infer", spec, "-o", "a").stdout
    cli("infer", "--weights", "a/weights.npz", "data/test/noisy/005.png", "-o", "b")
    assert Path("b/predictions/005.png").read_bytes() == Path("a/predictions/005.png").read_bytes()
    again = ("infer", "--weights", "a/weights.npz", "-o", "b", "--set")
    cli(*again, "infer.iterations=1", "data/test/noisy")
    assert len(list(Path("b/predictions").iterdir())) == 3
    fewer = (*again, "infer.iterations=2", "data/test/noisy/005.png")
    assert "infer.iterations 1 and not 2. Use --force" in refused(*fewer)
    cli(*fewer, "--force")
    assert len(list(Path("b/predictions").iterdir())) == 1
    stored = dict(np.load("a/weights.npz"))
    write_npz("a/weights.npz", stored | {"w": 2 * stored["w"]})
    assert "other weights. Use --force" in refused(*fewer)


def test_evaluate_scores_another_programs_predictions(spec, cli):
    shutil.copytree("data/test/clean", "a/predictions")
    cli("evaluate", spec, "-o", "a")
    assert read("a/metrics.json")["mean"]["mae"] == 0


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


def test_weights_of_another_model_or_format_are_named(spec, cli, refused):
    cli("train", spec, "-o", "a")
    infer = ("infer", spec, "-o", "b", "--weights")
    assert "labels is 8 in the weights and 9" in refused(*infer, "a/weights.npz", "--set", "model.labels=9")
    assert "of a denoise model" in refused(*infer, "a/weights.npz", "--set", "model.kind=graph")
    arrays = read_npz("a/weights.npz")
    write_npz("new.npz", arrays | {"meta": '{"format_version": 4}'})
    write_npz("short.npz", arrays | {"w": np.zeros(3)})
    write_npz("other.npz", {"x": 1})
    assert "newer" in refused(*infer, "new.npz")
    assert "for each weight" in refused(*infer, "short.npz")
    assert "not a weights file" in refused(*infer, "other.npz")


def test_a_key_that_acts_only_in_training_is_refused_over_weights(spec, cli, refused):
    cli("run", spec, "-o", "a")
    before = contents("a")
    for command in (["infer", spec, "-o", "a"], ["infer", "--weights", "a/weights.npz", "data/test/noisy"]):
        assert "model.constraint is none in the weights" in refused(
            *command, "--set", "model.constraint=increasing"
        )
    assert contents("a") == before
    cli("infer", spec, "-o", "a", "--set", "model.smoothing=0", "--set", "model.labels=8")
    assert (iio.imread("a/predictions/004.png") == iio.imread("data/test/noisy/004.png")).all()
    assert contents("a")[Path("a/predictions/004.png")] != before[Path("a/predictions/004.png")]


@pytest.mark.parametrize("junk", [b"", b"junk"])
def test_one_bad_file_does_not_cost_a_batch(spec, cli, junk):
    cli("run", spec, "-o", "a")
    Path("data/test/noisy/005.png").write_bytes(junk)
    for folder, inputs in (("a", [spec]), ("b", ["--weights", "a/weights.npz", "data/test/noisy"])):
        result = cli("infer", *inputs, "-o", folder, status=2)
        assert re.search(r"1 of 3 samples got no prediction:\n  005: .*005.png", result.stderr)
        assert "Predicted 2 samples" in result.stdout
        assert names(f"{folder}/predictions") == ["004.png", "006.png"]
    kept = Path("b/predictions/004.png").stat().st_mtime_ns
    shutil.copy("data/test/clean/005.png", "data/test/noisy")
    cli("infer", *inputs, "-o", "b", "--resume")
    assert Path("b/predictions/005.png").exists() and Path("b/predictions/004.png").stat().st_mtime_ns == kept


def test_nor_does_one_missing_partner(spec, cli, refused):
    runs = Path(__file__).parents[1] / "formats/version-2/runs"
    shutil.copytree(runs / "data/scored", "scored")
    Path("scored/scores/0.npy").unlink()
    spec.write_text("{model: {kind: segment}, data: {test: scored}}")
    result = cli("infer", spec, "--weights", runs / "segment/finished/weights.npz", "-o", "a", status=2)
    assert re.search(r"1 of 2 samples got no prediction:\n  0: .*scores.0: no such file", result.stderr)
    assert Path("a/predictions/1.png").exists()
    assert "no file of the same name" in refused("check", spec)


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
    assert list(read("deep/out/metrics.json")["samples"]) == names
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
    table = rows("a/validation.csv")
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
    assert float(rows("a/validation.csv")[0]["accuracy"]) == pytest.approx(2 / 3)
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


def test_one_sample_makes_no_folds(spec, cli, refused):
    cli("make-denoise-data", "-o", "one", "--train", 1, "--size", 8, "--labels", 8)
    assert "cannot be split into folds" in refused("train", spec, "--data", "one", "--set", "train.mu=[1, 2]")


def test_compare_reports_a_variant_that_does_not_fit(spec, cli):
    result = cli("compare", spec, "-o", "c", "--vary", "train.decomposition=rows-columns,graph-cut,single")
    table = rows("c/comparison.csv")
    assert [row["train.decomposition"] for row in table] == ["rows-columns", "graph-cut", "single"]
    assert "two labels" in table[1]["status"] and "two labels" in result.stdout
    best = min((table[0], table[2]), key=lambda row: float(row["best_objective"]))
    history = rows(f"c/{best['train.decomposition']}/history.csv")
    near = [row for row in history if float(row["objective"]) <= 1.01 * float(best["best_objective"])]
    assert best["seconds_to_1%"] == near[0]["seconds"]
    assert Path("c/comparison.png").exists() and Path("c/single/figures/snapshots.png").exists()
    cli("infer", "c/single/spec.yaml", "-o", "c/single")
    cli("evaluate", "c/single/spec.yaml", "-o", "c/single")
    assert float(table[2]["test_mae"]) == read("c/single/metrics.json")["mean"]["mae"]


def test_compare_without_snapshots_and_without_the_likelihoods_objective(spec, cli, refused):
    cli("compare", spec, "-o", "c", "--vary", "train.method=subgradient,likelihood", "--snapshots", 0)
    table = rows("c/comparison.csv")
    assert [(bool(row["best_objective"]), bool(row["test_mae"])) for row in table] == [
        (True, True),
        (False, True),
    ]
    assert not list(Path("c").rglob("snapshots.png"))
    assert "Did you mean 'dlpw'" in refused("compare", spec, "--vary", "train.method=subgradient,dlp")


def test_a_starter_spec_passes_check(spec, cli):
    cli("init", "denoise", "-o", "new.yaml")
    assert Path("new.yaml").read_text() == cli("init", "denoise").stdout
    cli("init", "denoise", "-o", "new.yaml", status=2)
    assert re.search(r"train +4 +yes.*\ntest +3 +yes", cli("check", "new.yaml").stdout)
    shutil.rmtree("data/test/clean")
    assert "not scored" in cli("check", spec).stdout
    assert not Path("runs").exists()


def test_solve(spec, cli):
    Path("m.uai").write_text("MARKOV\n2\n2 2\n1\n2 0 1\n4\n1 8 2 0\n")
    cli("solve", "m.uai", "-o", "r.json")
    result = read("r.json")
    assert result["labels"] == [0, 1]
    assert result["energy"] == pytest.approx(-np.log(8)) == pytest.approx(result["lower_bound"], abs=1e-3)
    assert json.loads(cli("solve", "m.uai", "--set", "infer.iterations=50").stdout)["labels"] == [0, 1]


def test_fetch_data_keeps_files_that_are_good(spec, cli, monkeypatch):
    scene = Path(shutil.copytree("data/test/clean", "data/middlebury2001/scene"))
    monkeypatch.setattr(
        middlebury, "CHECKSUMS", {"scene/004.png": middlebury.pixel_checksum(scene / "004.png")}
    )
    monkeypatch.setattr(middlebury, "_download", None)
    assert cli("fetch-data", "middlebury").stdout == "Data: data/middlebury2001\n"
