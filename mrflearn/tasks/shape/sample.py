"""An image with the outline of one object."""

from dataclasses import dataclass

import numpy as np

from mrflearn.tasks.base import Arrays
from mrflearn.tasks.shape.options import Start


@dataclass(frozen=True)
class Sample(Arrays):
    """image: float32 [H, W] or [H, W, 3]. landmarks: complex [P], in outline order."""

    name: str
    image: np.ndarray
    landmarks: np.ndarray | None = None
    start: Start | None = None

    @property
    def truth(self) -> np.ndarray:
        assert self.landmarks is not None
        return self.landmarks
