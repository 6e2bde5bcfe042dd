"""Where the voxels of a file lie in space, and bringing two files onto one grid without resampling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Headers hold float32, and tools round them. Directions and spacings this close are the same.
_SAME_DIRECTION = 2e-3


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
