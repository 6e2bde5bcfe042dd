"""Whether the parts of a sample agree, or would agree far better if one of them were read in another way.

Each part is looked at on a small grid of probes. The judges in likeness.py are asked in turn, until one is
sure. A weak network agrees badly in every reading, so only a gain counts.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.io.raster import upright
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.segment.coding import some_pixels
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.layout import Box, Shape, axes_key, boxes, fits, is_squared
from mrflearn.tasks.segment.likeness import (
    ByDetail,
    ByMask,
    ByOutlines,
    Judge,
    despeckled,
    probe_grid,
    probed,
    probed_labels,
)


class Gain(NamedTuple):
    """What another reading does for a sample."""

    before: float
    after: float
    needed: float  # The gain that chance does not give one sample.

    @property
    def is_clear(self) -> bool:
        return self.after - self.before > self.needed


class Question(NamedTuple):
    role: str  # The part that would be read otherwise.
    judge: type[Judge]
    how: str
    remedy: str


Gains = Mapping[Question, Gain]


class Disagreement(InputError):
    """The refusal of one sample, whose gains still count towards its set's."""

    gains: Gains


def gains(
    options: FileOptions, image: np.ndarray, truth: np.ndarray | None, scores: np.ndarray | None, place: int
) -> Gains:
    """Of the plain other readings that no key rules out. `place` is the scores' stored axis of classes."""
    found: dict[Question, Gain] = {}
    if not (grid := probe_grid(shape := image.shape[:-1])):
        return found

    def ask(role: str, judge: Judge, readings: Iterable[_Reading]) -> bool:
        """Whether that settles it, one way or the other."""
        found.update(own := _gains(role, judge, readings))
        return any(gain.before > judge.plain or gain.is_clear for gain in own.values())

    # Scribbles have outlines of their own.
    if truth is not None and np.mean(probed(truth, grid) == UNKNOWN) < 0.5:
        masks = [*_turned(options, "mask_axes", truth, shape)]
        if not (ByDetail.suits(shape, shape) and ask("mask", ByDetail(image, shape), masks)):
            ask("mask", ByOutlines(image), masks)
    if scores is None:
        return found
    negated = []
    if not options.scores and (truth is not None or _least_stands_out(scores)):
        remedy = "If they are costs, set model.scores: costs. If not, say in that key what they are."
        negated = [
            _Reading(probed(scores, grid).argmin(axis=-1), {(): ("with the other sign", remedy)}, 0.15)
        ]
    labels = itertools.chain(_of_scores(options, scores, place, shape, despeckled), negated)
    is_settled = truth is not None and ask("scores", ByMask(truth), labels)
    if not is_settled and ByDetail.suits(shape, cells := scores.shape[:-1]):
        is_settled = ask(
            "scores", ByDetail(image, cells), _of_scores(options, scores, place, shape, np.asarray)
        )
    if truth is None and (negated or not is_settled):  # Details agree with either sign.
        ask("scores", ByOutlines(image), labels)
    return found


def require_agreement(found: Gains, origin: Mapping[str, object]) -> None:
    """Refuse a sample that another reading suits far better. The mask goes first, as it judges scores."""
    if clear := [question for question, gain in found.items() if gain.is_clear]:
        question = max(clear, key=lambda question: (question.role == "mask", found[question].after))
        refusal = Disagreement(_message(origin, question, found[question], ""))
        refusal.gains = found
        raise refusal


def require_agreement_of_set(samples: Sequence[tuple[Gains, Mapping[str, object]]]) -> None:
    """Refuse a set whose samples nearly all gain from one reading, though each too little to be sure."""
    clear = []
    for question in dict.fromkeys(question for found, _ in samples for question in found):
        having = [(found[question], origin) for found, origin in samples if question in found]
        before, after, needed = np.array([gain for gain, _ in having]).T
        mean = Gain(before.mean(), after.mean(), needed.mean() * max(1.2 / math.sqrt(len(having)), 0.2))
        if len(having) > 2 and np.sum(after > before) > 0.7 * len(samples) and mean.is_clear:
            clear.append((having[0][1], question, mean))
    if clear:
        origin, question, mean = max(clear, key=lambda each: (each[1].role == "mask", each[2].after))
        raise InputError(_message(origin, question, mean, ", on average over its set"))


