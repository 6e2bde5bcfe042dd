"""The stereo model: which disparities each pair searches, and which energy chooses among them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.kernels.simd import LANES16, padded
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block
from mrflearn.tasks.base import Prediction, Region, Size, spread
from mrflearn.tasks.bridge import GridBridge
from mrflearn.tasks.stereo.checks import check_order, check_range
from mrflearn.tasks.stereo.energy import Energy
from mrflearn.tasks.stereo.options import StereoOptions
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.paper import PaperEnergy
from mrflearn.tasks.stereo.real_scenes import RealScenesEnergy

ENERGIES: dict[str, type[Energy]] = {"paper": PaperEnergy, "real-scenes": RealScenesEnergy}
# A range that is taken from the training truth reaches this much further, for nearer objects in new pairs.
HEADROOM = 1.5
_CALIBRATION_PAIRS = 8


def own_range(pair: Pair, options: StereoOptions) -> range:
    """The disparities that the pair or the options state, or else a range that covers the pair's truth."""
    first = _stated(pair.min_disparity, options.min_disparity) or 0
    return range(first, first + (pair.labels or options.labels or _covering(pair, first)))


class Stereo(GridBridge[StereoOptions, Pair]):
    """`fitted` holds the range for new pairs that state none: `labels`, and `min_disparity` if not 0.

    The energy's `calibrate` may add more.
    """

    options_type = StereoOptions

    @classmethod
    def defaults(cls, options: StereoOptions) -> Mapping[str, Mapping[str, Any]]:
        return ENERGIES[options.energy].defaults

    @classmethod
    def prepare(cls, options: StereoOptions, samples: Sequence[Pair]) -> Self:
        starts, stops = set(), set()
        for pair in samples:
            own = own_range(pair, options)
            starts.add(own.start)
            stops.add(own.stop)
            if options.energy != "paper":  # A scene's own range is tight, and new scenes have others.
                stops.add(own.start + padded(_covering(pair, own.start), LANES16))
        # A fixed number of labels cannot cover pairs that start at differing disparities.
        first = 0 if options.labels and len(starts) > 1 else min(starts)
        fitted = {"labels": max(stops) - min(starts)} | ({"min_disparity": first} if first else {})
        return cls(options, {name: np.array(value) for name, value in fitted.items()})

    @cached_property
    def energy(self) -> Energy:
        return ENERGIES[self.options.energy](self.options, self.fitted)

    def disparities(self, pair: Pair) -> range:
        """What the pair searches, which never depends on its truth."""
        learned = int(self.fitted.get("min_disparity", 0))
        first = _stated(pair.min_disparity, self.options.min_disparity, 0 if pair.labels else learned) or 0
        labels = pair.labels or self.options.labels or max(learned + int(self.fitted["labels"]) - first, 2)
        return range(first, first + labels)

    def validate(self, sample: Pair) -> None:
        check_range(sample, self.disparities(sample), self.energy.tolerated)
        check_order(sample, self.disparities(sample))

    def blocks(self) -> list[Block]:
        return self.energy.blocks()

    def size(self, sample: Pair) -> Size:
        return self.energy.size(sample, self.disparities(sample))

    def graph(self, pair: Pair) -> Graph:
        return self.energy.graph(pair, self.disparities(pair))

    def known(self, sample: Pair) -> np.ndarray:
        assert sample.truth is not None
        return np.isfinite(sample.truth)

    def most_nodes(self) -> int | None:
        return self.energy.most_nodes

    def window_size(self, dimensions: int) -> list[int]:
        return list(self.energy.window_size)

    def whole(self, sample: Pair) -> Iterable[Example]:
        return self.energy.examples(sample, own_range(sample, self.options), None)

    def windows(self, sample: Pair, windows: Sequence[Region]) -> Iterable[Example]:
        return self.energy.examples(sample, own_range(sample, self.options), windows)

    def predict(self, sample: Pair, w: np.ndarray, options: InferOptions) -> Prediction:
        return self.energy.predict(sample, self.disparities(sample), w, options)

    def calibrate(self, samples: Sequence[Pair], w: np.ndarray, options: InferOptions) -> Self:
        def load(i: int) -> tuple[Pair, range]:
            return (pair := samples[i]), self.disparities(pair)

        chosen = spread(len(samples), _CALIBRATION_PAIRS)
        return type(self)(self.options, self.fitted | self.energy.calibrate(map(load, chosen), w, options))

    def best_matches(self, pair: Pair, w: np.ndarray) -> Prediction:
        """Each pixel's disparity of least matching cost."""
        disparities = self.disparities(pair)
        return Prediction(
            (self.energy.best_matches(pair, disparities, w) + disparities.start).astype(np.float32)
        )


def _stated(*values: int | None) -> int | None:
    return next((value for value in values if value is not None), None)


def _covering(pair: Pair, first: int) -> int:
    """How many labels from `first` on hold the pair's truth, with room to spare."""
    assert pair.truth is not None
    return int(HEADROOM * np.nan_to_num(pair.truth - first).max(initial=0)) + 2
