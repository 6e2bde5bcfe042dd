"""The `evaluate` step: scoring the predictions, and reporting."""

from typing import Any

from mrflearn.experiment import data, prediction
from mrflearn.experiment.diagnosis import warn_of_harm
from mrflearn.experiment.formats import read_numbers, write_json
from mrflearn.experiment.job import Job
from mrflearn.experiment.manifest import Manifest
from mrflearn.experiment.report.page import write_report
from mrflearn.experiment.report.summary import Findings
from mrflearn.experiment.weights import adjusted, read_weights
from mrflearn.io.atomic import write_bytes
from mrflearn.io.entries import Samples
from mrflearn.io.folders import safe_name
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import Progress
from mrflearn.tasks import task_of
from mrflearn.tasks.base import AnyTask, Model, Prediction, means


def weights_used(job: Job) -> Model | None:
    """The weights that made the predictions, if they are at hand. Refuses a job that asks for others."""
    manifest = Manifest.read(job.folder)
    made = manifest.prediction
    if not (path := job.folder.path / made.get("weights", job.folder.weights.name)).exists():
        return None
    trained = read_weights(path, {"kind": job.spec.model.kind})
    acting = {
        key: value
        for key, value in made.get("model", {}).items()
        if key in trained.task.options.AT_PREDICTION
    }
    infer = {
        key: value for key, value in made.get("infer", {}).items() if key in type(trained.infer).model_fields
    }
    trained = adjusted(trained, acting, infer, str(path))
    # Another spec file speaks only of the keys that it sets.
    same_file = made.get("request", {}).get("spec") == str(job.request.path)
    given = job.spec.model_dump(mode="json", exclude_unset=True)
    for key, old, new in prediction.changes(manifest, prediction.weights_for(job, path), path):
        section, _, name = key.partition(".")
        if key == "digest":
            raise InputError(
                f"{path}: has changed since the predictions were made. Run `mrflearn infer` again."
            )
        if same_file or name in given[section]:
            raise InputError(
                f"{job.folder.predictions}: were made with {key} {old}, and not {new}. "
                "Run `mrflearn infer` with the new value first."
            )
    return trained


def score(job: Job, trained: Model | None, samples: Samples) -> dict[str, Any]:
    """The metrics of the folder's predictions, which may be another program's."""
    if samples and not job.folder.predictions.is_dir():
        raise InputError(f"{job.folder.predictions}: no such folder. Run `mrflearn infer` first.")
    task, figures = (trained.task if trained else task_of(job.spec.model)), _checked_figures(job, trained)

    w = trained.w if trained else None

    def score_one(i: int) -> tuple[dict[str, float], Any, list[Any]]:
        sample, predicted = _with_prediction(job, task, samples, i)
        if trained:
            trained.task.validate(sample)
        scores = {name: float(value) for name, value in task.score(sample, predicted, w).items()}
        baseline = task.baseline(sample, w)
        progress.advance()
        return (
            scores,
            task.counts(sample, predicted),
            [task.counts(sample, baseline)] if baseline else [],
        )

    with Progress("scoring", len(samples), "sample") as progress:
        results = threads.each(score_one, range(len(samples)))
    scores = {entry.name: result[0] for entry, result in zip(samples.items, results, strict=True)}
    metrics: dict[str, Any] = {
        "mean": means(list(scores.values())),
        "samples": {name: own | figures.get(name, {}) for name, own in scores.items()},
        "total": task.metrics([tally for _, tally, _ in results]) if results else {},
    }
    if results and all(baseline for _, _, baseline in results):
        metrics["baseline"] = task.metrics([baseline for _, _, [baseline] in results])
        warn_of_harm(task, metrics["total"], metrics["baseline"])
    return metrics


def report(job: Job, trained: Model | None, samples: Samples, metrics: dict[str, Any]) -> None:
    """Write metrics.json and the report."""
    folder, manifest = job.folder, Manifest.read(job.folder)
    task = trained.task if trained else task_of(job.spec.model)
    own = trained and manifest.prediction.get("weights", folder.weights.name) == folder.weights.name
    metrics["warnings"] = [
        *dict.fromkeys([*manifest.training.get("warnings", []) * bool(own), *metrics["warnings"]])
    ]
    w = trained.w if trained else None
    folder.clear_evaluation()
    write_json(folder.metrics, metrics)
    names = [entry.name for entry in samples.items]
    findings = Findings(
        name=job.spec.name,
        spec=folder.spec.read_text("utf-8", "replace") if folder.spec.exists() else "",
        task=task,
        w=w,
        training=manifest.training if own else {},
        history=read_numbers(folder.history) if own else [],
        metrics=metrics,
        samples=dict.fromkeys(names, (float("nan"), float("nan"))),
        pictures=lambda name: task.pictures(*_with_prediction(job, task, samples, names.index(name)), w),
        seconds=0,
    )
    for path, content in write_report(findings).items():
        write_bytes(folder.path / path, content)


def _with_prediction(job: Job, task: AnyTask, samples: Samples, i: int) -> tuple[Any, Prediction]:
    sample = samples[i]
    try:
        return sample, task.read(sample, job.folder.predictions, safe_name(samples.items[i].name))
    except InputError as error:
        raise InputError(f"{error} `mrflearn infer` writes the predictions.") from error


def _checked_figures(job: Job, trained: Model | None) -> dict[str, dict[str, float]]:
    """The figures of mrflearn's own predictions, provided that their inputs are still the same."""
    records = Manifest.read(job.folder).samples
    options = trained.task.options if trained else None
    entries = data.find(job, "test", truth=False, required=False, options=options).items if records else []
    entries = [entry for entry in entries if entry.name in records]
    for entry, inputs in zip(entries, threads.each(data.inputs_of, entries), strict=True):
        record, again = records[entry.name], "Run `mrflearn infer` again."
        for role, digest in inputs["files"].items():
            if record["files"].get(role) != digest:
                raise InputError(
                    f"{entry.files[role]}: is not the file that '{entry.name}' was predicted from. {again}"
                )
        if "settings" in record and not inputs.items() <= record.items():
            raise InputError(
                f"'{entry.name}' was predicted with other settings or files than it has now. {again}"
            )
    return {entry.name: records[entry.name]["figures"] for entry in entries}
