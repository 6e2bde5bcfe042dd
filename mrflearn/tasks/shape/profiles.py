"""Edge profiles: what the image does across the outline, learned for each piece of each segment."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.tasks.shape.geometry import blur, radius, scatter

# The distance between the taps of a profile at each level, coarse to fine, in radii.
SPACINGS = (0.09, 0.045, 0.022)
_BLURS = (2.4, 1.3, 0.7)  # In pixels of the canvas.
_STEPS = 6  # Between the taps.
_PLANES = 2  # Brightness and likeness.
_FEATURES = 2 * _STEPS * _PLANES  # Each step with and without its sign.
_FAINT = np.float32(0.15)  # Profiles of less contrast than this are not amplified.
_COPIES = 24
_RIDGE = 0.3


class Profiles(NamedTuple):
    """filters: [levels, K, pieces, features], Fisher's discriminants between displaced and true pieces."""

    filters: np.ndarray

    @classmethod
    def fit(cls, outlined: Iterable[tuple[np.ndarray, np.ndarray]], knots: np.ndarray) -> "Profiles":
        """From pyramids, each with its control points."""
        from scipy.ndimage import gaussian_filter1d

        sites = knots[:, 1:].size
        sums = np.zeros((len(SPACINGS), 2, sites, _FEATURES))
        squares, count = np.zeros((len(SPACINGS), _FEATURES, _FEATURES)), np.zeros(1)
        for planes, points in outlined:
            count += _COPIES
            for level, spacing in enumerate(np.multiply(SPACINGS, radius(points))):
                for wrong, sigma in enumerate((0.3, 2.0)):
                    moved = points + sigma * spacing * scatter(np.random.default_rng(0), _COPIES, len(points))
                    features = np.empty((*moved.shape, knots.shape[1] - 1, _FEATURES), np.float32)
                    _read_profiles(planes[level], knots, moved, spacing, features)
                    sums[level, wrong] += features.sum(axis=0).reshape(sites, -1)
                    squares[level] += features.reshape(-1, _FEATURES).T @ features.reshape(-1, _FEATURES)
        # Neighbouring pieces share their means, which a few images alone would leave noisy.
        means = gaussian_filter1d(sums / count, 1.5, axis=2, mode="wrap")
        within = (squares / count - np.einsum("lwsf,lwsg->lfg", means, means)) / (2 * sites)
        ridge = _RIDGE * np.trace(within, axis1=1, axis2=2) / _FEATURES + 1e-6
        filters = (means[:, 1] - means[:, 0]) @ np.linalg.inv(
            within + ridge[:, None, None] * np.eye(_FEATURES)
        )
        return cls(filters.reshape(len(SPACINGS), len(knots), -1, _FEATURES).astype(np.float32))


def pyramid(pixels: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """float32 [levels, planes, H, W]: what profiles are read from."""
    planes = np.array([pixels.mean(axis=0), likeness], np.float32)
    return np.array([blur(planes, sigma) for sigma in _BLURS])


def edge_costs(
    planes: np.ndarray, filters: np.ndarray, knots: np.ndarray, ends: np.ndarray, spacings: np.ndarray
) -> np.ndarray:
    """The edge term [n, K] of segments with `ends` [2, n, K] and tap `spacings` [n], at one level."""
    out = np.empty(ends.shape[1:])
    _filter_profiles(planes, filters, knots, ends, spacings, np.empty(_FEATURES, np.float32), out)
    return out


@inline
def _profile(planes: np.ndarray, start: complex, end: complex, spacing: float, out: np.ndarray) -> None:
    """The steps of each plane across the middle of a piece, with their contrast normalised."""
    side = end - start
    stride = 1j * side * (spacing / (np.sqrt(side.real**2 + side.imag**2) + 1e-9))
    first = (start + end) * 0.5 - stride * (_STEPS / 2) + (0.5 + 0.5j)
    bright = like = bright_power = like_power = np.float32(0)
    for tap in range(_STEPS + 1):
        x = np.uintp(min(max(int(first.real + tap * stride.real), 0), planes.shape[2] - 1))
        y = np.uintp(min(max(int(first.imag + tap * stride.imag), 0), planes.shape[1] - 1))
        if tap:
            out[tap - 1], out[_STEPS + tap - 1] = planes[0, y, x] - bright, planes[1, y, x] - like
            bright_power += out[tap - 1] ** 2
            like_power += out[_STEPS + tap - 1] ** 2
        bright, like = planes[0, y, x], planes[1, y, x]
    bright_gain = np.float32(1) / np.sqrt(bright_power + _FAINT * _FAINT)
    like_gain = np.float32(1) / np.sqrt(like_power + _FAINT * _FAINT)
    for i in range(_PLANES * _STEPS):
        out[i] *= bright_gain if i < _STEPS else like_gain
        out[_PLANES * _STEPS + i] = abs(out[i])


@hot_kernel
def _read_profiles(
    planes: np.ndarray, knots: np.ndarray, shapes: np.ndarray, spacing: float, out: np.ndarray
) -> None:
    for n in range(len(shapes)):
        for k in range(len(knots)):
            start, chord = shapes[n, k], shapes[n, (k + 1) % len(knots)] - shapes[n, k]
            for m in range(knots.shape[1] - 1):
                _profile(
                    planes,
                    start + knots[k, m] * chord,
                    start + knots[k, m + 1] * chord,
                    spacing,
                    out[n, k, m],
                )


@hot_kernel
def _filter_profiles(
    planes: np.ndarray,
    filters: np.ndarray,
    knots: np.ndarray,
    ends: np.ndarray,
    spacings: np.ndarray,
    features: np.ndarray,
    out: np.ndarray,
) -> None:
    for n in range(len(out)):
        for k in range(len(knots)):
            start, chord, total = ends[0, n, k], ends[1, n, k] - ends[0, n, k], 0.0
            for m in range(knots.shape[1] - 1):
                _profile(
                    planes,
                    start + knots[k, m] * chord,
                    start + knots[k, m + 1] * chord,
                    spacings[n],
                    features,
                )
                # Short sums keep the processor from waiting on one long chain of additions.
                for first in range(0, _FEATURES, _STEPS):
                    response = np.float32(0)
                    for f in range(_STEPS):
                        response += filters[k, m, first + f] * features[first + f]
                    total += float(response)
            out[n, k] = total
