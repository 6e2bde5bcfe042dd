"""Plane geometry. A point is the complex number x + iy, so a similarity transform is z → az + b."""

import numpy as np


def to_complex(xy: np.ndarray) -> np.ndarray:
    return xy[..., 0] + 1j * xy[..., 1]


def to_xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def centred(shapes: np.ndarray) -> np.ndarray:
    return shapes - shapes.mean(axis=-1, keepdims=True)


def radius(shapes: np.ndarray) -> np.ndarray:
    """The root mean square distance of the points [..., P] from their centroid: the unit of all lengths."""
    return np.sqrt(np.mean(np.abs(centred(shapes)) ** 2, axis=-1))


def signed_area(shapes: np.ndarray) -> np.ndarray:
    """The area of polygons [..., P]: positive for those that run clockwise on the screen."""
    return np.sum(shapes.conj() * np.roll(shapes, -1, axis=-1), axis=-1).imag / 2


def procrustes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes [n, P] brought to radius 1 and turned to agree, and the factor [n] that undoes this.

    Together they keep the average orientation that they had.
    """
    unit = centred(shapes) / radius(shapes)[:, None]
    mean = np.linalg.svd(unit, full_matrices=False)[2][0]
    turns = np.exp(1j * np.angle(unit @ mean.conj()))
    turns *= np.exp(-1j * np.angle(turns.sum()))
    return unit / turns[:, None], turns * radius(shapes)


def scatter(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Random points with a standard normal distribution along each axis."""
    return to_complex(rng.standard_normal((*shape, 2)))


def fill(outline: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """bool [H, W]: the pixels whose centres the closed polygon winds around."""
    height, width = size[:2]
    start, end = outline, np.roll(outline, -1)
    rows = np.arange(height)[:, None]
    y, side = np.nonzero((start.imag <= rows) != (end.imag <= rows))
    start, step = start[side], (end - start)[side]
    x = np.ceil(start.real + (y - start.imag) * step.real / step.imag)
    crossings = np.zeros((height, width + 1), np.int16)
    np.add.at(crossings, (y, np.clip(x, 0, width).astype(int)), np.where(step.imag > 0, 1, -1))
    return crossings.cumsum(axis=1, dtype=np.int16)[:, :-1] != 0


def dice(a: np.ndarray, b: np.ndarray) -> float:
    """The overlap of two masks, from 0 to 1."""
    total = int(a.sum() + b.sum())
    return 2 * int((a & b).sum()) / total if total else 1.0
