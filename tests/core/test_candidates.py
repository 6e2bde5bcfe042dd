"""Nodes that each choose among a few classes, against the same energy with a feature for every class."""

import numpy as np
import pytest

from mrflearn import Graph, InputError, LabelFeatures, potts, predict
from mrflearn.graph import batches, join
from mrflearn.potentials.unary import CandidateFeatures

NODES, FEATURES, KEPT, CLASSES, OFFSET = 9, 2, 3, 7, 4


def _graphs(rng):
    candidates = np.argsort(rng.random((NODES, CLASSES)))[:, :KEPT]
    features, costs = rng.integers(3, size=(NODES, FEATURES, KEPT)), rng.normal(size=(NODES, KEPT))
    spread = np.einsum("nkc,nfk->ncfk", np.eye(CLASSES)[candidates], features).reshape(NODES, -1, KEPT)
    own = CandidateFeatures(features, OFFSET, candidates=candidates, classes=CLASSES)
    return Graph(costs, unaries=[own]), Graph(costs, unaries=[LabelFeatures(spread, OFFSET)])


def test_they_equal_a_feature_for_every_class_also_when_joined_and_cut():
    rng = np.random.default_rng(0)
    keep, w = rng.random(2 * NODES) < 0.7, rng.normal(size=OFFSET + CLASSES * FEATURES + 1)
    few, every = (join(parts).subgraph(keep) for parts in zip(_graphs(rng), _graphs(rng), strict=True))
    labels = rng.integers(KEPT, size=few.n_nodes)
    np.testing.assert_allclose(few.unary(w, 2, 8), every.unary(w, 2, 8), atol=1e-5)
    np.testing.assert_allclose(few.joint_features(labels, len(w)), every.joint_features(labels, len(w)))
    np.testing.assert_allclose(few.unaries[0].moments(KEPT), every.unaries[0].moments(KEPT))
    index, features = few.unaries[0].table(KEPT)
    np.testing.assert_allclose(
        few.costs + (w[index] * features).sum(axis=1), few.unary(w)[:, :KEPT], atol=1e-5
    )


@pytest.mark.parametrize(
    ("candidates", "message"), [([[0, 3]], "outside 0 to 2"), ([[-1, 0]], "outside 0 to 2"), ([[0]], "shape")]
)
def test_candidates_that_do_not_fit_are_refused(candidates, message):
    unary = CandidateFeatures(np.ones((1, 1, 2)), candidates=candidates, classes=3)
    with pytest.raises(InputError, match=message):
        Graph(np.zeros((1, 2)), unaries=[unary]).energy([0], np.ones(3))


def test_potentials_are_refused_since_they_would_compare_positions_and_not_classes():
    unary = CandidateFeatures(np.ones((2, 1, 2)), candidates=[[0, 1], [1, 0]], classes=2)
    with pytest.raises(InputError, match=r"unaries\[0\] gives each node its own candidates"):
        predict(Graph(np.zeros((2, 2)), [potts([[0, 1]], [2])], [unary]), np.ones(3))


def test_graphs_are_joined_only_if_their_unaries_mean_the_same():
    unaries = [CandidateFeatures(np.ones((1, 1, 2)), candidates=[[0, 1]], classes=n) for n in (2, 2, 3)]
    graphs = [Graph(np.zeros((1, 2)), unaries=own) for own in (*zip(unaries), [], unaries)]
    assert [len(run) for run in batches(graphs)] == [2, 1, 1, 1]
