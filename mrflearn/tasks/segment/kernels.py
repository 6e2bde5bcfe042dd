"""The inner loops of segmentation: shortlists, guided upsampling, edge-aware filters and geodesics."""

from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES, load, splat, store


class Taps(NamedTuple):
    """What each row and each column of a grid reads of another. A volume's rows are those of all slices."""

    ys: np.ndarray  # uint32 [rows, taps]: offsets into the flat source.
    y_weights: np.ndarray  # float32 [rows, taps].
    xs: np.ndarray
    x_weights: np.ndarray


@hot_kernel
def shortlist(
    gaps: np.ndarray,
    taps: Taps,
    favoured: np.ndarray,
    bonus: np.ndarray,
    row: np.ndarray,
    classes: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Interpolate `gaps` [source, L], and keep each position's least, in `classes` and `costs` [N, K].

    The `bonus` [N] is taken off the `favoured` class [N]. `costs` come filled with inf, and `row` with 0.
    """
    ys, y_weights, xs, x_weights = taps
    last = costs.shape[1] - 1
    for p in range(len(costs)):
        y, x = np.uint32(p) // np.uint32(len(xs)), np.uint32(p) % np.uint32(len(xs))
        for j in range(ys.shape[1]):
            for k in range(xs.shape[1]):
                q, weight = ys[y, j] + xs[x, k], y_weights[y, j] * x_weights[x, k]
                for label in range(len(row)):
                    row[label] += weight * gaps[q, label]
        row[favoured[p]] -= bonus[p]
        bound = costs[p, last]
        for label in range(len(row)):
            cost, slot, row[label] = row[label], last, 0
            if cost < bound:
                while slot and cost < costs[p, slot - 1]:
                    costs[p, slot], classes[p, slot] = costs[p, slot - 1], classes[p, slot - 1]
                    slot -= 1
                costs[p, slot], classes[p, slot] = cost, label
                bound = costs[p, last]


@hot_kernel
def upsample(
    values: np.ndarray,
    guide: np.ndarray,
    taps: Taps,
    strictness: np.float32,
    places: np.ndarray,
    colours: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Joint bilateral upsampling (Kopf and others, 2007) of four `columns` [n, 4] of `values` [source, any].

    The pixels at the flat `places` [n] have `colours` [n, C], and the source has the `guide` [source, C].
    """
    ys, y_weights, xs, x_weights = taps
    one, half, channels = np.float32(1), strictness / np.float32(2), colours.shape[1] * (strictness > 0)
    for p in range(len(out)):
        y, x = places[p] // np.uint32(len(xs)), places[p] % np.uint32(len(xs))
        first, second, third, fourth = columns[p, 0], columns[p, 1], columns[p, 2], columns[p, 3]
        total = a = b = c = d = np.float32(0)
        for j in range(ys.shape[1]):
            for k in range(xs.shape[1]):
                q, distance = ys[y, j] + xs[x, k], np.float32(0)
                for channel in range(channels):
                    step = colours[p, channel] - guide[q, channel]
                    distance += step * step
                # Unlike exp(−d), this never dies out, so a pixel like none of the cells takes the likest.
                weight = one / (one + half * distance)
                weight *= weight * y_weights[y, j] * x_weights[x, k]
                total += weight
                a, b = a + weight * values[q, first], b + weight * values[q, second]
                c, d = c + weight * values[q, third], d + weight * values[q, fourth]
        out[p, 0], out[p, 1], out[p, 2], out[p, 3] = a / total, b / total, c / total, d / total


@hot_kernel
def filter_rows(
    values: np.ndarray,
    guide: np.ndarray,
    strictness: np.float32,
    starts: np.ndarray,
    spans: np.ndarray,
    lo: int,
    hi: int,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Rows lo to hi of a joint bilateral filter of `values` [N, padded L], with a `guide` [C, N].

    In each row, tap t serves the columns from `spans[t, 0]` to `spans[t, 1]`, and column x reads the cell
    `starts[row, t] + x`. A start of −N stands for a row outside the grid. `weights` is [taps + 1, width].
    """
    width, one, least = weights.shape[1], np.float32(1), np.float32(0.01)
    totals, eighth, cells = weights[len(spans)], strictness / np.float32(8), np.uintp(len(values))
    for row in range(lo, hi):
        for t in range(len(weights)):
            for x in range(width):
                weights[t, x] = 0
        for t in range(len(spans)):
            here, there, first = np.uintp(row * width), np.uintp(starts[row, t]), spans[t, 0]
            end = spans[t, 1] if starts[row, t] > -len(values) else first
            for c in range(len(guide)):
                for x in range(first, end):
                    step = guide[c, here + x] - guide[c, there + x]
                    weights[t, x] += step * step
            for x in range(first, end):
                # (1 − d/8)⁸ stands in for exp(−d), which does not vectorise.
                weight = one - eighth * weights[t, x]
                weight = weight if weight > least else least
                weight *= weight
                weight *= weight
                weights[t, x] = weight * weight
                totals[x] += weight * weight
        for x in range(width):
            for j in range(0, values.shape[1], 2 * LANES):
                j2 = j + LANES if j + LANES < values.shape[1] else j
                a = b = splat(np.float32(0))
                for t in range(len(spans)):
                    # Taps outside the grid have no weight, but must still be inside the array.
                    q, share = starts[row, t] + x, splat(weights[t, x])
                    q = q if np.uintp(q) < cells else 0
                    a, b = a + share * load(values, q, j), b + share * load(values, q, j2)
                store(out, row * width + x, j, a * splat(one / totals[x]))
                store(out, row * width + x, j2, b * splat(one / totals[x]))


@hot_kernel
def sweep(costs: np.ndarray, steps: np.ndarray, sign: int, distances: np.ndarray, seeds: np.ndarray) -> int:
    """One raster pass, forwards if `sign` is 1, that hands on the nearest of the `seeds` [N]. Counts changes.

    Along each axis, the next cell is `steps` [axes] further on, and going there `costs` [axes, N].
    """
    changes = 0
    for i in range(len(seeds)):
        p = i if sign > 0 else len(seeds) - 1 - i
        for axis in range(len(steps) - 1, -1, -1):
            q = p - sign * steps[axis]
            if 0 <= q < len(seeds):
                distance = distances[q] + costs[axis, q if sign > 0 else p]
                if distance < distances[p]:
                    distances[p], seeds[p] = distance, seeds[q]
                    changes += 1
    return changes
