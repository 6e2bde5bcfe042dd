"""The energy Σ matching cost(p, l_p) + Σ f(|left_p − left_q|)·[l_p ≠ l_q], and its richer forms.

In the paper's model the matching cost is fixed, and w[g] is f(g).
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.io.images import to_grey
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block
from mrflearn.potentials import NONE, Distance
from mrflearn.potentials.unary import LabelFeatures
from mrflearn.tasks.base import Region, Size
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.solving import solve, unary_labels
from mrflearn.tasks.stereo import results
from mrflearn.tasks.stereo.pair import Pair, visible_pixels
from mrflearn.tasks.stereo.refinement import Maps, confidence, disagreement, fill_from_background
from mrflearn.tasks.stereo.task import Stereo, StereoStatistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CENSUS_RADIUS = 2


class PaperStereo(Stereo[StereoStatistics]):
    tolerated, aligned = 0.0, 0.5
    defaults = {"train": {"mu": 0.001}}

    def blocks(self) -> list[Block]:
        options, bins = self.options, self.options.gradient_bins or 256
        shape = (2, bins) if options.small_jumps else (bins,)
        if not options.matching:
            return [Block("f", shape, options.constraint)]
        # Sparse truth is first completed with these: equal matching costs, and mild smoothing.
        count, jumps = len(feature_names(options.matching)), [[0.3], [1]] if options.small_jumps else 0.5
        return [
            Block("f", shape, options.constraint, np.array(jumps)),
            Block("matching", (count,), "nonnegative", 2 / 255 / count),
        ]

    def _thresholds(self) -> np.ndarray:
        """The gradient at which each bin but the first begins."""
        bins = self.options.gradient_bins
        return np.arange(1, 256) if bins is None else np.geomspace(2, 128, bins + 1)[1:-1]

    def size(self, sample: Pair) -> Size:
        labels, volumes = len(self._ranges(sample)[1]), 1 + len(feature_names(self.options.matching))
        return Grid(sample.shape).size(labels, volumes * labels + 8)

    def graph(self, pair: Pair, disparities: range) -> Graph:
        at, grid = self.positions, Grid(pair.shape)
        penalties = np.atleast_2d(at["f"]).T
        index = np.column_stack([np.full(len(penalties), NONE), penalties])[..., None]
        edges = Distance(grid.edges(), index, bins=grid.contrast_bins(to_grey(pair.left), self._thresholds()))
        if not self.options.matching:
            return Graph(absolute_differences(pair.left, pair.right, disparities), [edges])
        features = matching_features(pair.left, pair.right, disparities, self.options.matching)
        costs = np.zeros((len(features), len(disparities)), np.uint8)
        return Graph(costs, [edges], [LabelFeatures(features, at["matching"][0])])

    def examples(self, sample: Pair, regions: Sequence[Region] | None = None) -> Iterable[Example]:
        assert sample.truth is not None
        disparities = self._training_range(sample)
        truth = np.nan_to_num(np.rint(sample.truth) - disparities.start, nan=UNKNOWN).astype(np.int32)
        if self.options.occlusions:
            truth[~sample.unoccluded()] = UNKNOWN
        whole = Example(self.graph(self._aligned(sample), disparities), truth.ravel())
        for region in [np.s_[:, :]] if regions is None else regions:
            inside = np.zeros(sample.shape, bool)
            inside[region] = True
            yield whole.subgraph(inside.ravel())

    def match(self, pair: Pair, disparities: range, w: np.ndarray, options: InferOptions) -> Maps:
        found = solve(self.graph(pair, disparities), w, options, pair.shape)
        disparity = (found.values + disparities.start).astype(np.float32)
        if self.options.occlusions:
            mirrored = self.graph(Pair(pair.right[:, ::-1], pair.left[:, ::-1]), disparities)
            from_right = solve(mirrored, w, options, pair.shape).values
            valid = np.abs(disagreement(found.values, from_right, disparities.start)) <= 1
            disparity = fill_from_background(disparity, valid)
        else:
            valid = visible_pixels(disparity)
        return Maps(disparity, valid, confidence(disparity, valid, 1), found.figures)

    def best_matches(self, pair: Pair, disparities: range, w: np.ndarray) -> np.ndarray:
        return unary_labels(self.graph(pair, disparities), w).reshape(pair.shape)

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        jumps = w[self.positions["f"]]
        caps = dict(zip(feature_names(self.options.matching), 255 * w[jumps.size :], strict=True))
        results.plot_weights(figure, jumps, self._thresholds(), caps)


def absolute_differences(left: np.ndarray, right: np.ndarray, disparities: range) -> np.ndarray:
    """The paper's cost, uint8 [N, L]. A match beyond the right image's edge takes the nearest column."""
    labels, columns = len(disparities), np.arange(-disparities[-1], left.shape[1] - disparities[0])
    ours, padded = to_grey(left)[..., None], to_grey(right).take(columns, axis=1, mode="clip")
    theirs = sliding_window_view(padded, labels, axis=1)[..., ::-1]
    costs = np.maximum(ours, theirs, order="C")
    costs -= np.minimum(ours, theirs)
    return costs.reshape(-1, labels)


class Cost(NamedTuple):
    """`describe` takes an image [channels, H, W] to [..., H, W], and `compare` two of those to [H, W].

    The cost is offered cut off at each of `caps`, so that a mix of them is a learned robust function.
    """

    describe: Callable[[np.ndarray], np.ndarray]
    compare: Callable[[np.ndarray, np.ndarray], np.ndarray]
    caps: tuple[float, ...]


def _mean_difference(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.abs(ours - theirs).mean(axis=0)


def _beside(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's neighbours to the left and to the right."""
    padded = np.pad(image, ((0, 0), (0, 0), (1, 1)), mode="edge")
    return padded[..., :-2], padded[..., 2:]


