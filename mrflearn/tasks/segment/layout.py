"""Which axis of a stored array is which, and what part of its image a map of scores covers."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from mrflearn.runtime.errors import InputError
from mrflearn.tasks.segment.coding import plausible_codings, some_pixels
from mrflearn.tasks.segment.file_options import FileOptions

# Scores that are only a little smaller than their image were more likely cropped than scaled.
MIN_SHRINKING = 1.2
# Networks take sides that are a multiple of at most this many pixels, and have one of these strides.
_MULTIPLE, _STRIDES = 64, (1, 2, 4, 8, 14, 16, 32)

Shape = tuple[int, ...]
# Where the image lies in a map of scores: its start and its length along each axis, in cells.
Box = tuple[tuple[float, float], ...]


def axes_key(order: Sequence[int], flips: Sequence[int] = ()) -> str:
    """The `mask_axes` or `scores_axes` of an array that `transpose(order)` and `flips` put right."""
    axes = [order.index(stored) for stored in range(len(order))]
    return "".join("-" * (axis in flips) + "ijk"[axis] for axis in axes)


def in_image_order(stored: np.ndarray, key: str, dimensions: int, source: object) -> np.ndarray:
    """A view, in the order of the image's axes, of an array whose first axes are as `key` says."""
    names, wanted = [*key.replace("-", "")], [*"ijk"[:dimensions]]
    if sorted(names) != wanted or stored.ndim < dimensions:
        raise InputError(
            f"{source}: has the shape {stored.shape}, and its image has the axes {', '.join(wanted)}, which "
            f"{key} does not describe. Name each once in model.mask_axes and model.scores_axes."
        )
    flipped = np.flip(stored, tuple(names.index(name) for name in re.findall("-(.)", key)))
    return np.moveaxis(flipped, [names.index(name) for name in wanted], range(dimensions))


def fits(coarse: Shape, shape: Shape) -> bool:
    """Whether a network could have made a map of the shape `coarse` from all of an image of `shape`."""
    if len(coarse) != len(shape) or any(c > n for c, n in zip(coarse, shape, strict=True)):
        return False
    if coarse == shape:
        return True
    # One stride for all axes, give or take the rounding; or an image squeezed into a square first.
    least = max(n / (c + 1) for c, n in zip(coarse, shape, strict=True))
    most = min(n / (c - 1) if c > 1 else math.inf for c, n in zip(coarse, shape, strict=True))
    shrunk = max(np.divide(shape, coarse)) >= MIN_SHRINKING
    # Volumes with thick slices are pooled less across them.
    pooled = len(shape) == 3 and all(n / c in (1, 2, 4, 8) for c, n in zip(coarse, shape, strict=True))
    return bool(shrunk and (least < most or len(set(coarse)) == 1 or pooled))


def readings(
    stored: np.ndarray, shape: Shape, options: FileOptions, key: str | None = None, source: object = ""
) -> list[tuple[np.ndarray, int]]:
    """The views [*coarse, L] that fit an image, the likeliest first, each with its stored axis of classes."""
    long, labels = tuple(n for n in shape if n > 1), options.stated_labels
    array, found = np.squeeze(stored), []
    if array.ndim == len(long):
        found = [(array[..., None], len(long))]
    elif array.ndim == len(long) + 1:
        places = (
            [min(key.replace("-", "").index("c"), len(long))]
            if key and "c" in key
            else [len(long), *range(len(long))]
        )
        found = [(np.moveaxis(array, place, -1), place) for place in places]
    if key:
        found = [(in_image_order(r, re.sub("-?c", "", key), len(long), source), at) for r, at in found]
    if options.scores_extent:  # Any shape will do, so the classes are told by being few.
        found = sorted(found, key=lambda pair: pair[0].shape[-1])
        found = ([pair for pair in found if pair[0].shape[-1] == labels] or found)[:1]
    else:  # Classes between the other axes are believed only at full size.
        found = [(r, at) for r, at in found if fits(r.shape[:-1], long)]
        found = [(r, at) for r, at in found if at in (0, len(long)) or r.shape[:-1] == long or key]
        found = [(r, at) for r, at in found if labels in (None, max(r.shape[-1], 2))] or found
        found = [(r, at) for r, at in found if r.shape[:-1] == long] or found
        found = [(r, at) for r, at in found if len(set(np.divide(long, r.shape[:-1]))) < 2] or found
    if len(found) > 1:  # Classes show in their sum, or else in being far less alike than neighbours are.
        steps = [abs(np.diff(some_pixels(r).clip(-1e4, 1e4))).mean() for r, _ in found]
        found = (
            [pair for pair in found if plausible_codings(pair[0]) == ["probabilities"]]
            or [pair for pair, step in zip(found, steps, strict=True) if step > max(steps) / 2]
            or found
        )
    return [(np.expand_dims(r, [axis for axis, n in enumerate(shape) if n == 1]), at) for r, at in found]


