"""The 16-bit kernels against plain NumPy and the general kernels."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, sobel, uniform_filter
from support.stereo_scenes import scene

from mrflearn import NONE, Distance, Graph, predict
from mrflearn.kernels.simd import LANES16, aligned, padded
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.stereo.costs import (
    AT_CAP,
    DESCRIPTORS,
    PADDING,
    Matching,
    describe,
    features,
    match_bands,
)
from mrflearn.tasks.stereo.solver import Bands, coarse_to_fine, integer_scale, sweep

JUMPS = np.array([[[1, 2, 3], [0.5, 0.7, 2]], [[1.5, 1, 1.5], [1, 2, 2]]])


def all_costs(view, shape):
    costs = aligned(shape[0] * shape[1], padded(view.labels, LANES16), np.int16)
    match_bands(view, np.zeros(len(costs), np.int16), costs, 0, shape[0])
    return costs


@pytest.mark.parametrize(
    ("shape", "labels"), [((1, 1), 37), ((1, 30), 2), ((31, 1), 90), ((23, 41), 16), ((23, 41), 90)]
)
def test_the_energy_is_the_graphs_and_near_the_general_bound(shape, labels):
    left, right = (image[..., None] for image in scene(shape=shape, near=9, noise=10)[:2])
    scale = integer_scale(DESCRIPTORS, JUMPS)
    view = Matching.both(np.float32(left), np.float32(right), range(labels))[0]
    view, jumps, grid = view.weighted(np.full(DESCRIPTORS, scale)), np.rint(scale * JUMPS), Grid(shape)
    index = np.pad(np.arange(12).reshape(4, 3), ((0, 0), (1, 0)), constant_values=NONE)[..., None]
    edges = Distance(grid.edges(), index, bins=grid.contrast_bins(left, [20]) + 2 * grid.directions())
    graph = Graph(np.float32(all_costs(view, shape)[:, :labels]), [edges])
    bound = predict(graph, jumps.ravel()).lower_bound
    for passes, excess in ((8, 0.001), (1, 0.01)):
        found, energy = coarse_to_fine(
            view, left.repeat(3, 2), jumps[:, np.digitize(np.arange(256), [20])], passes, True
        )
        assert energy == graph.energy(found.ravel(), jumps.ravel())
        assert bound - 1 <= energy <= (1 + excess) * bound


def reference_sweep(bands, step):
    """TRW-S as it is written down, with a whole table for each edge."""
    width, costs, first, jumps, messages = bands
    messages, labels = messages.astype(int), first[:, None] + np.arange(costs.shape[1])
    for p in range(len(costs))[::step]:
        after, before = (2 * (width + p), 2 * (width + p) + 1), (2 * (width + p) - 2, 2 * p + 1)
        half = (costs[p] + messages[[*after, *before]].sum(axis=0)) // 2
        for e, q in zip(after if step > 0 else before, (p + step, p + step * width), strict=True):
            source = half - messages[e]
            table = jumps[e][np.minimum(abs(labels[p, :, None] - labels[np.clip(q, 0, len(costs) - 1)]), 3)]
            messages[e] = (source[:, None] + table).min(axis=0) - source.min()
    return messages


@pytest.mark.parametrize(("band", "height"), [(16, 5), (32, 6)])
def test_messages_between_shifted_bands_are_exact(band, height):
    rng, jumps = np.random.default_rng(0), np.zeros((1 + height, 9, 2, 4), np.int16)
    jumps[1:, :, :, 1:] = np.sort(rng.integers(2000, size=(height, 9, 2, 3)))
    jumps[:, -1, 0] = jumps[-1, :, 1] = 0
    first = np.int16(rng.choice([0, 0, 0, 0, 1, 4, 17, 80 - band], 9 * height))
    costs = np.int16(rng.integers(4000, size=(len(first), band)))
    bands = Bands(9, costs, first, jumps.reshape(-1, 4), aligned(jumps.size // 4, band, np.int16))
    for step in (1, -1, 1, -1):
        expected = reference_sweep(bands, step)
        sweep(bands, step, 0, height, 0, 9, np.full((2, 3 * band + 2 * LANES16), PADDING, np.int16))
        assert np.array_equal(bands.messages, expected)


def test_energies_that_the_kernels_cannot_take_have_no_scale():
    assert integer_scale(1, np.array([1, 2, 3])) * (1 + 6 * 3) <= PADDING
    for jumps in ([-1, 2, 3], [1, 4, 3], [1, 2, 1e4]):
        assert integer_scale(1, np.array(jumps)) is None


@pytest.mark.parametrize("blur", [0, 2])
def test_the_descriptors_are_a_census_and_gradients(blur):
    grey = gaussian_filter(np.random.default_rng(0).choice([0, 255], (30, 37)), blur).astype(float)
    descriptors, inside = describe(grey[..., None].astype(np.float32)), np.s_[5:-5, 5:-5]
    darker = sum(np.roll(grey, (y - 3, x - 3), (0, 1)) < grey for y, x in np.ndindex(7, 7))
    bits = np.bitwise_count(descriptors[:, :3].view(np.uint16)).sum(axis=1)
    assert np.array_equal(bits[inside], darker[inside])
    across = sobel(grey, 1)
    right, down, contrast = 32 * np.arcsinh([across / 4, sobel(grey, 0) / 4, grey - uniform_filter(grey, 11)])
    numbers = 1.5 * grey, 4 * across, right, down, 2 * uniform_filter(right, 5), contrast
    for k, expected in enumerate(numbers, 3):
        np.testing.assert_allclose(descriptors[:, k][inside], expected[inside], atol=2)


@pytest.mark.parametrize("disparities", [range(5), range(-20, 13), range(30, 48), range(-90, -70)])
def test_both_views_costs_are_the_weighted_features(disparities):
    rng = np.random.default_rng(0)
    images = [np.float32(gaussian_filter(rng.uniform(0, 255, (11, 26, 1)), 1)) for _ in range(2)]
    (left, right), at_caps = map(describe, images), rng.dirichlet(np.ones(DESCRIPTORS)) * 16_000
    sides = (left, right), (right[..., ::-1], left[..., ::-1])
    for view, (ours, theirs) in zip(Matching.both(*images, disparities), sides, strict=True):
        expected = np.einsum("nkl,k->nl", features(ours, theirs, range(26), disparities), at_caps / AT_CAP)
        costs = all_costs(view.weighted(at_caps), (11, 26))
        np.testing.assert_allclose(costs[:, : len(disparities)], expected, atol=40)
        assert (costs[:, len(disparities) :] == PADDING).all()
