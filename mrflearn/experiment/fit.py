"""From samples to weights, with no files: the path that the command and the estimators share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mrflearn.experiment import diagnosis
from mrflearn.experiment.planning import Plan
from mrflearn.experiment.sizing import Budget, require_prediction_memory
from mrflearn.experiment.spec.sections import Crops, TrainSettings
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import check_cliques
from mrflearn.io.entries import Samples
from mrflearn.learning.loop import Record, Trainer
from mrflearn.runtime import memory, threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import Progress
from mrflearn.runtime.ranks import Communicator
from mrflearn.tasks import task_class, task_of
from mrflearn.tasks.base import AnyTask, Model, ModelOptions


class Result(NamedTuple):
    """`summary` says how training ended, as training.json does."""

    trained: Model
    history: list[Record]
    summary: dict[str, Any]


@dataclass
class Monitor:
    """Runs each trainer to its end. A subclass may show progress, and save and restore checkpoints.

    trials: the validation results so far, which a resumed run does not repeat.
    """

    trials: list[dict[str, Any]] = field(default_factory=list)

    def crops(self, choose: Callable[[], Crops | None]) -> Crops | None:
        """The windows to learn from. A resumed run keeps its own, whatever memory is free."""
        return choose()

    def announce(self, n_bytes: int) -> None:
        """Learn how much more memory the work will need."""

    def run(self, model: AnyTask, trainer: Trainer, label: str) -> None:
        for _ in trainer:
            pass


@dataclass(frozen=True)
class Learning:
    """The `model`, `train` and `infer` sections of a spec, and the ranks that share the work."""

    options: ModelOptions
    settings: TrainSettings
    infer: InferOptions
    comm: Communicator = field(default_factory=Communicator)
    monitor: Monitor = field(default_factory=Monitor)

    def learn(self, train: Samples, validation: Samples | None = None, test: Samples | None = None) -> Result:
        """Samples held out for `test` are only checked, so that a bad one shows before training."""
        plan = self.plan(train)
        crops, needed = self.monitor.crops(lambda: plan.choose_crops(train)), 0
        for held_out in filter(None, (validation, test)):
            needed = max(needed, self.check(plan.task, held_out))
        self.monitor.announce(max(needed, plan.require_memory(crops)))
        table = self._select_mu(train, validation, crops) if len(self.settings.candidates) > 1 else []
        mu = next((row["mu"] for row in table if row["chosen"]), self.settings.candidates[0])
        trainer = self.trainer(plan, crops, mu, final=True)
        self.monitor.run(plan.task, trainer, "training")
        trainer.warn_of_failure()
        w, history = trainer.w, trainer.history
        summary = {"stopped": trainer.stopped, "mu": mu, "validation": table, **history[-1]._asdict()}
        summary["gap"] = history[-1].gap
        summary["crops"] = crops and crops.model_dump()
        del trainer  # Its graphs and duals are most of the memory.
        memory.give_back()
        trained = Model(plan.task.calibrate(validation or train, w, self.infer), w, mu, self.infer)
        self.comm.on_root(lambda: diagnosis.compare_with_baseline(trained, train))
        return Result(trained, history, summary)

    def plan(self, samples: Samples) -> Plan:
        """Every rank fits the model to all samples, so the number of ranks cannot change it."""
        with Progress("reading the training set", 1, "pass", patient=True):
            model = task_class(self.options.kind).prepare(self.options, samples)
        return Plan.of(model, samples, self.settings, self.comm)

    def check(self, model: AnyTask, samples: Samples) -> int:
        """Check held-out samples, and return the bytes that predicting them side by side needs."""

        def survey(i: int) -> int:
            model.validate(sample := samples[i])
            progress.advance()
            return require_prediction_memory(model, sample)

        with Progress("checking", len(samples), "sample", patient=True) as progress:
            needs = sorted(threads.each(survey, range(len(samples))))
        return max(needs[-1], min(sum(needs[-threads.count() :]), Budget().limit))

    def trainer(self, plan: Plan, crops: Crops | None, mu: float, final: bool) -> Trainer:
        """A fold may well lack a class, so only the `final` training set is expected to show them all."""
        examples, names = plan.examples(crops), plan.task.class_names()
        if final and names:
            counts = np.zeros(len(names))
            for example in examples:
                counts += np.bincount(example.truth[example.truth >= 0], minlength=len(names))[: len(names)]
            if (counts := self.comm.sum(counts)).any():
                diagnosis.warn_of_absent_classes(names, counts, bool(crops))
        # The trainer copies some examples, and letting go of each at once keeps the peak of memory down.
        examples.reverse()
        handed_over = (examples.pop() for _ in range(len(examples)))
        trainer = Trainer(handed_over, plan.task.blocks(), self.settings.options(mu), self.comm)
        for term in trainer.problem.terms:
            check_cliques(term.graph, self.infer)
        memory.give_back()
        return trainer

    def folds(self, train: Samples, validation: Samples | None) -> list[tuple[Samples, Samples]]:
        """Pairs of samples to learn from and samples to score on."""
        if validation:
            return [(train, validation)]
        folds = [fold for fold in train.divide(self.settings.folds) if fold]
        if len(folds) < 2:
            raise InputError(
                "train.mu is a list, but one training sample cannot be split into folds. "
                "Add samples or data.validation, or give one value."
            )
        return [
            (
                replace(train, items=[item for other in folds if other is not fold for item in other.items]),
                fold,
            )
            for fold in folds
        ]

    def _select_mu(
        self, train: Samples, validation: Samples | None, crops: Crops | None
    ) -> list[dict[str, Any]]:
        """A row for each μ, with its mean score over the held-out samples. One row is `chosen`."""
        folds = self.folds(train, validation)
        for i, pair in enumerate(folds):
            self._try_candidates(
                *pair, crops, i, f"fold {i + 1}/{len(folds)}" if len(folds) > 1 else "validation"
            )
        (metric, sign), rows = task_of(self.options).main_metric, []
        for mu in self.settings.candidates:
            trials = [trial for trial in self.monitor.trials if trial["mu"] == mu]
            if not (scored := sum(trial["samples"] for trial in trials)):
                raise InputError(
                    "train.mu is a list, but no held-out sample has any known truth to choose it by."
                )
            score = sum(trial["total"] for trial in trials) / scored
            rows.append({"mu": mu, metric: score, "epochs": sum(trial["epochs"] for trial in trials)})
        best = max(rows, key=lambda row: sign * row[metric])  # A tie goes to the larger μ.
        return [row | {"chosen": row is best} for row in rows]

    def _try_candidates(
        self, train: Samples, held_out: Samples, crops: Crops | None, fold: int, label: str
    ) -> None:
        trials = self.monitor.trials
        if not (remaining := self.settings.candidates[sum(trial["fold"] == fold for trial in trials) :]):
            return
        plan = self.plan(train)
        model, trainer = plan.task, self.trainer(plan, crops, remaining[0], final=False)
        for mu in remaining:
            if mu != remaining[0]:
                trainer.restart(mu)
            self.monitor.run(model, trainer, f"{label}, mu {mu:g}")
            own = held_out.divide(self.comm.size)[self.comm.rank]
            parts = self.comm.gather(main_scores(Model(model, trainer.w, mu, self.infer), own))
            scores = [score for part in parts for score in part if np.isfinite(score)]
            figures = {"total": sum(scores), "samples": len(scores), "epochs": len(trainer.history)}
            trials.append({"fold": fold, "mu": mu, **figures})


def main_scores(trained: Model, samples: Sequence[Any]) -> list[float]:
    """Each sample's main metric, which is NaN if it has no known truth."""
    task, budget = trained.task, Budget()

    def score(i: int) -> float:
        sample = samples[i]
        return float(
            task.score(sample, budget.predict(trained, sample), None).get(task.main_metric[0], np.nan)
        )

    return threads.each(score, range(len(samples)))
