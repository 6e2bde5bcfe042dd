"""When to stop."""

from collections.abc import Iterator

from mrflearn.inference.incumbent import Incumbent
from mrflearn.inference.options import InferOptions

# Labels are worth reading off only every few passes.
_ROUND = 4
# A gap that stays wide shows a loose relaxation, and then small gains in the bound are not worth waiting for.
_LOOSE = 5


class Convergence:
    """Watches the gap between the best energy and the best bound.

    It is measured against the height of that energy above the first pass's bound. Unlike the energy itself,
    this does not change with a constant, and is near zero only if the problem is solved.
    """

    def __init__(self, best: Incumbent, bound: float, options: InferOptions) -> None:
        self.bound, self._best, self._options = bound, best, options
        self._first_bound = bound

    @property
    def negligible(self) -> float:
        return self._options.tolerance * max(self._best.energy - self._first_bound, 0)

    @property
    def gap(self) -> float:
        return self._best.energy - self.bound

    @property
    def closed(self) -> bool:
        return self.gap <= self.negligible

    def raise_bound(self, bound: float) -> None:
        self.bound = max(self.bound, bound)

    def rounds(self, patience: int) -> Iterator[int]:
        """How many passes to make next, until the gap closes or has hardly moved in `patience` rounds."""
        gaps = []
        for done in range(1, self._options.iterations, _ROUND):
            gaps.append(self.gap)
            enough = max(self.negligible, _LOOSE * self._options.tolerance * self.gap)
            if self.closed or (len(gaps) > patience and gaps[-1 - patience] - gaps[-1] <= enough):
                return
            yield min(_ROUND, self._options.iterations - done)
