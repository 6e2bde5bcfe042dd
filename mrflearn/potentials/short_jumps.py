"""A `Distance` of at most four states on a 4-connected grid, with the weights frozen into 16-bit integers."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from mrflearn.kernels.bands import PADDING, REACH, Bands
from mrflearn.kernels.matching import Matching, match_bands, match_blocks
from mrflearn.kernels.pyramid import cut_bands, halve_costs, halve_jumps
from mrflearn.kernels.simd import LANES16, aligned, padded
from mrflearn.runtime import threads

# A jump of 0, 1, 2 or more.
STATES = REACH + 2
# With fewer integers than this between the least and the largest cost, rounding would change the answer.
_LEAST_RESOLUTION = 64
# Room for costs that were rounded up.
_SPARE = 128


def integer_scale(largest_cost: float, jumps: np.ndarray) -> float | None:
    """The factor that makes an energy fill 16 bits without overflow, or None if the kernels cannot take it.

    Costs run from 0 to `largest_cost`, and `jumps` is [any, STATES].
    """
    if jumps[:, 0].any() or (jumps < 0).any() or (jumps > jumps[:, -1:]).any() or np.isinf(largest_cost):
        return None
    scale = (PADDING - _SPARE) / (largest_cost + 6 * float(jumps.max(initial=0)) or 1)
    return None if 0 < scale * largest_cost < _LEAST_RESOLUTION else scale


def grid_jumps(tables: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The `jumps` of a grid whose edges, across and down, cost the rows `bins` [H, W, 2] of `tables`."""
    # A row as one number is quick to look up.
    rows = np.rint(tables).astype(np.int16, order="C").view(np.int64).ravel()
    jumps = np.zeros((len(bins) + 1, *bins.shape[1:]), np.int64)
    rows.take(bins, out=jumps[1:], mode="clip")
    jumps[:, -1, 0] = jumps[-1, :, 1] = 0
    return jumps[..., None].view(np.int16)


@dataclass(frozen=True)
class ShortJumps(ABC):
    """The whole energy of a grid, times `scale`. A subclass says what the labels cost.

    jumps: int16 [1 + H, W, 2, STATES], as `Bands` describes them.
    """

    jumps: np.ndarray
    labels: int
    scale: float

    @abstractmethod
    def fill(self, bands: Bands, top: int, bottom: int) -> None:
        """Fill some rows with the costs of their bands. A label beyond the last costs `PADDING`."""

    @abstractmethod
    def fill_blocks(self, blocks: Bands, top: int, bottom: int) -> None:
        """Fill some rows of zeros with the mean costs of blocks of 2×2 pixels, for all labels."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.jumps) - 1, self.jumps.shape[1]

    def bands(self, band: int) -> Bands:
        """Bands that start at label 0, with costs of 0 and no room for messages."""
        costs, jumps = aligned(math.prod(self.shape), band, np.int16), self.jumps.reshape(-1, STATES)
        return Bands(self.shape[1], costs, np.zeros(len(costs), np.int16), jumps, costs[:0])

    def whole(self) -> Bands:
        """Bands of all labels, with their costs."""
        self.fill_all(bands := self.bands(padded(self.labels, LANES16)))
        return bands

    def fill_all(self, bands: Bands) -> None:
        threads.split(partial(self.fill, bands), self.shape[0], bands.costs.size)

    def halved(self) -> "StoredCosts":
        """The energy of the labellings that are constant on blocks of 2×2 pixels."""
        height, width = (-(-size // 2) for size in self.shape)
        jumps = np.zeros((height + 1, width, 2, STATES), np.int16)
        halve_jumps(self.jumps, jumps)
        coarse = StoredCosts(
            jumps,
            self.labels,
            self.scale / 4,
            aligned(height * width, padded(self.labels, LANES16), np.int16),
        )
        threads.split(partial(self.fill_blocks, coarse.whole()), height, 4 * coarse.costs.size)
        return coarse


@dataclass(frozen=True)
class StoredCosts(ShortJumps):
    """`costs` is int16 [H · W, padded labels]."""

    costs: np.ndarray

    def fill(self, bands: Bands, top: int, bottom: int) -> None:
        cut_bands(self.costs, bands, top, bottom)

    def fill_blocks(self, blocks: Bands, top: int, bottom: int) -> None:
        halve_costs(self.whole(), blocks, top, bottom)

    def whole(self) -> Bands:
        return self.bands(0)._replace(costs=self.costs)


@dataclass(frozen=True)
class MatchingCosts(ShortJumps):
    """The costs of a stereo pair, computed when they are needed."""

    matching: Matching

    def fill(self, bands: Bands, top: int, bottom: int) -> None:
        match_bands(self.matching, bands, top, bottom)

    def fill_blocks(self, blocks: Bands, top: int, bottom: int) -> None:
        match_blocks(self.matching, blocks, top, bottom)
