"""What every call from Python shares: the command's conditions, its weights files and its way to predict."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mrflearn.estimators.parameters import plain
from mrflearn.experiment.sizing import Budget
from mrflearn.experiment.weights import adjusted, read_weights
from mrflearn.io.folders import located
from mrflearn.runtime import arguments, progress, threads
from mrflearn.runtime.errors import InputError, deferring, recording, warn
from mrflearn.tasks.base import Model, Prediction

FilePath = str | os.PathLike[str]


@contextmanager
def working(count: int | None, verbose: bool = False) -> Iterator[list[str]]:
    """Threads and progress for one call. Its warnings are listed, and at the end point at the caller."""
    count = None if count is None else arguments.whole_number("threads", count, 1)
    with deferring() as given, threads.using(count), progress.showing(verbose):
        yield given


def predict_each(model: Model, samples: Sequence[Any], result: Callable[[Any, Prediction], Any]) -> list[Any]:
    """`result(sample, prediction)` for each sample."""
    budget = Budget()

    def predict(i: int) -> Any:
        model.task.validate(sample := samples[i])
        prediction = budget.predict(model, sample)
        bar.advance()
        return result(sample, prediction)

    with progress.Progress("predicting", len(samples), "sample") as bar:
        return threads.each(predict, range(len(samples)))


def stored_model(weights: FilePath, **keys: Any) -> Model:
    """The model in a weights file. `keys` are its `kind`, and keys of `model` that act in prediction."""
    path = file_path("weights", weights)
    # By content, so that a loop over images reads the weights once and still notices new ones.
    model, warnings = _stored(path, path.read_bytes() if path.is_file() else None)
    for message in warnings:
        warn(message)
    return adjusted(model, plain(keys), {}, str(path))


@functools.lru_cache(maxsize=8)
def _stored(path: Path, content: bytes | None) -> tuple[Model, list[str]]:
    with recording() as given:
        return read_weights(path), given


def file_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be the path of a weights file, not {type(value).__name__}")
    return located(Path(), os.fspath(value))
