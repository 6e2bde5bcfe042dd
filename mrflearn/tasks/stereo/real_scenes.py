"""The energy for real scenes: census and gradient costs over several supports, and jumps of 1, 2 and more.

w is the jumps, [across and down, bins, 3], and then the descriptors' weights. Training sees it as a graph,
and prediction as 16-bit costs.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.kernels.simd import LANES16, padded
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block
from mrflearn.potentials import NONE, Distance
from mrflearn.potentials.unary import LabelFeatures
from mrflearn.runtime import memory, threads
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.progress import Progress, note
from mrflearn.tasks.base import Region, Size, spread
from mrflearn.tasks.calibration import fit_factor, scaled
from mrflearn.tasks.grid import Grid, Tile, Windows, tiles
from mrflearn.tasks.stereo import results, rig
from mrflearn.tasks.stereo.costs import AT_CAP, DESCRIPTORS, MARGIN, NAMES, Matching, describe, features
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.refinement import Maps, flattened, refined, smoothed
from mrflearn.tasks.stereo.solver import coarse_to_fine, integer_scale
from mrflearn.tasks.stereo.survey import lacking_labels
from mrflearn.tasks.stereo.task import Stereo, StereoStatistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHIPPED = Path(__file__).parents[2] / "shipped" / "match.npz"
# Training forgives errors up to this, and may move the truth as far: laser points are noisy.
_LABEL_TOLERANCE = 3
_LOSS = {"loss": "tolerance", "loss_limit": _LABEL_TOLERANCE}
_BINS = 6
# A window learns on the labels of its truth and this many on either side. Further ones are no harder.
_SPARE_LABELS = 12
# With `augment`: the share of windows that are sheared, and the most disparities a row; the range of
# exposure; and the most blur, in pixels, and noise, in grey levels. More of any costs fine detail.
_SHEARED, _SHEAR, _STOPS, _BLUR, _NOISE = 0.15, 0.4, (-1.2, 0.6), 0.5, 1.0
# A large pair is matched in strips, of about this many bytes for a view, that see this many rows more.
_STRIP_BYTES, _OVERLAP = 448 * 2**20, 24
_CALIBRATION_PAIRS = 8
_FACTORS = [1.3**power for power in range(-3, 4)]
_BENDS = [0.5, 0.75, 1.1, 1.7, 2.5]
_SLACK = 5


@dataclass(frozen=True)
class RealStatistics(StereoStatistics):
    """What is fitted after training.

    smoothing:         a factor on the jumps.
    bend:              how far a surface may bend and still be taken for a plane. None: it is only smoothed.
    quick, slack:      what those two were fitted under: whether the solver's schedule is the quick one, and
                       how far the views may disagree on a pixel that keeps the farther of their disparities.
    offset, rig_shape: the error that the training pairs shared, and their size.
    """

    CALIBRATED = ("smoothing", "bend")

    smoothing: float | None = None
    bend: float | None = None
    quick: bool = False
    slack: int = 0
    offset: np.ndarray | None = None
    rig_shape: np.ndarray | None = None


class RealStereo(Stereo[RealStatistics]):
    statistics_type = RealStatistics
    tolerated, aligned = 0.1, 0.08
    defaults = {
        "train": {"mu": 1, **_LOSS, "unknown": "latent", "tolerance": 0.01},
        "infer": {"iterations": 3},
    }
    windows = Windows(160_000, image=(48, 64))

    def blocks(self) -> list[Block]:
        return [
            Block("jumps", (2, self.options.gradient_bins or _BINS, 3), "increasing", np.array([1, 3, 7])),
            Block("matching", (DESCRIPTORS,), "nonnegative", 0.5 / AT_CAP),
        ]

    def _thresholds(self) -> np.ndarray:
        """The gradient at which each bin but the first begins, in whole grey levels."""
        return np.rint(np.geomspace(2, 128, (self.options.gradient_bins or _BINS) + 1)[1:-1])

    def _edges(self, image: np.ndarray) -> Distance:
        grid, jumps = Grid(image.shape[:2]), self.blocks()[0]
        index = np.pad(np.arange(jumps.size).reshape(-1, 3), ((0, 0), (1, 0)), constant_values=NONE)
        bins = grid.contrast_bins(np.rint(image), self._thresholds()) + jumps.shape[1] * grid.directions()
        return Distance(grid.edges(), index[..., None], bins=bins)

    def _expected(self, pair: Pair) -> tuple[range, range]:
        """With the quick schedule, it costs little to look for what the survey may have missed."""
        (trained, shown), roomy = super()._expected(pair), pair.survey.ranges()[1]
        return roomy or trained, roomy if self.statistics.quick else shown

    def size(self, sample: Pair) -> Size:
        disparities = self._ranges(sample)[1]
        whole = Grid(sample.shape).size(len(disparities), (1 + DESCRIPTORS) * len(disparities) + 8)
        strip = max(sample.left[strip.outer][..., 0].size for strip in _strips(sample, disparities))
        views, maps = min(threads.count(), 2) * _view_bytes(disparities), 64 * whole.nodes
        return whole._replace(prediction_bytes=maps + (views + 64) * strip, building_bytes=maps)

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        at_caps, jumps = _parts(w)
        results.plot_weights(figure, jumps, self._thresholds(), dict(zip(NAMES, at_caps, strict=True)))

    # Learning.

    def examples(self, sample: Pair, regions: Sequence[Region] | None = None) -> Iterable[Example]:
        pair, disparities = self._aligned(sample), self._training_range(sample)
        assert pair.truth is not None
        usable = np.where(pair.unoccluded() & (np.rint(pair.truth) < disparities.stop), pair.truth, np.nan)
        for region in [np.s_[:, :]] if regions is None else regions:
            window = Tile.around(region, MARGIN, pair.shape)
            around, rows, columns = window.outer[0], window.kept[0], window.inner[1]
            left, right, truth, bounds = pair.left[around], pair.right[around], usable[around], disparities
            if self.options.augment:
                rng = np.random.default_rng([zlib.crc32(left.tobytes()), columns.start])
                left, right, shear = _changed(left, right, rng)
                truth, reach = truth + shear, int(np.abs(shear).max()) + 1
                bounds = range(bounds.start - reach, bounds.stop + reach)
            if np.isnan(truth := np.rint(truth[rows, columns]).ravel()).all():
                continue
            low, high = int(np.nanmin(truth)) - _SPARE_LABELS, int(np.nanmax(truth)) + _SPARE_LABELS + 1
            own = range(max(low, bounds.start), min(high, bounds.stop))
            costs = features(describe(left)[rows], describe(right)[rows], range(pair.shape[1])[columns], own)
            edges = self._edges(left[rows, columns])
            unary = LabelFeatures(costs, self.blocks()[0].size)
            graph = Graph(np.zeros((len(costs), len(own)), np.uint8), [edges], [unary])
            labels = np.nan_to_num(truth - own.start, nan=UNKNOWN).astype(np.int32)
            yield Example(graph, labels, label_tolerance=min(_LABEL_TOLERANCE, len(own)))

    def calibrate(self, samples: Sequence[Pair], w: np.ndarray, options: InferOptions) -> Self:
        """Choose a factor on the jumps, then how flat surfaces are, and then fit the rig's offset.

        Training weighs the jumps against costs that the loss has weakened. Prediction has them in full.
        """
        pairs = [samples[i] for i in spread(len(samples), _CALIBRATION_PAIRS)]
        seen, task = [pair.unoccluded() for pair in pairs], self.having(quick=True, slack=_SLACK)

        @lru_cache(maxsize=3)
        def matched(factor: float) -> list[Maps]:
            progress.advance()
            trial = task.having(smoothing=factor)
            return [
                trial._matched(trial._aligned(pair), trial._ranges(pair)[1], w, options) for pair in pairs
            ]

        def errors(factor: float, bend: float) -> Iterator[np.ndarray]:
            for pair, found in zip(pairs, matched(factor), strict=True):
                yield pair.truth - flattened(found.disparity, bend)

        def loss(factor: float, bend: float) -> float:
            """An error counts from 0.5 on and fully from 3, which is steadier than any one threshold."""
            known = (e[np.isfinite(e) & mask] for e, mask in zip(errors(factor, bend), seen, strict=True))
            return sum(float(np.mean(np.abs(e).clip(0.5, 3) - 0.5, dtype=float)) for e in known if len(e))

        with Progress("calibrating", 4, "trial", patient=True) as progress:
            factor = fit_factor(lambda factor: loss(factor, _BENDS[1]), _FACTORS, gain=0.02)
        bend = fit_factor(lambda bend: loss(factor, bend), _BENDS, start=_BENDS[1], gain=0.002)
        both = zip(errors(factor, bend), matched(factor), strict=True)
        offset = rig.fit_offset([rig.RigErrors.of(np.where(p.valid, e, np.nan)) for e, p in both])
        if offset and not self.options.rig_offset:
            note(
                "note: the training pairs share a smooth error, as from one rig's rectification. To correct "
                "it in pairs from that rig, predict with model.rig_offset=true."
            )
        return task.having(smoothing=factor, bend=bend, **offset)

    # Predicting.

    def match(self, pair: Pair, disparities: range, w: np.ndarray, options: InferOptions) -> Maps:
        found, bend = self._matched(pair, disparities, w, options), self.statistics.bend
        if bend:
            disparity = flattened(found.disparity, bend)
        else:
            disparity = smoothed(found.disparity, np.ones_like(found.disparity), stride=2)
        if self.options.rig_offset:
            disparity += self._rig_offset(pair)
        return found._replace(disparity=disparity)

    def _rig_offset(self, pair: Pair) -> np.ndarray | int:
        offset, shape = self.statistics.offset, self.statistics.rig_shape
        if offset is None or shape is None:
            warn("model.rig_offset has nothing to correct: the training pairs shared no error.")
            return 0
        if not rig.is_about(pair.shape, shape):
            raise InputError(
                f"{pair.origin['left']}: is {pair.shape[0]}×{pair.shape[1]}, but the rig whose offset was "
                f"asked for takes {shape[0]:.0f}×{shape[1]:.0f}. Predict it without model.rig_offset."
            )
        return rig.offset_of(offset, pair.shape)

    def _matched(self, pair: Pair, disparities: range, w: np.ndarray, options: InferOptions) -> Maps:
        """The energy of a pair in several strips is that of the strips, less the share of their overlap."""
        w = scaled(w, self.positions["jumps"], self.statistics.smoothing or 1)
        strips, left, right = _strips(pair, disparities), pair.left, pair.right
        parts = [self._strip(left[s.outer], right[s.outer], disparities, w, options) for s in strips]
        shares = (part.valid[s.kept].size / part.valid.size for part, s in zip(parts, strips, strict=True))
        energy = sum(part.figures["energy"] * share for part, share in zip(parts, shares, strict=True))
        lacking = max(part.lacking for part in parts)
        return Maps.stacked(parts, strips)._replace(figures={"energy": energy}, lacking=lacking)

    def _strip(
        self, left: np.ndarray, right: np.ndarray, disparities: range, w: np.ndarray, options: InferOptions
    ) -> Maps:
        views = Matching.both(left, right, disparities)

        def solve(side: int) -> tuple[np.ndarray, np.ndarray, float]:
            image = np.empty((*left.shape[:2], 3), np.uint8)
            image[:] = np.rint(right[:, ::-1] if side else left)
            return image, *self._solve(views[side], image, w, options)

        (image, labels, energy), (_, mirrored, _) = threads.each(solve, range(2))
        vees = _finest(views[0], w)[0].vees(labels)
        maps = refined(image, labels, mirrored, vees, disparities.start, self.statistics.slack)
        lacking = lacking_labels(views[0].gradients(), views[1].gradients()[:, ::-1], vees[2], disparities)
        return maps._replace(figures={"energy": energy}, lacking=lacking)

    def _solve(
        self, view: Matching, image: np.ndarray, w: np.ndarray, options: InferOptions
    ) -> tuple[np.ndarray, float]:
        """Labels [H, W] and their energy, in 16 bits unless the method or the weights bar that."""
        at_caps, jumps = _parts(w)
        if options.method == "dual-decomposition" and (scale := integer_scale(at_caps.sum(), jumps)):
            view = view.weighted(scale * at_caps)
            jumps = scale * jumps[:, np.digitize(np.arange(256), self._thresholds())]
            labels, energy = coarse_to_fine(view, image, jumps, options.iterations, self.statistics.quick)
            return labels, float(energy / scale)
        memory.require(
            image[..., 0].size * (21 * view.labels + 100),
            f"predicting with infer.method {options.method} and the general kernels",
            "Use the default method, which needs far less, or smaller images.",
        )
        view, scale = _finest(view, w)
        costs = view.costs(0, len(image)) / np.float32(scale)
        solution = predict(Graph(costs, [self._edges(image)]), w, options)
        return solution.labels.reshape(image.shape[:2]), float(solution.energy)

    def best_matches(self, pair: Pair, disparities: range, w: np.ndarray) -> np.ndarray:
        """A few rows at a time keep the memory down."""
        view, height = _finest(Matching.both(pair.left, pair.right, disparities)[0], w)[0], pair.shape[0]
        costs = (view.costs(y, min(y + 16, height)) for y in range(0, height, 16))
        return np.concatenate([rows.argmin(axis=1) for rows in costs]).reshape(pair.shape)


def _parts(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each descriptor's cost at its cap, and the jumps."""
    return AT_CAP * w[-DESCRIPTORS:], w[:-DESCRIPTORS].reshape(2, -1, 3)


