"""Potentials on cliques of any order: full tables, Pⁿ Potts, and a few patterns with costs of their own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials.base import Potential, extended
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError


@dataclass(eq=False)
class Table(Potential):
    """The state is the labelling's position in a C-ordered table of `shape`, one label count per node."""

    shape: tuple[int, ...] = field(kw_only=True)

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
        if problem := super().validate(costs, n_weights):
            return problem
        for nodes, labels in zip(self.cliques.T, self.shape, strict=True):
            if labels > costs.shape[1] or np.isfinite(costs[nodes, labels:]).any():
                return f"of shape {self.shape} does not match the labels that its nodes allow"
        return None

    def local_costs(self, w: np.ndarray, labels: int) -> Callable[[np.ndarray, np.ndarray], None]:
        if self.is_pairwise:
            return super().local_costs(w, labels)
        arrays = self.features, extended(w)[self.index], self.bins, self.cliques
        return partial(_add_table_costs, *arrays, np.array(self.shape, np.int64))


@hot_kernel
def _positions(cliques: np.ndarray, labels: np.ndarray, shape: np.ndarray, states: np.ndarray) -> None:
    for c in range(len(cliques)):
        state = 0
        for i in range(len(shape)):
            state = state * shape[i] + labels[cliques[c, i]]
        states[c] = state


@hot_kernel
def _add_table_costs(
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


class PnPotts(Potential):
    """The Pⁿ Potts potential of Kohli, Kumar and Torr (eq. 38 of the paper).

    State l means that all nodes take label l. The last state, one past the labels, is anything else.
    """

    by_agreement = True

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
        return partial(_add_agreement_costs, self.costs(w), self.cliques)


@hot_kernel
def _common_labels(cliques: np.ndarray, labels: np.ndarray, mixed: int, states: np.ndarray) -> None:
    for c in range(len(cliques)):
        first, differs = labels[cliques[c, 0]], False
        for i in range(1, cliques.shape[1]):
            differs |= (cliques[c, i] >= 0) & (labels[cliques[c, i]] != first)
        states[c] = mixed if differs else first


@hot_kernel
def _add_agreement_costs(costs: np.ndarray, cliques: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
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


@dataclass(eq=False)
class Pattern(Potential):
    """State i means that the clique's labels are `patterns[i]`, [P, k]. State P is anything else."""

    patterns: np.ndarray = field(kw_only=True)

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
