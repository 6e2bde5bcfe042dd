"""The results of the Pⁿ Potts experiment."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrflearn.io.images import read_mask, require_same_size, write_png
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.bridge import Presenter
from mrflearn.tasks.classes import accuracies
from mrflearn.tasks.pictures import label_picture, label_pictures
from mrflearn.tasks.pn_potts.model import PnPottsModel, PnPottsOptions, WindowGrid

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PnPottsPresenter(Presenter[PnPottsOptions, WindowGrid, PnPottsModel]):
    main_metric = ("accuracy", +1)
    baseline_name = "the unary costs alone"

    def baseline(self, sample: WindowGrid) -> Prediction:
        return Prediction(sample.unary_costs.argmin(axis=2))

    def write(self, sample: WindowGrid, prediction: Prediction, folder: Path, name: str) -> None:
        write_png(folder / f"{name}.png", prediction.values)

    def read(self, sample: WindowGrid, folder: Path, name: str) -> Prediction:
        path, costs = folder / f"{name}.png", sample.unary_costs
        return Prediction(read_label_map(path, costs, costs.shape[2]))

    def score(self, sample: WindowGrid, prediction: Prediction) -> dict[str, float]:
        assert sample.labels is not None
        return accuracies(sample.labels, prediction.values, sample.unary_costs.argmin(axis=2))

    def pictures(self, sample: WindowGrid, prediction: Prediction) -> dict[str, np.ndarray]:
        unaries_alone = label_picture(sample.unary_costs.argmin(axis=2))
        return {"unaries alone": unaries_alone} | label_pictures(prediction.values, sample.labels)

    def plot_weights(self, model: PnPottsModel, w: np.ndarray, figure: "Figure") -> None:
        axes, (states, features) = figure.subplots(), model.blocks()[0].shape
        places = (np.arange(states)[:, None] + 0.8 * (np.arange(features) + 0.5) / features - 0.4).ravel()
        axes.bar(places, w, 0.7 / features, label="learned")
        if "true_weights" in model.fitted:
            axes.plot(places, model.fitted["true_weights"].ravel(), "D", color="black", label="true")
        axes.set_xticks(range(states), [*map(str, range(states - 1)), "mixed"])
        axes.set(
            title="The weights of the cliques", xlabel="label, with a bar for each feature", ylabel="weight"
        )
        axes.legend()


def read_label_map(path: Path, image: np.ndarray, labels: int) -> np.ndarray:
    """Read back a prediction, which must have the image's size and hold labels."""
    values = read_mask(path)
    require_same_size({path: values, "its input image": image})
    if not 0 <= values.min() <= values.max() < labels:
        raise InputError(
            f"{path}: holds values from {values.min()} to {values.max()}, but the labels are 0 to "
            f"{labels - 1}. Run `infer` again."
        )
    return values


PRESENTER = PnPottsPresenter
