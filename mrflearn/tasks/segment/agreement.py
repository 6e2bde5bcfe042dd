"""Whether the parts of a sample agree, or would agree far better if one of them were read in another way.

Each part is looked at on a small grid of probes. Agreement is about 0 by chance: Cohen's κ between
scores and a mask; and with the image, the correlation of their outlines plus that of their local contrasts.
A weak network agrees badly in every reading, so only a gain counts.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mrflearn.io.raster import upright
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.confusion import confusion_matrix
from mrflearn.tasks.segment.coding import some_pixels
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.layout import Box, Shape, axes_key, boxes, fits, is_squared

_PROBES = {2: 4096, 3: 8192}
# With fewer probes than this, anything can happen by chance.
_FEWEST = 256
# Outlines must agree this many times what chance gives. A volume has six times the readings to be lucky in.
_SURE = {2: 5.5, 3: 6.5}
# The blurs, in probes, after which outlines are compared. The finest sees vessels, the widest through noise.
_BLURS = (0.3, 1.0, 2.0)
# A place for each label in a small space, so that outlines cost the same for any number of classes.
_CODES = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
_CODES /= np.linalg.norm(_CODES, axis=1, keepdims=True)


class Gain(NamedTuple):
    """What another reading does for a sample."""

    before: float
    after: float
    needed: float  # The gain that chance does not give one sample.


# By the part that would be read otherwise, how it would be, and the remedy.
Gains = Mapping[tuple[str, str, str], Gain]


class Disagreement(InputError):
    """The refusal of one sample, whose gains still count towards its set's."""

    gains: Gains


