"""Images whose truth is known, with the coarse and unsure scores that a small network might give them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from mrflearn.io.arrays import write_npy
from mrflearn.io.images import write_png
from mrflearn.runtime.settings import Name, Settings
from mrflearn.tasks.segment.cells import resized

_MOTORCYCLE_HALF = 370


class SegmentData(Settings):
    """Images with simulated scores."""

    scene: Annotated[Literal["shapes", "motorcycle"], Name] = "shapes"
    """`shapes` are discs, boxes and rods, the classes 1 to 3. `motorcycle` is a photograph that scikit-image
    ships: training crops come from its left half, and test crops from its right."""
    train: int = Field(8, ge=1, le=10_000)
    """The number of training images."""
    test: int = Field(4, ge=1, le=10_000)
    """The number of test images."""
    size: int = Field(128, ge=32, le=2048)
    """The side of an image, in pixels."""
    stride: int = Field(8, ge=1, le=16)
    """How many times coarser than the image the scores are."""
    seed: NonNegativeInt = 0
    """The seed of the random numbers."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.scene == "motorcycle" and self.size > _MOTORCYCLE_HALF:
            raise ValueError(f"size can be at most {_MOTORCYCLE_HALF}, half of the photograph")
        return self


def make_data(settings: SegmentData, folder: Path) -> dict[str, Any]:
    photograph = motorcycle() if settings.scene == "motorcycle" else None
    for number, (split, count) in enumerate([("train", settings.train), ("test", settings.test)]):
        for i in range(count):
            rng = np.random.default_rng([settings.seed, number, i])
            image, mask = (
                _crop(rng, settings.size, number, *photograph) if photograph else _shapes(rng, settings.size)
            )
            logits = simulated_logits(rng, mask, 2 if photograph else 4, settings.stride)
            write_png(folder / split / "images" / f"{i:03}.png", image)
            write_png(folder / split / "masks" / f"{i:03}.png", mask)
            write_npy(folder / split / "scores" / f"{i:03}.npy", logits)
    return {"train": "train", "test": "test"}


def motorcycle() -> tuple[np.ndarray, np.ndarray]:
    """Middlebury's photograph [500, 741, 3], and the mask of what its true depth puts near and aloft."""
    from scipy import ndimage
    from skimage.data import stereo_motorcycle

    image, _, disparity = stereo_motorcycle()
    measured = ndimage.distance_transform_edt(
        ~np.isfinite(disparity), return_distances=False, return_indices=True
    )
    disparity, (rows, columns) = disparity[tuple(measured)], np.indices(disparity.shape)
    floor = 0.1727 * rows - 0.0016 * columns - 28.8  # A plane, fitted to the lowest rows.
    parts, _ = ndimage.label(disparity > np.maximum(floor + 1.5, 33))
    return image, (parts == np.bincount(parts[parts > 0]).argmax()).astype(np.uint8)


def _crop(
    rng: np.random.Generator, size: int, half: int, image: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A square on the object's outline, within the left half (0) or the right (1)."""
    image, mask = (whole[:, half * _MOTORCYCLE_HALF :][:, :_MOTORCYCLE_HALF] for whole in (image, mask))
    centre = rng.choice(np.argwhere(mask[1:] != mask[:-1]))
    top, left = np.clip(centre - size // 2, 0, np.subtract(mask.shape, size))
    return image[top : top + size, left : left + size], mask[top : top + size, left : left + size]


def _shapes(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """An image [size, size, 3] and its mask."""
    image = resized(rng.uniform(90, 170, (3, 3, 3)), (size, size)).copy()
    mask, places = np.zeros((size, size), np.uint8), (np.indices((size, size)).T + 0.5) / size
    for label in (2, 1, 2, 1, 3, 3):
        angle, radius = rng.uniform(0, np.pi), rng.uniform(0.08, 0.18)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        along, across = np.abs((places - rng.uniform(0.1, 0.9, 2)) @ turn).T / radius
        inside = {
            1: np.hypot(along, across) < 1,
            2: (along < 1.2) & (across < 0.8),
            3: (along < 2.5) & (across < 0.2),
        }[label]
        image[inside], mask[inside] = rng.uniform(20, 235, 3), label
    return image + rng.normal(0, 8, image.shape), mask


def simulated_logits(rng: np.random.Generator, mask: np.ndarray, classes: int, stride: int) -> np.ndarray:
    """float16 [classes, h, w], as a network writes them: each class's share of a cell, and noise."""
    shares = resized(np.eye(classes)[mask], [length // stride for length in mask.shape])
    return np.moveaxis(4 * shares + rng.normal(0, 1, shares.shape), -1, 0).astype(np.float16)
