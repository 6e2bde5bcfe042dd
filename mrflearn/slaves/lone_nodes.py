"""Nodes that lie in no clique."""

import numpy as np

from mrflearn.slaves.base import Exchanging, Slots


class LoneNodes(Exchanging):
    """Each slave is one node, which no other slave has."""

    is_local = True

    def minimize(self, prepared: np.ndarray, theta: np.ndarray, labels: np.ndarray, lo: int, hi: int) -> None:
        labels[lo:hi] = theta[lo:hi].argmin(axis=1)

    def average(self, prepared: np.ndarray, slots: Slots, base: int, lo: int, hi: int) -> None:
        self.minimize(prepared, slots.theta, slots.labels, base + lo, base + hi)
        slots.energies[base + lo : base + hi] = slots.theta[base + lo : base + hi].min(axis=1)
