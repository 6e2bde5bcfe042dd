"""Images at the resolution at which the model works."""

from typing import NamedTuple

import numpy as np

# Images are resized so that a typical object has this radius in pixels, within a limit on their area.
RADIUS = 48
_LONGEST_MEAN_SIDE = 768
_PIXEL_CENTRE = 0.5 + 0.5j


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
        pixels = np.array(
            [
                Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR, box)
                for plane in planes
            ]
        )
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
