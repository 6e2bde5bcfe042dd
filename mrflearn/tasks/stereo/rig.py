"""The rig that took a pair: its calibration, and the errors that an imperfect rectification leaves.

A camera that is tilted, rolled, turned or zoomed a little moves the pixels by a quadratic surface. How far
that moves the rows shows in each pair. What it adds to the disparities shows only against the truth.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrflearn.io.reading import decoding, read_text
from mrflearn.kernels.jit import hot_kernel
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError

# KITTI's projections of the left and right camera, in 2015 and the raw data, and in 2012 and odometry.
_COLOUR, _GREY = (("P_rect_02", "P_rect_03"), ("P2", "P3")), (("P_rect_00", "P_rect_01"), ("P0", "P1"))
# Rectification crops the images of one rig a little differently from day to day.
_SAME_SIZE = 0.03
# So many pixels of a row move up or down together.
_RUN = 16
_TERMS = np.array([(0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)])  # The powers of y and of x.
# Larger errors are wrong matches, which say nothing about the rig.
_LARGEST_ERROR = 2.5
_LEAST_PAIRS, _LEAST_POINTS, _MOST_POINTS = 3, 1000, 20_000
# An offset is kept if it takes this share off the errors of pairs that it was not fitted to.
_LEAST_GAIN = 0.1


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
    if len(size) == 2 and not np.allclose(size[::-1], shape[:2], rtol=_SAME_SIZE):
        raise InputError(
            f"{path}: is for images of {size[1]:g}×{size[0]:g}, but these are {shape[0]}×{shape[1]}. "
            "Give their own calibration, or --focal and --baseline."
        )
    return Camera(left[0, 0], baseline, doffs, (left[1, 2], left[0, 2])).checked(path)


# Rows that are apart. Right (y + offset, x) belongs in row y.


def row_offsets(surface: np.ndarray, y: np.ndarray, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At some pixels of the right image."""
    return _terms(y, x, shape) @ surface


