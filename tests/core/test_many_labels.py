"""Messages with enough labels for the Toeplitz path, against plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.random_graphs import random_costs

from mrflearn.decompose import decompose
from mrflearn.graph import Graph
from mrflearn.potentials import Distance
from mrflearn.potentials.messages import TOEPLITZ, edge_costs
from mrflearn.relaxation import Relaxation


@given(st.integers(0, 2**32 - 1), st.integers(32, 70), st.sampled_from([0.1, 1.0, 10.0]))
def test_a_chain_with_a_ragged_distance_function_equals_numpy(seed, labels, strength):
    rng = np.random.default_rng(seed)
    states, factors, bins = rng.integers(4, labels + 1), rng.random((5, 1)), rng.integers(2, size=5)
    edges = rng.permuted(np.arange(5)[:, None] + [0, 1], axis=1)
    w = strength * (rng.normal(size=(2, states)) + rng.random() * np.arange(states))
    potential = Distance(edges, np.arange(w.size).reshape(2, states, 1), factors, bins)
    assert edge_costs(potential, w.ravel(), labels).kind == TOEPLITZ
    graph = Graph(5 * random_costs(rng, 6, labels), [potential])

    distances = np.minimum(abs(np.arange(labels)[:, None] - np.arange(labels)), states - 1)
    best = graph.costs[0]
    for e in range(5):
        best = graph.costs[e + 1] + (best[:, None] + factors[e] * w[bins[e], distances]).min(axis=0)
    least = pytest.approx(best.min(), abs=2e-3)

    chain, single = (Relaxation(graph, decompose(graph, how)) for how in ("rows-columns", "single"))
    chain.set_weights(w.ravel())
    assert chain.minimize() == least
    assert graph.energy(chain.node_labels(), w.ravel()) == least
    # Edges that exchange min-marginals send messages both ways, and on a chain they reach the minimum.
    single.set_weights(w.ravel())
    assert [single.exchange() for _ in range(100)][-1] == least
