"""One black-box suite for every kind of slave."""

import itertools

import numpy as np
import pytest
from support.random_graphs import (
    PAIRWISE,
    assert_minimal,
    brute_force,
    random_cliques,
    random_costs,
    random_graph,
    random_potential,
    random_weights,
    slave_energy,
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
        cliques = np.lib.stride_tricks.sliding_window_view(nodes, window)[:, ::step].reshape(
            -1, np.prod(window)
        )
        cliques = rng.permutation(cliques)[:, rng.permutation(cliques.shape[1])]
        return Graph(
            random_costs(rng, nodes.size, labels), [random_potential(rng, "pattern", cliques, labels)]
        )

    return build


def two_junction_trees(graph):
    """Two slaves that share the first clique of each potential, and may fall apart into pieces."""
    kinds = range(len(graph.potentials))
    return [JunctionTrees.of(graph, [itertools.product(kinds, own) for own in ((0, 1), (0, 2))])]


CASES = {
    f"{kind} {how}": (plain(kind, 2), how)
    for kind in PAIRWISE
    for how in ("single", "rows-columns", "trees", "loops")
}
CASES |= {
    f"{kind} of {order}": (plain(kind, order), "single")
    for kind, orders in [("pn-potts", (1, 2, 4)), ("table", (1, 3, 4)), ("pattern", (1, 2, 4))]
    for order in orders
}
CASES |= {f"mixed {how}": (mixed, how) for how in ("auto", "single", "loops")}
CASES |= {f"uneven tables {how}": (uneven_tables, how) for how in ("single", "loops")}
CASES |= {
    "junction trees": (mixed, two_junction_trees),
    "graph cut": (two_labels, "graph-cut"),
    "scattered patterns": (plain("pattern", 2), "rows-columns"),
    "windows on a line": (windows((1, 6), (1, 3)), "auto"),
    "windows two apart": (windows((1, 7), (1, 3), step=2), "auto"),
    "square windows": (windows((3, 3), (2, 2)), "rows-columns"),
}

cases = pytest.mark.parametrize("case", CASES)


def relaxed(seed, case):
    rng, (build, how) = np.random.default_rng(seed), CASES[case]
    graph, w = build(rng), random_weights(rng)
    graph.check(len(w))
    if how == "graph-cut":
        w = abs(w)  # The features still have both signs.
    relaxation = Relaxation(graph, decompose(graph, how))
    relaxation.set_weights(w)
    return relaxation, w


def families(relaxation):
    for slaves, base in zip(relaxation.families, relaxation.bases, strict=False):
        yield slaves, slice(base, base + len(slaves.nodes))


@cases
def test_each_slave_equals_brute_force(case):
    for relaxation, w in (relaxed(seed, case) for seed in range(20)):
        relaxation.minimize()
        relaxation.ascend(0.7)
        relaxation.minimize()
        for slaves, own in families(relaxation):
            assert_minimal(slaves, relaxation.slots.theta[own], relaxation.slots.labels[own], w)


@cases
def test_slave_energies_sum_to_the_graphs_after_any_dual_step(case):
    for relaxation, w in (relaxed(seed, case) for seed in range(10)):
        relaxation.minimize()
        relaxation.ascend(0.7)
        if relaxation.can_average:
            relaxation.average()
        labels = relaxation.node_labels()
        copies, theta = relaxation.slot_labels(labels), relaxation.slots.theta
        total = sum(slave_energy(slaves, theta[own], copies[own], w) for slaves, own in families(relaxation))
        assert total == pytest.approx(relaxation.graph.energy(labels, w), abs=1e-3)


@cases
def test_exchanges_raise_the_bound_and_never_pass_the_minimum(case):
    for relaxation, w in (relaxed(seed, case) for seed in range(15)):
        step = relaxation.average if relaxation.can_average else relaxation.minimize
        bounds = [
            m.bound for m in [relaxation.minimize(), *(step() for _ in range(6)), relaxation.minimize()]
        ]
        assert np.all(np.diff(bounds) > -1e-4)
        assert bounds[-1] <= brute_force(relaxation.graph, w) + 1e-4
