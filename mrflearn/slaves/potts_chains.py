"""Forest's kernels for the commonest case: chains of Potts edges on which a cut is no gain.

Each node then needs a single loop over its labels in each direction.
"""

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import FORBIDDEN, LANES, load, lowest, minimum, prefetch, row_find, splat, store
from mrflearn.potentials.messages import EdgeCosts, jump_cost
from mrflearn.slaves.base import Slots, slack

_AHEAD = 8  # How many nodes early to ask for memory.


@inline
def _solve(
    edges: EdgeCosts,
    edge: int,
    first: int,
    end: int,
    theta: np.ndarray,
    labels: np.ndarray,
    beliefs: np.ndarray,
    lows: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Label the chain in slots `first` to `end`, whose edges start at `edge`.

    Belief i covers the nodes from i on, and cut i is the cost of a change just before node i.
    """
    n, low, cut = end - first, np.float32(0), np.float32(0)
    for i in range(n - 1, -1, -1):
        least = splat(FORBIDDEN)
        for j in range(0, theta.shape[1], LANES):
            prefetch(theta, first + max(i - _AHEAD, 0), j)
            message = minimum(load(beliefs, i + 1, j) - splat(low), splat(cut)) if i + 1 < n else splat(0.0)
            belief = load(theta, first + i, j) + message
            store(beliefs, i, j, belief)
            least = minimum(least, belief)
        low, e = lowest(least), edge + max(i - 1, 0)
        cut = jump_cost(edges, e, 1) - jump_cost(edges, e, 0)
        lows[i], cuts[i] = low, cut
    label = 0
    for i in range(n):
        if i == 0 or beliefs[i, label] > lows[i] + cuts[i]:
            label = row_find(beliefs, i, lows[i])
        labels[first + i] = label


@hot_kernel
def minimize(
    edges: EdgeCosts,
    starts: np.ndarray,
    theta: np.ndarray,
    labels: np.ndarray,
    lo: int,
    hi: int,
    beliefs: np.ndarray,
    lows: np.ndarray,
    cuts: np.ndarray,
) -> None:
    for c in range(lo, hi):
        _solve(edges, starts[c] - c, starts[c], starts[c + 1], theta, labels, beliefs, lows, cuts)


@hot_kernel
def average(
    edges: EdgeCosts,
    starts: np.ndarray,
    slots: Slots,
    base: int,
    lo: int,
    hi: int,
    part: np.float32,
    beliefs: np.ndarray,
    lows: np.ndarray,
    cuts: np.ndarray,
) -> None:
    theta, behind = slots.theta, len(beliefs) - 1  # That row covers the nodes that have had their turn.
    for c in range(lo, hi):
        first, end = base + starts[c], base + starts[c + 1]
        _solve(edges, starts[c] - c, first, end, theta, slots.labels, beliefs, lows, cuts)
        low = cuts[0] = np.float32(0)
        for j in range(0, theta.shape[1], LANES):
            store(beliefs, behind, j, splat(0.0))
        for s in range(first, end):
            i, label, receiver = s - first, slots.labels[s], slots.successor[s]
            slots.energies[s] = theta[s, label]
            best = splat(beliefs[i, label] + min(beliefs[behind, label] - low, cuts[i]))
            share = splat(max(part, np.float32(1) / np.float32(end - s)) * (receiver != s))
            least, soon = splat(FORBIDDEN), slots.successor[min(s + _AHEAD, end - 1)]
            for j in range(0, theta.shape[1], LANES):
                prefetch(theta, soon, j)
                message = minimum(load(beliefs, behind, j) - splat(low), splat(cuts[i]))
                delta = slack(load(beliefs, i, j) + message, best, slots.limit) * share
                kept = load(theta, s, j) - delta
                store(theta, s, j, kept)
                store(theta, receiver, j, load(theta, receiver, j) + delta)
                store(beliefs, behind, j, kept + message)
                least = minimum(least, kept + message)
            low = lowest(least)
