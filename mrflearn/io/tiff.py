"""TIFF images and stacks, through tifffile."""

import io
import logging
import math
import struct
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from mrflearn.runtime import memory
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError

MAGIC = (b"II", b"MM")
# The decoder's copy, ours, and one in float32.
BYTES_PER_VALUE = 12
_MICRONS = {
    "pm": 1e-6,
    "å": 1e-4,
    "angstrom": 1e-4,
    "nm": 1e-3,
    "nanometer": 1e-3,
    "um": 1,
    "μm": 1,
    "micron": 1,
}
_MICRONS |= {"micrometer": 1, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "in": 25400, "inch": 25400, "m": 1e6}
# GeoTIFF's pixel scale, tie points and matrix; its keys with their numbers and texts; and a satellite's RPCs.
_SCALE, _TIES, _MATRIX, _KEYS = 33550, 33922, 34264, 34735
_PLACE = (_SCALE, _TIES, _MATRIX, _KEYS, 34736, 34737, 50844)
_NODATA = 42113

# tifffile logs complaints about tags that are sound, such as GDAL's usual nodata for float32.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class TiffHeader:
    """What an output takes over from a TIFF."""

    place: dict[int, tuple[int, int, Any]]  # The georeferencing: each tag's type, count and value.
    nodata: float | None
    units: dict[str, Any]  # The arguments with which tifffile writes the size of a pixel.

    @property
    def affine(self) -> np.ndarray | None:
        """From the row and column of a pixel's centre to the map, if it is a plain grid there."""
        tags, affine = {code: value for code, (_, _, value) in self.place.items()}, np.eye(4)
        if len(tags.get(_MATRIX, ())) == 16:
            affine[:2] = np.reshape(tags[_MATRIX], (4, 4))[:2]
        elif _SCALE in tags and len(tags.get(_TIES, ())) == 6:
            (column, row, _, x, y, _), (across, down) = tags[_TIES], tags[_SCALE][:2]
            affine[:2] = [[across, 0, 0, x - column * across], [0, -down, 0, y + row * down]]
        else:
            return None
        keys = tags.get(_KEYS, ())
        is_point = (1025, 0, 1, 2) in (tuple(keys[i : i + 4]) for i in range(4, len(keys), 4))
        affine[:2, 3] += 0 if is_point else affine[:2, :2].sum(axis=1) / 2
        return affine[:, [1, 0, 2, 3]]


class Tiff(NamedTuple):
    values: np.ndarray  # [D,H,W,C] as stored, whether zero is black or white
    has_alpha: bool  # the last channel is opacity
    valid: np.ndarray | None  # bool [H,W], where GDAL keeps a mask of the pixels that have data
    palette: np.ndarray | None  # uint8 [values,3]
    white: int | None
    orientation: int
    spacing: tuple[float, ...] | None  # along D, H and W; NaN where the units cannot be compared
    header: TiffHeader


def read_tiff(path: Path | str) -> Tiff:
    import tifffile

    with tifffile.TiffFile(path) as file:
        _require_whole(file)
        # A stack that was written one slice at a time is a series for each slice.
        whole = [series for series in file.series if not series.keyframe.is_reduced]
        parts = [series for series in whole if not series.keyframe.is_mask] or file.series[:1]
        masks = [
            series
            for series in whole
            if series not in parts and series.shape == parts[0].keyframe.shaped[2:4]
        ]
        if len({(series.shape, series.dtype) for series in parts}) > 1:
            raise InputError(f"{path}: holds images of different sizes or types. Save each on its own.")
        page, shape, axes = parts[0].keyframe, (len(parts), *parts[0].shape), "I" + parts[0].axes
        needed = math.prod(shape) * max(BYTES_PER_VALUE, 3 * parts[0].dtype.itemsize)
        memory.require(needed, f"{path}: an image of shape {parts[0].shape}")
        planes = [series.asarray(maxworkers=1) for series in parts]
        values = _arranged(np.stack(planes) if len(planes) > 1 else planes[0][None], axes, path)
        has_alpha = any(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples[-1:])
        if mode := _other_colour_space(page):
            values, has_alpha = _to_rgb(values, mode, path), False
        tags = page.tags
        place = {code: _copied(tags[code]) for code in _PLACE if code in tags}
        nodata = float(tags[_NODATA].value.replace(",", ".")) if _NODATA in tags else None
        spacing, units = _calibration(file, page)
        orientation = 1 if place else tags.valueof("Orientation")  # A map's tags refer to the stored pixels.
        packed = values.dtype.kind == "u" and page.bitspersample in (2, 4, 6, 10, 12, 14)
        return Tiff(
            values,
            has_alpha,
            masks[0].asarray() > 0 if masks and len(values) == 1 else None,
            _palette(np.asarray(page.colormap)) if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None,
            2**page.bitspersample - 1 if packed else None,
            int(orientation) if orientation in range(1, 9) else 1,
            spacing,
            TiffHeader(place, nodata, units),
        )


