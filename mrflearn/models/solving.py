"""From graphs to the predictions that models return."""

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.models.base import Prediction


def solve(graph: Graph, w: np.ndarray, options: InferOptions, shape: tuple[int, ...] = (-1,)) -> Prediction:
    """The predicted labels, arranged in `shape`, with their energy and its lower bound if there is one."""
    solution = predict(graph, w, options)
    figures = {"energy": float(solution.energy)}
    if solution.lower_bound is not None:
        figures["lower_bound"] = float(solution.lower_bound)
    return Prediction(solution.labels.reshape(shape), figures)


def unary_labels(graph: Graph, w: np.ndarray) -> np.ndarray:
    """Each node's best label when the cliques are left out, [N]."""
    return graph.unary(w)[:, : graph.n_labels].argmin(axis=1)
