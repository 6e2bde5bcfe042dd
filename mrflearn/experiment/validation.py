"""Validating settings, with errors that say where the mistake is and what was probably meant."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mrflearn.io.yaml_text import KeyPath
from mrflearn.runtime.errors import InputError

Settings = TypeVar("Settings", bound=BaseModel)


def validate(schema: type[Settings], data: Any, locate: Callable[[KeyPath], str]) -> Settings:
    """`locate` names the place of a key, such as `a.yaml, line 3: train.mu`."""
    try:
        return schema.model_validate(data)
    except ValidationError as failure:
        # A union fails once for each alternative. The one that got furthest is the one that was meant,
        # and a misspelt key explains a missing one.
        errors = [(_key_path(error, data), error) for error in failure.errors()]
        path, error = max(errors, key=lambda pair: (len(pair[0]), _telling(pair[1])))
        raise InputError(f"{locate(path)}: {_explain(error, path, schema)}") from failure


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def suggestion(word: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    nearest = difflib.get_close_matches(str(word).lower(), choices, n=1, cutoff=0.5)
    return (f"Did you mean '{nearest[0]}'? " if nearest else "") + f"Choose from: {', '.join(choices)}."


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The groups of settings that a type mentions, inside lists and unions too."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def _key_path(error: ErrorDetails, data: Any) -> KeyPath:
    """The error's location, without the names that pydantic gives to the alternatives of a union."""
    path = []
    for part in error["loc"]:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and part in range(len(data))):
            path.append(part)
            data = data[part]  # type: ignore[index]
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _telling(error: ErrorDetails) -> int:
    return 2 if error["type"] == "extra_forbidden" else 0 if error["type"].endswith("_type") else 1


def _explain(error: ErrorDetails, path: KeyPath, schema: type[BaseModel]) -> str:
    given = repr(error["input"])[:80] if error["input"] is not None else "nothing"
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key. {_suggest_key(path, schema)}"
        case "missing":
            return "is required. Add it."
        case "literal_error" if choices := re.findall(r"'(.*?)'", error["ctx"]["expected"]):
            return f"{given} is not valid. {suggestion(error['input'], choices)}"
        case "value_error":
            return f"{str(error['ctx']['error']).rstrip('.')}."
        case "model_type" | "dict_type":
            return f"should hold `key: value` pairs, but got {given}."
        case "none_required":
            return "is not available for this kind of model. Remove it."
    return f"{error['msg'].removeprefix('Input ').split(', unable to')[0]}, but got {given}."


def _suggest_key(path: KeyPath, schema: type[BaseModel]) -> str:
    sections = [schema]
    for part in path[:-1]:
        if isinstance(part, str):
            fields = [section.model_fields[part] for section in sections if part in section.model_fields]
            sections = [inner for field in fields for inner in sections_in(field.annotation)]
    for name, field in schema.model_fields.items():
        if any(path[-1] in section.model_fields for section in sections_in(field.annotation)):
            return f"Did you mean '{name}.{path[-1]}'?"
    return suggestion(path[-1], dict.fromkeys(key for section in sections for key in section.model_fields))
