"""What the numbers of a score map mean, and the same map as log-probabilities."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import spread
from mrflearn.tasks.segment.file_options import MAX_INFERRED_LABELS

# The codings of probabilities, and what certainty is in each.
CERTAINTY = {"probabilities": 1, "percent": 100, "levels": 255}
# How far cubic and Lanczos resizing take a probability past its range.
_OVERSHOOT = 0.3
# What such a probability below 0 stands for: unlike an exact 0, it does not rule its class out.
_TINY = 1e-12
_PIXELS, _FILES = 4001, 12


def some_pixels(scores: np.ndarray, most: int = _PIXELS) -> np.ndarray:
    """float64 [N, L]: enough pixels of [..., L] to judge it by."""
    shape = scores.shape[:-1]
    count = int(np.prod(shape))
    chosen = np.arange(count) if count <= most else np.random.default_rng(0).integers(count, size=most)
    return scores[np.unravel_index(chosen, shape)].astype(float)


def distinct_values(values: np.ndarray) -> np.ndarray:
    """Sorted. Masks come in long runs, so this is much quicker than to sort every voxel."""
    flat = values.ravel()
    return np.unique(flat[np.append(True, flat[1:] != flat[:-1])])


def plausible_codings(scores: np.ndarray) -> list[str]:
    """The codings that a map [..., L] may be in, the likeliest first."""
    if scores.shape[-1] == 1:
        return _of_one_channel(scores)
    pixels = some_pixels(scores)
    if not np.isfinite(pixels).all() and not pixels.min() >= 0:
        return ["logits"]
    low, high = float(pixels.min()), float(pixels.max())
    if low >= 0 and np.median(abs(np.exp(-pixels).sum(axis=1) - 1)) < 0.01:
        return ["costs"]
    if high == np.inf:
        return ["logits"]
    totals: np.ndarray = pixels.sum(axis=1)
    least, total, most = np.percentile(totals, [2, 50, 98]).tolist()
    if total > 0 and most - least < 0.05 * total and -_OVERSHOOT * total <= low < high:
        return ["probabilities"]
    top = 255 if high > 2 else 1
    if (low >= 0 and high <= 1) or (low / top >= -_OVERSHOOT and 0.9 < high / top <= 1 + _OVERSHOOT):
        chance = max(0.05, 2 / len(totals) ** 0.5)
        lacks_background = high > 0.75 * top and np.mean(totals < 0.25 * top) > chance
        return ["regions"] * bool(lacks_background) + ["probabilities", "logits"]
    return ["logits"]


def _of_one_channel(scores: np.ndarray) -> list[str]:
    low, high = float(scores.min()), float(scores.max())
    codings = ["labels"] * (low >= -1 and _are_labels(scores))
    if scores.dtype in (np.uint8, np.uint16):
        return ["levels", *codings] if codings and _is_gradual(scores) else [*codings, "levels"]
    ranges = [
        name for name, top in CERTAINTY.items() if -_OVERSHOOT * top <= low and high <= (1 + _OVERSHOOT) * top
    ]
    # A range that the map fills is likelier than logits, and one that it barely enters less so.
    likely = [name for name in ranges if name == "probabilities" or high > 0.6 * CERTAINTY[name]]
    # Logarithms of probabilities end at 0, which logits have no reason to do.
    logarithms = ["log-probabilities"] * (high <= 0) + ["costs"] * (low >= 0)
    ends_at_0 = -0.05 < high <= 0 or 0 <= low < 0.2
    return list(dict.fromkeys([*codings, *likely, *logarithms * ends_at_0, "logits", *ranges, *logarithms]))


def _are_labels(scores: np.ndarray) -> bool:
    """Labels are whole numbers, which are small or else lie in flat regions."""
    pixels = some_pixels(scores)
    if not np.isfinite(pixels).all() or (pixels != np.rint(pixels)).any():
        return False
    values = distinct_values(scores)
    if (values != np.rint(values.astype(float))).any() or len(values) > 150 or values.tolist() == [-1, 1]:
        return False
    if ((values < MAX_INFERRED_LABELS) | (values == 255)).all() or values.tolist() == [0, 65535]:
        return True
    flat = np.searchsorted(values, scores.ravel())
    repeats = np.bincount(flat[1:][flat[1:] == flat[:-1]], minlength=len(values))
    return bool(np.median(repeats / np.bincount(flat)) > 0.5)


def _is_gradual(scores: np.ndarray) -> bool:
    """Whether neighbours have near values, as faint probabilities do and the numbers of classes do not."""
    flat = scores.ravel()
    changes = np.flatnonzero(flat[1:] != flat[:-1])
    values = np.unique(flat[changes])
    steps = np.abs(flat[changes + 1].astype(int) - flat[changes])
    return len(values) >= 10 and bool(steps.mean() < 0.3 * np.median(values))


@dataclass(frozen=True)
class ScoreSet:
    """The score maps of a set, which are only looked at if one of them leaves a doubt."""

    items: Sequence[Any]
    read: Callable[[Any], np.ndarray]

    @cached_property
    def _looks(self) -> list[tuple[str, bool]]:
        """Of some maps that are not even: the likeliest coding, and whether it has more than two values."""
        looks = []
        for i in spread(len(self.items), _FILES):
            with suppress(InputError):  # A bad file is reported when its turn comes.
                scores = self.read(self.items[i])
                if scores.min() < scores.max():
                    is_grey = bool(np.any((scores > scores.min()) & (scores < scores.max())))
                    looks.append((plausible_codings(scores)[0], is_grey))
        return looks

    @property
    def coding(self) -> str | None:
        votes: Counter[str] = Counter()
        for coding, _ in self._looks:
            # Where nothing was found, a picture of probabilities looks like labels too.
            votes[coding] += 1 if coding == "labels" else 4
        return max(votes, key=votes.__getitem__, default=None)

    @property
    def has_many_values(self) -> bool:
        return any(is_grey for _, is_grey in self._looks)


def without_white(mask: np.ndarray, count: int | None, peers: ScoreSet | None, source: object) -> np.ndarray:
    """A hard mask with 1 for white, if white is its set's object. Otherwise 255 is left to mean unknown."""
    values = distinct_values(mask)
    if values[-1] < 255:
        return mask
    if len(values) > 2 and values[1] > 16 and np.ptp(np.diff(values.astype(int))) <= 1:
        raise InputError(
            f"{source}: holds only the grey levels {values.tolist()}. If they are classes, list them as "
            "`stored` in model.classes. If not, set model.scores: probabilities."
        )
    is_binary = count in (None, 2) and set(values.tolist()) in ({255}, {0, 255}, {0, 65535})
    return np.minimum(mask, 1) if is_binary and not (peers and peers.has_many_values) else mask


