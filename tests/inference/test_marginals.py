import pickle

import numpy as np
import pytest
from support.random_graphs import (
    PAIRWISE,
    graph_energies,
    mixed_graph,
    random_forest,
    random_weights,
    windows,
)

from mrflearn.graph import Graph, grid_edges
from mrflearn.inference.marginals import min_marginals
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.potentials import NONE, Pattern, PnPotts, potts


@pytest.mark.parametrize("kinds", [[kind] for kind in PAIRWISE] + [["jumps", "table"], []], ids=str)
def test_exact_on_a_forest(kinds):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        graph, w = random_forest(rng, kinds), random_weights(rng)
        energies = graph_energies(graph, np.indices((3,) * 6).reshape(6, -1).T, w).reshape((3,) * 6)
        exact = [np.moveaxis(energies, p, 0).reshape(3, -1).min(axis=1) for p in range(graph.n_nodes)]
        np.testing.assert_allclose(min_marginals(graph, w), exact - energies.min(), atol=1e-4)
        np.testing.assert_allclose(predict(graph, w, beliefs=True).beliefs, exact - energies.min(), atol=1e-4)


@pytest.mark.parametrize(
    "potential",
    [
        potts(grid_edges(12, 12), [0]),
        PnPotts(windows(12, 2), [NONE, NONE, 0]),
        Pattern(windows(12, 2), [NONE, NONE, 0], patterns=[[0] * 4, [1] * 4]),
    ],
    ids=lambda potential: type(potential).__name__,
)
@pytest.mark.parametrize("find", [min_marginals, lambda *given: predict(*given, beliefs=True).beliefs])
def test_with_cycles_they_follow_the_prediction_and_doubt_the_boundary(potential, find):
    lean = np.tile(np.linspace(-1, 1, 12), 12) + np.random.default_rng(0).normal(scale=0.2, size=144)
    graph, w = Graph(np.stack([lean, -lean], axis=1), [potential]), np.array([0.5])
    marginals, labels = find(graph, w), predict(graph, w).labels
    assert marginals.dtype == np.float32
    assert not marginals.min(axis=1).any()
    assert np.any(labels != (lean > 0))
    np.testing.assert_array_equal(marginals.argmin(axis=1), labels)
    margins = marginals.max(axis=1).reshape(12, 12).mean(axis=0)
    assert margins[5:7].max() < margins[[0, 1, 10, 11]].min()


@pytest.mark.parametrize("method", ["dual-decomposition", "belief-propagation"])
def test_asking_for_beliefs_changes_nothing_else_of_a_solution(method):
    rng, options = np.random.default_rng(0), InferOptions(method=method)
    graph, w = mixed_graph(rng, [("table", 2)], nodes=40, count=160), random_weights(rng)
    plain, full = predict(graph, w, options), predict(graph, w, options, beliefs=True)
    labels, energy, bound = pickled = pickle.loads(pickle.dumps(full))
    np.testing.assert_array_equal(labels, plain.labels)
    assert (energy, bound, None) == (plain.energy, plain.lower_bound, plain.beliefs)
    np.testing.assert_array_equal(np.isinf(pickled.beliefs), np.isinf(graph.costs))
