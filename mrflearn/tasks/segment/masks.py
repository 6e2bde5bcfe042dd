"""How masks store classes: as indices, other values, colours or black and white, decided for a whole set."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mrflearn.io.raster import Raster
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.segment.coding import distinct_values
from mrflearn.tasks.segment.file_options import MAX_INFERRED_LABELS, MAX_LABELS, WHITE, FileOptions
from mrflearn.tasks.segment.layout import axes_key

# What masks of two classes store for the object, at each bit depth.
OBJECT_VALUES = (1, WHITE, 65535)
# More distinct values than this are no classes, and reading the sample will say so.
_MOST_VALUES = 300
_STRANGER = -2


class Summary(NamedTuple):
    """What a set's coding depends on, of one mask."""

    counts: dict[float, tuple[int, int]]  # The pixels and the runs of each value, in all channels.
    colours: dict[int, tuple[int, ...]]  # Of each value, unless the mask is in colour.
    has_palette: bool
    alphas: dict[float, tuple[int, int]]  # Like `counts`, for the opacities if there are any.
    seen: set[tuple[int, ...]]  # With alpha, the colours of the opaque pixels.
    hidden: set[tuple[int, ...]]  # Those of the clear ones.

    @classmethod
    def of(cls, raster: Raster) -> "Summary":
        counts, palette = _counts(raster.values), raster.palette
        counts.pop(raster.nodata or np.nan, None)
        colours: dict[int, tuple[int, ...]] = {}
        if palette is not None:
            colours = {int(value): tuple(palette[int(value)].tolist()) for value in counts}
        elif raster.values.dtype == np.uint8 and raster.values.ndim == 2:
            colours = {int(value): (int(value),) * 3 for value in counts}
        if raster.alpha is None:
            return cls(counts, colours, palette is not None, {}, set(), set())
        pixels, opaque = raster.colours().reshape(raster.alpha.size, -1), raster.alpha.ravel() > 0
        seen, hidden = _inks(pixels[opaque]), _inks(pixels[~opaque])
        return cls(counts, colours, palette is not None, _counts(raster.alpha), seen, hidden)


def survey_masks(masks: Mapping[Any, Summary], options: FileOptions) -> dict[str, bool]:
    """Whether a set's masks lie in `alpha`, and are `black_and_white` or `signed`. One mask cannot tell."""
    clear = [name for name, mask in masks.items() if 0 in mask.alphas]
    inks = {ink for mask in masks.values() for ink in mask.seen}
    # Grey levels under clear pixels may be classes, but what lies around a coloured object is a backdrop.
    if all(len(set(ink)) == 1 for ink in inks):
        inks |= {ink for mask in masks.values() for ink in mask.hidden}
    alpha = bool(clear) and len(inks) <= 1 and not options.by_colour
    counts = {name: (alpha and mask.alphas) or mask.counts for name, mask in masks.items()}
    if len(shown := {value for own in counts.values() for value in own}) == 1:
        warn(
            f"{next(iter(masks))}: every pixel of this and of every other mask is {min(shown)}, so there is "
            "only one class, and an accuracy says nothing. Check how the masks were saved."
        )
    if options.stored is not None:
        return {"alpha": alpha, "black_and_white": False}
    if not alpha and (split := [name for name in clear if masks[name].seen & masks[name].hidden]):
        raise InputError(
            f"{split[0]}: is partly transparent, and the masks also differ in colour. If alpha holds the "
            "mask, save it alone as a grey image. If the values do, list them as `stored` in model.classes."
        )
    _require_one_palette(masks)
    if options.stated_labels is None and len(shown) > 2 and shown == {UNKNOWN, *range(1, len(shown))}:
        raise InputError(
            f"{next(iter(masks))}: this and the other masks hold −1 and 1 to {max(shown)}, but never 0. If "
            f"−1 is a class, save it as 0. If it means unknown, set model.labels: {len(shown)}."
        )
    may_be_two = options.stated_labels in (None, 2)
    signed = {"signed": True} if may_be_two and shown == {-1, 1} else {}
    return {"alpha": alpha, "black_and_white": may_be_two and _are_black_and_white(counts), **signed}


