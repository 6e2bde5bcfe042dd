"""Class probabilities from min-marginals (Kohli and Torr, 2008), with a temperature fitted to the truth."""

import numpy as np


def probabilities(min_marginals: np.ndarray, temperature: float) -> np.ndarray:
    """float32 [..., L], in proportion to exp(−min-marginal / temperature). A node's least must be 0."""
    # Far labels are cut off before they become denormal numbers, which are slow.
    weights = np.exp(np.maximum(min_marginals.astype(np.float32) / np.float32(-temperature), -60))
    weights[np.isinf(min_marginals)] = 0
    return weights / weights.sum(axis=-1, keepdims=True)


def fit_temperature(min_marginals: np.ndarray, truth: np.ndarray) -> float:
    """The one under which `truth` [N] is likeliest, given [N, L]. Nodes whose truth is −1 are left out.

    One node's worth of doubt is spread over all labels, or a perfect fit would drive it to 0.
    """
    from scipy.optimize import minimize_scalar

    known = np.flatnonzero((truth >= 0) & (truth < min_marginals.shape[1]))
    known = known[np.isfinite(min_marginals[known, truth[known]])]
    costs = min_marginals[known].astype(float)
    rivals = costs[np.isfinite(costs) & (costs > 0)]
    if not rivals.size:
        return 1.0
    scale = float(np.median(rivals))
    true_cost = costs[np.arange(len(known)), truth[known]].sum() + scale

    def loss(log_temperature: float) -> float:
        temperature = scale * np.exp(log_temperature)
        return true_cost / temperature + np.log(np.exp(-costs / temperature).sum(axis=1)).sum()

    return float(scale * np.exp(minimize_scalar(loss, bounds=(-8, 8), options={"xatol": 1e-3}).x))
