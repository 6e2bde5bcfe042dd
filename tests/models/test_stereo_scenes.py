"""The energy for real scenes, the range of disparities, and the benchmarks' figures."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter, map_coordinates
from support import model_data as data

from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.kernels.descriptors import WORDS
from mrflearn.runtime.errors import InputError, ResultWarning
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.stereo.model import Stereo
from mrflearn.tasks.stereo.options import StereoOptions
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.real_scenes import _with_outlines_of

QUICK = InferOptions(iterations=3)


def scene(seed, shape=(40, 72), shift=0.0, noise=3):
    """A slanted wall with a darker box in front of it, all of it `shift` nearer."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(shape)
    wall, box = (100 * gaussian_filter(rng.normal(size=(shape[0], 200)), 1) + level for level in (170, 70))
    far, near = 3.3 + y / 12 + shift, 13.6 + shift

    def inside(x):
        return (abs(y - 20) < 10) & (abs(x - 45) < 11)

    def image(far, near):
        layers = (map_coordinates(layer, [y, 50 + x + d]) for layer, d in ((box, near), (wall, far)))
        grey = np.where(inside(x + near), *layers) + rng.normal(0, noise, shape)
        return grey.clip(0, 255).astype(np.float32)[..., None]

    return Pair(image(0, 0), image(far, near), truth=np.where(inside(x), near, far).astype(np.float32))


@pytest.fixture(scope="module")
def learned():
    kind, pairs = data.Kind("stereo", energy="real-scenes"), [scene(0), scene(1)]
    sparse = np.random.default_rng(0).random(pairs[0].shape) < 0.2
    pairs = [replace(pair, truth=np.where(sparse, pair.truth, np.nan)) for pair in pairs]
    return kind, data.learn(kind, pairs).w


def test_sparse_truth_teaches_disparities_to_a_fraction_of_a_pixel(learned):
    (kind, w), pair = learned, scene(2)
    prediction, presenter = kind.model.predict(pair, w, QUICK), kind.presenter(w)
    scores, baseline = (presenter.score(pair, p) for p in (prediction, presenter.baseline(pair)))
    assert scores["bad2_all"] < 4 < baseline["bad2_nonocc"]
    assert np.median(abs(prediction.values - pair.truth)) < 0.15  # Whole numbers would give 0.25.
    valid, seen = prediction.extras["valid"], pair.unoccluded()
    assert valid[seen].mean() > 0.9 > 0.3 > valid[~seen].mean()


def test_the_quick_path_minimises_the_energy_that_is_learned(learned):
    (kind, w), pair = learned, replace(scene(3), labels=16)  # One band holds them all.
    general = predict(kind.model.graph(pair), w)
    quick, other = (
        kind.model.predict(pair, w, options).figures["energy"]
        for options in (InferOptions(iterations=8), InferOptions(method="belief-propagation"))
    )
    assert quick == pytest.approx(general.energy, rel=0.005)
    assert other == pytest.approx(general.energy, rel=0.05)


def test_a_negative_range_matches_the_same_surfaces(learned):
    (kind, w), pair = learned, replace(scene(4, shift=-9), min_disparity=-12, labels=21)
    kind.model.validate(pair)
    assert kind.presenter(w).score(pair, kind.model.predict(pair, w, QUICK))["bad_nonocc"] < 4


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (3, 5)])
@pytest.mark.parametrize("factor", [0, 1])
def test_tiny_images_and_weights_of_zero(learned, shape, factor):
    (kind, w), image = learned, np.full((*shape, 3), 255, np.float32)
    pair = Pair(image, image[..., :1], truth=np.ones(shape))
    kind.model.validate(pair)
    prediction = kind.model.predict(pair, factor * w, QUICK)
    assert prediction.values.shape == shape
    assert np.isfinite(prediction.values).all()
    assert kind.presenter(w).pictures(pair, prediction).keys() == {"input", "prediction", "error", "truth"}


def test_more_labels_than_16_bits_count_are_refused(learned):
    kind, w = learned
    with pytest.raises(InputError, match="40,000 disparities"):
        kind.model.predict(replace(scene(0), labels=40_000), w, QUICK)


