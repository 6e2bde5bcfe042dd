"""The `train` step: `fit`, with progress, checkpoints, and its results in the folder."""

import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

from mrflearn.experiment import migrate
from mrflearn.experiment.checkpoints import (
    AFRESH,
    Checkpoint,
    Checkpoints,
    checkpoint_parts,
    clear_checkpoints,
    require_room_for_checkpoints,
)
from mrflearn.experiment.fit import Monitor, fit
from mrflearn.experiment.folder import Step
from mrflearn.experiment.formats import digest_of, to_csv, to_json
from mrflearn.experiment.job import LIMITS, Job, inputs_of
from mrflearn.experiment.model import Model, peak_bytes
from mrflearn.experiment.spec import Crops
from mrflearn.experiment.weights import digest, is_finished, read_weights, weights_bytes
from mrflearn.io.entries import Entry, Samples
from mrflearn.learning.loop import Trainer
from mrflearn.runtime import memory, signals, threads
from mrflearn.runtime.errors import InputError, muted, recording, warn
from mrflearn.runtime.progress import Progress, note
from mrflearn.tasks import task_of
from mrflearn.tasks.base import AnyTask

Watch = Callable[[Trainer], object]
Summary = dict[str, Any]


def require_room(job: Job) -> None:
    """Refuse before any work if a file that is not ours is in the way of training's."""
    job.require_room_for_spec()
    choice = ["validation.csv"] * (not isinstance(job.spec.train.mu, float))
    job.folder.require_free("training", ["weights.npz", "history.csv", "training.json", *choice])
    require_room_for_checkpoints(job.folder)


def train(job: Job, test: Samples | None = None, watch: Watch | None = None) -> tuple[Model, Summary]:
    """Learn the weights in a folder that this job has claimed. The summary is what training.json holds."""
    spec, folder, comm = job.spec, job.folder, job.comm
    with recording(comm) as warnings:
        samples, validation = job.samples("train", True), job.samples("validation", True, required=False)
        record, earlier = comm.on_root(lambda: _records(job, samples.items, validation.items))
        if _has_finished(job, earlier, record):
            note(f"{folder.path}: training has already finished")
            comm.on_root(lambda: folder.begin("training", **earlier | record))
            for message in earlier["summary"].get("warnings", ()):
                warn(message)
            acting = spec.model.model_dump(
                mode="json", include={*spec.model.AT_PREDICTION}, exclude_unset=True
            )
            with muted():
                return read_weights(folder.weights, acting), earlier["summary"]
        monitor = _Checkpointing(job, record, bool(earlier), watch)
        model = fit(task_of(spec.model), samples, validation, spec.train, spec.infer, monitor, comm, test)
    summary = {"request": record["request"], "data": record["inputs"], "limits": record["limits"]}
    summary |= monitor.summary | {"warnings": warnings}
    comm.on_root(lambda: _finish(job, model, monitor, summary))
    return model, summary


def _records(job: Job, train: Sequence[Entry], validation: Sequence[Entry]) -> tuple[Step, Step]:
    """This training's record, and that of the one to go on from, which is empty if it starts afresh."""
    sets = [[*zip(entries, threads.each(inputs_of, entries), strict=True)] for entries in (train, validation)]
    inputs = digest_of(ascii([[(entry.name, own) for entry, own in pairs] for pairs in sets]).encode())
    limits = {name: getattr(job.spec.train, name) for name in LIMITS}
    record: Step = {
        "request": job.request.describe(),
        "stated": job.stated(),
        "inputs": inputs,
        "limits": limits,
    }
    earlier = job.folder["training"] if job.resume and not job.objection() else {}
    has_weights = "summary" in earlier and job.folder.weights.exists()
    if not (earlier and (has_weights or checkpoint_parts(job.folder))):
        return record, {}
    if earlier["inputs"] != inputs and earlier["inputs"] not in migrate.data_digests(*sets):
        if job.force:
            return record, {}
        raise InputError(
            f"{job.folder.path}: cannot resume, because the training data has changed, or the validation "
            "data has. Restore it, or leave out --resume to start afresh."
        )
    return record, earlier


