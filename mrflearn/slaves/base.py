"""The contract between slaves and the methods that use them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mrflearn.kernels.jit import inline
from mrflearn.kernels.simd import LANES, load, maximum, minimum, splat, store
from mrflearn.potentials import Potential

# No more than this is handed on at once, so that a forbidden label stays forbidden in every slave.
_MOST_HANDED = np.float32(1e9)


class Slots(NamedTuple):
    """The S places where a node occurs in a slave, over all the slaves of a graph.

    theta:     float32 [S, padded labels], the slaves' unaries. A node's slots sum to its own (eq. 3).
    successor: int32 [S], the node's next slot; its last slot points to its first.
    labels:    int32 [S], the slaves' latest minimisers.
    paid:      float32 [S], the entry of theta that each of those labels had.
    """

    theta: np.ndarray
    successor: np.ndarray
    labels: np.ndarray
    paid: np.ndarray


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


class Exchanging(Slaves):
    """Slaves that also know their min-marginals, and so can improve the duals without a step size."""

    @abstractmethod
    def exchange(self, prepared: Any, slots: Slots, base: int, lo: int, hi: int) -> None:
        """Minimise slaves lo to hi in turn, and `hand_on` as much of each one's energy as it can spare.

        This family's slots start at `base`. A slave's minimum and its minimiser must not change.
        """


@inline
def spare(marginals: Any, low: Any) -> Any:
    """What a slave can give away of a vector of min-marginals, when its minimum is `low`."""
    return minimum(maximum(marginals - low, splat(0)), splat(_MOST_HANDED))


@inline
def hand_on(slots: Slots, s: int, marginals: np.ndarray, i: int, low: np.float32, part: np.float32) -> None:
    """Move `part` of a slot's min-marginals to the next slave that has the same node.

    `marginals[i]` holds the min-marginals of slot s (or lower bounds on them) and is replaced by the gift.
    `low` is the slave's minimum. It stays, and the taker's can only rise, so the bound never falls.
    """
    theta, taker = slots.theta, slots.successor[s]
    share = splat(part if taker != s else np.float32(0))
    for j in range(0, theta.shape[1], LANES):
        gift = spare(load(marginals, i, j), splat(low)) * share
        store(marginals, i, j, gift)
        store(theta, s, j, load(theta, s, j) - gift)
        store(theta, taker, j, load(theta, taker, j) + gift)


def one_per_clique(potential: Potential) -> tuple[np.ndarray, np.ndarray, list[Potential]]:
    """The `nodes`, `starts` and `potentials` of slaves that each hold one clique."""
    present = potential.cliques >= 0
    slots = np.where(present, np.cumsum(present, dtype=np.int32).reshape(present.shape) - 1, -1)
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    return potential.cliques[present], starts, [replace(potential, cliques=slots)]
