"""Making some nodes count for more than others, as class weights ask.

A larger margin does not do it: where classes overlap, the majority still wins. So a node's whole term is
multiplied, its energy as well as its loss, and a clique by the mean importance of its nodes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mrflearn.graph import Graph
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.options import TrainOptions
from mrflearn.potentials import Potential, extended
from mrflearn.potentials.knots import Residuals
from mrflearn.potentials.unary import LabelFeatures, NodeFeatures, UnaryFeatures
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.ranks import Communicator


def class_weights(
    examples: Sequence[Example], options: TrainOptions, comm: Communicator
) -> np.ndarray | None:
    """The weight of each class, or None if they are to be equal."""
    if options.class_weights == "equal":
        return None
    named = any(comm.gather(any(example.classes is not None for example in examples)))
    sizes = (int(e.true_classes().max()) + 1 if named else e.graph.n_labels for e in examples)
    n_classes = max(comm.gather(max(sizes, default=0)))
    if options.class_weights == "balanced":
        return balanced_weights(comm.sum(class_counts(examples, n_classes)))
    given = len(options.class_weights)
    if given < n_classes or (given > n_classes and not named):
        raise InputError(f"train.class_weights has {given} values for {n_classes} labels")
    return np.array(options.class_weights)


def balanced_weights(counts: np.ndarray) -> np.ndarray:
    """Weights that give each class that occurs the same total, and average 1 over the nodes."""
    return np.where(counts > 0, counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1), 1.0)


def class_counts(examples: Sequence[Example], n_classes: int) -> np.ndarray:
    """How many nodes have each class as their truth."""
    counts = np.zeros(n_classes)
    for example in examples:
        counts += np.bincount(example.true_classes(), minlength=n_classes)[:n_classes]
    return counts


def with_class_weights(example: Example, weights: np.ndarray | None) -> Example:
    """The example with these weights multiplied into the importance of its nodes."""
    if weights is None:
        return example
    importance = np.ones(len(example.truth)) if example.importance is None else example.importance.copy()
    importance[example.truth != UNKNOWN] *= weights[example.true_classes()]
    return replace(example, importance=importance)


def weighted(example: Example) -> Example:
    """An example without `importance`, whose hinge loss is the weighted one of this."""
    if example.importance is None:
        return example
    graph, known = example.graph, example.truth != UNKNOWN
    factors = np.where(known, example.importance, example.importance[known].mean()).astype(np.float32)
    unaries, potentials = [_scaled(unary, factors, graph.n_labels) for unary in graph.unaries], []
    for potential in graph.potentials:
        cliques = potential.cliques
        shares = factors[cliques].mean(axis=1, where=cliques >= 0)
        potentials.append(potential.take(np.arange(len(cliques)), cliques, shares))
        if potential.is_pairwise and not potential.by_distance and potential.features.shape[1] == 1:
            unaries.append(_TableMeans.of(potential, factors[cliques] - shares[:, None], graph.costs.shape))
    allowed = np.isfinite(graph.costs)
    costs = np.where(allowed, factors[:, None] * np.where(allowed, graph.costs, 0), np.float32(np.inf))
    losses = factors if example.node_weights is None else factors * example.node_weights
    return replace(example, graph=Graph(costs, potentials, unaries), node_weights=losses, importance=None)


def _scaled(unary: UnaryFeatures, factors: np.ndarray, n_labels: int) -> UnaryFeatures:
    if isinstance(unary, Residuals):  # Its energy is not linear in what it holds.
        unary = LabelFeatures(unary.table(n_labels)[1], unary.offset)
    return replace(unary, features=(unary.features.T * factors).T)


@dataclass(eq=False)
class _TableMeans(NodeFeatures):
    """The means of the rows and of the columns of edges' tables, as energies of the edges' ends.

    They are unary energies in all but name, so they must count as their node does, and not as their edge.
    Otherwise training could tell a node's true class from the ratio of the two, and would learn nothing else.

    index: [F, L, L]. With feature f, label l costs the mean of the weights `index[f, :, l]`.
    """

    index: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, edges: Potential, shares: np.ndarray, shape: tuple[int, ...]) -> "_TableMeans":
        """`shares`, [E, 2], says how much of the means each end gets."""
        (n_nodes, n_labels), (n_bins, _, width) = shape, edges.index.shape
        tables = edges.index[:, edges.pair_states(n_labels)].transpose(0, 3, 1, 2)
        features = np.zeros((n_nodes, 2, n_bins, width), np.float32)
        for side in range(2 if len(edges) else 0):
            values = shares[:, side, None] * edges.features[:, 0]
            np.add.at(features, (edges.cliques[:, side], np.array(side), edges.bins), values)
        index = np.stack([tables.swapaxes(2, 3), tables]).reshape(-1, n_labels, n_labels)
        return cls(features.reshape(n_nodes, -1), index=index)

    def columns(self, labels: int) -> np.ndarray:
        return np.zeros(0, int)  # Its weights are the edges' own.

    def vectors(
        self, labels: int, nodes: np.ndarray, truth: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return iter(())

    def table(self, labels: int) -> tuple[np.ndarray, np.ndarray]:
        return self.index.reshape(-1, labels), self.features.repeat(labels, axis=1)[:, :, None] / labels

    def add_costs(self, w: np.ndarray, labels: int, lo: int, out: np.ndarray) -> None:
        super().add_costs(extended(w)[self.index].mean(axis=1).T.ravel(), labels, lo, out)

    def add_features(
        self, nodes: np.ndarray, labels: np.ndarray, shares: np.ndarray, joint: np.ndarray
    ) -> None:
        sums = np.zeros(self.index.shape[1::-1])
        super().add_features(nodes, labels, shares, sums.reshape(-1))
        np.add.at(joint, self.index, sums.T[:, None] / len(sums))
