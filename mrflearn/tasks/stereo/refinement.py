"""From the two views' labels to a map: fractions of a pixel, filled holes, outlines, and confidence."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.runtime import threads
from mrflearn.tasks.grid import Tile, tiles
from mrflearn.tasks.stereo.costs import PADDING, around

# Neighbours count as one surface up to this difference, and opposite ones as one plane up to this.
_SAME_SURFACE, _STEEPEST = 1.5, 5
_RADIUS = 2
_WINDOW: np.ndarray = np.array(list(np.ndindex(2 * _RADIUS + 1, 2 * _RADIUS + 1)))
# A median is taken within this distance, of pixels weighted by the sum of their three channels' differences.
_MEDIAN_RADIUS = 3
_LIKENESS = np.exp(-np.arange(3 * 255 + 1) / 15)
# With this much doubt, half of the pixels of Middlebury's scenes are wrong.
_EVEN_DOUBT = 8
# Chance matches cost about 0.85 of the most. A window is taken for such if its mean is above this, and in
# a noisy pair also this much above the usual cost. In real scenes, this share of such pixels is right still.
_CHANCE, _UNUSUAL, _UNMATCHED = 0.78, 0.2, 0.7
# A refined pixel depends on the rows up to this far away.
_REACH = _RADIUS + _MEDIAN_RADIUS + 8


class Maps(NamedTuple):
    """What matching gives, [H, W] each. `lacking` is how many labels the range lacked for a near thing."""

    disparity: np.ndarray
    valid: np.ndarray
    confidence: np.ndarray
    figures: Mapping[str, float] = {}
    lacking: int = 0

    @classmethod
    def stacked(cls, parts: Sequence["Maps"], strips: Sequence[Tile]) -> "Maps":
        """The arrays of overlapping strips of rows, put together."""
        if len(parts) == 1:
            return parts[0]
        kept = ([array[strip.kept] for array in part[:3]] for part, strip in zip(parts, strips, strict=True))
        disparity, valid, trust = map(np.concatenate, zip(*kept, strict=True))
        return cls(disparity, valid, trust)


def refined(
    image: np.ndarray, labels: np.ndarray, mirrored: np.ndarray, vees: np.ndarray, first: int, slack: int
) -> Maps:
    """The left view's maps. The arguments are those of the steps below, and `vees` is from `Matching`."""
    chance = max(_CHANCE, _UNUSUAL + float(np.median(vees[2, ::8, ::8])) / PADDING)

    def refine(strip: Tile) -> Maps:
        rows = strip.outer[0]
        tips, slopes, costs = vees[:, rows]
        apart = disagreement(labels[rows], mirrored[rows], first)
        valid, own = np.abs(apart) <= 1, smoothed(tips, slopes, stride=1)
        filled = fill_from_background(own, valid)
        # Views that nearly agree see a plain surface, and no occlusion.
        np.add(own, np.minimum(apart, 0), out=filled, where=~valid & (np.abs(apart) <= slack))
        filled = with_outlines_of(image[rows], filled)
        # A high cost, a label that was moved, and a blank patch that fits anywhere all speak against a match.
        misfit = costs * (2 / PADDING) + 2 * np.minimum(np.abs(filled - tips), 1)
        misfit[costs < 0] += 10
        # The views agree also where nothing was matched: on a blank patch, and on a thing so small that both
        # gave it the labels around it. That lies in a window whose mean cost is as high as chance makes it.
        unmatched = around(np.logical_or, around(np.add, costs, 2) > 25 * PADDING * chance, 2)
        trust = confidence(filled, valid, misfit)
        np.minimum(trust, _UNMATCHED, out=trust, where=unmatched)
        return Maps(filled + first, valid & (costs >= 0) & ~unmatched, trust)

    strips = tiles(labels.shape, (max(-(-len(labels) // threads.count()), _REACH), labels.shape[1]), _REACH)
    return Maps.stacked(threads.each(refine, strips), strips)


def confidence(disparity: np.ndarray, valid: np.ndarray, misfit: np.ndarray | float) -> np.ndarray:
    """About the chance that a pixel is within 2 of the truth, float32 [H, W].

    Errors lie where the surface bends, where the views disagree, and where the matches fit badly: `misfit`
    is about 1 for a good match.
    """
    bend = np.minimum(np.abs(disparity - around(np.add, disparity, 4) / 81), 4)
    filled = (~valid).astype(np.float32)
    doubt = bend + filled / 4 + around(np.add, bend + 1.5 * filled + misfit, 4) / 81
    return 1 / (1 + (doubt / _EVEN_DOUBT) ** 2)


def disagreement(left: np.ndarray, mirrored: np.ndarray, first: int) -> np.ndarray:
    """float32 [H, W]: by how much the label of each left pixel's match exceeds its own; inf without one.

    The right view's labels are `mirrored`, and label 0 is the disparity `first`.
    """
    _cross_check(left, mirrored, first, out := np.empty(left.shape, np.float32))
    return out


@hot_kernel
def _cross_check(left: np.ndarray, mirrored: np.ndarray, first: int, out: np.ndarray) -> None:
    height, width = left.shape
    for y in range(height):
        for x in range(width):
            match = width - 1 - x + left[y, x] + first
            out[y, x] = mirrored[y, np.uintp(match)] - left[y, x] if 0 <= match < width else np.inf


def fill_from_background(disparity: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """Give each other pixel the smaller disparity of the nearest trusted ones to its left and its right.

    What one camera cannot see lies behind something, so it belongs to the farther surface.
    """
    _fill(filled := disparity.astype(np.float32, order="C"), np.ascontiguousarray(trusted))
    return filled


@hot_kernel
def _fill(values: np.ndarray, trusted: np.ndarray) -> None:
    height, width = values.shape
    for y in range(height):
        start = 0  # Of the hole.
        for x in range(width + 1):
            if x == width or trusted[y, x]:
                if start < x < start + width:
                    before, after = start - 1 if start else x, x if x < width else start - 1
                    farther = min(values[y, before], values[y, after])
                    for hole in range(start, x):
                        values[y, hole] = farther
                start = x + 1


def smoothed(values: np.ndarray, weights: np.ndarray, stride: int) -> np.ndarray:
    """Each pixel's weighted mean over those of 5×5, `stride` apart, that lie on its surface."""
    values, weights = (np.pad(array, _RADIUS * stride) for array in (values, weights))
    return _averaged(values, weights, stride * np.hstack([_WINDOW, _WINDOW]), _SAME_SURFACE, 0)


def flattened(values: np.ndarray, bend: float) -> np.ndarray:
    """Each pixel's mean with the opposite neighbours, within 4, whose middle lies within `bend` of it.

    Unlike `smoothed`, this leaves a slanted plane as it is, also at its edge.
    """
    values, opposite = np.pad(values, 2 * _RADIUS, constant_values=1e6), np.hstack([_WINDOW, _WINDOW[::-1]])
    return _averaged(values, np.ones_like(values), 2 * opposite[: len(opposite) // 2], bend, 0.5)


def _averaged(
    values: np.ndarray, weights: np.ndarray, pairs: np.ndarray, near: float, own: float
) -> np.ndarray:
    """The weighted mean of the middles of `pairs` of neighbours, where those are `near` the pixel's value.

    `pairs` [n, 4] are y, x and y, x from the corner of a window. The images have a margin for it, which the
    result lacks. The pixel itself counts with the weight `own`.
    """
    margin = int(pairs.max()) // 2
    out = np.zeros((len(values) - 2 * margin, values.shape[1] - 2 * margin), np.float32)

    def average(top: int, bottom: int) -> None:
        sums, total = out[top:bottom], np.full_like(out[top:bottom], own)
        _add_middles(values[top:], weights[top:], pairs.astype(np.uintp), np.float32(near), sums, total)
        sums /= total
        sums += values[top + margin : bottom + margin, margin:-margin]

    threads.split(average, len(out), out.size)
    return out


@hot_kernel
def _add_middles(
    values: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    near: np.float32,
    sums: np.ndarray,
    total: np.ndarray,
) -> None:
    margin = np.uintp((values.shape[1] - sums.shape[1]) // 2)
    for y in range(np.uintp(len(sums))):
        for i in range(len(pairs)):
            v, u, v2, u2 = y + pairs[i, 0], pairs[i, 1], y + pairs[i, 2], pairs[i, 3]
            for x in range(np.uintp(sums.shape[1])):
                a, b = values[v, x + u], values[v2, x + u2]
                change = np.float32(0.5) * (a + b) - values[y + margin, x + margin]
                counts = (abs(change) <= near) & (abs(a - b) < np.float32(_STEEPEST))
                weight = weights[v, x + u] * np.float32(counts)
                sums[y, x] += weight * change
                total[y, x] += weight


def with_outlines_of(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Move the pixels near an outline to the surface that most of their neighbours of like colour lie on.

    Supports that straddle an outline widen the nearer surface, and filling leaves streaks. The image is
    uint8 [H, W, 3], and the labels are in fractions.
    """
    _follow_colours(labels, image, _LIKENESS, out := labels.copy(), np.zeros((int(labels.max()) + 2, 2)))
    return out


@hot_kernel
def _follow_colours(
    values: np.ndarray, image: np.ndarray, likeness: np.ndarray, out: np.ndarray, histogram: np.ndarray
) -> None:
    """`histogram` is [labels, 2], for their weights and weighted sums."""
    (height, width), r = values.shape, _MEDIAN_RADIUS
    for y in range(height):
        above, below = values[max(y - _RADIUS, 0)], values[min(y + _RADIUS, height - 1)]
        for x in range(width):
            own, a, b = values[y, x], np.uintp(max(x - _RADIUS, 0)), np.uintp(min(x + _RADIUS, width - 1))
            if max(abs(above[a] - own), abs(above[b] - own), abs(below[a] - own), abs(below[b] - own)) <= 2:
                continue
            low, high, total = len(histogram), 0, 0.0
            for v in range(max(y - r, 0), min(y + r + 1, height)):
                row, colours = values[v], image[v]
                for column in range(max(x - r, 0), min(x + r + 1, width)):
                    u, change = np.uintp(column), 0
                    for channel in range(3):
                        change += abs(np.int64(colours[u, channel]) - image[y, x, channel])
                    weight, label = likeness[np.uintp(change)], int(row[u] + 0.5)
                    histogram[np.uintp(label), 0] += weight
                    histogram[np.uintp(label), 1] += weight * row[u]
                    low, high, total = min(low, label), max(high, label), total + weight
            median, lighter = low, histogram[low, 0]
            while lighter < total / 2:
                median += 1
                lighter += histogram[median, 0]
            if abs(median - own) > 1:
                out[y, x] = histogram[median, 1] / histogram[median, 0]
            for label in range(low, high + 1):
                histogram[label, 0] = histogram[label, 1] = 0
