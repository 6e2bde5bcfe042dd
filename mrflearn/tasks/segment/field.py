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
from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials import Potential, potts
from mrflearn.potentials.unary import LabelFeatures, NodeFeatures, UnaryFeatures
from mrflearn.runtime import threads
from mrflearn.tasks import classes
from mrflearn.tasks.base import Prediction, Region, Size
from mrflearn.tasks.calibration import fit_temperature, probabilities
from mrflearn.tasks.grid import Grid, place_windows
from mrflearn.tasks.pictures import Panel
from mrflearn.tasks.segment import evidence, guide
from mrflearn.tasks.segment.cells import cell_grid, nearest, resized, resized_labels
from mrflearn.tasks.segment.energy import Form, SegmentEnergy
from mrflearn.tasks.segment.evidence import Source, View
from mrflearn.tasks.segment.guide import Guide, Patches
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import Scene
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
    histograms: Mapping[str, np.ndarray] = field(default_factory=dict)  # Each cue's `range` and `costs`.

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: a for name, a in super().arrays().items() if name != "histograms"} | {**self.histograms}

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        own = arrays.keys() & {part.name for part in fields(cls)}
        histograms = {name: arrays[name] for name in arrays.keys() - own}
        return replace(super().of({name: arrays[name] for name in own}), histograms=histograms)


