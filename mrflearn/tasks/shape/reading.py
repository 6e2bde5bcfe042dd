"""Finding and reading images, their landmarks and their starting poses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from mrflearn.io.entries import Entry, distinct, files_in
from mrflearn.io.folders import IMAGE_SUFFIXES
from mrflearn.io.images import read_image
from mrflearn.io.landmarks import LANDMARK_SUFFIXES, read_landmarks
from mrflearn.io.sources import Role, Source, find_files, source_type
from mrflearn.io.yaml_text import read_yaml
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.bridge import Dataset
from mrflearn.tasks.shape.geometry import fill, to_complex
from mrflearn.tasks.shape.options import ShapeOptions, Start
from mrflearn.tasks.shape.sample import Sample
from mrflearn.tasks.shape.synthetic import SyntheticShapes, write_shapes

_ROLES = {
    "image": Role("images", IMAGE_SUFFIXES),
    "landmarks": Role("landmarks", LANDMARK_SUFFIXES),
    "start": Role("starts", (".yaml", ".yml"), required=False, partial=True),
}
_FEWEST_PIXELS = 9


class Outlines(Dataset[ShapeOptions, Sample]):
    source_type = source_type(_ROLES)
    synthetic = (SyntheticShapes, write_shapes)

    def find(self, source: Source, root: Path, truth: bool) -> list[Entry]:
        roles = _ROLES | {"landmarks": replace(_ROLES["landmarks"], wanted=truth)}
        return [Entry(name, files) for name, files in find_files(source, root, roles).items()]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(entry for path in paths for entry in self._at(path))

    def _at(self, path: Path) -> list[Entry]:
        if (path / "images").is_dir():
            return self.find(".", path, truth=False)
        return [Entry(name, {"image": image}) for name, image in files_in([path], IMAGE_SUFFIXES)]

    def load(self, entry: Entry) -> Sample:
        files, image = entry.files, read_image(entry.files["image"])
        landmarks = _read_outline(files["landmarks"], image.shape) if "landmarks" in files else None
        start = _read_start(files["start"], image.shape) if "start" in files else None
        return Sample(entry.name, image, landmarks, start)


def _read_outline(path: Path, size: tuple[int, ...]) -> np.ndarray:
    outline = to_complex(read_landmarks(path))
    if len(outline) < 3:
        raise InputError(f"{path}: has {len(outline)} points, but an outline needs at least 3.")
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
        fault = error.errors()[0]
        raise InputError(
            f"{path}: {''.join(f'{key}: ' for key in fault['loc'])}{fault['msg']}. "
            "Write a pose like {x: 320, y: 240, scale: 1, angle: 0}."
        ) from None
    if not _within(np.array(complex(start.x, start.y)), size):
        raise InputError(
            f"{path}: x and y must lie in the image, which is {size[1]} wide and {size[0]} high."
        )
    return start


def _within(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return (points.real >= -1) & (points.real <= size[1]) & (points.imag >= -1) & (points.imag <= size[0])


DATASET = Outlines
