"""Pixels of the left image that the right camera does not see."""

import numpy as np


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


def consistent_pixels(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """bool [H, W]: where the left view's disparity leads to a right pixel whose own is within 1 of it."""
    matches = np.arange(left.shape[1]) - left
    theirs = np.take_along_axis(right, np.clip(matches, 0, left.shape[1] - 1), axis=1)
    return (matches >= 0) & (matches < left.shape[1]) & (np.abs(theirs - left) <= 1)


def fill_from_background(disparity: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """Give each other pixel the smaller disparity of the nearest trusted ones to its left and its right.

    What one camera cannot see lies behind something, so it belongs to the farther surface.
    """
    width = disparity.shape[1]
    columns = np.arange(width)
    before = np.maximum.accumulate(np.where(trusted, columns, -1), axis=1)
    after = np.minimum.accumulate(np.where(trusted, columns, width)[:, ::-1], axis=1)[:, ::-1]
    # Both -1 and `width` pick the added column.
    padded = np.pad(disparity.astype(np.float32), ((0, 0), (0, 1)), constant_values=np.inf)
    filled = np.minimum(*(np.take_along_axis(padded, side, axis=1) for side in (before, after)))
    return np.where(np.isfinite(filled), filled, padded[:, :-1])
