"""Signs that a pair is not what the model takes it for."""

import numpy as np

from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.stereo.pair import Pair

# Blocks of this height and width are matched both ways, in this many strips across the image.
_BLOCK, _STRIPS = (5, 16), 6
# A block votes for the order in which its best cost is below this share of the other's.
_CLEARLY = 0.7


def check_range(pair: Pair, disparities: range, tolerated: float) -> None:
    """Refuse truth outside the range. If only the share `tolerated` of it lies above, that is a warning."""
    known = np.zeros(0) if pair.truth is None else pair.truth[np.isfinite(pair.truth)]
    below, above = (
        np.count_nonzero(side) for side in (np.rint(known) < disparities[0], np.rint(known) > disparities[-1])
    )
    if not below and not above:
        return
    low, high = known.min(), known.max()
    problem = (
        f"{pair.origin['truth']}: its disparities run from {low:g} to {high:g}, "
        f"beyond the range {disparities[0]} to {disparities[-1]} that is searched."
    )
    if below:
        if low < 0:
            problem += (
                " Left (y, x) must match right (y, x − d): negate truth that has the opposite sign, and give "
                "`unknown` if a negative value marks unknown pixels."
            )
        raise InputError(
            f"{problem} If the values are right, set model.min_disparity or the pair's `min_disparity` to "
            f"{np.floor(low):g}, with at least {np.ceil(high) - np.floor(low) + 1:g} `labels`."
        )
    remedy = "Raise model.labels or the pair's `labels`, or correct its `scale` or `unknown`."
    if above > tolerated * len(known):
        raise InputError(f"{problem} {remedy}")
    warn(f"{problem} Those {above:,} pixels are not learned from, and cannot be matched. {remedy}")


def check_order(pair: Pair, disparities: range) -> None:
    """Warn if the images match better with left and right exchanged."""
    height, width = pair.shape
    tops = np.unique(np.linspace(0, max(height - _BLOCK[0], 0), _STRIPS + 2).astype(int)[1:-1])
    rows = np.minimum(tops[:, None] + np.arange(_BLOCK[0]), height - 1)
    # Gradients, since the two cameras may differ in brightness.
    left, right = (np.diff(image[rows].mean(axis=3), axis=2) for image in (pair.left, pair.right))
    shifts = range(max(disparities.start, -width), min(disparities.stop, width))
    if not shifts or width <= _BLOCK[1]:
        return
    given, swapped = (_best_costs(left, right, [sign * d for d in shifts]) for sign in (1, -1))
    against, in_favour = np.mean(swapped < _CLEARLY * given), np.mean(given < _CLEARLY * swapped)
    if against > 0.1 + 2 * in_favour:
        warn(
            f"{pair.origin['left']} and {pair.origin['right']} match better the other way round, so left and "
            "right seem to be swapped. Give the left image first or, if the disparities are negative, set "
            "model.min_disparity."
        )


def _best_costs(left: np.ndarray, right: np.ndarray, shifts: list[int]) -> np.ndarray:
    """For strips [S, rows, W], each block's least cost at any shift, [S, blocks]."""
    width, margin = left.shape[2] // _BLOCK[1] * _BLOCK[1], max(map(abs, shifts))
    right = np.pad(right, ((0, 0), (0, 0), (margin, margin)))
    columns = [np.abs(left[..., :width] - right[..., margin - d :][..., :width]).sum(axis=1) for d in shifts]
    return np.reshape(columns, (len(shifts), len(left), -1, _BLOCK[1])).sum(axis=3).min(axis=0)
