"""The base of every group of settings."""

import ast
import functools
import inspect
import itertools
import re
import sys
from typing import Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)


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
