"""The results of denoising."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrflearn.io.images import read_image, require_same_size, write_png
from mrflearn.learning.regularizers import positions
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.bridge import Presenter
from mrflearn.tasks.denoise import Denoise, DenoiseOptions, NoisyImage
from mrflearn.tasks.denoise.reading import grey_levels, in_planes_of
from mrflearn.tasks.pictures import grey_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# That of a perfect result, since JSON has no infinity.
MAX_PSNR = 100.0


class DenoisePresenter(Presenter[DenoiseOptions, NoisyImage, Denoise]):
    main_metric = ("mae", -1)
    baseline_name = "the noisy images"

    def baseline(self, sample: NoisyImage) -> Prediction:
        return Prediction(sample.noisy)

    def write(self, sample: NoisyImage, prediction: Prediction, folder: Path, name: str) -> None:
        write_png(folder / f"{name}.png", prediction.values)

    def read(self, sample: NoisyImage, folder: Path, name: str) -> Prediction:
        path = folder / f"{name}.png"
        image = grey_levels(np.rint(read_image(path)).astype(np.uint8), self.options.labels, path)
        require_same_size({path: image, "its input image": sample.noisy})
        if image.ndim > sample.noisy.ndim:
            raise InputError(f"{path}: is in colour, but its input image is grey. Run `infer` again.")
        return Prediction(in_planes_of(image, sample.noisy))

    def score(self, sample: NoisyImage, prediction: Prediction) -> dict[str, float]:
        assert sample.clean is not None
        error = prediction.values.astype(float) - sample.clean
        relative = max(np.mean(error**2) / (self.options.labels - 1) ** 2, 10 ** (-MAX_PSNR / 10))
        return {"mae": float(np.abs(error).mean()), "psnr": float(-10 * np.log10(relative))}

    def pictures(self, sample: NoisyImage, prediction: Prediction) -> dict[str, np.ndarray]:
        images = {"input": sample.noisy, "prediction": prediction.values}
        if sample.clean is not None:
            error = np.abs(prediction.values.astype(int) - sample.clean)
            images |= {"truth": sample.clean, "error × 8": 8 * error}
        return {title: grey_picture(image, self.options.labels - 1) for title, image in images.items()}

    def plot_weights(self, model: Denoise, w: np.ndarray, figure: "Figure") -> None:
        """A row for brightness and perhaps one for chroma: V, V for diagonal edges, and the data term."""
        from matplotlib import colormaps

        options, rows = model.options, ["brightness", "chroma"] if model.fitted.get("chroma") else [""]
        layout, titles = positions(model.blocks()), ["V", "V on diagonals"][: options.neighbours // 4]
        tables = w[layout["V"]].reshape(len(rows), len(titles), options.guide_bins, -1)
        panels = [(title, "V", tables[:, i]) for i, title in enumerate(titles)]
        if "data" in layout:
            panels.append(("The data term ρ", "data", w[layout["data"]].reshape(len(rows), 1, -1)))
        grid = figure.subplots(len(rows), len(panels), squeeze=False)
        colours = colormaps["viridis"](np.linspace(0, 0.9, options.guide_bins))
        for column, (title, block, values) in zip(grid.T, panels, strict=True):
            for axes, row, curves in zip(column, rows, values, strict=True):
                axes.set_prop_cycle(color=colours)
                marker = "." if curves.shape[1] < model.levels else ""
                axes.plot(model.step * model.knots[block], (curves - curves[:, :1]).T, marker=marker)
                axes.set(title=f"{title}, {row}" if row else title, ylabel="cost above that of 0")
            between = "between neighbours" if block == "V" else "from the noisy value"
            column[-1].set_xlabel(f"difference {between}")
        if options.guide_bins > 1:
            starts = [f"≥ {start:.1f}" for start in (0, *model.fitted["thresholds"])]
            grid[0, 0].legend(starts, title="guide's gradient", fontsize="small", ncols=1 + len(starts) // 10)


PRESENTER = DenoisePresenter
