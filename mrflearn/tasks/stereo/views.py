"""The energy for real scenes as one camera sees it: a graph to learn from, 16-bit costs to predict with."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.coarse_to_fine import CoarseToFine
from mrflearn.inference.driver import Solution, minimize
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.kernels.descriptors import WORDS, describe
from mrflearn.kernels.matching import Matching
from mrflearn.kernels.refinement import fit_vees
from mrflearn.kernels.simd import LANES16, padded
from mrflearn.potentials import NONE, Distance, extended
from mrflearn.potentials.short_jumps import STATES, MatchingCosts, grid_jumps, integer_scale
from mrflearn.potentials.unary import LabelFeatures
from mrflearn.runtime import memory, threads
from mrflearn.tasks.base import Region
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.stereo.pair import Pair

# A word's feature at its cap. It is a multiple of both caps, so that bytes hold the features exactly.
AT_CAP = 224


@dataclass(frozen=True)
class View:
    """A window of one image, to be matched in the other. w is the jumps [2, bins, 3] and then the words'.

    ours, theirs: the words of both whole images, [H, WORDS, W].
    thresholds:   the gradient at which each bin but the first begins, in whole grey levels.
    """

    image: np.ndarray
    ours: np.ndarray
    theirs: np.ndarray
    disparities: range
    thresholds: np.ndarray
    window: Region = (slice(None), slice(None))

    @classmethod
    def both(cls, pair: Pair, disparities: range, thresholds: np.ndarray) -> tuple["View", "View"]:
        """The left view, and the right one in a mirror, where it looks like a left one."""
        left, right = threads.each(describe, (pair.left, pair.right))
        mirrored = cls(pair.right[:, ::-1], right[..., ::-1], left[..., ::-1], disparities, thresholds)
        return cls(pair.left, left, right, disparities, thresholds), mirrored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image[self.window].shape[:2]

    def graph(self) -> Graph:
        labels, no_jumps = len(self.disparities), np.zeros(self._index.shape)
        features = np.empty((np.prod(self.shape), WORDS, labels), np.uint8)
        for k, at_caps in enumerate(AT_CAP * np.eye(WORDS)):
            features[:, k] = self._in_integers(at_caps, no_jumps, 1).whole().costs[:, :labels]
        unary = LabelFeatures(features, int(self._index.max()) + 1)
        return Graph(np.zeros((len(features), labels), np.uint8), [self._edges()], [unary])

    def solve(self, w: np.ndarray, options: InferOptions) -> Solution:
        """By the 16-bit kernels, unless the options or the weights call for the general ones."""
        at_caps, jumps = AT_CAP * w[-WORDS:], extended(w)[self._index]
        if options.method == "dual-decomposition" and (scale := integer_scale(at_caps.sum(), jumps)):
            return minimize(CoarseToFine(self._in_integers(at_caps, jumps, scale)), options)
        labels = len(self.disparities)
        memory.require(
            int(np.prod(self.shape)) * (21 * labels + 100),
            f"predicting with infer.method {options.method} and the general kernels",
            "Use the default method, which needs far less, or smaller images.",
        )
        costs = self._costs(w)
        volume = costs.whole().costs[:, :labels] / np.float32(costs.scale)
        return predict(Graph(volume, [self._edges()]), w, options)

    def refine(self, labels: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels [N] in fractions, and how sharply the costs single each out. Both are float32 [H, W]."""
        costs = self._costs(w)
        bands = costs.bands(LANES16)
        bands.first[:] = np.clip(labels - 1, 0, padded(costs.labels, LANES16) - LANES16)
        costs.fill_all(bands)
        tips, slopes = np.empty((2, len(labels)), np.float32)
        fit_vees(bands, labels, costs.labels, tips, slopes)
        return tips.reshape(self.shape), slopes.reshape(self.shape)

    def best_matches(self, w: np.ndarray) -> np.ndarray:
        """Each pixel's label of least cost, [H, W]. A few rows at a time keep the memory down."""
        strips = (replace(self, window=np.s_[y : y + 16, :]) for y in range(0, len(self.image), 16))
        return np.concatenate([strip._costs(w).whole().costs.argmin(axis=1) for strip in strips]).reshape(
            self.shape
        )

    def _costs(self, w: np.ndarray) -> MatchingCosts:
        """The matching costs alone, at the finest scale."""
        at_caps, no_jumps = AT_CAP * w[-WORDS:], np.zeros(self._index.shape)
        return self._in_integers(at_caps, no_jumps, integer_scale(at_caps.sum(), no_jumps) or 1)

    def _in_integers(self, at_caps: np.ndarray, jumps: np.ndarray, scale: float) -> MatchingCosts:
        matching = self._matching.weighted(scale * at_caps)
        return MatchingCosts(grid_jumps(scale * jumps, self._bins), matching.labels, scale, matching)

    def _edges(self) -> Distance:
        bins = np.concatenate([self._bins[:, :-1, 0].ravel(), self._bins[:-1, :, 1].ravel()])
        return Distance(Grid(self.shape).edges(), self._index[..., None], bins=bins)

    @cached_property
    def _matching(self) -> Matching:
        return Matching.of(self.ours, self.theirs, self.disparities, self.window)

    @cached_property
    def _index(self) -> np.ndarray:
        """The position in w of each jump's cost, [direction and bin, STATES]."""
        jumps = np.arange(2 * (len(self.thresholds) + 1) * (STATES - 1)).reshape(-1, STATES - 1)
        return np.pad(jumps, ((0, 0), (1, 0)), constant_values=NONE)

    @cached_property
    def _bins(self) -> np.ndarray:
        """The row of `_index` for each pixel's edges to the right and downwards, uint8 [H, W, 2]."""
        planes = np.rint(np.moveaxis(self.image[self.window], 2, 0)).astype(np.int16, order="C")
        table, bins = (
            np.digitize(np.arange(256), self.thresholds).astype(np.uint8),
            np.zeros((*self.shape, 2), np.uint8),
        )
        across, down = (np.abs(np.diff(planes, axis=axis)).max(axis=0) for axis in (2, 1))
        bins[:, :-1, 0], bins[:-1, :, 1] = table.take(across), (table + len(self.thresholds) + 1).take(down)
        return bins
