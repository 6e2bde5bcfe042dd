"""What is fitted once the weights are known: a factor on a block of them, and a temperature."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np


def scaled(w: np.ndarray, block: np.ndarray, factor: float) -> np.ndarray:
    """A copy of the weights, with those at the positions `block` multiplied."""
    w = w.astype(float)
    w[block] *= factor
    return w


def fit_factor(
    loss: Callable[[float], float], factors: Sequence[float], start: float = 1.0, gain: float = 0.0
) -> float:
    """Walk from `start` along the rising `factors`, up or else down, while a step lowers the loss.

    A trial means predicting, so none is made twice, or beyond the first that fails. A step must take away
    more than the share `gain` of the loss, which keeps chance from moving the factor.
    """
    trial, first = cache(loss), list(factors).index(start)
    best = start
    for path in (factors[first + 1 :], factors[:first][::-1]):
        for factor in path:
            if not trial(factor) < trial(best) - gain * abs(trial(best)):
                break
            best = factor
        if best != start:
            break
    return best


def probabilities(beliefs: np.ndarray, temperature: float) -> np.ndarray:
    """float32 [..., L], in proportion to exp(−belief / temperature) (Kohli and Torr, 2008).

    Beliefs are min-marginals or other costs, of which each node's least must be 0.
    """
    # Far labels are cut off before they become denormal numbers, which are slow.
    weights = np.exp(np.maximum(beliefs.astype(np.float32, copy=False) / np.float32(-temperature), -60))
    weights[np.isinf(beliefs)] = 0
    return weights / weights.sum(axis=-1, keepdims=True)


def log_loss(beliefs: np.ndarray, truth: np.ndarray, temperature: float) -> float:
    """The summed −log of the `probabilities` [N, L] of the `truth` [N]."""
    costs = beliefs.astype(float, copy=False) / temperature
    return float(costs[np.arange(len(truth)), truth].sum() + np.log(np.exp(-costs).sum(axis=1)).sum())


def fit_temperature(
    beliefs: np.ndarray, truth: np.ndarray, loss: Callable[[np.ndarray, np.ndarray, float], float] = log_loss
) -> float:
    """The one of least `loss`, summed over nodes, for `beliefs` [N, L] as `probabilities` takes them.

    Nodes whose `truth` [N] is −1, or is ruled out, are left out.
    """
    from scipy.optimize import minimize_scalar

    known = np.flatnonzero((truth >= 0) & (truth < beliefs.shape[1]))
    known = known[np.isfinite(beliefs[known, truth[known].astype(int)])]
    beliefs, truth = beliefs[known], truth[known]
    rivals = beliefs[np.isfinite(beliefs) & (beliefs > 0)]
    if not rivals.size:
        return 1.0
    scale = float(np.median(rivals))

    def total(logarithm: float) -> float:
        # One node's worth of doubt is added, or a perfect fit would drive the temperature to 0.
        return loss(beliefs, truth, scale * np.exp(logarithm)) + np.exp(-logarithm)

    return float(scale * np.exp(minimize_scalar(total, bounds=(-8, 8), options={"xatol": 1e-3}).x))
