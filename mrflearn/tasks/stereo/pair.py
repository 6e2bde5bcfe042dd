"""A rectified pair, in which left (y, x) matches right (y, x − d), and the checks that it is one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrflearn.io.disparity import mismatch
from mrflearn.io.images import colour_channels, intensities, require_same_size
from mrflearn.io.raster import Raster
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.base import Origin, Sample
from mrflearn.tasks.stereo.rig import Camera, row_offsets
from mrflearn.tasks.stereo.survey import PLENTY, PairSurvey, survey

FURTHEST = 30_000  # Of a stated disparity from 0.
# With a smaller share of the blocks found, two images are unrelated. Chance finds under a fifth of this.
_RELATED = 0.02
# Rows may be this far apart, for each thousand of them and at the least.
_MOST_OFFSET = 3.5
# Another reading of the truth is plainly the right one if it leaves less than this share of the mismatch.
_FAR_BETTER = 0.6
# Truth from a laser may differ by this much from what a real rig sees.
_RIG_ERROR = 1.5
# Fewer matches or pixels than this prove nothing.
_FEWEST = 20
_ANYWAY = "To go on regardless, give --set model.check=false, or check=False in Python."


@dataclass(frozen=True)
class Pair(Sample):
    """Images are float32 [H, W, 1 or 3] from 0 to 255, and the truth is in pixels, NaN where unknown.

    `visible` is bool [H, W]. `labels` and `min_disparity` are the range that is stated for this pair alone.
    """

    left: np.ndarray
    right: np.ndarray
    labels: int | None = None
    truth: np.ndarray | None = None
    visible: np.ndarray | None = None
    min_disparity: int | None = None
    camera: Camera | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[0], self.left.shape[1]

    @cached_property
    def survey(self) -> PairSurvey:
        return survey(self.left, self.right)

    def unoccluded(self) -> np.ndarray:
        assert self.truth is not None
        return visible_pixels(self.truth) if self.visible is None else self.visible


def images_of(rasters: Mapping[str, Raster], origin: Origin) -> list[np.ndarray]:
    """The two images on one scale. Cameras put 8 to 16 bits in 16, and only the brightest pixel tells."""
    values = {role: np.atleast_3d(raster.colours()) for role, raster in rasters.items()}
    unstated = [role for role in values if values[role].dtype.name == "uint16" and not rasters[role].white]
    brightest = max((int(values[role].max()) for role in unstated), default=0)
    white = next(2**bits - 1 for bits in range(8, 17, 2) if brightest < 2**bits)
    return [
        values[role] * np.float32(255) / np.float32(white)
        if role in unstated
        else intensities(values[role], origin[role], rasters[role].white)
        for role in ("left", "right")
    ]


def pair_of(left: np.ndarray, right: np.ndarray, truth: np.ndarray | None, origin: Origin) -> Pair:
    """A checked pair from images [H, W] or [H, W, 1 to 4] of any number type. Alpha is left out.

    The truth is [H, W] in pixels, and NaN or infinite where it is unknown. In whole numbers, 0 is unknown.
    """
    images = {"left": colour_channels(left, origin["left"]), "right": colour_channels(right, origin["right"])}
    rasters = {role: Raster(np.ascontiguousarray(image)) for role, image in images.items()}
    arrays = dict(zip(rasters, images_of(rasters, origin), strict=True))
    if truth is not None:
        if truth.ndim < 2 or truth.shape[2:] not in ((), (1,)):
            raise InputError(
                f"{origin['truth']}: expected disparities, [height, width], but got the shape {truth.shape}."
            )
        known = np.isfinite(truth) if truth.dtype.kind == "f" else truth != 0
        arrays["truth"] = np.where(known, truth, np.nan).astype(np.float32).reshape(truth.shape[:2])
    require_same_size({origin[role]: array for role, array in arrays.items()})
    return Pair(arrays["left"], arrays["right"], truth=arrays.get("truth"), origin=origin)


def visible_pixels(disparity: np.ndarray) -> np.ndarray:
    """bool [H, W]: the pixels of known disparity that land in the right image with nothing nearer on top."""
    matches = np.arange(disparity.shape[1]) - disparity
    y, x = np.nonzero((matches > -0.5) & (matches < disparity.shape[1] - 0.5))
    columns, own = np.rint(matches[y, x]).astype(int), disparity[y, x]
    nearest = np.full_like(disparity, -np.inf)
    np.maximum.at(nearest, (y, columns), own)
    visible = np.zeros(disparity.shape, bool)
    visible[y, x] = nearest[y, columns] <= own + 1
    return visible


def check_pair(pair: Pair, may_be_negative: bool) -> None:
    if problem := _problem(pair, may_be_negative):
        raise InputError(f"{pair.origin['left']} and {pair.origin['right']}: {problem} {_ANYWAY}")


def _problem(pair: Pair, may_be_negative: bool) -> str | None:
    matches, found, step, probes, offset, nearest = pair.survey
    if np.isnan(found):
        return None
    if found < _RELATED:
        return (
            "nothing in one matches the other, so they are unrelated, or far from rectified. Give a "
            "rectified pair, left then right. `mrflearn match` pairs two folders by name."
        )
    # What the right camera does not see was matched by chance, in any row.
    columns = probes.x - np.median(matches.d)
    if len((probes := probes.where((columns >= 0) & (columns < pair.shape[1]))).y):
        apart, most = np.median(np.abs(probes.dy)), _MOST_OFFSET * max(1, pair.shape[0] / 1000)
        left_over = np.abs(probes.dy - row_offsets(offset, probes.y, probes.x - probes.d, pair.shape))
        # Probes slide along upright edges, so a few that scatter do not outweigh plenty of matches.
        uneven = np.median(left_over) > max(step / 2, 1) and (found < PLENTY or len(left_over) > 2 * _FEWEST)
        if apart > most or uneven:
            return (
                f"are not rectified: their rows are about {apart:.1f} pixels apart, and only an even offset "
                f"of up to {most - 0.5:.0f} is corrected. Rectify them with the rig's calibration."
            )
        if not nearest and not matches.d.any() and np.percentile(np.abs(probes.d), 90) < 0.25:
            return "show the same view, with no parallax. Give the left and the right camera's images."
    behind, ahead = np.sum(matches.d < 0), np.sum(matches.d > step)
    if not may_be_negative and behind > 20 * ahead + len(matches.d) / 10:
        least = f"min_disparity={np.percentile(matches.d, 1) - 8:.0f}"
        return (
            "seem to be swapped, since their disparities are negative. Give the left image first. If the "
            f"cameras converge, give --set model.{least}, or {least} in Python."
        )
    return None


def check_truth(pair: Pair) -> None:
    """The survey's matches suggest other readings of the truth, and the images judge between them."""
    assert pair.truth is not None
    truth, (y, x, d, _) = pair.truth, pair.survey.matches

    def wrong(disparity: np.ndarray) -> float:
        return mismatch(pair.left, pair.right, disparity)

    def refuse(problem: str) -> None:
        raise InputError(f"{pair.origin['truth']}: {problem} {_ANYWAY}")

    if len(d) < _FEWEST:
        return
    if (zeros := truth == 0).sum() >= _FEWEST:
        holes, rest = wrong(np.where(zeros, truth, np.nan)), wrong(np.where(zeros, np.nan, truth))
        if rest < _FAR_BETTER * holes:
            refuse(
                f"{zeros.mean():.1%} of it is 0, where the images do not match at a disparity of 0. If 0 "
                "marks holes, give `unknown: 0` with the pair, or make them NaN."
            )

    def at_matches(disparity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its values and the measured ones. Truth may be sparse, so each is the median around a match."""
        near = disparity[y[:, None, None] + np.arange(-3, 4)[:, None], x[:, None, None] + np.arange(-3, 4)]
        known = np.isfinite(near).any(axis=(1, 2))
        return np.nanmedian(near[known], axis=(1, 2)), d[known]

    def agreement(disparity: np.ndarray) -> float:
        stated, measured = at_matches(disparity)
        return np.sum(np.abs(stated - measured) <= pair.survey.step + _RIG_ERROR) / max(len(stated), _FEWEST)

    stated, measured = at_matches(truth)
    stated, measured = stated[measured != 0], measured[measured != 0]
    if len(stated) < _FEWEST or (agreeing := agreement(truth)) > 0.8:
        return
    with np.errstate(divide="ignore", invalid="ignore"):
        factor, product, shift = np.median([stated / measured, stated * measured, stated - measured], axis=1)
        if abs((power := np.log2(factor)) - np.rint(power)) < 0.06:  # As most resizing and coding is.
            factor = 2 ** np.rint(power)
        readings = {
            "has the opposite sign. Left (y, x) must match right (y, x − d), so negate it.": -truth,
            f"is about {factor:.3g} times the disparities that the images show, as if it was not rescaled "
            f"with them. Multiply the pair's `scale` by {factor:.3g}, or divide by that.": truth / factor,
            f"seems to be depth, since {product:.4g} / truth fits the images. Give disparities: the "
            "focal length times the baseline, over the depth.": product / truth,
            f"is about {shift:.3g} more than the disparities that the images show. Subtract that.": (
                truth - shift
            ),
            "is upside down. Turn it over.": truth[::-1],
        }
    # The plainer reading wins unless a later one is clearly better.
    scores = {
        problem: wrong(reading)
        for problem, reading in readings.items()
        if agreement(reading) > max(agreeing, 0.6)
    }
    for problem, score in scores.items():
        if score <= 1.1 * min(scores.values()) and score < _FAR_BETTER * wrong(truth):
            refuse(problem)
    if agreeing < 0.1:
        refuse("does not carry the left image onto the right. Give the left image's own disparities.")


def check_range(pair: Pair, disparities: range, tolerated: float) -> None:
    """Refuse truth outside the range. If only the share `tolerated` of it lies above, that is a warning."""
    assert pair.truth is not None
    known = pair.truth[np.isfinite(pair.truth)]
    below, above = np.sum(np.rint(known) < disparities[0]), np.sum(np.rint(known) > disparities[-1])
    if not below and not above:
        return
    low, high = known.min(), known.max()
    problem = (
        f"{pair.origin['truth']}: its disparities run from {low:g} to {high:g}, "
        f"beyond the range {disparities[0]} to {disparities[-1]}."
    )
    if below:
        if low < 0:
            problem += (
                " Left (y, x) must match right (y, x − d): negate truth that has the opposite sign, and give "
                "`unknown` if a negative value marks unknown pixels."
            )
        raise InputError(
            f"{problem} If the values are right, set model.min_disparity or the pair's `min_disparity` to "
            f"{np.floor(low):g}, with at least {np.ceil(high) - np.floor(low) + 1:g} `labels`."
        )
    if high >= max(pair.shape[1], disparities.stop) + 0.5:
        raise InputError(
            f"{problem} The images are only {pair.shape[1]} wide. Give the truth in pixels or with its "
            "`scale` (256 for KITTI's), and with NaN or `unknown` for holes."
        )
    remedy = "Raise model.labels or the pair's `labels`, or leave them out."
    if above > tolerated * len(known):
        raise InputError(f"{problem} {remedy}")
    warn(f"{problem} Those {above:,} pixels are not learned from, and count as errors. {remedy}")
