"""The grid energy's sources of evidence. Each gives every cell a cost for each class.

How far to trust each is learned with the other weights.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.simd import aligned, padded
from mrflearn.tasks.calibration import fit_temperature
from mrflearn.tasks.segment.cells import resized
from mrflearn.tasks.segment.guide import Guide
from mrflearn.tasks.segment.scene import Scene

# A classifier that says 0 is still sometimes wrong.
MIN_PROBABILITY = 1e-4
MAX_COST = float(-np.log(MIN_PROBABILITY))
# What is added to a filtered probability before its logarithm is taken.
FLOOR = 0.01
# Costs are divided by this, to be about as large as probabilities.
UNIT = 3
BINS = 20
# Histograms are blurred by this many bins, and each bin starts with this many cells in the overall shares.
BIN_BLUR = 1.0
PRIOR_CELLS = 1.0
# Colours closer than this, in CIELAB units, count as alike.
COLOUR_STEP = 5.0


@dataclass(frozen=True)
class View:
    """A sample on the grid of cells, with what several sources need."""

    sample: Scene
    guide: Guide
    score_temperature: float  # The temperature of the scores.

    @cached_property
    def costs(self) -> np.ndarray:
        """float32 [N, L]: −log of each label's probability over the best one's."""
        scores, cells = as_stored(self.sample), self.guide.shape
        is_finer = scores[..., 0].size > np.prod(cells)
        costs = gaps(self.sample, scores if is_finer else resized(scores, cells)) / np.float32(
            self.score_temperature
        )
        return resized(np.minimum(costs, MAX_COST, out=costs), cells).reshape(-1, costs.shape[-1])

    @cached_property
    def shares(self) -> np.ndarray:
        """The probabilities, as the filters take them: [N, padded L]."""
        weights = np.exp(-self.costs)
        shares = aligned(len(weights), padded(weights.shape[1]))
        shares[:, : weights.shape[1]] = weights / np.einsum("nl->n", weights)[:, None]
        return shares


class Source(NamedTuple):
    name: str
    costs: Callable[[View], np.ndarray]  # float32 [N, L, or more]


# From a network's scores.


def plain_scores(scale: float) -> list[Source]:
    """Divided by their mean, so that μ means the same for any classifier."""

    def costs(view: View) -> np.ndarray:
        own = plain_costs(view.sample) / np.float32(scale)
        return resized(own, view.guide.shape).reshape(-1, own.shape[-1])

    return [Source("scores", costs)]


def filtered_scores(widths: Sequence[float]) -> list[Source]:
    def smoothed(width: float, edge_aware: bool, view: View) -> np.ndarray:
        return np.log(view.guide.smoothed(view.shares, width, edge_aware) + FLOOR) * (-1 / UNIT)

    return [
        Source("scores", lambda view: view.costs / UNIT),
        Source("probability", lambda view: 1 - view.shares),
        *(
            Source(f"{how}, {width:g}", partial(smoothed, width, how == "edge-aware"))
            for width in widths
            for how in ("edge-aware", "blurred")
        ),
    ]


def as_stored(sample: Scene) -> np.ndarray:
    """Probabilities or finite logits. They are interpolated in the form in which they came."""
    assert sample.scores is not None
    if not _are_logits(sample):
        return np.exp(sample.scores)
    best = sample.scores.max(axis=-1, keepdims=True)
    widest = np.max(best - sample.scores, where=np.isfinite(sample.scores), initial=30)
    return np.maximum(sample.scores, best - widest)


def _are_logits(sample: Scene) -> bool:
    return sample.coding in ("logits", "costs", "log-probabilities")


def gaps(sample: Scene, scores: np.ndarray, least: float = MIN_PROBABILITY**3) -> np.ndarray:
    """How far each label's logit is below the best. No probability is below `least` times the best."""
    best = np.take_along_axis(scores, scores.argmax(axis=-1)[..., None], -1)  # Quicker than `max`.
    if _are_logits(sample):
        return best - scores
    return -np.log(np.maximum(scores / np.where(best > 0, best, 1), least))


def plain_costs(sample: Scene, least: float = MIN_PROBABILITY) -> np.ndarray:
    """The `gaps` of each pixel."""
    return gaps(sample, resized(as_stored(sample), sample.shape), least)


def fit_score_temperature(costs: np.ndarray, truth: np.ndarray) -> float:
    """The temperature under which `gaps` [N, L] give the probabilities of the `truth` [N].

    Pixels whose truth costs more than `MAX_COST` are left out, or saturated scores would decide the matter.
    """
    runners_up = np.sort(costs, axis=1)[:, 1]
    score_temperature = float(np.median(runners_up[runners_up > 0])) / UNIT if runners_up.any() else 1.0
    for _ in range(3):
        believed = costs[np.arange(len(truth)), truth] < score_temperature * MAX_COST
        score_temperature = fit_temperature(
            np.minimum(costs[believed], score_temperature * MAX_COST), truth[believed]
        )
    return score_temperature


