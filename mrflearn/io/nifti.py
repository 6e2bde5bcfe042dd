"""NIfTI volumes, through nibabel. Voxels stay in the order in which they are stored."""

import gzip
import math
import pickletools
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn.io.grids import Space, turned_like
from mrflearn.io.reading import decoding, open_input
from mrflearn.runtime import memory
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError

NIFTI_SUFFIXES = (".nii", ".nii.gz")
# The stored values, and two copies in float32.
BYTES_PER_VALUE = 12


def space_of(header: Any) -> Space:
    return Space(header.get_data_shape()[:3], header.get_best_affine())


def is_nifti(path: object) -> bool:
    return str(path).lower().endswith(NIFTI_SUFFIXES)


def read_nifti(path: Path | str) -> tuple[np.ndarray, Any]:
    """[X,Y,Z,C] or [X,Y,C] with the slope and intercept applied, and the header."""
    import nibabel

    open_input(path).close()
    with decoding(path, "a NIfTI file"):
        image: Any = nibabel.load(path, mmap=False)
        memory.require(BYTES_PER_VALUE * math.prod(image.shape), f"{path}: a volume of shape {image.shape}")
        # nibabel would scale in float64, which is twice the memory.
        is_scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
        values = _scaled(image.dataobj) if is_scaled else np.asanyarray(image.dataobj)
    if values.dtype.names == ("R", "G", "B"):
        values = np.stack([values[name] for name in "RGB"], axis=-1)
    if values.dtype.kind not in "biuf" or values.ndim < 2 or not values.size:
        raise InputError(f"{path}: holds {values.dtype} of shape {values.shape}. Save a volume of numbers.")
    # Vectors lie along the fifth axis, and other channels along the fourth.
    values = values.reshape(*image.shape[:3], -1).astype(values.dtype.newbyteorder("="), copy=False)
    volume = space_of(image.header)
    if not np.isfinite(volume.affine).all() or min(volume.spacing) <= 0:
        raise InputError(f"{path}: its affine gives a voxel no size. Correct the header.")
    return values, image.header


def _scaled(proxy: Any) -> np.ndarray:
    values = proxy.get_unscaled().astype(np.float32)
    values *= proxy.slope
    values += proxy.inter
    return values


def write_nifti(path: Path, values: np.ndarray, like: Any) -> None:
    """Write .nii.gz, with the header `like` but for the type and range of the values."""
    import nibabel

    header = like.copy()
    header.set_data_dtype(values.dtype)
    header["cal_min"] = header["cal_max"] = 0
    header.set_intent("none")
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    if values.ndim == 3 and len(header.get_data_shape()) == 2:
        values = values[:, :, None]
    write_bytes(path, gzip.compress(kind(values, None, header).to_bytes(), compresslevel=3, mtime=0))


def from_nnunet(scores: np.ndarray, side_file: Path, image: Space) -> np.ndarray:
    """nnU-Net's [L,Z,Y,X] on its image's grid, [X,Y,Z,L]. Its pickle is scanned, and never loaded."""
    tokens: list[Any] = []
    if side_file.stat().st_size:
        with open_input(side_file) as file, decoding(side_file, "nnU-Net's side file"):
            tokens = [
                token for op, token, _ in pickletools.genops(file) if not op.name.endswith(("PUT", "FRAME"))
            ]
    scores = scores.T
    if scores.ndim != 4 or len(image.shape) != 3:
        return scores
    if "reoriented_affine" in tokens or "original_orientation" in tokens:  # Those readers turn it to RAS.
        return turned_like(scores, Space(scores.shape[:3], np.eye(4)), image)[0]
    if "crop_bbox" in tokens and scores.shape[:3] != image.shape:  # Version 1 leaves out the empty margin.
        box = [token for token in tokens[tokens.index("crop_bbox") + 1 :] if token is not None][:6]
        if len(box) == 6 and all(isinstance(end, int) for end in box):
            first, last = np.reshape(box, (3, 2))[::-1].T
            if (last - first == scores.shape[:3]).all() and first.min() >= 0 and (last <= image.shape).all():
                whole = np.zeros((*image.shape, scores.shape[3]), scores.dtype)
                whole[..., 0] = "regions_class_order" not in tokens
                whole[tuple(map(slice, first, last))] = scores
                return whole
    return scores
