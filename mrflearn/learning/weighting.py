"""Making some nodes count for more than others, as class weights ask.

A larger margin does not do it: where classes overlap, the majority still wins. So a node's whole term is
multiplied, its energy as well as its loss. A clique whose nodes differ in importance is cut into layers: all
its nodes are free up to the least importance among them, and above that the lighter ones are held at the
truth. Changing one node's label then costs exactly its importance times what it did, and a truth that won by
its margin still does. One mean factor on the clique would instead pay boundaries to drift towards the light
class, and training would answer by giving up on smoothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mrflearn.graph import Graph
from mrflearn.learning.losses import UNKNOWN, Example, balanced_weights
from mrflearn.learning.options import TrainOptions
from mrflearn.potentials import Potential
from mrflearn.potentials.knots import Residuals
from mrflearn.potentials.unary import LabelFeatures, UnaryFeatures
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
    """An example without `importance`, whose hinge loss is the weighted one of this.

    A node that is held at the truth is a further node, which has no other label.
    """
    if example.importance is None:
        return example
    graph, truth, known = example.graph, example.truth, example.truth != UNKNOWN
    # Latent nodes are free in every layer, so their best completion stays what it was.
    importance = np.where(known, example.importance, example.importance[known].max()).astype(np.float32)
    nodes, potentials = np.arange(graph.n_nodes), []
    for potential in graph.potentials:
        chosen, shares, held = map(np.concatenate, zip(*_layers(potential, importance), strict=True))
        cliques = potential.cliques[chosen]
        nodes = np.append(nodes, cliques[held])
        cliques[held] = np.arange(len(nodes) - held.sum(), len(nodes))
        # The upper layers stay apart, so that a grid is still cut into rows and columns.
        for part in (slice(len(potential)), slice(len(potential), None)):
            potentials.append(potential.take(chosen[part], cliques[part], shares[part]))

    factors = np.pad(importance, (0, len(nodes) - graph.n_nodes))
    allowed = np.isfinite(graph.costs[nodes])
    allowed[graph.n_nodes :] = np.arange(graph.n_labels) == truth[nodes[graph.n_nodes :], None]
    costs = np.where(allowed, factors[:, None] * np.where(allowed, graph.costs[nodes], 0), np.float32(np.inf))
    return Example(
        Graph(
            costs,
            potentials,
            [_scaled(unary.take(nodes), factors, graph.n_labels) for unary in graph.unaries],
        ),
        truth[nodes],
        factors if example.node_weights is None else factors * example.node_weights[nodes],
        guess=None if example.guess is None else example.guess[nodes],
        label_tolerance=example.label_tolerance,
    )


def _scaled(unary: UnaryFeatures, factors: np.ndarray, n_labels: int) -> UnaryFeatures:
    if isinstance(unary, Residuals):  # Its energy is not linear in what it holds.
        unary = LabelFeatures(unary.table(n_labels)[1], unary.offset)
    return replace(unary, features=(unary.features.T * factors).T)


def _layers(potential: Potential, importance: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """From the bottom up: which cliques [C] have the layer, its thickness [C], and the held places [C, k]."""
    cliques = potential.cliques
    levels = importance[np.where(cliques < 0, cliques[:, :1], cliques)]
    ordered = np.sort(levels, axis=1)
    for i, thickness in enumerate(np.diff(ordered, axis=1, prepend=np.float32(0)).T):
        chosen = np.flatnonzero((thickness > 0) | (i == 0))
        yield chosen, thickness[chosen], (levels[chosen] < ordered[chosen, i, None]) & (cliques[chosen] >= 0)
