"""The Pⁿ Potts potential of Kohli, Kumar and Torr (eq. 38 of the paper)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials.base import Potential
from mrflearn.slaves.pn_potts_cliques import PnPottsCliques


class PnPotts(Potential):
    """State l means that all nodes take label l. The last state, one past the labels, is anything else."""

    by_agreement = True
    slaves = PnPottsCliques

    def states(self, labels: np.ndarray) -> np.ndarray:
        states = np.empty(len(self), np.int32)
        _common_labels(self.cliques, labels, self.n_states - 1, states)
        return states

    def mixed_states(self) -> np.ndarray:
        return np.arange(self.n_states) == self.n_states - 1

    def validate(self, costs: np.ndarray, n_weights: int) -> str | None:
        if self.n_states != costs.shape[1] + 1:
            return f"needs {costs.shape[1] + 1} states, one per label and one for mixed labels"
        return super().validate(costs, n_weights)

    def local_costs(self, w: np.ndarray, labels: int) -> Callable[[np.ndarray, np.ndarray], None]:
        return partial(_add_local_costs, self.costs(w), self.cliques)


@hot_kernel
def _common_labels(cliques: np.ndarray, labels: np.ndarray, mixed: int, states: np.ndarray) -> None:
    for c in range(len(cliques)):
        first, differs = labels[cliques[c, 0]], False
        for i in range(1, cliques.shape[1]):
            differs |= (cliques[c, i] >= 0) & (labels[cliques[c, i]] != first)
        states[c] = mixed if differs else first


@hot_kernel
def _add_local_costs(costs: np.ndarray, cliques: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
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
