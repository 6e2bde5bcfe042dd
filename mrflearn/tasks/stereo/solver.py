"""TRW-S in 16 bits on a pyramid of three grids, where each pixel keeps a band of consecutive labels.

Each grid starts the next one's messages and narrows its labels. A narrowed grid says nothing of the labels
that it left out, so there is no lower bound.

An edge costs nothing between equal labels, and otherwise one of three amounts: for a jump of 1, of 2, or of
more. None is negative, and the last is the largest.

Nothing overflows as long as cost + 6 · jump ≤ `PADDING`, for the largest of each: a message lies between 0
and the edge's longest jump, a belief holds four of them, and a label that costs `PADDING` never wins.

On a grid of half the size, blocks of 2×2 pixels share a label. Its energies are a quarter of the larger
one's, so that they stay within the same range. A last row or column that has no partner counts twice.
Kernels that take `top` and `bottom` fill those rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import (
    LANES16,
    aligned,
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
    padded,
    preceding,
    preceding2,
    splat,
    store,
)
from mrflearn.runtime import threads
from mrflearn.tasks.stereo.costs import PADDING, Matching, around, match_bands, match_blocks

# The longest jump with a cost of its own.
_REACH = 2
# With fewer integers than this between the least and the largest cost, rounding would change the answer.
_LEAST_RESOLUTION = 64
# Room for costs that were rounded up.
_SPARE = 128
# A band tries to hold the labels of the blocks up to this far from its own.
_NEARBY = 2
# A band leaves about this much room around its own block's label.
_ROOM = 4
# Bands start at multiples of this, so that most neighbours have the same and their messages are quick.
_ALIGNMENT = 4
# From this many passes on, wider bands gain more than further passes do.
_MANY_PASSES = 5
# Further passes change next to nothing, and there is no gap to say when to stop.
_MOST_PASSES = 32
# Threads work on tiles of this many rows and columns.
_TILE = (48, 160)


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


def integer_scale(largest_cost: float, jumps: np.ndarray) -> float | None:
    """The factor that makes an energy fill 16 bits without overflow, or None if the kernels cannot take it.

    Costs run from 0 to `largest_cost`, and `jumps` [..., 3] are those of 1, of 2 and of more.
    """
    if (jumps < 0).any() or (jumps > jumps[..., -1:]).any() or np.isinf(largest_cost):
        return None
    scale = (PADDING - _SPARE) / (largest_cost + 6 * float(jumps.max(initial=0)) or 1)
    return None if 0 < scale * largest_cost < _LEAST_RESOLUTION else scale


def coarse_to_fine(
    matching: Matching, image: np.ndarray, jumps: np.ndarray, iterations: int, quick: bool
) -> tuple[np.ndarray, int]:
    """A view's labels, int32 [H, W], and their energy, after `iterations` passes on each grid.

    image: uint8 [H, W, 3].
    jumps: [2, 256, 3], across and down, by the largest change of a channel, in the matching's unit.
    quick: whether, with few passes, each finer grid gets one less, and a block's costs come from half of
           its pixels.
    """
    (height, width), lanes = image.shape[:2], padded(matching.labels, LANES16)
    quick = quick and iterations < _MANY_PASSES
    passes = [min(max(iterations - quick * level, 1), _MOST_PASSES) for level in range(3)]
    # The labels that a node keeps on the middle and on the full grid. The coarse one keeps them all.
    bands = 48 if quick else 64, 16 if iterations < _MANY_PASSES else 32
    tables = np.pad(np.rint(jumps), ((0, 0), (0, 0), (1, 0))).astype(np.int16).view(np.int64)[..., 0]
    edges = np.zeros((1 + height, width, 2), np.int64)
    _weigh_edges(image, tables, edges[1:])
    full = edges[..., None].view(np.int16)
    half = _halved(full, quick)

    blocks, top = _grid(half, lanes), _grid(_halved(half, quick), lanes)
    _by_rows(partial(match_blocks, matching, 1 if quick else 2, blocks.costs), blocks)
    _by_rows(partial(_halve_costs, blocks.costs, blocks.width, top.costs), top)
    top, labels, _ = _solved(top, None, passes[0])

    middle = blocks
    if bands[0] < lanes:
        middle = _placed(_grid(half, bands[0]), top, labels)
        cut = partial(_cut_bands, blocks.costs, middle.first, middle.costs)
        threads.split(cut, len(middle.first), middle.costs.size)
        del cut
    del blocks
    middle, labels, _ = _solved(middle, top, passes[1])
    del top

    fine = _placed(_grid(full, min(bands[1], lanes)), middle, labels)
    first, costs = fine.first, fine.costs
    _by_rows(lambda lo, hi: match_bands(matching, first[lo * width :], costs[lo * width :], lo, hi), fine)
    return _solved(fine, middle, passes[2])[1:]


def _halved(jumps: np.ndarray, slants: bool) -> np.ndarray:
    coarse = np.zeros((len(jumps) // 2 + 1, -(-jumps.shape[1] // 2), 2, 4), np.int16)
    _halve_jumps(jumps, coarse)
    if slants:  # The finer grid can make a jump of 2 in two steps.
        np.minimum(coarse[..., 2], 2 * coarse[..., 1], out=coarse[..., 2])
    return coarse


def _grid(jumps: np.ndarray, band: int) -> Bands:
    """Bands that start at label 0, with room for costs but not yet for messages."""
    costs = _unfilled((len(jumps) - 1) * jumps.shape[1], band)
    return Bands(jumps.shape[1], costs, np.zeros(len(costs), np.int16), jumps.reshape(-1, 4), costs[:0])


def _unfilled(rows: int, band: int) -> np.ndarray:
    """Like `aligned`. Clearing these arrays would take as long as a sweep."""
    raw = np.empty(rows * band + 32, np.int16)
    return raw[-raw.ctypes.data % 64 // 2 :][: rows * band].reshape(rows, band)


def _by_rows(kernel: Callable[[int, int], None], bands: Bands) -> None:
    threads.split(kernel, len(bands.costs) // bands.width, bands.costs.size)


def _placed(bands: Bands, coarse: Bands, labels: np.ndarray) -> Bands:
    """With each pixel's band within its block's, around the block's label and if possible those nearby."""
    own, least, band = labels.astype(np.int16), coarse.first.reshape(labels.shape), bands.costs.shape[1]
    first = (around(np.minimum, own, _NEARBY) + around(np.maximum, own, _NEARBY) + 1 - band) >> 1
    first = first.clip(own + _ROOM + 1 - band, own - _ROOM)
    first = ((first + _ALIGNMENT // 2) & -_ALIGNMENT).clip(least, least + coarse.costs.shape[1] - band)
    pixels = np.stack([first, first], axis=2).reshape(len(first), -1)[:, : bands.width].repeat(2, axis=0)
    return bands._replace(first=pixels.ravel()[: len(bands.first)])


def _solved(bands: Bands, coarse: Bands | None, passes: int) -> tuple[Bands, np.ndarray, int]:
    """A grid with its messages, which start from those of the `coarse` one; its labels; and their energy."""
    bands = bands._replace(messages=_unfilled(len(bands.jumps), bands.costs.shape[1]))
    bands.messages[: 2 * bands.width if coarse else None] = 0
    if coarse:
        _by_rows(partial(_inherit_messages, coarse, bands), bands)
    for step in (1, -1) * passes:
        _sweep_tiles(bands, step)
    energy = _decide(bands, labels := np.zeros(len(bands.costs), np.int32))
    return bands, labels.reshape(-1, bands.width), energy


def _sweep_tiles(bands: Bands, step: int) -> None:
    """A tile needs only those beside it that come before, so a diagonal of tiles can be swept at once.

    Every message is what the plain raster order would give, however many threads there are.
    """
    height, width = len(bands.costs) // bands.width, bands.width
    rows, columns = _TILE if threads.count() > 2 else (height, width)  # Two have a view each.
    diagonals: dict[int, list[tuple[int, int, int, int]]] = {}
    for y in range(0, height, rows):
        for x in range(0, width, columns):
            tile = (y, min(y + rows, height), x, min(x + columns, width))
            diagonals.setdefault(y // rows + x // columns, []).append(tile)

    def visit(tile: tuple[int, int, int, int]) -> None:
        scratch = aligned(2, 3 * bands.costs.shape[1] + 2 * LANES16, np.int16)
        scratch[:] = PADDING
        sweep(bands, step, *tile, scratch)

    for diagonal in sorted(diagonals)[::step]:
        threads.each(visit, diagonals[diagonal])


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
                to_e, to_f = _outgoing(bands, p, 0, e, f, e_behind, f_behind)
                store(messages, e, 0, _message(to_e, jumps, e))
                store(messages, f, 0, _message(to_f, jumps, f))
                continue
            e_low = f_low = splat(PADDING)
            for j in range(0, band, LANES16):
                to_e, to_f = _outgoing(bands, p, j, e, f, e_behind, f_behind)
                store(scratch, 0, middle + j, to_e)
                store(scratch, 1, middle + j, to_f)
                e_low, f_low = minimum(e_low, to_e), minimum(f_low, to_f)
            _send(scratch, 0, e_shift, lowest(e_low), jumps, messages, e)
            _send(scratch, 1, f_shift, lowest(f_low), jumps, messages, f)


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
    start = band + LANES16 + min(max(shift, -band - _REACH), band + _REACH)
    one, two, more = splat(jumps[edge, 1]), splat(jumps[edge, 2]), splat(jumps[edge, 3])
    for j in range(0, band, LANES16):
        at = start + j
        near = minimum(load(scratch, i, at - 1), load(scratch, i, at + 1)) + one
        further = minimum(load(scratch, i, at - 2), load(scratch, i, at + 2)) + two
        best = minimum(load(scratch, i, at), minimum(near, further))
        store(messages, e, j, minimum(best - splat(low), more))


@hot_kernel
def _decide(bands: Bands, labels: np.ndarray) -> int:
    """After a backward sweep, choose int32 `labels` [N] in raster order, each given those before it.

    Returns their energy.
    """
    width, costs, first, jumps, messages = bands
    height, energy = len(costs) // width, 0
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
            e, lane = np.uintp(right), np.uintp(choice)
            energy += best - messages[e, lane] - messages[e + np.uintp(1), lane]
    return energy


@inline
def _jump_costs(jumps: np.ndarray, e: int, lane: int) -> Any:
    """What edge e costs in each lane, if its other end takes the label of `lane`, which may lie outside."""
    edge, jump = np.uintp(e), distance(lane_numbers(), splat(lane))
    one, two, more = splat(jumps[edge, 1]), splat(jumps[edge, 2]), splat(jumps[edge, 3])
    costs = exceeds(jump, splat(0)) & one
    return costs + (exceeds(jump, splat(1)) & (two - one)) + (exceeds(jump, splat(2)) & (more - two))


@hot_kernel
def _weigh_edges(image: np.ndarray, tables: np.ndarray, jumps: np.ndarray) -> None:
    """Fill `jumps` [H, W, 2], each row of four as one int64, from an image, uint8 [H, W, 3].

    `tables` [2, 256] has them for edges across and down, by the largest change of a channel.
    """
    height, width = np.uintp(image.shape[0]), np.uintp(image.shape[1])
    for y in range(height):
        for x in range(width):
            lower, further = np.uintp(y + 1 < height), np.uintp(x + 1 < width)
            across = down = 0
            for c in range(3):
                own = np.int64(image[y, x, c])
                across = max(across, abs(own - image[y, x + further, c]))
                down = max(down, abs(own - image[y + lower, x, c]))
            jumps[y, x, 0] = tables[0, np.uintp(across)] if further else 0
            jumps[y, x, 1] = tables[1, np.uintp(down)] if lower else 0


@hot_kernel
def _halve_costs(costs: np.ndarray, width: int, coarse: np.ndarray, top: int, bottom: int) -> None:
    """Fill the costs of the blocks from those of the pixels. Both are of all labels."""
    blocks = (width + 1) // 2
    for y in range(top, bottom):
        upper, lower = 2 * y * width, min((2 * y + 1) * width, len(costs) - width)
        for x in range(blocks):
            a, b, block = 2 * x, min(2 * x + 1, width - 1), y * blocks + x
            for j in range(0, costs.shape[1], LANES16):
                total = load(costs, upper + a, j) + load(costs, upper + b, j) + splat(2)
                total = total + load(costs, lower + a, j) + load(costs, lower + b, j)
                store(coarse, block, j, total >> splat(2))


@hot_kernel
def _halve_jumps(jumps: np.ndarray, coarse: np.ndarray) -> None:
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
def _cut_bands(costs: np.ndarray, first: np.ndarray, bands: np.ndarray, lo: int, hi: int) -> None:
    """Copy the costs of the bands of pixels `lo` to `hi` out of those of all labels."""
    for p in range(lo, hi):
        for j in range(0, bands.shape[1], LANES16):
            store(bands, p, j, load(costs, p, first[p] + j))


@hot_kernel
def _inherit_messages(coarse: Bands, fine: Bands, top: int, bottom: int) -> None:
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
