"""The energy Σ matching cost(p, l_p) + Σ f(|left_p − left_q|)·[l_p ≠ l_q], and its richer forms.

In the paper's model the matching cost is fixed, and w[g] is f(g).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials import NONE, Distance
from mrflearn.potentials.unary import LabelFeatures
from mrflearn.tasks.base import Prediction, Region, Size
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.solving import solve, unary_labels
from mrflearn.tasks.stereo.energy import Energy
from mrflearn.tasks.stereo.matching import absolute_differences, feature_names, grey, matching_features
from mrflearn.tasks.stereo.occlusion import consistent_pixels, fill_from_background
from mrflearn.tasks.stereo.pair import Pair


class PaperEnergy(Energy):
    defaults = {"train": {"mu": 0.001}}  # noqa: RUF012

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

    def thresholds(self) -> np.ndarray:
        bins = self.options.gradient_bins
        return np.arange(1, 256) if bins is None else np.geomspace(2, 128, bins + 1)[1:-1]

    def size(self, pair: Pair, disparities: range) -> Size:
        volumes = 1 + len(feature_names(self.options.matching))
        return Grid(pair.shape).size(len(disparities), volumes * len(disparities) + 8)

    def graph(self, pair: Pair, disparities: range) -> Graph:
        at, options, grid = positions(self.blocks()), self.options, Grid(pair.shape)
        penalties = np.atleast_2d(at["f"]).T
        index = np.column_stack([np.full(len(penalties), NONE), penalties])[..., None]
        edges = Distance(grid.edges(), index, bins=grid.contrast_bins(grey(pair.left), self.thresholds()))
        if not options.matching:
            return Graph(absolute_differences(pair.left, pair.right, disparities), [edges])
        features = matching_features(pair.left, pair.right, disparities, options.matching)
        costs = np.zeros((len(features), len(disparities)), np.uint8)
        return Graph(costs, [edges], [LabelFeatures(features, at["matching"][0])])

    def examples(self, pair: Pair, disparities: range, windows: Sequence[Region] | None) -> Iterable[Example]:
        assert pair.truth is not None
        truth = np.nan_to_num(np.rint(pair.truth) - disparities.start, nan=UNKNOWN).astype(np.int32)
        if self.options.occlusions:
            truth[~pair.unoccluded()] = UNKNOWN
        whole = Example(self.graph(pair, disparities), truth.ravel())
        for window in [()] if windows is None else windows:
            inside = np.zeros(pair.shape, bool)
            inside[window] = True
            yield whole.subgraph(inside.ravel())

    def predict(self, pair: Pair, disparities: range, w: np.ndarray, options: InferOptions) -> Prediction:
        prediction = solve(self.graph(pair, disparities), w, options, pair.shape)
        disparity = prediction.values + disparities.start
        if self.options.occlusions:
            mirrored = self.graph(Pair(pair.right[:, ::-1], pair.left[:, ::-1]), disparities)
            from_right = solve(mirrored, w, options, pair.shape).values[:, ::-1] + disparities.start
            disparity = fill_from_background(disparity, consistent_pixels(disparity, from_right))
        return replace(prediction, values=disparity.astype(np.float32))

    def best_matches(self, pair: Pair, disparities: range, w: np.ndarray) -> np.ndarray:
        return unary_labels(self.graph(pair, disparities), w).reshape(pair.shape)
