"""What every step works from: a spec, its samples, and whether the folder holds the same experiment."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mrflearn import __version__
from mrflearn.experiment.checkpoints import checkpoint_parts
from mrflearn.experiment.folder import Folder, files_below
from mrflearn.experiment.formats import digest_of
from mrflearn.experiment.spec import SPLITS, Request, Spec
from mrflearn.io.entries import Entry, Samples
from mrflearn.io.folders import IMAGE_SUFFIXES, visible_files
from mrflearn.io.reading import open_input
from mrflearn.io.yaml_text import dump_yaml
from mrflearn.runtime.errors import InputError, MissingTruth, muted
from mrflearn.runtime.progress import note
from mrflearn.runtime.ranks import Communicator
from mrflearn.tasks import task_of
from mrflearn.tasks.base import AnyTask

# The reasons to stop that are keys of `train`. Raising the key lets a run go on.
LIMITS = ("epochs", "max_seconds")
_LIMIT_KEYS = tuple(f"train.{name}" for name in LIMITS)
# What makes two experiments different.
_LEARNING = ("model", "train")
_TRAINING = (*_LEARNING, "data.root", "data.train", "data.validation", "data.synthetic")


@dataclass(frozen=True)
class Job:
    """`force` allows replacing another experiment's results, and `resume` going on from earlier work."""

    request: Request
    spec: Spec
    folder: Folder
    comm: Communicator = field(default_factory=Communicator)
    force: bool = False
    resume: bool = False

    def following(self, *steps: str) -> "Job":
        """With the `--set` and `--data` of the folder's earlier steps, where they had this spec file."""
        request = self.request
        for step in reversed(steps):
            if (earlier := self.folder[step].get("request")) and earlier["spec"] == str(request.path):
                data = request.data or (earlier["data"] and Path(earlier["data"]))
                request = Request(request.path, (*earlier["set"], *request.overrides), data)
        return self if request == self.request else replace(self, request=request, spec=request.load())

    # The samples.

    def samples(self, split: str, truth: bool, task: AnyTask | None = None, required: bool = True) -> Samples:
        """The samples of `train`, `validation` or `test`, as a task reads them: by default the spec's."""
        data, task = self.spec.data, task or task_of(self.spec.model)
        source, root = getattr(data, split), Path(data.root)
        if source is None and data.synthetic is not None:
            sources = type(data).model_validate(self.folder["synthetic"]["sources"])
            source, root = getattr(sources, split), self.folder.path / "synthetic"
        if source is not None and not root.is_dir():
            fetch = root.name == "middlebury2001"
            remedy = "Run `mrflearn fetch-data middlebury`" if fetch else "Put the data there"
            raise InputError(
                f"{root}: no such folder (data.root). {remedy}, or give its place with --data DIR."
            )
        entries = [] if source is None else task.find(source, root, truth)
        if required and not entries:
            raise InputError(
                f"{self.request.path}: data.{split} names no samples, and this command needs some."
            )
        self.folder.protect(path for entry in entries for path in entry.files.values())
        return Samples(entries, task.load, task.cut)

    def test_set(self) -> tuple[Samples, str]:
        """The test set, with its truth if it has any. Otherwise the text says what is missing."""
        try:
            samples = self.samples("test", truth=True, required=False)
        except MissingTruth as error:
            return self.samples("test", truth=False), str(error)
        # Some kinds keep the truth in the same file as the rest.
        lack = ""
        for i in range(len(samples)):
            try:
                samples[i]
            except MissingTruth as error:
                lack = str(error)
            else:
                return samples, ""
        return self.samples("test", truth=False, required=False), lack

    def protect_inputs(self) -> None:
        """Protect the spec and all the samples that it names, whichever step needs them."""
        self.folder.protect([self.request.path])
        for split in SPLITS:
            for truth in (True, False) if getattr(self.spec.data, split) is not None else ():
                # The step that needs these samples will say what is wrong with them.
                with suppress(InputError), muted():
                    self.samples(split, truth)
                    break

    def generate(self) -> None:
        """Write the spec's synthetic data, unless it is there already."""
        self.comm.on_root(self._generate)
        if self.comm.rank:
            self.folder.reload()

    def _generate(self) -> None:
        folder, data, generator = self.folder, self.spec.data, task_of(self.spec.model).synthetic
        if data.synthetic is None or generator is None:
            return
        folder.protect(getattr(data.synthetic, "inputs", ()))
        inputs = {"kind": self.spec.model.kind, "settings": data.synthetic.model_dump(mode="json")}
        if folder["synthetic"].get("inputs") == inputs and folder.is_intact("synthetic"):
            return
        note(f"generating data in {folder.path / 'synthetic'}")
        with folder.scratch() as scratch:
            sources = generator[1](data.synthetic, scratch)
            files = files_below(scratch, "synthetic/")
            require_no_other_samples(folder, "synthetic", files)
            folder.write("synthetic", files, inputs=inputs, sources=sources)

    # The folder's experiment.

    def saved_spec(self) -> Spec | None:
        """The spec of the folder's results, if it has any."""
        folder = self.folder
        has_results = folder.weights.exists() or folder.has_predictions() or checkpoint_parts(folder)
        if has_results and "tree" in folder["spec"]:
            return Request(folder.manifest).build(deepcopy(folder["spec"]["tree"]))
        return None

    def save_spec(self, spec: Spec) -> None:
        folder, tree = self.folder, spec.plain()
        if folder.is_input(folder.spec.name):
            if self.request.overrides or self.request.data:
                note(f"note: {folder.spec} is an input, so it stays without this command's changes")
            folder.begin("spec", tree=tree)
        # Make goes by the time of the last change.
        elif not (
            folder["spec"].get("tree") == tree and folder["spec"]["files"] and folder.is_intact("spec")
        ):
            folder.write("spec", {folder.spec.name: spec_text(spec).encode()}, tree=tree)

    def require_room_for_spec(self) -> None:
        """A spec that mrflearn saved may be edited and run where it lies. It is then left as it is."""
        name = self.folder.spec.name
        if not self.folder.is_input(name):
            self.folder.require_free("spec", [name])
        elif "format_version" not in self.spec.model_fields_set:
            raise InputError(
                f"{self.folder.spec}: was not written by mrflearn, which saves the whole spec under that "
                "name. Rename it, or write elsewhere with -o."
            )

    def claim_for_training(self) -> "Job":
        """Refuse a folder that holds another experiment. Returns the job as it is to be run."""
        begun = self._as_begun()
        self._refuse(reason := begun.objection())
        return begun if self.resume and not reason else self

    def claim_for_prediction(self, own_weights: bool) -> None:
        """Like `claim_for_training`, but the spec need not repeat how the weights were learned."""
        if (saved := self.saved_spec()) is None:
            return
        # Keys that act at prediction may change, and the weights refuse a `--set` of any other.
        ignored = ["train.checkpoint_seconds", "data.root", *_LIMIT_KEYS]
        ignored += [f"model.{key}" for key in self.spec.model.AT_PREDICTION]
        ignored += [
            key for key in _keys(self.request.overrides) if key.startswith("model.") and key != "model.kind"
        ]
        if saved.data.train is None:  # `--data` may stand in for a synthetic test set.
            ignored += ["data.train", "data.validation"]
        if not own_weights:
            ignored += ["train", "data.train", "data.validation"]
        given = self.spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        self._refuse(_describe(saved, given, ignored))

    def objection(self) -> str:
        """How the folder's experiment differs from the one that this job would train, if it does."""
        if (saved := self.saved_spec()) is None:
            return ""
        ignored = ["train.checkpoint_seconds", *(_LIMIT_KEYS if self.resume else ())]
        # A resumed run compares the files themselves, so data may move, say to a node's scratch disk.
        if self.resume or self.spec.data.train is None:
            ignored.append("data.root")
        return _describe(saved, self.spec.plain(), ignored)

    def stated(self) -> list[str]:
        """The keys that the request does not leave to their defaults."""
        spec = self.request.load()
        return [f"{name}.{key}" for name in _LEARNING for key in sorted(getattr(spec, name).model_fields_set)]

    def _as_begun(self) -> "Job":
        """Keys that are still left out keep the defaults that the run began with, even after an upgrade."""
        record, saved = self.folder["training"], self.saved_spec()
        if not (record and saved and saved.model.kind == self.spec.model.kind):
            return self
        if not self.resume and Path(record["request"]["spec"]).name != self.request.path.name:
            return self
        tree = self.spec.model_dump(mode="json", exclude_unset=True)
        for name in _LEARNING:
            defaults = {k: v for k, v in saved.plain()[name].items() if f"{name}.{k}" not in record["stated"]}
            tree[name] = defaults | tree[name]
        with suppress(InputError):  # The keys that it does give belong to another experiment.
            if (spec := Request(self.request.path).build(tree)).plain() != self.spec.plain():
                return replace(self, spec=spec)
        return self

    def _refuse(self, reason: str) -> None:
        if reason and not self.force:
            other_way = "--resume to go on with new limits, " * reason.startswith(_LIMIT_KEYS)
            raise InputError(
                f"{self.folder.path}: holds a different experiment: {reason}. "
                f"Use {other_way}--force to replace its results, or another folder with -o."
            )


