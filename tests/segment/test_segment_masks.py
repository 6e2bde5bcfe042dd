import numpy as np
import pytest
from PIL import Image
from support import model_data as data

from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError, ResultWarning
from mrflearn.tasks.base import Prediction

RED, GREEN, BLACK, WHITE = [200, 0, 0], [0, 200, 0], [0, 0, 0], [255, 255, 255]
pytestmark = pytest.mark.filterwarnings("error")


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
    presenter, labels = data.Kind("segment", **options).presenter(), np.maximum(sample.truth, 0)
    presenter.write(sample, Prediction(labels), tmp_path / "out", "a")
    known = sample.truth >= 0
    assert np.array_equal(np.array(Image.open(tmp_path / "out/a.png"))[known], np.array([row])[known])
    assert np.array_equal(presenter.read(sample, tmp_path / "out", "a").values, labels)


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


def test_the_mask_that_keeps_a_set_from_being_black_and_white_is_named(tmp_path, load):
    write(tmp_path, [0, 255], [0, 255], [0, 15])
    with pytest.warns(ResultWarning, match=r"2\.png: holds other values"):
        load()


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
    with pytest.warns(ResultWarning, match=r"0\.png: is partly transparent"):
        load()


def test_palettes_that_may_differ_are_named(tmp_path, load):
    write(tmp_path, [0, 1], [0, 1], palettes=[[BLACK, RED], [BLACK, GREEN]])
    with pytest.warns(ResultWarning, match=r"1\.png: its palette gives the value 1 another colour"):
        assert truths(load()) == [[0, 1], [0, 1]]
    assert truths(load(classes=classes(BLACK, RED, GREEN))) == [[0, 1], [0, 2]]


def test_a_test_palette_unlike_that_of_training_is_refused(tmp_path, load):
    write(tmp_path / "train", [0, 1], palettes=[[BLACK, RED]])
    write(tmp_path / "test", [0, 1], palettes=[[RED, BLACK]])
    with pytest.raises(InputError, match="differs from that of the training masks"):
        data.Kind("segment").fit(load("train")).check(*load("test"))


@pytest.mark.parametrize("follows_stored", [False, True])
def test_a_quarter_turn_shows_in_the_shapes(tmp_path, load, follows_stored):
    stored = (np.arange(20 * 30).reshape(20, 30) % 7 == 0).astype(np.uint8)
    shown = np.rot90(stored, -1)
    mask, exif = stored if follows_stored else shown, Image.Exif()
    exif[274] = 6
    write_png(tmp_path / "masks/a.png", mask)
    write_png(tmp_path / "scores/a.png", 255 * mask)
    (tmp_path / "images").mkdir()
    Image.fromarray(stored).save(tmp_path / "images/a.png", exif=exif)
    [sample] = load()
    for values in (sample.image[..., 0], sample.truth, sample.scores.argmax(axis=2)):
        assert np.array_equal(values, shown)