def write_tiff(path: Path, values: np.ndarray, like: TiffHeader, is_volume: bool = False) -> None:
    """Write [H,W] or [D,H,W], with or without channels, in the place and the units of `like`."""
    import tifffile

    channels = values.shape[-1] if values.ndim > 2 + is_volume else 1
    arguments: dict[str, Any] = {"metadata": {}} | like.units
    arguments["metadata"] = arguments["metadata"] | {"axes": "Z" * is_volume + "YX" + "S" * (channels > 1)}
    is_rgb = channels == 3 and values.dtype.kind == "u"
    if values.dtype not in ((np.uint8,) if channels > 1 else (np.uint8, np.uint16, np.float32)):
        arguments.pop("imagej", None)  # ImageJ has no other types.
    tags = [(code, *tag, True) for code, tag in like.place.items()]
    if like.nodata is not None:
        tags.append((_NODATA, 2, 0, f"{like.nodata:.17g}", True))
    tifffile.imwrite(
        buffer := io.BytesIO(),
        values,
        photometric="rgb" if is_rgb or (channels > 1 and "imagej" in arguments) else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        compression="zlib",
        extratags=tags,
        maxworkers=1,
        **arguments,
    )
    write_bytes(path, buffer.getbuffer())


def imagej_units(spacing: Sequence[float]) -> dict[str, Any]:
    """`TiffHeader.units` for a stack whose spacing has no unit."""
    return {
        "imagej": True,
        "resolution": (1 / spacing[2], 1 / spacing[1]),
        "metadata": {"spacing": spacing[0]},
    }


def _copied(tag: Any) -> tuple[int, int, Any]:
    """tifffile writes text that is not ASCII only if it comes as bytes."""
    return tag.dtype, tag.count, tag.value.encode() if isinstance(tag.value, str) else tag.value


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


def _calibration(file: Any, page: Any) -> tuple[tuple[float, ...] | None, dict[str, Any]]:
    """A voxel's size in the unit of x, if OME-TIFF or ImageJ states it for all axes; and how to write it."""
    arguments: dict[str, Any] = {}
    if "XResolution" in page.tags and all(0 < dots < math.inf for dots in page.resolution):
        arguments = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        stated = {} if pixels is None else pixels.attrib
        sizes = [float(stated.get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"]
        units = [stated.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
        kept = {key: value for key, value in stated.items() if key.startswith("PhysicalSize")}
        # Left to itself, tifffile puts a new UUID in every file.
        arguments |= {"ome": True, "metadata": kept | {"UUID": f"urn:uuid:{uuid.UUID(int=0)}"}}
    elif stated := file.imagej_metadata:
        # ImageJ leaves out a spacing of 1 from a calibrated stack, and units that are those of x.
        depth = abs(float(stated.get("spacing", "unit" in stated)))
        sizes = [depth, *(1 / dots if dots else 0 for dots in page.resolution[::-1])]
        keys = ("zunit", "yunit", "unit")
        # It escapes what is not ASCII, as Java does.
        kept = {
            key: str(stated[key]).encode("ascii", "backslashreplace").decode()
            for key in keys
            if key in stated
        }
        kept = {key: unit.replace("\\x", "\\u00") for key, unit in kept.items()}
        units = [kept.get(key, kept.get("unit", "")).encode().decode("unicode_escape") for key in keys]
        kept |= {key: stated[key] for key in ("spacing", "xorigin", "yorigin", "zorigin") if key in stated}
        arguments |= {"imagej": True, "metadata": kept}
    else:
        return None, arguments
    if not all(0 < size < math.inf for size in sizes):
        return None, arguments
    names = [unit.casefold().replace("metre", "meter").removesuffix("s") for unit in units]
    microns = np.array([_MICRONS.get(name, math.nan) for name in names])
    return tuple(sizes if len(set(names)) == 1 else (sizes * microns / microns[-1]).tolist()), arguments
