"""Whether a label of −1 marks unknown nodes or is a class, decided once for the training set.

Unknown nodes are a mixture of the classes, so their mean features are a mixture of the classes' means. Nodes
whose mean lies as far from every such mixture as the classes lie from each other are a class of their own.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from mrflearn.io.graphs import GraphFile
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError

_FEWEST_NODES = 10
# The squared distance from the nearest mixture, in standard deviations, must exceed the sum of two parts:
# the larger of a floor and a share of that between neighbouring classes, and a multiple of what chance gives.
_FLOOR, _SHARE, _CHANCE = 0.25, 0.4, 3
_MOST_CLASSES = 1000  # More are not compared.


@dataclass
class Census:
    """For each value of the truth, its nodes and the sum of their features."""

    counts: Counter[int] = field(default_factory=Counter)
    sums: dict[int, np.ndarray] = field(default_factory=dict)
    squares: np.ndarray | None = None  # Of the features, summed over all nodes.

    def add(self, file: GraphFile) -> None:
        from scipy.sparse import csr_array

        assert file.labels is not None
        values, inverse, counts = np.unique(file.labels, return_inverse=True, return_counts=True)
        self.counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        features = _features(file)
        if self.squares is None:
            self.squares = np.zeros(features.shape[1])
        if len(self.squares) == features.shape[1]:  # Any other file is refused later.
            self.squares += np.einsum("nf,nf->f", features, features, dtype=float)
            members = csr_array((np.ones(len(inverse)), (inverse, np.arange(len(inverse)))))
            for value, total in zip(values.tolist(), members @ features, strict=True):
                self.sums[value] = self.sums.get(value, 0) + total

    def classes(self, count: int, origin: object) -> np.ndarray | None:
        """The value of each label if −1 is one. `count` is the number of labels, or 0 if unstated."""
        values, total = sorted(self.counts), len(self.counts)
        if UNKNOWN not in values or total < 2 or count not in (0, total):
            return None
        # Were −1 unknown beside one other value, there would be nothing to learn.
        alone = values == [-1, 1] or (total == 2 and not count)
        if not (alone or self._minus_one_stands_apart()):
            return None
        if not (alone or count or values[-1] + 1 == total):
            raise InputError(
                f"{origin}: -1 marks nodes of unknown truth, but by their features those of the training set "
                f"are a class of their own. Set model.labels to {total} if they are, or to {values[-1] + 1} "
                "if they are unknown."
            )
        return np.array(values, np.int32)

    def _minus_one_stands_apart(self) -> bool:
        from scipy.optimize import nnls
        from scipy.spatial.distance import cdist

        values = sorted(self.sums)
        counts = np.array([self.counts[value] for value in values], float)
        if values[0] != UNKNOWN or counts[0] < _FEWEST_NODES or not 2 < len(values) <= _MOST_CLASSES:
            return False
        sums = np.array([self.sums[value] for value in values])
        mean = sums.sum(axis=0) / counts.sum()
        variance = np.asarray(self.squares) / counts.sum() - mean**2
        varies = variance > 1e-9 * mean**2
        means = (sums / counts[:, None])[:, varies] / np.sqrt(variance[varies])
        offsets = means[1:] - means[0]
        # The heavy last row makes the shares sum to 1.
        heavy = 1e3 * (1 + np.abs(offsets).max(initial=0))
        system = np.vstack([offsets.T, np.full(len(offsets), heavy)])
        shares, distance = nnls(system, np.append(np.zeros(varies.sum()), heavy))
        neighbours = np.median(np.sort(cdist(offsets, offsets, "sqeuclidean"))[:, 1])
        chance = varies.sum() * (1 / counts[0] + shares**2 @ (1 / counts[1:]))
        return bool(distance**2 > max(_FLOOR, _SHARE * neighbours) + _CHANCE * chance)


def _features(file: GraphFile) -> np.ndarray:
    """[N, F]: the nodes' features, or else which label is their cheapest."""
    if file.unary_features is not None:
        return file.unary_features
    assert file.unary_costs is not None
    return (file.unary_costs == file.unary_costs.min(axis=1, keepdims=True)).astype(np.float32)