def _finest(view: Matching, w: np.ndarray) -> tuple[Matching, float]:
    """The matching costs alone, which then fill 16 bits, and their scale."""
    at_caps = _parts(w)[0]
    scale = integer_scale(at_caps.sum(), np.zeros(3)) or 1
    return view.weighted(scale * at_caps), scale


def _strips(pair: Pair, disparities: range) -> list[Tile]:
    rows = max(_STRIP_BYTES // (pair.shape[1] * _view_bytes(disparities)), 4 * _OVERLAP)
    return tiles(pair.shape, (rows, pair.shape[1]), _OVERLAP)


def _view_bytes(disparities: range) -> int:
    """For each pixel: all labels on the coarser grids, and bands, messages and jumps on the finer ones."""
    return padded(len(disparities), LANES16) + 200


def _changed(left: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Some rows as another rig might see them, and what that adds to each row's disparities, [H, 1].

    Sheared, a surface recedes as a road or a floor does, which scenes on a table seldom show.
    """
    from scipy import ndimage

    slope = rng.uniform(-_SHEAR, _SHEAR) * min(1, 64 / len(left)) * (rng.random() < _SHEARED)
    shear = slope * (np.arange(len(left)) - len(left) // 2)
    right = np.stack(
        [ndimage.shift(row, (-by, 0), mode="nearest") for row, by in zip(right, shear, strict=True)]
    )
    exposure, blur, noise = 2 ** rng.uniform(*_STOPS), rng.uniform(0, _BLUR), rng.uniform(0, _NOISE)

    def seen(image: np.ndarray) -> np.ndarray:
        image = ndimage.gaussian_filter(image, blur * rng.uniform(0.8, 1.2), axes=(0, 1))
        image = exposure * 2 ** rng.normal(0, 0.15) * image + rng.normal(0, noise, image.shape)
        return np.rint(image).clip(0, 255).astype(np.float32)

    return seen(left), seen(right), shear[:, None]
