"""Scenes of coloured shapes, with the coarse and unsure scores that a small network might give them."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt

from mrflearn.io.arrays import write_npy
from mrflearn.io.images import write_png
from mrflearn.runtime.settings import Settings
from mrflearn.tasks.segment.cells import resized

CLASSES = 4


class SegmentData(Settings):
    """Discs, boxes and rods of any colour on a shaded background, which are the classes 1, 2, 3 and 0."""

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


def make_data(settings: SegmentData, folder: Path) -> dict[str, Any]:
    for number, (split, count) in enumerate([("train", settings.train), ("test", settings.test)]):
        for i in range(count):
            rng = np.random.default_rng([settings.seed, number, i])
            image, mask = _scene(rng, settings.size)
            write_png(folder / split / "images" / f"{i:03}.png", image)
            write_png(folder / split / "masks" / f"{i:03}.png", mask)
            write_npy(folder / split / "scores" / f"{i:03}.npy", _logits(rng, mask, settings.stride))
    return {"train": "train", "test": "test"}


def _scene(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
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


def _logits(rng: np.random.Generator, mask: np.ndarray, stride: int) -> np.ndarray:
    """float16 [classes, h, w], as a network writes them."""
    shares = resized(np.eye(CLASSES)[mask], [len(mask) // stride] * 2)
    return np.moveaxis(4 * shares + rng.normal(0, 1, shares.shape), -1, 0).astype(np.float16)
