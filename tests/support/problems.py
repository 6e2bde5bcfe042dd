"""Random graphs for the tests of prediction."""

import itertools

import numpy as np

from mrflearn.graph import Graph
from support.random_graphs import graph_energies, random_cliques, random_costs, random_potential

SEEDS = range(12)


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


def all_energies(graph, w):
    """The energy of every labelling, with one axis for each node."""
    labellings = itertools.product(range(graph.n_labels), repeat=graph.n_nodes)
    return graph_energies(graph, list(labellings), w).reshape((graph.n_labels,) * graph.n_nodes)
