"""The features that each weight multiplies: how large they are, and which rise and fall together."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from mrflearn.graph import Graph
from mrflearn.kernels.jit import hot_kernel
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials import Potential
from mrflearn.runtime.ranks import Communicator

# Spreads are measured on evenly spaced nodes and cliques that have about this many features together.
_SAMPLED_VALUES = 4_000_000
_OUTLIERS = 0.01
_ROUNDING = 1e-6  # A feature that varies by no more than this part of itself is a constant.
_WIDEST = 2048  # The most features in a vector whose products are taken.
_CHUNK = 1 << 20  # Values that are converted to float64 at a time.

# Positions in w, [R, G], and the features, [any, G], that each row of them multiplies.
Vectors = Iterator[tuple[np.ndarray, np.ndarray]]


def moments(graph: Graph, n_weights: int) -> np.ndarray:
    """[2, weights]: the sum of the squares of each weight's features, and how many are not zero."""
    total = np.zeros((2, n_weights + 2))
    for unary in graph.unaries:
        own = unary.moments(graph.n_labels)
        total[:, unary.offset : unary.offset + own.shape[1]] += own
    for potential in graph.potentials:
        if len(potential):
            sums = np.zeros((2, len(potential.index), *potential.features.shape[1:]))
            _add_moments(potential.features, potential.bins, sums)
            for row, own in zip(total, sums, strict=True):
                np.add.at(row, potential.index, own)
    return total[:, :-2]


def sizes(moments: np.ndarray) -> np.ndarray:
    """The root mean square of each weight's features where they are not zero, or 1 if all are."""
    squares, counts = moments
    return np.sqrt(np.divide(squares, counts, out=np.ones(len(squares)), where=squares > 0))


def standardized(blocks: Sequence[Block], examples: Sequence[Example], comm: Communicator) -> list[Block]:
    """The blocks, with the scale 1 / spread of its features for each weight that has none.

    The units of the features then change neither the energies that are learned nor the predictions.
    """
    n_weights = sum(block.size for block in blocks)
    spreads = sizes(comm.sum(sum((moments(e.graph, n_weights) for e in examples), np.zeros((2, n_weights)))))
    size = sum(unary.features.size for e in examples for unary in e.graph.unaries)
    size += sum(potential.features.size for e in examples for potential in e.graph.potentials)
    stride = 1 + sum(comm.gather(size)) // _SAMPLED_VALUES
    found = ((rows, [values]) for e in examples for rows, values in _some_vectors(e, stride))
    for rows, values in _summed_by_rows(found, comm):
        own = _spreads(np.concatenate(values, dtype=np.float32))
        spreads[rows] = np.where(own > 0, own, spreads[rows])
    scales = 1 / spreads.astype(np.float32).astype(float)  # The last digits depend on the number of ranks.
    return [
        replace(block, scale=scales[at]) if block.scale is None else block
        for block, at in zip(blocks, positions(blocks).values(), strict=True)
    ]


def _spreads(values: np.ndarray) -> np.ndarray:
    """For features [n, G], how far each departs from its median when it does, outliers aside.

    A feature with two values has their distance, however rare one is: its standard deviation would leave a
    rare word or pixel almost without a penalty. A constant is a bias, which has to be free to make up for
    the other features' distances from zero.
    """
    middle = np.quantile(values, 0.5, axis=0, method="lower").astype(float)
    departures = np.sort(np.abs(values - middle), axis=0)
    count = (departures > _ROUNDING * np.abs(middle)).sum(axis=0)
    outliers = np.where(count > 1, np.ceil(_OUTLIERS * count), 0).astype(int)
    spreads, varies = departures[-1 - outliers, np.arange(len(middle))], count > 0
    distances = middle[varies] / spreads[varies]
    return np.where(varies, spreads, np.abs(middle) / np.sqrt(1 + np.square(distances).sum()))


def second_moments(
    parts: Iterable[tuple[Graph, np.ndarray, np.ndarray]], comm: Communicator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each set of rows of weights, [R, G], with the mean outer product of its features over all ranks.

    A part is a graph, the nodes that count, and the labels [N] that their features are measured from.
    """

    def sums() -> Vectors:
        """The summed products, [G, G], above a row that holds their number."""
        for graph, nodes, labels in parts:
            of_nodes = (unary.vectors(graph.n_labels, nodes, labels[nodes]) for unary in graph.unaries)
            for rows, vectors in chain(*of_nodes, *map(_clique_vectors, graph.potentials)):
                if len(rows) and 1 < rows.shape[1] <= _WIDEST:
                    for chunk in np.array_split(vectors, 1 + vectors.size // _CHUNK):
                        exact = chunk.astype(float)
                        yield rows, np.vstack([exact.T @ exact, np.full(rows.shape[1], len(exact))])

    return [(rows, total[:-1] / total[-1]) for rows, total in reversed(_summed_by_rows(sums(), comm))]


def _summed_by_rows(
    pairs: Iterable[tuple[np.ndarray, Any]], comm: Communicator
) -> list[tuple[np.ndarray, Any]]:
    """For each set of rows, narrowest first, the sum of its arrays or lists over all ranks."""

    def summed(items: Iterable[tuple[tuple[int, bytes], Any]]) -> list[tuple[tuple[int, bytes], Any]]:
        sums: dict[tuple[int, bytes], Any] = {}
        for key, value in items:
            sums[key] = operator.iadd(sums[key], value) if key in sums else copy(value)
        return sorted(sums.items())

    here = summed(((rows.shape[1], rows.astype(np.int64).tobytes()), value) for rows, value in pairs)
    totals = summed(chain(*comm.gather(here)))
    return [(np.frombuffer(key, np.int64).reshape(-1, width), own) for (width, key), own in totals if width]


def _some_vectors(example: Example, stride: int) -> Vectors:
    graph, nodes = example.graph, np.flatnonzero(example.truth != UNKNOWN)[::stride]
    for unary in graph.unaries:
        yield from unary.take(nodes).vectors(graph.n_labels, np.arange(len(nodes)), example.truth[nodes])
    for potential in graph.potentials:
        # Features that differ from state to state have no offset that a bias could cancel.
        if len(potential.index) == potential.features.shape[1] == 1:
            yield from _clique_vectors(potential, stride)


def _clique_vectors(potential: Potential, stride: int = 1) -> Vectors:
    """Those of a potential, if its states have several learned features."""
    index = potential.index.reshape(-1, potential.index.shape[2])
    learned = (index >= 0).any(axis=0)
    if len(potential) and learned.sum() > 1:
        # Sorting rows is slow, and most repeat the one before them.
        is_new = np.append(True, (index[1:] != index[:-1]).any(axis=1))
        rows = np.unique(index[is_new][:, learned], axis=0)
        features = np.broadcast_to(potential.features, (len(potential), *potential.features.shape[1:]))
        features = features[::stride] if learned.all() else features[::stride, :, learned]
        yield rows[(rows >= 0).all(axis=1)], features.reshape(-1, rows.shape[1])


@hot_kernel
def _add_moments(features: np.ndarray, bins: np.ndarray, sums: np.ndarray) -> None:
    for c in range(max(len(features), len(bins))):
        b, row = bins[min(c, len(bins) - 1)], min(c, len(features) - 1)
        for s in range(features.shape[1]):
            for g in range(features.shape[2]):
                sums[0, b, s, g] += features[row, s, g] ** 2
                sums[1, b, s, g] += features[row, s, g] != 0
