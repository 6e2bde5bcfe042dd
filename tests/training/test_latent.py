"""Learning from truth with holes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support.random_graphs import N_WEIGHTS, graph_energies, random_potential

import mrflearn
from mrflearn import Block, Example, Graph, LabelFeatures, NodeFeatures, Table, grid_edges, potts
from mrflearn.learning import latent
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.team import METHODS
from mrflearn.runtime import threads

SIDE = 24
BLOCKS = [Block("scores", (1,), "nonnegative"), Block("smoothing", (1,), "nonnegative")]


def picture(rng):
    """Blobs of three classes, and noisy scores for them."""
    truth = ndimage.gaussian_filter(rng.normal(size=(3, SIDE, SIDE)), (0, 2.5, 2.5)).argmax(axis=0).ravel()
    scores = (np.arange(3) != truth[:, None]) + 0.5 * rng.normal(size=(len(truth), 3))
    edges = potts(grid_edges(SIDE, SIDE), [1])
    return Example(Graph(np.zeros_like(scores), [edges], [LabelFeatures(scores[:, None])]), truth)


def void_band(example, rng):
    truth = example.truth.reshape(SIDE, SIDE)
    inside = ndimage.minimum_filter(truth, 3) == ndimage.maximum_filter(truth, 3)
    return replace(example, truth=np.where(inside, truth, -1).ravel())


def points(example, rng):
    return replace(example, truth=np.where(rng.random(SIDE**2) < 0.1, example.truth, -1))


def pictures(holes, seed=0, count=4):
    rng = np.random.default_rng(seed)
    return [holes(picture(rng), rng) for _ in range(count)]


def whole(example, rng):
    return example


def accuracy(examples, w):
    return np.mean([mrflearn.predict(e.graph, w).labels == e.truth for e in examples])


@pytest.mark.parametrize(("holes", "seed"), [(void_band, 0), (points, 1)])
def test_holes_cost_little_accuracy(holes, seed):
    test = pictures(whole, seed + 100)
    full, holed, dropped = (
        accuracy(test, mrflearn.train(pictures(kind, seed, 8), BLOCKS, epochs=60, unknown=unknown).w)
        for kind, unknown in [(whole, None), (holes, None), (holes, "drop")]
    )
    assert holed > full - 0.02
    assert holed > dropped


def test_labels_that_differ_from_their_neighbours_are_completed_by_their_features():
    rng, edges = np.random.default_rng(0), np.column_stack([np.arange(599), np.arange(1, 600)])
    truth = np.cumsum(rng.integers(1, 3, 600)) % 5
    features = np.eye(5)[truth] + 0.3 * rng.normal(size=(600, 5))
    graph = Graph(
        np.zeros((600, 5)), [Table(edges, 25 + np.arange(25), shape=(5, 5))], [NodeFeatures(features)]
    )
    holed = Example(graph, np.where(rng.random(600) < 0.3, truth, -1))
    w = mrflearn.train([holed], [Block("w", (50,))], unknown="latent", epochs=150).w
    assert accuracy([Example(graph, truth)], w) > np.mean(features.argmax(axis=1) == truth) - 0.02


@pytest.mark.parametrize("seed", range(2))
def test_the_objective_is_never_below_the_latent_hinge_loss_and_meets_it_after_a_completion(seed):
    rng, chain = np.random.default_rng(seed), np.column_stack([np.arange(4), np.arange(1, 5)])
    graph = Graph(rng.normal(size=(5, 3)), [random_potential(rng, "table", chain, 3)])
    truth, every = np.array([2, -1, 0, -1, 1]), np.array(list(itertools.product(range(3), repeat=5)))
    losses = ((every != truth) & (truth >= 0)).sum(axis=1)

    def exact(w):
        energies = graph_energies(graph, every, w)
        return w @ w / 2 + energies[losses == 0].min() - (energies - losses).min()

    trainer = Trainer([Example(graph, truth)], [Block("w", (N_WEIGHTS,))], TrainOptions(mu=1, rounds=10))
    history = list(trainer)
    assert history[-1].best_objective >= exact(trainer.w) - 1e-4
    assert history[-1].best_objective == pytest.approx(exact(trainer.w), rel=0.01)
    assert not any(record.lower_bound > history[-1].best_objective for record in history)


@pytest.mark.parametrize(("holes", "expected"), [(void_band, True), (points, True), (whole, False)])
def test_nodes_are_latent_when_holes_hide_the_boundaries(holes, expected):
    examples = pictures(holes)
    examples[0].truth[0] = -1
    assert Trainer(examples, BLOCKS, TrainOptions()).problem.latent == expected


def test_a_completion_keeps_within_the_label_tolerance_and_what_costs_allow():
    costs = np.array([[9, 9, 5, 1, 0], [0, 1, 2, 3, np.inf], [3, 2, 1, 0, 0.0]])
    example = Example(Graph(costs, [potts([[0, 1], [1, 2]], [0])]), [1, -1, 0], label_tolerance=1).checked(1)
    assert latent.clamped_prediction(example, np.zeros(1)).tolist() == [2, 0, 1]
    assert latent.from_guess(example, np.array([2, 4, 3])).tolist() == [2, 0, 0]
    assert latent.nearest_known(replace(example, truth=np.array([1, -1, -1]))).tolist() == [1, 1, 1]


def test_nodes_with_no_path_to_a_known_one_are_left_out():
    example = Example(Graph(np.zeros((5, 2)), [potts([[0, 1], [2, 3]], [0])]), np.array([1, -1, -1, -1, -1]))
    assert latent.anchored_nodes(example).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_exactly_in_any_round_and_on_any_threads(method):
    options = TrainOptions(method=method, epochs=9, mu=1)
    blocks = [replace(block, start=start) for block, start in zip(BLOCKS, (1, 0.1), strict=True)]
    examples = [e.subgraph(np.arange(SIDE**2) < 4 * SIDE) for e in pictures(points, count=2)]
    unbroken, broken = (Trainer(examples, blocks, options) for _ in range(2))
    list(unbroken)
    with threads.using(3):
        for epochs in (0, 3, 2, 4):
            list(itertools.islice(broken, epochs))
            state, broken = broken.state(), Trainer(examples, blocks, options)
            broken.restore(state)
    assert broken.state()["round"] == 3
    np.testing.assert_array_equal(np.array(broken.history)[:, 2:], np.array(unbroken.history)[:, 2:])
    np.testing.assert_array_equal(broken.w, unbroken.w)


def test_a_checkpoint_of_another_objective_gives_only_its_weights_and_history():
    dropped, latent = (Trainer(pictures(points), BLOCKS, TrainOptions(unknown=u)) for u in ("drop", "latent"))
    list(itertools.islice(latent, 4))
    dropped.restore(latent.state())
    fifth = next(iter(dropped))
    assert fifth.epoch == 5 and fifth.best_objective == fifth.objective > latent.history[-1].best_objective
    np.testing.assert_array_equal(latent.w, dropped.w)
