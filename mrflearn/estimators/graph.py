"""The estimator of `kind: graph`, which takes samples as pystruct did."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator
from mrflearn.io.entries import Samples
from mrflearn.io.graphs import graph_arrays
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime import arguments, memory
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.base import Origin
from mrflearn.tasks.graph.task import Graphs

_TUPLE = ("unary_features", "edges", "edge_features")


class GraphCRF(Estimator):
    """Learns to label the nodes of graphs.

    A sample of `X` is `(features [N, F], edges [E, 2])`, perhaps with `edge_features [E, G]`, or a dict with
    the arrays of a graph file. Features may be SciPy's sparse matrices. A sample of `y` has a label for each
    node, of any values. None and NaN are unknown, and so is −1 beside labels that count from 0.
    """

    kind = "graph"

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """`validation` is more of the same two, which choose among several values of `mu`."""
        graphs, values = _graphs("X", X), _values("y", y)
        stated = self._next_options().labels or _columns_of_costs(graphs[0])
        classes = _classes(values, stated)
        self._fit(partial(_with_truth, classes), (graphs, values), validation)
        # Features that say little cannot show that −1 is a class.
        if classes is None and not stated and {value for row in values for value in row} == {-1, 0, 1}:
            warn(
                "y holds -1, 0 and 1, and -1 is taken as unknown, since its nodes look like the others. "
                "Give labels=3 if it is a class, or labels=2 to say that it is not."
            )
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The value of each label, in the order of the columns of `predict_proba`."""
        return self._task().values_of(np.arange(self._task().statistics.labels))

    def predict(self, X: Any) -> list[np.ndarray]:
        """For each graph, its nodes' labels, [N]."""
        task = self._task()
        return self._predict(_inputs(X), lambda _, p: task.values_of(p.values))

    def predict_proba(self, X: Any) -> list[np.ndarray]:
        """For each graph, the probability of each class at each node, [N, L], from min-marginals."""
        samples = [replace(sample, wants_probabilities=True) for sample in _inputs(X)]
        return self._predict(samples, lambda _, p: p.extras["probabilities"])

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """`accuracy` and `balanced_accuracy`, and under `baseline` those of the costs or commonest label."""
        return self._evaluate(_with_truth(self._task().statistics.classes, X, y))

    def score(self, X: Any, y: Any) -> float:
        """The share of known nodes that are labelled rightly."""
        return self._score(self.evaluate(X, y))


def _graphs(name: str, batch: Any) -> list[dict[str, np.ndarray]]:
    graphs = []
    for i, graph in enumerate(batches.members(name, batch)):
        is_row = isinstance(graph, np.ndarray) and graph.dtype == object
        if (is_row or isinstance(graph, tuple | list)) and len(graph) in (2, 3):
            graph = dict(zip(_TUPLE, graph, strict=False))
        if not isinstance(graph, Mapping):
            came = type(graph).__name__ + (f" of length {len(graph)}" if hasattr(graph, "__len__") else "")
            raise InputError(
                f"{name}[{i}] must be (features, edges), (features, edges, edge_features) or a dict of "
                f"arrays, not {came}"
            )
        given = {key: array for key, array in graph.items() if array is not None and key != "labels"}
        graphs.append({key: _dense(f"{name}[{i}]: {key}", array) for key, array in given.items()})
    return graphs


def _dense(name: str, array: Any) -> np.ndarray:
    if hasattr(array, "toarray"):  # SciPy's sparse matrices.
        memory.require(4 * math.prod(array.shape), f"{name} as a dense array", "Use fewer features.")
        array = (array.astype(np.float32) if name.endswith("features") else array).toarray()
    return arguments.numbers(name, array)


def _values(name: str, batch: Any) -> list[list[Any]]:
    """Each graph's labels as plain values, with None for NaN."""
    rows = []
    for i, labels in enumerate(batches.members(name, batch)):
        array = np.array(labels.tolist() if hasattr(labels, "tolist") else labels, object)
        if array.ndim == 0 or array.size != len(array):
            raise InputError(
                f"{name}[{i}] must be a vector of one label for each node, not of shape {array.shape}"
            )
        plain = (value.item() if isinstance(value, np.generic) else value for value in array.flat)
        rows.append([None if value != value else value for value in plain])
    return rows


def _columns_of_costs(graph: dict[str, np.ndarray]) -> int | None:
    costs = graph.get("unary_costs")
    return costs.shape[1] if costs is not None and costs.ndim == 2 else None


def _classes(values: Sequence[list[Any]], count: int | None) -> np.ndarray | None:
    """The classes in order, or None if the values are labels already, as in a graph file."""
    seen = {value for row in values for value in row} - {None}
    if len({isinstance(value, str) for value in seen}) != 1 or not all(
        isinstance(v, str | int | float) for v in seen
    ):
        kinds = ", ".join(sorted({type(value).__name__ for value in seen})) or "nothing known"
        raise InputError(f"y must hold either numbers or strings, but holds {kinds}")
    whole = all(type(value) is int or (type(value) is float and value.is_integer()) for value in seen)
    # Beside 0 and up, −1 is a class only if `labels` counts it as one.
    minus_one_counts = -1 in seen and (seen == {-1, 1} or count == len(seen) == max(seen) + 2 == 3)
    if whole and min(seen) >= -1 and not minus_one_counts:
        if max(seen) < (count or 2 * len(seen)) and (count or 0 in seen):
            return None
        seen -= {-1}
    if count and count != len(seen):
        raise InputError(
            f"y must hold the labels 0 to {count - 1}, or {count} distinct values, since the model has "
            f"{count} labels, but holds {len(seen)}: {str(sorted(seen))[:80]}"
        )
    return np.array(sorted(seen))


def _inputs(X: Any) -> list[Graphs]:
    return [_sample(arrays, None, f"X[{i}]") for i, arrays in enumerate(_graphs("X", X))]


def _with_truth(classes: np.ndarray | None, X: Any, y: Any, prefix: str = "") -> Samples:
    """Samples whose labels count from 0. A value that is no class gets the next label."""
    graphs, values = _graphs(f"{prefix}X", X), _values(f"{prefix}y", y)
    batches.common_length({f"{prefix}X": graphs, f"{prefix}y": values})
    known = [] if classes is None else classes.tolist()
    labels = {None: UNKNOWN, UNKNOWN: UNKNOWN} | {value: label for label, value in enumerate(known)}
    samples = []
    for i, (arrays, own) in enumerate(zip(graphs, values, strict=True)):
        truth = np.array([labels.get(value, len(known) or value) for value in own])
        samples.append(_sample(arrays | {"labels": truth}, classes, f"{prefix}X[{i}] with {prefix}y[{i}]"))
    return Samples(samples)


def _sample(arrays: dict[str, np.ndarray], classes: np.ndarray | None, name: str) -> Graphs:
    return Graphs(graph_arrays(arrays, name), classes, origin=Origin(graph=name))
