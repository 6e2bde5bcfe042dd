"""The grid energy's features: each cell's evidence and appearance, and the edges and superpixels.

A source of evidence gives every cell a cost for each class: float32 [N, L or more].
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from mrflearn.kernels.simd import aligned, padded
from mrflearn.tasks.base import Region
from mrflearn.tasks.calibration import fit_temperature
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.segment.cells import contrast, filtered, resized
from mrflearn.tasks.segment.measures import are_logits, gaps
from mrflearn.tasks.segment.scene import Scene

# A cell one mean contrast away has the weight exp(−2) in the edge-aware filters.
STRICTNESS = 2.0
# The sides, in cells, of the boxes in which texture and local contrast are measured.
TEXTURE_BOXES, CONTRAST_BOX = (3, 9), 25
# How strict each feature is about colours being alike. 1 is as in GrabCut.
EDGE_FEATURES = {"any edge": 0, "like colours": 1, "very like colours": 8}
DISTANT_FEATURES = {"like colours": 2, "very like colours": 16}
SUPERPIXEL_FEATURES = ("width", "even colour")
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
class Guide:
    """The image on the cells, in units where differences mean the same in every image of a set."""

    values: np.ndarray  # float32 [*cells, C]: CIELAB, or each channel from about 0 to 100
    is_colour: bool
    spacing: tuple[float, ...] | None

    @classmethod
    def of(cls, scene: Scene, cells: Sequence[int], is_colour: bool) -> "Guide":
        if not is_colour:
            shares = scene.stretched(resized(scene.image, cells))
            return cls(100 * shares.clip(-0.5, 1.5), False, scene.spacing)
        from skimage.color import rgb2lab

        return cls(rgb2lab(resized(scene.picture(), cells) / 255), True, scene.spacing)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @cached_property
    def planes(self) -> np.ndarray:
        """[C, *cells]."""
        return np.ascontiguousarray(np.moveaxis(self.values, -1, 0))

    @cached_property
    def contrast(self) -> float:
        return max(contrast(self.values, range(len(self.shape))), 1e-3)

    def smoothed(self, values: np.ndarray, width: float, edge_aware: bool) -> np.ndarray:
        """Average `values` [N, padded L] over 1.5 widths. Narrow filters clear up after the wide ones."""
        spacing = np.array(self.spacing or [1.0] * len(self.shape))
        while width >= 0.5:
            strictness = edge_aware * STRICTNESS / self.contrast
            values = filtered(values, self.planes, strictness, width, spacing / spacing.min())
            width /= 3
        return values

    def appearance(self) -> np.ndarray:
        """float32 [*cells, F], each about −1 to 1: what a coarse score map cannot see of a cell."""
        from scipy.ndimage import uniform_filter

        unit, features = np.float32(np.sqrt(self.contrast)), []
        for c, plane in enumerate(self.planes):
            is_chroma = self.is_colour and c > 0
            local = (plane - uniform_filter(plane, CONTRAST_BOX)) * ((1.5 if is_chroma else 0.5) / unit)
            features += [plane / 10 if is_chroma else (plane - 50) / 30, np.tanh(local)]
        lightness = self.planes[0] if self.is_colour else self.planes.mean(axis=0)
        for axis, length in enumerate(self.shape):
            slope = np.abs(np.gradient(lightness, axis=axis)) / unit if length > 1 else 0 * lightness
            features += [0.5 * np.log(uniform_filter(slope, box) + 0.05) + 0.7 for box in TEXTURE_BOXES]
        return np.stack(features, axis=-1)


def appearance_names(channels: int, dimensions: int, is_colour: bool) -> list[str]:
    names = ["lightness", "red", "yellow"] if is_colour else [f"channel {c + 1}" for c in range(channels)]
    axes = ["down", "across"] if dimensions == 2 else ["axis 1", "axis 2", "axis 3"]
    return [
        *(f"{name}{kind}" for name in names for kind in ("", ", local")),
        *(f"texture {axis}, {box}" for axis in axes for box in TEXTURE_BOXES),
    ]


# Evidence from a network's scores.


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


# Evidence from the image alone. A cue describes a cell by a few numbers, and a histogram of the training set
# turns them into costs.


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
    return {"colour": _colour, **further, **others}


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


# Cliques.


@dataclass(frozen=True)
class Patches:
    """Windows of one size side by side, as the nodes of one graph. The whole image is one such window."""

    nodes: np.ndarray  # [windows, *shape]: each node's number in the whole grid
    is_whole: bool = False

    @classmethod
    def of(cls, cells: tuple[int, ...], windows: Sequence[Region] | None = None) -> "Patches":
        numbers = np.arange(math.prod(cells), dtype=np.int32).reshape(cells)
        return cls(numbers[None], True) if windows is None else cls(np.stack([numbers[at] for at in windows]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nodes.shape[1:]

    @cached_property
    def starts(self) -> np.ndarray:
        """The first node of each window."""
        return np.arange(0, self.nodes.size, math.prod(self.shape), dtype=np.int32)

    def take(self, values: np.ndarray) -> np.ndarray:
        """[nodes, K] from [*cells, K] or [cells, K]."""
        rows = values.reshape(-1, values.shape[-1])
        return rows if self.is_whole else rows[self.nodes.ravel()]


def edges(
    patches: Patches, whole: Grid, guide: np.ndarray, strictness: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Edges [E, 2] like those of the `whole` grid, and their colours' likeness at each strictness, [E, G].

    Contrast is that of the whole image, so that a window has the edges that it has in that. Longer edges
    count for less.
    """
    grid = replace(whole, shape=patches.shape)
    pairs, channels = (grid.edges() + patches.starts[:, None, None]).reshape(-1, 2), np.moveaxis(guide, -1, 0)
    squares = reduce(np.add, (np.square(whole.differences(channel)[:, 0]) for channel in channels))
    factor = _sharpness(squares)
    if not patches.is_whole:
        colours = patches.take(guide)
        squares = np.square(colours[pairs[:, 0]] - colours[pairs[:, 1]]).sum(axis=1)
    # Denormal numbers would slow down every pass over the edges.
    features = np.column_stack([np.exp(np.maximum(-squares * (s * factor), -40)) for s in strictness])
    if (grid.lengths != 1).any():
        features /= np.tile(grid.lengths.repeat(grid.counts), len(patches.starts))[:, None]
    return pairs, features


