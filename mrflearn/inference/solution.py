"""What a solver yields, and the best that it has found so far."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from mrflearn.energy import Energy
from mrflearn.inference.local_search import fuse
from mrflearn.inference.options import InferOptions

# Labels are worth reading off only once in this many passes of an ascent.
_STRIDE = 4
# A gap that stays wide shows a loose relaxation, and then small gains in the bound are not worth waiting for.
_LOOSE = 5
# Savings are as inexact as float32, which after one of this size would be more than all that is left.
_HUGE = 2**24


class _Triple(NamedTuple):
    labels: np.ndarray
    energy: float
    lower_bound: float | None


class Solution(_Triple):
    """int32 `labels` [N], their `energy`, and a `lower_bound` on any labelling's, if one is known.

    It unpacks as those three. `beliefs`, if they were asked for, are float32 [N, L]: about how much the least
    energy rises if a node must take a label, and `inf` where it cannot.
    """

    beliefs: np.ndarray | None = None

    def __new__(
        cls,
        labels: np.ndarray,
        energy: float,
        lower_bound: float | None = None,
        beliefs: np.ndarray | None = None,
    ) -> Self:
        solution = super().__new__(cls, labels, energy, lower_bound)
        solution.beliefs = beliefs
        return solution


class Best:
    """The best labels and bound so far (−inf if there is none), and the stages that improve them.

    A stage yields a solution for each of its steps, and takes none once the gap has closed. The gap is
    measured against the height of the energy above the first bound. Unlike the energy itself, this does not
    change with a constant, and is near zero only if the problem is solved.
    """

    def __init__(
        self, energy: Energy, options: InferOptions, bound: float, labels: np.ndarray, exact: bool = False
    ) -> None:
        """From a solver's first pass, which may be known to be `exact`."""
        self._energy_of, self._options, self._first_bound, self._exact = energy, options, bound, exact
        self.labels, self.energy, self.bound = labels.copy(), energy(labels), bound
        self.beliefs: np.ndarray | None = None

    @property
    def solution(self) -> Solution:
        return Solution(self.labels, self.energy, self.bound if self.bound > -np.inf else None, self.beliefs)

    @property
    def gap(self) -> float:
        return self.energy - self.bound

    @property
    def negligible(self) -> float:
        height = self.energy - self._first_bound
        return self._options.tolerance * height if 0 < height < np.inf else 0

    @property
    def closed(self) -> bool:
        return self._exact or self.gap <= self.negligible

    def offer(self, labels: np.ndarray) -> Solution:
        """Take the parts of `labels` that are better."""
        self.labels, saved = fuse(self._energy_of, self.labels, labels)
        self.energy = self._energy_of(self.labels) if saved > _HUGE else self.energy - saved
        return self.solution

    def ascend(
        self, passes: Callable[[int], tuple[float, np.ndarray]], patience: int = 3
    ) -> Iterator[Solution]:
        """Take the bound and labels of further `passes`, until `patience` steps hardly shrink the gap."""
        iterations, gaps = self._options.iterations, [self.gap]
        for done in range(1, iterations, _STRIDE):
            enough = max(self.negligible, _LOOSE * self._options.tolerance * self.gap)
            if self.closed or (len(gaps) > patience and gaps[-1 - patience] - self.gap <= enough):
                return
            bound, labels = passes(min(_STRIDE, iterations - done))
            self.bound = max(self.bound, bound)
            yield self.offer(labels)
            gaps.append(self.gap)

    def round(self, labellings: Iterable[np.ndarray]) -> Iterator[Solution]:
        """Offer labellings that settle what the ascent left tied. Each counts as a pass."""
        waiting = islice(labellings, self._options.iterations)
        while not self.closed and (labels := next(waiting, None)) is not None:
            yield self.offer(labels)

    def polish(self, move: Callable[[np.ndarray], np.ndarray], tries: int) -> Iterator[Solution]:
        """Local search: rounds of some `tries` of a `move` from the best labels, while they pay."""
        before = np.inf
        while not self.closed and before - self.energy > self.negligible:
            before = self.energy
            for _ in range(tries):
                yield self.offer(move(self.labels))
