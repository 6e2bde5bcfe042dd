"""What may be written over, and what counts as current."""

import errno
import fcntl
import json
import os
import re
import shutil
import signal
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
from support.model_data import write_pair
from support.training_runs import EAGER, LONG, contents, last_checkpoint, wait_until, weights_bytes

pytestmark = pytest.mark.usefixtures("no_figures")


def test_a_different_experiment_is_refused_unless_forced(spec, ready, cli, refused):
    ready("run")
    before = contents("a")
    for command in (["train"], ["train", "--resume"], ["run"], ["infer"], ["evaluate"]):
        assert "train.mu is 1.0 there and 2.0 here" in refused(
            *command, spec, "-o", "a", "--set", "train.mu=2"
        )
    assert "--resume" in refused("train", spec, "-o", "a", "--set", "train.epochs=30")
    assert "nowhere" in refused("train", spec, "-o", "a", "--force", "--set", "data.train=nowhere")
    assert contents("a") == before
    cli("train", spec, "-o", "a", "--set", "train.mu=2", "--force")
    assert weights_bytes("a") != before[Path("a/weights.npz")]
    assert not [path for path in contents("a") if path.suffix in (".png", ".html") or path.stem == "metrics"]


def test_later_steps_remember_how_the_folder_was_trained(spec, cli):
    Path("data").rename("moved")
    cli("train", spec, "-o", "a", "--set", "model.labels=9", "--set", "train.mu=2", "--data", "moved")
    cli("infer", spec, "-o", "a", "--set", "infer.iterations=7")
    cli("evaluate", spec, "-o", "a")
    saved = Path("a/spec.yaml").read_text()
    assert all(line in saved for line in ("labels: 9", "mu: 2.0", "iterations: 7"))
    Path("other.yaml").write_text("model: {kind: denoise}\ndata: {root: moved, test: train}")
    assert "4 samples" in cli("infer", "other.yaml", "-o", "a").stdout
    assert "mu: 2.0" in Path("a/spec.yaml").read_text()
    assert not Path("a/metrics.json").exists()


def test_another_spec_scores_predictions_with_the_settings_that_made_them(spec, ready, cli):
    ready("train")
    cli("infer", spec, "-o", "a", "--set", "infer.iterations=7")
    Path("other.yaml").write_text("model: {kind: denoise, labels: 8}\ndata: {root: data, test: test}")
    assert "Tested on 3" in cli("evaluate", "other.yaml", "-o", "a").stdout


def test_stale_predictions_are_never_scored(spec, ready, cli, refused):
    ready("run")
    shutil.copy("data/test/noisy/005.png", "data/test/noisy/004.png")
    assert "004.png: is not the file" in refused("evaluate", spec, "-o", "a")
    cli("infer", spec, "-o", "a", "--set", "infer.iterations=2", "--shard", "0/3")
    assert "005.png" in refused("evaluate", spec, "-o", "a")
    cli("infer", spec, "-o", "a")
    cli("train", spec, "-o", "b", "--set", "train.mu=50")
    shutil.copy("b/weights.npz", "a")
    assert "has changed since" in refused("evaluate", spec, "-o", "a")


def test_resuming_notices_a_file_that_a_sample_has_gained(tmp_path, cli):
    scores = np.zeros((16, 16, 2), np.float32)
    scores[..., 1] = np.where(np.arange(16) < 8, -3, 3)
    np.save(tmp_path / "a.npy", scores)
    imageio.imwrite(tmp_path / "a.png", np.uint8(200) * (scores[..., 1] > 0))
    imageio.imwrite(tmp_path / "known.png", np.ones((16, 16), np.uint8))
    command = "refine", tmp_path / "a.png", tmp_path / "a.npy", "-o", tmp_path / "out", "--resume"
    cli(*command)
    assert imageio.imread(tmp_path / "out/predictions/a.png", mode="P")[0, 0] == 0
    cli(*command, "--known", tmp_path / "known.png")
    assert imageio.imread(tmp_path / "out/predictions/a.png", mode="P")[0, 0] == 1


def test_a_resumed_run_keeps_its_defaults_and_not_a_key_that_was_taken_out(spec, cli, refused):
    cli("train", spec, "-o", "a", "--set", "train.epochs=2")
    manifest = json.loads(Path("a/run-manifest.json").read_text())
    manifest["steps"]["spec"]["tree"]["train"]["folds"] = 7  # As if the default had since changed.
    Path("a/run-manifest.json").write_text(json.dumps(manifest))
    cli("train", spec, "-o", "a", "--resume")
    assert "folds: 7" in Path("a/spec.yaml").read_text()
    spec.write_text(spec.read_text().replace("tolerance: 0", ""))
    assert "train.tolerance is 0.0 there" in refused("train", spec, "-o", "a", "--resume")


