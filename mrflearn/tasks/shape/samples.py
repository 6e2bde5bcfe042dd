"""Images with their landmarks and starting poses: reading them, and checking that they go together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError

from mrflearn.io.entries import Entry
from mrflearn.io.images import intensities, known_white
from mrflearn.io.landmarks import read_landmarks
from mrflearn.io.raster import TURNS, Raster, read_raster
from mrflearn.io.yaml_text import read_yaml
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.settings import Settings
from mrflearn.tasks.base import Origin, Sample, spread
from mrflearn.tasks.shape.geometry import Canvas, blur, fill, to_complex

_FEWEST_PIXELS = 9
# Landmarks may be those of the image at another size.
_FACTORS = (0.5, 4 / 3, 1.5, 2, 3, 4)
# Another reading of the landmarks must find edges this many times as strong, in one image or in a set.
# Chance decides too much among fewer points.
_GAIN_IN_ONE, _GAIN_IN_SET, _FEWEST_POINTS = 2.2, 1.6, 20
_IMAGES_COMPARED = 12


class Start(Settings):
    """A rough pose that the user gives for one image."""

    x: float
    """The column of the object's middle, in pixels."""
    y: float
    """The row of the object's middle, in pixels."""
    scale: Annotated[PositiveFloat, Field(ge=0.05, le=20)] = 1.0
    """The object's size, where 1 fills as much of the image as the training objects did."""
    angle: float = 0.0
    """Its turn from their mean orientation, in degrees clockwise."""


@dataclass(frozen=True)
class ShapeSample(Sample):
    """image: float32 [H, W] or [H, W, 3]. landmarks: complex [P], in outline order."""

    name: str
    image: np.ndarray
    landmarks: np.ndarray | None = None
    start: Start | None = None

    @property
    def truth(self) -> np.ndarray:
        assert self.landmarks is not None
        return self.landmarks


def read_sample(entry: Entry) -> ShapeSample:
    files, raster = entry.files, read_raster(entry.files["image"])
    image = _intensities(raster, files["image"])
    landmarks = _read_outline(files["landmarks"], image, raster.orientation) if "landmarks" in files else None
    start = _read_start(files["start"], image.shape) if "start" in files else None
    return ShapeSample(entry.name, image, landmarks, start, origin=Origin(files))


def _intensities(raster: Raster, path: Path) -> np.ndarray:
    """The model takes out each image's mean and contrast, so a scan of any range is stretched to 0..255."""
    values = raster.colours()
    if values.dtype != np.uint8 and np.isfinite(values).all() and not known_white(values, raster.white):
        values = values.astype(float) - values.min()
        return (255 * values / (values.max() or 1)).astype(np.float32)
    return intensities(values, path, raster.white)


def _read_outline(path: Path, image: np.ndarray, orientation: int) -> np.ndarray:
    outline, size = to_complex(read_landmarks(path)), image.shape
    if len(outline) < 3:
        raise InputError(f"{path}: has {len(outline)} points, but an outline needs at least 3.")
    if orientation != 1:  # Tools that ignore EXIF mark the stored pixels.
        stored = _turned(outline, size, orientation)
        as_shown, as_stored = _edge_strengths(image, [outline, stored])
        outline = stored if as_stored > 1.25 * as_shown else outline
    mostly_inside = _within(outline, size).mean() >= 0.5
    if mostly_inside:
        _check_placeholders(outline, size, path)
    if not mostly_inside or np.abs(outline).max() > 10 * max(size):
        raise InputError(
            f"{path}: its points lie outside the image, which is {size[1]} wide and {size[0]} high. "
            "Give x,y in pixels of this image."
        )
    if fill(outline, size).sum() < _FEWEST_PIXELS:
        raise InputError(
            f"{path}: its outline encloses next to no pixels. Give x,y in pixels, not as fractions of the "
            "image, and in order round the object."
        )
    return outline


