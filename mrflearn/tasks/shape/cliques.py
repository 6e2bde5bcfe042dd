"""The weights of the shape model, and the boundary cliques that training and prediction share."""

import numpy as np

from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials import Table
from mrflearn.tasks.shape.evidence import TERMS, Evidence
from mrflearn.tasks.shape.prior import Prior
from mrflearn.tasks.shape.profiles import SPACINGS

LEVELS = len(SPACINGS)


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
