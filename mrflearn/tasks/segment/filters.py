"""Edge-aware smoothing of images and volumes, at a cost that grows with the logarithm of the width.

It is a cascade of joint bilateral filters with three taps along each axis, whose taps close in by a factor of
three from one filter to the next. The narrow filters come last, and so clear up after the wide ones.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES, aligned, load, padded, splat, store
from mrflearn.runtime import threads


def in_lanes(values: np.ndarray) -> np.ndarray:
    """[..., L] as the filters take it: float32 [N, padded L]."""
    out = aligned(values[..., 0].size, padded(values.shape[-1]))
    out[:, : values.shape[-1]] = values.reshape(len(out), -1)
    return out


def smoothed(
    values: np.ndarray, guide: np.ndarray, strictness: float, width: float, spacing: Sequence[float] | None
) -> np.ndarray:
    """Average `values` from `in_lanes` over cells whose `guide` [C, *shape] is alike, up to 1.5 widths away.

    A cell at a squared distance d in the guide has a weight of about exp(−strictness · d).
    """
    shape = np.array([1, *guide.shape[1:]][-3:])
    planes, buffers = guide.reshape(len(guide), -1), [aligned(*values.shape) for _ in range(2)]
    for i, taps in enumerate(_cascade(width, spacing or [1.0] * (guide.ndim - 1))):
        _filter(values, planes[: len(planes) * bool(strictness)], strictness, shape, taps, buffers[i % 2])
        values = buffers[i % 2]
    return values


def _cascade(width: float, spacing: Sequence[float]) -> Iterator[np.ndarray]:
    """The offsets [T, 3] of each filter's taps. Thick slices are left alone by narrow filters."""
    while width >= 0.5:
        steps = [0, *(int(width * min(spacing) / own + 0.5) for own in spacing)][-3:]
        yield np.array(list(itertools.product(*(sorted({-step, 0, step}) for step in steps))))
        width /= 3


def _filter(
    values: np.ndarray,
    guide: np.ndarray,
    strictness: float,
    shape: np.ndarray,
    taps: np.ndarray,
    out: np.ndarray,
) -> None:
    def rows(lo: int, hi: int) -> None:
        scratch = np.empty((len(taps) + 1, shape[2]), np.float32), np.empty(len(taps), np.intp)
        _filter_rows(values, guide, np.float32(strictness), shape, taps, lo, hi, *scratch, out)

    threads.split(rows, int(shape[0] * shape[1]), len(taps) * values.size)


@hot_kernel
def _filter_rows(
    values: np.ndarray,
    guide: np.ndarray,
    strictness: np.float32,
    shape: np.ndarray,
    taps: np.ndarray,
    lo: int,
    hi: int,
    weights: np.ndarray,
    shifts: np.ndarray,
    out: np.ndarray,
) -> None:
    depth, height, width = shape[0], shape[1], shape[2]
    totals, one, eighth = weights[len(taps)], np.float32(1), strictness / np.float32(8)
    for row in range(lo, hi):
        start, used = row * width, 0
        totals[:] = 0
        for t in range(len(taps)):
            z, y, dx = row // height + taps[t, 0], row % height + taps[t, 1], taps[t, 2]
            if not (0 <= z < depth and 0 <= y < height and abs(dx) < width):
                continue
            shifts[used] = shift = (z * height + y - row) * width + dx
            first, count = max(0, -dx), width - abs(dx)
            weights[used] = 0
            own, total = weights[used, first:], totals[first:]
            for c in range(len(guide)):
                here, there = guide[c, start + first :], guide[c, start + first + shift :]
                for x in range(count):
                    own[x] += (here[x] - there[x]) * (here[x] - there[x])
            for x in range(count):
                # (1 − d/8)⁸ stands in for exp(−d), which does not vectorise.
                weight = max(one - eighth * own[x], np.float32(0.01))
                weight *= weight
                weight *= weight
                own[x] = weight * weight
                total[x] += weight * weight
            used += 1
        for x in range(width):
            for j in range(0, values.shape[1], 2 * LANES):
                j2 = min(j + LANES, values.shape[1] - LANES)
                a = b = splat(np.float32(0))
                for t in range(used):
                    # Taps beyond the ends of a row have no weight, but must still be inside the array.
                    q, share = (
                        min(max(start + x + shifts[t], 0), len(values) - 1),
                        splat(weights[t, np.uintp(x)]),
                    )
                    a, b = a + share * load(values, q, j), b + share * load(values, q, j2)
                store(out, start + x, j, a * splat(one / totals[x]))
                store(out, start + x, j2, b * splat(one / totals[x]))
