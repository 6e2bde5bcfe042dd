"""What is done to an image before it becomes graphs: colour planes, the guide, and pieces with a margin."""

import itertools
from collections.abc import Iterator

import numpy as np

from mrflearn.tasks.base import Region
from mrflearn.tasks.grid import Grid

# Brightness, red against blue, and green against both. The rows are orthonormal, so independent noise is as
# strong in each plane as in a grey image, and one model serves both.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
OPPONENT_RANGE = np.sqrt(3)  # That of brightness, the widest plane, where a channel's is 1.

# The Gaussians, in pixels, that smooth the guide and that pool its squared differences.
_GUIDE_SIGMA, _POOLING_SIGMA = 0.7, 2.0
# The guide, and in effect a few passes of messages, look no farther than this.
MARGIN = 12
TILE = 256


def to_opponent(image: np.ndarray, white: int) -> np.ndarray:
    """RGB [H, W, 3] in 0..white as planes [H, W, 3] in 0..OPPONENT_RANGE·white."""
    return (image - white / 2) @ _OPPONENT.T + OPPONENT_RANGE * white / 2


def from_opponent(planes: np.ndarray, white: int) -> np.ndarray:
    return (planes - OPPONENT_RANGE * white / 2) @ _OPPONENT + white / 2


def guide_gradients(image: np.ndarray, grid: Grid) -> np.ndarray:
    """The root mean square slope of the smoothed brightness around each edge and along it, [E].

    An edge's own difference is mostly noise. Pooled with its neighbours', it tells outlines and texture
    from flat regions.
    """
    from scipy.ndimage import gaussian_filter

    channels = np.atleast_3d(image)
    brightness = channels.sum(axis=2, dtype=np.float32) / np.sqrt(channels.shape[2])
    squares = grid.differences(gaussian_filter(brightness, _GUIDE_SIGMA)) ** 2
    by_direction = zip(np.split(squares, np.cumsum(grid.counts)[:-1]), grid.offsets, strict=True)
    pooled = [
        gaussian_filter(s.reshape(grid.shape - np.abs(step)), _POOLING_SIGMA) for s, step in by_direction
    ]
    return np.sqrt(np.concatenate(pooled, axis=None)) / grid.lengths[grid.directions()]


def with_margin(window: Region, shape: tuple[int, ...]) -> tuple[Region, Region]:
    """The window with its surroundings, and its own place in those."""
    spans = [part.indices(size)[:2] for part, size in zip(window, shape[:2], strict=True)]
    outer = tuple(slice(max(lo - MARGIN, 0), hi + MARGIN) for lo, hi in spans)
    return outer, tuple(slice(lo - o.start, hi - o.start) for (lo, hi), o in zip(spans, outer, strict=True))


def tiles(shape: tuple[int, ...]) -> Iterator[Region]:
    for y, x in itertools.product(range(0, shape[0], TILE), range(0, shape[1], TILE)):
        yield slice(y, y + TILE), slice(x, x + TILE)
