"""The energy Σ (unary_costs + table · unary_features) + Σ tables · edge_features − Σ clique rewards."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from mrflearn.graph import Graph
from mrflearn.inference.marginals import min_marginals
from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block, Constraint, positions
from mrflearn.potentials.unary import LabelFeatures, NodeFeatures, UnaryFeatures
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks import calibration, classes
from mrflearn.tasks.base import Arrays, ModelOptions, Prediction, Size
from mrflearn.tasks.bridge import Bridge
from mrflearn.tasks.graph.splitting import GraphFile, count_nodes, graph_numbers, split
from mrflearn.tasks.solving import solve, with_offset

TABLES = ("unary_features", "unary_costs", "edge_features", "clique_features")
# The temperature is fitted on the first few graphs.
_CALIBRATION_GRAPHS, _CALIBRATION_NODES = 40, 5000


class GraphOptions(ModelOptions):
    """Labelling the nodes of any graph."""

    kind: str = "graph"
    """Which model this is."""
    labels: int | None = Field(None, ge=2)
    """The number of labels. Default: as many as the training files show."""
    pairwise: classes.Pairwise = "potts"
    """The weights of each edge feature: one for differing labels (`potts`), one for each unordered pair of
    labels (`symmetric`), or one for each ordered pair (`full`)."""
    constraint: Constraint = "none"
    """The constraint on the weights of edges and cliques."""
    weigh_costs: bool = False
    """Whether to learn a factor on `unary_costs`, for costs on an arbitrary scale."""


@dataclass(frozen=True)
class Graphs(Arrays):
    """The graphs of one file, or a share of them."""

    file: GraphFile

    def columns(self) -> dict[str, int]:
        """The width of each of TABLES, or 0 for an absent one. Without edges or cliques, theirs is open."""
        tables = {name: getattr(self.file, name) for name in TABLES}
        columns = {name: 0 if table is None else table.shape[1] for name, table in tables.items()}
        for name, members in (("edge_features", self.file.edges), ("clique_features", self.file.cliques)):
            columns[name] = columns[name] or 1
            if members is None or not len(members):
                del columns[name]
        return columns

    def without_truth(self) -> "Graphs":
        return replace(self, file=replace(self.file, labels=None))

    def labels_needed(self) -> int:
        return max(
            self.columns()["unary_costs"],
            0 if self.file.labels is None else int(self.file.labels.max()) + 1,
            0 if self.file.label_counts is None else int(self.file.label_counts.max()),
        )


class GraphModel(Bridge[GraphOptions, Graphs]):
    """`fitted` holds the number of `labels`, the width of each of TABLES, the `commonest` label, and the
    `temperature` of probabilities.

    If the truth does not number its labels from 0, `classes` holds each label's value. Samples have those
    values, and predictions have labels.
    """

    options_type = GraphOptions

    @classmethod
    def defaults(cls, options: GraphOptions) -> Mapping[str, Mapping[str, Any]]:
        return {"train": {"mu": 1.0}}

    @classmethod
    def prepare(cls, options: GraphOptions, samples: Sequence[Graphs]) -> Self:
        shown, seen = [], Counter[int]()
        for sample in samples:
            shown.append(sample.columns() | {"labels": sample.labels_needed()})
            if sample.file.labels is not None:
                values, counts = np.unique(sample.file.labels, return_counts=True)
                seen.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        fitted = {name: max((c.get(name, 0) for c in shown), default=0) for name in (*TABLES, "labels")}
        fitted["labels"] = options.labels or max(fitted["labels"], 1)
        fitted["edge_features"] = fitted["edge_features"] or 1
        arrays = {name: np.array(count) for name, count in fitted.items()}
        # Were −1 unknown here, there would be one class and nothing to learn.
        if seen.keys() == {-1, 1} and fitted["labels"] == 2:
            arrays["classes"] = np.array([-1, 1], np.int32)
            seen[0] = seen[-1]
        del seen[UNKNOWN]
        model = cls(
            options, arrays | {"commonest": np.array(max(sorted(seen), key=seen.__getitem__, default=0))}
        )
        weights = sum(block.size for block in model.blocks()) + model.labels**2
        memory.require(64 * weights, f"a model of {model.labels} labels", "Number the labels from 0 up.")
        return model

    @property
    def labels(self) -> int:
        return int(self.fitted["labels"])

    def class_names(self) -> Sequence[str]:
        return [str(value) for value in self.fitted.get("classes", range(self.labels))]

    def values_of(self, labels: np.ndarray) -> np.ndarray:
        """Labels as the truth writes them."""
        return self.fitted["classes"][labels] if "classes" in self.fitted else labels

    def labels_of(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values_of`. A value that is no class stays −1, or else gets the next label."""
        classes = self.fitted.get("classes")
        if classes is None or (classes.dtype.kind in "SU") != (values.dtype.kind in "SU"):
            return values  # Files of graphs hold no text, so they number such classes.
        distinct, inverse = np.unique(values, return_inverse=True)
        label = {UNKNOWN: UNKNOWN} | {value: i for i, value in enumerate(classes.tolist())}
        return np.array([label.get(value, self.labels) for value in distinct.tolist()], np.int32)[inverse]

    def blocks(self) -> list[Block]:
        options, (unary, costs, edge, clique) = self.options, (int(self.fitted[name]) for name in TABLES)
        blocks = [
            Block("unary", (self.labels, unary)),
            Block(
                "pairwise", classes.pairwise_shape(options.pairwise, self.labels, edge), options.constraint
            ),
            Block("cliques", (self.labels, clique), options.constraint),
            Block("costs", (int(options.weigh_costs and costs > 0),), "nonnegative"),
        ]
        return [block for block in blocks if block.size]

    def size(self, sample: Graphs) -> Size:
        file, nodes = sample.file, count_nodes(sample.file)
        places = file.edges.size + (0 if file.cliques is None else file.cliques.size)
        stored = sum(array.nbytes for array in vars(file).values() if array is not None)
        return Size(nodes, self.labels, places, 2 * stored + 4 * nodes * self.labels)

    def graph(self, sample: Graphs) -> Graph:
        """All of the sample's graphs side by side."""
        self.validate(sample)
        return self._graph(sample.file, positions(self.blocks()))

    def whole(self, sample: Graphs) -> Iterator[Example]:
        self.validate(sample)
        numbers, at = graph_numbers(sample.file), positions(self.blocks())
        for file in split(sample.file, numbers, numbers.max() + 1):
            assert file.labels is not None
            yield Example(self._graph(file, at), self.labels_of(file.labels), file.node_weights)

    def validate(self, sample: Graphs) -> None:
        if "classes" in self.fitted and sample.file.labels is not None:
            strangers = sample.file.labels[self.labels_of(sample.file.labels) >= self.labels]
            if strangers.size:
                warn(
                    f"{sample.origin['graph']}: has the label {strangers[0]}, which counts as wrong: the "
                    f"model's are {', '.join(self.class_names())}. Write labels as in the training set."
                )
        # A class that training never showed is one that prediction gets wrong.
        if not self.options.labels or "classes" in self.fitted:
            sample = sample.without_truth()
        if (needed := sample.labels_needed()) > self.labels:
            raise InputError(
                f"{sample.origin['graph']}: needs {needed} labels, but the model has {self.labels}. "
                f"Train with model.labels set to at least {needed}."
            )
        for name, columns in sample.columns().items():
            expected = (
                int(self.fitted[name]) if name != "unary_costs" or not self.fitted[name] else self.labels
            )
            if columns != expected:
                raise InputError(
                    f"{sample.origin['graph']}: has {columns} columns of {name}, but the model takes "
                    f"{expected}. Give every file the same arrays with the same columns, and "
                    "unary_costs one per label."
                )

    def _graph(self, file: GraphFile, at: dict[str, np.ndarray]) -> Graph:
        unaries: list[UnaryFeatures] = []
        if file.unary_features is not None:
            unaries.append(NodeFeatures(file.unary_features, at["unary"][0, 0]))
        costs = file.unary_costs
        if costs is None:
            costs = np.zeros((count_nodes(file), self.labels), np.uint8)
        elif "costs" in at:
            allowed = np.isfinite(costs)
            unaries.append(LabelFeatures(np.where(allowed, costs, 0)[:, None], at["costs"][0]))
            costs = np.where(allowed, np.float32(0), costs)
        if file.label_counts is not None:
            costs = np.where(np.arange(self.labels) < file.label_counts[:, None], costs, np.float32(np.inf))

        # Potentials stay even when empty, since only graphs with the same potentials are batched.
        features = _or_ones(file.edge_features, len(file.edges), len(at["pairwise"]))
        potentials = [
            classes.edge_potential(self.options.pairwise, self.labels, at["pairwise"], file.edges, features)
        ]
        if "cliques" in at and file.cliques is not None:
            features = _or_ones(file.clique_features, len(file.cliques), at["cliques"].shape[1])
            potentials.append(classes.clique_rewards(at["cliques"], file.cliques, features))
        return Graph(costs, potentials, unaries)

    def predict(self, sample: Graphs, w: np.ndarray, options: InferOptions) -> Prediction:
        offsets, at = sample.file.cost_offsets, positions(self.blocks())
        offset = 0 if offsets is None else offsets.sum() * (w[at["costs"][0]] if "costs" in at else 1)
        return with_offset(solve(self.graph(sample.without_truth()), w, options), float(offset))

    def probabilities(self, sample: Graphs, w: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[N, L], given the predicted `labels`."""
        costs = min_marginals(self.graph(sample.without_truth()), w, labels)
        return calibration.probabilities(costs, float(self.fitted.get("temperature", 1)))

    def calibrate(self, samples: Sequence[Graphs], w: np.ndarray, options: InferOptions) -> Self:
        costs, truths = [], []
        examples = (example for sample in samples for example in self.whole(sample))
        for example in itertools.islice(examples, _CALIBRATION_GRAPHS):
            costs.append(min_marginals(example.graph, w))
            truths.append(example.truth)
            if sum(map(len, truths)) >= _CALIBRATION_NODES:
                break
        temperature = calibration.fit_temperature(np.concatenate(costs), np.concatenate(truths))
        return type(self)(self.options, self.fitted | {"temperature": np.array(temperature)})


def _or_ones(features: np.ndarray | None, count: int, columns: int) -> np.ndarray:
    """The features of `count` edges or cliques. Where there are none to use, one row of ones serves all."""
    return features if features is not None and count else np.ones((1, columns), np.float32)
