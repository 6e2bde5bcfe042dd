from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from mrflearn.inference.options import InferOptions
from mrflearn.io.images import read_mask, write_png
from mrflearn.io.landmarks import write_landmarks
from mrflearn.runtime.errors import InputError, ResultWarning
from mrflearn.tasks.base import Origin, Prediction
from mrflearn.tasks.shape import TASK, graphs
from mrflearn.tasks.shape.geometry import fill, radius, to_complex, to_xy
from mrflearn.tasks.shape.prior import Prior
from mrflearn.tasks.shape.samples import ShapeSample, Start
from mrflearn.tasks.shape.synthetic import SyntheticShapes, draw_shape
from mrflearn.tasks.shape.task import ShapeOptions


def mean_score(task, samples, w, metric="dice"):
    return np.mean([task.score(s, task.predict(s, w, InferOptions())).row[metric] for s in samples])


def fitted(samples, **options):
    return TASK.prepare(ShapeOptions(kind="shape", **options), samples)


def triplet_weights(scans):
    return scans.task.triplet_weights(scans.w)


def test_nine_scans_are_enough_with_default_settings(scans):
    assert mean_score(scans.task, scans.test, scans.w) > 0.9
    assert scans.w.min() == 0
    assert 0 < np.mean(triplet_weights(scans) != 0) < 0.5


def test_the_prior_beats_the_data_terms_when_a_part_is_hidden(scans):
    hidden = []
    for i, sample in enumerate(scans.test):
        y, x = np.indices(sample.image.shape)
        disc = np.abs(x + 1j * y - sample.truth[3 * i]) < 0.6 * radius(sample.truth)
        hidden.append(replace(sample, image=np.where(disc, np.median(sample.image), sample.image)))
    alone = TASK(scans.quick.options.model_copy(update={"stiffness": 0}), scans.task.statistics)
    assert mean_score(scans.quick, hidden, scans.w) > mean_score(alone, hidden, scans.w) + 0.01


def test_calibration_stiffens_a_prior_that_is_too_weak(scans):
    weak = scans.w.copy()
    scans.task.triplet_weights(weak)[:] /= 64
    calibrated = scans.quick.calibrate(scans.train[:1], weak, InferOptions())
    assert calibrated.statistics.stiffness > 16  # Where the search starts.


def test_landmarks_never_reach_prediction(scans):
    class Untouchable:
        image, start = scans.test[0].image, None

        def __getattr__(self, name):
            raise AssertionError(f"prediction looked at {name}")

    blind, seeing = (scans.quick.predict(s, scans.w, InferOptions()) for s in (Untouchable(), scans.test[0]))
    np.testing.assert_array_equal(blind.values, seeing.values)


def test_prediction_builds_only_the_triplets_that_survived(scans, monkeypatch):
    built, energies = set(), Prior.energies
    monkeypatch.setattr(Prior, "energies", lambda p, *args: built.add(len(p.triplets)) or energies(p, *args))
    scans.quick.predict(scans.test[0], scans.w, InferOptions())
    assert built == {np.count_nonzero(triplet_weights(scans))}


def test_an_object_is_found_at_an_angle_never_seen(scans):
    turned = [
        replace(s, image=np.rot90(s.image), landmarks=-1j * s.truth + 1j * (s.image.shape[1] - 1))
        for s in scans.test[:2]
    ]
    assert mean_score(scans.quick, turned, scans.w) > 0.88


def test_a_blank_image_gets_the_usual_training_pose(scans):
    blank = replace(scans.test[0], image=np.full((100, 100, 3), 90, np.float32))
    outline = to_complex(scans.quick.predict(blank, scans.w, InferOptions()).values)
    assert abs(outline.mean() - (50 + 50j)) < 15
    assert 15 < radius(outline) < 32


@pytest.mark.parametrize("copy", [0, 1])
def test_a_given_start_chooses_between_two_objects(scans, copy):
    sample = scans.test[0]
    truth = sample.truth + copy * sample.image.shape[1]
    start = Start(x=truth.mean().real + 4, y=truth.mean().imag - 4, scale=0.7)
    twins = replace(sample, image=np.tile(sample.image, 2), landmarks=truth, start=start)
    assert mean_score(scans.quick, [twins], scans.w) > 0.85


