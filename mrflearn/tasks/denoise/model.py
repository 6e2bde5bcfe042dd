"""The energy Σ ρ(|l_p − I_p|) + Σ V(|l_p − l_q|), for each plane of an image."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.marginals import min_marginals
from mrflearn.inference.options import InferOptions
from mrflearn.kernels.simd import padded
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials.knots import Residuals, piecewise_linear, spaced_knots
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Arrays, Prediction, Region, Size
from mrflearn.tasks.bridge import GridBridge
from mrflearn.tasks.denoise import planes
from mrflearn.tasks.denoise.options import DenoiseOptions
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.solving import solve

_DATA_KNOTS = 12
_STEEPEST_SHARE = 0.03  # Of the edges, in the guide's last bin. Shares fall geometrically towards it.
_MOST_PASSES = 6  # More do not move the mean of the min-marginals.
_ENOUGH_PIXELS = 21_000
# The guide's bins and the calibration look at the middles of this many images, of this side.
_PATCHES, _PATCH_SIDE = 20, 64
_SMOOTHINGS = (1.0, 0.8, 1.2, 1.45, 1.75, 2.1)
_TEMPERATURES = 3.0 ** np.arange(-3, 5)


@dataclass(frozen=True)
class NoisyImage(Arrays):
    """uint8 [H, W] or [H, W, 3], both of one shape. So are a prediction's `values`."""

    noisy: np.ndarray
    clean: np.ndarray | None = None

    @property
    def planes(self) -> int:
        return np.atleast_3d(self.noisy).shape[2]

    def crop(self, window: Region) -> "NoisyImage":
        return NoisyImage(self.noisy[window], None if self.clean is None else self.clean[window])


