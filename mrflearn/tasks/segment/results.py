"""The figures and pictures of a segmentation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.tasks import confusion, pictures
from mrflearn.tasks.grid import tiles
from mrflearn.tasks.segment import cells
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.measures import gaps
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.writing import coloured

# The width of the band along boundaries, as a share of the diagonal.
_BAND = 0.005


class Counts(NamedTuple):
    matrix: np.ndarray  # [true class, given class]
    bands: np.ndarray  # [2, L]: the intersection and the union of each class's true and given band.
    is_volume: bool


def counts(truth: np.ndarray, labels: np.ndarray, count: int) -> Counts:
    """The bands are those of boundary IoU (Cheng and others, 2021), without the image's own border."""
    matrix = confusion.confusion_matrix(truth, labels, count)
    labels, radius = (
        np.where(truth == UNKNOWN, UNKNOWN, labels),
        max(1, round(_BAND * math.hypot(*truth.shape))),
    )
    true, given = (_band(mask, radius) for mask in (truth, labels))
    both, *each = (
        np.bincount(classes, minlength=len(matrix))
        for classes in (truth[true & given & (truth == labels)], truth[true], labels[given])
    )
    return Counts(matrix, np.stack([both, sum(each) - both]), truth.ndim == 3)


def _band(mask: np.ndarray, radius: int) -> np.ndarray:
    """The known pixels that have another label within `radius`."""
    from scipy.ndimage import maximum_filter, minimum_filter

    side = 2 * radius + 1
    return (maximum_filter(mask, side) != minimum_filter(mask, side)) & (mask != UNKNOWN)


def figures(options: FileOptions, parts: Sequence[Counts]) -> dict[str, Any]:
    """Those of all pixels together."""
    matrix = confusion.summed([part.matrix for part in parts])
    if not matrix.any():
        return {}
    names = options.class_names(len(matrix))
    found, dices = confusion.figures(matrix, names), confusion.dices(matrix)[1:]
    # Where the first class is a background, papers leave it out of the mean Dice.
    if (parts[0].is_volume or names[0].lower() == "background") and np.isfinite(dices).any():
        found["foreground_dice"] = float(np.nanmean(dices))
    both, union = np.sum([np.pad(p.bands, [(0, 0), (0, len(matrix) - len(p.matrix))]) for p in parts], axis=0)
    if union.any():
        found["boundary_iou"] = float(np.mean(both[union > 0] / union[union > 0]))
    return found


def scores_alone(sample: Scene) -> np.ndarray:
    """The best class of each pixel, once the scores are interpolated in the form in which they came."""
    scores = sample.scores
    assert scores is not None
    if scores.shape[:-1] == sample.shape:
        return scores.argmax(axis=-1).astype(np.int16)
    labels, scales = np.empty(sample.shape, np.int16), np.divide(sample.shape, scores.shape[:-1])
    for tile in tiles(sample.shape, 2 ** (16 // labels.ndim), 0):
        axes = [cells.linear(cells.centres(*pair)) for pair in zip(tile.inner, scales, strict=True)]
        source = cells.span(axes, scores.shape)
        is_linear = sample.coding in ("logits", "costs", "log-probabilities")
        values = -gaps(scores[source], most=1e4) if is_linear else np.exp(scores[source])
        labels[tile.inner] = cells.interpolated(values, source, axes).argmax(axis=-1)
    return labels


def views(
    options: FileOptions, sample: Scene, labels: np.ndarray, truth: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Titled pictures of a prediction."""
    view = slices_through(labels if truth is None else truth, sample.spacing)
    shown, known = view(labels), None if truth is None else view(truth)
    before = None if sample.scores is None else view(scores_alone(sample))
    masks = {"scores alone": before, "result": shown, "truth": known}
    found = {"image": view(sample.picture())}
    found |= {title: coloured(options, mask) for title, mask in masks.items() if mask is not None}
    if before is not None:
        found["changed"] = pictures.change_picture(before, shown, known)
    elif known is not None:
        found["error"] = pictures.error_picture(shown != known, known != UNKNOWN)
    return {title: view.framed(picture) for title, picture in found.items()}


class Slices(NamedTuple):
    """A slice across each axis of a volume, one above the other. An image is its own picture."""

    voxels: tuple[np.ndarray, ...] = ()  # The voxel of each pixel, by axis.
    outside: np.ndarray | None = None  # The pixels around and between the slices.

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Cut the picture out of an array [*shape, ...]."""
        return values[self.voxels]

    def framed(self, picture: np.ndarray) -> np.ndarray:
        """A copy of an RGB picture that is pale between the slices."""
        return (
            picture.copy()
            if self.outside is None
            else np.where(self.outside[..., None], np.uint8(235), picture)
        )


def slices_through(labels: np.ndarray, spacing: tuple[float, ...] | None) -> Slices:
    """The slices that show the most of the classes after the first, stretched to their true proportions."""
    if labels.ndim == 2:
        return Slices()
    steps = np.array(spacing or (1, 1, 1)) / min(spacing or (1,))
    voxels = [
        (np.arange(round(n * step)) / step).astype(int).clip(max=n - 1)
        for n, step in zip(labels.shape, steps.clip(max=20), strict=True)
    ]
    planes = []
    for axis in range(3):
        areas = np.count_nonzero(labels > 0, axis=tuple(a for a in range(3) if a != axis))
        chosen = np.array([areas.argmax() if areas.any() else len(areas) // 2])
        grid = np.stack(np.meshgrid(*voxels[:axis], chosen, *voxels[axis + 1 :], indexing="ij"), axis=-1)
        plane = grid.squeeze(axis)
        planes.append(plane if plane.shape[0] <= plane.shape[1] else plane.swapaxes(0, 1))
    width = max(plane.shape[1] for plane in planes)
    gap, rows = max(1, width // 30), []
    for plane in planes:
        spare = width - plane.shape[1]
        rows.append(np.pad(plane, ((gap, 0), (spare // 2, spare - spare // 2), (0, 0)), constant_values=-1))
    index = np.moveaxis(np.concatenate(rows)[gap:], -1, 0)
    return Slices(tuple(index), index[0] < 0)
