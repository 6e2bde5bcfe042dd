"""Parts of a sample that disagree are refused with the key that puts them right."""

import re
from functools import cache

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import model_data as data

from mrflearn import Segmenter, refine
from mrflearn.io.images import write_png
from mrflearn.io.raster import upright
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.segment.checks import codings_of
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.scene import make_scene

COLOURS = np.array([[90, 90, 150], [150, 90, 90], [90, 150, 90]])


@cache
def sample(shape=(48, 48), seed=0, noise=0.7):
    """An image, its logits and its mask."""
    rng = np.random.default_rng(seed)
    mask = data.blobs(rng, shape, 3) if len(shape) == 2 else data.volume(seed, shape)[1]
    image = (COLOURS[mask] + rng.normal(0, 8, (*shape, 3))).astype(np.uint8)
    return image, 3 * np.eye(3)[mask] + rng.normal(0, noise, (*shape, 3)), mask


def advised(*parts):
    """The scene that the key named in the refusal gives."""
    with pytest.raises(InputError) as refusal:
        make_scene(FileOptions(), *parts)
    key, value = re.search(r"et model\.(\w+): ([-\w]+)", str(refusal.value)).groups()
    return make_scene(FileOptions(**{key: value}), *parts)


MISTAKES = {
    "mirrored": ((48, 48), np.fliplr),
    "half turn": ((40, 56), lambda s: s[::-1, ::-1]),
    "quarter turn": ((48, 48), np.rot90),
    "negated": ((48, 48), np.negative),
    "reversed axes": ((24, 24, 24), np.transpose),
    "cycled axes": ((24, 24, 24), lambda s: s.transpose(1, 2, 0, 3)[::-1]),
}


@pytest.mark.parametrize("has_mask", [True, False])
@pytest.mark.parametrize(("shape", "change"), MISTAKES.values(), ids=MISTAKES)
def test_the_key_in_the_refusal_puts_scores_right(shape, change, has_mask):
    image, logits, mask = sample(shape)
    np.testing.assert_allclose(
        advised(image, change(logits), mask if has_mask else None).scores, logits, 1e-5
    )


@pytest.mark.parametrize(
    ("shape", "change"),
    [
        ((48, 48), np.transpose),
        ((48, 48), np.rot90),
        *(((40, 56), f) for f in (np.flipud, np.transpose, np.rot90)),
    ],
)
def test_the_key_in_the_refusal_puts_a_mask_right(shape, change):
    image, _, mask = sample(shape)
    if change is np.rot90 and shape[0] != shape[1]:  # The shape shows the order, and not the direction.
        with pytest.raises(InputError, match="mask_axes: ji does not suit"):
            advised(image, None, change(mask))
    else:
        assert np.array_equal(advised(image, None, change(mask)).truth, mask)


def test_slices_and_classes_may_be_swapped_though_there_are_as_many():
    image, logits, mask = sample((3, 24, 32))
    np.testing.assert_allclose(advised(image, logits.swapaxes(0, 3), mask).scores, logits, 1e-5)


@pytest.mark.parametrize("side", [16, 17])
def test_classes_first_are_found_though_the_map_is_about_as_wide(side):
    image, _, mask = sample((4 * side, 4 * side))
    logits = gaussian_filter(4 * np.eye(16)[5 * mask[2::4, 2::4]], (1, 1, 0))
    assert np.array_equal(refine(image, logits.transpose(2, 0, 1)), refine(image, logits))


def test_an_axis_of_classes_that_nothing_shows_is_settled_by_the_key_in_the_refusal():
    image, logits = np.zeros((100, 104)), np.random.default_rng(0).normal(size=(11, 10, 10))
    with pytest.raises(InputError, match="scores_axes: cij or ijc"):
        refine(image, logits)
    assert refine(image, logits, scores_axes="cij", return_probabilities=True)[1].shape[-1] == 11


def test_one_mirrored_map_of_thin_lines_is_refused_without_a_mask():
    rng = np.random.default_rng(0)
    lines = np.abs(gaussian_filter(rng.normal(size=(400, 400)), 10)) < 0.003
    image, logits = 100 - 20 * lines + rng.normal(0, 20, lines.shape), 8.0 * lines - 4
    with pytest.raises(InputError, match="scores_axes: i-j"):
        refine(image, np.fliplr(logits))


