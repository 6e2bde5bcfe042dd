"""Predicted masks as files, in the form that their images had."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mrflearn.io.entries import Entry
from mrflearn.io.images import write_png, write_raster
from mrflearn.io.nifti import is_nifti
from mrflearn.io.raster import read_raster
from mrflearn.io.tiff import TiffHeader, imagej_units
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.pictures import label_picture
from mrflearn.tasks.segment.file_options import MAX_LABELS, WHITE, FileOptions
from mrflearn.tasks.segment.masks import mask_labels, stored_mask, whole_values
from mrflearn.tasks.segment.scene import Scene


def outputs(entry: Entry, confidence: bool) -> list[str]:
    """The files that `write` may make, with {} for the name. Which of them it does depends on the image."""
    name = entry.files["image"].name.lower()
    suffixes = [".nii.gz"] if is_nifti(name) else [".png"]
    suffixes += [".tif"] * name.endswith((".tif", ".tiff")) + [".npy"] * name.endswith((".npy", ".npz"))
    folders = ["", *["confidence/", "probabilities/"] * confidence]
    further = ["overlays/{}.png", *["probabilities/{}.npy"] * confidence]
    return list(dict.fromkeys([*(f"{folder}{{}}{end}" for folder in folders for end in suffixes), *further]))


def write(options: FileOptions, sample: Scene, prediction: Prediction, folder: Path, name: str) -> None:
    """All but the mask go in folders of their own, so that `folder` can serve as a folder of masks."""
    extras, suffix = prediction.extras, _suffix(sample)
    if len(sample.shape) == 2 and suffix != ".nii.gz":
        overlay = sample.picture() // 2 + coloured(options, prediction.values) // 2
        write_png(folder / "overlays" / f"{name}.png", overlay, quickly=True)
    if "confidence" in extras:
        confidence = np.rint(255 * extras["confidence"]).astype(np.uint8)
        confidence = confidence if sample.valid is None else confidence * sample.valid
        _write(folder / "confidence" / f"{name}{suffix}", confidence, sample)
    if "probabilities" in extras:
        has_place = suffix == ".nii.gz" or (suffix == ".tif" and len(sample.shape) == 2)
        _write(
            folder / "probabilities" / (name + (suffix if has_place else ".npy")),
            extras["probabilities"],
            sample,
        )
    nodata = None if sample.valid is None else _nodata(options, sample)
    _write(folder / f"{name}{suffix}", output_mask(options, sample, prediction.values), sample, nodata)


def read(options: FileOptions, sample: Scene, folder: Path, name: str) -> Prediction:
    path = folder / f"{name}{_suffix(sample)}"
    if len(sample.shape) == 2 and not path.exists() and (folder / f"{name}.png").exists():
        path = folder / f"{name}.png"  # Not every program keeps the image's format.
    raster = read_raster(path, volumes=True)
    values = whole_values(raster.values, sample.shape, path, "its input image")
    if sample.valid is not None:
        values = values.copy()
        values[~sample.valid] = np.ravel(stored_mask(np.array(0), options))[: values.shape[-1]]
    count = options.stated_labels or max(MAX_LABELS, _count(sample))
    labels = mask_labels(values, options, count, path, raster.palette)
    if UNKNOWN in labels:
        # Without a coding, a label is its index, even if masks use that value for unknown.
        if options.stored or values.min() < 0 or values.max() >= count:
            raise InputError(f"{path}: gives some pixels no class, but a value that is ignored.")
        labels = values[..., 0]
    return Prediction(labels.astype(np.int32))


def output_mask(options: FileOptions, sample: Scene, labels: np.ndarray) -> np.ndarray:
    """The labels as the user's masks store them, and unknown where the image has no data."""
    mask = stored_mask(labels, options, _count(sample))
    if sample.valid is not None:
        mask[~sample.valid] = _nodata(options, sample)
    return mask


def _count(sample: Scene) -> int:
    return 0 if sample.scores is None else sample.scores.shape[-1]


def _nodata(options: FileOptions, sample: Scene) -> int:
    """The largest number of the mask's depth that is no class, as a value or as a grey."""
    if _count(sample) > MAX_LABELS:
        return 65535
    return next(v for v in range(WHITE, -1, -1) if all(c not in (v, [v] * 3) for c in options.stored or ()))


def coloured(options: FileOptions, labels: np.ndarray) -> np.ndarray:
    return label_picture(labels, np.array(options.stored) if options.by_colour else None)


def _suffix(sample: Scene) -> str:
    """The prediction for a volume or a map has the format of its image."""
    if isinstance(sample.header, TiffHeader):
        return ".tif" if sample.header.place or len(sample.shape) == 3 else ".png"
    return ".nii.gz" if sample.header else ".png" if len(sample.shape) == 2 else ".npy"


def _write(path: Path, values: np.ndarray, sample: Scene, nodata: int | None = None) -> None:
    header, is_volume = sample.header, len(sample.shape) == 3
    if path.suffix == ".tif":
        header = replace(header, nodata=nodata)
        if is_volume and "metadata" not in header.units:
            header = replace(header, units=imagej_units(sample.spacing or (1, 1, 1)))
    write_raster(path, values, header, is_volume)
