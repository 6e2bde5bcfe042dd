import numpy as np
import pytest
from scipy.special import softmax
from support import model_data as data

from mrflearn.io.images import read_mask, write_png
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction


def with_masks(folder, masks, **options):
    for i, mask in enumerate(masks):
        write_png(folder / "masks" / f"{i}.png", np.array([mask]))
        write_png(folder / "images" / f"{i}.png", 40.0 * np.array([mask]))
    kind = data.Kind("segment", **options)
    return kind, data.load(kind, ".", folder)


def fitted(folder, **settings):
    data.write_segments(folder, **settings)
    kind = data.Kind("segment")
    kind.fit(samples := data.load(kind, ".", folder))
    return kind, samples


@pytest.mark.parametrize(
    ("scores", "options"), [(None, {}), (np.asarray, {}), (np.asarray, {"superpixels": [3], "labels": 3})]
)
def test_cliques_improve_on_the_unaries(tmp_path, scores, options):
    data.write_segments(tmp_path / "train", 0, 6, scores=scores)
    data.write_segments(tmp_path / "test", 1, scores=scores)
    kind = data.Kind("segment", **options)
    w = data.learn(kind, data.load(kind, "train", tmp_path)).w
    result = data.mean_scores(kind, data.load(kind, "test", tmp_path), w)
    assert result["accuracy"] > max(0.85, 1 - 0.6 * (1 - result["unary_accuracy"]))


@pytest.mark.parametrize(
    "form", [lambda s: softmax(s, axis=2), lambda s: 100 * softmax(s, axis=2), lambda s: 50 * s + 1000]
)
def test_probabilities_and_logits_of_any_scale_give_the_same_costs(tmp_path, form):
    plain, other = fitted(tmp_path / "a", scores=np.asarray), fitted(tmp_path / "b", scores=form)
    costs = [kind.model.graph(samples[0]).unaries[0].features for kind, samples in (plain, other)]
    assert np.allclose(*costs, atol=5e-3)


def test_scores_unlike_those_of_training_are_refused(tmp_path):
    logits, [first, *_] = fitted(tmp_path / "a", scores=np.asarray)
    probabilities, [second, *_] = fitted(tmp_path / "b", scores=lambda s: softmax(s, axis=2))
    with pytest.raises(InputError, match="holds probabilities"):
        logits.model.graph(second)
    with pytest.raises(InputError, match="holds logits"):
        probabilities.model.graph(first)
    with pytest.raises(InputError, match="has no scores"):
        logits.model.graph(fitted(tmp_path / "c")[1][0])
    with pytest.raises(InputError, match="scores for 2 classes"):
        logits.model.graph(fitted(tmp_path / "d", labels=2, scores=np.asarray)[1][0])


@pytest.mark.parametrize(
    ("masks", "options", "classes"),
    [
        ([[0, 255], [0, 0]], {}, [0, 1]),
        ([[0, 255], [0, 1]], {}, [0, -1]),
        ([[0, 255], [0, 1]], {"labels": 2}, [0, -1]),
        ([[0, 255], [0, 0]], {"labels": 3}, [0, -1]),
        ([[255, 255], [0, 0]], {}, [1, 1]),
        ([[0, 1], [2, 1]], {"ignore": 0}, [-1, 1]),
    ],
)
def test_255_is_an_object_only_in_a_black_and_white_folder(tmp_path, masks, options, classes):
    assert with_masks(tmp_path, masks, **options)[1][0].truth.tolist() == [classes]


@pytest.mark.parametrize(("training", "classes"), [([0, 1, 255], [0, -1]), ([0, 1, 1], [0, 1])])
def test_255_stays_ignored_if_it_was_in_training(tmp_path, training, classes):
    kind, samples = with_masks(tmp_path / "train", [training])
    model = kind.fit(samples)
    with_masks(tmp_path / "test", [[0, 255]])
    assert model.truth(*data.load(kind, "test", tmp_path)).tolist() == [classes]


def test_grey_levels_are_not_taken_for_classes(tmp_path):
    with pytest.raises(InputError, match=r"0\.png.*128"):
        with_masks(tmp_path, [[0, 128, 255]])


def test_scores_leave_out_ignored_pixels(tmp_path):
    kind, [sample] = with_masks(tmp_path, [[0, 0, 0, 1, 255]])
    scores = kind.presenter().score(sample, Prediction(np.array([[0, 0, 1, 1, 2]])))
    assert scores == pytest.approx({"accuracy": 3 / 4, "iou": (2 / 3 + 1 / 2) / 2})


def test_a_class_that_no_sample_has_is_not_predicted(tmp_path):
    kind, samples = with_masks(tmp_path, [[0] * 5 + [2] * 5] * 2, labels=4)
    w = data.learn(kind, samples, class_weights="balanced").w
    assert data.mean_scores(kind, samples, w)["accuracy"] == 1


def test_confidence_is_lower_where_the_prediction_is_wrong(tmp_path):
    data.write_segments(tmp_path, scores=np.asarray)
    kind = data.Kind("segment", confidence=True)
    samples = data.load(kind, ".", tmp_path)
    prediction = data.predict(kind, samples[0], data.learn(kind, samples).w)
    kind.presenter().write(samples[0], prediction, tmp_path / "out", "a")
    confidence, right = read_mask(tmp_path / "out/confidence/a.png"), prediction.values == samples[0].truth
    assert confidence[right].mean() > confidence[~right].mean() + 20


def test_paths_bring_their_scores(tmp_path):
    data.write_segments(tmp_path, scores=np.asarray)
    for path in (tmp_path, tmp_path / "images", tmp_path / "images/0.png"):
        assert data.Kind("segment").dataset.from_paths([path])[0].files["scores"] == tmp_path / "scores/0.npy"
