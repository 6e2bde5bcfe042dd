"""The two data terms that a boundary segment pays in one image: for the edges along it, and the region."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.tasks.shape.geometry import RADIUS, Outline, blur, fill, radius, scatter

TERMS = ("edge", "region")
# The region term is an area in square radii. This makes it about as large as the edge term.
_REGION_SCALE = 1000.0
_FLAT = 0.1
# For fitting the classifier of pixels.
_PIXELS_PER_IMAGE = 3000
_PIXEL_RIDGE = 1e-3
_NEWTON_STEPS = 10

# The distance between the taps of a profile at each level, coarse to fine, in radii.
SPACINGS = (0.09, 0.045, 0.022)
_BLURS = (2.4, 1.3, 0.7)  # In pixels of the canvas.
_STEPS = 6  # Between the taps.
_PLANES = 2  # Brightness and likeness.
_FEATURES = 2 * _STEPS * _PLANES  # Each step with and without its sign.
_FAINT = np.float32(0.15)  # Profiles of less contrast than this are not amplified.
_COPIES = 24
_PROFILE_RIDGE = 0.3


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
            gradient = (products.T @ (shares * (chance - inside))) + _PIXEL_RIDGE * weights
            hessian = (products.T * (shares * chance * (1 - chance))) @ products
            weights -= np.linalg.solve(hessian + _PIXEL_RIDGE * np.eye(len(rows)), gradient)
        form = np.zeros((count, count), np.float32)
        form[rows, columns] = weights
        return cls(form)

    def likeness(self, pixels: np.ndarray) -> np.ndarray:
        """[H, W]: the log-likelihood ratio, squashed into −1 to 1 so that no pixel can insist."""
        features = _features(pixels)
        return np.tanh((np.tensordot(self.form, features, 1) * features).sum(axis=0) / 2)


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


class Profiles(NamedTuple):
    """What the image does across the outline, learned for each piece of each segment.

    filters: [levels, K, pieces, features], Fisher's discriminants between displaced and true pieces.
    """

    filters: np.ndarray

    @classmethod
    def fit(cls, outlined: Iterable[tuple[np.ndarray, np.ndarray]], knots: np.ndarray) -> "Profiles":
        """From pyramids, each with its control points."""
        from scipy.ndimage import gaussian_filter1d

        sites, unfiltered = knots[:, 1:].size, np.zeros((*knots.shape, _FEATURES), np.float32)
        sums = np.zeros((len(SPACINGS), 2, sites, _FEATURES))
        squares, count = np.zeros((len(SPACINGS), _FEATURES, _FEATURES)), np.zeros(1)
        moves = scatter(np.random.default_rng(0), _COPIES, len(knots))
        profiles, unused = np.empty((_COPIES * sites, _FEATURES), np.float32), np.empty(moves.shape)
        for planes, points in outlined:
            count += _COPIES
            for level, spacing in enumerate(np.multiply(SPACINGS, radius(points))):
                for wrong, sigma in enumerate((0.3, 2.0)):
                    ends, spacings = _ends(points + sigma * spacing * moves), np.full(_COPIES, spacing)
                    _edge_terms(planes[level], unfiltered, knots, ends, spacings, profiles, unused)
                    sums[level, wrong] += profiles.reshape(_COPIES, sites, -1).sum(axis=0)
                    squares[level] += profiles.T @ profiles
        # Neighbouring pieces share their means, which a few images alone would leave noisy.
        means = gaussian_filter1d(sums / count, 1.5, axis=2, mode="wrap")
        within = (squares / count - np.einsum("lwsf,lwsg->lfg", means, means)) / (2 * sites)
        ridge = _PROFILE_RIDGE * np.trace(within, axis1=1, axis2=2) / _FEATURES + 1e-6
        precisions = np.linalg.inv(within + ridge[:, None, None] * np.eye(_FEATURES))
        filters = (means[:, 1] - means[:, 0]) @ precisions
        return cls(filters.reshape(len(SPACINGS), len(knots), -1, _FEATURES).astype(np.float32))


def pyramid(pixels: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """float32 [levels, planes, H, W]: what profiles are read from."""
    planes = np.array([pixels.mean(axis=0), likeness], np.float32)
    return np.array([blur(planes, sigma) for sigma in _BLURS])


class Evidence:
    """A canvas [channels, H, W], made ready for scoring many outlines."""

    def __init__(self, pixels: np.ndarray, outline: Outline, regions: Regions, profiles: Profiles) -> None:
        likeness = regions.likeness(pixels)
        self.size = likeness.shape
        self._knots, self._filters = outline.knots, profiles.filters
        self._planes = pyramid(pixels, likeness)
        # A map that is much the same everywhere locates nothing, and would only swell or shrink the outline.
        contrast = np.tanh(likeness.std() / _FLAT)
        self._field = flux_field(likeness * np.float32(-outline.winding * contrast))

    def of_shapes(self, shapes: np.ndarray, level: int) -> np.ndarray:
        """The terms [n, 2] of whole outlines, given by their control points [n, K]."""
        ends = _ends(shapes)
        edges, regions = self._edges(ends, radius(shapes), level), self._flux(ends, self._knots) / RADIUS**2
        return np.stack([edges.sum(axis=1), regions.sum(axis=1)], axis=1)

    def of_segments(self, candidates: np.ndarray, level: int) -> np.ndarray:
        """The terms [K, L², 2] of each segment, for every choice of its ends among candidates [K, L]."""
        count, labels = candidates.shape
        size = radius(candidates[:, 0])
        ends = np.array(np.broadcast_arrays(candidates.T[:, None], np.roll(candidates, -1, axis=0).T))
        ends = np.ascontiguousarray(ends.reshape(2, labels**2, count))
        # Adding the flux across each point's move leaves every outline's total as it is, and turns a
        # segment's share into the small area that it sweeps. Slaves then have far less to agree on.
        moves = np.array(np.broadcast_arrays(candidates.T[:1], candidates.T), order="C")
        across = self._flux(moves, np.tile(np.linspace(0j, 1, 3), (count, 1)))
        sides = across[:, None] - np.roll(across, -1, axis=1)
        swept = self._flux(ends, self._knots) + sides.reshape(-1, count)
        terms = np.array([self._edges(ends, np.full(labels**2, size), level), swept / size**2]).T
        return terms - terms[:, :1]

    def _edges(self, ends: np.ndarray, sizes: np.ndarray, level: int) -> np.ndarray:
        out, scratch = np.empty(ends.shape[1:]), np.empty((1, _FEATURES), np.float32)
        spacings = SPACINGS[level] * sizes
        _edge_terms(self._planes[level], self._filters[level], self._knots, ends, spacings, scratch, out)
        return out

    def _flux(self, ends: np.ndarray, knots: np.ndarray) -> np.ndarray:
        out = np.empty(ends.shape[1:])
        _flux(self._field, knots, ends, out)
        return _REGION_SCALE * out


def _ends(shapes: np.ndarray) -> np.ndarray:
    """The two ends, [2, n, K], of each segment of outlines [n, K]."""
    return np.array([shapes, np.roll(shapes, -1, axis=1)])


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


@hot_kernel
def _flux(field: np.ndarray, knots: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """The flux [n, K] through segments with `ends` [2, n, K], by the midpoint rule on each piece."""
    bottom, right = field.shape[0] - 1, field.shape[1] - 1
    for n in range(len(out)):
        for k in range(len(knots)):
            start, chord, total = ends[0, n, k], ends[1, n, k] - ends[0, n, k], 0.0
            for m in range(knots.shape[1] - 1):
                middle = start + (knots[k, m] + knots[k, m + 1]) * 0.5 * chord
                side = (knots[k, m + 1] - knots[k, m]) * chord
                x, y = min(max(middle.real, 0.0), right), min(max(middle.imag, 0.0), bottom)
                for row in range(int(y), int(y) + 2):
                    for column in range(int(x), int(x) + 2):
                        value = field[np.uintp(min(row, bottom)), np.uintp(min(column, right))]
                        share = (1 - abs(y - row)) * (1 - abs(x - column))
                        total += share * (value.real * side.imag - value.imag * side.real)
            out[n, k] = total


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
def _edge_terms(
    planes: np.ndarray,
    filters: np.ndarray,
    knots: np.ndarray,
    ends: np.ndarray,
    spacings: np.ndarray,
    profiles: np.ndarray,
    out: np.ndarray,
) -> None:
    """The terms [n, K] of segments with `ends` [2, n, K] and tap `spacings` [n], at one level.

    Each piece's profile is left in a row of `profiles`, as far as there are rows.
    """
    row = 0
    for n in range(len(out)):
        for k in range(len(knots)):
            start, chord, total = ends[0, n, k], ends[1, n, k] - ends[0, n, k], 0.0
            for m in range(knots.shape[1] - 1):
                own, row = profiles[row], min(row + 1, len(profiles) - 1)
                a, b = start + knots[k, m] * chord, start + knots[k, m + 1] * chord
                _profile(planes, a, b, spacings[n], own)
                # Short sums keep the processor from waiting on one long chain of additions.
                for first in range(0, _FEATURES, _STEPS):
                    response = np.float32(0)
                    for f in range(_STEPS):
                        response += filters[k, m, first + f] * own[first + f]
                    total += float(response)
            out[n, k] = total