# From the image alone. A cue describes a cell by a few numbers, and a histogram of the training set turns
# them into costs.


def cues(channels: int, histograms: Mapping[str, np.ndarray]) -> list[Source]:
    def costs(name: str, cue: Callable[[np.ndarray], np.ndarray], view: View) -> np.ndarray:
        from scipy.ndimage import map_coordinates

        values, tables = cue(view.guide.values), np.moveaxis(histograms[f"{name} costs"], -1, 0)
        bins = _in_bins(values.reshape(-1, values.shape[-1]), histograms[f"{name} range"]).T
        return np.column_stack([map_coordinates(table, bins, order=1) for table in tables])

    return [Source(name, partial(costs, name, cue)) for name, cue in _cues_for(channels).items()]


def fit_cues(
    pairs: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]], channels: int, labels: int
) -> dict[str, np.ndarray]:
    """For each cue its `range` [2, D] and its `costs` [BINS, ..., BINS, L].

    `pairs` gives guides and their truth. It is called twice, so that no image need be kept.
    """
    from scipy.ndimage import gaussian_filter

    found, spans, counts = _cues_for(channels), dict[str, np.ndarray](), dict[str, np.ndarray]()
    for image, truth in pairs():
        for name, cue in found.items():
            values = np.vstack([cue(image).reshape(truth.size, -1), *spans.get(name, ())])
            spans[name] = np.stack([values.min(axis=0), values.max(axis=0)])
    for image, truth in pairs():
        for name, cue in found.items():
            bins = np.rint(_in_bins(cue(image)[truth >= 0], spans[name])).astype(int)
            own = counts.setdefault(name, np.zeros((*[BINS] * bins.shape[1], labels), np.int64))
            np.add.at(own, (*bins.T, truth[truth >= 0]), 1)
    fitted: dict[str, np.ndarray] = {}
    for name, own in counts.items():
        totals = own.reshape(-1, labels).sum(axis=0) + 1
        blurred = gaussian_filter(own.astype(float), [BIN_BLUR] * (own.ndim - 1) + [0])
        blurred += PRIOR_CELLS * totals / totals.sum()
        # The ratio of each class's density to the overall one. The classes' shares are left to the bias.
        costs = -np.log(blurred / blurred.sum(axis=-1, keepdims=True) * (totals.sum() / totals))
        fitted |= {f"{name} range": spans[name], f"{name} costs": costs.astype(np.float32)}
    return fitted


def _cues_for(channels: int) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Each takes a guide [*cells, C] to at most three numbers a cell."""
    further = {f"channels from {c + 1}": partial(_colour, first=c) for c in range(3, channels, 3)}
    return {
        "colour": _colour,
        **further,
        "texture": _texture,
        "position": _position,
        "colour layout": _colour_layout,
    }


def _colour(lab: np.ndarray, first: int = 0) -> np.ndarray:
    return lab[..., first : first + 3]


def _texture(lab: np.ndarray) -> np.ndarray:
    """How much the lightness varies nearby and further out, and whether more across than down."""
    from scipy.ndimage import gaussian_filter

    *others, across = (
        np.abs(np.diff(lab[..., 0], axis=axis, prepend=lab[..., 0].take([0], axis))) + 0.1
        for axis in range(lab.ndim - 1)
    )
    down = np.mean(others, axis=0)
    near, far = (np.log(gaussian_filter(down + across, width)) for width in (1, 4))
    return np.stack([near, far, np.log(gaussian_filter(across, 2) / gaussian_filter(down, 2))], axis=-1)


def _position(lab: np.ndarray) -> np.ndarray:
    """Along each axis, from −1 to 1."""
    return np.moveaxis(np.indices(lab.shape[:-1]) * 2 + 1, 0, -1) / lab.shape[:-1] - 1


def _colour_layout(lab: np.ndarray) -> np.ndarray:
    """Where this image has the cell's colour: how far from the centre, how low, and how much on the rim."""
    from scipy.ndimage import gaussian_filter

    axes = tuple(range(lab.ndim - 1))
    steps = ((_colour(lab) - _colour(lab).min(axis=axes)) / COLOUR_STEP).astype(int)
    shape = steps.max(axis=axes) + 1
    bins = np.ravel_multi_index(tuple(np.moveaxis(steps, -1, 0)), shape)

    def among_alike(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(bins.ravel(), values.ravel(), shape.prod()).reshape(shape)
        return gaussian_filter(sums, 0.7, mode="constant").ravel()[bins]

    position, counts = _position(lab), among_alike(np.ones(bins.shape))
    radius, rim = np.linalg.norm(position, axis=-1), np.abs(position).max(axis=-1) > 0.85
    radius, height, rim = (among_alike(values) / counts for values in (radius, position[..., 0], rim))
    return np.stack([radius, height, np.sqrt(rim)], axis=-1)


def _in_bins(values: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Values [N, D] in bins. A range that is only rounding noise, like a grey image's hue, is one bin."""
    return np.clip((values - span[0]) / np.maximum(span[1] - span[0], 0.5), 0, 1) * (BINS - 1)
