import numpy as np
import pytest
from PIL import Image
from support import model_data as data

from mrflearn import Segmenter
from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError, ResultWarning
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.segment import reading
from mrflearn.tasks.segment.file_options import FileOptions

RED, GREEN, BLACK, WHITE = [200, 0, 0], [0, 200, 0], [0, 0, 0], [255, 255, 255]
pytestmark = pytest.mark.filterwarnings(
    "error::mrflearn.runtime.errors.ResultWarning", "ignore:training reached"
)


def write(folder, *rows, palettes=()):
    """Masks of one row each."""
    for i, row in enumerate(rows):
        write_png(folder / "images" / f"{i}.png", np.zeros((1, len(row)), int))
        write_png(folder / "masks" / f"{i}.png", np.array([row]))
    for i, palette in enumerate(palettes):
        picture = Image.fromarray(np.array([rows[i]], np.uint8))
        picture.putpalette(np.ravel(palette).tolist())
        picture.save(folder / "masks" / f"{i}.png")


def truths(samples):
    return [sample.truth[0].tolist() for sample in samples]


def classes(*stored):
    return [{"name": f"class {i}", "stored": value} for i, value in enumerate(stored)]


@pytest.mark.parametrize(
    ("row", "options", "truth"),
    [
        ([7, 26, 0, 4, 255], {"classes": classes(26, 7), "ignore": [0, 4, 255]}, [1, 0, -1, -1, -1]),
        ([0, 128, 255], {"classes": classes(0, 128, 255)}, [0, 1, 2]),
        ([1000, 2000], {"classes": classes(2000, 1000)}, [1, 0]),
        ([0, 1, 2, 9], {"ignore": [2, 9]}, [0, 1, -1, -1]),
        ([RED, GREEN, BLACK], {"classes": classes(GREEN, RED), "ignore": BLACK}, [1, 0, -1]),
        ([RED, WHITE, BLACK], {"classes": classes(GREEN, RED), "ignore": [BLACK, WHITE]}, [1, -1, -1]),
    ],
)
def test_stored_values_and_colours_are_read_and_written(tmp_path, load, row, options, truth):
    write(tmp_path, row)
    [sample] = load(**options)
    assert truths([sample]) == [truth]
    task, labels = data.Kind("segment", **options).task, np.maximum(sample.truth, 0)
    task.write(sample, Prediction(labels), tmp_path / "out", "a")
    known = sample.truth >= 0
    assert np.array_equal(np.array(Image.open(tmp_path / "out/a.png"))[known], np.array([row])[known])
    assert np.array_equal(task.read(sample, tmp_path / "out", "a").values, labels)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ([7, 8], {"classes": classes(7, 26)}, "holds 8, which neither"),
        ([RED, GREEN], {}, r"colour image.*stored: \[0, 200, 0\]"),
        ([0, 7, 3], {"labels": 3}, "holds the values 3, 7, but with 3 labels"),
    ],
)
def test_a_value_that_is_no_class_is_named(tmp_path, load, row, options, message):
    write(tmp_path, row)
    with pytest.raises(InputError, match=rf"0\.png.*{message}"):
        load(**options)


def test_black_and_white_may_have_any_depth(tmp_path, load):
    write(tmp_path, [0, 255], [0, 65535], [255, 255])
    assert truths(load()) == [[0, 1], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("rows", "options", "truth"),
    [
        ([[0, 255], [0, 0]], {}, [0, 1]),
        ([[0, 255], [0, 0]], {"labels": 3}, [0, -1]),
        ([[0, 255], [0, 1, 255]], {}, [0, -1]),
        ([[0, 255], [0, 1]], {"classes": classes(0, 1)}, [0, -1]),
        ([[0, 1], [2, 1]], {"ignore": 0}, [-1, 1]),
    ],
)
def test_255_is_an_object_only_in_a_black_and_white_set(tmp_path, load, rows, options, truth):
    write(tmp_path, *rows)
    assert truths(load(**options))[0] == truth


@pytest.mark.parametrize(("training", "truth"), [([0, 1, 255], [0, -1]), ([0, 1, 1], [0, 1])])
def test_255_stays_ignored_if_it_was_in_training(tmp_path, load, training, truth):
    write(tmp_path / "train", training)
    write(tmp_path / "test", [0, 255])
    task, [sample] = data.Kind("segment").fit(load("train")), load("test")
    assert task.examples(sample)[0].truth.tolist() == truth