def choose_coding(
    scores: np.ndarray, stated: str | None, trained: str | None, peers: ScoreSet | None, source: object
) -> str:
    """The `stated` coding, or else that of the `trained` model or of the set if the map allows it."""
    codings = plausible_codings(scores)
    if stated == "probabilities":
        codings = [name for name in codings if name in CERTAINTY] or [stated] * bool(scores.min() >= 0)
        if not codings:
            raise InputError(
                f"{source}: holds {scores.min():g}, which is no probability. Correct model.scores."
            )
    elif stated:
        return stated
    # Any numbers could be logits, so training on those does not overrule a map that plainly is not.
    is_plain = codings[0] in ("labels", "probabilities") and scores.min() < scores.max()
    if trained in codings and not (trained == "logits" and is_plain):
        return trained
    coding = peers.coding if len(codings) > 1 and peers and peers.coding in codings else codings[0]
    if coding == "regions":
        raise InputError(
            f"{source}: in much of the image every class has a score near 0, so these seem to be sigmoids "
            "with none for the background. Set model.scores: regions to add it as the first class, or "
            "model.scores: probabilities if no class is missing."
        )
    if coding == "costs" and scores.shape[-1] == 1:
        raise InputError(
            f"{source}: runs from {scores.min():.3g} to {scores.max():.3g}, so as logits it would favour one "
            "class everywhere. If it is −log p, set model.scores: costs. If it is a probability on another "
            "scale, save it in 0..1. Otherwise set model.scores: logits."
        )
    return coding


