"""The commands of an experiment. Each locks and claims its folder, and then takes its steps in order.

Training is imported where it is needed, so that predicting starts sooner.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrflearn.experiment import prediction
from mrflearn.experiment.folder import SAMPLE, Folder
from mrflearn.experiment.job import Job
from mrflearn.experiment.model import Model, peak_bytes
from mrflearn.experiment.prediction import Predictions, Shard
from mrflearn.io.entries import Entry
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError, recording
from mrflearn.runtime.progress import note
from mrflearn.runtime.ranks import Communicator
from mrflearn.tasks import task_of

if TYPE_CHECKING:
    from mrflearn.experiment.report.summary import Findings


def run(job: Job, trained: Callable[[Model, dict[str, Any]], object]) -> "Findings | None":
    """Train, then predict, write and score each test sample, and report. Only rank 0 gets the findings."""
    from mrflearn.experiment import evaluation, training

    folder, comm = job.folder, job.comm
    with folder.locked(comm), recording() as warnings:
        job = open_for_training(job)
        test, lack = job.test_set()
        if lack:
            note(f"note: the test set will be predicted and not scored: {lack}")
        comm.on_root(lambda: prediction.require_room(folder, task_of(job.spec.model), test.items))
        comm.on_root(lambda: evaluation.require_room(folder, test.items))
        model, summary = training.train(job, test)
        trained(model, summary)

        started, model = time.monotonic(), replace(model, infer=job.spec.infer)
        scoring, truths = evaluation.Scoring(job, model), [] if lack else test.items
        predictions = Predictions(model, folder.weights, folder, comm, resume=job.resume, job=job)
        if test:
            predictions.predict(
                job.samples("test", truth=False, task=model.task).items, truths, scoring.score
            )
            predictions.raise_refusals()
        if comm.rank:
            return None
        scores = {name: outcome.score for name, outcome in predictions.outcomes.items() if outcome.score}
        # Those that an earlier attempt predicted are read back.
        scores |= scoring.score_files([entry for entry in truths if entry.name not in scores])
        return scoring.report(test.items, {e.name: scores[e.name] for e in truths}, warnings, started)


def train(job: Job) -> tuple[Model, dict[str, Any]]:
    from mrflearn.experiment import training

    with job.folder.locked(job.comm):
        return training.train(open_for_training(job))


def infer(job: Job, weights: Path | None, shard: Shard | None) -> Predictions:
    """Predict the spec's test set."""
    folder = job.folder
    with folder.locked(job.comm, shard.first if shard else None):
        job = job.following("training")
        job.claim_for_prediction(own_weights=not weights)
        if not weights and not folder.weights.exists():
            raise InputError(
                f"{folder.weights}: no such file. Run `mrflearn train` first, or give --weights FILE."
            )
        model = prediction.model_for(job, weights or folder.weights)
        if not weights and model.finished and folder["training"] and "summary" not in folder["training"]:
            note(f"note: the last training did not finish, so {folder.weights} is from the one before.")
        job.protect_inputs()
        job.comm.on_root(job.require_room_for_spec)
        job.generate()
        predictions = Predictions(model, weights or folder.weights, folder, job.comm, shard, job.resume, job)
        predictions.predict(job.samples("test", truth=False, task=model.task).items)
    return predictions


def infer_files(predictions: Predictions, entries: Sequence[Entry], force: bool) -> None:
    """Predict samples that no spec names."""
    folder = predictions.folder
    with folder.locked(predictions.comm, predictions.shard.first if predictions.shard else None):
        if not force and folder.has_predictions():
            _require_same_model(predictions, entries)
        predictions.predict(entries)


def _require_same_model(predictions: Predictions, entries: Sequence[Entry]) -> None:
    """Other settings may be tried on the same samples, as with a spec. Other samples would be lost."""
    folder, again = predictions.folder, {SAMPLE + entry.name for entry in entries}
    for key, old, new in prediction.changes(folder, predictions.model, predictions.weights):
        if key == "digest":
            held = "predictions from other weights"
        elif any(step.startswith(SAMPLE) and step not in again for step in folder.steps):
            held = f"predictions of other samples, made with {key} {old} and not {new}"
        else:
            continue
        raise InputError(
            f"{folder.path}: holds {held}. Use --force to replace them, or another folder with -o."
        )


def evaluate(job: Job) -> "Findings | None":
    from mrflearn.experiment import evaluation

    folder, started = job.folder, time.monotonic()
    if job.comm.rank:
        return None
    with folder.locked(), recording() as warnings:
        job = replace(job.following("training", "prediction"), comm=Communicator())
        job.claim_for_prediction(own_weights=folder["prediction"].get("weights") == folder.weights.name)
        job.protect_inputs()
        job.generate()
        scoring = evaluation.Scoring(job, evaluation.model_used(job))
        entries = job.samples("test", truth=True, task=scoring.task).items
        evaluation.require_room(folder, entries)
        if folder.has_predictions():
            evaluation.require_same_inputs(folder, job.samples("test", truth=False, task=scoring.task).items)
        return scoring.report(entries, scoring.score_files(entries), warnings, started)


def check(job: Job) -> list[dict[str, Any]]:
    """Read every sample and set up training, without running it. Returns a row for each set of samples."""
    from mrflearn.experiment.fit import candidates
    from mrflearn.experiment.planning import Plan

    with tempfile.TemporaryDirectory() as scratch:
        # Each rank has a scratch folder of its own.
        alone, spec = replace(job, folder=Folder(Path(scratch)), comm=Communicator()), job.spec
        alone.generate()
        train, validation = (alone.samples(split, True, required=False) for split in ("train", "validation"))
        test, lack = alone.test_set()
        if not train and not test:
            raise InputError(f"{job.request.path}: names no samples. Give data.train, data.test or both.")
        plan = Plan.of(task_of(spec.model), train, spec.train, spec.infer, job.comm) if train else None
        rows = []
        for split, samples in {"train": train, "validation": validation, "test": test}.items():
            truth = f"no, so it is not scored: {lack}" if lack and split == "test" else "yes"
            row = {"data": split, "samples": len(samples), "truth": truth}
            if plan and split == "train":
                crops = plan.choose_crops()
                row["memory"] = memory.format_bytes(peak_bytes(plan.require_memory(crops)))
                plan.trainer(crops, candidates(plan, validation)[0])
            elif plan and samples:
                row["memory"] = memory.format_bytes(peak_bytes(plan.check_held_out(samples)))
            else:  # Only a prepared task knows what suits it, and its sizes.
                for _ in samples:
                    pass
            rows += [row] if samples else []
    return rows


def open_for_training(job: Job) -> Job:
    """Refuse another experiment's folder, and files in the way. Returns the job as it is to be run."""
    from mrflearn.experiment import training

    job = job.claim_for_training()
    job.protect_inputs()
    job.comm.on_root(lambda: training.require_room(job))
    job.generate()
    return job
