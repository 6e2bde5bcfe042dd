"""The `infer` step."""

import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mrflearn.experiment import data, identity
from mrflearn.experiment.folder import Folder, Lock, remove
from mrflearn.experiment.job import Job
from mrflearn.experiment.manifest import Manifest, Record
from mrflearn.experiment.sizing import Budget
from mrflearn.experiment.spec.sections import spec_class
from mrflearn.experiment.weights import digest, read_weights
from mrflearn.io.entries import Entry
from mrflearn.io.folders import safe_name
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError, recording
from mrflearn.runtime.progress import Progress, note
from mrflearn.runtime.ranks import Communicator
from mrflearn.tasks.base import Model

Figures = dict[str, dict[str, float]]


class Shard(NamedTuple):
    """Every `parts`-th sample, from `first` on."""

    first: int = 0
    parts: int = 1


def infer(job: Job, lock: Lock | None, weights_file: Path | None, shard: Shard) -> Figures:
    """Predict the test set in a folder that this job has claimed. Returns each sample's figures."""
    path = weights_file or job.folder.weights
    if not weights_file and not path.exists():
        raise InputError(f"{path}: no such file. Run `mrflearn train` first, or give --weights FILE.")
    trained, training = weights_for(job, path), Manifest.read(job.folder).training
    if not weights_file and trained.finished and training and "stopped" not in training:
        note(f"note: the last training did not finish, so {path} is from the one before.")
    entries = data.find(job, "test", truth=False, options=trained.task.options).items
    if lock:
        # The test set and `infer` are brought up to date, and how the folder's weights came about is kept.
        spec, saved = job.spec, identity.saved_spec(job)
        if saved and job.folder.weights.exists() and saved.model.kind == spec.model.kind:
            test = spec.data.test if spec.data.root == saved.data.root else saved.data.test
            sources = saved.data.model_copy(update={"test": test})
            spec = saved.model_copy(update={"infer": trained.infer, "data": sources})
        with Manifest.editing(job.folder) as manifest:
            _begin(manifest, job.folder, lock, trained, path)
            manifest.spec, manifest.prediction["request"] = spec.plain(), job.request.describe()
        identity.write_spec(job.folder, spec)
        lock.admit_shards()
    return _predict_all(trained, entries[shard.first :: shard.parts], job.folder, job.comm, job.resume)


def infer_paths(
    trained: Model,
    path: Path,
    entries: Sequence[Entry],
    folder: Folder,
    comm: Communicator,
    lock: Lock | None,
    shard: Shard,
    force: bool,
    resume: bool,
) -> Figures:
    """Predict samples that no spec names, with the weights read from `path`."""
    if lock:
        with Manifest.editing(folder) as manifest:
            if not force and changes(manifest, trained, path):
                raise InputError(
                    f"{folder.path}: holds predictions from other weights or settings. "
                    "Use --force to replace them, or another folder with -o."
                )
            _begin(manifest, folder, lock, trained, path)
        lock.admit_shards()
    return _predict_all(trained, entries[shard.first :: shard.parts], folder, comm, resume)


def weights_for(job: Job, path: Path) -> Model:
    """Weights that fit the spec. Keys that its `model` section leaves out are as they were in training."""
    trained = read_weights(path, job.spec.model.model_dump(mode="json", exclude_unset=True))
    schema: Any = spec_class(job.spec.model.kind, trained.task.options).model_fields["infer"].annotation
    return replace(trained, infer=schema(**job.spec.infer.model_dump(exclude_unset=True)))


def changes(manifest: Manifest, trained: Model, path: Path) -> list[tuple[str, Any, Any]]:
    """The keys in which the folder's predictions were made otherwise, with the old and the new value."""
    made, wanted = manifest.prediction, _description(trained, path)
    if not made:
        return []
    # Keys that an earlier version lacked cannot have differed.
    known = wanted | made | {section: wanted[section] | made[section] for section in ("model", "infer")}
    return list(identity.differences(known, wanted))


def _description(trained: Model, path: Path) -> Record:
    model, infer = (section.model_dump(mode="json") for section in (trained.task.options, trained.infer))
    return {"digest": digest(path), "model": model, "infer": infer}


def _begin(manifest: Manifest, folder: Folder, lock: Lock, trained: Model, path: Path) -> None:
    if changes(manifest, trained, path):
        if not lock.alone:
            raise lock.refusal()
        manifest.clear_predictions(folder)
    folder.clear_evaluation()
    source = folder.weights.name if path.resolve() == folder.weights.resolve() else str(path.resolve())
    manifest.prediction = {"weights": source, **_description(trained, path)}


def _predict_all(
    trained: Model, entries: Sequence[Entry], folder: Folder, comm: Communicator, resume: bool
) -> Figures:
    task, budget = trained.task, Budget()
    comm.gather(None)  # Rank 0 has finished clearing the folder.
    folder.predictions.mkdir(exist_ok=True)
    own = entries[comm.rank :: comm.size]
    journal = _Journal(
        folder, dict(zip((e.name for e in own), threads.each(data.inputs_of, own), strict=True)), resume
    )

    def predict(entry: Entry) -> None:
        trained.task.validate(sample := task.load(entry))
        prediction = budget.predict(trained, sample)
        task.write(sample, prediction, journal.scratch(entry.name), safe_name(entry.name))
        journal.add(entry.name, {key: float(value) for key, value in prediction.figures.items()})
        progress.advance()

    with recording(comm), Progress("predicting", len(own), "sample", len(journal.done)) as progress:
        try:
            threads.each(predict, [entry for entry in own if entry.name not in journal.done])
        finally:
            journal.flush()
    done = {name: record for part in comm.gather(journal.done) for name, record in part.items()}
    return {entry.name: done[entry.name]["figures"] for entry in entries}


class _Journal:
    """Keeps the manifest's samples in step with the predictions, given each sample's `inputs_of`."""

    def __init__(self, folder: Folder, inputs: dict[str, Record], resume: bool) -> None:
        self.folder, self.inputs, self.lock = folder, inputs, threading.Lock()
        self.done: dict[str, Record] = {}
        with Manifest.editing(folder) as manifest:
            for name in inputs.keys() & manifest.samples.keys():
                record = manifest.samples[name]
                outputs = [folder.predictions / output for output in record.get("outputs", [])]
                same = inputs[name].items() <= record.items()
                if not same:
                    remove(*outputs)
                    del manifest.samples[name]
                elif resume and all(path.exists() for path in outputs):
                    self.done[name] = record
        self.flushed = time.monotonic()

    def scratch(self, name: str) -> Path:
        """Where a sample's files are written first, which shows what they are."""
        return self.folder.path / ".scratch" / safe_name(name)

    def add(self, name: str, figures: dict[str, float]) -> None:
        scratch = self.scratch(name)
        outputs = sorted(path.relative_to(scratch) for path in scratch.rglob("[!.]*") if path.is_file())
        for output in outputs:
            (self.folder.predictions / output).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch / output, self.folder.predictions / output)
        remove(scratch)
        with self.lock:
            self.done[name] = self.inputs[name] | {
                "outputs": [p.as_posix() for p in outputs],
                "figures": figures,
            }
            # Saving takes time in proportion to the samples, so it must grow rarer with them.
            if time.monotonic() - self.flushed > len(self.inputs) / 1000:
                self.flush()

    def flush(self) -> None:
        with Manifest.editing(self.folder) as manifest:
            manifest.samples |= self.done
        self.flushed = time.monotonic()
