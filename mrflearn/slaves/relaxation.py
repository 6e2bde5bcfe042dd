"""A graph cut into slaves, with its dual variables (section 2 of the paper)."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph
from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import LANES, aligned, load, padded, row_add, row_copy, row_subtract, splat, store
from mrflearn.potentials import extended
from mrflearn.runtime import threads
from mrflearn.slaves.base import Exchanging, LoneNodes, Slaves, Slots

# Unaries are computed this many values at a time, so that no whole copy of them ever exists.
_UNARY_CHUNK = 1 << 16


class Minima(NamedTuple):
    """The sum of the slaves' minima, a lower bound on the energy, and their minimisers' `clique_features`."""

    bound: float
    clique_features: np.ndarray


class Rings(NamedTuple):
    """Each node's `first` slot, and the `counts` of its slots, |I_p|. Both are int32 [N]."""

    first: np.ndarray
    counts: np.ndarray

    def part(self, lo: int, hi: int) -> "Rings":
        return Rings(self.first[lo:hi], self.counts[lo:hi])


class Relaxation:
    """The duals are kept as the slaves' own unaries θ = λ + u / |I_p| (eq. 7), one row for each slot.

    Call `set_weights`, then `minimize` or `average`, which leave the minimisers in `slots.labels`.
    `unary(w, lo, hi)` replaces the graph's own unaries, for example with loss-augmented ones.
    """

    def __init__(
        self,
        graph: Graph,
        families: Sequence[Slaves],
        unary: Callable[[np.ndarray, int, int], np.ndarray] | None = None,
    ) -> None:
        self.graph = graph
        self._unary = unary or graph.unary
        self.families = list(families)
        alone = np.ones(graph.n_nodes, bool)
        for slaves in families:
            alone[slaves.nodes] = False
        if alone.any():
            nodes = np.flatnonzero(alone).astype(np.int32)
            self.families.append(LoneNodes(nodes, np.arange(len(nodes) + 1), [], graph.n_labels))

        self.bases = np.cumsum([0] + [len(slaves.nodes) for slaves in self.families]).tolist()
        size = self.bases[-1]
        self.slots = Slots(
            aligned(size, padded(graph.n_labels)),
            np.empty(size, np.int32),
            np.zeros(size, np.int32),
            np.zeros(size, np.float32),
        )
        self.rings = Rings(np.full(graph.n_nodes, -1, np.int32), np.zeros(graph.n_nodes, np.int32))
        last = np.empty(graph.n_nodes, np.int32)
        for slaves, base in zip(self.families, self.bases, strict=False):
            _link(slaves.nodes, base, self.slots.successor, self.rings, last)
        self._disjoint = [np.bincount(slaves.nodes).max() == 1 for slaves in self.families]
        self.w: np.ndarray | None = None

    @property
    def can_average(self) -> bool:
        return all(isinstance(slaves, Exchanging) for slaves in self.families)

    @property
    def is_local(self) -> bool:
        """Whether the best duals give the bound of the usual LP relaxation, and no tighter one."""
        return all(slaves.is_local for slaves in self.families)

    @property
    def has_duals(self) -> bool:
        """Whether any node is in two slaves. If none is, the slaves solve the graph exactly."""
        return len(self.slots.labels) > self.graph.n_nodes

    @cached_property
    def _slot_shares(self) -> np.ndarray:
        return 1 / self.slot_labels(self.rings.counts)

    def set_weights(self, w: np.ndarray, *, project: bool = False) -> None:
        """Move to new weights and keep λ. `project` also removes rounding errors from the sums of θ."""
        if project or self.w is None or self.graph.unaries:
            step = max(1, _UNARY_CHUNK // self.slots.theta.shape[1])
            threads.each(partial(self._project, w, step), range(0, self.graph.n_nodes, step))
        self.w = w
        self._prepared = [slaves.prepare(w) for slaves in self.families]

    def _project(self, w: np.ndarray, step: int, lo: int) -> None:
        _project(self.slots, self.rings.part(lo, lo + step), self._unary(w, lo, lo + step))

    def minimize(self) -> Minima:
        """Minimise every slave."""
        for f, slaves in enumerate(self.families):
            threads.split(partial(self.minimize_range, f), len(slaves), self._work(f))
        return self._minima()

    def minimize_range(self, f: int, lo: int, hi: int) -> None:
        """Minimise slaves lo to hi of family f."""
        slaves, own = self.families[f], slice(self.bases[f], self.bases[f + 1])
        theta, labels = self.slots.theta[own], self.slots.labels[own]
        slaves.minimize(self._prepared[f], theta, labels, lo, hi)
        _gather(theta, labels, self.slots.energies[own], slaves.starts[lo], slaves.starts[hi])

    def average(self) -> Minima:
        """Minimise the slaves in turn, each passing its min-marginals to those after it.

        The bound is exact for the duals as they would be without the transfer from each node's last slave
        to its first, which leaves the sender's minimum as it was.
        """
        for f, slaves in enumerate(self.families):
            assert isinstance(slaves, Exchanging)
            run = partial(slaves.exchange, self._prepared[f], self.slots, self.bases[f])
            threads.split(run, len(slaves), self._work(f) if self._disjoint[f] else 0)
        return self._minima()

    def _work(self, f: int) -> int:
        return len(self.families[f].nodes) * self.slots.theta.shape[1]

    def _minima(self) -> Minima:
        assert self.w is not None
        joint = self.clique_features()
        return Minima(float(self.slots.energies.sum(dtype=np.float64) + extended(self.w) @ joint), joint)

    def ascend(self, step: float) -> None:
        """Move the duals along the subgradient that the latest minimisers give (eq. 31)."""
        self._over_nodes(_ascend, step)

    def scale_duals(self, factor: float) -> None:
        """Multiply λ by a factor."""
        self._over_nodes(_scale, factor)

    def _over_nodes(self, update: Callable[..., None], amount: float) -> None:
        def run(lo: int, hi: int) -> None:
            row = aligned(1, self.slots.theta.shape[1])
            update(self.slots, self.rings.part(lo, hi), np.float32(amount), row)

        if self.has_duals:
            threads.split(run, self.graph.n_nodes, len(self.slots.labels))

    def disagreement(self) -> float:
        """The squared length of the subgradient in λ. It is 0 when all slaves agree."""
        return _disagreement(self.slots, self.rings, np.zeros(self.graph.n_labels))

    def node_labels(self) -> np.ndarray:
        """A labelling of the graph: each node's label in the last slave that has it."""
        labels = np.empty(self.graph.n_nodes, np.int32)
        for slaves, base in zip(self.families, self.bases, strict=False):
            labels[slaves.nodes] = self.slots.labels[base : base + len(slaves.nodes)]
        return labels

    def slot_labels(self, labels: np.ndarray) -> np.ndarray:
        """A labelling of the graph, copied to every slot."""
        return np.concatenate([labels[slaves.nodes] for slaves in self.families])

    def clique_features(self) -> np.ndarray:
        """The features of the slaves' cliques under the slots' labels, [weights + 2]."""
        assert self.w is not None
        joint = np.zeros(len(self.w) + 2)
        for slaves, base in zip(self.families, self.bases, strict=False):
            for potential in slaves.potentials:
                potential.add_features(self.slots.labels[base:], joint)
        return joint

    def features(self, clique_features: np.ndarray) -> np.ndarray:
        """The slaves' features (eq. 27), [weights]: those of their cliques, and of their unaries."""
        joint = clique_features.copy()
        for slaves, base in zip(self.families, self.bases, strict=False):
            for unary in self.graph.unaries:
                unary.add_features(slaves.nodes, self.slots.labels[base:], self._slot_shares[base:], joint)
        return joint[:-2]


@hot_kernel
def _link(nodes: np.ndarray, base: int, successor: np.ndarray, rings: Rings, last: np.ndarray) -> None:
    """Add a family's slots to the rings of their nodes."""
    for i in range(len(nodes)):
        p, s = nodes[i], base + i
        if rings.counts[p]:
            successor[last[p]] = s
        else:
            rings.first[p] = s
        successor[s], last[p] = rings.first[p], s
        rings.counts[p] += 1


@inline
def _ring(rings: Rings, p: int) -> tuple[int, int, np.float32]:
    """A node's first slot, the number of its slots, and the share of each."""
    return rings.first[p], rings.counts[p], np.float32(1) / np.float32(rings.counts[p])


@hot_kernel
def _project(slots: Slots, rings: Rings, unary: np.ndarray) -> None:
    """Make each node's slots sum to its unary, by sharing out the difference. Spoils `unary`."""
    theta = slots.theta
    for p in range(len(unary)):
        s, count, share = _ring(rings, p)
        for _ in range(count):
            row_subtract(unary, p, theta, s)
            s = slots.successor[s]
        for _ in range(count):
            for j in range(0, theta.shape[1], LANES):
                store(theta, s, j, load(theta, s, j) + load(unary, p, j) * splat(share))
            s = slots.successor[s]


@hot_kernel
def _gather(theta: np.ndarray, labels: np.ndarray, energies: np.ndarray, lo: int, hi: int) -> None:
    for s in range(lo, hi):
        energies[s] = theta[np.uintp(s), np.uintp(labels[s])]


@hot_kernel
def _scale(slots: Slots, rings: Rings, factor: np.float32, row: np.ndarray) -> None:
    theta = slots.theta
    for p in range(len(rings.first)):
        s, count, share = _ring(rings, p)
        row_copy(row, 0, theta, s)
        for _ in range(count - 1):
            s = slots.successor[s]
            row_add(row, 0, theta, s)
        for _ in range(count):
            for j in range(0, theta.shape[1], LANES):
                mean = load(row, 0, j) * splat(share)
                store(theta, s, j, mean + (load(theta, s, j) - mean) * splat(factor))
            s = slots.successor[s]


@inline
def _agree(slots: Slots, first: int) -> bool:
    s = slots.successor[first]
    while s != first and slots.labels[s] == slots.labels[first]:
        s = slots.successor[s]
    return s == first


@hot_kernel
def _ascend(slots: Slots, rings: Rings, step: np.float32, row: np.ndarray) -> None:
    theta, labels = slots.theta, slots.labels
    for p in range(len(rings.first)):
        if _agree(slots, rings.first[p]):
            continue
        s, count, share = _ring(rings, p)
        for j in range(0, theta.shape[1], LANES):
            store(row, 0, j, splat(0.0))
        for _ in range(count):
            theta[s, labels[s]] += step
            row[0, labels[s]] += step * share
            s = slots.successor[s]
        for _ in range(count):
            row_subtract(theta, s, row, 0)
            s = slots.successor[s]


@hot_kernel
def _disagreement(slots: Slots, rings: Rings, votes: np.ndarray) -> float:
    # For k slots of which n_l take label l, Σ_i ‖x_i − mean‖² = k − Σ_l n_l² / k.
    total = 0.0
    for p in range(len(rings.first)):
        if _agree(slots, rings.first[p]):
            continue
        s, count, share = _ring(rings, p)
        for _ in range(count):
            votes[slots.labels[s]] += 1
            s = slots.successor[s]
        for label in range(len(votes)):
            total += votes[label] * (1 - votes[label] * share)
            votes[label] = 0
    return total
