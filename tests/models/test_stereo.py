import shutil

import numpy as np
import pytest
from support import model_data as data

from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.stereo.matching import COSTS, absolute_differences, matching_features
from mrflearn.tasks.stereo.model import Stereo
from mrflearn.tasks.stereo.occlusion import consistent_pixels, fill_from_background, visible_pixels
from mrflearn.tasks.stereo.options import StereoOptions
from mrflearn.tasks.stereo.pair import Pair

RICH = {"matching": list(COSTS), "small_jumps": True, "gradient_bins": 3, "occlusions": True}


def test_the_energy_is_the_papers():
    left, right = np.array([[10, 250, 30]], np.float32), np.array([[200, 0, 35]], np.float32)
    graph = Stereo(StereoOptions()).graph(Pair(left[..., None], right[..., None], 5))
    assert graph.costs.dtype == np.uint8
    assert graph.energy(np.array([4, 1, 1]), 1000.0 * np.arange(256)) == 190 + 50 + 30 + 240_000


@pytest.mark.parametrize("name", COSTS)
def test_every_cost_is_least_at_the_true_shift(name):
    wide = np.random.default_rng(0).uniform(0, 60, (9, 43, 3))
    features = matching_features(wide[:, :40], wide[:, 3:], range(6), [name])
    assert (features.mean(axis=0).argmin(axis=1) == 3).all()
    assert not features.reshape(9, 40, -1, 6)[:, 10:30, :, 3].any()


def test_images_narrower_than_the_range_and_grey_against_colour():
    left, right = np.full((1, 2, 3), 9.0), np.full((1, 2, 1), 9.0)
    assert not absolute_differences(left, right, range(5)).any()
    assert not matching_features(left, right, range(5), list(COSTS)).any()


def test_occlusion_is_found_and_filled_from_the_background():
    truth, from_right = np.array([[1, 1, 1, 1, 1, 3, 3, 1]]), np.array([[1, 1, 3, 3, 1, 1, 1, 1]])
    seen = np.array([[0, 1, 1, 0, 0, 1, 1, 1]], bool)
    assert np.array_equal(visible_pixels(truth.astype(float)), seen)
    fattened = np.array([[2, 1, 1, 3, 3, 3, 3, 1]])
    assert np.array_equal(consistent_pixels(fattened, from_right), seen)
    assert np.array_equal(fill_from_background(fattened, seen), truth)
    assert np.array_equal(fill_from_background(fattened, np.zeros_like(seen)), fattened)


def test_scores_count_known_pixels_and_errors_beyond_one():
    truth, image = np.array([[2.5, 2, 2, np.nan, 2]]), np.zeros((1, 5, 1))
    sample = Pair(image, image, 9, truth, np.array([[0, 1, 1, 1, 1]], bool))
    scores = data.Kind("stereo").presenter().score(sample, Prediction(np.array([[1, 3, 2, 8, np.nan]])))
    assert [scores["bad_all"], scores["bad_nonocc"]] == pytest.approx([50, 100 / 3])


def test_the_rich_model_gets_occluded_pixels_right_too(tmp_path):
    pairs, scores = [data.write_pair(tmp_path / str(seed), seed) for seed in range(3)], []
    for options in ({}, RICH):
        kind = data.Kind("stereo", labels=9, **options)
        samples = data.load(kind, pairs, tmp_path)
        scores.append(data.mean_scores(kind, samples[2:], data.learn(kind, samples[:2]).w))
    assert scores[0]["bad_nonocc"] < 3
    assert scores[1]["bad_all"] < min(1, scores[0]["bad_all"])


def test_a_pairs_own_range_wins(tmp_path):
    pair = data.write_pair(tmp_path / "a")
    samples = data.load(data.Kind("stereo", labels=9), [pair, pair | {"name": "b", "labels": 12}], tmp_path)
    assert [len(Stereo(StereoOptions(labels=9)).disparities(sample)) for sample in samples] == [9, 12]


def test_a_range_that_is_not_given_comes_from_the_training_truth_alone(tmp_path):
    kind = data.Kind("stereo")
    training, new = [data.write_pair(tmp_path / "a")], [data.write_pair(tmp_path / "b", near=4)]
    model = kind.fit(data.load(kind, training, tmp_path))
    assert {model.disparities(*data.load(kind, new, tmp_path, truth)) for truth in (False, True)} == {
        range(12)
    }


def test_truth_beyond_the_range_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"truth\.pfm.*2 to 7.*0 to 6"):
        Stereo(StereoOptions(labels=7)).check(
            *data.load(data.Kind("stereo", labels=7), [data.write_pair(tmp_path)], tmp_path)
        )


def test_unknown_truth_leaves_training(tmp_path):
    pair = data.write_pair(tmp_path) | {"truth": "kitti.png", "scale": 256}
    write_png(tmp_path / "kitti.png", np.tile([0, 700], (24, 24)))
    kind = data.Kind("stereo", labels=9)
    [example] = Stereo(kind.options).examples(*data.load(kind, [pair], tmp_path))
    assert example.truth[:2].tolist() == [-1, 3]


def test_images_of_different_sizes_are_named(tmp_path):
    pair = data.write_pair(tmp_path)
    write_png(tmp_path / "right.png", np.zeros((3, 4)))
    with pytest.raises(InputError, match=r"left\.png is 24×48.*right\.png is 3×4"):
        data.load(data.Kind("stereo", labels=9), [pair], tmp_path)


def test_paths_come_in_pairs(tmp_path):
    data.write_pair(tmp_path)
    kind, paths = data.Kind("stereo"), [tmp_path / "left.png", tmp_path / "right.png"]
    assert list(kind.dataset.from_paths(paths)[0].files.values()) == paths
    with pytest.raises(InputError, match="left then right"):
        kind.dataset.from_paths(paths[:1])


def test_the_demo_trains_and_tests_on_separate_rows(tmp_path):
    kind = data.Kind("stereo")
    sources = kind.dataset.synthetic[1](kind.dataset.synthetic[0](shrink=10), tmp_path)
    [train], [test] = (data.load(kind, sources[part], tmp_path) for part in ("train", "test"))
    assert train.left.shape == test.left.shape == (25, 74, 3)
    assert not np.array_equal(train.left, test.left)


def test_every_middlebury_scene_fits_its_layouts_range(shared_data):
    kind = data.Kind("stereo")
    folders = [str(path) for path in sorted(shared_data.glob("midd*/*/"))]
    labels = {entry.name: kind.dataset.load(entry).labels for entry in data.find(kind, folders, shared_data)}
    assert labels.items() >= {"tsukuba": 16, "poster": 24, "teddy": 60, "Art": 80, "Motorcycle": 70}.items()


def test_a_scene_is_predicted_without_reading_its_truth(shared_data, tmp_path):
    for name in ("im2.ppm", "im6.ppm"):
        shutil.copy(shared_data / "middlebury2001/venus" / name, tmp_path)
    (tmp_path / "disp2.pgm").write_text("not an image")
    [sample] = data.load(data.Kind("stereo"), ["."], tmp_path, truth=False)
    assert sample.labels == 24


def test_occlusion_from_the_truth_agrees_with_the_official_mask(shared_data):
    [teddy] = data.load(data.Kind("stereo"), ["middlebury2003/teddy"], shared_data)
    assert np.mean(visible_pixels(teddy.truth) == teddy.visible) > 0.99
