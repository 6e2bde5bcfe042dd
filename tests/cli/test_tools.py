"""The commands around an experiment."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.training_runs import names, read_record, read_rows, weights_bytes

from mrflearn.io import middlebury

pytestmark = pytest.mark.usefixtures("no_figures")


def test_compare_reports_a_variant_that_does_not_fit(spec, cli):
    result = cli("compare", spec, "-o", "c", "--vary", "train.decomposition=rows-columns,graph-cut,single")
    table = read_rows("c/comparison.csv")
    assert [row["train.decomposition"] for row in table] == ["rows-columns", "graph-cut", "single"]
    assert "two labels" in table[1]["status"] and "two labels" in result.stdout
    best = min((table[0], table[2]), key=lambda row: float(row["best_objective"]))
    history = read_rows(f"c/{best['train.decomposition']}/history.csv")
    near = [row for row in history if float(row["objective"]) <= 1.01 * float(best["best_objective"])]
    assert best["seconds_to_1%"] == near[0]["seconds"]
    assert Path("c/comparison.png").exists() and Path("c/single/figures/snapshots.png").exists()
    cli("infer", "c/single/spec.yaml", "-o", "c/single")
    cli("evaluate", "c/single/spec.yaml", "-o", "c/single")
    assert float(table[2]["test_mae"]) == read_record("c/single/metrics.json")["mean"]["mae"]


def test_compare_without_snapshots_and_without_the_likelihoods_objective(spec, cli, refused):
    cli("compare", spec, "-o", "c", "--vary", "train.method=subgradient,likelihood", "--snapshots", 0)
    table = read_rows("c/comparison.csv")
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


def test_synthetic_data_is_that_of_make_denoise_data(spec, cli):
    cli("make-denoise-data", "-o", "made", "--train", 2, "--test", 1, "--size", 8, "--labels", 8)
    small = ("--set", "model.labels=8", "--set", "train.epochs=5")
    cli("train", "denoise", "-o", "a", *small, "--set=data.synthetic={train: 2, test: 1, size: 8, labels: 8}")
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


def test_fetch_data_keeps_files_that_are_good(spec, cli, monkeypatch):
    scene = Path(shutil.copytree("data/test/clean", "data/middlebury2001/scene"))
    monkeypatch.setattr(
        middlebury, "CHECKSUMS", {"scene/004.png": middlebury.pixel_checksum(scene / "004.png")}
    )
    monkeypatch.setattr(middlebury, "_download", None)
    assert cli("fetch-data", "middlebury").stdout == "Data: data/middlebury2001\n"


def test_solve(spec, cli):
    Path("m.uai").write_text("MARKOV\n2\n2 2\n1\n2 0 1\n4\n1 8 2 0\n")
    cli("solve", "m.uai", "-o", "r.json")
    result = read_record("r.json")
    assert result["labels"] == [0, 1]
    assert result["energy"] == pytest.approx(-np.log(8)) == pytest.approx(result["lower_bound"], abs=1e-3)
    assert json.loads(cli("solve", "m.uai", "--set", "infer.iterations=50").stdout)["labels"] == [0, 1]


def test_evidence_and_the_competitions_format(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.uai").write_text("MARKOV 2 2 3 1 2 0 1 6 9 1 1 1 1 5")
    Path("m.uai.evid").write_text("1 0 1")
    Path("other").write_text("1\n1 1 2")
    assert json.loads(cli("solve", "m.uai").stdout)["labels"] == [1, 2]
    assert cli("solve", "m.uai", "--no-evidence", "--format", "MPE").stdout == "MPE\n2 0 0\n"
    cli("solve", "m.uai", "--evidence", "other", "-o", "m.uai.MPE")
    assert Path("m.uai.MPE").read_text() == "MPE\n2 1 2\n"
