"""The energy of eq. 38, in which a clique whose nodes all take label l costs β_l = w_l · z_l."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import PositiveInt

from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Entry, Role
from mrflearn.io.images import read_mask, require_same_size, write_png
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block, Constraint
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import ModelOptions, Prediction, Size, Statistics, Task
from mrflearn.tasks.classes import accuracies
from mrflearn.tasks.pictures import error_picture, label_picture
from mrflearn.tasks.pn_potts.grids import PnPottsData, WindowGrid, make_data, read_field
from mrflearn.tasks.solving import solve, with_offset

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PnPottsOptions(ModelOptions):
    """Pⁿ Potts cliques on every window of a grid."""

    kind: str = "pn-potts"
    """Which model this is."""
    labels: PositiveInt | None = None
    """The number of labels. Default: as many as the training files have."""
    constraint: Constraint = "none"
    """The constraint on each label's weights."""


@dataclass(frozen=True)
class PnPottsStatistics(Statistics):
    shape: np.ndarray  # Of the weights: L + 1 and G.
    true_weights: np.ndarray | None = None  # If the training files state them.


class PnPottsTask(Task[PnPottsOptions, WindowGrid, PnPottsStatistics]):
    """A prediction's `values` are labels, [H, W]."""

    options_type, statistics_type = PnPottsOptions, PnPottsStatistics
    roles = {"field": Role("grids", (".npz",), folder="")}  # noqa: RUF012
    layout = "A folder of .npz files, one for each grid."
    synthetic = (PnPottsData, make_data)
    main_metric = ("accuracy", +1)
    headline = {"accuracy": ("accuracy", "{:.1%}")}  # noqa: RUF012
    baseline_name = "the unary costs alone"

    @classmethod
    def defaults(cls, options: PnPottsOptions) -> Mapping[str, Mapping[str, Any]]:
        return {"train": {"mu": 0.001}}

    def load(self, entry: Entry) -> WindowGrid:
        field = read_field(entry.files["field"], entry.settings.get("truth", False))
        if self.options.labels not in (None, labels := field.unary_costs.shape[2]):
            raise InputError(
                f"{entry.files['field']}: has {labels} labels, but model.labels is {self.options.labels}. "
                "Correct it, or leave it out."
            )
        return field

    @classmethod
    def prepare(cls, options: PnPottsOptions, samples: Sequence[WindowGrid]) -> Self:
        first = samples[0]
        return cls(options, PnPottsStatistics(np.array(first.weights_shape), first.true_weights))

    def blocks(self) -> list[Block]:
        return [Block("cliques", tuple(self.statistics.shape.tolist()), self.options.constraint)]

    def size(self, sample: WindowGrid) -> Size:
        nodes, labels = sample.unary_costs[..., 0].size, sample.unary_costs.shape[2]
        places = nodes * sample.window**2
        return Size(
            nodes, labels, places, sample.unary_costs.nbytes + sample.clique_features.nbytes + 4 * places
        )

    def validate(self, sample: WindowGrid) -> None:
        if sample.weights_shape != (shape := self.blocks()[0].shape):
            raise InputError(
                f"{sample.origin['field']}: its clique_features end in {sample.weights_shape}, but the "
                f"model takes {shape}. Give every file the same labels and features."
            )

    def examples(self, sample: WindowGrid) -> Iterable[Example]:
        assert sample.labels is not None
        return [Example(sample.graph(), sample.labels.ravel())]

    def predict(self, sample: WindowGrid, w: np.ndarray, options: InferOptions) -> Prediction:
        return with_offset(solve(sample.graph(), w, options, sample.shape), sample.offset)

    def score(self, sample: WindowGrid, prediction: Prediction, w: np.ndarray | None) -> dict[str, float]:
        assert sample.labels is not None
        return accuracies(sample.labels, prediction.values, self.baseline(sample, w).values)

    def baseline(self, sample: WindowGrid, w: np.ndarray | None) -> Prediction:
        return Prediction(sample.unary_costs.argmin(axis=2))

    def write(self, sample: WindowGrid, prediction: Prediction, folder: Path, name: str) -> None:
        write_png(folder / f"{name}.png", prediction.values)

    def read(self, sample: WindowGrid, folder: Path, name: str) -> Prediction:
        values, labels = read_mask(path := folder / f"{name}.png"), sample.unary_costs.shape[2]
        require_same_size({path: values, sample.origin["field"]: sample.unary_costs})
        if not 0 <= values.min() <= values.max() < labels:
            raise InputError(
                f"{path}: holds values from {values.min()} to {values.max()}, but the labels are 0 to "
                f"{labels - 1}. Run `infer` again."
            )
        return Prediction(values)

    def pictures(
        self, sample: WindowGrid, prediction: Prediction, w: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        maps = {"unaries alone": self.baseline(sample, w).values, "prediction": prediction.values}
        shown = {title: label_picture(labels) for title, labels in maps.items()}
        if (truth := sample.labels) is not None:
            shown["truth"] = label_picture(truth)
            shown["error"] = error_picture(prediction.values != truth, truth >= 0)
        return shown

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        axes, (states, features) = figure.subplots(), self.blocks()[0].shape
        places = (np.arange(states)[:, None] + 0.8 * (np.arange(features) + 0.5) / features - 0.4).ravel()
        axes.bar(places, w, 0.7 / features, label="learned")
        if (true := self.statistics.true_weights) is not None:
            axes.plot(places, true.ravel(), "D", color="black", label="true")
        axes.set_xticks(range(states), [*map(str, range(states - 1)), "mixed"])
        axes.set(
            title="The weights of the cliques", xlabel="label, with a bar for each feature", ylabel="weight"
        )
        axes.legend()
