"""Which experiment a folder holds, so that one is never written over by another unasked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mrflearn import __version__
from mrflearn.experiment import migrate
from mrflearn.experiment.folder import Folder
from mrflearn.experiment.job import Job
from mrflearn.experiment.manifest import Manifest, has_foreign_spec
from mrflearn.experiment.spec.loading import Request
from mrflearn.experiment.spec.sections import Spec
from mrflearn.io.atomic import write_text
from mrflearn.io.yaml_text import dump_yaml, read_yaml
from mrflearn.runtime.errors import InputError

_LIMITS = ("train.epochs", "train.max_seconds")
_TRAINING = ("model", "train", "data.root", "data.train", "data.validation", "data.synthetic")


def claim_for_training(job: Job) -> Job:
    """Refuse a folder that holds another experiment. Returns the job as it is to be run."""
    reason = objection(job)
    if reason and not objection(former := _as_begun(job)):
        return former if job.resume else job
    _refuse(job, reason)
    return job


def objection(job: Job) -> str:
    """How the folder's experiment differs from the one that this job would train, if it does."""
    if (saved := saved_spec(job)) is None:
        return "it has weights but no spec.yaml" if job.folder.weights.exists() else ""
    ignored = ["train.checkpoint_seconds", *(_LIMITS if job.resume else ())]
    # A resumed run compares the files themselves, so data may move, say to a node's scratch disk.
    if job.resume or job.spec.data.train is None:
        ignored.append("data.root")
    return _describe(saved, job.spec.plain(), ignored)


def claim_for_prediction(job: Job, own_weights: bool) -> None:
    """Like `claim_for_training`, but the spec need not repeat how the weights were learned."""
    if (saved := saved_spec(job)) is None:
        return
    ignored = ["train.checkpoint_seconds", "data.root", *_LIMITS]
    # Asked for outright, a change to the model stands if the weights fit it.
    keys = (override.partition("=")[0].strip() for override in job.request.overrides)
    ignored += [key for key in keys if key.startswith("model.") and key != "model.kind"]
    if saved.data.train is None:  # `--data` may stand in for a synthetic test set.
        ignored += ["data.train", "data.validation"]
    if not own_weights:
        ignored += ["train", "data.train", "data.validation"]
    given = job.spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    _refuse(job, _describe(saved, given, ignored))


def saved_spec(job: Job) -> Spec | None:
    """The spec of the folder's results, if it has any."""
    folder, manifest = job.folder, Manifest.read(job.folder)
    if has_foreign_spec(folder):
        _refuse(job, "its spec.yaml was not written by mrflearn")
    elif manifest.spec and (folder.weights.exists() or manifest.prediction or folder.checkpoint_parts()):
        return Request(folder.manifest).build(manifest.spec)
    return None


def write_spec(folder: Folder, spec: Spec) -> None:
    header = f"# Written by mrflearn {__version__}. Running this file repeats the run.\n"
    text = header + dump_yaml(spec.plain())
    # Make goes by the time of the last change.
    if not folder.spec.exists() or folder.spec.read_text("utf-8", "replace") != text:
        write_text(folder.spec, text)


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The keys of `new` whose values are not those of `old`, with both values."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for name, value in new.items():
            yield from differences(old.get(name), value, f"{key}.{name}" if key else name)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for i, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{key}.{i}")
    elif old != new:
        yield key, old, new


def _as_begun(job: Job) -> Job:
    """In a folder that an earlier release began, the keys that the spec leaves out stay as they were."""
    manifest = Manifest.read(job.folder)
    if not manifest.spec or (
        int(manifest.spec["format_version"]) == migrate.SPEC and not manifest.training.get("inherited")
    ):
        return job
    tree, given = (
        Request(job.folder.manifest).build(manifest.spec).plain(),
        job.spec.model_dump(mode="json", exclude_unset=True),
    )
    if tree["model"]["kind"] != job.spec.model.kind:
        return job
    stated = read_yaml(job.request.path)[0].get("model", {}).keys() | {
        override.partition("=")[0].strip().removeprefix("model.") for override in job.request.overrides
    }
    given["model"] = {key: value for key, value in given["model"].items() if key in stated}
    kept = {name: tree[name] | given[name] for name in ("model", "train")}
    return replace(job, spec=Request(job.request.path).build(given | kept), inherited=True)


def _describe(saved: Spec, wanted: dict[str, Any], ignored: Sequence[str]) -> str:
    found = [
        f"{key} is {str(old)[:60]} there and {str(new)[:60]} here"
        for key, old, new in differences(saved.plain(), wanted)
        if _within(key, _TRAINING) and not _within(key, ignored)
    ]
    return "; ".join(sorted(found, key=lambda text: text.startswith(_LIMITS))[:3])


def _within(key: str, sections: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _refuse(job: Job, reason: str) -> None:
    if reason and not job.force:
        other_way = "--resume to go on with new limits, " * reason.startswith(_LIMITS)
        raise InputError(
            f"{job.folder.path}: holds a different experiment: {reason}. "
            f"Use {other_way}--force to replace its results, or another folder with -o."
        )
