"""Downloading the Middlebury 2001 scenes."""

import hashlib
import http.client
import tempfile
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mrflearn.io.raster import read_raster
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError

BASE_URL = "https://vision.middlebury.edu/stereo/data/scenes2001/data"
TIMEOUT_SECONDS = 30
MAX_BYTES = 2**23

# Of the pixels and not the bytes, because copies of these files differ in their header comments.
CHECKSUMS = {
    "bull/im2.ppm": "fb0fbaa7f23788d8da85bad893a7faea2d61cf8c59fc81f5cdef0d91b463cc48",
    "bull/im6.ppm": "5fde856b3a2894a4f251b346eccf855a924fba0dbaa5e98d3003e5106881dc49",
    "bull/disp2.pgm": "69ca4c7131d093b8396713ea5bde1a66fcb76444703a2e0af28c24fa7ccead6c",
    "map/im0.pgm": "37ebb4dbfa6a6f3cb000d2b5b48a2401cbe0e218e65bfd60f6a763722488472b",
    "map/im1.pgm": "d63da6945839c85c6fea9927c3f4622828b856286b8836ce468c6364e5b2de55",
    "map/disp0.pgm": "7a092999bd65ae8009c91f5940c0427f7f19737927556006dd1568788c410808",
    "poster/im2.ppm": "4e5b7a03da9da516892cdba9532958274ba35546e2196391528329490f1263aa",
    "poster/im6.ppm": "a7c35caa63e048217cf0308afa848d5d25b0e888e42e3edadedf690c4d3e4da0",
    "poster/disp2.pgm": "4b77039c0df03767d9c67f57ef21c571c61b790d3d416ca386d5540ad3be106c",
    "sawtooth/im2.ppm": "fb2f62303368b6cb1d625905aef1fd71cbbc3fa14ee6a232fa876b9039e3fccf",
    "sawtooth/im6.ppm": "4411afe012a34cc4285454fd9244a397edb849db92b1b1a2cdf7e1d874909df5",
    "sawtooth/disp2.pgm": "e37ded794da26c69bc736be53628e17dedff0343d99bdba25c62e13d30ae2adf",
    "tsukuba/scene1.row3.col3.ppm": "a96dcdd0f488d3a6aff45ed9cb323976c0f47c579694855ca0b430bc20401ef7",
    "tsukuba/scene1.row3.col4.ppm": "0e4af252a3d8c947423d0c3990c0f174cde7d0bfefb3617179cf4a857d0da9d2",
    "tsukuba/truedisp.row3.col3.pgm": "1a9fbc011d96112cb6a758bf27e42dea5446716c6ad26bbc1c1e5ad4814a169a",
    "venus/im2.ppm": "6ea6f1c3c9126f8817d7ea585f3911f29b2c7ffa135b29e82e5c31ffc8ce32ec",
    "venus/im6.ppm": "7c320c4464846b7b0722ebac952eec132d6c74d40ed553e6c4a0cea9d0ba3714",
    "venus/disp2.pgm": "faff1306a04ce1a7b35bbc43564abc8a501bd2629c02e8793a08548e34a9a611",
}


def fetch_middlebury(
    dest: Path | str, base_url: str = BASE_URL, progress: Callable[[str], object] | None = None
) -> Path:
    """Fill dest/middlebury2001/<scene>/ and return dest/middlebury2001. Files already good are kept.

    `progress` is called with `<scene>/<file>` as each of CHECKSUMS is done.
    """
    if not base_url.startswith(("http://", "https://")):
        raise InputError(f"{base_url}: the address must start with http:// or https://.")
    root = Path(dest) / "middlebury2001"
    missing = {name for name, checksum in CHECKSUMS.items() if not _is_good(root / name, checksum)}
    for path in (root / name for name in sorted(missing)):
        # Files are written whole, so one that differs is not ours. Only one that was cut short is mended.
        if path.is_symlink() or path.is_dir() or _is_image(path):
            raise _in_the_way(path)
    for name, checksum in CHECKSUMS.items():
        if name in missing:
            content = _download(f"{base_url.rstrip('/')}/{name}", checksum, path := root / name)
            if path.exists() and not content.startswith(path.read_bytes()):
                raise _in_the_way(path)
            write_bytes(path, content)
        if progress:
            progress(name)
    return root


def pixel_checksum(path: Path) -> str:
    """SHA-256 of an image's shape and decoded pixels."""
    pixels = read_raster(path).colours()
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()


def _is_good(path: Path, checksum: str) -> bool:
    try:
        return pixel_checksum(path) == checksum
    except InputError:
        return False


def _is_image(path: Path) -> bool:
    with suppress(InputError):
        return bool(pixel_checksum(path))
    return False


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path}: is not Middlebury's file, which would replace it. Move it away, or write elsewhere with -o."
    )


def _download(url: str, checksum: str, target: Path) -> bytes:
    advice = f"Run the command again, or get the file another way and save it as {target}."
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read(MAX_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"{url}: the download failed ({error}). {advice}") from error
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder) / target.name
        trial.write_bytes(content)
        if not _is_good(trial, checksum):
            raise InputError(f"{url}: is not the expected image: its checksum differs. {advice}")
    return content
