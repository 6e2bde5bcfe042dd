"""The forms in which samples may come, and what is said of those that are none."""

import numpy as np
import pytest
from support.estimator_cases import bands, data, estimator, fitted, same

import mrflearn

pytestmark = pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")
IMAGE = np.zeros((8, 9), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mrflearn.Denoiser(knot=3), "no argument 'knot'. Did you mean 'knots'"),
        (lambda: mrflearn.Denoiser(mu=-1).fit([IMAGE], [IMAGE]), "mu: should be greater .* got -1"),
        (lambda: mrflearn.Denoiser(infer_method="x").fit([IMAGE], [IMAGE]), "infer_method: 'x' is not"),
        (lambda: mrflearn.Denoiser(threads=0).fit([IMAGE], [IMAGE]), "threads must be an integer"),
        (lambda: mrflearn.Denoiser().fit(IMAGE, IMAGE), r"noisy must be a list.*one image, \(8, 9\)"),
        (lambda: mrflearn.Denoiser().fit([], []), "noisy must hold at least one sample"),
        (lambda: mrflearn.Denoiser().fit("folder", "folder"), "noisy must be a list .* not str"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], None), "clean must be a list .* not None"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE], validation=[IMAGE]), "validation must be a tuple"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE], validation=([IMAGE], None)), "validation clean"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE] * 2), "clean must have 1 samples.* has 2"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE.T]), r"noisy\[0\] is 8×9, clean\[0\] is 9×8"),
        (lambda: mrflearn.Denoiser().fit([IMAGE + 1j], [IMAGE]), r"noisy\[0\] must be .* complex"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE + np.nan]), r"clean\[0\]: the image holds NaN"),
    ],
)
def test_an_error_names_the_argument(call, message):
    with pytest.raises(mrflearn.InputError, match=message):
        call()


def test_denoised_images_have_the_form_that_they_came_in():
    rng = np.random.default_rng(0)
    clean = np.stack([80 * bands(rng, 3) + 40 for _ in range(6)], axis=-1).reshape(14, 18, 2, 3)
    clean = np.moveaxis(clean, 2, 0).astype(np.uint8)
    noisy = (clean + rng.integers(-20, 20, clean.shape)).astype(np.uint8)

    def denoised(form):
        return (
            mrflearn.Denoiser(levels=8, epochs=5, threads=1)
            .fit(form(noisy), form(clean))
            .predict(form(noisy))
        )

    plain = denoised(np.array)
    for form in (
        lambda a: a.astype(np.int64),
        lambda a: a / 255,
        lambda a: (a / 255).astype(np.float32).transpose(0, 3, 1, 2),
        lambda a: a * np.uint16(257),
    ):
        result = denoised(form)
        assert result.dtype == form(noisy).dtype
        np.testing.assert_allclose(result, form(plain), atol=1e-6)


def test_a_loaders_batch_of_floats_with_channels_first():
    pairs, masks = data("segment", 4, 0)
    images, scores = (np.stack(side).transpose(0, 3, 1, 2) for side in zip(*pairs, strict=True))
    floats = np.stack(masks)[:, None].astype("f4")
    model = estimator("segment").fit(images, floats, scores=scores)
    assert np.array_equal(model.w_, fitted("segment").w_)
    assert model.score(images, floats, scores=scores) == model.score(pairs, masks)
    pairs, truth = data("stereo", 1, 1)
    assert fitted("stereo").score(pairs, np.stack(truth)[:, None]) == fitted("stereo").score(pairs, truth)


def test_scores_come_beside_the_images_in_any_layout():
    pairs, masks = data("segment", 4, 0)
    images, scores = map(np.stack, zip(*pairs, strict=True))
    plain = fitted("segment")
    model = estimator("segment").fit(images, np.stack(masks), scores=scores.transpose(0, 3, 1, 2))
    labels, shares = model.predict(images, scores=list(scores)), model.predict_proba(images, scores=scores)
    assert np.array_equal(model.w_, plain.w_) and np.array_equal(labels, plain.predict(pairs))
    assert shares.shape == scores.shape and np.mean(shares.argmax(axis=-1) == labels) > 0.99
    assert model.score(images, masks, scores=scores) == np.mean(labels == masks)
    with pytest.raises(mrflearn.InputError, match="scores must be given"):
        model.predict(images)
    with pytest.raises(mrflearn.InputError, match=r"scores\[0\]: holds scores of shape \(18, 14, 3\)"):
        model.predict(images, scores=scores.transpose(0, 2, 1, 3))


def test_volumes_with_stored_values_and_no_scores():
    rng = np.random.default_rng(0)
    masks = np.stack([7 + 20 * bands(rng, 2, (6, 10))[..., None].repeat(8, axis=2) for _ in range(3)])
    volumes = (100 * masks + rng.normal(0, 900, masks.shape)).astype(np.int16)
    classes = [{"name": "outside", "stored": 7}, {"name": "inside", "stored": 27}]
    model = estimator("segment", classes=classes, spacing=(2, 1, 1)).fit(volumes, masks)
    assert model.classes_.tolist() == [7, 27] and np.mean(model.predict(volumes) == masks) > 0.9


def test_stereo_pairs_come_together_or_apart():
    pairs, truth = data("stereo", 4, 0)
    left, right = map(np.stack, zip(*pairs, strict=True))
    model = estimator("stereo").fit(left / 255, right / 255, np.stack(truth))
    assert np.array_equal(model.predict(left[:2], right[:2]), fitted("stereo").predict(pairs[:2]))
    with pytest.raises(mrflearn.InputError, match=r"Without `right`, left\[0\] must be a pair .* \(36, 48\)"):
        model.predict(left)


def test_samples_may_come_from_an_iterator():
    (pairs, masks), model = data("segment", 2, 1), fitted("segment")
    images, scores = zip(*pairs, strict=True)
    assert same(model.predict(zip(images, scores, strict=True)), model.predict(pairs))
    assert model.score(iter(images), iter(masks), scores=iter(scores)) == model.score(pairs, masks)
