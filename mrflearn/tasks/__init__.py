"""The kinds of task. Each is a folder here, whose `TASK` is its one class."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mrflearn.tasks.base import AnyTask, ModelOptions

KINDS = ("denoise", "stereo", "pn-potts", "graph", "segment", "shape")


def task_class(kind: str) -> "type[AnyTask]":
    """Import one of KINDS, and no other."""
    return importlib.import_module(f"{__name__}.{kind.replace('-', '_')}").TASK


def task_of(options: "ModelOptions") -> "AnyTask":
    """A task that has seen no training set. It can read samples, and score another program's predictions."""
    return task_class(options.kind)(options)
