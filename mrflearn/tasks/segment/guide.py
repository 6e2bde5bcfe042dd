"""The image as the grid energy sees it, and the edges and superpixels that follow from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from mrflearn.tasks.base import Region
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.segment.cells import contrast, filtered, resized
from mrflearn.tasks.segment.scene import Scene

# A cell one mean contrast away has the weight exp(−2) in the edge-aware filters.
STRICTNESS = 2.0
# The sides, in cells, of the boxes in which texture and local contrast are measured.
TEXTURE_BOXES, CONTRAST_BOX = (3, 9), 25
# How strict each feature is about colours being alike. 1 is as in GrabCut.
EDGE_FEATURES = {"any edge": 0, "like colours": 1, "very like colours": 8}
DISTANT_FEATURES = {"like colours": 2, "very like colours": 16}
SUPERPIXEL_FEATURES = ("width", "even colour")


@dataclass(frozen=True)
class Guide:
    """In units where differences mean the same in every image of a set."""

    values: np.ndarray  # float32 [*cells, C]: CIELAB, or each channel from about 0 to 100
    is_colour: bool
    spacing: tuple[float, ...] | None

    @classmethod
    def of(cls, scene: Scene, cells: Sequence[int], is_colour: bool) -> "Guide":
        if not is_colour:
            shares = scene.stretched(resized(scene.image, cells))
            return cls(100 * shares.clip(-0.5, 1.5), False, scene.spacing)
        from skimage.color import rgb2lab

        return cls(rgb2lab(resized(scene.picture(), cells) / 255), True, scene.spacing)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @cached_property
    def planes(self) -> np.ndarray:
        """[C, *cells]."""
        return np.ascontiguousarray(np.moveaxis(self.values, -1, 0))

    @cached_property
    def contrast(self) -> float:
        return max(contrast(self.values, range(len(self.shape))), 1e-3)

    def smoothed(self, values: np.ndarray, width: float, edge_aware: bool) -> np.ndarray:
        """Average `values` [N, padded L] over 1.5 widths. Narrow filters clear up after the wide ones."""
        spacing = np.array(self.spacing or [1.0] * len(self.shape))
        while width >= 0.5:
            strictness = edge_aware * STRICTNESS / self.contrast
            values = filtered(values, self.planes, strictness, width, spacing / spacing.min())
            width /= 3
        return values

    def appearance(self) -> np.ndarray:
        """float32 [*cells, F], each about −1 to 1: what a coarse score map cannot see of a cell."""
        from scipy.ndimage import uniform_filter

        unit, features = np.float32(np.sqrt(self.contrast)), []
        for c, plane in enumerate(self.planes):
            is_chroma = self.is_colour and c > 0
            local = (plane - uniform_filter(plane, CONTRAST_BOX)) * ((1.5 if is_chroma else 0.5) / unit)
            features += [plane / 10 if is_chroma else (plane - 50) / 30, np.tanh(local)]
        lightness = self.planes[0] if self.is_colour else self.planes.mean(axis=0)
        for axis, length in enumerate(self.shape):
            slope = np.abs(np.gradient(lightness, axis=axis)) / unit if length > 1 else 0 * lightness
            features += [0.5 * np.log(uniform_filter(slope, box) + 0.05) + 0.7 for box in TEXTURE_BOXES]
        return np.stack(features, axis=-1)


def appearance_names(channels: int, dimensions: int, is_colour: bool) -> list[str]:
    names = ["lightness", "red", "yellow"] if is_colour else [f"channel {c + 1}" for c in range(channels)]
    axes = ["down", "across"] if dimensions == 2 else ["axis 1", "axis 2", "axis 3"]
    return [
        *(f"{name}{kind}" for name in names for kind in ("", ", local")),
        *(f"texture {axis}, {box}" for axis in axes for box in TEXTURE_BOXES),
    ]


@dataclass(frozen=True)
class Patches:
    """Windows of one size side by side, as the nodes of one graph. The whole image is one such window."""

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


def edges(
    patches: Patches, whole: Grid, guide: np.ndarray, strictness: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Edges [E, 2] like those of the `whole` grid, and their colours' likeness at each strictness, [E, G].

    Contrast is that of the whole image, so that a window has the edges that it has in that. Longer edges
    count for less.
    """
    grid = replace(whole, shape=patches.shape)
    pairs, channels = (grid.edges() + patches.starts[:, None, None]).reshape(-1, 2), np.moveaxis(guide, -1, 0)
    squares = reduce(np.add, (np.square(whole.differences(channel)[:, 0]) for channel in channels))
    factor = _sharpness(squares)
    if not patches.is_whole:
        colours = patches.take(guide)
        squares = np.square(colours[pairs[:, 0]] - colours[pairs[:, 1]]).sum(axis=1)
    # Denormal numbers would slow down every pass over the edges.
    features = np.column_stack([np.exp(np.maximum(-squares * (s * factor), -40)) for s in strictness])
    if (grid.lengths != 1).any():
        features /= np.tile(grid.lengths.repeat(grid.counts), len(patches.starts))[:, None]
    return pairs, features


def _sharpness(squares: np.ndarray) -> float:
    """GrabCut's factor on squared differences, which measures them against the image's own contrast."""
    total = squares.sum(dtype=float)
    return float(len(squares) / (2 * total)) if total else 0.0


def superpixels(
    patches: Patches, guide: np.ndarray, width: int, spacing: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The `_regions` of all windows."""
    windows = patches.take(guide).reshape(*patches.nodes.shape, -1)
    parts, features = zip(*(_regions(window, width, spacing) for window in windows), strict=True)
    longest = max(part.shape[1] for part in parts)
    moved = (np.where(part < 0, -1, part + start) for part, start in zip(parts, patches.starts, strict=True))
    padded = [np.pad(part, ((0, 0), (0, longest - part.shape[1])), constant_values=-1) for part in moved]
    return np.concatenate(padded), np.concatenate(features)


def _regions(
    guide: np.ndarray, width: int, spacing: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """SLIC regions about `width` cells wide, as cliques [C, k], and their features [C, 2].

    The features are the size of the region's boundary, and that times how even its colour is.
    """
    from skimage.segmentation import slic

    shape = guide.shape[:-1]
    count = max(1, math.prod(shape) // width ** len(shape))
    # slic rescales its input to 0..1, and the usual compactness of 10 is in CIELAB units.
    compactness, steps = 10 / max(np.ptp(guide), 1), spacing and np.divide(spacing, min(spacing)).tolist()
    regions = slic(guide, count, compactness, sigma=0.5, spacing=steps, convert2lab=False, start_label=0)
    _, regions, sizes = np.unique(regions.ravel(), return_inverse=True, return_counts=True)
    cliques = np.full((len(sizes), sizes.max()), -1, np.int32)
    cliques[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(regions, kind="stable")

    colours = guide.reshape(len(regions), -1)
    means = np.column_stack([np.bincount(regions, channel) / sizes for channel in colours.T])
    variances = np.bincount(regions, np.square(colours - means[regions]).sum(axis=1)) / sizes
    evenness = np.exp(-variances * _sharpness(variances))
    features = sizes[:, None] ** (1 - 1 / len(shape)) * np.column_stack([np.ones(len(sizes)), evenness])
    return cliques[sizes > 1], features[sizes > 1]
