"""Finding and reading images or volumes with their masks and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from mrflearn.io.arrays import read_array
from mrflearn.io.entries import Entry, Role, Source, distinct, files_in, find_files, paired, source_type
from mrflearn.io.folders import IMAGE_SUFFIXES
from mrflearn.io.nifti import NIFTI_SUFFIXES, difference, from_nnunet, space_of, turned_like
from mrflearn.io.raster import Raster, merge_equal_channels, read_raster, upright
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import counting
from mrflearn.tasks.base import Origin, spread
from mrflearn.tasks.segment.agreement import Disagreement, Gains, require_agreement_of_set
from mrflearn.tasks.segment.coding import ScoreSet, distinct_values, one_hot
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.layout import readings
from mrflearn.tasks.segment.masks import Summary, mask_labels, survey_masks
from mrflearn.tasks.segment.scene import Peers, Scene, arranged_like, make_scene

ARRAY_SUFFIXES = (".npy", ".npz")
_PICTURES = (*IMAGE_SUFFIXES, *NIFTI_SUFFIXES)
_SUFFIXES = (*_PICTURES, *ARRAY_SUFFIXES)
# Scores may lie beside their images, and previews or labels beside the scores.
_IMAGE = Role("images", _SUFFIXES, several=True, usual=_PICTURES)
_SCORES = Role("scores", _SUFFIXES, required=False, usual=ARRAY_SUFFIXES)
_MASK = Role("masks", _SUFFIXES, usual=_PICTURES)
_ROLES = {"image": _IMAGE, "scores": _SCORES, "mask": _MASK}
SOURCE_TYPE = source_type(_ROLES)
_LOOKS, _SLOW_TO_READ = 8, 2**24


@dataclass(frozen=True)
class _InSet(Entry):
    peers: Peers | None = None


def find(options: FileOptions, source: Source, root: Path, truth: bool) -> list[Entry]:
    found = find_files(source, root, _ROLES | {"mask": replace(_MASK, wanted=truth)})
    settings = _survey_masks([files["mask"] for files in found.values()], options) if truth else {}
    return _with_peers(options, [Entry(name, files, settings) for name, files in found.items()])


def pairs(options: FileOptions, images: Path, scores: Path, known: Path | None = None) -> list[Entry]:
    """Images with their scores and perhaps known classes: a file of each, or folders that pair by name."""
    given = {"image": images, "scores": scores} | ({"known": known} if known else {})
    entries = paired(given, _ROLES | {"known": replace(_MASK, partial=True)})
    return _agreeing(options, _with_peers(options, entries))


def from_paths(options: FileOptions, paths: Sequence[Path]) -> list[Entry]:
    """The scores of DIR/images/NAME.png are an array NAME.npy beside it, or DIR/scores/NAME.*."""

    @cache
    def scores_for(folder: Path) -> list[dict[str, list[Path]]]:
        places = (
            replace(_SCORES, suffixes=ARRAY_SUFFIXES).within(folder),
            _SCORES.within(folder.parent / "scores"),
        )
        return [pattern.files() for pattern in places if pattern.base.is_dir()]

    entries = []
    for name, path in files_in(paths, _IMAGE):
        found = [file for files in scores_for(path.absolute().parent) for file in files.get(name, ())]
        scores = [file for file in found if file != path.absolute()]
        entries.append(Entry(name, {"image": path} | ({"scores": scores[0]} if scores else {})))
    return _agreeing(options, _with_peers(options, distinct(entries)))


def load(options: FileOptions, entry: Entry, coding: str | None = None) -> Scene:
    """`coding` is that of the training scores."""
    if entry.problem:
        raise InputError(entry.problem)
    files, origin = entry.files, Origin(entry.files)
    image = _read_channels([path for role, path in files.items() if role.startswith("image")])
    parts: dict[str, Raster] = {}
    for role in ("mask", "known"):
        if role in files:
            raster = read_raster(files[role], volumes=True)
            if role == "mask" and entry.settings["alpha"] and raster.alpha is not None:
                raster = replace(raster, values=raster.alpha, palette=None)
            if role == "known" and options.by_colour:
                raster = replace(raster, values=raster.colours(), palette=None)
            raster = _without_nodata(options, raster, files[role], "scores" in files)
            parts[role] = _on_grid(raster, files[role], image, files["image"], "mask_axes", options.mask_axes)
    if "scores" in files:
        parts["scores"] = _read_scores(options, files["scores"], image, files["image"])
    arrays, unturned = {role: raster.values for role, raster in parts.items()}, []
    for role, raster in parts.items():
        if image.orientation != 1 == raster.orientation:
            arrays[role], is_doubtful = _turned_by_shape(options, raster.values, role, image, files["image"])
            unturned += [role] * is_doubtful
    return make_scene(
        options,
        image,
        arrays.get("scores"),
        arrays.get("mask"),
        known=arrays.get("known"),
        dimensions=2 + image.is_volume,
        coding=coding,
        peers=entry.peers if isinstance(entry, _InSet) else Peers(masks=entry.settings),
        palette=parts["mask"].palette if "mask" in parts else None,
        unturned=unturned,
        has_nodata="scores" in parts and parts["scores"].nodata is not None,
        origin=origin,
    )


def _read_channels(paths: Sequence[Path]) -> Raster:
    """One image from one file, or from a file for each channel."""
    first, *others = (_read_image(path) for path in paths)
    if not others:
        return first
    axes, channels = 2 + first.is_volume, []
    for raster, path in zip((first, *others), paths, strict=True):
        values = (raster := _on_grid(raster, path, first, paths[0])).colours()
        if values.shape[:axes] != first.values.shape[:axes]:
            raise InputError(
                f"{path} and {paths[0]} are channels of one image, but have the shapes {values.shape} "
                f"and {first.values.shape}. Resample one, or make the pattern tell them apart."
            )
        channels.append(values.reshape(*values.shape[:axes], -1))
        if raster.nodata != first.nodata and (gaps := raster.missing()) is not None:
            channels[-1] = np.where(gaps[..., None], np.float32("nan"), channels[-1])
    return replace(first, values=np.concatenate(channels, axis=-1), palette=None)


def _read_image(path: Path) -> Raster:
    """Writers call a fourth band alpha unasked. Opacity is mostly all or nothing, and arrays have none."""
    raster = read_raster(path, volumes=True)
    if (alpha := raster.alpha) is None:
        return raster
    is_opacity = 2 * np.count_nonzero(alpha == alpha.max()) >= np.count_nonzero(alpha)
    return raster if is_opacity and path.suffix.lower() not in ARRAY_SUFFIXES else raster.with_alpha_as_band()


def _read_scores(options: FileOptions, path: Path, image: Raster, image_path: Path) -> Raster:
    """An array or a volume as it was saved, or a picture of one probability or of labels."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        values, side_file = read_array(path, narrow=True), path.with_suffix(".pkl")
        if image.header and path.suffix.lower() == ".npz" and side_file.is_file():
            values = from_nnunet(values, side_file, space_of(image.header))
        return Raster(values)
    raster = read_raster(path, volumes=True)
    # The indices of a palette are labels, unless it only holds grey levels.
    is_grey = raster.palette is not None and not np.ptp(raster.palette, axis=1).any()
    values = raster.colours() if is_grey else raster.values
    if raster.tiff:
        if raster.alpha is not None and raster.alpha.min() < raster.alpha.max():
            values = raster.with_alpha_as_band().values
        # A 0 or a 255 that a writer took over from the image's header is a true score.
        if values.dtype.kind in "if" and raster.nodata and (gaps := raster.missing()) is not None:
            values = values.astype(np.float32)
            values[gaps] = np.nan
    elif not raster.header and (values := merge_equal_channels(values)).ndim == 3:
        if not options.by_colour:
            raise InputError(
                f"{path}: is a colour picture, and colours are not scores. Save one probability as a grey "
                "picture or all classes' scores as an array, or list the colours of a mask in model.classes."
            )
        # Colours are not left to look like three channels of scores.
        values = np.exp(one_hot(mask_labels(values, options, None, path), len(options.stored or ())))
    if raster.white not in (None, 255) and options.scores != "labels":
        values = values / np.float32(raster.white)
    raster = replace(raster, values=values, palette=None)
    return _on_grid(
        raster, path, image, image_path, "scores_axes", options.scores_axes or options.scores_extent
    )


