"""What headers say is followed, and what they hold is passed on to the predictions."""

import pickle

import nibabel
import numpy as np
import pytest
import tifffile
from scipy.special import softmax
from support import model_data as data

from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.segment import reading, writing
from mrflearn.tasks.segment.file_options import FileOptions

IMAGE, MASK, LOGITS = data.volume(0)
SHARES = softmax(LOGITS, axis=-1)
AFFINE = np.array([[0, 0.8, 0, 10], [-0.8, 0, 0, -20], [0, 0, 1.6, 5], [0, 0, 0, 1]])
KEYS = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32631)
PLACE = {33550: (0.5, 0.5, 0.0), 33922: (0.0, 0.0, 0.0, 5e5, 46e5, 0.0), 34735: KEYS, 34737: "UTM 31°|"}
BANDS = np.random.default_rng(0).integers(1, 200, (14, 10, 4), np.uint8)


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def save(path, values, affine=AFFINE, turn=None):
    volume = nibabel.Nifti1Image(values, affine)
    nibabel.save(volume if turn is None else volume.as_reoriented(turn), made(path))


def save_map(path, values, nodata=None, place=PLACE, **options):
    kinds = {34735: "H", 34737: "s"}
    tags = [
        (code, kinds.get(code, "d"), len(v), v.encode() if code == 34737 else v) for code, v in place.items()
    ]
    tags += [] if nodata is None else [(42113, "s", 0, nodata)]
    options = {"photometric": "minisblack", "planarconfig": "contig" if values.ndim == 3 else None} | options
    tifffile.imwrite(made(path), values, extratags=tags, **options)


def written(folder, sample, labels):
    """The file of a prediction, which must read back as it was."""
    writing.write(FileOptions(), sample, Prediction(labels), folder, "a")
    valid = slice(None) if sample.valid is None else sample.valid
    assert np.array_equal(writing.read(FileOptions(), sample, folder, "a").values[valid], labels[valid])
    return tifffile.TiffFile(folder / "a.tif")


@pytest.mark.parametrize("turn", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]])
def test_parts_stored_in_other_directions_are_put_right(tmp_path, load, turn):
    tilted = AFFINE @ (np.eye(4) + 1e-3 * np.eye(4, k=1) * [1, 1, 1, 0])
    save(tmp_path / "images/a.nii", IMAGE)
    save(tmp_path / "masks/a.nii", MASK, tilted, np.array(turn))
    save(tmp_path / "scores/a.nii", LOGITS, AFFINE, np.array(turn))
    [sample] = load()
    assert np.array_equal(sample.truth, MASK) and np.array_equal(sample.scores, LOGITS)


@pytest.mark.parametrize("role", ["masks", "scores"])
@pytest.mark.parametrize(
    ("change", "cut", "message"),
    [
        (np.diag([1, 1, 2, 1]), 0, "spacings are 0.8×0.8×3.2 and 0.8×0.8×1.6"),
        (np.eye(4) + 3 * np.eye(4, k=3), 0, r"origins are \(10, -22.4, 5\) and \(10, -20, 5\)"),
        (np.eye(4), 1, "11×14×10 and 12×14×10"),
    ],
)
def test_another_grid_is_refused_with_the_difference(tmp_path, load, role, change, cut, message):
    for name, values in {"images": IMAGE, "masks": MASK, "scores": LOGITS}.items():
        save(tmp_path / name / "a.nii", *((values[cut:], AFFINE @ change) if name == role else (values,)))
    with pytest.raises(InputError, match=rf"{role}.a\.nii and .*different grids.*{message}"):
        load()


def test_a_key_overrules_a_false_header_and_scores_may_be_coarser(tmp_path, load):
    halving = np.diag([2.0, 2, 2, 1])
    halving[:3, 3] = 0.5
    save(tmp_path / "images/a.nii", IMAGE)
    save(tmp_path / "masks/a.nii", MASK, np.eye(4))
    save(tmp_path / "scores/a.nii", LOGITS[::2, ::2, ::2], AFFINE @ halving)
    [sample] = load(mask_axes="ijk")
    assert np.array_equal(sample.truth, MASK) and sample.scores.shape == (6, 7, 5, 3)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("the side file was unpickled",)


RAS = nibabel.as_closest_canonical(nibabel.Nifti1Image(SHARES, AFFINE)).get_fdata()
OUTSIDE = np.where(np.arange(14)[:, None, None] < 3, [1, 0, 0], SHARES)


