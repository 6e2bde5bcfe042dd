"""TIFF images and stacks, through tifffile."""

import io
import math
import struct
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from mrflearn.io.atomic import write_bytes
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError

MAGIC = (b"II", b"MM")
# The decoder's copy, ours, and one in float32.
BYTES_PER_VALUE = 12
_MICRONS = {"nm": 1e-3, "µm": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}


class Tiff(NamedTuple):
    values: np.ndarray  # [D,H,W,C] as stored, whether zero is black or white
    has_alpha: bool  # the last channel is opacity
    palette: np.ndarray | None  # uint8 [values,3]
    white: int | None
    orientation: int
    spacing: tuple[float, ...] | None  # along D, H and W


def read_tiff(path: Path | str) -> Tiff:
    import tifffile

    with tifffile.TiffFile(path) as file:
        _require_whole(file)
        # A stack that was written one slice at a time is a series for each slice.
        parts = [series for series in file.series if not series.keyframe.is_reduced] or file.series[:1]
        if len({(series.shape, series.dtype) for series in parts}) > 1:
            raise InputError(f"{path}: holds images of different sizes or types. Save each on its own.")
        page, shape, axes = parts[0].keyframe, (len(parts), *parts[0].shape), "I" + parts[0].axes
        needed = math.prod(shape) * max(BYTES_PER_VALUE, 3 * parts[0].dtype.itemsize)
        memory.require(needed, f"{path}: an image of shape {parts[0].shape}")
        values = _arranged(np.stack([series.asarray(maxworkers=1) for series in parts]), axes, path)
        has_alpha = any(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples[-1:])
        if mode := _other_colour_space(page):
            values, has_alpha = _to_rgb(values, mode, path), False
        orientation = page.tags.valueof("Orientation")
        packed = values.dtype.kind == "u" and page.bitspersample in (2, 4, 6, 10, 12, 14)
        return Tiff(
            values,
            has_alpha,
            _palette(np.asarray(page.colormap)) if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None,
            2**page.bitspersample - 1 if packed else None,
            int(orientation) if orientation in range(1, 9) else 1,
            _spacing(file, page),
        )


def write_stack(path: Path, values: np.ndarray, spacing: tuple[float, ...] | None) -> None:
    """Write uint8 or uint16 [D,H,W], or colours [D,H,W,3], as ImageJ does."""
    import tifffile

    depth, height, width = spacing or (1, 1, 1)
    metadata = {"axes": "ZYXS"[: values.ndim], "spacing": depth}
    tifffile.imwrite(
        buffer := io.BytesIO(),
        values,
        imagej=True,
        compression="zlib",
        resolution=(1 / width, 1 / height),
        metadata=metadata,
    )
    write_bytes(path, buffer.getbuffer())


def _require_whole(file: Any) -> None:
    """tifffile reads what is left of a stack that was cut short, and only logs the loss."""
    handle, last = file.filehandle, file.pages[-1]
    handle.seek(file.pages.next_page_offset)
    (following,) = struct.unpack(file.tiff.offsetformat, handle.read(file.tiff.offsetsize))
    ends = [start + size for start, size in zip(last.dataoffsets, last.databytecounts, strict=True)]
    if following >= handle.size or max(ends) > handle.size:
        raise EOFError("the file ends before its last page does")


def _arranged(array: np.ndarray, axes: str, path: Path | str) -> np.ndarray:
    """[D,H,W,C]. tifffile calls the rows Y, the columns X and the channels C or S. The rest is depth."""
    channels = [i for i, axis in enumerate(axes) if axis in "CS"]
    depths = [i for i, axis in enumerate(axes) if axis not in "YXCS"]
    if sum(array.shape[i] > 1 for i in depths) > 1:
        raise InputError(
            f"{path}: has the axes {axes[1:]} of lengths {array.shape[1:]}, which is more than one volume. "
            "Save one volume a file, and name the axis of channels C, as ImageJ and OME-TIFF do."
        )
    rows, columns = axes.index("Y"), axes.index("X")
    depth = math.prod(array.shape[i] for i in depths)
    moved = array.transpose(*depths, rows, columns, *channels)
    return moved.reshape(depth, array.shape[rows], array.shape[columns], -1)


def _other_colour_space(page: Any) -> str | None:
    """Pillow's name for it. The decoder of JPEG has already turned YCbCr into RGB."""
    name = getattr(page.photometric, "name", "")
    if name == "YCBCR" and "JPEG" in page.compression.name:
        return None
    return {"SEPARATED": "CMYK", "YCBCR": "YCbCr", "CIELAB": "LAB"}.get(name)


def _to_rgb(values: np.ndarray, mode: str, path: Path | str) -> np.ndarray:
    from PIL import Image

    if values.dtype == np.uint16 and mode == "CMYK":
        values = (values >> 8).astype(np.uint8)
    if values.itemsize != 1:
        raise InputError(f"{path}: holds {values.dtype} in the colour space {mode}. Save it as RGB.")
    depth, height, width, _ = values.shape
    inks = values[..., : Image.getmodebands(mode)].tobytes()
    rgb = Image.frombytes(mode, (width, depth * height), inks).convert("RGB")
    return np.array(rgb).reshape(depth, height, width, 3)


def _palette(colormap: np.ndarray) -> np.ndarray:
    """The standard asks for 16 bits, but some writers store 8."""
    return (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T


def _spacing(file: Any, page: Any) -> tuple[float, ...] | None:
    """The size of a voxel as OME-TIFF or ImageJ states it, if it does so for all three axes."""
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        stated = {} if pixels is None else pixels.attrib
        sizes = [
            float(stated.get(key, 0)) * _MICRONS.get(stated.get(f"{key}Unit", "µm"), 1.0)
            for key in ("PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX")
        ]
    elif stated := file.imagej_metadata:
        # ImageJ leaves out a spacing of 1 from a calibrated stack.
        depth = abs(float(stated.get("spacing", "unit" in stated)))
        sizes = [depth, *(1 / dots if dots else 0 for dots in page.resolution[::-1])]
    else:
        return None
    return tuple(sizes) if all(0 < size < math.inf for size in sizes) else None
