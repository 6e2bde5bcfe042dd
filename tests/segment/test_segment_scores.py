import numpy as np
import pytest
import tifffile
from scipy.ndimage import map_coordinates
from scipy.special import expit, log_softmax, softmax
from support import model_data as data

from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError, ResultWarning
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import make_scene

IMAGE = np.zeros((12, 16, 3), np.uint8)
LOGITS = np.random.default_rng(0).normal(0, 2, (12, 16, 5)).astype(np.float32)


def scene(scores, **options):
    return make_scene(SegmentOptions(**options), IMAGE, scores)


@pytest.mark.parametrize(
    "form",
    [np.asarray, lambda s: s.transpose(2, 0, 1), lambda s: s.transpose(2, 0, 1)[None], lambda s: s[None]],
)
def test_channels_may_be_first_or_last(form):
    assert np.array_equal(scene(form(LOGITS)).scores, LOGITS)


def test_a_coarse_map_is_resized_with_its_centres_aligned():
    coarse = LOGITS[:3, :4]
    places = np.meshgrid((np.arange(12) - 1.5) / 4, (np.arange(16) - 1.5) / 4, range(5), indexing="ij")
    expected = map_coordinates(coarse, places, order=1, mode="nearest")
    np.testing.assert_allclose(scene(coarse.transpose(2, 0, 1), labels=5).full_scores(), expected, atol=1e-5)


def test_one_channel_is_the_second_of_two_classes():
    logit = LOGITS[..., 0]
    np.testing.assert_allclose(softmax(scene(logit).scores, axis=2), scene(expit(logit)).scores, atol=1e-6)
    assert np.array_equal(scene(expit(logit)).scores.argmax(axis=2), logit > 0)


@pytest.mark.parametrize("impossible", [-np.inf, -1e9, -65504])
def test_saturated_scores_give_the_costs_of_zero_probabilities(tmp_path, load, impossible):
    def without_worst(logits, value):
        return np.where(logits == logits.min(axis=2, keepdims=True), value, log_softmax(logits, axis=2))

    data.write_segments(tmp_path / "a", scores=lambda s: without_worst(s, impossible))
    data.write_segments(tmp_path / "b", scores=lambda s: np.exp(without_worst(s, -np.inf)))
    graphs = [data.Kind("segment").fit(load(name)).graph(load(name)[0]) for name in "ab"]
    np.testing.assert_allclose(*(graph.unaries[0].features for graph in graphs), atol=0.02)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (LOGITS[1:], r"\(11, 16, 5\), but the image is 12×16"),
        (LOGITS.transpose(1, 0, 2), "reverse order"),
        (LOGITS * np.nan, "Replace NaN"),
        (LOGITS - np.inf, "a class that is possible"),
        (LOGITS.argmax(axis=2), "looks like labels"),
    ],
)
def test_bad_scores_are_named(scores, message):
    with pytest.raises(InputError, match=f"the scores: .*{message}"):
        scene(scores)


@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("a.png", lambda path, p: write_png(path, 255 * p)),
        ("a.png", lambda path, p: write_png(path, np.rint(65535 * p).astype(np.uint16))),
        ("a.tif", tifffile.imwrite),
        ("a.tif", lambda path, p: tifffile.imwrite(path, np.stack([1 - p, p]), photometric="minisblack")),
        ("a.npz", lambda path, p: np.savez(path, anything=p.astype(np.float16))),
    ],
)
def test_a_probability_in_any_format(tmp_path, load, file, write):
    write_png(tmp_path / "images/a.png", IMAGE)
    (tmp_path / "scores").mkdir()
    write(tmp_path / "scores" / file, share := expit(LOGITS[..., 0]))
    np.testing.assert_allclose(load(truth=False)[0].scores, np.dstack([1 - share, share]), atol=0.003)
    assert data.Kind("segment").dataset.from_paths([tmp_path])[0].files["scores"].name == file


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


def test_a_faint_picture_stays_faint_and_a_set_of_them_is_named(tmp_path, load):
    for role in ("images", "masks", "scores"):
        write_png(tmp_path / role / "a.png", np.eye(8, dtype=int))
    assert load()[0].scores[..., 1].max() == pytest.approx(1 / 255)
    with pytest.warns(ResultWarning, match=r"a\.png: .*the same class everywhere"):
        data.Kind("segment").fit(load())
