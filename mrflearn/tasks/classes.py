"""What the models whose labels are unordered classes share: edge tables, clique rewards and figures."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.potentials import NONE, PnPotts, Potential, Table, potts
from mrflearn.runtime.settings import Name
from mrflearn.tasks.pictures import Panel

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


def pairwise_panels(
    kind: Pairwise, labels: int, weights: np.ndarray, names: Sequence[str], classes: Sequence[str] = ()
) -> list[Panel]:
    """The energies that weights of `pairwise_shape` stand for, given the names of the edge features."""
    if kind == "potts":
        return [Panel("Cost of differing labels", weights[:, None], names, "")]
    tables = zip(names, weights.reshape(len(weights), -1)[:, table_entries(kind, labels)], strict=True)
    return [
        Panel(f"Cost of neighbours: {name}", table, classes or "first label", classes or "second label")
        for name, table in tables
    ]


def accuracies(truth: np.ndarray, labels: np.ndarray, unaries_alone: np.ndarray | None) -> dict[str, float]:
    """The share of known nodes that each of two answers gets right. Nothing, if no node is known."""
    known = truth.ravel() != UNKNOWN
    return {
        name: float(np.mean((answer.ravel() == truth.ravel())[known]))
        for name, answer in (("accuracy", labels), ("unary_accuracy", unaries_alone))
        if answer is not None and known.any()
    }


def confusion_matrix(truth: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """[true class, given class], over the nodes whose truth is known. It grows if `count` is too small."""
    count, known = max(count, int(truth.max()) + 1, int(labels.max()) + 1), truth >= 0
    pairs = truth[known].astype(np.intp) * count + labels[known]
    return np.bincount(pairs, minlength=count**2).reshape(count, count)


def summed(matrices: Sequence[np.ndarray]) -> np.ndarray:
    total = np.zeros([max(map(len, matrices))] * 2, np.int64)
    for matrix in matrices:
        total[: len(matrix), : len(matrix)] += matrix
    return total


def ious(matrix: np.ndarray) -> np.ndarray:
    """Each class's intersection over union, which is NaN if it is neither true nor given anywhere."""
    both = np.diag(matrix)
    union = matrix.sum(axis=0) + matrix.sum(axis=1) - both
    return np.divide(both, union, out=np.full(len(both), np.nan), where=union > 0)


def dices(matrix: np.ndarray) -> np.ndarray:
    return 2 * ious(matrix) / (1 + ious(matrix))
