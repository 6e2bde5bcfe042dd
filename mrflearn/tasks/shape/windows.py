"""The graph of a few neighbouring control points that move while all others keep their true place.

With every point free, the relaxation can please each of thousands of triplets separately, and l1 then
keeps a tiny weight on most of them. In a window, the triplets on the same free points merge into one clique,
so the relaxation is nearly tight and only the triplets that are needed survive.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph
from mrflearn.learning.losses import Example
from mrflearn.potentials import Table
from mrflearn.tasks.shape.cliques import boundary, layout
from mrflearn.tasks.shape.evidence import Evidence
from mrflearn.tasks.shape.prior import Prior, losses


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
