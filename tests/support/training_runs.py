"""Watching a training process through its output folder."""

import csv
import json
import re
import time
from pathlib import Path

from mrflearn.experiment.formats import read_numbers
from mrflearn.experiment.spec import Request
from mrflearn.io.arrays import read_npz

# Settings for a run that is long enough to interrupt. It saves a checkpoint after every epoch.
LONG = ("--set", "train.epochs=100")
EAGER = ("--set", "train.checkpoint_seconds=1e-9")


def last_checkpoint(folder):
    return max((int(path.name.split("-")[0]) for path in Path(folder).glob("checkpoint/*.npz")), default=0)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def assert_nothing_half_written(folder):
    readers = {
        ".npz": read_npz,
        ".json": lambda path: json.loads(path.read_text()),
        ".csv": read_numbers,
        ".yaml": lambda p: Request(p).load(),
    }
    for path in contents(folder):
        if not path.name.startswith((".", "validation")):
            assert readers[path.suffix](path)


def contents(folder):
    """Every file but mrflearn's own locks."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and ".mrflearn" not in path.parts]
    return {path: path.read_bytes() for path in paths}


def weights_bytes(folder):
    return Path(folder, "weights.npz").read_bytes()


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def read_record(path):
    return json.loads(Path(path).read_text())


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def announced_bytes(log):
    return float(re.search(r"memory: about ([\d.]+) MiB", log)[1]) * 2**20


def kibibytes(name, status):
    """A figure in the text of /proc/self/status."""
    return int(re.search(rf"{name}:\s*(\d+)", status)[1])
