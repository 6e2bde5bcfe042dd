"""The results of the shape model."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrflearn.io.images import write_png
from mrflearn.io.landmarks import read_landmarks, write_landmarks
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.bridge import Presenter
from mrflearn.tasks.shape import pictures as outlines
from mrflearn.tasks.shape.cliques import layout
from mrflearn.tasks.shape.geometry import dice, fill, to_complex
from mrflearn.tasks.shape.model import Shape
from mrflearn.tasks.shape.options import ShapeOptions
from mrflearn.tasks.shape.sample import Sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ShapePresenter(Presenter[ShapeOptions, Sample, Shape]):
    main_metric = ("dice", +1)

    def write(self, sample: Sample, prediction: Prediction, folder: Path, name: str) -> None:
        outline = to_complex(prediction.values)
        dots = outline[self.model.learned.outline.controls] if self.model else outline
        write_landmarks(folder / f"{name}.csv", prediction.values)
        write_png(folder / f"{name}.png", fill(outline, sample.image.shape))
        write_png(
            folder / f"{name}.overlay.png", outlines.overlay(sample.image, outline, dots, outlines.PREDICTED)
        )

    def read(self, sample: Sample, folder: Path, name: str) -> Prediction:
        return Prediction(read_landmarks(folder / f"{name}.csv"))

    def score(self, sample: Sample, prediction: Prediction) -> dict[str, float]:
        outline, truth, size = to_complex(prediction.values), sample.truth, sample.image.shape
        if len(outline) != len(truth):
            raise InputError(
                f"the landmarks of {sample.name} are {len(truth)} points, but its prediction has "
                f"{len(outline)}. Mark the same places as in the training images."
            )
        scores = {
            "dice": dice(fill(outline, size), fill(truth, size)),
            "point_error": float(np.abs(outline - truth).mean()),
        }
        if self.model and self.w is not None:
            scores["nonzero_triplets"] = float(
                np.mean(self.w[layout(self.model.learned.prior)["triplets"]] != 0)
            )
        return scores

    def pictures(self, sample: Sample, prediction: Prediction) -> dict[str, np.ndarray]:
        image, outline = sample.image, to_complex(prediction.values)
        shown = {
            "input": outlines.in_colour(image),
            "prediction": outlines.overlay(image, outline, outline, outlines.PREDICTED),
        }
        if (truth := sample.landmarks) is not None:
            shown["truth"] = outlines.overlay(image, truth, truth, outlines.TRUE)
            shown["error"] = outlines.mask_errors(image, fill(outline, image.shape), fill(truth, image.shape))
        return shown

    def plot_weights(self, model: Shape, w: np.ndarray, figure: "Figure") -> None:
        statistics = model.learned
        mean, prior = statistics.poses.mean, statistics.prior
        weights = w[layout(prior)["triplets"]]
        outlines.plot_triplets(figure, statistics.outline.complete(mean), mean, prior.triplets, weights)


PRESENTER = ShapePresenter
