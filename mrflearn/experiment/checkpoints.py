"""Checkpoints: numbered sets of files, one from each rank.

A set is removed only once the next is complete, so a kill at any moment leaves a whole one.
"""

import re
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrflearn.experiment import migrate
from mrflearn.experiment.folder import remove
from mrflearn.experiment.formats import from_json, to_json
from mrflearn.io.arrays import read_npz, write_npz
from mrflearn.learning.loop import Trainer
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.ranks import Communicator


class Checkpoint(NamedTuple):
    """One rank's `Trainer.state`, the validation results that came before it, and the run's windows."""

    state: dict[str, np.ndarray]
    trials: list[dict[str, Any]]
    crops: dict[str, Any] | None = None


class Checkpoints:
    def __init__(self, folder: Path, comm: Communicator) -> None:
        self.folder, self.comm = folder, comm
        self.number = 0
        self.saved_at = time.monotonic()

    def save(self, checkpoint: Checkpoint) -> None:
        meta = to_json({"trials": checkpoint.trials, "crops": checkpoint.crops}, migrate.CHECKPOINT)
        write_npz(self._part(self.number + 1), {"meta": meta, **checkpoint.state})
        self.comm.gather(None)
        remove(self._part(self.number))
        self.number += 1
        self.saved_at = time.monotonic()

    def load(self) -> Checkpoint | None:
        """The last complete checkpoint, if there is one."""
        self.number = self.comm.on_root(self._keep_last_complete)
        if not self.number:
            return None
        return read_checkpoint(self._part(self.number))

    def restore(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        try:
            trainer.restore(checkpoint.state)
        except KeyError as error:
            raise InputError(
                f"{self.folder}: lacks {error}, so another version of mrflearn wrote it. "
                "To start afresh, leave out --resume."
            ) from error

    def _part(self, number: int) -> Path:
        return self.folder / f"{number}-rank-{self.comm.rank}-of-{self.comm.size}.npz"

    def _keep_last_complete(self) -> int:
        sets = {
            path: (int(match[1]), int(match[2]))
            for path in self.folder.glob("*.npz")
            if (match := re.fullmatch(r"(\d+)-rank-\d+-of-(\d+)", path.stem))
        }
        complete = [key for key, parts in Counter(sets.values()).items() if parts == key[1]]
        number, ranks = max(complete, default=(0, self.comm.size))
        if ranks != self.comm.size:
            raise InputError(
                f"{self.folder}: was written by {ranks} rank(s), and this job has {self.comm.size}. "
                "Launch as many as before, or leave out --resume to start afresh."
            )
        # Parts of a later, unfinished set must not be mistaken for parts of this run's next one.
        remove(*(path for path, key in sets.items() if key != (number, ranks)))
        return number


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        state = read_npz(path)
    except InputError as error:
        raise InputError(f"{error} To start afresh, leave out --resume.") from error
    meta, version = from_json(str(state.pop("meta", "")), path, migrate.CHECKPOINT)
    migrate.checkpoint(meta, state, version)
    return Checkpoint(state, meta["trials"], meta["crops"])
