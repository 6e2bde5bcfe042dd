import numpy as np
import pytest
from support.random_graphs import random_costs

from mrflearn import Graph, grid_edges, potts
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.forest import Forest
from mrflearn.slaves.relaxation import Relaxation


@pytest.mark.parametrize("how", ["single", "rows-columns"])
@pytest.mark.parametrize(("height", "labels"), [(1, 2), (2, 20), (5, 8), (9, 9), (15, 3), (15, 16)])
def test_the_short_kernels_equal_the_general_ones(how, height, labels):
    rng = np.random.default_rng(height)
    edges, w = grid_edges(height, 4), rng.random(6)
    arrays = {"bins": rng.integers(3, size=len(edges)), "features": rng.random((len(edges), 2))}
    graph = Graph(random_costs(rng, 4 * height, labels), [potts(edges, np.arange(6).reshape(3, 2), **arrays)])
    short, general = (Relaxation(graph, decompose(graph, how)) for _ in range(2))
    for slaves in general.families:
        slaves._is_plain = False
    for relaxation in (short, general):
        relaxation.set_weights(w)
    assert all(map(Forest._is_potts_chains, short.families, short._prepared))
    for step in (Relaxation.minimize, Relaxation.average, Relaxation.average, Relaxation.minimize):
        assert step(short).bound == pytest.approx(step(general).bound, abs=1e-3)
    np.testing.assert_allclose(short.slots.theta, general.slots.theta, rtol=1e-5, atol=1e-3)
