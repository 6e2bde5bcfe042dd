"""The `infer` step: one pass that predicts and writes each sample, and scores it too if asked."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from mrflearn.experiment.folder import SAMPLE, Folder, Step, files_below
from mrflearn.experiment.job import Job, differences, inputs_of
from mrflearn.experiment.model import Budget, Model
from mrflearn.experiment.spec import Spec, spec_class
from mrflearn.experiment.weights import digest, read_weights
from mrflearn.io.entries import Entry
from mrflearn.io.folders import safe_name
from mrflearn.runtime.errors import InputError, recording
from mrflearn.runtime.progress import counting
from mrflearn.runtime.ranks import Communicator
from mrflearn.tasks.base import AnyTask, Prediction

_PLACE = "predictions/"


class Shard(NamedTuple):
    """Every `parts`-th sample, from `first` on."""

    first: int
    parts: int


class SampleOutcome(NamedTuple):
    """What became of one sample. `outputs` are paths from predictions/ on."""

    figures: Mapping[str, float]
    outputs: Sequence[str]
    score: Any = None
    refusal: str = ""


@dataclass
class Predictions:
    """A model's predictions in a folder that this job has locked.

    weights: the file that the model came from.
    job:     the job whose spec names the samples, if one does.
    """

    model: Model
    weights: Path
    folder: Folder
    comm: Communicator
    shard: Shard | None = None
    resume: bool = False
    job: Job | None = None
    outcomes: dict[str, SampleOutcome] = field(default_factory=dict)
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.folder.protect([self.weights])
        self._begun, self._changing = False, threading.RLock()

    def predict(
        self,
        entries: Sequence[Entry],
        truths: Sequence[Entry] = (),
        score: Callable[[Any, Prediction], Any] | None = None,
    ) -> None:
        """Fill `outcomes`. A sample that is also among `truths` is loaded from there, and scored."""
        folder, comm, started = self.folder, self.comm, time.monotonic()
        folder.protect(path for entry in entries for path in entry.files.values())
        entries = entries[self.shard.first :: self.shard.parts] if self.shard else entries
        comm.on_root(lambda: require_room(folder, self.model.task, entries))
        # A lone process keeps earlier results until it has a new one. Others could not agree on that moment.
        if self.shard or comm.size > 1:
            comm.on_root(self._begin)
            self._begun = True
            folder.admit_shards()
            folder.reload()
        own, budget = entries[comm.rank :: comm.size], Budget()
        with_truth = {entry.name: entry for entry in truths}
        current = not (folder.has_predictions() and changes(folder, self.model, self.weights))

        def attempt(entry: Entry) -> SampleOutcome:
            truth = with_truth.get(entry.name)
            try:
                return self._predict(entry, truth, score, budget, self.resume and current)
            except InputError as error:
                return SampleOutcome({}, [], refusal=str(error))

        with recording(comm):
            done = dict(zip((entry.name for entry in own), counting("predicting", attempt, own), strict=True))
        done = {name: outcome for part in comm.gather(done) for name, outcome in part.items()}
        self.outcomes = {entry.name: done[entry.name] for entry in entries}
        self.seconds = time.monotonic() - started
        if comm.size > 1:
            folder.reload()

    def raise_refusals(self) -> None:
        refusals = {name: outcome.refusal for name, outcome in self.outcomes.items() if outcome.refusal}
        if len(self.outcomes) == 1 and refusals:
            raise InputError(*refusals.values())
        if refusals:
            listed = "".join(f"\n  {name}: {refusal}" for name, refusal in refusals.items())
            raise InputError(f"{len(refusals)} of {len(self.outcomes)} samples got no prediction:{listed}")

    def _predict(
        self,
        entry: Entry,
        truth: Entry | None,
        score: Callable[[Any, Prediction], Any] | None,
        budget: Budget,
        resume: bool,
    ) -> SampleOutcome:
        folder, task, step, scored = self.folder, self.model.task, SAMPLE + entry.name, None
        inputs: dict[str, str] = {}
        try:
            inputs = inputs_of(entry)
        finally:
            # Whether or not it gets a new one, a sample that has changed loses its old prediction.
            if folder[step] and not (inputs and is_made_from(folder[step], inputs)):
                with self._changing:
                    folder.clear(step)
                    folder.clear("evaluation")
        if resume and folder.is_intact(step):
            self._begin()
        else:
            task.validate(sample := task.load(truth or entry))
            prediction = budget.predict(self.model, sample)
            scored = score(sample, prediction) if score and truth else None
            figures = {key: float(value) for key, value in prediction.figures.items()}
            with folder.scratch() as scratch:
                task.write(sample, prediction, scratch, safe_name(entry.name))
                with self._changing:  # Where letter case is ignored, two samples may want the same file.
                    self._begin()
                    folder.write(step, files_below(scratch, _PLACE), inputs=inputs, figures=figures)
        return SampleOutcome(
            folder[step]["figures"], [name.removeprefix(_PLACE) for name in folder[step]["files"]], scored
        )

    def _begin(self) -> None:
        """Clear what the new predictions outdate, and record how they are made."""
        with self._changing:
            if self._begun:
                return
            folder, job = self.folder, self.job
            outdated = bool(changes(folder, self.model, self.weights))
            if outdated and not folder.alone:
                raise folder.in_use()
            if job:
                job.save_spec(_spec_to_save(job, self.model))
            folder.clear_from("prediction" if outdated else "evaluation")
            is_own = self.weights.resolve() == folder.weights.resolve()
            folder.begin(
                "prediction",
                request=job and job.request.describe(),
                weights=folder.weights.name if is_own else str(self.weights.resolve()),
                inputs=_inputs(self.model, self.weights),
            )
            self._begun = True


def is_made_from(sample: Step, inputs: Mapping[str, str]) -> bool:
    """Whether a sample's record has these files and no others, and these settings if it names any."""
    return "inputs" in sample and {"settings": inputs["settings"]} | sample["inputs"] == inputs


