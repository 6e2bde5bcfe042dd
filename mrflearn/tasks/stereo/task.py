"""The stereo task: which disparities a pair may have, and all that its two energies share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mrflearn.inference.options import InferOptions
from mrflearn.io.disparity import KITTI_SCALE, read_disparity, write_kitti, write_pfm
from mrflearn.io.entries import Entry, distinct
from mrflearn.io.images import require_same_size, write_png
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block, positions
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.progress import Progress, note
from mrflearn.tasks.base import Prediction, Region, Size, spread
from mrflearn.tasks.calibration import fit_factor, scaled
from mrflearn.tasks.grid import GridTask
from mrflearn.tasks.pictures import rainbow_picture
from mrflearn.tasks.stereo import checks, costs, paper, reading, real_scenes, refinement, results, rig
from mrflearn.tasks.stereo.depth import write_points
from mrflearn.tasks.stereo.options import StereoOptions, StereoStatistics
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.survey import aligned_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each energy is a module with the same few functions, of the options, a pair and its disparities.
_ENERGIES = {"paper": paper, "real-scenes": real_scenes}
# A range reaches this much beyond the training truth.
_HEADROOM = 1.5
# The kernels count labels, and their differences, in 16 bits.
_MOST_LABELS = 2**14
_CALIBRATION_PAIRS = 8
_FACTORS = [1.3**power for power in range(-3, 4)]
_BENDS = [0.5, 0.75, 1.1, 1.7, 2.5]
_SLACK = 5
# The subfolder that KITTI 2015 takes as a submission.
_KITTI_FOLDER = "disp_0"


class Stereo(GridTask[StereoOptions, Pair, StereoStatistics]):
    options_type, statistics_type = StereoOptions, StereoStatistics
    source_type, synthetic = reading.Source, (reading.MotorcycleData, reading.make_motorcycle)
    layout = (
        "A KITTI folder or a Middlebury scene; patterns or folders for `left`, `right` and `truth`; or a "
        "list of such folders and of pairs, {left: FILE, right: FILE, truth: FILE}."
    )
    main_metric, baseline_name = ("bad_all", -1), "the best matching cost"
    headline = {  # noqa: RUF012
        "bad_all": ("off by over 1 pixel", "{:.1f}%"),
        "d1": ("off by over 3 (D1)", "{:.2f}%"),
        "error_all": ("mean error", "{:.2f} px"),
    }

    @classmethod
    def defaults(cls, options: StereoOptions) -> Mapping[str, Mapping[str, Any]]:
        return _ENERGIES[options.energy].DEFAULTS

    @property
    def energy(self) -> Any:
        return _ENERGIES[self.options.energy]

    def find(self, source: Any, root: Path, truth: bool) -> list[Entry]:
        return reading.find_pairs(source, root, truth)

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(reading.entries_from_paths(paths))

    def load(self, entry: Entry) -> Pair:
        return reading.load_pair(entry, self.options)

    # Ranges.

    def _first(self, pair: Pair) -> int | None:
        """The first disparity, if the pair or the options state one."""
        return self.options.min_disparity if pair.min_disparity is None else pair.min_disparity

    def _training_range(self, pair: Pair) -> range:
        """The range that is stated, or else one that covers the pair's truth."""
        first = self._first(pair) or 0
        return range(first, first + (pair.labels or self.options.labels or _covering(pair, first)))

    def _ranges(self, pair: Pair) -> tuple[range, range]:
        """The disparities that a pair may take, and those that are searched. Its truth plays no part.

        What lies beyond a stated range must be found before it can be marked as not valid.
        """
        first, labels = self._first(pair), pair.labels or self.options.labels
        trained = range(self.statistics.min_disparity, self.statistics.min_disparity + self.statistics.labels)
        if first is None and labels:
            first = 0 if pair.labels else trained.start
        shown, roomy = pair.survey.ranges()
        # The paper's energy keeps the range of training, unless the pair goes beyond it.
        usual = roomy if roomy and self.energy is real_scenes else trained
        if self.statistics.quick:  # Then it costs little to look for what the survey may have missed.
            shown = roomy
        start = usual.start if first is None else first
        stop = start + labels if labels else max(usual.stop, start + 2)
        least = roomy.start if roomy and shown.start < start else start
        most = roomy.stop if roomy and shown.stop > stop else stop
        return range(least if first is None else start, stop if labels else most), range(least, most)

    def _aligned(self, pair: Pair) -> Pair:
        """The pair with the right image's rows where the left one has them."""
        if pair.survey.rows_apart(pair.shape) < self.energy.ALIGNED:
            return pair
        return replace(pair, right=aligned_rows(pair.right, pair.survey.offset))

    # Learning.

    @classmethod
    def prepare(cls, options: StereoOptions, samples: Sequence[Pair]) -> Self:
        ranges = [cls(options)._training_range(pair) for pair in samples]
        starts = {own.start for own in ranges}
        # A fixed number of labels cannot cover pairs that start at differing disparities.
        first = 0 if options.labels and len(starts) > 1 else min(starts)
        return cls(options, StereoStatistics(max(own.stop for own in ranges) - min(starts), first))

    def blocks(self) -> list[Block]:
        return self.energy.blocks(self.options)

    def validate(self, sample: Pair) -> None:
        first, labels = self._first(sample), sample.labels or self.options.labels
        start = self.statistics.min_disparity if first is None else first
        if self.options.check:
            checks.check_pair(sample, may_be_negative=start < 0)
        if sample.truth is not None:
            if self.options.check:
                checks.check_truth(sample)
            bounds = self._ranges(sample)[0] if labels else range(start, max(sample.shape[1], start + 2))
            checks.check_range(sample, bounds, self.energy.TOLERATED)
        if (count := len(self._ranges(sample)[1])) > _MOST_LABELS:
            raise InputError(
                f"{sample.origin['left']}: would search {count:,} disparities, and the most is "
                f"{_MOST_LABELS:,}. Lower model.labels or the pair's `labels`, or leave them out."
            )

    def size(self, sample: Pair) -> Size:
        return self.energy.size(self.options, sample, self._ranges(sample)[1])

    def hard_examples(self, sample: Pair) -> np.ndarray:
        assert sample.truth is not None
        return np.isfinite(sample.truth)

    def most_nodes(self) -> int | None:
        return 160_000 if self.energy is real_scenes else None

    def window_size(self, dimensions: int) -> list[int]:
        return [48, 64] if self.energy is real_scenes else super().window_size(dimensions)

    def examples(self, sample: Pair, regions: Sequence[Region] | None = None) -> Iterable[Example]:
        regions = [tuple(slice(0, side) for side in sample.shape)] if regions is None else regions
        return self.energy.examples(
            self.options, self._aligned(sample), self._training_range(sample), regions
        )

    def calibrate(self, samples: Sequence[Pair], w: np.ndarray, options: InferOptions) -> Self:
        """Choose a factor on the jumps, then how flat surfaces are, and then fit the rig's offset.

        Training weighs the jumps against costs that the loss has weakened. Prediction has them in full.
        """
        if self.energy is paper:
            return self
        pairs = [samples[i] for i in spread(len(samples), _CALIBRATION_PAIRS)]
        seen, task = [pair.unoccluded() for pair in pairs], self.having(quick=True, slack=_SLACK)

        @lru_cache(maxsize=3)
        def matched(factor: float) -> list[Prediction]:
            progress.advance()
            return [task.having(smoothing=factor)._matched(pair, w, options) for pair in pairs]

        def errors(factor: float, bend: float) -> Iterator[np.ndarray]:
            for pair, found in zip(pairs, matched(factor), strict=True):
                yield pair.truth - refinement.flattened(found.values, bend)

        def loss(factor: float, bend: float) -> float:
            """An error counts from 0.5 on and fully from 3, which is steadier than any one threshold."""
            known = (e[np.isfinite(e) & mask] for e, mask in zip(errors(factor, bend), seen, strict=True))
            return sum(float(np.mean(np.abs(e).clip(0.5, 3) - 0.5, dtype=float)) for e in known if len(e))

        with Progress("calibrating", 4, "trial", patient=True) as progress:
            factor = fit_factor(lambda factor: loss(factor, _BENDS[1]), _FACTORS, gain=0.02)
        bend = fit_factor(lambda bend: loss(factor, bend), _BENDS, start=_BENDS[1], gain=0.002)
        both = zip(errors(factor, bend), matched(factor), strict=True)
        offset = rig.fit_offset([rig.Errors.of(np.where(p.extras["valid"], e, np.nan)) for e, p in both])
        if offset and not self.options.rig_offset:
            note(
                "note: the training pairs share a smooth error, as from one rig's rectification. To correct "
                "it in pairs from that rig, predict with model.rig_offset=true."
            )
        return task.having(smoothing=factor, bend=bend, **offset)

    # Predicting.

    def _matched(self, pair: Pair, w: np.ndarray, options: InferOptions) -> Prediction:
        aligned, searched = self._aligned(pair), self._ranges(pair)[1]
        if self.energy is paper:
            return paper.match(self.options, aligned, searched, w, options)
        w = scaled(w, self.blocks(), "jumps", self.statistics.smoothing or 1)
        return real_scenes.match(self.options, aligned, searched, w, options, self.statistics)

    def predict(self, sample: Pair, w: np.ndarray, options: InferOptions) -> Prediction:
        (allowed, searched), found = self._ranges(sample), self._matched(sample, w, options)
        disparity, valid, confidence = found.values, found.extras["valid"], found.extras["confidence"]
        if self.statistics.bend:
            disparity = refinement.flattened(disparity, self.statistics.bend)
        elif self.energy is real_scenes:
            disparity = refinement.smoothed(disparity, np.ones_like(disparity), stride=2)
        if allowed != searched:
            within = (disparity > allowed[0] - 0.5) & (disparity < allowed[-1] + 0.5)
            valid, confidence = valid & within, confidence * within
        if self.options.rig_offset:
            disparity = disparity + self._rig_offset(sample)
        figures = {
            "min_disparity": allowed[0],
            "max_disparity": allowed[-1],
            "valid_share": float(np.count_nonzero(valid) / valid.size),
            "vertical_offset": sample.survey.rows_apart(sample.shape),
        }
        extras = {"valid": valid, "confidence": confidence}
        return Prediction(disparity.clip(allowed[0], allowed[-1]), {**found.figures, **figures}, extras)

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

    def baseline(self, sample: Pair, w: np.ndarray | None) -> Prediction | None:
        """Each pixel's disparity of least matching cost."""
        if w is None or not self.is_prepared:
            return None
        allowed = self._ranges(sample)[0]
        labels = self.energy.best_matches(self.options, self._aligned(sample), allowed, w)
        return Prediction((labels + allowed.start).astype(np.float32))

    def describe(self, figures: Sequence[Mapping[str, float]]) -> str:
        if not (figures := [own for own in figures if "valid_share" in own]):
            return ""
        low, high = min(f["min_disparity"] for f in figures), max(f["max_disparity"] for f in figures)
        valid, apart = (
            np.mean([f["valid_share"] for f in figures]),
            max(f["vertical_offset"] for f in figures),
        )
        rows = f" Rows were {apart:.1f} pixels apart." if apart >= 0.5 else ""
        return (
            f"Disparities {low:.0f} to {high:.0f} were searched; {valid:.0%} of the pixels are valid.{rows}"
        )

    # Results.

    def outputs(self, entry: Entry) -> Sequence[str]:
        names = ["{}.pfm", "{}.png", _KITTI_FOLDER + "/{}.png", "valid/{}.png", "confidence/{}.png"]
        calibrated = "calibration" in entry.files or "focal" in entry.settings
        return names + ["depth/{}.pfm", "points/{}.ply"] * calibrated

    def write(self, sample: Pair, prediction: Prediction, folder: Path, name: str) -> None:
        disparity, valid = prediction.values, prediction.extras["valid"]
        low, high = np.percentile(disparity[::4, ::4], [0.1, 99.9])
        jobs: list[Any] = [
            (write_png, f"{name}.png", rainbow_picture(disparity - low, max(high - low, 1))),
            (write_pfm, f"{name}.pfm", disparity),
            (write_png, f"valid/{name}.png", valid),
            (write_png, f"confidence/{name}.png", 255 * prediction.extras["confidence"]),
        ]
        if prediction.figures["min_disparity"] >= 0:
            jobs.append((write_kitti, f"{_KITTI_FOLDER}/{name}.png", disparity))
        if camera := sample.camera:
            depth = camera.depth(disparity, valid)
            jobs.append((write_pfm, f"depth/{name}.pfm", depth))
            jobs.append((write_points, f"points/{name}.ply", camera, depth, sample.left))
        threads.each(lambda job: job[0](folder / job[1], *job[2:]), jobs)

    def read(self, sample: Pair, folder: Path, name: str) -> Prediction:
        path, scale = folder / f"{name}.pfm", None
        if not path.exists() and (submitted := folder / _KITTI_FOLDER / f"{name}.png").exists():
            path, scale = submitted, KITTI_SCALE
        disparity = read_disparity(path, scale)
        require_same_size({path: disparity, "its left image": sample.left})
        return Prediction(disparity)

    def score(self, sample: Pair, prediction: Prediction, w: np.ndarray | None) -> dict[str, float]:
        return self.metrics([self.counts(sample, prediction)])

    def counts(self, sample: Pair, prediction: Prediction) -> results.Counts:
        return results.count_errors(sample, prediction.values)

    def metrics(self, counts: Sequence[results.Counts]) -> dict[str, Any]:
        return results.pooled(counts)

    def pictures(self, sample: Pair, prediction: Prediction, w: np.ndarray | None) -> dict[str, np.ndarray]:
        return results.pictures_of(sample, prediction.values)

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        jumps, *matching = (w[at] for at in positions(self.blocks()).values())
        axes = figure.subplots(1, 1 + len(matching), squeeze=False)[0]
        results.plot_jumps(axes[0], jumps, self.energy.thresholds(self.options))
        if self.options.matching:
            axes[1].barh(paper.feature_names(self.options.matching), 255 * matching[0])
        elif matching:
            axes[1].barh(costs.NAMES, costs.AT_CAP * matching[0])
        for panel in axes[1:]:
            panel.set(title="The matching costs", xlabel="cost at the cap")


def _covering(pair: Pair, first: int) -> int:
    """How many labels from `first` on hold the pair's truth, with room to spare."""
    assert pair.truth is not None
    return int(_HEADROOM * np.nan_to_num(pair.truth - first).max(initial=0)) + 2
