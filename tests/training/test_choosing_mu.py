"""The penalty in units of the features' spread, and how its strength is chosen."""

import numpy as np
import pytest

import mrflearn
from mrflearn import Block, Denoiser, Example, Graph, GraphCRF, NodeFeatures, potts

EDGES = np.column_stack([np.arange(11), np.arange(1, 12)])


def words(seed, count=12, units=1.0, offset=0.0):
    """Chains of three classes with noisy binary pixels and a bias."""
    rng, patterns = np.random.default_rng(seed), np.random.default_rng(0).random((3, 6)) < 0.5
    truths = [rng.integers(3, size=4).repeat(3) for _ in range(count)]
    pixels = [patterns[truth] ^ (rng.random((12, 6)) < 0.25) for truth in truths]
    return [(np.column_stack([offset + units * own, np.ones(12)]), EDGES) for own in pixels], truths


@pytest.mark.filterwarnings("ignore:training reached")
@pytest.mark.parametrize("mu", [None, [30, 3]])
def test_the_units_of_the_features_change_nothing(mu):
    models = {
        units: GraphCRF(mu=mu, folds=2, epochs=15).fit(*words(0, 6, units))
        for units in (1, 256 if mu else 2**-7)
    }
    assert len(models[1].training_["validation"]) > 1
    for units, model in models.items():
        assert model.mu_ == models[1].mu_
        np.testing.assert_array_equal(model.predict(words(1, units=units)[0]), models[1].predict(words(1)[0]))


def test_features_far_from_zero_cost_no_accuracy():
    near, far = (GraphCRF(mu=[1]).fit(*words(0, offset=o)).score(*words(1, 40, offset=o)) for o in (0, 100))
    assert far > near - 0.02 > 0.7


def test_an_offset_does_not_silence_a_feature_of_the_edges():
    def graphs(seed, count, offset):
        """The feature tells where the class changes."""
        x, y = words(seed, count)
        signs = [np.column_stack([np.ones(11), offset + (np.diff(truth) != 0)]) for truth in y]
        return [(*graph, own) for graph, own in zip(x, signs, strict=True)], y

    near, far = (GraphCRF(mu=[1]).fit(*graphs(0, 8, o)).score(*graphs(1, 40, o)) for o in (0, 100))
    assert far > near - 0.02 > 0.75


def test_train_standardizes_unless_mu_is_a_number():
    def objective(units, **options):
        examples = [
            Example(Graph(np.zeros((12, 3)), [potts(edges, [21])], [NodeFeatures(x)]), y)
            for (x, edges), y in zip(*words(0, 4, units), strict=True)
        ]
        return mrflearn.train(examples, [Block("w", (22,))], method="qp", **options).objective

    assert objective(1e-3) == pytest.approx(objective(1e4), rel=1e-4)
    assert objective(1e-3, mu=5, standardize=True) == pytest.approx(
        objective(1, mu=5, standardize=True), rel=1e-4
    )
    assert objective(1e-3, mu=1) > 1.2 * objective(1, mu=1)


def test_a_loaded_model_is_fitted_again_in_the_same_units(tmp_path):
    x, y = words(0, 4, units=1e-3)
    (model := GraphCRF(mu=[3])).fit(x, y).save(tmp_path / "w.npz")
    np.testing.assert_array_equal(mrflearn.load(tmp_path / "w.npz").fit(x, y).w_, model.w_)


def test_a_search_that_nobody_asked_for_never_fails():
    x, y = words(0, 2)
    assert not GraphCRF().fit(x[:1], y[:1]).training_["validation"]
    assert GraphCRF().fit(x, [y[0], *(np.full(12, -1) for _ in y[1:])]).mu_ == 1


def test_validation_scores_the_very_model_that_is_kept():
    rng = np.random.default_rng(0)
    clean = [np.kron(rng.integers(8, size=(3, 3)), np.ones((4, 4))).astype(np.uint8) for _ in range(4)]
    noisy = [np.clip(image + rng.normal(size=image.shape), 0, 7).round().astype(np.uint8) for image in clean]
    model = Denoiser(labels=8, smoothing="auto", mu=[100, 1], epochs=30)
    model.fit(noisy[:2], clean[:2], validation=(noisy[2:], clean[2:]))
    [row] = [row for row in model.training_["validation"] if row["chosen"]]
    [metric] = row.keys() - {"mu", "epochs", "chosen"}
    assert row[metric] == pytest.approx(model.evaluate(noisy[2:], clean[2:])[metric], rel=1e-12)
