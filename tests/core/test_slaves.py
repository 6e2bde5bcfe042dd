"""One black-box suite for every kind of slave."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.random_graphs import (
    PAIRWISE,
    SEEDS,
    assert_minimal,
    brute_force,
    energies,
    random_cliques,
    random_costs,
    random_graph,
    random_potential,
    random_weights,
)

from mrflearn.graph import Graph
from mrflearn.potentials import Table
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.junction_trees import JunctionTrees
from mrflearn.slaves.relaxation import Relaxation


def plain(kind, order):
    return lambda rng: random_graph(rng, kind, nodes=4, labels=rng.integers(2, 5), order=order)


def mixed(rng, labels=None):
    """Every kind of potential at once, with Pⁿ Potts cliques of differing sizes."""
    labels = labels or rng.integers(2, 4)
    kinds = [("potts", 2), ("table", 2), ("table", 3), ("pattern", 3), ("pn-potts", 4)]
    potentials = [random_potential(rng, kind, random_cliques(rng, 5, 3, k), labels) for kind, k in kinds]
    potentials[-1].cliques[0, 2:] = -1
    return Graph(random_costs(rng, 5, labels), potentials)


def two_labels(rng):
    graph = mixed(rng, labels=2)
    graph.potentials += [random_potential(rng, kind, random_cliques(rng, 5, 8, 2), 2) for kind in PAIRWISE]
    return graph


def uneven_tables(rng):
    """Tables on nodes with differing label counts, some of which fill more than one vector."""
    counts = rng.permutation([1, 2, 3, 9])
    costs = np.where(np.arange(9) < counts[:, None], rng.normal(size=(4, 9)), np.inf)
    tables = []
    for clique in random_cliques(rng, 4, 2, 3):
        shape, columns = tuple(counts[clique]), rng.integers(1, 4)
        index = np.tile(rng.integers(12, size=columns), (np.prod(shape), 1))
        tables.append(Table([clique], index, rng.normal(size=(1, *index.shape)), shape=shape))
    return Graph(costs, tables)


def windows(grid, window, step=1):
    """Pattern cliques that slide over a grid, listed in no order, with their nodes in no order."""

    def build(rng):
        nodes, labels = np.arange(np.prod(grid)).reshape(grid), 2 if np.prod(grid) > 6 else 3
        cliques = sliding_window_view(nodes, window)[:, ::step].reshape(-1, np.prod(window))
        cliques = rng.permutation(cliques)[:, rng.permutation(cliques.shape[1])]
        patterns = random_potential(rng, "pattern", cliques, labels)
        return Graph(random_costs(rng, nodes.size, labels), [patterns])

    return build


def two_junction_trees(graph):
    """Two slaves that share the first clique of each potential, and may fall apart into pieces."""
    kinds = range(len(graph.potentials))
    return [JunctionTrees.of(graph, [itertools.product(kinds, own) for own in ((0, 1), (0, 2))])]


# Every kind of edge meets a tree that branches, and every way to cut meets some kinds.
EDGES = {
    "trees": PAIRWISE,
    "single": ["potts", "table"],
    "rows-columns": ["potts", "distance"],
    "loops": ["jumps"],
}
CASES = {f"{kind} {how}": (plain(kind, 2), how) for how, kinds in EDGES.items() for kind in kinds}
CASES |= {
    f"{kind} of {order}": (plain(kind, order), "single")
    for kind, orders in [("pn-potts", (1, 2, 4)), ("table", (1, 3, 4)), ("pattern", (1, 2, 4))]
    for order in orders
}
CASES |= {f"mixed {how}": (mixed, how) for how in ("auto", "loops")}
CASES |= {f"uneven tables {how}": (uneven_tables, how) for how in ("single", "loops")}
CASES |= {
    "junction trees": (mixed, two_junction_trees),
    "graph cut": (two_labels, "graph-cut"),
    "scattered patterns": (plain("pattern", 2), "rows-columns"),
    "windows on a line": (windows((1, 6), (1, 3)), "auto"),
    "windows two apart": (windows((1, 7), (1, 3), step=2), "auto"),
    "square windows": (windows((3, 3), (2, 2)), "rows-columns"),
}


@pytest.mark.parametrize("case", CASES)
def test_slaves_are_exact_add_up_to_the_graph_and_raise_the_bound_to_no_more_than_the_minimum(case):
    build, how = CASES[case]
    for rng in map(np.random.default_rng, SEEDS):
        graph, w = build(rng), random_weights(rng)
        graph.check(len(w))
        w = abs(w) if how == "graph-cut" else w  # The features still have both signs.
        relaxation = Relaxation(graph, decompose(graph, how))
        relaxation.set_weights(w)
        theta, bases = relaxation.slots.theta, itertools.pairwise(relaxation.bases)
        families = list(zip(relaxation.families, itertools.starmap(slice, bases), strict=True))

        relaxation.minimize()
        relaxation.ascend(0.7)
        bounds = [relaxation.minimize().bound]
        for slaves, own in families:
            assert_minimal(slaves, theta[own], relaxation.slots.labels[own], w)

        if relaxation.can_average:
            bounds += [relaxation.average().bound for _ in range(4)] + [relaxation.minimize().bound]
        assert np.all(np.diff(bounds) > -1e-4)
        assert bounds[-1] <= brute_force(graph, w) + 1e-4

        labels = relaxation.node_labels()
        copies = relaxation.slot_labels(labels)
        total = sum(energies(theta[own], slaves.potentials, [copies[own]], w)[0] for slaves, own in families)
        assert total == pytest.approx(graph.energy(labels, w, check=False), abs=1e-3)
