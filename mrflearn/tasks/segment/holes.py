"""Masks whose holes swallow a class, as a void band along the boundaries does to poles.

The known pixels alone would teach the grid to smooth that class away, so such holes are first filled from
the scores. Other holes, as between scribbles, are better filled by a model of the known pixels.
"""

import numpy as np

from mrflearn.learning.losses import UNKNOWN

# A class is swallowed if it is this many times commoner in the images than in the known pixels.
_SWALLOWED, _MOST = 2, 15
# The trust that full masks commonly teach: in the scores and the probability, and in all widths together.
_OWN_TRUST, _FILTERED_TRUST = (0.3, 1.0), (2.4, -1.5)
_TRUST_IN_HOLES = 0.4


def counts(truth: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """[2, L]: each class's known cells in a truth [N], and its cells in the holes by the costs [N, L]."""
    shares = np.exp(-costs[truth == UNKNOWN])
    hidden = np.einsum("nl,n->l", shares, 1 / np.einsum("nl->n", shares), dtype=float)
    return np.stack([np.bincount(truth[truth != UNKNOWN], minlength=len(hidden)), hidden])


def hiding(known: np.ndarray, hidden: np.ndarray) -> np.ndarray | None:
    """[L]: how much commoner each class is in the images than in the known cells, if any is swallowed."""
    factors = (known + hidden) / np.maximum(known, 1) * known.sum() / max((known + hidden).sum(), 1)
    factors = np.where(known > 0, factors.clip(1, _MOST), 1)
    return factors if factors.max() >= _SWALLOWED else None


def first_guess(evidence: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Labels [N] from `filtered_costs`, [N, K, L]. Being in a hole speaks for the hidden classes."""
    widths = evidence.shape[1] // 2 - 1
    trust = np.array([*_OWN_TRUST, *np.tile(_FILTERED_TRUST, widths) / widths], np.float32)
    return (np.einsum("nkl,k->nl", evidence, trust) - _TRUST_IN_HOLES * np.log(factors)).argmin(axis=1)
