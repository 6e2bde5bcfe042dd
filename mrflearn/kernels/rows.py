"""Operations on one row of a padded float32 matrix [anything, padded labels], for use inside kernels."""

import numpy as np

from mrflearn.kernels.jit import inline
from mrflearn.kernels.simd import LANES, at_most, first_bit, load, lowest, minimum, splat, store

# The cost of a forbidden label, and of the padding. It is finite, so that differences are never NaN.
FORBIDDEN = np.float32(1e18)


def aligned(rows: int, width: int) -> np.ndarray:
    """A matrix of zeros that starts on a cache line, so that no vector straddles two."""
    raw = np.zeros(rows * width + 16, np.float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + rows * width].reshape(rows, width)


@inline
def row_min(a: np.ndarray, i: int) -> np.float32:
    low = load(a, i, 0)
    for j in range(LANES, a.shape[1], LANES):
        low = minimum(low, load(a, i, j))
    return lowest(low)


@inline
def row_find(a: np.ndarray, i: int, low: np.float32) -> int:
    """The first column of row i whose value is at most `low`."""
    for j in range(0, a.shape[1], LANES):
        bits = at_most(load(a, i, j), splat(low))
        if bits:
            return j + first_bit(bits)
    return 0


@inline
def row_argmin(a: np.ndarray, i: int) -> int:
    return row_find(a, i, row_min(a, i))


@inline
def row_copy(out: np.ndarray, o: int, a: np.ndarray, i: int) -> None:
    for j in range(0, out.shape[1], LANES):
        store(out, o, j, load(a, i, j))


@inline
def row_add(out: np.ndarray, o: int, a: np.ndarray, i: int) -> None:
    for j in range(0, out.shape[1], LANES):
        store(out, o, j, load(out, o, j) + load(a, i, j))


@inline
def row_subtract(out: np.ndarray, o: int, a: np.ndarray, i: int) -> None:
    for j in range(0, out.shape[1], LANES):
        store(out, o, j, load(out, o, j) - load(a, i, j))
