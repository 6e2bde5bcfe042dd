"""A rectified pair, in which left (y, x) matches right (y, x − d), and what each camera cannot see of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrflearn.io.images import intensities, require_same_size
from mrflearn.io.raster import Raster
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Arrays, Origin
from mrflearn.tasks.stereo.depth import Camera
from mrflearn.tasks.stereo.options import FURTHEST, StereoOptions
from mrflearn.tasks.stereo.survey import PairSurvey, survey


@dataclass(frozen=True)
class Pair(Arrays):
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
    unstated = [
        role
        for role in values
        if values[role].dtype.name == "uint16" and rasters[role].white in (None, 65535)
    ]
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
    rasters = {}
    for role, image in (("left", left), ("right", right)):
        if image.ndim not in (2, 3) or image.shape[2:] > (4,) or not image.size:
            raise InputError(
                f"{origin[role]}: expected an image, [height, width] or [height, width, 1 to 4 channels], "
                f"but got the shape {image.shape}."
            )
        channels = np.atleast_3d(image)
        rasters[role] = Raster(np.ascontiguousarray(channels[..., : 3 if channels.shape[2] >= 3 else 1]))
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


def stated_range(
    least: int | None, most: int | None, options: StereoOptions
) -> tuple[int | None, int | None]:
    """A pair's `min_disparity` and `labels`, from the ends of its range. Either end may be open."""
    least = options.min_disparity if least is None else least
    for name, value in (("min_disparity", least), ("max_disparity", most)):
        if value is not None and arguments.whole_number(name, value, -FURTHEST) > FURTHEST:
            raise InputError(f"{name} must be at most {FURTHEST}, not {value}")
    if most is None:
        return None if least is None else int(least), None
    if (most := int(most)) <= (least := int(least or 0)):
        raise InputError(f"max_disparity must be above min_disparity, but they are {most} and {least}")
    return least, most - least + 1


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
