"""Finding a spec's samples, generating synthetic ones, and telling whether they have changed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mrflearn.experiment.folder import remove
from mrflearn.experiment.job import Job
from mrflearn.experiment.manifest import Manifest
from mrflearn.io.entries import Entry, Samples
from mrflearn.io.reading import open_input
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError, MissingTruth
from mrflearn.runtime.progress import note
from mrflearn.tasks import task_of
from mrflearn.tasks.base import ModelOptions


def generate(job: Job) -> None:
    """Write the spec's synthetic data, unless it is there already. For one rank only."""
    settings, folder = job.spec.data.synthetic, job.folder.synthetic
    synthetic = task_of(job.spec.model).synthetic
    if settings is None or synthetic is None:
        return
    wanted = {"kind": job.spec.model.kind, "settings": settings.model_dump(mode="json")}
    made = Manifest.read(job.folder).synthetic
    if "sources" in made and wanted.items() <= made.items() and folder.is_dir():
        return
    if not made and any(folder.glob("*")):
        raise InputError(f"{folder}: holds files that mrflearn did not write. Choose another folder with -o.")
    note(f"generating data in {folder}")
    with Manifest.editing(job.folder) as manifest:
        manifest.synthetic = wanted
    remove(*folder.glob("*"))
    sources = synthetic[1](settings, folder)
    with Manifest.editing(job.folder) as manifest:
        manifest.synthetic = wanted | {"sources": sources}


def find(
    job: Job, split: str, truth: bool, required: bool = True, options: ModelOptions | None = None
) -> Samples:
    """The samples of `train`, `validation` or `test`, read as `options` say, or else the spec's."""
    data, dataset = job.spec.data, task_of(options or job.spec.model)
    source, root = getattr(data, split), Path(data.root)
    if source is None and data.synthetic is not None:
        sources = type(data).model_validate(Manifest.read(job.folder).synthetic["sources"])
        source, root = getattr(sources, split), job.folder.synthetic
    if source is not None and not root.is_dir():
        fetch = (
            "Run `mrflearn fetch-data middlebury`" if root.name == "middlebury2001" else "Put the data there"
        )
        raise InputError(f"{root}: no such folder (data.root). {fetch}, or give its place with --data DIR.")
    entries = [] if source is None else dataset.find(source, root, truth)
    if required and not entries:
        raise InputError(f"{job.request.path}: data.{split} names no samples, and this command needs some.")
    return Samples(entries, dataset.load, dataset.divide)


def find_test(job: Job) -> tuple[Samples, str]:
    """The test set, with its truth if it has any. Otherwise the text says what is missing."""
    try:
        samples = find(job, "test", truth=True, required=False)
    except MissingTruth as error:
        return find(job, "test", truth=False), str(error)
    # Some kinds keep the truth in the same file as the rest.
    lack = ""
    for i in range(len(samples)):
        try:
            samples[i]
        except MissingTruth as error:
            lack = str(error)
        else:
            return samples, ""
    return find(job, "test", truth=False, required=False), lack


def inputs_of(entry: Entry) -> dict[str, Any]:
    """Digests of all that decides what a sample holds: its `files`, by role, and its `settings`."""
    files = {role: _file_digest(path) for role, path in entry.files.items() if not path.is_dir()}
    return {"files": files, "settings": _digest(sorted(entry.settings.items()))}


def fingerprint(entries: Sequence[Entry]) -> dict[str, str]:
    """Digests of a set's files, wherever they lie, and of how they are paired and read."""
    inputs = list(zip(entries, threads.each(inputs_of, entries), strict=True))
    files = {
        f"{role} {e.files[role].name} {digest}" for e, own in inputs for role, digest in own["files"].items()
    }
    return {"data": _digest(sorted(files)), "samples": _digest([(e.name, own) for e, own in inputs])}


def _file_digest(path: Path) -> str:
    with open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
