from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from mrflearn.inference.options import InferOptions
from mrflearn.io.images import read_mask, write_png
from mrflearn.runtime.errors import InputError, ResultWarning
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.shape import TASK, views
from mrflearn.tasks.shape.cliques import layout
from mrflearn.tasks.shape.geometry import fill, radius, to_complex, to_xy
from mrflearn.tasks.shape.options import ShapeOptions, Start
from mrflearn.tasks.shape.prior import Prior
from mrflearn.tasks.shape.reading import DATASET
from mrflearn.tasks.shape.results import PRESENTER


def mean_score(model, samples, w, metric="dice"):
    return np.mean(
        [PRESENTER(model.options).score(s, model.predict(s, w, InferOptions()))[metric] for s in samples]
    )


def fitted(samples, **options):
    return TASK.prepare(ShapeOptions(kind="shape", **options), samples)


def triplet_weights(scans):
    return scans.w[layout(scans.model.learned.prior)["triplets"]]


def test_nine_scans_are_enough_with_default_settings(scans):
    assert mean_score(scans.model, scans.test, scans.w) > 0.9
    assert scans.w.min() == 0
    assert 0 < np.mean(triplet_weights(scans) != 0) < 0.5


def test_the_prior_beats_the_data_terms_when_a_part_is_hidden(scans):
    hidden = []
    for i, sample in enumerate(scans.test):
        y, x = np.indices(sample.image.shape)
        disc = np.abs(x + 1j * y - sample.truth[3 * i]) < 0.6 * radius(sample.truth)
        hidden.append(replace(sample, image=np.where(disc, np.median(sample.image), sample.image)))
    alone = TASK(ShapeOptions(kind="shape", stiffness=0), scans.model.fitted)
    assert mean_score(scans.model, hidden, scans.w) > mean_score(alone, hidden, scans.w) + 0.01


def test_landmarks_never_reach_prediction(scans):
    class Untouchable:
        image, start = scans.test[0].image, None

        def __getattr__(self, name):
            raise AssertionError(f"prediction looked at {name}")

    blind, seeing = (scans.model.predict(s, scans.w, InferOptions()) for s in (Untouchable(), scans.test[0]))
    np.testing.assert_array_equal(blind.values, seeing.values)


def test_prediction_builds_only_the_triplets_that_survived(scans, monkeypatch):
    built, energies = set(), Prior.energies
    monkeypatch.setattr(Prior, "energies", lambda p, *args: built.add(len(p.triplets)) or energies(p, *args))
    scans.model.predict(scans.test[0], scans.w, InferOptions())
    assert built == {np.count_nonzero(triplet_weights(scans))}


def test_an_object_is_found_at_an_angle_never_seen(scans):
    turned = [
        replace(s, image=np.rot90(s.image), landmarks=-1j * s.truth + 1j * (s.image.shape[1] - 1))
        for s in scans.test
    ]
    assert mean_score(scans.model, turned, scans.w) > 0.88


def test_a_blank_image_gets_the_usual_training_pose(scans):
    blank = replace(scans.test[0], image=np.full((100, 100, 3), 90, np.float32))
    outline = to_complex(scans.model.predict(blank, scans.w, InferOptions()).values)
    assert abs(outline.mean() - (50 + 50j)) < 15
    assert 15 < radius(outline) < 32


@pytest.mark.parametrize("copy", [0, 1])
def test_a_given_start_chooses_between_two_objects(scans, copy):
    sample = scans.test[0]
    truth = sample.truth + copy * sample.image.shape[1]
    start = Start(x=truth.mean().real + 4, y=truth.mean().imag - 4, scale=0.7)
    twins = replace(sample, image=np.tile(sample.image, 2), landmarks=truth, start=start)
    assert mean_score(scans.model, [twins], scans.w) > 0.85


@pytest.mark.parametrize("images", [1, 3, 9])
def test_the_examples_weigh_the_same_for_any_number_of_images(scans, monkeypatch, images):
    monkeypatch.setattr(views, "_VIEWS", 4)
    monkeypatch.setattr(views, "windows_example", lambda prior, evidence, windows, share: share)
    samples = scans.train[:images]
    model = fitted(samples)
    assert sum(share for sample in samples for share in model.examples(sample)) == pytest.approx(4)


def test_listed_control_points_are_used(scans):
    model = fitted(scans.train[:2], control_points=[9, 1, 4, 6])
    assert model.learned.outline.controls.tolist() == [1, 4, 6, 9]
    assert model.blocks()[0].shape == (4,)


def test_a_repeated_closing_point_is_no_control_point(scans):
    closed = [
        replace(sample, landmarks=np.append(sample.truth, sample.truth[0])) for sample in scans.train[:2]
    ]
    outline = fitted(closed).learned.outline
    assert len(outline.controls) == 12
    np.testing.assert_allclose(outline.complete(closed[0].truth[outline.controls]), closed[0].truth)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (slice(1, None), {}, "scan-01 are 11 points, but those of scan-00 are 12"),
        (slice(None, None, -1), {}, "scan-01 and scan-00 run round the object in opposite directions"),
        (slice(None), {"control_points": [0, 5, 12]}, "lists landmark 12, but the outlines have 12"),
    ],
)
def test_outlines_that_do_not_correspond_are_refused(scans, change, options, message):
    first, second = scans.train[:2]
    with pytest.raises(InputError, match=message):
        fitted([first, replace(second, landmarks=second.truth[change])], **options)


