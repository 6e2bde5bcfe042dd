"""Sparse potentials: a few labellings have their own cost and all others share one."""

from dataclasses import dataclass, field

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials.base import Potential
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.pattern_chains import PatternChains


@dataclass(eq=False)
class Pattern(Potential):
    """State i means that the clique's labels are `patterns[i]`, [P, k]. State P is anything else."""

    patterns: np.ndarray = field(kw_only=True)

    slaves = PatternChains

    def __post_init__(self) -> None:
        super().__post_init__()
        self.patterns = arguments.indices("patterns", self.patterns)
        if self.patterns.shape != (self.n_states - 1, self.order):
            raise InputError(
                f"patterns {self.patterns.shape} do not fit {self.n_states} states on {self.order} nodes"
            )
        if len(np.unique(self.patterns, axis=0)) < len(self.patterns):
            raise InputError("a pattern is listed twice")

    def states(self, labels: np.ndarray) -> np.ndarray:
        states = np.empty(len(self), np.int32)
        _matches(self.cliques, labels, self.patterns, states)
        return states

    def mixed_states(self) -> np.ndarray:
        return np.append(np.ptp(self.patterns, axis=1) > 0, True)

    def validate(self, costs: np.ndarray, n_weights: int) -> str | None:
        if not np.isin(self.patterns, range(costs.shape[1])).all():
            return f"names a label outside 0 to {costs.shape[1] - 1}"
        return super().validate(costs, n_weights)


@hot_kernel
def _matches(cliques: np.ndarray, labels: np.ndarray, patterns: np.ndarray, states: np.ndarray) -> None:
    for c in range(len(cliques)):
        states[c] = len(patterns)
        for p in range(len(patterns)):
            i = 0
            while i < cliques.shape[1] and labels[cliques[c, i]] == patterns[p, i]:
                i += 1
            if i == cliques.shape[1]:
                states[c] = p
                break
