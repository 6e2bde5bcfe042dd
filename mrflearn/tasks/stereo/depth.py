"""From disparities to space: a rig's calibration, depth, and coloured points."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrflearn.io.reading import decoding, read_text
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError

# KITTI's projections of the left and right camera, in 2015 and the raw data, and in 2012 and odometry.
_COLOUR, _GREY = (("P_rect_02", "P_rect_03"), ("P2", "P3")), (("P_rect_00", "P_rect_01"), ("P0", "P1"))
# Rectification crops the images of one rig a little differently from day to day.
SAME_SIZE = 0.03


class Camera(NamedTuple):
    """The left camera, in pixels but for the `baseline`.

    doffs:  how much further right the right camera's principal point lies.
    centre: the principal point, y and x. Default: the middle of the image.
    """

    focal: float
    baseline: float
    doffs: float = 0.0
    centre: tuple[float, float] | None = None

    def checked(self, source: object) -> "Camera":
        if not (0 < self.focal < math.inf and 0 < self.baseline < math.inf and math.isfinite(self.doffs)):
            raise InputError(
                f"{source}: the focal length is {self.focal:g}, the baseline {self.baseline:g} and doffs "
                f"{self.doffs:g}. All must be finite, and the first two positive."
            )
        return self

    def depth(self, disparity: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """float32 [H, W] in the baseline's unit. It is NaN where not valid, and at or beyond infinity."""
        parallax = disparity + np.float32(self.doffs)
        return np.float32(self.focal * self.baseline) / np.where(valid & (parallax > 0), parallax, np.nan)


def read_camera(path: Path, shape: tuple[int, ...]) -> Camera:
    """From Middlebury's calib.txt or a calibration file of KITTI's, for images [H, W, channels]."""
    lines = dict(re.findall(r"^[ \t]*(\w+)[ \t]*[=:](.*)$", read_text(path, max_bytes=2**16), re.MULTILINE))

    def numbers(key: str) -> np.ndarray:
        return np.array(re.sub(r"[][;,]", " ", lines[key]).split(), float)

    rigs = _COLOUR + _GREY if shape[2] == 3 else _GREY + _COLOUR
    views = next((views for views in rigs if lines.keys() >= {*views}), None)
    if not views and not lines.keys() >= {"cam0", "doffs", "baseline"}:
        raise InputError(
            f"{path}: is neither Middlebury's calibration, with cam0, doffs and baseline, nor KITTI's, with "
            "P_rect_02 and P_rect_03, or P2 and P3. Give one of those, or --focal and --baseline."
        )
    with decoding(path, "a calibration"), np.errstate(divide="ignore", invalid="ignore"):
        if views:
            left, right = (numbers(view).reshape(3, 4) for view in views)
            baseline, doffs = (left[0, 3] - right[0, 3]) / left[0, 0], right[0, 2] - left[0, 2]
            size_keys = [views[0].replace("P_", "S_")] if "_" in views[0] else []
        else:
            left, [baseline], [doffs] = numbers("cam0").reshape(3, 3), numbers("baseline"), numbers("doffs")
            size_keys = ["width", "height"]
        size = [side for key in size_keys if key in lines for side in numbers(key)]
    if len(size) == 2 and not np.allclose(size[::-1], shape[:2], rtol=SAME_SIZE):
        raise InputError(
            f"{path}: is for images of {size[1]:g}×{size[0]:g}, but these are {shape[0]}×{shape[1]}. "
            "Give their own calibration, or --focal and --baseline."
        )
    return Camera(left[0, 0], baseline, doffs, (left[1, 2], left[0, 2])).checked(path)


def write_points(path: Path, camera: Camera, depth: np.ndarray, image: np.ndarray) -> None:
    """A PLY file of the pixels whose depth is finite: x to the right, y downwards and z ahead."""
    y, x = np.nonzero(np.isfinite(depth))
    middle_y, middle_x = camera.centre or ((size - 1) / 2 for size in depth.shape)
    points, z = np.empty(len(y), [("place", "<f4", 3), ("colour", "u1", 3)]), depth[y, x]
    points["place"] = np.column_stack(
        [(x - middle_x) * z / camera.focal, (y - middle_y) * z / camera.focal, z]
    )
    points["colour"] = np.rint(image[y, x])
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    write_bytes(path, "\n".join(header).encode() + points.tobytes())
