"""Region statistics: how much each pixel looks like the inside of the object."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mrflearn.tasks.shape.canvas import blur
from mrflearn.tasks.shape.geometry import fill, radius, scatter

_PIXELS_PER_IMAGE = 3000
_RIDGE = 1e-3
_NEWTON_STEPS = 10


class Regions(NamedTuple):
    """A logistic classifier of pixels. Its log-likelihood ratio is the quadratic `form` of their features."""

    form: np.ndarray

    @classmethod
    def fit(cls, outlined: Iterable[tuple[np.ndarray, np.ndarray]], channels: int) -> "Regions":
        """From canvases [channels, H, W], each with its outline."""
        from scipy.special import expit

        count = len(_features(np.zeros((channels, 1, 1), np.float32)))
        drawn = [_draw_pixels(pixels, outline) for pixels, outline in outlined]
        features = np.concatenate([np.empty((0, count)), *(features for features, _ in drawn)])
        inside = np.concatenate([np.empty(0, bool), *(inside for _, inside in drawn)])
        totals = np.bincount(inside, minlength=2)
        shares = 0.5 / totals[inside.astype(int)]

        rows, columns = np.triu_indices(count)
        products, weights = features[:, rows] * features[:, columns], np.zeros(len(rows))
        for _ in range(_NEWTON_STEPS):
            chance = expit(products @ weights)
            gradient = (products.T @ (shares * (chance - inside))) + _RIDGE * weights
            hessian = (products.T * (shares * chance * (1 - chance))) @ products
            weights -= np.linalg.solve(hessian + _RIDGE * np.eye(len(rows)), gradient)
        form = np.zeros((count, count), np.float32)
        form[rows, columns] = weights
        return cls(form)

    def likeness(self, pixels: np.ndarray) -> np.ndarray:
        """[H, W]: the log-likelihood ratio, squashed into −1 to 1 so that no pixel can insist."""
        features = _features(pixels)
        return np.tanh((np.tensordot(self.form, features, 1) * features).sum(axis=0) / 2)


def flux_field(density: np.ndarray) -> np.ndarray:
    """complex64 [H, W]: a field whose flux out of any outline is the integral of `density` inside it.

    Of all fields with this divergence, the curl-free one is the smoothest, so a few samples along a
    segment give its flux.
    """
    from scipy import fft

    height, width = density.shape
    size = fft.next_fast_len(height + 8), fft.next_fast_len(width + 8)
    spectrum = fft.fft2(density, size)
    waves = (2 * np.pi * (fft.fftfreq(size[1]) + 1j * fft.fftfreq(size[0])[:, None])).astype(np.complex64)
    mean, waves[0, 0] = spectrum[0, 0].real / spectrum.size, np.inf
    spread = np.arange(width) - width / 2 + 1j * (np.arange(height)[:, None] - height / 2)
    field = -1j * fft.ifft2(spectrum / waves.conj())[:height, :width] + mean / 2 * spread
    return field.astype(np.complex64)


def _features(pixels: np.ndarray) -> np.ndarray:
    """[F, H, W]: a constant, the colour, the brightness around, and the texture."""
    colour, grey = blur(pixels, 1), pixels.mean(axis=0)
    texture = np.sqrt(blur(np.abs(grey - colour.mean(axis=0)), 2))
    return np.array([np.ones_like(grey), *colour, blur(grey, 3), texture])


def _draw_pixels(pixels: np.ndarray, outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features [n, F] of random pixels, mostly near the outline, and whether each is inside."""
    rng, (height, width) = np.random.default_rng(0), pixels.shape[1:]
    sigma = radius(outline) * rng.choice([0.2, 0.6], _PIXELS_PER_IMAGE)
    points = rng.choice(outline, _PIXELS_PER_IMAGE) + sigma * scatter(rng, _PIXELS_PER_IMAGE)
    y, x = np.clip(points.imag, 0, height - 1).astype(int), np.clip(points.real, 0, width - 1).astype(int)
    return _features(pixels)[:, y, x].T, fill(outline, (height, width))[y, x]
