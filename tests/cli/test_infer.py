"""Predicting with weights, with a spec or without."""

import re
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from support.training_runs import contents, names

from mrflearn.io.arrays import read_npz, write_npz

pytestmark = pytest.mark.usefixtures("no_figures")


def test_infer_needs_neither_truth_nor_training_data_nor_a_spec(spec, ready, cli, refused):
    ready("train")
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


def test_weights_of_another_model_or_format_are_named(spec, ready, refused):
    ready("train")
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


def test_a_key_that_acts_only_in_training_is_refused_over_weights(spec, ready, cli, refused):
    ready("run")
    before = contents("a")
    for command in (["infer", spec, "-o", "a"], ["infer", "--weights", "a/weights.npz", "data/test/noisy"]):
        assert "model.constraint is none in the weights" in refused(
            *command, "--set", "model.constraint=increasing"
        )
    assert contents("a") == before
    cli("infer", spec, "-o", "a", "--set", "model.smoothing=0", "--set", "model.labels=8")
    assert (iio.imread("a/predictions/004.png") == iio.imread("data/test/noisy/004.png")).all()
    assert contents("a")[Path("a/predictions/004.png")] != before[Path("a/predictions/004.png")]


def test_one_bad_file_does_not_cost_a_batch(spec, ready, cli):
    ready("run")
    files = ["--weights", "a/weights.npz", "data/test/noisy"]
    for folder, inputs, junk in (("a", [spec], b""), ("b", files, b"junk")):
        Path("data/test/noisy/005.png").write_bytes(junk)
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
