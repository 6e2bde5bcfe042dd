"""Axes for w along which the features are uncorrelated.

A step size for each weight copes with features of any scale. It does not cope with features that rise and
fall together, as all do that lie far from zero: F then has a narrow valley between the axes. So the weights
that multiply one vector of features are turned onto its principal axes. A rotation leaves ½‖w‖² as it is.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from mrflearn.learning.features import clique_vectors
from mrflearn.learning.problem import Batch, Problem

# Features are left alone unless the eigenvalues of their correlations differ by this factor.
_ILL_CONDITIONED = 10
# The most features in a vector, and the most arithmetic in a step that has to respect constraints.
_WIDEST, _MOST_WORK = 2048, 10**8
_CHUNK = 1 << 20  # Values that are converted to float64 at a time.


class Rotation(NamedTuple):
    """Each of the `rows`, [R, G] positions in w, multiplies G features. The `axes` are columns, [G, G].

    They are those of `w[rows] / units`, in which the penalty treats all of a row's weights alike.
    """

    rows: np.ndarray
    axes: np.ndarray
    units: np.ndarray


class Axes:
    """`scales` holds the typical size of the feature along each axis."""

    def __init__(self, problem: Problem) -> None:
        self.regularizer, self.scales = problem.regularizer, problem.feature_scales.copy()
        self.rotations: list[Rotation] = []
        constraints, taken = self.regularizer.constraints(), np.zeros(problem.n_weights, bool)
        self._nonnegative = constraints == "nonnegative"
        taken |= ~self._nonnegative & (constraints != "none")  # Monotone weights have their own projection.
        for rows, moments in _second_moments(problem):
            used = np.diag(moments) > 0
            rows, moments = rows[~taken[rows].any(axis=1)][:, used], moments[np.ix_(used, used)]
            if rows.size and len(np.unique(rows)) == rows.size and self._pays(rows, moments):
                self._turn(rows, moments)
                taken[rows] = True

    def _turn(self, rows: np.ndarray, moments: np.ndarray) -> None:
        scale = self.regularizer.scale[rows]
        kinds, kind = np.unique(scale / scale[:, :1], axis=0, return_inverse=True)
        for i, units in enumerate(kinds):
            scaled = moments * np.outer(units, units)
            variances, axes = np.linalg.eigh(scaled)
            self.rotations.append(Rotation(rows[kind == i], axes, units))
            # An axis that no data has any part in is left to the regulariser.
            least = max(1e-4 * np.diag(scaled).min(), 1e-14 * variances[-1])
            self.scales[rows[kind == i]] = np.sqrt(np.maximum(variances, least))

    def _pays(self, rows: np.ndarray, moments: np.ndarray) -> bool:
        if not self._is_smooth(rows) and rows.size * len(moments) ** 2 > _MOST_WORK:
            return False
        if self.regularizer.norm == "l1" and self.regularizer.centre[rows][self._nonnegative[rows]].any():
            return False  # Such a weight has two kinks.
        sizes = np.sqrt(np.diag(moments))
        spectrum = np.linalg.eigvalsh(moments / np.outer(sizes, sizes))
        return bool(spectrum[-1] > _ILL_CONDITIONED * spectrum[0])

    def _is_smooth(self, rows: np.ndarray) -> bool:
        return self.regularizer.norm == "l2" and not self._nonnegative[rows].any()

    def weights(self, w: np.ndarray) -> np.ndarray:
        """The coordinates of weights along the axes."""
        turned = w.copy()
        for rows, axes, units in self.rotations:
            turned[rows] = (w[rows] / units) @ axes
        return turned

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient with respect to those coordinates."""
        turned = gradient.copy()
        for rows, axes, units in self.rotations:
            turned[rows] = (gradient[rows] * units) @ axes
        return turned

    def prox(self, target: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The weights that `Regularizer.prox` would give, for a target and steps along the axes."""
        regularizer = self.regularizer
        w = regularizer.prox(target, steps)
        for rows, axes, units in self.rotations:
            centre, strength = regularizer.centre[rows] / units, regularizer.strength[rows[:, :1]]
            away, lengths, limits = target[rows] - centre @ axes, steps[rows], strength[:, 0]
            if regularizer.norm == "l2":
                shrink = 1 + strength * lengths
                away, lengths, limits = away / shrink, lengths / shrink, 0 * limits
            if self._is_smooth(rows):
                away = away @ axes.T
            else:
                floors = np.where(self._nonnegative[rows], -centre, -np.inf)
                away = np.array(list(map(partial(_kinked_prox, axes), away, lengths, limits, floors)))
            w[rows] = np.where(away == -centre, 0, regularizer.centre[rows] + away * units)
        return w


def _kinked_prox(
    axes: np.ndarray, target: np.ndarray, steps: np.ndarray, limit: float, floors: np.ndarray
) -> np.ndarray:
    """The u ≥ `floors` that minimises `limit·‖u‖₁ + Σ (u @ axes − target)² / (2·steps)`.

    It is bounded least squares in the dual: the pull of the penalty and of the floors on each weight.
    """
    from scipy.optimize import lsq_linear

    bounded = np.isfinite(floors)
    kinked, roots, kinks = bounded | (limit > 0), np.sqrt(steps), np.where(bounded, floors, 0)
    pull, held = np.zeros(len(axes)), np.zeros(len(axes), bool)
    if kinked.any():
        bounds = np.where(bounded, -np.inf, -limit)[kinked], limit
        found = lsq_linear((axes[kinked] * roots).T, (target - kinks @ axes) / roots, bounds, "bvls")
        pull[kinked], held[kinked] = found.x, found.active_mask == 0
    return np.maximum(np.where(held, kinks, axes @ (target - steps * (pull @ axes))), floors)


def _second_moments(problem: Problem) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each set of rows of weights, with the mean outer product of its features over all ranks."""
    sums: dict[tuple[int, bytes], tuple[np.ndarray, int]] = {}

    def add(key: tuple[int, bytes], products: np.ndarray, count: int) -> None:
        before = sums.get(key, (0, 0))
        sums[key] = before[0] + products, before[1] + count

    for batch in problem.batches:
        for rows, vectors in _feature_vectors(batch):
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


def _feature_vectors(batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of positions in w, [R, G], and the features that each row of them multiplies, [any, G]."""
    graph, known = batch.graph, np.flatnonzero(batch.node_weights)
    for unary in graph.unaries:
        yield from unary.vectors(graph.n_labels, known, batch.targets[known])
    for potential in graph.potentials:
        yield from clique_vectors(potential)
