"""TRW-S on a pyramid of three grids, in 16 bits. Each starts the next one's messages and narrows its labels.

A narrowed grid says nothing of the labels that it left out, so there is no lower bound.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from mrflearn.inference.solution import Solution
from mrflearn.kernels.simd import LANES16, aligned, padded
from mrflearn.runtime import threads
from mrflearn.tasks.stereo import bands as kernels
from mrflearn.tasks.stereo.bands import PADDING, Bands
from mrflearn.tasks.stereo.costs import Matching, match_bands, match_blocks

# With fewer integers than this between the least and the largest cost, rounding would change the answer.
_LEAST_RESOLUTION = 64
# Room for costs that were rounded up.
_SPARE = 128
# A band tries to hold the labels of the blocks up to this far from its own.
_NEARBY = 2
# From this many passes on, wider bands gain more than further passes do.
_MANY_PASSES = 5
# Further passes change next to nothing, and there is no gap to say when to stop.
_MOST_PASSES = 32
# Threads work on tiles of this many rows and columns.
_TILE = (48, 160)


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
) -> Solution:
    """A view's labels, int32 [H, W], and their energy, after `iterations` passes on each grid.

    image: uint8 [H, W, channels].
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
    kernels.weigh_edges(image, tables, edges)
    full = edges[..., None].view(np.int16)
    half = _halved(full, quick)

    blocks, top = _grid(half, lanes), _grid(_halved(half, quick), lanes)
    _by_rows(partial(match_blocks, matching, width, 1 if quick else 2), blocks)
    _by_rows(partial(kernels.halve_costs, blocks), top)
    top, labels = _solved(top, None, passes[0])

    middle = blocks
    if bands[0] < lanes:
        middle = _placed(_grid(half, bands[0]), top, labels)
        _by_rows(partial(kernels.cut_bands, blocks.costs), middle)
    del blocks
    middle, labels = _solved(middle, top, passes[1])
    del top

    fine = _placed(_grid(full, min(bands[1], lanes)), middle, labels)
    first = fine.first.reshape(height, width)
    _by_rows(lambda grid, lo, hi: match_bands(matching, first, grid.costs[lo * width :], lo, hi), fine)
    fine, labels = _solved(fine, middle, passes[2])
    return Solution(labels, kernels.energy(fine, labels.ravel()))


def _halved(jumps: np.ndarray, slants: bool) -> np.ndarray:
    coarse = np.zeros((len(jumps) // 2 + 1, -(-jumps.shape[1] // 2), 2, 4), np.int16)
    kernels.halve_jumps(jumps, coarse)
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


def _by_rows(kernel: Callable[[Bands, int, int], None], bands: Bands) -> None:
    threads.split(partial(kernel, bands), len(bands.costs) // bands.width, bands.costs.size)


def _placed(bands: Bands, coarse: Bands, labels: np.ndarray) -> Bands:
    kernels.place_bands(
        coarse, _nearby(np.minimum, labels), labels.ravel(), _nearby(np.maximum, labels), bands
    )
    return bands


def _nearby(extreme: np.ufunc, labels: np.ndarray) -> np.ndarray:
    """The least or the largest label within `_NEARBY` of each, flattened."""
    (height, width), shifts = labels.shape, range(2 * _NEARBY + 1)
    around = np.pad(labels.astype(np.int16), _NEARBY, "edge")
    columns = reduce(extreme, (around[i : i + height] for i in shifts))
    return reduce(extreme, (columns[:, i : i + width] for i in shifts)).ravel()


def _solved(bands: Bands, coarse: Bands | None, passes: int) -> tuple[Bands, np.ndarray]:
    """A grid with its messages, which start from those of the `coarse` one, and its labels."""
    bands = bands._replace(messages=_unfilled(len(bands.jumps), bands.costs.shape[1]))
    bands.messages[: 2 * bands.width if coarse else None] = 0
    if coarse:
        _by_rows(partial(kernels.inherit_messages, coarse), bands)
    for step in (1, -1) * passes:
        _sweep(bands, step)
    kernels.decide(bands, labels := np.zeros(len(bands.costs), np.int32))
    return bands, labels.reshape(-1, bands.width)


def _sweep(bands: Bands, step: int) -> None:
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
        kernels.sweep(bands, step, *tile, scratch)

    for diagonal in sorted(diagonals)[::step]:
        threads.each(visit, diagonals[diagonal])
