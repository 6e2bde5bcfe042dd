"""The figures, as PNG files. Nothing here uses pyplot, which keeps global state and looks for a display."""

import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mrflearn.experiment.report.summary import cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STRIP_WIDTH, _TITLE_HEIGHT = 1375, 33  # In pixels.
# Pictures are put on as many rows as it takes for each to be about this high, and are no higher than that.
_LEAST_HEIGHT, _MOST_HEIGHT = 198, 550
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
    """Titled uint8 images side by side, or on several rows if they are wide.

    They are pasted together, because matplotlib's axes would take most of the report's time.
    """
    from PIL import Image, ImageDraw, ImageFont, ImageOps

    aspect = float(np.clip(max(image.shape[0] / image.shape[1] for image in pictures.values()), 0.1, 4))
    rows = math.ceil(len(pictures) / max(1, int(_STRIP_WIDTH * aspect / _LEAST_HEIGHT)))
    columns = math.ceil(len(pictures) / rows)
    width = int(min(_STRIP_WIDTH / columns, _MOST_HEIGHT / aspect))
    height = int(width * aspect) + _TITLE_HEIGHT
    with _style():
        from matplotlib.font_manager import findfont

        font = ImageFont.truetype(str(findfont("DejaVu Sans")), 15)

    sheet, png = Image.new("RGB", (width * columns, height * rows), "white"), io.BytesIO()
    for i, (title, array) in enumerate(pictures.items()):
        scale = min((width - 8) / array.shape[1], (height - _TITLE_HEIGHT - 8) / array.shape[0])
        across, down = (max(1, round(scale * side)) for side in array.shape[1::-1])
        method = Image.Resampling.NEAREST if scale >= 3 else Image.Resampling.HAMMING
        image = Image.fromarray(array).resize((across, down), method).convert("RGB")
        middle, top = i % columns * width + width // 2, i // columns * height + _TITLE_HEIGHT
        sheet.paste(ImageOps.expand(image, 1, "#ccc"), (middle - across // 2 - 1, top))
        ImageDraw.Draw(sheet).text((middle, top - 8), title, "black", font, anchor="ms")
    sheet.save(png, "png", compress_level=3)
    return png.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    # matplotlib complains of a read-only home and of letters that its font lacks, and copes with both.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    import matplotlib

    style = {"axes.spines.top": False, "axes.spines.right": False, "grid.alpha": 0.3, "legend.frameon": False}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        yield
