"""Masks whose holes swallow a class, as a void band along the boundaries does to poles.

The known pixels alone would teach that the class is to be smoothed away, so the holes are first filled from
the scores. Other holes, as between scribbles, are better filled by a model of the known pixels.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime import threads
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.scores import softened_costs

# A class is swallowed if the holes take this many times more of it than of all pixels.
SWALLOWED, _MOST = 2, 15
# The trust that full masks commonly teach: in the scores and the probability, and in all widths together.
_OWN_TRUST, _FILTERED_TRUST = (0.3, 1.0), (2.4, -1.5)
_TRUST_IN_HOLES = 0.4


def fit_hiding(
    samples: Sequence[Scene], chosen: Sequence[int], fitted: Mapping[str, np.ndarray]
) -> np.ndarray:
    """[L]: how much commoner each class is in the images than in the known pixels, by the scores."""
    labels = int(fitted["labels"])

    def counts(i: int) -> np.ndarray:
        sample = samples[i]
        assert sample.truth is not None
        truth = sample.truth.ravel()
        shares = np.exp(-softened_costs(sample, sample.shape, fitted)[truth == UNKNOWN])
        hidden = np.einsum("nl,n->l", shares, 1 / np.einsum("nl->n", shares), dtype=float)
        return np.stack([np.bincount(truth[truth != UNKNOWN], minlength=labels), hidden])

    known, hidden = sum(threads.each(counts, chosen), np.zeros((2, labels)))
    factors = (known + hidden) / np.maximum(known, 1) * known.sum() / max((known + hidden).sum(), 1)
    return np.where(known > 0, factors.clip(1, _MOST), 1)


def first_guess(evidence: np.ndarray, hiding: np.ndarray) -> np.ndarray:
    """Labels [N] from `filtered_costs`, [N, K, L]. Being in a hole speaks for the hidden classes."""
    widths = evidence.shape[1] // 2 - 1
    trust = np.array([*_OWN_TRUST, *np.tile(_FILTERED_TRUST, widths) / widths], np.float32)
    return (np.einsum("nkl,k->nl", evidence, trust) - _TRUST_IN_HOLES * np.log(hiding)).argmin(axis=1)