@pytest.mark.parametrize(
    ("stored", "properties", "expected", "protocol"),
    [
        (SHARES, {"nibabel_stuff": {"original_affine": AFFINE}}, SHARES, 5),
        (RAS, {"nibabel_stuff": {"reoriented_affine": np.eye(4)}}, SHARES, 2),
        (RAS, {"sitk_stuff": {"original_orientation": "PRS"}}, SHARES, 5),
        *((SHARES[:, 3:], {"crop_bbox": [[0, 10], [3, 14], [0, 12]]}, OUTSIDE, p) for p in (2, 5)),
    ],
)
def test_nnunets_side_file_is_followed_and_never_loaded(tmp_path, stored, properties, expected, protocol):
    save(tmp_path / "images/a_0000.nii.gz", IMAGE)
    save(tmp_path / "images/a_0001.nii.gz", -IMAGE)
    np.savez(made(tmp_path / "scores/a.npz"), probabilities=stored.T)
    (tmp_path / "scores/a.pkl").write_bytes(pickle.dumps({"first": Bomb()} | properties, protocol))
    sample = reading.load(
        FileOptions(), *reading.pairs(FileOptions(), tmp_path / "images", tmp_path / "scores")
    )
    np.testing.assert_allclose(np.exp(sample.scores), expected, atol=1e-6)
    assert sample.image.shape[-1] == 2


@pytest.mark.parametrize(
    ("dtype", "value", "nodata"),
    [
        ("f4", -9999, "-9999"),
        ("f4", np.nan, None),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("u1", 0, "0"),
    ],
)
def test_a_map_keeps_its_place_and_its_gaps(tmp_path, load, dtype, value, nodata):
    bands, logits, gaps = BANDS.astype(dtype), LOGITS[0].copy(), np.arange(140).reshape(14, 10) < 25
    bands[gaps], bands[5, 5, 0], logits[gaps] = value, 0, np.nan
    save_map(tmp_path / "images/a.tif", bands, nodata)
    save_map(tmp_path / "masks/a.tif", MASK[0])
    save_map(tmp_path / "scores/a.tif", logits)
    [sample] = load()
    assert np.array_equal(sample.truth, np.where(gaps, -1, MASK[0].astype(int)))
    assert 0 <= sample.image.min() <= sample.image.max() < 200 and not sample.scores[gaps].any()
    with written(tmp_path, sample, MASK[0]) as file:
        assert {code: file.pages[0].tags[code].value for code in PLACE} == PLACE
        assert file.pages[0].nodata == 255 and np.array_equal(file.asarray() == 255, gaps)


def test_a_maps_alpha_and_its_mask_are_gaps_too(tmp_path, load):
    shown = BANDS[..., 0] > 50
    save_map(
        tmp_path / "images/a.tif", np.dstack([BANDS[..., :3], 255 * shown.astype("u1")]), photometric="rgb"
    )
    save_map(tmp_path / "images/b.tif", BANDS[..., :3], metadata=None)
    tifffile.imwrite(
        tmp_path / "images/b.tif", shown, append=True, subfiletype=4, photometric="mask", metadata=None
    )
    for sample in load(truth=False):
        assert np.array_equal(sample.valid, shown) and sample.image.shape[-1] == 3


def test_a_band_of_data_that_is_called_alpha_is_kept(tmp_path, load):
    save_map(tmp_path / "images/a.tif", BANDS, photometric="rgb", extrasamples=["unassalpha"])
    assert np.array_equal(load(truth=False)[0].image, BANDS)


def test_the_header_of_a_maps_mask(tmp_path, load):
    mask, path = BANDS[..., 0] % 3, tmp_path / "masks/a.tif"
    save_map(tmp_path / "images/a.tif", BANDS)
    south_up = {34264: (0.5, 0, 0, 5e5, 0, 0.5, 0, 46e5 - 7, 0, 0, 0, 0, 0, 0, 0, 1)}
    save_map(path, np.where(mask == 2, 99, mask)[::-1], "99", south_up)
    assert np.array_equal(load()[0].truth, np.where(mask == 2, -1, mask.astype(int)))
    save_map(path, mask, place=PLACE | {33922: (0, 0, 0, 5e5 + 2, 46e5, 0)})
    with pytest.raises(InputError, match="different grids: their origins"):
        load()
    save_map(path, mask, "0")
    with pytest.raises(InputError, match=r"0 means no data.*model\.ignore: 0"):
        load()
    assert np.array_equal(load(classes=["a", "b", "c"])[0].truth, mask)


