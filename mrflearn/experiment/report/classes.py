"""The parts of a report that are about classes: their colours, their IoU, and which is taken for which."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from mrflearn.experiment.report.plots import render
from mrflearn.experiment.report.tables import cell
from mrflearn.tasks.pictures import MAX_NAMES, name_ticks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Colours = Mapping[str, Sequence[int]]
# Beyond this many classes, numbers do not fit into the matrix.
_MOST_NUMBERED = 21


def legend(rows: Sequence[Colours]) -> str:
    lines = ("".join(f"<span>{_named(name, row)}</span>" for name in row) for row in rows)
    return f'<div class="legend">{"".join(f"<div>{line}</div>" for line in lines)}</div>' if rows else ""


def table(total: Mapping[str, Any], baseline: Mapping[str, Any] | None, colours: Colours) -> str:
    """A row for each class that is true or given anywhere, in percent."""
    counts, before = np.sum(total["confusion"], axis=1), baseline["iou"] if baseline else {}
    changes = {name: iou - before.get(name, np.nan) for name, iou in total["iou"].items()}
    largest = max((abs(change) for change in changes.values() if np.isfinite(change)), default=0) or 1
    titles = ["share, %", *(["IoU before", "IoU after", "change"] if baseline else ["IoU"]), "Dice"]
    rows = ['<tr><th class="text">class</th>' + "".join(f"<th>{title}</th>" for title in titles)]
    for (name, iou), count in zip(total["iou"].items(), counts, strict=True):
        if np.isfinite([iou, before.get(name, np.nan)]).any():
            cells = [_percent(count / counts.sum()), _percent(iou), _percent(total["dice"][name])]
            if baseline:
                cells[1:2] = _percent(before.get(name, np.nan)), cells[1], _change(changes[name], largest)
            rows.append(
                f'<tr><td class="text">{_named(name, colours)}</td><td>{"</td><td>".join(cells)}</td>'
            )
    return f'<div class="table"><table>{"</tr>".join(rows)}</tr></table></div>'


def confusion_plot(total: Mapping[str, Any]) -> bytes:
    matrix, names = np.array(total["confusion"], float), [cell(name) for name in total["iou"]]
    shares = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        name_ticks(axes.xaxis, names)
        name_ticks(axes.yaxis, names)
        axes.set(xlabel="predicted", ylabel="true")
        figure.colorbar(image, ax=axes, label="% of the true class", shrink=0.8)
        for y, x in np.argwhere(shares >= 0.5) if len(names) <= _MOST_NUMBERED else ():
            colour = "white" if shares[y, x] > 55 else "black"
            axes.text(x, y, f"{shares[y, x]:.0f}", ha="center", va="center", color=colour, fontsize="x-small")

    side = 3 + 0.15 * min(len(names), MAX_NAMES)
    return render(draw, (side + 0.8, side))


def _named(name: str, colours: Colours) -> str:
    swatch = f'<i style="background: #{bytes(colours[name]).hex()}"></i>' if name in colours else ""
    return swatch + escape(cell(name))


def _percent(share: float) -> str:
    return f"{100 * share:.1f}" if np.isfinite(share) else ""


def _change(change: float, largest: float) -> str:
    if not np.isfinite(change):
        return ""
    kind, length = "gain" if change > 0 else "loss", 100 * abs(change) / largest
    bar = f'<u class="{kind}" style="width: {length:.0f}%"></u>'
    return f'{100 * change:+.1f}<span class="bar">{bar}</span>'
