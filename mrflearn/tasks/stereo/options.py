"""The settings of the stereo model."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mrflearn.learning.regularizers import Constraint
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import ModelOptions
from mrflearn.tasks.stereo.matching import CostName

# The keys that only the paper's energy has.
PAPER_KEYS = ("constraint", "matching", "small_jumps", "occlusions")


class StereoOptions(ModelOptions):
    """Stereo matching."""

    AT_PREDICTION = ("labels", "min_disparity", "rig_offset", "occlusions")

    kind: str = "stereo"
    """Which model this is."""
    energy: Annotated[Literal["paper", "real-scenes"], Name] = "paper"
    """`real-scenes` is accurate and quick on photographs. `paper` is the paper's, with the parts that the
    keys below add. Default: `real-scenes` if `data.train` is a KITTI folder or patterns and none of those
    keys is given, and otherwise `paper`."""
    labels: int | None = Field(None, ge=2)
    """How many disparities to search. A pair may have its own, and Middlebury scenes do.
    Default: a range that covers the training pairs."""
    min_disparity: int | None = Field(None, ge=-30_000, le=30_000)
    """The first disparity to search, which may be negative. A pair may have its own. Default: 0, or that of
    the training pairs."""
    gradient_bins: int | None = Field(None, ge=1, le=32)
    """Learn the penalties for this many ranges of the gradient, widening as it grows. Default: each of the
    256 values with `paper`, and 6 ranges with `real-scenes`."""
    rig_offset: bool = True
    """With `real-scenes`: whether to correct an error that the training pairs share, as one rig's imperfect
    rectification leaves, in all pairs of their size."""
    constraint: Constraint = "decreasing"
    """With `paper`: what is known of the penalty for a jump, as a function of the image gradient."""
    matching: list[CostName] = Field([])
    """With `paper`: the matching costs to learn a non-negative mix of. Default: the fixed difference of grey
    levels."""
    small_jumps: bool = False
    """With `paper`: whether a jump of one disparity, as on a slanted surface, has a penalty of its own."""
    occlusions: bool = False
    """With `paper`: whether to leave occluded pixels out of training, and at prediction to find them by
    matching both ways and fill them from the background."""

    @model_validator(mode="after")
    def _keys_fit_the_energy(self) -> Self:
        for key in PAPER_KEYS if self.energy != "paper" else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f"`{key}` belongs to `energy: paper`, and `{self.energy}` has its own. Remove it"
                )
        return self
