"""The Pⁿ Potts potential of Kohli, Kumar and Torr (eq. 38 of the paper)."""

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials.base import Potential


class PnPotts(Potential):
    """State l means that all nodes take label l. The last state, one past the labels, is anything else."""

    def states(self, labels: np.ndarray) -> np.ndarray:
        states = np.empty(len(self), np.int32)
        _common_labels(self.cliques, labels, self.n_states - 1, states)
        return states

    def mixed_states(self) -> np.ndarray:
        return np.arange(self.n_states) == self.n_states - 1


@hot_kernel
def _common_labels(cliques: np.ndarray, labels: np.ndarray, mixed: int, states: np.ndarray) -> None:
    for c in range(len(cliques)):
        first, differs = labels[cliques[c, 0]], False
        for i in range(1, cliques.shape[1]):
            differs |= (cliques[c, i] >= 0) & (labels[cliques[c, i]] != first)
        states[c] = mixed if differs else first
