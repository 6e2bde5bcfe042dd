"""The keys of a segmentation spec that say how its files are read."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from mrflearn.runtime.settings import Name, Settings
from mrflearn.tasks.base import ModelOptions

WHITE = 255
MAX_LABELS = 255
# Unless model.labels says so, a larger value in a mask is more likely a grey level than a class.
MAX_INFERRED_LABELS = 64

Byte = Annotated[int, Field(ge=0, le=255)]
Colour = Annotated[list[Byte], Field(min_length=3, max_length=3)]


class SegmentClass(Settings):
    """A class, and how masks store it. A bare name is short for `{name: NAME}`."""

    name: str = Field(min_length=1)
    """What the metrics and the report call it."""
    stored: Annotated[int, Field(ge=0, le=65535)] | Colour | None = None
    """Its value in the masks, or its colour as `[red, green, blue]`. Default: its place in the list."""


_Listed = Annotated[SegmentClass, BeforeValidator(lambda c: {"name": c} if isinstance(c, str) else c)]


class FileOptions(ModelOptions):
    # These describe the files at hand, and so may be set anew over trained weights.
    READING: ClassVar[tuple[str, ...]] = (
        *("ignore", "exif", "dimensions", "spacing", "mask_axes"),
        *("scores", "scores_scale", "scores_axes", "scores_extent"),
    )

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
    pixels. Default: whichever fits their shape, or else the image's outlines."""
    dimensions: int | None = Field(None, ge=2, le=3)
    """Whether an array with three axes is an image with channels (2) or a volume (3). Default: an image if
    the last axis is at most 4 long."""
    spacing: list[PositiveFloat] | None = Field(None, min_length=2, max_length=3)
    """The distance between voxels along each axis. Default: as the file's header says, or else equal."""
    mask_axes: str | None = Field(None, pattern=r"^(-?[ijk]){2,3}$")
    """The image's axes `i`, `j` and `k` in the order in which masks store them, with `-` before one that runs
    backwards: `ji` is transposed, and `i-j` mirrored. Default: the image's, unless the two disagree."""
    scores: Annotated[Literal["logits", "probabilities", "costs", "regions", "labels"], Name] | None = None
    """What the scores hold. `costs` are logits with the other sign, and `regions` a sigmoid for each class
    but the first, later ones painted over earlier. Default: as the set's values show."""
    scores_scale: PositiveFloat | None = None
    """A factor on the logits. Default: 1, unless they are far from the scale of the training scores."""
    scores_axes: str | None = Field(None, pattern=r"^(-?[ijkc]){2,4}$")
    """Like `mask_axes`, for scores. `c` may show the place of the classes, as in `ckji`."""
    scores_extent: Annotated[Literal["whole", "padded", "letterboxed"], Name] | None = None
    """What the network saw: the `whole` image in any proportions, or the image `padded` at its ends or
    `letterboxed` on both sides. Default: the whole, in its proportions or as a square."""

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
