"""The best labelling so far."""

from collections.abc import Callable

import numpy as np


class Incumbent:
    """Keeps the latest of the labellings of least energy that it is offered."""

    def __init__(self, energy_of: Callable[[np.ndarray], float], labels: np.ndarray) -> None:
        self._energy_of, self.labels, self.energy = energy_of, labels.copy(), energy_of(labels)

    def offer(self, labels: np.ndarray) -> float:
        """Returns the energy saved."""
        before, energy = self.energy, self._energy_of(labels)
        if energy <= before:
            self.labels, self.energy = labels.copy(), energy
        return before - self.energy
