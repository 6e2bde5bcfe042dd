"""The images of the report, and the plot of what was learned."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mrflearn.tasks.denoise.images import NoisyImage
from mrflearn.tasks.pictures import grey_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def panels(sample: NoisyImage, denoised: np.ndarray, labels: int) -> dict[str, np.ndarray]:
    """Deeper images than 8 bits are stretched over the noisy one's range."""
    is_bytes = sample.noisy.dtype == np.uint8
    black, white = (0, labels - 1) if is_bytes else np.quantile(sample.noisy.astype(float), [0.001, 0.999])
    shown = {"input": sample.noisy, "prediction": denoised}
    if sample.clean is not None:
        error = np.abs(denoised.astype(float) - sample.clean)
        shown |= {"truth": sample.clean, "error × 8": black + 8 * error}
    return {name: grey_picture(a.astype(float) - black, white - black or 1) for name, a in shown.items()}


def plot_penalties(
    figure: "Figure",
    values: Mapping[str, np.ndarray],
    knots: Mapping[str, np.ndarray],
    thresholds: np.ndarray | None,
) -> None:
    """A row for brightness and perhaps one for chroma: V, V for diagonal edges, and the data term.

    `values` has `V` and perhaps `data`, each [rows, straight or diagonal, guide bin, knot].
    """
    from matplotlib import colormaps

    rows = [", brightness", ", chroma"] if len(values["V"]) > 1 else [""]
    titles = {"V": ["V", "V on diagonals"], "data": ["The data term ρ"]}
    columns = [(name, i) for name, own in values.items() for i in range(own.shape[1])]
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    colours = colormaps["viridis"](np.linspace(0, 0.9, values["V"].shape[2]))
    for column, (name, i) in zip(grid.T, columns, strict=True):
        for axes, row, curves in zip(column, rows, values[name][:, i], strict=True):
            axes.set_prop_cycle(color=colours)
            axes.plot(knots[name], (curves - curves[:, :1]).T, marker="." if curves.shape[1] <= 32 else "")
            axes.set(title=titles[name][i] + row, ylabel="cost above that of 0")
        column[-1].set_xlabel(f"difference {'between neighbours' if name == 'V' else 'from the noisy value'}")
    if thresholds is not None:
        starts = [f"≥ {start:.1f}" for start in (0, *thresholds)]
        grid[0, 0].legend(starts, title="guide's gradient", fontsize="small", ncols=1 + len(starts) // 10)
