"""One table of any order to a slave.

A clique's table is built from its features when its turn comes, so no second copy of all tables exists. Seen
as a matrix [first node's label, the other nodes' labels], it is read in long runs whatever the label counts.
"""

from functools import cached_property
from typing import cast

import numpy as np

from mrflearn.kernels.jit import Arrays, hot_kernel, inline
from mrflearn.kernels.simd import (
    FORBIDDEN,
    LANES,
    aligned,
    load,
    lowest,
    minimum,
    row_argmin,
    row_min,
    splat,
    store,
)
from mrflearn.potentials import Table, extended
from mrflearn.slaves.base import Sweeping, Turn, transfer

# Nodes that lie in more slaves than this, on average, are crowded.
_CROWD = 16
# Masks the lanes past the end of a run. It is above any sum of forbidden labels.
_BEYOND = np.float32(1e30)


class TableCliques(Sweeping):
    """An exchange transfers 1/k, 1/(k − 1), ..., 1 of the min-marginals, each computed afresh."""

    is_local = True

    def prepare(self, w: np.ndarray) -> np.ndarray:
        return extended(w).astype(np.float32)

    @cached_property
    def _index(self) -> np.ndarray:
        """The potential's index, as [B, 1, G] if all states have the same weights."""
        index = self.potentials[0].index
        return index[:, :1].copy() if np.array_equal(index[:, 1:], index[:, :-1]) else index

    @cached_property
    def _parts(self) -> np.ndarray:
        """Crowded nodes get it all: what each slave kept back would need many passes to get round."""
        order = self.potentials[0].order
        crowded = len(self.nodes) > _CROWD * np.count_nonzero(np.bincount(self.nodes))
        return (np.ones(order) if crowded else 1 / np.arange(order, 0, -1)).astype(np.float32)

    def sweep(self, weights: np.ndarray, turn: Turn) -> None:
        table = cast(Table, self.potentials[0])
        run, width = table.n_states // table.shape[0] + LANES, turn.slots.theta.shape[1]
        costs = aligned(1, table.n_states + LANES)
        scratch = costs, aligned(1, run), aligned(table.order, run), aligned(1, width)
        terms = weights, table.features.reshape(len(table.features), -1), self._index, table.bins
        _solve(terms, np.array(table.shape, np.int64), self._parts, turn, scratch)


@inline
def _fill(
    weights: np.ndarray, features: np.ndarray, index: np.ndarray, costs: np.ndarray, n_states: int
) -> None:
    """One clique's table, from its features [(S or 1) · G] and index [S or 1, G]."""
    columns = index.shape[1]
    per_state = len(features) > columns
    # A stride that the compiler knows lets it vectorise the two commonest layouts.
    if per_state and len(index) == 1 and columns == 1:
        a = weights[index[0, 0]]
        for s in range(n_states):
            costs[s] = a * features[s]
    elif per_state and len(index) == 1 and columns == 2:
        a, b = weights[index[0, 0]], weights[index[0, 1]]
        for s in range(n_states):
            costs[s] = a * features[np.uintp(2 * s)] + b * features[np.uintp(2 * s + 1)]
    else:
        for s in range(n_states):
            total, row, start = np.float32(0), min(s, len(index) - 1), s * columns * per_state
            for g in range(columns):
                total += features[np.uintp(start + g)] * weights[index[np.uintp(row), g]]
            costs[s] = total


@inline
def _sum_unaries(theta: np.ndarray, first: int, shape: np.ndarray, later: np.ndarray) -> None:
    """Set `later[i]` to the summed unaries of the nodes after node i, for each labelling of them."""
    last, run = len(shape) - 1, 1
    store(later, last, 0, splat(_BEYOND))
    later[last, 0] = 0
    for i in range(last, 0, -1):
        for label in range(shape[i]):
            own = splat(theta[first + i, label])
            for j in range(0, run, LANES):
                store(later, i - 1, label * run + j, own + load(later, i, j))
        run *= shape[i]
        store(later, i - 1, run, splat(_BEYOND))


@inline
def _marginalize(
    table: np.ndarray, count: int, run: int, later: np.ndarray, i: int, unary: np.ndarray, out: np.ndarray
) -> None:
    """The min-marginals of node i, whose label is the first axis of `table`, [count, run]."""
    for j in range(0, out.shape[1], LANES):
        store(out, 0, j, splat(FORBIDDEN))
    for label in range(count):
        low = splat(_BEYOND)
        for j in range(0, run, LANES):
            low = minimum(low, load(table, 0, label * run + j) + load(later, i, j))
        out[0, label] = lowest(low) + unary[label]


@inline
def _eliminate(table: np.ndarray, count: int, run: int, unary: np.ndarray, out: np.ndarray) -> None:
    """Minimise over the first axis of `table`, [count, run], with its unary. `out` may be `table`."""
    for j in range(0, run, LANES):
        low = splat(_BEYOND)
        for label in range(count):
            low = minimum(low, load(table, 0, label * run + j) + splat(unary[label]))
        store(out, 0, j, low)


@hot_kernel
def _solve(terms: Arrays, shape: np.ndarray, parts: np.ndarray, turn: Turn, scratch: Arrays) -> None:
    (weights, features, index, bins), (costs, reduced, later, marginals) = terms, scratch
    slots, base, lo, hi, exchange = turn
    theta, labels, order, n_states = slots.theta, slots.labels, len(shape), costs.shape[1] - LANES
    for c in range(lo, hi):
        if c == lo or len(features) > 1 or len(bins) > 1:
            own = features[min(c, len(features) - 1)]
            _fill(weights, own, index[bins[min(c, len(bins) - 1)]], costs[0], n_states)
        first, table, run = base + c * order, costs, n_states
        _sum_unaries(theta, first, shape, later)
        for i in range(order if exchange else 1):
            s, run = first + i, run // shape[i]
            _marginalize(table, shape[i], run, later, i, theta[s], marginals)
            if i == 0:
                labels[s] = row_argmin(marginals, 0)
                best, rest = _BEYOND, 0
                for j in range(run):
                    value = costs[0, np.uintp(labels[s] * run + j)] + later[0, j]
                    if value < best:
                        best, rest = value, j
                for other in range(order - 1, 0, -1):
                    rest, labels[first + other] = divmod(rest, shape[other])
            if exchange:
                slots.energies[s] = theta[s, labels[s]]
                transfer(slots, s, marginals, 0, row_min(marginals, 0), parts[i])
                _eliminate(table, shape[i], run, theta[s], reduced)
                table = reduced
