"""Small random graphs, and brute force to check them against."""

import itertools

import numpy as np

from mrflearn.graph import Graph
from mrflearn.potentials import Distance, Pattern, PnPotts, Table, extended

N_WEIGHTS = 12
PAIRWISE = ["potts", "jumps", "long-jumps", "distance", "table"]


def random_weights(rng):
    return rng.normal(size=N_WEIGHTS)


def random_potential(rng, kind, cliques, labels):
    """A potential with random tying, bins and feature layout. Its costs have both signs."""
    count, order = cliques.shape
    extra = {}
    if kind == "table":
        cls, states, extra = Table, labels**order, {"shape": (labels,) * order}
    elif kind == "pattern":
        patterns = np.unique(rng.integers(labels, size=(rng.integers(1, 6), order)), axis=0)
        cls, states, extra = Pattern, len(patterns) + 1, {"patterns": patterns}
    elif kind == "pn-potts":
        cls, states = PnPotts, labels + 1
    else:
        cls, states = Distance, {"potts": 2, "jumps": 3, "long-jumps": 4, "distance": labels}[kind]
    bins, columns = rng.integers(1, 3, size=2)
    features = rng.normal(size=(rng.choice([1, count]), rng.choice([1, states]), columns))
    index = rng.integers(-2, N_WEIGHTS, size=(bins, states, columns))
    return cls(cliques, index, features, rng.integers(bins, size=count), **extra)


def random_cliques(rng, nodes, count, order):
    return np.array([rng.permutation(nodes)[:order] for _ in range(count)])


def random_costs(rng, nodes, labels):
    """Unaries in which some labels are forbidden."""
    costs = rng.normal(size=(nodes, labels))
    costs[rng.random(costs.shape) < 0.1] = np.inf
    costs[np.arange(nodes), rng.integers(labels, size=nodes)] = rng.normal(size=nodes)
    return costs


def random_graph(rng, kind, nodes=5, labels=3, count=6, order=2):
    cliques = random_cliques(rng, nodes, count, order)
    return Graph(random_costs(rng, nodes, labels), [random_potential(rng, kind, cliques, labels)])


def brute_force(graph, w):
    """The least energy of a graph."""
    labellings = itertools.product(*(np.flatnonzero(np.isfinite(row)) for row in graph.costs))
    return min(graph.energy(np.array(labels, np.int32), w, check=False) for labels in labellings)


def slave_energy(slaves, theta, labels, w):
    """The summed energy of a family of slaves."""
    counts = np.zeros(len(w) + 2)
    for potential in slaves.potentials:
        potential.add_features(labels, counts)
    return theta[np.arange(len(labels)), labels].sum(dtype=float) + extended(w) @ counts


def assert_minimal(slaves, theta, labels, w):
    """No slave of the family has a labelling better than the one in `labels`."""
    found = slave_energy(slaves, theta, labels, w)
    assert found < 1e12
    for first, end in itertools.pairwise(slaves.starts):
        other = labels.copy()
        for own in itertools.product(*(np.flatnonzero(row < 1e12) for row in theta[first:end])):
            other[first:end] = own
            assert found <= slave_energy(slaves, theta, other, w) + 1e-4
