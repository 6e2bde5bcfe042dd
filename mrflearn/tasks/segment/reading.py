"""Finding and reading images or volumes with their masks and scores."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mrflearn.io.entries import Entry, distinct
from mrflearn.io.folders import IMAGE_SUFFIXES, composed, split_suffix
from mrflearn.io.nifti import NIFTI_SUFFIXES, require_same_grid
from mrflearn.io.patterns import Pattern
from mrflearn.io.raster import Raster, read_raster, upright
from mrflearn.io.scores import ARRAY_SUFFIXES, is_from_nnunet, read_scores
from mrflearn.io.sources import Role, Source, find_files, source_type
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.base import Origin
from mrflearn.tasks.bridge import Dataset
from mrflearn.tasks.segment.layout import readings
from mrflearn.tasks.segment.masks import mask_values, survey_masks
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import Scene, make_scene
from mrflearn.tasks.segment.synthetic import SegmentData, make_data

_PICTURES = (*IMAGE_SUFFIXES, *NIFTI_SUFFIXES)
SUFFIXES = (*_PICTURES, *ARRAY_SUFFIXES)
# Scores may lie beside their images, and previews or labels beside the scores. So each role has its usual
# formats, and takes the others only where there are none of those.
_ROLES = {
    "image": Role("images", _PICTURES, several=True),
    "scores": Role("scores", ARRAY_SUFFIXES, required=False),
    "mask": Role("masks", _PICTURES),
}


class Scenes(Dataset[SegmentOptions, Scene]):
    source_type = source_type(_ROLES)
    synthetic = (SegmentData, make_data)

    def find(self, source: Source, root: Path, truth: bool) -> list[Entry]:
        roles = {}
        for name, role in _ROLES.items():
            text = f"{source}/{role.key}" if isinstance(source, str) else dict(source).get(role.key)
            suffixes = _suffixes(Pattern.parse(text, root, role.suffixes)) if text else SUFFIXES
            roles[name] = replace(role, suffixes=suffixes, wanted=truth or name != "mask")
        found = find_files(source, root, roles)
        settings = survey_masks([files["mask"] for files in found.values()], self.options) if truth else {}
        return [Entry(name, files, settings) for name, files in found.items()]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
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
            name, folder = (
                split_suffix(composed(path.name), (*SUFFIXES, path.suffix))[0],
                path.absolute().parent,
            )
            places = [*beside[folder].get(name, []), *apart[folder].get(name, [])]
            scores = [place for place in places if place != path.absolute()][:1]
            entries.append(Entry(name, dict(zip(("image", "scores"), (path, *scores), strict=False))))
        return distinct(entries)

    def load(self, entry: Entry) -> Scene:
        files, options = entry.files, self.options
        image = _read_channels([path for role, path in files.items() if role.startswith("image")])
        scores = mask = palette = None
        if "scores" in files:
            scores = self._scores(files["scores"], image, files["image"])
        if "mask" in files:
            stored = read_raster(files["mask"], volumes=True)
            require_same_grid(stored, files["mask"], image, files["image"], coarser=False)
            mask, palette = mask_values(stored, entry.settings["alpha"])
            size = image.values.shape[:2]
            fits = mask.shape[:2] == size, upright(mask, image.orientation).shape[:2] == size
            if stored.orientation == 1 and self._follows_stored(image, files["image"], "mask", *fits):
                mask = upright(mask, image.orientation)
        scene = make_scene(
            options,
            image.colours(),
            scores,
            mask,
            dimensions=2 + image.is_volume,
            spacing=image.spacing,
            white=image.white,
            binary=entry.settings.get("black_and_white", False),
            palette=palette,
            origin=Origin(files),
        )
        return replace(scene, header=image.header)

    def _scores(self, path: Path, image: Raster, image_path: Path) -> np.ndarray:
        stored = read_scores(path)
        require_same_grid(stored, path, image, image_path, coarser=True)
        if image.header and is_from_nnunet(path):
            return stored.values.T
        if image.orientation == 1 or stored.orientation != 1:
            return stored.values
        size, labels = image.values.shape[:2], self.options.stated_labels
        stored_size = size[::-1] if image.orientation > 4 else size
        shown, unturned = (readings(stored.values, shape, labels) for shape in (size, stored_size))
        if self._follows_stored(image, image_path, "scores", bool(shown), bool(unturned)):
            return upright(unturned[0], image.orientation)
        return stored.values

    def _follows_stored(self, image: Raster, path: Path, role: str, as_shown: bool, as_stored: bool) -> bool:
        """Whether a mask or scores need the image's EXIF turn, given the ways in which their shape fits."""
        if image.orientation == 1:
            return False
        if self.options.exif and not (as_stored if self.options.exif == "stored" else as_shown):
            raise InputError(
                f"{path}: has the EXIF orientation {image.orientation}, and the shape of its {role} does not "
                f"fit model.exif: {self.options.exif}. Leave that key out, or correct the file."
            )
        if as_shown and as_stored and not self.options.exif:
            warn(
                f"{path}: EXIF turns or mirrors this image (orientation {image.orientation}), and nothing "
                f"shows whether its {role} should be turned too. They are taken to match the upright image. "
                "Set model.exif: stored if they follow the stored pixels, or model.exif: upright if not."
            )
        return as_stored and (self.options.exif == "stored" or not as_shown)


def _suffixes(pattern: Pattern) -> Sequence[str]:
    return tuple(pattern.suffixes) if pattern.base.is_dir() and pattern.files() else SUFFIXES


def _files_in(folder: Path, usual: Sequence[str], others: bool = True) -> dict[str, list[Path]]:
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


DATASET = Scenes
