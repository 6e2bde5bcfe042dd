"""An image or a volume to segment, and the checks that make one from a user's arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mrflearn.io.images import in_type, known_white
from mrflearn.io.raster import Raster, upright
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Origin, Sample
from mrflearn.tasks.segment import agreement
from mrflearn.tasks.segment.agreement import Gains
from mrflearn.tasks.segment.coding import (
    ScoreSet,
    choose_coding,
    is_hard,
    log_probabilities,
    one_hot,
    some_pixels,
    without_white,
)
from mrflearn.tasks.segment.file_options import MAX_LABELS, WHITE, FileOptions
from mrflearn.tasks.segment.layout import arranged, in_image_order
from mrflearn.tasks.segment.masks import Summary, mask_labels, survey_masks, whole_values

MAX_PICTURE_CHANNELS = 4
_ENOUGH_VOXELS = 100_003


@dataclass(frozen=True)
class Scene(Sample):
    image: np.ndarray  # [*shape, C], of any real type
    # float32 [*own shape, L], over the whole image: log-probabilities up to a constant for each pixel, and
    # −inf where a class is impossible. It may be the caller's own array.
    scores: np.ndarray | None = None
    truth: np.ndarray | None = None  # int16 [*shape], −1 where ignored
    known: np.ndarray | None = None  # int16 [*shape]: the classes that the user has fixed, and −1 elsewhere
    valid: np.ndarray | None = None  # bool [*shape], false where the image has no data and was filled in
    white: int | None = None  # the value of white, if this is a grey or RGB picture and that is known
    spacing: tuple[float, ...] | None = None
    coding: str | None = None  # What the scores were stored as.
    hard: bool = False  # Whether the scores are only a mask. That may lack the last of a model's classes.
    claimed: int = 0  # 255 or −1, if the mask's set stores a class as that, where it might mean "unknown".
    colours: dict[int, list[int]] = field(default_factory=dict)  # of the labels that a palette mask shows
    header: Any = None  # of the image's file, for its prediction
    stated: frozenset[str] = frozenset()  # The keys that say how to read it, which are beyond doubt.
    gains: Gains = field(default_factory=dict)  # of other readings, none of which this sample alone proves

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
        values = values if values.dtype == np.uint8 else in_type(values, np.uint8)
        return np.broadcast_to(values, (*self.shape, 3))

    def stretched(self, values: np.ndarray) -> np.ndarray:
        """float32 [..., C], where 0 and 1 are the 1st and 99th percentile of each of the image's channels."""
        voxels = self.image.reshape(-1, self.image.shape[-1])
        chosen = np.linspace(0, len(voxels) - 1, min(len(voxels), _ENOUGH_VOXELS)).astype(int)
        if self.valid is not None and (valid := self.valid.ravel()[chosen]).any():
            chosen = chosen[valid]
        some = voxels[chosen]
        least, low, high, most = np.percentile(some.astype(float), [0, 1, 99, 100], axis=0)
        span = np.where(high > low, high - low, np.where(most > least, most - least, 1))
        return (values - low.astype(np.float32)).astype(np.float32) / span.astype(np.float32)


@dataclass(frozen=True)
class Peers:
    """What `make_scene` needs to know of a sample's set."""

    scores: ScoreSet | None = None
    masks: Mapping[str, bool] = field(default_factory=dict)  # from `survey_masks`
    # By image and coding. Training reads a sample many times, and it is judged only the first.
    judged: dict[tuple[object, str | None], Gains] = field(default_factory=dict)


def survey(
    options: FileOptions,
    images: Sequence[np.ndarray],
    scores: Sequence[np.ndarray] | None,
    masks: Sequence[np.ndarray] | None = None,
    name: str = "masks",
) -> Peers:
    """Of a set of arrays. `name` is what messages call the masks."""
    maps = None
    if scores is not None:
        maps = ScoreSet(range(len(scores)), lambda i: arranged_like(options, images[i], scores[i]))
    if masks is None:
        return Peers(maps)
    summaries = {f"{name}[{i}]": Summary.of(Raster(mask)) for i, mask in enumerate(masks)}
    return Peers(maps, survey_masks(summaries, options))


def arranged_like(
    options: FileOptions, image: np.ndarray, scores: np.ndarray, dimensions: int | None = None
) -> np.ndarray:
    dimensions = options.dimensions or dimensions or _dimensions(image, scores, None)
    shape = _with_channels(image, dimensions, "an image").shape[:-1]
    return arranged(scores, shape, options, "scores")[0]


