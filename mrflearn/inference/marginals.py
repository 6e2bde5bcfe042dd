"""How sure a prediction is."""

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.predict import BELIEF_PASSES, beliefs_of, predict, without_messages
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError


def min_marginals(
    graph: Graph, w: np.ndarray, labels: np.ndarray | None = None, passes: int = BELIEF_PASSES
) -> np.ndarray:
    """How much the least energy rises if a node must take a label: float32 [N, L], `inf` where forbidden.

    Exact on forests of edges. Elsewhere these are the beliefs after `passes` of TRW-S. A higher-order table
    or pattern adds what a node would pay for leaving `labels` (by default, the prediction) on its own.
    """
    arguments.instance("graph", graph, Graph)
    w, passes = graph.checked_weights(w), arguments.whole_number("passes", passes)
    if labels is not None:
        labels = graph.labelling(labels)
        if len(bad := np.flatnonzero(graph.costs[np.arange(len(labels)), labels] == np.inf)):
            raise InputError(
                f"labels must be allowed ones, but the costs forbid label {labels[bad[0]]} at node {bad[0]}"
            )
    elif without_messages(graph.potentials):
        labels = predict(graph, w).labels
    return beliefs_of(graph.at(w), labels, passes)
