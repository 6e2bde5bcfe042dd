"""NumPy's .npy and .npz files, without pickles, and with sizes checked before anything is allocated."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from mrflearn.io.reading import decoding, open_input
from mrflearn.runtime import memory
from mrflearn.runtime.atomic import atomic_write, write_bytes
from mrflearn.runtime.errors import InputError

MAX_HEADER_BYTES = 16384


def read_npy(path: Path | str, narrow: bool = False) -> np.ndarray:
    """With `narrow`, float64 comes as float32, and is never held whole."""
    with open_input(path) as file, decoding(path, "an .npy file"):
        memory.require(Path(path).stat().st_size, f"{path}: the array")
        return _read_array(file, Path(path).stat().st_size, str(path), narrow)


def read_npz(path: Path | str, narrow: bool = False) -> dict[str, np.ndarray]:
    with open_input(path) as file, decoding(path, "an .npz file"), zipfile.ZipFile(file) as archive:
        memory.require(sum(member.file_size for member in archive.infolist()), f"{path}: unpacking it")
        arrays = {}
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            # zipfile puts no bound on what the other methods unpack at once.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{path}: '{name}' has an unusual compression. Save it with numpy.savez.")
            with archive.open(member) as stream:
                arrays[name] = _read_array(stream, member.file_size, f"{path}: array '{name}'", narrow)
        return arrays


def read_array(path: Path | str, narrow: bool = False) -> np.ndarray:
    """The array of an .npy file, or the only one of an .npz."""
    with open_input(path) as file:
        if file.read(2) != b"PK":
            return read_npy(path, narrow)
    arrays = read_npz(path, narrow)
    if len(arrays) != 1:
        raise InputError(f"{path}: holds the arrays {sorted(arrays)}. Save only the one that is meant.")
    return arrays.popitem()[1]


def write_npy(path: Path | str, array: ArrayLike) -> None:
    # Given a real file, NumPy writes behind Python's back and can miss a full disk.
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    write_bytes(path, buffer.getbuffer())


def write_npz(path: Path | str, arrays: Mapping[str, ArrayLike]) -> None:
    """Write uncompressed. Equal arrays give equal bytes."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                # npy.write_array would copy the duals of a checkpoint 16 MB at a time.
                values = np.asarray(array, order="C")
                npy.write_array_header_1_0(stream, npy.header_data_from_array_1_0(values))
                stream.write(values.reshape(-1).view(np.uint8).data)


def _read_array(stream: IO[bytes], size: int, source: str, narrow: bool) -> np.ndarray:
    """The array in a stream of `size` bytes, in this machine's byte order."""
    header = io.BytesIO(stream.read(MAX_HEADER_BYTES))
    read_header = npy.read_array_header_1_0 if npy.read_magic(header)[0] == 1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(header)
    if dtype.hasobject:
        raise InputError(
            f"{source}: holds pickled Python objects, which are not safe to load. "
            "Save a plain array of numbers, with rows of equal length."
        )
    claimed, stored = math.prod(shape) * dtype.itemsize, size - header.tell()
    # Equality also means that a zip member is read to its end, where its checksum is tested.
    if claimed != stored:
        raise InputError(
            f"{source}: is truncated or damaged: its header claims shape {shape}, which is "
            f"{memory.format_bytes(claimed)}, but it holds {memory.format_bytes(stored)}. "
            "Copy or save it again."
        )
    if narrow and dtype == np.float64:
        stream.seek(header.tell())
        flat = np.empty(math.prod(shape), np.float32)
        with np.errstate(over="ignore"):
            for part in np.array_split(flat, len(flat) // 2**20 + 1):
                part[:] = np.frombuffer(stream.read(8 * len(part)), dtype)
        return flat.reshape(shape, order="F" if is_fortran else "C")
    stream.seek(0)
    array = npy.read_array(stream, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