def _sharpness(squares: np.ndarray) -> float:
    """GrabCut's factor on squared differences, which measures them against the image's own contrast."""
    total = squares.sum(dtype=float)
    return float(len(squares) / (2 * total)) if total else 0.0


def superpixels(
    patches: Patches, guide: np.ndarray, width: int, spacing: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The `_regions` of all windows."""
    windows = patches.take(guide).reshape(*patches.nodes.shape, -1)
    parts, features = zip(*(_regions(window, width, spacing) for window in windows), strict=True)
    longest = max(part.shape[1] for part in parts)
    moved = (np.where(part < 0, -1, part + start) for part, start in zip(parts, patches.starts, strict=True))
    padded = [np.pad(part, ((0, 0), (0, longest - part.shape[1])), constant_values=-1) for part in moved]
    return np.concatenate(padded), np.concatenate(features)


def _regions(
    guide: np.ndarray, width: int, spacing: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """SLIC regions about `width` cells wide, as cliques [C, k], and their features [C, 2].

    The features are the size of the region's boundary, and that times how even its colour is.
    """
    from skimage.segmentation import slic

    shape = guide.shape[:-1]
    count = max(1, math.prod(shape) // width ** len(shape))
    # slic rescales its input to 0..1, and the usual compactness of 10 is in CIELAB units.
    compactness, steps = 10 / max(np.ptp(guide), 1), spacing and np.divide(spacing, min(spacing)).tolist()
    regions = slic(guide, count, compactness, sigma=0.5, spacing=steps, convert2lab=False, start_label=0)
    _, regions, sizes = np.unique(regions.ravel(), return_inverse=True, return_counts=True)
    cliques = np.full((len(sizes), sizes.max()), -1, np.int32)
    cliques[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(regions, kind="stable")

    colours = guide.reshape(len(regions), -1)
    means = np.column_stack([np.bincount(regions, channel) / sizes for channel in colours.T])
    variances = np.bincount(regions, np.square(colours - means[regions]).sum(axis=1)) / sizes
    evenness = np.exp(-variances * _sharpness(variances))
    features = sizes[:, None] ** (1 - 1 / len(shape)) * np.column_stack([np.ones(len(sizes)), evenness])
    return cliques[sizes > 1], features[sizes > 1]