def make_scene(
    options: FileOptions,
    image: np.ndarray | Raster,
    scores: np.ndarray | None = None,
    mask: np.ndarray | None = None,
    *,
    known: np.ndarray | None = None,
    dimensions: int | None = None,
    coding: str | None = None,
    peers: Peers | None = None,
    palette: np.ndarray | None = None,
    unturned: Collection[str] = (),
    has_nodata: bool = False,
    origin: Origin | None = None,
) -> Scene:
    """Check a user's arrays, and bring them into one form.

    image:    [H, W] or [D, H, W], with or without a last axis of channels; or that with its header.
    mask:     stored values, colours, or indices into `palette`. `known` is coded alike.
    coding:   that of the training scores.
    unturned: the parts that may lack the image's EXIF turn. `has_nodata` is of the scores' header.
    """
    origin, peers = Origin() if origin is None else origin, peers or Peers()
    raster = image if isinstance(image, Raster) else Raster(image)
    if not (dimensions or options.dimensions) and mask is None and _is_batch(raster.values):
        raise InputError(
            f"{origin['image']}: has the shape {raster.values.shape}, like a batch of RGB images. Give one "
            "image at a time, or set model.dimensions: 3 if it is a volume."
        )
    dimensions = dimensions or _dimensions(raster.values, scores, mask)
    scene, labels, place = _of_image(options, raster, dimensions, origin), options.stated_labels, 0
    if scores is not None:
        scores, place = arranged(scores, scene.shape, options, origin["scores"])
        scene = _with_scores(
            scene, options, scores, coding, peers.scores, has_nodata or scene.valid is not None
        )
        labels = labels if scene.coding == "labels" else scene.labels_needed()
    if mask is not None:
        mask = _as_mask(scene, options, mask, "mask")
        scene = _with_truth(scene, options, mask, labels, peers.masks, palette)
    if known is not None:
        known = _as_mask(scene, options, known, "known")
        scene = replace(scene, known=mask_labels(known, options, labels or MAX_LABELS, origin["known"]))
    if scene.scores is not None and scene.coding == "labels":  # It does not say how many classes there are.
        count = max(scene.labels_needed(), 0 if scene.known is None else int(scene.known.max()) + 1)
        scene = replace(scene, scores=with_classes(scene.scores, count))
    for role in unturned:
        scene = _turned_by_agreement(scene, role, raster.orientation)
    if scene.valid is not None and scene.truth is not None:
        scene.truth[~scene.valid] = UNKNOWN
    if (key := (origin["image"], scene.coding)) not in peers.judged:
        found = agreement.gains(options, scene.image, scene.truth, scene.scores, place)
        agreement.require_agreement(found, origin)
        peers.judged[key] = found
    return replace(scene, gains=peers.judged[key])


def _of_image(options: FileOptions, raster: Raster, dimensions: int | None, origin: Origin) -> Scene:
    source = origin["image"]
    image = np.ascontiguousarray(_with_channels(raster.colours(), options.dimensions or dimensions, source))
    axes, spacing = image.ndim - 1, options.spacing or raster.spacing
    if spacing is not None and (len(spacing) != axes or not all(0 < s < np.inf for s in spacing)):
        problem = (
            "units that cannot be compared" if np.isnan(spacing).any() else f"the spacing {list(spacing)}"
        )
        raise InputError(
            f"{source}: has {axes} dimensions, with {problem}. Give one positive distance for each in "
            "model.spacing."
        )
    stored = raster.values if raster.palette is not None else image
    if (gaps := replace(raster, values=stored, is_volume=axes == 3).missing()) is not None:
        if gaps.all() and raster.nodata is None:
            raise InputError(f"{source}: every pixel of the image holds NaN. Check how it was saved.")
        image = image.copy()
        image[gaps] = 0 if gaps.all() else np.median(some_pixels(image[~gaps]), axis=0)
    if image.dtype.kind == "f" and not np.isfinite([image.min(), image.max()]).all():
        raise InputError(f"{source}: the image holds infinite values. Replace them, with NaN for no data.")
    return Scene(
        image,
        valid=None if gaps is None else ~gaps,
        white=known_white(image, raster.white) if axes == 2 and image.shape[-1] in (1, 3) else None,
        spacing=None if spacing is None else tuple(spacing),
        header=raster.header or raster.tiff,
        stated=frozenset(key for key in ("scores", "scores_scale", "stored") if getattr(options, key)),
        origin=origin,
    )


def _as_mask(scene: Scene, options: FileOptions, mask: np.ndarray, role: str) -> np.ndarray:
    if options.mask_axes:
        mask = mask[0] if mask.shape[:1] == (1,) and mask.ndim > len(scene.shape) else mask
        mask = in_image_order(mask, options.mask_axes, len(scene.shape), scene.origin[role])
    return whole_values(mask, scene.shape, scene.origin[role], scene.origin["image"])


