"""From samples to a model, with no files: the path that the command and the estimators share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mrflearn.experiment import diagnosis
from mrflearn.experiment.model import Budget, Model, prediction_bytes
from mrflearn.experiment.planning import Plan
from mrflearn.experiment.spec import Crops, TrainSettings
from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Samples
from mrflearn.learning.learner import Record
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import USUAL_MU
from mrflearn.runtime import memory, threads
from mrflearn.runtime.errors import InputError, MissingTruth, muted
from mrflearn.runtime.ranks import Communicator
from mrflearn.tasks import task_of
from mrflearn.tasks.base import AnyTask, Score, main_figure

# What is tried where μ is left out, if an epoch is at most this much work. Folds are then trained roughly.
_CANDIDATES, _CHEAP = [100.0, 10.0, 1.0, 0.1], 2e9
_ROUGH_EPOCHS = 39


@dataclass
class Monitor:
    """Runs each trainer to its end. A subclass may show progress, and save and restore checkpoints.

    trials:  the validation so far, as plain values, which a resumed run does not repeat.
    history: a record for each epoch of the last training, once `fit` has returned.
    summary: how that ended, as training.json says it.
    """

    trials: list[dict[str, Any]] = field(default_factory=list)
    history: list[Record] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)

    def crops(self, choose: Callable[[], Crops | None]) -> Crops | None:
        """The windows to learn from. A resumed run keeps its own, whatever memory is free."""
        return choose()

    def announce(self, n_bytes: int) -> None:
        """Learn how much more memory the work will need."""

    def run(self, task: AnyTask, trainer: Trainer, label: str) -> None:
        for _ in trainer:
            pass


def fit(
    task: AnyTask,
    train: Samples,
    validation: Samples | None,
    settings: TrainSettings,
    infer: InferOptions,
    monitor: Monitor | None = None,
    comm: Communicator | None = None,
    test: Samples | None = None,
) -> Model:
    """Prepare the task, choose μ, learn the weights and calibrate them.

    Samples held out for `test` are only checked, so that a bad one shows before training.
    """
    monitor = monitor or Monitor()
    plan = Plan.of(task, train, settings, infer, comm or Communicator())
    crops = monitor.crops(plan.choose_crops)
    held_out = [plan.check_held_out(samples) for samples in (validation, test) if samples]
    monitor.announce(max([*held_out, plan.require_memory(crops)]))

    mus, table = candidates(plan, validation), []
    if len(mus) == 1:
        trainer = plan.trainer(crops, mus[0])
    elif validation:
        # Each candidate starts afresh, so that the last training repeats the very model that was scored.
        trainer = plan.trainer(crops, mus[0])
        _try(plan, trainer, validation, validation, mus, 0, "validation", monitor)
        trainer.restart(_chosen(table := _table(plan, mus, monitor.trials)), warm=False)
    else:
        _cross_validate(plan, crops, mus, monitor)
        trainer = plan.trainer(crops, _chosen(table := _table(plan, mus, monitor.trials)))
    monitor.run(plan.task, trainer, "training")

    w, mu, last = trainer.finish(), trainer.mu, trainer.history[-1]
    monitor.history = trainer.history
    monitor.summary = {"stopped": trainer.stopped, "mu": mu, "validation": table, **last._asdict()} | {
        "gap": last.gap,
        "method": trainer.options.method,
        "standardized": settings.is_standardized,
        "crops": crops and crops.model_dump(),
        "samples_used": plan.samples_used(crops),
    }
    del trainer  # Its graphs and duals are most of the memory.
    memory.give_back()
    task = plan.task.calibrate(validation or train, w, infer)
    model = Model(task, w, mu, infer, standardized=settings.is_standardized)
    plan.comm.on_root(lambda: diagnosis.compare_with_baseline(model, train))
    return model


def candidates(plan: Plan, validation: Samples | None) -> list[float]:
    """The values of μ, largest first: its weights are the nearest to the centre, where training starts."""
    settings = plan.settings
    if isinstance(settings.mu, float):
        return [settings.mu]
    can_validate = bool(validation) or len(_folds(plan)) > 1
    if settings.mu is None:
        # The task's own figure would choose the μ that undoes class weights most.
        pays = settings.class_weights == "equal" and plan.work() <= _CHEAP and not settings.max_seconds
        return _CANDIDATES if can_validate and pays else [USUAL_MU]
    if len(set(settings.mu)) > 1 and not can_validate:
        raise InputError(
            "train.mu is a list, but one training sample cannot be split into folds. "
            "Add samples or data.validation, or give one value."
        )
    return sorted(set(settings.mu), reverse=True)


def _folds(plan: Plan) -> list[Samples]:
    return [fold for fold in plan.whole.divide(plan.settings.folds) if fold]


def _cross_validate(plan: Plan, crops: Crops | None, mus: list[float], monitor: Monitor) -> None:
    task, settings, folds = task_of(plan.task.options), plan.settings, _folds(plan)
    if settings.mu is None:  # A search that nobody asked for must be quick, and must not fail on a fold.
        rough = {"epochs": min(_ROUGH_EPOCHS, settings.epochs), "gap": None}
        task, settings = plan.task, settings.model_copy(update=rough)
    for i, fold in enumerate(folds):
        if sum(trial["fold"] == i for trial in monitor.trials) < len(mus):
            rest = replace(fold, items=[item for other in folds if other is not fold for item in other.items])
            with suppress(MissingTruth):
                # A fold may well lack a class. What is wrong with the whole set is said of that.
                with muted():
                    own = Plan.of(task, rest, settings, plan.infer, plan.comm)
                    trainer = own.trainer(crops, mus[0])
                _try(own, trainer, rest, fold, mus, i, f"fold {i + 1}/{len(folds)}", monitor)
                del trainer


def _try(
    plan: Plan,
    trainer: Trainer,
    calibration: Samples,
    held_out: Samples,
    mus: list[float],
    fold: int,
    label: str,
    monitor: Monitor,
) -> None:
    """Train with each μ on one set of graphs, and then score all the models in one pass over `held_out`."""
    for mu in mus[sum(trial["fold"] == fold for trial in monitor.trials) :]:
        trainer.restart(mu, warm=calibration is not held_out)
        monitor.run(plan.task, trainer, f"{label}, mu {mu:g}")
        monitor.trials.append(
            {"fold": fold, "mu": mu, "epochs": len(trainer.history), "w": trainer.w.tolist()}
        )
    if trials := [trial for trial in monitor.trials if "w" in trial]:
        with muted():
            weights = [(np.array(trial.pop("w")), trial["mu"]) for trial in trials]
            models = [
                Model(plan.task.calibrate(calibration, w, plan.infer), w, mu, plan.infer) for w, mu in weights
            ]
            figures = main_figures(models, held_out, plan.comm)
        for trial, figure in zip(trials, figures, strict=True):
            samples = len(held_out) if np.isfinite(figure) else 0
            trial.update(total=figure * samples if samples else 0, samples=samples)


def main_figures(models: Sequence[Model], samples: Samples, comm: Communicator | None = None) -> list[float]:
    """Each model's main metric over the whole set, or NaN if none of its truth is known."""
    comm, task, budget = comm or Communicator(), models[0].task, Budget()
    own = samples.divide(comm.size)[comm.rank]

    def score(i: int) -> list[Score]:
        with budget.room_for(prediction_bytes(task.size(sample := own[i]))):
            return [model.task.score(sample, model.predict(sample)) for model in models]

    rows = [row for part in comm.gather(threads.each(score, range(len(own)))) for row in part]
    return [main_figure(task, scores) for scores in zip(*rows, strict=True)]


def _table(plan: Plan, mus: list[float], trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row for each μ, with the mean of its figure over the folds. One row is `chosen`."""
    (metric, sign), rows = plan.task.main_metric, []
    for mu in mus:
        own = [trial for trial in trials if trial["mu"] == mu]
        if not (scored := sum(trial["samples"] for trial in own)):
            if plan.settings.mu is None:
                return []
            raise InputError(
                "train.mu is a list, but no held-out sample has any known truth to choose it by."
            )
        figure = sum(trial["total"] for trial in own) / scored
        rows.append({"mu": mu, metric: figure, "epochs": sum(trial["epochs"] for trial in own)})
    best = max(rows, key=lambda row: sign * row[metric])  # A tie goes to the larger μ.
    return [row | {"chosen": row is best} for row in rows]


def _chosen(table: list[dict[str, Any]]) -> float:
    return next((float(row["mu"]) for row in table if row["chosen"]), USUAL_MU)
