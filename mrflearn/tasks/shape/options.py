"""The settings of the shape model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, field_validator

from mrflearn.runtime.settings import Name, Settings
from mrflearn.tasks.base import ModelOptions

# The triplets grow with the cube of this.
_MOST_CONTROL_POINTS = 40


class ShapeOptions(ModelOptions):
    """An outline of control points, with a clique on every three of them."""

    AT_PREDICTION = ("candidates", "rounds", "stiffness")

    control_points: int | list[NonNegativeInt] = 24
    """How many landmarks to choose as control points (3 to 40), or a list of them, counted from 0."""
    candidates: Annotated[int, Field(ge=4, le=32)] = 24
    """The positions that a control point chooses among in each round of prediction."""
    rounds: Annotated[int, Field(ge=1, le=100)] = 3
    """The rounds of prediction at each of the three levels of detail."""
    stiffness: NonNegativeFloat | Annotated[Literal["auto"], Name] = "auto"
    """The weight of the prior against the image, which makes up for how far l1 has shrunk the triplets.
    `auto` chooses it after training, on the validation or training images. A number sets it by hand, and
    first adds their mean to the weights of the surviving triplets."""
    constraint: Annotated[Literal["nonnegative"], Name] = "nonnegative"
    """The constraint on the weights. A negative one would reward an unlikely shape, so there is no other."""

    @field_validator("control_points")
    @classmethod
    def _usable(cls, value: int | list[int]) -> int | list[int]:
        if isinstance(value, list) and len(set(value)) < len(value):
            raise ValueError("lists a landmark twice")
        if not 3 <= (value if isinstance(value, int) else len(value)) <= _MOST_CONTROL_POINTS:
            raise ValueError(f"needs 3 to {_MOST_CONTROL_POINTS} control points")
        return value


class Start(Settings):
    """A rough pose that the user gives for one image."""

    x: float
    """The column of the object's middle, in pixels."""
    y: float
    """The row of the object's middle, in pixels."""
    scale: Annotated[PositiveFloat, Field(ge=0.05, le=20)] = 1.0
    """The object's size, where 1 fills as much of the image as the training objects did."""
    angle: float = 0.0
    """Its turn from their mean orientation, in degrees clockwise."""
