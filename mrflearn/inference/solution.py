"""What a predictor returns."""

from typing import NamedTuple

import numpy as np


class Solution(NamedTuple):
    """A labelling, int32 [N], its energy, and a lower bound on any labelling's, if one is known."""

    labels: np.ndarray
    energy: float
    lower_bound: float | None
