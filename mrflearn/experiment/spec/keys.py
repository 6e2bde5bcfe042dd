"""The keys of a section, described for people."""

from typing import Any, Literal, NamedTuple, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mrflearn.experiment.spec.validation import sections_in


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
    return yaml.safe_dump(
        [to_jsonable_python(value)], default_flow_style=True, sort_keys=False, width=10_000
    )[1:-2]


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]
