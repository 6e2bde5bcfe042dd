"""The values stored in an image file, before they are taken as intensities, classes or disparities.

The decoder follows from the file's first bytes, never from which optional libraries are installed.
"""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn.io import nifti, tiff
from mrflearn.io.arrays import read_array
from mrflearn.io.nifti import Space
from mrflearn.io.reading import decoding, open_input
from mrflearn.io.tiff import TiffHeader
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError

PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM")
# The decoder's copy, ours, and three float32 channels.
BYTES_PER_PIXEL = 32
EXIF_ORIENTATION = 274
# The other ways up that an image may have been saved, by their EXIF codes, in the words of a message.
TURNS = {
    2: "flipped left to right",
    3: "turned by half a turn",
    4: "flipped top to bottom",
    5: "transposed",
    6: "turned a quarter clockwise",
    7: "transposed and turned by half a turn",
    8: "turned a quarter anticlockwise",
}
PNG_BIT_DEPTH = 24  # its offset in the file
_NETPBM_CHANNELS = {b"P2": 1, b"P3": 3, b"P5": 1, b"P6": 3, b"Pf": 1, b"PF": 3}
_GAP = rb"(?:\s|#[^\r\n]*+)++"
_NETPBM_HEADER = re.compile(rb"(P.)%b(\d{1,18})%b(\d{1,18})%b([-+.\deE]{1,40})(?=\s)" % ((_GAP,) * 3))


@dataclass(frozen=True)
class Raster:
    """An image or a volume, turned upright."""

    values: np.ndarray  # [H,W] or [H,W,C], after an axis of depth in a volume; indices if there is a palette
    palette: np.ndarray | None = None  # uint8 [indices,3]
    white: int | None = None  # the value of white, where the header states it
    alpha: np.ndarray | None = None  # [H,W] or [D,H,W]
    orientation: int = 1  # the EXIF code of the turn or mirroring that was applied, 1 for none
    is_volume: bool = False
    spacing: tuple[float, ...] | None = None  # of a volume, along D, H and W, where the header states it
    header: Any = None  # of a NIfTI file
    tiff: TiffHeader | None = None
    valid: np.ndarray | None = None  # bool [H,W], if the file has a mask of the pixels with data

    @property
    def space(self) -> Space | None:
        """Where a NIfTI file or a GeoTIFF lies."""
        if self.header:
            return nifti.space_of(self.header)
        affine = self.tiff.affine if self.tiff and not self.is_volume else None
        return None if affine is None or not np.linalg.det(affine) else Space(self.values.shape[:2], affine)

    def missing(self) -> np.ndarray | None:
        """bool [H,W] or [D,H,W]: the pixels with no data, if any: NaN, a TIFF's nodata, or clear in a map."""
        values, nodata = self.values.reshape(*self.values.shape[: 2 + self.is_volume], -1), self.nodata
        gaps = np.zeros(values.shape[:-1], bool)
        if values.dtype.kind == "f" and np.isnan(values.min()):
            gaps |= np.isnan(values).any(axis=-1)
        if nodata is not None:
            # Some writers round the least float32. One band of a true colour may well be 0 or 255.
            same = values <= -3.4e38 if nodata <= -3.4e38 else values == nodata
            gaps |= same.all(axis=-1) if nodata in (0, 255) else same.any(axis=-1)
        for shown in (self.valid, self.alpha) if self.tiff and self.tiff.place else ():
            gaps |= shown is not None and shown == 0
        return gaps if gaps.any() else None

    @property
    def nodata(self) -> float | None:
        return self.tiff.nodata if self.tiff else None

    def colours(self) -> np.ndarray:
        """The values with the palette applied. A palette of greys gives no axis of channels."""
        if self.palette is None:
            return self.values
        colours = self.palette[self.values.astype(np.intp)]
        return colours[..., 0] if (colours == colours[..., :1]).all() else colours

    def with_alpha_as_band(self) -> "Raster":
        if self.alpha is None:
            return self
        bands = np.concatenate([self.colours().reshape(*self.alpha.shape, -1), self.alpha[..., None]], -1)
        return replace(self, values=bands, palette=None, alpha=None)


def read_raster(path: Path | str, volumes: bool = False) -> Raster:
    """An image of one or three channels. With `volumes`, also a stack, and any channels that a TIFF has."""
    if volumes and nifti.is_nifti(path):
        values, header = nifti.read_nifti(path)
        raster = _from_channels(values, has_alpha=False)
        return replace(raster, spacing=nifti.space_of(header).spacing, header=header)
    with open_input(path) as file:
        head = file.read(PNG_BIT_DEPTH + 1)
    magic = head[:2]
    if magic in (b"\x93N", b"PK"):
        return _from_array(read_array(path), path, volumes)
    with decoding(path, "an image"):
        if magic in _NETPBM_CHANNELS:
            return _from_netpbm(path)
        return _from_tiff(path, volumes) if magic in tiff.MAGIC else _from_pillow(path, head)


