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

    intensity: Annotated[Literal["colour", "relative"], Name] | None = None
    """`colour` compares pixels in CIELAB. `relative` scales each channel of each image by its own range.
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

    @model_validator(mode="after")
    def _has_a_grid(self) -> Self:
        if self.neighbours not in (None, 4, 8, 6, 18, 26):
            raise ValueError("neighbours must be 4 or 8 for images, and 6, 18 or 26 for volumes")
        return self
