"""Noisy images to learn from: of random shapes, or of the user's clean images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from mrflearn import memory
from mrflearn.errors import InputError
from mrflearn.files.folders import IMAGE_SUFFIXES, list_files
from mrflearn.files.images import read_image, to_grey, write_png
from mrflearn.models.entries import refuse_strangers
from mrflearn.section import Section

SHAPES = range(8, 15)


class DenoiseData(Section):
    """Clean images with Gaussian noise added."""

    train: int = Field(10, ge=1, le=10_000)
    """The number of training images."""
    test: int = Field(10, ge=0, le=10_000)
    """The number of test images."""
    size: PositiveInt = 64
    """The height and width of the drawn images."""
    sigma: NonNegativeFloat = 15.0
    """The standard deviation of the noise, in grey levels."""
    labels: int = Field(256, ge=2, le=256)
    """The number of grey levels."""
    seed: NonNegativeInt = 0
    """The seed of the shapes and the noise."""
    source: str | None = None
    """A folder of clean images to pick from instead of drawing shapes. They keep their size."""


def make_data(settings: DenoiseData, folder: Path) -> dict[str, Any]:
    """Write `noisy/` and `clean/` into `folder`/train and `folder`/test, and return those sources."""
    memory.require(64 * settings.size**2, f"an image of size {settings.size}", "Lower `size`.")
    sources = {}
    for seed, (part, files) in enumerate(_choose_files(settings).items()):
        rng = np.random.default_rng([settings.seed, seed])
        for role in ("clean", "noisy"):
            refuse_strangers(folder / part / role, {f"{name}.png" for name in files}, IMAGE_SUFFIXES)
        for name, path in files.items():
            if path:
                clean = np.rint(to_grey(read_image(path)) * ((settings.labels - 1) / 255))
            else:
                clean = draw_shapes(settings.size, settings.labels, rng)
            noisy = np.clip(clean + rng.normal(0, settings.sigma, clean.shape), 0, settings.labels - 1)
            write_png(folder / part / "clean" / f"{name}.png", clean)
            write_png(folder / part / "noisy" / f"{name}.png", noisy)
            sources[part] = part
    return sources


def draw_shapes(size: int, labels: int, rng: np.random.Generator) -> np.ndarray:
    """A piecewise-constant image, [size, size], of overlapping ellipses, rectangles and triangles."""
    image = np.full((size, size), rng.integers(labels))
    for inside in _shapes(size, rng):
        image[inside] = rng.integers(labels)
    return image


def _shapes(size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    # The large ones come first, so that they do not hide the small ones.
    for radius in np.sort(rng.uniform(0.1, 0.4, rng.choice(SHAPES)))[::-1]:
        turned = (x - rng.random() + 1j * (y - rng.random())) * np.exp(2j * np.pi * rng.random()) / radius
        u, v = np.abs(turned.real), turned.imag / rng.uniform(0.5, 1)
        outlines = (np.hypot(u, v), np.maximum(u, np.abs(v)), np.maximum(2 * u + v, -v))
        yield outlines[rng.integers(len(outlines))] < 1


def _choose_files(settings: DenoiseData) -> dict[str, dict[str, Path | None]]:
    """For each part, its images' names and the clean files they come from, if any."""
    total = settings.train + settings.test
    chosen: list[tuple[str, Path | None]] = [(f"{i:03}", None) for i in range(total)]
    if settings.source:
        files = list(list_files(Path(settings.source).expanduser(), IMAGE_SUFFIXES).items())
        if len(files) < total:
            raise InputError(
                f"{settings.source}: holds {len(files)} images, but {settings.train} for training and "
                f"{settings.test} for testing were asked for. Lower `train` or `test`, or add images."
            )
        chosen = [files[i] for i in np.random.default_rng(settings.seed).permutation(len(files))[:total]]
    return {"train": dict(chosen[: settings.train]), "test": dict(chosen[settings.train :])}
