"""The grid energy's sources of evidence. Each gives every cell a cost for each class.

These are float32 [N, L or more]. How far to trust each source is learned with the other weights.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from mrflearn.kernels.simd import aligned, padded
from mrflearn.tasks.calibration import fit_temperature
from mrflearn.tasks.segment.cells import resized
from mrflearn.tasks.segment.guide import Guide
from mrflearn.tasks.segment.measures import are_logits, gaps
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


# From a network's scores.


def filter_names(widths: Sequence[float]) -> list[str]:
    filters = [f"{how}, {width:g}" for width in widths for how in ("edge-aware", "blurred")]
    return ["scores", "probability", *filters]


def filtered_costs(costs: np.ndarray, guide: Guide, widths: Sequence[float]) -> Iterator[np.ndarray]:
    """Those of `filter_names`, from the `cell_costs`."""
    yield costs / UNIT
    weights, shares = np.exp(-costs), aligned(len(costs), padded(costs.shape[1]))
    shares[:, : costs.shape[1]] = weights / np.einsum("nl->n", weights)[:, None]
    del weights
    yield 1 - shares
    for width in widths:
        for edge_aware in (True, False):
            yield np.log(guide.smoothed(shares, width, edge_aware) + FLOOR) * (-1 / UNIT)


def cell_costs(sample: Scene, cells: tuple[int, ...], temperature: float) -> np.ndarray:
    """[N, L]: −log of each class's probability over the best one's, up to `MAX_COST`."""
    assert sample.scores is not None
    own = sample.scores.shape[:-1]
    costs = costs_at(sample, own if np.prod(own) > np.prod(cells) else cells, MIN_PROBABILITY**3)
    costs /= np.float32(temperature)
    return resized(np.minimum(costs, MAX_COST, out=costs), cells).reshape(-1, costs.shape[-1])


def costs_at(sample: Scene, shape: tuple[int, ...], least: float = MIN_PROBABILITY) -> np.ndarray:
    """[*shape, L]: how far each logit is below the best. No probability is below `least` times the best."""
    scores = sample.scores
    assert scores is not None
    if are_logits(sample):
        best = scores.max(axis=-1, keepdims=True)
        widest = np.max(best - scores, where=np.isfinite(scores), initial=30)
        return gaps(resized(np.maximum(scores, best - widest), shape))
    shares = resized(np.exp(scores), shape)
    best = np.take_along_axis(shares, shares.argmax(axis=-1)[..., None], -1)  # Quicker than `max`.
    shares = shares / np.where(best > 0, best, 1)
    return -np.log(np.maximum(shares, least))


def fit_score_temperature(costs: np.ndarray, truth: np.ndarray) -> float:
    """The temperature under which `costs` [N, L] give the probabilities of the `truth` [N].

    Pixels whose truth costs more than `MAX_COST` are left out, or saturated scores would decide the matter.
    """
    runners_up = np.sort(costs, axis=1)[:, 1]
    temperature = float(np.median(runners_up[runners_up > 0])) / UNIT if runners_up.any() else 1.0
    for _ in range(3):
        most = temperature * MAX_COST
        believed = costs[np.arange(len(truth)), truth] < most
        temperature = fit_temperature(np.minimum(costs[believed], most), truth[believed])
    return temperature


# From the image alone. A cue describes a cell by a few numbers, and a histogram of the training set turns
# them into costs.


def cue_costs(image: np.ndarray, histograms: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Those of the `cues`, for a guide's values."""
    from scipy.ndimage import map_coordinates

    for name, cue in cues(image.shape[-1]).items():
        values, tables = cue(image), np.moveaxis(histograms[f"{name} costs"], -1, 0)
        bins = _in_bins(values.reshape(-1, values.shape[-1]), histograms[f"{name} range"]).T
        yield np.column_stack([map_coordinates(table, bins, order=1) for table in tables])


def fit_cues(
    pairs: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]], channels: int, labels: int
) -> dict[str, np.ndarray]:
    """For each cue its `range` [2, D] and its `costs` [BINS, ..., BINS, L].

    `pairs` gives guides and their truth. It is called twice, so that no image need be kept.
    """
    from scipy.ndimage import gaussian_filter

    found, spans, counts = cues(channels), dict[str, np.ndarray](), dict[str, np.ndarray]()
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


def cues(channels: int) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Each takes a guide [*cells, C] to at most three numbers a cell."""
    further = {f"channels from {c + 1}": partial(_colour, first=c) for c in range(3, channels, 3)}
    others = {"texture": _texture, "position": _position, "colour layout": _colour_layout}
    return {"colour": _colour} | further | others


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
