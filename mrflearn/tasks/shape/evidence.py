"""The two data terms that a boundary segment pays in one image: edges, then regions."""

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.tasks.shape.canvas import RADIUS
from mrflearn.tasks.shape.geometry import radius
from mrflearn.tasks.shape.outline import Outline
from mrflearn.tasks.shape.profiles import SPACINGS, Profiles, edge_costs, pyramid
from mrflearn.tasks.shape.regions import Regions, flux_field

TERMS = ("edge", "region")
# The region term is an area in square radii. This makes it about as large as the edge term.
_REGION_SCALE = 1000.0
_FLAT = 0.1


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
        ends = np.array([shapes, np.roll(shapes, -1, axis=1)])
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
        swept = self._flux(ends, self._knots) + (across[:, None] - np.roll(across, -1, axis=1)).reshape(
            -1, count
        )
        terms = np.array([self._edges(ends, np.full(labels**2, size), level), swept / size**2]).T
        return terms - terms[:, :1]

    def _edges(self, ends: np.ndarray, sizes: np.ndarray, level: int) -> np.ndarray:
        spacings = SPACINGS[level] * sizes
        return edge_costs(self._planes[level], self._filters[level], self._knots, ends, spacings)

    def _flux(self, ends: np.ndarray, knots: np.ndarray) -> np.ndarray:
        out = np.empty(ends.shape[1:])
        _flux(self._field, knots, ends, out)
        return _REGION_SCALE * out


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
                for row in (int(y), int(y) + 1):
                    for column in (int(x), int(x) + 1):
                        value = field[np.uintp(min(row, bottom)), np.uintp(min(column, right))]
                        share = (1 - abs(y - row)) * (1 - abs(x - column))
                        total += share * (value.real * side.imag - value.imag * side.real)
            out[n, k] = total
