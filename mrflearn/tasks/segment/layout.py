"""Scores as networks write them, brought into one layout."""

import math

import numpy as np

from mrflearn.runtime.errors import InputError

# Scores that are only a little smaller than their image were more likely cropped than scaled.
MIN_SHRINKING = 1.2
# A logit of −inf is put at least this far below the best, since it has to be interpolated.
_IMPOSSIBLE = 30


def arranged_scores(
    stored: np.ndarray, shape: tuple[int, ...], labels: int | None, source: object
) -> np.ndarray:
    """Finite float32 [*coarse shape, L] for an image of `shape`, whatever the order of the axes."""
    if stored.dtype.kind not in "biuf" or not stored.size:
        raise InputError(f"{source}: holds {stored.dtype} of shape {stored.shape}, but scores are numbers.")
    scores = _reading(stored, shape, labels, source)
    with np.errstate(over="ignore"):
        values = scores.astype(np.float32, order="C")
    if scores.shape[-1] == 1:
        values = _two_channels(values, scores.dtype, source)
    return values if np.isfinite(values).all() else _finite(values, source)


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
    fitting = [r for r in fitting if labels in (None, max(r.shape[-1], 2))] or fitting
    fitting = [r for r in fitting if r.shape[:-1] == long][:1] or fitting
    return [np.expand_dims(r, [axis for axis, n in enumerate(shape) if n == 1]) for r in fitting]


def _orders(stored: np.ndarray, dimensions: int) -> list[np.ndarray]:
    array = np.squeeze(stored)
    if array.ndim == dimensions:
        return [array[..., None]]
    return [array, np.moveaxis(array, 0, -1)] if array.ndim else []


def _reading(stored: np.ndarray, shape: tuple[int, ...], labels: int | None, source: object) -> np.ndarray:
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
    if labels not in (None, found := max(fitting[0].shape[-1], 2)):
        raise InputError(
            f"{source}: has scores for {found} classes, but the model has {labels}. Save one score for each "
            "class, or correct model.labels or model.classes."
        )
    return fitting[0]


def _two_channels(scores: np.ndarray, stored: np.dtype, source: object) -> np.ndarray:
    """From the second class's probability, its logit, or its probability as a grey level."""
    if stored.kind in "iu" and scores.max() > 1:
        if stored not in (np.uint8, np.uint16):
            raise InputError(
                f"{source}: holds one whole number for each pixel, which looks like labels. Save the "
                "classifier's probabilities or logits, before the argmax."
            )
        scores = scores / np.float32(np.iinfo(stored).max)
    # NIfTI's float32 slope takes 255 a hair above 1.
    is_probability = scores.min() >= 0 and scores.max() <= 1 + 1e-5
    return np.concatenate(
        [np.maximum(1 - scores, 0) if is_probability else np.zeros_like(scores), scores], -1
    )


def _finite(scores: np.ndarray, source: object) -> np.ndarray:
    """Infinite logits as finite ones that are as far apart as any."""
    best = scores.max(axis=-1, keepdims=True)
    if (bad := np.isnan(best) | (best == -np.inf)).any():
        place = tuple(np.argwhere(bad[..., 0])[0].tolist())
        raise InputError(
            f"{source}: the scores at {place} are {scores[place].tolist()}. Replace NaN, and give each pixel "
            "a class that is possible."
        )
    certain = best == np.inf
    scores = np.where(certain, np.where(scores == np.inf, 0, -np.inf), scores)
    best = np.where(certain, 0, best)
    widest = np.max(best - scores, where=np.isfinite(scores), initial=_IMPOSSIBLE)
    return np.maximum(scores, best - widest).astype(np.float32)
