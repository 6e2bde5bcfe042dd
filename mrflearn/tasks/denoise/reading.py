"""Noisy images and their clean versions, from files or from arrays."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mrflearn.io.entries import Entry, distinct, files_in
from mrflearn.io.folders import IMAGE_SUFFIXES
from mrflearn.io.images import read_image, require_same_size, to_grey
from mrflearn.io.raster import merge_equal_channels
from mrflearn.io.sources import Role, Source, find_files, source_type
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Origin
from mrflearn.tasks.bridge import Dataset
from mrflearn.tasks.denoise import DenoiseOptions, NoisyImage
from mrflearn.tasks.denoise.synthetic import DenoiseData, make_data

_ROLES = {role: Role(role, IMAGE_SUFFIXES) for role in ("noisy", "clean")}
# The share of values that may lie over a quarter of the range beyond black or white.
_MOST_OVERSHOOT = 0.1


class NoisyImages(Dataset[DenoiseOptions, NoisyImage]):
    source_type = source_type(_ROLES)
    synthetic = (DenoiseData, make_data)

    def find(self, source: Source, root: Path, truth: bool) -> list[Entry]:
        roles = _ROLES | {"clean": replace(_ROLES["clean"], wanted=truth)}
        return [Entry(name, files) for name, files in find_files(source, root, roles).items()]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(Entry(name, {"noisy": p}) for name, p in files_in(paths, IMAGE_SUFFIXES, "noisy"))

    def load(self, entry: Entry) -> NoisyImage:
        images = {role: np.rint(read_image(path)).astype(np.uint8) for role, path in entry.files.items()}
        return make_sample(images["noisy"], images.get("clean"), self.options, Origin(entry.files))


def make_sample(
    noisy: np.ndarray, clean: np.ndarray | None, options: DenoiseOptions, origin: Origin
) -> NoisyImage:
    """A checked sample from images [H, W] or [H, W, 1 to 4] of any number type. Alpha is left out."""
    noisy = grey_levels(noisy, options.labels, origin["noisy"])
    if clean is not None:
        clean = grey_levels(clean, options.labels, origin["clean"])
        require_same_size({origin["noisy"]: noisy, origin["clean"]: clean})
        clean = in_planes_of(clean, noisy)
    return NoisyImage(noisy, clean, origin=origin)


def like_input(values: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """A prediction in the range, type and shape of the array that its sample was made from."""
    result, scaled = noisy.copy(), values * (_white(_colours(noisy), "the image") / 255)
    _colours(result)[:] = np.atleast_3d(scaled if noisy.dtype.kind == "f" else np.rint(scaled))
    return result


def grey_levels(image: np.ndarray, labels: int, source: object) -> np.ndarray:
    """uint8 [H, W], or [H, W, 3] if the image has any colour. Noise beyond black and white is clipped."""
    if image.dtype.kind not in "biuf" or image.shape[2:] > (4,) or image.ndim not in (2, 3) or not image.size:
        raise InputError(
            f"{source}: expected an image of numbers, [height, width] or [height, width, 1 to 4 channels], "
            f"but got {image.dtype} of shape {image.shape}."
        )
    levels = _colours(image)
    if levels.dtype != np.uint8:
        levels = np.rint(levels.astype(float) * 255 / _white(levels, source)).clip(0, 255).astype(np.uint8)
    if levels.max() >= labels:
        raise InputError(
            f"{source}: holds grey level {levels.max()}, but model.labels is {labels}. "
            f"Raise model.labels to at least {int(levels.max()) + 1}."
        )
    return merge_equal_channels(levels) if levels.shape[2] == 3 else levels[..., 0]


def in_planes_of(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The image as grey [H, W] or as colour [H, W, 3], whichever the other is."""
    if image.ndim == other.ndim:
        return image
    return to_grey(image) if image.ndim == 3 else np.dstack([image] * 3)


def _colours(image: np.ndarray) -> np.ndarray:
    """A view [H, W, 1 or 3] without alpha."""
    channels = np.atleast_3d(image)
    return channels[..., : 3 if channels.shape[2] >= 3 else 1]


def _white(image: np.ndarray, source: object) -> int:
    """Added noise often overshoots, so the ranges of a noisy array are looser than those of a file."""
    low, high = float(image.min()), float(image.max())
    if not np.isfinite(low + high):
        raise InputError(f"{source}: the image holds NaN or infinite values. Replace them.")
    if image.dtype.kind == "u" and image.itemsize == 2:
        if high == 0 or high >= 2**12:  # Less may be 8, 10 or 12 bits.
            return 65535
    else:
        white = 1 if image.dtype.kind in "bf" and high <= 4 else 255
        if np.mean((image < -white / 4) | (image > 1.25 * white)) < _MOST_OVERSHOOT:
            return white
    raise InputError(
        f"{source}: the range is ambiguous: its {image.dtype} values run from {low:g} to {high:g}, so black "
        "and white are unknown. Scale it to 0..255, to 0..1 as floats, or to 0..65535 as uint16."
    )


DATASET = NoisyImages
