"""The graphs of the energy: rounds of ever finer moves in prediction, and windows of moves in training.

In a window, a few neighbouring control points move while all others keep their true place.
With every point free, the relaxation can please each of thousands of triplets separately, and l1 then
keeps a tiny weight on most of them. In a window, the triplets on the same free points merge into one clique,
so the relaxation is nearly tight and only the triplets that are needed survive.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials import Table
from mrflearn.potentials.base import FIXED
from mrflearn.runtime import memory
from mrflearn.tasks.base import Size
from mrflearn.tasks.shape.evidence import SPACINGS, TERMS, Evidence
from mrflearn.tasks.shape.geometry import radius, scatter
from mrflearn.tasks.shape.prior import Prior, losses
from mrflearn.tasks.shape.samples import ShapeSample
from mrflearn.tasks.shape.statistics import ShapeStatistics

LEVELS = len(SPACINGS)
# How far a point may move in the first round and in the last, in radii.
_FIRST_STEP, _LAST_STEP = 0.25, 0.025
# The next round makes up for what one leaves undone, so none is worth solving to the end.
_MOST_PASSES = 2
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))

_LABELS, _FREE_POINTS = 8, 5  # Of a window.
# About this many views are taken whatever the number of images, and they always weigh this many in all,
# so that one μ suits every training set.
_VIEWS = 60
_HIDDEN_SHARE = 0.7
# Of a displacement along each axis, in the level's spacings. Shorter ones leave the weight on a few triplets.
_DEVIATION = 2.7


def weight_blocks(triplets: int) -> list[Block]:
    return [
        Block("triplets", (triplets,), "nonnegative"),
        Block("boundary", (LEVELS, len(TERMS)), "nonnegative"),
    ]


@cache
def layout(triplets: int) -> dict[str, np.ndarray]:
    """Where the weights of the `triplets` [C] and of the `boundary` [levels, terms] lie in w."""
    return {name: at.astype(np.int32) for name, at in positions(weight_blocks(triplets)).items()}


def refine(
    prior: Prior,
    evidence: Evidence,
    points: np.ndarray,
    w: np.ndarray,
    labels: int,
    rounds: int,
    infer: InferOptions,
) -> np.ndarray:
    """Move the control points [K] downhill, under only those triplets whose weights are not zero.

    Each point has `labels` candidates in each of the `rounds` of each level.
    """
    infer = infer.model_copy(update={"iterations": min(infer.iterations, _MOST_PASSES)})
    at, count = layout(len(prior.triplets)), len(points)
    weights = w[at["triplets"]]
    sparse, weights = prior.take(weights != 0), weights[weights != 0]
    size = radius(points)
    memory.require(
        8 * len(weights) * labels**3,
        f"prediction with {len(weights):,} triplets",
        "Lower model.candidates, or train with a larger train.mu.",
    )
    # A sunflower spiral covers a disc evenly with any number of points. The first stays where it is.
    spiral = np.linspace(0, 1, labels) ** 0.7 * np.exp(1j * _GOLDEN_ANGLE * np.arange(labels))
    ring, fixed = (np.arange(count)[:, None] + [0, 1]) % count, np.full(labels**3, FIXED, np.int32)
    for i, step in enumerate(np.geomspace(_FIRST_STEP, _LAST_STEP, LEVELS * rounds)):
        candidates = points[:, None] + step * size * np.exp(1j * i) * spiral
        energies = sparse.energies(candidates, weights).reshape(len(weights), labels**3, 1)
        triplets = Table(sparse.triplets, fixed, energies, shape=(labels,) * 3)
        index = np.tile(at["boundary"][i // rounds], (labels**2, 1))
        boundary = Table(ring, index, evidence.of_segments(candidates, i // rounds), shape=(labels, labels))
        graph = Graph(np.zeros(candidates.shape), [triplets, boundary])
        solution = predict(graph, w, infer)
        if solution.energy < graph.energy(np.zeros(count, int), w, check=False):
            points = candidates[np.arange(count), solution.labels]
    return points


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
    """One for each view, in which the truth must beat random displacements.

    At each level it has a window where the image is hidden, and one anywhere.
    """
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
    return Size(nodes=windows * (_FREE_POINTS + 2), labels=_LABELS, places=places, graph_bytes=16 * entries)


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
        nodes = np.full(count, -1, np.int32)
        nodes[points] = i * width + np.arange(width)
        terms = evidence.of_segments(candidates, level)[points[:-1]].astype(np.float32)
        index = np.broadcast_to(layout(len(prior.triplets))["boundary"][level], terms.shape)
        segments = np.column_stack([points[:-1], points[1:]])
        chain = _Cliques(nodes[segments], index, terms, np.zeros(terms.shape[:2]))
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
    (count, labels), n_free = candidates.shape, int(np.sum(nodes >= 0))
    # Each triplet's free nodes come first. Sorted by those, the triplets of one clique follow each other.
    members = nodes[prior.triplets]
    members = np.take_along_axis(members, np.argsort(members < 0, axis=1, kind="stable"), axis=1)
    orders = np.count_nonzero(members >= 0, axis=1)
    rows = np.lexsort([*members.T[::-1], orders])[np.count_nonzero(orders == 0) :]
    own, counts = prior.take(rows), np.where(nodes >= 0, labels, 1)
    tables = np.array(
        [own.energies(candidates, 1, counts), losses(candidates[:, 0], own.triplets, candidates, counts)]
    )
    for order in range(1, min(3, n_free) + 1):
        by_clique = rows[orders[rows] == order].reshape(math.comb(n_free, order), -1)
        taken, tables = np.split(tables, [by_clique.size * labels**order], axis=1)
        energies, loss = taken.reshape(2, *by_clique.shape, -1).swapaxes(2, 3)
        index = np.broadcast_to(layout(len(members))["triplets"][by_clique[:, None]], energies.shape)
        # A point that spoils all of its triplets loses 1.
        loss = loss.sum(axis=2) / math.comb(count - 1, 2)
        yield _Cliques(members[by_clique[:, 0], :order], index, energies, loss)
