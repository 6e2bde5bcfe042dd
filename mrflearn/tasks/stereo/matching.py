"""Matching costs: how unlike left (y, x) is to right (y, x − d), as bytes."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrflearn.io.images import to_grey
from mrflearn.runtime.settings import Name

CostName = Annotated[Literal["colour", "birchfield-tomasi", "gradient", "census"], Name]

CENSUS_RADIUS = 2


def grey(image: np.ndarray) -> np.ndarray:
    """uint8 [H, W] from [H, W, 1 or 3]."""
    return to_grey(image if image.shape[2] == 3 else image[..., 0])


def absolute_differences(left: np.ndarray, right: np.ndarray, disparities: range) -> np.ndarray:
    """The paper's cost, uint8 [N, L]. A match beyond the right image's edge takes the nearest column."""
    labels, columns = len(disparities), np.arange(-disparities[-1], left.shape[1] - disparities[0])
    ours, padded = grey(left)[..., None], grey(right).take(columns, axis=1, mode="clip")
    theirs = sliding_window_view(padded, labels, axis=1)[..., ::-1]
    costs = np.maximum(ours, theirs, order="C")
    costs -= np.minimum(ours, theirs)
    return costs.reshape(-1, labels)


class Cost(NamedTuple):
    """`describe` takes an image [channels, H, W] to [..., H, W], and `compare` two of those to [H, W].

    The cost is offered cut off at each of `caps`, so that a mix of them is a learned robust function.
    """

    describe: Callable[[np.ndarray], np.ndarray]
    compare: Callable[[np.ndarray, np.ndarray], np.ndarray]
    caps: tuple[float, ...]


def _mean_difference(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.abs(ours - theirs).mean(axis=0)


def _beside(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's neighbours to the left and to the right."""
    padded = np.pad(image, ((0, 0), (0, 0), (1, 1)), mode="edge")
    return padded[..., :-2], padded[..., 2:]


def _gradient(image: np.ndarray) -> np.ndarray:
    before, after = _beside(image)
    return (after - before) / 2


def _half_pixel_range(image: np.ndarray) -> np.ndarray:
    """Each value, and the least and the most that the row takes within half a pixel of it."""
    values = [image, *((image + neighbour) / 2 for neighbour in _beside(image))]
    return np.stack([image, np.min(values, axis=0), np.max(values, axis=0)])


def _birchfield_tomasi(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    outside = (np.maximum(a[0] - b[2], b[1] - a[0]) for a, b in ((ours, theirs), (theirs, ours)))
    return np.maximum(np.minimum(*outside), 0).mean(axis=0)


def _census(image: np.ndarray) -> np.ndarray:
    """A bit for each pixel of the window, set if that is darker than the centre."""
    centre, side = image.mean(axis=0), 2 * CENSUS_RADIUS + 1
    windows = sliding_window_view(np.pad(centre, CENSUS_RADIUS, mode="edge"), (side, side))
    bits = np.zeros(centre.shape, np.uint64)
    for y, x in np.ndindex(side, side):
        bits = bits << 1 | (windows[..., y, x] < centre)
    return bits


COSTS: dict[str, Cost] = {
    "colour": Cost(lambda image: image, _mean_difference, (8, 24)),
    "birchfield-tomasi": Cost(_half_pixel_range, _birchfield_tomasi, (4, 12)),
    "gradient": Cost(_gradient, _mean_difference, (2, 6)),
    "census": Cost(_census, lambda ours, theirs: np.bitwise_count(ours ^ theirs), (6, 12)),
}


def feature_names(names: Sequence[str]) -> list[str]:
    return [f"{name} ≤ {cap:g}" for name in names for cap in COSTS[name].caps]


def matching_features(
    left: np.ndarray, right: np.ndarray, disparities: range, names: Sequence[str]
) -> np.ndarray:
    """uint8 [N, K, L]: the costs in the order of `feature_names`, each scaled so that its cap is 255.

    A match beyond the right image's edge costs what the row's nearest real match at that disparity does.
    """
    if left.shape != right.shape:  # One is grey.
        left, right = (grey(image)[..., None] for image in (left, right))
    (height, width), labels, k = left.shape[:2], len(disparities), 0
    features = np.empty((height * width, len(feature_names(names)), labels), np.uint8)
    for cost in (COSTS[name] for name in names):
        ours, theirs = (
            cost.describe(np.moveaxis(i, 2, 0).astype(np.float32, order="C")) for i in (left, right)
        )
        planes = np.empty((len(cost.caps), labels, height, width), np.uint8)
        for label, d in enumerate(np.clip(disparities, 1 - width, width - 1)):
            lo, hi = max(d, 0), width + min(d, 0)
            values = cost.compare(ours[..., lo:hi], theirs[..., lo - d : hi - d])
            for plane, cap in zip(planes[:, label], cost.caps, strict=True):
                plane[:, lo:hi] = np.minimum(values * np.float32(255 / cap) + 0.5, 255)
                plane[:, :lo], plane[:, hi:] = plane[:, lo, None], plane[:, hi - 1, None]
        features[:, k : k + len(planes)] = planes.reshape(len(planes), labels, -1).transpose(2, 0, 1)
        k += len(planes)
    return features
