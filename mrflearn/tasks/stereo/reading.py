"""Finding and reading stereo pairs: listed, by patterns, in Middlebury's and KITTI's folders, or made."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat

from mrflearn.io.disparity import KITTI_SCALE, read_disparity, write_pfm
from mrflearn.io.entries import Entry, Role, distinct, find_files
from mrflearn.io.folders import IMAGE_SUFFIXES, NAME, existing, list_files, located, visible_files
from mrflearn.io.images import require_same_size, write_png
from mrflearn.io.middlebury import find_scene, read_nonocc, scene_name
from mrflearn.io.raster import read_raster
from mrflearn.runtime.errors import InputError, MissingTruth
from mrflearn.runtime.settings import Settings
from mrflearn.tasks.base import Origin
from mrflearn.tasks.stereo.pair import FURTHEST, Pair, images_of
from mrflearn.tasks.stereo.rig import Camera, read_camera
from mrflearn.tasks.stereo.survey import shrunk

# KITTI's left and right images of 2015, of 2012, and of 2012 in grey.
_KITTI_VIEWS = (("image_2", "image_3"), ("colored_0", "colored_1"), ("image_0", "image_1"))
# Its truth of all pixels, and of those that are not occluded.
_KITTI_TRUTHS = {
    "disp_occ_0": "disp_noc_0",
    "disp_noc_0": "disp_noc_0",
    "disp_occ": "disp_noc",
    "disp_noc": "disp_noc",
}
# Label counts that cover Middlebury's data sets, by the left image's stem and the heights it comes in.
_MIDDLEBURY_LABELS = {
    "scene1.row3.col3": {288: 16},
    "im0": {216: 30},
    "im2": {**dict.fromkeys(range(380, 384), 24), 375: 60, 750: 120, 1500: 240},
    "view1": {370: 80, 555: 120, 1110: 240},
}


class Reading(Settings):
    """What the files of a pair do not say themselves."""

    scale: PositiveFloat | None = None
    """Disparity = stored value / scale. Truth in whole numbers needs it, except in KITTI's folders."""
    unknown: float | None = None
    """The stored value that means unknown. Default: 0 in whole numbers; −1 makes 0 a real disparity."""
    labels: int | None = Field(None, ge=2)
    """How many disparities to search. Default: `model.labels`."""
    min_disparity: int | None = Field(None, ge=-FURTHEST, le=FURTHEST)
    """The first disparity to search. Default: `model.min_disparity`."""


class PairFiles(Reading):
    """A rectified pair, in which left (y, x) matches right (y, x − d)."""

    name: str | None = None
    """The sample's name. Default: the left image's."""
    left: str
    """The left image."""
    right: str
    """The right image."""
    truth: str | None = None
    """The left image's disparities: PFM, .npy, or an image of 8 or 16 bits."""
    mask: str | None = None
    """An image that is white, or 1, where the left image is not occluded. Default: found from the truth."""


class PairPatterns(Reading):
    """Many pairs, whose files have the same `{name}`."""

    left: str
    """The pattern or folder of the left images."""
    right: str
    """The pattern or folder of the right images."""
    truth: str | None = None
    """The pattern or folder of the left images' disparities."""
    mask: str | None = None
    """The pattern or folder of the masks of pixels that are not occluded."""
    list: str | None = None
    """A text file of the names to take, one a line."""


Source = str | PairPatterns | list[str | PairFiles]


def find_pairs(source: Source, root: Path, truth: bool) -> list[Entry]:
    if isinstance(source, PairPatterns):
        return pattern_entries(source, root, truth)
    entries, lacking = [], []
    for item in [source] if isinstance(source, str) else source:
        try:
            if isinstance(item, str):
                entries += folder_entries(located(root, item), truth)
            else:
                entries.append(pair_entry(item, root, truth))
        except MissingTruth as error:
            lacking.append(error)
    if lacking:
        raise InputError(str(lacking[0])) if entries else lacking[0]
    return distinct(entries)


