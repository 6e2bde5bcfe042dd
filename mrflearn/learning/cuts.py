"""Minimising the regulariser plus the highest of some planes. A cut is a slope in w followed by an offset."""

import numpy as np
from scipy import optimize, sparse

from mrflearn.learning.regularizers import Regularizer

_MOST_CUTS = 40
# Cuts are mixed with regard to the constraints only up to this many entries. Any mixture is valid.
_LARGEST_CONSTRAINTS = 300_000


def add_cut(
    cuts: np.ndarray, cut: np.ndarray, regularizer: Regularizer, objective: float
) -> tuple[np.ndarray, float]:
    """The cuts to keep, and the lower bound that their best mixture gives on an l2 `objective`."""
    cuts = np.vstack([np.zeros_like(cut), cuts, cut])  # The first is the truth's own.
    rows = regularizer.inequalities()
    rows = rows[: 0 if np.prod(rows.shape) > _LARGEST_CONSTRAINTS else None].toarray()
    multipliers = minimize_l2(cuts, regularizer, objective or 1, rows)
    mixture = multipliers @ cuts / multipliers.sum()
    w = l2_weights(mixture[:-1], regularizer)
    # The slaves' values were rounded to float32, which must not lift the bound past the optimum.
    value = regularizer.value(w) + mixture[:-1] @ w + mixture[-1] - 1e-6 * objective
    return cuts[1:] if len(cuts) <= _MOST_CUTS else np.vstack([mixture, cuts[3:]]), max(value, 0)


def minimize_l2(cuts: np.ndarray, regularizer: Regularizer, scale: float, rows: np.ndarray) -> np.ndarray:
    """The multiplier of each cut, under the constraints `rows @ w ≥ 0`. `scale` is about the minimum.

    With a slight square added to the height of the highest cut this is a least-distance problem, which
    non-negative least squares solves exactly (Lawson and Hanson, chapter 23).
    """
    softness, stiffness = 1e-3, np.sqrt(regularizer.mu * scale)
    ones, centre, slopes = np.ones(len(cuts)), regularizer.centre, cuts[:, :-1]
    columns = np.block(
        [
            [-(slopes * regularizer.scale).T / stiffness, (rows * regularizer.scale).T],
            [ones / np.sqrt(softness), np.zeros(len(rows))],
            [(cuts[:, -1] + slopes @ centre) / scale - 1 + 1 / softness, -rows @ centre * stiffness / scale],
        ]
    )
    columns[-1] *= np.sqrt(softness)  # So that the nearest point has a length of about 1.
    norms, target = np.linalg.norm(columns, axis=0), np.eye(1, len(columns), len(columns) - 1)[0]
    columns /= norms
    solution, residual = optimize.nnls(columns, target, maxiter=50 * len(norms))
    return (solution / norms)[: len(cuts)] / residual**2 / np.sqrt(softness)


def l2_weights(slope: np.ndarray, regularizer: Regularizer) -> np.ndarray:
    """The allowed w that minimises the regulariser plus `slope @ w`."""
    return regularizer.project(regularizer.centre - slope / regularizer.strength, regularizer.strength)


def minimize_l1(cuts: np.ndarray, regularizer: Regularizer) -> tuple[np.ndarray, np.ndarray]:
    """The best weights and the multiplier of each cut, from a linear programme in (w⁺, w⁻, height)."""
    n, rows = regularizer.size, regularizer.inequalities()
    slopes = sparse.vstack([sparse.csr_array(cuts[:, :-1]), -rows])
    height = np.append(-np.ones(len(cuts)), np.zeros(rows.shape[0]))[:, None]
    result = optimize.linprog(
        np.append(np.tile(regularizer.strength, 2), 1),
        sparse.hstack([slopes, -slopes, height]),
        np.append(-cuts[:, -1], np.zeros(rows.shape[0])) - slopes @ regularizer.centre,
    )
    w = regularizer.project(regularizer.centre + result.x[:n] - result.x[n:-1])
    return w, -result.ineqlin.marginals[: len(cuts)]
