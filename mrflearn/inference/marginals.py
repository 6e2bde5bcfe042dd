"""How sure a prediction is."""

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.local_costs import LocalCosts
from mrflearn.inference.message_passing import MessagePassing
from mrflearn.inference.pairwise import PairwiseGraph, higher_order
from mrflearn.inference.predict import predict
from mrflearn.kernels.rows import FORBIDDEN

_PASSES = 30


def min_marginals(graph: Graph, w: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """How much the least energy rises if a node must take a label: float32 [N, L], `inf` where forbidden.

    Exact on forests of edges. With cycles these are the beliefs of TRW-S. A higher-order clique adds what a
    node would pay for leaving the predicted `labels` alone; pass them to save predicting again.
    """
    graph.check(len(w))
    pairwise = PairwiseGraph(graph, w)
    if cliques := higher_order(graph):
        labels = predict(graph, w).labels if labels is None else np.ascontiguousarray(labels, np.int32)
        LocalCosts(cliques, w, graph.n_labels).add(labels, pairwise.unary)
    messages = MessagePassing(pairwise)
    if not pairwise.is_forest:
        messages.run(_PASSES)
    beliefs = messages.beliefs()[:, : graph.n_labels]
    beliefs[beliefs > FORBIDDEN / 2] = np.inf
    return beliefs - beliefs.min(axis=1, keepdims=True)
