"""Piecewise-linear functions of a distance between labels. Their weights are their values at the knots."""

from dataclasses import dataclass, field

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials.cliques import Distance
from mrflearn.potentials.unary import UnaryFeatures


def spaced_knots(count: int, last: int) -> np.ndarray:
    """At most `count` whole numbers: 0, and then from 1 to `last` in as even ratios as they can have."""
    knots = [0, 1] if count > 2 else [0, last]
    while knots[-1] < last:
        ratio = (last / knots[-1]) ** (1 / (count - len(knots)))
        knots.append(max(knots[-1] + 1, round(knots[-1] * ratio)))
    return np.array(knots)


def interpolation(distances: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two knots around each distance and their shares, [n, 2] each. The last knot holds beyond itself."""
    place = np.interp(distances, knots, np.arange(len(knots)))
    below = np.minimum(place.astype(int), len(knots) - 2)
    return np.column_stack([below, below + 1]), np.column_stack([below + 1 - place, place - below])


def piecewise_linear(edges: np.ndarray, knots: np.ndarray, weights: np.ndarray, bins: np.ndarray) -> Distance:
    """Edges that pay V(|a − b|). `weights` [..., knots] are the positions in w of each bin's V."""
    weights = weights.reshape(-1, len(knots))
    if len(knots) > knots[-1]:  # With a knot at every distance there is nothing to interpolate.
        return Distance(edges, weights[:, :, None], bins=bins)
    around, shares = interpolation(np.arange(knots[-1] + 1), knots)
    return Distance(edges, weights[:, around], shares[None], bins)


@dataclass(eq=False)
class Residuals(UnaryFeatures):
    """A data term: label l costs ρ(|l − x|), where `features` [N, 1] holds each node's observed value x.

    x lies within the labels, and may lie between two. `knots` are whole numbers that rise from 0.
    """

    knots: np.ndarray = field(kw_only=True)

    def columns(self, labels: int) -> np.ndarray:
        return np.zeros(len(self.knots), int)

    def table(self, labels: int) -> tuple[np.ndarray, np.ndarray]:
        distances = np.abs(np.arange(labels) - self.features.astype(float))
        shares = [np.interp(distances, self.knots, own) for own in np.eye(len(self.knots))]
        return self.offset + np.arange(len(self.knots))[:, None], np.stack(shares, axis=1)

    def moments(self, labels: int) -> np.ndarray:
        """Roughly: a knot's share is about 1 for one label of each node."""
        return np.full((2, len(self.knots)), float(len(self.features)))

    def add_costs(self, w: np.ndarray, labels: int, lo: int, out: np.ndarray) -> None:
        values = w[self.offset : self.offset + len(self.knots)]
        table = np.interp(np.abs(np.arange(-labels, labels)), self.knots, values).astype(np.float32)
        _add_residual_costs(self.features[lo : lo + len(out), 0].clip(0, labels - 1), table, out)

    def add_features(
        self, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
    ) -> None:
        labels, shares = labels[: len(nodes)], shares[: len(nodes)]
        around, parts = interpolation(np.abs(labels - self.features[nodes, 0]), self.knots)
        sums = np.bincount(around.ravel(), (parts * shares[:, None]).ravel(), len(self.knots))
        joint[self.offset : self.offset + len(sums)] += sums


@hot_kernel
def _add_residual_costs(observed: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """`table` holds ρ at the differences −L to L − 1, and ρ is linear between them."""
    labels = len(table) // 2
    for p in range(len(out)):
        whole = int(observed[p])
        part = observed[p] - np.float32(whole)
        for label in range(labels):
            at = np.uintp(labels + label - whole)
            out[p, label] += table[at] + part * (table[at - np.uintp(1)] - table[at])
