"""What both energies of stereo share: the settings, the disparities that a pair may have, and its results."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast

import numpy as np
from pydantic import Field, model_validator

from mrflearn.inference.options import InferOptions
from mrflearn.io.disparity import KITTI_SCALE, read_disparity, write_kitti, write_pfm
from mrflearn.io.entries import Entry, distinct
from mrflearn.io.images import require_same_size, write_png
from mrflearn.learning.regularizers import Constraint
from mrflearn.runtime import arguments, threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import ModelOptions, Prediction, Score, Statistics
from mrflearn.tasks.grid import GridTask
from mrflearn.tasks.pictures import rainbow_picture
from mrflearn.tasks.stereo import reading, results
from mrflearn.tasks.stereo.pair import FURTHEST, Pair, check_pair, check_range, check_truth
from mrflearn.tasks.stereo.refinement import Maps
from mrflearn.tasks.stereo.rig import aligned_rows

CostName = Annotated[Literal["colour", "birchfield-tomasi", "gradient", "census"], Name]

# The keys that only one of the energies has.
_PAPER_KEYS = ("constraint", "matching", "small_jumps", "occlusions")
_REAL_KEYS = ("augment", "rig_offset")
# A range reaches this much beyond the training truth.
_HEADROOM = 1.5
# The kernels count labels, and their differences, in 16 bits.
_MOST_LABELS = 2**14
# The subfolder that KITTI 2015 takes as a submission.
_KITTI_FOLDER = "disp_0"


class StereoOptions(ModelOptions):
    """Stereo matching."""

    AT_PREDICTION = ("labels", "min_disparity", "rig_offset", "check", "occlusions")
    NOT_IN_WEIGHTS = ("rig_offset",)
    USUAL = ("labels", "augment")

    kind: str = "stereo"
    """Which model this is."""
    energy: Annotated[Literal["paper", "real-scenes"], Name] = "real-scenes"
    """`real-scenes` is accurate and quick on photographs. `paper` is the paper's, and any key that only it
    has chooses it too."""
    labels: int | None = Field(None, ge=2)
    """How many disparities a pair may have. What lies beyond them is marked as not valid. Default: as many as
    the pair shows."""
    min_disparity: int | None = Field(None, ge=-FURTHEST, le=FURTHEST)
    """The first of those disparities, which may be negative. Default: 0, or less if the pair shows less."""
    gradient_bins: int | None = Field(None, ge=1, le=32)
    """Learn the penalties for this many ranges of the gradient, widening as it grows. Default: each of the
    256 values with `paper`, and 6 ranges with `real-scenes`."""
    check: bool = True
    """Whether to refuse pairs that seem swapped, unrelated or badly rectified, and truth that does not fit
    its images."""
    augment: bool = False
    """With `real-scenes`: whether to learn under random changes of exposure, noise, blur and shear, so that
    the weights suit other cameras and scenes."""
    rig_offset: bool = False
    """With `real-scenes`: whether to correct the error that the training pairs shared. Ask for it only for
    pairs from the same rig. Weights never keep this key."""
    constraint: Constraint = "decreasing"
    """With `paper`: what is known of the penalty for a jump, as a function of the image gradient."""
    matching: list[CostName] = Field([])
    """With `paper`: the matching costs to learn a non-negative mix of. Default: the fixed difference of grey
    levels."""
    small_jumps: bool = False
    """With `paper`: whether a jump of one disparity, as on a slanted surface, has a penalty of its own."""
    occlusions: bool = False
    """With `paper`: whether to leave occluded pixels out of training, and at prediction to find them by
    matching both ways and fill them from the background."""

    @model_validator(mode="before")
    @classmethod
    def _energy_of_keys(cls, keys: Any) -> Any:
        return {"energy": "paper"} | keys if isinstance(keys, dict) and keys.keys() & _PAPER_KEYS else keys

    @model_validator(mode="after")
    def _keys_fit_the_energy(self) -> Self:
        other, keys = ("real-scenes", _REAL_KEYS) if self.energy == "paper" else ("paper", _PAPER_KEYS)
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f"`{key}` belongs to `energy: {other}`, and not to `{self.energy}`. Remove it"
                )
        return self

    def stated_range(self, least: int | None, most: int | None) -> tuple[int | None, int | None]:
        """A pair's `min_disparity` and `labels`, from the ends of its range. Either end may be open."""
        least = self.min_disparity if least is None else least
        for name, value in (("min_disparity", least), ("max_disparity", most)):
            if value is not None and arguments.whole_number(name, value, -FURTHEST) > FURTHEST:
                raise InputError(f"{name} must be at most {FURTHEST}, not {value}")
        if most is None:
            return None if least is None else int(least), None
        if (most := int(most)) <= (least := int(least or 0)):
            raise InputError(f"max_disparity must be above min_disparity, but they are {most} and {least}")
        return least, most - least + 1


