from dataclasses import replace

import numpy as np
import pytest
from skimage.measure import grid_points_in_poly

from mrflearn.tasks.shape.evidence import flux_field
from mrflearn.tasks.shape.geometry import (
    RADIUS,
    Canvas,
    Outline,
    choose_controls,
    dice,
    fill,
    procrustes,
    radius,
    scatter,
)
from mrflearn.tasks.shape.statistics import ShapeStatistics

CORNERS = np.array([0, 4, 4 + 1j, 1 + 1j, 1 + 3j, 3j])
# An L with five landmarks to a side, starting two past a corner.
ELL = np.roll(np.linspace(CORNERS, np.roll(CORNERS, -1), 5, endpoint=False).T.ravel(), -2)


@pytest.mark.parametrize("direction", [1, -1])
def test_masks_agree_with_scikit_image(direction):
    outline = ((6 + 3j) * ELL + 2.3 - 4.1j)[::direction]
    expected = grid_points_in_poly((20, 24), np.column_stack([outline.imag, outline.real]))
    assert 50 < expected.sum() < 400
    np.testing.assert_array_equal(fill(outline, (20, 24)), expected)


def test_dice():
    assert dice(np.array([True, True, True, False]), np.array([False, False, True, True])) == 0.4


def test_procrustes_undoes_similarities():
    shapes = np.array([2j, 0.5, 1 + 1j])[:, None] * ELL + [[3], [-1j], [7]]
    aligned, factors = procrustes(shapes)
    np.testing.assert_allclose(aligned, aligned[[0, 0, 0]], atol=1e-9)
    np.testing.assert_allclose(factors[:, None] * aligned + shapes.mean(axis=1)[:, None], shapes, atol=1e-9)


def test_the_joints_of_an_articulated_shape_are_chosen_as_control_points():
    joints = CORNERS + 0.4 * scatter(np.random.default_rng(0), 20, 6)
    sides = np.linspace(joints, np.roll(joints, -1, axis=1), 5, endpoint=False, axis=2)
    assert choose_controls(procrustes(sides.reshape(20, 30))[0], 6).tolist() == [0, 5, 10, 15, 20, 25]


def test_a_short_outline_keeps_all_its_points():
    assert choose_controls(CORNERS[None], 24).tolist() == list(range(6))


def test_the_full_outline_follows_its_control_points():
    controls, moved = np.array([4, 11, 25]), (2 - 3j) * ELL + 5
    np.testing.assert_allclose(Outline.fit(ELL[None], controls).complete(moved[controls]), moved, atol=1e-9)


def test_a_canvas_maps_points_to_the_pixels_that_show_them():
    image = np.zeros((90, 200), np.float32)
    image[28:33, 148:153] = 255
    canvas = Canvas.of(image, 0.25, 1)
    spot = canvas.pixels[0] - canvas.pixels.min()
    y, x = (np.sum(spot * axis) / spot.sum() for axis in np.indices(spot.shape))
    assert canvas.from_image(np.array(150 + 30j)) == pytest.approx(x + 1j * y, abs=0.1)
    assert canvas.to_image(x + 1j * y) == pytest.approx(150 + 30j, abs=0.1)


def test_the_flux_out_of_a_box_is_the_sum_inside():
    y, x = np.indices((60, 80))
    density = (0.3 + np.exp(-((x - 30) ** 2 + (y - 22) ** 2) / 150)).astype(np.float32)
    box = flux_field(density)[15:46, 20:61]
    flux = np.trapezoid(box[:, -1].real - box[:, 0].real) + np.trapezoid(box[-1].imag - box[0].imag)
    assert flux == pytest.approx(np.trapezoid(np.trapezoid(density[15:46, 20:61])), rel=0.01)


@pytest.fixture
def seen(scans):
    statistics, sample = scans.task.statistics, scans.test[0]
    canvas = statistics.images.canvas(sample.image)
    return statistics, canvas.pixels, canvas.from_image(sample.truth)


@pytest.mark.parametrize("direction", [1, -1])
def test_both_terms_prefer_the_truth_whichever_way_it_winds(scans, seen, direction):
    backwards = [replace(sample, landmarks=sample.truth[::-1]) for sample in scans.train[:4]]
    evidence = (seen[0] if direction == 1 else ShapeStatistics.fit(backwards, 24)).evidence(seen[1])
    truth = seen[2][::direction]
    terms = evidence.of_shapes(truth + radius(truth) * np.array([0, 0.4, -0.4, 0.4j, -0.4j])[:, None], 0)
    assert (terms[1:] > terms[0]).all()


def test_the_segments_of_a_labelling_add_up_to_its_whole_outline(seen):
    statistics, pixels, truth = seen
    rng, evidence = np.random.default_rng(0), statistics.evidence(pixels)
    truth = truth * RADIUS / radius(truth)
    candidates = np.column_stack([truth, truth * np.exp(0.02j) + 3, truth + 2 * scatter(rng, len(truth))])
    tables = evidence.of_segments(candidates, 1)
    whole = evidence.of_shapes(candidates.T, 1)
    np.testing.assert_allclose(tables[:, 4].sum(axis=0), whole[1] - whole[0], rtol=1e-6)
    labels = rng.integers(3, size=len(truth))
    mixed = evidence.of_shapes(candidates[range(len(truth)), labels][None], 1)[0]
    regions = tables[range(len(truth)), 3 * labels + np.roll(labels, -1), 1]
    assert regions.sum() == pytest.approx(mixed[1] - whole[0, 1])