def _turned_by_agreement(scene: Scene, role: str, orientation: int) -> Scene:
    """With one part given the image's EXIF turn, if it agrees better so."""
    name = "truth" if role == "mask" else role
    part, truth = getattr(scene, name), None if role == "mask" else scene.truth
    follows = None if role == "known" else agreement.follows_stored(scene.image, truth, part, orientation)
    if follows is None:
        raise InputError(
            f"{scene.origin['image']}: EXIF turns or mirrors this image (orientation {orientation}), and "
            f"nothing shows whether {scene.origin[role]} should be turned too. Set model.exif: stored if it "
            "follows the stored pixels, or model.exif: upright if not."
        )
    turned: dict[str, Any] = {name: np.ascontiguousarray(upright(part, orientation))} if follows else {}
    return replace(scene, **turned)


def with_classes(scores: np.ndarray, count: int) -> np.ndarray:
    """A hard mask's scores with at least `count` classes, the further ones impossible."""
    more = [(0, 0)] * (scores.ndim - 1) + [(0, count - scores.shape[-1])]
    return np.pad(scores, more, constant_values=-np.inf) if count > scores.shape[-1] else scores


def _with_scores(
    scene: Scene,
    options: FileOptions,
    scores: np.ndarray,
    trained: str | None,
    peers: ScoreSet | None,
    may_lack: bool,
) -> Scene:
    source, count = scene.origin["scores"], options.stated_labels
    gaps = None
    # NaN is a network's failure, unless a header or the image says that data is missing.
    if may_lack and np.isnan(scores.min()):
        gaps = np.isnan(scores).all(axis=-1)
        scores = np.where(gaps[..., None], scores[np.unravel_index(gaps.argmin(), gaps.shape)], scores)
    coding = choose_coding(scores, options.scores, trained, peers, source)
    if coding == "labels" and scores.shape[-1] == 1:
        values = whole_values(scores, scores.shape[:-1], source, scene.origin["image"])
        if options.stored is None:
            values = without_white(values, count, peers, source)
        labels = mask_labels(values, options, count or MAX_LABELS, source)
        count = count or max(int(labels.max()) + 1, 2)
        memory.require(4 * count * labels.size, f"{source}: a mask with classes up to {count - 1}")
        logs = one_hot(labels, count)
    else:
        logs = log_probabilities(scores, coding, source)
    if count not in (None, logs.shape[-1]):
        raise InputError(
            f"{source}: has scores for {logs.shape[-1]} classes, but the model has {count}. Save one score "
            "for each class, or correct model.labels or model.classes."
            + " If they are sigmoids with none for the background, set model.scores: regions."
            * (count == scores.shape[-1] + 1)
        )
    if options.scores_scale not in (None, 1):
        logs = logs * np.float32(options.scores_scale)
    hard = coding == "labels" or is_hard(logs)
    if gaps is not None:
        logs[gaps] = 0
    return replace(scene, scores=logs, coding=coding, hard=hard)


def _with_truth(
    scene: Scene,
    options: FileOptions,
    mask: np.ndarray,
    labels: int | None,
    coding: Mapping[str, bool],
    palette: np.ndarray | None,
) -> Scene:
    claimed = 0
    if labels in (None, 2) and mask.shape[-1] == 1:
        if coding.get("black_and_white") and mask.max() > 1:
            mask, palette, claimed = np.minimum(mask, 1), None, WHITE
        elif coding.get("signed"):
            mask, claimed = np.maximum(mask, 0), UNKNOWN
    truth, colours = mask_labels(mask, options, labels, scene.origin["mask"], palette), {}
    if palette is not None and options.stored is None:
        shown = np.flatnonzero(np.bincount(truth[truth >= 0])).tolist()
        colours = {label: palette[label].tolist() for label in shown}
    return replace(scene, truth=truth, claimed=claimed, colours=colours)


def _is_batch(image: np.ndarray) -> bool:
    return image.ndim == 4 and image.shape[1] == 3 and image.shape[-1] >= 4 * MAX_PICTURE_CHANNELS


def _dimensions(image: np.ndarray, scores: np.ndarray | None, mask: np.ndarray | None) -> int | None:
    """2 if the other parts show that an array of three axes is no volume, such as PyTorch's [C, H, W]."""
    if mask is not None:
        return 2 if mask.ndim == 2 or (image.ndim <= mask.ndim == 3 and len(mask) == 1) else None
    has_colours_first = (
        image.ndim == 3 and len(image) in (1, 3) and image.shape[-1] >= 4 * MAX_PICTURE_CHANNELS
    )
    return 2 if has_colours_first and scores is not None and np.squeeze(scores).ndim <= 3 else None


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
    if image.ndim == dimensions:
        return image[..., None]
    if image.shape[0] <= MAX_PICTURE_CHANNELS < 4 * MAX_PICTURE_CHANNELS <= image.shape[-1]:
        return np.moveaxis(image, 0, -1)
    is_opaque = image.dtype == np.uint8 and image.shape[2:] in ((2,), (4,)) and image[..., -1].min() == 255
    return image[..., :-1] if is_opaque else image
