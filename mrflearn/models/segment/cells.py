"""The grid of cells that is labelled, which is coarser than the pixels of a large image."""

from collections.abc import Sequence

import numpy as np


def cell_grid(shape: Sequence[int], max_size: int | None) -> tuple[int, int]:
    """The height and width in cells, the larger of them at most `max_size`."""
    factor = min(1, max_size / max(shape)) if max_size else 1
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def resized(planes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """float32 [*shape, K] from [H, W, K]: averaged when shrinking, interpolated when growing."""
    from PIL import Image

    if planes.shape[:2] == tuple(shape):
        return planes.astype(np.float32)
    method = Image.Resampling.BOX if shape[0] * shape[1] < planes[..., 0].size else Image.Resampling.BILINEAR
    images = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(planes, 2, 0))
    return np.dstack([np.asarray(image.resize((shape[1], shape[0]), method)) for image in images])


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