@pytest.mark.parametrize("name", ["camvid", "clothes"])
def test_one_mirrored_map_of_a_real_network_is_refused(shared_data, name):
    """A person's mask is too nearly symmetric to show it."""
    path = min((shared_data / name / "train/images").iterdir())
    image, logits = np.array(Image.open(path)), np.load(path.parents[1] / f"scores/{path.stem}.npy")
    mask = np.array(Image.open(path.parents[1] / f"masks/{path.stem}.png")) if name == "clothes" else None
    assert passes(image, logits, mask)
    np.testing.assert_array_equal(advised(image, logits[..., ::-1], mask).scores, logits.transpose(1, 2, 0))


def test_a_coarse_map_shows_its_direction_by_the_classes_that_come_second():
    rng = np.random.default_rng(0)
    grain = rng.uniform(5, 25, (16, 20))
    image = 128 + np.kron(grain, np.ones((8, 8))) * rng.normal(size=(128, 160))
    logits = np.dstack([0 * grain + 9, grain / 4, rng.normal(size=grain.shape)])
    np.testing.assert_allclose(advised(image, logits[:, ::-1]).scores, logits, 1e-5)


@pytest.mark.parametrize("shape", [(16, 16, 21), (8, 8, 2), (8, 8, 5)])
def test_random_numbers_are_refined(shape):
    rng = np.random.default_rng(0)
    assert refine(rng.random((16, 16, 3)), rng.random(shape)).shape == (16, 16)
    for _ in range(14):
        assert passes(rng.random((16, 16, 3)), rng.random(shape))


@pytest.mark.parametrize("cells", [3, 12, 80])
def test_even_parts_and_tiny_maps_are_no_disagreement(cells):
    rng = np.random.default_rng(0)
    framed, logits = np.pad(rng.random((78, 78)), (2, 0)), rng.normal(size=(cells, cells, 7))
    assert passes(framed, logits) and passes(0 * framed + 0.1, logits)
    assert passes(framed, 0 * logits + np.arange(7)) and passes(framed, None, np.ones((80, 80), int))


def test_broad_mistakes_that_a_flip_lays_on_a_plain_mask_by_luck_are_no_disagreement():
    rng, mask = np.random.default_rng(0), np.repeat([[0] * 16 + [1] * 16], 32, axis=0)
    for _ in range(30):
        mistakes = gaussian_filter(rng.normal(size=(32, 32, 2)), (3, 3, 0))
        assert passes(200 * mask, mistakes / mistakes.std(), mask)


def test_an_offset_that_a_transposition_undoes_by_luck_is_no_disagreement():
    mask = np.pad(np.ones((20, 20), int), ((12, 32), (15, 29)))
    logits = 4.0 * np.roll(mask, (3, -3), (0, 1)) - 2
    assert np.mean(refine(200 * mask, logits) == mask) > 0.9
    assert passes(200 * mask, logits, mask)


def test_a_network_that_takes_one_class_for_another_is_learned_from():
    image, logits, mask = sample()
    logits = np.dstack([logits, logits[..., 2] + 2])
    model = Segmenter().fit([image], [mask], scores=[logits])
    assert model.score([image], [mask], scores=[logits]) > 0.9


@pytest.mark.parametrize("has_mask", [True, False])
@pytest.mark.parametrize("before", [0, 6])
def test_the_key_in_the_refusal_takes_padding_away(before, has_mask):
    image, logits, mask = sample((40, 64))
    stored = np.random.default_rng(1).normal(size=(32, 32, 3))
    stored[before : before + 20] = logits[::2, ::2]
    np.testing.assert_allclose(
        advised(image, stored, mask if has_mask else None).scores, logits[::2, ::2], 1e-5
    )


def test_an_even_margin_shows_padding_where_the_image_shows_nothing():
    _, logits, _ = sample((32, 64))
    stored = np.pad(logits[::2, ::2], ((0, 16), (0, 0), (0, 0)))
    np.testing.assert_allclose(advised(np.zeros((32, 64)), stored).scores, logits[::2, ::2], 1e-5)


def test_stretched_scores_need_a_key_and_cropped_ones_are_refused():
    image, logits, mask = sample((48, 60))
    with pytest.raises(InputError, match=r"stretched, set model\.scores_extent: whole"):
        make_scene(FileOptions(), image, logits[1::3], mask)
    for stored in (logits[1::3], logits[1::3].repeat(2, axis=1)):
        scene = make_scene(FileOptions(scores_extent="whole"), image, stored.transpose(2, 0, 1), mask)
        np.testing.assert_allclose(scene.scores, logits[1::3], 1e-5)
    with pytest.raises(InputError, match="cropped to its centre"):
        make_scene(FileOptions(), image, logits[8:-8, 10:-10], mask)


def test_a_key_is_not_applied_to_a_file_that_it_does_not_suit():
    with pytest.raises(InputError, match="scores_axes: i-j does not suit this file"):
        make_scene(FileOptions(scores_axes="i-j"), *sample())


