"""Training examples: views of an image, partly hidden, in which the truth must beat random displacements.

In a window, a few neighbouring control points move while all others keep their true place.
With every point free, the relaxation can please each of thousands of triplets separately, and l1 then
keeps a tiny weight on most of them. In a window, the triplets on the same free points merge into one clique,
so the relaxation is nearly tight and only the triplets that are needed survive.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph
from mrflearn.learning.losses import Example
from mrflearn.potentials import Table
from mrflearn.tasks.base import Size
from mrflearn.tasks.shape.energy import LEVELS, boundary, layout
from mrflearn.tasks.shape.evidence import Evidence
from mrflearn.tasks.shape.geometry import radius, scatter
from mrflearn.tasks.shape.prior import Prior, losses
from mrflearn.tasks.shape.profiles import SPACINGS
from mrflearn.tasks.shape.samples import ShapeSample
from mrflearn.tasks.shape.statistics import ShapeStatistics

_LABELS, _FREE_POINTS = 8, 5
# About this many views are taken whatever the number of images, and they always weigh this many in all,
# so that one μ suits every training set.
_VIEWS = 60
_HIDDEN_SHARE = 0.7
# Of a displacement along each axis, in the level's spacings. Shorter ones leave the weight on a few triplets.
_DEVIATION = 2.7


class Window(NamedTuple):
    """points:     the free control points in outline order, with a fixed one at either end. These are nodes.
    candidates: [K, L]. Label 0 is the truth, and so is every label of a point that is not free.
    level:      the level of detail of the data terms.
    """

    points: np.ndarray
    candidates: np.ndarray
    level: int


class _Cliques(NamedTuple):
    """nodes [C, order], features [C, states, G] with the positions of their weights, and loss [C, states]."""

    nodes: np.ndarray
    positions: np.ndarray
    features: np.ndarray
    loss: np.ndarray


def training_examples(statistics: ShapeStatistics, sample: ShapeSample) -> Iterator[Example]:
    """An example for each view. At each level it has a window where the patch is, and one anywhere."""
    rng = np.random.default_rng(zlib.crc32(sample.name.encode(errors="replace")))
    views = _views_per_image(statistics)
    share = _VIEWS / (views * statistics.images.total)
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


def training_size(statistics: ShapeStatistics) -> Size:
    """How large one image's examples are, at most."""
    windows, fixed = 2 * LEVELS * _views_per_image(statistics), len(statistics.outline.controls)
    cliques = {order: windows * math.comb(_FREE_POINTS, order) for order in (1, 2, 3)}
    places = sum(order * n for order, n in cliques.items()) + 2 * windows * (_FREE_POINTS + 1)
    entries = sum(n * _LABELS**order * (math.comb(fixed, 3 - order) + 1) for order, n in cliques.items())
    # An entry is a feature and an index, in the graph and again in its slave.
    return Size(windows * (_FREE_POINTS + 2), _LABELS, places, 16 * entries)


def _views_per_image(statistics: ShapeStatistics) -> int:
    return max(1, round(_VIEWS / statistics.images.total))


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


def windows_example(prior: Prior, evidence: Evidence, windows: Sequence[Window], share: float) -> Example:
    """Windows of one size, side by side in a graph whose energy and loss are scaled by `share`."""
    (count, labels), width = windows[0].candidates.shape, len(windows[0].points)
    families = []
    for i, (points, candidates, level) in enumerate(windows):
        nodes = np.full(count, -1)
        nodes[points] = i * width + np.arange(width)
        ring, segments = boundary(prior, evidence, candidates, level), points[:-1]
        index, no_loss = ring.index.repeat(len(segments), axis=0), np.zeros((len(segments), labels**2))
        chain = _Cliques(nodes[ring.cliques[segments]], index, ring.features[segments], no_loss)
        nodes[points[[0, -1]]] = -1
        families.append([chain, *_merged_triplets(prior, candidates, nodes)])

    potentials, clique_losses = [], {}
    for i, family in enumerate(zip(*families, strict=True)):
        cliques, index, features, loss = map(np.concatenate, zip(*family, strict=True))
        shape = (labels,) * cliques.shape[1]
        potentials.append(Table(cliques, index, share * features, np.arange(len(cliques)), shape=shape))
        clique_losses[i] = share * loss
    size = len(windows) * width
    graph = Graph(np.zeros((size, labels)), potentials)
    return Example(graph, np.zeros(size, int), np.zeros(size), clique_losses)


def _merged_triplets(prior: Prior, candidates: np.ndarray, nodes: np.ndarray) -> Iterator[_Cliques]:
    """The triplets with one, two and three free points. `nodes` [K] is −1 for the points that are fixed."""
    count, labels = candidates.shape
    free, positions = nodes[prior.triplets] >= 0, layout(prior)["triplets"]
    for order in range(1, min(3, int(np.sum(nodes >= 0))) + 1):
        rows = np.flatnonzero(free.sum(axis=1) == order)
        members = nodes[prior.triplets[rows][free[rows]]].reshape(-1, order)
        cliques, groups = np.unique(members, axis=0, return_inverse=True)
        rows = rows[np.argsort(groups.ravel(), kind="stable")]
        # The entries of each triplet's table in which its fixed points have label 0.
        strides = labels ** (2 - np.nonzero(free[rows])[1].reshape(-1, order))
        states = strides @ np.indices((labels,) * order).reshape(order, -1)
        own = prior.take(rows)
        energies, loss = (
            np.take_along_axis(table, states, axis=1).reshape(len(cliques), -1, labels**order).swapaxes(1, 2)
            for table in (own.energies(candidates), losses(candidates[:, 0], own.triplets, candidates))
        )
        index = np.broadcast_to(positions[rows].reshape(len(cliques), 1, -1), energies.shape)
        # A point that spoils all of its triplets loses 1.
        yield _Cliques(cliques, index, energies, loss.sum(axis=2) / math.comb(count - 1, 2))
