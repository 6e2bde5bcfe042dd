"""Small random graphs, and brute force to check them against."""

import itertools
from dataclasses import replace

import numpy as np

from mrflearn.graph import Graph
from mrflearn.potentials import Distance, Pattern, PnPotts, Table, extended

N_WEIGHTS = 12
SEEDS = range(10)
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
    return np.array([rng.permutation(nodes)[:order] for _ in range(count)], np.int32)


def random_costs(rng, nodes, labels):
    """Unaries in which some labels are forbidden."""
    costs = rng.normal(size=(nodes, labels))
    costs[rng.random(costs.shape) < 0.1] = np.inf
    costs[np.arange(nodes), rng.integers(labels, size=nodes)] = rng.normal(size=nodes)
    return costs


def random_graph(rng, kind, nodes=5, labels=3, count=6, order=2):
    cliques = random_cliques(rng, nodes, count, order)
    return Graph(random_costs(rng, nodes, labels), [random_potential(rng, kind, cliques, labels)])


def mixed_graph(rng, kinds, nodes=5, labels=3, count=6):
    """One potential for each (kind, order)."""
    potentials = [
        random_potential(rng, kind, random_cliques(rng, nodes, count, order), labels) for kind, order in kinds
    ]
    return Graph(random_costs(rng, nodes, labels), potentials)


def random_forest(rng, kinds, nodes=6, labels=3):
    """Two trees on shuffled nodes, their edges dealt out among the kinds."""
    edges = rng.permutation(nodes)[[rng.permutation([p, rng.integers(p)]) for p in range(2, nodes)]]
    potentials = [random_potential(rng, kind, edges[i :: len(kinds)], labels) for i, kind in enumerate(kinds)]
    return Graph(random_costs(rng, nodes, labels), potentials)


def windows(side, size):
    """Every size×size window of a square grid."""
    nodes = np.arange(side * side).reshape(side, side)
    return np.lib.stride_tricks.sliding_window_view(nodes, (size, size)).reshape(-1, size * size)


def energies(unary, potentials, labellings, w):
    """The energy of each of some labellings [M, N], by the formula of a potential and in float64."""
    labellings = np.ascontiguousarray(labellings, np.int32)
    count, nodes = labellings.shape
    total = unary[np.arange(nodes), labellings].sum(axis=1, dtype=float)
    for p in filter(len, potentials):
        shifted = np.where(
            p.cliques < 0, -1, p.cliques + nodes * np.arange(count, dtype=np.int32)[:, None, None]
        )
        copies = replace(p, cliques=shifted.reshape(-1, p.order), features=p.features[:1], bins=p.bins[:1])
        costs = np.broadcast_to((extended(w)[p.index[p.bins]] * p.features).sum(axis=2), (len(p), p.n_states))
        total += costs[np.arange(len(p)), copies.states(labellings.ravel()).reshape(count, -1)].sum(axis=1)
    return total


def graph_energies(graph, labellings, w):
    unary = graph.costs.astype(float)
    for learned in graph.unaries:
        index, features = learned.table(graph.n_labels)
        unary = unary + (w[index] * features).sum(axis=1)
    return energies(unary, graph.potentials, labellings, w)


def labellings(allowed):
    """Every labelling [M, N] with `allowed` labels, bool [N, L]."""
    nodes, counts = np.arange(len(allowed)), allowed.sum(axis=1)
    ranks = np.indices(counts).reshape(len(counts), -1).T
    return np.argsort(~allowed, axis=1, kind="stable")[nodes, ranks]


def brute_force(graph, w):
    """The least energy of a graph."""
    return graph_energies(graph, labellings(np.isfinite(graph.costs)), w).min()


def assert_minimal(slaves, theta, labels, w):
    """No slave of the family has a labelling better than the one in `labels`."""
    trials = [labels[None]]
    for first, end in itertools.pairwise(slaves.starts):
        own = labellings(theta[first:end, : slaves.n_labels] < 1e12)
        trials.append(labels[None].repeat(len(own), axis=0))
        trials[-1][:, first:end] = own
    found = energies(theta, slaves.potentials, np.concatenate(trials), w)
    assert found[0] < 1e12
    assert found[0] <= found.min() + 1e-4
