"""The energy Σ ρ(|l_p − I_p|) + Σ V(|l_p − l_q|), and the way from an image's values to its graphs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from mrflearn.graph import Graph
from mrflearn.io.images import in_type
from mrflearn.learning.regularizers import Block, Constraint, positions
from mrflearn.potentials.knots import Residuals, piecewise_linear, spaced_knots
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import ModelOptions, Statistics
from mrflearn.tasks.denoise.images import NoisyImage, fits_within, require_within
from mrflearn.tasks.grid import Grid

# Noise of fewer of the usual 256 levels than this would be coded too coarsely in them.
_LEAST_NOISE = 4
# Brightness, red against blue, and green against both. The rows are orthonormal, so independent noise is as
# strong in each plane as in a grey image, and one model serves both.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_OPPONENT_RANGE = np.sqrt(3)  # That of brightness, the widest plane, where a channel's is 1.
_DATA_KNOTS = 12
# The Gaussians, in pixels, that smooth the guide and that pool its squared differences.
_GUIDE_SIGMA, _POOLING_SIGMA = 0.7, 2.0
GUIDE_MARGIN = 12  # The guide looks no farther than this.


class DenoiseOptions(ModelOptions):
    """Denoising of grey and colour images. The defaults make the paper's model."""

    AT_PREDICTION = ("smoothing",)
    USUAL = ("constraint", "knots", "levels")

    kind: str = "denoise"
    """Which model this is."""
    labels: int = Field(256, ge=2, le=256)
    """The number of grey levels that 8-bit images have. Deeper ones are coded in as many at a time."""
    constraint: Constraint = "none"
    """What is known of V beforehand."""
    knots: Annotated[int, Field(ge=2, le=256)] | None = None
    """V is piecewise linear on this many knots, which lie closest near 0. Omitted: every value is free."""
    levels: Annotated[int, Field(ge=2, le=256)] | None = None
    """Let a pixel choose among only this many evenly spread values, which is quicker, and read the result
    out between them. Omitted: all of `labels`."""
    neighbours: Literal[4, 8] = 4
    """The neighbours of a pixel. The diagonal ones have a V of their own."""
    data_term: Annotated[Literal["absolute", "learned"], Name] = "absolute"
    """What a pixel pays for leaving its noisy value: the difference, or a learned function of it."""
    guide_bins: int = Field(1, ge=1, le=32)
    """Learn this many V, and choose among them by the gradient of a smoothed copy of the noisy image."""
    colour: Annotated[Literal["rgb", "opponent"], Name] = "rgb"
    """The planes that a colour image is denoised in: red, green and blue, or brightness and two colour
    differences. `opponent` is better unless the noise is impulses in single channels."""
    smoothing: NonNegativeFloat | Annotated[Literal["auto"], Name] = 1.0
    """A factor on V in prediction. `auto` chooses it after training, on the validation or training images."""

    @model_validator(mode="after")
    def _levels_fit(self) -> Self:
        if self.levels and self.levels > self.labels:
            raise ValueError(f"levels is {self.levels}, but the images have only {self.labels} labels")
        return self


@dataclass(frozen=True)
class DenoiseStatistics(Statistics):
    """Each is None where the options or the images do not call for it."""

    CALIBRATED = ("smoothing", "temperature")

    white: float | None = None  # Of training images that have more than 8 bits, and the usual range.
    unit: float | None = None  # What one grey level stands for in any others.
    thresholds: np.ndarray | None = None  # The guide's gradients that part its bins.
    chroma: bool | None = None  # Whether colour differences have their own weights: training had colour.
    smoothing: float | None = None
    temperature: float | None = None


