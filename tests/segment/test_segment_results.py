"""A segmentation's figures, pictures and report."""

import json

import numpy as np
import pytest
from support import model_data as data

from mrflearn.tasks.base import Prediction
from mrflearn.tasks.pictures import class_colours
from mrflearn.tasks.segment.results import slices_through
from mrflearn.tasks.segment.scene import make_scene

pytestmark = pytest.mark.usefixtures("one_thread")

IMAGES, MASKS, SCORES = data.scored_blobs(0, 3)


def test_totals_are_those_of_all_pixels_together():
    rng = np.random.default_rng(0)
    task = data.Kind("segment", classes=["background", "b", "c", "unseen"]).task
    pairs = [(rng.integers(-1, n, (9, 3 * n)), rng.integers(0, 3, (9, 3 * n))) for n in (2, 3)]
    total = task.metrics([task.score(make_scene(task.options, t, mask=t), Prediction(p)) for t, p in pairs])
    truth, given = np.concatenate([(t[t >= 0], p[t >= 0]) for t, p in pairs], axis=1)
    assert total["confusion"] == np.histogram2d(truth, given, np.arange(5))[0].tolist()
    assert total["accuracy"] == pytest.approx(np.mean(truth == given))
    assert total["miou"] == pytest.approx(data.ious(truth, given, 3).mean())
    dices = 2 * np.bincount(truth[truth == given]) / (np.bincount(truth) + np.bincount(given))
    assert list(total["dice"].values()) == pytest.approx([*dices, np.nan], nan_ok=True)
    assert total["foreground_dice"] == pytest.approx(dices[1:].mean())


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (1, 1 / 3), (2, 0)])
def test_boundary_iou_sees_only_the_band(shift, expected):
    task, columns = data.Kind("segment").task, np.indices((100, 400))[1]  # The band is 2 pixels wide.
    sample = make_scene(task.options, columns, mask=(columns >= 200).astype(int))
    row = task.score(sample, Prediction((columns >= 200 + shift).astype(int))).row
    assert row["boundary_iou"] == pytest.approx(expected)
    assert row["accuracy"] == pytest.approx(1 - shift / 400)


def test_a_sample_s_row_leaves_out_ignored_pixels():
    task, mask = data.Kind("segment").task, np.array([[0, 0, 0, 1, 255]])
    row = task.score(make_scene(task.options, mask, mask=mask), Prediction(np.array([[0, 0, 1, 1, 2]]))).row
    assert (row["accuracy"], row["iou"]) == pytest.approx((3 / 4, (2 / 3 + 1 / 2) / 2))


def test_the_demo_helps_and_its_report_names_the_classes(tmp_path, monkeypatch):
    # Arranging the figures takes longer than all the rest, and drawing them still reads the names.
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
    monkeypatch.setattr("mrflearn.experiment.report.plots.objective_plot", lambda _: b"")
    sets = "data.synthetic={scene: motorcycle, train: 1, test: 1, size: 64}", "model.classes=['<b>', '$a^$']"
    data.command("run", "segment-demo", "-o", tmp_path, *(f"--set={text}" for text in sets))
    page = (tmp_path / "report.html").read_text("utf-8")
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert figures["total"]["miou"] > figures["baseline"]["miou"]
    assert "&lt;b&gt;" in page
    assert "<b></td>" not in page


def test_pictures_show_before_and_after():
    task = data.Kind("segment").task
    for mask, truth in ((MASKS[0], ["truth"]), (None, [])):
        sample = make_scene(task.options, IMAGES[0], SCORES[0], mask)
        shown = task.pictures(sample, Prediction(MASKS[0]))
        assert list(shown) == ["image", "scores alone", "result", *truth, "changed"]


def test_every_class_has_its_own_colour():
    colours = class_colours(255).astype(int)
    assert (np.abs(colours[:, None] - colours).sum(axis=2) + 999 * np.eye(255)).min() > 20


def test_slices_pass_through_the_object_in_true_proportions():
    labels = np.zeros((4, 10, 12), int)
    labels[1, 7, 2] = 1
    view = slices_through(labels, (3, 1, 1))
    assert labels[view][view[0] >= 0].sum() == 1 + 3 + 3
