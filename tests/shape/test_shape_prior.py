import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrflearn.tasks.shape.geometry import scatter
from mrflearn.tasks.shape.prior import Prior, inner_angles, losses

RING = np.exp(2j * np.pi * np.arange(7) / 7)
PRIOR = Prior.fit(RING + 0.1 * scatter(np.random.default_rng(0), 20, 7))

few = settings(max_examples=15)
seeds = st.integers(0, 2**32 - 1)
factors = st.builds(lambda log, angle: np.exp(log + 1j * angle), st.floats(-5, 5), st.floats(-7, 7))
shifts = st.complex_numbers(max_magnitude=1e4)


def near_ring(seed, labels):
    return RING[:, None] + 0.2 * scatter(np.random.default_rng(seed), len(RING), labels)


def test_there_is_a_triplet_for_every_three_points():
    assert [tuple(triplet) for triplet in PRIOR.triplets] == list(itertools.combinations(range(7), 3))


def test_inner_angles_are_those_of_the_triangle():
    angles = inner_angles(np.array([0, np.sqrt(3), 1j]), np.array([[0, 1, 2]]))
    np.testing.assert_allclose(np.degrees(angles) % 360, [[90, 30]])


@few
@given(seeds)
def test_tables_hold_the_weighted_gaussian_exponent_of_each_labelling(seed):
    candidates, weights = near_ring(seed, 3), np.linspace(0.5, 2, len(PRIOR.triplets))
    labels = np.random.default_rng(seed).integers(3, size=7)
    off = np.angle(np.exp(1j * (inner_angles(candidates[range(7), labels], PRIOR.triplets) - PRIOR.means)))
    expected = weights * np.einsum("ci,cij,cj->c", off, PRIOR.precisions, off) / 2
    tables = PRIOR.energies(candidates, weights).reshape(-1, 27)
    found = tables[range(len(tables)), labels[PRIOR.triplets] @ [9, 3, 1]]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@few
@given(seeds, factors, shifts)
def test_the_energy_does_not_change_under_a_similarity(seed, factor, shift):
    candidates = near_ring(seed, 2)
    moved = PRIOR.energies(factor * candidates + shift)
    np.testing.assert_allclose(moved, PRIOR.energies(candidates), rtol=1e-3, atol=1e-3)


@few
@given(seeds, factors, shifts)
def test_the_loss_does_not_change_under_a_similarity_of_either_shape(seed, factor, shift):
    candidates = near_ring(seed, 2)
    loss = losses(RING, PRIOR.triplets, candidates)
    assert 0 < loss.mean() <= 1
    np.testing.assert_allclose(losses(RING, PRIOR.triplets, factor * candidates + shift), loss, atol=1e-4)
    np.testing.assert_allclose(losses(factor * RING + shift, PRIOR.triplets, candidates), loss, atol=1e-4)


@few
@given(seeds, factors, shifts)
def test_similar_shapes_have_no_loss(seed, factor, shift):
    shape = near_ring(seed, 1)
    assert losses(shape[:, 0], PRIOR.triplets, factor * shape + shift).max() < 1e-8


def test_an_angle_counts_by_the_length_of_its_arms():
    truth, triplets = np.array([0, 1, 1j, 5, 5j]), np.array([[0, 1, 2], [0, 3, 4]])
    stretched = truth.real + 1.02j * truth.imag
    small, large = losses(truth, triplets, stretched[:, None])
    assert large == pytest.approx(25 * small, rel=1e-3)


def test_a_mirror_image_has_the_whole_loss():
    assert losses(RING, PRIOR.triplets, RING.conj()[:, None]).min() == 1


@pytest.mark.parametrize("points", [np.arange(7) * (1 + 2j), np.full(7, 3 + 1j), RING[[0, 0, 1, 2, 2, 2, 3]]])
def test_collinear_and_coincident_points_give_finite_energies(points):
    for prior in (PRIOR, Prior.fit(points[None])):
        for shape in (points, RING):
            assert np.isfinite(prior.energies(shape[:, None])).all()
            assert np.isfinite(losses(points, prior.triplets, shape[:, None])).all()


def test_angles_that_straddle_half_a_turn_have_their_mean_there():
    prior = Prior.fit(np.array([[0, -1, 1 + 0.05j], [0, -1, 1 - 0.05j]]))
    assert prior.energies(np.array([[0j], [-1], [1]])).item() < 0.1
