"""The error that a rig's imperfect rectification leaves in all its pairs: a quadratic surface."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.tasks.stereo.depth import SAME_SIZE

_TERMS = np.array([(0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)])  # The powers of y and of x.
# Larger errors are wrong matches, which say nothing about the rig.
_LARGEST_ERROR = 2.5
LEAST_PAIRS, _LEAST_POINTS, _MOST_POINTS = 3, 1000, 20_000
# An offset is kept if it takes this share off the errors of pairs that it was not fitted to.
_LEAST_GAIN = 0.1


class Errors(NamedTuple):
    """The truth minus the prediction at some pixels of a pair, [n], and their terms, [n, 6]."""

    shape: tuple[int, ...]
    values: np.ndarray
    terms: np.ndarray

    @classmethod
    def of(cls, errors: np.ndarray) -> "Errors":
        pixels = np.argwhere(np.abs(errors) < _LARGEST_ERROR)
        y, x = pixels[:: len(pixels) // _MOST_POINTS + 1].T
        down, across = _powers(errors.shape)
        return cls(errors.shape, errors[y, x], down[y] * across[x])


def fit_offset(pairs: Sequence[Errors]) -> dict[str, np.ndarray]:
    """The `offset` and the `rig_shape`, or nothing unless the pairs have one size and share an offset."""
    pairs = [pair for pair in pairs if len(pair.values) >= _LEAST_POINTS]
    if len(pairs) < LEAST_PAIRS:
        return {}
    shape = np.median([pair.shape for pair in pairs], axis=0)
    if not all(is_about(pair.shape, shape) for pair in pairs):
        return {}
    before = after = 0.0
    for pair in pairs:
        others = _least_squares([other for other in pairs if other is not pair])
        before += np.abs(pair.values).mean()
        after += np.abs(pair.values - pair.terms @ others).mean()
    return {"offset": _least_squares(pairs), "rig_shape": shape} if after < (1 - _LEAST_GAIN) * before else {}


def offset_of(offset: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """What to add to the disparities [H, W]."""
    down, across = _powers(shape)
    return ((down * offset) @ across.T).astype(np.float32)


def _powers(shape: tuple[int, ...]) -> list[np.ndarray]:
    """Each term's factor for each row, [H, 6], and for each column, [W, 6]."""
    return [np.linspace(-1, 1, size)[:, None] ** powers for size, powers in zip(shape, _TERMS.T, strict=True)]


def _least_squares(pairs: Sequence[Errors]) -> np.ndarray:
    """Each pair counts the same. A slight ridge keeps the surface flat where there is no truth."""
    matrix = sum(np.einsum("ni,nj->ij", p.terms, p.terms) / len(p.values) for p in pairs) / len(pairs)
    vector = sum(np.einsum("ni,n->i", p.terms, p.values) / len(p.values) for p in pairs) / len(pairs)
    return np.linalg.solve(matrix + 1e-3 * np.eye(len(_TERMS)), vector)


def is_about(shape: tuple[int, ...], other: np.ndarray) -> bool:
    return np.allclose(shape, other, rtol=SAME_SIZE)
