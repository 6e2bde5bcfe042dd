"""Showing a volume as a picture: a slice across each axis, one above the other."""

from typing import NamedTuple

import numpy as np


class Slices(NamedTuple):
    """Calling it cuts the picture out of an array [*shape, ...]. An image is its own picture."""

    voxels: tuple[np.ndarray, ...] = ()  # The voxel of each pixel, by axis.
    outside: np.ndarray | None = None  # The pixels around and between the slices.

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return values[self.voxels]

    def framed(self, picture: np.ndarray) -> np.ndarray:
        """A copy of an RGB picture that is pale between the slices."""
        return (
            picture.copy()
            if self.outside is None
            else np.where(self.outside[..., None], np.uint8(235), picture)
        )


def slices_through(labels: np.ndarray, spacing: tuple[float, ...] | None) -> Slices:
    """The slices that show the most of the classes after the first, stretched to their true proportions."""
    if labels.ndim == 2:
        return Slices()
    steps = np.array(spacing or (1, 1, 1)) / min(spacing or (1,))
    voxels = [
        (np.arange(round(n * step)) / step).astype(int).clip(max=n - 1)
        for n, step in zip(labels.shape, steps.clip(max=20), strict=True)
    ]
    planes = []
    for axis in range(3):
        areas = np.count_nonzero(labels > 0, axis=tuple(a for a in range(3) if a != axis))
        chosen = np.array([areas.argmax() if areas.any() else len(areas) // 2])
        grid = np.stack(np.meshgrid(*voxels[:axis], chosen, *voxels[axis + 1 :], indexing="ij"), axis=-1)
        plane = grid.squeeze(axis)
        planes.append(plane if plane.shape[0] <= plane.shape[1] else plane.swapaxes(0, 1))
    width = max(plane.shape[1] for plane in planes)
    gap, rows = max(1, width // 30), []
    for plane in planes:
        spare = width - plane.shape[1]
        rows.append(np.pad(plane, ((gap, 0), (spare // 2, spare - spare // 2), (0, 0)), constant_values=-1))
    index = np.moveaxis(np.concatenate(rows)[gap:], -1, 0)
    return Slices(tuple(index), index[0] < 0)
