"""The kinds of task. Each is a folder here, whose `TASK` is its one class."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping

    import numpy as np

    from mrflearn.tasks.base import AnyTask, ModelOptions

KINDS = ("denoise", "stereo", "pn-potts", "graph", "segment", "shape")


def task_class(kind: str) -> "type[AnyTask]":
    """Import one of KINDS, and no other."""
    return importlib.import_module(f"{__name__}.{kind.replace('-', '_')}").TASK


def task_of(options: "ModelOptions", fitted: "Mapping[str, np.ndarray] | None" = None) -> "AnyTask":
    """The task with these stored statistics. With none, it can only read samples and score predictions."""
    task = task_class(options.kind).variant(options, fitted or {})
    return task(options, None if fitted is None else task.statistics_type.of(fitted))
