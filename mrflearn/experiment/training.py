"""The `train` step."""

import signal
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from mrflearn.experiment import data, identity
from mrflearn.experiment.checkpoints import Checkpoint, Checkpoints
from mrflearn.experiment.fit import Monitor, fit
from mrflearn.experiment.formats import write_csv, write_json
from mrflearn.experiment.job import Job
from mrflearn.experiment.manifest import Manifest
from mrflearn.experiment.sizing import peak_bytes
from mrflearn.experiment.spec.sections import Crops
from mrflearn.experiment.weights import digest, is_finished, weights_bytes, write_weights
from mrflearn.io.entries import Samples
from mrflearn.learning.learner import Record
from mrflearn.learning.loop import Trainer
from mrflearn.runtime import memory, signals
from mrflearn.runtime.errors import InputError, recording, warn
from mrflearn.runtime.progress import Progress, note
from mrflearn.tasks import task_of
from mrflearn.tasks.base import AnyTask, Model

Watch = Callable[[Trainer], object]

# The reasons to stop that are keys of `train`. Raising the key lets a run go on.
_LIMITS = ("epochs", "max_seconds")


class Result(NamedTuple):
    trained: Model
    history: list[Record]


def train(job: Job, test: Samples | None = None, watch: Watch | None = None) -> dict[str, Any]:
    """Learn the weights in a folder that this job has claimed. Returns what training.json holds."""
    with recording(job.comm) as warnings:
        summary, result = _learn(job, test, watch)
    return job.comm.on_root(lambda: _finish(job, result, summary | {"warnings": warnings}))


def _learn(job: Job, test: Samples | None, watch: Watch | None) -> tuple[dict[str, Any], Result | None]:
    """The summary of training, and its result unless the folder has it already."""
    spec = job.spec
    samples, validation = data.find(job, "train", True), data.find(job, "validation", True, required=False)
    # Validation samples shape the course of training only when they choose μ.
    entries = [*samples.items, *(validation.items if not isinstance(spec.train.mu, float) else [])]
    record = {
        "request": job.request.describe(),
        **job.comm.on_root(lambda: data.fingerprint(entries)),
        "inherited": job.inherited,
        "limits": {name: getattr(spec.train, name) for name in _LIMITS},
    }
    earlier = job.comm.on_root(lambda: _resumable(job, record))
    within_limits = earlier.get("stopped") not in _LIMITS or earlier["limits"] == record["limits"]
    if earlier.get("stopped") and within_limits and job.folder.weights.exists():
        note(f"{job.folder.path}: training has already finished")
        for message in earlier.get("warnings", ()):
            warn(message)
        return earlier | record, None

    monitor = _Checkpointing(job, record, bool(earlier), watch)
    model = fit(task_of(spec.model), samples, validation, spec.train, spec.infer, monitor, job.comm, test)
    return record | monitor.summary, Result(model, monitor.history)


