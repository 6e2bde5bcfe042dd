"""What a model remembers of how its training files were coded, and whether a later sample is like them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrflearn.io.images import ambiguous_range
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Statistics
from mrflearn.tasks.classes import summed
from mrflearn.tasks.segment.agreement import require_agreement_of_set
from mrflearn.tasks.segment.coding import CERTAINTY, some_pixels
from mrflearn.tasks.segment.file_options import WHITE, FileOptions
from mrflearn.tasks.segment.likeness import confusion, kappa, probe_grid, probed_labels
from mrflearn.tasks.segment.masks import classes_example, palette_error
from mrflearn.tasks.segment.scene import Scene

# Logits may be this many times wider, or narrower, than those of any training sample.
_OTHER_SCALE = 2.0
# Outside the largest class, to judge a set by.
_ENOUGH_PIXELS = 200


@dataclass(frozen=True, kw_only=True)
class Codings(Statistics):
    """Weights that are to take any files leave all of these unset."""

    coding: str | None = None  # Of the scores.
    spread: np.ndarray | None = None  # The least and the largest `_spread` of logits.
    palette: np.ndarray | None = None  # [L, 3]: each class's colour in palette masks, or −1.
    has_ignored: bool = False  # Whether 255 and −1 meant unknown.


def codings_of(samples: Sequence[Scene]) -> dict[str, Any]:
    """The fields of `Codings`, for a training set."""

    def facts(i: int) -> tuple[Any, ...]:
        s = samples[i]
        is_ignored = not s.claimed and s.truth is not None and bool(np.any(s.truth == UNKNOWN))
        return s.coding, _spread(s), s.colours, is_ignored, (s.gains, s.origin), _confusion(s)

    rows = threads.each(facts, range(len(samples)))
    codings, spreads, palettes, ignored, gains, matrices = zip(*rows, strict=True)
    require_agreement_of_set(gains)
    if any(codings):
        _require_same_classes(matrices, samples[next(i for i, c in enumerate(codings) if c)])
    colours = {label: colour for palette in palettes for label, colour in palette.items()}
    palette = [colours.get(label, [-1] * 3) for label in range(max(colours, default=-1) + 1)]
    widths = [spread for spread in spreads if spread]
    return {
        "coding": Counter(codings).most_common(1)[0][0],
        "spread": np.array([min(widths), max(widths)]) if widths else None,
        "palette": np.array(palette) if palette else None,
        "has_ignored": any(ignored),
    }


def _confusion(sample: Scene) -> np.ndarray:
    """Of the true and the favoured class at some pixels."""
    if sample.scores is None or sample.truth is None:
        return np.zeros((1, 1), int)
    grid = probe_grid(sample.shape) or sample.shape
    return confusion(probed_labels(sample.truth, grid), probed_labels(sample.scores, grid))


def _require_same_classes(matrices: Sequence[np.ndarray], first: Scene) -> None:
    """Refuse a set whose masks number the classes otherwise than its scores. One sample may just be hard."""
    matrix = summed(matrices)
    if matrix.sum() - matrix.sum(axis=1).max() < _ENOUGH_PIXELS:
        return
    if np.count_nonzero(matrix.sum(axis=0)) == 1 and "scores" not in first.stated:
        raise InputError(
            f"{first.origin['scores']}: these and all other training scores, read as {first.coding}, favour "
            "the same class everywhere. Check how they were saved: in a picture, a probability of 1 is "
            "white. If they are right, say in model.scores what they are."
        )
    if "stored" in first.stated:
        return
    from scipy.optimize import linear_sum_assignment

    _, stored = linear_sum_assignment(matrix.T, maximize=True)
    before, after = kappa(matrix), kappa(matrix[stored])
    moved = (stored != np.arange(len(stored))) & (2 * matrix[stored].diagonal() > matrix.sum(axis=0))
    # A weak network may take a coat for a jacket in every sample, and a skirt for a dress in a few.
    samples = np.bincount(
        np.concatenate([np.flatnonzero(own.any(axis=1)) for own in matrices]), minlength=len(matrix)
    )
    are_most = moved.sum() > max(0.75 * np.count_nonzero(samples), 1)
    is_proven = are_most or np.sum(moved & (samples[stored] > 2)) > 1
    if after > max(before + 0.3, 0.4) and is_proven:
        raise InputError(
            f"{first.origin['mask']}: this and the other masks agree with their scores far better when the "
            f"classes are numbered otherwise ({after:.2f} against {before:.2f}): the scores seem to be for "
            f"the values {stored.tolist()}. List the classes in the order of the scores in model.classes, "
            f"as in {classes_example(stored.tolist())}. If −1 is a class, add 1 to the masks. If the "
            "masks are right, list them so in their own order."
        )


def require_alike(sample: Scene, trained: Codings) -> None:
    """Refuse a sample that is coded otherwise than the training set, unless a key has said how."""
    palette = [] if trained.palette is None else trained.palette.tolist()
    for label, colour in sample.colours.items():
        theirs = palette[label] if label < len(palette) else [-1] * 3
        if colour != theirs and (colour in palette or theirs[0] >= 0):
            cause = f"the value {label} has the colour {colour} here, but not there"
            raise palette_error(sample.origin["mask"], "the training masks", cause, palette)
    if sample.scores is None or trained.coding is None:
        return
    # All other codings convert into each other, but a mask has lost what a model of soft scores relies on.
    codings = {sample.coding, trained.coding}
    are_alike = len(codings) == 1 or "labels" not in codings or (trained.coding in CERTAINTY and sample.hard)
    if not are_alike and "scores" not in sample.stated:
        key = sample.coding if sample.coding in ("logits", "costs", "labels") else "probabilities"
        raise InputError(
            f"{sample.origin['scores']}: holds {sample.coding}, but the training scores are "
            f"{trained.coding}. Save all scores in the same way, or set model.scores: {key}."
        )
    if trained.spread is not None and "scores_scale" not in sample.stated and (spread := _spread(sample)):
        least, most = trained.spread
        if not least / _OTHER_SCALE <= spread <= most * _OTHER_SCALE:
            ratio = spread / np.sqrt(least * most)
            raise InputError(
                f"{sample.origin['scores']}: these logits are about {ratio:.2g} times as far apart as those "
                f"that the model was trained on. Set model.scores_scale: {1 / ratio:.2g} to bring them to "
                "that scale, or model.scores_scale: 1 if they do come from the same network."
            )


def _spread(sample: Scene) -> float:
    """How far the best logit is above the middle one where the network is sure, or 0 for other codings."""
    if sample.scores is None or sample.coding not in ("logits", "costs"):
        return 0.0
    pixels = np.sort(some_pixels(sample.scores), axis=1)
    gaps = pixels[:, -1] - pixels[:, (pixels.shape[1] - 1) // 2]
    gaps = gaps[gaps < 1e4]  # Larger ones stand for −inf.
    return float(np.percentile(gaps, 90)) if len(gaps) else 0.0


def truth_of(options: FileOptions, sample: Scene, trained: Codings | None) -> np.ndarray:
    """What meant unknown in training is no class, even in a set whose masks have only two values."""
    assert sample.truth is not None
    if trained and trained.has_ignored:
        if sample.claimed == WHITE and WHITE in options.ignored:
            return np.where(sample.truth == 1, UNKNOWN, sample.truth)
        if sample.claimed == UNKNOWN:
            return np.where(sample.truth == 0, UNKNOWN, sample.truth)
    return sample.truth


def check_image(sample: Scene, dimensions: int, channels: int, is_colour: bool) -> None:
    source, found = sample.origin["image"], sample.image.shape[-1]
    if len(sample.shape) != dimensions:
        raise InputError(
            f"{source}: has {len(sample.shape)} dimensions, but the training images have {dimensions}. Keep "
            "images and volumes apart, and set model.dimensions if an array's last axis was mistaken."
        )
    if is_colour and dimensions == 3:
        raise InputError(
            f"{source}: is a volume, which model.intensity: colour cannot take. Leave that key out."
        )
    if found not in ((1, 3) if is_colour else (channels,)):
        raise InputError(
            f"{source}: has {found} channels, but the model is for "
            f"{'grey or RGB pictures' if is_colour else channels}. Give every image the same channels."
            + " Alpha that is mostly neither clear nor opaque counts as one."
            * (found in (2, 4))
        )
    if is_colour and sample.white is None:
        raise InputError(
            f"{source}: {ambiguous_range(sample.image)} Or train with model.intensity: relative."
        )
