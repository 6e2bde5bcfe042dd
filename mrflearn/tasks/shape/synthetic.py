"""Synthetic images of deformable shapes among clutter, partly hidden."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from mrflearn.io.images import write_png
from mrflearn.io.landmarks import write_landmarks
from mrflearn.runtime.settings import Name, Settings
from mrflearn.tasks.shape.geometry import blur, fill, scatter, to_xy

# Each outline is a sum of circular motions, {frequency: amplitude}, of radius about 1.
_FORMS = {
    "leaf": {1: 1, 2: 0.1, -1: 0.1, 6: 0.13, -4: 0.19, -2: 0.06j},
    "bean": {1: 0.95, -1: 0.27, 2: 0.14j, -2: 0.1j, 3: 0.11},
}
_SMOOTH_POINTS = 360


class SyntheticShapes(Settings):
    """Grey images of one object, bent, turned, scaled and moved at random."""

    form: Annotated[Literal["leaf", "bean"], Name] = "leaf"
    """The object: a `leaf` with five lobes, or a `bean` like a kidney."""
    train: int = Field(20, ge=1, le=10_000)
    """The number of training images."""
    test: int = Field(10, ge=1, le=10_000)
    """The number of test images."""
    size: Annotated[int, Field(ge=48, le=2048)] = 192
    """The side of an image, in pixels."""
    landmarks: Annotated[int, Field(ge=3, le=_SMOOTH_POINTS)] = 60
    """The number of points on an outline."""
    contrast: float = 60.0
    """How many grey levels the object is brighter than its background."""
    noise: NonNegativeFloat = 12.0
    """The standard deviation, in grey levels, both of the pixel noise and of the smooth shading."""
    clutter: Annotated[int, Field(ge=0, le=1000)] = 10
    """The number of blobs in the background, some as bright as the object."""
    occlusion: Annotated[float, Field(ge=0, le=1)] = 0.45
    """The radius of a blob that covers part of each outline, over the object's."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 40.0
    """The largest turn either way, in degrees."""
    seed: NonNegativeInt = 0
    """The seed of everything random."""


def write_shapes(settings: SyntheticShapes, folder: Path) -> dict[str, Any]:
    """Write `train` and `test` into a folder."""
    for stream, (part, count) in enumerate({"train": settings.train, "test": settings.test}.items()):
        for i in range(count):
            image, outline = draw_shape(settings, np.random.default_rng([settings.seed, stream, i]))
            write_png(folder / part / "images" / f"{part}-{i:03}.png", image)
            write_landmarks(folder / part / "landmarks" / f"{part}-{i:03}.csv", to_xy(outline).round(2))
    return {"train": "train", "test": "test"}


def draw_shape(settings: SyntheticShapes, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An image, float32 [size, size], and its landmarks."""
    size, circle = settings.size, np.exp(2j * np.pi * np.arange(_SMOOTH_POINTS) / _SMOOTH_POINTS)
    shape = sum(amplitude * circle**frequency for frequency, amplitude in _FORMS[settings.form].items())
    for wave, push in zip(1.3 * scatter(rng, 5), 0.045 * scatter(rng, 5), strict=True):
        shape = shape + push * np.sin((shape * wave).real + rng.uniform(0, 2 * np.pi))
    scale = size * rng.uniform(0.19, 0.26)
    turn = np.exp(1j * np.radians(rng.uniform(-settings.rotation, settings.rotation)))
    outline = size * complex(*rng.uniform(0.38, 0.62, 2)) + scale * turn * shape

    def blob(centre: complex, scale: float) -> np.ndarray:
        ellipse = (circle + rng.uniform(0, 0.35) * circle.conj()) * rng.choice(circle)
        return fill(centre + scale * ellipse, (size, size))

    levels = np.zeros((size, size))
    for _ in range(settings.clutter):
        levels[blob(size * complex(*rng.random(2)), scale * rng.uniform(0.15, 0.5))] = rng.uniform(-0.7, 1.3)
    levels[fill(outline, levels.shape)] = 1
    levels[blob(rng.choice(outline), scale * settings.occlusion)] = rng.uniform(-0.3, 0.5)
    shading = blur(rng.standard_normal(levels.shape), size / 20)
    noise = rng.standard_normal(levels.shape) + (shading - shading.mean()) / shading.std()
    image = 128 + settings.contrast * (blur(levels, size / 200) - 0.5) + settings.noise * noise
    landmarks = outline[np.arange(settings.landmarks) * _SMOOTH_POINTS // settings.landmarks]
    return np.clip(image, 0, 255).astype(np.float32), landmarks
