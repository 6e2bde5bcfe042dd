"""The figures, as PNG files. Nothing here uses pyplot, which keeps global state and looks for a display."""

import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mrflearn.experiment.report.tables import cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STRIP_INCHES, TITLE_INCHES = 12.5, 0.3
# Pictures are put on as many rows as it takes for each to be about this high, and are no higher than that.
LEAST_INCHES, MOST_INCHES = 1.8, 5.0
# More classes than these do not fit into a confusion matrix, with their names and with numbers.
_MOST_CLASSES, _MOST_NUMBERED = 60, 21


class Curve(NamedTuple):
    label: str
    seconds: Sequence[float]
    values: Sequence[float]


def render(draw: Callable[["Figure"], object], size: tuple[float, float] = (7.5, 4.0)) -> bytes:
    """The PNG of what `draw` puts on an empty figure."""
    with _style():
        from matplotlib.figure import Figure

        figure, png = Figure(figsize=size, dpi=110, layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    return png.getvalue()


def objective_plot(history: Sequence[Mapping[str, float]]) -> bytes:
    def draw(figure: "Figure") -> None:
        axes, seconds = figure.subplots(), [record["seconds"] for record in history]
        for column, style in (
            ("objective", {"color": "C0", "alpha": 0.35}),
            ("best_objective", {"color": "C0", "marker": "o", "markevery": [-1]}),
            ("lower_bound", {"color": "C1", "linestyle": "--"}),
        ):
            values = np.array([record.get(column, np.nan) for record in history])
            if (known := np.isfinite(values)).any():
                axes.plot(np.array(seconds)[known], values[known], label=column.replace("_", " "), **style)
        best = [record["best_objective"] for record in history]
        if best[0] > best[-1] > 0:  # Early overshoots and early bounds would flatten the rest.
            axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 1.1 * best[0]))
        axes.set(xlabel="training time (s)", ylabel="objective")
        axes.grid()
        axes.legend()

    return render(draw)


def comparison_plot(panels: Mapping[str, Sequence[Curve]]) -> bytes:
    """One panel for each quantity, against time. A label has the same colour in all of them."""
    labels = list(dict.fromkeys(curve.label for curves in panels.values() for curve in curves))

    def draw(figure: "Figure") -> None:
        row = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (quantity, curves) in zip(row, panels.items(), strict=True):
            for label, seconds, values in curves:
                marker = "o" if len(seconds) <= 20 else ""
                axes.plot(seconds, values, marker=marker, label=cell(label), color=f"C{labels.index(label)}")
            axes.set(xlabel="training time (s)", ylabel=quantity, xscale="log")
            every = [value for curve in curves for value in curve.values]
            if 0 < 10 * min(every) < max(every):
                axes.set_yscale("log")
            axes.grid()
            axes.legend()

    return render(draw, (5.5 * len(panels), 4.0))


def confusion_plot(matrix: np.ndarray, names: Sequence[str]) -> bytes:
    """Which class is taken for which, among the commonest of those that are true or given anywhere."""
    sizes = matrix.sum(axis=0) + matrix.sum(axis=1)
    kept = np.sort(np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_CLASSES)])
    shares = (100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1))[np.ix_(kept, kept)]
    labels = [cell(names[i])[:24] for i in kept]

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        axes.set_xticks(range(len(kept)), labels, rotation=90, fontsize="small", parse_math=False)
        axes.set_yticks(range(len(kept)), labels, fontsize="small", parse_math=False)
        axes.set(xlabel="predicted", ylabel="true")
        figure.colorbar(image, ax=axes, label="% of the true class", shrink=0.6)
        for y, x in np.argwhere(shares >= 0.5) if len(kept) <= _MOST_NUMBERED else ():
            colour = "white" if shares[y, x] > 55 else "black"
            axes.text(x, y, f"{shares[y, x]:.0f}", ha="center", va="center", color=colour, fontsize="x-small")

    side = 3.5 + 0.13 * len(kept)
    return render(draw, (side + 0.8, side))


def strip(pictures: Mapping[str, np.ndarray]) -> bytes:
    """Titled uint8 images side by side, or on several rows if they are wide."""
    aspect = float(np.clip(max(image.shape[0] / image.shape[1] for image in pictures.values()), 0.1, 4))
    rows = math.ceil(len(pictures) / max(1, int(STRIP_INCHES * aspect / LEAST_INCHES)))
    columns = math.ceil(len(pictures) / rows)
    width = min(STRIP_INCHES / columns, MOST_INCHES / aspect)
    height = width * aspect + TITLE_INCHES

    def draw(figure: "Figure") -> None:
        # Fixed places, because a layout engine would take most of the report's time.
        figure.set_layout_engine("none")
        for i, (title, image) in enumerate(pictures.items()):
            row, column = divmod(i, columns)
            left, bottom = (column + 0.01) / columns, (rows - row - 0.99) / rows
            place = left, bottom, 0.98 / columns, 0.98 * width * aspect / height / rows
            _show(figure.add_axes(place), title, image)

    return render(draw, (width * columns, height * rows))


def _show(axes: "Axes", title: str, image: np.ndarray) -> None:
    axes.imshow(image, cmap="gray", vmin=0, vmax=255)
    axes.set_title(title, fontsize=10)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.8")


@contextmanager
def _style() -> Iterator[None]:
    # matplotlib complains of a read-only home and of letters that its font lacks, and copes with both.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    import matplotlib

    style = {"axes.spines.top": False, "axes.spines.right": False, "grid.alpha": 0.3, "legend.frameon": False}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        yield
