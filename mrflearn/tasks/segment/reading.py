"""Finding and reading images or volumes with their masks and scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn.io.entries import Entry, distinct
from mrflearn.io.folders import IMAGE_SUFFIXES, Pattern, composed, split_suffix
from mrflearn.io.nifti import NIFTI_SUFFIXES, require_same_grid
from mrflearn.io.raster import Raster, merge_equal_channels, read_array, read_raster, upright
from mrflearn.io.sources import Role, Source, find_files, source_type
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.progress import Progress
from mrflearn.tasks.base import Origin
from mrflearn.tasks.bridge import Dataset
from mrflearn.tasks.segment.coding import ScoreSet
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.layout import readings
from mrflearn.tasks.segment.masks import Summary, survey_masks
from mrflearn.tasks.segment.scene import Scene, arranged_like, make_scene
from mrflearn.tasks.segment.synthetic import SegmentData, make_data

ARRAY_SUFFIXES = (".npy", ".npz")
_PICTURES = (*IMAGE_SUFFIXES, *NIFTI_SUFFIXES)
SUFFIXES = (*_PICTURES, *ARRAY_SUFFIXES)
# Scores may lie beside their images, and previews or labels beside the scores. So each role has its usual
# formats, and takes the others only where there are none of those.
_ROLES = {
    "image": Role("images", _PICTURES, several=True),
    "scores": Role("scores", ARRAY_SUFFIXES, required=False),
    "mask": Role("masks", _PICTURES),
}


SOURCE_TYPE = source_type(_ROLES)


@dataclass(frozen=True)
class _InSet(Entry):
    peers: ScoreSet | None = None


def find(options: FileOptions, source: Source, root: Path, truth: bool) -> list[Entry]:
    roles = {}
    for name, role in _ROLES.items():
        text = f"{source}/{role.key}" if isinstance(source, str) else dict(source).get(role.key)
        suffixes = _suffixes(Pattern.parse(text, root, role.suffixes)) if text else SUFFIXES
        roles[name] = replace(role, suffixes=suffixes, wanted=truth or name != "mask")
    found = find_files(source, root, roles)
    settings = _survey_masks([files["mask"] for files in found.values()], options) if truth else {}
    return _with_peers(options, [Entry(name, files, settings) for name, files in found.items()])


def pairs(options: FileOptions, images: Path, scores: Path, known: Path | None = None) -> list[Entry]:
    """Images with their scores and perhaps known classes: a file of each, or folders that pair by name."""
    given = {"image": images, "scores": scores} | ({"known": known} if known else {})
    for path in given.values():
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        if path.is_dir() != images.is_dir():
            raise InputError(f"{images} and {path}: one is a folder and one a file. Give two of a kind.")
    if not images.is_dir():
        return [Entry(_name(images), given)]
    found = {role: _files_in(path, _ROLES.get(role, _ROLES["mask"]).suffixes) for role, path in given.items()}
    for role, files in found.items():
        if not files.keys() & found["image"]:
            raise InputError(
                f"{given[role]}: holds no file ending in {', '.join(SUFFIXES)}"
                + f" that has the name of one in {images}" * (role != "image")
                + ". Check the path and the names."
            )
    entries = []
    for name in found["image"]:
        if name not in found["scores"]:
            raise InputError(
                f"{found['image'][name][0]}: no file of the same name in {scores}. Add it or remove the image."
            )
        for first, *others in (files[name] for files in found.values() if name in files):
            if others:
                raise InputError(
                    f"{first} and {others[0]} are both the sample '{name}'. Rename or remove one."
                )
        entries.append(Entry(name, {role: files[name][0] for role, files in found.items() if name in files}))
    return _with_peers(options, entries)


def from_paths(options: FileOptions, paths: Sequence[Path]) -> list[Entry]:
    """The scores of DIR/images/NAME.png are DIR/scores/NAME.*, or an array NAME.npy beside it."""
    images: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        images += [path] if not path.is_dir() else _images_in(path)
    folders = {path.absolute().parent for path in images}
    beside = {folder: _files_in(folder, ARRAY_SUFFIXES, others=False) for folder in folders}
    apart = {folder: _files_in(folder.parent / "scores", ARRAY_SUFFIXES) for folder in folders}
    entries = []
    for path in images:
        name, folder = _name(path), path.absolute().parent
        places = [*beside[folder].get(name, []), *apart[folder].get(name, [])]
        scores = [place for place in places if place != path.absolute()][:1]
        entries.append(Entry(name, dict(zip(("image", "scores"), (path, *scores), strict=False))))
    return _with_peers(options, distinct(entries))


def load(options: FileOptions, entry: Entry, coding: str | None = None) -> Scene:
    """`coding` is that of the training scores."""
    files = entry.files
    image = _read_channels([path for role, path in files.items() if role.startswith("image")])
    scores = mask = palette = None
    if "scores" in files:
        scores = _scores(options, files["scores"], image, files["image"])
    if "mask" in files:
        stored = read_raster(files["mask"], volumes=True)
        require_same_grid(stored, files["mask"], image, files["image"], coarser=False)
        in_alpha = entry.settings["alpha"] and stored.alpha is not None
        mask, palette = (stored.alpha, None) if in_alpha else (stored.values, stored.palette)
        assert mask is not None
        size = image.values.shape[:2]
        fits = mask.shape[:2] == size, upright(mask, image.orientation).shape[:2] == size
        if stored.orientation == 1 and _follows_stored(options, image, files["image"], "mask", *fits):
            mask = upright(mask, image.orientation)
    scene = make_scene(
        options,
        image.colours(),
        scores,
        mask,
        known=read_raster(files["known"], volumes=True).values if "known" in files else None,
        coding=coding,
        peers=entry.peers if isinstance(entry, _InSet) else None,
        dimensions=2 + image.is_volume,
        spacing=image.spacing,
        white=image.white,
        binary=entry.settings.get("black_and_white", False),
        palette=palette,
        origin=Origin(files),
    )
    return replace(scene, header=image.header)


def read_scores(path: Path) -> Raster:
    """An array or a volume as it was saved, or a picture with its grey levels as probabilities."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return Raster(read_array(path))
    raster = read_raster(path, volumes=True)
    values = raster.colours() if _is_grey(raster.palette) else raster.values
    if path.suffix.lower() in (".tif", ".tiff"):
        # Writers take four channels for RGBA unasked.
        if raster.alpha is not None and raster.alpha.dtype.kind == "f":
            values = np.concatenate([values.reshape(*raster.alpha.shape, -1), raster.alpha[..., None]], -1)
    elif not raster.header and (values := merge_equal_channels(values)).ndim == 3:
        raise InputError(
            f"{path}: is a colour picture, and colours are not scores. Save one probability as a grey "
            "picture, or the scores of all classes as an array."
        )
    white = raster.white if raster.white not in (255, 65535) else None
    return replace(raster, values=values / np.float32(white) if white else values, palette=None)


