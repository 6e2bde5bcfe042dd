"""A real stereo pair that needs no download: Middlebury's Motorcycle, which scikit-image ships."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from mrflearn.io.disparity import write_pfm
from mrflearn.io.images import write_png
from mrflearn.runtime.settings import Settings

LABELS = 64  # At full size.


class MotorcycleData(Settings):
    """The Motorcycle pair, cut into horizontal strips that go to training and testing in turn."""

    shrink: int = Field(2, ge=1, le=16)
    """The factor by which the 741×500 images are made smaller."""
    strips: int = Field(2, ge=2, le=16)
    """The number of strips."""


def make_data(settings: MotorcycleData, folder: Path) -> dict[str, Any]:
    from skimage.data import stereo_motorcycle

    left, right, truth = (_shrunk(array, settings.shrink) for array in stereo_motorcycle())
    sources: dict[str, Any] = {"train": [], "test": []}
    for i, rows in enumerate(np.array_split(np.arange(len(left)), settings.strips)):
        part, name = "test" if i % 2 else "train", f"motorcycle-{i + 1}"
        files = {role: f"{part}/{name}/{role}.png" for role in ("left", "right")}
        files["truth"] = f"{part}/{name}/truth.pfm"
        write_png(folder / files["left"], left[rows])
        write_png(folder / files["right"], right[rows])
        write_pfm(folder / files["truth"], truth[rows] / settings.shrink)
        sources[part].append({"name": name, **files, "labels": -(-LABELS // settings.shrink)})
    return sources


def _shrunk(array: np.ndarray, factor: int) -> np.ndarray:
    """The means of square blocks. One unknown disparity makes its whole block unknown."""
    height, width = array.shape[0] // factor, array.shape[1] // factor
    blocks = array[: height * factor, : width * factor].reshape(
        height, factor, width, factor, *array.shape[2:]
    )
    return blocks.mean(axis=(1, 3))
