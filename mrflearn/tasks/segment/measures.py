"""What a network's scores say about themselves: how coarse they really are, and in which units.

Neither is stated. Scores are often resized to the image before they are saved, and logits come at any
temperature. Both are measured on lines that cross the scores' boundaries, so no truth is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mrflearn.tasks.base import spread
from mrflearn.tasks.segment.cells import pooled
from mrflearn.tasks.segment.scene import Scene

# The units of the model. A calibrated network's logits change places by about `JUMP` across a boundary, and
# inside a region its best class leads by `LEAD` or more. No class is further behind than `FAR`.
JUMP, LEAD, FAR = 4.5, 5.5, 9.0
# A class that is nowhere this near the best is nowhere a candidate.
_NEAR = 3.0
_POSITIONS = 8_000
# A mask does not show how far off its outlines are. They may move by this share of its side, or these pixels.
_MASK_SHARE, _MASK_PIXELS = 1 / 28, 16
# Outlines stay where they are if many parts of the mask are thinner than this.
_THICK = 6
# They also stay if they lie on the image's edges: its slope there is this share of the steepest within three
# pixels, and this many times that at two pixels.
_ON_EDGE, _ABOVE_SIDES = 0.55, 1.25


class Regime(NamedTuple):
    """A kind of scores. Each has weights of its own, since each errs in its own way."""

    name: str
    steps: tuple[int, ...]  # Of the filters, in cells.
    is_mask: bool = False
    is_speckled: bool = False  # Whether a pixel's candidates must come from its neighbours too.
    follows_lines: bool = False  # Whether thin structures are continued along their direction.


COARSE = Regime("coarse scores", (1, 2, 4, 8, 16))
FINE = Regime("fine scores", (1, 2, 4), follows_lines=True)
SHARP = Regime("sharp scores", (1, 2, 4))
NOISY = Regime("noisy scores", (1, 2, 4, 8), is_speckled=True)
COARSE_MASK = Regime("coarse mask", (1, 2, 4, 8, 16), is_mask=True)
FINE_MASK = Regime("fine mask", (1, 2, 4), is_mask=True, is_speckled=True)
REGIMES = (COARSE, FINE, SHARP, NOISY, COARSE_MASK, FINE_MASK)
# The least stride of each.
_OF_SCORES, _OF_MASKS = {COARSE: 3, FINE: 1.5, SHARP: 0.8, NOISY: 0}, {COARSE_MASK: 3, FINE_MASK: 0}


@dataclass(frozen=True)
class Measured:
    regime: Regime
    stride: float  # The pixels over which the scores are smooth. Noise brings it below 1.
    logits: np.ndarray  # [*own shape, L]: the scores, or their means over blocks if they have flat runs.
    scale: np.ndarray  # The pixels to one of those, along each axis.
    temperature: float
    best: np.ndarray  # int16: the best class of the scores as they were given, in their shape.
    contenders: np.ndarray  # bool [L]: the classes that come near the best anywhere, or are known somewhere.

    def gaps(self, region: tuple[slice, ...]) -> np.ndarray:
        """float32 [..., L]: how far each class is behind the best, in the model's units."""
        behind = gaps(self.logits[region], self.temperature, LEAD if self.regime.is_mask else FAR)
        behind[..., ~self.contenders] = 2 * FAR
        return behind


def gaps(logits: np.ndarray, temperature: float = 1.0, most: float = np.inf) -> np.ndarray:
    best = np.take_along_axis(logits, logits.argmax(axis=-1)[..., None], -1)  # Quicker than `max`.
    with np.errstate(over="ignore"):  # The least float32 is a common stand-in for −inf.
        behind = np.subtract(best, logits, order="C")
        behind /= np.float32(temperature)
    return np.minimum(behind, np.float32(most), out=behind)


def are_logits(sample: Scene) -> bool:
    """Whether the scores came as logarithms. They are interpolated in the form in which they came."""
    return sample.coding in ("logits", "costs", "log-probabilities")


