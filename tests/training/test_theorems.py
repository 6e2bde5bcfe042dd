"""The theorems of section 6 of Komodakis (2011), against enumeration and an LP solver."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from support.random_graphs import (
    N_WEIGHTS,
    brute_force,
    graph_energies,
    random_cliques,
    random_potential,
    random_weights,
)

from mrflearn import FIXED, Block, Example, Graph, Table, grid_edges, potts
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from mrflearn.potentials import extended
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.relaxation import Relaxation


def augmented(example):
    """The graph with the Hamming loss taken off its unaries."""
    graph = example.graph
    return Graph(graph.costs - (np.arange(graph.n_labels) != example.truth[:, None]), graph.potentials)


def exact_hinge(example, w):
    return example.graph.energy(example.truth, w) - brute_force(augmented(example), w)


def local_polytope(graph, n_weights):
    """Eqs. 34 to 36 as `features @ extended(w)` for the cost of each variable z, and A and b of A z = b."""
    n, labels = graph.costs.shape
    features = [np.append(np.zeros(n_weights + 1), cost) for cost in graph.costs.ravel()]
    rows = [{p * labels + label: 1 for label in range(labels)} for p in range(n)]
    for potential in graph.potentials:
        for c, clique in enumerate(potential.cliques):
            alone = potential.take(np.array([c]), np.arange(len(clique))[None])
            marginals = [[{p * labels + label: -1} for label in range(labels)] for p in clique]
            for own in itertools.product(range(labels), repeat=len(clique)):
                for i, label in enumerate(own):
                    marginals[i][label][len(features)] = 1
                features.append(np.zeros(n_weights + 2))
                alone.add_features(np.array(own, np.int32), features[-1])
            rows += itertools.chain(*marginals)
    matrix = np.zeros((len(rows), len(features)))
    for line, row in zip(matrix, rows, strict=True):
        line[list(row)] = list(row.values())
    return np.array(features), matrix, (np.arange(len(rows)) < n).astype(float)


def l1_optimum(example, n_weights, mu):
    """The relaxed optimum: with the LP's dual variables y, min μ‖w‖₁ + E(truth) − b·y, Aᵀy ≤ costs."""
    features, matrix, b = local_polytope(augmented(example), n_weights)
    truth, own = example.graph.joint_features(example.truth, n_weights), features[:, :-2]
    bounds = [(0, None)] * (2 * n_weights) + [(None, None)] * len(b)
    objective = np.concatenate([mu + truth[:-2], mu - truth[:-2], -b])
    return (
        truth[-1] + linprog(objective, np.hstack([-own, own, matrix.T]), features[:, -1], bounds=bounds).fun
    )


def trained(example, n_weights, **options):
    trainer = Trainer([example], [Block("w", (n_weights,))], TrainOptions(**{"mu": 1} | options))
    return list(trainer)[-1].best_objective, trainer.w


def frustrated():
    """Beside a learned coupling, each cell has three edges that attract and one that repels."""
    rng, edges = np.random.default_rng(0), grid_edges(3, 4)
    middle_row = (edges // 4 == 1).all(axis=1)
    couplings = np.stack([rng.normal(size=len(edges)), np.where(middle_row, -4, 4)], axis=1)
    glass = Graph(rng.normal(size=(12, 2)), [potts(edges, [0, FIXED], features=couplings)])
    every = np.array(list(itertools.product(range(2), repeat=12)))
    return Example(glass, every[graph_energies(glass, every, np.ones(1)).argmin()])


@pytest.mark.parametrize("how", ["single", "rows-columns", "trees", "loops"])
@given(st.integers(0, 2**32 - 1))
@settings(max_examples=3)
def test_the_relaxed_objective_bounds_the_exact_one_from_above(how, seed):
    rng, kinds = np.random.default_rng(seed), [("table", 2), ("pattern", 3), ("pn-potts", 3)]
    potentials = [random_potential(rng, kind, random_cliques(rng, 5, 4, order), 3) for kind, order in kinds]
    example = Example(Graph(rng.normal(size=(5, 3)), potentials), rng.integers(3, size=5))
    objective, w = trained(example, N_WEIGHTS, decomposition=how, epochs=int(rng.integers(1, 40)))
    assert objective >= w @ w / 2 + exact_hinge(example, w) - 1e-4


@pytest.mark.parametrize(
    ("kind", "order", "seed"), [("table", 2, 0), ("table", 3, 1), ("pattern", 3, 2), ("pn-potts", 3, 0)]
)
def test_single_cliques_meet_the_lp_bound(kind, order, seed):
    rng = np.random.default_rng(seed)
    potential = random_potential(rng, kind, random_cliques(rng, 6, 10, order), 3)
    graph, w = Graph(0.3 * rng.normal(size=(6, 3)), [potential]), random_weights(rng)
    features, matrix, b = local_polytope(graph, len(w))
    optimum = linprog(features @ extended(w), A_eq=matrix, b_eq=b).fun

    relaxation, bounds = Relaxation(graph, decompose(graph, "single")), []
    relaxation.set_weights(w)
    for step in np.geomspace(1, 1e-3, 600):
        bounds.append(relaxation.minimize().bound)
        relaxation.ascend(step)
    assert optimum - 0.02 <= max(bounds) <= optimum + 1e-3


@pytest.mark.parametrize("how", ["single", "rows-columns", "trees"])
def test_slaves_without_loops_all_reach_the_lp_optimum_of_l1_learning(how):
    rng, edges = np.random.default_rng(0), grid_edges(4, 4)
    truth = np.arange(16) // 6
    costs = rng.normal(size=(16, 3)) - (np.arange(3) == truth[:, None])
    example = Example(Graph(costs, [Table(edges, np.arange(9), shape=(3, 3))]), truth)
    optimum = l1_optimum(example, 9, mu=1)
    objective, _ = trained(example, 9, decomposition=how, regularizer="l1")
    assert optimum - 1e-3 <= objective <= 1.005 * optimum


def test_loops_reach_a_strictly_lower_optimum_on_a_frustrated_graph():
    example = frustrated()
    objective, w = trained(example, 1, decomposition="loops", regularizer="l1", mu=0.1)
    assert objective >= 0.1 * abs(w).sum() + exact_hinge(example, w) - 1e-4
    assert objective < 0.95 * l1_optimum(example, 1, mu=0.1)
