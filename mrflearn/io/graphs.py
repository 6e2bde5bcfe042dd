"""Graphs in .npz files, checked so that no kernel can meet a bad index or a NaN."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from mrflearn.io.arrays import read_npz
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import suggestion


@dataclass(frozen=True)
class GraphFile:
    """The arrays of many graphs side by side, C-contiguous. At least one of the first two is present."""

    unary_features: np.ndarray | None  # float32 [N,F]
    unary_costs: np.ndarray | None  # float64 [N,L], since an offset may dwarf them; +inf forbids a label
    edges: np.ndarray  # int32 [E,2]; E may be 0
    edge_features: np.ndarray | None  # float32 [E,G]
    cliques: np.ndarray | None  # int32 [C,k], padded on the right with −1
    clique_features: np.ndarray | None  # float32 [C,H]
    labels: np.ndarray | None  # int32 [N]; −1 is unknown
    sample: np.ndarray | None  # int64 [N]; any values, in any order
    label_counts: np.ndarray | None  # int32 [N]
    node_weights: np.ndarray | None  # float32 [N]

    @property
    def n_nodes(self) -> int:
        return next(len(array) for array in (self.unary_features, self.unary_costs) if array is not None)

    def graph_numbers(self) -> np.ndarray:
        """For each node, which of the file's graphs it is in, counting from 0."""
        if self.sample is None:
            return np.zeros(self.n_nodes, int)
        return np.unique(self.sample, return_inverse=True)[1]

    def allowed_costs(self, labels: int) -> np.ndarray:
        """[N, L]: `unary_costs`, or else zeros for this many labels, and +inf beyond `label_counts`."""
        costs = np.zeros((self.n_nodes, labels), np.uint8) if self.unary_costs is None else self.unary_costs
        if self.label_counts is None:
            return costs
        return np.where(np.arange(costs.shape[1]) < self.label_counts[:, None], costs, np.float32(np.inf))


def split(file: GraphFile, groups: np.ndarray, n_groups: int) -> Iterator[GraphFile]:
    """A file for each group of nodes. `groups` [N] must keep graphs whole, and a node in none has −1.

    Every array is sorted once, so that each part is a slice.
    """
    nodes, bounds = _sort(groups, n_groups)
    number = np.full(len(nodes) + 1, -1, np.int32)  # The last keeps the padding of cliques at −1.
    number[nodes] = np.arange(len(nodes)) - bounds[groups[nodes]]
    orders = {}
    for name, features in (("edges", "edge_features"), ("cliques", "clique_features")):
        if (members := getattr(file, name)) is not None:
            orders[name] = orders[features] = _sort(groups[members[:, 0]], n_groups)

    columns = {}
    for name, array in vars(file).items():
        if array is not None:
            order, cuts = orders.get(name, (nodes, bounds))
            array = array[order[cuts[0] :]]
            columns[name] = (
                number[array] if name in ("edges", "cliques") else array,
                (cuts - cuts[0]).tolist(),
            )
    for i in range(n_groups):
        arrays = {name: array[cuts[i] : cuts[i + 1]] for name, (array, cuts) in columns.items()}
        yield replace(file, **arrays)


