"""Scores in the codings, layouts and files that networks give them."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import zoom
from scipy.special import expit, log_softmax, softmax
from support import model_data as data

from mrflearn import Segmenter, refine
from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.segment import reading
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.scene import make_scene

IMAGE = np.zeros((12, 16, 3), np.uint8)
LOGITS = np.random.default_rng(0).normal(0, 2, (12, 16, 5)).astype(np.float32)
SHARES, LABELS, LOGIT = softmax(LOGITS, axis=2), LOGITS.argmax(axis=2), LOGITS[..., 0]
SHARE = expit(LOGIT)
TWO = np.dstack([1 - SHARE, SHARE])


def scene(stored, **options):
    return make_scene(FileOptions(**options), IMAGE, stored)


def shares(sample):
    return softmax(sample.scores, axis=-1)


def write(folder, *scores):
    for i, values in enumerate(scores):
        write_png(folder / f"images/{i}.png", IMAGE)
        (folder / "scores").mkdir(exist_ok=True)
        np.save(folder / f"scores/{i}.npy", values)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (LOGITS.transpose(2, 0, 1)[None], {}, SHARES),
        (LOGITS.transpose(0, 2, 1), {}, SHARES),
        (LOGITS.T, {"scores_axes": "ji"}, SHARES),
        (LOGITS[:, ::-1].transpose(1, 2, 0), {"scores_axes": "-jci"}, SHARES),
        (SHARES, {}, SHARES),
        (100 * SHARES, {}, SHARES),
        (np.rint(255 * SHARES).astype(np.uint8), {}, SHARES),
        (-log_softmax(LOGITS, axis=2), {}, SHARES),
        (7 - LOGITS, {"scores": "costs"}, SHARES),
        (10 * LOGITS, {"scores_scale": 0.1}, SHARES),
        (LOGIT, {}, TWO),
        (SHARE, {}, TWO),
        (1.004 * SHARE - 0.002, {}, TWO),
        (255 * SHARE, {}, TWO),
        (100 * SHARE, {}, TWO),
        (np.log(SHARE), {}, TWO),
        (1 - SHARE, {"scores": "costs"}, TWO),
        (-np.log(SHARE), {"scores": "costs"}, TWO),
        (-LOGIT, {"scores": "costs"}, TWO),
    ],
)
def test_codings_and_layouts(stored, options, expected):
    np.testing.assert_allclose(shares(scene(stored, **options)), expected, atol=0.006)


def test_logits_in_the_form_that_is_wanted_are_not_copied():
    assert np.shares_memory(scene(LOGITS).scores, LOGITS)


@pytest.mark.parametrize("top", [1, 255])
def test_probabilities_that_resizing_took_past_their_range_rule_nothing_out(top):
    resized = zoom(top * np.eye(5)[LABELS[:6, :8]], (2, 2, 1), order=3) + 1e-6
    assert resized.min() < -0.05 * top
    for stored in (resized, resized.clip(1e-6, top)):
        assert np.isfinite(scene(stored).scores).all()
        np.testing.assert_allclose(shares(scene(stored)), resized / top, atol=0.35)
        assert scene(stored).coding == "probabilities"


def test_zeros_are_impossible_and_infinite_logits_certain():
    worst = LOGITS.min(axis=2, keepdims=True) == LOGITS
    for stored in (np.where(worst, 0, SHARES), np.where(worst, -np.inf, LOGITS)):
        assert np.array_equal(scene(stored).scores == -np.inf, worst) and not scene(stored).hard
    assert np.array_equal(shares(scene(np.where(worst, np.inf, LOGITS))), worst)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (LABELS, LABELS),
        (LABELS.astype(np.float32), LABELS),
        (np.eye(5)[LABELS], LABELS),
        (LOGIT > 0, LOGIT > 0),
        (np.uint8(255) * (LOGIT > 0), LOGIT > 0),
        (ids := np.repeat(np.uint8([3, 130, 148, 7]), 48).reshape(12, 16), ids),
    ],
)
def test_hard_masks(stored, expected):
    assert scene(stored).hard
    assert np.array_equal(scene(stored).scores.argmax(axis=2), expected)


@pytest.mark.parametrize("form", [np.asarray, expit])
def test_later_regions_are_painted_over_earlier_ones(form):
    nested = np.stack([np.where(k < LABELS, 5.0, -5.0) for k in range(4)])
    assert np.array_equal(scene(form(nested), scores="regions").scores.argmax(axis=2), LABELS)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (LOGITS[1:], r"\(11, 16, 5\), but the image is 12×16.*padded.*stretched.*cropped"),
        (LOGITS.transpose(1, 0, 2), "another order. Set model.scores_axes: ji"),
        (-np.log(SHARE), "one class everywhere. If it is −log p, set model.scores: costs"),
        (65535 * (SHARE - SHARE.min()), "a probability on another scale"),
        (LOGITS * np.nan, "Replace NaN"),
        (LOGITS - np.inf, "rule out every class"),
        (np.eye(5)[LABELS][..., 1:] * 0.9 + 0.01, "none for the background.*scores: regions"),
        (np.repeat(np.uint8([0, 128, 255]), 64).reshape(12, 16), r"grey levels \[0, 128, 255\]"),
    ],
)
def test_bad_scores_are_named(scores, message):
    with pytest.raises(InputError, match=f"the scores: .*{message}"):
        scene(scores)


@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        (LOGIT, SHARE, expit(SHARE)),
        (np.uint8(255 * SHARE), np.uint8(LABELS), LABELS / 255),
        (255 * SHARE, 3 * SHARE, 3 * SHARE / 255),
        (LABELS, np.uint8(255) * (LOGIT > 0), (LOGIT > 0) / 2),
    ],
    ids=["small logits", "a faint picture", "faint floats", "255 as unknown"],
)
def test_the_set_decides_what_one_file_leaves_open(tmp_path, load, usual, odd, expected):
    write(tmp_path, usual, odd, usual)
    np.testing.assert_allclose(shares(load(truth=False)[1])[..., 1], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:training reached")
def test_the_coding_and_scale_of_the_training_scores_are_stored():
    rng = np.random.default_rng(0)
    masks = [data.blobs(rng, (16, 20), 2) for _ in range(2)]
    logits = [4 * mask - 2 + rng.normal(size=mask.shape) for mask in masks]
    model = Segmenter(epochs=5, mu=1, energy="grid").fit(masks, masks, scores=logits)
    expected = model.predict(masks, scores=logits)
    assert np.mean(np.equal(model.predict(masks[:1], scores=[expit(logits[0])]), expected[:1])) > 0.99
    with pytest.raises(InputError, match=r"scores\[0\]: holds labels, but the training scores are logits"):
        model.predict(masks, scores=[np.float32(values > 0) for values in logits])
    with pytest.raises(InputError, match=r"scores\[0\]: .*times as far apart.*scores_scale: 0.2"):
        model.predict(masks, scores=[5 * values for values in logits])
    model.set_params(scores_scale=0.25)
    assert np.array_equal(model.predict(masks, scores=[4 * values for values in logits]), expected)


@pytest.mark.parametrize("energy", ["refine", "grid"])
@pytest.mark.filterwarnings("ignore:training reached")
def test_logits_at_a_quarter_of_the_size_do_as_well_as_full_ones(energy):
    rng = np.random.default_rng(0)
    masks = np.array([data.blobs(rng, (32, 40), 3) for _ in range(3)])
    images = np.uint8(90 + 60 * np.eye(3)[masks] + rng.normal(0, 8, (*masks.shape, 3)))
    quarter = 4 * np.eye(3)[masks].reshape(3, 8, 4, 10, 4, 3).mean(axis=(2, 4)) + rng.normal(
        0, 0.5, (3, 8, 10, 3)
    )
    full = zoom(quarter, (1, 4, 4, 1), order=1, grid_mode=True, mode="nearest")
    coarse, fine = (
        Segmenter(energy=energy, epochs=10)
        .fit(images[:2], masks[:2], scores=scores[:2])
        .score(images[2:], masks[2:], scores=scores[2:])
        for scores in (quarter.transpose(0, 3, 1, 2), full)
    )
    assert coarse > fine - 0.02 > 0.9


@pytest.mark.filterwarnings("ignore:on 1 of its own", "ignore:training reached")
def test_a_coarse_map_is_enlarged_with_its_centres_aligned():
    ramp = np.tile(np.arange(8.0) - 3.25, (6, 1))  # It crosses 0 between the 15th and the 16th of 32 pixels.
    masks = [np.tile(np.arange(32) >= 15, (24, 1))]
    model = Segmenter(epochs=1).fit(masks, masks, scores=[ramp])
    assert model.evaluate(masks, masks, scores=[ramp])["baseline"]["accuracy"] == 1


@pytest.mark.parametrize("impossible", [-1e9, -65504])
def test_saturated_logits_predict_as_zero_probabilities_do(impossible):
    worst = LOGITS.min(axis=2, keepdims=True) == LOGITS
    found, expected = (refine(IMAGE, np.where(worst, low, LOGITS)) for low in (impossible, -np.inf))
    assert np.mean(found == expected) > 0.95


@pytest.mark.filterwarnings("ignore:training reached")
def test_an_image_of_another_form_than_in_training_is_refused(tmp_path):
    model = Segmenter(epochs=2).fit([LOGITS[..., :2]], [LOGIT > 0])
    with pytest.raises(InputError, match="has 3 channels, but the model is for 2"):
        model.predict([IMAGE])
    model.save(tmp_path / "w.npz")
    np.save(tmp_path / "a.npy", LOGITS)
    words = "infer", "--weights", tmp_path / "w.npz", tmp_path / "a.npy", "-o", tmp_path / "out"
    assert "has 3 dimensions, but the training images have 2" in data.command(*words, status=2)


def test_a_batch_is_not_taken_for_a_volume():
    with pytest.raises(InputError, match="like a batch of RGB images"):
        refine(np.zeros((2, 3, 16, 16)), np.zeros((2, 3, 16, 16)))
    assert refine(np.zeros((2, 3, 16, 16)), np.zeros((2, 3, 16, 16)), dimensions=3).shape == (3, 16, 16)


def test_a_refusal_in_python_names_the_argument_for_the_coding():
    with pytest.raises(InputError, match="set coding='costs'"):
        refine(IMAGE, -np.log(SHARE))
    assert np.array_equal(refine(IMAGE, -np.log(SHARE), coding="costs"), refine(IMAGE, SHARE))


def test_a_faint_picture_alone_is_no_mask():
    bump = 40 * np.exp(-np.square(np.indices((12, 16)) - 6).sum(axis=0) / 30)
    assert not refine(IMAGE, bump.astype(np.uint8)).any()


def test_more_classes_than_a_byte_holds():
    labels = np.repeat([3, 255, 299, 256], 48).reshape(12, 16)
    assert np.array_equal(refine(labels, 20 * np.eye(300)[labels]), labels)


def test_training_scores_that_never_favour_the_object_are_refused():
    mask = data.blobs(np.random.default_rng(0), (32, 40), 2)
    with pytest.raises(InputError, match="the same class everywhere"):
        Segmenter().fit([mask], [mask], scores=[0.001 + mask / 255])


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("a.png", lambda path, p: write_png(path, 255 * p)),
        ("a.png", lambda path, p: write_png(path, np.rint(65535 * p).astype(np.uint16))),
        ("a.png", lambda path, p: Image.fromarray(np.uint8(255 * p + 0.5)).convert("P").save(path)),
        ("a.tif", tifffile.imwrite),
        ("a.tif", lambda path, p: tifffile.imwrite(path, np.stack([1 - p, p]), photometric="minisblack")),
        ("a.npz", lambda path, p: np.savez(path, anything=p.astype(np.float16))),
        ("a.npz", lambda path, p: np.savez_compressed(path, np.asfortranarray(p, float))),
    ],
)
def test_a_probability_in_any_format(tmp_path, load, file, save):
    write_png(tmp_path / "images/a.png", IMAGE)
    (tmp_path / "scores").mkdir()
    save(tmp_path / "scores" / file, SHARE)
    np.testing.assert_allclose(shares(load(truth=False)[0]), TWO, atol=0.003)
    assert reading.from_paths(FileOptions(), [tmp_path])[0].files["scores"].name == file


@pytest.mark.parametrize("files", [[], ["0.pt", "1.pt", "2.pt"], ["x.npy"], ["0.npy"]])
def test_a_scores_folder_that_does_not_pair_is_refused(tmp_path, load, files):
    data.write_segments(tmp_path)
    (tmp_path / "scores").mkdir()
    for file in files:
        (tmp_path / "scores" / file).touch()
    with pytest.raises(InputError, match=r"no file of the same name in .*scores"):
        load()


def test_previews_beside_scores_and_scores_beside_images_are_told_apart(tmp_path, load):
    data.write_segments(tmp_path, scores=np.asarray)
    write_png(tmp_path / "scores/0.png", IMAGE)
    np.save(tmp_path / "images/0.npy", LOGITS)
    assert [path.suffix for path in load()[0].origin.values()] == [".png", ".npy", ".png"]


def test_two_folders_pair_by_name_whatever_the_number_of_classes(tmp_path):
    write(tmp_path, LOGITS, LOGITS[..., :3])
    write_png(tmp_path / "images/2.png", IMAGE)
    write_png(tmp_path / "known/1.png", np.where(LABELS == 2, 2, 255))
    options = FileOptions()
    *entries, alone = reading.pairs(options, *(tmp_path / name for name in ("images", "scores", "known")))
    first, second = (reading.load(options, entry) for entry in entries)
    assert (first.scores.shape[-1], second.scores.shape[-1], first.known) == (5, 3, None)
    assert np.array_equal(second.known, np.where(LABELS == 2, 2, -1))
    with pytest.raises(InputError, match=r"2\.png: no file of the same name"):
        reading.load(options, alone)


def test_an_image_is_not_taken_for_its_own_scores(tmp_path):
    write_png(tmp_path / "a.png", 255 * SHARE)
    words = "refine", tmp_path, tmp_path, "-o", tmp_path / "out"
    assert "a.png: would be its own scores" in data.command(*words, status=2)


def test_pytorchs_layouts_are_images():
    image, mask = np.zeros((3, 12, 16)), (LABELS[None] > 2).astype(np.float32)
    assert make_scene(FileOptions(), image, LOGITS.transpose(2, 0, 1)[:3]).scores.shape == (12, 16, 3)
    assert np.array_equal(make_scene(FileOptions(), image, mask=mask).truth, mask[0])


def test_scores_that_are_said_to_be_probabilities_must_be_so():
    np.testing.assert_allclose(shares(scene(100 * SHARES, scores="probabilities")), SHARES, atol=1e-3)
    with pytest.raises(InputError, match="which is no probability"):
        scene(LOGITS, scores="probabilities")


def test_a_stretched_mask_gains_no_class_between_two_others():
    stretched = np.repeat([[0, 2]], 11, axis=1).repeat(22, axis=0)
    labels = scene(np.roll(stretched, 1), scores_extent="whole").scores.argmax(axis=-1)
    assert labels.shape == (12, 16) and np.unique(labels).tolist() == [0, 2]
