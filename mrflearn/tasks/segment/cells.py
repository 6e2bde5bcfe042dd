"""The grid of cells that is labelled, which is coarser than the pixels of a large image."""

import math
from collections.abc import Sequence

import numpy as np


def cell_grid(shape: Sequence[int], max_size: int | None) -> tuple[int, ...]:
    """The number of cells along each axis, the largest of them at most `max_size`."""
    factor = min(1, max_size / max(shape)) if max_size else 1
    return tuple(max(1, round(length * factor)) for length in shape)


def resized(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """float32 [*shape, K] from [..., K]: averaged when shrinking, interpolated when growing."""
    from PIL import Image

    shrinks = math.prod(shape) < values[..., 0].size
    method = Image.Resampling.BOX if shrinks else Image.Resampling.BILINEAR
    values = values.astype(np.float32, copy=False)
    for axis in reversed(range(len(shape))):
        if values.shape[axis] != shape[axis]:
            rows = np.moveaxis(values, axis, 0)
            picture = Image.fromarray(rows.reshape(len(rows), -1))
            picture = picture.resize((picture.width, shape[axis]), method)
            values = np.moveaxis(np.asarray(picture).reshape(-1, *rows.shape[1:]), 0, axis)
    return np.ascontiguousarray(values)


def resized_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """int32 of `shape`: the label, −1 included, that has the largest share of each new cell."""
    if labels.shape == tuple(shape):
        return labels.astype(np.int32)
    winners, largest = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for label in np.unique(labels):
        share = resized((labels == label)[..., None], shape)[..., 0]
        winners[share > largest] = label
        np.maximum(largest, share, out=largest)
    return winners