@dataclass(frozen=True)
class StereoStatistics(Statistics):
    """The range of the training pairs, for a pair that shows none of its own."""

    labels: int
    min_disparity: int = 0


Stats = TypeVar("Stats", bound=StereoStatistics)


class Stereo(GridTask[StereoOptions, Pair, Stats]):
    """Each energy is a subclass. In its graphs, label l stands for `disparities[l]`."""

    options_type = StereoOptions
    statistics_type: ClassVar[type[StereoStatistics]] = StereoStatistics
    source_type, synthetic = reading.Source, (reading.MotorcycleData, reading.make_motorcycle)
    layout = (
        "A KITTI folder or a Middlebury scene; patterns or folders for `left`, `right` and `truth`; or a "
        "list of such folders and of pairs, {left: FILE, right: FILE, truth: FILE}."
    )
    main_metric, baseline_name = ("bad_all", -1), "the best matching cost"
    headline = {
        "bad_all": ("off by over 1 pixel", "{:.1f}%"),
        "d1": ("off by over 3 (D1)", "{:.2f}%"),
        "error_all": ("mean error", "{:.2f} px"),
    }
    # The share of a pair's truth that may lie above its stated range.
    tolerated: ClassVar[float]
    # Rows that are less far apart than this stay as they are.
    aligned: ClassVar[float]

    @abstractmethod
    def match(self, pair: Pair, disparities: range, w: np.ndarray, options: InferOptions) -> Maps:
        """Minimise the energy of a pair whose rows are aligned."""

    @abstractmethod
    def best_matches(self, pair: Pair, disparities: range, w: np.ndarray) -> np.ndarray:
        """Each pixel's label of least matching cost, [H, W]."""

    def find(self, source: Any, root: Path, truth: bool) -> list[Entry]:
        return reading.find_pairs(source, root, truth)

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(reading.entries_from_paths(paths))

    def load(self, entry: Entry) -> Pair:
        return reading.load_pair(entry, self.options.min_disparity, self.options.labels)

    # Ranges.

    def _stated(self, pair: Pair) -> tuple[int | None, int | None]:
        """The first disparity and the number of labels, if the pair or the options state them."""
        first = self.options.min_disparity if pair.min_disparity is None else pair.min_disparity
        return first, pair.labels or self.options.labels

    def _training_range(self, pair: Pair) -> range:
        """The range that is stated, or else one that covers the pair's truth with room to spare."""
        assert pair.truth is not None
        stated, labels = self._stated(pair)
        first = stated or 0
        labels = labels or int(_HEADROOM * np.nan_to_num(pair.truth - first).max(initial=0)) + 2
        return range(first, first + labels)

    def _expected(self, pair: Pair) -> tuple[range, range]:
        """The range of a pair that states none, and the disparities that no search may leave out."""
        first = self.statistics.min_disparity
        return range(first, first + self.statistics.labels), pair.survey.ranges()[0]

    def _ranges(self, pair: Pair, more: int = 0) -> tuple[range, range]:
        """The disparities that a pair may take, and those that are searched, with `more` at the near end.

        What lies beyond a stated range must be found before it can be marked as not valid. The pair's truth
        plays no part.
        """
        (first, labels), (usual, shown) = self._stated(pair), self._expected(pair)
        if first is None and labels:
            first = 0 if pair.labels else self.statistics.min_disparity
        start, roomy = usual.start if first is None else first, pair.survey.ranges()[1]
        stop = start + labels if labels else max(usual.stop, start + 2)
        least = roomy.start if roomy and shown.start < start else start
        most = roomy.stop if roomy and shown.stop > stop else stop
        most = min(most + more, least + _MOST_LABELS) if more else most
        return range(least if first is None else start, stop if labels else most), range(least, most)

    def _aligned(self, pair: Pair) -> Pair:
        """The pair with the right image's rows where the left one has them."""
        if pair.survey.rows_apart(pair.shape) < self.aligned:
            return pair
        return replace(pair, right=aligned_rows(pair.right, pair.survey.offset))

    # Learning and predicting.

    @classmethod
    def prepare(cls, options: StereoOptions, samples: Sequence[Pair]) -> Self:
        ranges = [cls(options)._training_range(pair) for pair in samples]
        starts = {own.start for own in ranges}
        # A fixed number of labels cannot cover pairs that start at differing disparities.
        first = 0 if options.labels and len(starts) > 1 else min(starts)
        labels = max(own.stop for own in ranges) - min(starts)
        return cls(options, cast(Stats, cls.statistics_type(labels, first)))

    def validate(self, sample: Pair) -> None:
        first, labels = self._stated(sample)
        start = self.statistics.min_disparity if first is None else first
        if self.options.check:
            check_pair(sample, may_be_negative=start < 0)
        if sample.truth is not None:
            if self.options.check:
                check_truth(sample)
            bounds = self._ranges(sample)[0] if labels else range(start, max(sample.shape[1], start + 2))
            check_range(sample, bounds, self.tolerated)
        if (count := len(self._ranges(sample)[1])) > _MOST_LABELS:
            raise InputError(
                f"{sample.origin['left']}: would search {count:,} disparities, and the most is "
                f"{_MOST_LABELS:,}. Lower model.labels or the pair's `labels`, or leave them out."
            )

    def hard_examples(self, sample: Pair) -> np.ndarray:
        assert sample.truth is not None
        return np.isfinite(sample.truth)

    def predict(self, sample: Pair, w: np.ndarray, options: InferOptions) -> Prediction:
        pair, (allowed, searched) = self._aligned(sample), self._ranges(sample)
        if (found := self.match(pair, searched, w, options)).lacking:
            allowed, searched = self._ranges(sample, found.lacking)
            found = self.match(pair, searched, w, options)
        disparity, valid, confidence = found.disparity, found.valid, found.confidence
        if allowed != searched:
            within = (disparity > allowed[0] - 0.5) & (disparity < allowed[-1] + 0.5)
            valid, confidence = valid & within, confidence * within
        figures = {
            "min_disparity": allowed[0],
            "max_disparity": allowed[-1],
            "valid_share": float(np.count_nonzero(valid) / valid.size),
            "vertical_offset": sample.survey.rows_apart(sample.shape),
        }
        extras = {"valid": valid, "confidence": confidence}
        return Prediction(disparity.clip(allowed[0], allowed[-1]), {**found.figures, **figures}, extras)

    def baseline(self, sample: Pair, w: np.ndarray | None) -> Prediction | None:
        """Each pixel's disparity of least matching cost."""
        if w is None or not self.is_prepared:
            return None
        allowed = self._ranges(sample)[0]
        labels = self.best_matches(self._aligned(sample), allowed, w)
        return Prediction((labels + allowed.start).astype(np.float32))

    def describe(self, figures: Sequence[Mapping[str, float]]) -> str:
        if not (figures := [own for own in figures if "valid_share" in own]):
            return ""
        low, high = min(f["min_disparity"] for f in figures), max(f["max_disparity"] for f in figures)
        valid = np.mean([f["valid_share"] for f in figures])
        apart = max(f["vertical_offset"] for f in figures)
        said = f"Disparities {low:.0f} to {high:.0f} were searched; {valid:.0%} of the pixels are valid."
        return said + (f" Rows were {apart:.1f} pixels apart." if apart >= 0.5 else "")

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
            jobs.append((results.write_points, f"points/{name}.ply", camera, depth, sample.left))
        threads.each(lambda job: job[0](folder / job[1], *job[2:]), jobs)

    def read(self, sample: Pair, folder: Path, name: str) -> Prediction:
        path, scale = folder / f"{name}.pfm", None
        if not path.exists() and (submitted := folder / _KITTI_FOLDER / f"{name}.png").exists():
            path, scale = submitted, KITTI_SCALE
        disparity = read_disparity(path, scale)
        require_same_size({path: disparity, "its left image": sample.left})
        return Prediction(disparity)

    def score(self, sample: Pair, prediction: Prediction, w: np.ndarray | None = None) -> Score:
        counts = results.count_errors(sample, prediction.values)
        return Score(results.pooled([counts]), counts)

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        return results.pooled([score.counts for score in scores])

    def pictures(self, sample: Pair, prediction: Prediction) -> dict[str, np.ndarray]:
        return results.pictures_of(sample, prediction.values)
