"""Training variants of a spec, and setting their objectives and test scores side by side."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mrflearn.experiment import steps, training
from mrflearn.experiment.fit import main_figures
from mrflearn.experiment.folder import Folder
from mrflearn.experiment.formats import read_numbers, to_csv
from mrflearn.experiment.job import Job
from mrflearn.experiment.report import plots
from mrflearn.io.folders import safe_name
from mrflearn.io.yaml_text import load_yaml
from mrflearn.learning.loop import Trainer
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import note

NEAR = 0.01
_SNAPSHOTS = "figures/snapshots.png"


@dataclass
class Outcome:
    """How a variant did. The curves are best objective and test metric against training time."""

    label: str
    status: str
    epochs: int | None = None
    seconds: float = np.nan
    objective: plots.Curve | None = None
    score: plots.Curve | None = None
    metric: str = ""  # It may depend on the training set.


@dataclass
class Snapshots:
    """The best weights as training goes on. Its length is not known beforehand, so extra ones are kept."""

    kept: list[tuple[float, np.ndarray]] = field(default_factory=list)

    def watch(self, trainer: Trainer) -> None:
        seconds = trainer.history[-1].seconds
        if not self.kept or seconds >= 1.15 * self.kept[-1][0]:
            self.kept.append((seconds, trainer.w.copy()))

    def pick(self, count: int, final: tuple[float, np.ndarray]) -> list[tuple[float, np.ndarray]]:
        """At most `count`, evenly spaced in log time, and always the final one."""
        # The first epoch only evaluates the weights that training starts from.
        every = [*(pair for pair in self.kept[1:] if pair[0] < final[0]), final]
        logs = np.log([max(seconds, 1e-9) for seconds, _ in every])
        nearest = {int(np.abs(logs - aim).argmin()) for aim in np.linspace(logs[-1], logs[0], max(count, 1))}
        return [every[i] for i in sorted(nearest)]


def variants(job: Job, vary: str) -> tuple[str, dict[str, Job]]:
    """The key of `KEY=a,b,c`, and a job for each value, in a folder of its own."""
    key, _, text = vary.partition("=")
    values = load_yaml(f"[{text}]", f"--vary {key}")[0]
    if not key or not values:
        raise InputError(f"--vary {vary}: expected KEY=A,B,..., such as train.method=adaptive,subgradient.")
    jobs = {}
    for value in values:
        as_yaml = json.dumps(value, ensure_ascii=False)
        label = as_yaml.replace('"', "")
        request = replace(job.request, overrides=(*job.request.overrides, f"{key}={as_yaml}"))
        folder = Folder(job.folder.path / safe_name(label))
        jobs[label] = replace(job, request=request, spec=request.load(), folder=folder)
    return key, jobs


def compare(job: Job, vary: str, snapshots: int) -> list[dict[str, Any]]:
    """Write comparison.csv, comparison.png and each variant's snapshots. Returns the table."""
    if job.comm.size > 1:
        raise InputError("compare times one process. Start it without mpiexec or srun.")
    key, jobs = variants(job, vary)
    with job.folder.locked(), ExitStack() as locks:
        job.protect_inputs()
        job.folder.require_free("comparison", ["comparison.csv", "comparison.png"])
        for label, variant in jobs.items():
            locks.enter_context(variant.folder.locked())
            variant.folder.require_free("snapshots", [_SNAPSHOTS] * bool(snapshots))
            jobs[label] = steps.open_for_training(variant)
        job.folder.clear("comparison")
        outcomes = [_run(label, variant, snapshots) for label, variant in jobs.items()]
        if all(outcome.epochs is None for outcome in outcomes):
            raise InputError(outcomes[0].status)
        metric = f"test_{max(outcome.metric for outcome in outcomes)}"
        panels = {
            "best objective": [o.objective for o in outcomes if o.objective],
            metric.replace("_", " ", 1): [o.score for o in outcomes if o.score and snapshots],
        }
        files = {"comparison.csv": to_csv(table := _table(key, metric, outcomes))}
        if panels := {name: curves for name, curves in panels.items() if curves}:
            files["comparison.png"] = plots.comparison_plot(panels)
        job.folder.write("comparison", files)
    return table


def _run(label: str, job: Job, count: int) -> Outcome:
    note(f"{label}:")
    snapshots = Snapshots()
    try:
        test = job.samples("test", truth=True, required=False)
        model, summary = training.train(job, test, snapshots.watch if count else None)
    except InputError as error:
        return Outcome(label, str(error))
    outcome = Outcome(label, summary["stopped"], summary["epoch"], summary["seconds"])
    outcome.metric = model.task.main_metric[0]
    if summary.get("method", job.spec.train.method) != "likelihood":  # Its objective is another quantity.
        history = read_numbers(job.folder.history)
        outcome.objective = plots.Curve(
            label, [row["seconds"] for row in history], [row["best_objective"] for row in history]
        )
    if test := job.samples("test", truth=True, task=model.task, required=False):
        times, scores, views = [], [], []
        for seconds, w in snapshots.pick(count, (summary["seconds"], model.w)):
            note(f"scoring the weights at {seconds:.3g} s")
            snapshot = replace(model, w=w)
            times.append(seconds)
            scores.append(main_figures([snapshot], test)[0])
            if count:
                views.append(model.task.pictures(test[0], snapshot.predict(test[0])))
        outcome.score = plots.Curve(label, times, scores)
        if count and views[-1]:
            job.folder.write("snapshots", {_SNAPSHOTS: plots.strip(_progression(times, views))})
    return outcome


def _progression(times: Sequence[float], views: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The input, the prediction early, midway and at the end, and the truth."""
    titles = list(views[-1])
    changing = "prediction" if "prediction" in titles else titles[min(1, len(titles) - 1)]
    moments = sorted({0, len(times) // 2, len(times) - 1})
    pictures = {titles[0]: views[-1][titles[0]]} if titles[0] != changing else {}
    pictures |= {f"after {times[i]:.3g} s": views[i][changing] for i in moments}
    return pictures | {title: views[-1][title] for title in titles if title == "truth"}


def _table(key: str, metric: str, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    best = min((o.objective.values[-1] for o in outcomes if o.objective), default=np.nan)

    def time_to_near_best(curve: plots.Curve) -> float:
        pairs = zip(curve.seconds, curve.values, strict=True)
        return next((seconds for seconds, value in pairs if value <= best + NEAR * abs(best)), np.nan)

    return [
        {
            key: o.label,
            "best_objective": o.objective.values[-1] if o.objective else np.nan,
            "seconds_to_1%": time_to_near_best(o.objective) if o.objective else np.nan,
            metric: o.score.values[-1] if o.score else np.nan,
            "epochs": o.epochs,
            "seconds": o.seconds,
            "status": o.status,
        }
        for o in outcomes
    ]
