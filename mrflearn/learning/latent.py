"""Latent nodes (Yu and Joachims, 2009): truth with holes is completed, in rounds, by clamped predictions.

Latent nodes carry no loss, so a completion changes only the truth's energy in F, and never the slaves or
their duals. Whatever the completion, F bounds from above the one objective in which the truth has the least
energy that agrees with what is known. Objectives of different rounds can therefore be compared.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.runtime.ranks import Communicator

# From an example and its present completion, the next one.
Completion = Callable[[Example, np.ndarray], np.ndarray]

# Known nodes hold the others in place, so a few passes come close to the least energy.
_PREDICTION = InferOptions(iterations=8)


def holes_hide_boundaries(examples: Sequence[Example], comm: Communicator) -> bool:
    """Whether more cliques join known nodes to unknown ones than show a boundary between known ones.

    It is so with sparse points, void bands and scribbles. What is left after dropping the unknown nodes
    then misleads about boundaries.
    """
    counts = np.zeros(2)
    for example in examples:
        for potential in example.graph.potentials:
            cliques = potential.cliques
            labels = example.truth[np.where(cliques < 0, cliques[:, :1], cliques).T]
            low, high = labels.min(axis=0), labels.max(axis=0)
            counts += [np.count_nonzero((low != high) & side) for side in (low == UNKNOWN, low != UNKNOWN)]
    hidden, seen = comm.sum(counts)
    return bool(hidden > seen)


def known_part(example: Example) -> Example:
    """An example without its unknown nodes and their cliques."""
    return replace(example.subgraph(example.truth != UNKNOWN), guess=None, label_tolerance=0)


def anchored_nodes(example: Example) -> np.ndarray:
    """Which nodes, bool [N], have a path to a known one. The others say nothing about w."""
    known = example.truth != UNKNOWN
    if known.all() or not known.any():
        return known
    count, components = csgraph.connected_components(adjacency(example.graph), directed=False)
    return np.bincount(components[known], minlength=count).astype(bool)[components]


def nearest_known(example: Example) -> np.ndarray:
    """Each node takes the label of the nearest known one."""
    known = np.flatnonzero(example.truth != UNKNOWN)
    sources = csgraph.dijkstra(
        adjacency(example.graph), False, known, return_predecessors=True, unweighted=True, min_only=True
    )[2]
    return example.truth[sources]


def from_guess(example: Example, guess: np.ndarray) -> np.ndarray:
    """A guess, made to agree with the known nodes and with what the costs forbid."""
    costs, truth = example.graph.costs, example.truth
    near = np.abs(guess - truth) <= example.label_tolerance
    usable = ((truth == UNKNOWN) | near) & np.isfinite(costs[np.arange(len(guess)), guess])
    labels = np.where(usable, guess, truth).astype(np.int32)
    labels[labels == UNKNOWN] = costs[labels == UNKNOWN].argmin(axis=1)
    return labels


def clamped_prediction(example: Example, w: np.ndarray) -> np.ndarray:
    """A labelling of low energy among those that agree with the known nodes."""
    graph, known = example.graph, np.flatnonzero(example.truth != UNKNOWN)
    costs = graph.costs.astype(np.float32)
    costs[known] = np.inf
    for offset in range(-example.label_tolerance, example.label_tolerance + 1):
        labels = np.clip(example.truth[known] + offset, 0, graph.n_labels - 1)
        costs[known, labels] = graph.costs[known, labels]
    # A schedule that trades accuracy for speed may let a node slip.
    return from_guess(example, predict(replace(graph, costs=costs), w, _PREDICTION).labels)


def improved(example: Example, labels: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The better of a completion and a new prediction, so that F cannot rise."""
    return min(labels, clamped_prediction(example, w), key=lambda x: example.graph.energy(x, w))


def adjacency(graph: Graph) -> sparse.csr_array:
    """Each clique as a star around its first node."""
    pairs = [p.cliques[:, [0, i]] for p in graph.potentials for i in range(1, p.order)]
    edges = np.concatenate([np.empty((0, 2), np.int32), *pairs])
    edges = edges[edges[:, 1] >= 0]
    return sparse.csr_array((np.ones(len(edges)), edges.T), shape=(graph.n_nodes,) * 2)
