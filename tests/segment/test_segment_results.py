import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from sklearn import metrics
from support import model_data as data

from mrflearn.inference.options import InferOptions
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.grid import place_windows
from mrflearn.tasks.pictures import class_colours
from mrflearn.tasks.segment.filters import in_lanes, smoothed
from mrflearn.tasks.segment.patches import Patches
from mrflearn.tasks.segment.scene import make_scene
from mrflearn.tasks.segment.slices import slices_through
from mrflearn.tasks.segment.synthetic import SegmentData, make_data


def test_totals_are_those_of_all_pixels_together():
    rng, kind = np.random.default_rng(0), data.Kind("segment", classes=["background", "b", "c", "unseen"])
    pairs = [(rng.integers(-1, n, (9, 3 * n)), rng.integers(0, 3, (9, 3 * n))) for n in (2, 3)]
    presenter = kind.presenter()
    total = presenter.total(
        [presenter.tally(make_scene(kind.options, t, mask=t), Prediction(p)) for t, p in pairs]
    )
    truth, given = np.concatenate([(t[t >= 0], p[t >= 0]) for t, p in pairs], axis=1)
    assert total["confusion"] == metrics.confusion_matrix(truth, given, labels=range(4)).tolist()
    assert total["accuracy"] == pytest.approx(metrics.accuracy_score(truth, given))
    assert total["miou"] == pytest.approx(metrics.jaccard_score(truth, given, average="macro"))
    dices = metrics.f1_score(truth, given, average=None)
    assert list(total["dice"].values()) == pytest.approx([*dices, np.nan], nan_ok=True)
    assert total["foreground_dice"] == pytest.approx(dices[1:].mean())


@pytest.mark.parametrize("shape", [(30, 31), (12, 11, 13)])
def test_without_edges_the_cascade_is_a_box(shape):
    values = np.random.default_rng(0).random((*shape, 17))
    result = smoothed(in_lanes(values), np.zeros((1, *shape), np.float32), 1, 3, None)
    inside = (slice(4, -4),) * len(shape)
    expected = uniform_filter(values, 9, axes=range(len(shape)))
    np.testing.assert_allclose(result[:, :17].reshape(values.shape)[inside], expected[inside], atol=1e-5)


def test_the_filter_stops_at_edges_and_at_thick_slices():
    side = np.indices((4, 9, 9), np.float32)[2] // 5
    noisy = side + np.random.default_rng(0).normal(0, 0.3, side.shape)
    result = smoothed(in_lanes(noisy[..., None]), side[None], 10, 3, None)[:, 0]
    assert np.abs(result - side.ravel()).max() < 0.2
    depth = np.indices(side.shape)[0].reshape(-1, 1)
    np.testing.assert_allclose(
        smoothed(in_lanes(depth), side[None], 0, 1, (5, 1, 1))[:, :1], depth, atol=1e-5
    )


def test_windows_and_the_summed_graph_have_the_energy_of_the_whole(tmp_path, load):
    data.write_segments(tmp_path, scores=np.asarray)
    model, rng = data.Kind("segment", neighbours=8, reach=2).fit(samples := load()), np.random.default_rng(0)
    w, labels = rng.normal(size=sum(b.size for b in model.blocks())), rng.integers(0, 3, 24 * 30)
    whole, windows = model.graph(samples[0]), [np.s_[2:8, 3:10], np.s_[15:21, 20:27]]
    assert model.graph_at(samples[0], w).energy(labels, w) == pytest.approx(whole.energy(labels, w), rel=1e-4)
    nodes = Patches.of((24, 30), windows).nodes.ravel()
    [example] = model.examples(samples[0], windows)
    expected = whole.subgraph(np.isin(np.arange(24 * 30), nodes)).energy(labels[nodes], w)
    assert example.graph.energy(labels[nodes], w) == pytest.approx(expected, rel=1e-4)


