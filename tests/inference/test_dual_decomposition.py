"""The default predictor, against brute force and against its own bound."""

from dataclasses import replace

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
    windows,
)

from mrflearn.graph import Graph, grid_edges, join
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict, slave_ascent, trws
from mrflearn.potentials import FIXED, NONE, Distance, PnPotts, Table, potts
from mrflearn.slaves.custom import CliqueSlaves

THOROUGH = InferOptions(tolerance=1e-6, iterations=200)
BRIEF = InferOptions(tolerance=1e-6, iterations=12)
BY_MESSAGES = [
    *([(kind, 2)] for kind in PAIRWISE),
    [("potts", 2), ("jumps", 2)],
    [("table", 2), ("distance", 2)],
    [("pn-potts", 3)],
    [("pn-potts", 4), ("pn-potts", 1), ("jumps", 2)],
]
BY_SLAVES = [[("table", 3)], [("table", 1), ("potts", 2)], [("pattern", 3), ("pn-potts", 3), ("table", 2)]]


@pytest.mark.parametrize("kinds", BY_MESSAGES + BY_SLAVES, ids=str)
def test_bound_and_energy_enclose_the_minimum(kinds):
    # The solvers are called directly, because `predict` would trim a bound that is above the energy.
    solver, solved = trws if kinds in BY_MESSAGES else slave_ascent, 0
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        graph, w = mixed_graph(rng, kinds), random_weights(rng)
        least, steps = brute_force(graph, w), list(solver(graph.at(w), BRIEF))
        labels, energies, bounds = map(np.array, zip(*steps, strict=True))
        np.testing.assert_allclose(energies, graph_energies(graph, labels, w), rtol=0, atol=1e-4)
        assert bounds.max() - 1e-4 <= least <= energies.min() + 1e-4
        assert np.all(np.diff(energies) <= 0)
        solved += energies[-1] <= least + 1e-4
    assert solved >= 0.9 * len(SEEDS)


@pytest.mark.parametrize("kinds", [[kind] for kind in PAIRWISE] + [["potts", "table"], []], ids=str)
def test_one_pass_solves_a_forest(kinds):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        graph, w = random_forest(rng, kinds), random_weights(rng)
        solution = predict(graph, w, InferOptions(iterations=1))
        assert solution.energy == graph.energy(solution.labels, w)
        assert solution.energy == pytest.approx(brute_force(graph, w), abs=1e-4)
        assert solution.lower_bound == pytest.approx(solution.energy, abs=1e-4)


def test_one_pn_potts_clique_is_solved_whatever_the_signs():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        graph, w = mixed_graph(rng, [("pn-potts", 3)], nodes=3, count=1), random_weights(rng)
        solution = predict(graph, w, THOROUGH)
        assert solution.energy == pytest.approx(brute_force(graph, w), abs=1e-4)
        assert solution.lower_bound == pytest.approx(solution.energy, abs=1e-4)


def test_ties_are_settled_alike_everywhere():
    """With no unaries every belief is flat, and only a chequerboard satisfies every edge."""
    graph = Graph(np.zeros((64, 2)), [potts(grid_edges(8, 8), [0])])
    assert predict(graph, np.array([-1.0])).energy == -112


