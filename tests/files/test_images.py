import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from mrflearn.io import images
from mrflearn.io.raster import read_raster
from mrflearn.runtime.errors import InputError

RGB = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def png(width, height, colour_type, rows, bits=16):
    """A PNG of a depth that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    data = zlib.compress(
        b"".join(b"\0" + row.astype(">u2" if bits == 16 else "u1").tobytes() for row in rows)
    )
    chunks = (b"IHDR" + header, b"IDAT" + data, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def save(path, array, palette=None):
    image = Image.fromarray(array)
    if palette is not None:
        image.putpalette(palette.tobytes())
    image.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "stored", "expected"),
    [
        *((f"a.{suffix}", RGB, RGB) for suffix in ("png", "PNG", "ppm", "bmp", "tif")),
        *((f"a.{suffix}", GREY, GREY) for suffix in ("png", "pgm", "bmp", "gif")),
        *((f"deep.{suffix}", GREY * np.uint16(257), GREY) for suffix in ("png", "pgm", "tif")),
        ("rgba.png", np.dstack([RGB, GREY]), RGB),
        ("grey-alpha.png", RGB[..., :2].copy(), GREY),
        ("unit.tif", GREY / np.float32(255), GREY),
        ("unit.pfm", GREY / np.float32(255), GREY),
        ("float.tif", GREY.astype(np.float32), GREY),
        ("bits.png", GREY > 99, (GREY > 99) * 255),
        ("row.png", GREY[:1], GREY[:1]),
        ("column.png", RGB[:, :1], RGB[:, :1]),
    ],
)
def test_every_encoding_gives_the_plain_image(tmp_path, name, stored, expected):
    image = images.read_image(save(tmp_path / name, stored))
    assert image.dtype == np.float32 and image.flags.c_contiguous and image.shape == expected.shape
    np.testing.assert_allclose(image, expected, rtol=0, atol=1e-4 if stored.dtype.kind == "f" else 0)


@pytest.mark.parametrize(("colour_type", "channels"), [(2, 3), (4, 2), (6, 4)])
def test_deep_colour_png_keeps_all_bits(tmp_path, colour_type, channels):
    stored = np.random.default_rng(0).integers(2**16, size=(5, 7, channels))
    (tmp_path / "a.png").write_bytes(png(7, 5, colour_type, stored))
    expected = stored[..., 0] if channels == 2 else stored[..., :3]
    np.testing.assert_array_equal(read_raster(tmp_path / "a.png").values, expected)


@pytest.mark.parametrize(
    "content",
    [
        b"P2\n# made by hand\n3 1 # size\n15\n0 5 # pixels\n15\n",
        b"P5 3 1 15\n\x00\x05\x0f",
        b"P5\r\n3 1\r\n15\r\n\x00\x05\x0f",
        b"P5 3 1 15\n\x00\x05\x0f\n",
        b"P5 3 1 1023\n" + np.array([0, 341, 1023], ">u2").tobytes(),
    ],
)
def test_pgm_dialects(tmp_path, content):
    (tmp_path / "a.pgm").write_bytes(content)
    assert images.read_image(tmp_path / "a.pgm").tolist() == [[0, 85, 255]]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"P2 2 1 15 3 16", "maximum is 15"), (b"P2 2 1 15 3 x", "'x'"), (b"Pf 1 1 0\nabcd", "scale is 0")],
)
def test_a_faulty_pgm_or_pfm_is_named(tmp_path, content, message):
    (tmp_path / "a.pgm").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.pgm: .*{message}"):
        images.read_image(tmp_path / "a.pgm")


@pytest.mark.parametrize("name", ["a.JPG", "a.png", "a.tif"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / name, exif=exif)
    plain = images.read_image(save(tmp_path / f"plain-{name}", RGB))
    np.testing.assert_array_equal(images.read_image(tmp_path / name), np.rot90(plain, -1))


@pytest.mark.parametrize(
    "stored", [GREY * np.uint16(16), GREY / np.float32(200), GREY - np.float32(99), GREY * np.float32(9)]
)
def test_ambiguous_ranges(tmp_path, stored):
    with pytest.raises(InputError, match=r"a\.tif: the range is ambiguous"):
        images.read_image(save(tmp_path / "a.tif", stored))


@pytest.mark.parametrize("content", [png(10**5, 10**5, 0, []), b"P5 100000 100000 255\nabc"])
def test_huge_headers(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=r"header claims.*10,?000,?000,?000"):
        images.read_image(tmp_path / "a")


@pytest.mark.parametrize("suffix", ["png", "jpg", "ppm", "bmp", "tif"])
def test_truncated_images_are_named(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", np.tile(RGB, (4, 4, 1)))
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=f"a.{suffix}: is truncated"):
        images.read_image(path)


def test_a_stack_is_not_taken_for_its_first_frame(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(GREY)])
    with pytest.raises(InputError, match="several frames"):
        images.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("bits", [2, 4])
def test_shallow_grey_png_keeps_its_values(tmp_path, bits):
    stored = GREY % 2**bits
    rows = [np.packbits(np.unpackbits(row[:, None], axis=1)[:, -bits:]) for row in stored]
    (tmp_path / "a.png").write_bytes(png(7, 5, 0, rows, bits))
    np.testing.assert_array_equal(read_raster(tmp_path / "a.png").values, stored)
    np.testing.assert_array_equal(images.read_image(tmp_path / "a.png"), stored * (255 // (2**bits - 1)))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_is_kept_apart(tmp_path, name, channels):
    stored = np.dstack([RGB, GREY // 2])[..., -channels:].copy()
    raster = read_raster(save(tmp_path / name, stored))
    np.testing.assert_array_equal(np.dstack([raster.values, raster.alpha]), stored)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation_is_applied_and_told(tmp_path, name):
    for orientation in range(1, 9):
        image = Image.fromarray(GREY)
        image.getexif()[0x0112] = orientation
        image.save(tmp_path / name, exif=image.getexif())
        raster = read_raster(tmp_path / name)
        assert raster.orientation == orientation
        np.testing.assert_array_equal(raster.values, ImageOps.exif_transpose(image))


def test_luma():
    colours = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]]], np.uint8)
    assert images.to_grey(colours).tolist() == [[76, 150, 29, 255]]
    np.testing.assert_array_equal(images.to_grey(GREY - 0.3), GREY)


def test_a_palette_gives_colours_to_an_image_and_indices_to_a_mask(tmp_path):
    path = save(tmp_path / "a.png", GREY % 5, palette=RGB[:, 0])
    np.testing.assert_array_equal(images.read_image(path), RGB[:, 0][GREY % 5])
    np.testing.assert_array_equal(images.read_mask(path), GREY % 5)


@pytest.mark.parametrize("stored", [GREY > 99, np.dstack([GREY] * 3), GREY * np.uint16(3)])
def test_masks_keep_their_stored_values(tmp_path, stored):
    mask = images.read_mask(save(tmp_path / "a.png", stored))
    assert mask.dtype == np.int32
    assert mask.tolist() == np.atleast_3d(stored)[..., 0].tolist()


@pytest.mark.parametrize(("stored", "message"), [(RGB, "colour image"), (GREY / np.float32(255), "whole")])
def test_what_is_not_a_mask(tmp_path, stored, message):
    with pytest.raises(InputError, match=message):
        images.read_mask(save(tmp_path / "a.tif", stored))


@pytest.mark.parametrize(
    ("array", "expected"),
    [([[0, 3]], [[0, 3]]), ([[0, 300]], [[0, 300]]), ([[-2, 1.6, 300]], [[0, 2, 255]]), ([[True]], [[255]])],
)
def test_write_png(tmp_path, array, expected):
    images.write_png(tmp_path / "a.png", np.array(array))
    assert images.read_mask(tmp_path / "a.png").tolist() == expected


def test_different_sizes_name_every_file():
    images.require_same_size({"l.png": RGB, "r.png": GREY})
    with pytest.raises(InputError, match=r"l\.png is 5×7, r\.png is 7×5"):
        images.require_same_size({"l.png": RGB, "r.png": GREY.T})


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_output_keeps_the_format_and_depth_of_its_input(tmp_path, suffix):
    deep = np.dstack([GREY] * 3) * np.uint16(200)
    images.write_png(tmp_path / "in.png", deep)
    tifffile.imwrite(tmp_path / "in.tif", deep)
    path, like = tmp_path / f"out{suffix}", read_raster(tmp_path / f"in{suffix}")
    images.write_raster(path, deep, like.tiff)
    assert bool(read_raster(path).tiff) == bool(like.tiff)
    np.testing.assert_array_equal(read_raster(path).values, deep, strict=True)
