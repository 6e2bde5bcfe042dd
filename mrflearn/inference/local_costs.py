"""What each label of a node would cost if all other nodes kept theirs, and the local search that follows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials import PnPotts, Potential, Table, extended
from mrflearn.potentials.messages import EdgeCosts, add_costs, edge_costs, is_pairwise


class LocalCosts:
    """Potentials at fixed weights."""

    def __init__(self, potentials: Sequence[Potential], w: np.ndarray, n_labels: int) -> None:
        self._potentials = [potential for potential in potentials if len(potential)]
        self._adders = [_adder(potential, w, n_labels) for potential in self._potentials]

    def add(self, labels: np.ndarray, out: np.ndarray) -> None:
        """Add the local costs to `out`, float32 [N, padded labels], up to a constant for each node."""
        for add in self._adders:
            add(labels, out)

    def descend(self, unary: np.ndarray, labels: np.ndarray, steps: int = 50) -> np.ndarray:
        """Iterated conditional modes. In each step, at most one node of a clique moves."""
        labels, nodes = labels.copy(), np.arange(len(labels))
        for _ in range(steps):
            costs = unary.copy()
            self.add(labels, costs)
            wanted = costs.argmin(axis=1)
            gains = costs[nodes, labels] - costs[nodes, wanted]
            moving = gains > 0
            if not moving.any():
                break
            for potential in self._potentials:
                _give_way(potential.cliques, gains, moving)
            labels[moving] = wanted[moving]
        return labels


def _adder(potential: Potential, w: np.ndarray, n_labels: int) -> Callable[[np.ndarray, np.ndarray], None]:
    """The quickest function of (labels, out) that adds one potential's local costs."""
    if is_pairwise(potential):
        return partial(_add_edges, edge_costs(potential, w, n_labels), potential.cliques)
    if isinstance(potential, PnPotts):
        return partial(_add_pn_potts, potential.costs(w), potential.cliques)
    if isinstance(potential, Table):
        arrays = potential.features, extended(w)[potential.index], potential.bins, potential.cliques
        return partial(_add_tables, *arrays, np.array(potential.shape, np.int64))
    return partial(_add_by_trial, potential.costs(w), potential, n_labels)


def _add_by_trial(
    costs: np.ndarray, potential: Potential, n_labels: int, labels: np.ndarray, out: np.ndarray
) -> None:
    """For any potential: give each clique its own copy of its nodes, and try every label in every place."""
    cliques, rows = potential.cliques, np.arange(len(costs))
    apart = replace(
        potential, cliques=np.where(cliques < 0, -1, np.arange(cliques.size).reshape(cliques.shape))
    )
    for i, nodes in enumerate(cliques.T):
        trial, present = labels[cliques], nodes >= 0
        for label in range(n_labels):
            trial[:, i] = label
            np.add.at(out[:, label], nodes[present], costs[rows, apart.states(trial.ravel())][present])


@hot_kernel
def _add_edges(edges: EdgeCosts, cliques: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    for e in range(len(cliques)):
        for side in range(2):
            add_costs(edges, e, side, labels[cliques[e, side]], out, cliques[e, 1 - side])


@hot_kernel
def _add_tables(
    features: np.ndarray,
    weights: np.ndarray,
    bins: np.ndarray,
    cliques: np.ndarray,
    shape: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    for c in range(len(cliques)):
        row, b = min(c, len(features) - 1), bins[min(c, len(bins) - 1)]
        state, stride = 0, weights.shape[1]
        for i in range(len(shape)):
            state = state * shape[i] + labels[cliques[c, i]]
        for i in range(len(shape)):
            p, stride = cliques[c, i], stride // shape[i]
            for label in range(shape[i]):
                s = state + (label - labels[p]) * stride
                for g in range(weights.shape[2]):
                    out[p, label] += features[row, min(s, features.shape[1] - 1), g] * weights[b, s, g]


@hot_kernel
def _add_pn_potts(costs: np.ndarray, cliques: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    mixed = costs.shape[1] - 1
    for c in range(len(cliques)):
        row, size = min(c, len(costs) - 1), cliques.shape[1]
        while cliques[c, size - 1] < 0:
            size -= 1
        if size == 1:
            for label in range(mixed):
                out[cliques[c, 0], label] += costs[row, label]
            continue
        # A node matters only if all the others agree, and then they agree with the first or the second.
        for witness in range(2):
            common, others = labels[cliques[c, witness]], 0
            for i in range(size):
                others += labels[cliques[c, i]] != common
            if others <= 1:
                for i in range(1) if witness else range(1, size):
                    if others == (labels[cliques[c, i]] != common):
                        out[cliques[c, i], common] += costs[row, common] - costs[row, mixed]


@hot_kernel
def _give_way(cliques: np.ndarray, gains: np.ndarray, moving: np.ndarray) -> None:
    """Of each clique's moving nodes, leave only the one that gains most."""
    for c in range(len(cliques)):
        leader = -1
        for i in range(cliques.shape[1]):
            p = cliques[c, i]
            if p >= 0 and moving[p]:
                if leader < 0 or gains[p] > gains[leader]:
                    leader, p = p, leader
                if p >= 0:
                    moving[p] = False