class _Checkpointing(Monitor):
    """Shows progress, and saves the validation results so far with the trainer that came after them."""

    def __init__(self, job: Job, record: dict[str, Any], resuming: bool, watch: Watch | None) -> None:
        self.job, self.record, self.resuming, self.watch = job, record, resuming, watch
        self.checkpoints = Checkpoints(job.folder.checkpoint, job.comm)
        self.pending = self.checkpoints.load() if resuming else None
        self.trials, self.begun = self.pending.trials if self.pending else [], False

    def crops(self, choose: Callable[[], Crops | None]) -> Crops | None:
        stored = self.pending and self.pending.crops
        self.windows = (Crops(**stored) if stored else None) if self.pending else choose()
        return self.windows

    def announce(self, n_bytes: int) -> None:
        note(f"memory: about {memory.format_bytes(peak_bytes(n_bytes))} at the peak")

    def run(self, model: AnyTask, trainer: Trainer, label: str) -> None:
        """On a signal, save and raise `Stopped`."""
        job, received, final = self.job, [0], label == "training"
        if self.pending:
            self.checkpoints.restore(trainer, self.pending)
            self.pending = None
            note(f"{label}: resuming after epoch {len(trainer.history)}")
        if not self.begun:
            job.comm.on_root(self._begin)
            self.begun = True
        with (
            signals.handling(received.append),
            Progress(label, job.spec.train.epochs, "epoch", len(trainer.history)) as progress,
        ):
            for record in trainer:
                progress.advance(f"objective {record.best_objective:.7g}")
                if self.watch and final:
                    self.watch(trainer)
                due = time.monotonic() - self.checkpoints.saved_at >= job.spec.train.checkpoint_seconds
                if any(job.comm.gather(due or any(received) or (final and trainer.stopped in _LIMITS))):
                    self._save(model, trainer, received)
            if any(job.comm.gather(any(received))):
                self._save(model, trainer, received)

    def _save(self, model: AnyTask, trainer: Trainer, received: list[int]) -> None:
        job = self.job
        self.checkpoints.save(
            Checkpoint(trainer.state(), self.trials, self.windows.model_dump() if self.windows else None)
        )
        # Asked only now, since a signal may have come while saving.
        if number := max(job.comm.gather(max(received))):
            # After Ctrl-C or a kill, Make would take a weights file for finished work.
            if number == getattr(signal, "SIGUSR1", None):
                best = Model(model, trainer.w, trainer.mu, job.spec.infer, finished=False)
                job.comm.on_root(lambda: _write_unfinished(job, best))
            raise signals.Stopped(number)

    def _begin(self) -> None:
        """Touch the folder only now, when nothing can refuse the job any more."""
        job = self.job
        with Manifest.editing(job.folder) as manifest:
            if identity.objection(job):
                manifest.clear_training(job.folder)
            if not self.resuming:
                job.folder.clear_checkpoints()
            manifest.training, manifest.spec = self.record, job.spec.plain()
        identity.write_spec(job.folder, job.spec)


def _resumable(job: Job, record: dict[str, Any]) -> dict[str, Any]:
    """The record of the run to go on from, which is empty if this one starts afresh."""
    earlier = Manifest.read(job.folder).training if job.resume and not identity.objection(job) else {}
    if not (job.folder.checkpoint_parts() or (earlier.get("stopped") and job.folder.weights.exists())):
        return {}
    if any(earlier.get(key, record[key]) != record[key] for key in ("data", "samples")):
        if job.force:
            return {}
        raise InputError(
            f"{job.folder.path}: cannot resume, because the training data has changed. "
            "Restore the data, or leave out --resume to start afresh."
        )
    return earlier


def _finish(job: Job, result: Result | None, summary: dict[str, Any]) -> dict[str, Any]:
    if result is None:
        return _record(job, summary)
    folder = job.folder
    with Manifest.editing(folder) as manifest:
        folder.clear_evaluation()
        if manifest.prediction.get("digest") != digest(weights_bytes(result.trained)):
            manifest.clear_predictions(folder)
    if summary["validation"]:
        write_csv(folder.validation, summary["validation"])
    write_csv(folder.history, [record._asdict() for record in result.history])
    write_weights(folder.weights, result.trained)
    _record(job, summary)
    if summary["stopped"] not in _LIMITS:
        folder.clear_checkpoints()
    return summary


def _write_unfinished(job: Job, trained: Model) -> None:
    """The job may never run again, so leave weights to predict with, unless finished ones are there."""
    folder = job.folder
    if not folder.weights.exists() or not is_finished(folder.weights):
        with Manifest.editing(folder) as manifest:
            manifest.clear_predictions(folder)
        write_weights(folder.weights, trained)


def _record(job: Job, summary: dict[str, Any]) -> dict[str, Any]:
    with Manifest.editing(job.folder) as manifest:
        write_json(job.folder.training, summary)
        manifest.training = summary
    return summary
