"""Files as users bring them, each against its clean twin in tests/cases."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from mrflearn.io.raster import upright
from mrflearn.runtime.errors import InputError, ResultWarning

CASES = Path(__file__).parents[1] / "cases"
FROM_1 = [{"name": name, "stored": i} for i, name in enumerate("abc", 1)]
BY_COLOUR = [{"name": "a", "stored": [0, 0, 0]}, {"name": "b", "stored": [255, 255, 255]}]
SUFFIXED = {
    "images": "train/images",
    "scores": "train/scores",
    "masks": "train/masks/{name}_segmentation.png",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("case", "source", "options"),
    [
        ("alpha_masks/case", "train", {}),
        ("boolean_tiff_masks/case", "train", {}),
        ("npz_scores/case", "train", {}),
        ("one_sigmoid_channel/case", "train", {}),
        ("one_sigmoid_channel/flat", "train", {}),
        ("mask_suffix/case", SUFFIXED, {}),
        ("masks_from_1/case", "train", {"ignore": 0, "classes": FROM_1}),
        ("palette_order_differs/case", "train", {"classes": BY_COLOUR}),
    ],
)
def test_a_case_reads_as_its_twin(load, case, source, options):
    twins = load("train", (CASES / case).with_name("clean"))
    for sample, twin in zip(load(source, CASES / case, **options), twins, strict=True):
        known = (sample.truth >= 0) | ("ignore" not in options)
        assert known.mean() > 0.8
        assert np.array_equal(sample.truth[known], twin.truth[known])
        assert np.array_equal(sample.image, twin.image)
        if twin.scores is not None:
            np.testing.assert_allclose(softmax(sample.scores, -1), softmax(twin.scores, -1), atol=1e-3)


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("mask_suffix", {}, r"s0\.png.*nearest is s0_segmentation\.png.*\{name\}_segmentation"),
        ("masks_from_1", {"ignore": 0}, r"s0\.png.*counted from 1.*model\.classes"),
        ("palette_order_differs", {}, r"s1\.png: its palette differs.*s0\.png.*model\.classes"),
    ],
)
def test_an_ambiguous_case_is_named(load, case, options, message):
    with pytest.raises(InputError, match=message):
        load("train", CASES / case / "case", **options)


def test_the_odd_coding_is_read_and_named(load):
    folder = CASES / "one_mask_0_1_among_0_255"
    with pytest.warns(ResultWarning, match=r"s0\.png: the mask holds 0 and 1"):
        samples = load("train", folder / "case")
    for sample, twin in zip(samples, load("train", folder / "clean"), strict=True):
        assert np.array_equal(sample.truth, twin.truth)


def test_an_exif_half_turn_is_given_to_the_masks(load):
    folder = CASES / "exif_180_mask_as_stored"
    sample, twin = load("train", folder / "case")[1], load("train", folder / "clean")[1]
    assert np.array_equal(upright(sample.truth, 3), twin.truth)
    assert np.abs(upright(sample.image, 3) - twin.image.astype(int)).mean() < 2
