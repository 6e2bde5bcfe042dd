"""Tiles cover a grid once, and hide their seams."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter

from mrflearn.tasks.grid import tiles


@pytest.mark.parametrize(("shape", "size"), [((37, 50), 16), ((1, 3), 8), ((9, 20, 11), (4, 7, 30))])
def test_a_filter_within_the_margin_gives_the_same_in_tiles(shape, size):
    values, result = np.random.default_rng(0).random(shape), np.zeros(shape)
    for tile in tiles(shape, size, 2):
        assert np.all(np.array(values[tile.inner].shape) <= size)
        result[tile.inner] += uniform_filter(values[tile.outer], 5)[tile.kept]
    np.testing.assert_allclose(result, uniform_filter(values, 5))
