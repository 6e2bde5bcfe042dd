"""Disparity maps: left (y, x) matches right (y, x − d)."""

import math
from pathlib import Path

import numpy as np

from mrflearn.io.images import write_png
from mrflearn.io.raster import merge_equal_channels, read_raster
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError

# KITTI's 16-bit PNGs hold 256ths of a pixel, and 0 where the disparity is unknown.
KITTI_SCALE = 256


def read_disparity(path: Path | str, scale: float | None = None, unknown: float | None = None) -> np.ndarray:
    """float32 [H,W] in pixels (stored value / scale), with NaN where the disparity is unknown.

    Integer files need a `scale`. `unknown` is the stored value that means unknown, besides NaN and ±inf.
    For integer files it defaults to 0, as in Middlebury and KITTI; give −1 where 0 is a real disparity.
    """
    stored = merge_equal_channels(read_raster(path).colours())
    if stored.ndim == 3:
        raise InputError(
            f"{path}: is a colour image, perhaps a preview. Give the disparities as PFM, .npy or a grey PNG."
        )
    if stored.dtype.kind != "f":
        if scale is None:
            raise InputError(
                f"{path}: holds whole numbers ({stored.min()} to {stored.max()}) and does not say how they "
                "map to pixels. Give `scale`, where disparity = stored value / scale: 256 for KITTI, or 1 "
                "if the values are pixels."
            )
        unknown = 0 if unknown is None else unknown
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"{path}: its scale is {scale}, but must be a positive number.")
    with np.errstate(over="ignore", invalid="ignore"):
        disparity = (stored.astype(np.float64) / (scale or 1)).astype(np.float32, order="C")
        disparity[~np.isfinite(disparity)] = np.nan
        if unknown is not None:
            disparity[stored == unknown] = np.nan
    return disparity


def mismatch(left: np.ndarray, right: np.ndarray, disparity: np.ndarray) -> float:
    """How badly disparities carry the left image onto the right: 0 if exactly, and 1 if mostly out of it.

    It is the mean difference of matched pixels on about 64 rows, in units of each image's own contrast, and
    capped so that occlusions count for little.
    """
    rows = slice(None, None, max(1, len(left) // 64))
    ours, theirs = (np.atleast_3d(image[rows]).mean(axis=2) for image in (left, right))
    matches = np.rint(np.arange(left.shape[1]) - disparity[rows])
    y, x = np.nonzero((matches >= 0) & (matches < left.shape[1]))
    if len(y) <= np.isfinite(matches).sum() / 4:
        return 1.0
    a, b = ((image - image.mean()) / (image.std() + 1e-6) for image in (ours, theirs))
    difference = a[y, x] - b[y, matches[y, x].astype(int)]
    return float(np.minimum(2 * np.abs(difference - np.median(difference)), 1).mean())


def write_pfm(path: Path | str, disparity: np.ndarray) -> None:
    """Write [H,W] as Middlebury does: little-endian, bottom row first, inf for unknown."""
    height, width = disparity.shape
    rows = np.where(np.isnan(disparity), np.inf, disparity)[::-1].astype("<f4")
    write_bytes(path, f"Pf\n{width} {height}\n-1.0\n".encode() + rows.tobytes())


def write_kitti(path: Path | str, disparity: np.ndarray) -> None:
    """Write [H,W] as KITTI does. What is negative or reaches 256 becomes unknown, and 0 becomes 1/256."""
    stored = np.maximum(np.rint(disparity * KITTI_SCALE), 1)
    write_png(path, np.where((disparity >= 0) & (stored <= 0xFFFF), stored, 0).astype(np.uint16))