def follows_stored(
    image: np.ndarray, truth: np.ndarray | None, part: np.ndarray, orientation: int
) -> bool | None:
    """Whether a mask or scores need the EXIF turn that their image had, or None if nothing shows it."""
    if not (grid := probe_grid(image.shape[:-1])):
        return None
    views = part, upright(part, orientation)
    if np.array_equal(probed_labels(views[0], grid), probed_labels(views[1], grid)):
        return False
    # The image is asked first, so that a prediction is the same with and without its mask.
    judges: list[Judge] = [ByOutlines(image)] if truth is None else [ByOutlines(image), ByMask(truth)]
    if ByDetail.suits(image.shape[:-1], part.shape[:2]):
        judges.insert(0, ByDetail(image, part.shape[:2]))
    for judge in judges:
        before, after = (measure(planes) for planes, measure in map(judge.of, views))
        if abs(after - before) > judge.clear:
            return after > before
    return None


class _Reading(NamedTuple):
    part: np.ndarray  # Labels or scores.
    flips: dict[Shape, tuple[str, str]]  # For each way to flip it, what that reading is, and its remedy.
    doubt: float = 1  # The share of the usual evidence that the image must give for it, unflipped.
    box: Box | None = None


def _gains(role: str, judge: Judge, readings: Iterable[_Reading]) -> Gains:
    """The first reading, unflipped, is the one that stands."""
    found: dict[Question, Gain] = {}
    before = shifted = standing = None
    for part, flips, doubt, box in readings:
        if before is not None and before > judge.ample and doubt == 1:
            continue
        planes, measure = judge.of(part, box)
        for flip, text in flips.items():
            after = measure(np.flip(planes, tuple(axis + 1 for axis in flip)))
            if before is None or standing is None:
                before, standing = after, (planes, measure)
            gain = Gain(before, after, judge.needed(before, 1 if flip else doubt))
            # Another reading may undo a network's small offset by luck, as a flip does in a symmetric scene.
            if gain.is_clear:
                shifted = shifted or _best_shifted(*standing)
                gain = gain._replace(after=before) if after - shifted < (after - before) / 8 else gain
            question = Question(role, type(judge), *text)
            found[question] = max(gain, found.get(question, gain))
    return found


def _best_shifted(planes: np.ndarray, measure: Callable[[np.ndarray], float]) -> float:
    """The agreement of planes that may move a little along one axis after another."""
    for axis, side in [*enumerate(planes.shape[1:], 1)] * 2:
        moved = [np.roll(planes, step, axis) for step in range(-(side // 16), side // 16 + 1)]
        planes = max(moved, key=measure)
    return measure(planes)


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
            yield _Reading(view, texts, 0.8 if order == (2, 1, 0) else 1)


def _of_scores(
    options: FileOptions,
    scores: np.ndarray,
    place: int,
    shape: Shape,
    prepared: Callable[[np.ndarray], np.ndarray],
) -> Iterator[_Reading]:
    part = prepared(scores)
    yield from _turned(options, "scores_axes", part, shape)
    plain = "ijk"[: len(shape)]
    for axis, name in enumerate(plain):
        if scores.shape[axis] == scores.shape[-1] and not options.scores_axes:
            stored = f"{plain[:place]}c{plain[place:]}".translate(str.maketrans(f"c{name}", f"{name}c"))
            remedy = f"If so, set model.scores_axes: {stored}. If not, set model.scores_axes: {plain}."
            how = "with the classes and another axis in the other order"
            yield _Reading(prepared(scores.swapaxes(axis, -1)), {(): (how, remedy)})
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
            doubt = 0.8 if squared and not is_crop else 1
            yield _Reading(part, {(): text}, doubt, box)


def _least_stands_out(scores: np.ndarray) -> bool:
    """In true scores the least likely class may follow the image too, but it is not apart from the others."""
    values = np.sort(some_pixels(scores, 500), axis=1)
    with np.errstate(invalid="ignore"):
        lowest, highest = values[:, 1] - values[:, 0], values[:, -1] - values[:, -2]
    return bool(np.mean(np.isfinite(lowest) & (lowest > highest)) > 0.7)


def _message(origin: Mapping[str, object], question: Question, gain: Gain, where: str) -> str:
    other = origin["mask" if question.judge is ByMask else "image"]
    return (
        f"{origin[question.role]}: agrees with {other} far better when read {question.how} "
        f"({gain.after:.2f} against {gain.before:.2f}{where}). {question.remedy}"
    )
