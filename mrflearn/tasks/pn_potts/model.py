"""The energy of eq. 38, in which a clique whose nodes all take label l costs β_l = w_l · z_l."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import PositiveInt

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block, Constraint
from mrflearn.potentials import PnPotts
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Arrays, ModelOptions, Prediction, Size
from mrflearn.tasks.bridge import Bridge
from mrflearn.tasks.solving import solve, with_offset


class PnPottsOptions(ModelOptions):
    """Pⁿ Potts cliques on every window of a grid."""

    kind: str = "pn-potts"
    """Which model this is."""
    labels: PositiveInt | None = None
    """The number of labels. Default: as many as the training files have."""
    constraint: Constraint = "none"
    """The constraint on each label's weights."""


@dataclass(frozen=True)
class WindowGrid(Arrays):
    """A grid with a clique on every s×s window. State l of a clique costs `w[l] @ clique_features[y, x, l]`.

    unary_costs:     [H, W, L].
    clique_features: [H − s + 1, W − s + 1, L + 1, G]. The last state is that of mixed labels.
    labels:          [H, W], the truth.
    true_weights:    [L + 1, G], those that made the truth. They are only drawn, never learned from.
    offset:          what was taken out of the costs, and so out of every labelling's energy.
    """

    unary_costs: np.ndarray
    clique_features: np.ndarray
    labels: np.ndarray | None = None
    true_weights: np.ndarray | None = None
    offset: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.unary_costs.shape[:2]

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.clique_features.shape[2:]

    @property
    def window(self) -> int:
        return len(self.unary_costs) - len(self.clique_features) + 1

    def graph(self) -> Graph:
        costs = self.unary_costs.reshape(-1, self.unary_costs.shape[2])
        windows = sliding_window_view(np.arange(len(costs)).reshape(self.shape), (self.window, self.window))
        features = self.clique_features.reshape(-1, *self.weights_shape)
        index = np.arange(features[0].size).reshape(self.weights_shape)
        return Graph(costs, [PnPotts(windows.reshape(len(features), -1), index, features)])


class PnPottsModel(Bridge[PnPottsOptions, WindowGrid]):
    """`fitted` holds the `shape` of the weights, and the `true_weights` if the training files state them."""

    options_type = PnPottsOptions

    @classmethod
    def defaults(cls, options: PnPottsOptions) -> Mapping[str, Mapping[str, Any]]:
        return {"train": {"mu": 0.001}}

    @classmethod
    def prepare(cls, options: PnPottsOptions, samples: Sequence[WindowGrid]) -> Self:
        first = samples[0]
        stated = {} if first.true_weights is None else {"true_weights": first.true_weights}
        return cls(options, {"shape": np.array(first.weights_shape)} | stated)

    def blocks(self) -> list[Block]:
        return [Block("cliques", tuple(self.fitted["shape"].tolist()), self.options.constraint)]

    def size(self, sample: WindowGrid) -> Size:
        nodes, labels = sample.unary_costs[..., 0].size, sample.unary_costs.shape[2]
        places = nodes * sample.window**2
        return Size(
            nodes, labels, places, sample.unary_costs.nbytes + sample.clique_features.nbytes + 4 * places
        )

    def validate(self, sample: WindowGrid) -> None:
        if sample.weights_shape != (shape := self.blocks()[0].shape):
            raise InputError(
                f"{sample.origin['field']}: its clique_features end in {sample.weights_shape}, but the "
                f"model takes {shape}. Give every file the same labels and features."
            )

    def graph(self, sample: WindowGrid) -> Graph:
        self.validate(sample)
        return sample.graph()

    def whole(self, sample: WindowGrid) -> Iterable[Example]:
        assert sample.labels is not None
        return [Example(self.graph(sample), sample.labels.ravel())]

    def predict(self, sample: WindowGrid, w: np.ndarray, options: InferOptions) -> Prediction:
        return with_offset(solve(self.graph(sample), w, options, sample.shape), sample.offset)
