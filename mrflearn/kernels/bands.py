"""TRW-S in 16 bits on a 4-connected grid, where each pixel keeps a band of consecutive labels.

An edge costs nothing between equal labels, and otherwise one of three amounts: for a jump of 1, of 2, or of
more. None is negative, and the last is the largest.

Nothing overflows as long as cost + 6 · jump ≤ `PADDING`, for the largest of each: a message lies between 0
and the edge's longest jump, a belief holds four of them, and a label that costs `PADDING` never wins.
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
    middle = band + LANES16
    for row in range(bottom - top):
        start = (top + row) * width + lo if step > 0 else (bottom - 1 - row) * width + hi - 1
        for i in range(hi - lo):
            p = start + step * i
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
    for p in range(len(costs)):
        right, own = 2 * (width + p), first[p]
        beside, above = labels[max(p - 1, 0)] - own, labels[max(p - width, 0)] - own
        best, choice = 2**15, 0
        for j in range(0, costs.shape[1], LANES16):
            total = load(costs, p, j) + load(messages, right, j) + load(messages, right + 1, j)
            total = (
                total + _jump_costs(jumps, right - 2, beside - j) + _jump_costs(jumps, 2 * p + 1, above - j)
            )
            low = lowest(total)
            if low < best:
                best, choice = low, j + first_bit(at_most(total, splat(low)))
        labels[p] = own + choice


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
