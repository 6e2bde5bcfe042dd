"""TRW-S in 16 bits on a 4-connected grid, where each pixel keeps a band of consecutive labels.

An edge costs nothing between equal labels, and otherwise one of three amounts: for a jump of 1, of 2, or of
more. None is negative, and the last is the largest.

Nothing overflows as long as cost + 6 · jump ≤ `PADDING`, for the largest of each: a message lies between 0
and the edge's longest jump, a belief holds four of them, and a label that costs `PADDING` never wins.

On a grid of half the size, blocks of 2×2 pixels share a label. Its energies are a quarter of the larger
one's, so that they stay within the same range. A last row or column that has no partner counts twice.
Kernels that take `top` and `bottom` fill those rows.
"""

from typing import Any, NamedTuple

import numpy as np

from mrflearn.kernels.jit import ONE, ZERO, hot_kernel, inline
from mrflearn.kernels.simd import (
    LANES16,
    at_most,
    distance,
    exceeds,
    first_bit,
    following,
    following2,
    lane_numbers,
    load,
    lowest,
    minimum,
    preceding,
    preceding2,
    splat,
    store,
)

PADDING = 2**14 - 1
# The longest jump with a cost of its own.
REACH = 2
# A band leaves about this much room around its own block's label.
_ROOM = 4
# Bands start at multiples of this, so that most neighbours have the same and their messages are quick.
_ALIGNMENT = 4


class Bands(NamedTuple):
    """A grid of N pixels in raster order, W to a row, with bands of B labels.

    costs:    int16 [N, B].
    first:    int16 [N], the label at which each band starts.
    jumps:    int16 [2 · (W + N), 4]. Rows 2 · (W + p) and the next belong to the edges from pixel p to the
              right and downwards, and hold the cost of each distance. Edges that leave the grid cost nothing,
              as do those of the imaginary row above it, which spares the kernels all tests for borders.
    messages: int16 [2 · (W + N), B], for each edge the message that the next sweep reads and then replaces.
              It is laid out on the band of the pixel that receives it.
    """

    width: int
    costs: np.ndarray
    first: np.ndarray
    jumps: np.ndarray
    messages: np.ndarray


@hot_kernel
def sweep(bands: Bands, step: int, top: int, bottom: int, lo: int, hi: int, scratch: np.ndarray) -> None:
    """Visit a rectangle in raster order (`step` 1) or against it (−1), and send the messages ahead.

    `scratch` is [2, 3 · B + 2 · LANES16], and starts full of `PADDING`.
    """
    width, costs, first, jumps, messages = bands
    band, last = costs.shape[1], len(costs) - 1
    middle, corner = band + LANES16, top * width + lo if step > 0 else (bottom - 1) * width + hi - 1
    # Each pixel waits for the one before it. Two rows, a pixel apart, keep the processor busy meanwhile.
    for rows in range(0, bottom - top, 2):
        for turn in range(2 * (hi - lo) + 2):
            row, i = rows + (turn & 1), (turn >> 1) - (turn & 1)
            if row == bottom - top or not 0 <= i < hi - lo:
                continue
            p = corner + step * (row * width + i)
            right = 2 * (width + p)
            down, left, up = right + 1, right - 2, 2 * p + 1
            e, f, e_behind, f_behind = (right, down, left, up) if step > 0 else (left, up, right, down)
            own = first[np.uintp(p)]
            e_shift = first[np.uintp(min(max(p + step, 0), last))] - own
            f_shift = first[np.uintp(min(max(p + step * width, 0), last))] - own
            if band == LANES16 and not (e_shift | f_shift):
                to_e, to_f = _outgoing(bands, p, ZERO, e, f, e_behind, f_behind)
                store(messages, e, 0, _message(to_e, jumps, e))
                store(messages, f, 0, _message(to_f, jumps, f))
                continue
            e_low = f_low = splat(PADDING)
            for j in range(0, band, LANES16):
                to_e, to_f = _outgoing(bands, p, j, e, f, e_behind, f_behind)
                store(scratch, ZERO, middle + j, to_e)
                store(scratch, ONE, middle + j, to_f)
                e_low, f_low = minimum(e_low, to_e), minimum(f_low, to_f)
            _send(scratch, ZERO, e_shift, lowest(e_low), jumps, messages, e)
            _send(scratch, ONE, f_shift, lowest(f_low), jumps, messages, f)


