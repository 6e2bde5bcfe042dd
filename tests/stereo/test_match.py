"""Stereo from two images alone, with the weights that ship."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from support.stereo_scenes import bad, scene, write_scene

import mrflearn
from mrflearn import InputError
from mrflearn.io.images import write_png

LEFT, RIGHT, TRUTH = scene()
MIDDLEBURY = "cam0=[500 0 40; 0 500 20; 0 0 1]\n doffs= 2.5\nbaseline=120\n"
KITTI = """calib_time: 09-Jan-2012 13:57:47
S_rect_00: 9.6e+01 4.8e+01
{}: 5e+02 0 40 45 0 5e+02 20 0.2 0 0 1 0.003
{}: 5e+02 0 42.5 -59955 0 5e+02 20 2.2 0 0 1 0.003
"""


@pytest.fixture(scope="module")
def plain():
    return mrflearn.match(LEFT, RIGHT, threads=1)


def read_pfm(path):
    return iio.imread(path, plugin="pillow")


def test_disparity_validity_confidence_and_depth(plain):
    assert [a.dtype for a in (plain.disparity, plain.valid, plain.confidence)] == ["f4", bool, "f4"]
    assert bad(plain.disparity, TRUTH) < 0.04
    assert np.median(abs(plain.disparity - TRUTH)) < 0.15  # Whole numbers would give 0.25.
    hidden = np.s_[14:34, 40:46]  # By the box.
    assert plain.valid[hidden].mean() < 0.3 < 0.8 < plain.valid.mean()
    wrong = abs(plain.disparity - TRUTH) > 2
    assert (
        0 <= plain.confidence.min() < plain.confidence[wrong].mean() < 0.8 < np.median(plain.confidence) <= 1
    )
    assert len(np.unique(plain.confidence)) > 100
    expected = np.where(plain.valid, 500 * 0.1 / (plain.disparity + 2), np.nan)
    np.testing.assert_allclose(plain.depth(500, 0.1, doffs=2), expected, rtol=1e-6)
    assert np.isnan(plain.depth(500, 0.1, doffs=-100)).all()
    with pytest.raises(InputError, match="positive"):
        plain.depth(500, -0.1)


@pytest.mark.parametrize("more", [{"shift": 45}, {"near": 50}, {"shift": -8}])
def test_the_range_comes_from_the_pair(more):
    left, right, truth = scene(1, (48, 200), **more)
    found = mrflearn.match(left, right)
    assert np.mean(abs(found.disparity - truth)[:, 112:160] > 1) < 0.1


@pytest.mark.parametrize("far", [0, 3])
def test_the_range_holds_a_small_near_thing(far):
    wall, thing = scene(6, (64, 203))[0], scene(7)[0][:16, :16] // 2
    left, right = wall[:, :200].copy(), wall[:, far : 200 + far].copy()
    left[24:40, 120:136] = right[24:40, 50:66] = thing
    found = mrflearn.match(left, right)
    assert np.median(found.disparity[24:40, 120:136]) == pytest.approx(70, abs=0.5)
    assert np.median(found.disparity) == pytest.approx(far, abs=0.1)
    assert np.median(found.confidence) > 0.9


@pytest.mark.parametrize(("side", "ends"), [(12, {}), (12, {"max_disparity": 30}), (6, {})])
def test_a_thing_too_small_for_the_survey_is_found_or_else_not_valid(monkeypatch, side, ends):
    monkeypatch.setattr("mrflearn.tasks.stereo.survey._PIXELS", 4000)  # As if this were a photograph.
    wall, thing = scene(6, (96, 203), near=3)[0], scene(7)[0][:side, :side] // 2
    left, right = wall[:, :200].copy(), wall[:, 3:].copy()
    left[42 : 42 + side, 150 : 150 + side] = right[42 : 42 + side, 60 : 60 + side] = thing
    found, rim = mrflearn.match(left, right, **ends), side // 2 - 3
    middle = np.s_[42 + rim : 48 + rim, 150 + rim : 156 + rim]
    if side == 12 and not ends:
        assert (found.valid[middle] & (abs(found.disparity[middle] - 90) < 1)).all()
    else:
        assert not found.valid[middle].any()
        assert found.confidence[middle].max() < 0.71 < 0.9 < np.median(found.confidence)
    assert found.valid.mean() > 0.9
    assert np.median(found.disparity) == pytest.approx(3, abs=0.1)


def test_a_range_that_is_given_is_obeyed_and_what_lies_beyond_is_not_valid():
    left, right, truth = scene(2, (48, 160), near=30)
    for ends, beyond in (({"max_disparity": 15}, truth > 15), ({"min_disparity": 20}, truth < 20)):
        found = mrflearn.match(left, right, **ends)
        assert ends.get("min_disparity", 0) <= found.disparity.min()
        assert found.disparity.max() <= ends.get("max_disparity", 99)
        assert found.valid[beyond].mean() < 0.05 < 0.7 < found.valid[~beyond].mean()
        assert found.confidence[beyond].mean() < 0.1


@pytest.mark.parametrize("off", [{"lower": 0.5}, {"lower": 2}, {"lower": -3}, {"lower": 1, "roll": 2}])
def test_rows_that_are_a_little_apart_are_put_right(plain, off):
    assert bad(mrflearn.match(*scene(**off)[:2]).disparity, TRUTH) < bad(plain.disparity, TRUTH) + 0.02


@pytest.mark.parametrize(
    ("left", "right", "cause"),
    [
        (RIGHT, LEFT, "swapped"),
        (LEFT, scene(1)[1], "unrelated"),
        (np.full_like(LEFT, 9), RIGHT, "unrelated"),
        (LEFT, LEFT, "same view"),
        (LEFT, scene(noise=5)[0], "same view"),
        (LEFT, scene(lower=5)[1], r"not rectified.* 5\.0 pixels"),
        (LEFT, RIGHT[:-1], "same size"),
        (LEFT[0], RIGHT[0], "expected an image"),
        ("left.png", RIGHT, "left"),
    ],
)
def test_what_cannot_be_matched_is_refused_with_the_cause(left, right, cause):
    with pytest.raises(InputError, match=cause):
        mrflearn.match(left, right)


def test_hard_but_honest_scenes_are_not_refused():
    left, right, truth = scene(3, (96, 160), noise=25)
    noisy = mrflearn.match(left, right)
    assert bad(noisy.disparity, truth, 2) < 0.15 < 0.6 < noisy.valid.mean()
    left, right, truth = scene(4, (96, 160))
    assert bad(mrflearn.match(left // 8, right // 16).disparity, truth, 2) < 0.1
    left[:70] = right[:70] = 255
    assert bad(mrflearn.match(left, right).disparity[75:], truth[75:]) < 0.1
    fence = np.tile(LEFT[:, :12], 10)
    found = mrflearn.match(fence[:, :96], fence[:, 5:101], max_disparity=11)
    assert bad(found.disparity, 5 + 0 * TRUTH) < 0.02
    rng = np.random.default_rng(0)
    reeds = gaussian_filter(rng.normal(size=(40, 100)), (25, 1))  # Nothing tells one row from the next.
    reeds = 128 + 30 * reeds / reeds.std()
    left, right = (reeds[:, x : x + 64] + rng.normal(0, 2, (40, 64)) for x in (0, 20))
    found = mrflearn.match(left.astype(np.uint8), right.astype(np.uint8))
    assert np.median(found.disparity) == pytest.approx(20, abs=0.5)


def test_the_remedies_for_negative_disparities_work_in_python_and_at_the_shell(cli):
    left, right, truth = scene(shift=-20)
    with pytest.raises(
        InputError, match=r"--set model.min_disparity=-24, or min_disparity=-24 .*check=False"
    ):
        mrflearn.match(left, right)
    for remedy in ({"check": False}, {"min_disparity": np.int8(-24), "max_disparity": np.int8(120)}):
        assert bad(mrflearn.match(left, right, **remedy).disparity, truth) < 0.05
    write_scene("a", left, right, truth)
    cli("match", "left", "right", "-o", "out", "--set", "model.min_disparity=-24", "--max-disparity", 9)
    assert bad(read_pfm("out/predictions/a.pfm"), truth) < 0.05


@pytest.mark.parametrize(
    ("ends", "problem"),
    [((0, 0), "above"), ((0.5, 9), "integer"), ((0, 10**6), "at most"), ((0, 20_000), "20,001 disparities")],
)
def test_impossible_ranges(ends, problem):
    with pytest.raises(InputError, match=problem):
        mrflearn.match(LEFT, RIGHT, min_disparity=ends[0], max_disparity=ends[1])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (3, 5), (40, 40)])
def test_tiny_and_blank_images(shape):
    found = mrflearn.match(np.full((*shape, 3), 255, np.uint8), np.ones(shape))
    assert found.disparity.shape == shape
    assert np.isfinite(found.disparity).all()
    assert found.confidence.max() < 0.5
    assert not found.valid.any()


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_any_number_of_bits_in_16(plain, cli, white):
    left, right = (np.rint(image * (white / 255)).astype(np.uint16) for image in (LEFT, RIGHT))
    write_scene("a", left, right, TRUTH)
    cli("match", "left/a.png", "right/a.png", "-o", "out")
    assert np.array_equal(read_pfm("out/predictions/a.pfm"), found := mrflearn.match(left, right).disparity)
    assert np.mean(abs(found - plain.disparity) > 0.2) < 0.01


def test_threads_and_strips_change_nothing_that_shows(monkeypatch):
    left, right, truth = scene(5, (130, 180), lower=1)
    whole = mrflearn.match(left, right, threads=1)
    monkeypatch.setattr("mrflearn.tasks.stereo.solver._TILE", (5, 17))
    np.testing.assert_equal(vars(mrflearn.match(left, right, threads=3)), vars(whole))
    monkeypatch.setattr("mrflearn.tasks.stereo.real_scenes._STRIP_BYTES", 1)
    assert 0 <= np.mean(abs(mrflearn.match(left, right).disparity - whole.disparity) > 0.5) < 0.01
    assert bad(whole.disparity, truth) < 0.03


def test_two_folders_of_which_one_pair_is_bad(plain, cli):
    write_scene("a", RIGHT, LEFT, TRUTH)
    write_scene("b", LEFT, RIGHT, TRUTH)
    write_png(Path("left/c.png"), LEFT)
    write_png(Path("right/d.png"), RIGHT)
    message = cli("match", "left", "right", "-o", "out", status=2)
    assert all(part in message for part in ("swapped", "c.png: no such file", "d.png: no such file"))
    Path("left/c.png").unlink()
    Path("right/d.png").unlink()
    folder = Path("out/predictions")
    assert {path.stem for path in folder.rglob("*.*")} == {"b"}
    assert np.array_equal(read_pfm(folder / "b.pfm"), plain.disparity)
    assert np.array_equal(iio.imread(folder / "valid/b.png"), 255 * plain.valid)
    np.testing.assert_allclose(iio.imread(folder / "confidence/b.png"), 255 * plain.confidence, atol=0.51)
    cli("match", "left", "right", "-o", "anyway", "--set", "model.check=false")
    assert Path("anyway/predictions/a.pfm").exists()


@pytest.mark.parametrize(
    "text", [MIDDLEBURY, KITTI.format("P_rect_00", "P_rect_01"), KITTI.format("P2", "P3"), None]
)
def test_depth_and_points_from_a_calibration(plain, cli, text):
    write_scene("000007_10", LEFT, RIGHT, TRUTH)
    Path("calib").mkdir()
    Path("calib/000007.txt").write_text(text or "")
    given = ["--calib", "calib/000007.txt" if text == MIDDLEBURY else "calib"]
    cli("match", "left", "right", "-o", "out", *(given if text else ["--focal", 500, "--baseline", 120]))
    depth, centre = plain.depth(500, 120, 2.5 if text else 0), (40, 20) if text else (47.5, 23.5)
    stored = read_pfm("out/predictions/depth/000007_10.pfm")
    np.testing.assert_allclose(stored, np.nan_to_num(depth, nan=np.inf), rtol=1e-5)

    header, body = Path("out/predictions/points/000007_10.ply").read_bytes().split(b"end_header\n")
    points, (y, x) = np.frombuffer(body, "3<f4, 3u1"), np.nonzero(np.isfinite(depth))
    assert header.startswith(b"ply\nformat binary_little_endian 1.0\nelement vertex %d\n" % len(y))
    seen = 500 * points["f0"][:, :2] / points["f0"][:, 2:] + centre
    np.testing.assert_allclose(seen, np.column_stack([x, y]), atol=1e-3)
    assert np.array_equal(points["f0"][:, 2], stored[y, x])
    assert (points["f1"] == LEFT[y, x, None]).all()


@pytest.mark.parametrize(
    ("text", "arguments", "problem"),
    [
        ("fx: 3", "left right --calib c.txt", "c.txt: is neither"),
        (MIDDLEBURY.replace("120", "wide"), "left right --calib c.txt", "c.txt"),
        (MIDDLEBURY + "width=384\nheight=192", "left right --calib c.txt", "images of 192×384"),
        (KITTI.format("P3", "P2"), "left right --calib c.txt", "positive"),
        ("", "left right --focal 500", "both --focal and --baseline"),
        ("", "left right/a.png", "two folders"),
        ("", "left nowhere", "nowhere: no such"),
        ("", "left other", "no image of the same name"),
    ],
)
def test_bad_arguments(cli, text, arguments, problem):
    write_scene("a", LEFT, RIGHT, TRUTH)
    Path("c.txt").write_text(text)
    write_png(Path("other/b.png"), RIGHT)
    assert problem in cli("match", *arguments.split(), "-o", "out", status=2)
    assert not list(Path().rglob("out/**/*.pfm"))
