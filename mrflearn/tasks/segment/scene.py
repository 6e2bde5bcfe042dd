"""An image or a volume to segment, and the checks that make one from a user's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mrflearn.io.images import known_white
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Arrays, Origin
from mrflearn.tasks.segment.cells import resized
from mrflearn.tasks.segment.coding import mask_labels, whole_values
from mrflearn.tasks.segment.layout import arranged_scores
from mrflearn.tasks.segment.options import SegmentOptions

MAX_PICTURE_CHANNELS = 4
_ENOUGH_VOXELS = 100_003


@dataclass(frozen=True)
class Scene(Arrays):
    image: np.ndarray  # [*shape, C], of any real type
    scores: np.ndarray | None = None  # float32 [*coarse shape, L]: probabilities or logits
    truth: np.ndarray | None = None  # int16 [*shape], −1 where ignored
    white: int | None = None  # the value of white, if this is a grey or RGB picture and that is known
    spacing: tuple[float, ...] | None = None
    black_and_white: bool = False  # Whether class 1 was stored as 255, which might also mean "ignore".
    colours: dict[int, list[int]] = field(default_factory=dict)  # of the labels that a palette mask shows
    header: Any = None  # of a NIfTI image, for its prediction

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape[:-1]

    def labels_needed(self) -> int:
        shown = 0 if self.truth is None else int(self.truth.max()) + 1
        return max(2, shown, 0 if self.scores is None else self.scores.shape[-1])

    def picture(self) -> np.ndarray:
        """uint8 [*shape, 3]. Unless it is grey or RGB with a known white, it is `stretched`."""
        values = self.image
        if self.white is None:
            values = 255 * self.stretched(values)
            values = values if values.shape[-1] == 3 else values.mean(axis=-1, keepdims=True)
        elif values.dtype != np.uint8 or self.white != 255:
            values = (values.astype(np.float64) * 255 / self.white).astype(np.float32)
        values = values if values.dtype == np.uint8 else np.rint(values).clip(0, 255).astype(np.uint8)
        return np.broadcast_to(values, (*self.shape, 3))

    def stretched(self, values: np.ndarray) -> np.ndarray:
        """float32 [..., C], where 0 and 1 are the 1st and 99th percentile of each of the image's channels."""
        voxels = self.image.reshape(-1, self.image.shape[-1])
        some = voxels[np.linspace(0, len(voxels) - 1, min(len(voxels), _ENOUGH_VOXELS)).astype(int)]
        least, low, high, most = np.percentile(some.astype(float), [0, 1, 99, 100], axis=0)
        span = np.where(high > low, high - low, np.where(most > least, most - least, 1))
        return (values - low.astype(np.float32)).astype(np.float32) / span.astype(np.float32)

    def full_scores(self) -> np.ndarray:
        """float32 [*shape, L], interpolated with the centres of the pixels aligned."""
        assert self.scores is not None
        return resized(self.scores, self.shape)


def make_scene(
    options: SegmentOptions,
    image: np.ndarray,
    scores: np.ndarray | None = None,
    mask: np.ndarray | None = None,
    *,
    dimensions: int | None = None,
    spacing: Sequence[float] | None = None,
    white: int | None = None,
    binary: bool = False,
    palette: np.ndarray | None = None,
    origin: Origin | None = None,
) -> Scene:
    """Check a user's arrays, and bring them into one form.

    image:   [H, W] or [D, H, W], with or without a last axis of channels.
    mask:    stored values, colours, or indices into `palette`. `binary` is what `is_binary` says of its set.
    spacing, white: as the image's header states them.
    """
    origin = Origin() if origin is None else origin
    if dimensions is None and mask is not None and mask.ndim == 2:
        dimensions = 2
    image = _with_channels(image, options.dimensions or dimensions, origin["image"])
    shape, labels = image.shape[:-1], options.stated_labels
    spacing = options.spacing or spacing
    if spacing is not None and (len(spacing) != len(shape) or not all(0 < s < np.inf for s in spacing)):
        raise InputError(
            f"{origin['image']}: has {len(shape)} dimensions, but the spacing is {list(spacing)}. Give one "
            "positive distance for each in model.spacing."
        )
    if scores is not None:
        scores = arranged_scores(scores, shape, labels, origin["scores"])
        labels = scores.shape[-1]
    truth, colours, black_and_white = None, {}, False
    if mask is not None:
        mask = whole_values(mask, shape, origin["mask"], origin["image"])
        if (
            binary
            and options.stored is None
            and labels in (None, 2)
            and mask.shape[-1] == 1
            and mask.max() > 1
        ):
            mask, palette, black_and_white = np.minimum(mask, 1), None, True
        truth = mask_labels(mask, options, labels, origin["mask"], palette)
        if palette is not None and options.stored is None:
            shown = np.flatnonzero(np.bincount(truth[truth >= 0])).tolist()
            colours = {label: palette[label].tolist() for label in shown}
    is_picture = len(shape) == 2 and image.shape[-1] in (1, 3)
    white = known_white(image, white) if is_picture else None
    return Scene(
        image,
        scores,
        truth,
        white,
        None if spacing is None else tuple(spacing),
        black_and_white,
        colours,
        origin=origin,
    )


def _with_channels(image: np.ndarray, dimensions: int | None, source: object) -> np.ndarray:
    if dimensions is None:
        dimensions = (
            2 if image.ndim < 3 or (image.ndim == 3 and image.shape[2] <= MAX_PICTURE_CHANNELS) else 3
        )
    if image.ndim - dimensions not in (0, 1) or image.dtype.kind not in "biuf" or not image.size:
        axes = "height × width" if dimensions == 2 else "depth × height × width"
        raise InputError(
            f"{source}: holds {image.dtype} of shape {image.shape}, but should be numbers of shape {axes}, "
            "with or without a last axis of channels."
        )
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise InputError(f"{source}: the image holds NaN or infinite values. Replace them.")
    if image.ndim == dimensions:
        return image[..., None]
    if image.shape[0] <= MAX_PICTURE_CHANNELS < 4 * MAX_PICTURE_CHANNELS <= image.shape[-1]:
        return np.moveaxis(image, 0, -1)
    is_opaque = image.dtype == np.uint8 and image.shape[2:] in ((2,), (4,)) and image[..., -1].min() == 255
    return image[..., :-1] if is_opaque else image
