"""Alpha-expansion and belief propagation."""

import itertools

import numpy as np
import pytest
from support.random_graphs import (
    PAIRWISE,
    SEEDS,
    brute_force,
    graph_energies,
    mixed_graph,
    random_cliques,
    random_costs,
    random_forest,
    random_weights,
)

from mrflearn.graph import Graph, grid_edges
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.potentials import FIXED, Distance, PnPotts, Table, potts
from mrflearn.runtime.errors import InputError

EXPANSION, PROPAGATION = InferOptions(method="expansion"), InferOptions(method="belief-propagation")
NO_WEIGHTS = np.zeros(0)


def _fixed(cls, cliques, costs, **extra):
    """A potential with costs [S] or [C, S]."""
    costs = np.atleast_2d(costs)
    return cls(cliques, np.full(costs.shape[1], FIXED), costs[:, :, None], **extra)


def _metric_potentials(rng):
    """Each is a metric plus a constant, on 6 nodes with 4 labels."""
    points = rng.normal(size=(4, 2))
    lengths = np.linalg.norm(points[:, None] - points, axis=2)
    uniform = rng.normal(size=(3, 4))
    return {
        "potts": _fixed(Distance, random_cliques(rng, 6, 8, 2), np.sort(rng.normal(size=(8, 2)))),
        "linear": _fixed(Distance, random_cliques(rng, 6, 8, 2), 0.3 * np.arange(4) - 5),
        "table": _fixed(Table, random_cliques(rng, 6, 8, 2), 0.4 * lengths.ravel(), shape=(4, 4)),
        "pn-potts": _fixed(PnPotts, random_cliques(rng, 6, 3, 3), np.c_[uniform, uniform.max(axis=1) + 0.5]),
    }


@pytest.mark.parametrize("kinds", [["potts"], ["linear"], ["table"], ["pn-potts"], ["potts", "pn-potts"], []])
def test_expansion_ends_where_no_move_helps(kinds):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        potentials = _metric_potentials(rng)
        graph = Graph(random_costs(rng, 6, 4), [potentials[kind] for kind in kinds])
        labels, energy, bound = predict(graph, NO_WEIGHTS, EXPANSION)
        assert bound is None
        moving = np.array(list(itertools.product([False, True], repeat=6)))
        moves = np.concatenate([np.where(moving, alpha, labels) for alpha in range(4)])
        assert energy <= graph_energies(graph, moves, NO_WEIGHTS).min() + 1e-4


@pytest.mark.parametrize(
    ("potential", "reason"),
    [
        (_fixed(Distance, [[0, 1], [1, 2]], [[0, 1], [0, -0.1]]), "not a metric"),
        (_fixed(Distance, [[0, 1]], [0, 1, 2.1]), "labels 0 and 2 are closer by way of 1"),
        (Distance([[0, 1], [1, 2]], [-2, FIXED], np.array([[1.0], [-1.0]])), "not a metric"),
        (_fixed(Table, [[0, 1]], [0, 1, 1, 1, 0, 1, 3, 1, 0], shape=(3, 3)), "not a metric"),
        (_fixed(PnPotts, [[0, 1, 2]], [0, 2, 0, 1]), "costs more when its nodes agree"),
        (_fixed(Table, [[0, 1, 2]], np.zeros(27), shape=(3, 3, 3)), "Table cliques of order 3"),
    ],
)
def test_expansion_says_why_it_does_not_fit(potential, reason):
    with pytest.raises(InputError, match=reason):
        predict(Graph(np.zeros((3, 3)), [potential]), NO_WEIGHTS, EXPANSION)


def test_expansion_takes_a_metric_table_that_is_smaller_than_the_graph():
    graph = Graph([[0, 3, np.inf], [2, 0, np.inf]], [_fixed(Table, [[0, 1]], [0, 1, 1, 0], shape=(2, 2))])
    assert predict(graph, NO_WEIGHTS, EXPANSION).labels.tolist() == [0, 1]


@pytest.mark.parametrize("kind", PAIRWISE)
def test_belief_propagation_solves_a_forest(kind):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        graph, w = random_forest(rng, [kind]), random_weights(rng)
        _, energy, bound = predict(graph, w, PROPAGATION)
        assert bound is None
        assert energy == pytest.approx(brute_force(graph, w), abs=1e-4)


def test_belief_propagation_refuses_cliques():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match=r"belief-propagation does not fit.*PnPotts cliques of order 3"):
        predict(mixed_graph(rng, [("potts", 2), ("pn-potts", 3)]), random_weights(rng), PROPAGATION)


@pytest.mark.parametrize("options", [EXPANSION, PROPAGATION], ids=lambda options: options.method)
def test_a_potts_grid_ends_near_the_bound(options):
    graph = Graph(np.random.default_rng(0).random((900, 6)), [potts(grid_edges(30, 30), [0])])
    w = np.array([0.2])
    bound = predict(graph, w).lower_bound
    assert bound <= predict(graph, w, options).energy < 1.01 * bound
