"""The matching cost for real scenes: a weighted sum of the distances between two pixels' descriptors.

A pixel has nine descriptors of 16 bits, from supports of 1×1 to 11×11. A cost takes about as long to compute
as to fetch from memory, so the whole volume is never kept.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.lib.stride_tricks import sliding_window_view

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import (
    LANES16,
    aligned,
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
from mrflearn.runtime import threads

# What a label costs that only fills its vector. Every real cost is less.
PADDING = 2**14 - 1
# Those of the census are compared by the bits in which they differ, and the others as numbers.
NAMES = (
    "census, inner 16",
    "census, middle 16",
    "census, outer 16",
    "brightness, 1×1",
    "faint gradient across, 3×3",
    "gradient across, 3×3",
    "gradient down, 3×3",
    "gradient across, 7×7",
    "contrast, 11×11",
)
DESCRIPTORS, _CENSUS, _GRADIENT = len(NAMES), 3, NAMES.index("gradient across, 3×3")
# Distances are cut off here, where two pixels are no more alike than any two.
_CENSUS_CAP, _NUMBER_CAP = 8, 32
_CAPS = np.where(np.arange(DESCRIPTORS) < _CENSUS, _CENSUS_CAP, _NUMBER_CAP)
# A feature at its cap. It is a multiple of both caps, so that bytes hold the features exactly.
AT_CAP = 224
# How far the widest support reaches.
MARGIN = 5

# Grey levels are taken in eighths, since plain walls show little more than such fractions.
_STEPS = 8
# The census has a bit for each other pixel of a 7×7 window, nearest first.
_NEIGHBOURS: np.ndarray = (
    np.array(sorted(np.ndindex(7, 7), key=lambda p: (p[0] - 3) ** 2 + (p[1] - 3) ** 2)[1:]) - 3
)
# Compressed, two contrasts differ by how unlike they are in proportion. The unit is 1/32 of a grey level.
_STRONGEST = 2**13
_COMPRESSED = np.rint(32 * np.arcsinh(np.arange(-_STRONGEST, _STRONGEST) / 32)).astype(np.int16)
# Sums use nearly all of 16 bits, and leave room for weights that were rounded up.
_FULL = 65_000
# So many pixels are described at a time, which keeps the steps between in the cache.
_STRIP = 2**16


def describe(image: np.ndarray, before: int = 0, after: int = 0) -> np.ndarray:
    """int16 [H, DESCRIPTORS, before + W + after] from an image [H, W, channels].

    Its border pixels repeat beyond its edges, and so do their descriptors.
    """
    height, width = image.shape[:2]
    grey = np.rint(reduce(np.add, np.moveaxis(image, 2, 0)) * (_STEPS / image.shape[2])).astype(np.int16)
    grey = np.pad(grey, ((MARGIN, MARGIN), (MARGIN, MARGIN + padded(width, LANES16) - width)), "edge")
    out, rows = np.empty((height, DESCRIPTORS, before + width + after), np.int16), _STRIP // width + 8

    def fill(top: int) -> None:
        strip = out[top : top + rows]
        for k, values in enumerate(_descriptors(grey[top : top + rows + 2 * MARGIN])):
            strip[:, k, before : before + width] = values[:, :width]
        strip[..., :before] = strip[..., before, None]
        strip[..., before + width :] = strip[..., before + width - 1, None]

    threads.each(fill, range(0, height, rows))
    return out


def _descriptors(grey: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each of them, for the pixels that lie `MARGIN` within."""
    own = grey[MARGIN:-MARGIN, MARGIN:-MARGIN]
    census = np.empty((_CENSUS, *own.shape), np.int16)
    _census(grey, _NEIGHBOURS, census.reshape(-1, own.shape[1]))
    # With a border of 2, for the wider support. Compressing comes first, so that no one edge rules it.
    across = _sobel(grey[2:-2, 2:-2])
    compressed = _compress(across)
    return (
        *census,
        3 * own >> 4,
        across[2:-2, 2:-2] >> 1,
        compressed[2:-2, 2:-2],
        _compress(_sobel(grey[4:-4, 4:-4].T).T),
        2 * box_sums(compressed, 5) // 25,
        _compress(4 * own - (4 * box_sums(grey, 11, np.int32) // 121).astype(np.int16)),
    )


def _compress(response: np.ndarray) -> np.ndarray:
    _look_up(_COMPRESSED, (values := np.ascontiguousarray(response + _STRONGEST)).reshape(-1))
    return values


def _sobel(image: np.ndarray) -> np.ndarray:
    """The response to changes along the rows, without the border of 1."""
    change = image[:, 2:] - image[:, :-2]
    return change[:-2] + 2 * change[1:-1] + change[2:]


def box_sums(image: np.ndarray, side: int, dtype: type | None = None, add: np.ufunc = np.add) -> np.ndarray:
    """For each square that lies within the image. A column of one must fit the image's own type."""
    columns = reduce(add, (image[i : len(image) - side + 1 + i] for i in range(side)))
    columns, width = columns.astype(dtype or image.dtype, copy=False), image.shape[1] - side + 1
    sums = columns[:, :width].copy()
    for i in range(1, side):
        add(sums, columns[:, i : i + width], out=sums)
    return sums


def around(combine: np.ufunc, image: np.ndarray, radius: int) -> np.ndarray:
    """The sum, or the like, of the square around each pixel. The border repeats beyond the edges."""
    return box_sums(np.pad(image, radius, "edge"), 2 * radius + 1, add=combine)


@hot_kernel
def _look_up(table: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = table[np.uintp(values[i])]


@hot_kernel
def _census(grey: np.ndarray, neighbours: np.ndarray, out: np.ndarray) -> None:
    height = len(out) // _CENSUS
    for row in range(height):
        for j in range(0, out.shape[1], LANES16):
            y, x = row + MARGIN, j + MARGIN
            centre = load(grey, y, x)
            for k in range(_CENSUS):
                bits = splat(0)
                for i in range(16 * k, 16 * k + 16):
                    darker = exceeds(centre, load(grey, y + neighbours[i, 0], x + neighbours[i, 1]))
                    bits = bits + bits - darker
                store(out, k * height + row, j, bits)


def features(left: np.ndarray, right: np.ndarray, columns: range, disparities: range) -> np.ndarray:
    """What the weights multiply, uint8 [N, DESCRIPTORS, L], for some columns of two results of `describe`.

    A match beyond the right image's edge takes the nearest column.
    """
    seen = np.arange(columns[0] - disparities[-1], columns.stop - disparities[0])
    theirs = sliding_window_view(right.take(seen, axis=2, mode="clip"), len(disparities), axis=2)[..., ::-1]
    out = np.empty((len(left), len(columns), DESCRIPTORS, len(disparities)), np.uint8)
    for k, cap in enumerate(_CAPS.tolist()):
        a, b = left[:, k, columns.start : columns.stop, None], theirs[:, k]
        apart = np.bitwise_count((a ^ b).view(np.uint16)) if k < _CENSUS else np.abs(a - b)
        out[:, :, k] = np.minimum(apart, cap) * (AT_CAP // cap)
    return out.reshape(-1, DESCRIPTORS, len(disparities))


class Matching(NamedTuple):
    """One camera's view, in which a label costs Σ_k weights[k] · (the capped distance k) / 2^shift.

    ours:   int16 [H · DESCRIPTORS, any]. Those of pixel x lie in column `own` + x.
    theirs: those of the other image. They are mirrored, so that a pixel's matches lie in the order of their
            labels, from column `other` − x on.
    """

    ours: np.ndarray
    theirs: np.ndarray
    own: int
    other: int
    width: int
    labels: int
    weights: tuple[int, ...] = (0,) * DESCRIPTORS
    shift: int = 0

    @classmethod
    def both(cls, left: np.ndarray, right: np.ndarray, disparities: range) -> tuple["Matching", "Matching"]:
        """The left view of two images, and the right one in a mirror, where it looks like a left one."""
        width, lanes = left.shape[1], padded(len(disparities), LANES16)
        first = min(max(disparities.start, -width - lanes), width)  # Further out, all matches are the edge.
        before, after = max(1 - first, 0), max(first + lanes + LANES16, 0)  # With room for `vees`.
        a, b = threads.each(
            lambda side: (
                np.ascontiguousarray(describe(right, after, before)[..., ::-1])
                if side
                else describe(left, before, after)
            ).reshape(len(left) * DESCRIPTORS, -1),
            range(2),
        )
        layout = before, before + width - 1 + first, width, len(disparities)
        return cls(a, b, *layout), cls(b, a, *layout)

    def weighted(self, at_caps: np.ndarray) -> "Matching":
        """With each descriptor's cost at its cap. None is negative, and their sum is below `PADDING`."""
        shift = int(math.log2(_FULL / max(at_caps.sum(), 1)))
        weights = np.rint(2**shift * at_caps / _CAPS).astype(int)
        return self._replace(weights=tuple(weights.tolist()), shift=shift)

    def gradients(self) -> np.ndarray:
        """One of our descriptors, int16 [H, W], which exposure changes little."""
        return self.ours[_GRADIENT::DESCRIPTORS, self.own : self.own + self.width]

    def costs(self, top: int, bottom: int) -> np.ndarray:
        """Of all labels in some rows, int16 [pixels, labels]."""
        costs = aligned((bottom - top) * self.width, padded(self.labels, LANES16), np.int16)
        match_bands(self, np.zeros(len(costs), np.int16), costs, top, bottom)
        return costs[:, : self.labels]

    def vees(self, labels: np.ndarray) -> np.ndarray:
        """A symmetric V through the costs of each of the `labels` [H, W] and of the two beside it.

        float32 [3, H, W]: its tip, which stays within half a label; its slope, which shows how certain that
        is; and the label's own cost, or −1 for a blank patch, which fits the labels beside it just as well.
        The first and the last label stay whole.
        """
        vees = np.empty((3, *labels.shape), np.float32)

        def fit(top: int, bottom: int) -> None:
            _fit_vees(self, labels, vees, aligned(self.width, LANES16, np.int16), top, bottom)

        threads.split(fit, len(labels), labels.size)
        return vees


@inline
def _own(matching: Matching, y: int, x: int) -> tuple[int, ...]:
    """As a tuple, which stays in registers while the labels go by."""
    rows = matching.ours[y * DESCRIPTORS : (y + 1) * DESCRIPTORS]
    return to_fixed_tuple(rows[:, np.uintp(matching.own + x)], DESCRIPTORS)


@inline
def _costs(matching: Matching, own: tuple[int, ...], y: int, x: int, label: int) -> Any:
    """A vector of the costs of a pixel with its `own` descriptors, from `label` on."""
    theirs, weights, column, total = matching.theirs, matching.weights, matching.other - x + label, splat(0)
    for k in range(_CENSUS):
        bits = hamming(splat(own[k]), load(theirs, y * DESCRIPTORS + k, column))
        total = total + minimum(bits, splat(_CENSUS_CAP)) * splat(weights[k])
    for k in range(_CENSUS, DESCRIPTORS):
        change = distance(splat(own[k]), load(theirs, y * DESCRIPTORS + k, column))
        total = total + minimum(change, splat(_NUMBER_CAP)) * splat(weights[k])
    return total >> splat(matching.shift)


@inline
def _pad(costs: np.ndarray, p: int, labels: int) -> None:
    """Make all but the first `labels` of a band cost `PADDING`. Only its last vector can have such."""
    j = costs.shape[1] - LANES16
    beyond = exceeds(lane_numbers(), splat(min(labels - 1 - j, LANES16)))
    store(costs, p, j, maximum(load(costs, p, j), beyond & splat(PADDING)))


@hot_kernel
def match_bands(matching: Matching, first: np.ndarray, costs: np.ndarray, top: int, bottom: int) -> None:
    """Fill `costs` [pixels, band] from the labels `first` [pixels] on. Both begin with the row `top`."""
    for y in range(top, bottom):
        for x in range(matching.width):
            p, own = (y - top) * matching.width + x, _own(matching, y, x)
            start = first[np.uintp(p)]
            for j in range(0, costs.shape[1], LANES16):
                store(costs, p, j, _costs(matching, own, y, x, start + j))
            _pad(costs, p, matching.labels - start)


@hot_kernel
def match_blocks(matching: Matching, power: int, costs: np.ndarray, top: int, bottom: int) -> None:
    """Fill some rows of blocks of 2×2 with the mean costs of 2^power of their pixels, for all labels."""
    height, width = len(matching.ours) // DESCRIPTORS, matching.width
    for row in range(top, bottom):
        for column in range((width + 1) // 2):
            block = row * ((width + 1) // 2) + column
            for corner in range(1 << power):  # The first two lie on a diagonal.
                y = min(2 * row + (corner & 1), height - 1)
                x = min(2 * column + (corner + 1 >> 1 & 1), width - 1)
                own = _own(matching, y, x)
                for j in range(0, costs.shape[1], LANES16):
                    before = load(costs, block, j) if corner else splat(power)
                    total = before + _costs(matching, own, y, x, j)
                    store(costs, block, j, total >> splat(power if corner + 1 == 1 << power else 0))
            _pad(costs, block, matching.labels)


@hot_kernel
def _fit_vees(
    matching: Matching, labels: np.ndarray, vees: np.ndarray, costs: np.ndarray, top: int, bottom: int
) -> None:
    """`costs` is scratch for a row."""
    for y in range(top, bottom):
        for x in range(labels.shape[1]):
            store(costs, x, 0, _costs(matching, _own(matching, y, x), y, x, labels[y, x] - 1))
        for x in range(labels.shape[1]):
            lower, own, upper = costs[x, 0], costs[x, 1], costs[x, 2]
            below, above = labels[y, x] > 0, labels[y, x] < matching.labels - 1
            inside, worst = below & above, max(lower if below else own, upper if above else own)
            slope = np.float32(max(worst - own, 1) if inside else 1)
            tip = min(max(np.float32(lower - upper) / (2 * slope), -0.5), 0.5)
            vees[0, y, x] = labels[y, x] + inside * tip
            vees[1, y, x], vees[2, y, x] = slope, own if worst > 1 or own else -1
