import numpy as np
import pytest
from PIL import Image

from mrflearn.io.disparity import read_disparity
from mrflearn.io.middlebury import find_scene, read_nonocc
from mrflearn.runtime.errors import InputError

OLD = ("im2.ppm", "im6.ppm", "disp2.pgm")
NEW = ("view1.png", "view5.png", "disp1.png")


def write_scene(folder, names, scale, contrast=256):
    right = np.random.default_rng(0).integers(contrast, size=(20, 90), dtype=np.uint8)
    arrays = (np.roll(right, 12, axis=1), right, np.full_like(right, 12 * scale))
    for name, array in zip(names, arrays, strict=False):
        Image.fromarray(array).save(folder / name)


@pytest.mark.parametrize(("names", "scale"), [(OLD, 8), (OLD, 4), (OLD, 2), (NEW, 3), (NEW, 2), (NEW, 1)])
def test_the_scale_is_the_one_that_makes_the_images_match(tmp_path, names, scale):
    write_scene(tmp_path, names, scale)
    assert find_scene(tmp_path).scale == scale


@pytest.mark.parametrize(("scale", "contrast"), [(8, 1), (6, 256), (7, 256)])
def test_an_unclear_scale_is_not_guessed(tmp_path, scale, contrast):
    write_scene(tmp_path, OLD, scale, contrast)
    with pytest.raises(InputError, match=r"disp2\.pgm: its scale is unclear"):
        find_scene(tmp_path)


def test_a_scene_without_truth(tmp_path):
    write_scene(tmp_path, ("IM0.PNG", "im1.png"), 1)
    (tmp_path / "calib.txt").write_bytes(b"width=90\r\n ndisp= 70 \r\n")
    scene = find_scene(tmp_path)
    assert (scene.left.name, scene.right.name, scene.truth, scene.labels) == ("IM0.PNG", "im1.png", None, 70)


def test_an_unknown_layout(tmp_path):
    write_scene(tmp_path, ("l.png", "r.png"), 1)
    with pytest.raises(InputError, match=r"no stereo pair.*view1\.png"):
        find_scene(tmp_path)


@pytest.mark.parametrize(
    ("scene", "scale", "largest", "scored"),
    [
        ("middlebury2001/tsukuba", 16, 14, 85438),
        ("middlebury2001/map", 8, 28.1, None),
        ("middlebury2001/venus", 8, 19.8, 147513),
        ("middlebury2001/sawtooth", 8, 17.9, None),
        ("middlebury2001/bull", 8, 19.1, None),
        ("middlebury2001/poster", 8, 20.1, None),
        ("middlebury2003/teddy", 4, 52.8, 147651),
        ("middlebury2005/Art", 3, 74.7, None),
        ("middlebury2006/Aloe", 3, 70.3, None),
    ],
)
def test_real_scenes_under_another_name(shared_data, tmp_path, scene, scale, largest, scored):
    (tmp_path / "scene").symlink_to(shared_data / scene)
    found = find_scene(tmp_path / "scene")
    truth = read_disparity(found.truth, found.scale, found.unknown)
    assert found.scale == scale and np.nanmin(truth) > 0
    assert np.nanmax(truth) == pytest.approx(largest, abs=0.1)
    assert (found.nonocc and read_nonocc(found.nonocc).sum()) == scored


def test_a_real_scene_with_float_truth(shared_data):
    scene = find_scene(shared_data / "middeval3/Motorcycle")
    truth = read_disparity(scene.truth, scene.scale, scene.unknown)
    assert scene.labels == 70 and np.isnan(truth).any()
    assert np.isfinite(truth[read_nonocc(scene.nonocc)]).all()