def test_the_plain_key_overrules_the_measurement():
    image, logits, mask = sample()
    assert make_scene(FileOptions(scores_axes="ij"), image, np.fliplr(logits), mask).scores.shape == (
        48,
        48,
        3,
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_weak_network_and_an_image_that_shows_nothing_are_no_disagreement(seed):
    image, logits, mask = sample(seed=seed, noise=30)
    blank = np.random.default_rng(seed).random(image.shape)
    for parts in [(image, logits, mask), (image, logits), (blank, sample(seed=seed)[1]), (blank, None, mask)]:
        assert make_scene(FileOptions(), *parts).shape == mask.shape


def test_a_training_set_shows_what_no_sample_does():
    images, logits, masks = zip(*(sample((20, 20), seed, noise=8) for seed in range(12)), strict=True)
    mirrored = [values[:, ::-1] for values in logits]
    kept = [i for i in range(12) if passes(images[i], mirrored[i], masks[i])]
    assert len(kept) > 8
    with pytest.raises(InputError, match=r"over its set.*scores_axes: i-j"):
        Segmenter().fit(
            *([part[i] for i in kept] for part in (images, masks)), scores=[mirrored[i] for i in kept]
        )


def test_a_folder_to_refine_shows_it_too(tmp_path):
    for seed in range(6):
        image, logits, _ = sample((32, 32), seed)
        write_png(tmp_path / f"images/{seed}.png", image)
        np.save(tmp_path / f"images/{seed}.npy", logits[::-1])
    words = "refine", tmp_path / "images", tmp_path / "images", "-o", tmp_path / "out"
    assert "over its set). If so, set model.scores_axes: -ij" in data.command(*words, status=2)
    assert not list(tmp_path.glob("out/predictions/*"))
    data.command(*words, "--set=model.scores_axes=-ij")
    assert np.mean(np.array(Image.open(tmp_path / "out/predictions/5.png")) == sample((32, 32), 5)[2]) > 0.95


def passes(*parts):
    try:
        make_scene(FileOptions(), *parts)
    except InputError:
        return False
    return True


@pytest.mark.parametrize(
    ("numbers", "message"), [([1, 2, 0], r"values \[1, 2, 0\]"), ([-1, 0, 1], "If −1 is a class")]
)
def test_masks_that_number_the_classes_otherwise_than_the_scores(numbers, message):
    images, logits, masks = zip(*(sample(seed=seed) for seed in range(2)), strict=True)
    with pytest.raises(InputError, match=message):
        Segmenter().fit(images, [np.array(numbers)[mask] for mask in masks], scores=logits)


def test_two_classes_that_are_mistaken_prove_nothing_in_one_sample():
    images, logits, masks = zip(*(sample(seed=seed) for seed in range(3)), strict=True)
    swapped = [values[..., [0, 2, 1]] for values in logits]
    with pytest.raises(InputError, match=r"values \[0, 2, 1\]"):
        Segmenter().fit(images, masks, scores=swapped)
    assert codings_of([make_scene(FileOptions(), images[0], swapped[0], masks[0])])["coding"] == "logits"


def write_turned(folder, orientation, image, mask, follows_stored):
    exif, turned = Image.Exif(), mask if follows_stored else upright(mask, orientation)
    exif[274] = orientation
    write_png(folder / "masks/a.png", turned)
    write_png(folder / "scores/a.png", turned)
    (folder / "images").mkdir()
    Image.fromarray(image).save(folder / "images/a.png", exif=exif)


@pytest.mark.parametrize("follows_stored", [False, True])
@pytest.mark.parametrize(
    ("orientation", "shape"), [(6, (20, 30)), (6, (32, 32)), (3, (24, 32)), (2, (24, 32))]
)
def test_an_exif_turn_is_given_to_the_parts_that_lack_it(tmp_path, load, orientation, shape, follows_stored):
    image, _, mask = sample(shape)
    write_turned(tmp_path, orientation, image, mask, follows_stored)
    for values in (load()[0].truth, load(truth=False)[0].scores.argmax(axis=2)):
        assert np.array_equal(values, upright(mask, orientation))


def test_an_exif_turn_that_nothing_settles_needs_its_key(tmp_path, load):
    image, _, mask = sample((24, 32))
    write_turned(tmp_path, 3, 0 * image, mask, follows_stored=True)
    with pytest.raises(InputError, match=r"a\.png: EXIF turns.*model\.exif: stored"):
        load()
    assert np.array_equal(load(exif="stored")[0].truth, upright(mask, 3))
    assert np.array_equal(load(exif="upright")[0].truth, mask)