@inline
def _outgoing(bands: Bands, p: int, j: int, e: int, f: int, e_behind: int, f_behind: int) -> tuple[Any, Any]:
    """Half of a pixel's belief for its row and half for its column, less what came in over e and over f."""
    costs, messages = bands.costs, bands.messages
    e_old, f_old = load(messages, e, j), load(messages, f, j)
    belief = load(costs, p, j) + e_old + f_old + load(messages, f_behind, j) + load(messages, e_behind, j)
    half = belief >> splat(1)
    return half - e_old, half - f_old


@inline
def _message(source: Any, jumps: np.ndarray, e: int) -> Any:
    """`_send` for one vector and the same band at both ends. A load across a fresh store would stall."""
    edge, filler = np.uintp(e), splat(PADDING)
    near = minimum(preceding(filler, source), following(source, filler)) + splat(jumps[edge, 1])
    further = minimum(preceding2(filler, source), following2(source, filler)) + splat(jumps[edge, 2])
    return minimum(minimum(source, minimum(near, further)) - splat(lowest(source)), splat(jumps[edge, 3]))


@inline
def _send(
    scratch: np.ndarray, i: int, shift: int, low: int, jumps: np.ndarray, messages: np.ndarray, e: int
) -> None:
    """Turn row i of `scratch`, whose minimum is `low`, into edge e's message to a band `shift` labels on."""
    band, edge = messages.shape[1], np.uintp(e)
    start = band + LANES16 + min(max(shift, -band - REACH), band + REACH)
    one, two, more = splat(jumps[edge, 1]), splat(jumps[edge, 2]), splat(jumps[edge, 3])
    for j in range(0, band, LANES16):
        at = start + j
        near = minimum(load(scratch, i, at - 1), load(scratch, i, at + 1)) + one
        further = minimum(load(scratch, i, at - 2), load(scratch, i, at + 2)) + two
        best = minimum(load(scratch, i, at), minimum(near, further))
        store(messages, e, j, minimum(best - splat(low), more))


@hot_kernel
def decide(bands: Bands, labels: np.ndarray) -> None:
    """After a backward sweep, choose int32 `labels` [N] in raster order, each given those before it."""
    width, costs, first, jumps, messages = bands
    height = len(costs) // width
    for rows in range(0, height, 2):  # Two at a time, as in `sweep`.
        for turn in range(2 * width + 2):
            y, x = rows + (turn & 1), (turn >> 1) - (turn & 1)
            if y == height or not 0 <= x < width:
                continue
            p = y * width + x
            right, own = 2 * (width + p), first[np.uintp(p)]
            beside, above = labels[np.uintp(max(p - 1, 0))] - own, labels[np.uintp(max(p - width, 0))] - own
            best, choice = 2**15, 0
            for j in range(0, costs.shape[1], LANES16):
                total = load(costs, p, j) + load(messages, right, j) + load(messages, right + 1, j)
                total = total + _jump_costs(jumps, right - 2, beside - j)
                total = total + _jump_costs(jumps, 2 * p + 1, above - j)
                low = lowest(total)
                if low < best:
                    best, choice = low, j + first_bit(at_most(total, splat(low)))
            labels[np.uintp(p)] = own + choice


@inline
def _jump_costs(jumps: np.ndarray, e: int, lane: int) -> Any:
    """What edge e costs in each lane, if its other end takes the label of `lane`, which may lie outside."""
    edge, jump = np.uintp(e), distance(lane_numbers(), splat(lane))
    one, two, more = splat(jumps[edge, 1]), splat(jumps[edge, 2]), splat(jumps[edge, 3])
    costs = exceeds(jump, splat(0)) & one
    return costs + (exceeds(jump, splat(1)) & (two - one)) + (exceeds(jump, splat(2)) & (more - two))


@hot_kernel
def energy(bands: Bands, labels: np.ndarray) -> int:
    """The energy of `labels` [N], which lie within the bands."""
    width, costs, first, jumps, _ = bands
    total = 0
    for p in range(len(costs)):
        e, label = np.uintp(2 * (width + p) - 2), labels[p]
        total += costs[p, np.uintp(label - first[p])]
        total += jumps[e, np.uintp(min(abs(label - labels[max(p - 1, 0)]), REACH + 1))]
        total += jumps[2 * p + 1, np.uintp(min(abs(label - labels[max(p - width, 0)]), REACH + 1))]
    return total


