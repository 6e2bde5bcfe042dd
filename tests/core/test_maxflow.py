import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow
from support.random_graphs import random_cliques

from mrflearn.graph import grid_edges
from mrflearn.kernels.maxflow import Network, min_cut


def cut_cost(x, edges, capacities, excess):
    """Of one cut, [N], or of many, [N, M]."""
    p, q = x[edges.T]
    return excess @ x + capacities[:, 0] @ (~p & q) + capacities[:, 1] @ (p & ~q)


def by_arc(network, capacities):
    capacity = np.empty(capacities.size)
    capacity[network.arcs] = capacities
    return capacity


@given(st.integers(0, 2**32 - 1))
def test_the_cut_equals_brute_force_also_from_an_earlier_flow(seed):
    rng = np.random.default_rng(seed)
    edges = random_cliques(rng, 7, 12, 2)
    capacities = rng.random((12, 2)) * (rng.random((12, 2)) < 0.8)
    network = Network.of(8, edges)
    capacity, excess, residual = by_arc(network, capacities), np.zeros(8), np.zeros(8)
    for change in rng.normal(size=(2, 8)) * (rng.random((2, 8)) < 0.7):
        excess += change
        residual += change
        least = cut_cost(np.indices((2,) * 8).reshape(8, -1) > 0, edges, capacities, excess).min()
        found = min_cut(network, capacity, residual)
        assert cut_cost(found, edges, capacities, excess) == pytest.approx(least)


@pytest.mark.parametrize("coupling", [3, 10, 40])
def test_the_cut_of_a_grid_equals_scipys_maximum_flow(coupling):
    rng, n, edges = np.random.default_rng(coupling), 2500, grid_edges(50, 50)
    capacities, excess = rng.integers(coupling, size=edges.shape), rng.integers(-10, 11, size=n)
    network, nodes = Network.of(n, edges), np.arange(n)
    x = min_cut(network, by_arc(network, capacities), excess.astype(float))

    tails = np.concatenate([edges.ravel(), np.where(excess > 0, n, nodes)])
    heads = np.concatenate([edges[:, ::-1].ravel(), np.where(excess > 0, nodes, n + 1)])
    matrix = coo_array((np.append(capacities, abs(excess)).astype(np.int32), (tails, heads)), (n + 2, n + 2))
    flow = maximum_flow(matrix.tocsr(), n, n + 1).flow_value
    assert cut_cost(x, edges, capacities, excess) == flow + excess[excess < 0].sum()
