"""The figures that papers on segmentation give, all of which follow from a confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def confusion_matrix(truth: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """[true class, given class], over the nodes whose truth is known. It grows if `count` is too small."""
    count, known = max(count, int(truth.max()) + 1, int(labels.max()) + 1), truth >= 0
    pairs = truth[known].astype(np.intp) * count + labels[known]
    return np.bincount(pairs, minlength=count**2).reshape(count, count)


def summed(matrices: Sequence[np.ndarray]) -> np.ndarray:
    total = np.zeros([max(map(len, matrices))] * 2, np.int64)
    for matrix in matrices:
        total[: len(matrix), : len(matrix)] += matrix
    return total


def ious(matrix: np.ndarray) -> np.ndarray:
    """Each class's intersection over union, which is NaN if it is neither true nor given anywhere."""
    both = np.diag(matrix)
    union = matrix.sum(axis=0) + matrix.sum(axis=1) - both
    return np.divide(both, union, out=np.full(len(both), np.nan), where=union > 0)


def dices(matrix: np.ndarray) -> np.ndarray:
    return 2 * ious(matrix) / (1 + ious(matrix))


def figures(matrix: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Plain values. The means are over the classes that the truth or the prediction has."""
    return {
        "accuracy": float(np.trace(matrix) / matrix.sum()),
        "miou": float(np.nanmean(ious(matrix))),
        "mean_dice": float(np.nanmean(dices(matrix))),
        "iou": dict(zip(names, ious(matrix).tolist(), strict=True)),
        "dice": dict(zip(names, dices(matrix).tolist(), strict=True)),
        "confusion": matrix.tolist(),
    }
