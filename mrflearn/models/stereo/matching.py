"""Matching costs: how unlike left (y, x) is to right (y, x − d), as bytes."""

import numpy as np

from mrflearn.files.images import to_grey


def grey(image: np.ndarray) -> np.ndarray:
    """int16 [H, W] from [H, W, 1 or 3]."""
    return to_grey(image if image.shape[2] == 3 else image[..., 0]).astype(np.int16)


def absolute_differences(left: np.ndarray, right: np.ndarray, labels: int) -> np.ndarray:
    """The paper's cost, uint8 [N, L]. A match beyond the right image's edge takes its first column."""
    ours = grey(left).astype(np.uint8)[..., None]
    padded = np.pad(grey(right).astype(np.uint8), ((0, 0), (labels - 1, 0)), mode="edge")
    theirs = np.lib.stride_tricks.sliding_window_view(padded, labels, axis=1)[..., ::-1]
    costs = np.maximum(ours, theirs, order="C")
    costs -= np.minimum(ours, theirs)
    return costs.reshape(-1, labels)