def require_room(folder: Folder, task: AnyTask, entries: Iterable[Entry]) -> None:
    """Refuse before any work if a file that is not ours is in the way of a prediction."""
    for entry in entries:
        names = [_PLACE + pattern.format(safe_name(entry.name)) for pattern in task.outputs(entry)]
        folder.require_free(SAMPLE + entry.name, names)


def model_for(job: Job, weights: Path) -> Model:
    """Weights that fit the spec. Keys that its `model` section leaves out are as they were in training."""
    model = read_weights(weights, job.spec.model.model_dump(mode="json", exclude_unset=True))
    schema: Any = spec_class(job.spec.model.kind, model.task.options).model_fields["infer"].annotation
    return replace(model, infer=schema(**job.spec.infer.model_dump(exclude_unset=True)))


def changes(folder: Folder, model: Model, weights: Path) -> list[tuple[str, Any, Any]]:
    """The keys in which the folder's predictions were made otherwise, with the old and the new value."""
    if not (made := folder["prediction"].get("inputs")):
        return []
    # Keys that the record lacks did not exist yet, and cannot have differed.
    wanted = _inputs(model, weights)
    return [*differences(made | {name: wanted[name] | made[name] for name in ("model", "infer")}, wanted)]


def _inputs(model: Model, weights: Path) -> Step:
    options, infer = (section.model_dump(mode="json") for section in (model.task.options, model.infer))
    return {"digest": digest(weights), "model": options, "infer": infer}


def _spec_to_save(job: Job, model: Model) -> Spec:
    """The test set and `infer` are brought up to date, and how the folder's weights came about is kept."""
    spec, saved = job.spec, job.saved_spec()
    if not (saved and job.folder.weights.exists() and saved.model.kind == spec.model.kind):
        return spec
    test = spec.data.test if spec.data.root == saved.data.root else saved.data.test
    return saved.model_copy(
        update={"infer": model.infer, "data": saved.data.model_copy(update={"test": test})}
    )