@hot_kernel
def weigh_edges(image: np.ndarray, tables: np.ndarray, jumps: np.ndarray) -> None:
    """Fill `jumps` [1 + H, W, 2], each row of four as one int64, from an image, uint8 [H, W, channels].

    `tables` [2, 256] has them for edges across and down, by the largest change of a channel.
    """
    height, width, channels = image.shape
    for y in range(height):
        row, below, out = image[y], image[min(y + 1, height - 1)], jumps[y + 1]
        for x in range(width):
            beside, across, down = np.uintp(min(x + 1, width - 1)), 0, 0
            for c in range(channels):
                own = np.int64(row[x, c])
                across, down = max(across, abs(own - row[beside, c])), max(down, abs(own - below[x, c]))
            out[x, 0] = tables[0, np.uintp(across)] * (x + 1 < width)
            out[x, 1] = tables[1, np.uintp(down)] * (y + 1 < height)


@hot_kernel
def halve_costs(fine: Bands, coarse: Bands, top: int, bottom: int) -> None:
    """Fill the costs of the blocks. Both grids have bands of all labels."""
    width, costs = fine.width, fine.costs
    for y in range(top, bottom):
        upper, lower = 2 * y * width, min((2 * y + 1) * width, len(costs) - width)
        for x in range(coarse.width):
            a, b, block = 2 * x, min(2 * x + 1, width - 1), y * coarse.width + x
            for j in range(0, costs.shape[1], LANES16):
                total = load(costs, upper + a, j) + load(costs, upper + b, j) + splat(2)
                total = total + load(costs, lower + a, j) + load(costs, lower + b, j)
                store(coarse.costs, block, j, total >> splat(2))


@hot_kernel
def halve_jumps(jumps: np.ndarray, coarse: np.ndarray) -> None:
    """Fill the jumps of all blocks from those of the pixels. Both are [1 + rows, columns, 2, 4]."""
    height, width = jumps.shape[0] - 1, jumps.shape[1]
    for y in range(1, len(coarse)):
        upper, lower = 2 * y - 1, min(2 * y, height)
        for x in range(coarse.shape[1]):
            a, b = 2 * x, min(2 * x + 1, width - 1)
            for k in range(1, 4):
                coarse[y, x, 0, k] = (jumps[upper, b, 0, k] + jumps[lower, b, 0, k] + 2) >> 2
                coarse[y, x, 1, k] = (jumps[lower, a, 1, k] + jumps[lower, b, 1, k] + 2) >> 2


@hot_kernel
def place_bands(coarse: Bands, low: np.ndarray, own: np.ndarray, high: np.ndarray, fine: Bands) -> None:
    """Place each pixel's band within its block's, from the blocks' labels and the extremes around them."""
    band, slack = fine.costs.shape[1], coarse.costs.shape[1] - fine.costs.shape[1]
    for y in range(len(fine.first) // fine.width):
        for x in range(fine.width):
            block = np.uintp((y >> 1) * coarse.width + (x >> 1))
            first, least = (low[block] + high[block] + 1 - band) >> 1, coarse.first[block]
            first = min(max(first, own[block] + _ROOM + 1 - band), own[block] - _ROOM)
            first = (first + _ALIGNMENT // 2) & -_ALIGNMENT
            fine.first[np.uintp(y * fine.width + x)] = min(max(first, least), least + slack)


@hot_kernel
def cut_bands(costs: np.ndarray, bands: Bands, top: int, bottom: int) -> None:
    """Copy each band out of the `costs` of all labels."""
    for p in range(top * bands.width, bottom * bands.width):
        for j in range(0, bands.costs.shape[1], LANES16):
            store(bands.costs, p, j, load(costs, p, bands.first[p] + j))


@hot_kernel
def inherit_messages(coarse: Bands, fine: Bands, top: int, bottom: int) -> None:
    """After a backward sweep of the blocks, give each pixel the messages into its block."""
    for y in range(top, bottom):
        for x in range(fine.width):
            p, block = y * fine.width + x, y // 2 * coarse.width + x // 2
            shift = fine.first[np.uintp(p)] - coarse.first[np.uintp(block)]
            for down in range(2):
                e, source = 2 * (fine.width + p) + down, 2 * (coarse.width + block) + down
                most = splat(fine.jumps[np.uintp(e), 3])
                for j in range(0, fine.messages.shape[1], LANES16):
                    message = load(coarse.messages, source, shift + j)
                    store(fine.messages, e, j, minimum(message + message, most))