def log_probabilities(scores: np.ndarray, coding: str, source: object) -> np.ndarray:
    """float32 [..., L ≥ 2] in C order, up to a constant for each pixel. Such logits are not copied."""
    with np.errstate(all="ignore"):
        if coding == "costs" and scores.shape[-1] == 1:
            own = next(name for name in plausible_codings(scores) if name != "labels")
            if own not in CERTAINTY and scores.min() >= 0:
                logs = _with_background(np.negative(scores, dtype=np.float32), "log-probabilities")
            else:  # Then it is the first class's score.
                logs = np.ascontiguousarray(_with_background(scores, own)[..., ::-1])
        elif coding == "regions" or scores.shape[-1] == 1:
            logs = _with_background(scores, coding)
        elif coding in CERTAINTY:
            logs = _log(scores.astype(np.float32, order="C"))
        elif coding == "costs":
            logs = np.negative(scores, dtype=np.float32, order="C")
        else:
            logs = np.ascontiguousarray(scores, np.float32)
    if np.isfinite([logs.min(), logs.max()]).all():
        return logs
    best = logs.max(axis=-1)
    if coding in CERTAINTY:  # A pixel of zeros says nothing.
        logs[best == -np.inf], best[best == -np.inf] = 0, 0
    if (bad := np.isnan(best) | (best == -np.inf)).any():
        place = tuple(np.argwhere(bad)[0].tolist())
        fault = "hold NaN" if np.isnan(best[place]) else "rule out every class"
        raise InputError(
            f"{source}: the scores at {place} {fault}. Replace NaN, and give each pixel a possible class."
        )
    if (certain := best == np.inf).any():
        logs = logs.copy() if np.may_share_memory(logs, scores) else logs
        logs[certain] = np.where(logs[certain] == np.inf, 0, -np.inf)
    return logs


def one_hot(labels: np.ndarray, count: int) -> np.ndarray:
    """float32 [..., count]: the log-probabilities of a hard mask, which says nothing where it is −1."""
    rows = np.full((count + 1, count), -np.inf, np.float32)
    rows[range(count), range(count)] = rows[-1] = 0
    return rows[labels]


def is_hard(logs: np.ndarray) -> bool:
    """Whether each pixel allows only one class."""
    if (np.isfinite(some_pixels(logs)).sum(axis=1) > 1).any():
        return False
    return sum(np.count_nonzero(np.isfinite(part)) for part in logs) == logs[..., 0].size


def _log(probabilities: np.ndarray) -> np.ndarray:
    """In place."""
    if probabilities.min() < 0:
        for part in probabilities:
            part[part < 0] = _TINY
    return np.log(probabilities, out=probabilities)


def _with_background(scores: np.ndarray, coding: str) -> np.ndarray:
    """From a sigmoid for each further class, which wins where it says yes and no later one does."""
    values = scores.astype(np.float32, order="C")
    if coding == "regions":
        fits = values.min() >= -_OVERSHOOT and values.max() <= 1 + _OVERSHOOT
        coding = "probabilities" if fits else "levels" if values.min() >= 0 else "logits"
    if coding == "logits":
        if values.shape[-1] == 1:
            return np.concatenate([np.zeros_like(values), values], axis=-1)
        yes, no = -np.logaddexp(0, -values), -np.logaddexp(0, values)
    else:
        top = 65535 if (coding, scores.dtype) == ("levels", np.uint16) else CERTAINTY.get(coding)
        values = values / np.float32(top) if top else np.exp(values)
        no, yes = _log(1 - values), _log(values)
    logs = np.zeros((*values.shape[:-1], values.shape[-1] + 1), np.float32)
    logs[..., 1:] = yes
    for k in range(values.shape[-1]):
        logs[..., : k + 1] += no[..., k, None]
    return logs
