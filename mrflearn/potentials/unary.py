"""Learned unary energies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import FORBIDDEN, LANES, aligned, load, padded, splat, store
from mrflearn.potentials.base import ORDINARY, TINY, magnitude
from mrflearn.runtime import arguments


@dataclass(eq=False)
class UnaryFeatures(ABC):
    """Features whose first axis runs over nodes. Their weights are consecutive in w, from `offset` on."""

    features: np.ndarray
    offset: int = 0

    # Whether `features` has a third axis, over the labels.
    per_label: ClassVar[bool] = False
    # The fields whose first axis runs over nodes.
    PER_NODE: ClassVar[tuple[str, ...]] = ("features",)

    def __post_init__(self) -> None:
        features = arguments.numbers("features", self.features)
        # Bytes stay bytes: stereo costs are a quarter of the size so.
        self.features = arguments.plain(features, np.uint8 if features.dtype == np.uint8 else np.float32)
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

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The nodes of several that differ in nothing else, one after the other."""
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


def padded_costs(costs: np.ndarray) -> np.ndarray:
    """Fixed costs [N, L] as kernels want them: float32 [N, padded L], with `FORBIDDEN` for `inf`."""
    out = aligned(len(costs), padded(costs.shape[1]))
    _pad(arguments.plain(costs), out)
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