def test_two_jobs_cannot_share_a_folder_until_one_is_killed(spec, cli, refused, fork):
    process = fork("train", spec, "-o", "a", *LONG, *EAGER, "--set", "train.method=subgradient")
    wait_until(lambda: last_checkpoint("a"), process)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "in use by another job" in refused("train", spec, "-o", "a", "--force")
    finally:
        process.send_signal(signal.SIGKILL)
        process.communicate()
    cli("train", spec, "-o", "a", "--force")


def test_shards_share_a_folder(spec, ready, cli, fork, finish):
    ready("run")
    expected = contents("a/predictions")
    cli("infer", spec, "-o", "a", "--set", "infer.iterations=1")
    processes = [fork("infer", spec, "-o", "a", "--shard", f"{i}/2") for i in (1, 2)]
    assert [re.findall(r"Predicted (\d)", finish(process)[1]) for process in processes] == [["1"], ["2"]]
    assert contents("a/predictions") == expected
    cli("evaluate", spec, "-o", "a")
    assert all("energy" in row for row in json.loads(Path("a/metrics.json").read_text())["samples"].values())
    cli("infer", spec, "-o", "a", "--shard", "3/2", status=2)


def test_a_deleted_prediction_is_made_again_and_no_other(spec, ready, cli):
    ready("run")
    before, kept = contents("a/predictions"), Path("a/predictions/004.png").stat().st_mtime_ns
    Path("a/predictions/005.png").unlink()
    cli("run", spec, "-o", "a", "--resume")
    assert contents("a/predictions") == before and Path("a/predictions/004.png").stat().st_mtime_ns == kept


def test_evaluate_refuses_settings_that_the_predictions_were_not_made_with(spec, ready, refused):
    ready("run")
    message = refused("evaluate", spec, "-o", "a", "--set", "infer.method=expansion")
    assert "were made with infer.method dual-decomposition, and not expansion" in message
    spec.write_text(spec.read_text() + "infer: {iterations: 1}")
    assert "infer.iterations 1000, and not 1" in refused("evaluate", spec, "-o", "a")


def test_a_pair_whose_range_has_changed_is_predicted_again(spec, cli, refused):
    pair = write_pair(Path("pair").resolve())

    def stereo(labels):
        sources = {"train": [pair], "test": [pair | {"labels": labels}]}
        tree = {"model": {"kind": "stereo", "labels": 9}, "data": sources, "train": {"epochs": 2}}
        spec.write_text(json.dumps(tree))
        return spec

    cli("run", stereo(9), "-o", "a")
    before = Path("a/predictions/pair.pfm").stat().st_mtime_ns
    assert "other settings" in refused("evaluate", stereo(20), "-o", "a")
    cli("run", stereo(20), "-o", "a", "--resume")
    assert Path("a/predictions/pair.pfm").stat().st_mtime_ns != before


def test_an_outdated_report_leaves_no_figure(spec, cli):
    stored = Path(__file__).parents[1] / "formats/version-2/runs/segment/spec.yaml"
    cli("run", stored, "-o", "a", "--set", "train.epochs=2")
    assert Path("a/figures/confusion.png").exists()
    cli("infer", stored, "-o", "a")
    assert not Path("a/figures").exists()


def test_a_refusal_for_memory_costs_nothing_and_allows_the_retry(spec, ready, cli, monkeypatch):
    ready("run")
    before, infer = contents("a"), ("infer", "--weights", "a/weights.npz", "data/test/noisy", "-o", "b")
    with monkeypatch.context() as patch:
        patch.setattr("mrflearn.runtime.memory._TRIFLE", 0)
        patch.setattr("mrflearn.runtime.memory._tightest", lambda: (4000, "a test's limit"))
        for command in (infer, ("infer", spec, "-o", "a"), ("run", spec, "-o", "c")):
            assert "memory" in cli(*command, "--set", "infer.iterations=5", status=2).stderr
    assert contents("a") == before
    cli(*infer, "--set", "infer.iterations=6")
    cli("train", spec, "-o", "c", "--set", "train.mu=2")


def test_a_file_system_without_locks(spec, cli, monkeypatch):
    def without(code, *arguments):
        def flock(*_):
            raise OSError(code, os.strerror(code))

        monkeypatch.setattr(fcntl, "flock", flock)
        result = cli(*arguments, spec, "-o", "a")
        assert result.stderr.count("cannot be locked") == 1
        return result.stdout

    without(errno.ENOLCK, "train")
    without(errno.EOPNOTSUPP, "infer", "--shard=0/2")
    without(errno.ENOSYS, "infer", "--shard=1/2")
    assert "Tested on 3" in without(errno.ENOLCK, "evaluate")
