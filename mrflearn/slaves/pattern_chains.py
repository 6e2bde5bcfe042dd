"""Rows of overlapping pattern cliques, solved by the Viterbi algorithm. One clique is a row too."""

from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np

from mrflearn.kernels.adjacency import longest, offsets
from mrflearn.kernels.jit import Arrays, hot_kernel, inline
from mrflearn.kernels.simd import FORBIDDEN, aligned
from mrflearn.potentials import Pattern, Potential
from mrflearn.slaves.base import Sweeping, Turn, transfer

# The least part of its min-marginals that a node transfers; the rest is left for the nodes after it.
_PART = 0.25
# The cliques whose neighbours are searched for a way of sliding.
_PROBES = 8


class Automaton(NamedTuple):
    """The automaton of Aho and Corasick, for patterns that may start only at every `stride`-th node.

    It reads a chain's labels one by one. Its state is the longest start of a pattern that is under way.

    phases:    int64 [stride + 1]. Before node t, the state is one of the rows `phases[f]:phases[f + 1]`,
               where f = t mod stride. The first of them means that no pattern is under way.
    following: int32 [states, labels], the next state, counted from the first row of its phase.
    completed: int32 [states, labels], the pattern that the label completes, or the number of patterns.
    """

    phases: np.ndarray
    following: np.ndarray
    completed: np.ndarray

    @classmethod
    def of(cls, patterns: np.ndarray, stride: int, n_labels: int) -> "Automaton":
        """For `patterns`, [P, k], in the order of reading. There are at most P · k + stride states."""
        count, order = patterns.shape
        # following[f] holds the rows of phase f. Each pattern's present state is a row of its phase.
        following = [np.zeros((1, n_labels), np.int32) for _ in range(stride)]
        states = np.zeros(count, np.intp)
        for depth in range(order - 1):
            here, there = depth % stride, (depth + 1) % stride
            steps, states = np.unique(states * n_labels + patterns[:, depth], return_inverse=True)
            # Where a pattern breaks off, go on as the longest shorter start would: the step's target so far.
            fallbacks = following[here].flat[steps]
            following[here].flat[steps] = len(following[there]) + np.arange(len(steps))
            states += len(following[there])
            following[there] = np.concatenate([following[there], following[there][fallbacks]])
        phases = offsets([len(rows) for rows in following])
        completed = np.full((phases[-1], n_labels), count, np.int32)
        completed[phases[(order - 1) % stride] + states, patterns[:, -1]] = np.arange(count)
        return cls(phases, np.concatenate(following), completed)


class PatternChains(Sweeping):
    """Each slave's cliques are windows on its slots, a fixed stride apart and in order.

    The automaton knows exactly which windows match, so costs may have either sign. A clique takes time in
    proportion to patterns · nodes · labels.
    """

    @classmethod
    def of_rows(cls, potential: Potential, n_labels: int) -> Self:
        """The rows in which the potential's cliques overlap as sliding windows."""
        reading, stride, rows = sliding_rows(potential.cliques)
        chosen, lengths = np.concatenate(rows), np.array([len(row) for row in rows])
        overlap = potential.order - stride
        firsts = np.arange(len(chosen)) * stride + np.repeat(np.arange(len(rows)), lengths) * overlap
        slots = firsts[:, None] + np.argsort(reading)
        starts = offsets(lengths * stride + overlap)
        nodes = np.empty(starts[-1], np.int32)
        nodes[slots] = potential.cliques[chosen]
        return cls(nodes, starts, [potential.take(chosen, slots)], n_labels)

    @cached_property
    def _automaton(self) -> Automaton:
        potential = cast(Pattern, self.potentials[0])
        # Each slave starts with a whole window, and every further one adds a stride.
        further = len(potential) - len(self)
        stride = (len(self.nodes) - len(self) * potential.order) // further if further else potential.order
        return Automaton.of(potential.patterns[:, np.argsort(potential.cliques[0])], stride, self.n_labels)

    def prepare(self, w: np.ndarray) -> np.ndarray:
        """What each pattern costs more than no pattern, [C or 1, P + 1]."""
        costs = self.potentials[0].costs(w)
        return costs - costs[:, -1:]

    def sweep(self, costs: np.ndarray, turn: Turn) -> None:
        length = longest(self.starts[turn.lo : turn.hi + 1])
        states, marginals = longest(self._automaton.phases), aligned(1, turn.slots.theta.shape[1])
        scratch = np.empty((length + 1, states)), np.empty((2, states)), np.empty(self.n_labels), marginals
        _solve(self._automaton, costs, self.potentials[0].order, self.starts, turn, scratch)


