"""`refine`, with the weights that ship."""

import json
import tracemalloc

import imageio.v3 as iio
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, zoom
from scipy.special import log_softmax, softmax
from support.commands import command

import mrflearn
from mrflearn import InputError, refine

pytestmark = pytest.mark.usefixtures("one_thread")


def scene(seed=0, shape=(96, 128), labels=5, stride=8):
    """An image of flat regions, its mask, and coarse logits with the classes last."""
    rng, axes = np.random.default_rng(seed), range(len(shape))
    mask = gaussian_filter(rng.normal(size=(*shape, labels)), stride, axes=axes, mode="wrap").argmax(axis=-1)
    image = rng.uniform(30, 225, (labels, 3))[mask] + rng.normal(0, 5, (*shape, 3))
    blocks = np.eye(labels)[mask].reshape(*(n for side in shape for n in (side // stride, stride)), labels)
    shares = blocks.mean(axis=tuple(2 * axis + 1 for axis in axes))
    logits = 6 * shares + rng.normal(0, 0.8, shares.shape)
    return image.clip(0, 255).astype(np.uint8), mask, logits.astype(np.float32)


def enlarged(scores, shape, order=1):
    factors, planes = np.divide(shape, scores.shape[:-1]), np.moveaxis(scores, -1, 0)
    return np.stack([zoom(p, factors, order=order, mode="nearest", grid_mode=True) for p in planes], axis=-1)


IMAGE, MASK, LOGITS = scene()
FULL = enlarged(LOGITS, MASK.shape)
ALONE = np.mean(FULL.argmax(axis=-1) != MASK)


FORMS = {
    "logits": lambda: LOGITS,
    "first": lambda: LOGITS.transpose(2, 0, 1),
    "softmax": lambda: softmax(LOGITS, axis=-1),
    "enlarged": lambda: FULL,
    "enlarged softmax": lambda: enlarged(softmax(LOGITS, axis=-1), MASK.shape),
    "blocks": lambda: enlarged(LOGITS, MASK.shape, order=0),
    "mask": lambda: FULL.argmax(axis=-1),
    "small mask": lambda: LOGITS.argmax(axis=-1),
    "noisy": lambda: FULL + np.random.default_rng(0).normal(0, 2, FULL.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_scores_in_any_form_are_refined(form):
    assert np.mean(refine(IMAGE, FORMS[form]()) != MASK) < 0.7 * ALONE


@pytest.mark.parametrize(
    "image",
    [IMAGE[..., 1], IMAGE.astype(np.uint16) * 4, IMAGE / 60 - 2, np.dstack([IMAGE, IMAGE[..., :2]])],
    ids=["grey", "10 bits", "standardised", "5 channels"],
)
def test_any_image_guides(image):
    keys = {"dimensions": 2} if image.shape[-1] == 5 else {}
    assert np.mean(refine(image, LOGITS, **keys) != MASK) < 0.8 * ALONE


def test_order_temperature_and_idle_classes_change_next_to_nothing():
    labels, order = refine(IMAGE, LOGITS), np.array([3, 0, 4, 1, 2])
    idle = np.random.default_rng(0).normal(-12, 1, (*LOGITS.shape[:2], 145))
    assert np.mean(order[refine(IMAGE, LOGITS[..., order])] != labels) < 1e-3
    for scores in (LOGITS * 20 + 100, LOGITS / 30 - 1, np.dstack([LOGITS, idle])):
        assert np.mean(refine(IMAGE, scores) != labels) < 1e-3


def test_one_sigmoid_channel_is_two_classes():
    image, mask, logits = scene(labels=2)
    sigmoid = softmax(logits, axis=-1)[..., 1]
    labels = refine(image, sigmoid)
    assert np.mean(labels != refine(image, logits)) < 1e-3
    assert np.mean(labels != mask) < np.mean(enlarged(logits, mask.shape).argmax(axis=-1) != mask)


def test_thin_lines_at_full_resolution_survive():
    rng, mask = np.random.default_rng(0), np.zeros((64, 64), int)
    mask[::9], mask[:, ::13] = 1, 1
    image = 0.3 + 0.3 * mask + rng.normal(0, 0.05, mask.shape)
    for scores in (
        mask,
        0.05 + 0.9 * mask,
        8 * gaussian_filter(mask - 0.4, 0.5) + rng.normal(0, 0.3, mask.shape),
    ):
        assert np.mean(refine(image, scores) != mask) < 0.005


def test_a_mask_on_the_edges_stays_and_a_blocky_one_improves():
    assert np.mean(refine(IMAGE, MASK) != MASK) < 5e-4
    blocks = MASK[2::4, 2::4].repeat(4, 0).repeat(4, 1)
    assert np.mean(refine(IMAGE, blocks) != MASK) < 0.3 * np.mean(blocks != MASK)


def test_scores_in_which_very_many_classes_contend_are_refined():
    others = np.full((*LOGITS.shape[:2], 96), -9, np.float32)
    rows, columns = np.divmod(2 * np.arange(96), 16)
    others[rows, columns, np.arange(96)] = LOGITS[rows, columns].max(axis=-1) - 2.5
    assert np.mean(refine(IMAGE, np.dstack([LOGITS, others])) != MASK) < 0.7 * ALONE


@pytest.mark.parametrize("spacing", [None, (5, 1, 1)])
def test_volumes(spacing):
    image, mask, logits = scene(shape=(16, 32, 28), labels=3, stride=4)
    alone = enlarged(logits, mask.shape).argmax(axis=-1)
    assert np.mean(refine(image[..., 0], logits, spacing=spacing) != mask) < np.mean(alone != mask)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (7, 5)])
def test_tiny_and_blank_images_keep_sure_scores(shape):
    logits = np.broadcast_to(np.float32([-3, 9, -2]), (*shape, 3))
    labels, shares = refine(np.zeros((*shape, 3), np.uint8), logits, return_probabilities=True)
    assert (labels == 1).all()
    np.testing.assert_allclose(shares, softmax(logits, axis=-1), atol=1e-4)


@pytest.mark.parametrize(
    ("stride", "zero"), [(1, -np.inf), (8, -np.inf), (8, np.finfo(np.float32).min), (8, -1e4)]
)
def test_a_class_of_probability_zero_is_never_chosen(stride, zero):
    logits = (FULL if stride == 1 else LOGITS).copy()
    patch, wrong = np.s_[40 // stride : 48 // stride, 56 // stride : 64 // stride], (MASK[44, 60] + 1) % 5
    logits[patch] = np.where(np.arange(5) == wrong, 0, zero)
    logits[: 32 // stride, :, 2] = zero
    labels, shares = refine(IMAGE, logits, return_probabilities=True)
    assert (labels[40:48, 56:64] == wrong).all()
    assert (MASK[:32] == 2).any()
    assert not (labels[:32] == 2).any()
    assert not shares[:32, :, 2].any()


def test_a_click_is_kept_and_turns_its_own_region_alone():
    rng, (rows, columns) = np.random.default_rng(0), np.indices((96, 96))
    disc = np.hypot(rows - 40, columns - 40) < 20
    colours = np.where(disc[..., None], [200, 60, 60], [70, 90, 110])
    image = (colours + rng.normal(0, 4, colours.shape)).astype(np.uint8)
    logits, known = rng.normal([4, 0, -1], 0.3, (12, 12, 3)), np.full((96, 96), -1)
    known[40, 40], known[90, 90] = 2, 0
    labels, shares = refine(image, logits, known=known, return_probabilities=True)
    assert not refine(image, logits).any()
    assert np.mean(labels[disc] == 2) > 0.9
    assert np.mean(labels[~disc] == 0) > 0.99
    assert shares[40, 40].tolist() == [0, 0, 1]


def test_a_click_of_an_impossible_class_is_kept_and_does_not_surface_far_away():
    logits, known = np.random.default_rng(0).normal([4, 0, -1], 0.3, (12, 12, 3)), np.full((96, 96), -1)
    logits[4:8, 4:8, 2], known[48, 48] = -np.inf, 2
    labels = refine(np.full((96, 96, 3), 90, np.uint8), logits, known=known)
    assert np.array_equal(labels == 2, known == 2)


@pytest.mark.parametrize("temperature", [0.2, 1, 5])
def test_probabilities_agree_with_the_labels_and_beat_the_scores(temperature):
    labels, shares = refine(IMAGE, LOGITS / temperature, return_probabilities=True)
    assert (shares.dtype, shares.shape) == (np.float32, FULL.shape)
    np.testing.assert_allclose(shares.sum(axis=-1), 1, atol=1e-4)
    assert np.array_equal(shares.argmax(axis=-1), labels)
    assert np.array_equal(labels, refine(IMAGE, LOGITS / temperature))
    ours, given = (
        np.take_along_axis(p, MASK[..., None], -1)
        for p in (np.log(shares), log_softmax(FULL / temperature, axis=-1))
    )
    assert ours.mean() > given.mean()


@pytest.mark.parametrize("shape", [(96, 128), (40, 20, 8)])
def test_tiles_and_threads_change_nothing(shape, monkeypatch):
    image, mask, logits = scene(shape=shape, labels=12, stride=8 if len(shape) == 2 else 4)
    known = np.where(np.random.default_rng(0).random(shape) < 1e-3, mask, -1)
    whole = refine(image, logits, known=known, return_probabilities=True, threads=1)
    monkeypatch.setattr("mrflearn.tasks.segment.doubt.tile_side", lambda *_: 17)
    tiled = refine(image, logits, known=known, return_probabilities=True, threads=2)
    assert np.array_equal(whole[0], tiled[0])
    np.testing.assert_allclose(whole[1], tiled[1], atol=1e-6)


def test_labels_alone_never_need_every_class_of_every_pixel():
    logits = np.dstack([LOGITS, np.full((12, 16, 195), -20, np.float32)])
    refine(IMAGE, LOGITS)
    tracemalloc.start()
    try:
        refine(IMAGE, logits)
        assert tracemalloc.get_traced_memory()[1] < 0.4 * MASK.size * 200 * 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": np.full_like(LOGITS, np.nan)}, "scores.*hold NaN"),
        ({"scores": None}, "scores"),
        ({"known": np.zeros((4, 4), int)}, "known is 4×4"),
        ({"known": np.full(MASK.shape, 7)}, "known.*7"),
        ({"filters": [3]}, "filters is for the grid"),
        ({"max_size": 30}, "max_size is for the grid"),
        ({"weights": "absent.npz"}, "absent.npz"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        refine(**{"image": IMAGE, "scores": LOGITS} | arguments)


def test_the_command_gives_what_python_does_for_files_and_for_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes = {"a": scene(0, (32, 40), 5, 4), "b": scene(1, (24, 32), 3, 4)}
    known = np.full((32, 40), 255, np.uint8)
    known[10, 10:30] = 4
    for folder in ("images", "scores", "known"):
        (tmp_path / folder).mkdir()
    for name, (image, _, logits) in scenes.items():
        iio.imwrite(f"images/{name}.png", image)
        np.save(f"scores/{name}.npy", logits)
    iio.imwrite("known/a.png", known)

    command("refine", "images/a.png", "scores/a.npy", "-o", "one")
    assert np.array_equal(iio.imread("one/predictions/a.png"), refine(*scenes["a"][::2]))
    for shard in ("--shard=1/2", "--shard=2/2"):
        command("refine", "images", "scores", "--known", "known", "--probabilities", "-o", "all", shard)
    labels, shares = refine(*scenes["a"][::2], known=known, return_probabilities=True)
    assert np.array_equal(iio.imread("all/predictions/a.png"), labels)
    assert np.array_equal(np.load("all/predictions/probabilities/a.npy"), shares)
    assert np.array_equal(iio.imread("all/predictions/b.png"), refine(*scenes["b"][::2]))


def test_the_shipped_weights_are_those_of_their_spec():
    with np.load(f"{mrflearn.__path__[0]}/shipped/refine.npz") as stored:
        meta = json.loads(str(stored["meta"]))
    assert (meta["model"]["shared"], meta["model"]["start"], meta["finished"]) == (True, "scores", True)
