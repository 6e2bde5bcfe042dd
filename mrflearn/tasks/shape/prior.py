"""The shape prior and the loss. Both see a triplet of points only through two of its inner angles."""

import itertools
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.tasks.shape.geometry import radius, scatter

# The floor under the variances: landmarks are taken to be uncertain by this many radii.
_JITTER = 0.02
_JITTERED_SHAPES = 256
# A triplet has the whole loss once its angles are as wrong as a move of this many radii would make them.
_WRONG_MOVE = 0.25

_TURN = np.float32(2 * np.pi)


class Prior(NamedTuple):
    """A Gaussian p_c over the signed inner angles at the first two corners of each of C triplets.

    triplets:   [C, 3] control points.
    means:      [C, 2] radians.
    precisions: [C, 2, 2].
    """

    triplets: np.ndarray
    means: np.ndarray
    precisions: np.ndarray

    @classmethod
    def fit(cls, shapes: np.ndarray) -> "Prior":
        """For every triplet of the control points [n, K] of shapes of radius 1."""
        triplets = np.array(list(itertools.combinations(range(shapes.shape[1]), 3)), np.int32)
        shapes = np.tile(shapes, (-(-_JITTERED_SHAPES // len(shapes)), 1))
        shapes = shapes + _JITTER * scatter(np.random.default_rng(0), *shapes.shape)
        turns: np.ndarray = np.exp(1j * inner_angles(shapes, triplets))
        means: np.ndarray = np.angle(turns.sum(axis=0))
        deviations: np.ndarray = np.angle(turns * np.exp(-1j * means))
        covariances = np.einsum("nci,ncj->cij", deviations, deviations) / len(shapes)
        return cls(triplets, means, np.linalg.inv(covariances))

    def take(self, chosen: np.ndarray) -> "Prior":
        return Prior(*(array[chosen] for array in self))

    def energies(
        self, candidates: np.ndarray, weights: np.ndarray | float = 1.0, counts: np.ndarray | None = None
    ) -> np.ndarray:
        """−w_c·log p_c, less its least value, for every choice among candidates [K, L]: float32 and flat.

        Each triplet's table follows the last. Point k has only its first `counts[k]` candidates, if given.
        """
        count, labels = candidates.shape
        ends = count * self.triplets[:, [0, 0, 1]] + self.triplets[:, [1, 2, 2]]
        lines, sides = np.unique(ends.ravel(), return_inverse=True)
        directions = np.angle(candidates[lines % count, None] - candidates[lines // count, :, None])
        forms = self.precisions * np.reshape(weights, (-1, 1, 1)) / 2
        shapes = np.full(self.triplets.shape, labels) if counts is None else counts[self.triplets]
        directions, means, forms = (a.astype(np.float32) for a in (directions, self.means, forms))
        out = np.empty(shapes.prod(axis=1).sum(), np.float32)
        _quadratic_forms(shapes, sides.reshape(-1, 3), directions, means, forms, out)
        return out


def inner_angles(shapes: np.ndarray, triplets: np.ndarray) -> np.ndarray:
    """The signed angles [..., C, 2] at corners a and b of the triangles abc of shapes [..., K]."""
    a, b, c = (shapes[..., corner] for corner in triplets.T)
    ab, ac, bc = np.angle(b - a), np.angle(c - a), np.angle(c - b)
    return np.stack([ac - ab, ab + np.pi - bc], axis=-1)


def losses(
    truth: np.ndarray, triplets: np.ndarray, candidates: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """How far each triplet of candidates [K, L] is from similar to that of the truth [K], from 0 to 1.

    An angle's error counts by the length of its arms, which makes it a distance. Bare angles would let
    a point far from all others stray almost for free, and l1 would spend no weight on holding it.
    The layout is that of `Prior.energies`.
    """
    a, b, c = (truth[triplets] / (radius(truth) or 1)).T
    shared, own = np.abs(b - a)[:, None] ** 2, np.abs(np.stack([c - a, c - b], axis=1)) ** 2
    levers = shared * own / (shared + own + 1e-12)
    around_truth = Prior(triplets, inner_angles(truth, triplets), levers[:, :, None] * np.eye(2))
    return np.minimum(around_truth.energies(candidates, 2 / _WRONG_MOVE**2, counts), 1)


@hot_kernel
def _quadratic_forms(
    shapes: np.ndarray,
    sides: np.ndarray,
    directions: np.ndarray,
    means: np.ndarray,
    forms: np.ndarray,
    out: np.ndarray,
) -> None:
    """`directions[line, i, j]` is the angle of a line between candidates i and j of its two ends."""
    start, per_turn = 0, np.float32(1) / _TURN
    for t in range(len(sides)):
        ab, ac, bc = sides[t, 0], sides[t, 1], sides[t, 2]
        first, mixed, second = forms[t, 0, 0], forms[t, 0, 1] + forms[t, 1, 0], forms[t, 1, 1]
        for i in range(shapes[t, 0]):
            for j in range(shapes[t, 1]):
                at_a = directions[ab, i, j] + means[t, 0]
                at_b = directions[ab, i, j] + np.float32(np.pi) - means[t, 1]
                for k in range(shapes[t, 2]):
                    alpha, beta = directions[ac, i, k] - at_a, at_b - directions[bc, j, k]
                    alpha -= _TURN * np.rint(alpha * per_turn)
                    beta -= _TURN * np.rint(beta * per_turn)
                    out[np.uintp(start + k)] = alpha * (first * alpha + mixed * beta) + second * beta * beta
                start += shapes[t, 2]
