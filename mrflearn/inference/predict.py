"""The entry point of prediction."""

from dataclasses import replace

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.higher_order import solve_higher_order
from mrflearn.inference.message_passing import solve_pairwise
from mrflearn.inference.options import InferOptions
from mrflearn.inference.pairwise import higher_order
from mrflearn.inference.solution import Solution

__all__ = ["Solution", "predict"]


def predict(graph: Graph, w: np.ndarray, options: InferOptions | None = None) -> Solution:
    """Find a labelling of low energy."""
    options = options or InferOptions()
    graph.check(len(w))
    solve = solve_higher_order if higher_order(graph) else solve_pairwise
    labels, found, bound = solve(_centred(graph), w, options)
    energy = graph.energy(labels, w)
    return Solution(labels, energy, None if bound is None else energy - max(found - bound, 0))


def _centred(graph: Graph) -> Graph:
    """The graph without any constant in its costs that would use up the digits of float32."""
    if graph.costs.itemsize == 1:
        return graph
    costs = np.empty(graph.costs.shape, np.float32)
    np.subtract(graph.costs, graph.costs.min(axis=1, keepdims=True), out=costs, casting="unsafe")
    return replace(graph, costs=costs)
