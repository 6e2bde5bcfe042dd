"""Middlebury's stereo scenes: recognising one by the names of its files, and downloading those of 2001."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrflearn.io.disparity import mismatch, read_disparity
from mrflearn.io.folders import visible_files
from mrflearn.io.images import read_image, require_same_size, to_grey
from mrflearn.io.raster import merge_equal_channels, read_raster
from mrflearn.io.reading import read_text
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


@dataclass(frozen=True)
class SceneFiles:
    left: Path
    right: Path
    truth: Path | None
    scale: float | None  # `scale` and `unknown` are the arguments of `read_disparity`
    unknown: float | None
    nonocc: Path | None  # for `read_nonocc`
    labels: int | None


class Layout(NamedTuple):
    left: str
    right: str
    truth: str
    scales: dict[int, range]  # each scale in use, with the image heights published at that scale


_2001_AND_2003 = {8: range(380, 384), 4: range(375, 376), 2: range(750, 751), 1: range(1500, 1501)}
_2005_AND_2006 = {3: range(370, 371), 2: range(555, 556), 1: range(1110, 1111)}
LAYOUTS = (
    Layout("scene1.row3.col3.ppm", "scene1.row3.col4.ppm", "truedisp.row3.col3.pgm", {16: range(288, 289)}),
    Layout("im2.ppm", "im6.ppm", "disp2.pgm", _2001_AND_2003),
    Layout("im2.png", "im6.png", "disp2.png", _2001_AND_2003),
    Layout("im0.pgm", "im1.pgm", "disp0.pgm", {8: range(216, 217)}),
    Layout("view1.png", "view5.png", "disp1.png", _2005_AND_2006),
    Layout("im0.png", "im1.png", "disp0GT.pfm", {1: range(0)}),
    Layout("im0.png", "im1.png", "disp0.pfm", {1: range(0)}),
)
# A scale stands on the images alone if its mismatch is below this share of every rival's.
CLEAR_MARGIN = 0.7


def find_scene(folder: Path | str, with_truth: bool = True) -> SceneFiles:
    """The scene in `folder`, which need not have truth. The folder's own name plays no part."""
    files = {path.name.lower(): path for part in _folders(Path(folder)) for path in visible_files(part)}
    layouts = [layout for layout in LAYOUTS if layout.left in files and layout.right in files]
    if not layouts:
        pairs = ", ".join(dict.fromkeys(f"{layout.left} + {layout.right}" for layout in LAYOUTS))
        raise InputError(
            f"{folder}: holds no stereo pair in a known layout ({pairs}). "
            "Name the files in the spec instead: {name: ..., left: ..., right: ..., truth: ..., scale: ...}."
        )
    layout = max(layouts, key=lambda layout: layout.truth.lower() in files)
    left, right = files[layout.left], files[layout.right]
    truth = files.get(layout.truth.lower()) if with_truth else None
    return SceneFiles(
        left,
        right,
        truth,
        scale=float(_find_scale(layout, left, right, truth)) if truth else None,
        unknown=None if layout.truth.endswith(".pfm") else 0.0,
        nonocc=files.get("nonocc.png") or files.get("mask0nocc.png"),
        labels=_read_ndisp(files["calib.txt"]) if "calib.txt" in files else None,
    )


def scene_name(folder: Path) -> str:
    """The folder's name, or `Art-Illum2-Exp0` for one lighting of a scene."""
    whole = folder.resolve()
    if _is_lighting(whole):
        return "-".join(whole.parts[-3:])
    return whole.name if folder.name in ("", "..") else folder.name


def _is_lighting(folder: Path) -> bool:
    return bool(re.fullmatch(r"illum\d+/exp\d+", "/".join(folder.parts[-2:]), re.IGNORECASE))


def _folders(folder: Path) -> list[Path]:
    """Where a scene's files lie. The full sets of 2005 and 2006 keep the views in Illum*/Exp*."""
    if _is_lighting(whole := folder.resolve()):
        return [whole.parents[1], folder]
    lightings = sorted(path for path in folder.glob("*/*/") if _is_lighting(path))
    # Exp1 is the middle one of three exposures. Views in the scene's own folder come last, and so win.
    return [*sorted(lightings, key=lambda path: path.name.lower() != "exp1")[:1], folder]


