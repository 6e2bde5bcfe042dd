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
        turns = np.exp(1j * inner_angles(shapes, triplets))
        means = np.angle(turns.sum(axis=0))
        deviations = np.angle(turns * np.exp(-1j * means))
        covariances = np.einsum("nci,ncj->cij", deviations, deviations) / len(shapes)
        return cls(triplets, means, np.linalg.inv(covariances))

    def take(self, chosen: np.ndarray) -> "Prior":
        return Prior(*(array[chosen] for array in self))

    def energies(self, candidates: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """−w_c·log p_c, less its least value, for every choice among candidates [K, L]: float32 [C, L³]."""
        count, labels = candidates.shape
        lines, sides = np.unique(
            count * self.triplets[:, [0, 0, 1]] + self.triplets[:, [1, 2, 2]], return_inverse=True
        )
        directions = np.angle(candidates[lines % count, None] - candidates[lines // count, :, None]).astype(
            "f"
        )
        forms = self.precisions * np.reshape(weights, (-1, 1, 1)) / 2
        out = np.empty((len(self.triplets), labels, labels, labels), np.float32)
        _quadratic_forms(directions, sides.reshape(-1, 3), self.means.astype("f"), forms.astype("f"), out)
        return out.reshape(len(out), labels**3)


def inner_angles(shapes: np.ndarray, triplets: np.ndarray) -> np.ndarray:
    """The signed angles [..., C, 2] at corners a and b of the triangles abc of shapes [..., K]."""
    a, b, c = (shapes[..., corner] for corner in triplets.T)
    ab, ac, bc = np.angle(b - a), np.angle(c - a), np.angle(c - b)
    return np.stack([ac - ab, ab + np.pi - bc], axis=-1)


def losses(truth: np.ndarray, triplets: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """How far each triplet of candidates [K, L] is from similar to that of the truth [K]: 0 to 1, [C, L³].

    An angle's error counts by the length of its arms, which makes it a distance. Bare angles would let
    a point far from all others stray almost for free, and l1 would spend no weight on holding it.
    """
    a, b, c = (truth[triplets] / (radius(truth) or 1)).T
    shared, own = np.abs(b - a)[:, None] ** 2, np.abs(np.stack([c - a, c - b], axis=1)) ** 2
    levers = shared * own / (shared + own + 1e-12)
    around_truth = Prior(triplets, inner_angles(truth, triplets), levers[:, :, None] * np.eye(2))
    return np.minimum(around_truth.energies(candidates, 2 / _WRONG_MOVE**2), 1)


@hot_kernel
def _quadratic_forms(
    directions: np.ndarray, sides: np.ndarray, means: np.ndarray, forms: np.ndarray, out: np.ndarray
) -> None:
    """`directions[line, i, j]` is the angle of a line between candidates i and j of its two ends."""
    labels, per_turn = out.shape[1], np.float32(1) / _TURN
    for t in range(len(sides)):
        ab, ac, bc = sides[t, 0], sides[t, 1], sides[t, 2]
        first, mixed, second = forms[t, 0, 0], forms[t, 0, 1] + forms[t, 1, 0], forms[t, 1, 1]
        for i in range(labels):
            for j in range(labels):
                at_a = directions[ab, i, j] + means[t, 0]
                at_b = directions[ab, i, j] + np.float32(np.pi) - means[t, 1]
                for k in range(labels):
                    alpha, beta = directions[ac, i, k] - at_a, at_b - directions[bc, j, k]
                    alpha -= _TURN * np.rint(alpha * per_turn)
                    beta -= _TURN * np.rint(beta * per_turn)
                    out[t, i, j, k] = alpha * (first * alpha + mixed * beta) + second * beta * beta
