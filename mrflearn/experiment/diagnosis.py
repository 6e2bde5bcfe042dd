"""Warnings about a model that was learned without a fault, and is still not what the user wanted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mrflearn.experiment.model import Budget, Model, prediction_bytes
from mrflearn.runtime import memory, threads
from mrflearn.runtime.errors import warn
from mrflearn.tasks.base import AnyTask, Score, spread

# Samples, and the most passes on each. A model that helps shows it at the first attempt, which is cheap.
_ATTEMPTS = ((2, 4), (16, 64))


def warn_of_absent_classes(names: Sequence[str], counts: np.ndarray, cropped: bool) -> None:
    """`counts` says how many training nodes have each class as their truth."""
    if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
        listed = ", ".join(absent[:8]) + (f" and {len(absent) - 8} more" if len(absent) > 8 else "")
        subject = f"class {listed} never occurs" if len(absent) == 1 else f"classes {listed} never occur"
        only_one = ", which leaves only one class" * (len(names) - len(absent) == 1)
        warn(
            f"{subject} in the training truth{only_one}, so no example shows the model where to predict "
            f"{'it' if len(absent) == 1 else 'them'}. Check how the labels are coded and which are ignored, "
            f"{'take more windows with train.crops, ' * cropped}or add samples."
        )


def improves(task: AnyTask, metrics: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether one set's `metrics` are better than another's in a way that the user may have asked for."""
    goals = [(name, +1) for name in task.traded_metrics] or [task.main_metric]
    return any(sign * (metrics.get(name, np.nan) - other.get(name, np.nan)) > 0 for name, sign in goals)


def compare_with_baseline(model: Model, samples: Sequence[Any]) -> None:
    """Warn if the model does no better on its own training samples than doing nothing."""
    task = model.task
    for count, passes in _ATTEMPTS:
        chosen = spread(len(samples), count)
        infer = model.infer.model_copy(update={"iterations": min(passes, model.infer.iterations)})
        if not (scores := _scores(replace(model, infer=infer), samples, chosen)):
            return
        total, baseline = (task.metrics(side) for side in zip(*scores, strict=True))
        if improves(task, total, baseline):
            return
    if figures := _figures(task, total, baseline):
        warn(
            f"on {len(scores)} of its own training samples, the model does no better than "
            f"{task.baseline_name}: {figures}. Check that the truth belongs to the inputs and is coded "
            "as the model expects; otherwise try a smaller train.mu or more train.epochs."
        )


def warn_of_harm(task: AnyTask, total: dict[str, Any], baseline: dict[str, Any]) -> None:
    """Warn if the test samples were better left alone."""
    if improves(task, baseline, total) and not improves(task, total, baseline):
        warn(
            f"on the test samples, the predictions are worse than {task.baseline_name}: "
            f"{_figures(task, total, baseline)}. The training samples may be unlike them, or too few; "
            "add some, or give train.mu a list to choose from."
        )


def _figures(task: AnyTask, total: dict[str, Any], baseline: dict[str, Any]) -> str:
    metric = task.main_metric[0]
    known = metric in total and metric in baseline
    return f"{metric} {total[metric]:.4g} against {baseline[metric]:.4g}" if known else ""


def _scores(model: Model, samples: Sequence[Any], chosen: list[int]) -> list[tuple[Score, Score]]:
    """Of the prediction and of the baseline, for the chosen samples that have one and fit in memory."""
    task, budget = model.task, Budget()

    def score(i: int) -> tuple[Score, Score] | None:
        fits = prediction_bytes(task.size(sample := samples[i])) <= memory.available() // 2
        if not (fits and (baseline := task.baseline(sample, model.w))):
            return None
        return task.score(sample, budget.predict(model, sample)), task.score(sample, baseline)

    return [pair for pair in threads.each(score, chosen) if pair]
