"""The base of every group of settings."""

from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Section(BaseModel):
    """Settings that are validated once and never change. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _canonical(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


# For `Annotated[Literal[...], Name]`: a choice that may be typed in any case, with `_` for `-`.
Name = BeforeValidator(_canonical)