class Levels(NamedTuple):
    """How an image's values become whole grey levels: value = black + unit · level.

    bounded: whether the levels end at 0 and at white. Otherwise there are as many as the image needs.
    """

    black: float
    unit: float
    bounded: bool

    @classmethod
    def of(cls, sample: NoisyImage, white: float | None, unit: float | None) -> "Levels":
        """For a model with the training set's own `unit`, or else with 256 levels from 0 to white."""
        image = sample.noisy
        if unit:
            return cls(float(image.min()), unit, False)
        # The training set's white comes before a guess from one image, which may be dark or overshoot.
        same_kind = white and image.dtype != np.uint8 and (image.dtype == np.uint16) == (white > 255)
        white = white if white and same_kind and fits_within(image, white) else sample.white
        if not white:
            raise InputError(
                f"{sample.origin['noisy']}: the range is ambiguous: its {image.dtype} values run from "
                f"{image.min():g} to {image.max():g}, and the weights are for images from black to white. "
                "Train on images like it, or scale it to 0..255, to 0..1 as floats, or to 0..65535 as uint16."
            )
        return cls(0, white / 255, True)

    def encode(self, image: np.ndarray) -> np.ndarray:
        if self == (0, 1, True) and image.dtype == np.uint8:
            return image
        levels = np.rint((image.astype(float) - self.black) / self.unit)
        return levels.clip(0, 255).astype(np.uint8) if self.bounded else levels

    def encode_twins(self, sample: NoisyImage) -> NoisyImage:
        assert sample.clean is not None
        return NoisyImage(self.encode(sample.noisy), self.encode(sample.clean), sample.known)

    def decode(self, levels: np.ndarray, labels: int, dtype: np.dtype) -> np.ndarray:
        levels = np.rint(levels).clip(0, labels - 1) if self.bounded else levels
        return in_type(self.black + self.unit * levels, dtype)

    def check(self, sample: NoisyImage, labels: int) -> None:
        """Refuse an image in other units than these, whose detail would be lost or would all look alike."""
        image, source = sample.noisy, sample.origin["noisy"]
        if self.bounded:
            require_within(self.encode(image.max(keepdims=True)), labels, source)
        if self.bounded and image.dtype == np.uint8:
            return
        if (float(image.max()) - self.black) / self.unit > 2**24:  # Float32 would lose the noise.
            raise InputError(
                f"{source}: its values run from {image.min():g} to {image.max():g}, too far for grey "
                f"levels of {self.unit:.3g}. If the extremes mark gaps, save those as NaN or as nodata."
            )
        rows = (image[:: -(-len(image) // 256)].astype(float) - self.black) / self.unit
        steps = np.abs(np.diff(rows, axis=1)) if rows.shape[1] > 1 else np.zeros(1)
        is_lost = 0 < steps.mean() < 0.5 and np.abs(rows - np.rint(rows)).mean() > steps.mean() / 4
        if is_lost or np.median(steps) > labels:
            raise InputError(
                f"{source}: its neighbouring pixels differ by {self.unit * steps.mean():.3g} on average, but "
                f"the weights are for {labels} grey levels that lie {self.unit:.3g} apart. Give it in the "
                "units of the training images, or train on images like it."
            )


def choose_levels(samples: Iterable[NoisyImage], labels: int) -> tuple[float | None, float | None]:
    """The `white` or the `unit` of a training set. Eight-bit images need neither.

    A unit of its own puts the largest errors a quarter of the labels apart, or less if that is all there is.
    """
    types, whites, ranges, errors = set(), set(), [], [np.zeros(1)]
    for sample in samples:
        assert sample.clean is not None
        types.add(sample.noisy.dtype)
        whites.add(sample.white or 0)
        ranges.append([float(end(own)) for own in (sample.noisy, sample.clean) for end in (np.min, np.max)])
        few = sample.crop((slice(None, None, -(-sample.noisy.size // 4096)),))
        errors.append(np.abs(few.errors(few.noisy)))
    if types <= {np.dtype(np.uint8)}:
        return None, None
    # A dark image suggests a lower white than the others do, or among 16-bit ones none.
    white, error, whole = max(whites), np.concatenate(errors), all(dtype.kind != "f" for dtype in types)
    noisy_low, noisy_high, low, high = np.transpose(ranges)
    fits = (min(whites) or white > 255) and low.min() >= -0.01 * white and high.max() <= 1.01 * white
    if fits and ((whole and white == 255) or np.sqrt(np.mean(error**2)) >= _LEAST_NOISE * white / 255):
        return white, None
    widest, largest_error = (noisy_high - noisy_low).max(), np.quantile(error, 0.999)
    unit = min(widest / (labels - 1), 4 * largest_error / labels or np.inf)
    return None, float(max(unit, 1) if whole else unit or 1)


def _to_opponent(image: np.ndarray, white: int) -> np.ndarray:
    """RGB [H, W, 3] in 0..white as planes [H, W, 3] in 0.._OPPONENT_RANGE·white."""
    return (image - white / 2) @ _OPPONENT.T + _OPPONENT_RANGE * white / 2


def _from_opponent(planes: np.ndarray, white: int) -> np.ndarray:
    return (planes - _OPPONENT_RANGE * white / 2) @ _OPPONENT + white / 2


class LabelRanges(NamedTuple):
    """For each node of a graph, the value of its label 0, and whether this graph `decides` it. Both [N]."""

    first: np.ndarray
    decides: np.ndarray


def _label_ranges(observed: np.ndarray, labels: int, bounded: bool) -> list[LabelRanges]:
    """The graphs of a plane [N], which unless it is `bounded` may span more values than there are labels.

    The energy sees only differences, so any run of labels serves. The values are cut into such bands twice,
    half a band apart, and a node is decided where it lies nearer the middle. Nodes in different bands are
    much further apart than the noise, so they lose their edge.
    """
    low, high, width = np.floor(observed.min()), np.ceil(observed.max()), labels - 1
    if bounded or high - low <= width:
        first = 0 if bounded else (low + high - width) // 2
        return [LabelRanges(np.full(len(observed), first), np.ones(len(observed), bool))]
    one, other = (start + (observed - start) // width * width for start in (low, low - width // 2))
    is_central = np.abs(observed - one - width / 2) <= width / 4
    return [LabelRanges(one, is_central), LabelRanges(other, ~is_central)]


@dataclass(frozen=True)
class Planes:
    """An image in grey levels has one plane or three, in which a label stands for `step` levels."""

    options: DenoiseOptions
    statistics: DenoiseStatistics

    @property
    def levels(self) -> int:
        return self.options.levels or self.options.labels

    @property
    def step(self) -> float:
        """The grey levels from one label to the next."""
        return (self.options.labels - 1) / (self.levels - 1)

    @cached_property
    def knots(self) -> dict[str, np.ndarray]:
        """In labels, for each block."""
        counts = {"V": self.options.knots or self.levels, "data": _DATA_KNOTS}
        return {name: spaced_knots(count, self.levels - 1) for name, count in counts.items()}

    def blocks(self) -> list[Block]:
        """V is [brightness or chroma, straight or diagonal, guide bin, knot], without axes of length 1."""
        options, chroma = self.options, (2,) if self.statistics.chroma else ()
        tables = [n for n in (options.neighbours // 4, options.guide_bins) if n > 1]
        blocks = [Block("V", (*chroma, *tables, len(self.knots["V"])), options.constraint)]
        if options.data_term == "learned":
            blocks.append(Block("data", (*chroma, len(self.knots["data"])), "increasing"))
        return blocks

    def graphs(self, image: NoisyImage) -> Iterator[tuple[int, LabelRanges, Graph]]:
        """For each plane of an image in grey levels, one or two graphs on its known pixels."""
        grid, labels = Grid(image.noisy.shape[:2], self.options.neighbours), self.n_labels(image)
        edges, bins, layout = grid.edges(), self._bins(image.noisy, grid), positions(self.blocks())
        known = image.has_data.ravel()
        for plane, observed in enumerate(self.to_labels(image.noisy)[:, known] if known.any() else []):
            is_chroma = int(plane > 0 and self._is_opponent(image))
            at = {name: own[is_chroma] if self.statistics.chroma else own for name, own in layout.items()}
            everywhere = piecewise_linear(edges, self.knots["V"], at["V"], bins)
            [prior] = Graph(np.zeros((len(known), 1)), [everywhere]).subgraph(known).potentials
            for ranges in _label_ranges(observed, labels, bounded=not self.statistics.unit):
                joined = np.equal(*ranges.first[prior.cliques].T)
                potentials = [prior if joined.all() else prior.take(joined, prior.cliques[joined])]
                values = (observed - ranges.first).clip(0, labels - 1)
                if "data" in at:
                    data = Residuals(values[:, None], int(at["data"][0]), knots=self.knots["data"])
                    yield plane, ranges, Graph(np.zeros((len(values), labels), np.uint8), potentials, [data])
                else:
                    values, inverse = np.unique(values, return_inverse=True)
                    costs = np.abs(np.arange(labels) - values[:, None]).astype(self.cost_type(image))
                    yield plane, ranges, Graph(costs[inverse], potentials)

    def with_truth(self, image: NoisyImage) -> Iterator[tuple[Graph, np.ndarray]]:
        """Each graph with its true labels, which are not rounded."""
        assert image.clean is not None
        truth = self.to_labels(image.clean)[:, image.has_data.ravel()]
        for plane, ranges, graph in self.graphs(image):
            yield graph, (truth[plane] - ranges.first).clip(0, graph.n_labels - 1)

    def _bins(self, noisy: np.ndarray, grid: Grid) -> np.ndarray:
        """Each edge's V, [E], or [1] if there is only one."""
        bins = np.zeros(1, int)
        if self.options.neighbours == 8:
            bins = self.options.guide_bins * (grid.lengths > 1)[grid.directions()]
        if (thresholds := self.statistics.thresholds) is not None:
            bins = bins + np.digitize(guide_gradients(noisy, grid), thresholds)
        return bins

    def _is_opponent(self, image: NoisyImage) -> bool:
        return image.channels > 1 and self.options.colour == "opponent"

    def n_labels(self, image: NoisyImage) -> int:
        return 1 + math.ceil((self.levels - 1) * (_OPPONENT_RANGE if self._is_opponent(image) else 1))

    def cost_type(self, image: NoisyImage) -> np.dtype:
        whole = self.options.data_term == "learned" or (self.step == 1 and not self._is_opponent(image))
        return np.dtype(np.uint8 if whole else np.float32)

    def to_labels(self, levels: np.ndarray) -> np.ndarray:
        """[planes, N], not rounded."""
        if self._is_opponent(NoisyImage(levels)):
            levels = _to_opponent(levels, self.options.labels - 1)
        return levels.reshape(math.prod(levels.shape[:2]), -1).T / self.step

    def to_levels(self, labels: np.ndarray, like: NoisyImage) -> np.ndarray:
        levels = self.step * labels.T.reshape(like.noisy.shape)
        return _from_opponent(levels, self.options.labels - 1) if self._is_opponent(like) else levels


def guide_gradients(image: np.ndarray, grid: Grid) -> np.ndarray:
    """The root mean square slope of the smoothed brightness around each edge and along it, [E].

    An edge's own difference is mostly noise. Pooled with its neighbours', it tells outlines and texture
    from flat regions.
    """
    from scipy.ndimage import gaussian_filter

    channels = np.atleast_3d(image)
    brightness = channels.sum(axis=2, dtype=np.float32) / np.sqrt(channels.shape[2])
    squares = grid.differences(gaussian_filter(brightness, _GUIDE_SIGMA)) ** 2
    by_direction = zip(np.split(squares, np.cumsum(grid.counts)[:-1]), grid.offsets, strict=True)
    pooled = [gaussian_filter(s.reshape(grid.shape - abs(step)), _POOLING_SIGMA) for s, step in by_direction]
    return np.sqrt(np.concatenate(pooled, axis=None)) / grid.lengths[grid.directions()]
