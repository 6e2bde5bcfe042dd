"""Class weights and importance: a node's whole term counts for more, and not just its margin."""

import numpy as np
import pytest
from support.random_graphs import N_WEIGHTS
from support.references import random_examples

import mrflearn
from mrflearn import Block, Example, Graph, GraphCRF, LabelFeatures, NodeFeatures


def overlapping(seed, nodes=600):
    """A tenth of the nodes lie one standard deviation from the rest."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(nodes) % 10 // 9
    return np.column_stack([truth + rng.normal(size=nodes), np.ones(nodes)]), truth


@pytest.mark.parametrize(
    "options", [{}, {"pairwise": "symmetric"}, {"pairwise": "full"}, {"method": "likelihood"}], ids=str
)
@pytest.mark.filterwarnings("ignore:.*no better than doing nothing")
def test_recall_rises_with_the_weight_and_balanced_weights_balance_it(options):
    (x, y), (test, truth) = overlapping(0), overlapping(1, 6000)
    edges = np.column_stack([np.arange(5999), np.arange(1, 6000)])[: 0 if "method" in options else None]

    def recalls(weights):
        model = GraphCRF(class_weights=weights, **options).fit([(x, edges[:599])], [y])
        [labels] = model.predict([(test, edges)])
        return np.array([np.mean(labels[truth == label] == label) for label in (0, 1)])

    low, balanced, high = map(recalls, ([1, 4], "balanced", [1, 100]))
    assert low[1] < balanced[1] < high[1]
    assert balanced.mean() >= 0.66


@pytest.mark.parametrize("method", ["qp", "likelihood"])
def test_a_weight_of_three_is_three_copies(method):
    x, y = overlapping(0, 60)
    copies = np.arange(60).repeat(1 + 2 * y)

    def objective(nodes, **options):
        example = Example(Graph(x[nodes] / 2, [], [NodeFeatures(x[nodes])]), y[nodes])
        return mrflearn.train([example], [Block("w", (4,))], mu=1, method=method, **options).objective

    assert objective(np.arange(60), class_weights=[1, 3]) == pytest.approx(objective(copies), rel=2e-3)


@pytest.mark.parametrize("kind", ["table", "distance", "pn-potts"])
def test_equal_weights_only_divide_mu(kind):
    examples, blocks = random_examples(0, kind, labels=3), [Block("w", (N_WEIGHTS,))]
    plain = mrflearn.train(examples, blocks, mu=1, method="qp")
    weighted = mrflearn.train(examples, blocks, mu=4, method="qp", class_weights=[4, 4, 4])
    assert weighted.objective == pytest.approx(4 * plain.objective, rel=1e-5)


@pytest.mark.filterwarnings("ignore:training reached")
def test_every_learner_sees_the_same_weighted_tables_with_latent_nodes_too():
    examples, blocks = random_examples(0, "table", 1, labels=3), [Block("w", (N_WEIGHTS,))]
    options = {"mu": 3, "class_weights": [1, 0, 5]}
    exact, steps = (
        mrflearn.train(examples, blocks, method=m, epochs=40, **options) for m in ("qp", "cutting-planes")
    )
    assert steps.objective == pytest.approx(exact.objective, rel=0.01)
    examples[0].truth[0] = -1
    assert mrflearn.train(examples, blocks, unknown="latent", **options).history[-1].gap <= 0.01


def test_weights_go_by_class_where_labels_are_candidates():
    rng = np.random.default_rng(0)
    graph = Graph(np.zeros((30, 2)), [], [LabelFeatures(rng.normal(size=(30, 2, 2)))])
    truth, classes, weights = rng.integers(2, size=30), rng.integers(3, size=30), [1.0, 2.0, 5.0, 7.0]
    blocks = [Block("w", (2,))]
    named = mrflearn.train([Example(graph, truth, classes=classes)], blocks, class_weights=weights)
    direct = mrflearn.train([Example(graph, truth, importance=np.take(weights, classes))], blocks)
    np.testing.assert_array_equal(named.w, direct.w)
