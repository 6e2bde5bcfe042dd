"""What the models whose labels are unordered classes share: edge tables and clique rewards."""

from functools import cache
from typing import Annotated, Literal

import numpy as np

from mrflearn.potentials import NONE, PnPotts, Potential, Table, potts
from mrflearn.runtime.settings import Name

Pairwise = Annotated[Literal["potts", "symmetric", "full"], Name]


def pairwise_shape(kind: Pairwise, labels: int, features: int) -> tuple[int, ...]:
    """The shape of the weights of edges: one table for each edge feature."""
    tables = {"potts": (), "symmetric": (labels * (labels + 1) // 2,), "full": (labels, labels)}
    return (features, *tables[kind])


@cache
def table_entries(kind: Literal["symmetric", "full"], labels: int) -> np.ndarray:
    """Which of a table's weights each pair of labels pays, [L, L]."""
    if kind == "full":
        return np.arange(labels**2).reshape(labels, labels)
    upper = np.zeros((labels, labels), int)
    upper[np.triu_indices(labels)] = np.arange(labels * (labels + 1) // 2)
    return np.maximum(upper, upper.T)


def edge_potential(
    kind: Pairwise, labels: int, weights: np.ndarray, edges: np.ndarray, features: np.ndarray
) -> Potential:
    """Edges with features [E, G]. `weights` are positions in w, of `pairwise_shape`."""
    if kind == "potts":
        return potts(edges, weights, features=features)
    index = weights.reshape(len(weights), -1).T[table_entries(kind, labels).ravel()]
    return Table(edges, index, features, shape=(labels, labels))


def clique_rewards(weights: np.ndarray, cliques: np.ndarray, features: np.ndarray) -> PnPotts:
    """Cliques that gain `w[weights[l]] @ features[c]` when all their nodes take label l.

    `weights` is [L, H] and `features` is [C, H].
    """
    index = np.vstack([weights, np.full(weights.shape[1], NONE)])
    return PnPotts(cliques, index, -features)
