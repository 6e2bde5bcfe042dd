"""Watching a training process through its output folder."""

import time
from pathlib import Path

from mrflearn.experiment.formats import read_json, read_numbers
from mrflearn.experiment.spec.loading import Request
from mrflearn.io.arrays import read_npz

# Settings for a run that is long enough to interrupt. It saves a checkpoint after every epoch.
LONG = ("--set", "train.epochs=200")
EAGER = ("--set", "train.checkpoint_seconds=1e-9")


def last_checkpoint(folder):
    return max((int(path.name.split("-")[0]) for path in Path(folder).glob("checkpoint/*.npz")), default=0)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)


def assert_nothing_half_written(folder):
    readers = {
        ".npz": read_npz,
        ".json": read_json,
        ".csv": read_numbers,
        ".yaml": lambda p: Request(p).load(),
    }
    for path in Path(folder).rglob("[!.]*.*"):
        if path.name != "validation.csv":
            assert readers[path.suffix](path)


def weights_bytes(folder):
    return Path(folder, "weights.npz").read_bytes()
