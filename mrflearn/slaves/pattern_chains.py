"""Rows of overlapping pattern cliques, solved by the Viterbi algorithm. One clique is a row too."""

from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from mrflearn.kernels.jit import ZERO, hot_kernel, inline
from mrflearn.kernels.simd import FORBIDDEN, aligned
from mrflearn.slaves.base import Slots, Sweeping, transfer
from mrflearn.slaves.pattern_automaton import Automaton
from mrflearn.slaves.windows import sliding_rows

if TYPE_CHECKING:
    from mrflearn.potentials import Pattern, Potential

# The least part of its min-marginals that a node transfers; the rest is left for the nodes after it.
_PART = 0.25


class PatternChains(Sweeping):
    """Each slave's cliques are windows on its slots, a fixed stride apart and in order.

    The automaton knows exactly which windows match, so costs may have either sign. A clique takes time in
    proportion to patterns · nodes · labels.
    """

    @classmethod
    def of_rows(cls, potential: "Potential", n_labels: int) -> Self:
        """The rows in which the potential's cliques overlap as sliding windows."""
        reading, stride, rows = sliding_rows(potential.cliques)
        chosen, lengths = np.concatenate(rows), np.array([len(row) for row in rows])
        overlap = potential.order - stride
        firsts = np.arange(len(chosen)) * stride + np.repeat(np.arange(len(rows)), lengths) * overlap
        slots = firsts[:, None] + np.argsort(reading)
        starts = np.append(0, np.cumsum(lengths * stride + overlap))
        nodes = np.empty(starts[-1], np.int32)
        nodes[slots] = potential.cliques[chosen]
        return cls(nodes, starts, [potential.take(chosen, slots)], n_labels)

    @cached_property
    def _automaton(self) -> Automaton:
        potential = cast("Pattern", self.potentials[0])
        # Each slave starts with a whole window, and every further one adds a stride.
        further = len(potential) - len(self)
        stride = (len(self.nodes) - len(self) * potential.order) // further if further else potential.order
        return Automaton.of(potential.patterns[:, np.argsort(potential.cliques[0])], stride, self.n_labels)

    def prepare(self, w: np.ndarray) -> np.ndarray:
        """What each pattern costs more than no pattern, [C or 1, P + 1]."""
        costs = self.potentials[0].costs(w)
        return costs - costs[:, -1:]

    def sweep(self, costs: np.ndarray, slots: Slots, base: int, lo: int, hi: int, exchange: bool) -> None:
        automaton, order = self._automaton, self.potentials[0].order
        length, states = np.diff(self.starts[lo : hi + 1]).max(initial=0), np.diff(automaton.phases).max()
        scratch = (
            np.empty((length + 1, states)),
            np.empty((2, states)),
            np.empty(self.n_labels),
            aligned(1, slots.theta.shape[1]),
        )
        _solve(automaton, costs, order, self.starts, slots, base, lo, hi, exchange, *scratch)


@inline
def _step(
    automaton: Automaton, costs: np.ndarray, order: int, window: int, t: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transitions at node t of a slave whose first clique is `window`, and the costs of matches."""
    stride = len(automaton.phases) - 1
    lo, hi = automaton.phases[t % stride], automaton.phases[t % stride + 1]
    ending = min(window + max(t + 1 - order, 0) // stride, len(costs) - 1)
    return automaton.following[lo:hi], automaton.completed[lo:hi], costs[ending]


@hot_kernel
def _solve(
    automaton: Automaton,
    costs: np.ndarray,
    order: int,
    starts: np.ndarray,
    slots: Slots,
    base: int,
    lo: int,
    hi: int,
    exchange: bool,
    ahead: np.ndarray,
    behind: np.ndarray,
    totals: np.ndarray,
    marginals: np.ndarray,
) -> None:
    """`ahead[t, state]` is the least cost of the nodes from t on, and `behind[t % 2]` of those before."""
    theta, labels, stride, n_labels = slots.theta, slots.labels, len(automaton.phases) - 1, len(totals)
    for slave in range(lo, hi):
        first, length = base + starts[slave], starts[slave + 1] - starts[slave]
        window = (starts[slave] - slave * (order - stride)) // stride
        ahead[length].fill(0)
        for t in range(length - 1, -1, -1):
            following, completed, extra = _step(automaton, costs, order, window, t)
            for state in range(len(following)):
                low = np.inf
                for label in range(n_labels):
                    rest = ahead[t + 1, np.uintp(following[state, label])]
                    low = min(low, rest + extra[np.uintp(completed[state, label])] + theta[first + t, label])
                ahead[t, state] = low

        here = 0
        behind[0].fill(np.inf)
        behind[0, 0] = 0
        for t in range(length):
            following, completed, extra = _step(automaton, costs, order, window, t)
            s, best = first + t, np.inf
            for label in range(n_labels):
                value = ahead[t + 1, following[here, label]] + extra[completed[here, label]] + theta[s, label]
                if value < best:
                    best, labels[s] = value, label
            here = following[here, labels[s]]
            if not exchange:
                continue

            before, after = behind[t % 2], behind[1 - t % 2]
            totals.fill(np.inf)
            for state in range(len(following)):
                for label in range(n_labels):
                    rest = ahead[t + 1, np.uintp(following[state, label])]
                    rest += extra[np.uintp(completed[state, label])] + theta[s, label]
                    totals[label] = min(totals[label], before[state] + rest)
            marginals[0].fill(FORBIDDEN)
            for label in range(n_labels):
                marginals[0, label] = totals[label] - totals[labels[s]]
            slots.energies[s] = theta[s, labels[s]]
            transfer(slots, s, marginals, ZERO, np.float32(0), np.float32(max(_PART, 1 / (length - t))))
            after.fill(np.inf)
            for state in range(len(following)):
                for label in range(n_labels):
                    there = np.uintp(following[state, label])
                    total = before[state] + extra[np.uintp(completed[state, label])] + theta[s, label]
                    after[there] = min(after[there], total)