def _are_black_and_white(masks: Mapping[Any, dict[float, tuple[int, int]]]) -> bool:
    """Whether white is an object, where it might also mean `ignore`."""
    pure = {top: [name for name, own in masks.items() if own.keys() - {0} == {top}] for top in OBJECT_VALUES}
    others = [name for name, own in masks.items() if not any(own.keys() <= {0, top} for top in pure)]
    ones, whites = pure[1], pure[WHITE]
    totals: dict[float, np.ndarray] = {0: np.zeros(2), WHITE: np.zeros(2)}
    for own in masks.values():
        totals |= {value: np.add(totals.get(value, 0), count) for value, count in own.items()}
    strays = sorted(totals.keys() - {0, WHITE})
    pixels, runs = sum((totals[value] for value in strays), np.zeros(2))
    are_few = pixels < 0.01 * min(totals[0][0], totals[WHITE][0])
    are_stray = are_few and (len(whites) >= len(ones) + len(others) or pixels < 3 * runs)
    if others and (are_stray or len(whites) > len(ones) + len(others)):
        raise InputError(
            f"{others[0]}: holds other values than 0 and 255, which nearly all of the masks' pixels are. If "
            f"255 is the object, correct the masks, or set model.classes: {classes_example([0, WHITE])} and "
            f"list the other values ({_listed(strays)}) in model.ignore. If 255 means unknown, set "
            f"model.classes: {classes_example([0, 1])}."
        )
    if not others and whites and len(ones) >= len(whites):
        raise InputError(
            f"{whites[0]}: holds 0 and 255, but {ones[0]} holds 0 and 1. Save all masks in one coding or, if "
            f"255 means unknown, set model.classes: {classes_example([0, 1])}."
        )
    if not others and whites and ones:
        warn(f"{ones[0]}: the mask holds 0 and 1, but most hold 0 and 255. Both are taken for the object.")
    return not others


def _require_one_palette(masks: Mapping[Any, Summary]) -> None:
    """Programs that optimise a palette number each file's colours anew."""
    indices: dict[tuple[int, ...], tuple[object, set[int]]] = {}
    shades: dict[int, tuple[object, tuple[int, ...]]] = {}
    for name, mask in masks.items():
        for index, colour in mask.colours.items():
            own = {i for i, other in mask.colours.items() if other == colour}
            first, theirs = indices.setdefault(colour, (name, own))
            if not own & theirs:
                cause = f"the colour {list(colour)} is stored as {index} here and as {min(theirs)} there"
            elif mask.has_palette and shades.setdefault(index, (name, colour))[1] != colour:
                first, cause = shades[index][0], f"the value {index} has another colour"
            else:
                continue
            listed = [list(c) for c in sorted({c for m in masks.values() for c in m.colours.values()})]
            raise palette_error(name, first, cause, listed)


def palette_error(mask: object, other: object, cause: str, colours: Sequence[object]) -> InputError:
    return InputError(
        f"{mask}: its palette differs from that of {other}: {cause}. List the classes by colour in "
        f"model.classes, in the order of the scores, as in {classes_example(colours)}, or by value if those "
        "are right."
    )


def _counts(values: np.ndarray) -> dict[float, tuple[int, int]]:
    flat = values.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1])[: flat.size])
    distinct, which, runs = np.unique(flat[starts], return_inverse=True, return_counts=True)
    pixels = np.bincount(which, np.diff(starts, append=flat.size)).astype(int)
    counts = zip(distinct[:_MOST_VALUES].tolist(), pixels.tolist(), runs.tolist(), strict=False)
    return {value: (pixels, runs) for value, pixels, runs in counts if value == value}


def _inks(pixels: np.ndarray) -> set[tuple[int, ...]]:
    changes = np.append(True, (pixels[1:] != pixels[:-1]).any(axis=1))[: len(pixels)]
    return set(map(tuple, np.unique(pixels[changes], axis=0)[:_MOST_VALUES].tolist()))


def _listed(values: Sequence[object]) -> str:
    return ", ".join(map(str, values[:6])) + (", ..." if len(values) > 6 else "")


def whole_values(mask: np.ndarray, shape: tuple[int, ...], source: object, image: object) -> np.ndarray:
    """Integers [*shape, 1], or [*shape, 3] for colours that are not all grey."""
    if mask.shape not in (shape, (1, *shape), (*shape, 1), (*shape, 3)):
        flat = len(shape) == 3 and mask.shape in (shape[:2], shape[1:])
        orders = [order for order in itertools.permutations(range(len(shape))) if len(order) <= mask.ndim]
        turns = [
            axes_key(order) for order in orders[:0:-1] if np.take(mask.shape, order).tolist() == [*shape]
        ]
        raise InputError(
            f"These must have the same size, but {image} is {'×'.join(map(str, shape))}, "
            f"{source} is {'×'.join(map(str, mask.shape))}."
            + (" If the image's further axis holds channels, set model.dimensions: 2." if flat else "")
            + (f" If its axes are in another order, set model.mask_axes: {turns[0]}." if turns else "")
        )
    mask = mask.reshape(*shape, -1)
    if mask.dtype.kind not in "biuf":
        raise InputError(f"{source}: holds {mask.dtype}, but a mask holds whole numbers.")
    if mask.dtype.kind in "bf":
        mask = np.where(np.isnan(mask), UNKNOWN, mask)
        with np.errstate(invalid="ignore"):
            whole = np.rint(mask).astype(np.int32)
        # NIfTI's slope and intercept leave rounding errors.
        if (broken := ~(np.abs(whole - mask) < 1e-3)).any():
            raise InputError(
                f"{source}: holds {mask[broken][0]}, but a mask holds whole class indices. "
                "Resize masks by the nearest neighbour."
            )
        mask = whole
    return mask[..., :1] if mask.shape[-1] == 1 or (mask == mask[..., :1]).all() else mask


