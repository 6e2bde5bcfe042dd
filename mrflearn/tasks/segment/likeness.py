"""Three judges of how well a mask or scores go with an image or a mask, on a small grid of probes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.tasks.classes import confusion_matrix
from mrflearn.tasks.segment.layout import Box, Shape

_PROBES = {2: 4096, 3: 8192}
# With fewer probes than this, anything can happen by chance.
_FEWEST = 256
# A place for each label in a small space, so that any number of classes costs the same.
_CODES = np.random.default_rng(0).normal(size=(64, 6)).astype(np.float32).T
_CODES /= np.linalg.norm(_CODES, axis=0)

# A mask or scores as planes [K, *grid], which may be flipped or shifted, and what measures them.
Measured = tuple[np.ndarray, Callable[[np.ndarray], float]]


class Judge(ABC):
    """Unless a judge says otherwise, agreement is in standard deviations of what chance gives."""

    grid: Shape
    plain = 4.5  # Beyond this, no further judge is asked.
    ample = 8.0  # Beyond this, only the readings that are cheap or likely are tried.
    clear = 2.5  # The difference that decides between two readings of which one is known to be right.
    rise = 0.4  # The least gain, as a share of the agreement that there is.

    @abstractmethod
    def of(self, part: np.ndarray, box: Box | None = None) -> Measured: ...

    def needed(self, before: float, doubt: float) -> float:
        """The gain that proves another reading. It must be large, and lead beyond chance."""
        return max(max(doubt, 0.7) * 6 - before, doubt * max(4, self.rise * before))


class ByDetail(Judge):
    """How far the fine contrasts of a map explain those of the image's colour and texture, by a linear rule.

    That is the sum of their squared canonical correlations, which is high for a real network however coarse
    its map. Chance is taken from all shifts of the map, so a few long outlines count for little.
    """

    @staticmethod
    def suits(shape: Shape, cells: Shape) -> bool:
        """A small image has no detail between its probes, and a tiny map too few shifts to show chance."""
        return math.prod(shape) > _PROBES[len(shape)] and math.prod(cells) >= _FEWEST / 2

    def __init__(self, image: np.ndarray, cells: Shape) -> None:
        """For an image [*shape, C], and maps of the shape `cells`."""
        self.grid = tuple(map(min, probe_grid(image.shape[:-1], 0.5), cells))
        self.axes = tuple(range(-len(cells), 0))
        self.details = _details(_looks(image, cells, self.grid))
        self.spectra = np.fft.rfftn(self.details, axes=self.axes).conj()

    def of(self, part: np.ndarray, box: Box | None = None) -> Measured:
        values = probed(part, self.grid, box)
        if values.ndim > len(self.grid):  # Flattened probabilities also show the classes that came second.
            values = np.maximum(values, -1e30)
            shares = np.exp((values - values.max(axis=-1, keepdims=True)) / 4)
            codes = _CODES.take(range(shares.shape[-1]), axis=1, mode="wrap")
            codes = np.tensordot(codes, shares, (1, -1)) / shares.sum(axis=-1)
        else:
            codes = _CODES.take(values, axis=1, mode="wrap")
        planes = _details(np.stack([*codes, _steepness(codes, 0.3).sum(axis=0) ** 0.25]))
        products = self.spectra[:, None] * np.fft.rfftn(planes, axes=self.axes)
        squares = np.fft.irfftn(products, self.grid, self.axes) ** 2
        chance = np.cbrt(squares.sum(axis=(0, 1)))  # That root of a sum of squares is nearly normal.
        mean, deviation = float(chance.mean()), float(chance.std()) + 1e-4

        def measure(planes: np.ndarray) -> float:
            correlations = _rows(self.details) @ _rows(planes).T
            return (math.cbrt(np.vdot(correlations, correlations)) - mean) / deviation

        return planes, measure


class ByOutlines(Judge):
    """The correlation of the outlines plus that of the broad contrasts. It sees through noise."""

    rise = 1.5

    def __init__(self, image: np.ndarray) -> None:
        self.grid = probe_grid(image.shape[:-1])
        self.axes = tuple(range(1, image.ndim))
        values = _standardised(probed(image, self.grid))
        self.edges, self.contrasts = _edges(values), _contrasts(values)
        self.spectra, self.power = self._spectra(np.concatenate([self.edges, self.contrasts]))

    def of(self, part: np.ndarray, box: Box | None = None) -> Measured:
        codes = _CODES.take(probed_labels(part, self.grid, box), axis=1, mode="wrap")
        planes, count = np.concatenate([_edges(codes), _contrasts(codes)]), len(self.edges)
        # The variance of the agreement over all shifts of the labels follows from the spectra.
        spectra, power = self._spectra(planes)
        products = (self.spectra.conj() * spectra).sum(axis=0)
        variance = np.vdot(products, products).real + np.vdot(self.power, power)
        deviation = math.sqrt(2 * variance) / codes[0].size + 1e-4

        def measure(planes: np.ndarray) -> float:
            covariance = _rows(self.contrasts) @ _rows(planes[count:]).T
            return float(np.vdot(self.edges, planes[:count]) + np.linalg.norm(covariance)) / deviation

        return planes, measure

    def _spectra(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the edges, and the power of the contrasts."""
        spectra, count = np.fft.rfftn(planes, axes=self.axes), len(self.edges)
        return spectra[:count], (abs(spectra[count:]) ** 2).sum(axis=0)