def _check_placeholders(outline: np.ndarray, size: tuple[int, ...], path: Path) -> None:
    """Labelling tools write a hidden landmark as 0,0, as −1,−1, or as 9999,9999 and the like."""
    x, y = outline.real, outline.imag
    suspect = ((x <= 0) & (y <= 0)) | ((x == y) & ~_within(outline, size))
    if not suspect.any():
        return
    numbers = ", ".join(map(str, np.flatnonzero(suspect)[:10] + 1))
    problem = (
        f"{path}: of its {len(outline)} points, counted from 1, these lie at or beyond a corner of the "
        f"image, where labelling tools put hidden landmarks: {numbers}."
    )
    remedy = "Mark where a hidden landmark would be, or leave this image out."
    # An object may truly touch the corner. Then the way there is no longer than its other sides.
    sides, at_suspect = np.abs(outline - np.roll(outline, 1)), suspect | np.roll(suspect, 1)
    if sides[at_suspect].max() > 2 * (sides[~at_suspect].max(initial=0) or np.inf):
        raise InputError(f"{problem} {remedy}")
    warn(f"{problem} They are taken as real points. {remedy}")


def _read_start(path: Path, size: tuple[int, ...]) -> Start:
    try:
        start = Start.model_validate(read_yaml(path)[0])
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{path}: {''.join(f'{key}: ' for key in first['loc'])}{first['msg']}. "
            "Write a pose like {x: 320, y: 240, scale: 1, angle: 0}."
        ) from None
    if not _within(np.array(complex(start.x, start.y)), size):
        raise InputError(
            f"{path}: x and y must lie in the image, which is {size[1]} wide and {size[0]} high."
        )
    return start


def _within(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return (points.real >= -1) & (points.real <= size[1]) & (points.imag >= -1) & (points.imag <= size[0])


def check_agreement(samples: Sequence[ShapeSample]) -> None:
    """Refuse landmarks that lie on far stronger edges of their images when they are read in another way."""
    gains, points = [], 0
    for sample in map(samples.__getitem__, spread(len(samples), _IMAGES_COMPARED)):
        outline, size = sample.truth, sample.image.shape
        readings = {turn: _turned(outline, size, code) for code, turn in TURNS.items()}
        readings |= {f"multiplied by {factor:.3g}": factor * outline for factor in _FACTORS}
        own, *others = _edge_strengths(sample.image, [outline, *readings.values()])
        gains.append(np.divide(others, own))
        points += len(outline)
    gain, needed = np.median(gains, axis=0), _GAIN_IN_SET if len(gains) > 2 else _GAIN_IN_ONE
    if points >= _FEWEST_POINTS and gain.max() > needed:
        whose = "its points and those of the other files" if len(gains) > 1 else "its points"
        raise InputError(
            f"{sample.origin['landmarks']}: {whose} lie far better on the image's outlines when "
            f"{list(readings)[gain.argmax()]}. Give x and y in pixels from the top left corner of the image "
            "as it is here. If the row comes first, write the header row,col."
        )


def _turned(points: np.ndarray, size: tuple[int, ...], orientation: int) -> np.ndarray:
    """Where an EXIF orientation takes points, in an image that then has this size."""
    x, y = (points.imag, points.real) if orientation > 4 else (points.real, points.imag)
    x = size[1] - 1 - x if orientation in (2, 3, 6, 7) else x
    return x + 1j * (size[0] - 1 - y if orientation in (3, 4, 7, 8) else y)


def _edge_strengths(image: np.ndarray, outlines: Sequence[np.ndarray]) -> list[float]:
    """For each outline, the mean slope of the image across it at its points. Those outside find none."""
    canvas = Canvas.of(image, 0.3, np.atleast_3d(image).shape[2])
    if min(size := canvas.pixels.shape[1:]) < 2:
        return [1.0] * len(outlines)
    down, right = np.gradient(blur(canvas.pixels, 1.5), axis=(1, 2))
    strengths = []
    for points in map(canvas.from_image, outlines):
        along = np.exp(1j * np.angle(np.roll(points, -1) - np.roll(points, 1)))
        y = np.rint(points.imag).clip(0, size[0] - 1).astype(int)
        x = np.rint(points.real).clip(0, size[1] - 1).astype(int)
        across = np.linalg.norm(right[:, y, x] * along.imag - down[:, y, x] * along.real, axis=0)
        strengths.append(float(np.mean(across * _within(points, size))) + 1e-3)
    return strengths
