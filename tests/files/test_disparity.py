import numpy as np
import pytest
from PIL import Image

from mrflearn.io.disparity import read_disparity, write_pfm
from mrflearn.runtime.errors import InputError

STORED = np.array([[0, 1.25, np.inf], [300.5, np.nan, 7]], np.float32)
TRUTH = np.where(np.isfinite(STORED), STORED, np.nan)


@pytest.mark.parametrize(
    ("order", "scale", "newline", "magic", "channels"),
    [("<f4", "-1.0", "\n", "Pf", 1), (">f4", "1", "\r\n", "PF", 3), ("<f4", "-0.003922", " \n", "Pf", 1)],
)
def test_pfm(tmp_path, order, scale, newline, magic, channels):
    header = newline.join([magic, "3 2", scale, ""]).encode()
    (tmp_path / "d.pfm").write_bytes(header + STORED[::-1].repeat(channels).astype(order).tobytes())
    np.testing.assert_array_equal(read_disparity(tmp_path / "d.pfm"), TRUTH, strict=True)


def test_written_pfm_is_read_by_another_library(tmp_path):
    write_pfm(tmp_path / "d.pfm", TRUTH)
    with Image.open(tmp_path / "d.pfm") as image:
        assert np.array(image).tolist() == [[0, 1.25, np.inf], [300.5, np.inf, 7]]


@pytest.mark.parametrize(("name", "save"), [("d.npy", np.save), ("d.npz", np.savez)])
def test_numpy_files(tmp_path, name, save):
    save(tmp_path / name, STORED)
    np.testing.assert_array_equal(read_disparity(tmp_path / name, 2), TRUTH / 2)


@pytest.mark.parametrize("name", ["d.png", "d.pgm"])
@pytest.mark.parametrize(("dtype", "value", "scale"), [(np.uint16, 40001, 256), (np.uint8, 201, 8)])
def test_integers_need_a_scale_and_zero_is_unknown(tmp_path, name, dtype, value, scale):
    path = tmp_path / name
    Image.fromarray(np.array([[0, value]], dtype)).save(path)
    np.testing.assert_array_equal(read_disparity(path, scale), [[np.nan, value / scale]])
    np.testing.assert_array_equal(read_disparity(path, scale, -1), [[0, value / scale]])
    np.testing.assert_array_equal(read_disparity(path, scale, value), [[0, np.nan]])
    with pytest.raises(InputError, match=f"{name}.*Give `scale`"):
        read_disparity(path)


def test_an_odd_maxval_does_not_rescale(tmp_path):
    (tmp_path / "d.pgm").write_text("P2 2 1 63 8 60")
    assert read_disparity(tmp_path / "d.pgm", 4).tolist() == [[2, 15]]


def test_a_palette_counts_by_its_greys_and_a_preview_is_refused(tmp_path):
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([80, 80, 80, 16, 16, 16])
    image.save(tmp_path / "d.png")
    assert read_disparity(tmp_path / "d.png", 8).tolist() == [[10, 2]]
    image.putpalette([80, 0, 0, 0, 0, 80])
    image.save(tmp_path / "d.png")
    with pytest.raises(InputError, match="colour image"):
        read_disparity(tmp_path / "d.png", 8)