def mask_labels(
    mask: np.ndarray,
    options: FileOptions,
    labels: int | None,
    source: object,
    palette: np.ndarray | None = None,
) -> np.ndarray:
    """int16 labels, −1 where ignored, from whole values [*shape, 1] or colours [*shape, 3].

    With a `palette` [indices, 3] the values are its indices, and classes may be given by either.
    """
    stored = options.stored or list(range(labels or MAX_INFERRED_LABELS))
    by_colour = options.by_colour
    if mask.shape[-1] == 3 and not by_colour:
        raise InputError(
            f"{source}: is a colour image, and colours do not say which class is which. List them in "
            f"model.classes, as in {classes_example(_colours(_packed(mask)))}, or save the mask as a grey or "
            "palette PNG whose values are the class indices."
        )
    # Each distinct value is decided once, in a table.
    numbers = _packed(mask) if mask.shape[-1] == 3 else mask[..., 0]
    codes = distinct_values(numbers)
    if mask.shape[-1] == 3:
        values, colours = [UNKNOWN if code < 0 else None for code in codes], _unpacked(codes).tolist()
    else:
        values = codes.tolist()
        colours = [[v] * 3 if palette is None else palette[v].tolist() for v in values]
    ignored = _ignored(options, by_colour, colours if palette is not None else [])
    table = np.full(len(codes), _STRANGER, np.int16)
    for i, (value, colour) in enumerate(zip(values, colours, strict=True)):
        key = colour if by_colour else value
        left_out = value == UNKNOWN or value in ignored or colour in ignored
        if key in stored and value != UNKNOWN and (options.stored or not left_out):
            table[i] = stored.index(key)
        elif left_out:
            table[i] = UNKNOWN
    if strangers := [(colours if by_colour else values)[i] for i in np.flatnonzero(table == _STRANGER)]:
        raise InputError(f"{source}: {_explain(strangers, options, labels)}")
    return np.ascontiguousarray(table[np.searchsorted(codes, numbers)])


def stored_mask(labels: np.ndarray, options: FileOptions, count: int = 0) -> np.ndarray:
    """Labels in the coding of `model.classes`: values, or colours on a new last axis, for `count` classes."""
    if options.stored is None:
        return labels.astype(np.uint8 if count <= MAX_LABELS else np.uint16)
    return np.array(options.stored, np.min_scalar_type(np.max(options.stored)))[labels]


def classes_example(stored: Sequence[object]) -> str:
    """A line for a spec that lists classes with these values or colours."""
    entries = [f"{{name: {name}, stored: {value}}}" for name, value in zip("abc", stored, strict=False)]
    return f"[{', '.join(entries)}{', ...' * (len(stored) > len(entries))}]"


def _ignored(options: FileOptions, by_colour: bool, palette: list[list[int]]) -> list[object]:
    """Three numbers are one colour if the classes are colours, or if a palette mask shows that colour."""
    ignored = options.ignored
    is_triple = len(ignored) == 3 and all(isinstance(value, int) for value in ignored)
    return [ignored] if is_triple and (by_colour or ignored in palette) else [*ignored]


def _explain(strangers: list[object], options: FileOptions, labels: int | None) -> str:
    listed = _listed(strangers)
    invented = "(JPEG and smooth resizing invent values)"
    if options.stored:
        return (
            f"holds {listed}, which neither model.classes nor model.ignore lists. Add to one of them, or "
            f"correct the mask {invented}."
        )
    if labels is None:
        return (
            f"holds the values {listed}, which look like grey levels and not like classes counted from 0. "
            f"Say what each stands for in model.classes, as in {classes_example([0, *strangers])}, set "
            f"model.ignore or model.labels, or correct the mask {invented}."
        )
    problem = f"holds the values {listed}, but with {labels} labels the classes are 0 to {labels - 1}."
    if strangers == [labels]:
        return (
            f"{problem} If {labels} means unlabelled, set model.ignore: {labels}. If the classes are counted "
            f"from 1, set model.ignore: 0 and model.classes: {classes_example(range(1, labels + 1))}. If "
            "the scores are sigmoids with none for the background, set model.scores: regions."
        )
    return (
        f"{problem} Say how the classes are stored in model.classes, list the values to leave out in "
        f"model.ignore, or correct the mask {invented}."
    )


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.int64), -1, 0)
    return red << 32 | green << 16 | blue


def _unpacked(codes: np.ndarray) -> np.ndarray:
    return codes[:, None] >> np.array([32, 16, 0]) & 0xFFFF


def _colours(codes: np.ndarray) -> list[list[int]]:
    return _unpacked(np.unique(codes)).tolist()