def upright(array: np.ndarray, orientation: int, rows: int = 0) -> np.ndarray:
    """Stored pixels as EXIF's `orientation` says to show them. `rows` is the axis before the columns."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(rows, rows + 1)
    if orientation in (3, 4, 7, 8):
        array = np.flip(array, rows)
    if orientation in (2, 3, 6, 7):
        array = np.flip(array, rows + 1)
    return array


def merge_equal_channels(values: np.ndarray) -> np.ndarray:
    """[H,W] for grey that was stored as [H,W,3]. Anything else is returned as it is."""
    if values.ndim == 3 and all(
        np.array_equal(values[..., 0], values[..., c], equal_nan=True) for c in (1, 2)
    ):
        return values[..., 0]
    return values


def _from_array(array: np.ndarray, path: Path | str, volumes: bool) -> Raster:
    """A last axis of up to four is taken for channels."""
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    is_volume = volumes and not is_image and array.ndim in (3, 4)
    if not (is_image or is_volume) or array.size == 0 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: holds {array.dtype} of shape {array.shape}, but an image is numbers "
            "of shape height × width, or height × width × channels."
        )
    if array.ndim == 2 + is_volume:
        return Raster(array, is_volume=is_volume)
    return _from_channels(array, has_alpha=is_image and array.shape[2] in (2, 4))


def _from_channels(array: np.ndarray, has_alpha: bool) -> Raster:
    """From [H,W,C] or [D,H,W,C]."""
    values, alpha = (array[..., :-1], array[..., -1]) if has_alpha else (array, None)
    return Raster(values[..., 0] if values.shape[-1] == 1 else values, alpha=alpha, is_volume=array.ndim == 4)


def _from_tiff(path: Path | str, volumes: bool) -> Raster:
    stored = tiff.read_tiff(path)
    values = upright(stored.values, stored.orientation, rows=1)
    if values.dtype.kind not in "biuf" or values.size == 0:
        raise InputError(f"{path}: holds {values.dtype} of shape {values.shape}. Save real numbers.")
    if volumes:
        raster = _from_channels(values if len(values) > 1 else values[0], stored.has_alpha)
    elif len(values) > 1:
        raise _several_frames(path)
    else:
        raster = _from_array(values[0], path, volumes)
    spacing = stored.spacing if raster.is_volume else None
    header = stored.header
    if stored.orientation > 4:
        spacing = spacing and (spacing[0], spacing[2], spacing[1])
        header = replace(header, units={})  # They are those of the stored axes.
    return replace(
        raster,
        palette=stored.palette,
        white=stored.white,
        orientation=stored.orientation,
        spacing=spacing,
        tiff=header,
        valid=stored.valid,
    )


def _from_pillow(path: Path | str, head: bytes) -> Raster:
    from PIL import Image

    try:
        image = Image.open(path, formats=PILLOW_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{path}: the header claims a huge image. {error} Crop it or scale it down."
        ) from error
    with image:
        size = f"{image.height}×{image.width}"
        memory.require(BYTES_PER_PIXEL * image.height * image.width, f"{path}: an image of {size} pixels")
        # A phone's JPEG may carry a preview as a second frame.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise _several_frames(path)
        bits = head[PNG_BIT_DEPTH] if image.format == "PNG" else 8
        palette = white = None
        if bits == 16 and image.mode in ("RGB", "RGBA", "LA"):  # Pillow would keep only the high bytes.
            from imagecodecs import png_decode

            values = png_decode(Path(path).read_bytes())
        elif bits < 8 and image.mode == "L":  # Pillow stretches these to 0..255.
            white = 2**bits - 1
            values = np.array(image) // (255 // white)
        elif image.mode == "1":  # Pillow's booleans are the bytes 0 and 255, which NumPy does not expect.
            values = np.array(image.convert("L")) > 0
        else:
            values = np.array(image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image)
        if image.mode in ("P", "PA"):
            entries = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
            palette = np.pad(entries, ((0, 256 - len(entries)), (0, 0)))
        orientation = image.getexif().get(EXIF_ORIENTATION, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    raster = _from_array(upright(values, orientation), path, volumes=False)
    return replace(raster, palette=palette, white=white, orientation=orientation)


def _from_netpbm(path: Path | str) -> Raster:
    """PGM, PPM and PFM. Pillow rescales their values, and netpbmfile shifts them after a header with CRLF."""
    memory.require(8 * Path(path).stat().st_size, f"{path}: the image")
    if not (header := _NETPBM_HEADER.match(content := Path(path).read_bytes())):
        raise ValueError("its header is not that of a PGM, PPM or PFM")
    magic, width, height, body = header[1], int(header[2]), int(header[3]), content[header.end() :]
    shape = (height, width, _NETPBM_CHANNELS[magic])
    if magic in (b"Pf", b"PF"):  # The sign of the scale gives the byte order. Stereo tools ignore its size.
        if not (scale := float(header[4])):
            raise ValueError("its scale is 0")
        return _from_array(_binary(body, shape, "<f4" if scale < 0 else ">f4")[::-1], path, volumes=False)
    if not 0 < (white := int(header[4])) < 2**16:
        raise ValueError(f"its header's maximum is {white}, and not from 1 to 65535")
    if magic in (b"P2", b"P3"):
        memory.require(32 * len(body), f"{path}: the image")
        values = np.array([int(word) for word in re.sub(rb"#[^\r\n]*", b"", body).split()]).reshape(shape)
    else:
        values = _binary(body, shape, "u1" if white < 256 else ">u2")
    raster = _from_array(values.astype(np.min_scalar_type(white)), path, volumes=False)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"it holds {values.min()} to {values.max()}, but its header's maximum is {white}")
    # Writers put 65535 in a header whatever the data, so it says no more than the type does.
    return replace(raster, white=None if white == 65535 else white)


def _binary(body: bytes, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """`body` starts with the white space that ends the header."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # Extra bytes are the header's if they finish its line, as in CRLF. Otherwise they trail the pixels.
    extra = max(len(body) - size, 0)
    start = extra if re.fullmatch(rb"[ \t]*\r?\n", body[:extra]) else 1
    if len(body) < start + size or body[start + size :].strip():
        raise ValueError(f"its header claims {size:,} bytes of pixels, but it holds {len(body) - 1:,}")
    return np.frombuffer(body, dtype, math.prod(shape), start).reshape(shape).astype(dtype.lstrip("<>"))


def _several_frames(path: Path | str) -> InputError:
    return InputError(f"{path}: holds several frames. Save each as a file of its own.")