def arranged(
    stored: np.ndarray, shape: Shape, options: FileOptions, source: object
) -> tuple[np.ndarray, int]:
    """Scores [*coarse shape, L] over the whole of an image of `shape`, and their stored axis of classes."""
    if stored.dtype.kind not in "biuf" or not stored.size:
        raise InputError(f"{source}: holds {stored.dtype} of shape {stored.shape}, but scores are numbers.")
    found = readings(stored, shape, options, options.scores_axes, source)
    if not found:
        raise InputError(
            f"{source}: holds scores of shape {stored.shape}, but the image is {_size(shape)}. "
            + next(_explanations(stored, shape, options))
        )
    if len({reading.shape for reading, _ in found}) > 1:
        plain = axes_key(range(sum(n > 1 for n in shape)))
        raise InputError(
            f"{source}: scores of shape {stored.shape} fit an image of {_size(shape)} with the classes first "
            f"and with them last. Set model.scores_axes: c{plain} or {plain}c."
        )
    scores, place = found[0]
    extents = boxes(scores.shape[:-1], shape)
    if options.scores_extent:
        return _inside(scores, extents[options.scores_extent], shape), place
    for name in ("letterboxed", "padded"):
        if _has_even_margin(scores, extents[name]):
            raise InputError(
                f"{source}: has an even margin just where the image would end if it was {name} for the "
                f"network. If so, set model.scores_extent: {name}. If not, set model.scores_extent: whole."
            )
    return scores, place


def _has_even_margin(scores: np.ndarray, box: Box) -> bool:
    """Whether a map is the same everywhere past the end of a box, and nearly nowhere so just before it."""
    for axis, (start, length) in enumerate(box):
        rows, end = np.moveaxis(scores, axis, 0), start + length
        if (
            len(margin := rows[math.ceil(end) :])
            and end >= 2
            and (margin[0] == margin[(0,) * len(box)]).all()
        ):
            same = (rows[math.floor(end) - 1] == margin[0]).all(axis=-1)
            if same.mean() < 0.2 and (margin == margin[0]).all() and len(np.unique(rows[int(end) - 1])) > 8:
                return True
    return False


def is_squared(cells: Shape, shape: Shape) -> bool:
    return len(set(cells)) == 1 < len(set(shape))


def boxes(cells: Shape, shape: Shape) -> dict[str, Box]:
    """Where an image of `shape` lies in a map of `cells`, for each way in which networks are fed."""

    def box(stride: float, share: float) -> Box:
        return tuple((share * (c - n / stride), n / stride) for c, n in zip(cells, shape, strict=True))

    ratios = np.divide(shape, cells)
    # An image is scaled to fit a square, but to reach a multiple it is only padded.
    margins = {stride: stride * np.array(cells) - shape for stride in _STRIDES}
    padding = [stride for stride, margin in margins.items() if 0 <= margin.min() <= margin.max() < _MULTIPLE]
    squared = is_squared(cells, shape)
    stride = padding[0] if padding and not squared else ratios.max()
    cut = ratios.min() if squared else max((s for s in _STRIDES if s <= ratios.min()), default=ratios.min())
    return {
        "whole": tuple((0, c) for c in cells),
        "padded": box(stride, 0),
        "letterboxed": box(stride, 0.5),
        "cropped to its centre": box(cut, 0.5),
        "cropped to a corner": box(cut, 0),
    }


def _inside(scores: np.ndarray, box: Box, shape: Shape) -> np.ndarray:
    """The part of a map that lies in a box, in no more cells than the image has pixels."""
    is_real = scores.dtype.kind == "f" and np.isfinite([scores.min(), scores.max()]).all()
    is_smooth = is_real and plausible_codings(scores)[0] != "labels"
    for axis, ((start, length), side) in enumerate(zip(box, shape, strict=True)):
        count = min(max(round(length), 1), side)
        if count == length:  # Padding is whole pixels, with the odd one at the end.
            scores = scores[(slice(None),) * axis + (slice(int(start), int(start) + count),)]
            continue
        places = np.clip(start + (np.arange(count) + 0.5) * length / count - 0.5, 0, scores.shape[axis] - 1)
        if is_smooth:
            shares = (places % 1).astype(np.float32).reshape(-1, *[1] * (scores.ndim - axis - 1))
            low, high = (scores.take(end(places).astype(int), axis) for end in (np.floor, np.ceil))
            scores = low * (1 - shares) + high * shares
        else:
            scores = scores.take(np.rint(places).astype(int), axis)
    return scores


def _explanations(stored: np.ndarray, shape: Shape, options: FileOptions) -> Iterator[str]:
    """For scores that do not fit their image, the likeliest first."""
    long = tuple(n for n in shape if n > 1)
    for order in reversed([*itertools.permutations(range(len(long)))][1:]):
        if readings(stored, shape, options, key := axes_key(order)):
            nnunet = ", or put nnU-Net's NAME.pkl beside NAME.npz" * (key == "kji")
            yield f"Their axes seem to be in another order. Set model.scores_axes: {key}{nnunet}."
    if np.squeeze(stored).ndim - len(long) in (0, 1):
        yield (
            "If the image was padded for the network, set model.scores_extent: padded, or letterboxed for "
            "both sides. If it was stretched, set model.scores_extent: whole. If it was cropped, put the "
            "scores back in their place, or crop the image and mask alike."
        )
    yield f"Save {_size(shape)}×{options.stated_labels or 'classes'} scores, with the classes first or last."


def _size(shape: Shape) -> str:
    return "×".join(map(str, shape))
