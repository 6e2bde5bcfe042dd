"""Learning and predicting with the energy of segmentation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.marginals import min_marginals
from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.runtime import threads
from mrflearn.tasks.base import Prediction, Region
from mrflearn.tasks.calibration import fit_temperature, probabilities
from mrflearn.tasks.grid import place_windows
from mrflearn.tasks.segment import cues, holes, scores
from mrflearn.tasks.segment.cells import resized, resized_labels
from mrflearn.tasks.segment.checks import Codings, truth_of
from mrflearn.tasks.segment.energy import SegmentEnergy
from mrflearn.tasks.segment.fitting import MOST_NODES, evenly, fit_facts
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.patches import Patches
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.solving import solve

_CALIBRATION_SAMPLES, _CALIBRATION_WINDOWS = 6, 12
_SURE_ODDS, _SPRINKLING = 20, 8


class Segment(SegmentEnergy):
    """`fitted` holds what `fit_facts` finds, a temperature and, without scores, the cues' histograms."""

    @classmethod
    def defaults(cls, options: SegmentOptions) -> Mapping[str, Mapping[str, Any]]:
        if options.filters == []:
            return {"train": {"mu": 1.0}}
        # Filtered scores need neither weights nor energies to the last digit. Further rounds wear down
        # thin objects in the holes of the masks.
        return {"train": {"mu": 1.0, "tolerance": 0.01, "rounds": 1}, "infer": {"tolerance": 0.2}}

    @classmethod
    def prepare(cls, options: SegmentOptions, samples: Sequence[Scene]) -> Self:
        bare = cls(options, fit_facts(options, samples))
        if bare.facts["scores"]:
            return bare

        def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return ((bare._guide(sample).values, bare._truth(sample)) for sample in samples)

        return cls(options, bare.fitted | cues.fit_cues(pairs, int(bare.facts["channels"]), bare.labels))

    def class_names(self) -> Sequence[str]:
        return self.options.class_names(self.labels)

    def truth(self, sample: Scene) -> np.ndarray:
        return truth_of(self.options, sample, Codings(has_ignored=bool(self.facts["has_ignored"])))

    def known(self, sample: Scene) -> np.ndarray:
        return self._truth(sample) != UNKNOWN

    def hard_examples(self, sample: Scene) -> np.ndarray:
        """Where the scores are sure and right all around, any sensible weights have no loss.

        That is nearly all of a volume with a small organ, so only a sprinkling of such nodes is kept.
        """
        from scipy.ndimage import maximum_filter

        truth = self._truth(sample)
        known = truth != UNKNOWN
        if not self.widths:
            return known
        rivals = scores.softened_costs(sample, truth.shape, self.facts) < np.log(_SURE_ODDS)
        rivals[np.arange(truth.size), truth.ravel()] = False
        is_open = known & rivals.any(axis=1).reshape(truth.shape)
        chosen = known & maximum_filter(is_open, np.minimum(self.window_size(truth.ndim), truth.shape))
        others = np.flatnonzero(known & ~chosen)
        chosen.flat[others[:: max(_SPRINKLING, _SPRINKLING * len(others) // max(chosen.sum(), 1))]] = True
        return chosen if is_open.any() else known

    def most_nodes(self) -> int | None:
        return MOST_NODES if self.widths else None

    def window_size(self, dimensions: int) -> list[int]:
        """The filters bring in the surroundings, so many small windows teach more than a few large ones."""
        if not self.widths or self.reach or self.options.superpixels:
            return super().window_size(dimensions)
        return [8, 8] if dimensions == 2 else [5, 5, 5]

    def whole(self, sample: Scene) -> Iterable[Example]:
        return [self._example(sample, Patches.of(self.cells(sample)))]

    def windows(self, sample: Scene, windows: Sequence[Region]) -> Iterable[Example]:
        if not windows:
            return []
        cells = self.cells(sample)
        # Where little is left to learn, windows pile up. Seeing each node twice is enough.
        nodes = Patches.of(cells, windows).nodes
        chosen = evenly(range(len(windows)), -(-2 * len(np.unique(nodes)) // nodes[0].size))
        return [self._example(sample, Patches(nodes[chosen]))]

    def predict(self, sample: Scene, w: np.ndarray, options: InferOptions) -> Prediction:
        """If asked, the extras are `probabilities` [*shape, L] and the `confidence` in each label."""
        graph, cells, extras = self.graph_at(sample, w), self.cells(sample), {}
        coarse = solve(graph, w, options, cells, polish=bool(self.options.superpixels))
        if self.options.confidence:
            marginals = self._marginals(graph, w, coarse.values.ravel()).reshape(*cells, -1)
            shares = probabilities(marginals, float(self.facts["temperature"]))
            confidence = resized(np.take_along_axis(shares, coarse.values[..., None], -1), sample.shape)
            extras = {"probabilities": resized(shares, sample.shape), "confidence": confidence[..., 0]}
        return Prediction(resized_labels(coarse.values, sample.shape), coarse.figures, extras)

    def calibrate(self, samples: Sequence[Scene], w: np.ndarray, options: InferOptions) -> Self:
        """Fit the temperature of the probabilities, on windows of a few samples."""

        def marginals(i: int) -> list[tuple[np.ndarray, np.ndarray]]:
            sample = samples[i]
            known = self.known(sample)
            size = [32 if known.ndim == 2 else 12] * known.ndim
            windows = place_windows(known, size, _CALIBRATION_WINDOWS, [i])
            examples = [self._example(sample, Patches.of(known.shape, windows))] if windows else []
            return [(self._marginals(example.graph, w), example.truth) for example in examples]

        parts = threads.each(marginals, evenly(range(len(samples)), _CALIBRATION_SAMPLES))
        pairs = [pair for part in parts for pair in part]
        temperature = fit_temperature(*map(np.concatenate, zip(*pairs, strict=True))) if pairs else 1.0
        return type(self)(self.options, self.fitted | {"temperature": np.array(temperature)})

    def _marginals(self, graph: Graph, w: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Filtered scores leave the edges little to do, so a few passes are enough."""
        return min_marginals(graph, w, labels, 5 if self.widths else 30)

    def _truth(self, sample: Scene) -> np.ndarray:
        return resized_labels(self.truth(sample), self.cells(sample))

    def _example(self, sample: Scene, patches: Patches) -> Example:
        truth = self._truth(sample).ravel()[patches.nodes.ravel()]
        example = Example(self._graph(sample, self._guide(sample), patches), truth)
        if (hiding := self.facts.get("hiding", np.ones(1))).max() >= holes.SWALLOWED:
            example.guess = holes.first_guess(example.graph.unaries[0].features, hiding)
        return example
