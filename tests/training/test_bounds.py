"""A lower bound is true at any scale, whatever its source, and the best weights are never given up."""

import functools

import numpy as np
import pytest

import mrflearn
from mrflearn import Block, Example, Graph, NodeFeatures, grid_edges, potts

pytestmark = pytest.mark.filterwarnings("ignore:training reached")

SCALES = [1e-7, 1e5]
# The votes of the slaves, the tangents of the likelihood, and the two second solvers.
SOURCES = {
    "default": {},
    "default-l1": {"regularizer": "l1"},
    "votes": {"method": "subgradient", "epochs": 100},
    "tangents": {"method": "likelihood", "epochs": 100},
    "qp": {"method": "qp"},
    "qp-l1": {"method": "qp", "regularizer": "l1"},
    "ascent": {"method": "coordinate-ascent", "epochs": 20},
}


def train(shape, scale=1.0, mu=1.0, noise=1.0, **options):
    """Features times `scale`, with a μ that makes it the same problem."""
    truth = np.arange(120) // 10 % 3
    features = np.column_stack([np.eye(3)[truth] + noise * np.random.default_rng(0).normal(size=(120, 3))])
    edges = potts(grid_edges(*shape), [9], features=np.full((1, 1), scale))
    graph = Graph(np.zeros((120, 3)), [edges], [NodeFeatures(scale * features)])
    mu *= scale if options.get("regularizer") == "l1" else scale**2
    blocks = [Block("nodes", (9,)), Block("edges", (1,), "nonnegative")]
    return mrflearn.train([Example(graph, truth)], blocks, mu=mu, **options)


@functools.cache
def reached(mu, regularizer, is_likelihood):
    method = "likelihood" if is_likelihood else "qp"
    return train((1, 120), mu=mu, noise=0.1, regularizer=regularizer, method=method).objective


@functools.cache
def optimum(shape, regularizer, is_likelihood):
    method = {"method": "likelihood", "tolerance": 1e-6} if is_likelihood else {"method": "qp"}
    last = train(shape, regularizer=regularizer, **method).history[-1]
    assert last.gap < 1e-3
    return last.best_objective


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    ("source", "shape"), [*((name, (1, 120)) for name in SOURCES), ("votes", (12, 10)), ("qp", (12, 10))]
)
def test_a_bound_is_below_the_optimum_and_close_to_it(source, shape, scale):
    options = SOURCES[source]
    best = optimum(shape, options.get("regularizer", "l2"), source == "tangents")
    _, _, objectives, bests, bounds = np.array(train(shape, scale, **options).history).T
    assert not (bounds > best * (1 + 1e-5)).any()
    assert bounds[-1] >= (0.5 if source == "votes" else 0.98) * best
    assert bests[-1] <= (1.2 if source == "votes" else 1.01) * best
    np.testing.assert_array_equal(bests, np.minimum.accumulate(objectives))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("mu", [1e-10, 1e-5, 1e5])
@pytest.mark.filterwarnings("ignore:all weights are zero")
def test_no_bound_is_above_what_other_weights_reach_however_weak_the_penalty(source, mu):
    """The data is separable, so with a weak penalty the optimum is far below the rounding of energies."""
    options = SOURCES[source]
    best = reached(mu, options.get("regularizer", "l2"), source == "tangents")
    history = train((1, 120), mu=mu, noise=0.1, **{"epochs": 60} | options).history
    assert not any(record.lower_bound > best * (1 + 1e-5) for record in history)


def test_the_solver_is_not_taken_at_its_word(monkeypatch):
    """Stopped early, it has neither good weights nor feasible multipliers."""
    best = optimum((12, 10), "l2", False)
    monkeypatch.setattr("mrflearn.learning.qp._ATTEMPTS", [{"max_iter": 2}])
    history = train((12, 10), epochs=60, tolerance=0).history
    assert not any(record.lower_bound > best * (1 + 1e-5) for record in history)
    assert history[-1].best_objective == min(record.objective for record in history) < 1.05 * best


def test_a_gap_can_be_asked_for_with_l1():
    assert train((12, 10), regularizer="l1", gap=1e-4).history[-1].gap <= 1e-4
