"""The parts that improve a labelling."""

import numpy as np
import pytest
from support.random_graphs import (
    PAIRWISE,
    SEEDS,
    brute_force,
    graph_energies,
    mixed_graph,
    random_forest,
    random_weights,
)

from mrflearn.graph import Graph
from mrflearn.inference.local_search import descend, fuse, tree_move
from mrflearn.potentials import potts

KINDS = [("jumps", 2), ("table", 2), ("table", 3), ("pattern", 3), *(("pn-potts", k) for k in (1, 2, 3))]


def _allowed_labels(rng, graph):
    return (rng.random(graph.costs.shape) + np.isfinite(graph.costs)).argmax(axis=1).astype(np.int32)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_descent_ends_where_no_single_change_helps(kind):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        graph, w = mixed_graph(rng, [kind]), random_weights(rng)
        labels = descend(graph.at(w), _allowed_labels(rng, graph))
        nodes, others = np.indices(graph.costs.shape).reshape(2, -1, 1)
        changed = np.where(np.arange(graph.n_nodes) == nodes, others, labels)
        assert graph.energy(labels, w) <= graph_energies(graph, changed, w).min() + 1e-4


@pytest.mark.parametrize("kind", PAIRWISE)
def test_tree_moves_never_hurt_and_solve_a_forest(kind):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        graph, w = mixed_graph(rng, [(kind, 2)], nodes=8, count=16), random_weights(rng)
        energy, moves = graph.at(w), [_allowed_labels(rng, graph)]
        for _ in range(4):
            moves.append(tree_move(energy, moves[-1], rng))
        assert np.all(np.diff(graph_energies(graph, moves, w)) <= 1e-4)
        forest = random_forest(rng, [kind])
        labels = tree_move(forest.at(w), _allowed_labels(rng, forest), rng)
        assert forest.energy(labels, w) == pytest.approx(brute_force(forest, w), abs=1e-4)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_fusion_is_as_good_as_both_labellings(kind):
    rng = np.random.default_rng(0)
    graph, w = mixed_graph(rng, [kind], nodes=30, count=20), random_weights(rng)
    best = _allowed_labels(rng, graph)
    for _ in range(10):
        before, labels = graph.energy(best, w), _allowed_labels(rng, graph)
        best, saved = fuse(graph.at(w), best, labels)
        assert before - saved == pytest.approx(graph.energy(best, w), abs=1e-4)
        assert before - saved <= min(before, graph.energy(labels, w) + 1e-4)


def test_a_fusion_takes_each_part_on_its_merits():
    costs = np.array([[1, 0], [1, 0], [0, 0], [0, 5], [0, 5]], float)
    graph, w = Graph(costs, [potts(np.array([[0, 1], [1, 2], [2, 3], [3, 4]]), [0])]), np.array([0.5])
    best, saved = fuse(graph.at(w), np.zeros(5, np.int32), np.array([1, 1, 0, 1, 1], np.int32))
    assert (best.tolist(), saved) == ([1, 1, 0, 0, 0], 1.5)
