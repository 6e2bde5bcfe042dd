"""The grid energy: Σ (trust · evidence + appearance) + Σ compatibility · contrast − Σ regions' rewards.

Every cell has every class. It segments images that have no scores, and scores with edges or superpixels.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.marginals import min_marginals
from mrflearn.inference.options import InferOptions
from mrflearn.kernels.simd import padded
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block
from mrflearn.potentials import Potential, potts
from mrflearn.potentials.unary import LabelFeatures, NodeFeatures, UnaryFeatures
from mrflearn.runtime import threads
from mrflearn.tasks import classes
from mrflearn.tasks.base import Prediction, Region, Size
from mrflearn.tasks.calibration import fit_temperature, probabilities
from mrflearn.tasks.grid import Grid, Windows, place_windows
from mrflearn.tasks.pictures import Panel
from mrflearn.tasks.segment import features, holes
from mrflearn.tasks.segment.cells import cell_grid, nearest, resized, resized_labels
from mrflearn.tasks.segment.features import (
    DISTANT_FEATURES,
    EDGE_FEATURES,
    SUPERPIXEL_FEATURES,
    Guide,
    Patches,
)
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.task import Form, SegmentOptions, SegmentTask, Shapes, form_of
from mrflearn.tasks.solving import solve, unary_labels

# The cues' windows are fixed in cells, and see too little of an image that has many more.
_CUE_SIZE, _CUE_REACH = 128, 5
# Beyond this many classes, a cost for each pair is slow and has too little data.
_MOST_PAIRED = 16
# One number is fitted to the scores, for which this many samples and pixels are plenty.
_SAMPLES, _PIXELS = 16, 30_000
# The nodes that are enough to learn from, if the scores are filtered.
_MOST_NODES = 300_000
# The pixels of one image are so alike that they say as much about a class as this many independent ones.
_INDEPENDENT = 25
_WIDTHS = (1, 3, 9, 27, 81)
_CALIBRATION_SAMPLES, _CALIBRATION_WINDOWS = 6, 12
_SURE_ODDS, _SPRINKLING = 20, 8


@dataclass(frozen=True, kw_only=True)
class FieldStatistics(Form):
    widths: np.ndarray = field(default_factory=lambda: np.zeros(0))  # Of the filters of the scores.
    score_temperature: float = 1.0  # The temperature of filtered scores.
    scale: float = 1.0  # The mean cost of plain scores.
    # A factor on the features of weights that belong to a class, which makes μ weigh more on those.
    feature_scale: float = 1.0
    hiding: np.ndarray | None = None  # See `holes.hiding`. Only training reads it.
    histograms: Mapping[str, np.ndarray] = field(default_factory=dict)  # Each cue's `range` and `costs`.

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: a for name, a in super().arrays().items() if name != "histograms"} | {**self.histograms}

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        own = arrays.keys() & {part.name for part in fields(cls)}
        histograms = {name: arrays[name] for name in arrays.keys() - own}
        return replace(super().of({name: arrays[name] for name in own}), histograms=histograms)


class RandomField(SegmentTask[FieldStatistics]):
    statistics_type = FieldStatistics

    @cached_property
    def defaults(self) -> Mapping[str, Mapping[str, Any]]:  # type: ignore[override]
        return {"train": {"mu": 1.0}} if self.options.filters == [] else super().defaults

    @classmethod
    def prepare(cls, options: SegmentOptions, samples: Sequence[Scene]) -> Self:
        return cls.fitted_to(options, samples, *form_of(options, samples))

    @classmethod
    def fitted_to(cls, options: SegmentOptions, samples: Sequence[Scene], form: Form, shapes: Shapes) -> Self:
        task = cls(options, FieldStatistics(**vars(form)))

        def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return ((task._guide(sample).values, task._cell_truth(sample)) for sample in samples)

        def mean_cost(i: int) -> float:
            return float(features.costs_at(task._seen(samples[i]), shapes[i]).mean(dtype=float))

        def pixels(i: int) -> tuple[np.ndarray, np.ndarray]:
            truth = task._truth(sample := task._seen(samples[i])).ravel()
            known, most = np.flatnonzero(truth != UNKNOWN), _PIXELS // min(len(samples), _SAMPLES)
            known = np.random.default_rng(i).choice(known, min(len(known), most), replace=False)
            return features.costs_at(sample, shapes[i], 1e-12).reshape(truth.size, -1)[known], truth[known]

        if not form.scores:
            return task.having(histograms=features.fit_cues(pairs, form.channels, form.labels))
        if options.filters == []:
            return task.having(scale=float(np.median(threads.each(mean_cost, range(len(samples))))) or 1.0)
        grids = [cell_grid(shape, options.max_size) for shape in shapes]
        widest = max(np.median([max(grid) for grid in grids]) / 10, 1)
        nodes = min(sum(map(math.prod, grids)), _MOST_NODES) / len(samples)
        costs, truth = zip(*threads.each(pixels, _evenly(len(samples), _SAMPLES)), strict=True)
        temperature = features.fit_score_temperature(np.concatenate(costs), np.concatenate(truth))
        return task.having(
            widths=np.array(options.filters or [width for width in _WIDTHS if width <= widest][-3:]),
            feature_scale=min(1.0, math.sqrt(_INDEPENDENT / nodes)),
            score_temperature=temperature,
            hiding=task._hiding(samples, temperature),
        )

    def _hiding(self, samples: Sequence[Scene], temperature: float) -> np.ndarray | None:
        def counts(i: int) -> np.ndarray:
            truth = self._cell_truth(sample := self._seen(samples[i]))
            return holes.counts(truth.ravel(), features.cell_costs(sample, truth.shape, temperature))

        return holes.hiding(*np.sum(threads.each(counts, _evenly(len(samples), 2 * _SAMPLES)), axis=0))

    @property
    def sources(self) -> list[str]:
        """The names of the evidence."""
        if not self.statistics.scores:
            return [*features.cues(self.statistics.channels)]
        return features.filter_names(self.statistics.widths.tolist()) if self.has_context else ["scores"]

    @property
    def has_context(self) -> bool:
        """Whether filters bring in each cell's surroundings, which leaves the edges little to do."""
        return bool(len(self.statistics.widths))

    @property
    def appearance(self) -> list[str]:
        found = self.statistics
        return features.appearance_names(found.channels, found.dimensions, found.colour) * self.has_context

    @property
    def pairwise(self) -> classes.Pairwise:
        is_paired = 2 < self.statistics.labels <= _MOST_PAIRED and self.options.constraint == "none"
        return self.options.pairwise or ("symmetric" if self.has_context and is_paired else "potts")

    @property
    def reach(self) -> int:
        default = 0 if self.statistics.scores else _CUE_REACH
        return default if self.options.reach is None else self.options.reach

    def blocks(self) -> list[Block]:
        options, labels = self.options, self.statistics.labels
        pairwise = classes.pairwise_shape(self.pairwise, labels, len(EDGE_FEATURES))
        rewards = (len(options.superpixels), labels, len(SUPERPIXEL_FEATURES))
        blocks = [
            Block("trust", (len(self.sources),), scale=1),
            Block("bias", (labels,), scale=1),
            Block("appearance", (labels, len(self.appearance)), scale=1),
            Block("pairwise", pairwise, options.constraint, scale=1),
            Block("distant", (len(DISTANT_FEATURES) if self.reach else 0,), "nonnegative", scale=1),
            Block("superpixels", rewards, options.constraint, scale=1),
        ]
        return [block for block in blocks if block.size]

    def size(self, sample: Scene) -> Size:
        grid = Grid(self._cells(sample), self.options.neighbours, sample.spacing)
        labels = self.statistics.labels
        each = (4 * len(self.sources) + 1) * labels + 4 * len(self.appearance) + 4
        size = grid.size(labels, each + 12 * len(grid.offsets))
        places = size.nodes * (len(self.options.superpixels) + 2 * len(grid.shape) * bool(self.reach))
        size = size._replace(places=size.places + places, graph_bytes=size.graph_bytes + 12 * places)
        # The sample, and a few copies of its scores at full size.
        reading = math.prod(sample.shape) * (16 * labels + 16 * sample.image.shape[-1] + 32)
        row, edges = 4 * padded(labels), size.places // 2
        filtering = size.nodes * (7 * row + 8 * len(self.appearance) + 64) + 16 * edges
        messages = size.nodes * (2 * row + 4 * len(self.appearance) + 64) + edges * (2 * row + 48)
        if not self.has_context:  # Windows are large then, and keep most of the evidence.
            filtering = 2 * size.graph_bytes + 256 * size.nodes
        return size._replace(
            building_bytes=reading + filtering, prediction_bytes=reading + max(filtering, messages)
        )

    def hard_examples(self, sample: Scene) -> np.ndarray:
        """Where the scores are sure and right all around, any sensible weights have no loss.

        That is nearly all of a volume with a small organ, so only a sprinkling of such nodes is kept.
        """
        from scipy.ndimage import maximum_filter

        truth = self._cell_truth(sample)
        known = truth != UNKNOWN
        if not self.has_context:
            return known
        costs = features.cell_costs(self._seen(sample), truth.shape, self.statistics.score_temperature)
        rivals = costs < np.log(_SURE_ODDS)
        rivals[np.arange(truth.size), truth.ravel()] = False
        is_open = known & rivals.any(axis=1).reshape(truth.shape)
        chosen = known & maximum_filter(is_open, np.minimum(self.windows.size(truth.ndim), truth.shape))
        others = np.flatnonzero(known & ~chosen)
        chosen.flat[others[:: max(_SPRINKLING, _SPRINKLING * len(others) // max(chosen.sum(), 1))]] = True
        return chosen if is_open.any() else known

    @cached_property
    def windows(self) -> Windows:  # type: ignore[override]
        """The filters bring in the surroundings, so many small windows teach more than a few large ones."""
        if not self.has_context:
            return Windows()
        is_local = not (self.reach or self.options.superpixels)
        return Windows(_MOST_NODES, (8, 8), (5, 5, 5)) if is_local else Windows(_MOST_NODES)

    def examples(self, sample: Scene, regions: Sequence[Region] | None = None) -> Iterable[Example]:
        if regions is not None and not regions:
            return []
        patches = Patches.of(self._cells(sample), regions)
        if regions:  # Where little is left to learn, windows pile up. Seeing each node twice is enough.
            enough = -(-2 * len(np.unique(patches.nodes)) // patches.nodes[0].size)
            patches = Patches(patches.nodes[_evenly(len(regions), enough)])
        return [self._example(sample, patches)]

    def predict(self, sample: Scene, w: np.ndarray, options: InferOptions) -> Prediction:
        cells, graph = self._cells(sample), self.graph_at(sample, w)
        polish = not self.has_context or bool(self.options.superpixels)
        coarse = solve(graph, w, options, cells, polish=polish)
        labels, extras = resized_labels(coarse.values, sample.shape), {}
        if self.options.confidence:
            beliefs = self._beliefs(graph, w, coarse.values.ravel()).reshape(*cells, -1)
            shares = probabilities(beliefs, self.statistics.temperature)
            confidence = resized(np.take_along_axis(shares, coarse.values[..., None], -1), sample.shape)
            extras = {"probabilities": resized(shares, sample.shape), "confidence": confidence[..., 0]}
        return Prediction(_obeying(self._seen(sample), labels), coarse.figures, extras)

    def graph_at(self, sample: Scene, w: np.ndarray) -> Graph:
        """The graph for this w alone. Summing up the evidence saves most of the memory."""
        image, labels = self._guide(sample), self.statistics.labels
        total, whole = _forbidden(self._seen(sample), image.shape, labels), Patches.of(image.shape)
        trusts = w[self.positions["trust"]].tolist()
        for trust, costs in zip(trusts, self._evidence(sample, image), strict=True):
            total += trust * costs[:, :labels]
        del costs
        return Graph(total, self._potentials(image, whole), self._looks(image, whole))

    def calibrate(self, samples: Sequence[Scene], w: np.ndarray, options: InferOptions) -> Self:
        """The temperature is fitted on windows of a few samples."""

        def beliefs(i: int) -> tuple[np.ndarray, np.ndarray] | None:
            known = self._cell_truth(sample := samples[i]) != UNKNOWN
            size = [32 if known.ndim == 2 else 12] * known.ndim
            if not (windows := place_windows(known, size, _CALIBRATION_WINDOWS, [i])):
                return None
            example = self._example(sample, Patches.of(known.shape, windows))
            return self._beliefs(example.graph, w), example.truth

        if not (pairs := [*filter(None, threads.each(beliefs, _evenly(len(samples), _CALIBRATION_SAMPLES)))]):
            return self
        found, truth = map(np.concatenate, zip(*pairs, strict=True))
        return self.having(temperature=fit_temperature(found, truth))

    def _without_cliques(self, sample: Scene, w: np.ndarray, labels: np.ndarray) -> np.ndarray:
        alone = unary_labels(self.graph_at(sample, w), w)
        return resized_labels(alone.reshape(self._cells(sample)), sample.shape)

    def _panels(self, learned: dict[str, np.ndarray], names: Sequence[str]) -> list[Panel]:
        feature_scale = self.statistics.feature_scale
        looks = np.column_stack([learned[name] for name in ("bias", "appearance") if name in learned])
        pairs = learned["pairwise"] * (1 if self.pairwise == "potts" else feature_scale)
        panels = [
            Panel("Trust in each source of evidence", learned["trust"][:, None], self.sources, ""),
            Panel("Cost of each class", feature_scale * looks, names, ["bias", *self.appearance]),
            *classes.pairwise_panels(self.pairwise, len(names), pairs, [*EDGE_FEATURES], names),
        ]
        if self.reach:
            costs = learned["distant"][:, None]
            panels.append(Panel("Cost at a distance", costs, [*DISTANT_FEATURES], ""))
        for rewards, width in zip(learned.get("superpixels", ()), self.options.superpixels, strict=True):
            panels.append(Panel(f"Reward, superpixels of {width}", rewards, names, SUPERPIXEL_FEATURES))
        return panels

    def _cells(self, sample: Scene) -> tuple[int, ...]:
        default = None if self.statistics.scores else _CUE_SIZE
        return cell_grid(sample.shape, self.options.max_size or default)

    def _guide(self, sample: Scene) -> Guide:
        return Guide.of(sample, self._cells(sample), self.statistics.colour)

    def _cell_truth(self, sample: Scene) -> np.ndarray:
        return resized_labels(self._truth(sample), self._cells(sample))

    def _evidence(self, sample: Scene, image: Guide) -> Iterable[np.ndarray]:
        """The costs of each of the `sources`."""
        found, sample = self.statistics, self._seen(sample)
        if not found.scores:
            return features.cue_costs(image.values, found.histograms)
        if self.has_context:
            costs = features.cell_costs(sample, image.shape, found.score_temperature)
            return features.filtered_costs(costs, image, found.widths.tolist())
        # Divided by their mean, so that μ means the same for any classifier.
        costs = features.costs_at(sample, sample.shape) / np.float32(found.scale)
        return [resized(costs, image.shape).reshape(-1, found.labels)]

    def _beliefs(self, graph: Graph, w: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """The temperature holds for this number of passes, whatever the solver and its tolerance."""
        return min_marginals(graph, w, labels, 5 if self.has_context else 30)

    def _example(self, sample: Scene, patches: Patches) -> Example:
        image, labels, nodes = self._guide(sample), self.statistics.labels, patches.nodes.size
        evidence = np.empty((nodes, len(self.sources), labels), np.float32)
        for k, costs in enumerate(self._evidence(sample, image)):
            evidence[:, k] = patches.take(costs)[:, :labels]
        unaries = [LabelFeatures(evidence, 0), *self._looks(image, patches)]
        graph = Graph(np.zeros((nodes, labels), np.uint8), self._potentials(image, patches), unaries)
        guess = None if (hiding := self.statistics.hiding) is None else holes.first_guess(evidence, hiding)
        return Example(graph, self._cell_truth(sample).ravel()[patches.nodes.ravel()], guess=guess)

    def _looks(self, image: Guide, patches: Patches) -> list[UnaryFeatures]:
        """The bias and the appearance."""
        at, feature_scale = self.positions, self.statistics.feature_scale
        looks = {"bias": np.ones((patches.nodes.size, 1), np.float32)}
        if self.appearance:
            looks["appearance"] = patches.take(image.appearance())
        return [NodeFeatures(feature_scale * values, at[name].min()) for name, values in looks.items()]

    def _potentials(self, image: Guide, patches: Patches) -> list[Potential]:
        at, grid = self.positions, Grid(image.shape, self.options.neighbours, image.spacing)
        pairs, likeness = features.edges(patches, grid, image.values, [*EDGE_FEATURES.values()])
        likeness *= 1 if self.pairwise == "potts" else self.statistics.feature_scale
        labels = self.statistics.labels
        potentials = [classes.edge_potential(self.pairwise, labels, at["pairwise"], pairs, likeness)]
        if self.reach:
            grid = Grid(image.shape, None, image.spacing, self.reach)
            pairs, likeness = features.edges(patches, grid, image.values, [*DISTANT_FEATURES.values()])
            potentials.append(potts(pairs, at["distant"], features=likeness))
        for layer, width in enumerate(self.options.superpixels):
            regions = features.superpixels(patches, image.values, width, image.spacing)
            potentials.append(classes.clique_rewards(at["superpixels"][layer], *regions))
        return potentials


def _evenly(n: int, count: int) -> list[int]:
    return np.linspace(0, n - 1, min(count, n)).astype(int).tolist()


def _forbidden(sample: Scene, cells: tuple[int, ...], labels: int) -> np.ndarray:
    """float32 [N, L]: inf for the classes that the scores or a known pixel rule out, and otherwise 0."""
    costs = np.zeros((*cells, labels), np.float32)
    if sample.scores is not None and not sample.hard:
        costs[nearest(sample.scores, cells) == -np.inf] = np.inf
    if sample.known is not None:
        places = np.nonzero(sample.known != UNKNOWN)
        homes = tuple(at * n // length for at, n, length in zip(places, cells, sample.shape, strict=True))
        costs[homes] = np.where(sample.known[places][:, None] == np.arange(labels), 0, np.inf)
    return costs.reshape(-1, labels)


def _obeying(sample: Scene, labels: np.ndarray) -> np.ndarray:
    """Cells may be coarser than what is ruled out."""
    if sample.scores is not None and not sample.hard and sample.scores.min() == -np.inf:
        scores = nearest(sample.scores, sample.shape)
        wrong = np.take_along_axis(scores, labels[..., None], -1)[..., 0] == -np.inf
        labels[wrong] = scores[wrong].argmax(axis=-1)
    return labels if sample.known is None else np.where(sample.known == UNKNOWN, labels, sample.known)
