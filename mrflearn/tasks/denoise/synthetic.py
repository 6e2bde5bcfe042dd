"""Noisy images to learn from: of random regions, or of the user's clean images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from mrflearn.io.folders import IMAGE_SUFFIXES, list_files, located, visible_files
from mrflearn.io.images import read_image, to_grey, write_png
from mrflearn.io.raster import merge_equal_channels
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Settings

PARTS = ("train", "test")
REGIONS = range(10, 21)
# The part of the grey levels that an image uses. Faint images supply the small differences, where V is steep.
CONTRAST = (0.2, 1.2)


class DenoiseData(Settings):
    """Clean images with Gaussian noise added."""

    train: int = Field(10, ge=0, le=10_000)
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
    """The seed of the images and the noise."""
    source: str | None = None
    """A folder of clean images to pick from instead of drawing them. They keep their size and colour. If it
    has `train/` and `test/`, each part takes the first images of its own."""
    grey: bool = False
    """Turn the colour images of `source` to grey."""

    @property
    def inputs(self) -> list[Path]:
        """The images of `source`, which no result may replace."""
        parts = _source_images(self.source) if self.source else {}
        return [path for files in parts.values() for path in files.values()]


def make_data(settings: DenoiseData, folder: Path) -> dict[str, Any]:
    """Write `noisy/` and `clean/` into `folder`/train and `folder`/test, and return those sources."""
    memory.require(64 * settings.size**2, f"an image of size {settings.size}", "Lower `size`.")
    if not settings.train + settings.test:
        raise InputError("`train` and `test` are both 0, so there is nothing to write. Raise one.")
    sources = {}
    for seed, (part, files) in enumerate(_choose_files(settings).items()):
        rng = np.random.default_rng([settings.seed, seed])
        for name, path in files.items():
            if path:
                image = merge_equal_channels(read_image(path))
                clean = np.rint((to_grey(image) if settings.grey else image) * ((settings.labels - 1) / 255))
            else:
                clean = draw_mosaic(settings.size, settings.labels, rng)
            noisy = np.clip(clean + rng.normal(0, settings.sigma, clean.shape), 0, settings.labels - 1)
            write_png(folder / part / "clean" / f"{name}.png", clean)
            write_png(folder / part / "noisy" / f"{name}.png", noisy)
            sources[part] = part
    return sources


def draw_mosaic(size: int, labels: int, rng: np.random.Generator) -> np.ndarray:
    """A piecewise-constant image, [size, size], in which each region is the pixels nearest to a random point.

    Every region touches several others, so that a few images show most differences between grey levels.
    """
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    image, nearest = np.zeros((size, size), int), np.full((size, size), np.inf)
    contrast = max(2, round(labels * min(1, rng.uniform(*CONTRAST))))
    darkest = rng.integers(labels - contrast + 1)
    for _ in range(rng.choice(REGIONS)):
        # Unequal scales bend the borders.
        distance = np.hypot(x - rng.random(), y - rng.random()) * rng.uniform(1, 1.5)
        image[distance < nearest] = darkest + rng.integers(contrast)
        np.minimum(nearest, distance, out=nearest)
    return image


def usual_counts(source: str, train: int | None, test: int | None) -> tuple[int, int]:
    """How many images to take from a folder where the user has not said: all that it has put in each
    part, or else as many as are drawn, as far as they go round.
    """
    usual, parts = DenoiseData(), _source_images(source)
    if "" not in parts:
        return len(parts["train"]) if train is None else train, len(parts["test"]) if test is None else test
    count = len(parts[""])
    if test is None:
        test = min(usual.test, count // 2 if train is None else max(count - train, 0))
    return min(usual.train, max(count - test, 0)) if train is None else train, test


def _source_images(source: str) -> dict[str, dict[str, Path]]:
    """A folder's images under "", or those of each part if it has none but a `train/` or a `test/`."""
    folder = located(Path(), source)
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in visible_files(folder))
    if has_images or not (parts := [part for part in PARTS if (folder / part).is_dir()]):
        return {"": list_files(folder, IMAGE_SUFFIXES)}
    return {part: list_files(folder / part, IMAGE_SUFFIXES) if part in parts else {} for part in PARTS}


def _choose_files(settings: DenoiseData) -> dict[str, Mapping[str, Path | None]]:
    """For each part, its images' names and the clean files they come from, if any."""
    counts, total = {"train": settings.train, "test": settings.test}, settings.train + settings.test
    chosen: list[tuple[str, Path | None]] = [(f"{i:03}", None) for i in range(total)]
    if settings.source:
        parts = {part: list(files.items()) for part, files in _source_images(settings.source).items()}
        for part, files in parts.items():
            if len(files) < (wanted := counts.get(part, total)):
                raise InputError(
                    f"{Path(settings.source) / part}: holds {len(files)} images, but {wanted} were asked "
                    f"for. Lower `{part or 'train` or `test'}`, or add images."
                )
        if "" not in parts:
            return {part: dict(files[: counts[part]]) for part, files in parts.items()}
        chosen = [files[i] for i in np.random.default_rng(settings.seed).permutation(len(files))[:total]]
    return {"train": dict(chosen[: settings.train]), "test": dict(chosen[settings.train :])}
