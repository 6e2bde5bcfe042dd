"""Cheap joint distributions for edges whose two ends have given marginals."""

import numpy as np

from mrflearn.kernels.jit import Arrays, hot_kernel
from mrflearn.potentials.base import Potential, add_state
from mrflearn.potentials.messages import EdgeCosts, edge_cost

# Trading is quadratic in the pairs of labels, and marginals spread this widely give a poor bound anyway.
_MOST_TRADERS = 20


def add_coupled_features(
    potential: Potential, w: np.ndarray, n_labels: int, marginals: Arrays, joint: np.ndarray
) -> None:
    """Add the expected features of a pairwise potential to `joint`.

    `marginals` are (starts, labels, masses): node p takes `labels[i]` with probability `masses[i]`, for i in
    `starts[p]:starts[p + 1]`. Each edge gets a joint distribution with just those, and a low energy at w.
    """
    if len(potential):
        edges, states = potential.edge_costs(w, n_labels), potential.pair_states(n_labels)
        size = max(2 * n_labels, _MOST_TRADERS + 2)
        arrays = potential.cliques, potential.features, potential.index, potential.bins, states
        _couple(edges, arrays, marginals, (np.empty((size, 2), np.int32), np.empty(size)), joint)


@hot_kernel
def _couple(edges: EdgeCosts, arrays: Arrays, marginals: Arrays, scratch: Arrays, joint: np.ndarray) -> None:
    cliques, features, index, bins, states = arrays
    (starts, labels, masses), (pairs, plan) = marginals, scratch
    for e in range(len(cliques)):
        # Start with both ends' labels in order, which is optimal for convex costs.
        i, j, n = starts[cliques[e, 0]], starts[cliques[e, 1]], 0
        i_end, j_end = starts[cliques[e, 0] + 1], starts[cliques[e, 1] + 1]
        reached, i_mass, j_mass = 0.0, masses[i], masses[j]
        while i < i_end and j < j_end:
            if min(i_mass, j_mass) > reached:
                pairs[n, 0], pairs[n, 1], plan[n] = labels[i], labels[j], min(i_mass, j_mass) - reached
                reached, n = min(i_mass, j_mass), n + 1
            if i_mass <= j_mass:
                i, i_mass = i + 1, i_mass + masses[min(i + 1, i_end - 1)]
            else:
                j, j_mass = j + 1, j_mass + masses[min(j + 1, j_end - 1)]

        # Then let two pairs trade partners whenever that is cheaper.
        x = 1
        while x < n <= _MOST_TRADERS:
            for y in range(x):
                mass = min(plan[x], plan[y])
                a, b, c, d = pairs[x, 0], pairs[x, 1], pairs[y, 0], pairs[y, 1]
                if mass <= 0 or a == c or b == d or n + 2 > len(plan):
                    continue
                kept = edge_cost(edges, e, a, b) + edge_cost(edges, e, c, d)
                if edge_cost(edges, e, a, d) + edge_cost(edges, e, c, b) < kept - 1e-5 * abs(kept):
                    plan[x], plan[y], plan[n], plan[n + 1] = plan[x] - mass, plan[y] - mass, mass, mass
                    pairs[n, 0], pairs[n, 1], pairs[n + 1, 0], pairs[n + 1, 1] = a, d, c, b
                    n += 2
            x += 1
        for x in range(n):
            add_state(features, index, bins, e, states[pairs[x, 0], pairs[x, 1]], plan[x], joint)
