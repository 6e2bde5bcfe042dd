"""One image's field, whose costs a network gave: its prediction and its hinge loss, in NumPy."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from mrflearn.graph import Graph, grid_edges, without_offsets
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.learning.losses import UNKNOWN
from mrflearn.potentials import Potential, potts
from mrflearn.slaves.base import Slaves
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.relaxation import Relaxation

# What an edge should cost if the truth does not show whether it is cut, and how firmly it is held there.
_HELD_COST, _HOLD = 1.0, 0.1


class GridCosts(NamedTuple):
    """A 4-connected Potts field, in float64. Its edges' costs take the place of the weights.

    unary: [N, L], in raster order.
    edges: [E], in the order of `grid_edges`.
    """

    height: int
    width: int
    unary: np.ndarray
    edges: np.ndarray


class GridHinge(NamedTuple):
    """The loss, its gradient in the unary [N, L] and edge [E] costs, and the duals that it ended with."""

    value: float
    unary_gradient: np.ndarray
    edge_gradient: np.ndarray
    duals: np.ndarray | None


def best_labels(grid: GridCosts, options: InferOptions) -> np.ndarray:
    """A labelling of low energy, [N]."""
    potential, _ = _layout(grid.height, grid.width, grid.unary.shape[1])
    return predict(Graph(grid.unary, [potential]), grid.edges, options).labels


def completed(grid: GridCosts, truth: np.ndarray, options: InferOptions) -> np.ndarray:
    """The best labelling that agrees with the known part of the truth, [N]."""
    known = truth != UNKNOWN
    if known.all() or not known.any():
        return truth
    wrong = known[:, None] & (np.arange(grid.unary.shape[1]) != truth[:, None])
    return best_labels(grid._replace(unary=np.where(wrong, np.inf, grid.unary)), options)


def hinge(
    grid: GridCosts,
    truth: np.ndarray,
    scored: np.ndarray,
    weights: np.ndarray,
    duals: np.ndarray | None,
    passes: int,
) -> GridHinge:
    """The truth's energy minus the minima of the loss-augmented rows and columns (eq. 22).

    truth:   [N].
    scored:  bool [N], the nodes at which a wrong label has a loss of 1.
    weights: [N], which scale a node's costs and its loss. An edge has the mean of its ends'. With 0, as for
             unknown truth, a node leaves the field with its edges.
    duals:   float32 [N, L], the λ that rows add and columns subtract. Default: 0.
    passes:  how often the slaves average their min-marginals. With none, the duals stay as they are.
    """
    n_nodes, n_labels = grid.unary.shape
    potential, families = _layout(grid.height, grid.width, n_labels)
    nodes, (first, second) = np.arange(n_nodes), potential.cliques.T
    wrong = np.arange(n_labels) != truth[:, None]
    augmented = weights[:, None] * (np.where(weights[:, None] > 0, grid.unary, 0) - (wrong & scored[:, None]))
    counted = weights[first] * weights[second] > 0
    edge_weights = counted * (weights[first] + weights[second]) / 2
    unary, edges = without_offsets(augmented, large=0, dtype=float)[0], grid.edges * edge_weights

    relaxation = Relaxation(Graph(unary, [potential]), families)
    relaxation.set_weights(edges)
    # Each node's slot in its row and in its column. On a single row or column these are one slot.
    slots = np.argsort(relaxation.slot_labels(nodes), kind="stable").reshape(n_nodes, -1)
    in_row, in_column = slots[:, 0], slots[:, -1]
    theta = relaxation.slots.theta[:, :n_labels]
    even_split = theta.copy()
    if duals is not None and relaxation.has_duals:
        theta[in_row] += duals
        theta[in_column] -= duals
    for solve in [relaxation.average] * (passes * relaxation.has_duals) or [relaxation.minimize]:
        solve()

    labels = relaxation.slots.labels
    rows, columns, across = labels[in_row], labels[in_column], grid.height * (grid.width - 1)
    cuts = np.r_[(rows[first] != rows[second])[:across], (columns[first] != columns[second])[across:]]
    cut_excess = (truth[first] != truth[second]).astype(float) - cuts
    label_excess = np.zeros_like(unary)
    for labelling, share in (truth, 1), (rows, -0.5), (columns, -0.5):
        label_excess[nodes, labelling] += share

    # The slaves work in float32. Summing their energies anew gives a value as precise as the costs are.
    dual_energy = (relaxation.slots.energies - even_split[np.arange(len(labels)), labels]).sum(dtype=float)
    margins = unary[nodes, truth] - (unary[nodes, rows] + unary[nodes, columns]) / 2
    value = margins.sum() + (edges * cut_excess).sum() - dual_energy
    duals = (theta[in_row] - theta[in_column]) / 2
    return GridHinge(max(value, 0), weights[:, None] * label_excess, edge_weights * cut_excess, duals)


def held(result: GridHinge, grid: GridCosts, truth: np.ndarray, weights: np.ndarray) -> GridHinge:
    """The loss of a truth with holes: the less of it is known, the less the field is relied on.

    Scribbles show no boundary, so the hinge alone would raise the edges' costs until nothing is ever cut,
    and would ask nothing of single pixels. So the hinge has only the square of the known share, and the rest
    is cross-entropy. A penalty draws the edges that have an unknown end towards a constant.
    """
    known = truth != UNKNOWN
    if known.all():
        return result
    share, rows = known.mean() ** 2, np.arange(known.sum())
    logs = log_softmax(-grid.unary[known], axis=1)
    excess = -np.exp(logs)
    excess[rows, truth[known]] += 1
    unary_gradient = share * result.unary_gradient
    unary_gradient[known] += (1 - share) * weights[known, None] * excess
    entropy = -(weights[known] * logs[rows, truth[known]]).sum()

    first, second = _layout(grid.height, grid.width, grid.unary.shape[1])[0].cliques.T
    stray = (grid.edges - _HELD_COST) * ~(known[first] & known[second])
    pull = _HOLD * known.mean() * weights.mean()  # It fades as the hinge does, which it has to balance.
    value = share * result.value + (1 - share) * entropy + pull * np.square(stray).sum() / 2
    return GridHinge(value, unary_gradient, share * result.edge_gradient + pull * stray, result.duals)


@lru_cache(maxsize=4)
def _layout(height: int, width: int, n_labels: int) -> tuple[Potential, list[Slaves]]:
    """Potts edges that each have a weight of their own, and their rows and columns."""
    edges = grid_edges(height, width)
    own = np.arange(len(edges))
    potential = potts(edges, own[:, None], bins=own)
    return potential, decompose(Graph(np.zeros((height * width, n_labels)), [potential]), "rows-columns")
