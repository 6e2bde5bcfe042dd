"""A graph's energy at fixed weights, which every solver minimises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.adjacency import ROOT, Adjacency, depth_first
from mrflearn.potentials import NONE, Distance, Potential, Table, extended, higher_order, potts
from mrflearn.potentials.messages import EdgeCosts


class Sweep(NamedTuple):
    """The `order` in which to visit the nodes. In a forest, every node comes after its parent."""

    order: np.ndarray
    adjacency: Adjacency
    is_forest: bool


@dataclass(eq=False)
class Energy:
    """What `Graph.at(w)` gives. Each layout of it is made when a solver first asks for it.

    unary:      float32 [N, padded labels]. Forbidden labels and the padding cost `FORBIDDEN`.
    constant:   what was taken out of `unary`, where it would have used up the digits of float32.
    potentials: those that have cliques.
    """

    unary: np.ndarray
    n_labels: int
    constant: float
    potentials: Sequence[Potential]
    w: np.ndarray

    def __call__(self, labels: np.ndarray) -> float:
        """The energy of int32 `labels` [N], which must be allowed ones."""
        features = np.zeros(len(self.w) + 2)
        for potential in self.potentials:
            potential.add_features(labels, features)
        own = self.unary[np.arange(len(labels)), labels].sum(dtype=np.float64)
        return float(self.constant + own + extended(self.w) @ features)

    @property
    def n_nodes(self) -> int:
        return len(self.unary)

    @cached_property
    def pairwise(self) -> Potential:
        """All edges as one potential."""
        return _merged([p for p in self.potentials if p.is_pairwise], self.n_labels)

    @cached_property
    def edges(self) -> EdgeCosts:
        return self.pairwise.edge_costs(self.w, self.n_labels)

    @cached_property
    def sweep(self) -> Sweep:
        edges, nodes = self.pairwise.cliques, np.arange(self.n_nodes, dtype=np.int32)
        if len(edges) < len(nodes) and not higher_order(self.potentials):
            order, links = depth_first(edges, len(nodes))
            if np.count_nonzero(links != ROOT) == len(edges):
                rank = np.empty_like(order)
                rank.put(order, nodes)
                return Sweep(order, Adjacency.of(edges, rank), is_forest=True)
        return Sweep(nodes, Adjacency.of(edges, nodes), is_forest=False)

    def local_costs(self, labels: np.ndarray) -> np.ndarray:
        """What each label costs a node if all others keep theirs, up to a constant. Laid out as `unary`."""
        costs = self.unary.copy()
        for add in self._local_costs:
            add(labels, costs)
        return costs

    @cached_property
    def _local_costs(self) -> list[Callable[[np.ndarray, np.ndarray], None]]:
        return [potential.local_costs(self.w, self.n_labels) for potential in self.potentials]


def _merged(potentials: Sequence[Potential], labels: int) -> Potential:
    """Pairwise potentials as one, whose states are fine enough for them all."""
    if len(potentials) < 2:
        return potentials[0] if potentials else potts(np.empty((0, 2)), np.array([NONE]))
    by_distance = all(potential.by_distance for potential in potentials)
    n_states = max(potential.n_states for potential in potentials) if by_distance else labels**2
    columns = max(potential.index.shape[2] for potential in potentials)
    varying = any(potential.features.shape[1] > 1 for potential in potentials)

    index, features, bins, n_bins = [], [], [], 0
    for potential in potentials:
        states = (
            np.arange(n_states).clip(max=potential.n_states - 1)
            if by_distance
            else potential.pair_states(labels).ravel()
        )
        padding = ((0, 0), (0, 0), (0, columns - potential.index.shape[2]))
        own = np.pad(potential.features.take(states if varying else [0], axis=1, mode="clip"), padding)
        features.append(np.broadcast_to(own, (len(potential), *own.shape[1:])))
        index.append(np.pad(potential.index[:, states], padding, constant_values=NONE))
        bins.append(np.broadcast_to(potential.bins + n_bins, len(potential)))
        n_bins += len(potential.index)
    arrays = map(np.concatenate, ([potential.cliques for potential in potentials], index, features, bins))
    return Distance(*arrays) if by_distance else Table(*arrays, shape=(labels, labels))
