import numpy as np
import pytest
from support import model_data as data

import mrflearn
from mrflearn.io.images import write_png
from mrflearn.potentials.knots import spaced_knots
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.denoise import NoisyImage, planes
from mrflearn.tasks.denoise.synthetic import DenoiseData, make_data


def test_the_energy_is_the_papers():
    graph = data.Kind("denoise").fit([]).graph(NoisyImage(np.array([[0, 255], [9, 3]], np.uint8)))
    labels, w = np.array([250, 2, 9, 0]), np.arange(256.0) ** 2
    assert graph.costs.dtype == np.uint8
    assert graph.energy(labels, w) == 250 + 253 + 0 + 3 + 248**2 + 9**2 + 241**2 + 2**2


def test_learning_removes_most_of_the_noise(tmp_path):
    make_data(DenoiseData(train=3, test=2, size=32, labels=16, sigma=1.5), tmp_path)
    kind = data.Kind("denoise", labels=16)
    w, test = data.learn(kind, data.load(kind, "train", tmp_path)).w, data.load(kind, "test", tmp_path)
    noise = np.mean([kind.presenter().score(sample, Prediction(sample.noisy))["mae"] for sample in test])
    assert data.mean_scores(kind, test, w)["mae"] < 0.5 * noise


def test_scores():
    kind, sample = data.Kind("denoise"), NoisyImage(*np.full((2, 1, 2), 51, np.uint8))
    wrong = kind.presenter().score(sample, Prediction(np.array([[0, 102]], np.uint8)))
    assert wrong == pytest.approx({"mae": 51, "psnr": 20 * np.log10(5)})
    assert kind.presenter().score(sample, Prediction(sample.clean)) == {"mae": 0, "psnr": 100}


def test_data_follow_the_seed_and_the_noise_level(tmp_path):
    kind, images = data.Kind("denoise"), {}
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        make_data(DenoiseData(train=1, test=1, sigma=5, seed=seed), tmp_path / name)
        images[name] = [data.load(kind, part, tmp_path / name)[0] for part in ("train", "test")]
    train, test = images["a"]
    assert np.array_equal(train.noisy, images["b"][0].noisy)
    assert not np.array_equal(train.clean, images["c"][0].clean)
    assert not np.array_equal(train.clean, test.clean)
    assert np.std(train.noisy - train.clean.astype(float)) == pytest.approx(5, rel=0.1)


def test_noise_is_added_to_the_users_images(tmp_path):
    for level in (10, 20, 30):
        write_png(tmp_path / "mine" / f"{level}.png", np.full((5, 7, 3), level))
    make_data(DenoiseData(train=2, test=1, source=str(tmp_path / "mine")), tmp_path)
    samples = [s for part in ("train", "test") for s in data.load(data.Kind("denoise"), part, tmp_path)]
    assert sorted(sample.clean[4, 6] for sample in samples) == [10, 20, 30]
    with pytest.raises(InputError, match="holds 3 images"):
        make_data(DenoiseData(source=str(tmp_path / "mine")), tmp_path / "other")


def test_a_smaller_data_set_is_not_mixed_into_a_larger_one(tmp_path):
    make_data(DenoiseData(train=2, test=0, size=4), tmp_path)
    with pytest.raises(InputError, match="another data set"):
        make_data(DenoiseData(train=1, test=0, size=4), tmp_path)


def test_grey_levels_beyond_the_labels_are_refused(tmp_path):
    write_png(tmp_path / "noisy" / "a.png", np.full((2, 2), 255))
    with pytest.raises(InputError, match=r"a\.png.*at least 256"):
        data.load(data.Kind("denoise", labels=6), ".", tmp_path, truth=False)


def test_paths_with_one_name_are_refused(tmp_path):
    paths = [tmp_path / folder / "a.png" for folder in "xy"]
    for path in paths:
        write_png(path, np.zeros((2, 2)))
    with pytest.raises(InputError, match="both the sample 'a'"):
        data.Kind("denoise").dataset.from_paths(paths)


@pytest.mark.parametrize(("count", "last"), [(2, 255), (16, 255), (12, 31), (9, 8), (40, 8)])
def test_knots_span_the_differences(count, last):
    knots = spaced_knots(count, last)
    assert (knots[0], knots[-1], len(knots)) == (0, last, min(count, last + 1)) and np.diff(knots).min() > 0


def test_v_and_the_data_term_are_linear_between_their_knots():
    model = data.Kind("denoise", knots=5, data_term="learned").fit([])
    w, labels = np.random.default_rng(0).random(17), np.array([250, 2, 30])
    graph = model.graph(NoisyImage(np.array([[0, 255, 9]], np.uint8)))
    prior = np.interp([248, 28], model.knots["V"], w[:5]).sum()
    term = np.interp([250, 253, 21], model.knots["data"], w[5:]).sum()
    assert graph.energy(labels, w) == pytest.approx(prior + term)
    assert graph.unary(w)[range(3), labels].sum() == pytest.approx(term)


def photographs(seed, count, channels):
    """Blobs of flat colours, with noise of σ = 20."""
    rng = np.random.default_rng(seed)
    clean = np.stack(
        [rng.uniform(40, 215, (4, channels))[data.blobs(rng, (32, 40), 4)] for _ in range(count)]
    )
    return [np.rint(a).clip(0, 255).astype(np.uint8) for a in (clean + rng.normal(0, 20, clean.shape), clean)]


PHOTOS = {"levels": 24, "knots": 6, "data_term": "learned", "guide_bins": 3, "constraint": "increasing"}


@pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")
@pytest.mark.parametrize(("channels", "more"), [(1, {"neighbours": 8}), (3, {}), (3, {"colour": "opponent"})])
def test_the_model_for_photographs_halves_the_noise_and_keeps_colour(channels, more):
    model = mrflearn.Denoiser(**PHOTOS, **more, smoothing="auto", epochs=80).fit(*photographs(0, 3, channels))
    noisy, clean = photographs(1, 2, channels)
    assert np.std(model.predict(noisy) - clean.astype(float)) < 10


@pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")
def test_tiles_leave_no_seams(monkeypatch):
    model, noisy = mrflearn.Denoiser(**PHOTOS, epochs=60).fit(*photographs(0, 2, 1)), photographs(1, 1, 1)[0]
    whole = model.predict(noisy).astype(int)
    monkeypatch.setattr(planes, "TILE", 16)
    assert np.abs(model.predict(noisy) - whole).mean() < 0.3
