"""The inner loops of segmentation: shortlists, edge-aware filters, guided upsampling and geodesics.

Grids have three axes here, and an image is one slice. `Taps` say how one grid reads from another.
"""

from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES, load, splat, store


class Taps(NamedTuple):
    """For each position along each axis, what it reads: offsets into the flat source, and their weights."""

    offsets: tuple[np.ndarray, ...]  # Three of uint32 [positions, taps].
    weights: tuple[np.ndarray, ...]  # Three of float32 [positions, taps].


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

    The `bonus` [N] is taken off the `favoured` class [N]. `costs` come filled with inf, and `row` is scratch.
    """
    (zs, ys, xs), (z_weights, y_weights, x_weights) = taps
    last, p = costs.shape[1] - 1, 0
    for z in range(len(zs)):
        for y in range(len(ys)):
            for x in range(len(xs)):
                for label in range(len(row)):
                    row[label] = 0
                for i in range(zs.shape[1]):
                    for j in range(ys.shape[1]):
                        for k in range(xs.shape[1]):
                            q = zs[z, i] + ys[y, j] + xs[x, k]
                            weight = z_weights[z, i] * y_weights[y, j] * x_weights[x, k]
                            for label in range(len(row)):
                                row[label] += weight * gaps[q, label]
                row[favoured[p]] -= bonus[p]
                bound = costs[p, last]
                for label in range(len(row)):
                    cost, slot = row[label], last
                    if cost < bound:
                        while slot and cost < costs[p, slot - 1]:
                            costs[p, slot], classes[p, slot] = costs[p, slot - 1], classes[p, slot - 1]
                            slot -= 1
                        costs[p, slot], classes[p, slot] = cost, label
                        bound = costs[p, last]
                p += 1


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

    The pixels at `places` [3, n] have `colours` [n, C], and the source has those of the `guide` [source, C].
    """
    (zs, ys, xs), (z_weights, y_weights, x_weights) = taps
    one, half, channels = np.float32(1), strictness / np.float32(2), colours.shape[1] * (strictness > 0)
    for p in range(len(out)):
        z, y, x = places[0, p], places[1, p], places[2, p]
        first, second, third, fourth = columns[p, 0], columns[p, 1], columns[p, 2], columns[p, 3]
        total = a = b = c = d = np.float32(0)
        for i in range(zs.shape[1]):
            for j in range(ys.shape[1]):
                for k in range(xs.shape[1]):
                    q, distance = zs[z, i] + ys[y, j] + xs[x, k], np.float32(0)
                    for channel in range(channels):
                        step = colours[p, channel] - guide[q, channel]
                        distance += step * step
                    # Unlike exp(−d), this never dies out, so a pixel like none of the cells takes the likest.
                    weight = one / (one + half * distance)
                    weight *= weight * z_weights[z, i] * y_weights[y, j] * x_weights[x, k]
                    total += weight
                    a, b = a + weight * values[q, first], b + weight * values[q, second]
                    c, d = c + weight * values[q, third], d + weight * values[q, fourth]
        out[p, 0], out[p, 1], out[p, 2], out[p, 3] = a / total, b / total, c / total, d / total


@hot_kernel
def filter_rows(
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
    """Rows lo to hi of a joint bilateral filter of `values` [N, padded L], with a `guide` [C, N]."""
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


@hot_kernel
def sweep(
    guide: np.ndarray,
    shape: np.ndarray,
    lengths: np.ndarray,
    sign: int,
    distances: np.ndarray,
    seeds: np.ndarray,
) -> int:
    """One raster pass, forwards if `sign` is 1, that hands on the nearest of the `seeds` [N]. Counts changes.

    A step costs its axis's `lengths` [3], and whatever its squared change in the `guide` [N, C] is above 1.
    """
    changes = 0
    for i in range(len(seeds)):
        p, step = i if sign > 0 else len(seeds) - 1 - i, 1
        for axis in range(2, -1, -1):
            q = p - sign * step
            if 0 <= p // step % shape[axis] - sign < shape[axis] and distances[q] < distances[p]:
                change = np.float32(0)
                for channel in range(guide.shape[1]):
                    change += (guide[p, channel] - guide[q, channel]) * (
                        guide[p, channel] - guide[q, channel]
                    )
                distance = np.float32(distances[q] + lengths[axis] + max(change - 1, 0))
                if distance < distances[p]:
                    distances[p], seeds[p] = distance, seeds[q]
                    changes += 1
            step *= shape[axis]
    return changes