class Denoise(GridBridge[DenoiseOptions, NoisyImage]):
    """Fitted, where the options call for them:

    levels:     those that the knots were laid out on.
    thresholds: the guide's gradients that part its bins.
    chroma:     whether the colour differences have weights of their own, as they do if training had colour.
    smoothing, temperature: chosen by `calibrate`.
    """

    options_type = DenoiseOptions

    @classmethod
    def defaults(cls, options: DenoiseOptions) -> Mapping[str, Mapping[str, Any]]:
        # PSNR counts squared errors. Only a learned data term can rise steeply enough to outweigh them.
        # Errors beyond a quarter of the range hardly occur, and a margin for them slows learning.
        limit = max((options.levels or options.labels) // 4, 2)
        squared = {"loss": "squared", "loss_limit": limit, "tolerance": 0.01}
        return {"train": {"mu": 0.01} | (squared if options.data_term == "learned" else {})}

    @classmethod
    def prepare(cls, options: DenoiseOptions, samples: Sequence[NoisyImage]) -> Self:
        fitted = {"levels": np.array(options.levels or options.labels)} if options.knots else {}
        if options.colour == "opponent":
            fitted["chroma"] = np.array(any(sample.noisy.ndim == 3 for sample in samples))
        if options.guide_bins > 1:
            images = [patch.noisy for patch in _patches(samples)]
            gradients = [planes.guide_gradients(i, Grid(i.shape[:2], options.neighbours)) for i in images]
            shares = np.geomspace(1, _STEEPEST_SHARE, options.guide_bins)[1:]
            fitted["thresholds"] = np.quantile(np.concatenate([[0], *gradients]), 1 - shares)
        return cls(options, fitted)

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
        options, chroma = self.options, (2,) if self.fitted.get("chroma") else ()
        tables = [n for n in (options.neighbours // 4, options.guide_bins) if n > 1]
        blocks = [Block("V", (*chroma, *tables, len(self.knots["V"])), options.constraint)]
        if options.data_term == "learned":
            blocks.append(Block("data", (*chroma, len(self.knots["data"])), "increasing"))
        return blocks

    def validate(self, sample: NoisyImage) -> None:
        if (trained := int(self.fitted.get("levels", self.levels))) != self.levels:
            raise InputError(
                f"the weights were learned on {trained} levels, and mean something else on {self.levels}. "
                "Keep model.levels and model.labels as they were in training, or train again."
            )

    def size(self, sample: NoisyImage) -> Size:
        grid, labels = Grid(sample.noisy.shape[:2], self.options.neighbours), self._n_labels(sample.noisy)
        per_node = 12 + labels * self._cost_type(sample.noisy).itemsize
        plane, count = grid.size(labels, per_node), sample.planes
        # Planes are predicted in turn. A node has a few rows, and an edge a message and its last value.
        at_once = math.prod(
            min(n, planes.TILE + 2 * planes.MARGIN) if self.step > 1 else n for n in grid.shape
        )
        prediction = at_once * (per_node + (3 + self.options.neighbours) * (4 * padded(labels) + 16))
        places = count * plane.places
        return Size(count * plane.nodes, labels, places, count * plane.graph_bytes, prediction, places)

    def graph(self, sample: NoisyImage, plane: int = 0) -> Graph:
        noisy, grid = sample.noisy, Grid(sample.noisy.shape[:2], self.options.neighbours)
        observed, labels = self._to_labels(noisy)[plane], self._n_labels(noisy)
        own = positions(self.blocks())
        if self.fitted.get("chroma"):
            own = {name: at[int(plane > 0 and self._is_opponent(noisy))] for name, at in own.items()}
        prior = [piecewise_linear(grid.edges(), self.knots["V"], own["V"], self._bins(noisy, grid))]
        if "data" in own:
            data = Residuals(observed[:, None], int(own["data"][0]), knots=self.knots["data"])
            return Graph(np.zeros((len(observed), labels), np.uint8), prior, [data])
        values, inverse = np.unique(observed, return_inverse=True)
        costs = np.abs(np.arange(labels) - values[:, None])
        return Graph(costs.astype(self._cost_type(noisy))[inverse], prior)

    def graphs(self, sample: NoisyImage) -> Iterator[Graph]:
        return (self.graph(sample, plane) for plane in range(sample.planes))

    def known(self, sample: NoisyImage) -> np.ndarray:
        return np.ones(sample.noisy.shape[:2], bool)

    def most_nodes(self) -> int | None:
        return _ENOUGH_PIXELS if self.step > 1 else None

    def window_size(self, dimensions: int) -> list[int]:
        """Many small windows show more kinds of texture than a few large ones."""
        return [24, 24] if self.step > 1 else super().window_size(dimensions)

    def whole(self, sample: NoisyImage) -> Iterable[Example]:
        assert sample.clean is not None
        truths = np.rint(self._to_labels(sample.clean)).astype(np.int32)
        return map(Example, self.graphs(sample), truths)

    def windows(self, sample: NoisyImage, windows: Sequence[Region]) -> Iterator[Example]:
        for window in windows:
            outer, inner = planes.with_margin(window, sample.noisy.shape)
            piece = sample.crop(outer)
            keep = ~self.known(piece)
            keep[inner] = True
            for example in self.whole(piece):
                yield Example(example.graph.subgraph(keep.ravel()), example.truth[keep.ravel()])

    def predict(self, sample: NoisyImage, w: np.ndarray, options: InferOptions) -> Prediction:
        noisy, smoothing = sample.noisy, self.options.smoothing
        w = self._scaled(w, float(self.fitted.get("smoothing", 1)) if smoothing == "auto" else smoothing)
        if self.step == 1:
            solved = [solve(graph, w, options) for graph in self.graphs(sample)]
            figures = {name: sum(plane.figures[name] for plane in solved) for name in solved[0].figures}
            return Prediction(self._to_image([plane.values for plane in solved], noisy), figures)
        result, temperature = np.empty_like(noisy), float(self.fitted.get("temperature", 1))
        for tile in planes.tiles(noisy.shape):
            outer, inner = planes.with_margin(tile, noisy.shape)
            result[tile] = self._read_out(sample.crop(outer), w, options, [temperature])[0][inner]
        return Prediction(result)

    def calibrate(self, samples: Sequence[NoisyImage], w: np.ndarray, options: InferOptions) -> Self:
        """Choose by the squared error. A margin asks more of the data term than accuracy does, so the best
        factor on V is usually above 1.
        """
        smoothings = _SMOOTHINGS if self.options.smoothing == "auto" else (self.options.smoothing,)
        temperatures = list(_TEMPERATURES) if self.step > 1 else [1.0]
        choices = list(itertools.product(smoothings, temperatures))
        if len(choices) == 1:
            return self
        errors = np.zeros((len(smoothings), len(temperatures)))
        for patch in _patches(samples):
            for row, smoothing in zip(errors, smoothings, strict=True):
                results = self._read_out(patch, self._scaled(w, smoothing), options, temperatures)
                row += [np.square(result.astype(float) - patch.clean).mean() for result in results]
        chosen = zip(("smoothing", "temperature"), map(np.array, choices[errors.argmin()]), strict=True)
        return type(self)(self.options, self.fitted | dict(chosen))

    def _read_out(
        self, sample: NoisyImage, w: np.ndarray, options: InferOptions, temperatures: Sequence[float]
    ) -> list[np.ndarray]:
        """For each temperature T, the image of mean labels under the weights exp(−min-marginal / T)."""
        labels = []
        for graph in self.graphs(sample):
            if self.step > 1 and options.method == "dual-decomposition":
                costs = min_marginals(graph, w, passes=min(options.iterations, _MOST_PASSES))
                labels.append([_mean_labels(costs, temperature) for temperature in temperatures])
            else:
                labels.append([solve(graph, w, options).values] * len(temperatures))
        return [self._to_image(own, sample.noisy) for own in zip(*labels, strict=True)]

    def _scaled(self, w: np.ndarray, smoothing: float) -> np.ndarray:
        return np.where(np.arange(len(w)) < self.blocks()[0].size, smoothing * w, w)

    def _bins(self, noisy: np.ndarray, grid: Grid) -> np.ndarray:
        """Each edge's V, [E], or [1] if there is only one."""
        bins = np.zeros(1, int)
        if self.options.neighbours == 8:
            bins = self.options.guide_bins * (grid.lengths > 1)[grid.directions()]
        if self.options.guide_bins > 1:
            bins = bins + np.digitize(planes.guide_gradients(noisy, grid), self.fitted["thresholds"])
        return bins

    def _is_opponent(self, image: np.ndarray) -> bool:
        return image.ndim == 3 and self.options.colour == "opponent"

    def _n_labels(self, image: np.ndarray) -> int:
        return 1 + math.ceil((self.levels - 1) * (planes.OPPONENT_RANGE if self._is_opponent(image) else 1))

    def _cost_type(self, image: np.ndarray) -> np.dtype:
        whole = self.options.data_term == "learned" or (self.step == 1 and not self._is_opponent(image))
        return np.dtype(np.uint8 if whole else np.float32)

    def _to_labels(self, image: np.ndarray) -> np.ndarray:
        """[planes, N], not rounded."""
        values = planes.to_opponent(image, self.options.labels - 1) if self._is_opponent(image) else image
        return values.reshape(math.prod(image.shape[:2]), -1).T / self.step

    def _to_image(self, labels: Sequence[np.ndarray], like: np.ndarray) -> np.ndarray:
        values, white = self.step * np.stack(labels, axis=1).reshape(like.shape), self.options.labels - 1
        values = planes.from_opponent(values, white) if self._is_opponent(like) else values
        return np.rint(values).clip(0, white).astype(np.uint8)


def _mean_labels(costs: np.ndarray, temperature: float) -> np.ndarray:
    # Far labels are cut off before they become denormal numbers, which are slow.
    weights = np.exp(np.maximum(costs / np.float32(-temperature), -30))
    return np.einsum("nl,l->n", weights, np.arange(costs.shape[1], dtype=np.float32)) / weights.sum(axis=1)


def _patches(samples: Sequence[NoisyImage]) -> Iterator[NoisyImage]:
    for i in range(0, len(samples), math.ceil(len(samples) / _PATCHES) or 1):
        sample = samples[i]
        starts = [max(side - _PATCH_SIDE, 0) // 2 for side in sample.noisy.shape[:2]]
        yield sample.crop(tuple(slice(start, start + _PATCH_SIDE) for start in starts))
