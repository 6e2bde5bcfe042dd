"""The settings of the denoising model. Their defaults make the paper's model."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from mrflearn.learning.regularizers import Constraint
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import ModelOptions


class DenoiseOptions(ModelOptions):
    """Denoising of grey and colour images."""

    AT_PREDICTION = ("smoothing",)

    kind: str = "denoise"
    """Which model this is."""
    labels: int = Field(256, ge=2, le=256)
    """The number of grey levels that the images have."""
    constraint: Constraint = "none"
    """What is known of V beforehand."""
    knots: Annotated[int, Field(ge=2, le=256)] | None = None
    """V is piecewise linear on this many knots, which lie closest near 0. Omitted: every value is free."""
    levels: Annotated[int, Field(ge=2, le=256)] | None = None
    """Let a pixel choose among only this many evenly spread values, which is quicker, and read the result
    out between them. Omitted: all of `labels`."""
    neighbours: Literal[4, 8] = 4
    """The neighbours of a pixel. The diagonal ones have a V of their own."""
    data_term: Annotated[Literal["absolute", "learned"], Name] = "absolute"
    """What a pixel pays for leaving its noisy value: the difference, or a learned function of it."""
    guide_bins: int = Field(1, ge=1, le=32)
    """Learn this many V, and choose among them by the gradient of a smoothed copy of the noisy image."""
    colour: Annotated[Literal["rgb", "opponent"], Name] = "rgb"
    """The planes that a colour image is denoised in: red, green and blue, or brightness and two colour
    differences. `opponent` is better unless the noise is impulses in single channels."""
    smoothing: NonNegativeFloat | Annotated[Literal["auto"], Name] = 1.0
    """A factor on V in prediction. `auto` chooses it after training, on the validation or training images."""

    @model_validator(mode="after")
    def _levels_fit(self) -> Self:
        if self.levels and self.levels > self.labels:
            raise ValueError(f"levels is {self.levels}, but the images have only {self.labels} labels")
        return self
