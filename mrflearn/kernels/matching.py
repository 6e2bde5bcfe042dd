"""The matching cost of a stereo pair: a weighted sum of the distances between two pixels' words.

A cost takes about as long to compute as to fetch from memory, so the whole volume is never kept.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from mrflearn.kernels.bands import PADDING, Bands
from mrflearn.kernels.descriptors import CENSUS_CAP, CENSUS_WORDS, NUMBER_CAP, WORDS
from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import (
    LANES16,
    distance,
    exceeds,
    hamming,
    lane_numbers,
    load,
    maximum,
    minimum,
    padded,
    splat,
    store,
)

_CAPS = np.where(np.arange(WORDS) < CENSUS_WORDS, CENSUS_CAP, NUMBER_CAP)
# Sums use nearly all of 16 bits, and leave room for weights that were rounded up.
_FULL = 65_000


class Matching(NamedTuple):
    """Label l of pixel (y, x) costs Σ_k weights[k] · (the capped distance of word k) / 2^shift.

    ours:   int16 [H · WORDS, W], the words of the left image.
    theirs: int16 [H · WORDS, W + padded labels − 1], those of the right one. They are mirrored, so that a
            pixel's matches lie in the order of their labels, from column W − 1 − x on.
    """

    ours: np.ndarray
    theirs: np.ndarray
    labels: int
    weights: tuple[int, ...] = (0,) * WORDS
    shift: int = 0

    @classmethod
    def of(
        cls, left: np.ndarray, right: np.ndarray, disparities: range, window: tuple[slice, ...]
    ) -> "Matching":
        """For a window of two images' words [H, WORDS, W]. Matches beyond an edge take the nearest column."""
        ours, width = np.ascontiguousarray(left[window[0], :, window[1]]), left.shape[2]
        first = width - range(width)[window[1]].stop + disparities.start  # In the mirrored image.
        theirs = np.empty((len(ours), WORDS, ours.shape[2] + padded(len(disparities), LANES16) - 1), np.int16)
        mirrored, (lo, hi) = right[window[0], :, ::-1], np.clip([-first, width - first], 0, theirs.shape[2])
        theirs[..., :lo], theirs[..., hi:] = mirrored[..., :1], mirrored[..., -1:]
        theirs[..., lo:hi] = mirrored[..., first + lo : first + hi]
        return cls(ours.reshape(-1, ours.shape[2]), theirs.reshape(-1, theirs.shape[2]), len(disparities))

    def weighted(self, at_caps: np.ndarray) -> "Matching":
        """With each word's cost at its cap, [WORDS]. None is negative, and their sum is below `PADDING`."""
        shift = int(math.log2(_FULL / max(at_caps.sum(), 1)))
        weights = np.rint(2**shift * at_caps / _CAPS).astype(int)
        return self._replace(weights=tuple(weights.tolist()), shift=shift)


@inline
def _words(ours: np.ndarray, y: int, x: int) -> tuple[int, ...]:
    """As a tuple, which stays in registers while the labels go by."""
    return to_fixed_tuple(ours[y * WORDS : (y + 1) * WORDS, x], WORDS)


@inline
def _costs(matching: Matching, own: tuple[int, ...], y: int, column: int) -> Any:
    """A vector of the costs of a pixel's `own` words against those of `theirs` from `column` on."""
    theirs, weights, total = matching.theirs, matching.weights, splat(0)
    for k in range(CENSUS_WORDS):
        bits = hamming(splat(own[k]), load(theirs, y * WORDS + k, column))
        total = total + minimum(bits, splat(CENSUS_CAP)) * splat(weights[k])
    for k in range(CENSUS_WORDS, WORDS):
        change = distance(splat(own[k]), load(theirs, y * WORDS + k, column))
        total = total + minimum(change, splat(NUMBER_CAP)) * splat(weights[k])
    return total >> splat(matching.shift)


@inline
def _pad(costs: np.ndarray, p: int, labels: int) -> None:
    """Make all but the first `labels` of a band cost `PADDING`. Only its last vector can have such."""
    j = costs.shape[1] - LANES16
    beyond = exceeds(lane_numbers(), splat(min(labels - 1 - j, LANES16)))
    store(costs, p, j, maximum(load(costs, p, j), beyond & splat(PADDING)))


@hot_kernel
def match_bands(matching: Matching, bands: Bands, top: int, bottom: int) -> None:
    """Fill the costs of the rows `top` to `bottom`, for the labels of each pixel's band."""
    width, costs = bands.width, bands.costs
    for y in range(top, bottom):
        for x in range(width):
            p, own = y * width + x, _words(matching.ours, y, x)
            first = bands.first[np.uintp(p)]
            for j in range(0, costs.shape[1], LANES16):
                store(costs, p, j, _costs(matching, own, y, width - 1 - x + first + j))
            _pad(costs, p, matching.labels - first)


@hot_kernel
def match_blocks(matching: Matching, blocks: Bands, top: int, bottom: int) -> None:
    """Fill the rows `top` to `bottom`, of zeros, with the mean costs of blocks of 2×2 pixels."""
    height, width, costs = len(matching.ours) // WORDS, matching.ours.shape[1], blocks.costs
    for row in range(top, bottom):
        for column in range(blocks.width):
            block = row * blocks.width + column
            for corner in range(4):
                y, x = min(2 * row + (corner >> 1), height - 1), min(2 * column + (corner & 1), width - 1)
                own = _words(matching.ours, y, x)
                for j in range(0, costs.shape[1], LANES16):
                    store(
                        costs, block, j, load(costs, block, j) + _costs(matching, own, y, width - 1 - x + j)
                    )
            for j in range(0, costs.shape[1], LANES16):
                store(costs, block, j, (load(costs, block, j) + splat(2)) >> splat(2))
            _pad(costs, block, matching.labels)
