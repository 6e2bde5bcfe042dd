"""Messages over more labels than brute force can take, against plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.random_graphs import random_costs

from mrflearn.graph import Graph
from mrflearn.inference.marginals import min_marginals
from mrflearn.potentials import Distance, Table
from mrflearn.potentials.messages import TOEPLITZ
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.relaxation import Relaxation


@pytest.mark.parametrize("labels", [32, 41, 70])
@pytest.mark.parametrize("strength", [0.1, 1.0, 10.0])
def test_a_chain_with_a_ragged_distance_function_equals_numpy(labels, strength):
    rng = np.random.default_rng([labels, int(strength)])
    states, factors, bins = rng.integers(5, labels + 1), rng.random((5, 1)), rng.integers(2, size=5)
    edges = rng.permuted(np.arange(5)[:, None] + [0, 1], axis=1)
    w = strength * (rng.normal(size=(2, states)) + rng.random() * np.arange(states))
    potential = Distance(edges, np.arange(w.size).reshape(2, states, 1), factors, bins)
    assert potential.edge_costs(w.ravel(), labels).kind == TOEPLITZ
    graph = Graph(5 * random_costs(rng, 6, labels), [potential])

    distances = np.minimum(abs(np.arange(labels)[:, None] - np.arange(labels)), states - 1)
    best = graph.costs[0]
    for e in range(5):
        best = graph.costs[e + 1] + (best[:, None] + factors[e] * w[bins[e], distances]).min(axis=0)
    least = pytest.approx(best.min(), abs=2e-3)

    chain, single = (Relaxation(graph, decompose(graph, how)) for how in ("rows-columns", "single"))
    chain.set_weights(w.ravel())
    assert chain.minimize().bound == least
    assert graph.energy(chain.node_labels(), w.ravel()) == least
    # Edges that exchange min-marginals send messages both ways, and on a chain they reach the minimum.
    single.set_weights(w.ravel())
    assert any(single.average().bound == least for _ in range(100))
    assert single.average().bound == least


@given(st.integers(0, 2**32 - 1), st.integers(32, 256), st.sampled_from([0, 0.3, 10]))
def test_skipping_sources_changes_no_entry_of_a_message(seed, labels, roughness):
    rng, distances = np.random.default_rng(seed), np.arange(labels)
    v = np.minimum(rng.uniform(-1, 3) * distances, rng.uniform(5, 60)) + roughness * rng.normal(size=labels)
    v[rng.integers(labels)] -= 40  # A lone dip wins at one target, which may be at the edge of a block.
    valleys = np.abs(distances - rng.integers(labels, size=(3, 1))) + 10 * rng.random((3, 1))
    source = rng.random() * valleys.min(axis=0) + rng.random(labels)
    graph = Graph([source, np.zeros(labels)], [Distance([[0, 1]], distances)])
    expected = (source[:, None] + v[np.abs(distances[:, None] - distances)]).min(axis=0)
    assert min_marginals(graph, v)[1] == pytest.approx(expected - expected.min(), abs=1e-3)


@given(st.integers(0, 2**32 - 1), st.integers(2, 26), st.sampled_from([2, 3, 4, None]), st.integers(1, 5))
def test_messages_of_short_jumps_and_of_tables_equal_numpy(seed, labels, states, columns):
    rng, distances = np.random.default_rng(seed), abs(np.arange(labels)[:, None] - np.arange(labels))
    index = np.arange((states or labels**2) * columns).reshape(-1, columns)
    w, features = rng.normal(size=index.size), rng.normal(size=(rng.integers(1, 3), columns))
    costs, edges = features[[0, -1]] @ w[index].T, [[0, 1], [1, 2]]
    if states:
        potential, tables = Distance(edges, index, features), costs[:, distances.clip(max=states - 1)]
    else:
        potential = Table(edges, index, features, shape=(labels, labels))
        tables = costs.reshape(2, labels, -1)
    unary = random_costs(rng, 3, labels)
    energies = unary[0, :, None, None] + (unary[1] + tables[0])[:, :, None] + unary[2] + tables[1]
    expected = [energies.min(axis=others) - energies.min() for others in ((1, 2), (0, 2), (0, 1))]
    np.testing.assert_allclose(min_marginals(Graph(unary, [potential]), w), expected, atol=1e-4)
