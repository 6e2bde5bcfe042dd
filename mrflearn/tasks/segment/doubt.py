"""The pixels whose class is in doubt, their few candidates, and the evidence for each.

Wide filters need no detail, so they run on cells of about a fifth of the scores' stride, and only on the
classes that a tile has. Pixels then read the cells around them, as far as their colours are alike. Nothing
about a class depends on which others its tile has, so tiles show no seams.
"""

import math
from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np

from mrflearn.kernels.simd import LANES, aligned, padded
from mrflearn.tasks.base import Region
from mrflearn.tasks.grid import Tile, tiles
from mrflearn.tasks.segment import cells, kernels
from mrflearn.tasks.segment.measures import FAR, Regime, gaps, measure, thickness
from mrflearn.tasks.segment.scene import Scene

CANDIDATES = 4
# A class is a candidate while it is less than this far behind the best.
DOUBT = 5.0
# From here on, a softmax in float32 gives a probability of 0.
_IMPOSSIBLE = 104.0
# What is added to a filtered probability before its logarithm is taken.
_FLOOR = 0.01
# How much the filters, and the upsampling, mind a difference of colour, in units of the image's contrast.
_STRICTNESS, _PIXEL_STRICTNESS = 1.5, 2.0
# Lightness and two opponent colours. Shadows change the first, so the others count threefold.
_OPPONENT = np.array([[0.3, 0.59, 0.11], [1.5, -1.26, -0.24], [-0.51, -0.99, 1.5]], np.float32)
# In a volume, longer steps would make a tile's margin many times its size.
_LONGEST_IN_VOLUMES = 4
# Filters cost cells times classes, so with more contending classes than this, cells are twice as wide.
_CROWD = 64
# A known pixel's class comes to lead by this much. Its pull ends at this share of the image's side, or at
# edges whose squared contrasts add up to this. Noise, and changes below this share of the contrast, are free.
_PULL, _REACH, _EDGES, _FREE = 2.5, 0.5, 4.0, 0.15


def evidence_names(regime: Regime) -> list[str]:
    filters = [f"{how}, {step}" for how in ("edge-aware", "blurred") for step in regime.steps]
    second = "mask" if regime.is_mask else "probability"
    return ["logit", second, "cell", *filters, *["line"] * regime.follows_lines]


def appearance_names(channels: int, dimensions: int) -> list[str]:
    colours = ["lightness", "red", "blue"] if channels == 3 else [f"channel {c + 1}" for c in range(channels)]
    axes = ["down", "across"] if dimensions == 2 else ["axis 1", "axis 2", "axis 3"]
    textures = [f"texture {axis}, {where}" for where in ("here", "around") for axis in axes]
    return ["bias", *colours, "ridge", *textures]


