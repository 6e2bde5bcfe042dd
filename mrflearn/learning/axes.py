"""Axes for w along which the features are uncorrelated.

A step size for each weight copes with features of any scale. It does not cope with features that rise and
fall together, as all do that lie far from zero: F then has a narrow valley between the axes. So the weights
that multiply one vector of features are turned onto its principal axes. A rotation leaves ½‖w‖² as it is.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrflearn.learning.problem import Problem, Term

# Features are left alone unless the eigenvalues of their correlations differ by this factor.
_ILL_CONDITIONED = 10
# The most features in a vector, and the most arithmetic in a step that has to respect constraints.
_WIDEST, _MOST_WORK = 2048, 10**8
_CHUNK = 1 << 20  # Values that are converted to float64 at a time.


class Rotation(NamedTuple):
    """Each of the `rows`, [R, G] positions in w, multiplies G features. The `axes` are columns, [G, G]."""

    rows: np.ndarray
    axes: np.ndarray


class Axes:
    """`scales` holds the typical size of the feature along each axis."""

    def __init__(self, problem: Problem, turned: bool = True) -> None:
        self.regularizer, self.scales = problem.regularizer, problem.feature_scales.copy()
        self.rotations: list[Rotation] = []
        constraints, taken = self.regularizer.constraints(), np.zeros(problem.n_weights, bool)
        self._nonnegative = constraints == "nonnegative"
        taken |= ~self._nonnegative & (constraints != "none")  # Monotone weights have their own projection.
        for rows, moments in _second_moments(problem) if turned else ():
            used = np.diag(moments) > 0
            rows, moments = rows[~taken[rows].any(axis=1)][:, used], moments[np.ix_(used, used)]
            if rows.size and len(np.unique(rows)) == rows.size and self._pays(rows, moments):
                variances, axes = np.linalg.eigh(moments)
                self.rotations.append(Rotation(rows, axes))
                # An axis that no data has any part in is left to the regulariser.
                least = max(1e-4 * np.diag(moments).min(), 1e-14 * variances[-1])
                self.scales[rows], taken[rows] = np.sqrt(np.maximum(variances, least)), True

    def _pays(self, rows: np.ndarray, moments: np.ndarray) -> bool:
        if not self._is_smooth(rows) and rows.size * len(moments) ** 2 > _MOST_WORK:
            return False
        sizes = np.sqrt(np.diag(moments))
        spectrum = np.linalg.eigvalsh(moments / np.outer(sizes, sizes))
        return bool(spectrum[-1] > _ILL_CONDITIONED * spectrum[0])

    def _is_smooth(self, rows: np.ndarray) -> bool:
        return self.regularizer.norm == "l2" and not self._nonnegative[rows].any()

    def along(self, vector: np.ndarray) -> np.ndarray:
        """The coordinates of weights, or of a gradient, along the axes."""
        turned = vector.copy()
        for rows, axes in self.rotations:
            turned[rows] = vector[rows] @ axes
        return turned

    def prox(self, target: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The weights that `Regularizer.prox` would give, for a target and steps along the axes."""
        w, mu = self.regularizer.prox(target, steps), self.regularizer.mu
        for rows, axes in self.rotations:
            if self._is_smooth(rows):
                w[rows] = (target[rows] / (1 + mu * steps[rows])) @ axes.T
            else:
                for row in rows:
                    w[row] = self._kinked_prox(axes, target[row], steps[row], self._nonnegative[row])
        return w

    def _kinked_prox(
        self, axes: np.ndarray, target: np.ndarray, steps: np.ndarray, nonnegative: np.ndarray
    ) -> np.ndarray:
        """Bounded least squares in the dual: the pull of the penalty and constraints on each weight."""
        from scipy.optimize import lsq_linear

        mu, limit = self.regularizer.mu, self.regularizer.mu * (self.regularizer.norm == "l1")
        if self.regularizer.norm == "l2":
            target, steps = target / (1 + mu * steps), steps / (1 + mu * steps)
        kinked, roots = nonnegative | (limit > 0), np.sqrt(steps)
        pull = np.zeros(len(axes))
        held = np.zeros(len(axes), bool)
        if kinked.any():
            bounds = np.where(nonnegative, -np.inf, -limit)[kinked], limit
            found = lsq_linear((axes[kinked] * roots).T, target / roots, bounds, "bvls")
            pull[kinked], held[kinked] = found.x, found.active_mask == 0
        w = np.where(held, 0, axes @ (target - steps * (pull @ axes)))
        return np.where(nonnegative, np.maximum(w, 0), w)


def _second_moments(problem: Problem) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each set of rows of weights, with the mean outer product of its features over all ranks."""
    sums: dict[tuple[int, bytes], tuple[np.ndarray, int]] = {}

    def add(key: tuple[int, bytes], products: np.ndarray, count: int) -> None:
        before = sums.get(key, (0, 0))
        sums[key] = before[0] + products, before[1] + count

    for term in problem.terms:
        for rows, vectors in _feature_vectors(term):
            if len(rows) and 1 < rows.shape[1] <= _WIDEST:
                for chunk in np.array_split(vectors, 1 + vectors.size // _CHUNK):
                    exact = chunk.astype(float)
                    add((rows.shape[1], rows.astype(np.int64).tobytes()), exact.T @ exact, len(exact))
    parts, sums = problem.comm.gather(sums), {}
    for part in parts:
        for key, (products, count) in part.items():
            add(key, products, count)
    return [
        (np.frombuffer(rows, np.int64).reshape(-1, width), products / count)
        for (width, rows), (products, count) in sorted(sums.items(), reverse=True)
    ]


def _feature_vectors(term: Term) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of positions in w, [R, G], and the features that each row of them multiplies, [any, G]."""
    graph, known = term.graph, np.flatnonzero(term.node_weights)
    for unary in graph.unaries:
        yield from unary.vectors(graph.n_labels, known, term.targets[known])
    for potential in graph.potentials:
        index = potential.index.reshape(-1, potential.index.shape[2])
        learned = (index >= 0).any(axis=0)
        if len(potential) and learned.sum() > 1:
            rows = np.unique(index[:, learned], axis=0)
            features = np.broadcast_to(potential.features, (len(potential), *potential.features.shape[1:]))
            features = features if learned.all() else features[:, :, learned]
            yield rows[(rows >= 0).all(axis=1)], features.reshape(-1, rows.shape[1])
