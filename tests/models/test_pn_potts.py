import numpy as np
import pytest
from support import model_data as data

from mrflearn.runtime.errors import InputError, MissingTruth
from mrflearn.tasks.pn_potts.task import PnPottsData, WindowGrid, make_data, read_grid


def test_the_energy_is_the_papers(tmp_path):
    rng = np.random.default_rng(0)
    costs, features, w = rng.random((2, 3, 2)), rng.random((1, 2, 3, 4)), rng.normal(size=(3, 4))
    labels = np.array([[1, 1, 0], [1, 1, 1]])
    unary = np.take_along_axis(costs, labels[..., None], axis=2).sum()
    energy = WindowGrid(costs, features).graph().energy(labels.ravel(), w.ravel())
    assert energy == pytest.approx(unary + w[1] @ features[0, 0, 1] + w[2] @ features[0, 1, 2], abs=1e-5)


def test_learning_recovers_the_true_weights(tmp_path):
    make_data(PnPottsData(train=6, test=3, size=24, labels=3, features=2), tmp_path)
    kind = data.Kind("pn-potts")
    w = data.learn(kind, data.load(kind, "train", tmp_path), epochs=200).w
    assert np.corrcoef(w, kind.task.statistics.true_weights.ravel())[0, 1] > 0.95
    scores = data.mean_scores(kind, data.load(kind, "test", tmp_path), w)
    assert 1 - scores["accuracy"] < (1 - scores["unary_accuracy"]) / 2


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("unary_costs", np.full((3, 3, 2), np.nan)),
        ("clique_features", np.ones((2, 1, 3, 1))),
        ("labels", np.full((3, 3), 2)),
        ("true_weights", np.ones(3)),
    ],
)
def test_a_bad_array_is_named(tmp_path, name, array):
    good = {"unary_costs": np.ones((3, 3, 2)), "clique_features": np.ones((2, 2, 3, 1)), "labels": np.eye(3)}
    np.savez(tmp_path / "a.npz", **good | {name: array})
    with pytest.raises(InputError, match=rf"a\.npz: array '{name}'"):
        read_grid(tmp_path / "a.npz", truth=True)


def test_a_grid_without_labels_can_only_be_predicted(tmp_path):
    np.savez(tmp_path / "a.npz", unary_costs=np.ones((3, 3, 2)), clique_features=np.ones((2, 2, 3, 1)))
    assert read_grid(tmp_path / "a.npz", truth=False).labels is None
    with pytest.raises(MissingTruth, match="no array 'labels'"):
        read_grid(tmp_path / "a.npz", truth=True)


def test_the_window_must_fit():
    with pytest.raises(ValueError, match="does not fit"):
        PnPottsData(size=2, window=3)


def test_files_with_other_labels_than_the_models_are_refused(tmp_path):
    make_data(PnPottsData(train=1, test=1, size=4, labels=3), tmp_path)
    assert data.load(data.Kind("pn-potts", labels=3), "train", tmp_path)
    with pytest.raises(InputError, match=r"has 3 labels, but model\.labels is 4"):
        data.load(data.Kind("pn-potts", labels=4), "train", tmp_path)
