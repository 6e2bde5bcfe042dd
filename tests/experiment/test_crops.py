"""Learning from windows, and the memory that a run says it will take."""

import multiprocessing
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support.training_runs import announced_bytes, kibibytes, weights_bytes

from mrflearn.experiment.formats import read_json
from mrflearn.experiment.model import peak_bytes
from mrflearn.experiment.planning import window_counts
from mrflearn.experiment.spec import Crops
from mrflearn.runtime import memory
from mrflearn.tasks.grid import place_windows


def test_windows_lie_inside_and_hold_known_truth():
    known = np.zeros((40, 50, 9), bool)
    known[0, 0, 0] = known[30:, 45:] = True
    windows = place_windows(known, (8, 8, 20), 50, (0, 1))
    assert len(windows) == 50 and all(known[w].shape == (8, 8, 9) and known[w].any() for w in windows)
    assert (
        windows
        == place_windows(known, (8, 8, 20), 50, (0, 1))
        != place_windows(known, (8, 8, 20), 50, (1, 1))
    )
    assert place_windows(known & False, (8, 8, 8), 3, (0, 1)) == []


@pytest.mark.parametrize(
    ("crops", "counts"),
    [({}, [1, 1, 1]), ({"count": 4}, [4, 4, 4]), ({"total": 2}, [0, 1, 1]), ({"total": 30}, [1, 3, 10])],
)
def test_how_many_windows_a_sample_gives(crops, counts):
    assert window_counts(Crops(size=[10, 10], **crops), [100, 250, 10_000]) == counts


def test_windows_follow_the_seed_and_not_the_threads(spec, ready, cli):
    def train(folder, size, *more):
        cli("train", spec, "-o", folder, "--set", f"train.crops={{size: {size}}}", *more)
        return weights_bytes(folder)

    ready("train", to="whole")
    assert train("a", [99, 99]) == weights_bytes("whole") != train("b", [6, 8], "--threads", 1)
    assert (
        train("c", [6, 8], "--threads", 3)
        == weights_bytes("b")
        != train("d", [6, 8], "--set", "train.seed=1")
    )


def test_windows_that_make_no_sense_are_refused(spec, refused):
    assert "3 sides, but the samples have 2" in refused(
        "train", spec, "--set", "train.crops={size: [4, 4, 4]}"
    )


def test_a_set_that_does_not_fit_is_cut_to_windows_which_resuming_keeps(spec, cli, monkeypatch):
    cli("make-denoise-data", "-o", "big", "--train=3", "--test=0", "--size=200", "--labels=8", "--sigma=1")
    command = ("train", spec, "--data", "big", "-o", "a", "--resume", "--threads", 1, "--set")
    with monkeypatch.context() as patch:
        patch.setattr(memory, "_tightest", lambda: (12 * 2**20, "in this test"))
        assert re.search(
            r"would need .* takes \d+ windows of 128×128", cli(*command, "train.epochs=2").stderr
        )
    crops = read_json(Path("a/training.json"))["crops"]
    assert "resuming after epoch 2" in cli(*command, "train.epochs=3").stderr
    assert read_json(Path("a/training.json"))["crops"] == crops


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("crops", ["null", "{size: [48, 48], count: 4}"])
def test_the_work_takes_no_more_memory_than_its_estimate_and_not_far_less(spec, cli, no_figures, crops):
    """tests/cli/test_other_systems.py checks the rest of the estimate, which is for the program itself."""
    settings = ["model.labels=128", "train.epochs=3", "infer.iterations=5", f"train.crops={crops}"]
    run = ["run", spec, "--threads=2", *(f"--set={setting}" for setting in settings)]
    cli(*run, "-o", "compiled")
    cli("make-denoise-data", "-o", "big", "--train=4", "--test=2", "--size=96", "--labels=128")

    def status(name):
        return kibibytes(name, Path("/proc/self/status").read_text())

    def measure():
        memory.give_back()
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        before = status("VmRSS") - status("RssFile")
        estimate = announced_bytes(cli(*run, "--data=big").stderr) - peak_bytes(0)
        assert 0.5 < 1024 * (status("VmHWM") - status("RssFile") - before) / estimate <= 1

    (process := multiprocessing.get_context("fork").Process(target=measure)).start()
    process.join()
    assert process.exitcode == 0
