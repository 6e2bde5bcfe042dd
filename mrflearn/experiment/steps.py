"""The commands that work in an output folder. Each claims the folder, and then takes its steps in order."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mrflearn.experiment import data, evaluation, identity, prediction
from mrflearn.experiment.folder import locked
from mrflearn.experiment.job import Job
from mrflearn.experiment.manifest import Manifest
from mrflearn.experiment.prediction import Figures, Shard
from mrflearn.runtime.errors import recording
from mrflearn.runtime.progress import note

Summary = dict[str, Any]


def run(job: Job, trained: Callable[[Summary], object]) -> Summary:
    """Load, train, predict, score and report. Tells `trained` how training ended, and returns the metrics."""
    from mrflearn.experiment import training

    with locked(job.folder, job.comm) as lock, recording() as warnings:
        job = claim_for_training(job)
        test, lack = data.find_test(job)
        if lack:
            note(f"note: the test set will be predicted and not scored: {lack}")
        trained(training.train(job, test))
        if test:
            prediction.infer(job, lock, None, Shard())
        if job.comm.rank:
            return {}
        weights = evaluation.weights_used(job)
        metrics = evaluation.score(job, weights, test[:0] if lack else test) | {"warnings": warnings}
        evaluation.report(job, weights, test, metrics)
        return metrics


def train(job: Job) -> Summary:
    from mrflearn.experiment import training

    with locked(job.folder, job.comm):
        return training.train(claim_for_training(job))


def infer(job: Job, weights: Path | None, shard: Shard | None) -> Figures:
    job = job.following("training")
    with locked(job.folder, job.comm, shard.first if shard else None) as lock:
        job.comm.on_root(lambda: _claim_for_prediction(job, own_weights=not weights))
        return prediction.infer(job, lock, weights, shard or Shard())


def evaluate(job: Job) -> Summary:
    job = job.following("training", "prediction")
    with locked(job.folder, job.comm), recording() as warnings:
        if job.comm.rank:
            return {}
        _claim_for_prediction(
            job, Manifest.read(job.folder).prediction.get("weights") == job.folder.weights.name
        )
        weights = evaluation.weights_used(job)
        test = data.find(job, "test", truth=True, options=weights.task.options if weights else None)
        metrics = evaluation.score(job, weights, test) | {"warnings": warnings}
        evaluation.report(job, weights, test, metrics)
        return metrics


def claim_for_training(job: Job) -> Job:
    job = identity.claim_for_training(job)
    job.comm.on_root(lambda: data.generate(job))
    return job


def _claim_for_prediction(job: Job, own_weights: bool) -> None:
    identity.claim_for_prediction(job, own_weights)
    data.generate(job)
