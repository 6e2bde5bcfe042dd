"""What a history says: when to stop, and whether the user should be warned."""

from collections.abc import Sequence

import numpy as np

from mrflearn.learning.learner import Record
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Problem
from mrflearn.runtime.errors import warn

# A run is far from the optimum if its last quarter gained these parts of its best and of its first objective,
# or if it is too short to tell. A proven gap of `_NEAR` overrules both.
_OF_BEST, _OF_FIRST, _TOO_SHORT, _NEAR = 0.03, 0.003, 10, 0.05
_NOTHING = 1e-5  # An energy that stands for zero, where a loss is 1.


def reason_to_stop(last: Record, settled: bool, options: TrainOptions) -> str:
    """`converged` and `gap` rest on a lower bound. `settled` means only that progress has ended."""
    if last.gap <= (options.gap or options.tolerance):
        return "gap" if options.gap else "converged"
    if settled and not options.gap:
        return "converged" if last.gap <= options.close_gap else "settled"
    if last.epoch >= options.epochs:
        return "epochs"
    return "max_seconds" if options.max_seconds and last.seconds >= options.max_seconds else ""


def are_zero(problem: Problem, w: np.ndarray) -> bool:
    """Whether no weight gives an energy worth the name."""
    return bool(len(w) and np.abs(w * problem.feature_scales).max() < _NOTHING * min(problem.energy_scale, 1))


def warn_of_failure(problem: Problem, w: np.ndarray, history: Sequence[Record], stopped: str) -> None:
    """Warn of weights that are all zero, and of a run that a limit cut short. Every rank must call this."""
    first, last = history[0], history[-1]
    earlier = history[3 * (len(history) - 1) // 4].best_objective
    gain = earlier - last.best_objective
    falling = gain > max(_OF_BEST * last.best_objective, _OF_FIRST * first.objective)
    cut_short = stopped in ("epochs", "max_seconds") and not last.gap <= _NEAR
    if are_zero(problem, w):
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