def _sort(groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The order that brings groups together, and where in it each begins and the last ends."""
    order = np.argsort(groups, kind="stable")
    return order, np.searchsorted(groups[order], np.arange(n_groups + 1))


def read_graph_file(path: Path | str) -> GraphFile:
    return graph_arrays(read_npz(path), path)


def graph_arrays(stored: Mapping[str, np.ndarray], origin: object) -> GraphFile:
    """The graphs in arrays that are named as in a file. `origin` is what messages call them."""
    arrays = _Arrays(stored, origin)
    n_nodes = arrays.count_nodes()
    edges = _read_edges(arrays, n_nodes)
    cliques = _read_cliques(arrays, n_nodes)
    graph = GraphFile(
        unary_features=arrays.table("unary_features", n_nodes, "node"),
        unary_costs=arrays.table("unary_costs", n_nodes, "node", costs=True),
        edges=edges,
        edge_features=arrays.table("edge_features", len(edges), "edge"),
        cliques=cliques,
        clique_features=arrays.table("clique_features", 0 if cliques is None else len(cliques), "clique"),
        labels=arrays.per_node("labels", n_nodes, np.int32),
        sample=arrays.per_node("sample", n_nodes, np.int64),
        label_counts=arrays.per_node("label_counts", n_nodes, np.int32),
        node_weights=arrays.per_node("node_weights", n_nodes, np.float32),
    )
    _check_labels(graph, arrays)
    if graph.node_weights is not None:
        usable = np.isfinite(graph.node_weights) & (graph.node_weights >= 0)
        arrays.refuse("node_weights", ~usable, "but a weight must be finite and not negative")
    for name, members in (("edges", edges), ("cliques", cliques)):
        if graph.sample is not None and members is not None:
            crossing = (graph.sample[members] != graph.sample[members[:, :1]]) & (members >= 0)
            arrays.refuse(
                name, crossing, "which joins different samples. Number nodes through the whole file"
            )
    # Radius graphs join each node to itself, which says nothing about its label.
    if not (real := edges[:, 0] != edges[:, 1]).all():
        features = None if graph.edge_features is None else graph.edge_features[real]
        return replace(graph, edges=edges[real], edge_features=features)
    return graph


class _Arrays:
    """A file's arrays, with conversions whose errors name the file and the array."""

    def __init__(self, stored: Mapping[str, np.ndarray], path: object) -> None:
        self.path, self.stored = path, dict(stored)
        names = [field.name for field in fields(GraphFile)]
        for name, array in self.stored.items():
            if name not in names:
                raise InputError(f"{path}: unknown array '{name}'. {suggestion(name, names)}")
            if array.dtype.kind not in "biuf":
                raise InputError(f"{path}: array '{name}' holds {array.dtype}, but must hold real numbers.")
        memory.require(6 * sum(array.size for array in self.stored.values()), f"{path}: the graph")

    def count_nodes(self) -> int:
        for name in ("unary_features", "unary_costs"):
            if name in self.stored:
                if self.stored[name].ndim == 0 or self.stored[name].size == 0:
                    raise self.wrong_shape(name, "a row for each node, and at least one")
                return len(self.stored[name])
        raise InputError(f"{self.path}: needs the array 'unary_features' [N,F], 'unary_costs' [N,L] or both.")

    def table(self, name: str, rows: int, item: str, costs: bool = False) -> np.ndarray | None:
        """float32 [rows, columns], or float64 for `costs`. A vector is one column."""
        if name not in self.stored:
            return None
        array = self.stored[name]
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim != 2 or len(array) != rows or array.shape[1] == 0:
            raise self.wrong_shape(name, f"{rows} rows, one for each {item}, and at least one column")
        values = self.convert(name, array, np.float32)
        usable = np.isfinite(values) | (np.isposinf(array) if costs else False)
        self.refuse(name, ~usable, f"but must be finite in float32{', or +inf to forbid a label' * costs}")
        return self.convert(name, array, np.float64) if costs else values

    def per_node(self, name: str, n_nodes: int, dtype: type) -> np.ndarray | None:
        if name not in self.stored:
            return None
        if self.stored[name].shape not in ((n_nodes,), (n_nodes, 1)):
            raise self.wrong_shape(name, f"shape ({n_nodes},), one value for each node")
        return self.convert(name, self.stored[name].ravel(), dtype)

    def convert(self, name: str, array: np.ndarray, dtype: type) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            values: np.ndarray = np.ascontiguousarray(array, dtype)
        if values.dtype.kind == "i":
            self.refuse(name, values != array, f"but must be whole and fit in {values.dtype}")
        return values

    def refuse(self, name: str, bad: np.ndarray, reason: str) -> None:
        """Name the first row of an array in which `bad` [rows] or [rows, columns] is true."""
        if bad.any():
            row = np.unravel_index(bad.argmax(), bad.shape)[0]
            shown = np.array2string(self.stored[name][row], threshold=12, max_line_width=999, separator=", ")
            raise InputError(f"{self.path}: {name}[{row}] is {shown}, {reason}.")

    def wrong_shape(self, name: str, expected: str) -> InputError:
        return InputError(
            f"{self.path}: array '{name}' has shape {self.stored[name].shape}, but needs {expected}."
        )


def _read_edges(arrays: _Arrays, n_nodes: int) -> np.ndarray:
    stored = arrays.stored.get("edges")
    if stored is None or stored.size == 0:
        return np.empty((0, 2), np.int32)
    if stored.ndim != 2 or 2 not in stored.shape:
        raise arrays.wrong_shape("edges", "shape (E, 2)")
    if stored.shape[1] != 2:  # [2,E], as graph networks keep them
        stored = arrays.stored["edges"] = stored.T
    edges = arrays.convert("edges", stored, np.int32)
    arrays.refuse("edges", (edges < 0) | (edges >= n_nodes), f"but the nodes are numbered 0 to {n_nodes - 1}")
    return edges


def _read_cliques(arrays: _Arrays, n_nodes: int) -> np.ndarray | None:
    stored = arrays.stored.get("cliques")
    if stored is None:
        return None
    if stored.size == 0:
        return np.empty((0, 2), np.int32)
    if stored.ndim != 2:
        raise arrays.wrong_shape("cliques", "shape (C, k), with smaller cliques padded with -1")
    cliques = arrays.convert("cliques", stored, np.int32)
    outside = (cliques < -1) | (cliques >= n_nodes)
    arrays.refuse("cliques", outside, f"but the nodes are numbered 0 to {n_nodes - 1}, and -1 pads")
    arrays.refuse("cliques", cliques.max(axis=1) < 0, "which has no nodes. Remove it")
    ordered = np.sort(cliques, axis=1)
    twice = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
    arrays.refuse("cliques", twice, "which holds a node twice. Pad smaller cliques with -1")
    return np.take_along_axis(cliques, np.argsort(cliques < 0, axis=1, kind="stable"), axis=1)


def _check_labels(graph: GraphFile, arrays: _Arrays) -> None:
    """Every node has a label that it may take, and its true label is one."""
    labels, counts, costs = graph.labels, graph.label_counts, graph.unary_costs
    if labels is not None:
        arrays.refuse("labels", labels < -1, "but labels start at 0, and -1 is unknown")
    if counts is not None:
        arrays.refuse("label_counts", counts < 1, "but a node needs at least one label")
        if labels is not None:
            arrays.refuse("labels", labels >= counts, "which is beyond that node's label_counts")
    if costs is None:
        return
    n_labels = costs.shape[1]
    if counts is not None:
        arrays.refuse("label_counts", counts > n_labels, f"but unary_costs has {n_labels} labels")
    allowed = np.isfinite(graph.allowed_costs(n_labels))
    arrays.refuse("unary_costs", ~allowed.any(axis=1), "which forbids every label of that node")
    if labels is not None:
        arrays.refuse("labels", labels >= n_labels, f"but unary_costs has the labels 0 to {n_labels - 1}")
        forbidden = (labels >= 0) & ~allowed[np.arange(len(labels)), labels]
        arrays.refuse("labels", forbidden, "which unary_costs forbids at that node")
