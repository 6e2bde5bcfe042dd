"""The energy Σ ρ(|l_p − I_p|) + Σ V(|l_p − l_q|), for each plane of an image."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Entry, Role
from mrflearn.io.folders import IMAGE_SUFFIXES
from mrflearn.io.images import require_same_size
from mrflearn.io.raster import read_raster
from mrflearn.kernels.simd import padded
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block, Constraint, positions
from mrflearn.potentials.knots import Residuals, piecewise_linear, spaced_knots
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import ModelOptions, Prediction, Region, Size, Statistics
from mrflearn.tasks.calibration import fit_factor, scaled
from mrflearn.tasks.denoise import images, pictures, planes
from mrflearn.tasks.denoise.images import Levels, NoisyImage
from mrflearn.tasks.denoise.synthetic import DenoiseData, make_data
from mrflearn.tasks.grid import Grid, GridTask, Tile, tiles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TILE = 256
_DATA_KNOTS = 12
_STEEPEST_SHARE = 0.03  # Of the edges, in the guide's last bin. Shares fall geometrically towards it.
# The guide's bins and the calibration look at the middles of this many images, of this side.
_PATCHES, _PATCH_SIDE = 20, 64
_SMOOTHINGS = (0.8, 0.9, 1.0, 1.15, 1.3, 1.5, 1.75, 2.1)
_MAX_PSNR = 100.0  # That of a perfect result, since JSON has no infinity.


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


class DenoiseTask(GridTask[DenoiseOptions, NoisyImage, DenoiseStatistics]):
    """An image's values become grey levels, those become planes, and a label stands for `step` of them."""

    options_type, statistics_type = DenoiseOptions, DenoiseStatistics
    roles = {role: Role(role, IMAGE_SUFFIXES) for role in ("noisy", "clean")}  # noqa: RUF012
    truth_role = "clean"
    layout = "A folder with noisy/ and clean/, whose images pair by name, or a pattern for each of those."
    synthetic = (DenoiseData, make_data)
    main_metric = ("mae", -1)
    headline = {"mae": ("mean error", "{:.3g}"), "psnr": ("PSNR", "{:.2f} dB")}  # noqa: RUF012
    baseline_name = "the noisy images"

    @classmethod
    def defaults(cls, options: DenoiseOptions) -> Mapping[str, Mapping[str, Any]]:
        # PSNR counts squared errors. Only a learned data term can rise steeply enough to outweigh them.
        # Errors beyond a quarter of the range hardly occur, and a margin for them slows learning.
        limit = max((options.levels or options.labels) // 4, 2)
        squared = {"loss": "squared", "loss_limit": limit, "tolerance": 0.01}
        return {"train": {"mu": 0.01} | (squared if options.data_term == "learned" else {})}

    def load(self, entry: Entry) -> NoisyImage:
        return images.read_sample(entry.files, self.options.labels)

    @classmethod
    def prepare(cls, options: DenoiseOptions, samples: Sequence[NoisyImage]) -> Self:
        images.check_twins(samples)
        task = cls(options, DenoiseStatistics(*images.choose_levels(samples, options.labels)))
        if options.colour == "opponent":
            task = task.having(chroma=any(sample.planes > 1 for sample in samples))
        if options.guide_bins > 1:
            patches = [patch.noisy for patch in task._patches(samples)]
            gradients = [planes.guide_gradients(i, Grid(i.shape[:2], options.neighbours)) for i in patches]
            shares = np.geomspace(1, _STEEPEST_SHARE, options.guide_bins)[1:]
            task = task.having(thresholds=np.quantile(np.concatenate([[0], *gradients]), 1 - shares))
        return task

    @property
    def levels(self) -> int:
        return self.options.levels or self.options.labels

    @property
    def step(self) -> float:
        """The grey levels from one label to the next."""
        return (self.options.labels - 1) / (self.levels - 1)

    @property
    def read_out(self) -> planes.BestLabel:
        return planes.MeanLabel() if self.step > 1 else planes.BestLabel()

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

    def validate(self, sample: NoisyImage) -> None:
        images.check_turn(sample)
        self._coding(sample).check(sample, self.options.labels)

    def size(self, sample: NoisyImage) -> Size:
        grid, labels = Grid(sample.noisy.shape[:2], self.options.neighbours), self._n_labels(sample)
        per_node = 12 + labels * self._cost_type(sample).itemsize
        # A plane in a unit of its own may have two graphs.
        plane, count = grid.size(labels, per_node), sample.planes * (2 if self.statistics.unit else 1)
        # Tiles and planes are predicted in turn. A node has a few rows, and an edge a message and its last.
        at_once = math.prod(min(n, TILE + 2 * self.read_out.margin) for n in grid.shape)
        prediction = at_once * (per_node + (3 + self.options.neighbours) * (4 * padded(labels) + 16))
        places = count * plane.places
        return Size(
            sample.planes * plane.nodes, labels, places, count * plane.graph_bytes, prediction, places
        )

    def hard_examples(self, sample: NoisyImage) -> np.ndarray:
        return np.ones(sample.noisy.shape[:2], bool) if sample.known is None else sample.known

    def most_nodes(self) -> int | None:
        return self.read_out.enough_nodes

    def window_size(self, dimensions: int) -> list[int]:
        return [self.read_out.window] * 2

    def examples(self, sample: NoisyImage, regions: Sequence[Region] | None = None) -> Iterator[Example]:
        coding, shape = self._coding(sample), sample.noisy.shape[:2]
        for region in [tuple(map(slice, shape))] if regions is None else regions:
            # The guide is made from a window's surroundings, as it is in prediction.
            window = _with_margin(region, shape, planes.MeanLabel.margin)
            image = _encoded(sample.crop(window.outer), coding)
            inside = np.zeros(image.noisy.shape[:2], bool)
            inside[window.kept] = self.hard_examples(image)[window.kept]
            for graph, truth in self._with_truth(replace(image, known=inside)):
                yield Example(graph, np.rint(truth).astype(np.int32))

    def predict(self, sample: NoisyImage, w: np.ndarray, options: InferOptions) -> Prediction:
        """An image of one tile has the `figures` of its solver, summed over its graphs."""
        smoothing, own = self.options.smoothing, self.statistics
        w = scaled(w, self.blocks(), "V", (own.smoothing or 1) if smoothing == "auto" else smoothing)
        coding, result, figures = self._coding(sample), sample.noisy.copy(), Counter[str]()
        missing = sample.raster.missing() if sample.raster else None
        # A guide must see the noise that it saw in training.
        source = result if self.read_out.follows_neighbours and own.thresholds is None else sample.noisy
        for tile in (parts := tiles(result.shape[:2], TILE, self.read_out.margin)):
            known = None if missing is None else ~missing[tile.outer]
            image = NoisyImage(coding.encode(source[tile.outer]), known=known)
            labels, nodes = self._to_labels(image.noisy), np.flatnonzero(self.hard_examples(image))
            for plane, (first, decides), graph in self.graphs(image):
                evidence = self.read_out.evidence(graph, w, options)
                found = self.read_out.labels(evidence.values, own.temperature)
                labels[plane, nodes[decides]] = (first + found)[decides]
                figures.update(evidence.figures)
            levels = self._to_levels(labels, image)[tile.kept]
            result[tile.inner] = coding.decode(levels, self.options.labels, result.dtype)
        return Prediction(result, dict(figures) if len(parts) == 1 else {})

    def calibrate(self, samples: Sequence[NoisyImage], w: np.ndarray, options: InferOptions) -> Self:
        """Choose by the squared error. A margin asks more of the data term than accuracy does, so the best
        factor on V is usually above 1.
        """
        read_out, smoothing = self.read_out, self.options.smoothing
        if smoothing != "auto" and not isinstance(read_out, planes.MeanLabel):
            return self
        if not (pairs := [pair for patch in self._patches(samples) for pair in self._with_truth(patch)]):
            return self
        graphs, truths = zip(*pairs, strict=True)

        @cache
        def trial(factor: float) -> tuple[float, float | None]:
            weights = scaled(w, self.blocks(), "V", factor)
            evidence = threads.each(lambda graph: read_out.evidence(graph, weights, options).values, graphs)
            temperature = read_out.temperature(evidence, truths)
            found = np.concatenate([read_out.labels(own, temperature) for own in evidence])
            return float(np.square(found - np.concatenate(truths)).sum()), temperature

        if smoothing != "auto":
            return self.having(temperature=trial(smoothing)[1])
        best = fit_factor(lambda factor: trial(factor)[0], _SMOOTHINGS)
        return self.having(smoothing=best, temperature=trial(best)[1])

    def graphs(self, image: NoisyImage) -> Iterator[tuple[int, planes.LabelRanges, Graph]]:
        """For each plane of an image in grey levels, one or two graphs on its known pixels."""
        grid, labels = Grid(image.noisy.shape[:2], self.options.neighbours), self._n_labels(image)
        edges, bins, layout = grid.edges(), self._bins(image.noisy, grid), positions(self.blocks())
        known = self.hard_examples(image).ravel()
        for plane, observed in enumerate(self._to_labels(image.noisy)[:, known] if known.any() else []):
            is_chroma = int(plane > 0 and self._is_opponent(image))
            at = {name: own[is_chroma] if self.statistics.chroma else own for name, own in layout.items()}
            everywhere = piecewise_linear(edges, self.knots["V"], at["V"], bins)
            [prior] = Graph(np.zeros((len(known), 1)), [everywhere]).subgraph(known).potentials
            for ranges in planes.label_ranges(observed, labels, bounded=not self.statistics.unit):
                joined = np.equal(*ranges.first[prior.cliques].T)
                potentials = [prior if joined.all() else prior.take(joined, prior.cliques[joined])]
                values = (observed - ranges.first).clip(0, labels - 1)
                if "data" in at:
                    data = Residuals(values[:, None], int(at["data"][0]), knots=self.knots["data"])
                    yield plane, ranges, Graph(np.zeros((len(values), labels), np.uint8), potentials, [data])
                else:
                    values, inverse = np.unique(values, return_inverse=True)
                    costs = np.abs(np.arange(labels) - values[:, None]).astype(self._cost_type(image))
                    yield plane, ranges, Graph(costs[inverse], potentials)

    def _with_truth(self, image: NoisyImage) -> Iterator[tuple[Graph, np.ndarray]]:
        """Each graph with its true labels, which are not rounded."""
        assert image.clean is not None
        truth = self._to_labels(image.clean)[:, self.hard_examples(image).ravel()]
        for plane, ranges, graph in self.graphs(image):
            yield graph, (truth[plane] - ranges.first).clip(0, graph.n_labels - 1)

    def _patches(self, samples: Sequence[NoisyImage]) -> Iterator[NoisyImage]:
        """In grey levels."""
        for i in range(0, len(samples), math.ceil(len(samples) / _PATCHES) or 1):
            sample = samples[i]
            starts = [max(side - _PATCH_SIDE, 0) // 2 for side in sample.noisy.shape[:2]]
            patch = sample.crop(tuple(slice(start, start + _PATCH_SIDE) for start in starts))
            yield _encoded(patch, self._coding(sample))

    def _coding(self, sample: NoisyImage) -> Levels:
        return Levels.of(sample, self.statistics.white, self.statistics.unit)

    def _bins(self, noisy: np.ndarray, grid: Grid) -> np.ndarray:
        """Each edge's V, [E], or [1] if there is only one."""
        bins = np.zeros(1, int)
        if self.options.neighbours == 8:
            bins = self.options.guide_bins * (grid.lengths > 1)[grid.directions()]
        if (thresholds := self.statistics.thresholds) is not None:
            bins = bins + np.digitize(planes.guide_gradients(noisy, grid), thresholds)
        return bins

    def _is_opponent(self, image: NoisyImage) -> bool:
        return image.planes > 1 and self.options.colour == "opponent"

    def _n_labels(self, image: NoisyImage) -> int:
        return 1 + math.ceil((self.levels - 1) * (planes.OPPONENT_RANGE if self._is_opponent(image) else 1))

    def _cost_type(self, image: NoisyImage) -> np.dtype:
        whole = self.options.data_term == "learned" or (self.step == 1 and not self._is_opponent(image))
        return np.dtype(np.uint8 if whole else np.float32)

    def _to_labels(self, levels: np.ndarray) -> np.ndarray:
        """[planes, N], not rounded."""
        if self._is_opponent(NoisyImage(levels)):
            levels = planes.to_opponent(levels, self.options.labels - 1)
        return levels.reshape(math.prod(levels.shape[:2]), -1).T / self.step

    def _to_levels(self, labels: np.ndarray, like: NoisyImage) -> np.ndarray:
        levels = self.step * labels.T.reshape(like.noisy.shape)
        return planes.from_opponent(levels, self.options.labels - 1) if self._is_opponent(like) else levels

    def score(self, sample: NoisyImage, prediction: Prediction, w: np.ndarray | None) -> dict[str, float]:
        assert sample.clean is not None
        if not (error := sample.errors(prediction.values)).size:
            return {}
        white = sample.white or (65535 if sample.noisy.dtype == np.uint16 else None)
        peak = white * (self.options.labels - 1) / 255 if white else np.ptp(sample.clean.astype(float)) or 1
        relative = max(np.mean(error**2) / peak**2, 10 ** (-_MAX_PSNR / 10))
        return {"mae": float(np.abs(error).mean()), "psnr": float(-10 * np.log10(relative))}

    def baseline(self, sample: NoisyImage, w: np.ndarray | None) -> Prediction:
        return Prediction(sample.noisy)

    def outputs(self, entry: Entry) -> Sequence[str]:
        return ["{}" + images.output_suffix(entry.files["noisy"])]

    def write(self, sample: NoisyImage, prediction: Prediction, folder: Path, name: str) -> None:
        images.write_result(folder / name, prediction.values, sample)

    def read(self, sample: NoisyImage, folder: Path, name: str) -> Prediction:
        """Another program may have written a PNG of 8 bits, whatever the input was."""
        own, png = folder / (name + images.output_suffix(sample.origin["noisy"])), folder / f"{name}.png"
        path = png if png.exists() and not own.exists() else own
        image = images.checked(images.stored_colours(read_raster(path)), self.options.labels, path)
        require_same_size({path: image, "its input image": sample.noisy})
        if image.ndim > sample.noisy.ndim:
            raise InputError(f"{path}: is in colour, but its input image is grey. Run `infer` again.")
        return Prediction(images.in_form_of(image, sample.noisy))

    def pictures(
        self, sample: NoisyImage, prediction: Prediction, w: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        return pictures.panels(sample, prediction.values, self.options.labels)

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        own = self.statistics
        tables = {"V": (self.options.neighbours // 4, self.options.guide_bins), "data": (1, 1)}
        values = {
            name: w[at].reshape(-1, *tables[name], at.shape[-1])
            for name, at in positions(self.blocks()).items()
        }
        knots = {name: (own.unit or 1) * self.step * labels for name, labels in self.knots.items()}
        pictures.plot_penalties(figure, values, knots, own.thresholds)


def _encoded(sample: NoisyImage, coding: Levels) -> NoisyImage:
    assert sample.clean is not None
    return NoisyImage(coding.encode(sample.noisy), coding.encode(sample.clean), sample.known)


def _with_margin(region: Region, shape: tuple[int, ...], margin: int) -> Tile:
    inner = tuple(slice(*part.indices(size)[:2]) for part, size in zip(region, shape, strict=True))
    return Tile(tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in inner), inner)
