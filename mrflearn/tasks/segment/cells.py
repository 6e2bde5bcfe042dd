"""Moving values between grids of pixels and of cells, and smoothing them on one."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from mrflearn.kernels.simd import aligned
from mrflearn.runtime import threads
from mrflearn.tasks.base import Region
from mrflearn.tasks.segment import kernels

# Along one axis: the positions [n, taps] that each of n others reads, and their weights.
Axis = tuple[np.ndarray, np.ndarray]
_BLUR = 0.8  # In steps of the grid that is read.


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


def nearest(values: np.ndarray, shape: Sequence[int], region: Region | None = None) -> np.ndarray:
    """`values` [*own shape, ...] enlarged to `shape` without interpolation, or a region of that."""
    for axis, length in enumerate(shape):
        part = region[axis] if region else slice(0, length)
        if (own := values.shape[axis]) == length:
            values = values[(slice(None),) * axis + (part,)]
        else:
            values = values.take((2 * np.arange(part.start, part.stop) + 1) * own // (2 * length), axis)
    return values


def reading(region: Region, scales: Iterable[float], blurs: Sequence[bool] = (False,) * 3) -> list[Axis]:
    """How a region reads a grid whose steps are `scales` times as long: linearly, or with `blurs`."""
    axes = []
    for part, scale, is_blurred in zip(region, scales, blurs, strict=False):
        places = (np.arange(part.start, part.stop) + 0.5) / scale - 0.5
        below = np.floor(places)
        if is_blurred:
            near = np.rint(places)[:, None] + [-1, 0, 1]
            weights = np.exp(-0.5 * ((near - places[:, None]) / _BLUR) ** 2)
            weights /= weights.sum(axis=1, keepdims=True)
        elif (below == places).all():
            near, weights = below[:, None], np.ones((len(places), 1))
        else:
            near, weights = below[:, None] + [0, 1], np.column_stack([1 - places + below, places - below])
        axes.append((near.astype(int), weights.astype(np.float32)))
    return axes


def span(axes: Sequence[Axis], shape: Sequence[int]) -> Region:
    """The region of a grid that is read."""
    return tuple(
        slice(min(max(int(near[0, 0]), 0), n - 1), min(max(int(near[-1, -1]) + 1, 1), n))
        for (near, _), n in zip(axes, shape, strict=False)
    )


def taps_in(region: Region, axes: Sequence[Axis]) -> kernels.Taps:
    """For a kernel that is given only this region of the source. Beyond it, its rim is read."""
    nears = [near.clip(p.start, p.stop - 1) - p.start for p, (near, _) in zip(region, axes, strict=True)]
    lengths, ys, weights = [part.stop - part.start for part in region], nears[-2], axes[-2][1]
    if len(axes) == 3:
        weights = np.kron(axes[0][1], weights)
        ys = (nears[0][:, None, :, None] * lengths[1] + ys[:, None]).reshape(weights.shape)
    ys, xs = (ys * lengths[-1]).astype(np.uint32), nears[-1].astype(np.uint32)
    return kernels.Taps(ys, weights, xs, axes[-1][1])


def interpolated(
    values: np.ndarray, scales: np.ndarray, region: Region, form: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A region of `form(values)` [..., K], enlarged by `scales`. Only what is read is put in that form."""
    axes = reading(region, scales)
    read = span(axes, values.shape)
    values = form(values[read])
    for axis, (part, (near, weights)) in enumerate(zip(read, axes, strict=True)):
        near = near.clip(part.start, part.stop - 1) - part.start
        shares = weights.reshape(*near.shape, *[1] * (values.ndim - axis - 1))
        source, values = values, values.take(near[:, 0], axis) * shares[:, 0]
        for tap in range(1, near.shape[1]):
            values += source.take(near[:, tap], axis) * shares[:, tap]
    return values


def contrast(guide: np.ndarray, axes: Iterable[int]) -> float:
    """The mean squared difference of a `guide` [*shape, C] between neighbours along some axes."""
    steps = (np.diff(guide, axis=axis) for axis in axes if guide.shape[axis] > 1)
    squares = [float(np.square(step).mean(dtype=float)) for step in steps]
    return guide.shape[-1] * (sum(squares) / max(len(squares), 1))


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
    rim = steps[np.abs(steps).max(axis=1) == 2] / thickness
    steps = np.unique(rim.round().astype(int), axis=0)
    steps = np.pad(steps[(len(steps) + 1) // 2 :], [(0, 0), (4 - guide.ndim, 0)])  # No two are opposite.
    return reduce(np.maximum, (_averaged(values, guide, 0, np.outer(range(-3, 4), step)) for step in steps))


def _averaged(values: np.ndarray, guide: np.ndarray, strictness: float, taps: np.ndarray) -> np.ndarray:
    """`taps` [T, 3] are steps across slices, rows and columns."""
    (depth, height, width), out = (1, *guide.shape[1:])[-3:], aligned(*values.shape)
    planes = guide.reshape(len(guide), -1)[: len(guide) * bool(strictness)]
    z, y = np.arange(depth)[:, None, None] + taps[:, 0], np.arange(height)[:, None] + taps[:, 1]
    is_inside = (z >= 0) & (z < depth) & (y >= 0) & (y < height)
    starts = np.where(is_inside, (z * height + y) * width + taps[:, 2], -len(values)).reshape(-1, len(taps))
    spans = ([0, width] - taps[:, 2:]).clip(0, width).astype(np.uintp)

    def rows(lo: int, hi: int) -> None:
        weights = np.empty((len(taps) + 1, width), np.float32)
        kernels.filter_rows(values, planes, np.float32(strictness), starts, spans, lo, hi, weights, out)

    threads.split(rows, len(starts), len(taps) * values.size)
    return out
