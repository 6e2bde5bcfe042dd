"""How large the features are that each weight multiplies, and so in what units the weight is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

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
    for rows, values in _sampled_features(examples, comm):
        own = _spreads(values)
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
    return np.where(
        varies, spreads, np.abs(middle) / np.sqrt(1 + np.square(middle[varies] / spreads[varies]).sum())
    )


def _sampled_features(
    examples: Sequence[Example], comm: Communicator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Positions in w, [R, G], and some of the features, [n, G], that each row of them multiplies."""
    size = sum(unary.features.size for e in examples for unary in e.graph.unaries)
    size += sum(potential.features.size for e in examples for potential in e.graph.potentials)
    stride = 1 + sum(comm.gather(size)) // _SAMPLED_VALUES
    found: dict[tuple[int, bytes], list[np.ndarray]] = {}
    for example in examples:
        for rows, values in _some_vectors(example, stride):
            found.setdefault((rows.shape[1], rows.astype(np.int64).tobytes()), []).append(values)
    parts = comm.gather(found)
    for width, key in sorted({own for part in parts for own in part if own[0]}):
        values = np.concatenate(
            [own for part in parts for own in part.get((width, key), ())], dtype=np.float32
        )
        yield np.frombuffer(key, np.int64).reshape(-1, width), values


def _some_vectors(example: Example, stride: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    graph, nodes = example.graph, np.flatnonzero(example.truth != UNKNOWN)[::stride]
    for unary in graph.unaries:
        yield from unary.take(nodes).vectors(graph.n_labels, np.arange(len(nodes)), example.truth[nodes])
    for potential in graph.potentials:
        # Features that differ from state to state have no offset that a bias could cancel.
        if len(potential.index) == potential.features.shape[1] == 1:
            yield from clique_vectors(potential, stride)


def clique_vectors(potential: Potential, stride: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Positions in w, [R, G], and the features, [any, G], that each row multiplies, if there are several."""
    index = potential.index.reshape(-1, potential.index.shape[2])
    learned = (index >= 0).any(axis=0)
    if len(potential) and learned.sum() > 1:
        rows = np.unique(index[:, learned], axis=0)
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