@pytest.mark.parametrize("points", [2, 41, [0, 1], [0, 1, 1]])
def test_unusable_control_points_are_refused(points):
    with pytest.raises(ValueError, match=r"control points|twice"):
        ShapeOptions(kind="shape", control_points=points)


def test_predictions_are_written_read_back_and_scored(scans, tmp_path):
    presenter, sample = PRESENTER(scans.model.options, scans.model), scans.test[0]
    presenter.write(sample, Prediction(to_xy(sample.truth + 3 + 4j)), tmp_path, "a")
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "a.png", "a.overlay.png"}
    np.testing.assert_array_equal(
        read_mask(tmp_path / "a.png") > 0, fill(sample.truth + 3 + 4j, sample.image.shape)
    )
    prediction = presenter.read(sample, tmp_path, "a")
    scores = presenter.score(sample, prediction)
    assert scores.keys() == {"dice", "point_error"}
    assert scores["point_error"] == pytest.approx(5)
    assert 0.7 < scores["dice"] < 0.95
    assert list(presenter.pictures(sample, prediction)) == ["input", "prediction", "truth", "error"]


def test_the_plot_has_a_triangle_for_each_survivor(scans):
    figure = Figure()
    PRESENTER(scans.model.options).plot_weights(scans.model, scans.w, figure)
    assert len(figure.axes[0].collections[0].get_segments()) == np.count_nonzero(triplet_weights(scans))


@pytest.fixture
def folder(tmp_path):
    write_png(tmp_path / "images" / "a.png", np.zeros((40, 60), np.uint8))
    for name in ("landmarks", "starts"):
        (tmp_path / name).mkdir()
    (tmp_path / "landmarks" / "a.csv").write_text("x,y\n5,5\n50,5\n30,30\n")
    (tmp_path / "starts" / "a.yaml").write_text("{x: 30, y: 20, angle: 45}")
    return tmp_path


def load(folder, truth):
    dataset = DATASET(ShapeOptions(kind="shape"))
    return dataset.load(*dataset.find(".", folder, truth))


def test_landmark_files_are_not_opened_for_prediction(folder):
    (folder / "landmarks" / "a.csv").write_text("damaged")
    sample = load(folder, truth=False)
    assert (sample.landmarks, sample.start) == (None, Start(x=30, y=20, angle=45))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("landmarks/a.csv", "1,1\n20,20\n", "a.csv: has 2 points"),
        ("landmarks/a.csv", "0.1,0.1\n0.9,0.1\n0.5,0.8\n", "a.csv: .* not as fractions"),
        ("landmarks/a.csv", "100,100\n900,100\n500,800\n", "a.csv: its points lie outside"),
        ("starts/a.yaml", "{x: 30}", "a.yaml: y: Field required"),
        ("starts/a.yaml", "{x: 300, y: 2}", "a.yaml: x and y must lie in the image"),
        ("starts/b.yaml", "{x: 30, y: 2}", "b.yaml: no (image|file) of the same name"),
    ],
)
def test_bad_files_are_named(folder, file, text, message):
    (folder / file).write_text(text)
    with pytest.raises(InputError, match=message):
        load(folder, truth=True)


def write_ring(path, centre, changes):
    points = to_xy(centre + 12 * np.exp(2j * np.pi * np.arange(12) / 12))
    for i, value in changes.items():
        points[i] = value
    rows = "".join(f"{x} {y}\n" for x, y in points)
    path.write_text(f"version: 1\nn_points: 12\n{{\n{rows}}}" if path.suffix == ".pts" else rows)
    return points


def test_pts_files_pair_with_images_by_a_pattern(folder):
    points = write_ring(folder / "images" / "a_outline.pts", 40 + 22j, {})
    dataset = DATASET(ShapeOptions(kind="shape"))
    source = {"images": "images/{name}.png", "landmarks": "images/{name}_outline.pts"}
    np.testing.assert_allclose(to_xy(dataset.load(*dataset.find(source, folder, True)).truth), points - 1)


@pytest.mark.parametrize("placeholder", [0, -1, -999, 999])
@pytest.mark.parametrize("name", ["a.csv", "a.pts"])
def test_hidden_landmarks_are_named(folder, name, placeholder):
    (folder / "landmarks" / "a.csv").unlink()
    write_ring(folder / "landmarks" / name, 40 + 22j, {2: placeholder, 3: placeholder})
    with pytest.raises(InputError, match=f"{name}: .* hidden landmarks: 3, 4"):
        load(folder, truth=True)


def test_an_object_may_touch_the_corner(folder):
    write_ring(folder / "landmarks" / "a.csv", 12 + 12j, {7: 0})
    with pytest.warns(ResultWarning, match="a.csv: .* 8. They are taken as real"):
        assert load(folder, truth=True).truth[7] == 0
