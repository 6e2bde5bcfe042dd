"""Grids of two or three dimensions, and the tasks that live on them."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mrflearn.graph import edge_ends
from mrflearn.learning.losses import Example
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Data, Options, Region, Size, Stats, Task

# For each dimension and number of neighbours, along how many axes a neighbour may be displaced.
_NEIGHBOURHOODS = {2: {4: 1, 8: 2}, 3: {6: 1, 18: 2, 26: 3}}


@dataclass(frozen=True)
class Grid:
    """Nodes in C order. Edges come a direction at a time, and within one in the order of their first nodes.

    neighbours: 4 or 8 for an image, and 6, 18 or 26 for a volume. Default: the fewest.
    spacing:    the distance between nodes along each axis. Default: equal.
    stride:     how many nodes apart the ends of an edge are.
    """

    shape: tuple[int, ...]
    neighbours: int | None = None
    spacing: tuple[float, ...] | None = None
    stride: int = 1

    @cached_property
    def offsets(self) -> np.ndarray:
        """The step of each direction, [D, axes]: those along the axes first, from the last axis back."""
        choices = _NEIGHBOURHOODS[len(self.shape)]
        if self.neighbours not in (None, *choices):
            raise InputError(
                f"model.neighbours is {self.neighbours}, but a sample of {len(self.shape)} dimensions has "
                f"{' or '.join(map(str, choices))}. Set one of those."
            )
        most, zero = choices.get(self.neighbours or 0, 1), (0,) * len(self.shape)
        steps = [step for step in itertools.product((0, 1, -1), repeat=len(zero)) if step > zero]
        return np.array(sorted((s for s in steps if np.count_nonzero(s) <= most), key=np.count_nonzero))

    @property
    def lengths(self) -> np.ndarray:
        """The length of each direction's step, [D], where the finest spacing is 1."""
        spacing = np.array(self.spacing or [1.0])
        return np.linalg.norm(self.offsets * spacing / spacing.min(), axis=1)

    @property
    def counts(self) -> np.ndarray:
        """The number of edges in each direction, [D]."""
        return np.maximum(self.shape - self.stride * np.abs(self.offsets), 0).prod(axis=1)

    def ends(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values [*shape, ...] at the first and at the second end of each edge, [E, ...] each."""
        return edge_ends(values, self.stride * self.offsets)

    def edges(self) -> np.ndarray:
        """int32 [E, 2]."""
        nodes = np.arange(math.prod(self.shape), dtype=np.int32).reshape(self.shape)
        return np.column_stack(self.ends(nodes))

    def directions(self) -> np.ndarray:
        """Each edge's row of `offsets`, int32 [E], for weights by direction."""
        return np.repeat(np.arange(len(self.offsets), dtype=np.int32), self.counts)

    def differences(self, image: np.ndarray) -> np.ndarray:
        """How an image [*shape] or [*shape, channels] changes along each edge, float32 [E, channels]."""
        first, second = self.ends(image.astype(np.float32, copy=False).reshape(*self.shape, -1))
        return second - first

    def contrast_bins(self, image: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """How many of the rising `thresholds` the largest change of a channel reaches, int32 [E]."""
        changes = np.abs(self.differences(image).T, order="C").max(axis=0)
        return np.digitize(changes, thresholds).astype(np.int32)

    def size(self, labels: int, bytes_per_node: int) -> Size:
        """The size of a graph on this grid whose costs and features take this many bytes."""
        nodes, places = math.prod(self.shape), 2 * int(self.counts.sum())
        return Size(nodes, labels, places, nodes * bytes_per_node + 4 * places, grid_places=places)


def place_windows(known: np.ndarray, size: Sequence[int], count: int, seed: Sequence[int]) -> list[Region]:
    """Windows around random nodes whose truth is `known`, one from each equal share of those."""
    if len(size) != known.ndim:
        raise InputError(
            f"train.crops.size has {len(size)} sides, but the samples have {known.ndim} dimensions. "
            "Give one side for each."
        )
    nodes, sides = np.flatnonzero(known), np.minimum(size, known.shape)
    if not len(nodes):
        return []
    shares = (np.arange(count) + np.random.default_rng(seed).random(count)) / count
    centres = np.column_stack(np.unravel_index(nodes[(shares * len(nodes)).astype(int)], known.shape))
    corners = np.clip(centres - sides // 2, 0, known.shape - sides)
    return [tuple(map(slice, corner.tolist(), (corner + sides).tolist())) for corner in corners]


class Tile(NamedTuple):
    """Work on `outer`, and then `result[tile.inner] = values[tile.kept]`."""

    outer: Region
    inner: Region

    @classmethod
    def around(cls, region: Region, margin: int | Sequence[int], shape: Sequence[int]) -> "Tile":
        """A region with a `margin` of its surroundings, as far as a grid of this shape has them."""
        inner = tuple(slice(*part.indices(n)[:2]) for part, n in zip(region, shape, strict=True))
        sides = zip(inner, np.broadcast_to(margin, len(shape)).tolist(), shape, strict=True)
        return cls(tuple(slice(max(p.start - m, 0), min(p.stop + m, n)) for p, m, n in sides), inner)

    @property
    def kept(self) -> Region:
        """Where `inner` lies within `outer`."""
        return tuple(
            slice(inner.start - outer.start, inner.stop - outer.start)
            for outer, inner in zip(self.outer, self.inner, strict=True)
        )


def tiles(shape: Sequence[int], size: int | Sequence[int], margin: int | Sequence[int]) -> list[Tile]:
    """Even tiles of at most `size` that cover a grid, each with a `margin` of its surroundings.

    No seam shows if a node's answer depends on nothing beyond the margin. The tiles follow from the shape
    alone, so neither the memory nor the number of threads changes a result.
    """
    counts = (-(-np.array(shape) // size)).tolist()
    cuts = ([i * n // count for i in range(count + 1)] for n, count in zip(shape, counts, strict=True))
    regions = itertools.product(*(map(slice, own, own[1:]) for own in cuts))
    return [Tile.around(region, margin, shape) for region in regions]


class Windows(NamedTuple):
    """Those that a task learns from if nobody has chosen any.

    most_nodes:    how many are enough to learn from. A larger training set is cut to windows unasked.
    image, volume: the sides of a window.
    """

    most_nodes: float = math.inf
    image: tuple[int, int] = (128, 128)
    volume: tuple[int, int, int] = (32, 32, 32)

    def size(self, dimensions: int) -> list[int]:
        return list(self.image if dimensions == 2 else self.volume)


class GridTask(Task[Options, Data, Stats]):
    """A task with a node for each pixel or voxel, which can therefore learn from regions of its samples."""

    windows = Windows()

    @abstractmethod
    def examples(self, sample: Data, regions: Sequence[Region] | None = None) -> Iterable[Example]:
        """The graphs of some regions, or else of the whole sample."""

    @abstractmethod
    def hard_examples(self, sample: Data) -> np.ndarray:
        """The nodes of known truth around which a window is worth its time: bool, in the grid's shape."""
