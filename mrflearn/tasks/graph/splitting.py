"""The arrays of many graphs side by side, and taking them apart."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class GraphFile:
    """The arrays of one file, C-contiguous. At least one of the first two is present."""

    unary_features: np.ndarray | None  # float32 [N,F]
    unary_costs: np.ndarray | None  # float32 [N,L]; +inf forbids a label
    edges: np.ndarray  # int32 [E,2]; E may be 0
    edge_features: np.ndarray | None  # float32 [E,G]
    cliques: np.ndarray | None  # int32 [C,k], padded on the right with −1
    clique_features: np.ndarray | None  # float32 [C,H]
    labels: np.ndarray | None  # int32 [N]; −1 is unknown
    sample: np.ndarray | None  # int64 [N]; any values, in any order
    label_counts: np.ndarray | None  # int32 [N]
    node_weights: np.ndarray | None  # float32 [N]
    cost_offsets: np.ndarray | None = None  # float64 [N]; taken out of `unary_costs` to keep their precision


def count_nodes(file: GraphFile) -> int:
    return next(len(array) for array in (file.unary_features, file.unary_costs) if array is not None)


def graph_numbers(file: GraphFile) -> np.ndarray:
    """For each node, which of the file's graphs it is in, counting from 0."""
    if file.sample is None:
        return np.zeros(count_nodes(file), int)
    return np.unique(file.sample, return_inverse=True)[1]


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
