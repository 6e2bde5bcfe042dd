"""PGM, PPM and PFM. Libraries rescale these as they read, which spoils disparities and class indices."""

import math
import re
from pathlib import Path

import numpy as np

from mrflearn.io.reading import open_input
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError

CHANNELS = {b"P2": 1, b"P3": 3, b"P5": 1, b"P6": 3, b"Pf": 1, b"PF": 3}

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"(P[2356fF])%b(\d{1,18})%b(\d{1,18})%b([-+.\deE]{1,40})(?=\s)" % ((_GAP,) * 3))


def read_netpbm(path: Path | str) -> tuple[np.ndarray, int | None]:
    """The stored values [H,W] or [H,W,3], top row first, and the value of white (None for PFM)."""
    with open_input(path) as file:
        plain = file.read(2) in (b"P2", b"P3")
        memory.require(Path(path).stat().st_size * (32 if plain else 8), f"{path}: the image")
        file.seek(0)
        content = file.read()
    header = _HEADER.match(content)
    if not header:
        raise InputError(f"{path}: the PGM, PPM or PFM header is damaged. Copy or save the file again.")
    magic, width, height, last = header[1], int(header[2]), int(header[3]), header[4].decode()
    if width == 0 or height == 0:
        raise InputError(f"{path}: the header gives a size of {height}×{width}. Save the file again.")
    shape = (height, width) if CHANNELS[magic] == 1 else (height, width, 3)
    body = content[header.end() :]

    if magic in (b"Pf", b"PF"):
        return _binary(body, shape, _pfm_type(last, path), path)[::-1], None
    if not last.isdecimal() or not 0 < int(last) < 2**16:
        raise InputError(f"{path}: the header's maximum value is {last}, but must be from 1 to 65535.")
    white = int(last)
    dtype = np.dtype("u1" if white < 256 else ">u2")
    values = _plain(body, shape, path) if plain else _binary(body, shape, dtype, path)
    if values.max() > white:
        raise InputError(
            f"{path}: holds {values.max()}, above its header's maximum of {white}. Save it again."
        )
    return values.astype(dtype.newbyteorder("=")), white


def _pfm_type(scale: str, path: Path | str) -> np.dtype:
    """The sign of the scale gives the byte order. Stereo tools ignore its size."""
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", scale) or float(scale) == 0:
        raise InputError(f"{path}: the PFM scale is {scale}, but must be negative or positive.")
    return np.dtype("<f4" if float(scale) < 0 else ">f4")


def _binary(body: bytes, shape: tuple[int, ...], dtype: np.dtype, path: Path | str) -> np.ndarray:
    """`body` starts with the white space that ends the header."""
    size = math.prod(shape) * dtype.itemsize
    # Extra bytes are the header's if they finish its line, as in CRLF. Otherwise they trail the pixels.
    extra = max(len(body) - size, 0)
    start = extra if re.fullmatch(rb"[ \t]*\r?\n", body[:extra]) else 1
    if len(body) < start + size or body[start + size :].strip():
        raise _wrong_length(path, shape, f"{size:,} bytes", len(body) - 1)
    return np.frombuffer(body, dtype, math.prod(shape), start).reshape(shape).astype(dtype.newbyteorder("="))


def _plain(body: bytes, shape: tuple[int, ...], path: Path | str) -> np.ndarray:
    tokens = re.sub(rb"#[^\r\n]*", b"", body).split()
    if len(tokens) != math.prod(shape):
        raise _wrong_length(path, shape, f"{math.prod(shape):,} values", len(tokens))
    if bad := next((token for token in tokens if not token.isdigit() or len(token) > 18), None):
        raise InputError(f"{path}: {bad[:20].decode('latin-1')!r} is not a pixel value. Save the file again.")
    return np.array([int(token) for token in tokens]).reshape(shape)


def _wrong_length(path: Path | str, shape: tuple[int, ...], claimed: str, stored: int) -> InputError:
    return InputError(
        f"{path}: is truncated or damaged: its header claims {shape[0]}×{shape[1]} pixels, "
        f"which is {claimed}, but it holds {stored:,}. Copy or save it again."
    )
