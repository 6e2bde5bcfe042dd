"""What only the masks of a whole set can tell: whether white is an object, and where the classes lie."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrflearn.io.raster import Raster, read_raster
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.progress import Progress
from mrflearn.tasks.segment.coding import classes_example, distinct_values, is_binary
from mrflearn.tasks.segment.options import SegmentOptions

# More distinct values than this are no classes, and reading the sample will say so.
_MOST_VALUES = 300


class _Summary(NamedTuple):
    values: np.ndarray  # The distinct numbers of all channels.
    colours: dict[int, tuple[int, ...]]  # Of each value, unless the mask is in colour.
    has_palette: bool
    alphas: np.ndarray | None  # The distinct opacities.
    seen: set[tuple[int, ...]]  # With alpha, the colours of the opaque pixels.
    hidden: set[tuple[int, ...]]  # Those of the clear ones.


def survey_masks(paths: Sequence[Path], options: SegmentOptions) -> dict[str, bool]:
    """Whether the masks lie in `alpha`, and are `black_and_white`. Refuses palettes that disagree."""

    def summarise(path: Path) -> _Summary:
        progress.advance()
        return _summary(read_raster(path, volumes=True))

    with Progress("reading masks", len(paths), "mask", patient=True) as progress:
        masks = dict(zip(paths, threads.each(summarise, paths), strict=True))
    clear = [path for path, mask in masks.items() if mask.alphas is not None and not mask.alphas.all()]
    inks = {ink for mask in masks.values() for ink in mask.seen}
    # Grey levels under clear pixels may be classes, but what lies around a coloured object is a backdrop.
    if all(len(set(ink)) == 1 for ink in inks):
        inks |= {ink for mask in masks.values() for ink in mask.hidden}
    alpha = bool(clear) and len(inks) <= 1 and not options.by_colour
    if not alpha and (split := [path for path in clear if masks[path].seen & masks[path].hidden]):
        warn(
            f"{split[0]}: is partly transparent, but its alpha channel is not read, since the masks also "
            "differ in colour. If alpha holds the mask, save it alone as a grey image."
        )
    values = [mask.alphas if alpha and mask.alphas is not None else mask.values for mask in masks.values()]
    if len(shown := np.unique(np.concatenate(values))) == 1:
        warn(
            f"{paths[0].parent}: every pixel of every mask is {shown[0]}, so there is only one class, and an "
            "accuracy says nothing. Check how the masks were saved."
        )
    if options.stored is not None:
        return {"alpha": alpha, "black_and_white": False}
    _check_palettes(masks)
    return {
        "alpha": alpha,
        "black_and_white": options.stated_labels in (None, 2) and is_binary(values, paths),
    }


def mask_values(raster: Raster, alpha: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The stored values, and the palette that they are indices of."""
    return (raster.alpha, None) if alpha and raster.alpha is not None else (raster.values, raster.palette)


def _summary(raster: Raster) -> _Summary:
    values, palette = distinct_values(raster.values)[:_MOST_VALUES], raster.palette
    colours: dict[int, tuple[int, ...]] = {}
    if palette is not None:
        colours = {int(value): tuple(palette[int(value)].tolist()) for value in values}
    elif values.dtype == np.uint8 and raster.values.ndim == 2:
        colours = {value: (value,) * 3 for value in values.tolist()}
    if raster.alpha is None:
        return _Summary(values, colours, palette is not None, None, set(), set())
    pixels, opaque = raster.colours().reshape(raster.alpha.size, -1), raster.alpha.ravel() > 0
    seen, hidden = _colours(pixels[opaque]), _colours(pixels[~opaque])
    return _Summary(values, colours, palette is not None, distinct_values(raster.alpha), seen, hidden)


def _colours(pixels: np.ndarray) -> set[tuple[int, ...]]:
    changes = np.append(True, (pixels[1:] != pixels[:-1]).any(axis=1))[: len(pixels)]
    return set(map(tuple, np.unique(pixels[changes], axis=0)[:_MOST_VALUES].tolist()))


def _check_palettes(masks: dict[Path, _Summary]) -> None:
    """Programs that optimise a palette number each file's colours anew."""
    indices: dict[tuple[int, ...], tuple[Path, set[int]]] = {}
    shades: dict[int, tuple[Path, tuple[int, ...]]] = {}
    recoloured = ""
    for path, mask in masks.items():
        for index, colour in mask.colours.items():
            own = {i for i, other in mask.colours.items() if other == colour}
            first, theirs = indices.setdefault(colour, (path, own))
            if not own & theirs:
                listed = [list(c) for c in sorted({c for m in masks.values() for c in m.colours.values()})]
                raise InputError(
                    f"{path}: its palette differs from that of {first}: the colour {list(colour)} is stored "
                    f"as {index} here and as {min(theirs)} there. List the classes by colour in "
                    f"model.classes, in the order of the scores, as in {classes_example(listed)}, or by "
                    "value if those are right."
                )
            if mask.has_palette and (earlier := shades.setdefault(index, (path, colour)))[1] != colour:
                recoloured = (
                    f"{path}: its palette gives the value {index} another colour than {earlier[0]} does"
                )
    if recoloured:
        warn(f"{recoloured}. The values are taken as the classes. Say which are meant in model.classes.")
