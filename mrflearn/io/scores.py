"""A classifier's scores, from the files that networks write."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mrflearn.io.raster import Raster, merge_equal_channels, read_array, read_raster
from mrflearn.runtime.errors import InputError

ARRAY_SUFFIXES = (".npy", ".npz")


def read_scores(path: Path) -> Raster:
    """An array or a volume as it was saved, or a picture with its grey levels as probabilities."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return Raster(read_array(path))
    raster = read_raster(path, volumes=True)
    values = raster.colours()
    if path.suffix.lower() in (".tif", ".tiff"):
        # Writers take four channels for RGBA unasked.
        if raster.alpha is not None and raster.alpha.dtype.kind == "f":
            values = np.concatenate([values.reshape(*raster.alpha.shape, -1), raster.alpha[..., None]], -1)
    elif not raster.header and (values := merge_equal_channels(values)).ndim == 3:
        raise InputError(
            f"{path}: is a colour picture, and colours are not scores. Save one probability as a grey "
            "picture, or the scores of all classes as an array."
        )
    white = raster.white
    if not white and not raster.header and values.dtype in (np.uint8, np.uint16):
        white = np.iinfo(values.dtype).max
    return replace(raster, values=values / np.float32(white) if white else values, palette=None)


def is_from_nnunet(path: Path) -> bool:
    """nnU-Net saves NAME.pkl beside NAME.npz, whose axes are in the reverse of NIfTI's order."""
    return path.suffix.lower() == ".npz" and path.with_suffix(".pkl").is_file()
