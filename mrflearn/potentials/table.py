"""Cliques with one state for every labelling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials.base import Potential, extended
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.table_cliques import TableCliques


@dataclass(eq=False)
class Table(Potential):
    """The state is the labelling's position in a C-ordered table of `shape`, one label count per node."""

    shape: tuple[int, ...] = field(kw_only=True)

    slaves = TableCliques

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shape = tuple(arguments.indices("shape", self.shape).ravel().tolist())
        if len(self.shape) != self.order or math.prod(self.shape) != self.n_states or min(self.shape) < 1:
            raise InputError(
                f"a table of shape {self.shape} does not fit {self.n_states} states on {self.order} nodes"
            )

    def states(self, labels: np.ndarray) -> np.ndarray:
        states = np.empty(len(self), np.int32)
        _positions(self.cliques, labels, np.array(self.shape, np.int64), states)
        return states

    def mixed_states(self) -> np.ndarray:
        return np.ptp(np.indices(self.shape), axis=0).ravel() > 0

    @property
    def is_pairwise(self) -> bool:
        return self.order == 2

    def validate(self, costs: np.ndarray, n_weights: int) -> str | None:
        if fault := super().validate(costs, n_weights):
            return fault
        for nodes, labels in zip(self.cliques.T, self.shape, strict=True):
            if labels > costs.shape[1] or np.isfinite(costs[nodes, labels:]).any():
                return f"of shape {self.shape} does not match the labels that its nodes allow"
        return None

    def local_costs(self, w: np.ndarray, labels: int) -> Callable[[np.ndarray, np.ndarray], None]:
        if self.is_pairwise:
            return super().local_costs(w, labels)
        arrays = self.features, extended(w)[self.index], self.bins, self.cliques
        return partial(_add_local_costs, *arrays, np.array(self.shape, np.int64))


@hot_kernel
def _positions(cliques: np.ndarray, labels: np.ndarray, shape: np.ndarray, states: np.ndarray) -> None:
    for c in range(len(cliques)):
        state = 0
        for i in range(len(shape)):
            state = state * shape[i] + labels[cliques[c, i]]
        states[c] = state


@hot_kernel
def _add_local_costs(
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
