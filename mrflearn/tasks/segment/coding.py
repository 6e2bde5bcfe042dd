"""How masks store classes: as indices, as other values, as colours, or as black and white."""

from collections.abc import Iterable, Sequence

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.segment.options import WHITE, SegmentOptions

# Unless model.labels says so, a larger value in a mask is more likely a grey level than a class.
MAX_INFERRED_LABELS = 64
# What masks of two classes store for the object, at each bit depth.
OBJECT_VALUES = (1, WHITE, 65535)
_STRANGER = -2


def is_binary(masks: Iterable[np.ndarray], names: Iterable[object]) -> bool:
    """Whether a set's masks show an object in white. One mask cannot tell that from 255 meaning `ignore`.

    Each mask may be given by its distinct values alone.
    """
    having: dict[int, list[object]] = {value: [] for value in OBJECT_VALUES}
    others = []
    for mask, name in zip(masks, names, strict=False):
        top = np.max(mask, initial=0).item()
        if top not in (0, *OBJECT_VALUES) or not ((mask == 0) | (mask == top)).all():
            others.append(name)
        elif top:
            having[int(top)].append(name)
    ones, whites = having[1], having[WHITE]
    if others:
        if len(whites) > len(ones) + len(others):
            warn(
                f"{others[0]}: holds other values than 0 and 255, unlike most masks. So 255 is not taken for "
                "the object in any of them. Correct the file, or state the coding in model.classes."
            )
        return False
    binary = len(whites) > len(ones) or not whites
    if ones and whites:
        odd, value, usual = (ones, 1, WHITE) if binary else (whites, WHITE, 1)
        warn(
            f"{odd[0]}{f' and {len(odd) - 1} more' * (len(odd) > 1)}: the mask holds 0 and {value}, but most "
            f"hold 0 and {usual}. Its {value} is taken {'for the object too' if binary else 'as ignored'}. "
            "Save all masks in one coding, or state it in model.classes."
        )
    return binary


def whole_values(mask: np.ndarray, shape: tuple[int, ...], source: object, image: object) -> np.ndarray:
    """Integers [*shape, 1], or [*shape, 3] for colours that are not all grey."""
    if mask.shape not in (shape, (*shape, 1), (*shape, 3)):
        flat = len(shape) == 3 and mask.shape in (shape[:2], shape[1:])
        raise InputError(
            f"These must have the same size, but {image} is {'×'.join(map(str, shape))}, "
            f"{source} is {'×'.join(map(str, mask.shape))}."
            + (" If the image's further axis holds channels, set model.dimensions: 2." if flat else "")
        )
    mask = mask.reshape(*shape, -1)
    if mask.dtype.kind not in "biuf":
        raise InputError(f"{source}: holds {mask.dtype}, but a mask holds whole numbers.")
    if mask.dtype.kind in "bf":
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
    options: SegmentOptions,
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
        values, colours = [None] * len(codes), _unpacked(codes).tolist()
    else:
        values = codes.tolist()
        colours = [[v] * 3 if palette is None else palette[v].tolist() for v in values]
    ignored = _ignored(options, by_colour, colours if palette is not None else [])
    table = np.full(len(codes), _STRANGER, np.int16)
    for i, (value, colour) in enumerate(zip(values, colours, strict=True)):
        key = colour if by_colour else value
        left_out = value == UNKNOWN or value in ignored or colour in ignored
        if key in stored and (options.stored or not left_out):
            table[i] = stored.index(key)
        elif left_out:
            table[i] = UNKNOWN
    if strangers := [(colours if by_colour else values)[i] for i in np.flatnonzero(table == _STRANGER)]:
        raise InputError(f"{source}: {_explain(strangers, options, labels)}")
    return table[np.searchsorted(codes, numbers)]


def stored_mask(labels: np.ndarray, options: SegmentOptions) -> np.ndarray:
    """Labels in the coding of `model.classes`: values, or colours along a new last axis."""
    if options.stored is None:
        return labels.astype(np.uint8)
    return np.array(options.stored, np.min_scalar_type(np.max(options.stored)))[labels]


def classes_example(stored: Sequence[object]) -> str:
    """A line for a spec that lists classes with these values or colours."""
    entries = [f"{{name: {name}, stored: {value}}}" for name, value in zip("abc", stored, strict=False)]
    return f"[{', '.join(entries)}{', ...' * (len(stored) > len(entries))}]"


def _ignored(options: SegmentOptions, by_colour: bool, palette: list[list[int]]) -> list[object]:
    """Three numbers are one colour if the classes are colours, or if a palette mask shows that colour."""
    ignored = options.ignored
    is_triple = len(ignored) == 3 and all(isinstance(value, int) for value in ignored)
    return [ignored] if is_triple and (by_colour or ignored in palette) else [*ignored]


def _explain(strangers: list[object], options: SegmentOptions, labels: int | None) -> str:
    listed = ", ".join(map(str, strangers[:6])) + (", ..." if len(strangers) > 6 else "")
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
            f"from 1, set model.ignore: 0 and model.classes: {classes_example(range(1, labels + 1))}."
        )
    return (
        f"{problem} Say how the classes are stored in model.classes, list the values to leave out in "
        f"model.ignore, or correct the mask {invented}."
    )


def distinct_values(values: np.ndarray) -> np.ndarray:
    """Sorted. Masks come in long runs, so this is much quicker than to sort every voxel."""
    flat = values.ravel()
    return np.unique(flat[np.append(True, flat[1:] != flat[:-1])])


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.int64), -1, 0)
    return red << 32 | green << 16 | blue


def _unpacked(codes: np.ndarray) -> np.ndarray:
    return codes[:, None] >> np.array([32, 16, 0]) & 0xFFFF


def _colours(codes: np.ndarray) -> list[list[int]]:
    return _unpacked(np.unique(codes)).tolist()
