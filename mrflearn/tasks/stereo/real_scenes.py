"""The energy for real scenes: census and gradient costs over several supports, and jumps of 1, 2 and more.

w is the jumps, [across and down, bins, 3], and then the descriptors' weights. Training sees it as a graph,
and prediction as 16-bit costs. Label l stands for `disparities[l]`.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.kernels.simd import LANES16, aligned, padded
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block
from mrflearn.potentials import NONE, Distance
from mrflearn.potentials.unary import LabelFeatures
from mrflearn.runtime import memory, threads
from mrflearn.tasks.base import Prediction, Region, Size
from mrflearn.tasks.grid import Grid, Tile, tiles
from mrflearn.tasks.stereo import refinement
from mrflearn.tasks.stereo.bands import PADDING
from mrflearn.tasks.stereo.costs import (
    AT_CAP,
    DESCRIPTORS,
    MARGIN,
    Matching,
    describe,
    features,
    fit_vees,
    match_bands,
)
from mrflearn.tasks.stereo.options import StereoOptions, StereoStatistics
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.solver import coarse_to_fine, integer_scale

# Training forgives errors up to this, and may move the truth as far: laser points are noisy.
_LABEL_TOLERANCE = 3
DEFAULTS = {
    "train": {
        "mu": 1,
        "loss": "tolerance",
        "loss_limit": _LABEL_TOLERANCE,
        "unknown": "latent",
        "tolerance": 0.01,
    },
    "infer": {"iterations": 3},
}
# The share of a pair's truth that may lie above its stated range.
TOLERATED = 0.1
# Rows that are less far apart than this stay as they are.
ALIGNED = 0.08
_BINS = 6
# A window learns on the labels of its truth and this many on either side. Further ones are no harder.
_SPARE_LABELS = 12
# With `augment`: the share of windows that are sheared, and the most disparities a row; the range of
# exposure; and the most blur, in pixels, and noise, in grey levels. More of any costs fine detail.
_SHEARED, _SHEAR, _STOPS, _BLUR, _NOISE = 0.15, 0.4, (-1.2, 0.6), 0.5, 1.0
# A large pair is matched in strips, of about this many bytes for a view, that see this many rows more.
_STRIP_BYTES, _OVERLAP = 448 * 2**20, 24


def blocks(options: StereoOptions) -> list[Block]:
    return [
        Block("jumps", (2, options.gradient_bins or _BINS, 3), "increasing", np.array([1, 3, 7])),
        Block("matching", (DESCRIPTORS,), "nonnegative", 0.5 / AT_CAP),
    ]


def thresholds(options: StereoOptions) -> np.ndarray:
    """The gradient at which each bin but the first begins, in whole grey levels."""
    return np.rint(np.geomspace(2, 128, (options.gradient_bins or _BINS) + 1)[1:-1])


def size(options: StereoOptions, pair: Pair, disparities: range) -> Size:
    whole = Grid(pair.shape).size(len(disparities), (1 + DESCRIPTORS) * len(disparities) + 8)
    strip = max(pair.left[strip.outer].size for strip in _strips(pair, disparities)) // pair.left.shape[2]
    views = min(threads.count(), 2) * _view_bytes(disparities)
    return whole._replace(
        prediction_bytes=64 * whole.nodes + (views + 64) * strip, building_bytes=64 * whole.nodes
    )


# Learning.


def examples(
    options: StereoOptions, pair: Pair, disparities: range, regions: Sequence[Region]
) -> Iterable[Example]:
    assert pair.truth is not None
    usable = np.where(pair.unoccluded() & (np.rint(pair.truth) < disparities.stop), pair.truth, np.nan)
    for rows, columns in regions:
        around = slice(max(rows.start - MARGIN, 0), rows.stop + MARGIN)
        left, right, truth, bounds = pair.left[around], pair.right[around], usable[around], disparities
        if options.augment:
            rng = np.random.default_rng([zlib.crc32(left.tobytes()), columns.start])
            left, right, shear = _changed(left, right, rng)
            truth, reach = truth + shear, int(np.abs(shear).max()) + 1
            bounds = range(bounds.start - reach, bounds.stop + reach)
        rows = slice(rows.start - around.start, rows.stop - around.start)
        if np.isnan(truth := np.rint(truth[rows, columns]).ravel()).all():
            continue
        low, high = int(np.nanmin(truth)) - _SPARE_LABELS, int(np.nanmax(truth)) + _SPARE_LABELS + 1
        own = range(max(low, bounds.start), min(high, bounds.stop))
        costs = features(describe(left)[rows], describe(right)[rows], range(pair.shape[1])[columns], own)
        edges = _edges(options, left[rows, columns])
        unary = LabelFeatures(costs, blocks(options)[0].size)
        graph = Graph(np.zeros((len(costs), len(own)), np.uint8), [edges], [unary])
        labels = np.nan_to_num(truth - own.start, nan=UNKNOWN).astype(np.int32)
        yield Example(graph, labels, label_tolerance=min(_LABEL_TOLERANCE, len(own)))


def _changed(left: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Some rows as another rig might see them, and what that adds to each row's disparities, [H, 1].

    Sheared, a surface recedes as a road or a floor does, which scenes on a table seldom show.
    """
    from scipy import ndimage

    slope = rng.uniform(-_SHEAR, _SHEAR) * min(1, 64 / len(left)) * (rng.random() < _SHEARED)
    shear = slope * (np.arange(len(left)) - len(left) // 2)
    right = np.stack(
        [ndimage.shift(row, (-by, 0), mode="nearest") for row, by in zip(right, shear, strict=True)]
    )
    exposure, blur, noise = 2 ** rng.uniform(*_STOPS), rng.uniform(0, _BLUR), rng.uniform(0, _NOISE)

    def seen(image: np.ndarray) -> np.ndarray:
        image = ndimage.gaussian_filter(image, blur * rng.uniform(0.8, 1.2), axes=(0, 1))
        image = exposure * 2 ** rng.normal(0, 0.15) * image + rng.normal(0, noise, image.shape)
        return np.rint(image).clip(0, 255).astype(np.float32)

    return seen(left), seen(right), shear[:, None]


def _edges(options: StereoOptions, image: np.ndarray) -> Distance:
    grid, jumps = Grid(image.shape[:2]), blocks(options)[0]
    index = np.pad(np.arange(jumps.size).reshape(-1, 3), ((0, 0), (1, 0)), constant_values=NONE)
    bins = grid.contrast_bins(np.rint(image), thresholds(options)) + jumps.shape[1] * grid.directions()
    return Distance(grid.edges(), index[..., None], bins=bins)


# Predicting.


def match(
    options: StereoOptions,
    pair: Pair,
    disparities: range,
    w: np.ndarray,
    infer: InferOptions,
    fitted: StereoStatistics,
) -> Prediction:
    """The energy of a pair in several strips is that of the strips, less the share of their overlap."""
    (disparity, confidence), valid = np.empty((2, *pair.shape), np.float32), np.empty(pair.shape, bool)
    solve, energy = partial(_solve, options, w, infer, fitted.quick), 0.0
    for strip in _strips(pair, disparities):
        *maps, own = _match_strip(
            pair.left[strip.outer], pair.right[strip.outer], disparities, w, fitted.slack, solve
        )
        for whole, part in zip((disparity, valid, confidence), maps, strict=True):
            whole[strip.inner] = part[strip.kept]
        energy += own * valid[strip.inner].size / valid[strip.outer].size
    return Prediction(disparity, {"energy": float(energy)}, {"valid": valid, "confidence": confidence})


def _strips(pair: Pair, disparities: range) -> list[Tile]:
    rows = max(_STRIP_BYTES // (pair.shape[1] * _view_bytes(disparities)), 4 * _OVERLAP)
    return tiles(pair.shape, (rows, pair.shape[1]), _OVERLAP)


def _view_bytes(disparities: range) -> int:
    """For each pixel: all labels on the coarser grids, and bands, messages and jumps on the finer ones."""
    return padded(len(disparities), LANES16) + 200


def _match_strip(
    left: np.ndarray,
    right: np.ndarray,
    disparities: range,
    w: np.ndarray,
    slack: int,
    solve: Callable[[Matching, np.ndarray], tuple[np.ndarray, float]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The disparities, which of them are valid, their confidence, and the left view's energy."""
    views = Matching.both(left, right, disparities)
    images = threads.each(lambda image: np.rint(image).astype(np.uint8, order="C"), (left, right[:, ::-1]))
    (labels, energy), (mirrored, _) = threads.each(lambda i: solve(views[i], images[i]), range(2))
    apart = refinement.disagreement(labels, mirrored, disparities.start)
    valid = np.abs(apart) <= 1
    tips, slopes, costs = vees = np.empty((3, *labels.shape), np.float32)
    finest = _finest(views[0], w)[0]
    threads.split(
        lambda lo, hi: fit_vees(finest, labels, vees, aligned(labels.shape[1], LANES16, np.int16), lo, hi),
        len(labels),
        labels.size,
    )
    own = refinement.smoothed(tips, slopes, stride=1)
    filled = refinement.fill_from_background(own, valid)
    # Views that nearly agree see a plain surface, and no occlusion.
    np.add(own, np.minimum(apart, 0), out=filled, where=~valid & (np.abs(apart) <= slack))
    filled = refinement.with_outlines_of(images[0], filled)
    confidence = np.empty_like(filled)

    def rate(tile: Tile) -> None:
        tip, cost = tips[tile.outer], costs[tile.outer]
        # A high cost, a label that was moved, and a blank patch that fits anywhere all speak against a match.
        misfit = cost * (2 / PADDING) + 2 * np.minimum(np.abs(filled[tile.outer] - tip), 1)
        misfit[cost < 0] += 10
        confidence[tile.inner] = refinement.confidence(filled[tile.outer], valid[tile.outer], misfit)[
            tile.kept
        ]

    threads.each(rate, tiles(labels.shape, (96, labels.shape[1]), refinement.CONFIDENCE_REACH))
    # The views agree on a blank patch too, but nothing was matched there.
    return filled + disparities.start, valid & (costs >= 0), confidence, energy


def _solve(
    options: StereoOptions, w: np.ndarray, infer: InferOptions, quick: bool, view: Matching, image: np.ndarray
) -> tuple[np.ndarray, float]:
    """Labels [H, W] and their energy: by the 16-bit kernels, unless the method or the weights bar those."""
    at_caps, jumps = AT_CAP * w[-DESCRIPTORS:], w[:-DESCRIPTORS].reshape(2, -1, 3)
    if infer.method == "dual-decomposition" and (scale := integer_scale(at_caps.sum(), jumps)):
        by_gradient = scale * jumps[:, np.digitize(np.arange(256), thresholds(options))]
        solution = coarse_to_fine(view.weighted(scale * at_caps), image, by_gradient, infer.iterations, quick)
        return solution.labels, solution.energy / scale
    memory.require(
        image[..., 0].size * (21 * view.labels + 100),
        f"predicting with infer.method {infer.method} and the general kernels",
        "Use the default method, which needs far less, or smaller images.",
    )
    finest, scale = _finest(view, w)
    costs = _all_costs(finest, image.shape, 0, len(image)) / np.float32(scale)
    solution = predict(Graph(costs, [_edges(options, image)]), w, infer)
    return solution.labels.reshape(image.shape[:2]), float(solution.energy)


def best_matches(options: StereoOptions, pair: Pair, disparities: range, w: np.ndarray) -> np.ndarray:
    """Each pixel's label of least matching cost, [H, W]. A few rows at a time keep the memory down."""
    view, height = _finest(Matching.both(pair.left, pair.right, disparities)[0], w)[0], pair.shape[0]
    costs = (_all_costs(view, pair.shape, y, min(y + 16, height)) for y in range(0, height, 16))
    return np.concatenate([rows.argmin(axis=1) for rows in costs]).reshape(pair.shape)


def _finest(view: Matching, w: np.ndarray) -> tuple[Matching, float]:
    """The matching costs alone, which then fill 16 bits, and their scale."""
    at_caps = AT_CAP * w[-DESCRIPTORS:]
    scale = integer_scale(at_caps.sum(), np.zeros(3)) or 1
    return view.weighted(scale * at_caps), scale


def _all_costs(view: Matching, shape: tuple[int, ...], top: int, bottom: int) -> np.ndarray:
    costs = aligned((bottom - top) * shape[1], padded(view.labels, LANES16), np.int16)
    match_bands(view, np.zeros(shape[:2], np.int16), costs, top, bottom)
    return costs[:, : view.labels]
