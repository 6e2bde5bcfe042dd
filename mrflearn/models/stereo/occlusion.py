"""Pixels of the left image that the right camera does not see."""

import numpy as np


def visible_pixels(disparity: np.ndarray) -> np.ndarray:
    """bool [H, W]: the pixels of known disparity that land in the right image with nothing nearer on top."""
    matches = np.arange(disparity.shape[1]) - disparity
    y, x = np.nonzero((matches > -0.5) & (matches < disparity.shape[1] - 0.5))
    columns, own = np.rint(matches[y, x]).astype(int), disparity[y, x]
    nearest = np.zeros_like(disparity)
    np.maximum.at(nearest, (y, columns), own)
    visible = np.zeros(disparity.shape, bool)
    visible[y, x] = nearest[y, columns] <= own + 1
    return visible
