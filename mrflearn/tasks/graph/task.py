"""The energy Σ (unary_costs + table · unary_features) + Σ tables · edge_features − Σ clique rewards."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field

from mrflearn.graph import Graph, without_offsets
from mrflearn.inference.options import InferOptions
from mrflearn.io.arrays import read_npy, write_npy
from mrflearn.io.entries import Entry, Role
from mrflearn.io.graphs import GraphFile, read_graph_file, split
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block, Constraint
from mrflearn.potentials.unary import LabelFeatures, NodeFeatures, UnaryFeatures
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError, MissingTruth
from mrflearn.tasks import calibration, classes
from mrflearn.tasks.base import ModelOptions, Origin, Prediction, Sample, Score, Size, Statistics, Task
from mrflearn.tasks.graph.coding import Census
from mrflearn.tasks.pictures import Panel, draw_tables
from mrflearn.tasks.solving import solve, unary_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLES = ("unary_features", "unary_costs", "edge_features", "clique_features")
# The temperature is fitted on the first few graphs.
_CALIBRATION_GRAPHS, _CALIBRATION_NODES = 40, 5000


class GraphOptions(ModelOptions):
    """Labelling the nodes of any graph."""

    USUAL = ("pairwise", "labels")

    kind: str = "graph"
    """Which model this is."""
    labels: int | None = Field(None, ge=2)
    """The number of labels. Default: as many as the training files show. It also settles whether a label of
    -1 is one of them, where that is in doubt."""
    pairwise: classes.Pairwise = "potts"
    """The weights of each edge feature: one for differing labels (`potts`), one for each unordered pair of
    labels (`symmetric`), or one for each ordered pair (`full`)."""
    constraint: Constraint = "none"
    """The constraint on the weights of edges and cliques."""
    weigh_costs: bool = False
    """Whether to learn a factor on `unary_costs`, for costs on an arbitrary scale."""


@dataclass(frozen=True)
class Graphs(Sample):
    """The graphs of one file, or a share of them.

    classes: the value that each label stands for, if the caller has numbered the truth already.
    """

    file: GraphFile
    classes: np.ndarray | None = None
    wants_probabilities: bool = False  # [N, L], among the prediction's `extras`.

    def columns(self) -> dict[str, int]:
        """The width of each table, or 0 for an absent one. Without edges or cliques, theirs is open."""
        tables = {name: getattr(self.file, name) for name in _TABLES}
        columns = {name: 0 if table is None else table.shape[1] for name, table in tables.items()}
        for name, members in (("edge_features", self.file.edges), ("clique_features", self.file.cliques)):
            columns[name] = columns[name] or 1
            if members is None or not len(members):
                del columns[name]
        return columns

    def labels_offered(self) -> int:
        """As many as the costs and the label counts speak of."""
        counts = self.file.label_counts
        return max(self.columns()["unary_costs"], 0 if counts is None else int(counts.max()))


@dataclass(frozen=True)
class GraphStatistics(Statistics):
    CALIBRATED = ("temperature",)

    labels: int
    unary_features: int  # This and the next three are the widths of the tables.
    unary_costs: int
    edge_features: int
    clique_features: int
    commonest: int | None = None  # The label of most training nodes.
    classes: np.ndarray | None = None  # Each label's value, if the truth does not number them from 0.
    temperature: float | None = None


class GraphTask(Task[GraphOptions, Graphs, GraphStatistics]):
    """A prediction's `values` are labels [N], which are written as the truth would write them."""

    options_type, statistics_type = GraphOptions, GraphStatistics
    roles = {"graph": Role("graphs", (".npz",), folder="")}
    layout = "An .npz file of graphs, or a folder of such files."
    main_metric = ("accuracy", +1)
    traded_metrics = ("accuracy", "balanced_accuracy")
    headline = {"accuracy": ("accuracy", "{:.1%}"), "balanced_accuracy": ("mean recall", "{:.1%}")}

    def cut(self, entry: Entry, parts: int) -> list[Entry]:
        """Each piece takes every so many graphs of the entry, which may be a piece already."""
        if not (graphs := entry.settings.get("share")):
            graphs = range(read_graph_file(entry.files["graph"]).graph_numbers().max() + 1)
        shares = ({**entry.settings, "share": graphs[i::parts]} for i in range(min(parts, len(graphs))))
        return [Entry(f"{entry.name} ({i} of {parts})", entry.files, own) for i, own in enumerate(shares, 1)]

    def load(self, entry: Entry) -> Graphs:
        file = read_graph_file(path := entry.files["graph"])
        if not entry.settings.get("truth"):
            file = replace(file, labels=None)
        elif file.labels is None:
            raise MissingTruth(f"{path}: has no array 'labels', which training and scoring need. Add it.")
        if "share" in entry.settings:
            [file] = split(file, np.where(np.isin(file.graph_numbers(), entry.settings["share"]), 0, -1), 1)
        return Graphs(file, origin=Origin(entry.files))

    @classmethod
    def prepare(cls, options: GraphOptions, samples: Sequence[Graphs]) -> Self:
        widths, offered, census = dict.fromkeys(_TABLES, 0) | {"edge_features": 1}, 0, Census()
        for sample in samples:
            widths |= {name: max(widths[name], width) for name, width in sample.columns().items()}
            offered = max(offered, sample.labels_offered())
            census.add(sample.file)
        values, counts = sample.classes, census.counts
        if values is None:
            values = census.classes(options.labels or widths["unary_costs"], sample.origin["graph"])
            if values is not None:
                counts = Counter({label: counts[value] for label, value in enumerate(values.tolist())})
        seen = sorted(counts.keys() - {UNKNOWN}) or [0]
        labels = options.labels or max(offered, seen[-1] + 1 if values is None else len(values))
        commonest = max(seen, key=counts.__getitem__)
        task = cls(options, GraphStatistics(labels, commonest=commonest, classes=values, **widths))
        weights = sum(block.size for block in task.blocks()) + labels**2
        memory.require(64 * weights, f"a model of {labels} labels", "Number the labels from 0 up.")
        return task

    def class_names(self) -> Sequence[str]:
        return [str(value) for value in self.values_of(np.arange(self.statistics.labels))]

    def values_of(self, labels: np.ndarray) -> np.ndarray:
        """Labels as the truth writes them."""
        values = self.statistics.classes if self.is_prepared else None
        return labels if values is None else values[labels]

    def labels_of(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values_of`. A value that is no class stays −1, or else gets the next label."""
        known = self.statistics.classes if self.is_prepared else None
        if known is None or (known.dtype.kind in "SU") != (values.dtype.kind in "SU"):
            return values  # Files of graphs hold no text, so they number such classes.
        found, inverse = np.unique(values, return_inverse=True)
        label = {UNKNOWN: UNKNOWN} | {value: i for i, value in enumerate(known.tolist())}
        return np.array([label.get(value, len(known)) for value in found.tolist()], np.int32)[inverse]

    def truth(self, sample: Graphs, file: GraphFile | None = None) -> np.ndarray:
        """The true labels [N] of a sample, or of the part of it that `file` is."""
        labels = (file or sample.file).labels
        assert labels is not None
        return self.labels_of(labels) if sample.classes is None else labels

    def blocks(self) -> list[Block]:
        options, own = self.options, self.statistics
        pairwise = classes.pairwise_shape(options.pairwise, own.labels, own.edge_features)
        blocks = [
            Block("unary", (own.labels, own.unary_features)),
            Block("pairwise", pairwise, options.constraint),
            Block("cliques", (own.labels, own.clique_features), options.constraint),
            Block("costs", (int(options.weigh_costs and own.unary_costs > 0),), "nonnegative"),
        ]
        return [block for block in blocks if block.size]

    def validate(self, sample: Graphs) -> None:
        own, origin, needed = self.statistics, sample.origin["graph"], sample.labels_offered()
        # Unless the labels were stated, a class that training never showed is one that prediction gets wrong.
        if (values := sample.file.labels) is not None and sample.classes is None:
            truth = self.truth(sample)
            if own.classes is None:
                needed = max(needed, int(truth.max()) + 1) if self.options.labels else needed
            elif truth.max() >= own.labels and len(np.unique(truth)) <= own.labels:
                raise InputError(
                    f"{origin}: has the label {values[truth.argmax()]}, but the model's labels are "
                    f"{', '.join(self.class_names())}. Write labels as in the training set."
                )
        if needed > own.labels:
            raise InputError(
                f"{origin}: needs {needed} labels, but the model has {own.labels}. "
                f"Train with model.labels set to at least {needed}."
            )
        for name, columns in sample.columns().items():
            expected = own.labels if name == "unary_costs" and own.unary_costs else getattr(own, name)
            if columns != expected:
                raise InputError(
                    f"{origin}: has {columns} columns of {name}, but the model takes {expected}. "
                    "Give every file the same arrays with the same columns, and unary_costs one per label."
                )

    def size(self, sample: Graphs) -> Size:
        file, labels = sample.file, self.statistics.labels
        places = file.edges.size + (0 if file.cliques is None else file.cliques.size)
        stored = sum(array.nbytes for array in vars(file).values() if array is not None)
        return Size(file.n_nodes, labels, places, graph_bytes=2 * stored + 4 * file.n_nodes * labels)

    def graph(self, file: GraphFile) -> tuple[Graph, float]:
        """All graphs side by side, and what was taken out of the costs."""
        at, labels, pairwise, offset = self.positions, self.statistics.labels, self.options.pairwise, 0.0
        costs, unaries = file.allowed_costs(labels), list[UnaryFeatures]()
        if file.unary_features is not None:
            unaries.append(NodeFeatures(file.unary_features, at["unary"][0, 0]))
        if file.unary_costs is not None:
            costs, offsets = without_offsets(costs)
            offset = float(offsets.sum())
        if "costs" in at:
            allowed = np.isfinite(costs)
            unaries.append(LabelFeatures(np.where(allowed, costs, 0)[:, None], at["costs"][0]))
            costs = np.where(allowed, np.float32(0), costs)

        # Potentials stay even when empty, since only graphs with the same potentials are batched.
        features = _or_ones(file.edge_features, len(file.edges), len(at["pairwise"]))
        potentials = [classes.edge_potential(pairwise, labels, at["pairwise"], file.edges, features)]
        if "cliques" in at and file.cliques is not None:
            features = _or_ones(file.clique_features, len(file.cliques), at["cliques"].shape[1])
            potentials.append(classes.clique_rewards(at["cliques"], file.cliques, features))
        return Graph(costs, potentials, unaries), offset

    def examples(self, sample: Graphs) -> Iterator[Example]:
        numbers = sample.file.graph_numbers()
        for file in split(sample.file, numbers, numbers.max() + 1):
            yield Example(self.graph(file)[0], self.truth(sample, file), file.node_weights)

    def predict(self, sample: Graphs, w: np.ndarray, options: InferOptions) -> Prediction:
        graph, offset = self.graph(sample.file)
        offset *= w[self.positions["costs"][0]] if "costs" in self.positions else 1
        prediction = solve(graph, w, options, offset=offset, beliefs=sample.wants_probabilities)
        if sample.wants_probabilities:
            shares = calibration.probabilities(prediction.extras["beliefs"], self.statistics.temperature or 1)
            prediction = replace(prediction, extras={"probabilities": shares})
        return prediction

    def calibrate(self, samples: Sequence[Graphs], w: np.ndarray, options: InferOptions) -> Self:
        beliefs, truths = [], []
        examples = (example for sample in samples for example in self.examples(sample))
        for example in itertools.islice(examples, _CALIBRATION_GRAPHS):
            beliefs.append(solve(example.graph, w, options, beliefs=True, polish=False).extras["beliefs"])
            truths.append(example.truth)
            if sum(map(len, truths)) >= _CALIBRATION_NODES:
                break
        temperature = calibration.fit_temperature(np.concatenate(beliefs), np.concatenate(truths))
        return self.having(temperature=temperature)

    def score(self, sample: Graphs, prediction: Prediction, w: np.ndarray | None = None) -> Score:
        """Its `counts` are, for each true label, the nodes that are right and all nodes."""
        truth, labels = self.truth(sample), prediction.values
        alone = None if w is None else unary_labels(self.graph(sample.file)[0], w)
        is_class = int(UNKNOWN in labels)  # Another program predicts −1 only as a class.
        true, inverse = np.unique(truth, return_inverse=True)
        rows = np.column_stack([np.bincount(inverse, truth == labels), np.bincount(inverse)])
        counts = {k: row for k, row in zip(true.tolist(), rows, strict=True) if k != UNKNOWN or is_class}
        return Score(classes.accuracies(truth + is_class, labels + is_class, alone), counts)

    def metrics(self, scores: Sequence[Score]) -> dict[str, float]:
        totals = defaultdict[int, np.ndarray](lambda: np.zeros(2))
        for label, row in itertools.chain.from_iterable(score.counts.items() for score in scores):
            totals[label] += row
        if not totals:
            return {}
        right, known = np.transpose([totals[label] for label in sorted(totals)])
        return {
            "accuracy": float(right.sum() / known.sum()),
            "balanced_accuracy": float(np.mean(right / known)),
        }

    def baseline(self, sample: Graphs, w: np.ndarray | None) -> Prediction | None:
        """Each node's cheapest label, or without costs the commonest label of the training set."""
        if (costs := sample.file.unary_costs) is not None:
            return Prediction(sample.file.allowed_costs(costs.shape[1]).argmin(axis=1))
        if self.is_prepared and self.statistics.commonest is not None:
            return Prediction(np.full(sample.file.n_nodes, self.statistics.commonest))
        return None

    def outputs(self, entry: Entry) -> Sequence[str]:
        return ["{}.npy"]

    def write(self, sample: Graphs, prediction: Prediction, folder: Path, name: str) -> None:
        write_npy(folder / f"{name}.npy", self.values_of(prediction.values))

    def read(self, sample: Graphs, folder: Path, name: str) -> Prediction:
        labels, nodes = read_npy(path := folder / f"{name}.npy"), sample.file.n_nodes
        if labels.shape == (nodes,):
            labels = self.labels_of(labels)
        if labels.shape != (nodes,) or labels.dtype.kind not in "iu":
            raise InputError(
                f"{path}: holds {labels.dtype} of shape {labels.shape}, but {sample.origin['graph']} "
                f"needs a label for each of {nodes} nodes. Run `infer` again."
            )
        return Prediction(labels)

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        learned = {name: w[at] for name, at in self.positions.items()}
        panels = []
        if "unary" in learned:
            panels.append(Panel("Unary cost", learned["unary"], "label", "unary feature"))
        if "costs" in learned:
            panels.append(Panel("Factor on unary_costs", learned["costs"][None], [""], ""))
        if "cliques" in learned:
            panels.append(Panel("Reward of a uniform clique", learned["cliques"], "label", "clique feature"))
        names = [f"edge feature {g}" for g in range(len(learned["pairwise"]))]
        panels += classes.pairwise_panels(
            self.options.pairwise, self.statistics.labels, learned["pairwise"], names
        )
        draw_tables(figure, panels)


def _or_ones(features: np.ndarray | None, count: int, columns: int) -> np.ndarray:
    """The features of `count` edges or cliques. Where there are none to use, one row of ones serves all."""
    return features if features is not None and count else np.ones((1, columns), np.float32)