def entry_of(name: str, files: Mapping[str, Path], reading: Reading) -> Entry:
    settings = reading.model_dump(include=set(Reading.model_fields))
    truth = files.get("truth", Path())
    if truth.suffix.lower() == ".png" and truth.parent.name in _KITTI_TRUTHS:
        settings["scale"] = reading.scale or KITTI_SCALE
        seen = truth.parent.with_name(_KITTI_TRUTHS[truth.parent.name]) / truth.name
        if "mask" not in files and seen.is_file():
            files = {**files, "unoccluded truth": seen}
    return Entry(name, files, settings)


def pair_entry(pair: PairFiles, root: Path, truth: bool) -> Entry:
    name = pair.name or Path(pair.left).stem
    if truth and not pair.truth:
        raise MissingTruth(f"the pair '{name}' has no `truth`, which training and scoring need. Add it.")
    roles = ("left", "right", "truth", "mask") if truth else ("left", "right")
    return entry_of(
        name, {role: located(root, path) for role in roles if (path := getattr(pair, role))}, pair
    )


def pattern_entries(source: PairPatterns, root: Path, truth: bool) -> list[Entry]:
    roles = {
        "left": Role("left", IMAGE_SUFFIXES),
        "right": Role("right", IMAGE_SUFFIXES),
        "truth": Role("truth", {*IMAGE_SUFFIXES, ".pfm", ".npy", ".npz"}, wanted=truth),
        "mask": Role("mask", IMAGE_SUFFIXES, required=False, wanted=truth),
    }
    return [entry_of(name, files, source) for name, files in find_files(source, root, roles).items()]


def folder_entries(folder: Path, truth: bool) -> list[Entry]:
    """The pairs of a KITTI folder, or the one of a Middlebury scene."""
    for left, right in _KITTI_VIEWS:
        if (folder / left).is_dir():
            entries = pattern_entries(_kitti_patterns(folder, left, right, truth), folder, truth)
            return [replace(entry, name=entry.files["left"].stem) for entry in entries]
    scene = find_scene(folder, truth)
    files = {"left": scene.left, "right": scene.right}
    if truth:
        if not scene.truth:
            raise MissingTruth(
                f"{folder}: has no true disparities, which training and scoring need. Add them."
            )
        files |= {"truth": scene.truth} | ({"mask": scene.nonocc} if scene.nonocc else {})
    settings = {"scale": scene.scale, "unknown": scene.unknown, "ndisp": scene.labels, "middlebury": True}
    return [Entry(scene_name(folder), files, settings)]


def _kitti_patterns(folder: Path, left: str, right: str, truth: bool) -> PairPatterns:
    """The source that a KITTI folder stands for, relative to it."""
    source = {"left": left, "right": right}
    if truth:
        if not (found := [name for name in _KITTI_TRUTHS if (folder / name).is_dir()]):
            raise MissingTruth(f"{folder}: has no true disparities, in any of {', '.join(_KITTI_TRUTHS)}.")
        source["truth"] = found[0]
    # The download has a second frame of each scene, NNNNNN_11, which only the benchmarks of motion use.
    frames = {re.sub(r"^\d{6}_", "_", path.stem) for path in visible_files(folder / left)}
    frame = "_10" if frames == {"_10", "_11"} else ""
    return PairPatterns.model_validate(
        {role: f"{subfolder}/{NAME}{frame}" for role, subfolder in source.items()}
    )


def entries_from_paths(paths: Sequence[Path]) -> Iterator[Entry]:
    """Folders, and images taken two at a time as left and right."""
    for path in map(existing, paths):
        if path.is_dir():
            yield from folder_entries(path, truth=False)
    images = [path for path in paths if not path.is_dir()]
    if len(images) % 2:
        raise InputError(f"{images[-1]}: has no partner. Give images in pairs, left then right.")
    stems = Counter(left.stem for left in images[::2])
    for left, right in zip(images[::2], images[1::2], strict=True):
        name = left.stem if stems[left.stem] == 1 else f"{left.absolute().parent.name}-{left.stem}"
        yield Entry(name, {"left": left, "right": right})