def read_nonocc(path: Path | str) -> np.ndarray:
    """bool [H,W]: the pixels to score, which are the white ones, or the ones in a mask of 0 and 1."""
    stored = merge_equal_channels(read_raster(path).colours())
    is_binary = stored.ndim == 2 and ((stored == 0) | (stored == 1)).all()
    visible = stored == 1 if is_binary else to_grey(read_image(path)) == 255
    if not visible.any():
        raise InputError(
            f"{path}: has no white pixel, so all pixels would count as occluded. "
            "Make the mask 255 or 1 where both cameras see the scene, or do without it."
        )
    return visible


def _find_scale(layout: Layout, left_path: Path, right_path: Path, truth_path: Path) -> int:
    """The scale at which the truth carries the left image onto the right one."""
    if len(layout.scales) == 1:
        return next(iter(layout.scales))
    left, right = to_grey(read_image(left_path)), to_grey(read_image(right_path))
    stored = read_disparity(truth_path, scale=1)
    require_same_size({left_path: left, right_path: right, truth_path: stored})
    # Scales that the layout never uses compete too, so that a foreign one is not taken for its neighbour.
    wrong = {scale: mismatch(left, right, stored / scale) for scale in (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)}
    best, second = sorted(wrong, key=wrong.__getitem__)[:2]
    if best in layout.scales:
        margin = 1 if len(left) in layout.scales[best] else CLEAR_MARGIN
        if wrong[best] < margin * wrong[second]:
            return best
    raise InputError(
        f"{truth_path}: its scale is unclear: none of {', '.join(map(str, layout.scales))} clearly makes "
        f"{left_path.name} match {right_path.name}. Name the files in the spec, with their scale: "
        "{name: ..., left: ..., right: ..., truth: ..., scale: ...}."
    )


def _read_ndisp(path: Path) -> int | None:
    line = re.search(r"^[ \t]*ndisp[ \t]*=(.*)$", read_text(path, max_bytes=2**16), re.MULTILINE)
    if not line:
        return None
    if not re.fullmatch(r"[1-9]\d{0,5}", line[1].strip()):
        raise InputError(f"{path}: ndisp is {line[1].strip()[:20]!r}, but must be a number of disparities.")
    return int(line[1])


def fetch_middlebury(
    dest: Path | str, base_url: str = BASE_URL, progress: Callable[[str], object] | None = None
) -> Path:
    """Fill dest/middlebury2001/<scene>/ and return dest/middlebury2001. Files already good are kept.

    `progress` is called with `<scene>/<file>` as each of CHECKSUMS is done.
    """
    if not base_url.startswith(("http://", "https://")):
        raise InputError(f"{base_url}: the address must start with http:// or https://.")
    root = Path(dest) / "middlebury2001"
    found = {name: pixel_checksum(root / name) for name in CHECKSUMS}
    missing = [name for name, checksum in CHECKSUMS.items() if found[name] != checksum]
    for name in missing:
        # Files are written whole, so one that differs is not ours. Only one that was cut short is mended.
        if found[name] or (root / name).is_symlink() or (root / name).is_dir():
            raise _in_the_way(root / name)
    for name, checksum in CHECKSUMS.items():
        if name in missing:
            content = _download(f"{base_url.rstrip('/')}/{name}", checksum, path := root / name)
            if path.exists() and not content.startswith(path.read_bytes()):
                raise _in_the_way(path)
            write_bytes(path, content)
        if progress:
            progress(name)
    return root


def pixel_checksum(path: Path) -> str | None:
    """SHA-256 of an image's shape and decoded pixels, or None if there is no image."""
    try:
        pixels = read_raster(path).colours()
    except InputError:
        return None
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path}: is not Middlebury's file, which would replace it. Move it away, or write elsewhere with -o."
    )


def _download(url: str, checksum: str, target: Path) -> bytes:
    import http.client
    import tempfile
    import urllib.request

    advice = f"Run the command again, or get the file another way and save it as {target}."
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read(MAX_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"{url}: the download failed ({error}). {advice}") from error
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder) / target.name
        trial.write_bytes(content)
        if pixel_checksum(trial) != checksum:
            raise InputError(f"{url}: is not the expected image: its checksum differs. {advice}")
    return content
