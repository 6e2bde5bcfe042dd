"""The features of edges and superpixels, from a guide image [*cells, C]."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from mrflearn.tasks.grid import Grid
from mrflearn.tasks.segment.patches import Patches

# How strict each feature is about colours being alike. 1 is as in GrabCut.
EDGE_FEATURES = {"any edge": 0, "like colours": 1, "very like colours": 8}
DISTANT_FEATURES = {"like colours": 2, "very like colours": 16}
SUPERPIXEL_FEATURES = ("width", "even colour")


def edges(
    patches: Patches, whole: Grid, guide: np.ndarray, strictness: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Edges [E, 2] like those of the `whole` grid, and their colours' likeness at each strictness, [E, G].

    Contrast is that of the whole image, so that a window has the edges that it has in that. Longer edges
    count for less.
    """
    grid = replace(whole, shape=patches.shape)
    pairs, channels = patches.edges(grid), np.moveaxis(guide, -1, 0)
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
