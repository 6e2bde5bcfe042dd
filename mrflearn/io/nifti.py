"""NIfTI volumes in their stored order, and bringing two files onto one grid in space without resampling."""

import gzip
import math
import pickletools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrflearn.io.reading import decoding, open_input
from mrflearn.runtime import memory
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError

# Headers hold float32, and tools round them. Directions and spacings this close are the same.
_SAME_DIRECTION = 2e-3
NIFTI_SUFFIXES = (".nii", ".nii.gz")
# The stored values, and two copies in float32.
BYTES_PER_VALUE = 12


class Space(NamedTuple):
    shape: tuple[int, ...]
    affine: np.ndarray  # [4,4], from the index of a voxel to its centre

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0).tolist())


def turned_like(values: np.ndarray, space: Space, image: Space) -> tuple[np.ndarray, Space]:
    """A view of `values` [*space.shape, ...] whose axes run as nearly as they can along the image's."""
    from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

    turn, axes = io_orientation(np.linalg.pinv(image.affine) @ space.affine), len(space.shape)
    if np.isnan(turn).any() or turn[:axes, 0].max() >= axes:
        return values, space
    values = apply_orientation(values, turn[:axes])
    return values, Space(values.shape[:axes], space.affine @ inv_ornt_aff(turn, (*space.shape, 1)[:3]))


def difference(space: Space, image: Space, coarser: bool) -> str:
    """How a grid differs from the image's, if by half a voxel or more. It may be allowed to be `coarser`."""
    factors = np.ones(3)
    if len(space.shape) == len(image.shape) and coarser:
        factors[: len(image.shape)] = np.maximum(np.divide(image.shape, space.shape), 1)
    if tuple(round(n * f) for n, f in zip(space.shape, factors, strict=False)) != image.shape:
        return f"their shapes are {_listed(space.shape)} and {_listed(image.shape)}"
    coarsening = np.vstack([np.column_stack([np.diag(factors), (factors - 1) / 2]), [0, 0, 0, 1]])
    error = np.abs(np.linalg.pinv(image.affine @ coarsening) @ space.affine - np.eye(4))[:3]
    # Resamplers disagree on whether a coarser grid starts at the first voxel's corner or at its centre.
    allowed = np.where(factors > 1, 0.55, 0.49)
    drift = error[:, :3] * np.subtract((*space.shape, 1)[:3], 1)
    drifts = (error[:, :3] > _SAME_DIRECTION) & (drift > allowed[:, None])
    if drifts.any() and not np.allclose(
        space.spacing, image.spacing * factors[: len(image.shape)], rtol=_SAME_DIRECTION / 2
    ):
        return (
            f"their spacings are {_listed(space.spacing)} and {_listed(image.spacing)}, "
            f"for shapes of {_listed(space.shape)} and {_listed(image.shape)}"
        )
    if drifts.any():
        return "their affines turn the axes in different directions"
    if (error[:, 3] > allowed).any():
        ours, theirs = (_listed(grid.affine[:3, 3], ", ") for grid in (space, image))
        return f"their origins are ({ours}) and ({theirs})"
    return ""


def _listed(numbers: Sequence[float] | np.ndarray, separator: str = "×") -> str:
    return separator.join(f"{number:.7g}" for number in numbers)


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
