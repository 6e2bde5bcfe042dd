"""The figures and pictures of a segmentation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.tasks import pictures
from mrflearn.tasks.classes import confusion_matrix, dices, ious, summed
from mrflearn.tasks.grid import tiles
from mrflearn.tasks.segment import cells
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.measures import are_logits, gaps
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
    matrix = confusion_matrix(truth, labels, count)
    labels = np.where(truth == UNKNOWN, UNKNOWN, labels)
    radius = max(1, round(_BAND * math.hypot(*truth.shape)))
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
    """Those of all pixels together. Means are over the classes that the truth or the prediction has."""
    matrix = summed([part.matrix for part in parts])
    if not matrix.any():
        return {}
    names, iou, dice = options.class_names(len(matrix)), ious(matrix), dices(matrix)
    found = {
        "accuracy": float(np.trace(matrix) / matrix.sum()),
        "miou": float(np.nanmean(iou)),
        "mean_dice": float(np.nanmean(dice)),
        "iou": dict(zip(names, iou.tolist(), strict=True)),
        "dice": dict(zip(names, dice.tolist(), strict=True)),
        "confusion": matrix.tolist(),
    }
    # Where the first class is a background, papers leave it out of the mean Dice.
    if (parts[0].is_volume or names[0].lower() == "background") and np.isfinite(dice[1:]).any():
        found["foreground_dice"] = float(np.nanmean(dice[1:]))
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
    form = (lambda logits: -gaps(logits, most=1e4)) if are_logits(sample) else np.exp
    for tile in tiles(sample.shape, 2 ** (16 // labels.ndim), 0):
        labels[tile.inner] = cells.interpolated(scores, scales, tile.inner, form).argmax(axis=-1)
    return labels


def views(
    options: FileOptions, sample: Scene, labels: np.ndarray, truth: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Titled pictures of a prediction."""
    view = slices_through(labels if truth is None else truth, sample.spacing) if labels.ndim == 3 else ()
    shown, known = labels[view], None if truth is None else truth[view]
    before = None if sample.scores is None else scores_alone(sample)[view]
    masks = {"scores alone": before, "result": shown, "truth": known}
    found = {"image": sample.picture()[view]}
    found |= {title: coloured(options, mask) for title, mask in masks.items() if mask is not None}
    if before is not None:
        found["changed"] = pictures.change_picture(before, shown, known)
    elif known is not None:
        found["error"] = pictures.error_picture(shown != known, known != UNKNOWN)
    outside = view[0][..., None] < 0 if view else False
    return {title: np.where(outside, np.uint8(235), picture) for title, picture in found.items()}


def slices_through(labels: np.ndarray, spacing: tuple[float, ...] | None) -> tuple[np.ndarray, ...]:
    """A slice across each axis of a volume, one above the other: each pixel's voxel, or −1 between them.

    They show the most of the classes after the first, stretched to their true proportions.
    """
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
    return tuple(np.moveaxis(np.concatenate(rows)[gap:], -1, 0))
