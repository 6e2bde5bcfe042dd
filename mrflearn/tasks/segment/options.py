"""The `model` section of a segmentation spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from mrflearn.learning.regularizers import Constraint
from mrflearn.runtime.settings import Name
from mrflearn.tasks.classes import Pairwise
from mrflearn.tasks.segment.file_options import FileOptions


class SegmentOptions(FileOptions):
    """Labelling the pixels of images, or the voxels of volumes."""

    AT_PREDICTION = (*FileOptions.READING, "classes", "max_size", "confidence")
    USUAL = ("classes", "ignore", "confidence")

    energy: Annotated[Literal["refine", "grid"], Name] | None = None
    """`refine` chooses among each pixel's few best classes, and starts from the shipped weights. `grid` has
    every class, and edges. Default: `refine` with scores, unless one of the grid's keys is set: those from
    `neighbours` to `max_size`."""
    shared: bool = False
    """Whether `refine` learns only weights that all classes share. They take any classes and any images."""
    start: Annotated[Literal["shipped", "scores"], Name] = "shipped"
    """What `refine` starts from and is drawn towards: the `shipped` weights, or the `scores` as they are."""
    intensity: Annotated[Literal["colour", "relative"], Name] | None = None
    """`colour` takes pixels as shares of white. `relative` scales each image's channels by their own range.
    Default: `colour` for grey and RGB pictures whose white is known, and otherwise `relative`."""
    neighbours: int | None = None
    """4 or 8 for images, and 6, 18 or 26 for volumes. Default: the fewest."""
    filters: list[Annotated[float, Field(gt=0, le=10_000)]] | None = Field(None, max_length=8)
    """The widths, in cells, of the edge-aware filters of the scores. Default: up to three that suit the
    training images. `[]` leaves a plain grid, with neither filters nor appearance."""
    pairwise: Pairwise | None = None
    """The compatibilities of neighbours: one cost for differing classes (`potts`), one for each unordered
    pair (`symmetric`), or one for each ordered pair (`full`). Default: `symmetric` with filtered scores of
    3 to 16 classes and no `constraint`, and otherwise `potts`."""
    constraint: Constraint = "none"
    """The constraint on the weights of edges and superpixels."""
    reach: NonNegativeInt | None = None
    """Cells this far apart are also joined, by how alike their colours are. 0 joins none. Default: 5 without
    scores, and 0 with them."""
    superpixels: list[Annotated[int, Field(ge=2)]] = Field([])
    """For each layer of Pⁿ Potts cliques, the width of its superpixels in cells."""
    max_size: PositiveInt | None = None
    """Larger images are labelled in cells, this many along the longer side. Default: 128 without scores,
    and a cell for each pixel with them."""
    confidence: bool = False
    """Whether prediction also writes class probabilities and a map of confidence."""

    @property
    def grid_keys(self) -> list[str]:
        """Those that are set, of the keys that only the grid has."""
        keys = "neighbours", "filters", "pairwise", "constraint", "reach", "superpixels", "max_size"
        return [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]

    @property
    def asks_to_refine(self) -> bool:
        return self.energy == "refine" or self.shared or self.start != "shipped"

    @model_validator(mode="after")
    def _has_a_grid(self) -> Self:
        if self.neighbours not in (None, 4, 8, 6, 18, 26):
            raise ValueError("neighbours must be 4 or 8 for images, and 6, 18 or 26 for volumes")
        if self.asks_to_refine and (other := [*self.grid_keys, *["energy: grid"] * (self.energy == "grid")]):
            raise ValueError(
                f"{other[0]} is for the grid, and energy: refine, shared and start are not. Remove one"
            )
        return self