def thickness(sample: Scene) -> np.ndarray:
    """The spacing along each axis, where the finest is 1."""
    spacing = np.array(sample.spacing or [1.0] * len(sample.shape))
    return spacing / spacing.min()


def measure(sample: Scene) -> Measured:
    logits = sample.scores
    assert logits is not None
    best, scale = logits.argmax(axis=-1).astype(np.int16), np.divide(sample.shape, logits.shape[:-1])
    # Across thick slices, everything looks sharp.
    axes = [axis for axis, own in enumerate(thickness(sample)) if own < 1.5]
    stride = float(np.exp(np.log(scale[axes]).mean()))
    lines = [line for axis in axes if len(line := _lines(logits, best, axis))]
    is_mask, temperature, smoothness, run = sample.hard, 1.0, 1.0, 1.0
    if lines:
        lines, leads = _finite(lines)
        # Scores that are equally sure everywhere are a mask, whatever their values.
        is_mask |= bool(np.ptp(leads) < 1e-3 * leads.max())
        lead, run = float(np.percentile(leads, 75)), _run(lines)
        if is_mask:
            temperature = lead / LEAD or 1.0
            reach = min(_MASK_SHARE * max(sample.shape), _MASK_PIXELS) / stride
            run = min(run, max(reach, 3)) if stride < 3 and run * stride >= _THICK else 1
            if run > 1 and best.shape == sample.shape:
                run = _outline_error(sample.image, best, axes) or run
        else:
            # Probabilities may have been enlarged in place of logits.
            forms = lines, [*map(_shares, lines)]
            smoothness = max(map(_smoothness, forms)) if run < 2 else 1
            temperature = _temperature(lines, smoothness, lead)
    if run >= 2:
        block = np.maximum(np.rint(run / thickness(sample)), 1).astype(int)
        slabs = (logits[i : i + block[0]] for i in range(0, len(logits), block[0]))
        most = LEAD if is_mask else FAR
        logits = -np.concatenate([pooled(gaps(slab, temperature, most), block) for slab in slabs])
        scale, temperature, stride = scale * block, 1.0, stride * round(run)
    stride *= smoothness if stride < 1.5 else max(smoothness, 1)
    regime = next(r for r, least in (_OF_MASKS if is_mask else _OF_SCORES).items() if stride >= least)
    contenders = _contenders(sample, best, logits, temperature)
    return Measured(regime, stride, logits, scale, temperature, best, contenders)


def _outline_error(image: np.ndarray, mask: np.ndarray, axes: Sequence[int]) -> int | None:
    """The pixels by which a mask may be off, if that shows: its blocks' width, or 1 if it is on the edges."""
    slopes, block = [], 0
    for axis in axes:
        classes, colours = np.moveaxis(mask, axis, -1), np.moveaxis(image, axis, -2)
        found = np.argwhere(classes[..., 3:-4] != classes[..., 4:-3])
        *rows, at = found[spread(len(found), _POSITIONS)].T[..., None]
        across = colours[*rows, at + np.arange(8)].astype(np.float32)
        slopes.append(np.linalg.norm(np.diff(across, axis=1), axis=-1))
        block = np.gcd.reduce(at.ravel() + 4, initial=block)
    if len(slope := np.concatenate(slopes)):
        usual = slope.mean(axis=0)
        if usual[3] > max(_ON_EDGE * slope.max(axis=1).mean(), _ABOVE_SIDES * max(usual[1], usual[5])):
            return 1
    return int(block) if 3 <= block <= _MASK_PIXELS else None


