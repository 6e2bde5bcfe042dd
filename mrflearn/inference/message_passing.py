"""Sequential message passing on edges: TRW-S (Kolmogorov 2006) and max-product belief propagation.

TRW-S is dual decomposition over chains that follow the order of the nodes. A node shares its belief out
among the chains through it; belief propagation gives each of them all of it, and so loses the bound.
"""

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.convergence import Convergence
from mrflearn.inference.incumbent import Incumbent
from mrflearn.inference.options import InferOptions
from mrflearn.inference.pairwise import Adjacency, PairwiseGraph
from mrflearn.inference.solution import Solution
from mrflearn.inference.tree_moves import tree_move
from mrflearn.kernels.jit import ONE, ZERO, hot_kernel
from mrflearn.kernels.rows import aligned, row_add, row_argmin, row_copy, row_min
from mrflearn.kernels.simd import LANES, load, splat, store
from mrflearn.potentials.messages import EdgeCosts, add_costs, send


def solve_pairwise(graph: Graph, w: np.ndarray, options: InferOptions) -> Solution:
    """TRW-S, and then moves on trees if a gap is left."""
    pairwise = PairwiseGraph(graph, w)
    messages = MessagePassing(pairwise)
    bound, labels = messages.run(1)
    best = Incumbent(graph, w, pairwise.unary, labels)
    if pairwise.is_forest:
        return Solution(best.labels, best.energy, bound)
    convergence = Convergence(best, bound, options)
    for passes in convergence.rounds(patience=3):
        bound, labels = messages.run(passes)
        convergence.raise_bound(bound)
        best.offer(labels)
    del messages
    rng = np.random.default_rng(0)
    while not convergence.closed:
        if sum(best.offer(tree_move(pairwise, best.labels, rng)) for _ in range(3)) <= convergence.negligible:
            break
    return Solution(best.labels, best.energy, convergence.bound)


class MessagePassing:
    """Keeps one message for each edge: the one that the next sweep will need before it replaces it."""

    def __init__(self, graph: PairwiseGraph, *, reweighted: bool = True) -> None:
        self.graph = graph
        degrees = np.diff(graph.adjacency.starts).reshape(-1, 2)
        chains = np.maximum(np.maximum(degrees[:, 0], degrees[:, 1]), 1)
        # In a forest, whole beliefs sent from the leaves to the roots are dynamic programming.
        shared = reweighted and not graph.is_forest
        self._shares = (1 / chains if shared else np.ones(len(chains))).astype(np.float32)
        self._messages = aligned(len(graph.adjacency.ends) // 2, graph.unary.shape[1])
        self._labels = np.zeros(len(chains), np.int32)

    def run(self, passes: int) -> tuple[float, np.ndarray]:
        """Sweep down the ranks and up again. Returns a bound, which holds if reweighted, and labels."""
        for left in reversed(range(passes)):
            bound = self._sweep(upwards=False)
            self._sweep(upwards=True, decide=not left)
        return bound, self._labels.copy()

    def beliefs(self) -> np.ndarray:
        """Each node's unary plus its incoming messages, float32 [N, padded labels]."""
        beliefs = aligned(*self.graph.unary.shape)
        self._sweep(upwards=False)
        self._sweep(upwards=True, beliefs=beliefs)
        return beliefs

    def _sweep(self, *, upwards: bool, decide: bool = False, beliefs: np.ndarray | None = None) -> float:
        graph, width = self.graph, self.graph.unary.shape[1]
        return _sweep(
            graph.edges,
            graph.adjacency,
            graph.order,
            graph.unary,
            self._shares,
            self._messages,
            int(upwards),
            self._labels if decide else self._labels[:0],
            aligned(1, width) if beliefs is None else beliefs,
            aligned(2, width),
            np.empty(width, np.int32),
        )


@hot_kernel
def _sweep(
    edges: EdgeCosts,
    adjacency: Adjacency,
    order: np.ndarray,
    unary: np.ndarray,
    shares: np.ndarray,
    messages: np.ndarray,
    upwards: int,
    labels: np.ndarray,
    beliefs: np.ndarray,
    rows: np.ndarray,
    work: np.ndarray,
) -> float:
    """Visit every node and return the bound. `labels` may be empty, and `beliefs` may have only one row."""
    starts, ends, nodes = adjacency
    bound = 0.0
    for turn in range(len(order)):
        p = order[turn if upwards else len(order) - 1 - turn]
        b = min(p, len(beliefs) - 1)
        ahead = range(starts[2 * p + upwards], starts[2 * p + upwards + 1])
        behind = range(starts[2 * p + 1 - upwards], starts[2 * p + 2 - upwards])
        row_copy(beliefs, b, unary, p)
        for i in ahead:
            row_add(beliefs, b, messages, ends[i] >> 1)
        if len(labels):
            # Taking the labels behind as given settles ties the same way in neighbours.
            row_copy(rows, ONE, beliefs, b)
            for i in behind:
                end = ends[i] ^ 1
                add_costs(edges, end >> 1, end & 1, labels[nodes[end]], rows, ONE)
            labels[p] = row_argmin(rows, ONE)
        for i in behind:
            row_add(beliefs, b, messages, ends[i] >> 1)

        share = splat(shares[p])
        for i in ahead:
            e = ends[i] >> 1
            for j in range(0, unary.shape[1], LANES):
                store(rows, 0, j, share * load(beliefs, b, j) - load(messages, e, j))
            bound += send(edges, e, ends[i] & 1, rows, ZERO, messages, e, work)
        kept = 1 - np.float64(shares[p]) * len(ahead)
        if kept:
            bound += kept * row_min(beliefs, b)
    return bound
