"""Learned unary energies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from mrflearn.kernels.jit import Arrays, hot_kernel
from mrflearn.kernels.simd import FORBIDDEN, LANES, aligned, load, padded, splat, store
from mrflearn.potentials.base import ORDINARY, TINY, differ_only_in, magnitude
from mrflearn.runtime import arguments


def _bytes_or_floats(array: np.ndarray) -> np.ndarray:
    """As one of the two types that kernels read. Bytes stay: stereo costs are a quarter of the size so."""
    return arguments.plain(array, np.uint8 if array.dtype == np.uint8 else np.float32)


@dataclass(eq=False)
class UnaryFeatures(ABC):
    """Features whose first axis runs over nodes. Their weights are consecutive in w, from `offset` on."""

    features: np.ndarray
    offset: int = 0

    # Whether `features` has a third axis, over the labels.
    per_label: ClassVar[bool] = False
    # Whether a label stands for the same class at every node, as potentials take it to.
    labels_are_classes: ClassVar[bool] = True
    # The fields whose first axis runs over nodes.
    PER_NODE: ClassVar[tuple[str, ...]] = ("features",)

    def __post_init__(self) -> None:
        self.features = _bytes_or_floats(arguments.numbers("features", self.features))
        self.offset = arguments.whole_number("offset", self.offset)

    def validate(self, costs: np.ndarray, n_weights: int) -> str | None:
        """What would make a kernel read outside its arrays, in a graph with these `costs`, [N, L]."""
        (nodes, labels), shape = costs.shape, self.features.shape
        if len(shape) < 2 or (shape[0], *shape[2:]) != (nodes, labels)[: 1 + self.per_label]:
            wanted = f"({nodes}, any, {labels})" if self.per_label else f"({nodes}, any)"
            return f"do not fit costs {costs.shape}: they must be {wanted}, not {shape}"
        if (end := self.offset + len(self.columns(labels))) > n_weights or self.offset < 0:
            return f"need the weights {self.offset} to {end - 1}, more than the {n_weights} weights there are"
        return None if np.isfinite(magnitude(self.features)) else "hold NaN or infinity"

    def largest_energy(self, w: np.ndarray, labels: int) -> float:
        """A bound on the size of a node's energy. A weight must fit float32 even where its feature is 0."""
        own = np.abs(w[self.offset :][: len(self.columns(labels))])
        if (rough := own.sum() * max(magnitude(self.features), TINY)) < ORDINARY:
            return rough
        sizes = np.abs(self.features).reshape(*self.features.shape[:2], -1).max(axis=(0, 2), initial=0)
        return own @ np.maximum(sizes, TINY, dtype=float)[self.columns(labels)]

    def take(self, nodes: np.ndarray) -> Self:
        """The features of some nodes."""
        return replace(self, **{name: getattr(self, name)[nodes] for name in self.PER_NODE})

    def joins(self, other: "UnaryFeatures") -> bool:
        """Whether the two differ only in their per-node arrays."""
        return differ_only_in(self.PER_NODE, self, other)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The nodes of several that `joins` accepts, one after the other."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.PER_NODE
        }
        return replace(parts[0], **arrays)

    @abstractmethod
    def columns(self, labels: int) -> np.ndarray:
        """For each weight, the position on the second axis of `features` that it multiplies."""

    @abstractmethod
    def table(self, labels: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions in w, [G, L or 1] or [N, G, L], and the features that they multiply, [N, G, L or 1]."""

    def moments(self, labels: int) -> np.ndarray:
        """[2, weights]: the sum of the squares of each weight's features, and how many are not zero."""
        features = np.atleast_3d(self.features)
        squares = np.einsum("nfl,nfl->f", features, features, dtype=float)
        return np.array([squares, np.count_nonzero(features, axis=(0, 2))])[:, self.columns(labels)]

    def vectors(
        self, labels: int, nodes: np.ndarray, truth: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in w, [R, G], and features [any, G] that each row multiplies, if they can correlate."""
        return iter(())

    def add_expected_features(self, marginals: np.ndarray, joint: np.ndarray) -> None:
        """Add to `joint` the expected features under each node's probabilities of the labels, [N, L]."""
        nodes, labels = (axis.astype(np.int32) for axis in np.nonzero(marginals > 1e-9))
        self.add_features(nodes, labels, marginals[nodes, labels], joint)

    @abstractmethod
    def add_costs(self, w: np.ndarray, labels: int, lo: int, out: np.ndarray) -> None:
        """Add the energies of the nodes from `lo` on to `out`, float32 [n, padded labels]."""

    @abstractmethod
    def add_features(
        self, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
    ) -> None:
        """Add to `joint` the features of `nodes[i]` taking `labels[i]`, times `shares[i]`."""


class NodeFeatures(UnaryFeatures):
    """Features [N, F] and an L×F table of weights: label l costs `table[l] @ features[p]`."""

    def columns(self, labels: int) -> np.ndarray:
        return np.tile(np.arange(self.features.shape[1]), labels)

    def table(self, labels: int) -> tuple[np.ndarray, np.ndarray]:
        index = self.offset + np.arange(labels * self.features.shape[1]).reshape(labels, -1)
        return index.T, self.features[:, :, None]

    def vectors(
        self, labels: int, nodes: np.ndarray, truth: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield self.table(labels)[0].T, self.features

    def add_expected_features(self, marginals: np.ndarray, joint: np.ndarray) -> None:
        joint[self.table(marginals.shape[1])[0]] += self.features.T @ marginals

    def add_costs(self, w: np.ndarray, labels: int, lo: int, out: np.ndarray) -> None:
        table = np.zeros((self.features.shape[1], out.shape[1]), np.float32)
        table[:, :labels] = w[self.offset : self.offset + labels * len(table)].reshape(labels, -1).T
        _add_node_costs(self.features[lo : lo + len(out)], table, out)

    def add_features(
        self, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
    ) -> None:
        _add_node_features(self.features, nodes, labels, shares, joint[self.offset :])


class LabelFeatures(UnaryFeatures):
    """Features [N, K, L] and K weights: label l costs `weights @ features[p, :, l]`."""

    per_label = True

    def columns(self, labels: int) -> np.ndarray:
        return np.arange(self.features.shape[1])

    def table(self, labels: int) -> tuple[np.ndarray, np.ndarray]:
        return self.offset + self.columns(labels)[:, None], self.features

    def vectors(
        self, labels: int, nodes: np.ndarray, truth: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """What all labels have in common cancels, so compare the truth with a near and a far one."""
        for shift in (1, labels // 2):
            rival = self.features[nodes, :, (truth + shift) % labels].astype(np.float32)
            yield self.table(labels)[0].T, rival - self.features[nodes, :, truth]

    def add_costs(self, w: np.ndarray, labels: int, lo: int, out: np.ndarray) -> None:
        weights = w[self.offset : self.offset + self.features.shape[1]].astype(np.float32)
        _add_label_costs(self.features[lo : lo + len(out)], weights, out)

    def add_features(
        self, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
    ) -> None:
        _add_label_features(self.features, nodes, labels, shares, joint[self.offset :])


@dataclass(eq=False)
class CandidateFeatures(UnaryFeatures):
    """Features [N, F, K], and a table of F weights for each of the `classes`.

    The graph has K labels, and label k of node p stands for the class `candidates[p, k]`. It costs
    `table[candidates[p, k]] @ features[p, :, k]`, so the work does not grow with the number of classes.
    """

    candidates: np.ndarray = field(kw_only=True)
    classes: int = field(kw_only=True)

    per_label = True
    labels_are_classes = False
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
        _add_candidate_costs(self.features[lo:], self.candidates[lo:], self._own(w).astype(np.float32), out)

    def add_features(
        self, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
    ) -> None:
        _add_candidate_features(self.features, self.candidates, (nodes, labels, shares), self._own(joint))

    def _own(self, vector: np.ndarray) -> np.ndarray:
        """A view of these weights' entries, [classes, F]."""
        return vector[self.offset :][: self.classes * self.features.shape[1]].reshape(self.classes, -1)


def padded_costs(costs: np.ndarray) -> np.ndarray:
    """Fixed costs [N, L] as kernels want them: float32 [N, padded L], with `FORBIDDEN` for `inf`."""
    out = aligned(len(costs), padded(costs.shape[1]))
    _pad(_bytes_or_floats(costs), out)
    return out


@hot_kernel
def _pad(costs: np.ndarray, out: np.ndarray) -> None:
    for p in range(len(out)):
        store(out, p, out.shape[1] - LANES, splat(FORBIDDEN))
        for label in range(costs.shape[1]):
            out[p, label] = min(np.float32(costs[p, label]), FORBIDDEN)


@hot_kernel
def _add_node_costs(features: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    # Four nodes at a time share each load of the table and hide the latency of the sums.
    last = len(out) - 1
    for p in range(0, len(out), 4):
        q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
        for j in range(0, out.shape[1], LANES):
            a, b, c, d = load(out, p, j), load(out, q, j), load(out, r, j), load(out, s, j)
            for f in range(len(table)):
                weights = load(table, f, j)
                a = a + splat(np.float32(features[p, f])) * weights
                b = b + splat(np.float32(features[q, f])) * weights
                c = c + splat(np.float32(features[r, f])) * weights
                d = d + splat(np.float32(features[s, f])) * weights
            store(out, p, j, a)
            store(out, q, j, b)
            store(out, r, j, c)
            store(out, s, j, d)


@hot_kernel
def _add_node_features(
    features: np.ndarray, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
) -> None:
    width = features.shape[1]
    for i in range(len(nodes)):
        p, start = nodes[i], labels[i] * width
        share = shares[i]
        for f in range(width):
            joint[np.uintp(start + f)] += share * features[p, f]


@hot_kernel
def _add_label_costs(features: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for p in range(len(out)):
        for k in range(len(weights)):
            weight = weights[k]
            for label in range(features.shape[2]):
                out[p, label] += weight * np.float32(features[p, k, label])


@hot_kernel
def _add_label_features(
    features: np.ndarray, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
) -> None:
    for i in range(len(nodes)):
        p = nodes[i]
        for k in range(features.shape[1]):
            joint[k] += shares[i] * features[p, k, labels[i]]


@hot_kernel
def _add_candidate_costs(
    features: np.ndarray, candidates: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    for p in range(len(out)):
        for k in range(candidates.shape[1]):
            row, cost = np.uintp(candidates[p, k]), np.float32(0)
            for f in range(table.shape[1]):
                cost += table[row, f] * features[p, f, k]
            out[p, k] += cost


@hot_kernel
def _add_candidate_features(
    features: np.ndarray, candidates: np.ndarray, choices: Arrays, table: np.ndarray
) -> None:
    nodes, labels, shares = choices
    for i in range(len(nodes)):
        p, k = np.uintp(nodes[i]), np.uintp(labels[i])
        row = np.uintp(candidates[p, k])
        for f in range(table.shape[1]):
            table[row, f] += shares[i] * features[p, f, k]
