"""From the two views' labels to a map: fractions of a pixel, filled holes, outlines, and confidence."""

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.runtime import threads
from mrflearn.tasks.stereo.costs import box_sums

# Neighbours count as one surface up to this difference.
_SAME_SURFACE = np.float32(1.5)
# And opposite ones as one plane up to this.
_STEEPEST = np.float32(5)
_RADIUS = 2
# A median is taken within this distance, of pixels weighted by the sum of their three channels' differences.
_MEDIAN_RADIUS = 3
_LIKENESS = np.exp(-np.arange(3 * 255 + 1) / 15)
# With this much doubt, half of the pixels of Middlebury's scenes are wrong.
_EVEN_DOUBT = 8
# A confidence depends on the pixels up to this far away.
CONFIDENCE_REACH = 8


def confidence(disparity: np.ndarray, valid: np.ndarray, misfit: np.ndarray | float) -> np.ndarray:
    """About the chance that a pixel is within 2 of the truth, float32 [H, W].

    Errors lie where the surface bends, where the views disagree, and where the matches fit badly: `misfit`
    is about 1 for a good match.
    """

    def nearby(values: np.ndarray) -> np.ndarray:
        return box_sums(np.pad(values, 4, "edge"), 9) / 81

    bend, filled = np.minimum(np.abs(disparity - nearby(disparity)), 4), (~valid).astype(np.float32)
    doubt = bend + filled / 4 + nearby(bend + 1.5 * filled + misfit)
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
                    values[y, start:x] = min(values[y, before], values[y, after])
                start = x + 1


def smoothed(values: np.ndarray, weights: np.ndarray, stride: int) -> np.ndarray:
    """Each pixel's weighted mean over those of 5×5, `stride` apart, that lie on its surface."""
    out, (values, weights) = np.empty_like(values), (np.pad(a, _RADIUS * stride) for a in (values, weights))
    threads.split(
        lambda lo, hi: _smooth(values[lo:], weights[lo:], stride, out[lo:hi], np.empty_like(out[0])),
        len(out),
        out.size,
    )
    return out


@hot_kernel
def _smooth(values: np.ndarray, weights: np.ndarray, stride: int, out: np.ndarray, total: np.ndarray) -> None:
    """`values` and `weights` have a margin around `out`. `total` is scratch for a row."""
    margin = _RADIUS * stride
    for y in range(len(out)):
        own, sums = values[y + margin, margin:], out[y]
        sums[:], total[:] = 0, 0
        for v in range(y, y + 2 * margin + 1, stride):
            for u in range(0, 2 * margin + 1, stride):
                others, theirs = values[v, u:], weights[v, u:]
                for x in range(len(sums)):
                    change = others[x] - own[x]
                    weight = theirs[x] * np.float32(abs(change) <= _SAME_SURFACE)
                    sums[x] += weight * change
                    total[x] += weight
        for x in range(len(sums)):
            sums[x] = own[x] + sums[x] / total[x]


def flattened(values: np.ndarray, bend: float) -> np.ndarray:
    """Each pixel's mean with the opposite neighbours, within 4, whose middle lies within `bend` of it.

    Unlike `smoothed`, this leaves a slanted plane as it is, also at its edge.
    """
    out, around = np.empty_like(values), np.pad(values, 2 * _RADIUS, constant_values=1e6)
    threads.split(
        lambda lo, hi: _flatten(around[lo:], np.float32(bend), out[lo:hi], np.empty_like(out[0])),
        len(out),
        out.size,
    )
    return out


@hot_kernel
def _flatten(values: np.ndarray, bend: np.float32, out: np.ndarray, total: np.ndarray) -> None:
    margin, half = 2 * _RADIUS, np.float32(0.5)
    for y in range(len(out)):
        own, sums = values[y + margin, margin:], out[y]
        sums[:], total[:] = 0, half
        for i in range(12):  # Half of 5×5.
            v, u = 2 * (i // 5), 2 * (i % 5)
            first, second = values[y + v, u:], values[y + 2 * margin - v, 2 * margin - u :]
            for x in range(len(sums)):
                change = half * (first[x] + second[x]) - own[x]
                weight = np.float32((abs(change) <= bend) & (abs(first[x] - second[x]) < _STEEPEST))
                sums[x] += weight * change
                total[x] += weight
        for x in range(len(sums)):
            sums[x] = own[x] + sums[x] / total[x]


def with_outlines_of(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Move the pixels near an outline to the surface that most of their neighbours of like colour lie on.

    Supports that straddle an outline widen the nearer surface, and filling leaves streaks. The image is
    uint8 [H, W, channels], and the labels are in fractions.
    """
    out, bins = labels.copy(), int(labels.max()) + 2
    colours = np.ascontiguousarray(np.broadcast_to(image, (*labels.shape, 3)))
    threads.split(
        lambda lo, hi: _follow_colours(labels, colours, out, np.zeros((bins, 2)), lo, hi), len(out), out.size
    )
    return out


@hot_kernel
def _follow_colours(
    values: np.ndarray, image: np.ndarray, out: np.ndarray, histogram: np.ndarray, top: int, bottom: int
) -> None:
    """`histogram` is [labels, 2], for their weights and weighted sums."""
    (height, width), r = values.shape, _MEDIAN_RADIUS
    for y in range(top, bottom):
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
                    weight, label = _LIKENESS[np.uintp(change)], int(row[u] + 0.5)
                    histogram[np.uintp(label), 0] += weight
                    histogram[np.uintp(label), 1] += weight * row[u]
                    low, high, total = min(low, label), max(high, label), total + weight
            median, lighter = low, histogram[low, 0]
            while lighter < total / 2:
                median += 1
                lighter += histogram[median, 0]
            if abs(median - own) > 1:
                out[y, x] = histogram[median, 1] / histogram[median, 0]
            histogram[low : high + 1] = 0
