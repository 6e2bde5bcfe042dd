"""Checkpoints: numbered sets of files, one from each rank.

A set is removed only once the next is complete, so a kill at any moment leaves a whole one. The parts are too
large to digest at every save, so their names, in a folder where training has begun, mark them as ours.
"""

import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrflearn.experiment import migrate
from mrflearn.experiment.folder import Folder
from mrflearn.experiment.formats import from_json, to_json
from mrflearn.io.arrays import read_npz, write_npz
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.ranks import Communicator

AFRESH = "To start afresh, leave out --resume."


class Checkpoint(NamedTuple):
    """One rank's `Trainer.state`, the validation results that came before it, and the run's windows."""

    state: dict[str, np.ndarray]
    trials: list[dict[str, Any]]
    crops: dict[str, Any] | None = None


class Checkpoints:
    def __init__(self, folder: Folder, comm: Communicator) -> None:
        self.folder, self.comm = folder, comm
        self.number = 0
        self.saved_at = time.monotonic()

    def save(self, checkpoint: Checkpoint) -> None:
        meta = {"trials": checkpoint.trials, "crops": checkpoint.crops, "arrays": [*checkpoint.state]}
        write_npz(self.part(self.number + 1), {"meta": to_json(meta, migrate.CHECKPOINT), **checkpoint.state})
        self.comm.gather(None)
        self.part(self.number).unlink(missing_ok=True)
        self.number += 1
        self.saved_at = time.monotonic()

    def load(self) -> Checkpoint | None:
        """The last complete checkpoint, if there is one."""
        self.number = self.comm.on_root(self._keep_last_complete)
        if not self.number:
            return None
        path = self.part(self.number)
        try:
            state = read_npz(path)
            meta, version = from_json(str(state.pop("meta")), path, migrate.CHECKPOINT)
            migrate.checkpoint(meta, state, version)
            return Checkpoint({name: state[name] for name in meta["arrays"]}, meta["trials"], meta["crops"])
        except KeyError as error:
            raise InputError(f"{path}: is damaged: it lacks the array {error}. {AFRESH}") from error
        except InputError as error:
            raise InputError(f"{error} {AFRESH}") from error

    def part(self, number: int) -> Path:
        return self.folder.checkpoint / f"{number}-rank-{self.comm.rank}-of-{self.comm.size}.npz"

    def _keep_last_complete(self) -> int:
        sets = checkpoint_parts(self.folder)
        complete = [key for key, parts in Counter(sets.values()).items() if parts == key[1]]
        number, ranks = max(complete, default=(0, self.comm.size))
        if ranks != self.comm.size:
            raise InputError(
                f"{self.folder.checkpoint}: was written by {ranks} rank(s), and this job has "
                f"{self.comm.size}. Launch as many as before, or leave out --resume to start afresh."
            )
        # Parts of a later, unfinished set must not be mistaken for parts of this run's next one.
        for path, key in sets.items():
            if key != (number, ranks):
                path.unlink()
        return number


def checkpoint_parts(folder: Folder) -> dict[Path, tuple[int, int]]:
    """Each part's number, and how many ranks its set has."""
    return {
        path: (int(match[1]), int(match[2]))
        for path in folder.checkpoint.glob("*.npz")
        if (match := re.fullmatch(r"(\d+)-rank-\d+-of-(\d+)", path.stem))
    }


def require_room_for_checkpoints(folder: Folder) -> None:
    foreign = [] if folder["training"] else [path.name for path in checkpoint_parts(folder)]
    folder.require_free("training", [f"checkpoint/{name}" for name in (*foreign, "0-rank-0-of-1.npz")])


def clear_checkpoints(folder: Folder) -> None:
    for path in checkpoint_parts(folder):
        path.unlink()
        with suppress(OSError):
            folder.checkpoint.rmdir()
