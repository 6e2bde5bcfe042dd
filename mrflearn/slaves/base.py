"""The contract between slaves and the methods that use them.

A *slot* is one slave's copy of one node. It holds that slave's share of the node's unary, and its label.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mrflearn.kernels.adjacency import offsets
from mrflearn.kernels.jit import inline
from mrflearn.kernels.simd import LANES, load, maximum, minimum, splat, store
from mrflearn.potentials import Potential


class Slots(NamedTuple):
    """The S slots of all the slaves of a graph.

    theta:     float32 [S, padded labels], the slaves' unaries. A node's slots sum to its own (eq. 3).
    successor: int32 [S], the node's next slot; its last slot points to its first.
    labels:    int32 [S], the slaves' latest minimisers.
    energies:  float32 [S], the entry of theta that each of those labels had.
    limit:     the most that is transferred at once. A slot that gave away all of a huge cost would be left
               with its rounding error, and would take that for an energy.
    """

    theta: np.ndarray
    successor: np.ndarray
    labels: np.ndarray
    energies: np.ndarray
    limit: np.float32 = np.float32(1e9)


@dataclass(eq=False)
class Slaves(ABC):
    """All slaves of one kind. Slave i owns the slots `starts[i]:starts[i + 1]`.

    nodes:      int32 [slots], the node in each slot.
    starts:     int64 [slaves + 1].
    potentials: the slaves' cliques, which are numbered by slot and not by node.
    n_labels:   the graph's label count.
    """

    nodes: np.ndarray
    starts: np.ndarray
    potentials: Sequence[Potential]
    n_labels: int

    # Whether these slaves bound the energy no more tightly than their cliques would one by one.
    is_local: ClassVar[bool] = False

    @classmethod
    def of_cliques(cls, potential: Potential, n_labels: int) -> Self:
        """One slave for each clique."""
        present = potential.cliques >= 0
        slots = np.where(present, np.cumsum(present, dtype=np.int32).reshape(present.shape) - 1, -1)
        starts = offsets(present.sum(axis=1))
        return cls(potential.cliques[present], starts, [replace(potential, cliques=slots)], n_labels)

    @classmethod
    def of_rows(cls, potential: Potential, n_labels: int) -> Self:
        """Rows of overlapping cliques, if this kind of slave can solve them."""
        return cls.of_cliques(potential, n_labels)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def prepare(self, w: np.ndarray) -> Any:
        """Whatever `minimize` needs to know about the weights. Called once for each w."""
        return w

    @abstractmethod
    def minimize(self, prepared: Any, theta: np.ndarray, labels: np.ndarray, lo: int, hi: int) -> None:
        """Write an exact minimiser of each of the slaves lo to hi into its slots of `labels`.

        `theta` holds the unaries of this family's slots; forbidden labels cost a huge finite amount.
        Several threads may call this at once, on different ranges.
        """

    def nonnegative_weights(self) -> np.ndarray:
        """The positions of the weights that must not be negative if `minimize` is to be exact."""
        return np.empty(0, int)


class Exchanging(Slaves):
    """Slaves that also know their min-marginals, and so can improve the duals without a step size."""

    @abstractmethod
    def exchange(self, prepared: Any, slots: Slots, base: int, lo: int, hi: int) -> None:
        """Minimise slaves lo to hi in turn, and `transfer` a part of their min-marginals to other slaves.

        This family's slots start at `base`. A slave's minimum and its minimiser must not change.
        """


class Turn(NamedTuple):
    """The turn of slaves lo to hi of a family whose slots start at `base`."""

    slots: Slots
    base: int
    lo: int
    hi: int
    exchange: bool


class Sweeping(Exchanging):
    """Slaves whose one kernel minimises them, and exchanges too if it is told to."""

    @abstractmethod
    def sweep(self, prepared: Any, turn: Turn) -> None: ...

    def minimize(self, prepared: Any, theta: np.ndarray, labels: np.ndarray, lo: int, hi: int) -> None:
        self.sweep(prepared, Turn(Slots(theta, labels[:0], labels, theta[0, :0]), 0, lo, hi, exchange=False))

    def exchange(self, prepared: Any, slots: Slots, base: int, lo: int, hi: int) -> None:
        self.sweep(prepared, Turn(slots, base, lo, hi, exchange=True))


class LoneNodes(Exchanging):
    """Each slave is one node that lies in no clique."""

    is_local = True

    def minimize(self, prepared: np.ndarray, theta: np.ndarray, labels: np.ndarray, lo: int, hi: int) -> None:
        labels[lo:hi] = theta[lo:hi].argmin(axis=1)

    def exchange(self, prepared: np.ndarray, slots: Slots, base: int, lo: int, hi: int) -> None:
        self.minimize(prepared, slots.theta, slots.labels, base + lo, base + hi)
        slots.energies[base + lo : base + hi] = slots.theta[base + lo : base + hi].min(axis=1)


@inline
def slack(marginals: Any, low: Any, limit: np.float32) -> Any:
    """How far a vector of min-marginals lies above the slave's minimum `low`."""
    return minimum(maximum(marginals - low, splat(0.0)), splat(limit))


@inline
def transfer(slots: Slots, s: int, marginals: np.ndarray, i: int, low: np.float32, part: np.float32) -> None:
    """Move `part` of a slot's min-marginals to the next slave that has the same node.

    `marginals[i]` holds the min-marginals of slot s (or lower bounds on them) and is replaced by what moved.
    `low` is the slave's minimum. It stays, and the receiver's can only rise, so the bound never falls.
    """
    theta, receiver = slots.theta, slots.successor[s]
    share = splat(part if receiver != s else np.float32(0))
    for j in range(0, theta.shape[1], LANES):
        delta = slack(load(marginals, i, j), splat(low), slots.limit) * share
        store(marginals, i, j, delta)
        store(theta, s, j, load(theta, s, j) - delta)
        store(theta, receiver, j, load(theta, receiver, j) + delta)