def spec_text(spec: Spec) -> str:
    return (
        f"# Written by mrflearn {__version__}. Running this file repeats the run.\n{dump_yaml(spec.plain())}"
    )


def inputs_of(entry: Entry) -> dict[str, str]:
    """Digests of all that decides what a sample holds: each of its files, by role, and its `settings`."""
    if entry.problem:
        raise InputError(entry.problem)
    digests = {"settings": digest_of(ascii(sorted(entry.settings.items())).encode())}
    for role, path in entry.files.items():
        if not path.is_dir():
            open_input(path).close()
            digests[role] = digest_of(path)
    return digests


def require_no_other_samples(folder: Folder, step: str, names: Mapping[str, Path]) -> None:
    """Refuse to write a data set beside files of the user's, which would join it unnoticed."""
    ours = {folder.path / name for name in (*names, *folder[step].get("files", ()))}
    for parent in sorted({(folder.path / name).parent for name in names}):
        for path in visible_files(parent) if parent.is_dir() else []:
            if path.suffix.lower() in (*IMAGE_SUFFIXES, ".npz") and path not in ours:
                raise InputError(f"{path}: belongs to another data set. Remove it, or choose a new folder.")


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


def _describe(saved: Spec, wanted: dict[str, Any], ignored: Sequence[str]) -> str:
    def within(key: str, sections: Sequence[str]) -> bool:
        return any(f"{key}.".startswith(f"{section}.") for section in sections)

    found = [
        f"{key} is {str(old)[:60]} there and {str(new)[:60]} here"
        for key, old, new in differences(saved.plain(), wanted)
        if within(key, _TRAINING) and not within(key, ignored)
    ]
    return "; ".join(sorted(found, key=lambda text: text.startswith(_LIMIT_KEYS))[:3])


def _keys(overrides: Sequence[str]) -> list[str]:
    return [override.partition("=")[0].strip() for override in overrides]
