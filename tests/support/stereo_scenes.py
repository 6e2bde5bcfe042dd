"""Rendered stereo pairs with exact truth."""

from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates, spline_filter

from mrflearn.io.disparity import write_pfm
from mrflearn.io.images import write_png


@cache
def _textures(seed):
    """Those of the wall and of the box, as splines, and the generator that made them."""
    rng = np.random.default_rng(seed)
    textures = [100 * gaussian_filter(rng.normal(size=(200, 500)), 1) + level for level in (170, 70)]
    return *(spline_filter(texture[40:, :320]) for texture in textures), rng


def scene(seed=0, shape=(48, 96), shift=0.0, near=13.6, noise=3, lower=0.0, roll=0.0):
    """A slanted wall with a darker box in front of it, all of it `shift` nearer: left, right and truth.

    The right image lies `lower`, and by `roll` more at its right edge and less at its left.
    """
    (wall, box, rng), (y, x), (height, width) = _textures(seed), np.indices(shape), shape
    rng = deepcopy(rng)

    def inside(y, x):
        return (abs(y - height / 2) < height / 4) & (abs(x - 0.65 * width) < width / 6)

    def image(y, moved):
        ahead, behind = x + moved * (near + shift), x + moved * (3.3 + y / 12 + shift)
        grey, front = map_coordinates(wall, [10 + y, 50 + behind], prefilter=False), inside(y, ahead)
        grey[front] = map_coordinates(box, [10 + y[front], 50 + ahead[front]], prefilter=False)
        grey += rng.normal(0, noise, shape)
        return np.rint(grey).clip(0, 255).astype(np.uint8)

    truth = np.where(inside(y, x), near, 3.3 + y / 12) + shift
    return image(y, 0), image(y - lower - roll * (2 * x / width - 1), 1), truth.astype(np.float32)


def write_scene(name, left, right, truth):
    """Returns the pair's entry for a spec."""
    files = {"left": f"left/{name}.png", "right": f"right/{name}.png", "truth": f"truth/{name}.pfm"}
    write_png(Path(files["left"]), left)
    write_png(Path(files["right"]), right)
    write_pfm(Path(files["truth"]), truth)
    return files


def bad(disparity, truth, beyond=1):
    """The share of wrong pixels, of those whose match lies in the image."""
    matches = np.arange(truth.shape[1]) - truth
    return np.mean(~(abs(disparity - truth) <= beyond)[(matches >= 0) & (matches < truth.shape[1])])
