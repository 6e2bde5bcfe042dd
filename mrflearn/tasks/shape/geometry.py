"""Points, outlines and canvases. A point is the complex number x + iy, so a similarity is z → az + b."""

from typing import NamedTuple

import numpy as np

# The straight pieces into which each segment is cut for reading the image.
PIECES = 5
# How much even spacing counts against a faithful outline when control points are chosen.
_SPACING = 0.003
# Images are resized so that a typical object has this radius in pixels, within a limit on their area.
RADIUS = 48
_LONGEST_MEAN_SIDE = 768
_PIXEL_CENTRE = 0.5 + 0.5j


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


class Outline(NamedTuple):
    """Segment k runs from control point k to the next. It keeps its mean form: a point of it lies at
    `start + place · (end − start)` for a fixed complex `place`.

    controls: [K], the landmarks that are control points, ascending.
    places:   [P], each landmark's place in its segment.
    knots:    [K, PIECES + 1], evenly spaced places along each segment.
    winding:  1 if the landmarks run clockwise on the screen, else −1.
    """

    controls: np.ndarray
    places: np.ndarray
    knots: np.ndarray
    winding: float

    @classmethod
    def fit(cls, shapes: np.ndarray, controls: np.ndarray) -> "Outline":
        """From aligned shapes [n, P]."""
        places, knots = np.zeros(shapes.shape[1], complex), []
        for start, end in zip(controls, np.roll(controls, -1), strict=True):
            landmarks, own, _ = _segment(shapes, start, end)
            places[landmarks] = own
            curve = np.append(own, 1)
            along = np.append(0, np.cumsum(np.abs(np.diff(curve))))
            knots.append(np.interp(np.linspace(0, along[-1], PIECES + 1), along, curve))
        winding = -1.0 if signed_area(shapes).sum() < 0 else 1.0
        return cls(controls, places, np.array(knots), winding)

    def complete(self, points: np.ndarray) -> np.ndarray:
        """All P landmarks, from the K control points."""
        segment = np.searchsorted(self.controls, np.arange(len(self.places)), side="right") - 1
        return points[segment] + self.places * (np.roll(points, -1) - points)[segment]


def choose_controls(shapes: np.ndarray, count: int) -> np.ndarray:
    """The landmarks from which aligned shapes [n, P] are best rebuilt: the least missed go first."""
    kept = list(range(shapes.shape[1]))

    def missed(i: int) -> float:
        before, own, after = (kept[(i + step) % len(kept)] for step in (-1, 0, 1))
        return _cost(shapes, before, after) - _cost(shapes, before, own) - _cost(shapes, own, after)

    losses = [missed(i) for i in kept]
    while len(kept) > count:
        i = int(np.argmin(losses))
        del kept[i], losses[i]
        for neighbour in (i - 1, i % len(kept)):
            losses[neighbour] = missed(neighbour)
    return np.array(kept)


def _segment(shapes: np.ndarray, start: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The m landmarks from `start` up to `end`, their least-squares places, and the residuals [n, m]."""
    total = shapes.shape[1]
    landmarks = (start + np.arange((end - start) % total)) % total
    chords, offsets = shapes[:, end] - shapes[:, start], shapes[:, landmarks] - shapes[:, [start]]
    places = chords.conj() @ offsets / max(np.vdot(chords, chords).real, 1e-12)
    return landmarks, places, offsets - chords[:, None] * places


def _cost(shapes: np.ndarray, start: int, end: int) -> float:
    """The squared error along a segment, plus a term that grows with its length."""
    landmarks, places, residuals = _segment(shapes, start, end)
    length = np.abs(np.diff(shapes[:, np.append(landmarks, end)])).sum(axis=1).mean()
    # A segment that bulges far beyond its chord magnifies every error in its ends.
    bulge = np.mean(np.abs(places - 0.5) ** 2) * 0.02**2
    return float(length * (np.mean(np.abs(residuals) ** 2) + bulge + _SPACING * length**2))


class Canvas(NamedTuple):
    """pixels: float32 [channels, H, W], of mean 0 and variance 1. `zoom` is their size over the image's."""

    pixels: np.ndarray
    zoom: float

    @classmethod
    def of(cls, image: np.ndarray, relative_radius: float, channels: int) -> "Canvas":
        """For an object whose radius is about `relative_radius` times the image's `mean_side`."""
        from PIL import Image

        zoom = min(RADIUS / relative_radius, _LONGEST_MEAN_SIDE) / mean_side(image.shape)
        height, width = (max(1, int(side * zoom)) for side in image.shape[:2])
        box = (0, 0, min(width / zoom, image.shape[1]), min(height / zoom, image.shape[0]))
        planes = np.moveaxis(np.atleast_3d(image), 2, 0)
        resized = [Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR, box) for p in planes]
        pixels = np.array(resized)
        if len(pixels) != channels:
            pixels = pixels.mean(axis=0, keepdims=True).repeat(channels, axis=0)
        return cls((pixels - pixels.mean()) / max(pixels.std(), 1e-3), zoom)

    def from_image(self, points: np.ndarray) -> np.ndarray:
        return (points + _PIXEL_CENTRE) * self.zoom - _PIXEL_CENTRE

    def to_image(self, points: np.ndarray) -> np.ndarray:
        return (points + _PIXEL_CENTRE) / self.zoom - _PIXEL_CENTRE


def mean_side(size: tuple[int, ...]) -> float:
    return float(np.sqrt(size[0] * size[1]))


def blur(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian smoothing along the last two axes."""
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(planes, sigma, axes=(-2, -1), mode="nearest", truncate=2.5)