@pytest.mark.parametrize("has_palette", [False, True])
def test_no_data_in_a_mask_of_colours_is_unknown(tmp_path, load, has_palette):
    labels, colours = BANDS[..., 0] % 3, np.uint8([[0, 0, 0], [200, 0, 0], [99, 99, 99]])
    save_map(tmp_path / "images/a.tif", BANDS)
    if has_palette:
        colormap = 257 * np.pad(colours, ((0, 253), (0, 0))).T.astype(np.uint16)
        save_map(tmp_path / "masks/a.tif", labels, "2", photometric="palette", colormap=colormap)
    else:
        save_map(tmp_path / "masks/a.tif", colours[labels], "99", photometric="rgb")
    [sample] = load(classes=[{"name": "a", "stored": [0, 0, 0]}, {"name": "b", "stored": [200, 0, 0]}])
    assert np.array_equal(sample.truth, np.array([0, 1, -1])[labels])


IMAGEJ = {"spacing": 3000, "unit": "\\u00B5m", "yunit": "mm", "zunit": "nm"}
OME = {"PhysicalSizeZ": 3.0, "PhysicalSizeY": 2500.0, "PhysicalSizeYUnit": "Å", "PhysicalSizeX": 0.5}


@pytest.mark.parametrize("options", [{"imagej": True, "resolution": (2, 4000)}, {"ome": True}])
def test_a_stack_keeps_its_units(tmp_path, load, options):
    stated = OME if "ome" in options else IMAGEJ
    tifffile.imwrite(made(tmp_path / "images/a.tif"), IMAGE, metadata={"axes": "ZYX"} | stated, **options)
    [sample] = load(truth=False)
    assert sample.spacing == pytest.approx((3, 0.25, 0.5))
    with written(tmp_path, sample, MASK) as file:
        kept = file.imagej_metadata or tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert stated.items() <= kept.items()
        assert file.pages[0].resolution == options.get("resolution", (1, 1))


def test_units_that_cannot_be_compared_need_a_spacing(tmp_path, load):
    stated = {"axes": "ZYX", "unit": "um", "zunit": "section"}
    tifffile.imwrite(made(tmp_path / "images/a.tif"), IMAGE, imagej=True, metadata=stated)
    with pytest.raises(InputError, match=r"units that cannot be compared.*model\.spacing"):
        load(truth=False)
    assert load(truth=False, spacing=[2, 1, 1])[0].spacing == (2, 1, 1)


def test_a_volumes_slope_and_intercept_are_applied(tmp_path, load):
    volume = nibabel.Nifti1Image(np.int16(MASK), AFFINE)
    volume.header.set_slope_inter(0.5, -1000)
    nibabel.save(volume, made(tmp_path / "images/a.nii"))
    assert np.array_equal(load(truth=False)[0].image[..., 0], 0.5 * MASK - 1000)


def test_a_slice_in_colour_gets_its_results_as_a_slice(tmp_path, load):
    colours = BANDS[..., :3].copy()
    save(tmp_path / "images/a.nii", colours.view([(name, "u1") for name in "RGB"])[..., 0])
    [sample], shares = load(truth=False), softmax(np.float32(colours), axis=-1)
    assert np.array_equal(sample.image, colours)
    prediction = Prediction(shares.argmax(axis=-1), {}, {"probabilities": shares})
    writing.write(FileOptions(), sample, prediction, tmp_path, "a")
    assert np.array_equal(writing.read(FileOptions(), sample, tmp_path, "a").values, prediction.values)
    assert np.array_equal(nibabel.load(tmp_path / "probabilities/a.nii.gz").dataobj[:, :, 0], shares)


def test_no_data_in_a_map_of_scores_favours_no_class(tmp_path, load):
    logits = np.float32(BANDS[..., :3]) / 20 - 5
    logits[:3] = -9999
    save_map(tmp_path / "images/a.tif", BANDS)
    save_map(tmp_path / "scores/a.tif", logits, "-9999")
    [sample] = load(truth=False)
    assert not np.ptp(sample.scores[:3], axis=-1).any() and sample.scores.min() > -20
    assert np.array_equal(sample.scores[3:], logits[3:])


def test_another_programs_png_is_scored_for_a_map(tmp_path, load):
    save_map(tmp_path / "images/a.tif", BANDS)
    write_png(tmp_path / "a.png", labels := BANDS[..., 0] % 3)
    assert np.array_equal(writing.read(FileOptions(), *load(truth=False), tmp_path, "a").values, labels)
