"""The energy for real scenes: census and gradient costs over several supports, and jumps of 1, 2 and more."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.kernels.descriptors import WORDS
from mrflearn.kernels.refinement import RADIUS, follow_colours, smooth_surfaces
from mrflearn.kernels.simd import LANES16, padded
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import Progress, note
from mrflearn.tasks.base import Prediction, Region, Size
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.stereo.energy import Energy
from mrflearn.tasks.stereo.occlusion import consistent_pixels, fill_from_background
from mrflearn.tasks.stereo.offset import Errors, fit_offset, offset_of
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.views import AT_CAP, View

_BINS = 6
# The kernels count labels, and their differences, in 16 bits.
_MOST_LABELS = 2**14
# Training forgives errors up to this, and may move the truth as far: laser points are noisy.
_LEEWAY = 3
# A window learns on the labels of its truth and this many on either side. Further ones are no harder.
_MARGIN = 12
# The factor on the jumps moves by this step, while each leaves less than this share of the errors.
_STEP, _MOST_STEPS, _GAIN = 1.3, 3, 0.99


class RealScenesEnergy(Energy):
    defaults = {  # noqa: RUF012
        "train": {"loss": "tolerance", "loss_limit": _LEEWAY, "unknown": "latent", "tolerance": 0.01},
        "infer": {"iterations": 3},
    }
    most_nodes = 160_000
    window_size = (48, 64)
    tolerated = 0.1

    def blocks(self) -> list[Block]:
        return [
            Block("jumps", (2, len(self.thresholds()) + 1, 3), "increasing", np.array([1, 3, 7])),
            Block("matching", (WORDS,), "nonnegative", 0.5 / AT_CAP),
        ]

    def thresholds(self) -> np.ndarray:
        return np.rint(np.geomspace(2, 128, (self.options.gradient_bins or _BINS) + 1)[1:-1])

    def size(self, pair: Pair, disparities: range) -> Size:
        size = Grid(pair.shape).size(len(disparities), (1 + WORDS) * len(disparities) + 8)
        # Each view holds all labels on the coarser levels, and bands, words and jumps on the finer ones.
        views = min(threads.count(), 2) * (padded(len(disparities), LANES16) + 380)
        return size._replace(prediction_bytes=size.nodes * (views + 120), building_bytes=size.nodes * 120)

    def graph(self, pair: Pair, disparities: range) -> Graph:
        return self._views(pair, disparities)[0].graph()

    def examples(self, pair: Pair, disparities: range, windows: Sequence[Region] | None) -> Iterable[Example]:
        assert pair.truth is not None
        view, labels = self._views(pair, disparities)[0], np.rint(pair.truth) - disparities.start
        labels[~pair.unoccluded() | (labels >= len(disparities))] = np.nan
        for window in [view.window] if windows is None else windows:
            if np.isnan(own := labels[window].ravel()).all():
                continue
            low, high = max(int(np.nanmin(own)) - _MARGIN, 0), int(np.nanmax(own)) + _MARGIN + 1
            graph = replace(view, disparities=disparities[low:high], window=window).graph()
            truth = np.nan_to_num(own - low, nan=UNKNOWN).astype(np.int32)
            yield Example(graph, truth, label_tolerance=min(_LEEWAY, graph.n_labels))

    def predict(self, pair: Pair, disparities: range, w: np.ndarray, options: InferOptions) -> Prediction:
        views, w = self._views(pair, disparities), w.copy()
        w[:-WORDS] *= self.fitted.get("smoothing", 1)
        ours, theirs = threads.each(lambda view: view.solve(w, options), views)
        left, right = (solution.labels.reshape(pair.shape) + disparities.start for solution in (ours, theirs))
        valid = consistent_pixels(left, right[:, ::-1])
        filled = fill_from_background(_smoothed(*views[0].refine(ours.labels, w), stride=1), valid)
        filled = _with_outlines_of(pair.left, filled)
        disparity = _smoothed(filled, np.ones_like(filled), stride=2) + disparities.start
        disparity += offset_of(self.fitted, pair.shape) if self.options.rig_offset else 0
        disparity = disparity.clip(disparities[0], disparities[-1])
        return Prediction(disparity, {"energy": float(ours.energy)}, {"valid": valid})

    def calibrate(
        self, pairs: Iterable[tuple[Pair, range]], w: np.ndarray, options: InferOptions
    ) -> dict[str, np.ndarray]:
        """Choose a factor on the jumps, and then fit the rig's offset.

        Training weighs the jumps against costs that the loss has weakened. Prediction has them in full.
        """
        loaded = list(pairs)

        @cache
        def trial(power: int) -> tuple[float, list[Errors]]:
            energy, wrong, errors = replace(self, fitted={"smoothing": np.array(_STEP**power)}), 0.0, []
            for pair, disparities in loaded:
                prediction = energy.predict(pair, disparities, w, options)
                error = pair.truth - prediction.values
                # An error counts from 1 on and fully from 3, which is steadier than any one threshold.
                excess = np.abs(error[np.isfinite(error) & pair.unoccluded()]).clip(1, 3) - 1
                wrong += excess.sum(dtype=float) / max(len(excess), 1)
                errors.append(Errors.of(np.where(prediction.extras["valid"], error, np.nan)))
                progress.advance()
            return wrong, errors

        best = 0
        with Progress("calibrating", (_MOST_STEPS + 1) * len(loaded), "pair", patient=True) as progress:
            for step in (1, -1):
                while 0 <= step * best < _MOST_STEPS and trial(best + step)[0] < _GAIN * trial(best)[0]:
                    best += step
        if offset := fit_offset(trial(best)[1]) if self.options.rig_offset else {}:
            note(
                "note: the training pairs share a smooth error, as from one rig's rectification. It is "
                "corrected in all pairs of their size. For another rig's, set model.rig_offset=false."
            )
        return {"smoothing": np.array(_STEP**best), **offset}

    def best_matches(self, pair: Pair, disparities: range, w: np.ndarray) -> np.ndarray:
        return self._views(pair, disparities)[0].best_matches(w)

    def _views(self, pair: Pair, disparities: range) -> tuple[View, View]:
        if len(disparities) > _MOST_LABELS:
            raise InputError(
                f"{pair.origin['left']}: would search {len(disparities):,} disparities, and the most is "
                f"{_MOST_LABELS:,}. Lower model.labels or the pair's `labels`, or correct its `scale`."
            )
        return View.both(pair, disparities, self.thresholds())


def _smoothed(values: np.ndarray, weights: np.ndarray, stride: int) -> np.ndarray:
    out, margin = np.empty_like(values), RADIUS * stride
    smooth_surfaces(np.pad(values, margin), np.pad(weights, margin), stride, out, np.empty_like(out[0]))
    return out


def _with_outlines_of(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Supports that straddle an outline widen the nearer surface, and filling leaves streaks."""
    around = np.pad(labels, RADIUS, "edge")
    height, width = labels.shape
    beside = (around[y : y + height, x : x + width] for y in (0, 2 * RADIUS) for x in (0, 2 * RADIUS))
    near_outline = reduce(np.maximum, (np.abs(other - labels) for other in beside)) > 2
    out, colours = labels.copy(), np.ascontiguousarray(np.broadcast_to(image, (height, width, 3)), np.float32)
    follow_colours(labels, colours, np.argwhere(near_outline), out, np.zeros((int(labels.max()) + 2, 2)))
    return out
