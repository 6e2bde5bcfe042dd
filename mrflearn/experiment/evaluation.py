"""The `evaluate` step: scoring predictions, and reporting."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mrflearn.experiment.diagnosis import warn_of_harm
from mrflearn.experiment.folder import SAMPLE, Folder
from mrflearn.experiment.formats import read_numbers, to_json
from mrflearn.experiment.job import Job, inputs_of, spec_text
from mrflearn.experiment.model import Model
from mrflearn.experiment.prediction import changes, is_made_from, model_for
from mrflearn.experiment.report.page import write_report
from mrflearn.experiment.report.summary import Findings, margin_of_error
from mrflearn.experiment.weights import adjusted
from mrflearn.io.entries import Entry
from mrflearn.io.folders import safe_name
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import counting, note
from mrflearn.tasks import task_of
from mrflearn.tasks.base import AnyTask, Prediction, Score, main_figure, means


class Scored(NamedTuple):
    """Of a sample's baseline, if it has one, and of its prediction."""

    before: Score | None
    after: Score


@dataclass(frozen=True)
class Scoring:
    """Of the folder's predictions. Without a model, they are another program's."""

    job: Job
    model: Model | None

    @property
    def task(self) -> AnyTask:
        return self.model.task if self.model else task_of(self.job.spec.model)

    @property
    def w(self) -> np.ndarray | None:
        return self.model.w if self.model else None

    def score(self, sample: Any, prediction: Prediction) -> Scored:
        task = self.task
        after, baseline = task.score(sample, prediction, self.w), task.baseline(sample, self.w)
        return Scored(task.score(sample, baseline) if baseline else None, after)

    def score_files(self, entries: Sequence[Entry]) -> dict[str, Scored]:
        if not entries:
            return {}
        if not (predictions := self.job.folder.predictions).is_dir():
            raise InputError(f"{predictions}: no such folder. Run `mrflearn infer` first.")
        scores = counting("scoring", lambda entry: self.score(*self._read(entry)), entries)
        return {entry.name: score for entry, score in zip(entries, scores, strict=True)}

    def report(
        self, entries: Sequence[Entry], scores: Mapping[str, Scored], warnings: list[str], started: float
    ) -> Findings:
        """Write metrics.json and the report. `warnings` is being recorded, and `started` a monotonic time."""
        job, folder, task = self.job, self.job.folder, self.task
        metrics = self._metrics(scores)
        is_own = self.model and folder["prediction"].get("weights", "weights.npz") == folder.weights.name
        training = folder["training"].get("summary", {}) if is_own else {}
        metrics["warnings"] = [*dict.fromkeys([*training.get("warnings", []), *warnings])]
        by_name, saved = {entry.name: entry for entry in entries}, job.saved_spec()
        findings = Findings(
            name=job.spec.name,
            spec=spec_text(saved) if saved else "",
            task=task,
            w=self.w,
            training=training,
            history=read_numbers(folder.history) if training and folder.is_intact("training") else [],
            metrics=metrics,
            samples={name: self._before_and_after(scores.get(name)) for name in by_name},
            margin=margin_of_error(task, [*scores.values()]),
            pictures=lambda name: task.pictures(*self._read(by_name[name])),
            seconds=time.monotonic() - started,
        )
        files = {"metrics.json": to_json(metrics).encode(), **write_report(findings)}
        for name in [name for name in files if name.startswith("figures/")]:
            if obstacle := folder.obstacle("evaluation", name):
                note(f"note: {obstacle}, so that figure is only in the report")
                del files[name]
        folder.write("evaluation", files)
        return findings

    def _metrics(self, scores: Mapping[str, Scored]) -> dict[str, Any]:
        task, folder, after = self.task, self.job.folder, {name: s.after for name, s in scores.items()}
        metrics: dict[str, Any] = {
            "mean": means([*after.values()]),
            "samples": {name: s.row | folder[SAMPLE + name].get("figures", {}) for name, s in after.items()},
            "total": task.metrics([*after.values()]) if scores else {},
        }
        if scores and len(before := [s.before for s in scores.values() if s.before]) == len(scores):
            metrics["baseline"] = task.metrics(before)
            warn_of_harm(task, metrics["total"], metrics["baseline"])
        return metrics

    def _before_and_after(self, scores: Scored | None) -> tuple[float, float]:
        before, after = (main_figure(self.task, [s]) if s else np.nan for s in scores or (None, None))
        return before, after

    def _read(self, entry: Entry) -> tuple[Any, Prediction]:
        sample = self.task.load(entry)
        if self.model:
            self.task.validate(sample)
        try:
            return sample, self.task.read(sample, self.job.folder.predictions, safe_name(entry.name))
        except InputError as error:
            raise InputError(f"{error} `mrflearn infer` writes the predictions.") from error


def require_room(folder: Folder, entries: Iterable[Entry]) -> None:
    """Refuse before any work if a file that is not ours is in the way of the report."""
    stems = ["weights", "objective", *(f"sample-{safe_name(entry.name)}" for entry in entries)]
    folder.require_free("evaluation", ["metrics.json", "report.html", *(f"figures/{s}.png" for s in stems)])


def model_used(job: Job) -> Model | None:
    """The model that made the predictions, if it is at hand. Refuses a job that asks for another."""
    folder, made = job.folder, job.folder["prediction"]
    if not (path := folder.path / made.get("weights", folder.weights.name)).exists():
        return None
    model = model_for(job, path)
    # Another spec file speaks only of the keys that it sets.
    same_file = (made.get("request") or {}).get("spec") == str(job.request.path)
    given = job.spec.model_dump(mode="json", exclude_unset=True)
    as_made: dict[str, dict[str, Any]] = {"model": {}, "infer": {}}
    for key, old, new in changes(folder, model, path):
        if key == "digest":
            raise InputError(
                f"{path}: has changed since the predictions were made. Run `mrflearn infer` again."
            )
        section, name = key.split(".")[:2]
        if same_file or name in given[section]:
            raise InputError(
                f"{folder.predictions}: were made with {key} {old}, and not {new}. "
                "Run `mrflearn infer` with the new value first."
            )
        as_made[section][name] = made["inputs"][section][name]
    return adjusted(model, as_made["model"], as_made["infer"], str(path))


def require_same_inputs(folder: Folder, entries: Sequence[Entry]) -> None:
    """Refuse predictions of ours whose samples have changed since."""
    entries = [entry for entry in entries if folder[SAMPLE + entry.name]]
    again = "Run `mrflearn infer` again."
    for entry, inputs in zip(entries, threads.each(inputs_of, entries), strict=True):
        record = folder[SAMPLE + entry.name]
        if "coming" in record:
            raise InputError(f"{folder.predictions}: the files of '{entry.name}' are not complete. {again}")
        for role, path in entry.files.items():
            if record["inputs"].get(role) != inputs.get(role):
                raise InputError(f"{path}: is not the file that '{entry.name}' was predicted from. {again}")
        if not is_made_from(record, inputs):
            raise InputError(
                f"'{entry.name}' was predicted with other settings or files than it has now. {again}"
            )