def is_from_nnunet(path: Path) -> bool:
    """nnU-Net saves NAME.pkl beside NAME.npz, whose axes are in the reverse of NIfTI's order."""
    return path.suffix.lower() == ".npz" and path.with_suffix(".pkl").is_file()


def _is_grey(palette: np.ndarray | None) -> bool:
    """The indices of any other palette are labels."""
    return palette is not None and not np.ptp(palette, axis=1).any()


def _scores(options: FileOptions, path: Path, image: Raster, image_path: Path) -> np.ndarray:
    stored = read_scores(path)
    require_same_grid(stored, path, image, image_path, coarser=True)
    if image.header and is_from_nnunet(path):
        return stored.values.T
    if image.orientation == 1 or stored.orientation != 1:
        return stored.values
    size, labels = image.values.shape[:2], options.stated_labels
    stored_size = size[::-1] if image.orientation > 4 else size
    shown, unturned = (readings(stored.values, shape, labels) for shape in (size, stored_size))
    if _follows_stored(options, image, image_path, "scores", bool(shown), bool(unturned)):
        return upright(unturned[0], image.orientation)
    return stored.values


def _follows_stored(
    options: FileOptions, image: Raster, path: Path, role: str, as_shown: bool, as_stored: bool
) -> bool:
    """Whether a mask or scores need the image's EXIF turn, given the ways in which their shape fits."""
    if image.orientation == 1:
        return False
    if options.exif and not (as_stored if options.exif == "stored" else as_shown):
        raise InputError(
            f"{path}: has the EXIF orientation {image.orientation}, and the shape of its {role} does not "
            f"fit model.exif: {options.exif}. Leave that key out, or correct the file."
        )
    if as_shown and as_stored and not options.exif:
        warn(
            f"{path}: EXIF turns or mirrors this image (orientation {image.orientation}), and nothing "
            f"shows whether its {role} should be turned too. They are taken to match the upright image. "
            "Set model.exif: stored if they follow the stored pixels, or model.exif: upright if not."
        )
    return as_stored and (options.exif == "stored" or not as_shown)


