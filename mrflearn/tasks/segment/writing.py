"""Predicted masks as files, in the form that their images had."""

from pathlib import Path

import numpy as np

from mrflearn.io.arrays import write_npy
from mrflearn.io.images import write_png
from mrflearn.io.nifti import write_nifti
from mrflearn.io.raster import read_raster
from mrflearn.io.tiff import write_stack
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.pictures import label_picture
from mrflearn.tasks.segment.file_options import MAX_LABELS, FileOptions
from mrflearn.tasks.segment.masks import mask_labels, stored_mask, whole_values
from mrflearn.tasks.segment.scene import Scene


def write(options: FileOptions, sample: Scene, prediction: Prediction, folder: Path, name: str) -> None:
    """All but the mask go in folders of their own, so that `folder` can serve as a folder of masks."""
    extras, suffix = prediction.extras, _suffix(sample)
    if len(sample.shape) == 2 and suffix != ".nii.gz":
        overlay = sample.picture() // 2 + coloured(options, prediction.values) // 2
        write_png(folder / "overlays" / f"{name}.png", overlay)
    if "confidence" in extras:
        confidence = np.rint(255 * extras["confidence"]).astype(np.uint8)
        _write(folder / "confidence" / f"{name}{suffix}", confidence, sample)
    if "probabilities" in extras:
        file = name + (suffix if sample.header else ".npy")
        _write(folder / "probabilities" / file, extras["probabilities"], sample)
    _write(folder / f"{name}{suffix}", output_mask(options, sample, prediction.values), sample)


def read(options: FileOptions, sample: Scene, folder: Path, name: str) -> Prediction:
    path = folder / f"{name}{_suffix(sample)}"
    raster = read_raster(path, volumes=True)
    values = whole_values(raster.values, sample.shape, path, "its input image")
    count = options.stated_labels or MAX_LABELS
    labels = mask_labels(values, options, count, path, raster.palette)
    if UNKNOWN in labels:
        # Without a coding, a label is its index, even if masks use that value for unknown.
        if options.stored or values.min() < 0 or values.max() >= count:
            raise InputError(f"{path}: gives some pixels no class, but a value that is ignored.")
        labels = values[..., 0]
    return Prediction(labels.astype(np.int32))


def output_mask(options: FileOptions, sample: Scene, labels: np.ndarray) -> np.ndarray:
    """The labels as the user's masks store them."""
    return stored_mask(labels, options)


def coloured(options: FileOptions, labels: np.ndarray) -> np.ndarray:
    return label_picture(labels, np.array(options.stored) if options.by_colour else None)


def _suffix(sample: Scene) -> str:
    """A volume's prediction has the format of its image."""
    if sample.header:
        return ".nii.gz"
    if len(sample.shape) == 2:
        return ".png"
    return ".tif" if str(sample.origin["image"]).lower().endswith((".tif", ".tiff")) else ".npy"


def _write(path: Path, values: np.ndarray, sample: Scene) -> None:
    if sample.header:
        write_nifti(path, values, sample.header)
    elif path.suffix == ".tif":
        write_stack(path, values, sample.spacing)
    else:
        (write_png if path.suffix == ".png" else write_npy)(path, values)
