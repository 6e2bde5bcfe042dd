"""NIfTI volumes, through nibabel. Voxels stay in the order in which they are stored."""

import gzip
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mrflearn.io.atomic import write_bytes
from mrflearn.io.reading import decoding, open_input
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError

if TYPE_CHECKING:
    from mrflearn.io.raster import Raster

NIFTI_SUFFIXES = (".nii", ".nii.gz")
# nibabel scales in float64, and we keep a copy in float32.
BYTES_PER_VALUE = 16
# Headers hold float32, and tools round them. Grids this close, in voxels, are the same.
SAME_PLACE = 0.05


class Space(NamedTuple):
    """Where a volume's voxels lie."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def of(cls, header: Any) -> "Space":
        return cls(header.get_data_shape()[:3], header.get_best_affine())

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0).tolist())


def is_nifti(path: object) -> bool:
    return str(path).lower().endswith(NIFTI_SUFFIXES)


def read_nifti(path: Path | str) -> tuple[np.ndarray, Any]:
    """[X,Y,Z,C] or [X,Y,C] with the slope and intercept applied, and the header."""
    import nibabel

    open_input(path).close()
    with decoding(path, "a NIfTI file"):
        image: Any = nibabel.load(path, mmap=False)
        memory.require(BYTES_PER_VALUE * math.prod(image.shape), f"{path}: a volume of shape {image.shape}")
        values = np.asanyarray(image.dataobj)
    if values.dtype.names == ("R", "G", "B"):
        values = np.stack([values[name] for name in "RGB"], axis=-1)
    if values.dtype.kind not in "biuf" or values.ndim < 2 or not values.size:
        raise InputError(f"{path}: holds {values.dtype} of shape {values.shape}. Save a volume of numbers.")
    # Vectors lie along the fifth axis, and other channels along the fourth.
    values = values.reshape(*image.shape[:3], -1).astype(values.dtype.newbyteorder("="), order="C")
    volume = Space.of(image.header)
    if not np.isfinite(volume.affine).all() or min(volume.spacing) <= 0:
        raise InputError(f"{path}: its affine gives a voxel no size. Correct the header.")
    return values, image.header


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


def require_same_grid(volume: "Raster", path: Path, image: "Raster", image_path: Path, coarser: bool) -> None:
    """Refuse a volume whose voxels lie elsewhere than the image's, though they may be `coarser`."""
    if not (volume.header and image.header):
        return
    if difference := _difference(Space.of(volume.header), Space.of(image.header), coarser):
        raise InputError(
            f"{path} and {image_path} lie on different grids: {difference}. Resample the first to the "
            "second's grid or, if its voxels do match, save it with the second's affine."
        )


def _difference(volume: Space, image: Space, coarser: bool) -> str:
    from nibabel import aff2axcodes

    ours, theirs = ("".join(code or "?" for code in aff2axcodes(v.affine)) for v in (volume, image))
    if ours != theirs:
        return f"their orientations are {ours} and {theirs}"
    factors = np.ones(3)
    if len(volume.shape) == len(image.shape) and coarser:
        factors[: len(image.shape)] = np.maximum(np.divide(image.shape, volume.shape), 1)
    if tuple(round(n * f) for n, f in zip(volume.shape, factors, strict=False)) != image.shape:
        return f"their shapes are {_listed(volume.shape)} and {_listed(image.shape)}"

    expected = image.affine @ np.vstack(
        [np.column_stack([np.diag(factors), (factors - 1) / 2]), [0, 0, 0, 1]]
    )
    error = np.linalg.pinv(expected) @ volume.affine - np.eye(4)
    last = np.subtract((*volume.shape, 1)[:3], 1)
    corners = np.array([[*corner, 1] for corner in itertools.product(*((0, n) for n in last))])
    # Resamplers disagree on whether a coarser grid starts at the first voxel's corner or at its centre.
    allowed = SAME_PLACE + 0.5 * (factors > 1)
    if (np.abs(corners @ error.T)[:, :3] <= allowed).all():
        return ""
    if (np.abs(np.diag(error)[:3]) * last > allowed / 2).any() and not np.allclose(
        volume.spacing, np.multiply(image.spacing, factors[: len(image.shape)]), rtol=1e-4
    ):
        return (
            f"their spacings are {_listed(volume.spacing)} and {_listed(image.spacing)}, "
            f"for shapes of {_listed(volume.shape)} and {_listed(image.shape)}"
        )
    if (np.abs(error[:3, 3]) > allowed).any():
        ours, theirs = (_listed(space.affine[:3, 3], ", ") for space in (volume, image))
        return f"their origins are ({ours}) and ({theirs})"
    return "their affines turn the axes in different directions"


def _listed(numbers: Sequence[float] | np.ndarray, separator: str = "×") -> str:
    return separator.join(f"{number:g}" for number in numbers)
