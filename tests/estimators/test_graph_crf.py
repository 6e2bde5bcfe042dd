from functools import partial

import numpy as np
import pytest
import scipy.sparse

import mrflearn
from mrflearn import InputError

pytestmark = pytest.mark.filterwarnings("ignore:training reached")
GraphCRF = partial(mrflearn.GraphCRF, mu=1, epochs=10, threads=1)  # No search for μ.
EDGES = mrflearn.grid_edges(1, 30)


def chains(count, classes, seed=0, noise=0.7):
    rng = np.random.default_rng(seed)
    y = [np.sort(rng.integers(classes, size=30)) for _ in range(count)]
    return [(np.eye(classes)[labels] + rng.normal(0, noise, (30, classes)), EDGES) for labels in y], y


@pytest.mark.parametrize(
    "values",
    [[-1, 1], [False, True], ["cat", "dog", "eel"], [1, 2, 3], [-7, 0.5, 40], [0.0, 1.0], [-2, -1, 0]],
)
def test_labels_may_have_any_values(values, tmp_path):
    X, y = chains(3, len(values))
    named = [np.array(values)[labels] for labels in y]
    plain, model = GraphCRF().fit(X, y), GraphCRF().fit(X, named)
    model.save(tmp_path / "w.npz")
    assert np.array_equal(model.w_, plain.w_) and model.classes_.tolist() == values
    predicted = mrflearn.load(tmp_path / "w.npz").predict(X)
    assert np.array_equal(predicted, np.array(values)[plain.predict(X)])
    assert model.score(X, named) == plain.score(X, y) == np.mean(np.equal(predicted, named))


@pytest.mark.parametrize(("values", "unknown"), [([0, 1, 2], -1), ([5, 6, 7], np.nan), ("abc", None)])
def test_unknown_labels(values, unknown):
    X, y = chains(3, 3)
    holes = [np.where(np.arange(30) % 7, labels, -1) for labels in y]
    named = [[unknown if label < 0 else values[label] for label in labels] for labels in holes]
    model, plain = GraphCRF().fit(X, named), GraphCRF().fit(X, holes)
    assert np.array_equal(model.w_, plain.w_) and model.classes_.tolist() == list(values)
    assert model.score(X, named) == plain.score(X, holes)


def test_minus_one_beside_0_and_1_is_in_doubt_until_labels_says():
    X, y = chains(4, 3)
    y = [labels - 1 for labels in y]
    with pytest.raises(InputError, match="a class of their own"):
        GraphCRF().fit(X, y)
    assert GraphCRF(labels=3).fit(X, y).classes_.tolist() == [-1, 0, 1]
    assert GraphCRF(labels=2).fit(X, y).classes_.tolist() == [0, 1]


def test_minus_one_that_the_features_do_not_set_apart_is_unknown_with_a_warning():
    X, y = chains(4, 2)
    with pytest.warns(mrflearn.ResultWarning, match="-1 is taken as unknown"):
        model = GraphCRF().fit(X, [np.where(np.arange(30) % 4, labels, -1) for labels in y])
    assert model.classes_.tolist() == [0, 1]


def test_a_label_that_training_never_showed_counts_as_wrong():
    X, y = chains(4, 2)
    model = GraphCRF().fit(X, [np.array(["a", "b"])[labels] for labels in y])
    assert model.score(X[:1], [["c"] * 30]) == 0


def test_a_dict_with_the_arrays_of_a_file_and_edge_features():
    X, y = chains(4, 2)
    with_edges = [(features, edges.tolist(), np.ones((29, 1), np.float16)) for features, edges in X]
    dicts = [{"unary_features": features, "edges": edges} for features, edges in X]
    weights = [GraphCRF().fit(form, y).w_ for form in (X, with_edges, dicts)]
    np.testing.assert_allclose(weights[1:], [weights[0]] * 2, rtol=1e-3)


@pytest.mark.parametrize("sparse", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_sparse_features_give_what_dense_ones_do(sparse):
    X, y = chains(3, 3)
    dense = [(features.clip(0), edges, np.ones((29, 1))) for features, edges in X]
    thin = [(sparse(features), edges, sparse(ones)) for features, edges, ones in dense]
    first, second = GraphCRF().fit(dense, y), GraphCRF().fit(thin, y)
    assert np.array_equal(first.w_, second.w_) and np.array_equal(first.predict(dense), second.predict(thin))


def test_probabilities_are_calibrated_and_agree_with_the_prediction():
    def joined(X, y):
        edges = np.concatenate([EDGES + 30 * i for i in range(len(X))])
        return [(np.concatenate([features for features, _ in X]), edges)], [np.concatenate(y)]

    model = GraphCRF(epochs=100).fit(*joined(*chains(40, 3, noise=1.2)))
    X, y = joined(*chains(80, 3, seed=1, noise=1.2))
    probabilities, predicted = np.concatenate(model.predict_proba(X)), np.concatenate(model.predict(X))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    assert np.mean(probabilities.argmax(axis=1) == predicted) > 0.999
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.05)


X, Y = chains(1, 2)


@pytest.mark.parametrize(
    ("graphs", "labels", "message"),
    [
        ([X[0][0]], Y, r"X\[0\] must be \(features, edges\).* not ndarray of length 30"),
        ([(X[0][0], EDGES + 1)], Y, r"X\[0\].*edges\[28\] is .* numbered 0 to 29"),
        ([(X[0][0], EDGES + 0.5)], Y, r"X\[0\].*edges\[0\] is .* whole"),
        ([(X[0][0] * np.nan, EDGES)], Y, r"X\[0\].*unary_features\[0\] is .*finite"),
        (X, [Y[0][1:]], r"y\[0\].* has shape \(29,\), but needs shape \(30,\)"),
        (X, Y * 2, "y must have 1 samples, as X has, but has 2"),
        (X, [np.eye(2)[Y[0]]], r"y\[0\] must be a vector .* \(30, 2\)"),
        (X, [["a", 1] * 15], "either numbers or strings, but holds int, str"),
    ],
)
def test_an_error_names_the_sample(graphs, labels, message):
    with pytest.raises(InputError, match=message):
        GraphCRF().fit(graphs, labels)
