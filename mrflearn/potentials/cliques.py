"""The kinds of potential: distances between labels, full tables, Pⁿ Potts, and a few patterns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mrflearn.kernels.jit import Arrays, hot_kernel
from mrflearn.kernels.simd import padded
from mrflearn.potentials.base import NONE, Potential, extended
from mrflearn.potentials.messages import BLOCK, JUMPS, POTTS, TOEPLITZ, toeplitz_rows
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError


class Distance(Potential):
    """The state of an edge with labels a and b is min(|a − b|, S − 1).

    Two states make a Potts potential, three tell small jumps from large ones, and as many states as
    labels make a free function V(|a − b|).
    """

    by_distance = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order != 2:
            raise InputError(
                f"the cliques of a Distance potential must be edges, [E, 2], not {self.cliques.shape}"
            )

    def states(self, labels: np.ndarray) -> np.ndarray:
        states = np.empty(len(self), np.int32)
        _distances(self.cliques, labels, self.n_states - 1, states)
        return states

    def mixed_states(self) -> np.ndarray:
        return np.arange(self.n_states) > 0

    def _lay_out(self, tables: np.ndarray, factors: np.ndarray, labels: int) -> tuple[int, np.ndarray]:
        width, last = padded(labels), self.n_states - 1
        if last <= JUMPS + 1:
            return max(last - 1, POTTS), tables.take(range(JUMPS + 2), axis=1, mode="clip")
        if width >= BLOCK and factors.shape[1] == 1 and np.all(factors >= 0):
            values = tables[:, np.minimum(np.abs(np.arange(1 - width, width)), min(last, labels - 1))]
            return TOEPLITZ, np.concatenate([toeplitz_rows(v) for v in values])
        return super()._lay_out(tables, factors, labels)


def potts(edges: np.ndarray, weights: np.ndarray, **arrays: np.ndarray) -> Distance:
    """Edges that pay only when their labels differ. `weights` is [G] or [B, G]: positions in w."""
    weights = np.atleast_2d(arguments.indices("weights", weights))
    return Distance(
        arguments.indices("edges", edges), np.stack([np.full_like(weights, NONE), weights], axis=1), **arrays
    )


@hot_kernel
def _distances(edges: np.ndarray, labels: np.ndarray, cap: int, states: np.ndarray) -> None:
    for e in range(len(edges)):
        states[e] = min(abs(labels[np.uintp(edges[e, 0])] - labels[np.uintp(edges[e, 1])]), cap)


@dataclass(eq=False)
class Table(Potential):
    """The state is the labelling's position in a C-ordered table of `shape`, one label count per node."""

    shape: tuple[int, ...] = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.shape) is not tuple or set(map(type, self.shape)) != {int}:  # Copies skip this.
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
        n_labels = costs.shape[1]
        for nodes, labels in zip(self.cliques.T, self.shape, strict=True):
            if labels > n_labels or (labels < n_labels and np.isfinite(costs[nodes, labels:]).any()):
                return f"of shape {self.shape} does not match the labels that its nodes allow"
        return None

    def local_costs(self, w: np.ndarray, labels: int) -> Callable[[np.ndarray, np.ndarray], None]:
        if self.is_pairwise:
            return super().local_costs(w, labels)
        terms = self.features, extended(w)[self.index], self.bins
        return partial(_add_table_costs, terms, self.cliques, np.array(self.shape, np.int64))


@hot_kernel
def _positions(cliques: np.ndarray, labels: np.ndarray, shape: np.ndarray, states: np.ndarray) -> None:
    """A table may be smaller than the graph. The labels beyond it are forbidden, and count as its last."""
    for c in range(len(cliques)):
        state = 0
        for i in range(len(shape)):
            state = state * shape[i] + min(labels[np.uintp(cliques[c, i])], shape[i] - 1)
        states[c] = state


@hot_kernel
def _add_table_costs(
    terms: Arrays, cliques: np.ndarray, shape: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    features, weights, bins = terms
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
        if len({pattern.tobytes() for pattern in self.patterns}) < len(self.patterns):
            raise InputError("a pattern is listed twice")

    def states(self, labels: np.ndarray) -> np.ndarray:
        states = np.empty(len(self), np.int32)
        _matches(self.cliques, labels, self.patterns, states)
        return states

    def mixed_states(self) -> np.ndarray:
        return np.append(np.ptp(self.patterns, axis=1) > 0, True)

    def validate(self, costs: np.ndarray, n_weights: int) -> str | None:
        if self.patterns.view(np.uint32).max(initial=0) >= costs.shape[1]:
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