def _name(path: Path) -> str:
    return split_suffix(composed(path.name), (*SUFFIXES, path.suffix))[0]


def _with_peers(options: FileOptions, entries: Sequence[Entry]) -> list[Entry]:
    peers = ScoreSet(
        [entry.files for entry in entries if "scores" in entry.files], partial(_arranged, options)
    )
    return [_InSet(entry.name, entry.files, entry.settings, peers) for entry in entries]


def _arranged(options: FileOptions, files: Mapping[str, Path]) -> np.ndarray:
    image = read_raster(files["image"], volumes=True)
    return arranged_like(
        options, image.values, _scores(options, files["scores"], image, files["image"]), 2 + image.is_volume
    )


def _survey_masks(paths: Sequence[Path], options: FileOptions) -> dict[str, bool]:
    def summarise(path: Path) -> Summary:
        progress.advance()
        return Summary.of(read_raster(path, volumes=True))

    with Progress("reading masks", len(paths), "mask", patient=True) as progress:
        return survey_masks(dict(zip(paths, threads.each(summarise, paths), strict=True)), options)


def _suffixes(pattern: Pattern) -> Sequence[str]:
    return tuple(pattern.suffixes) if pattern.base.is_dir() and pattern.files() else SUFFIXES


def _files_in(folder: Path, usual: Collection[str], others: bool = True) -> dict[str, list[Path]]:
    pattern = Pattern(folder, ("{name}",), usual)
    return (
        (replace(pattern, suffixes=_suffixes(pattern)) if others else pattern).files()
        if folder.is_dir()
        else {}
    )


def _images_in(folder: Path) -> list[Path]:
    folder = folder / "images" if (folder / "images").is_dir() else folder
    if not (found := _files_in(folder, _PICTURES)):
        raise InputError(f"{folder}: holds no file ending in {', '.join(SUFFIXES)}. Check the path.")
    return [path for paths in found.values() for path in paths]


def _read_channels(paths: Sequence[Path]) -> Raster:
    """One image from one file, or from a file for each channel."""
    first, *others = (read_raster(path, volumes=True) for path in paths)
    if paths[0].suffix.lower() in ARRAY_SUFFIXES and first.alpha is not None:  # Arrays have no alpha.
        first = replace(first, values=np.dstack([first.values, first.alpha]))
    if not others:
        return first
    axes = 2 + first.is_volume
    for other, path in zip(others, paths[1:], strict=True):
        require_same_grid(other, path, first, paths[0], coarser=False)
        if other.values.shape[:axes] != first.values.shape[:axes]:
            raise InputError(
                f"{path} and {paths[0]} are channels of one image, but have the shapes {other.values.shape} "
                f"and {first.values.shape}. Resample one, or make the pattern tell them apart."
            )
    channels = [raster.colours().reshape(*first.values.shape[:axes], -1) for raster in (first, *others)]
    return replace(first, values=np.concatenate(channels, axis=-1), palette=None)


class Scenes(Dataset[Any, Scene]):
    source_type = SOURCE_TYPE
    synthetic = (SegmentData, make_data)

    def find(self, source: Source, root: Path, truth: bool) -> list[Entry]:
        return find(self.options, source, root, truth)

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return from_paths(self.options, paths)

    def load(self, entry: Entry) -> Scene:
        return load(self.options, entry)


DATASET = Scenes