def fit_statistics(
    options: SegmentOptions, samples: Sequence[Scene], shapes: Sequence[tuple[int, ...]], form: dict[str, Any]
) -> FieldStatistics:
    bare, grids = FieldStatistics(**form), [cell_grid(shape, options.max_size) for shape in shapes]
    energy = Field(options, bare)
    if not bare.scores:

        def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return ((energy.view(sample).guide.values, energy.cell_truth(sample)) for sample in samples)

        return replace(bare, histograms=evidence.fit_cues(pairs, bare.channels, bare.labels))
    if options.filters == []:
        means = threads.each(
            lambda i: evidence.plain_costs(samples[i]).mean(dtype=float), range(len(samples))
        )
        return replace(bare, scale=float(np.median(means)) or 1.0)
    chosen = _evenly(len(samples), _SAMPLES)

    def pixels(i: int) -> tuple[np.ndarray, np.ndarray]:
        truth = energy.truth(sample := samples[i]).ravel()
        known = np.flatnonzero(truth != UNKNOWN)
        known = np.random.default_rng(i).choice(known, min(len(known), _PIXELS // len(chosen)), replace=False)
        return evidence.plain_costs(sample, 1e-12).reshape(truth.size, -1)[known], truth[known]

    side = np.median([max(grid) for grid in grids])
    nodes = min(float(np.mean([math.prod(grid) for grid in grids])), _MOST_NODES / len(samples))
    return replace(
        bare,
        widths=np.array(options.filters or [width for width in _WIDTHS if width <= max(side / 10, 1)][-3:]),
        feature_scale=min(1.0, math.sqrt(_INDEPENDENT / nodes)),
        score_temperature=evidence.fit_score_temperature(
            *map(np.concatenate, zip(*threads.each(pixels, chosen), strict=True))
        ),
    )


def _evenly(n: int, count: int) -> list[int]:
    return np.linspace(0, n - 1, min(count, n)).astype(int).tolist()


class Field(SegmentEnergy[FieldStatistics]):
    @cached_property
    def sources(self) -> list[Source]:
        found = self.statistics
        if not found.scores:
            return evidence.cues(found.channels, found.histograms)
        return (
            evidence.filtered_scores(found.widths.tolist())
            if self.has_context
            else evidence.plain_scores(found.scale)
        )

    @property
    def has_context(self) -> bool:
        """Whether filters bring in each cell's surroundings, which leaves the edges little to do."""
        return bool(len(self.statistics.widths))

    @property
    def appearance(self) -> list[str]:
        found = self.statistics
        return guide.appearance_names(found.channels, found.dimensions, found.colour) * self.has_context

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
        pairwise = classes.pairwise_shape(self.pairwise, labels, len(guide.EDGE_FEATURES))
        rewards = (len(options.superpixels), labels, len(guide.SUPERPIXEL_FEATURES))
        blocks = [
            Block("trust", (len(self.sources),), scale=1),
            Block("bias", (labels,), scale=1),
            Block("appearance", (labels, len(self.appearance)), scale=1),
            Block("pairwise", pairwise, options.constraint, scale=1),
            Block("distant", (len(guide.DISTANT_FEATURES) if self.reach else 0,), "nonnegative", scale=1),
            Block("superpixels", rewards, options.constraint, scale=1),
        ]
        return [block for block in blocks if block.size]

    def cells(self, sample: Scene) -> tuple[int, ...]:
        return cell_grid(
            sample.shape, self.options.max_size or (None if self.statistics.scores else _CUE_SIZE)
        )

    def view(self, sample: Scene) -> View:
        found = self.statistics
        return View(sample, Guide.of(sample, self.cells(sample), found.colour), found.score_temperature)

    def cell_truth(self, sample: Scene) -> np.ndarray:
        return resized_labels(self.truth(sample), self.cells(sample))

    def size(self, sample: Scene) -> Size:
        grid, labels = (
            Grid(self.cells(sample), self.options.neighbours, sample.spacing),
            self.statistics.labels,
        )
        features = (4 * len(self.sources) + 1) * labels + 4 * len(self.appearance) + 4
        size = grid.size(labels, features + 12 * len(grid.offsets))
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

        truth = self.cell_truth(sample)
        known = truth != UNKNOWN
        if not self.has_context:
            return known
        rivals = self.view(sample).costs < np.log(_SURE_ODDS)
        rivals[np.arange(truth.size), truth.ravel()] = False
        is_open = known & rivals.any(axis=1).reshape(truth.shape)
        window = self.windows(truth.ndim)[1] or (128 if truth.ndim == 2 else 32)
        chosen = known & maximum_filter(is_open, np.minimum(window, truth.shape))
        others = np.flatnonzero(known & ~chosen)
        chosen.flat[others[:: max(_SPRINKLING, _SPRINKLING * len(others) // max(chosen.sum(), 1))]] = True
        return chosen if is_open.any() else known

    def windows(self, dimensions: int) -> tuple[int | None, list[int] | None]:
        """The filters bring in the surroundings, so many small windows teach more than a few large ones."""
        if not self.has_context:
            return None, None
        small = [8, 8] if dimensions == 2 else [5, 5, 5]
        return _MOST_NODES, None if self.reach or self.options.superpixels else small

    def examples(self, sample: Scene, regions: Sequence[Region] | None) -> Iterable[Example]:
        if regions is not None and not regions:
            return []
        patches = Patches.of(self.cells(sample), regions)
        if regions:  # Where little is left to learn, windows pile up. Seeing each node twice is enough.
            enough = -(-2 * len(np.unique(patches.nodes)) // patches.nodes[0].size)
            patches = Patches(patches.nodes[_evenly(len(regions), enough)])
        return [self._example(sample, patches)]

    def predict(
        self, sample: Scene, weights: Sequence[np.ndarray], options: InferOptions
    ) -> list[Prediction]:
        cells, predictions = self.cells(sample), []
        for graph, w in zip(self.graphs_at(sample, weights), weights, strict=True):
            coarse = solve(
                graph, w, options, cells, polish=not self.has_context or bool(self.options.superpixels)
            )
            labels, extras = resized_labels(coarse.values, sample.shape), {}
            if self.options.confidence:
                beliefs = self._beliefs(graph, w, coarse.values.ravel()).reshape(*cells, -1)
                shares = probabilities(beliefs, self.statistics.temperature)
                confidence = resized(np.take_along_axis(shares, coarse.values[..., None], -1), sample.shape)
                extras = {"probabilities": resized(shares, sample.shape), "confidence": confidence[..., 0]}
            predictions.append(Prediction(_obeying(sample, labels), coarse.figures, extras))
        return predictions

    def without_cliques(self, sample: Scene, w: np.ndarray, labels: np.ndarray) -> np.ndarray:
        [graph] = self.graphs_at(sample, [w])
        return resized_labels(unary_labels(graph, w).reshape(self.cells(sample)), sample.shape)

    def graphs_at(self, sample: Scene, weights: Sequence[np.ndarray]) -> list[Graph]:
        """The graph for each w alone. Summing up the evidence saves most of the memory."""
        view, labels, trust = self.view(sample), self.statistics.labels, positions(self.blocks())["trust"]
        totals = [_forbidden(sample, view.guide.shape, labels) for _ in weights]
        for at, source in zip(trust, self.sources, strict=True):
            costs = source.costs(view)[:, :labels]
            for total, w in zip(totals, weights, strict=True):
                total += float(w[at]) * costs
        image, whole = view.guide, Patches.of(view.guide.shape)
        del view, costs
        potentials, looks = self._potentials(image, whole), self._looks(image, whole)
        return [Graph(total, potentials, looks) for total in totals]

    def calibrated(self, samples: Sequence[Scene], w: np.ndarray) -> dict[str, Any]:
        """The temperature is fitted on windows of a few samples."""

        def beliefs(i: int) -> list[tuple[np.ndarray, np.ndarray]]:
            known = self.cell_truth(sample := samples[i]) != UNKNOWN
            size = [32 if known.ndim == 2 else 12] * known.ndim
            windows = place_windows(known, size, _CALIBRATION_WINDOWS, [i])
            examples = [self._example(sample, Patches.of(known.shape, windows))] if windows else []
            return [(self._beliefs(example.graph, w), example.truth) for example in examples]

        parts = threads.each(beliefs, _evenly(len(samples), _CALIBRATION_SAMPLES))
        if not (pairs := [pair for part in parts for pair in part]):
            return {}
        found, truth = map(np.concatenate, zip(*pairs, strict=True))
        return {"temperature": fit_temperature(found, truth)}

    def panels(self, learned: dict[str, np.ndarray], names: Sequence[str]) -> list[Panel]:
        feature_scale, sources = self.statistics.feature_scale, [source.name for source in self.sources]
        looks = feature_scale * np.column_stack(
            [learned[name] for name in ("bias", "appearance") if name in learned]
        )
        pairs = learned["pairwise"] * (1 if self.pairwise == "potts" else feature_scale)
        panels = [
            Panel("Trust in each source of evidence", learned["trust"][:, None], sources, ""),
            Panel("Cost of each class", looks, names, ["bias", *self.appearance]),
            *classes.pairwise_panels(self.pairwise, len(names), pairs, [*guide.EDGE_FEATURES], names),
        ]
        if self.reach:
            panels.append(
                Panel("Cost at a distance", learned["distant"][:, None], [*guide.DISTANT_FEATURES], "")
            )
        for rewards, width in zip(learned.get("superpixels", ()), self.options.superpixels, strict=True):
            panels.append(Panel(f"Reward, superpixels of {width}", rewards, names, guide.SUPERPIXEL_FEATURES))
        return panels

    def _beliefs(self, graph: Graph, w: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """The temperature holds for this number of passes, whatever the solver and its tolerance."""
        return min_marginals(graph, w, labels, 5 if self.has_context else 30)

    def _example(self, sample: Scene, patches: Patches) -> Example:
        view, labels, nodes = self.view(sample), self.statistics.labels, patches.nodes.size
        features = np.empty((nodes, len(self.sources), labels), np.float32)
        for k, source in enumerate(self.sources):
            features[:, k] = patches.take(source.costs(view))[:, :labels]
        unaries = [LabelFeatures(features, 0), *self._looks(view.guide, patches)]
        graph = Graph(np.zeros((nodes, labels), np.uint8), self._potentials(view.guide, patches), unaries)
        return Example(graph, self.cell_truth(sample).ravel()[patches.nodes.ravel()])

    def _looks(self, image: Guide, patches: Patches) -> list[UnaryFeatures]:
        """The bias and the appearance."""
        at, feature_scale = positions(self.blocks()), self.statistics.feature_scale
        looks: list[UnaryFeatures] = [
            NodeFeatures(np.full((patches.nodes.size, 1), feature_scale, np.float32), at["bias"][0])
        ]
        if self.appearance:
            looks.append(
                NodeFeatures(feature_scale * patches.take(image.appearance()), at["appearance"][0, 0])
            )
        return looks

    def _potentials(self, image: Guide, patches: Patches) -> list[Potential]:
        at, grid = positions(self.blocks()), Grid(image.shape, self.options.neighbours, image.spacing)
        pairs, features = guide.edges(patches, grid, image.values, [*guide.EDGE_FEATURES.values()])
        features *= 1 if self.pairwise == "potts" else self.statistics.feature_scale
        potentials = [
            classes.edge_potential(self.pairwise, self.statistics.labels, at["pairwise"], pairs, features)
        ]
        if self.reach:
            grid = Grid(image.shape, None, image.spacing, self.reach)
            pairs, features = guide.edges(patches, grid, image.values, [*guide.DISTANT_FEATURES.values()])
            potentials.append(potts(pairs, at["distant"], features=features))
        for layer, width in enumerate(self.options.superpixels):
            regions = guide.superpixels(patches, image.values, width, image.spacing)
            potentials.append(classes.clique_rewards(at["superpixels"][layer], *regions))
        return potentials


def _forbidden(sample: Scene, cells: tuple[int, ...], labels: int) -> np.ndarray:
    """float32 [N, L]: inf for the classes that the scores or a known pixel rule out, and otherwise 0."""
    costs, whole = np.zeros((*cells, labels), np.float32), tuple(slice(0, n) for n in cells)
    if sample.scores is not None and not sample.hard:
        costs[nearest(sample.scores, cells, whole) == -np.inf] = np.inf
    if sample.known is not None:
        places = np.nonzero(sample.known != UNKNOWN)
        homes = tuple(at * n // length for at, n, length in zip(places, cells, sample.shape, strict=True))
        costs[homes] = np.where(sample.known[places][:, None] == np.arange(labels), 0, np.inf)
    return costs.reshape(-1, labels)


def _obeying(sample: Scene, labels: np.ndarray) -> np.ndarray:
    """Cells may be coarser than what is ruled out."""
    if sample.scores is not None and not sample.hard and sample.scores.min() == -np.inf:
        scores = nearest(sample.scores, sample.shape, tuple(slice(0, n) for n in sample.shape))
        wrong = np.take_along_axis(scores, labels[..., None], -1)[..., 0] == -np.inf
        labels[wrong] = scores[wrong].argmax(axis=-1)
    return labels if sample.known is None else np.where(sample.known == UNKNOWN, labels, sample.known)
