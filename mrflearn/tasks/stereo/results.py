"""The results of stereo matching."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mrflearn.io.disparity import KITTI_SCALE, read_disparity, write_kitti, write_pfm
from mrflearn.io.images import require_same_size, write_png
from mrflearn.kernels.descriptors import NAMES
from mrflearn.learning.regularizers import positions
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.bridge import Presenter
from mrflearn.tasks.pictures import grey_picture, rainbow_picture
from mrflearn.tasks.stereo.matching import feature_names
from mrflearn.tasks.stereo.model import Stereo
from mrflearn.tasks.stereo.options import StereoOptions
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.views import AT_CAP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each metric, the sum over the pixels and how many they are.
Tally = dict[str, tuple[float, int]]

# A pixel is bad when its disparity is further than this from the truth.
BAD_ERRORS = {"bad0.5": 0.5, "bad": 1, "bad2": 2, "bad4": 4}
# The subfolder that KITTI 2015 takes as a submission.
KITTI_FOLDER = "disp_0"

# The error map is blue up to 1 pixel and red beyond 3, and black where the truth is unknown.
_ERROR_STEPS = (0, 0.5, 1, 2, 3, 8, np.inf)
_ERROR_COLOURS = np.array(
    [(49, 84, 165), (116, 173, 209), (224, 243, 248), (254, 224, 144), (244, 109, 67), (200, 20, 40)],
    np.uint8,
)
_DIRECTIONS = {"across": "-", "down": "--"}
_PAPER = np.full((1, 3), 255, np.uint8)


class StereoPresenter(Presenter[StereoOptions, Pair, Stereo]):
    main_metric = ("bad_all", -1)
    baseline_name = "the best matching cost"

    def write(self, sample: Pair, prediction: Prediction, folder: Path, name: str) -> None:
        assert self.model
        disparity, searched = prediction.values, self.model.disparities(sample)
        write_png(folder / f"{name}.png", rainbow_picture(disparity - searched.start, len(searched) - 1))
        write_pfm(folder / f"{name}.pfm", disparity)
        if searched.start >= 0:
            write_kitti(folder / KITTI_FOLDER / f"{name}.png", disparity)
        if "valid" in prediction.extras:
            write_png(folder / "valid" / f"{name}.png", prediction.extras["valid"])

    def read(self, sample: Pair, folder: Path, name: str) -> Prediction:
        path, scale = folder / f"{name}.pfm", None
        if not path.exists() and (submitted := folder / KITTI_FOLDER / f"{name}.png").exists():
            path, scale = submitted, KITTI_SCALE
        disparity = read_disparity(path, scale)
        require_same_size({path: disparity, "its left image": sample.left})
        return Prediction(disparity)

    def score(self, sample: Pair, prediction: Prediction) -> dict[str, float]:
        return self.total([self.tally(sample, prediction)])

    def tally(self, sample: Pair, prediction: Prediction) -> Tally:
        assert sample.truth is not None
        known = np.isfinite(sample.truth)
        truth, seen = sample.truth[known], sample.unoccluded()[known]
        error = np.abs(prediction.values[known] - truth)
        # Written so that a pixel without a prediction, NaN, is bad. It has no part in the average error.
        values = {"d1": 100 * ~((error <= 3) | (error <= 0.05 * np.abs(truth)))}
        values |= {name: 100 * ~(error <= limit) for name, limit in BAD_ERRORS.items()} | {"error": error}
        tally = {}
        for region, pixels in (("all", slice(None)), ("nonocc", seen)):
            for name, value in values.items():
                metric, chosen = f"{name}_{region}".replace("d1_all", "d1"), value[pixels]
                tally[metric] = float(np.nansum(chosen, dtype=float)), int(np.isfinite(chosen).sum())
        return tally

    def total(self, tallies: Sequence[Tally]) -> dict[str, Any]:
        """Every pixel counts the same, as on KITTI."""
        sums = (
            {name: np.sum([tally[name] for tally in tallies], axis=0) for name in tallies[0]}
            if tallies
            else {}
        )
        return {name: float(value / count) for name, (value, count) in sums.items() if count}

    def baseline(self, sample: Pair) -> Prediction | None:
        return self.model.best_matches(sample, self.w) if self.model and self.w is not None else None

    def pictures(self, sample: Pair, prediction: Prediction) -> dict[str, np.ndarray]:
        shown = np.concatenate(
            [v[np.isfinite(v)] for v in (prediction.values, sample.truth) if v is not None]
        )
        low, high = np.percentile(shown, [0.1, 99.9]) if shown.size else (0, 0)
        ticks = _round_numbers(low, max(high, low + 1))

        def coloured(disparity: np.ndarray) -> np.ndarray:
            return rainbow_picture(disparity - ticks[0], ticks[-1] - ticks[0])

        def with_scale(disparity: np.ndarray) -> np.ndarray:
            return _with_bar(coloured(disparity), coloured(np.linspace(ticks[0], ticks[-1], 256)), ticks)

        left = grey_picture(np.broadcast_to(sample.left, (*sample.shape, 3)))
        pictures = {"input": _with_bar(left, _PAPER, []), "prediction": with_scale(prediction.values)}
        if sample.truth is not None:
            errors = _ERROR_COLOURS[
                np.digitize(np.abs(prediction.values - sample.truth), _ERROR_STEPS[1:-1], right=True)
            ]
            errors[np.isnan(sample.truth)] = 0
            pictures |= {
                "error": _with_bar(errors, _ERROR_COLOURS, _ERROR_STEPS),
                "truth": with_scale(sample.truth),
            }
        return pictures

    def plot_weights(self, model: Stereo, w: np.ndarray, figure: "Figure") -> None:
        learned = {name: w[at] for name, at in positions(model.blocks()).items()}
        axes = figure.subplots(1, len(learned), squeeze=False)[0]
        bins = np.digitize(np.arange(256), model.energy.thresholds())
        if "jumps" in learned:
            for (direction, style), jumps in zip(_DIRECTIONS.items(), learned["jumps"], strict=True):
                for i, size in enumerate(("1", "2", "more")):
                    axes[0].plot(jumps[bins, i], style, color=f"C{i}", label=f"{size}, {direction}")
            axes[0].set_xscale("symlog", linthresh=4)
            axes[0].legend(title="a jump of", fontsize=8)
        else:
            axes[0].plot(learned["f"].T[bins])
        axes[0].set(
            title="The learned penalty for a jump", xlabel="image gradient g", ylabel="f(g)", xlim=(0, 255)
        )
        axes[0].set_ylim(bottom=min(0, w.min()))
        if self.options.small_jumps:
            axes[0].legend(["a jump of 1", "a larger jump"])
        if "matching" in learned:
            names, at_cap = (
                (NAMES, AT_CAP) if "jumps" in learned else (feature_names(self.options.matching), 255)
            )
            axes[1].barh(names, at_cap * learned["matching"])
            axes[1].set(title="The matching costs", xlabel="cost at the cap")


def _round_numbers(low: float, high: float) -> np.ndarray:
    """A few evenly spaced whole numbers that cover an interval."""
    step = next(s * 10**k for k in range(40) for s in (1, 2, 5) if 8 * s * 10**k >= high - low)
    return step * np.arange(np.floor(low / step), np.ceil(high / step) + 1) + 0.0


def _with_bar(picture: np.ndarray, colours: np.ndarray, ticks: Sequence[float] | np.ndarray) -> np.ndarray:
    """A picture above a bar of `colours` [n, 3], along which the `ticks` are evenly spaced."""
    from PIL import Image, ImageDraw, ImageFont

    zoom = max(1, 600 // max(picture.shape))  # Letters need pixels.
    picture = picture.repeat(zoom, axis=0).repeat(zoom, axis=1)
    width = picture.shape[1]
    unit = max(width // 40, 8)
    legend = np.full((3 * unit, width, 3), 255, np.uint8)
    inside = legend[unit // 2 : 5 * unit // 4, width // 8 : width - width // 8]
    inside[:] = colours[np.arange(inside.shape[1]) * len(colours) // inside.shape[1]]
    image, font = Image.fromarray(legend), ImageFont.load_default(1.2 * unit)
    for x, tick in zip(np.linspace(width / 8, 7 * width / 8, len(ticks)), ticks, strict=True):
        ImageDraw.Draw(image).text(
            (x, 1.4 * unit), f"{tick:g}" if tick < np.inf else "px", "black", font, "ma"
        )
    return np.vstack([picture, np.asarray(image)])


PRESENTER = StereoPresenter
