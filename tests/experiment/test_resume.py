"""Training processes, stopped at varied moments."""

import re
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support.training_runs import (
    EAGER,
    LONG,
    assert_nothing_half_written,
    last_checkpoint,
    wait_until,
    weights_bytes,
)

import mrflearn
from mrflearn.experiment.checkpoints import Checkpoint, Checkpoints
from mrflearn.experiment.folder import Folder
from mrflearn.experiment.formats import read_numbers
from mrflearn.io.arrays import read_npz, write_npz
from mrflearn.runtime.ranks import Communicator

pytestmark = pytest.mark.usefixtures("no_figures")


def objectives(folder):
    return [row["objective"] for row in read_numbers(Path(folder, "history.csv"))]


def test_killed_again_and_again_it_ends_with_the_same_weights(spec, ready, cli, fork, finish):
    ready("train", *LONG, to="whole")
    command = ("train", spec, "-o", "a", "--resume", *LONG)
    for number, epoch in [
        (signal.SIGKILL, 0),
        (signal.SIGKILL, 3),
        (signal.SIGTERM, 10),
    ]:
        process = fork(*command, *EAGER)
        wait_until(lambda epoch=epoch: Path("a").exists() and last_checkpoint("a") >= epoch, process)
        process.send_signal(number)
        finish(process, -number if number == signal.SIGKILL else 128 + number)
        assert_nothing_half_written("a")
        assert not Path("a/weights.npz").exists()
    assert "resuming after epoch" in cli(*command).stderr
    assert weights_bytes("a") == weights_bytes("whole")
    assert objectives("a") == objectives("whole")
    assert not list(Path("a").rglob("*partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_saves_a_checkpoint(spec, cli, fork, finish, number):
    keys = "--set=train.method=subgradient", "--set=train.standardize=true"
    process = fork("run", spec, "-o", "a", *keys, "--set=train.epochs=1000000")
    wait_until(lambda: "epoch 1/" in process.log.read_text(), process)
    process.send_signal(number)
    assert f"Stopped by {number.name} after saving" in finish(process, 128 + number)[1]
    assert last_checkpoint("a") == 1
    assert Path("a/weights.npz").exists() == (number == signal.SIGUSR1)
    if number == signal.SIGUSR1:
        assert "stopped early" in cli("infer", spec, "-o", "a", *keys).stderr
        with pytest.warns(UserWarning, match="stopped early"):
            assert mrflearn.load("a/weights.npz").standardize


def test_a_job_that_is_stopped_keeps_the_finished_weights_before_it(spec, ready, cli, monkeypatch):
    def save_then_signal(self, checkpoint, save=Checkpoints.save):
        save(self, checkpoint)
        signal.raise_signal(signal.SIGUSR1)

    ready("train")
    finished = weights_bytes("a")
    monkeypatch.setattr(Checkpoints, "save", save_then_signal)
    cli("train", spec, "-o", "a", "--resume", *LONG, *EAGER, status=128 + signal.SIGUSR1)
    assert weights_bytes("a") == finished
    assert "the last training did not finish" in cli("infer", spec, "-o", "a").stderr


def test_a_signal_outside_training_stops_at_once(spec, fork, finish, monkeypatch, capfd):
    monkeypatch.setattr("mrflearn.experiment.steps.check", lambda _: signal.raise_signal(signal.SIGTERM))
    finish(fork("check", spec), 128 + signal.SIGTERM)
    assert capfd.readouterr().err == "Stopped by SIGTERM.\n"


def test_resuming_while_mu_is_being_chosen(spec, cli, monkeypatch):
    """It is stopped within a candidate, at the end of one, in the second fold and in the last training."""
    options = ("--set=train.mu=[1, 30]", "--set=train.folds=2", "--set=train.epochs=5")
    cli("train", spec, "-o", "whole", *options)
    save = Checkpoints.save

    def save_then_signal(self, checkpoint):
        save(self, checkpoint)
        if self.number in (3, 5, 12, 22):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Checkpoints, "save", save_then_signal)
    command = ("train", spec, "-o", "a", "--resume", *options)
    logs = [cli(*command, *EAGER, status=status).stderr for status in (143, 143, 143, 143, 0)]
    stages = [re.findall(r"^(.*): resuming", log, re.MULTILINE) for log in logs]
    assert stages == [[], ["fold 1/2, mu 30"], ["fold 1/2, mu 30"], ["fold 2/2, mu 30"], ["training"]]
    assert weights_bytes("a") == weights_bytes("whole")
    assert Path("a/validation.csv").read_text() == Path("whole/validation.csv").read_text()


@pytest.mark.parametrize("method", ["adaptive", "cutting-planes", "likelihood"])
def test_raising_the_limit_equals_an_unbroken_run(spec, cli, method):
    """Through the files. tests/training has the like for every learner, without them."""
    command = ("train", spec, "--resume", "--set", f"train.method={method}", "--set")
    cli(*command, "train.epochs=8", "-o", "whole")
    cli(*command, "train.epochs=3", "-o", "a")
    assert "resuming after epoch 3" in cli(*command, "train.epochs=8", "-o", "a").stderr
    assert weights_bytes("a") == weights_bytes("whole")


def test_a_full_disk_leaves_earlier_results_and_can_be_resumed(spec, ready, cli, fork, finish, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # Python would leave truncated .pyc files behind.
    longer = ("--resume", "--set", "train.epochs=40")
    cli("train", spec, "-o", "whole", *longer)
    ready("train")
    earlier = weights_bytes("a")
    for room in (100, 5000):
        limit = (resource.RLIMIT_FSIZE, (room, room))
        process = fork("train", spec, "-o", "a", "-q", *longer, before=lambda x=limit: resource.setrlimit(*x))
        message = finish(process, 1)[1]
        assert message.startswith("Error: a/") and message.count("\n") == 1
        assert_nothing_half_written("a")
        assert weights_bytes("a") == earlier
    cli("train", spec, "-o", "a", *longer)
    assert weights_bytes("a") == weights_bytes("whole") != earlier


def test_resuming_a_finished_run_changes_nothing(spec, ready, cli):
    ready("run")
    kept = [Path("a/weights.npz"), Path("a/history.csv"), *Path("a/predictions").iterdir()]
    before = [path.stat().st_mtime_ns for path in kept]
    assert "already finished" in cli("run", spec, "-o", "a", "--resume").stderr
    assert [path.stat().st_mtime_ns for path in kept] == before


def test_data_may_move_but_not_change(spec, ready, cli, refused):
    ready("train")
    shutil.copytree("data", "scratch")
    command = ("train", spec, "-o", "a", "--resume", "--data", "scratch", "--set")
    assert "resuming after epoch 20" in cli(*command, "train.epochs=25").stderr
    shutil.copy("scratch/train/clean/000.png", "scratch/train/noisy/000.png")
    assert "training data has changed" in refused(*command, "train.epochs=30")
    assert "resuming" not in cli(*command, "train.epochs=30", "--force").stderr


def test_changed_validation_files_are_noticed_with_one_mu(spec, cli, refused):
    command = ("train", spec, "-o", "a", "--resume", "--set", "data.validation=test")
    cli(*command)
    shutil.copy("data/test/noisy/004.png", "data/test/clean")
    assert "cannot resume" in refused(*command)


def test_a_damaged_checkpoint_is_named(spec, ready, refused):
    ready("train")
    [part] = Path("a/checkpoint").iterdir()
    arrays = read_npz(part)
    for name in arrays:
        write_npz(part, {other: array for other, array in arrays.items() if other != name})
        message = refused("train", spec, "-o", "a", "--resume", "--set", "train.epochs=30")
        assert f"{part}: is damaged: it lacks the array '{name}'" in message
    part.write_bytes(part.read_bytes()[:100])
    assert "leave out --resume" in refused("train", spec, "-o", "a", "--resume", "--set", "train.epochs=30")


def test_a_set_that_one_rank_never_finished_is_discarded(tmp_path):
    def rank(number):
        comm = Communicator()
        comm.rank, comm.size = number, 2
        return Checkpoints(Folder(tmp_path), comm)

    for number in (0, 1):
        rank(number).save(Checkpoint({"w": np.array(number)}, []))
    parts = tmp_path / "checkpoint"
    shutil.copy(parts / "1-rank-1-of-2.npz", parts / "2-rank-0-of-2.npz")
    assert rank(0).load().state["w"] == 0
    assert sorted(path.name for path in parts.iterdir()) == ["1-rank-0-of-2.npz", "1-rank-1-of-2.npz"]
