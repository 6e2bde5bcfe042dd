"""What the kinds whose results are maps of labels share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mrflearn.io.images import read_mask, require_same_size
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.classes import Pairwise, table_entries
from mrflearn.tasks.plots import Panel


def read_label_map(path: Path, image: np.ndarray, labels: int) -> np.ndarray:
    """Read back a prediction, which must have the image's size and hold labels."""
    values = read_mask(path)
    require_same_size({path: values, "its input image": image})
    if not 0 <= values.min() <= values.max() < labels:
        raise InputError(
            f"{path}: holds values from {values.min()} to {values.max()}, but the labels are 0 to "
            f"{labels - 1}. Run `infer` again."
        )
    return values


def accuracies(truth: np.ndarray, labels: np.ndarray, unaries_alone: np.ndarray | None) -> dict[str, float]:
    """The share of known nodes that each of two answers gets right. Nothing, if no node is known."""
    known = truth.ravel() != UNKNOWN
    return {
        name: float(np.mean((answer.ravel() == truth.ravel())[known]))
        for name, answer in (("accuracy", labels), ("unary_accuracy", unaries_alone))
        if answer is not None and known.any()
    }


def pairwise_panels(
    kind: Pairwise, labels: int, weights: np.ndarray, names: Sequence[str], classes: Sequence[str] = ()
) -> list[Panel]:
    """The energies that weights of `pairwise_shape` stand for, given the names of the edge features."""
    if kind == "potts":
        return [Panel("Cost of differing labels", weights[:, None], names, "")]
    tables = zip(names, weights.reshape(len(weights), -1)[:, table_entries(kind, labels)], strict=True)
    return [
        Panel(f"Cost of neighbours: {name}", table, classes or "first label", classes or "second label")
        for name, table in tables
    ]
