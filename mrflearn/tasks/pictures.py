"""Colouring maps of numbers and labels, and drawing tables of weights.

Prediction needs the colours, so the slow Matplotlib is imported only where a figure is drawn.
"""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrflearn.io.images import in_type

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# From dark blue through green to dark red, as disparity maps are usually shown.
_RAINBOW = np.array(
    [
        (48, 18, 59),
        (70, 107, 227),
        (40, 188, 235),
        (50, 242, 152),
        (164, 252, 60),
        (238, 207, 58),
        (251, 126, 33),
        (208, 47, 5),
        (122, 4, 3),
    ]
)
_CLASSES = np.array(
    [
        (45, 55, 72),
        (240, 170, 40),
        (60, 140, 220),
        (70, 180, 110),
        (215, 75, 75),
        (160, 110, 205),
        (80, 205, 210),
        (235, 140, 190),
        (150, 105, 70),
        (195, 205, 80),
    ]
)
UNKNOWN_COLOUR = (160, 160, 160)
_WRONG = (200, 30, 30)
# What became of a pixel whose label was changed.
CHANGES = {"corrected": (0, 130, 200), "spoiled": _WRONG, "otherwise changed": (250, 200, 90)}

MAX_COLUMNS = 3
MAX_PANELS = 9
MAX_NUMBERS = 30
# More names than this would overlap, so the axis shows positions.
MAX_NAMES = 32
MAX_NAME_LENGTH = 22
PANEL_INCHES = 4.3


def grey_picture(values: np.ndarray, white: float = 255) -> np.ndarray:
    """uint8 of the same shape, from black at 0 to white at `white`."""
    return in_type(values * (255 / white), np.uint8)


def rainbow_picture(values: np.ndarray, top: float) -> np.ndarray:
    """uint8 [H, W, 3] for values from 0 to `top`. NaN is grey."""
    stops = np.linspace(0, 255, len(_RAINBOW))
    table = np.column_stack([np.interp(np.arange(256), stops, channel) for channel in _RAINBOW.T])
    picture = table.astype(np.uint8)[grey_picture(np.nan_to_num(values), top)]
    picture[np.isnan(values)] = UNKNOWN_COLOUR
    return picture


@cache
def class_colours(count: int) -> np.ndarray:
    """uint8 [count, 3]. Each colour after the first ten is the farthest from all before it, and from grey."""
    levels = np.linspace(10, 245, 9)
    candidates = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, 3)

    def distance(colour: ArrayLike) -> np.ndarray:
        # Roughly as the eye weighs red, green and blue.
        return np.square(candidates - np.asarray(colour)) @ [3, 4, 2]

    colours = list(_CLASSES)
    nearest = np.min(
        [distance(colour) for colour in (*colours, UNKNOWN_COLOUR, (255, 255, 255), (0, 0, 0))], axis=0
    )
    while len(colours) < count:
        colours.append(candidates[nearest.argmax()])
        nearest = np.minimum(nearest, distance(colours[-1]))
    return np.array(colours[:count], np.uint8)


def label_picture(labels: np.ndarray, colours: np.ndarray | None = None) -> np.ndarray:
    """uint8 [..., 3] with a colour for each class. −1 is grey."""
    colours = class_colours(int(labels.max(initial=0)) + 1) if colours is None else colours
    return np.vstack([colours, UNKNOWN_COLOUR]).astype(np.uint8)[labels]


def change_picture(before: np.ndarray, after: np.ndarray, truth: np.ndarray | None) -> np.ndarray:
    """uint8 [H, W, 3]: white where a label is as it was, and elsewhere in the colours of `CHANGES`."""
    picture, changed = np.full((*after.shape, 3), 255, np.uint8), before != after
    picture[changed] = CHANGES["otherwise changed"]
    if truth is not None:
        picture[changed & (after == truth)] = CHANGES["corrected"]
        picture[changed & (before == truth)] = CHANGES["spoiled"]
    return picture


def error_picture(wrong: np.ndarray, known: np.ndarray) -> np.ndarray:
    """uint8 [H, W, 3]: white where right, red where wrong, and grey where the truth is unknown."""
    picture = np.full((*wrong.shape, 3), 255, np.uint8)
    picture[wrong] = _WRONG
    picture[~known] = UNKNOWN_COLOUR
    return picture


class Panel(NamedTuple):
    """A 2-D table, and what its rows and columns stand for: one title, or a name for each."""

    title: str
    values: np.ndarray
    rows: str | Sequence[str]
    columns: str | Sequence[str]


def draw_tables(figure: "Figure", panels: Sequence[Panel]) -> None:
    """Heat maps, blue below zero and red above, on a figure that grows to fit. Small ones show numbers."""
    panels = panels[:MAX_PANELS]
    rows = -(-len(panels) // MAX_COLUMNS)
    columns, longest = -(-len(panels) // rows), min(max(len(p.values) for p in panels), MAX_NAMES)
    figure.set_size_inches(max(PANEL_INCHES * columns, 6), rows * max(3.4, 2.2 + 0.16 * longest))
    for i, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, i + 1)
        limit = np.abs(panel.values).max() or 1
        image = axes.imshow(panel.values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        axes.set_title(panel.title, fontsize="medium", wrap=True, parse_math=False)
        name_ticks(axes.yaxis, panel.rows)
        name_ticks(axes.xaxis, panel.columns)
        axes.grid(False)
        figure.colorbar(image, ax=axes)
        if panel.values.size <= MAX_NUMBERS and panel.values.shape[1] <= 6:
            for (y, x), value in np.ndenumerate(panel.values):
                colour = "white" if abs(value) > 0.6 * limit else "black"
                axes.text(x, y, f"{value:.2g}", ha="center", va="center", color=colour, fontsize="small")


def name_ticks(axis: "Axis", names: str | Sequence[str]) -> None:
    from matplotlib.ticker import MaxNLocator

    if not names:
        axis.set_ticks([])
    elif isinstance(names, str) or len(names) > MAX_NAMES:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axis.set_label_text(names if isinstance(names, str) else "")
    else:
        short = [
            name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 1]}…" for name in names
        ]
        is_crowded = getattr(axis, "axis_name", "") == "x" and len(names) > 1 and max(map(len, names)) > 2
        slant: dict[str, Any] = (
            {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        )
        axis.set_ticks(range(len(names)), short, fontsize="small", parse_math=False, **slant)
