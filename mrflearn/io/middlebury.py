"""Recognising a Middlebury stereo scene by the names of its files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrflearn.io.disparity import mismatch, read_disparity
from mrflearn.io.folders import visible_files
from mrflearn.io.images import read_image, require_same_size, to_grey
from mrflearn.io.raster import merge_equal_channels, read_raster
from mrflearn.io.reading import read_text
from mrflearn.runtime.errors import InputError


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
