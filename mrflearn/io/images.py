"""Images and class masks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn.io.arrays import write_npy
from mrflearn.io.nifti import write_nifti
from mrflearn.io.raster import merge_equal_channels, read_raster
from mrflearn.io.tiff import write_tiff
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError


def read_image(path: Path | str) -> np.ndarray:
    """float32 [H,W] or [H,W,3] on the scale 0..255. 8-bit values are exact."""
    raster = read_raster(path)
    return intensities(raster.colours(), path, raster.white)


def intensities(values: np.ndarray, source: object, stated_white: int | None = None) -> np.ndarray:
    """An image of any number type as float32 on the scale 0..255."""
    if values.dtype == np.uint8 and stated_white in (None, 255):
        return values.astype(np.float32, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"{source}: the image holds NaN or infinite values. Replace them.")
    if not (white := known_white(values, stated_white)):
        raise InputError(f"{source}: {ambiguous_range(values)}")
    return np.clip(values.astype(np.float64) * 255 / white, 0, 255).astype(np.float32, order="C")


def known_white(values: np.ndarray, stated: int | None = None) -> int | None:
    """The value of white, if a header has `stated` it or if type and range leave no doubt."""
    if stated:
        return stated
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "bf":
        rounding = 1e-3
        if low >= -rounding and high <= 1 + rounding:
            return 1
        # Just above 1 is as likely 0..1 with noise as a very dark 0..255.
        if low >= -rounding and 4 < high <= 255 + rounding:
            return 255
    elif values.dtype == np.uint16:
        # Cameras and scanners store 8, 10 or 12 bits in 16 without saying which.
        if high == 0 or high >= 2**12:
            return 65535
    elif low >= 0 and high <= 255:
        return 255
    return None


def ambiguous_range(values: np.ndarray) -> str:
    return (
        f"the range is ambiguous: its {values.dtype} values run from {values.min():g} to {values.max():g}, "
        "so white is unknown. Save it as 8-bit, as 16-bit scaled to 0..65535, or as floats in 0..1."
    )


def colour_channels(image: np.ndarray, source: object = "the image") -> np.ndarray:
    """A view [H,W,1 or 3], without alpha, of a caller's [H,W] or [H,W,1 to 4]."""
    if image.dtype.kind not in "biuf" or image.shape[2:] > (4,) or image.ndim not in (2, 3) or not image.size:
        raise InputError(
            f"{source}: expected an image of numbers, [height, width] or [height, width, 1 to 4 channels], "
            f"but got {image.dtype} of shape {image.shape}."
        )
    channels = np.atleast_3d(image)
    return channels[..., : 3 if channels.shape[2] >= 3 else 1]


def in_type(values: np.ndarray, dtype: Any) -> np.ndarray:
    """For a type of integers, the nearest values that it has."""
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        values = np.rint(values).clip(limits.min, limits.max)
    return values.astype(dtype)


def to_grey(image: np.ndarray) -> np.ndarray:
    """uint8 [H,W]: the rounded BT.601 luma of [H,W] or [H,W,1 or 3] on the scale 0..255."""
    if image.shape[2:] == (3,):
        # Whole weights keep 8-bit sums exact, so that halves round alike on every machine.
        red, green, blue = np.moveaxis(image.astype(np.float64), 2, 0)
        image = (299 * red + 587 * green + 114 * blue) / 1000
    return in_type(image.reshape(image.shape[:2]), np.uint8)


def read_mask(path: Path | str) -> np.ndarray:
    """int32 [H,W]: the stored values. Those of a palette image are its indices, not its colours."""
    values = merge_equal_channels(read_raster(path).values)
    if values.ndim == 3:
        raise InputError(
            f"{path}: is a colour image, and colours do not say which class is which. "
            "Save the mask as a grey or palette PNG whose values are the class indices."
        )
    with np.errstate(invalid="ignore"):
        mask = values.astype(np.int32, order="C")
    if (mask != values).any():
        raise InputError(f"{path}: holds {values[mask != values][0]}, but a mask holds whole class indices.")
    return mask


def write_png(path: Path | str, array: np.ndarray, quickly: bool = False) -> None:
    """Write [H,W], [H,W,3] or [H,W,4]. To write a photograph `quickly` takes a little more room.

    Floats are rounded into 0..255 and booleans become 0 and 255. Integers are kept exactly, in 16 bits
    if they are uint16 or exceed 255.
    """
    import imageio.v3 as iio

    if array.dtype.kind in "bf":
        array = in_type(array * 255 if array.dtype == bool else array, np.uint8)
    if array.ndim == 3 and array.dtype == np.uint16:  # Pillow has no deep colours.
        from imagecodecs import png_encode

        write_bytes(path, bytes(png_encode(np.ascontiguousarray(array))))
        return
    deep = array.ndim == 2 and (array.dtype == np.uint16 or array.max() > 255)
    pixels = array.astype(np.uint16 if deep else np.uint8)
    if (pixels != array).any():
        raise ValueError(f"{path}: a PNG cannot hold values from {array.min()} to {array.max()}")
    settings: dict[str, Any] = {"is_batch": False, "compress_level": 1 if quickly else -1}
    write_bytes(path, iio.imwrite("<bytes>", pixels, extension=".png", plugin="pillow", **settings))


def write_raster(path: Path, values: np.ndarray, header: Any, is_volume: bool = False) -> None:
    """Write values as they are, in the format of the suffix. A TIFF or NIfTI file takes an input's header."""
    if path.suffix == ".gz":
        write_nifti(path, values, header)
    elif path.suffix == ".tif":
        write_tiff(path, values, header, is_volume)
    else:
        (write_png if path.suffix == ".png" else write_npy)(path, values)


def require_same_size(arrays: Mapping[Any, np.ndarray]) -> None:
    """Refuse arrays, keyed by their paths, that differ in height or width."""
    if len({array.shape[:2] for array in arrays.values()}) > 1:
        sizes = ", ".join(f"{path} is {array.shape[0]}×{array.shape[1]}" for path, array in arrays.items())
        raise InputError(f"These files must have the same size (height × width), but {sizes}.")
