"""The `model` section of a segmentation spec."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mrflearn.learning.regularizers import Constraint
from mrflearn.runtime.settings import Name, Settings
from mrflearn.tasks.base import ModelOptions
from mrflearn.tasks.classes import Pairwise

WHITE = 255
MAX_LABELS = 255

Byte = Annotated[int, Field(ge=0, le=255)]
Colour = Annotated[list[Byte], Field(min_length=3, max_length=3)]


class SegmentClass(Settings):
    """A class, and how masks store it. A bare name is short for `{name: NAME}`."""

    name: str = Field(min_length=1)
    """What the metrics and the report call it."""
    stored: Annotated[int, Field(ge=0, le=65535)] | Colour | None = None
    """Its value in the masks, or its colour as `[red, green, blue]`. Default: its place in the list."""


_Listed = Annotated[SegmentClass, BeforeValidator(lambda c: {"name": c} if isinstance(c, str) else c)]


class SegmentOptions(ModelOptions):
    """Labelling the pixels of images, or the voxels of volumes."""

    AT_PREDICTION = ("classes", "ignore", "exif", "dimensions", "spacing", "max_size", "confidence")

    kind: str = "segment"
    """Which model this is."""
    labels: int | None = Field(None, ge=2, le=MAX_LABELS)
    """The number of classes. Default: as many as `classes`, or as the training scores or masks show."""
    classes: list[_Listed] | None = Field(None, min_length=2, max_length=MAX_LABELS)
    """The classes, in the order of the score channels."""
    ignore: int | list[int | Colour] | None = WHITE
    """The mask value or colour that is left out of training and scoring, or a list of several. Masks of only
    0 and 255 are two classes."""
    exif: Annotated[Literal["upright", "stored"], Name] | None = None
    """Whether the mask and scores of a photograph with an EXIF turn show it `upright` or follow its `stored`
    pixels. Default: whichever fits their shape, and `upright` with a warning if both do."""
    dimensions: int | None = Field(None, ge=2, le=3)
    """Whether an array with three axes is an image with channels (2) or a volume (3). Default: an image if
    the last axis is at most 4 long."""
    spacing: list[PositiveFloat] | None = Field(None, min_length=2, max_length=3)
    """The distance between voxels along each axis. Default: as the file's header says, or else equal."""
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

    @property
    def stated_labels(self) -> int | None:
        return len(self.classes) if self.classes else self.labels

    @property
    def stored(self) -> list[int | list[int]] | None:
        """Each class's value or colour, if the masks' coding is given."""
        if not self.classes or all(c.stored is None for c in self.classes):
            return None
        return [i if c.stored is None else c.stored for i, c in enumerate(self.classes)]

    @property
    def by_colour(self) -> bool:
        return bool(self.stored and isinstance(self.stored[0], list))

    @property
    def ignored(self) -> list[int | list[int]]:
        return [] if self.ignore is None else [self.ignore] if isinstance(self.ignore, int) else self.ignore

    def class_names(self, labels: int) -> list[str]:
        return [c.name for c in self.classes] if self.classes else [str(i) for i in range(labels)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.neighbours not in (None, 4, 8, 6, 18, 26):
            raise ValueError("neighbours must be 4 or 8 for images, and 6, 18 or 26 for volumes")
        if not self.classes:
            return self
        if self.labels not in (None, len(self.classes)):
            raise ValueError(f"labels is {self.labels}, but {len(self.classes)} classes are listed")
        stored = self.stored or []
        for what, values in (("name", self.class_names(0)), ("stored value", stored)):
            if twice := [value for value in values if sum(other == value for other in values) > 1]:
                raise ValueError(f"two classes have the {what} {twice[0]}. Give each its own")
        if len({type(value) for value in stored}) > 1:
            raise ValueError("some classes are stored as colours and others not. Give a colour for each")
        # 255 is ignored by default, so a class may claim it.
        if both := [v for v in stored if v != WHITE and (v in self.ignored or v == self.ignore)]:
            raise ValueError(f"{both[0]} is both a class and ignored. Remove it from classes or from ignore")
        return self