def _gradient(image: np.ndarray) -> np.ndarray:
    before, after = _beside(image)
    return (after - before) / 2


def _half_pixel_range(image: np.ndarray) -> np.ndarray:
    """Each value, and the least and the most that the row takes within half a pixel of it."""
    values = [image, *((image + neighbour) / 2 for neighbour in _beside(image))]
    return np.stack([image, np.min(values, axis=0), np.max(values, axis=0)])


def _birchfield_tomasi(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    outside = (np.maximum(a[0] - b[2], b[1] - a[0]) for a, b in ((ours, theirs), (theirs, ours)))
    return np.maximum(np.minimum(*outside), 0).mean(axis=0)


def _census(image: np.ndarray) -> np.ndarray:
    """A bit for each pixel of the window, set if that is darker than the centre."""
    centre, side = image.mean(axis=0), 2 * _CENSUS_RADIUS + 1
    windows = sliding_window_view(np.pad(centre, _CENSUS_RADIUS, mode="edge"), (side, side))
    bits = np.zeros(centre.shape, np.uint64)
    for y, x in np.ndindex(side, side):
        bits = bits << 1 | (windows[..., y, x] < centre)
    return bits


COSTS: dict[str, Cost] = {
    "colour": Cost(lambda image: image, _mean_difference, (8, 24)),
    "birchfield-tomasi": Cost(_half_pixel_range, _birchfield_tomasi, (4, 12)),
    "gradient": Cost(_gradient, _mean_difference, (2, 6)),
    "census": Cost(_census, lambda ours, theirs: np.bitwise_count(ours ^ theirs), (6, 12)),
}


def feature_names(names: Sequence[str]) -> list[str]:
    return [f"{name} ≤ {cap:g}" for name in names for cap in COSTS[name].caps]


def matching_features(
    left: np.ndarray, right: np.ndarray, disparities: range, names: Sequence[str]
) -> np.ndarray:
    """uint8 [N, K, L]: the costs in the order of `feature_names`, each scaled so that its cap is 255.

    A match beyond the right image's edge costs what the row's nearest real match at that disparity does.
    """
    if left.shape != right.shape:  # One is grey.
        left, right = (to_grey(image)[..., None] for image in (left, right))
    (height, width), labels, k = left.shape[:2], len(disparities), 0
    features = np.empty((height * width, len(feature_names(names)), labels), np.uint8)
    for cost in (COSTS[name] for name in names):
        ours, theirs = (
            cost.describe(np.moveaxis(i, 2, 0).astype(np.float32, order="C")) for i in (left, right)
        )
        planes = np.empty((len(cost.caps), labels, height, width), np.uint8)
        for label, d in enumerate(np.clip(disparities, 1 - width, width - 1)):
            lo, hi = max(d, 0), width + min(d, 0)
            values = cost.compare(ours[..., lo:hi], theirs[..., lo - d : hi - d])
            for plane, cap in zip(planes[:, label], cost.caps, strict=True):
                plane[:, lo:hi] = np.minimum(values * np.float32(255 / cap) + 0.5, 255)
                plane[:, :lo], plane[:, hi:] = plane[:, lo, None], plane[:, hi - 1, None]
        features[:, k : k + len(planes)] = planes.reshape(len(planes), labels, -1).transpose(2, 0, 1)
        k += len(planes)
    return features
