"""TRW-S on a pyramid of grids, in 16 bits. Each level starts the next one's duals and narrows its labels.

A narrowed grid says nothing of the labels that it left out, so there is no lower bound.
"""

from functools import partial, reduce

import numpy as np

from mrflearn.inference.driver import Progress, Schedule
from mrflearn.inference.incumbent import Incumbent
from mrflearn.inference.options import InferOptions
from mrflearn.kernels.bands import PADDING, Bands, decide, energy, sweep
from mrflearn.kernels.pyramid import inherit_messages, place_bands
from mrflearn.kernels.simd import LANES16, aligned
from mrflearn.potentials.short_jumps import ShortJumps
from mrflearn.runtime import threads
from mrflearn.runtime.progress import within_step

# How many labels a node keeps on the full grid and on the next levels. One more level keeps them all.
_BANDS, _WIDE_BANDS = (16, 64), (32, 64)
# From this many passes on, wider bands gain more than further passes do.
_PASSES_FOR_WIDE = 5
# In blocks.
_NEARBY = 2
# Further passes change next to nothing, and there is no gap to say when to stop.
_MOST_PASSES = 32
# Threads work on tiles of this many rows and columns.
_TILE = (48, 160)


class CoarseToFine(Schedule):
    """Makes `options.iterations` passes on each level. These decide the `bands`, unless given."""

    def __init__(self, grid: ShortJumps, bands: tuple[int, ...] | None = None) -> None:
        self._grid, self._bands = grid, bands

    def start(self, options: InferOptions) -> Progress:
        widths = self._bands or (_BANDS if options.iterations < _PASSES_FOR_WIDE else _WIDE_BANDS)
        bands, labels = _solve(self._grid, widths, min(options.iterations, _MOST_PASSES))
        return Progress(Incumbent(lambda x: energy(bands, x) / self._grid.scale, labels), -np.inf, options)


def _solve(grid: ShortJumps, widths: tuple[int, ...], passes: int) -> tuple[Bands, np.ndarray]:
    """The messages and labels of a grid, with bands of `widths[0]` labels and then of all."""
    height, width = grid.shape
    if widths:
        bands = _refined(grid, widths[0], *_solve(grid.halved(), widths[1:], passes))
    else:
        bands = grid.whole()
        bands = bands._replace(messages=aligned(len(bands.jumps), bands.costs.shape[1], np.int16))
    for done in range(passes):
        within_step(f"{height}×{width} nodes, pass {done + 1}")
        _sweep(bands, 1)
        _sweep(bands, -1)
    labels = np.zeros(height * width, np.int32)
    decide(bands, labels)
    return bands, labels


def _refined(grid: ShortJumps, band: int, coarse: Bands, labels: np.ndarray) -> Bands:
    """Bands around the `labels` of the blocks, which try to hold those of the blocks nearby too."""
    if band >= grid.labels:
        bands = grid.whole()
    else:
        bands, blocks = grid.bands(band), labels.reshape(-1, coarse.width)
        place_bands(coarse, _nearby(np.minimum, blocks), labels, _nearby(np.maximum, blocks), bands)
        grid.fill_all(bands)
    bands = bands._replace(messages=aligned(len(bands.jumps), bands.costs.shape[1], np.int16))
    threads.split(partial(inherit_messages, coarse, bands), grid.shape[0], bands.costs.size)
    return bands


def _nearby(extreme: np.ufunc, labels: np.ndarray) -> np.ndarray:
    """The least or the largest label within `_NEARBY` of each, flattened."""
    for _ in labels.shape:
        padded = np.pad(labels, ((_NEARBY, _NEARBY), (0, 0)), "edge")
        labels = reduce(extreme, (padded[i : i + len(labels)] for i in range(2 * _NEARBY + 1))).T
    return labels.ravel()


def _sweep(bands: Bands, step: int) -> None:
    """A tile needs only those beside it that come before, so a diagonal of tiles can be swept at once.

    Every message is what the plain raster order would give, however many threads there are.
    """
    height, width = len(bands.costs) // bands.width, bands.width
    rows, columns = _TILE if threads.count() > 1 else (height, width)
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