def sliding_rows(cliques: np.ndarray) -> tuple[np.ndarray, int, list[list[int]]]:
    """An order in which to read a clique's nodes, a stride, and rows of cliques that hold each one once.

    Read in that order, a clique is the one before it in its row moved on by `stride` new nodes. So a 3×3
    window that moves right is read by columns, with stride 3. A clique that overlaps no other is its own row.
    """
    reading, stride = _best_slide(cliques)
    windows, overlap = cliques[:, reading].tolist(), cliques.shape[1] - stride
    if not overlap:
        return reading, stride, [[c] for c in range(len(windows))]
    by_start = {tuple(window[:overlap]): c for c, window in enumerate(windows)}
    after = [by_start.get(tuple(window[stride:])) for window in windows]
    followers, taken, rows = set(after), set(), []
    for start in sorted(range(len(windows)), key=followers.__contains__):
        row: list[int] = []
        c: int | None = start
        seen = set(windows[start][:overlap])
        # A row ends before it comes back to one of its nodes, as it would on a ring.
        while c is not None and c not in taken and seen.isdisjoint(windows[c][overlap:]):
            seen.update(windows[c][overlap:])
            taken.add(c)
            row.append(c)
            c = after[c]
        if row:
            rows.append(row)
    return reading, stride, rows


def _best_slide(cliques: np.ndarray) -> tuple[np.ndarray, int]:
    """The reading order and stride of the largest overlap between a few cliques and their neighbours."""
    order = cliques.shape[1]
    best = np.arange(order), order
    for probe in cliques[:: -(-len(cliques) // _PROBES)]:
        shared = np.isin(cliques, probe).sum(axis=1)
        for other in np.argsort(-shared, kind="stable")[: 2 * _PROBES]:
            stride = order - int(shared[other])
            if 0 < stride < best[1] and (reading := _reading(probe.tolist(), cliques[other].tolist())):
                best = np.array(reading), stride
    return best


def _reading(window: list[int], moved: list[int]) -> list[int] | None:
    """The order of positions in which `moved` starts with the end of `window`, if there is one."""
    tracks = [[i] for i, node in enumerate(window) if node not in moved]
    for track in tracks:
        while moved[track[-1]] in window:
            track.append(window.index(moved[track[-1]]))
    tracks.sort(key=len, reverse=True)
    if sum(map(len, tracks)) < len(window) or len(tracks[0]) > len(tracks[-1]) + 1:
        return None
    return [tracks[i % len(tracks)][i // len(tracks)] for i in range(len(window))]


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
    automaton: Automaton, costs: np.ndarray, order: int, starts: np.ndarray, turn: Turn, scratch: Arrays
) -> None:
    """`ahead[t, state]` is the least cost of the nodes from t on, and `behind[t % 2]` of those before."""
    (slots, base, lo, hi, exchange), (ahead, behind, totals, marginals) = turn, scratch
    theta, labels, stride, n_labels = slots.theta, slots.labels, len(automaton.phases) - 1, len(totals)
    for slave in range(lo, hi):
        first, length = base + starts[slave], starts[slave + 1] - starts[slave]
        window = (starts[slave] - slave * (order - stride)) // stride
        ahead[length].fill(0.0)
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
            transfer(slots, s, marginals, 0, np.float32(0), np.float32(max(_PART, 1 / (length - t))))
            after.fill(np.inf)
            for state in range(len(following)):
                for label in range(n_labels):
                    there = np.uintp(following[state, label])
                    total = before[state] + extra[np.uintp(completed[state, label])] + theta[s, label]
                    after[there] = min(after[there], total)
