"""What the scripts make_version_*.py share.

Each case gets its `spec.yaml`, a `finished/` run, and one that a signal `stopped/` in the middle of training.
"""

import json
import os
import shutil
import signal
from pathlib import Path
from unittest.mock import patch

import yaml
from click.testing import CliRunner
from mrflearn.runs.checkpoints import Checkpoints

from mrflearn.cli import main


def make_runs(root, cases, stop_after, unused):
    """`cases()` writes the data, and yields each name with its `model`, its source and its `train`.

    stop_after: gives the number of checkpoints to stop at, from the epochs of the finished run.
    unused:     the folders of a finished run that are not kept.
    """
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    os.chdir(root)
    for name, model, source, train in cases():
        (spec := Path(name, "spec.yaml")).parent.mkdir()
        data = {"root": "..", "train": source, "test": source}
        train = {"epochs": 60, "tolerance": 0, "checkpoint_seconds": 1e-9} | train
        spec.write_text(yaml.safe_dump({"model": model, "data": data, "train": train}))
        _run(spec, finished := Path(name, "finished"), status=0)
        with _stopping_at(stop_after(json.loads((finished / "training.json").read_text())["epoch"])):
            _run(spec, Path(name, "stopped"), status=143)
        for folder in unused:
            shutil.rmtree(finished / folder, ignore_errors=True)
        (finished / "report.html").unlink()
    for path in root.rglob(".*lock"):
        path.unlink()
    for path in root.glob("*/*/spec.yaml"):
        path.write_text(path.read_text().replace(str(root), "../.."))


def _run(spec, folder, status):
    result = CliRunner().invoke(main, ["run", str(spec), "-o", str(folder)], catch_exceptions=False)
    assert result.exit_code == status, result.output


def _stopping_at(number):
    def save_then_stop(self, checkpoint, save=Checkpoints.save):
        save(self, checkpoint)
        if self.number == number:
            signal.raise_signal(signal.SIGTERM)

    return patch.object(Checkpoints, "save", save_then_stop)
