"""Finding and reading stereo pairs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat

from mrflearn.io.disparity import KITTI_SCALE, read_disparity
from mrflearn.io.entries import Entry, distinct, located
from mrflearn.io.folders import IMAGE_SUFFIXES
from mrflearn.io.images import intensities, read_image, require_same_size
from mrflearn.io.middlebury import find_scene, read_nonocc, scene_name
from mrflearn.io.sources import Role, find_files
from mrflearn.runtime.errors import InputError, MissingTruth
from mrflearn.runtime.settings import Settings
from mrflearn.tasks.base import Origin
from mrflearn.tasks.bridge import Dataset
from mrflearn.tasks.stereo import kitti
from mrflearn.tasks.stereo.options import PAPER_KEYS, StereoOptions
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.synthetic import MotorcycleData, make_data

# Label counts that cover Middlebury's data sets, by the left image's stem and the heights it comes in.
MIDDLEBURY_LABELS = {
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
    min_disparity: int | None = Field(None, ge=-30_000, le=30_000)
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


def entry_of(name: str, files: Mapping[str, Path], reading: Reading) -> Entry:
    settings = reading.model_dump(include=set(Reading.model_fields))
    if "truth" in files and kitti.is_truth(files["truth"]):
        settings["scale"] = reading.scale or KITTI_SCALE
        if "mask" not in files and (seen := kitti.unoccluded_truth(files["truth"])):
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
    if views := kitti.views(folder):
        source = PairPatterns.model_validate(kitti.patterns(folder, *views, truth))
        return [
            replace(entry, name=entry.files["left"].stem) for entry in pattern_entries(source, folder, truth)
        ]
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


def entries_from_paths(paths: Sequence[Path]) -> Iterator[Entry]:
    """Folders, and images taken two at a time as left and right."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        if path.is_dir():
            yield from folder_entries(path, truth=False)
    images = [path for path in paths if not path.is_dir()]
    if len(images) % 2:
        raise InputError(f"{images[-1]}: has no partner. Give images in pairs, left then right.")
    stems = Counter(left.stem for left in images[::2])
    for left, right in zip(images[::2], images[1::2], strict=True):
        name = left.stem if stems[left.stem] == 1 else f"{left.absolute().parent.name}-{left.stem}"
        yield Entry(name, {"left": left, "right": right})


def load_pair(entry: Entry, options: StereoOptions) -> Pair:
    files, settings = entry.files, entry.settings
    arrays: dict[str, Any] = {role: np.atleast_3d(read_image(files[role])) for role in ("left", "right")}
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
    if settings.get("middlebury") and not options.labels:
        stop = settings["ndisp"] or MIDDLEBURY_LABELS.get(files["left"].stem.lower(), {}).get(
            len(arrays["left"])
        )
        labels = stop and max(stop - (options.min_disparity or 0), 2)
    images = arrays["left"], arrays["right"]
    return Pair(
        *images, labels, arrays.get("truth"), visible, settings.get("min_disparity"), origin=Origin(files)
    )


def make_sample(left: np.ndarray, right: np.ndarray, truth: np.ndarray | None, origin: Origin) -> Pair:
    """A checked pair from images [H, W] or [H, W, 1 to 4] of any number type. Alpha is left out.

    The truth is [H, W] in pixels, and NaN or infinite where it is unknown. In whole numbers, 0 is unknown.
    """
    arrays = {}
    for role, image in (("left", left), ("right", right)):
        if image.ndim not in (2, 3) or image.shape[2:] > (4,) or not image.size:
            raise InputError(
                f"{origin[role]}: expected an image, [height, width] or [height, width, 1 to 4 channels], "
                f"but got the shape {image.shape}."
            )
        channels = np.atleast_3d(image)
        arrays[role] = intensities(channels[..., : 3 if channels.shape[2] >= 3 else 1], origin[role])
    if truth is not None:
        arrays["truth"] = _truth_in_pixels(truth, left.shape[1], origin["truth"])
    require_same_size({origin[role]: array for role, array in arrays.items()})
    return Pair(arrays["left"], arrays["right"], truth=arrays.get("truth"), origin=origin)


def _truth_in_pixels(truth: np.ndarray, width: int, source: object) -> np.ndarray:
    if truth.ndim < 2 or truth.shape[2:] not in ((), (1,)):
        raise InputError(f"{source}: expected disparities, [height, width], but got the shape {truth.shape}.")
    known = np.isfinite(truth) if truth.dtype.kind == "f" else truth != 0
    pixels = np.where(known, truth, np.nan).astype(np.float32).reshape(truth.shape[:2])
    if (largest := np.nan_to_num(np.abs(pixels)).max(initial=0)) >= width:
        raise InputError(
            f"{source}: holds the disparity {largest:g}, but the images are only {width} wide. "
            f"Give it in pixels (KITTI's values divided by {KITTI_SCALE}), with NaN where it is unknown."
        )
    return pixels


class Pairs(Dataset[StereoOptions, Pair]):
    source_type = str | PairPatterns | list[str | PairFiles]
    synthetic = (MotorcycleData, make_data)

    @classmethod
    def implied_options(cls, model: Mapping[str, Any], source: Any, root: Path) -> Mapping[str, Any]:
        """Sources that 0.1.0 could read keep its energy, so that its specs mean what they did."""
        folders = [item for item in source if isinstance(item, str)] if isinstance(source, list) else []
        is_new = isinstance(source, str | dict) or any(kitti.views(located(root, item)) for item in folders)
        return {"energy": "real-scenes"} if is_new and model.keys().isdisjoint(PAPER_KEYS) else {}

    def find(
        self, source: str | PairPatterns | Sequence[str | PairFiles], root: Path, truth: bool
    ) -> list[Entry]:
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

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(entries_from_paths(paths))

    def load(self, entry: Entry) -> Pair:
        return load_pair(entry, self.options)


DATASET = Pairs
