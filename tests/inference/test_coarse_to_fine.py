"""The 16-bit kernels against plain NumPy and the general kernels."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, sobel, uniform_filter

from mrflearn.graph import Graph, grid_edges
from mrflearn.inference import coarse_to_fine
from mrflearn.inference.coarse_to_fine import CoarseToFine
from mrflearn.inference.driver import minimize
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.kernels.bands import PADDING, sweep
from mrflearn.kernels.descriptors import CENSUS_CAP, CENSUS_WORDS, NUMBER_CAP, WORDS, describe
from mrflearn.kernels.matching import Matching
from mrflearn.kernels.simd import LANES16, aligned, padded
from mrflearn.potentials import NONE, Distance
from mrflearn.potentials.short_jumps import MatchingCosts, StoredCosts, grid_jumps, integer_scale
from mrflearn.runtime import threads


def problem(shape, labels, seed=0, noise=0.6):
    """A slope and a nearer box in noise, filling 16 bits: as a grid, and as a graph with its weights."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(shape)
    truth = np.where((abs(x - shape[1] / 2) < 8) & (y > 5), labels - 2, y // 2 % labels)
    costs = np.minimum(abs(truth[..., None] - np.arange(labels)), 2) + rng.uniform(
        0, 4 * noise, (*shape, labels)
    )
    tables, bins = (
        np.array([[0, 1, 2, 3], [0, 0.5, 0.7, 2], [0, 1.5, 1, 1.5]]),
        rng.integers(3, size=(*shape, 2)),
    )
    scale = integer_scale(costs.max(), tables)
    costs, tables = np.rint(scale * costs).reshape(-1, labels), np.rint(scale * tables)
    stored = np.pad(costs, ((0, 0), (0, padded(labels, LANES16) - labels)), constant_values=PADDING).astype(
        np.int16
    )
    index = np.pad(np.arange(9).reshape(3, 3), ((0, 0), (1, 0)), constant_values=NONE)[..., None]
    edges = Distance(grid_edges(*shape), index, bins=np.r_[bins[:, :-1, 0].ravel(), bins[:-1, :, 1].ravel()])
    return (
        StoredCosts(grid_jumps(tables, bins), labels, 1, stored),
        Graph(costs, [edges]),
        tables[:, 1:].ravel(),
    )


@pytest.mark.parametrize("labels", [2, 16, 37, 90])
@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (31, 1), (23, 41)])
def test_the_energy_is_the_graphs_and_near_the_general_bound(shape, labels):
    grid, graph, w = problem(shape, labels)
    bound = predict(graph, w).lower_bound
    # Narrow bands put the box's outline only to within a block.
    for bands, excess in (((labels, labels), 0.01), (None, 0.1)):
        found = minimize(CoarseToFine(grid, bands), InferOptions(iterations=8))
        assert found.energy == graph.energy(found.labels, w)
        assert bound - 1 <= found.energy <= (1 + excess) * bound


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


@pytest.mark.parametrize("band", [16, 32])
def test_messages_between_shifted_bands_are_exact(band):
    grid, _, _ = problem((6, 9), 75)
    bands = grid.bands(band)._replace(messages=aligned(grid.jumps.size // 4, band, np.int16))
    bands.first[:] = np.random.default_rng(0).choice([0, 0, 0, 0, 1, 4, 17, 80 - band], len(bands.first))
    grid.fill_all(bands)
    for step in (1, -1, 1, -1):
        expected = reference_sweep(bands, step)
        sweep(bands, step, 0, 6, 0, 9, np.full((2, 3 * band + 2 * LANES16), PADDING, np.int16))
        assert np.array_equal(bands.messages, expected)


def test_threads_and_tiles_change_nothing(monkeypatch):
    monkeypatch.setattr(coarse_to_fine, "_TILE", (5, 7))
    grid, found = problem((33, 50), 70, noise=2)[0], []
    for count in (1, 3):
        threads.set_count(count)
        found.append(minimize(CoarseToFine(grid), InferOptions(iterations=2)).labels)
    threads.set_count(None)
    assert np.array_equal(*found)


def test_energies_that_the_kernels_cannot_take_have_no_scale():
    assert integer_scale(1, np.array([[0, 1, 2, 3]])) * (1 + 6 * 3) <= PADDING
    for jumps in ([0, -1, 2, 3], [0, 1, 4, 3], [1, 1, 2, 3], [0, 1, 2, 1e4]):
        assert integer_scale(1, np.array([jumps])) is None


@pytest.mark.parametrize("blur", [0, 2])
def test_the_words_are_a_census_and_gradients(blur):
    grey = gaussian_filter(np.random.default_rng(0).choice([0, 255], (30, 37)), blur).astype(float)
    words, inside = describe(grey[..., None].astype(np.float32)), np.s_[5:-5, 5:-5]
    darker = sum(np.roll(grey, (y - 3, x - 3), (0, 1)) < grey for y, x in np.ndindex(7, 7))
    bits = np.bitwise_count(words[:, :CENSUS_WORDS].view(np.uint16)).sum(axis=1)
    assert np.array_equal(bits[inside], darker[inside])
    across = sobel(grey, 1)
    right, down, contrast = 32 * np.arcsinh([across / 4, sobel(grey, 0) / 4, grey - uniform_filter(grey, 11)])
    numbers = 1.5 * grey, 4 * across, right, down, 2 * uniform_filter(right, 5), contrast
    for k, expected in enumerate(numbers, CENSUS_WORDS):
        np.testing.assert_allclose(words[:, k][inside], expected[inside], atol=2)


@pytest.mark.parametrize("disparities", [range(5), range(-20, 13), range(30, 48), range(-60, -40)])
def test_matching_costs_and_their_blocks(disparities):
    rng, window = np.random.default_rng(0), np.s_[2:9, 3:24]
    left, right = (describe(gaussian_filter(rng.uniform(0, 255, (11, 26, 1)), 1)) for _ in range(2))
    ours = left[..., None]
    theirs = right[:, :, np.clip(np.arange(26)[:, None] - disparities, 0, 25)]
    bits = np.minimum(np.bitwise_count((ours ^ theirs).view(np.uint16)) / CENSUS_CAP, 1)
    changes = np.minimum(abs(ours.astype(int) - theirs) / NUMBER_CAP, 1)
    at_caps, labels = rng.dirichlet(np.ones(WORDS)) * 16_000, len(disparities)
    features = np.concatenate([bits[:, :CENSUS_WORDS], changes[:, CENSUS_WORDS:]], axis=1)
    expected = np.einsum("ykxl,k->yxl", features, at_caps)[window].reshape(-1, labels)

    matching = Matching.of(left, right, disparities, window).weighted(at_caps)
    grid = MatchingCosts(np.zeros((8, 21, 2, 4), np.int16), labels, 1, matching)
    costs = grid.whole().costs
    np.testing.assert_allclose(costs[:, :labels], expected, atol=40)
    assert (costs[:, labels:] == PADDING).all()
    assert np.array_equal(grid.halved().costs, StoredCosts(grid.jumps, labels, 1, costs).halved().costs)
