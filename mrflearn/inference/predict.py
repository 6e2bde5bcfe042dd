"""The entry point of prediction."""

from typing import NamedTuple

import numpy as np

from mrflearn.decompose import decompose
from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.relaxation import Relaxation


class Solution(NamedTuple):
    """A labelling, int32 [N], its energy, and a lower bound on any labelling's, if one is known."""

    labels: np.ndarray
    energy: float
    lower_bound: float | None


def predict(graph: Graph, w: np.ndarray, options: InferOptions | None = None) -> Solution:
    """Find a labelling of low energy."""
    options = options or InferOptions()
    graph.check(len(w))
    relaxation = Relaxation(graph, decompose(graph))
    relaxation.set_weights(w)
    for _ in range(min(options.iterations, 100)):
        bound = relaxation.exchange()
        labels = relaxation.node_labels()
        energy = graph.energy(labels, w)
        if energy - bound <= options.tolerance * abs(energy):
            break
    return Solution(labels, energy, bound)
