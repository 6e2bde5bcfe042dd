"""The YAML file that describes an experiment: its schema, and from a file and `--set` to a valid spec."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, create_model

from mrflearn.experiment import migrate
from mrflearn.inference.options import InferOptions
from mrflearn.io.folders import located
from mrflearn.io.yaml_text import Lines, load_yaml, read_yaml
from mrflearn.learning.options import TrainOptions
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import KeyPath, Settings, dotted, suggestion, validate
from mrflearn.tasks import KINDS, task_class, task_of
from mrflearn.tasks.base import ModelOptions

_PACKAGE = Path(__file__).resolve().parents[1]
# The experiments that come with the package. A wheel has them inside it, and a checkout beside it.
BUNDLED = _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"
SPLITS = ("train", "validation", "test")

Source = TypeVar("Source")
Synthetic = TypeVar("Synthetic")


class DataSettings(Settings, Generic[Source, Synthetic]):
    """Where the samples are."""

    root: str = "."
    """The folder that all other paths start from, itself relative to the spec file."""
    train: Source | None = None
    """The samples to learn from."""
    validation: Source | None = None
    """The samples that choose among several values of `train.mu`."""
    test: Source | None = None
    """The samples to predict and score."""
    synthetic: Synthetic | None = None
    """Settings for generated data, which stands in for `train` and `test` where they are not given.
    Its `labels` default to `model.labels`."""


class Crops(Settings):
    """Windows around random nodes of known truth. `train.seed` places them."""

    size: Annotated[list[PositiveInt], Field(min_length=2, max_length=3)]
    """The height and width of a window or, in a volume, its three sides in the order of the array's axes."""
    count: int | None = Field(None, ge=1, le=100_000)
    """The windows from each sample. Default: 1, or as many as `total` allows."""
    total: PositiveInt | None = None
    """The most windows in all, spread evenly over the samples."""


class TrainSettings(TrainOptions):
    """How to learn the weights."""

    mu: NonNegativeFloat | Annotated[list[NonNegativeFloat], Field(min_length=1)] | None = None  # type: ignore[assignment]
    """The weight μ of the penalty, against a sum (not a mean) over all nodes. Given a list, validation
    chooses from it. Left out: the kind's own, or else chosen from the data."""
    crops: Crops | None = None
    """Learn from windows of images or volumes. Default: whole samples, unless they do not fit in memory or
    are more than the model needs."""
    folds: int = Field(3, ge=2, le=1000)
    """The folds of the cross-validation that chooses μ when there is no `data.validation`."""
    checkpoint_seconds: PositiveFloat = 60.0
    """The seconds between checkpoints."""

    def options(self, mu: float) -> TrainOptions:
        keys = {name: getattr(self, name) for name in TrainOptions.model_fields}
        return TrainOptions(**keys | {"mu": mu, "standardize": self.is_standardized})


class Spec(Settings):
    """An experiment. `spec_class` narrows the sections to those of one kind of model."""

    format_version: int = Field(migrate.SPEC, ge=1)
    """The version of this format. A newer one is refused. With an older one, keys mean what they did
    then."""
    name: str = ""
    """The title of the report, and the default output folder under `runs/`. Default: the file's stem."""
    model: ModelOptions
    data: DataSettings[Any, Any]
    train: TrainSettings
    infer: InferOptions

    def plain(self) -> dict[str, Any]:
        """Every key, with the defaults filled in, as dicts, lists and scalars."""
        return self.model_dump(mode="json")


def spec_class(kind: str, options: ModelOptions | None = None) -> type[Spec]:
    """The schema of one kind, whose defaults are those that go with `options`."""
    options = options or task_class(kind).options_type(kind=kind)
    return _spec_class(kind, json.dumps(task_of(options).defaults))


@functools.cache
def _spec_class(kind: str, defaults: str) -> type[Spec]:
    def section(name: str, base: type[Settings]) -> Any:
        fields: dict[str, Any] = {}
        for key, value in json.loads(defaults).get(name, {}).items():
            field = base.model_fields[key]
            fields[key] = (
                field.rebuild_annotation(),
                Field(value, description=field.description, validate_default=True),
            )
        return create_model(base.__name__, __base__=base, **fields), ...

    task = task_class(kind)
    data: Any = DataSettings
    return create_model(
        "Spec",
        __base__=Spec,
        model=(task.options_type, ...),
        data=(data[task.source_type, task.synthetic[0] if task.synthetic else None], ...),
        train=section("train", TrainSettings),
        infer=section("infer", InferOptions),
    )