HALVES = [0] * 150 + [255] * 150


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 255], [0, 255], [0, 15]], r"2\.png: holds other values"),
        ([HALVES, [1, *HALVES]], r"1\.png: holds other values.*stored: 255.*\(1\) in model\.ignore"),
        ([[3, *HALVES], [1, *HALVES]], r"0\.png: holds other values"),
        ([[0, 255], [0, 1]], r"0\.png: holds 0 and 255, but .*1\.png holds 0 and 1"),
    ],
)
def test_a_set_that_is_nearly_black_and_white_is_refused(tmp_path, load, rows, message):
    write(tmp_path, *rows)
    with pytest.raises(InputError, match=message):
        load()


def test_minus_one_is_a_class_only_where_there_is_no_zero():
    mask = data.blobs(np.random.default_rng(0), (16, 20), 2)
    signed = Segmenter(epochs=5, mu=1).fit([mask], [2 * mask - 1])
    assert np.sum(signed.evaluate([mask], [2 * mask - 1])["confusion"], axis=1).tolist() == [
        *np.bincount(mask.flat)
    ]
    holed = np.where(np.arange(20) < 3, -1, mask)
    usual = Segmenter(epochs=5, mu=1).fit([mask], [holed])
    assert np.sum(usual.evaluate([mask], [2 * mask - 1])["confusion"]) == mask.sum()
    with pytest.raises(InputError, match="hold −1 and 1 to 2, but never 0"):
        Segmenter().fit([mask], [np.where(holed < 0, -1, mask + 1)])


def test_a_set_with_one_class_is_named(tmp_path, load):
    write(tmp_path, [0, 0], [0, 0])
    with pytest.warns(ResultWarning, match="only one class"):
        load()


@pytest.mark.parametrize(("ink", "backdrop"), [(WHITE, WHITE), (BLACK, BLACK), (RED, WHITE), (WHITE, BLACK)])
def test_alpha_holds_the_mask_even_where_that_is_empty_or_full(tmp_path, load, ink, backdrop):
    on, off = [*ink, 255], [*backdrop, 0]
    write(tmp_path, [off, on], [off, off], [on, on])
    assert truths(load()) == [[0, 1], [0, 0], [1, 1]]


def test_alpha_does_not_merge_classes(tmp_path, load):
    write(tmp_path, [[0, 0, 0, 0], [1, 1, 1, 255]], [[0, 0, 0, 0], [2, 2, 2, 255]])
    assert truths(load()) == [[0, 1], [0, 2]]
    write(tmp_path, [[0, 0, 0, 0], [0, 0, 0, 255]])
    with pytest.raises(InputError, match=r"0\.png: is partly transparent"):
        load()


def test_palettes_that_may_differ_are_named(tmp_path, load):
    write(tmp_path, [0, 1], [0, 1], palettes=[[BLACK, RED], [BLACK, GREEN]])
    with pytest.raises(InputError, match=r"1\.png: its palette differs.*the value 1 has another colour"):
        load()
    assert truths(load(classes=classes(0, 1))) == [[0, 1], [0, 1]]
    assert truths(load(classes=classes(BLACK, RED, GREEN))) == [[0, 1], [0, 2]]


def test_a_test_palette_unlike_that_of_training_is_refused(tmp_path, load):
    write(tmp_path / "train", [0, 1], palettes=[[BLACK, RED]])
    write(tmp_path / "test", [0, 1], palettes=[[RED, BLACK]])
    with pytest.raises(InputError, match="differs from that of the training masks"):
        data.Kind("segment").fit(load("train")).validate(*load("test"))


def test_scores_and_known_pixels_may_be_masks_of_colours(tmp_path):
    write(tmp_path, [RED, GREEN, GREEN, BLACK])
    write_png(tmp_path / "scores/0.png", np.array([[RED, RED, GREEN, GREEN]]))
    write_png(tmp_path / "known/0.png", np.array([[BLACK, GREEN, BLACK, RED]]))
    options = FileOptions(classes=classes(GREEN, RED), ignore=BLACK)
    [entry] = reading.pairs(options, *(tmp_path / role for role in ("images", "scores", "known")))
    sample = reading.load(options, entry)
    assert sample.scores.argmax(axis=-1).tolist() == [[1, 1, 0, 0]]
    assert sample.known.tolist() == [[-1, 0, -1, 1]]


def test_a_prediction_must_give_every_pixel_a_class(tmp_path, load):
    write(tmp_path, [7, 26])
    write_png(tmp_path / "out/a.png", np.array([[7, 255]]))
    options = {"classes": classes(26, 7)}
    with pytest.raises(InputError, match=r"a\.png: gives some pixels no class"):
        data.Kind("segment", **options).task.read(*load(**options), tmp_path / "out", "a")