def _on_grid(
    raster: Raster, path: Path, image: Raster, image_path: Path, key: str = "", stated: str | None = None
) -> Raster:
    """With its axes running as the image's do, if the headers of both say where they lie."""
    space, target = raster.space, image.space
    if not (space and target) or bool(raster.header) != bool(image.header):
        return raster
    values, turned = turned_like(raster.values, space, target)
    if not (problem := difference(turned, target, coarser=key == "scores_axes")):
        return replace(raster, values=values)
    if stated:  # The user has said that the header is false.
        return raster
    raise InputError(
        f"{path} and {image_path} lie on different grids: {problem}. Resample the first to the second's grid "
        "or, if its voxels do match, save it with the second's header"
        + f" or set model.{key}: {'ijk'[: len(target.shape)]}" * bool(key)
        + "."
    )


def _without_nodata(options: FileOptions, mask: Raster, path: Path, has_scores: bool) -> Raster:
    """With −1 where the header says that there is no data."""
    if mask.nodata is None or mask.nodata in (options.stored or ()) or (gaps := mask.missing()) is None:
        return mask
    # Tools copy a 0 from the image's header, or set it unasked.
    if mask.nodata == 0 and 0 not in options.ignored:
        if has_scores or options.classes or len(distinct_values(mask.values)) <= 2:
            return mask
        raise InputError(
            f"{path}: its header says that 0 means no data, but 0 is the first class. Set model.ignore: 0 if "
            "the header is right, or else name the classes in model.classes."
        )
    values = mask.values.astype(np.result_type(mask.values.dtype, np.int8))
    values[gaps] = UNKNOWN
    return replace(mask, values=values)