def entries_to_match(
    left: Path, right: Path, calibration: Path | None, settings: Mapping[str, Any]
) -> list[Entry]:
    """Two images, or two folders of them. The calibration is one file, or a folder with one for each pair."""
    for path in filter(None, (left, right, calibration)):
        existing(path)
    if left.is_dir() != right.is_dir():
        raise InputError(
            f"{left} and {right}: one is a folder and one is not. Give two images, or two folders."
        )
    pairs = {left.stem: {"left": left, "right": right}}
    if left.is_dir():
        lefts, rights = (list_files(folder, IMAGE_SUFFIXES) for folder in (left, right))
        if not lefts.keys() & rights.keys():
            raise InputError(f"{left}: has no image of the same name as one in {right}. Check the names.")
        # A missing partner is refused when its pair is read, which is no reason to stop the others.
        pairs = {
            name: {"left": lefts.get(name, left / path.name), "right": rights.get(name, right / path.name)}
            for name, path in (rights | lefts).items()
        }
    for name, files in pairs.items() if calibration else ():
        assert calibration
        # KITTI's frames NNNNNN_10 and NNNNNN_11 share NNNNNN.txt.
        own = [calibration / f"{stem}.txt" for stem in (name, name.rpartition("_")[0])]
        files["calibration"] = next(filter(Path.is_file, [calibration, *own]), own[0])
    return [Entry(name, files, settings) for name, files in pairs.items()]


def load_pair(entry: Entry, min_disparity: int | None, all_labels: int | None) -> Pair:
    """A Middlebury scene states its own range, unless `all_labels` are stated for every pair."""
    files, settings = entry.files, entry.settings
    left, right = images_of({role: read_raster(files[role]) for role in ("left", "right")}, Origin(files))
    arrays = {"left": left, "right": right}
    for role in (role for role in ("truth", "unoccluded truth") if role in files):
        same = role != "truth" and files[role] == files["truth"]
        arrays[role] = (
            arrays["truth"] if same else read_disparity(files[role], settings["scale"], settings["unknown"])
        )
    if "mask" in files:
        arrays["mask"] = read_nonocc(files["mask"])
    require_same_size({files[role]: array for role, array in arrays.items()})
    visible = np.isfinite(arrays["unoccluded truth"]) if "unoccluded truth" in files else arrays.get("mask")

    labels = settings.get("labels")
    if settings.get("middlebury") and not all_labels:
        stop = settings["ndisp"] or _MIDDLEBURY_LABELS.get(files["left"].stem.lower(), {}).get(len(left))
        labels = stop and max(stop - (min_disparity or 0), 2)
    camera = Camera(settings["focal"], settings["baseline"]) if "focal" in settings else None
    if "calibration" in files:
        camera = read_camera(files["calibration"], left.shape)
    first = settings.get("min_disparity")
    return Pair(left, right, labels, arrays.get("truth"), visible, first, camera, origin=Origin(files))


class MotorcycleData(Settings):
    """The Motorcycle pair, cut into horizontal strips that go to training and testing in turn."""

    shrink: int = Field(2, ge=1, le=16)
    """The factor by which the 741×500 images are made smaller."""
    strips: int = Field(2, ge=2, le=16)
    """The number of strips."""


def make_motorcycle(settings: MotorcycleData, folder: Path) -> dict[str, Any]:
    from skimage.data import stereo_motorcycle

    # One unknown disparity makes its whole block unknown.
    left, right, truth = (shrunk(array.astype(float), settings.shrink) for array in stereo_motorcycle())
    sources: dict[str, Any] = {"train": [], "test": []}
    for i, rows in enumerate(np.array_split(np.arange(len(left)), settings.strips)):
        part, name = "test" if i % 2 else "train", f"motorcycle-{i + 1}"
        files = {role: f"{part}/{name}/{role}.png" for role in ("left", "right")}
        files["truth"] = f"{part}/{name}/truth.pfm"
        write_png(folder / files["left"], left[rows])
        write_png(folder / files["right"], right[rows])
        write_pfm(folder / files["truth"], truth[rows] / settings.shrink)
        sources[part].append({"name": name, **files})
    return sources