def _contenders(sample: Scene, best: np.ndarray, logits: np.ndarray, temperature: float) -> np.ndarray:
    """Of a long list of classes, an image has few. The others would cost time, and could only do harm."""
    found = np.zeros(logits.shape[-1], bool)
    found[best] = True
    if sample.known is not None:
        found[sample.known[sample.known >= 0]] = True
    slabs = np.array_split(logits, min(len(logits), 1 + logits.size // 2**20))
    for slab in slabs if not found.all() else ():
        found |= gaps(slab, temperature).reshape(-1, len(found)).min(axis=0) < _NEAR
    return found


def _lines(logits: np.ndarray, best: np.ndarray, axis: int) -> np.ndarray:
    """The `gaps` on some lines along which the best class changes, [lines, length, L]."""
    logits, best = np.moveaxis(logits, axis, -2), np.moveaxis(best, axis, -1)
    crossing = np.argwhere((best != best[..., :1]).any(axis=-1))
    count = min(len(crossing), max(8, _POSITIONS // best.shape[-1]))
    return gaps(logits[tuple(crossing[spread(len(crossing), count)].T)])


def _finite(lines: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The lines with only the classes that win on them, and the lead of each winner.

    Impossible classes are put a little behind all others. So are those that stand for impossible, such as
    log(0 + 1e-12) or −1e9, which show by the void between them and the rest.
    """
    winners = np.unique(np.concatenate([line.argmin(axis=-1).ravel() for line in lines]))
    kept = [line[..., winners] for line in lines]
    values = np.concatenate([line.ravel() for line in kept])
    values = np.sort(values[(values > 0) & (values < 1e30)])
    values = values[len(values) // 20 :]
    voids = np.flatnonzero(values[1:] > 2 * values[:-1])
    most = np.float32(1.15 * values[voids[0] if len(voids) else -1] if len(values) else LEAD)
    kept = [np.minimum(line, most) for line in kept]
    return kept, np.concatenate([np.partition(line, 1, axis=-1)[..., 1].ravel() for line in kept])


def _shares(line: np.ndarray) -> np.ndarray:
    weights = np.exp(-line)
    return weights / weights.sum(axis=-1, keepdims=True)


def _run(lines: Sequence[np.ndarray]) -> float:
    """The length of the shorter runs of equal scores: a mask's thin parts, or an enlargement's blocks."""
    runs = []
    for line in lines:
        starts = np.ones(line.shape[:2], bool)
        starts[:, 1:] = (line[:, 1:] != line[:, :-1]).any(axis=-1)
        runs.append(np.diff(np.flatnonzero(starts), append=starts.size))
    return float(np.percentile(np.concatenate(runs), 25, method="lower"))


def _smoothness(lines: Sequence[np.ndarray]) -> float:
    """By about what factor the scores were enlarged: the distance over which they go straight.

    At a lag h, second differences are about h / factor times as large as first ones. Rounding spoils the
    shortest lags, so the longest at which the scores are still rather straight is taken.
    """
    centred, factor = [line - line.mean(axis=-1, keepdims=True) for line in lines], 1.0
    for lag in (1, 2, 4, 8, 16, 32):
        bend = slope = 0.0
        for line in (line for line in centred if line.shape[1] >= (8 * lag if lag > 1 else 3)):
            before, here, after = line[:, : -2 * lag], line[:, lag:-lag], line[:, 2 * lag :]
            bend += float(np.abs(before + after - 2 * here).sum())
            slope += float(np.abs(after - before).sum())
        if slope and (lag == 1 or bend < 0.65 * slope):
            factor = lag / max(bend / slope, 0.25 if lag > 1 else 0.1)
    return factor


def _temperature(lines: Sequence[np.ndarray], smoothness: float, lead: float) -> float:
    """That which gives boundaries the usual `JUMP`, as far as regions then have a usual lead inside."""
    jumps = []
    for line in lines:
        winners = line.argmin(axis=-1)
        row, at = np.nonzero(winners[:, 1:] != winners[:, :-1])
        jumps.append(line[row, at, winners[row, at + 1]] + line[row, at + 1, winners[row, at]])
    jump = float(np.concatenate(jumps).mean()) * max(smoothness, 1)
    return (float(np.clip(jump / JUMP, lead / LEAD / 2, lead / LEAD)) if lead else jump / JUMP) or 1.0