def _turned_by_shape(
    options: FileOptions, values: np.ndarray, role: str, image: Raster, path: Path
) -> tuple[np.ndarray, bool]:
    """A part with its image's EXIF turn if its shape or `exif` asks for that; and whether a doubt remains."""
    size = image.values.shape[:2]
    stored_size = size[::-1] if image.orientation > 4 else size
    if role == "scores":
        as_shown = bool(readings(values, size, options))
        unturned = next((view for view, _ in readings(values, stored_size, options)), None)
    else:
        as_shown, unturned = values.shape[:2] == size, values if values.shape[:2] == stored_size else None
    if options.exif and not (unturned is not None if options.exif == "stored" else as_shown):
        raise InputError(
            f"{path}: has the EXIF orientation {image.orientation}, and the shape of its {role} does not "
            f"fit model.exif: {options.exif}. Leave that key out, or correct the file."
        )
    if unturned is not None and (options.exif == "stored" or not as_shown):
        return upright(unturned, image.orientation), False
    return values, unturned is not None and not options.exif


def _with_peers(options: FileOptions, entries: Sequence[Entry]) -> list[Entry]:
    maps = ScoreSet(
        [entry.files for entry in entries if "scores" in entry.files], partial(_arranged, options)
    )
    return [_InSet(**vars(entry), peers=Peers(maps, entry.settings)) for entry in entries]


def _agreeing(options: FileOptions, entries: list[Entry]) -> list[Entry]:
    """The entries, unless a few of them together show that all are saved in some other way."""
    found: list[tuple[Gains, Mapping[str, Path]]] = []
    for entry in (entries[i] for i in spread(len(entries), _LOOKS) if len(entries) > 2):
        try:
            scene = load(options, entry)
        except InputError as error:  # Any other fault is reported when the file's turn comes.
            found += [(error.gains, entry.files)] if isinstance(error, Disagreement) else []
            continue
        if scene.scores is None or scene.scores.size > _SLOW_TO_READ:
            break
        found.append((scene.gains, entry.files))
    require_agreement_of_set(found)
    return entries


def _arranged(options: FileOptions, files: Mapping[str, Path]) -> np.ndarray:
    image = read_raster(files["image"], volumes=True)
    scores = _read_scores(options, files["scores"], image, files["image"]).values
    return arranged_like(options, image.values, scores, 2 + image.is_volume)


def _survey_masks(paths: Sequence[Path], options: FileOptions) -> dict[str, bool]:
    def summarise(path: Path) -> Summary:
        return Summary.of(read_raster(path, volumes=True))

    summaries = counting("reading masks", summarise, paths, patient=True)
    return survey_masks(dict(zip(paths, summaries, strict=True)), options)
