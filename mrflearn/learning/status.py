"""What a history says: when to stop, how far the optimum may be, and whether the user should be warned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Problem
from mrflearn.runtime.errors import warn

# A run that has settled has also converged if it is proven this close to the optimum.
PROVEN = 0.01
# A run is far from the optimum if its last quarter gained these parts of its best and of its first objective,
# or if it is too short to tell. A proven gap of `_NEAR` overrules both.
_OF_BEST, _OF_FIRST, _TOO_SHORT, _NEAR = 0.03, 0.003, 10, 0.05
_NOTHING = 1e-5  # An energy that stands for zero, where a loss is 1.


class Record(NamedTuple):
    """One line of the history. `lower_bound` is on the optimum, and NaN where there is none worth giving."""

    epoch: int
    seconds: float
    objective: float
    best_objective: float
    lower_bound: float

    @property
    def gap(self) -> float:
        """By at most what fraction the best objective exceeds the optimum, or NaN."""
        excess = self.best_objective - self.lower_bound
        return max(excess, 0) / self.lower_bound if self.lower_bound else 0 if excess == 0 else np.nan


def informative(bound: float, best: float) -> float:
    """A bound below half the objective says little more than that F is never negative."""
    return 0.0 if best == 0 else float(min(bound, best)) if 2 * bound >= best else np.nan


def has_settled(history: Sequence[Record], tolerance: float, least_epochs: int) -> bool:
    """Whether the best objective is barely below the typical one of the last two thirds of the history.

    Comparing with the best of earlier epochs would take a long detour for the end of progress.
    """
    if len(history) < least_epochs:
        return False
    typical = np.median([record.objective for record in history[len(history) // 3 :]])
    return bool(abs(typical - history[-1].best_objective) <= tolerance * abs(typical))


def reason_to_stop(last: Record, settled: bool, finished: bool, options: TrainOptions) -> str:
    """`converged` and `gap` rest on a lower bound. `settled` means only that progress has ended.

    `finished` says that the bound is a finisher's. Its objective is then falling too slowly to wait for.
    """
    if last.gap <= (options.gap or options.tolerance):
        return "gap" if options.gap else "converged"
    if (settled or finished) and not options.gap and last.gap <= min(PROVEN, 10 * options.tolerance):
        return "converged"
    if settled and not options.gap:
        return "settled"
    if last.epoch >= options.epochs:
        return "epochs"
    return "max_seconds" if options.max_seconds and last.seconds >= options.max_seconds else ""


def warn_of_failure(problem: Problem, w: np.ndarray, history: Sequence[Record], stopped: str) -> None:
    """Warn of weights that are all zero, and of a run that a limit cut short. Every rank must call this."""
    first, last = history[0], history[-1]
    earlier = history[3 * (len(history) - 1) // 4].best_objective
    gain = earlier - last.best_objective
    falling = gain > max(_OF_BEST * last.best_objective, _OF_FIRST * first.objective)
    cut_short = stopped in ("epochs", "max_seconds") and not last.gap <= _NEAR
    if len(w) and np.abs(w * problem.feature_scales).max() < _NOTHING * min(problem.energy_scale, 1):
        warn(f"all weights are zero, so the model has learned nothing. {_why_zero(problem, last, cut_short)}")
    if cut_short and (falling or len(history) < _TOO_SHORT):
        evidence = (
            f"the last quarter of the run still lowered the objective by {gain / earlier:.0%}"
            if falling
            else f"{last.epoch} epoch{'s are' if last.epoch > 1 else ' is'} too few to settle"
        )
        warn(
            f"training reached train.{stopped} while it was probably far from the optimum: {evidence}. "
            f"Raise train.{stopped} (--resume goes on from here), or train.mu, which makes training quicker."
        )


def _why_zero(problem: Problem, last: Record, cut_short: bool) -> str:
    if cut_short:
        return "Training was stopped before it found better ones; let it run for longer."
    if last.best_objective == 0:
        return "The fixed costs already give the truth by the full margin; check that they do not contain it."
    causes = ["the features say nothing about the truth (check that it belongs to these inputs)"]
    if problem.regularizer.mu:
        causes.append(f"train.mu = {problem.regularizer.mu:g} is too large for them (lower it)")
    if problem.dropped:
        causes.insert(0, "too few cliques have known truth throughout (set train.unknown to latent)")
    if any(block.constraint != "none" for block in problem.regularizer.blocks):
        causes.append("a constraint forbids the sign that they need (lift it)")
    return f"Likely causes: {'; '.join(causes)}."
