"""Groups of settings, with errors that say where a mistake is and what was probably meant."""

import ast
import difflib
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import ErrorDetails

from mrflearn.runtime.errors import InputError

KeyPath = tuple[str | int, ...]
Schema = TypeVar("Schema", bound=BaseModel)


class Settings(BaseModel):
    """Settings that are validated once and never change. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def description(cls, key: str) -> str:
        """A field's docstring. pydantic would look for them all at import, which slows every command."""
        for base in cls.__mro__:
            if text := _docstrings(base.__module__).get((base.__name__, key)):
                return text
        return cls.model_fields[key].description or ""

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_numbers(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Specs hold text. pydantic does not take `1e3` for an integer, or `4` for a choice of integers."""
        try:
            return validate(value)
        except ValidationError:
            if isinstance(value, str) and re.fullmatch(r"\d+((\.\d*)?[eE]\+?\d+)?", value):
                number = float(value)
                return validate(int(number) if number.is_integer() else number)
            raise


@functools.cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """The string that follows each annotated attribute, by the names of its class and of the attribute."""
    found = {}
    tree = ast.parse(inspect.getsource(sys.modules[module]) if module.startswith("mrflearn.") else "")
    for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        for pair in itertools.pairwise(owner.body):
            match pair:
                case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    found[owner.name, key] = text
    return found


def _canonical(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


# For `Annotated[Literal[...], Name]`: a choice that may be typed in any case, with `_` for `-`.
Name = BeforeValidator(_canonical)


def validate(schema: type[Schema], data: Any, locate: Callable[[KeyPath], str] | str = "") -> Schema:
    """`locate` names the place of a key, such as `a.yaml, line 3: train.mu`, or is what goes before it."""
    try:
        return schema.model_validate(data)
    except ValidationError as failure:
        # A union fails once for each alternative. The one that got furthest is the one that was meant,
        # and a misspelt key explains a missing one.
        errors = [(_key_path(error, data), error) for error in failure.errors()]
        path, error = max(errors, key=lambda pair: (len(pair[0]), _telling(pair[1])))
        place = locate + dotted(path) if isinstance(locate, str) else locate(path)
        raise InputError(f"{place}: {_explain(error, path, schema)}") from failure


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