class ByMask(Judge):
    """Cohen's κ."""

    plain = ample = 0.95

    def __init__(self, truth: np.ndarray) -> None:
        self.grid = probe_grid(truth.shape)
        self.truth = probed(truth, self.grid).astype(int)
        counts = np.bincount(self.truth[self.truth != UNKNOWN], minlength=1)
        width = math.sqrt(max(counts.sum() - counts.max(), 1))
        self.chance = 2 / width  # A small object may be met by luck.
        self.clear = self.chance / 3
        # So may a few broad regions, by a weak network's broad mistakes. They have a short outline.
        outline = sum(np.count_nonzero(np.diff(self.truth, axis=axis)) for axis in range(truth.ndim))
        self.luck = max(0.2 + self.chance, 0.4, min(5 * width / max(outline, 1), 0.75))

    def of(self, part: np.ndarray, box: Box | None = None) -> Measured:
        labels = probed_labels(part, self.grid, box)
        return labels[None], lambda planes: kappa(confusion(self.truth, planes[0]))

    def needed(self, before: float, doubt: float) -> float:
        """The gain must be large, or halve the disagreement. To be worse than chance proves nothing else."""
        return max(min(0.2 + self.chance, max((1 - before) / 2, self.chance)), self.luck - before)


def confusion(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of the places where both are known."""
    return confusion_matrix(np.where(labels == UNKNOWN, UNKNOWN, truth), labels, 1)


def kappa(matrix: np.ndarray) -> float:
    shares = matrix / max(matrix.sum(), 1)
    chance = shares.sum(axis=0) @ shares.sum(axis=1)
    return float((shares.trace() - chance) / max(1 - chance, 1e-9))


def probe_grid(shape: Shape, share: float = 1) -> Shape:
    """The number of probes along each axis, or nothing for a sample that is too small to judge."""
    step = max((math.prod(shape) / (share * _PROBES[len(shape)])) ** (1 / len(shape)), 1)
    grid = tuple(min(max(int(side / step), min(side, 4)), 256) for side in shape)
    return grid if min(grid) > 1 and math.prod(grid) >= share * _FEWEST else ()


def probed(values: np.ndarray, grid: Shape, box: Box | None = None) -> np.ndarray:
    if values.shape[: len(grid)] == grid and not box:
        return values
    places = zip(_places(values.shape, grid, box), values.shape, strict=False)
    return values[np.ix_(*(along.clip(0, side - 1) for along, side in places))]


def probed_labels(part: np.ndarray, grid: Shape, box: Box | None = None) -> np.ndarray:
    """Of a mask or of scores at the probes, and −1 at those that the map does not reach."""
    values = probed(part, grid, box)
    labels = values.argmax(axis=-1) if values.ndim > len(grid) else values
    for axis, places in enumerate(_places(part.shape, grid, box) if box else ()):
        np.moveaxis(labels, axis, 0)[(places < 0) | (places >= part.shape[axis])] = UNKNOWN
    return labels


def despeckled(scores: np.ndarray) -> np.ndarray:
    """The labels of a small map, smoothed if they are speckled. A large one is left to be probed."""
    if scores[..., 0].size > 4 * _PROBES[scores.ndim - 1] or scores.shape[-2] < 3:
        return scores
    labels = scores.argmax(axis=-1)
    if np.mean((labels[..., 1:-1] != labels[..., :-2]) & (labels[..., :-2] == labels[..., 2:])) < 0.05:
        return labels
    shown = np.unique(labels)
    votes = labels == shown.reshape(-1, *[1] * labels.ndim)
    return shown[_blurred(votes.astype(np.float32), 1).argmax(axis=0)]


def _places(shape: Shape, grid: Shape, box: Box | None = None) -> list[np.ndarray]:
    spans = zip(box or [(0, side) for side in shape], grid, strict=False)
    return [np.floor(start + (np.arange(n) + 0.5) * length / n).astype(int) for (start, length), n in spans]


def _standardised(pixels: np.ndarray) -> np.ndarray:
    """float32 [C ≤ 4, *shape] from [*shape, C]."""
    planes = np.moveaxis(pixels[..., :: math.ceil(pixels.shape[-1] / 4)], -1, 0)
    rows = _rows(planes.astype(float, order="C"))
    rows -= (means := rows.mean(axis=1, keepdims=True))
    rows /= rows.std(axis=1, keepdims=True) + 1e-9 * abs(means) + 1e-30  # Rounding is not blown up.
    return rows.astype(np.float32).reshape(planes.shape)


def _looks(image: np.ndarray, cells: Shape, grid: Shape) -> np.ndarray:
    """[C + axes, *grid]: the mean of each channel and the roughness along each axis, in each probed cell."""
    count, ratios = 4 if len(grid) == 2 else 2, np.divide(image.shape[:-1], cells)
    steps = (np.arange(count)[:, None] + 0.5) / count - 0.5
    for axis, (places, ratio) in enumerate(zip(_places(cells, grid), ratios, strict=True)):
        along = (places + 0.5) * ratio + steps * max(ratio, 3)
        image = image.take(along.astype(int).ravel(), axis, mode="clip")
    values = _standardised(image).reshape(-1, *(n for side in grid for n in (count, side)))
    within, grey = tuple(range(-2 * len(grid), 0, 2)), values.mean(axis=0)
    roughness = [abs(np.diff(grey, axis=axis)).mean(axis=within) ** 0.5 for axis in within]
    return np.stack([*values.mean(axis=within), *roughness])


def _details(planes: np.ndarray) -> np.ndarray:
    """Orthonormal [K, *grid]: how planes differ from their neighbours, with no place far stronger."""
    rows = _whitened(_rows(planes - _blurred(planes, 1)))
    strength = (rows**2).sum(axis=0)
    return _whitened(rows / np.sqrt(strength + strength.mean() / 2 + 1e-6)).reshape(-1, *planes.shape[1:])


def _whitened(rows: np.ndarray) -> np.ndarray:
    """Directions that hardly vary are damped or dropped."""
    sizes, directions = np.linalg.eigh(rows @ rows.T)
    if sizes[-1] < 0.02:  # It is even, but for rounding.
        return 0 * rows[:1]
    kept = sizes >= 1e-4 * sizes[-1]
    return (directions[:, kept] / np.sqrt(sizes[kept] + 1e-3 * sizes[-1])).T @ rows


def _edges(planes: np.ndarray) -> np.ndarray:
    """[blurs × axes, *grid] of length 1: where planes change more than they do nearby."""
    edges, blurs = [], (0.3, 1.0, 2.0)
    for blur in blurs:
        strength = _steepness(planes, blur) ** 0.25
        edges.append(strength - _blurred(strength, 3 * max(blur, 0.7)))
    stacked = np.concatenate(edges).reshape(len(blurs), -1)
    lengths = np.linalg.norm(stacked, axis=1, keepdims=True) * math.sqrt(len(blurs))
    # What rounding leaves of an even picture is no outline.
    return (stacked / np.maximum(lengths, 1)).reshape(-1, *planes.shape[1:])


def _contrasts(planes: np.ndarray) -> np.ndarray:
    """How planes differ from their surroundings, scaled to give an RV coefficient."""
    rows = _rows(planes - _blurred(planes, 2.5))
    return (rows / max(math.sqrt(np.linalg.norm(rows @ rows.T)), 1)).reshape(planes.shape)


def _steepness(planes: np.ndarray, blur: float) -> np.ndarray:
    """[axes, *grid]: the squared slope of all planes along each axis."""
    return np.stack([(_blurred(planes, blur, axis) ** 2).sum(axis=0) for axis in range(planes.ndim - 1)])


def _rows(planes: np.ndarray) -> np.ndarray:
    return planes.reshape(len(planes), -1)


def _blurred(planes: np.ndarray, width: float, slope: int | None = None) -> np.ndarray:
    """[C, *grid], and differentiated along the axis `slope`. SciPy's filters take long to import."""
    for axis, side in enumerate(planes.shape[1:]):
        matrix = _filter(side, width, axis == slope)
        rows = planes.reshape(math.prod(planes.shape[: axis + 1]), side, -1)
        planes = (rows[..., 0] @ matrix.T if rows.shape[-1] == 1 else matrix @ rows).reshape(planes.shape)
    return planes


@lru_cache(128)
def _filter(side: int, width: float, is_slope: bool) -> np.ndarray:
    distances = np.arange(side)[:, None] - np.arange(side)
    matrix = np.exp(-0.5 * (distances / width) ** 2)
    matrix[matrix <= 1e-4] = 0
    matrix /= matrix.sum(axis=1, keepdims=True)
    if is_slope:
        padded = np.pad(matrix, ((1, 1), (0, 0)), "edge")
        matrix = padded[2:] - padded[:-2]
    return matrix.astype(np.float32)
