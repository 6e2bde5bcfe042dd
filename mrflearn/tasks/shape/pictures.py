"""Overlays, and the plot of the triplets that survived."""

from typing import TYPE_CHECKING

import numpy as np

from mrflearn.tasks.shape.geometry import to_xy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PREDICTED, TRUE = (255, 214, 0), (0, 200, 255)


def in_colour(image: np.ndarray) -> np.ndarray:
    """uint8 [H, W, 3]."""
    return np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)).round().astype(np.uint8)


def overlay(image: np.ndarray, outline: np.ndarray, dots: np.ndarray, colour: tuple[int, ...]) -> np.ndarray:
    """The image with a closed outline and some dots drawn on it."""
    from PIL import Image, ImageDraw

    picture = Image.fromarray(in_colour(image))
    pen, width = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 350))
    pen.line(to_xy(np.append(outline, outline[0])).round().ravel().tolist(), colour, width)
    for x, y in to_xy(dots).round():
        pen.ellipse((x - 2 * width, y - 2 * width, x + 2 * width, y + 2 * width), colour)
    return np.asarray(picture)


def mask_errors(image: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The dimmed image, with the pixels that only one mask holds in that mask's colour."""
    picture = in_colour(image) // 2
    picture[predicted & ~true], picture[true & ~predicted] = PREDICTED, TRUE
    return picture


def plot_triplets(
    figure: "Figure", outline: np.ndarray, points: np.ndarray, triplets: np.ndarray, weights: np.ndarray
) -> None:
    """Draw the triplets [C, 3] of control `points` whose weights are not zero, the heaviest on top."""
    from matplotlib.collections import LineCollection

    kept = np.argsort(weights)[len(weights) - np.count_nonzero(weights) :]
    axes = figure.add_subplot(aspect="equal")
    axes.fill(outline.real, outline.imag, facecolor="0.92", edgecolor="0.4")
    corners = to_xy(points[triplets[kept][:, [0, 1, 2, 0]]])
    widths = 0.4 + 1.8 * weights[kept] / (weights.max() or 1)
    lines = LineCollection(list(corners), array=weights[kept], cmap="viridis_r", linewidths=widths, alpha=0.8)
    axes.add_collection(lines)
    axes.plot(points.real, points.imag, "o", color="black", markersize=4)
    axes.set_title(f"{len(kept):,} of {len(weights):,} triplets survive ({len(kept) / len(weights):.1%})")
    axes.invert_yaxis()
    axes.set_axis_off()
    figure.colorbar(lines, ax=axes, label="weight", shrink=0.7)
