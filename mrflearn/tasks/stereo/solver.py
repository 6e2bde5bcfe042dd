"""TRW-S on a pyramid of three grids, in 16 bits. Each starts the next one's messages and narrows its labels.

A narrowed grid says nothing of the labels that it left out, so there is no lower bound.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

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
    matching: Matching, image: np.ndarray, jumps: np.ndarray, passes: int
) -> tuple[np.ndarray, int]:
    """A view's labels, int32 [H, W], and their energy.

    image: uint8 [H, W, channels].
    jumps: [2, 256, 3], across and down, by the largest change of a channel, in the matching's unit.
    """
    (height, width), lanes = image.shape[:2], padded(matching.labels, LANES16)
    tables = np.pad(np.rint(jumps), ((0, 0), (0, 0), (1, 0))).astype(np.int16).view(np.int64)[..., 0]
    edges = np.zeros((1 + height, width, 2), np.int64)
    kernels.weigh_edges(image, tables, edges)
    full = edges[..., None].view(np.int16)
    half = _halved(full)

    blocks = _grid(half, lanes)
    _by_rows(partial(match_blocks, matching, width, 2), blocks)
    top = _grid(_halved(half), lanes)
    _by_rows(partial(kernels.halve_costs, blocks), top)
    top, labels = _solved(top, None, passes)

    middle = blocks
    if lanes > 64:
        middle = _placed(_grid(half, 64), top, labels)
        _by_rows(partial(kernels.cut_bands, blocks.costs), middle)
    del blocks
    middle, labels = _solved(middle, top, passes)
    del top

    fine = _placed(_grid(full, min(16 if passes < 5 else 32, lanes)), middle, labels)
    first = fine.first.reshape(height, width)
    threads.split(
        lambda lo, hi: match_bands(matching, first, fine.costs[lo * width :], lo, hi), height, fine.costs.size
    )
    fine, labels = _solved(fine, middle, passes)
    return labels, kernels.energy(fine, labels.ravel())


def _halved(jumps: np.ndarray) -> np.ndarray:
    coarse = np.zeros((len(jumps) // 2 + 1, -(-jumps.shape[1] // 2), 2, 4), np.int16)
    kernels.halve_jumps(jumps, coarse)
    return coarse


def _grid(jumps: np.ndarray, band: int) -> Bands:
    """Bands that start at label 0, with costs of 0 and no room yet for messages."""
    costs = aligned((len(jumps) - 1) * jumps.shape[1], band, np.int16)
    return Bands(jumps.shape[1], costs, np.zeros(len(costs), np.int16), jumps.reshape(-1, 4), costs[:0])


def _by_rows(kernel: Callable[[Bands, int, int], None], bands: Bands) -> None:
    threads.split(partial(kernel, bands), len(bands.costs) // bands.width, bands.costs.size)


def _placed(bands: Bands, coarse: Bands, labels: np.ndarray) -> Bands:
    kernels.place_bands(
        coarse, _nearby(np.minimum, labels), labels.ravel(), _nearby(np.maximum, labels), bands
    )
    return bands


def _nearby(extreme: np.ufunc, labels: np.ndarray) -> np.ndarray:
    """The least or the largest label within `_NEARBY` of each, flattened."""
    for _ in labels.shape:
        around = np.pad(labels, ((_NEARBY, _NEARBY), (0, 0)), "edge")
        labels = reduce(extreme, (around[i : i + len(labels)] for i in range(2 * _NEARBY + 1))).T
    return labels.ravel()


def _solved(bands: Bands, coarse: Bands | None, passes: int) -> tuple[Bands, np.ndarray]:
    """A grid with its messages, which start from those of the `coarse` one, and its labels."""
    bands = bands._replace(messages=aligned(len(bands.jumps), bands.costs.shape[1], np.int16))
    if coarse:
        _by_rows(partial(kernels.inherit_messages, coarse), bands)
    for step in (1, -1) * min(passes, _MOST_PASSES):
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
