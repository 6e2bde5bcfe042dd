"""The keys of a spec's sections, as one flat set of arguments."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mrflearn.experiment.spec.sections import TrainSettings, spec_class
from mrflearn.experiment.spec.validation import dotted, validate
from mrflearn.inference.options import InferOptions
from mrflearn.tasks import task_class
from mrflearn.tasks.base import ModelOptions

_OF_NO_USE = ("kind", "checkpoint_seconds")


class Sections(NamedTuple):
    model: ModelOptions
    train: TrainSettings
    infer: InferOptions

    def flat(self) -> dict[str, Any]:
        plain = {name: section.model_dump(mode="json") for name, section in self._asdict().items()}
        return {name: plain[section][key] for name, (section, key) in places(self.model.kind).items()}


@functools.cache
def places(kind: str) -> dict[str, tuple[str, str]]:
    """Each argument's section and key. A key that an earlier section has too takes its own as a prefix."""
    found: dict[str, tuple[str, str]] = {}
    for section, field in spec_class(kind).model_fields.items():
        if section in Sections._fields:
            schema: Any = field.annotation
            for key in (key for key in schema.model_fields if key not in _OF_NO_USE):
                found[f"{section}_{key}" if key in found else key] = section, key
    return found


def sections(kind: str, given: Mapping[str, Any], model: ModelOptions | None = None) -> Sections:
    """Validate the arguments, and fill in what a spec would. A fitted `model` replaces its own keys."""
    names = {place: name for name, place in places(kind).items()}

    def section(title: str, schema: Any, implied: Mapping[str, Any]) -> Any:
        keys = {
            key: _plain(given[name]) for (own, key), name in names.items() if own == title and name in given
        }
        return validate(
            schema,
            {**implied, **keys},
            lambda path: dotted((names[title, str(path[0])], *path[1:])) if path else title,
        )

    # Arrays imply what a folder of the newest layout does.
    implied = task_class(kind).implied_options(given, "arrays", Path())
    model = model or section("model", task_class(kind).options_type, {"kind": kind, **implied})
    fields = spec_class(kind, model).model_fields
    return Sections(model, *(section(title, fields[title].annotation, {}) for title in ("train", "infer")))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
