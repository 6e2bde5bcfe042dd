"""Drawing tables of weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

MAX_COLUMNS = 3
MAX_PANELS = 9
MAX_NUMBERS = 30
# More names than this would overlap, so the axis shows positions.
MAX_NAMES = 32
MAX_NAME_LENGTH = 22
PANEL_INCHES = 4.3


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
