"""The results of labelling graphs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrflearn.io.arrays import read_npy, write_npy
from mrflearn.learning.losses import UNKNOWN
from mrflearn.learning.regularizers import positions
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.bridge import Presenter
from mrflearn.tasks.classes import accuracies, pairwise_panels
from mrflearn.tasks.graph.model import GraphModel, GraphOptions, Graphs
from mrflearn.tasks.graph.splitting import count_nodes
from mrflearn.tasks.pictures import Panel, draw_tables
from mrflearn.tasks.solving import unary_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class GraphPresenter(Presenter[GraphOptions, Graphs, GraphModel]):
    main_metric = ("accuracy", +1)

    def baseline(self, sample: Graphs) -> Prediction | None:
        """Each node's cheapest label, or without costs the commonest label of the training set."""
        file = sample.file
        if file.unary_costs is not None:
            labels = np.arange(file.unary_costs.shape[1])
            allowed = True if file.label_counts is None else labels < file.label_counts[:, None]
            return Prediction(np.where(allowed, file.unary_costs, np.inf).argmin(axis=1))
        if self.model and "commonest" in self.model.fitted:
            return Prediction(np.full(count_nodes(file), self.model.fitted["commonest"]))
        return None

    def write(self, sample: Graphs, prediction: Prediction, folder: Path, name: str) -> None:
        labels = prediction.values
        write_npy(folder / f"{name}.npy", self.model.values_of(labels) if self.model else labels)

    def read(self, sample: Graphs, folder: Path, name: str) -> Prediction:
        labels, nodes = read_npy(path := folder / f"{name}.npy"), count_nodes(sample.file)
        if self.model and labels.shape == (nodes,):
            labels = self.model.labels_of(labels)
        if labels.shape != (nodes,) or labels.dtype.kind not in "iu":
            raise InputError(
                f"{path}: holds {labels.dtype} of shape {labels.shape}, but {sample.origin['graph']} "
                f"needs a label for each of {nodes} nodes. Run `infer` again."
            )
        return Prediction(labels)

    def score(self, sample: Graphs, prediction: Prediction) -> dict[str, float]:
        unaries_alone = None
        if self.model and self.w is not None:
            unaries_alone = unary_labels(self.model.graph(sample.without_truth()), self.w)
        return accuracies(*self._compared(sample, prediction), unaries_alone)

    def tally(self, sample: Graphs, prediction: Prediction) -> tuple[int, int]:
        """The known nodes that are right, and all known nodes."""
        truth, labels = self._compared(sample, prediction)
        known = truth != UNKNOWN
        return int(np.count_nonzero((truth == labels) & known)), int(np.count_nonzero(known))

    def total(self, tallies: Sequence[tuple[int, int]]) -> dict[str, float]:
        known = sum(known for _, known in tallies)
        return {"accuracy": sum(right for right, _ in tallies) / known} if known else {}

    def _compared(self, sample: Graphs, prediction: Prediction) -> tuple[np.ndarray, np.ndarray]:
        truth, labels = sample.file.labels, prediction.values
        assert truth is not None
        if self.model:
            return self.model.labels_of(truth), labels
        is_class = int(labels.min() == UNKNOWN)  # Another program predicts −1 only if that is a class.
        return truth + is_class, labels + is_class

    def plot_weights(self, model: GraphModel, w: np.ndarray, figure: "Figure") -> None:
        learned = {name: w[at] for name, at in positions(model.blocks()).items()}
        panels = []
        if "unary" in learned:
            panels.append(Panel("Unary cost", learned["unary"], "label", "unary feature"))
        if "costs" in learned:
            panels.append(Panel("Factor on unary_costs", learned["costs"][None], [""], ""))
        if "cliques" in learned:
            panels.append(Panel("Reward of a uniform clique", learned["cliques"], "label", "clique feature"))
        names = [f"edge feature {g}" for g in range(len(learned["pairwise"]))]
        panels += pairwise_panels(self.options.pairwise, model.labels, learned["pairwise"], names)
        draw_tables(figure, panels)


PRESENTER = GraphPresenter
