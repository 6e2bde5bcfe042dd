"""Estimating the memory of predictions, and keeping those that run side by side within it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mrflearn.runtime import memory
from mrflearn.tasks.base import AnyTask, Arrays, Model, Prediction, Size

# Python, the libraries and the compiled kernels. Compiling those for the first time takes more.
_PROGRAM_BYTES = 350 * 2**20


def peak_bytes(n_bytes: int) -> int:
    """The most that a process takes if its work needs this much."""
    return _PROGRAM_BYTES + n_bytes


def require_prediction_memory(task: AnyTask, sample: Arrays) -> int:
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

    def predict(self, model: Model, sample: Arrays) -> Prediction:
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
