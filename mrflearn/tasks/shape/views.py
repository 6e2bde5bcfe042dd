"""Training examples: views of an image, partly hidden, in which the truth must beat random displacements."""

import math
import zlib
from collections.abc import Iterator

import numpy as np

from mrflearn.learning.losses import Example
from mrflearn.tasks.base import Size
from mrflearn.tasks.shape.cliques import LEVELS
from mrflearn.tasks.shape.geometry import radius, scatter
from mrflearn.tasks.shape.profiles import SPACINGS
from mrflearn.tasks.shape.sample import Sample
from mrflearn.tasks.shape.statistics import Statistics
from mrflearn.tasks.shape.windows import Window, windows_example

_LABELS, _FREE_POINTS = 8, 5
# About this many views are taken whatever the number of images, and they always weigh this many in all,
# so that one μ suits every training set.
_VIEWS = 60
_HIDDEN_SHARE = 0.7
# Of a displacement along each axis, in the level's spacings. Shorter ones leave the weight on a few triplets.
_DEVIATION = 2.7


def training_examples(statistics: Statistics, sample: Sample) -> Iterator[Example]:
    """An example for each view. At each level it has a window where the patch is, and one anywhere."""
    rng = np.random.default_rng(zlib.crc32(sample.name.encode(errors="replace")))
    views = _views_per_image(statistics)
    share = _VIEWS / (views * int(statistics.images.total))
    canvas = statistics.images.canvas(sample.image)
    truth = canvas.from_image(sample.truth[statistics.outline.controls])
    for _ in range(views):
        pixels, middle = random_view(canvas.pixels, truth, rng)
        windows = [
            _window(truth, point, level, rng)
            for level in range(LEVELS)
            for point in (middle, int(rng.integers(len(truth))))
        ]
        yield windows_example(statistics.prior, statistics.evidence(pixels), windows, share)


def random_view(pixels: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """A canvas that is likely to be hidden around one of its control points [K], and that point."""
    middle, hidden = int(rng.integers(len(truth))), rng.random() < _HIDDEN_SHARE
    return _hide(pixels, truth[middle], float(radius(truth)), rng) if hidden else pixels, middle


def training_size(statistics: Statistics) -> Size:
    """How large one image's examples are, at most."""
    windows, fixed = 2 * LEVELS * _views_per_image(statistics), len(statistics.outline.controls)
    cliques = {order: windows * math.comb(_FREE_POINTS, order) for order in (1, 2, 3)}
    places = sum(order * n for order, n in cliques.items()) + 2 * windows * (_FREE_POINTS + 1)
    entries = sum(n * _LABELS**order * (math.comb(fixed, 3 - order) + 1) for order, n in cliques.items())
    # An entry is a feature and an index, in the graph and again in its slave.
    return Size(windows * (_FREE_POINTS + 2), _LABELS, places, 16 * entries)


def _views_per_image(statistics: Statistics) -> int:
    return max(1, round(_VIEWS / int(statistics.images.total)))


def _window(truth: np.ndarray, point: int, level: int, rng: np.random.Generator) -> Window:
    """A window that holds a point. Each label shifts all its free points together, and jitters each."""
    free = min(_FREE_POINTS, len(truth) - 2)
    points = (point - rng.integers(free) + np.arange(-1, free + 1)) % len(truth)
    moves = scatter(rng, 1, _LABELS - 1) + 0.7 * scatter(rng, free, _LABELS - 1)
    candidates = truth[:, None].repeat(_LABELS, axis=1)
    candidates[points[1:-1], 1:] += _DEVIATION * SPACINGS[level] * radius(truth) * moves
    return Window(points, candidates, level)


def _hide(pixels: np.ndarray, centre: complex, size: float, rng: np.random.Generator) -> np.ndarray:
    """The canvas with a disc replaced by some other part of the image."""
    height, width = pixels.shape[1:]
    distances = np.abs(np.arange(width) + 1j * np.arange(height)[:, None] - centre)
    elsewhere = np.roll(pixels, rng.integers((height, width)), axis=(1, 2))
    return np.where(distances < rng.uniform(0.4, 0.9) * size, elsewhere, pixels)
