"""The weights and cliques of the energy, and its minimisation by rounds of moves that grow ever finer."""

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials import Table
from mrflearn.potentials.base import FIXED
from mrflearn.runtime import memory
from mrflearn.tasks.shape.evidence import TERMS, Evidence
from mrflearn.tasks.shape.geometry import radius
from mrflearn.tasks.shape.prior import Prior
from mrflearn.tasks.shape.profiles import SPACINGS

LEVELS = len(SPACINGS)
# How far a point may move in the first round and in the last, in radii.
_FIRST_STEP, _LAST_STEP = 0.25, 0.025
# The next round makes up for what one leaves undone, so none is worth solving to the end.
_MOST_PASSES = 2
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def weight_blocks(prior: Prior) -> list[Block]:
    return [
        Block("triplets", (len(prior.triplets),), "nonnegative"),
        Block("boundary", (LEVELS, len(TERMS)), "nonnegative"),
    ]


def layout(prior: Prior) -> dict[str, np.ndarray]:
    """Where the weights of the `triplets` [C] and of the `boundary` [levels, terms] lie in w."""
    return positions(weight_blocks(prior))


def boundary(prior: Prior, evidence: Evidence, candidates: np.ndarray, level: int) -> Table:
    """A clique on each two neighbouring control points, whose labels are their candidates [K, L]."""
    count, labels = candidates.shape
    return Table(
        np.stack([np.arange(count), np.roll(np.arange(count), -1)], axis=1),
        np.tile(layout(prior)["boundary"][level], (labels**2, 1)),
        evidence.of_segments(candidates, level),
        shape=(labels, labels),
    )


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
    weights = w[layout(prior)["triplets"]]
    sparse, weights = prior.take(weights != 0), weights[weights != 0]
    size = radius(points)
    memory.require(
        8 * len(weights) * labels**3,
        f"prediction with {len(weights):,} triplets",
        "Lower model.candidates, or train with a larger train.mu.",
    )
    # A sunflower spiral covers a disc evenly with any number of points. The first stays where it is.
    spiral = np.linspace(0, 1, labels) ** 0.7 * np.exp(1j * _GOLDEN_ANGLE * np.arange(labels))
    for i, step in enumerate(np.geomspace(_FIRST_STEP, _LAST_STEP, LEVELS * rounds)):
        candidates = points[:, None] + step * size * np.exp(1j * i) * spiral
        energies = sparse.energies(candidates, weights)[:, :, None]
        triplets = Table(sparse.triplets, np.full(labels**3, FIXED), energies, shape=(labels,) * 3)
        graph = Graph(
            np.zeros(candidates.shape), [triplets, boundary(prior, evidence, candidates, i // rounds)]
        )
        solution = predict(graph, w, infer)
        if solution.energy < graph.energy(np.zeros(len(points), int), w):
            points = candidates[np.arange(len(points)), solution.labels]
    return points
