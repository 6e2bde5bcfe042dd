"""Scores as networks write them, brought into one layout."""

import math

import numpy as np

from mrflearn.runtime.errors import InputError

# Scores that are only a little smaller than their image were more likely cropped than scaled.
MIN_SHRINKING = 1.2


def fits(coarse: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether a network could have made a map of the shape `coarse` from an image of `shape`."""
    if len(coarse) != len(shape) or any(c > n for c, n in zip(coarse, shape, strict=True)):
        return False
    if coarse == shape:
        return True
    # One stride for all axes, give or take the rounding; or an image squeezed into a square first.
    least = max(n / (c + 1) for c, n in zip(coarse, shape, strict=True))
    most = min(n / (c - 1) if c > 1 else math.inf for c, n in zip(coarse, shape, strict=True))
    shrunk = max(np.divide(shape, coarse)) >= MIN_SHRINKING
    # Volumes with thick slices are pooled less across them.
    pooled = len(shape) == 3 and all(n / c in (1, 2, 4, 8) for c, n in zip(coarse, shape, strict=True))
    return bool(shrunk and (least < most or len(set(coarse)) == 1 or pooled))


def readings(stored: np.ndarray, shape: tuple[int, ...], labels: int | None) -> list[np.ndarray]:
    """The ways in which the array fits, channels last. At full size, channels last is tried first."""
    long = tuple(n for n in shape if n > 1)
    fitting = [reading for reading in _orders(stored, len(long)) if fits(reading.shape[:-1], long)]
    fitting = [r for r in fitting if labels is None or r.shape[-1] in (1, labels - 1, labels)] or fitting
    fitting = [r for r in fitting if r.shape[:-1] == long][:1] or fitting
    return [np.expand_dims(r, [axis for axis, n in enumerate(shape) if n == 1]) for r in fitting]


def _orders(stored: np.ndarray, dimensions: int) -> list[np.ndarray]:
    array = np.squeeze(stored)
    if array.ndim == dimensions:
        return [array[..., None]]
    return [array, np.moveaxis(array, 0, -1)] if array.ndim else []


def arranged(stored: np.ndarray, shape: tuple[int, ...], labels: int | None, source: object) -> np.ndarray:
    """A view [*coarse shape, L] for an image of `shape`, whatever the order of the axes."""
    if stored.dtype.kind not in "biuf" or not stored.size:
        raise InputError(f"{source}: holds {stored.dtype} of shape {stored.shape}, but scores are numbers.")
    fitting = readings(stored, shape, labels)
    size = "×".join(map(str, shape))
    if not fitting:
        turned = bool(readings(stored, shape[::-1], labels))
        raise InputError(
            f"{source}: holds scores of shape {stored.shape}, but the image is {size}. "
            + "Their axes seem to be in the reverse order: transpose them. " * turned
            + "nnU-Net's are, if its NAME.pkl lies beside NAME.npz. " * (turned and len(shape) == 3)
            + f"Save {size}×{labels or 'classes'} scores, with the classes first or last, or a smaller map "
            "of the whole image in the same proportions."
        )
    if len({reading.shape for reading in fitting}) > 1:
        raise InputError(
            f"{source}: scores of shape {stored.shape} fit an image of {size} with the classes first and "
            "with them last. Set model.labels to the number of classes."
        )
    return fitting[0]
