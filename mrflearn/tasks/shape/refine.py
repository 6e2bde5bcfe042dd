"""Prediction: from a starting pose, rounds of discrete moves that grow ever finer."""

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.potentials import Table
from mrflearn.potentials.base import FIXED
from mrflearn.runtime import memory
from mrflearn.tasks.shape.cliques import LEVELS, boundary, layout
from mrflearn.tasks.shape.evidence import Evidence
from mrflearn.tasks.shape.geometry import radius
from mrflearn.tasks.shape.options import ShapeOptions
from mrflearn.tasks.shape.prior import Prior

# How far a point may move in the first round and in the last, in radii.
_FIRST_STEP, _LAST_STEP = 0.25, 0.025
# The next round makes up for what one leaves undone, so none is worth solving to the end.
_MOST_PASSES = 2
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def refine(
    prior: Prior,
    evidence: Evidence,
    points: np.ndarray,
    w: np.ndarray,
    options: ShapeOptions,
    infer: InferOptions,
) -> np.ndarray:
    """Move the control points [K] downhill, under only those triplets whose weights are not zero."""
    infer = infer.model_copy(update={"iterations": min(infer.iterations, _MOST_PASSES)})
    weights = w[layout(prior)["triplets"]]
    sparse, weights = prior.take(weights != 0), weights[weights != 0]
    labels, size = options.candidates, radius(points)
    memory.require(
        8 * len(weights) * labels**3,
        f"prediction with {len(weights):,} triplets",
        "Lower model.candidates, or train with a larger train.mu.",
    )
    # A sunflower spiral covers a disc evenly with any number of points. The first stays where it is.
    spiral = np.linspace(0, 1, labels) ** 0.7 * np.exp(1j * _GOLDEN_ANGLE * np.arange(labels))
    for i, step in enumerate(np.geomspace(_FIRST_STEP, _LAST_STEP, LEVELS * options.rounds)):
        candidates = points[:, None] + step * size * np.exp(1j * i) * spiral
        energies = sparse.energies(candidates, weights)[:, :, None]
        triplets = Table(sparse.triplets, np.full(labels**3, FIXED), energies, shape=(labels,) * 3)
        graph = Graph(
            np.zeros(candidates.shape), [triplets, boundary(prior, evidence, candidates, i // options.rounds)]
        )
        solution = predict(graph, w, infer)
        if solution.energy < graph.energy(np.zeros(len(points), int), w):
            points = candidates[np.arange(len(points)), solution.labels]
    return points
