"""Denoising, and its two ways of reading an image out of the energy."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.marginals import min_marginals
from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Entry, Role
from mrflearn.io.folders import IMAGE_SUFFIXES
from mrflearn.kernels.simd import padded
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block
from mrflearn.runtime import threads
from mrflearn.tasks.base import Prediction, Region, Score, Size
from mrflearn.tasks.calibration import fit_factor, fit_temperature, probabilities, scaled
from mrflearn.tasks.denoise import energy, images
from mrflearn.tasks.denoise.energy import DenoiseOptions, DenoiseStatistics, Levels, Planes
from mrflearn.tasks.denoise.images import NoisyImage
from mrflearn.tasks.denoise.synthetic import DenoiseData, make_data
from mrflearn.tasks.grid import Grid, GridTask, Tile, Windows, tiles
from mrflearn.tasks.solving import solve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TILE = 256
_STEEPEST_SHARE = 0.03  # Of the edges, in the guide's last bin. Shares fall geometrically towards it.
# The guide's bins and the calibration look at the middles of this many images, of this side.
_PATCHES, _PATCH_SIDE = 20, 64
_SMOOTHINGS = (0.8, 0.9, 1.0, 1.15, 1.3, 1.5, 1.75, 2.1)
_MOST_PASSES = 6  # More do not move the mean of the min-marginals.
_TEMPERATURE_NODES = 20_000


class DenoiseTask(GridTask[DenoiseOptions, NoisyImage, DenoiseStatistics]):
    """A prediction's `values` are an image like the noisy one. A subclass says how it is read out."""

    # The surroundings that a tile is predicted with.
    margin: ClassVar[int]

    options_type, statistics_type = DenoiseOptions, DenoiseStatistics
    roles = {role: Role(role, IMAGE_SUFFIXES) for role in ("noisy", "clean")}
    truth_role = "clean"
    layout = "A folder with noisy/ and clean/, whose images pair by name, or a pattern for each of those."
    synthetic = (DenoiseData, make_data)
    main_metric = ("mae", -1)
    headline = {"mae": ("mean error", "{:.3g}"), "psnr": ("PSNR", "{:.2f} dB")}
    baseline_name = "the noisy images"

    @classmethod
    def variant(cls, options: DenoiseOptions, fitted: Mapping[str, np.ndarray]) -> "type[DenoiseTask]":
        return MeanLabels if options.levels and options.levels < options.labels else BestLabels

    @cached_property
    def defaults(self) -> Mapping[str, Mapping[str, Any]]:  # type: ignore[override]
        # PSNR counts squared errors. Only a learned data term can rise steeply enough to outweigh them.
        # Errors beyond a quarter of the range hardly occur, and a margin for them slows learning.
        limit = max((self.options.levels or self.options.labels) // 4, 2)
        squared = {"loss": "squared", "loss_limit": limit, "tolerance": 0.01}
        return {"train": {"mu": 0.01} | (squared if self.options.data_term == "learned" else {})}

    def load(self, entry: Entry) -> NoisyImage:
        return images.read_sample(entry.files, self.options.labels)

    @classmethod
    def prepare(cls, options: DenoiseOptions, samples: Sequence[NoisyImage]) -> Self:
        images.check_twins(samples)
        task = cls(options, DenoiseStatistics(*energy.choose_levels(samples, options.labels)))
        if options.colour == "opponent":
            task = task.having(chroma=any(sample.channels > 1 for sample in samples))
        if options.guide_bins > 1:
            patches = [patch.noisy for patch in task._patches(samples)]
            gradients = [energy.guide_gradients(i, Grid(i.shape[:2], options.neighbours)) for i in patches]
            shares = np.geomspace(1, _STEEPEST_SHARE, options.guide_bins)[1:]
            task = task.having(thresholds=np.quantile(np.concatenate([[0], *gradients]), 1 - shares))
        return task

    @cached_property
    def planes(self) -> Planes:
        return Planes(self.options, self.statistics)

    def blocks(self) -> list[Block]:
        return self.planes.blocks()

    def validate(self, sample: NoisyImage) -> None:
        images.check_turn(sample)
        self._coding(sample).check(sample, self.options.labels)

    def size(self, sample: NoisyImage) -> Size:
        grid, labels = Grid(sample.noisy.shape[:2], self.options.neighbours), self.planes.n_labels(sample)
        per_node = 12 + labels * self.planes.cost_type(sample).itemsize
        # A plane in a unit of its own may have two graphs.
        plane, count = grid.size(labels, per_node), sample.channels * (2 if self.statistics.unit else 1)
        # Tiles and planes are predicted in turn. A node has a few rows, and an edge a message and its last.
        at_once = math.prod(min(n, TILE + 2 * self.margin) for n in grid.shape)
        prediction = at_once * (per_node + (3 + self.options.neighbours) * (4 * padded(labels) + 16))
        nodes, places = sample.channels * plane.nodes, count * plane.places
        return Size(nodes, labels, places, count * plane.graph_bytes, prediction, grid_places=places)

    def hard_examples(self, sample: NoisyImage) -> np.ndarray:
        return sample.has_data

    def examples(self, sample: NoisyImage, regions: Sequence[Region] | None = None) -> Iterator[Example]:
        coding, shape = self._coding(sample), sample.noisy.shape[:2]
        for region in [np.s_[:, :]] if regions is None else regions:
            # The guide is made from a window's surroundings, as it is in prediction.
            window = Tile.around(region, energy.GUIDE_MARGIN, shape)
            image = coding.encode_twins(sample.crop(window.outer))
            inside = np.zeros(image.noisy.shape[:2], bool)
            inside[window.kept] = image.has_data[window.kept]
            for graph, truth in self.planes.with_truth(replace(image, known=inside)):
                yield Example(graph, np.rint(truth).astype(np.int32))

    def predict(self, sample: NoisyImage, w: np.ndarray, options: InferOptions) -> Prediction:
        """An image of one tile has the `figures` of its solver, summed over its graphs."""
        smoothing, fitted = self.options.smoothing, self.statistics.smoothing or 1
        w = scaled(w, self.positions["V"], fitted if smoothing == "auto" else smoothing)
        coding, result, figures = self._coding(sample), sample.noisy.copy(), Counter[str]()
        missing = sample.raster.missing() if sample.raster else None
        for tile in (parts := tiles(result.shape[:2], TILE, self.margin)):
            known = None if missing is None else ~missing[tile.outer]
            image = NoisyImage(coding.encode(self.tile_source(sample.noisy, result)[tile.outer]), known=known)
            labels, nodes = self.planes.to_labels(image.noisy), np.flatnonzero(image.has_data)
            for plane, (first, decides), graph in self.planes.graphs(image):
                found = self.read_out(graph, w, options)
                labels[plane, nodes[decides]] = (first + found.values)[decides]
                figures.update(found.figures)
            levels = self.planes.to_levels(labels, image)[tile.kept]
            result[tile.inner] = coding.decode(levels, self.options.labels, result.dtype)
        return Prediction(result, dict(figures) if len(parts) == 1 else {})

    def calibrate(self, samples: Sequence[NoisyImage], w: np.ndarray, options: InferOptions) -> Self:
        """Choose by the squared error. A margin asks more of the data term than accuracy does, so the best
        factor on V is usually above 1.
        """
        pairs = [pair for patch in self._patches(samples) for pair in self.planes.with_truth(patch)]
        if not pairs:
            return self
        graphs, truths = zip(*pairs, strict=True)

        @cache
        def trial(factor: float) -> tuple[float, float | None]:
            weights = scaled(w, self.positions["V"], factor)
            found, temperature = self.fit_read_out(graphs, truths, weights, options)
            return float(np.square(np.concatenate(found) - np.concatenate(truths)).sum()), temperature

        if self.options.smoothing != "auto":
            return self.having(temperature=trial(self.options.smoothing)[1])
        best = fit_factor(lambda factor: trial(factor)[0], _SMOOTHINGS)
        return self.having(smoothing=best, temperature=trial(best)[1])

    @abstractmethod
    def read_out(self, graph: Graph, w: np.ndarray, options: InferOptions) -> Prediction:
        """Each node's label, [N], which need not be whole."""

    def fit_read_out(
        self, graphs: Sequence[Graph], truths: Sequence[np.ndarray], w: np.ndarray, options: InferOptions
    ) -> tuple[list[np.ndarray], float | None]:
        """Each graph's labels at the best temperature, and that temperature, if the read-out has one."""
        return threads.each(lambda graph: self.read_out(graph, w, options).values, graphs), None

    def tile_source(self, noisy: np.ndarray, result: np.ndarray) -> np.ndarray:
        """What a tile is cut from. `result` holds the tiles before it, and elsewhere the noisy image."""
        return noisy

    def _patches(self, samples: Sequence[NoisyImage]) -> Iterator[NoisyImage]:
        """In grey levels."""
        for i in range(0, len(samples), math.ceil(len(samples) / _PATCHES) or 1):
            sample = samples[i]
            starts = [max(side - _PATCH_SIDE, 0) // 2 for side in sample.noisy.shape[:2]]
            patch = sample.crop(tuple(slice(start, start + _PATCH_SIDE) for start in starts))
            yield self._coding(sample).encode_twins(patch)

    def _coding(self, sample: NoisyImage) -> Levels:
        return Levels.of(sample, self.statistics.white, self.statistics.unit)

    def score(self, sample: NoisyImage, prediction: Prediction, w: np.ndarray | None = None) -> Score:
        return Score(images.scores(sample, prediction.values, self.options.labels))

    def baseline(self, sample: NoisyImage, w: np.ndarray | None) -> Prediction:
        return Prediction(sample.noisy)

    def outputs(self, entry: Entry) -> Sequence[str]:
        return ["{}" + images.output_suffix(entry.files["noisy"])]

    def write(self, sample: NoisyImage, prediction: Prediction, folder: Path, name: str) -> None:
        images.write_result(folder / name, prediction.values, sample)

    def read(self, sample: NoisyImage, folder: Path, name: str) -> Prediction:
        return Prediction(images.read_result(folder, name, sample, self.options.labels))

    def pictures(self, sample: NoisyImage, prediction: Prediction) -> dict[str, np.ndarray]:
        return images.panels(sample, prediction.values, self.options.labels)

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        """A row for brightness and perhaps one for chroma: V, V for diagonal edges, and the data term."""
        from matplotlib import colormaps

        own, bins, at = self.statistics, self.options.guide_bins, self.positions
        rows = [", brightness", ", chroma"] if own.chroma else [""]
        tables = w[at["V"]].reshape(len(rows), -1, bins, len(self.planes.knots["V"])).swapaxes(0, 1)
        columns = [("V", title, table) for title, table in zip(["V", "V on diagonals"], tables, strict=False)]
        if "data" in at:
            columns.append(("data", "The data term ρ", w[at["data"]].reshape(len(rows), 1, -1)))
        grid = figure.subplots(len(rows), len(columns), squeeze=False)
        for column, (name, title, table) in zip(grid.T, columns, strict=True):
            knots = (own.unit or 1) * self.planes.step * self.planes.knots[name]
            for axes, row, curves in zip(column, rows, table, strict=True):
                axes.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, bins)))
                axes.plot(knots, (curves - curves[:, :1]).T, marker="." if len(knots) <= 32 else "")
                axes.set(title=title + row, ylabel="cost above that of 0")
            axes.set_xlabel(f"difference {'between neighbours' if name == 'V' else 'from the noisy value'}")
        if own.thresholds is not None:
            starts = [f"≥ {start:.1f}" for start in (0, *own.thresholds)]
            grid[0, 0].legend(starts, title="guide's gradient", fontsize="small", ncols=1 + len(starts) // 10)


class BestLabels(DenoiseTask):
    """The paper's read-out, where each grey level is a label: the labelling of least energy."""

    margin = 24

    def read_out(self, graph: Graph, w: np.ndarray, options: InferOptions) -> Prediction:
        return solve(graph, w, options)

    def tile_source(self, noisy: np.ndarray, result: np.ndarray) -> np.ndarray:
        """A flat region takes one level however far it reaches, so a tile carries on the levels of those
        before it. But a guide must see the noise that it saw in training.
        """
        return result if self.statistics.thresholds is None else noisy

    def calibrate(self, samples: Sequence[NoisyImage], w: np.ndarray, options: InferOptions) -> Self:
        return super().calibrate(samples, w, options) if self.options.smoothing == "auto" else self


class MeanLabels(DenoiseTask):
    """The read-out between few labels: their mean under the weights exp(−min-marginal / temperature)."""

    margin = energy.GUIDE_MARGIN  # In effect, a few passes of messages look no farther either.
    # Many small windows show more kinds of texture than a few large ones.
    windows = Windows(21_000, image=(24, 24))

    def read_out(self, graph: Graph, w: np.ndarray, options: InferOptions) -> Prediction:
        return Prediction(_mean_labels(_beliefs(graph, w, options), self.statistics.temperature or 1))

    def fit_read_out(
        self, graphs: Sequence[Graph], truths: Sequence[np.ndarray], w: np.ndarray, options: InferOptions
    ) -> tuple[list[np.ndarray], float]:
        beliefs = threads.each(lambda graph: _beliefs(graph, w, options), graphs)
        # Grey images have fewer labels than colour ones.
        every, width = -(-sum(map(len, truths)) // _TEMPERATURE_NODES), max(g.n_labels for g in graphs)
        some = [np.pad(b[::every], [(0, 0), (0, width - len(b.T))], constant_values=np.inf) for b in beliefs]
        temperature = fit_temperature(
            np.concatenate(some),
            np.concatenate([truth[::every] for truth in truths]),
            lambda beliefs, truth, temperature: np.square(_mean_labels(beliefs, temperature) - truth).sum(),
        )
        return [_mean_labels(own, temperature) for own in beliefs], temperature


def _beliefs(graph: Graph, w: np.ndarray, options: InferOptions) -> np.ndarray:
    """Min-marginals, [N, L]. The other solvers have none, so they are sure of their labels."""
    if options.method == "dual-decomposition":
        return min_marginals(graph, w, passes=min(options.iterations, _MOST_PASSES))
    is_chosen = np.arange(graph.n_labels) == solve(graph, w, options).values[:, None]
    return np.where(is_chosen, np.float32(0), np.float32(np.inf))


def _mean_labels(beliefs: np.ndarray, temperature: float) -> np.ndarray:
    shares = probabilities(beliefs, temperature)
    return np.einsum("nl,l->n", shares, np.arange(shares.shape[1], dtype=np.float32))