def _has_finished(job: Job, earlier: Step, record: Step) -> bool:
    if "summary" not in earlier or not job.folder.weights.exists():
        return False
    return earlier["summary"]["stopped"] not in LIMITS or earlier["limits"] == record["limits"]


def _finish(job: Job, model: Model, monitor: Monitor, summary: Summary) -> None:
    folder, weights = job.folder, weights_bytes(model)
    same = folder["prediction"].get("inputs", {}).get("digest") == digest(weights)
    folder.clear_from("evaluation" if same else "prediction")
    files = {"validation.csv": to_csv(summary["validation"])} if summary["validation"] else {}
    files["history.csv"] = to_csv([record._asdict() for record in monitor.history])
    files |= {"training.json": to_json(summary).encode(), "weights.npz": weights}
    folder.write("training", files, summary=summary)
    if summary["stopped"] not in LIMITS:
        clear_checkpoints(folder)


class _Checkpointing(Monitor):
    """Shows progress, and saves the validation results so far with the trainer that came after them."""

    def __init__(self, job: Job, record: Step, resuming: bool, watch: Watch | None) -> None:
        self.job, self.record, self.resuming, self.watch = job, record, resuming, watch
        self.checkpoints = Checkpoints(job.folder, job.comm)
        self.pending = self.checkpoints.load() if resuming else None
        self.begun = False
        super().__init__(self.pending.trials if self.pending else [])

    def crops(self, choose: Callable[[], Crops | None]) -> Crops | None:
        stored = self.pending and self.pending.crops
        self.windows = (Crops(**stored) if stored else None) if self.pending else choose()
        return self.windows

    def announce(self, n_bytes: int) -> None:
        note(f"memory: about {memory.format_bytes(peak_bytes(n_bytes))} at the peak")

    def run(self, task: AnyTask, trainer: Trainer, label: str) -> None:
        """On a signal, save and raise `Stopped`."""
        job, received, final = self.job, [0], label == "training"
        if self.pending:
            try:
                trainer.restore(self.pending.state)
            except InputError as error:
                path = self.checkpoints.part(self.checkpoints.number)
                raise InputError(f"{path}: {str(error).rstrip('.')}. {AFRESH}") from error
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
                progress.advance(f"loss {record.best_objective:.5g}")
                if self.watch and final:
                    self.watch(trainer)
                due = time.monotonic() - self.checkpoints.saved_at >= job.spec.train.checkpoint_seconds
                if any(job.comm.gather(due or any(received) or (final and trainer.stopped in LIMITS))):
                    self._save(task, trainer, received)
            if any(job.comm.gather(any(received))):
                self._save(task, trainer, received)

    def _begin(self) -> None:
        """Touch the folder only now, when nothing can refuse the job any more."""
        job, folder = self.job, self.job.folder
        if not self.resuming:
            is_another = bool(job.objection())
            clear_checkpoints(folder)
            if is_another:
                folder.clear_from("training")
        folder.begin("training", **self.record)
        job.save_spec(job.spec)
        folder.save()

    def _save(self, task: AnyTask, trainer: Trainer, received: list[int]) -> None:
        job, windows = self.job, self.windows.model_dump() if self.windows else None
        self.checkpoints.save(Checkpoint(trainer.state(), self.trials, windows))
        # Asked only now, since a signal may have come while saving.
        if number := max(job.comm.gather(max(received))):
            # After Ctrl-C or a kill, Make would take a weights file for finished work.
            if number == getattr(signal, "SIGUSR1", None):
                job.comm.on_root(lambda: self._write_unfinished(task, trainer))
            raise signals.Stopped(number)

    def _write_unfinished(self, task: AnyTask, trainer: Trainer) -> None:
        """The job may never run again, so leave weights to predict with, unless finished ones are there."""
        folder, infer, standardized = self.job.folder, self.job.spec.infer, trainer.options.is_standardized
        if not folder.weights.exists() or not is_finished(folder.weights):
            model = Model(task, trainer.w, trainer.mu, infer, finished=False, standardized=standardized)
            folder.clear_from("prediction")
            folder.write("training", {folder.weights.name: weights_bytes(model)})
