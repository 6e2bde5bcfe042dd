"""A rectified pair, in which left (y, x) matches right (y, x − d)."""

from dataclasses import dataclass

import numpy as np

from mrflearn.tasks.base import Arrays
from mrflearn.tasks.stereo.occlusion import visible_pixels


@dataclass(frozen=True)
class Pair(Arrays):
    """Images are float32 [H, W, 1 or 3] from 0 to 255, and the truth is in pixels, NaN where unknown.

    `visible` is bool [H, W]. `labels` and `min_disparity` are the pair's own range, if it has one.
    """

    left: np.ndarray
    right: np.ndarray
    labels: int | None = None
    truth: np.ndarray | None = None
    visible: np.ndarray | None = None
    min_disparity: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[0], self.left.shape[1]

    def unoccluded(self) -> np.ndarray:
        assert self.truth is not None
        return visible_pixels(self.truth) if self.visible is None else self.visible
