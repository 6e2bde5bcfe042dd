"""Windows of one size side by side, as the nodes of one graph. The whole image is one such window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrflearn.tasks.base import Region
from mrflearn.tasks.grid import Grid


@dataclass(frozen=True)
class Patches:
    nodes: np.ndarray  # [windows, *shape]: each node's number in the whole grid
    is_whole: bool = False

    @classmethod
    def of(cls, cells: tuple[int, ...], windows: Sequence[Region] | None = None) -> "Patches":
        numbers = np.arange(math.prod(cells), dtype=np.int32).reshape(cells)
        return cls(numbers[None], True) if windows is None else cls(np.stack([numbers[at] for at in windows]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nodes.shape[1:]

    @cached_property
    def starts(self) -> np.ndarray:
        """The first node of each window."""
        return np.arange(0, self.nodes.size, math.prod(self.shape), dtype=np.int32)

    def take(self, values: np.ndarray) -> np.ndarray:
        """[nodes, K] from [*cells, K] or [cells, K]."""
        rows = values.reshape(-1, values.shape[-1])
        return rows if self.is_whole else rows[self.nodes.ravel()]

    def edges(self, grid: Grid) -> np.ndarray:
        """[E, 2]: those of a window's `grid`, for one window after another."""
        return (grid.edges() + self.starts[:, None, None]).reshape(-1, 2)