def tile_side(dimensions: int, cell: int) -> int:
    """In cells."""
    return int(np.clip(768 // cell, 96, 384) if dimensions == 2 else np.clip(96 // cell, 24, 64))


class Survey:
    """What holds for a whole sample: its measures, its colours, and its grid of cells."""

    def __init__(self, sample: Scene, is_picture: bool) -> None:
        """With `is_picture` colours are shares of white, and otherwise of each channel's own range."""
        assert sample.scores is not None
        self.scores = sample.scores
        self.sample, self.measured, self.is_picture = sample, measure(sample), is_picture
        sizes = self.measured.stride / 5 / thickness(sample)
        usual, wide = (np.maximum(times * sizes + 0.8, 1).astype(int) for times in (1, 2))
        self.cell = wide if self.measured.contenders.sum() > _CROWD and self.measured.stride >= 3 else usual
        self.thickness = self.cell * thickness(sample) / (self.cell * thickness(sample)).min()
        self.colours = _colours(sample, is_picture)
        self.guide = cells.pooled(self.colours, self.cell)
        # Across thick slices, everything is an edge.
        self.contrast = max(cells.contrast(self.guide, np.flatnonzero(self.thickness < 2)), 1e-12)
        shorter = float(usual.max() / self.cell.max())
        longest = math.inf if len(sample.shape) == 2 else _LONGEST_IN_VOLUMES
        self.steps = [min(max(step * shorter, 1), longest) for step in self.measured.regime.steps]
        # How far behind a class must be to be impossible, or 0 if none is. A hard mask rules out none.
        self.limit = _IMPOSSIBLE * max(self.measured.temperature, 1)
        if sample.hard or float(self.scores.max()) - float(self.scores.min()) < self.limit:
            self.limit = 0
        self.favoured, self.bonus = self._pull()

    def tiles(self) -> list[Tile]:
        """Of the cells."""
        margins = [1 + sum(int(step / own + 0.5) for step in self.steps) for own in self.thickness]
        return tiles(self.guide.shape[:-1], tile_side(len(self.cell), self.cell.max()), margins)

    def pixels(self, region: Region) -> Region:
        """Those of a region of cells."""
        return tuple(
            slice(part.start * int(size), min(part.stop * int(size), length))
            for part, size, length in zip(region, self.cell, self.sample.shape, strict=True)
        )

    def given(self, places: tuple[np.ndarray, ...], classes: np.ndarray) -> np.ndarray:
        """The nearest scores [n, K] of some `classes` [n, K] at n pixels."""
        sides = zip(places, self.scores.shape, self.sample.shape, strict=False)
        return self.scores[*(((2 * at + 1) * own // (2 * n))[:, None] for at, own, n in sides), classes]

    def _pull(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the class of the nearest known pixel along the image, and its bonus there.

        The bonus is what that pixel's own scores need to be put right, so a click turns what the network got
        wrong in the same way, and one that agrees with the network changes little.
        """
        shape, known = self.guide.shape[:-1], self.sample.known
        if known is None or known.max() < 0:
            return np.zeros(shape, np.int16), np.zeros(shape, np.float32)
        places = np.nonzero(known >= 0)
        homes = np.ravel_multi_index([at // size for at, size in zip(places, self.cell, strict=True)], shape)
        seeds, distances = self._nearest(homes)
        best = cells.nearest(self.measured.best, known.shape)
        logits = self.given(places, np.column_stack([best[places], known[places]]))
        behind = gaps(logits, self.measured.temperature, FAR)[:, 1]
        if self.limit:  # A class that cannot spread where it is known must not surface far from there.
            behind[gaps(logits)[:, 1] >= self.limit] = 0
        bonus = (behind[seeds] + _PULL) * (1 - np.square(distances / _EDGES))
        return known[places][seeds].reshape(shape), bonus.astype(np.float32).reshape(shape)

    def _nearest(self, homes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, which of some cells is the nearest along the image, and how far, up to `_EDGES`."""
        shape = self.guide.shape[:-1]
        lengths = self.thickness * _EDGES / (_REACH * max(shape * self.thickness))
        costs = np.full((len(shape), *shape), np.inf, np.float32)
        changes = [own.swapaxes(0, axis)[:-1] for axis, own in enumerate(costs)]
        for axis, own in enumerate(changes):
            own[...] = np.square(np.diff(self.guide, axis=axis)).sum(axis=-1).swapaxes(0, axis)
        along = changes[int(np.argmax(shape))]
        free = max(_FREE * self.contrast, 1.5 * float(np.median(along)) if along.size else 0)
        for own, length in zip(changes, lengths.tolist(), strict=True):
            own[...] = np.maximum(own / free - 1, 0) + length
        seeds, distances = np.zeros(costs[0].size, np.int32), np.full(costs[0].size, _EDGES, np.float32)
        seeds[homes], distances[homes] = np.arange(len(homes)), 0
        grid = costs.reshape(len(shape), -1), np.array(costs.strides[1:]) // costs.itemsize
        for turn in range(12):  # Each pair of passes gets round one more bend.
            if not kernels.sweep(*grid, (-1) ** turn, distances, seeds) and turn:
                break
        return seeds, distances


class Doubt:
    """One tile's pixels.

    region:     where they lie in the sample.
    labels:     int16, the likeliest class of each, which stands where there is no doubt.
    places:     the n pixels in doubt, by axis, within the region.
    candidates: int16 [n, K], of which only the `allowed` count.
    """

    def __init__(self, survey: Survey, tile: Tile, wanted: np.ndarray | None = None) -> None:
        """`wanted` is bool in the sample's shape, if only some pixels are of interest."""
        self.survey, self.tile, self.region = survey, tile, survey.pixels(tile.inner)
        self.guide = np.ascontiguousarray(survey.guide[tile.outer])
        self._classes, self._behind = self._shortlist()
        homes = np.arange(len(self._classes), dtype=np.int32).reshape(self.guide.shape[:-1])
        for axis, (part, size, outer) in enumerate(zip(self.region, survey.cell, tile.outer, strict=True)):
            homes = homes.take(np.arange(part.start, part.stop) // size - outer.start, axis)
        own = cells.nearest(survey.measured.best, survey.sample.shape, self.region)
        self.labels = self._classes[:, 0].take(homes)
        in_doubt = (self._behind[:, 1] < DOUBT).take(homes) | (own != self.labels)
        self._flat = flat = np.flatnonzero(in_doubt if wanted is None else in_doubt & wanted[self.region])
        self._homes, self._own = homes.take(flat), own.take(flat)
        self.places = np.unravel_index(flat, homes.shape)

    def __len__(self) -> int:
        return len(self._own)

    @cached_property
    def candidates(self) -> np.ndarray:
        """Those of its cell, and always a pixel's own best class, which may be too thin for the cell."""
        listed = np.where(self._behind < DOUBT, self._classes, self._classes[:, :1]).take(self._homes, 0)
        lacking = np.logical_and.reduce([column != self._own for column in listed.T])
        listed[lacking, -1] = self._own[lacking]
        return listed

    @cached_property
    def allowed(self) -> np.ndarray:
        allowed = self.candidates != self.candidates[:, :1]
        allowed[:, 0] = True
        return allowed & (self._given_gaps < self.survey.limit) if self.survey.limit else allowed

    @cached_property
    def _given_gaps(self) -> np.ndarray:
        """How far the nearest scores put each candidate behind their best, [n, K]."""
        own, given = (self.survey.given(self.pixels, c) for c in (self._own[:, None], self.candidates))
        return np.subtract(own, given, dtype=float)

    @cached_property
    def pixels(self) -> tuple[np.ndarray, ...]:
        """The `places` within the sample."""
        return tuple(at + part.start for at, part in zip(self.places, self.region, strict=True))

    @cached_property
    def classes(self) -> np.ndarray:
        """Those that the tile needs, which are the columns of the cells' maps."""
        return np.flatnonzero(np.bincount(self.candidates.ravel()))

    def pixel_evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """The first two of `evidence_names`, as costs [n, K]."""
        survey = self.survey
        behind = self._read(self._gaps, cells.taps_in(self._source, self._pixel_axes), 0, self.candidates)
        if (bonus := survey.bonus[self.tile.outer].reshape(-1, 1)).any():
            favoured = survey.favoured[self.tile.outer].reshape(-1, 1)
            behind -= self.upsampled(np.where(favoured == self.classes, bonus, 0))
        behind -= reduce(np.minimum, behind.T)[:, None]  # NumPy is slow to reduce a short axis.
        if survey.measured.regime.is_mask:
            return behind, (self._given_gaps > 0).astype(np.float32)
        shares = np.exp(-behind) * self.allowed
        return behind, -shares / (shares @ np.ones((CANDIDATES, 1), np.float32))

    def cell_evidence(self) -> Iterator[np.ndarray]:
        """The rest of `evidence_names`, as negated costs [cells, padded classes]. They share one array.

        What an edge-aware filter adds to a blur of the same width says which class has this colour here.
        """
        survey, listed = self.survey, self._behind < DOUBT
        weights = np.exp(-self._behind) * listed
        weights /= weights @ np.ones((CANDIDATES, 1), np.float32)
        shares, columns = aligned(len(listed), padded(len(self.classes))), self._columns[self._classes]
        cell, slot = np.nonzero(listed & (columns >= 0))
        shares[cell, columns[cell, slot]] = weights[cell, slot]
        logs = np.empty_like(shares)

        def logarithm(values: np.ndarray) -> np.ndarray:
            return np.log(np.add(values, np.float32(_FLOOR), out=logs), out=logs)

        yield logarithm(shares)
        for strictness in (_STRICTNESS / survey.contrast, 0):
            smoothed = shares
            for step in survey.steps:
                smoothed = cells.filtered(smoothed, self._planes, strictness, step, survey.thickness)
                yield logarithm(smoothed)
        if survey.measured.regime.follows_lines:
            yield logarithm(cells.along_lines(shares, self._planes, survey.thickness))

    def appearance(self) -> np.ndarray:
        """float32 [cells, F] for `appearance_names`, each about −1 to 1: what coarse scores cannot see."""
        survey, outer = self.survey, self.survey.pixels(self.tile.outer)
        light = survey.colours[outer]
        light = light[..., 0] if light.shape[-1] == 3 else light.mean(axis=-1)
        slopes = [np.abs(np.diff(light, axis=a, prepend=light.take([0], a))) for a in range(light.ndim)]
        here = aligned(len(self._classes), LANES)
        for column, plane in enumerate([light, *slopes]):
            here[:, column] = cells.pooled(plane[..., None], survey.cell).ravel() / math.sqrt(survey.contrast)
        around = cells.filtered(here, self._planes, 0, 1, survey.thickness)
        further = cells.filtered(around, self._planes, 0, 2, survey.thickness)
        ridge = 3 * np.tanh(around[:, :1] - further[:, :1])
        textures = [0.5 * np.log(values[:, 1 : 1 + light.ndim] + 0.03) + 0.9 for values in (here, around)]
        colours = self.guide.reshape(len(here), -1)
        if survey.is_picture:  # A model for pictures takes grey ones too.
            colours = np.pad(colours, [(0, 0), (0, 3 - colours.shape[1])])
        colours = (colours - [0.5, 0, 0]) * [3, 4, 4] if colours.shape[1] == 3 else 3 * colours - 1.5
        return np.hstack([np.ones((len(here), 1)), colours, ridge, *textures], dtype=np.float32)

    def upsampled(self, values: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """[n, K] from the cells' values of each of the `classes`, or from any K `columns`."""
        columns = self._candidate_columns if columns is None else np.tile(columns, (len(self), 1))
        strictness = _PIXEL_STRICTNESS / self.survey.contrast * (self.survey.cell.max() > 1)
        return self._read(values, self._taps, strictness, columns)

    def _shortlist(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's best classes, and how far each is behind the first: [cells, K] both."""
        survey, outer, measured = self.survey, self.tile.outer, self.survey.measured
        blurs = measured.regime.is_speckled & (survey.thickness < 2)
        axes = cells.reading(outer, measured.scale / survey.cell, blurs)
        self._pixel_axes = cells.reading(self.region, measured.scale)
        spans = zip(*(cells.span(a, measured.logits.shape) for a in (axes, self._pixel_axes)), strict=True)
        self._source = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in spans)
        self._gaps = measured.gaps(self._source).reshape(-1, measured.logits.shape[-1])
        pull = survey.favoured[outer].ravel(), survey.bonus[outer].ravel()
        classes = np.zeros((len(pull[0]), CANDIDATES), np.int16)
        behind, row = np.full(classes.shape, np.inf, np.float32), np.zeros_like(self._gaps[0])
        kernels.shortlist(self._gaps, cells.taps_in(self._source, axes), *pull, row, classes, behind)
        return classes, behind - behind[:, :1]

    def _read(
        self, values: np.ndarray, taps: kernels.Taps, strictness: float, columns: np.ndarray
    ) -> np.ndarray:
        out, guide = np.empty(columns.shape, np.float32), self.guide.reshape(-1, self.guide.shape[-1])
        values, columns = np.ascontiguousarray(values, np.float32), columns.astype(np.uint16)
        kernels.upsample(values, guide, taps, np.float32(strictness), *self._readers, columns, out)
        return out

    @cached_property
    def _readers(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat places [n] and the colours [n, C] of the pixels in doubt."""
        colours = self.survey.colours
        flat = np.ravel_multi_index(self.pixels, colours.shape[:-1])
        return self._flat.astype(np.uint32), colours.reshape(-1, colours.shape[-1]).take(flat, 0)

    @cached_property
    def _taps(self) -> kernels.Taps:
        cell = self.survey.cell
        return cells.taps_in(self.tile.outer, cells.reading(self.region, cell, cell > 1))

    @cached_property
    def _planes(self) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(self.guide, -1, 0))

    @cached_property
    def _columns(self) -> np.ndarray:
        """For each class its place among the tile's `classes`, or −1."""
        columns = np.full(self._gaps.shape[1], -1, np.int16)
        columns[self.classes] = np.arange(len(self.classes))
        return columns

    @cached_property
    def _candidate_columns(self) -> np.ndarray:
        return self._columns.take(self.candidates)


def _colours(sample: Scene, is_picture: bool) -> np.ndarray:
    """float32 [*shape, C]."""
    if is_picture and sample.white:
        colours = np.multiply(sample.image, 1 / sample.white, dtype=np.float32, order="C")
    else:
        colours = np.ascontiguousarray(sample.stretched(sample.image))
        colours.clip(-0.5, 1.5, out=colours)
    if colours.shape[-1] != 3:
        return colours
    return (colours.reshape(-1, 3) @ _OPPONENT.T).reshape(colours.shape)