@dataclass(frozen=True)
class Request:
    """A spec as it was asked for: its file, the `--set` arguments and the `--data` folder."""

    path: Path
    overrides: tuple[str, ...] = ()
    data: Path | None = None

    def load(self) -> Spec:
        return self.build(*read_yaml(self.path))

    def describe(self) -> dict[str, Any]:
        return {"spec": str(self.path), "set": [*self.overrides], "data": self.data and str(self.data)}

    def build(self, tree: Any, lines: Lines | None = None) -> Spec:
        """The spec of plain data, which is changed on the way."""
        if not isinstance(tree, dict):
            raise InputError(f"{self.path}: is not a spec. `mrflearn init KIND` writes one to start from.")
        draft = _Draft(self.path, tree, lines or {})
        for override in self.overrides:
            draft.override(override)
        version = draft.version()
        for section in ("model", "data", "train", "infer"):
            tree[section] = tree.get(section) or {}
        tree["name"] = tree.get("name") or self.path.stem
        if isinstance(tree["data"], dict):
            self._resolve_paths(tree["data"])
        kind = draft.kind()
        if version and all(isinstance(tree[name], dict) for name in ("data", "train", "infer")):
            migrate.settings(tree, version)["format_version"] = migrate.SPEC
        draft.share_labels()
        model = validate(spec_class(kind), tree, draft.locate).model
        return validate(spec_class(kind, model), tree, draft.locate)

    def _resolve_paths(self, data: dict[str, Any]) -> None:
        data.update(_expand_home(data))
        # The package is no place for data, so bundled specs look in the working directory.
        base = Path.cwd() if self.path.parent == BUNDLED else self.path.parent
        if isinstance(root := data.get("root") or ".", str):
            data["root"] = str((self.data or base / root).resolve())
        if self.data and data.get("synthetic") is not None and not data.get("train"):
            # The folder stands in for the data that would have been generated.
            del data["synthetic"]
            for split in SPLITS:
                if found := sorted([*self.data.glob(split), *self.data.glob(f"{split}.npz")]):
                    data.setdefault(split, found[0].name)


def bundled_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.yaml"))}


def find_spec(name: str) -> Path:
    """A spec's file, given its path or the name of a bundled experiment."""
    path, specs = Path(_expand_home(name)), bundled_specs()
    if not path.is_file() and name in specs:
        return specs[name]
    if not path.exists():
        raise InputError(f"{name}: no such file or bundled experiment. {suggestion(name, specs)}")
    return path.parent.resolve() / path.name


def _apply_override(tree: dict[str, Any], override: str) -> KeyPath:
    """Carry out `a.b=value`, where the value is YAML and a number picks an item of a list."""
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {override}: expected KEY=VALUE, such as train.mu=0.1.")
    path: list[str | int] = []
    parts = key.strip().split(".")
    node: Any = tree
    for part in parts:
        if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
            path.append(int(part))
        elif isinstance(node, dict):
            path.append(part)
            node[part] = node.get(part) or {}
        else:
            raise InputError(f"--set {override}: {dotted(tuple(path))} has no key or item '{part}'.")
        parent, node = node, node[path[-1]]
    parent[path[-1]] = load_yaml(text, f"--set {key}")[0]
    return tuple(path)


def override_tree(overrides: Sequence[str], *sections: str) -> dict[str, Any]:
    """What `--set` says to a command that has no spec, and has use for only some `sections`."""
    tree: dict[str, Any] = {section: {} for section in sections}
    for override in overrides:
        key = _apply_override(tree, override)
        if len(key) < 2 or key[0] not in sections:
            starts = " or ".join(f"`{section}.`" for section in sections)
            raise InputError(f"--set {override}: without a spec, the key must start with {starts}.")
    return tree


class _Draft:
    """A spec's plain data before validation, and where each key came from."""

    def __init__(self, path: Path, tree: dict[str, Any], lines: Lines) -> None:
        self.path, self.tree, self.lines = path, tree, lines
        self.overridden: list[KeyPath] = []

    def override(self, override: str) -> None:
        self.overridden.append(_apply_override(self.tree, override))

    def locate(self, key: KeyPath) -> str:
        for path in self.overridden:
            if key[: len(path)] == path or (path[: len(key)] == key and key not in self.lines):
                return f"--set {dotted(key)}"
        line = next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)
        return f"{self.path}{f', line {line}' if line else ''}: {dotted(key)}"

    def version(self) -> int:
        """The version of the format, or 0 if the spec names none."""
        version = str(self.tree.get("format_version"))
        if version.isdecimal() and float(version) > migrate.SPEC:
            raise InputError(
                f"{self.locate(('format_version',))}: {version} is newer than this mrflearn reads "
                f"({migrate.SPEC}). Upgrade mrflearn."
            )
        return int(float(version)) if version.isdecimal() else 0

    def kind(self) -> str:
        """Which model the spec is for. The rest of the schema depends on it."""
        for key in self.tree:
            if key not in Spec.model_fields and not self.tree["model"]:
                raise InputError(f"{self.locate((key,))}: unknown key. {suggestion(key, Spec.model_fields)}")
        model = self.tree["model"]
        if not isinstance(model, dict) or not model.get("kind"):
            raise InputError(f"{self.locate(('model', 'kind'))}: is required. {suggestion(model, KINDS)}")
        kind = str(model["kind"]).strip().lower().replace("_", "-")
        if kind not in KINDS:
            raise InputError(
                f"{self.locate(('model', 'kind'))}: {model['kind']!r} is not valid. {suggestion(kind, KINDS)}"
            )
        model["kind"] = kind
        return kind

    def share_labels(self) -> None:
        """Generated data has as many labels as the model, unless it says otherwise."""
        model, data = self.tree["model"], self.tree["data"]
        generator = task_class(model["kind"]).synthetic
        settings = data.get("synthetic") if isinstance(data, dict) else None
        if generator and "labels" in generator[0].model_fields and isinstance(settings, dict):
            settings.setdefault("labels", model.get("labels") or generator[0].model_fields["labels"].default)


def _expand_home(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expand_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_home(item) for item in value]
    if isinstance(value, str) and value.startswith("~"):
        return str(located(Path(), value))
    return value