@pytest.mark.parametrize("images", [1, 3, 5])
def test_the_examples_weigh_the_same_for_any_number_of_images(scans, monkeypatch, images):
    monkeypatch.setattr(graphs, "_VIEWS", 2)
    monkeypatch.setattr(graphs, "windows_example", lambda prior, evidence, windows, share: share)
    samples = scans.train[:images]
    task = fitted(samples)
    assert sum(share for sample in samples for share in task.examples(sample)) == pytest.approx(2)


def test_listed_control_points_are_used(scans):
    task = fitted(scans.train[:2], control_points=[9, 1, 4, 6])
    assert task.statistics.outline.controls.tolist() == [1, 4, 6, 9]
    assert task.blocks()[0].shape == (4,)


def test_a_repeated_closing_point_is_no_control_point(scans):
    closed = [
        replace(sample, landmarks=np.append(sample.truth, sample.truth[0])) for sample in scans.train[:2]
    ]
    outline = fitted(closed).statistics.outline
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
    task, sample = scans.task, scans.test[0]
    task.write(sample, Prediction(to_xy(sample.truth + 3 + 4j)), tmp_path, "a")
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "a.png", "a.overlay.png"}
    np.testing.assert_array_equal(
        read_mask(tmp_path / "a.png") > 0, fill(sample.truth + 3 + 4j, sample.image.shape)
    )
    prediction = task.read(sample, tmp_path, "a")
    scores = task.score(sample, prediction).row
    assert scores.keys() == {"dice", "point_error"}
    assert scores["point_error"] == pytest.approx(5)
    assert 0.7 < scores["dice"] < 0.95
    assert list(task.pictures(sample, prediction)) == ["input", "prediction", "truth", "error"]


def test_the_plot_has_a_triangle_for_each_survivor(scans):
    figure = Figure()
    scans.task.plot_weights(scans.w, figure)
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
    task = TASK(ShapeOptions(kind="shape"))
    return task.load(*task.find(".", folder, truth))


def test_a_folder_to_predict_brings_its_starts(folder):
    task = TASK(ShapeOptions(kind="shape"))
    assert task.load(*task.from_paths([folder])).start == Start(x=30, y=20, angle=45)
    assert task.load(*task.from_paths([folder / "images/a.png"])).start is None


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
    task = TASK(ShapeOptions(kind="shape"))
    source = {"images": "images/{name}.png", "landmarks": "images/{name}_outline.pts"}
    np.testing.assert_allclose(to_xy(task.load(*task.find(source, folder, True)).truth), points - 1)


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


@pytest.fixture(scope="module")
def leaves():
    drawn = (draw_shape(SyntheticShapes(size=96), np.random.default_rng(i)) for i in range(4))
    return [ShapeSample(str(i), *leaf, origin=Origin(landmarks=f"{i}.csv")) for i, leaf in enumerate(drawn)]


@pytest.mark.parametrize(
    ("change", "reading"),
    [
        (lambda z: 1j * z.conj(), "transposed"),
        (lambda z: z.conj() + 95j, "flipped top to bottom"),
        (lambda z: 95 + 95j - z, "turned by half a turn"),
        (lambda z: z / 2, "multiplied by 2"),
    ],
)
def test_landmarks_that_fit_their_images_far_better_in_another_way_are_refused(leaves, change, reading):
    with pytest.raises(InputError, match=rf"3\.csv: .* when {reading}\."):
        fitted([replace(leaf, landmarks=change(leaf.truth)) for leaf in leaves])


@pytest.mark.parametrize("marked_upright", [False, True])
@pytest.mark.parametrize("orientation", [3, 6])
def test_landmarks_follow_a_photograph_that_exif_turns(leaves, folder, orientation, marked_upright):
    image, truth, exif = leaves[0].image[:, :88].astype(np.uint8), leaves[0].truth, Image.Exif()
    exif[274] = orientation
    stored = {3: (np.rot90(image, 2), 87 + 95j - truth), 6: (np.rot90(image), 87j - 1j * truth)}[orientation]
    Image.fromarray(stored[0]).save(folder / "images" / "a.png", exif=exif)
    write_landmarks(folder / "landmarks" / "a.csv", to_xy(truth if marked_upright else stored[1]))
    np.testing.assert_allclose(load(folder, truth=True).truth, truth)


def test_a_scan_of_any_range_is_read(folder):
    write_png(folder / "images" / "a.png", np.tile(np.uint16([1000, 1100, 1500]), (40, 20)))
    assert load(folder, truth=True).image[0, :3].tolist() == [0, 51, 255]