def _denoising(seed, labels=64):
    """A 24×24 image of two regions, and a ragged V that is no metric."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:24, :24]
    noisy = np.where(np.hypot(y - 10, x - 13) < 7, 45, 15) + rng.normal(scale=12, size=x.shape)
    v = np.minimum(1.5 * np.arange(labels) + 3, 16) + rng.normal(size=labels)
    v[0] = 0
    costs = np.abs(noisy.reshape(-1, 1) - np.arange(labels))
    return Graph(costs, [Distance(grid_edges(24, 24), np.arange(labels))]), v


def _gap(solution):
    return (solution.energy - solution.lower_bound) / abs(solution.energy)


@pytest.mark.parametrize("seed", range(3))
def test_a_non_metric_grid_ends_near_its_bound(seed):
    graph, v = _denoising(seed)
    assert _gap(predict(graph, v)) < 0.005 < _gap(predict(graph, v, InferOptions(iterations=1)))


def test_a_frustrated_grid_ends_near_its_bound():
    rng, edges = np.random.default_rng(0), grid_edges(20, 20)
    table = Table(edges, np.full(16, FIXED), rng.normal(size=(len(edges), 16, 1)), shape=(4, 4))
    assert _gap(predict(Graph(rng.normal(size=(400, 4)), [table]), np.zeros(0))) < 0.015


def test_huge_penalties_in_the_first_labels_do_not_end_the_search():
    rng, edges = np.random.default_rng(0), grid_edges(20, 20)
    costs = np.where(rng.random((len(edges), 16, 1)) < 0.15, 1e7, rng.normal(size=(len(edges), 16, 1)))
    graph = Graph(rng.normal(size=(400, 4)), [Table(edges, np.full(16, FIXED), costs, shape=(4, 4))])
    assert _gap(predict(graph, np.zeros(0))) < 0.04


def test_momentum_closes_the_gap_on_a_smooth_grid_in_few_passes():
    rng, (_, x) = np.random.default_rng(0), np.mgrid[:80, :80]
    costs = rng.random((6400, 8)) + 0.03 * np.abs(x.reshape(-1, 1) / 10 - np.arange(8))
    graph = Graph(costs, [potts(grid_edges(80, 80), [0])])
    assert _gap(predict(graph, np.array([1.0]), InferOptions(iterations=33))) < 0.001


def test_pn_potts_windows_end_near_their_bound():
    rng, cliques = np.random.default_rng(0), windows(20, 3)
    features = np.concatenate([rng.random((len(cliques), 5, 1)), np.ones((len(cliques), 1, 1))], axis=1)
    graph = Graph(rng.random((400, 5)), [PnPotts(cliques, [0] * 5 + [1], features)])
    assert _gap(predict(graph, np.array([0.1, 0.35]))) < 0.001


@pytest.mark.parametrize("change", ["huge constant", "zero energy", "tiny scale"])
def test_stopping_ignores_the_offset_and_scale_of_the_energy(change):
    graph, v = _denoising(0)
    plain = predict(graph, v)
    scale = 2.0**-30 if change == "tiny scale" else 1
    offset = {"huge constant": 1e9, "zero energy": -plain.energy / graph.n_nodes, "tiny scale": 0}[change]
    moved = predict(replace(graph, costs=graph.costs * scale + offset), v * scale)
    assert graph.energy(moved.labels, v) == pytest.approx(plain.energy, rel=1e-3)
    assert (moved.lower_bound - offset * graph.n_nodes) / scale == pytest.approx(plain.lower_bound, rel=1e-3)


def test_many_small_graphs_do_as_well_together_as_alone():
    rng, edges, w = np.random.default_rng(0), grid_edges(3, 3), np.zeros(0)
    tables = (Table(edges, np.full(9, FIXED), rng.normal(size=(12, 9, 1)), shape=(3, 3)) for _ in range(60))
    graphs = [Graph(0.3 * rng.normal(size=(9, 3)), [table]) for table in tables]
    alone = sum(predict(graph, w).energy for graph in graphs)
    assert predict(join(graphs), w).energy <= alone + 0.002 * abs(alone)


def test_cliques_of_differing_sizes():
    cliques = PnPotts(np.array([[0, 1, 2, 3], [3, 4, -1, -1], [4, -1, -1, -1]]), [0, 1, NONE, 2])
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        graph, w = Graph(rng.normal(size=(5, 3)), [cliques]), rng.normal(size=3)
        assert predict(graph, w, THOROUGH).energy == pytest.approx(brute_force(graph, w), abs=1e-4)


class _Enumeration(CliqueSlaves):
    def minimizer(self, unary, costs):
        total = costs.reshape(3, 3, 3) + unary[0, :, None, None] + unary[1, :, None] + unary[2]
        return np.unravel_index(total.argmin(), total.shape)


class _OwnTable(Table):
    slaves = _Enumeration


def test_slaves_without_min_marginals_reach_the_bound_of_those_with():
    for seed in range(2):
        rng = np.random.default_rng(seed)
        graph, w = mixed_graph(rng, [("table", 3)]), random_weights(rng)
        own = replace(graph, potentials=[_OwnTable(**vars(graph.potentials[0]))])
        least, (*_, (_, energy, bound)) = brute_force(graph, w), slave_ascent(own.at(w), InferOptions())
        assert energy == pytest.approx(least, abs=1e-4)
        assert predict(graph, w).lower_bound - 0.05 <= bound <= least + 1e-4