def confusion(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of the places where both are known."""
    return confusion_matrix(np.where(labels == UNKNOWN, UNKNOWN, truth), labels, 1)


def kappa(matrix: np.ndarray) -> float:
    shares = matrix / max(matrix.sum(), 1)
    chance = shares.sum(axis=0) @ shares.sum(axis=1)
    return float((shares.trace() - chance) / max(1 - chance, 1e-9))


def probes(part: np.ndarray, shape: Shape) -> np.ndarray:
    """The labels of a mask or of scores at the probes of an image of `shape`, [N]."""
    return _labels(part, _grid(shape) or shape).ravel()


class _Outlines:
    """Agreement with an image [*shape, C]."""

    AMPLE = 0.25  # Beyond this, only the readings that are cheap or likely are tried.

    def __init__(self, image: np.ndarray, grid: Shape) -> None:
        values = _probed(image[..., :: math.ceil(image.shape[-1] / 4)], grid).astype(float)
        pixels = values.reshape(-1, values.shape[-1]).T.copy()  # Sums along rows are quicker.
        values = (values - pixels.mean(axis=1)) / (pixels.std(axis=1) + 1e-30)
        self.edges, self.contrasts = _edges(values.astype(np.float32)), _contrasts(values.astype(np.float32))

    def __call__(
        self, labels: np.ndarray, flips: Sequence[Shape], before: float | None
    ) -> tuple[list[float], float]:
        """For each flip; and, if one gains, what chance does not reach. Few long outlines reach much."""
        codes, axes = _CODES[labels % len(_CODES)], tuple(range(1, labels.ndim + 1))
        edges, contrasts, values = _edges(codes), _contrasts(codes), []
        for flip in (tuple(axis + 1 for axis in flip) for flip in flips):
            covariance = np.tensordot(self.contrasts, np.flip(contrasts, flip), (axes, axes))
            values.append(float(np.vdot(self.edges, np.flip(edges, flip)) + np.linalg.norm(covariance)))
        if max(values) < (values[0] if before is None else before) + 0.03:
            return values, 0
        # The variance of the agreement over all shifts of the labels follows from the spectra.
        ours, theirs = (np.fft.rfftn(each, axes=axes) for each in (self.edges, edges))
        variance = np.square(np.abs((ours * theirs.conj()).sum(axis=0))).sum()
        ours, theirs = (np.abs(np.fft.rfftn(each, axes=axes)) ** 2 for each in (self.contrasts, contrasts))
        variance += np.vdot(ours.sum(axis=0), theirs.sum(axis=0))
        # What every flip shares, such as the frame of a small volume, speaks for none of them.
        shared = max(min(values), 0) if len(values) > 1 else 0
        return values, shared + _SURE[labels.ndim] * math.sqrt(2 * variance) / labels.size

    def needed(self, before: float, chance: float, doubt: float) -> float:
        """The gain that proves another reading: it must multiply the agreement, and take it beyond chance."""
        return max(max(doubt, 0.7) * chance - before, 1.5 * doubt * before, 0.1 * doubt - min(before, 0))


class _Kappa:
    """Agreement with a mask."""

    AMPLE = 0.95

    def __init__(self, truth: np.ndarray, grid: Shape) -> None:
        self.truth = _probed(truth, grid).astype(int)

    def __call__(
        self, labels: np.ndarray, flips: Sequence[Shape], before: float | None
    ) -> tuple[list[float], float]:
        """As for outlines. A small object may be met by luck."""
        counts = np.bincount(self.truth[self.truth != UNKNOWN], minlength=1)
        chance = 2 / math.sqrt(max(counts.sum() - counts.max(), 1))
        return [kappa(confusion(self.truth, np.flip(labels, flip))) for flip in flips], chance

    def needed(self, before: float, chance: float, doubt: float) -> float:
        """The gain must be large, or halve the disagreement. To be worse than chance proves nothing else."""
        return max(min(0.2 + chance, max((1 - before) / 2, chance)), 0.2 + max(chance, 0.2) - before)


def gains(
    options: FileOptions, image: np.ndarray, truth: np.ndarray | None, scores: np.ndarray | None, place: int
) -> Gains:
    """Of the plain other readings that no key rules out. `place` is the scores' stored axis of classes."""
    found: dict[tuple[str, str, str], Gain] = {}
    if not (grid := _grid(shape := image.shape[:-1])):
        return found
    # Scribbles have outlines of their own.
    if truth is not None and np.mean(_probed(truth, grid) == UNKNOWN) < 0.5:
        found |= _gains("mask", _Outlines(image, grid), _turned(options, "mask_axes", truth, shape), grid)
    if scores is not None:
        measure = _Outlines(image, grid) if truth is None else _Kappa(truth, grid)
        readings = _of_scores(options, scores, place, shape, grid, truth is not None)
        found |= _gains("scores", measure, readings, grid)
    return found


def require_agreement(found: Gains, origin: Mapping[str, object]) -> None:
    """Refuse a sample that another reading suits far better. The mask goes first, as it judges scores."""
    if clear := [(key, gain) for key, gain in found.items() if gain.after - gain.before > gain.needed]:
        key, gain = max(clear, key=lambda pair: (pair[0][0] == "mask", pair[1].after))
        refusal = Disagreement(_message(origin, key, gain.before, gain.after, ""))
        refusal.gains = found
        raise refusal


def require_agreement_of_set(samples: Sequence[tuple[Gains, Mapping[str, object]]]) -> None:
    """Refuse a set whose samples nearly all gain from one reading, though each too little to be sure."""
    clear = []
    for key in dict.fromkeys(key for found, _ in samples for key in found):
        having = [(found[key], origin) for found, origin in samples if key in found]
        before, after, needed = np.array([gain for gain, _ in having]).T
        enough = needed.mean() * max(1.2 / math.sqrt(len(having)), 0.2)
        is_usual = len(having) > 2 and np.sum(after > before) > 0.7 * len(samples)
        if is_usual and (after - before).mean() > enough:
            clear.append((key[0] == "mask", after.mean(), before.mean(), key, having[0][1]))
    if clear:
        _, now, then, key, origin = max(clear, key=lambda reading: reading[:2])
        raise InputError(_message(origin, key, then, now, ", on average over its set"))


def follows_stored(
    image: np.ndarray, truth: np.ndarray | None, part: np.ndarray, orientation: int
) -> bool | None:
    """Whether a mask or scores need the EXIF turn that their image had, or None if nothing shows it."""
    if not (grid := _grid(image.shape[:-1])):
        return None
    shown, turned = _labels(part, grid), _labels(upright(part, orientation), grid)
    # The image is asked first, so that a prediction is the same with and without its mask.
    measures: list[_Outlines | _Kappa] = [_Outlines(image, grid)]
    for measure in measures + ([] if truth is None else [_Kappa(truth, grid)]):
        ([before], needed), ([after], _) = measure(shown, [()], -1), measure(turned, [()], None)
        # The tag has already named the one alternative, so less evidence is enough.
        if abs(after - before) > needed / 3 or np.array_equal(shown, turned):
            return after > before
    return None


class _Reading(NamedTuple):
    part: np.ndarray  # Labels or scores.
    flips: dict[Shape, tuple[str, str]]  # For each way to flip it, what that reading is, and its remedy.
    doubt: float = 1  # The share of the usual evidence that outlines must give for it, unflipped.
    box: Box | None = None


def _gains(role: str, measure: _Outlines | _Kappa, readings: Iterator[_Reading], grid: Shape) -> Gains:
    """The first reading, unflipped, is the one that stands."""
    found: dict[tuple[str, str, str], Gain] = {}
    before = shifted = standing = None
    for part, flips, doubt, box in readings:
        if before is not None and before > measure.AMPLE and doubt == 1:
            continue
        values, chance = measure(labels := _labels(part, grid, box), [*flips], before)
        if before is None or standing is None:
            before, standing = values[0], labels
        for (flip, text), after in zip(flips.items(), values, strict=True):
            gain = Gain(before, after, measure.needed(before, chance, 1 if flip else doubt))
            # Where a scene is nearly symmetric, a flip may undo a network's small offset by luck.
            if after - before > gain.needed and not box:
                shifted = shifted or _best_shifted(measure, standing)
                gain = gain._replace(after=before) if after - shifted < (after - before) / 8 else gain
            found[role, *text] = max(gain, found.get((role, *text), gain))
    return found


def _best_shifted(measure: _Outlines | _Kappa, labels: np.ndarray) -> float:
    """The agreement of labels that may move a little along one axis after another."""
    for axis, side in [*enumerate(labels.shape)] * 2:
        moved = [np.roll(labels, step, axis) for step in range(-(side // 16), side // 16 + 1)]
        values = [measure(each, [()], None)[0][0] for each in moved]
        labels = moved[np.argmax(values)]
    return max(values)


def _turned(options: FileOptions, key: str, part: np.ndarray, shape: Shape) -> Iterator[_Reading]:
    """Every flip of every order of the axes that fits the image."""
    axes, stated = tuple(range(len(shape))), getattr(options, key)
    if stated and stated.replace("c", "") == axes_key(axes):
        yield _Reading(part, {(): ("", "")})
        return
    remedy = f"If so, set model.{key}: {{}}. If not, set model.{key}: {axes_key(axes)}."
    if stated:
        remedy = f"So model.{key}: {stated} does not suit this file. Save all files in the same way."
    flips = [flip for count in range(len(shape) + 1) for flip in itertools.combinations(axes, count)]
    for order in itertools.permutations(axes):
        view = part.transpose(*order, *range(len(shape), part.ndim))
        if view.shape == part.shape or fits(view.shape[: len(shape)], shape):
            how = "mirrored or turned" if order == axes else "with the axes in another order"
            texts = {flip: (how, remedy.format(axes_key(order, flip))) for flip in flips}
            # Libraries for volumes disagree on just this.
            yield _Reading(view, texts, 0.6 if order == (2, 1, 0) else 1)


def _of_scores(
    options: FileOptions, scores: np.ndarray, place: int, shape: Shape, grid: Shape, has_mask: bool
) -> Iterator[_Reading]:
    labels = _favourites(scores)
    yield from _turned(options, "scores_axes", labels, shape)
    plain = "ijk"[: len(shape)]
    for axis, name in enumerate(plain):
        if scores.shape[axis] == scores.shape[-1] and not options.scores_axes:
            stored = f"{plain[:place]}c{plain[place:]}".translate(str.maketrans(f"c{name}", f"{name}c"))
            remedy = f"If so, set model.scores_axes: {stored}. If not, set model.scores_axes: {plain}."
            how = "with the classes and another axis in the other order"
            yield _Reading(_favourites(scores.swapaxes(axis, -1)), {(): (how, remedy)})
    if not options.scores and (has_mask or _least_stands_out(scores)):
        remedy = "If they are costs, set model.scores: costs. If not, say in that key what they are."
        yield _Reading(_probed(scores, grid).argmin(axis=-1), {(): ("with the other sign", remedy)}, 0.15)
    others = {} if options.scores_extent else boxes(scores.shape[:-1], shape)
    for name, box in others.items():
        is_crop, squared = name.startswith("cropped"), is_squared(scores.shape[:-1], shape)
        # A crop that is also scaled down is a square.
        is_likely = not is_crop or squared or shape[0] < 2 * scores.shape[0]
        if is_likely and np.abs(np.subtract(box, others["whole"])).max() >= 1:
            remedy = "put the scores back in their place" if is_crop else f"set model.scores_extent: {name}"
            text = (
                f"as those of an image that was {name}",
                f"If so, {remedy}. If not, set model.scores_extent: whole.",
            )
            # A square map of an oblong image is as likely padded as stretched.
            doubt = 0.6 if squared and not is_crop else 1
            yield _Reading(labels, {(): text}, doubt, box)


def _least_stands_out(scores: np.ndarray) -> bool:
    """In true scores the least likely class may follow the image too, but it is not apart from the others."""
    values = np.sort(some_pixels(scores, 500), axis=1)
    with np.errstate(invalid="ignore"):
        lowest, highest = values[:, 1] - values[:, 0], values[:, -1] - values[:, -2]
    return bool(np.mean(np.isfinite(lowest) & (lowest > highest)) > 0.7)


def _message(
    origin: Mapping[str, object], key: tuple[str, str, str], before: float, after: float, where: str
) -> str:
    role, how, remedy = key
    other = origin["mask"] if role == "scores" and "mask" in origin else origin["image"]
    return (
        f"{origin[role]}: agrees with {other} far better when read {how} ({after:.2f} against {before:.2f}"
        f"{where}). {remedy}"
    )


def _grid(shape: Shape) -> Shape:
    """The number of probes along each axis, or nothing for a sample that is too small to judge."""
    step = max((math.prod(shape) / _PROBES[len(shape)]) ** (1 / len(shape)), 1)
    grid = tuple(min(max(int(side / step), min(side, 4)), 256) for side in shape)
    return grid if min(grid) > 1 and math.prod(grid) >= _FEWEST else ()


def _favourites(scores: np.ndarray) -> np.ndarray:
    """The labels of a small map, with its speckles smoothed away. A large one is left to be probed."""
    if scores[..., 0].size > 4 * _PROBES[scores.ndim - 1] or scores.shape[-2] < 3:
        return scores
    labels = scores.argmax(axis=-1)
    if np.mean((labels[..., 1:-1] != labels[..., :-2]) & (labels[..., :-2] == labels[..., 2:])) < 0.05:
        return labels
    votes = labels == np.unique(labels).reshape(-1, *[1] * labels.ndim)
    return np.unique(labels)[_blurred(votes.astype(np.float32), 1).argmax(axis=0)]


def _labels(part: np.ndarray, grid: Shape, box: Box | None = None) -> np.ndarray:
    """Of a mask or of scores at the probes, and −1 at those that the map does not reach."""
    values = _probed(part, grid, box)
    labels = values.argmax(axis=-1) if values.ndim > len(grid) else values
    for axis, places in enumerate(_places(part.shape, grid, box) if box else ()):
        np.moveaxis(labels, axis, 0)[(places < 0) | (places >= part.shape[axis])] = UNKNOWN
    return labels


def _probed(values: np.ndarray, grid: Shape, box: Box | None = None) -> np.ndarray:
    places = zip(_places(values.shape, grid, box), values.shape, strict=False)
    return values[np.ix_(*(np.clip(along, 0, side - 1) for along, side in places))]


def _places(shape: Shape, grid: Shape, box: Box | None) -> list[np.ndarray]:
    spans = zip(box or [(0, side) for side in shape], grid, strict=False)
    return [np.floor(start + (np.arange(n) + 0.5) * length / n).astype(int) for (start, length), n in spans]


def _edges(values: np.ndarray) -> np.ndarray:
    """[blurs × axes, *grid] of length 1, from [*grid, C]: where it changes more than it does nearby."""
    planes, axes, edges = np.moveaxis(values, -1, 0), range(values.ndim - 1), []
    for blur in _BLURS:
        for across in axes:
            strength = np.square(_blurred(planes, blur, across)).sum(axis=0, keepdims=True) ** 0.25
            edges.append(strength - _blurred(strength, 3 * max(blur, 0.7)))
    stacked = np.concatenate(edges).reshape(len(_BLURS), -1)
    lengths = np.linalg.norm(stacked, axis=1, keepdims=True) * math.sqrt(len(_BLURS))
    # What rounding leaves of an even picture is no outline.
    return (stacked / np.maximum(lengths, 1)).reshape(-1, *values.shape[:-1])


def _contrasts(values: np.ndarray) -> np.ndarray:
    """[C, *grid] from [*grid, C]: how it differs from its surroundings, scaled to give an RV coefficient."""
    planes = np.moveaxis(values, -1, 0)
    rows = (planes - _blurred(planes, 2.5)).reshape(len(planes), -1)
    return (rows / max(math.sqrt(np.linalg.norm(rows @ rows.T)), 1)).reshape(planes.shape)


def _blurred(planes: np.ndarray, width: float, slope: int | None = None) -> np.ndarray:
    """[C, *grid], and differentiated along the axis `slope`. SciPy's filters take long to import."""
    for axis, side in enumerate(planes.shape[1:]):
        matrix = _filter(side, width, axis == slope)
        rows = planes.reshape(math.prod(planes.shape[: axis + 1]), side, -1)
        planes = (rows[..., 0] @ matrix.T if rows.shape[-1] == 1 else matrix @ rows).reshape(planes.shape)
    return planes


@lru_cache(128)
def _filter(side: int, width: float, is_slope: bool) -> np.ndarray:
    matrix = np.exp(-0.5 * np.square(np.subtract.outer(np.arange(side), np.arange(side)) / width))
    matrix = np.where(matrix > 1e-4, matrix, 0)
    matrix /= matrix.sum(axis=1, keepdims=True)
    if is_slope:
        padded = np.pad(matrix, ((1, 1), (0, 0)), "edge")
        matrix = padded[2:] - padded[:-2]
    return matrix.astype(np.float32)
