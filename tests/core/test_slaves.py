"""One black-box suite for every kind of slave."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.random_graphs import (
    PAIRWISE,
    assert_minimal,
    brute_force,
    random_graph,
    random_weights,
    slave_energy,
)

from mrflearn.decompose import decompose
from mrflearn.relaxation import Relaxation

CASES = [(kind, 2, how) for kind in PAIRWISE for how in ("single", "rows-columns", "trees")]
CASES += [("pn-potts", order, "single") for order in (1, 2, 4)]
CASES += [("table", order, "single") for order in (1, 3, 4)]

seeds = st.integers(0, 2**32 - 1)
cases = pytest.mark.parametrize(("kind", "order", "how"), CASES)


def relaxed(seed, kind, order, how):
    rng = np.random.default_rng(seed)
    graph, w = random_graph(rng, kind, nodes=4, labels=rng.integers(2, 5), order=order), random_weights(rng)
    graph.check(len(w))
    relaxation = Relaxation(graph, decompose(graph, how))
    relaxation.set_weights(w)
    return relaxation, w


def families(relaxation):
    for slaves, base in zip(relaxation.families, relaxation.bases, strict=False):
        yield slaves, slice(base, base + len(slaves.nodes))


@cases
@given(seeds)
def test_each_slave_equals_brute_force(kind, order, how, seed):
    relaxation, w = relaxed(seed, kind, order, how)
    relaxation.minimize()
    relaxation.ascend(0.7)
    relaxation.minimize()
    for slaves, own in families(relaxation):
        assert_minimal(slaves, relaxation.slots.theta[own], relaxation.slots.labels[own], w)


@cases
@given(seeds)
def test_slave_energies_sum_to_the_graphs_after_any_dual_step(kind, order, how, seed):
    relaxation, w = relaxed(seed, kind, order, how)
    relaxation.minimize()
    relaxation.ascend(0.7)
    if relaxation.can_exchange:
        relaxation.exchange()
    labels = relaxation.node_labels()
    copies, theta = relaxation.slot_labels(labels), relaxation.slots.theta
    total = sum(slave_energy(slaves, theta[own], copies[own], w) for slaves, own in families(relaxation))
    assert total == pytest.approx(relaxation.graph.energy(labels, w), abs=1e-3)


@cases
@given(seeds)
def test_exchanges_raise_the_bound_and_never_pass_the_minimum(kind, order, how, seed):
    relaxation, w = relaxed(seed, kind, order, how)
    step = relaxation.exchange if relaxation.can_exchange else relaxation.minimize
    bounds = [step() for _ in range(6)]
    assert np.all(np.diff(bounds) > -1e-4)
    assert bounds[-1] <= brute_force(relaxation.graph, w) + 1e-4
