"""From graphs to the predictions that tasks return."""

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.tasks.base import Prediction


def solve(
    graph: Graph,
    w: np.ndarray,
    options: InferOptions,
    shape: tuple[int, ...] = (-1,),
    offset: float = 0,
    **asked: bool,
) -> Prediction:
    """The predicted labels, arranged in `shape`, with their energy and its lower bound if there is one.

    `offset` is added to both. `asked` goes to `predict`. Any `beliefs` are among the extras, [*shape, L].
    """
    solution = predict(graph, w, options, **asked)
    labels, beliefs = solution.labels.reshape(shape), solution.beliefs
    extras = {} if beliefs is None else {"beliefs": beliefs.reshape(*labels.shape, graph.n_labels)}
    figures = {"energy": float(solution.energy + offset)}
    if solution.lower_bound is not None:
        figures["lower_bound"] = float(solution.lower_bound + offset)
    return Prediction(labels, figures, extras)


def unary_labels(graph: Graph, w: np.ndarray) -> np.ndarray:
    """Each node's best label when the cliques are left out, [N]."""
    return graph.unary(w)[:, : graph.n_labels].argmin(axis=1)
