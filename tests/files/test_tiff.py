import numpy as np
import pytest
import tifffile
from PIL import Image

from mrflearn.io.raster import read_raster
from mrflearn.runtime.errors import InputError

STACK = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
RGB, GREY, VOLUME = STACK[0], STACK[0, ..., 0], STACK[..., 0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (GREY > 99, {"compression": "packbits"}),
        (GREY > 99, {}),
        (GREY / 255, {"compression": "lzw"}),
        (GREY - np.int16(9), {"bigtiff": True}),
        (RGB / np.float32(255), {"tile": (16, 16)}),
        (RGB * np.uint16(256) + 3, {"byteorder": ">"}),
    ],
)
def test_types_and_layouts(path, stored, options):
    tifffile.imwrite(path, stored, photometric="rgb" if stored.ndim == 3 else None, **options)
    np.testing.assert_array_equal(read_raster(path).values, stored, strict=True)


@pytest.mark.parametrize("stored", [GREY > 99, GREY, GREY * np.uint16(3)])
def test_white_is_zero_changes_no_value(path, stored):
    tifffile.imwrite(path, stored, photometric="miniswhite")
    np.testing.assert_array_equal(read_raster(path).values, stored)


def test_colour_in_planes(path):
    deep = RGB * np.uint16(257)
    tifffile.imwrite(path, deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_raster(path).values, deep)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(("1", name) for name in ("raw", "group3", "group4", "tiff_ccitt", "tiff_lzw")),
        *(("RGB", name) for name in ("tiff_lzw", "packbits", "tiff_adobe_deflate", "jpeg")),
        *((mode, "raw") for mode in ("P", "CMYK", "LAB")),
        ("YCbCr", "jpeg"),
        ("YCbCr", "tiff_lzw"),
    ],
)
def test_what_libtiff_writes_is_read_as_it_reads_it(path, mode, compression):
    Image.fromarray(RGB).convert(mode).save(path, compression=compression)
    with Image.open(path) as image:
        expected = np.array(image.convert("L")) > 0 if mode == "1" else np.array(image.convert("RGB"))
    np.testing.assert_allclose(read_raster(path).colours(), expected, atol=mode == "YCbCr")


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (VOLUME, {}, VOLUME),
        (VOLUME, {"metadata": None}, VOLUME),
        (STACK, {"photometric": "rgb"}, STACK),
        (STACK.transpose(0, 3, 1, 2)[:, :2], {"imagej": True, "metadata": {"axes": "ZCYX"}}, STACK[..., :2]),
    ],
)
def test_stacks_are_volumes(path, stored, options, expected):
    tifffile.imwrite(path, stored, **options)
    raster = read_raster(path, volumes=True)
    assert raster.is_volume and raster.spacing is None and raster.alpha is None
    np.testing.assert_array_equal(raster.values, expected)


def test_a_stack_written_slice_by_slice(path):
    for plane in VOLUME:
        tifffile.imwrite(path, plane, append=True)
    np.testing.assert_array_equal(read_raster(path, volumes=True).values, VOLUME)


OME = {"PhysicalSizeZ": 0.003, "PhysicalSizeZUnit": "mm", "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.5}


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"}},
        {"ome": True, "metadata": {"axes": "ZYX", **OME}},
    ],
)
def test_stated_spacing(path, options):
    tifffile.imwrite(path, VOLUME, **options)
    assert read_raster(path, volumes=True).spacing == pytest.approx((3, 0.25, 0.5))


def test_a_series_of_volumes_is_refused(path):
    tifffile.imwrite(path, np.stack([VOLUME] * 2), imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(InputError, match=r"a\.tif: has the axes TZYX"):
        read_raster(path, volumes=True)


@pytest.mark.parametrize("options", [{"metadata": None}, {"compression": "zlib"}, {"imagej": True}])
def test_a_stack_cut_short_is_not_taken_for_a_thinner_one(path, options):
    tifffile.imwrite(path, VOLUME, **options)
    whole = path.read_bytes()
    for kept in (0.3, 0.6, 0.9):
        path.write_bytes(whole[: int(kept * len(whole))])
        with pytest.raises(InputError, match=r"a\.tif: is truncated"):
            read_raster(path, volumes=True)
