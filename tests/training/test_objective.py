"""The parts of the objective: graphs, losses and regularisers."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from support.random_graphs import (
    N_WEIGHTS,
    PAIRWISE,
    graph_energies,
    random_graph,
    random_potential,
    random_weights,
)

import mrflearn
from mrflearn import Block, Distance, Example, Graph, InputError, LabelFeatures, NodeFeatures, Table, potts
from mrflearn.graph import batches, join
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.regularizers import Regularizer
from mrflearn.learning.weighting import balanced_weights

seeds = st.integers(0, 2**32 - 1)
BLOCKS = [Block("w", (N_WEIGHTS,))]
CHAIN = np.array([[0, 1], [1, 2], [2, 3]])
NODE_LOSSES = {
    "hamming": lambda error: error > 0,
    "absolute": lambda error: np.minimum(error, 1.5),
    "squared": lambda error: np.minimum(error, 1.5) ** 2,
    "tolerance": lambda error: error > 1.5,
}


def test_energy_is_what_the_definitions_say():
    w = np.array([2.0, 3, 5, 7, 11, 13, 17])
    graph = Graph(
        np.array([[0, 1.0], [10, 20], [100, 200]]),
        [potts(np.array([[0, 1], [1, 2]]), [[0], [1]], bins=[1, 0], features=[[0.5], [4]])],
        [
            NodeFeatures([[1, 0], [0, 1], [1, 1]], offset=2),
            LabelFeatures([[[1, 2]], [[3, 4]], [[5, 6]]], offset=6),
        ],
    )
    assert graph.energy(np.array([1, 0, 0]), w) == 111 + 0.5 * 3 + (11 + 7 + 12) + 17 * (2 + 3 + 5)
    np.testing.assert_array_equal(graph.unary(w)[0, :2], [0 + 5 + 17, 1 + 11 + 34])


@pytest.mark.parametrize(("kind", "loss"), [*zip(PAIRWISE, itertools.cycle(NODE_LOSSES))])
@given(seed=seeds)
@settings(max_examples=4)
def test_the_objective_on_a_chain_is_the_hinge_loss_by_brute_force(kind, loss, seed):
    rng = np.random.default_rng(seed)
    potential = random_potential(rng, kind, CHAIN, 3)
    graph = Graph(rng.normal(size=(4, 3)), [potential], [NodeFeatures(rng.normal(size=(4, 2)))])
    truth, w, node_weights = rng.integers(3, size=4), random_weights(rng), rng.random(4)
    clique_losses = rng.random((3, potential.n_states))
    clique_losses[np.arange(3), potential.states(truth.astype(np.int32))] = 0

    def loss_of(x):
        nodes = NODE_LOSSES[loss](np.abs(x - truth)) * node_weights
        boundaries = (np.diff(x) != 0) != (np.diff(truth) != 0)
        return nodes.sum() + 0.7 * boundaries.sum() + clique_losses[np.arange(3), potential.states(x)].sum()

    every = np.array(list(itertools.product(range(3), repeat=4)), np.int32)
    margins = graph.energy(truth, w) - graph_energies(graph, every, w) + list(map(loss_of, every))
    options = TrainOptions(mu=2, loss=loss, loss_limit=1.5, clique_loss=0.7)
    problem = Trainer([Example(graph, truth, node_weights, {0: clique_losses})], BLOCKS, options).problem
    expected = w @ w + margins.max()
    assert problem.evaluate(w, lambda batch: batch.hinge(w)).objective == pytest.approx(expected, abs=1e-3)


def test_a_clique_loss_takes_a_pattern_of_one_label_as_uniform():
    patterns = mrflearn.Pattern([[0, 1, 2]], [0, 1, 2], patterns=[[1, 1, 1], [1, 0, 1]])
    assert patterns.mixed_states().tolist() == [False, True, True]


def test_an_unknown_node_leaves_with_its_cliques():
    costs = np.random.default_rng(0).normal(size=(4, 3))
    holed = Example(Graph(costs, [Distance(CHAIN, range(3))]), np.array([0, -1, 2, 1]))
    without = Example(Graph(costs[[0, 2, 3]], [Distance([[1, 2]], range(3))]), np.array([0, 2, 1]))
    first, second = (mrflearn.train([example], BLOCKS, unknown="drop").w for example in (holed, without))
    assert first.any()
    np.testing.assert_array_equal(first, second)


@given(seeds)
@settings(max_examples=10)
def test_joined_graphs_keep_their_energies(seed):
    rng = np.random.default_rng(seed)
    first, w = random_graph(rng, "table"), random_weights(rng)
    potential = first.potentials[0]
    second = Graph(first.costs[::-1], [potential.take(np.arange(2), potential.cliques[:2], rng.random(2))])
    graphs = [first, second, random_graph(rng, "potts")]
    assert batches(graphs) == [range(2), range(2, 3)]
    labels = [graph.costs.argmin(axis=1) for graph in graphs[:2]]
    expected = first.energy(labels[0], w) + second.energy(labels[1], w)
    assert join(graphs[:2]).energy(np.concatenate(labels), w) == pytest.approx(expected)


def test_balanced_weights_even_out_the_classes_that_occur():
    np.testing.assert_allclose(balanced_weights(np.array([90, 10, 0])), [50 / 90, 5, 1])


def random_regularizer(rng, norm, constraint):
    centre = rng.normal(size=(2, 3)) * (norm == "l2" or constraint in ("none", "nonnegative"))
    rows = Block("rows", (2, 3), constraint, centre=centre, scale=rng.uniform(0.5, 2, (2, 3)))
    return Regularizer([Block("free", (1,)), rows], norm, 0.5)


@pytest.mark.parametrize("constraint", ["none", "nonnegative", "increasing", "decreasing"])
@given(seed=seeds)
@settings(max_examples=10)
def test_the_l1_bound_of_a_cut_is_the_minimum_of_a_linear_program(constraint, seed):
    """Where the cut is too steep to have a minimum, the program is for the steepest part of it that has."""
    rng = np.random.default_rng(seed)
    regularizer, cut = random_regularizer(rng, "l1", constraint), rng.normal(size=8) * rng.choice([0.1, 2])
    rows, centre, strength = regularizer.inequalities.toarray(), regularizer.centre, regularizer.strength

    def minimum(share):
        slope = share * cut[:-1]
        found = linprog(
            np.append(strength + slope, strength - slope), np.hstack([-rows, rows]), rows @ centre
        )
        return found.fun + slope @ centre + share * cut[-1] if found.success else None

    share = regularizer._bounded_share(cut[:-1])
    assert share == 1 or minimum(1.01 * share) is None
    assert regularizer.lowest(cut)[1] == pytest.approx(minimum(share), abs=1e-7)


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize("constraint", ["none", "nonnegative", "increasing", "decreasing"])
@given(seed=seeds)
@settings(max_examples=3)
def test_prox_is_as_good_as_a_general_solver(norm, constraint, seed):
    rng = np.random.default_rng(seed)
    regularizer = random_regularizer(rng, norm, constraint)
    v, steps, rows = rng.normal(size=7), rng.uniform(0.1, 3, 7), regularizer.inequalities.toarray()

    def cost(w):
        return regularizer.value(w) + np.sum((w - v) ** 2 / (2 * steps))

    w = regularizer.prox(v, steps)
    table = w[1:].reshape(2, 3)
    assert constraint == "none" or table.min() >= 0
    assert np.all(np.diff(table) * {"increasing": 1, "decreasing": -1}.get(constraint, 0) >= 0)
    other = minimize(
        cost, np.zeros(7), constraints=[{"type": "ineq", "fun": lambda w: rows @ w}] if len(rows) else []
    )
    assert cost(w) <= other.fun + 1e-5


@pytest.mark.parametrize(
    ("graph", "truth", "message"),
    [
        (Graph(np.zeros((2, 2)), [potts([[0, 2]], [0])]), [0, 0], "node outside"),
        (Graph(np.zeros((2, 2)), [potts([[1, 1]], [0])]), [0, 0], "same node twice"),
        (Graph(np.zeros((2, 2)), [potts([[0, 1]], [99])]), [0, 0], "weight outside"),
        (
            Graph(np.zeros((2, 3)), [Table([[0, 1]], range(4), shape=(2, 2))]),
            [0, 0],
            "labels that its nodes allow",
        ),
        (Graph(np.zeros((2, 2)), unaries=[NodeFeatures([[np.nan], [0]])]), [0, 0], "NaN"),
        (Graph(np.array([[0, np.inf], [0, 0]])), [1, 0], "forbid"),
        (Graph(np.zeros((2, 2))), [0, 2], "with 2 labels"),
        (Graph(np.zeros((2, 2))), [-1, -1], "nothing to learn"),
    ],
)
def test_bad_examples_are_refused_before_any_kernel_runs(graph, truth, message):
    with pytest.raises(InputError, match=message):
        mrflearn.train([Example(graph, np.array(truth))], BLOCKS)
