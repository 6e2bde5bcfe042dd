"""What each decomposition puts in its slaves, and what it refuses."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.random_graphs import brute_force, random_costs, random_graph, random_potential, random_weights

import mrflearn
from mrflearn import Block, Example, Graph, InputError, Table, grid_edges, potts
from mrflearn.learning.regularizers import check_nonnegative
from mrflearn.slaves.decompose import decompose, most_slots
from mrflearn.slaves.forest import Forest
from mrflearn.slaves.graph_cut import GraphCut, submodular
from mrflearn.slaves.junction_trees import JunctionTrees
from mrflearn.slaves.pattern_chains import PatternChains
from mrflearn.slaves.pn_potts_cliques import PnPottsCliques
from mrflearn.slaves.relaxation import Relaxation
from mrflearn.tasks.grid import Grid


def node_sets(slaves):
    return [set(slaves.nodes[first:end].tolist()) for first, end in itertools.pairwise(slaves.starts)]


def windows(height, width, shape):
    nodes = np.arange(height * width).reshape(height, width)
    return sliding_window_view(nodes, shape).reshape(-1, np.prod(shape))


def potts_grid(size, labels):
    costs = np.random.default_rng(0).normal(size=(size * size, labels))
    return Graph(costs, [potts(grid_edges(size, size), [0])])


def relaxed(graph, families, w):
    relaxation = Relaxation(graph, families)
    relaxation.set_weights(w)
    return relaxation


@pytest.mark.parametrize("labels", [2, 5])
def test_loops_hold_every_cell_of_a_grid_in_small_tables(labels):
    (slaves,) = decompose(potts_grid(12, labels), "loops")
    (edges,) = slaves.potentials
    owners = np.searchsorted(slaves.starts, edges.cliques[:, 0], side="right")
    held = [set(map(tuple, slaves.nodes[edges.cliques[owners == i]].tolist())) for i in np.unique(owners)]
    for a, b, c, d in windows(12, 12, (2, 2)).tolist():
        assert any({(a, b), (c, d), (a, c), (b, d)} <= own for own in held)
    assert np.diff(slaves.trees.table_at).max() <= max(64, labels**3)


def test_loops_leave_large_cliques_to_their_usual_slaves():
    graph = potts_grid(4, 3)
    graph.potentials += [random_potential(np.random.default_rng(0), "pn-potts", windows(4, 4, (3, 3)), 3)]
    assert [type(slaves) for slaves in decompose(graph, "loops")] == [JunctionTrees, PnPottsCliques]


def test_tables_that_are_too_large_are_refused_with_size_and_limit():
    with pytest.raises(InputError, match=r"16,777,216 entries.*limit is 65,536"):
        decompose(potts_grid(3, 256), "loops")
    graph = Graph(np.zeros((9, 10)), [potts(list(itertools.combinations(range(9), 2)), [0])])
    with pytest.raises(InputError, match=r"9 nodes, of 1,000,000,000 entries.*limit is 4,194,304"):
        JunctionTrees.of(graph, [[(0, edge) for edge in range(36)]])


def test_one_junction_tree_and_one_graph_cut_agree_on_a_grid():
    graph, w = potts_grid(8, 2), np.array([0.7])
    tree = JunctionTrees.of(graph, [[(0, edge) for edge in range(112)]])
    cut = relaxed(graph, decompose(graph, "graph-cut"), w)
    assert not cut.has_duals
    assert cut.minimize().bound == pytest.approx(relaxed(graph, [tree], w).minimize().bound)


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (2, 2), (3, 3), (2, 3)])
def test_sliding_patterns_form_whole_rows_or_columns(shape):
    rng = np.random.default_rng(0)
    graph = Graph(np.zeros((49, 2)), [random_potential(rng, "pattern", windows(7, 7, shape), 2)])
    (slaves,) = decompose(graph, "auto")
    assert isinstance(slaves, PatternChains)
    assert [len(nodes) for nodes in node_sets(slaves)] == [7 * min(shape)] * (8 - min(shape))


def test_one_potential_can_hold_both_rows_and_columns():
    cliques = np.concatenate([windows(5, 6, (1, 3)), windows(5, 6, (3, 1))])
    graph = Graph(np.zeros((30, 2)), [random_potential(np.random.default_rng(0), "pattern", cliques, 2)])
    assert sorted(map(len, node_sets(*decompose(graph, "rows-columns")))) == [5] * 6 + [6] * 5


def test_a_ring_of_patterns_is_cut_open():
    rng, ring = np.random.default_rng(1), (np.arange(7)[:, None] + np.arange(3)) % 7
    graph, w = (
        Graph(random_costs(rng, 7, 2), [random_potential(rng, "pattern", ring, 2)]),
        random_weights(rng),
    )
    (slaves,) = decompose(graph)
    assert list(map(len, node_sets(slaves))) == np.diff(slaves.starts).tolist() == [7, 4]
    assert relaxed(graph, [slaves], w).average().bound <= brute_force(graph, w) + 1e-4


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_pattern_on_sixty_nodes_is_solved_without_enumeration(sign):
    costs = np.random.default_rng(0).normal(size=(60, 4))
    favourite, ordered = costs.argmin(axis=1), np.sort(costs, axis=1)
    graph = Graph(costs, [mrflearn.Pattern([np.arange(60)], [0, mrflearn.NONE], patterns=[favourite])])
    extra = min(5 * sign, (ordered[:, 1] - ordered[:, 0]).min())
    found = relaxed(graph, decompose(graph, "single"), np.array([5.0 * sign])).minimize().bound
    assert found == pytest.approx(ordered[:, 0].sum() + extra, abs=1e-4)


def test_only_edges_that_stay_submodular_go_to_the_cut():
    edges = grid_edges(2, 2)
    signed = potts(edges, [0], features=[[1.0], [-1.0], [0.0], [2.0]])
    assert submodular(signed).tolist() == [True, False, True, True]
    assert not submodular(Table(edges, [0, 1, 2, 3], shape=(2, 2))).any()
    assert submodular(Table(edges, [0, 0, 1, mrflearn.NONE], shape=(2, 2))).all()  # w[0] cancels.
    assert [type(slaves) for slaves in decompose(Graph(np.zeros((4, 2)), [signed]), "graph-cut")] == [
        GraphCut,
        Forest,
    ]


def test_a_graph_cut_refuses_more_labels_and_weights_that_are_not_submodular():
    with pytest.raises(InputError, match="needs two labels, not 3"):
        decompose(potts_grid(2, 3), "graph-cut")
    graph = potts_grid(2, 2)
    families = decompose(graph, "graph-cut")
    with pytest.raises(InputError, match=r"not submodular.*constrain"):
        relaxed(graph, families, np.array([-0.1]))
    with pytest.raises(InputError, match="`edges` may become negative"):
        check_nonnegative(
            families[0].nonnegative_weights(), [Block("edges", (1,)), Block("other", (1,), "nonnegative")]
        )
    check_nonnegative(
        families[0].nonnegative_weights(), [Block("edges", (1,), "nonnegative"), Block("other", (1,))]
    )


def test_training_by_graph_cut_reaches_the_optimum_of_rows_and_columns():
    """On submodular two-label graphs the relaxation is tight, so the two objectives are the same."""
    rng, truth = np.random.default_rng(0), (np.arange(64) % 8 > 3).astype(int)
    seen = truth + rng.normal(scale=0.7, size=64)
    graph = Graph(np.stack([seen**2, (seen - 1) ** 2], axis=1), [potts(grid_edges(8, 8), [0])])
    cut, chains = (
        mrflearn.train(
            [Example(graph, truth)], [Block("edges", (1,), "nonnegative")], mu=1, decomposition=how
        )
        for how in ("graph-cut", "rows-columns")
    )
    assert cut.w[0] > 0
    assert cut.objective == pytest.approx(chains.objective, rel=0.01)


def count_slots(graph, how="auto"):
    return len(Relaxation(graph, decompose(graph, how)).slots.labels)


@pytest.mark.parametrize("how", ["auto", "trees"])
def test_a_dense_core_does_not_multiply_the_slots_of_the_rest(how):
    edges = np.array([*itertools.combinations(range(40), 2), *itertools.pairwise(range(39, 2000))])
    rng = np.random.default_rng(0)
    graph = Graph(np.zeros((2000, 3)), [potts(edges, [0], features=rng.random((len(edges), 1)))])
    assert count_slots(graph, how) < 1.1 * len(edges)
    relaxation, labels = relaxed(graph, decompose(graph, how), np.ones(1)), rng.integers(3, size=2000)
    relaxation.slots.labels[:] = relaxation.slot_labels(labels)
    assert relaxation.clique_features()[0] == pytest.approx(graph.energy(labels, np.ones(1)))


@pytest.mark.parametrize("neighbours", [4, 8, 6, 18, 26])
def test_a_grid_is_cut_into_chains_that_the_estimate_counts(neighbours):
    grid = Grid((20, 30) if neighbours in (4, 8) else (16, 18, 20), neighbours)
    size = grid.size(2, 0)
    graph = Graph(np.zeros((size.nodes, 2)), [potts(grid.edges(), [0])])
    assert all(np.ptp(slaves.potentials[0].cliques, axis=1).max() == 1 for slaves in decompose(graph))
    assert count_slots(graph) == pytest.approx(most_slots(size.nodes, size.places, size.grid_places), rel=0.1)


@pytest.mark.parametrize("how", ["auto", "single", "rows-columns", "trees", "loops", "graph-cut"])
def test_no_decomposition_exceeds_the_estimate(how):
    rng = np.random.default_rng(0)
    graphs = [random_graph(rng, "potts", 60, 2, count) for count in (5, 60, 200, 900)]
    for graph in [*graphs, random_graph(rng, "pn-potts", 60, 2, 30, order=5), potts_grid(12, 2)]:
        assert count_slots(graph, how) <= most_slots(graph.n_nodes, graph.size - graph.n_nodes, how=how)