def _terms(y: np.ndarray, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Those of a quadratic surface, [n, 6], for coordinates that run from −1 to 1 along the longer side."""
    v, u = ((2 * a - size) / max(shape) for a, size in zip((y, x), shape, strict=True))
    return np.stack([np.ones_like(u), v, u, u * v, v * v, u * u], axis=-1)


def fit_rows(dy: np.ndarray, y: np.ndarray, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The surface through the offsets `dy` of some pixels of the right image; 0 if chance explains them."""
    surface, terms = np.zeros(6), _terms(y, x, shape)
    if not len(terms):
        return surface
    surface[0] = np.median(dy)
    # Wrong matches count for ever less. The ridge keeps the surface flat where no match says otherwise.
    ridge = np.diag([1e-6, 0.1, 0.1, 0.3, 0.3, 0.3])
    for reach in (4, 2.5, 1.5, 0.8, 0.5, 0.3, 0.3):
        weighted = terms.T / (1 + ((dy - terms @ surface) / reach) ** 2) ** 2
        surface = np.linalg.solve(weighted @ terms + ridge, weighted @ dy)
    chance = 4 * np.median(np.abs(dy - terms @ surface)) * math.sqrt(len(surface) / len(terms))
    return surface * (np.sqrt(np.mean((terms @ surface) ** 2)) > chance)


def aligned_rows(right: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """The right image, float32 [H, W, channels], with its rows where the left one has them."""
    (height, width, channels), out = right.shape, np.empty(right.shape, np.float32)
    image, out_rows = np.ascontiguousarray(right, np.float32).reshape(height, -1), out.reshape(height, -1)

    def resample(top: int, bottom: int) -> None:
        y, x = np.mgrid[top:bottom, _RUN // 2 : width + _RUN - 1 + _RUN // 2 : _RUN]
        row, t = np.divmod(y + row_offsets(surface, y, x, (height, width)), 1)
        # Linear weights would blur, so these are cubic.
        cubics = -0.75 * t * (1 - t) ** 2, (1.25 * t - 2.25) * t * t + 1, -0.75 * t * t * (1 - t)
        a, b, d = np.array(cubics, np.float32)
        rows = (row + np.arange(-1, 3)[:, None, None]).clip(0, height - 1).astype(np.uintp)
        _mix_rows(image, rows, np.stack([a, b, 1 - a - b - d, d]), _RUN * channels, out_rows[top:bottom])
        out[top:bottom].clip(0, 255, out=out[top:bottom])

    threads.split(resample, height, out.size)
    return out


@hot_kernel
def _mix_rows(image: np.ndarray, rows: np.ndarray, weights: np.ndarray, run: int, out: np.ndarray) -> None:
    """Each run of values is a weighted sum of four rows. `rows` and `weights` are [4, len(out), runs]."""
    for y in range(len(out)):
        for j in range(rows.shape[2]):
            p, q, r, s = rows[0, y, j], rows[1, y, j], rows[2, y, j], rows[3, y, j]
            a, b, c, d = weights[0, y, j], weights[1, y, j], weights[2, y, j], weights[3, y, j]
            for i in range(np.uintp(j * run), np.uintp(min((j + 1) * run, out.shape[1]))):
                out[y, i] = a * image[p, i] + b * image[q, i] + c * image[r, i] + d * image[s, i]


# The offset of the disparities, which all pairs of a rig share.


class RigErrors(NamedTuple):
    """The truth minus the prediction at some pixels of a pair, [n], and their terms, [n, 6]."""

    shape: tuple[int, ...]
    values: np.ndarray
    terms: np.ndarray

    @classmethod
    def of(cls, errors: np.ndarray) -> "RigErrors":
        pixels = np.argwhere(np.abs(errors) < _LARGEST_ERROR)
        y, x = pixels[:: len(pixels) // _MOST_POINTS + 1].T
        down, across = _powers(errors.shape)
        return cls(errors.shape, errors[y, x], down[y] * across[x])


def fit_offset(pairs: Sequence[RigErrors]) -> dict[str, np.ndarray]:
    """The `offset` and the `rig_shape`, or nothing unless the pairs have one size and share an offset."""
    pairs = [pair for pair in pairs if len(pair.values) >= _LEAST_POINTS]
    if len(pairs) < _LEAST_PAIRS:
        return {}
    shape = np.median([pair.shape for pair in pairs], axis=0)
    if not all(is_about(pair.shape, shape) for pair in pairs):
        return {}
    before = after = 0.0
    for pair in pairs:
        others = _least_squares([other for other in pairs if other is not pair])
        before += np.abs(pair.values).mean()
        after += np.abs(pair.values - pair.terms @ others).mean()
    return {"offset": _least_squares(pairs), "rig_shape": shape} if after < (1 - _LEAST_GAIN) * before else {}


def offset_of(offset: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """What to add to the disparities [H, W]."""
    down, across = _powers(shape)
    return ((down * offset) @ across.T).astype(np.float32)


def _powers(shape: tuple[int, ...]) -> list[np.ndarray]:
    """Each term's factor for each row, [H, 6], and for each column, [W, 6]."""
    return [np.linspace(-1, 1, size)[:, None] ** powers for size, powers in zip(shape, _TERMS.T, strict=True)]


def _least_squares(pairs: Sequence[RigErrors]) -> np.ndarray:
    """Each pair counts the same. A slight ridge keeps the surface flat where there is no truth."""
    matrix = sum(np.einsum("ni,nj->ij", p.terms, p.terms) / len(p.values) for p in pairs) / len(pairs)
    vector = sum(np.einsum("ni,n->i", p.terms, p.values) / len(p.values) for p in pairs) / len(pairs)
    return np.linalg.solve(matrix + 1e-3 * np.eye(len(_TERMS)), vector)


def is_about(shape: tuple[int, ...], other: np.ndarray) -> bool:
    return np.allclose(shape, other, rtol=_SAME_SIZE)
