"""The one loop of prediction: ascend, round, polish, stop. A `Schedule` supplies the steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mrflearn.inference.incumbent import Incumbent
from mrflearn.inference.options import InferOptions
from mrflearn.inference.solution import Solution as Solution
from mrflearn.runtime.progress import within_step

# A gap that stays wide shows a loose relaxation, and then small gains in the bound are not worth waiting for.
_LOOSE = 5


@dataclass
class Progress:
    """The best labels and bound so far (−inf if there is none), and when to stop.

    The gap is measured against the height of the energy above the first bound. Unlike the energy itself,
    this does not change with a constant, and is near zero only if the problem is solved.
    """

    best: Incumbent
    bound: float
    options: InferOptions
    exact: bool = False  # Whether the first pass solved the problem.
    stride: int = 4  # The passes of one step of ascent, since labels are worth reading off only that often.
    patience: int = 3  # The steps over which the gap must shrink.

    def __post_init__(self) -> None:
        self.bounds, self.gaps = [self.bound], [self.gap]
        self.rng = np.random.default_rng(0)  # For local search.

    @property
    def gap(self) -> float:
        return self.best.energy - self.bound

    @property
    def negligible(self) -> float:
        height = self.best.energy - self.bounds[0]
        return self.options.tolerance * height if 0 < height < np.inf else 0

    @property
    def closed(self) -> bool:
        return self.exact or self.gap <= self.negligible

    @property
    def stalled(self) -> bool:
        enough = max(self.negligible, _LOOSE * self.options.tolerance * self.gap)
        return len(self.gaps) > self.patience and self.gaps[-1 - self.patience] - self.gap <= enough

    def record(self, bound: float, labels: np.ndarray) -> None:
        self.bound = max(self.bound, bound)
        self.best.offer(labels)
        self.bounds.append(self.bound)
        self.gaps.append(self.gap)


class Schedule(ABC):
    """The steps of one predictor on one graph. Labellings are int32 [N], and are offered to the incumbent."""

    @abstractmethod
    def start(self, options: InferOptions) -> Progress:
        """Make the first pass."""

    def ascend(self, passes: int, progress: Progress) -> tuple[float, np.ndarray]:
        """A bound and labels after more passes. Needed only if the first pass gave a bound."""
        raise NotImplementedError

    def round(self, progress: Progress) -> Iterable[np.ndarray]:
        """Labellings that settle what the ascent left tied. The duals need give no bound after this."""
        return ()

    def polish(self, progress: Progress) -> Iterable[np.ndarray]:
        """One round of local search from the best labels. It is repeated while it pays."""
        return ()

    def finish(self, progress: Progress) -> None:
        """Offer a last labelling, even if the gap has closed."""
        return


def minimize(schedule: Schedule, options: InferOptions) -> Solution:
    """Ascent and rounding take at most `options.iterations` passes each. Nothing runs once the gap closes."""
    progress = schedule.start(options)
    best, bounded = progress.best, progress.bound > -np.inf

    for done in range(1, options.iterations if bounded else 1, progress.stride):
        if progress.closed or progress.stalled:
            break
        within_step(f"pass {done}, gap {progress.gap:.3g}")
        progress.record(*schedule.ascend(min(progress.stride, options.iterations - done), progress))

    roundings = iter(schedule.round(progress))
    for _ in range(options.iterations):
        if progress.closed or (labels := next(roundings, None)) is None:
            break
        best.offer(labels)

    saved = np.inf
    while not progress.closed and saved > progress.negligible:
        saved = sum(map(best.offer, schedule.polish(progress)))
    schedule.finish(progress)
    return Solution(best.labels, best.energy, progress.bound if bounded else None)
