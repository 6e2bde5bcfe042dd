"""The settings of the stereo model, and what it takes from the training set."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from mrflearn.learning.regularizers import Constraint
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import ModelOptions, Statistics

CostName = Annotated[Literal["colour", "birchfield-tomasi", "gradient", "census"], Name]

FURTHEST = 30_000  # Of a stated disparity from 0.
# The keys that only one of the energies has.
_PAPER_KEYS = ("constraint", "matching", "small_jumps", "occlusions")
_REAL_KEYS = ("augment",)


class StereoOptions(ModelOptions):
    """Stereo matching."""

    AT_PREDICTION = ("labels", "min_disparity", "rig_offset", "check", "occlusions")
    NOT_IN_WEIGHTS = ("rig_offset",)
    USUAL = ("labels", "augment")

    kind: str = "stereo"
    """Which model this is."""
    energy: Annotated[Literal["paper", "real-scenes"], Name] = "real-scenes"
    """`real-scenes` is accurate and quick on photographs. `paper` is the paper's, and any key that only it
    has chooses it too."""
    labels: int | None = Field(None, ge=2)
    """How many disparities a pair may have. What lies beyond them is marked as not valid. Default: as many as
    the pair shows."""
    min_disparity: int | None = Field(None, ge=-FURTHEST, le=FURTHEST)
    """The first of those disparities, which may be negative. Default: 0, or less if the pair shows less."""
    gradient_bins: int | None = Field(None, ge=1, le=32)
    """Learn the penalties for this many ranges of the gradient, widening as it grows. Default: each of the
    256 values with `paper`, and 6 ranges with `real-scenes`."""
    check: bool = True
    """Whether to refuse pairs that seem swapped, unrelated or badly rectified, and truth that does not fit
    its images."""
    augment: bool = False
    """With `real-scenes`: whether to learn under random changes of exposure, noise, blur and shear, so that
    the weights suit other cameras and scenes."""
    rig_offset: bool = False
    """With `real-scenes`: whether to correct the error that the training pairs shared. Ask for it only for
    pairs from the same rig. Weights never keep this key."""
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

    @model_validator(mode="before")
    @classmethod
    def _energy_of_keys(cls, keys: Any) -> Any:
        return {"energy": "paper"} | keys if isinstance(keys, dict) and keys.keys() & _PAPER_KEYS else keys

    @model_validator(mode="after")
    def _keys_fit_the_energy(self) -> Self:
        other, keys = ("real-scenes", _REAL_KEYS) if self.energy == "paper" else ("paper", _PAPER_KEYS)
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f"`{key}` belongs to `energy: {other}`, and not to `{self.energy}`. Remove it"
                )
        return self


@dataclass(frozen=True)
class StereoStatistics(Statistics):
    """labels, min_disparity: the range of the training pairs, for a pair that shows none of its own.

    The rest is fitted after training, with `real-scenes`:
    smoothing:         a factor on the jumps.
    bend:              how far a surface may bend and still be taken for a plane. None: it is only smoothed.
    quick, slack:      what those two were fitted under: whether the solver's schedule is the quick one, and
                       how far the views may disagree on a pixel that keeps the farther of their disparities.
    offset, rig_shape: the error that the training pairs shared, and their size.
    """

    CALIBRATED = ("smoothing", "bend")

    labels: int
    min_disparity: int = 0
    smoothing: float | None = None
    bend: float | None = None
    quick: bool = False
    slack: int = 0
    offset: np.ndarray | None = None
    rig_shape: np.ndarray | None = None
