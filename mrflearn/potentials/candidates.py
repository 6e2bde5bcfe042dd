"""Learned unary energies of nodes that each choose among a few of many classes."""

from dataclasses import dataclass, field

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials.unary import UnaryFeatures
from mrflearn.runtime import arguments


@dataclass(eq=False)
class CandidateFeatures(UnaryFeatures):
    """Features [N, F, K], and a table of F weights for each of the `classes`.

    The graph has K labels, and label k of node p stands for the class `candidates[p, k]`. It costs
    `table[candidates[p, k]] @ features[p, :, k]`, so the work does not grow with the number of classes.
    """

    candidates: np.ndarray = field(kw_only=True)
    classes: int = field(kw_only=True)

    per_label = True
    PER_NODE = ("features", "candidates")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.candidates = arguments.indices("candidates", self.candidates)
        self.classes = arguments.whole_number("classes", self.classes, 1)

    def validate(self, costs: np.ndarray, n_weights: int) -> str | None:
        if self.candidates.shape != costs.shape:
            return f"need candidates of shape {costs.shape}, not {self.candidates.shape}"
        if self.candidates.view(np.uint32).max(initial=0) >= self.classes:
            return f"name a candidate outside 0 to {self.classes - 1}"
        return super().validate(costs, n_weights)

    def columns(self, labels: int) -> np.ndarray:
        return np.tile(np.arange(self.features.shape[1]), self.classes)

    def table(self, labels: int) -> tuple[np.ndarray, np.ndarray]:
        width = self.features.shape[1]
        return self.offset + width * self.candidates[:, None] + np.arange(width)[:, None], self.features

    def moments(self, labels: int) -> np.ndarray:
        classes, sums = self.candidates.ravel(), np.empty((2, self.classes, self.features.shape[1]))
        for f in range(self.features.shape[1]):
            values = self.features[:, f].astype(float).ravel()
            sums[..., f] = [np.bincount(classes, part, self.classes) for part in (values**2, values != 0)]
        return sums.reshape(2, -1)

    def add_costs(self, w: np.ndarray, labels: int, lo: int, out: np.ndarray) -> None:
        _add_costs(self.features[lo:], self.candidates[lo:], self._own(w).astype(np.float32), out)

    def add_features(
        self, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
    ) -> None:
        _add_features(self.features, self.candidates, nodes, labels, shares, self._own(joint))

    def _own(self, vector: np.ndarray) -> np.ndarray:
        """A view of these weights' entries, [classes, F]."""
        return vector[self.offset :][: self.classes * self.features.shape[1]].reshape(self.classes, -1)


@hot_kernel
def _add_costs(features: np.ndarray, candidates: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for p in range(len(out)):
        for k in range(candidates.shape[1]):
            row, cost = np.uintp(candidates[p, k]), np.float32(0)
            for f in range(table.shape[1]):
                cost += table[row, f] * features[p, f, k]
            out[p, k] += cost


@hot_kernel
def _add_features(
    features: np.ndarray,
    candidates: np.ndarray,
    nodes: np.ndarray,
    labels: np.ndarray,
    shares: np.ndarray,
    table: np.ndarray,
) -> None:
    for i in range(len(nodes)):
        p, k = np.uintp(nodes[i]), np.uintp(labels[i])
        row = np.uintp(candidates[p, k])
        for f in range(table.shape[1]):
            table[row, f] += shares[i] * features[p, f, k]
