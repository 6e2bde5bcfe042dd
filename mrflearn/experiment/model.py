"""A trained model, and keeping the predictions that run side by side within the memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from mrflearn.inference.options import InferOptions
from mrflearn.runtime import memory
from mrflearn.tasks.base import AnyTask, Prediction, Sample, Size

# Python, the libraries and the compiled kernels. Compiling those for the first time takes more.
_PROGRAM_BYTES = 350 * 2**20


@dataclass(frozen=True)
class Model:
    """All that prediction needs: a prepared task, its weights, their μ, and the solver's settings."""

    task: AnyTask
    w: np.ndarray
    mu: float
    infer: InferOptions = field(default_factory=InferOptions)
    finished: bool = True  # Otherwise these are the best weights of a run that was stopped.
    standardized: bool = False  # Whether `mu` is in units of the features' spread.

    def predict(self, sample: Sample) -> Prediction:
        return self.task.predict(sample, self.w, self.infer)


def peak_bytes(n_bytes: int) -> int:
    """The most that a process takes if its work needs this much."""
    return _PROGRAM_BYTES + n_bytes


def require_prediction_memory(task: AnyTask, sample: Sample) -> int:
    """Refuse a sample that cannot be predicted. Returns its bytes."""
    size, name = task.size(sample), next(iter(sample.origin.values()), "a sample")
    memory.require(
        prediction_bytes(size),
        f"predicting {name} ({size.nodes:,} nodes with {size.labels:,} labels)",
        "Use fewer labels or a smaller sample, or ask for more memory.",
    )
    return prediction_bytes(size)


class Budget:
    """Lets samples be predicted side by side only while they fit in half of the free memory together."""

    def __init__(self) -> None:
        self.limit, self.used = memory.available() // 2, 0
        self.changed = threading.Condition()

    def predict(self, model: Model, sample: Sample) -> Prediction:
        with self.room_for(prediction_bytes(model.task.size(sample))):
            require_prediction_memory(model.task, sample)
            return model.predict(sample)

    @contextmanager
    def room_for(self, n_bytes: int) -> Iterator[None]:
        with self.changed:
            self.changed.wait_for(lambda: not self.used or self.used + n_bytes <= self.limit)
            self.used += n_bytes
        try:
            yield
        finally:
            with self.changed:
                self.used -= n_bytes
                self.changed.notify_all()


def prediction_bytes(size: Size) -> int:
    """The graph, and a vector of costs for each node and each place in a clique."""
    return size.prediction_bytes or size.graph_bytes + (size.nodes + size.places) * (4 * size.labels + 16)
