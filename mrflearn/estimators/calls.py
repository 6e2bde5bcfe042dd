"""What every call from Python shares: the command's conditions, and its way to predict."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mrflearn.experiment.sizing import Budget
from mrflearn.experiment.weights import adjusted, read_weights
from mrflearn.runtime import arguments, progress, threads
from mrflearn.runtime.errors import InputError, deferring, recording, warn
from mrflearn.tasks.base import AnyTask, Model, Prediction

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


def predict_one(
    kind: str, weights: FilePath, sample_of: Callable[[AnyTask], Any], threads: int | None, **changes: Any
) -> tuple[AnyTask, Prediction]:
    """Predict `sample_of(task)` with a weights file. `changes` are keys of `model` that act in prediction."""
    with working(threads):
        path = file_path("weights", weights)
        # By content, so that a loop over images reads the weights once and still notices new ones.
        model, warnings = _stored(path, path.read_bytes() if path.is_file() else None)
        if (found := model.task.options.kind) != kind:
            raise InputError(f"{path}: holds the weights of a {found} model. Give those of a {kind} model.")
        for message in warnings:
            warn(message)
        model = adjusted(model, plain(changes), {}, str(path)) if changes else model
        return model.task, predict_each(model, [sample_of(model.task)], lambda _, found: found)[0]


@functools.lru_cache(maxsize=8)
def _stored(path: Path, content: bytes | None) -> tuple[Model, list[str]]:
    with recording() as given:
        return read_weights(path), given


def file_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be the path of a weights file, not {type(value).__name__}")
    return Path(value).expanduser()


def plain(value: Any) -> Any:
    """An argument as a spec would hold it: without arrays, NumPy's numbers or tuples."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
