"""The benchmarks' figures for a map of disparities, its points in space, and pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrflearn.runtime.atomic import write_bytes
from mrflearn.tasks.pictures import grey_picture, rainbow_picture
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.rig import Camera

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each metric, the sum over the pixels and how many they are.
Counts = dict[str, tuple[float, int]]

# A pixel is bad when its disparity is further than this from the truth. KITTI 2012 goes by 3.
_BAD_ERRORS = {"bad0.5": 0.5, "bad": 1, "bad2": 2, "bad3": 3, "bad4": 4}

# The error map is blue up to 1 pixel and red beyond 3, and black where the truth is unknown.
_ERROR_STEPS = (0, 0.5, 1, 2, 3, 8, np.inf)
_ERROR_COLOURS = np.array(
    [(49, 84, 165), (116, 173, 209), (224, 243, 248), (254, 224, 144), (244, 109, 67), (200, 20, 40)],
    np.uint8,
)
_WHITE = np.full((1, 3), 255, np.uint8)


def count_errors(sample: Pair, disparity: np.ndarray) -> Counts:
    assert sample.truth is not None
    known = np.isfinite(sample.truth)
    truth, seen = sample.truth[known], sample.unoccluded()[known]
    error = np.abs(disparity[known] - truth)
    # Written so that a pixel without a prediction, NaN, is bad. It has no part in the average error.
    values = {"d1": 100 * ~((error <= 3) | (error <= 0.05 * np.abs(truth)))}
    values |= {name: 100 * ~(error <= limit) for name, limit in _BAD_ERRORS.items()} | {"error": error}
    counts = {}
    for region, pixels in (("all", slice(None)), ("nonocc", seen)):
        for name, value in values.items():
            metric, chosen = f"{name}_{region}".replace("d1_all", "d1"), value[pixels]
            counts[metric] = float(np.nansum(chosen, dtype=float)), int(np.isfinite(chosen).sum())
    return counts


def pooled(counts: Sequence[Counts]) -> dict[str, float]:
    """Every pixel counts the same, as on KITTI."""
    sums = {name: np.sum([own[name] for own in counts], axis=0) for first in counts[:1] for name in first}
    return {name: float(value / count) for name, (value, count) in sums.items() if count}


def write_points(path: Path, camera: Camera, depth: np.ndarray, image: np.ndarray) -> None:
    """A PLY file of the pixels whose depth is finite: x to the right, y downwards and z ahead."""
    y, x = np.nonzero(np.isfinite(depth))
    middle_y, middle_x = camera.centre or ((size - 1) / 2 for size in depth.shape)
    points, z = np.empty(len(y), [("place", "<f4", 3), ("colour", "u1", 3)]), depth[y, x]
    points["place"] = np.column_stack(
        [(x - middle_x) * z / camera.focal, (y - middle_y) * z / camera.focal, z]
    )
    points["colour"] = np.rint(image[y, x])
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    write_bytes(path, "\n".join(header).encode() + points.tobytes())


def pictures_of(sample: Pair, disparity: np.ndarray) -> dict[str, np.ndarray]:
    shown = np.concatenate([v[np.isfinite(v)] for v in (disparity, sample.truth) if v is not None])
    low, high = np.percentile(shown, [0.1, 99.9]) if shown.size else (0, 0)
    ticks = _round_numbers(low, max(high, low + 1))

    def coloured(values: np.ndarray) -> np.ndarray:
        return rainbow_picture(values - ticks[0], ticks[-1] - ticks[0])

    def with_scale(values: np.ndarray) -> np.ndarray:
        return _with_bar(coloured(values), coloured(np.linspace(ticks[0], ticks[-1], 256)), ticks)

    left = grey_picture(np.broadcast_to(sample.left, (*sample.shape, 3)))
    pictures = {"input": _with_bar(left, _WHITE, []), "prediction": with_scale(disparity)}
    if sample.truth is not None:
        errors = _ERROR_COLOURS[np.digitize(np.abs(disparity - sample.truth), _ERROR_STEPS[1:-1], right=True)]
        errors[np.isnan(sample.truth)] = 0
        pictures |= {
            "error": _with_bar(errors, _ERROR_COLOURS, _ERROR_STEPS),
            "truth": with_scale(sample.truth),
        }
    return pictures


def plot_weights(figure: "Figure", jumps: np.ndarray, thresholds: np.ndarray, caps: dict[str, float]) -> None:
    """`jumps` is the paper's f, [bins] or [2, bins], or [across and down, bins, 3]. `caps` may be empty."""
    axes, *others = figure.subplots(1, 2 if caps else 1, squeeze=False)[0]
    for panel in others:
        panel.barh(list(caps), list(caps.values()))
        panel.set(title="The matching costs", xlabel="cost at the cap")
    bins = np.digitize(np.arange(256), thresholds)
    if jumps.ndim == 3:
        for direction, style, costs in zip(("across", "down"), ("-", "--"), jumps, strict=True):
            for i, size in enumerate(("1", "2", "more")):
                axes.plot(costs[bins, i], style, color=f"C{i}", label=f"{size}, {direction}")
        axes.set_xscale("symlog", linthresh=4)
        axes.legend(title="a jump of", fontsize=8)
    else:
        axes.plot(jumps.T[bins])
        if jumps.ndim == 2:
            axes.legend(["a jump of 1", "a larger jump"])
    axes.set(title="The learned penalty for a jump", xlabel="image gradient g", ylabel="f(g)", xlim=(0, 255))
    axes.set_ylim(bottom=min(0, jumps.min()))


def _round_numbers(low: float, high: float) -> np.ndarray:
    """A few evenly spaced whole numbers that cover an interval."""
    step = next(s * 10**k for k in range(40) for s in (1, 2, 5) if 8 * s * 10**k >= high - low)
    return step * np.arange(np.floor(low / step), np.ceil(high / step) + 1) + 0.0


def _with_bar(picture: np.ndarray, colours: np.ndarray, ticks: Sequence[float] | np.ndarray) -> np.ndarray:
    """A picture above a bar of `colours` [n, 3], along which the `ticks` are evenly spaced."""
    from PIL import Image, ImageDraw, ImageFont

    zoom = max(1, 600 // max(picture.shape))  # Letters need pixels.
    picture = picture.repeat(zoom, axis=0).repeat(zoom, axis=1)
    width = picture.shape[1]
    unit = max(width // 40, 8)
    legend = np.full((3 * unit, width, 3), 255, np.uint8)
    inside = legend[unit // 2 : 5 * unit // 4, width // 8 : width - width // 8]
    inside[:] = colours[np.arange(inside.shape[1]) * len(colours) // inside.shape[1]]
    image, font = Image.fromarray(legend), ImageFont.load_default(1.2 * unit)
    for x, tick in zip(np.linspace(width / 8, 7 * width / 8, len(ticks)), ticks, strict=True):
        ImageDraw.Draw(image).text(
            (x, 1.4 * unit), f"{tick:g}" if tick < np.inf else "px", "black", font, "ma"
        )
    return np.vstack([picture, np.asarray(image)])