def test_windows_go_to_a_small_object_and_do_not_pile_up():
    kind, mask = data.Kind("segment"), np.zeros((200, 200), int)
    mask[50:56, 80:86] = 1
    sample = make_scene(kind.options, mask, 0.001 + 0.9 * np.roll(mask, 1, axis=0), mask)
    model = kind.fit([sample])
    [example] = model.examples(sample, place_windows(model.hard_examples(sample), [8, 8], 100, [0]))
    assert example.truth.mean() > 30 * mask.mean()
    assert len(example.truth) < 0.5 * 100 * 64


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Training and test samples like the demo's."""
    make_data(SegmentData(train=5, test=4, size=48, stride=4), folder := tmp_path_factory.mktemp("shapes"))
    return [data.load(data.Kind("segment"), split, folder) for split in ("train", "test")]


@pytest.mark.parametrize("holes", ["band", "scribbles"])
def test_masks_with_holes_still_beat_the_scores(shapes, holes):
    kind, (train, test), samples = data.Kind("segment"), shapes, []
    for sample in train:
        mask = sample.truth
        inner = np.abs(uniform_filter(np.eye(4)[mask], (3, 3, 1)).max(axis=2) - 1) < 1e-6
        known = inner if holes == "band" else np.indices(mask.shape).sum(axis=0) % 16 == 0
        samples.append(make_scene(kind.options, sample.image, sample.scores, np.where(known, mask, -1)))
    w = data.learn(kind, samples, epochs=60).w
    before = np.mean([sample.full_scores().argmax(axis=2) != sample.truth for sample in test])
    assert 1 - data.mean_scores(kind, test, w)["accuracy"] < before


def test_a_class_that_the_holes_swallow_is_guessed_from_the_scores():
    kind, mask = data.Kind("segment"), np.zeros((30, 30), int)
    mask[:, 10:13] = 1
    holed = np.where((np.abs(np.arange(30) - 11) < 4) & (np.arange(30) > 0)[:, None], -1, mask)
    sample = make_scene(kind.options, mask, 0.1 + 0.8 * mask, holed)
    [example] = kind.fit([sample]).examples(sample)
    assert np.array_equal(example.guess, mask.ravel())


def test_the_temperature_makes_confidence_match_accuracy(shapes):
    kind, (train, test) = data.Kind("segment", confidence=True), shapes
    w = 5 * data.learn(kind, train[:1], epochs=30).w

    def surprise(model):
        shares = [model.predict(s, w, InferOptions()).extras["probabilities"] for s in test]
        return -np.mean(
            np.log([np.take_along_axis(p, s.truth[..., None], 2) for p, s in zip(shares, test, strict=True)])
        )

    assert surprise(kind.model.calibrate(train[1:], w, InferOptions())) < 0.7 * surprise(kind.model)


def test_the_report_names_classes_and_shows_before_and_after(run):
    sets = "data.synthetic={train: 3, test: 1, size: 48}", "model.classes=['<b>', '$a^$', box, rod]"
    out = run(Path("segment-demo"), *(f"--set={text}" for text in sets), report=True)
    page, figures = (out / "report.html").read_text("utf-8"), json.loads((out / "metrics.json").read_text())
    assert 'alt="image, scores alone, result, truth, changed"' in page
    before, after = (f"{100 * figures[side]['iou']['<b>']:.1f}" for side in ("baseline", "total"))
    assert re.search(rf"&lt;b&gt;</td><td>[\d.]+</td><td>{before}</td><td>{after}<", page)
    assert (out / "figures/confusion.png").exists()


def test_test_images_need_no_masks(tmp_path, run):
    for split in ("train", "test"):
        data.write_segments(tmp_path / split, count=1, scores=np.asarray)
    shutil.rmtree(tmp_path / "test/masks")
    out = run("model: {kind: segment}\ndata: {train: train, test: test}", report=True)
    assert (out / "predictions/0.png").exists()
    assert 'alt="image, scores alone, result, changed"' in (out / "report.html").read_text("utf-8")


def test_every_class_has_its_own_colour():
    colours = class_colours(255).astype(int)
    assert (np.abs(colours[:, None] - colours).sum(axis=2) + 999 * np.eye(255)).min() > 20


def test_slices_pass_through_the_object_in_true_proportions():
    labels = np.zeros((4, 10, 12), int)
    labels[1, 7, 2] = 1
    view = slices_through(labels, (3, 1, 1))
    assert view(labels)[~view.outside].sum() == 1 + 3 + 3
