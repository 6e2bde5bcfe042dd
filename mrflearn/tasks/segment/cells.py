"""Moving values between grids of pixels and of cells, and smoothing them on one."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from mrflearn.kernels.simd import aligned
from mrflearn.runtime import threads
from mrflearn.tasks.base import Region
from mrflearn.tasks.segment import kernels

# Along one axis: the positions [n, taps] that each of n others reads, and their weights.
Axis = tuple[np.ndarray, np.ndarray]


def cell_grid(shape: Sequence[int], max_size: int | None) -> tuple[int, ...]:
    """The number of cells along each axis, the largest of them at most `max_size`."""
    factor = min(1, max_size / max(shape)) if max_size else 1
    return tuple(max(1, round(length * factor)) for length in shape)


def resized(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """float32 [*shape, K] from [..., K]: averaged when shrinking, interpolated when growing."""
    from PIL import Image

    shrinks = math.prod(shape) < values[..., 0].size
    method = Image.Resampling.BOX if shrinks else Image.Resampling.BILINEAR
    values = values.astype(np.float32, copy=False)
    for axis in reversed(range(len(shape))):
        if values.shape[axis] != shape[axis]:
            rows = np.moveaxis(values, axis, 0)
            picture = Image.fromarray(rows.reshape(len(rows), -1))
            picture = picture.resize((picture.width, shape[axis]), method)
            values = np.moveaxis(np.asarray(picture).reshape(-1, *rows.shape[1:]), 0, axis)
    return np.ascontiguousarray(values)


def resized_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """int32 of `shape`: the label, −1 included, that has the largest share of each new cell."""
    if labels.shape == tuple(shape):
        return labels.astype(np.int32)
    winners, largest = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for label in np.unique(labels):
        share = resized((labels == label)[..., None], shape)[..., 0]
        winners[share > largest] = label
        np.maximum(largest, share, out=largest)
    return winners


def pooled(values: np.ndarray, block: Sequence[int] | np.ndarray) -> np.ndarray:
    """The means of float32 [*shape, K] over blocks, of which the last may be cut short."""
    for axis, size in enumerate(block):
        if size > 1:
            rows = np.moveaxis(values, axis, 0)
            sums = rows[::size].copy(order="K")
            for start in range(1, size):
                sums[: len(rows[start::size])] += rows[start::size]
            sums[:-1] /= np.float32(size)
            sums[-1] /= np.float32((len(rows) - 1) % size + 1)
            values = np.moveaxis(sums, 0, axis)
    return np.ascontiguousarray(values)


def centres(part: slice, scale: float) -> np.ndarray:
    """Where the centres of some positions lie on a grid whose steps are `scale` times as long."""
    return (np.arange(part.start, part.stop) + 0.5) / scale - 0.5


def nearest(values: np.ndarray, shape: Sequence[int], region: Region) -> np.ndarray:
    """A region of `values` [*own shape], enlarged to `shape` without interpolation."""
    for axis, (part, length) in enumerate(zip(region, shape, strict=True)):
        if (own := values.shape[axis]) == length:
            values = values[(slice(None),) * axis + (part,)]
        else:
            values = values.take((2 * np.arange(part.start, part.stop) + 1) * own // (2 * length), axis)
    return values


def linear(places: np.ndarray) -> Axis:
    below = np.floor(places)
    if (below == places).all():
        return below[:, None].astype(int), np.ones((len(places), 1))
    return below.astype(int)[:, None] + [0, 1], np.column_stack([1 - places + below, places - below])


def gaussian(places: np.ndarray, width: float = 0.8) -> Axis:
    near = np.rint(places).astype(int)[:, None] + [-1, 0, 1]
    weights = np.exp(-0.5 * np.square((near - places[:, None]) / width))
    return near, weights / weights.sum(axis=1, keepdims=True)


def span(axes: Sequence[Axis], shape: Sequence[int]) -> Region:
    """The region of a grid that is read."""
    return tuple(
        slice(int(np.clip(near.min(), 0, n - 1)), int(np.clip(near.max() + 1, 1, n)))
        for (near, _), n in zip(axes, shape, strict=False)
    )


def taps_in(region: Region, axes: Sequence[Axis]) -> kernels.Taps:
    """For a kernel that is given only this region of the source. Beyond it, its rim is read."""
    offsets, weights, step = [], [], 1
    for part, (near, own) in reversed([*zip(region, axes, strict=True)]):
        offsets.append((step * (near.clip(part.start, part.stop - 1) - part.start)).astype(np.uint32))
        weights.append(own.astype(np.float32))
        step *= part.stop - part.start
    if len(axes) == 2:
        offsets.append(np.zeros((1, 1), np.uint32))
        weights.append(np.ones((1, 1), np.float32))
    return kernels.Taps(tuple(offsets[::-1]), tuple(weights[::-1]))


def interpolated(values: np.ndarray, region: Region, axes: Sequence[Axis]) -> np.ndarray:
    """float32 [..., K], from the `values` [..., K] of a region of the source."""
    for axis, (part, (near, weights)) in enumerate(zip(region, axes, strict=True)):
        near = near.clip(part.start, part.stop - 1) - part.start
        shares = weights.astype(np.float32).reshape(*near.shape, *[1] * (values.ndim - axis - 1))
        source, values = values, values.take(near[:, 0], axis) * shares[:, 0]
        for tap in range(1, near.shape[1]):
            values += source.take(near[:, tap], axis) * shares[:, tap]
    return values


def filtered(
    values: np.ndarray, guide: np.ndarray, strictness: float, step: float, thickness: np.ndarray
) -> np.ndarray:
    """Average `values` [N, padded L] with those `step` cells away, where the `guide` [C, *shape] is alike.

    A cell at a squared distance d in the guide has a weight of about exp(−strictness · d). Axes of a greater
    `thickness` take shorter steps, or none.
    """
    steps = [0, *(int(step / own + 0.5) for own in thickness)][-3:]
    taps = np.array(list(itertools.product(*(sorted({-own, 0, own}) for own in steps))))
    return _averaged(values, guide, strictness, taps)


def along_lines(values: np.ndarray, guide: np.ndarray, thickness: np.ndarray) -> np.ndarray:
    """The largest mean of `values` on any line through each cell that reaches 6 cells each way."""
    steps = np.array([*itertools.product(range(-2, 3, guide.ndim - 2), repeat=guide.ndim - 1)])
    steps = np.unique(np.rint(steps[np.abs(steps).max(axis=1) == 2] / thickness).astype(int), axis=0)
    steps = np.pad(
        steps[(len(steps) + 1) // 2 :], [(0, 0), (4 - guide.ndim, 0)]
    )  # One of each opposite pair.
    return reduce(np.maximum, (_averaged(values, guide, 0, np.outer(range(-3, 4), step)) for step in steps))


def _averaged(values: np.ndarray, guide: np.ndarray, strictness: float, taps: np.ndarray) -> np.ndarray:
    shape, out = np.array([1, *guide.shape[1:]][-3:]), aligned(*values.shape)
    planes = guide.reshape(len(guide), -1)[: len(guide) * bool(strictness)]

    def rows(lo: int, hi: int) -> None:
        scratch = np.empty((len(taps) + 1, shape[2]), np.float32), np.empty(len(taps), np.intp)
        kernels.filter_rows(values, planes, np.float32(strictness), shape, taps, lo, hi, *scratch, out)

    threads.split(rows, int(shape[0] * shape[1]), len(taps) * values.size)
    return out