def test_a_window_has_the_costs_of_the_whole_pair(learned):
    (kind, w), pair, window = learned, replace(scene(5), labels=16), np.s_[8:30, 25:60]
    [whole], [part] = kind.model.examples(pair), kind.model.examples(pair, [window])
    inside = np.arange(40 * 72).reshape(40, 72)[window].ravel()
    assert np.array_equal(part.truth, whole.truth[inside])
    assert np.array_equal(part.graph.unary(w), whole.graph.unary(w)[inside])


def test_an_error_that_all_pairs_share_is_corrected_and_no_other(learned):
    kind, w = learned
    bend = np.linspace(-1, 1, 72, dtype=np.float32) ** 2

    def fitted(signs):
        pairs = [replace(pair := scene(i), truth=pair.truth + sign * bend) for i, sign in enumerate(signs)]
        return kind.model.calibrate(pairs, w, QUICK)

    def correction(model, pair):
        plain = Stereo(model.options, {key: model.fitted[key] for key in ("labels", "smoothing")})
        return model.predict(pair, w, QUICK).values - plain.predict(pair, w, QUICK).values

    model = fitted([1, 1, 1])
    assert abs(correction(model, scene(6)) - bend)[:, 8:].mean() < 0.1
    assert not correction(model, scene(6, (40, 90))).any()
    assert not correction(
        Stereo(StereoOptions(energy="real-scenes", rig_offset=False), model.fitted), scene(6)
    ).any()
    assert not correction(fitted([1, -1, 1, -1]), scene(6)).any()


def test_weights_that_smooth_too_little_are_calibrated(learned):
    kind, w = learned
    weak, noisy = np.r_[w[:-WORDS] / 8, w[-WORDS:]], [scene(seed, noise=25) for seed in (7, 8)]
    models = kind.model, kind.model.calibrate(noisy[:1], weak, QUICK)
    before, after = (kind.presenter(w).score(noisy[1], m.predict(noisy[1], weak, QUICK)) for m in models)
    assert after["bad2_nonocc"] < 0.8 * before["bad2_nonocc"]


def test_an_outline_moves_to_the_images():
    labels, image = np.where(np.arange(20) < 9, 3.25, 9.5), np.where(np.arange(20) < 10, 50, 200)
    moved = _with_outlines_of(np.tile(image, (8, 1))[..., None], np.tile(labels, (8, 1)).astype(np.float32))
    assert (moved == np.where(np.arange(20) < 10, 3.25, 9.5)).all()


def test_a_little_truth_beyond_the_range_is_a_warning_and_much_is_an_error():
    model, pair = Stereo(StereoOptions(energy="real-scenes", labels=16)), scene(0)
    pair.truth[0] = 40
    with pytest.warns(ResultWarning, match="72 pixels.*model.labels"):
        model.validate(pair)
    with pytest.raises(InputError, match="0 to 15"):
        model.validate(replace(pair, truth=pair.truth + 10))


def test_new_pairs_search_what_the_training_pairs_did():
    pairs = [replace(scene(0), labels=20, min_disparity=-4), replace(scene(1), labels=30)]
    model = Stereo.prepare(StereoOptions(), pairs)
    assert [model.disparities(pair) for pair in (*pairs, scene(2))] == [
        range(-4, 16),
        range(30),
        range(-4, 30),
    ]


def test_the_benchmarks_figures():
    image, presenter = np.zeros((1, 6, 1)), data.Kind("stereo").presenter()
    truth, errors = np.array([[100, 10, 10, 10, 10, np.nan]]), np.array([[4.5, -3.5, 1.5, 0.75, 0.25, 9]])
    pair = Pair(image, image, truth=truth, visible=np.array([[0, 1, 1, 1, 1, 1]], bool))
    tally = presenter.tally(pair, Prediction(truth + errors))
    expected = {"d1": 20, "bad0.5_all": 80, "bad_all": 60, "bad2_all": 40, "bad4_all": 20, "error_all": 2.1}
    assert presenter.total([tally]).items() >= (expected | {"d1_nonocc": 25, "error_nonocc": 1.5}).items()
    small = Pair(image[:, :1], image[:, :1], truth=np.ones((1, 1)))
    assert presenter.total([tally, presenter.tally(small, Prediction(np.full((1, 1), 9)))])["d1"] == 100 / 3


def test_the_weights_are_plotted(learned):
    kind, w = learned
    kind.presenter(w).plot_weights(kind.model, w, figure := Figure())
    assert [len(figure.axes[0].lines), len(figure.axes[1].patches)] == [6, 9]
