"""The keys of a section described for people, and a spec to start from."""

import textwrap
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mrflearn.experiment.spec import spec_class
from mrflearn.runtime.settings import sections_in
from mrflearn.tasks import task_class


class Key(NamedTuple):
    """`default` is YAML, and empty if the key is required. `inner` are the sections that it may hold."""

    name: str
    default: str
    choices: list[str]
    description: str
    inner: list[type[BaseModel]]


def keys_of(section: Any) -> list[Key]:
    return [
        Key(
            name,
            "" if field.is_required() else _one_line(field.get_default(call_default_factory=True)),
            _choices(field.annotation),
            " ".join(section.description(name).split()),
            list(dict.fromkeys(sections_in(field.annotation))),
        )
        for name, field in section.model_fields.items()
    ]


def _one_line(value: Any) -> str:
    # In a list, because PyYAML ends a document that is one scalar with a line of dots.
    text = yaml.safe_dump([to_jsonable_python(value)], default_flow_style=True, sort_keys=False, width=10_000)
    return text[1:-2]


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]


_USUAL = ("model.kind", "data.root", "data.train", "data.test", "train.max_seconds")


def starter_spec(kind: str, every_key: bool) -> str:
    given = {"kind": kind, "root": "data", "train": "train", "test": "test"}
    usual = {*_USUAL, *(f"model.{name}" for name in task_class(kind).options_type.USUAL)}
    rest = "" if every_key else f" `mrflearn init {kind} --all` shows the rest."
    lines = [
        f"# A {kind} experiment. Point `data` at your files, then try `mrflearn check` and `mrflearn run`.",
        f"# Keys that are commented out show their defaults.{rest}",
    ]
    for section in keys_of(spec_class(kind)):
        keys = [
            key for inner in section.inner for key in keys_of(inner) if key.name != "synthetic" or key.inner
        ]
        if keys := [key for key in keys if every_key or f"{section.name}.{key.name}" in usual]:
            lines += ["", f"{section.name}:"]
        for key in keys:
            text = key.description + (f" Choices: {', '.join(key.choices)}." if len(key.choices) > 1 else "")
            text += f" {task_class(kind).layout}" if key.name == "train" else ""
            lines += _comment(text, "  ## ") if key.name != "kind" else []
            lines += _inner_keys(key) if every_key and key.name not in ("validation", "test") else []
            value = given.get(key.name)
            lines.append(f"  {key.name}: {value}" if value else f"  # {key.name}: {key.default}")
    return "\n".join(lines) + "\n"


def _inner_keys(key: Key) -> Iterator[str]:
    for section in key.inner:
        yield "  ## It may also be, or list, a mapping of:" if key.name == "train" else "  ## Its keys:"
        for inner in keys_of(section):
            yield from _comment(
                f"{inner.name} ({inner.default or 'required'}): {inner.description}", "  ##   "
            )


def _comment(text: str, prefix: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=prefix, subsequent_indent=prefix, break_on_hyphens=False)
