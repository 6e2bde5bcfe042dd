"""Dual decomposition of a factor graph into junction trees.

Unlike a `Relaxation`, it keeps the duals in float64 and without padding. Its bound is therefore good to
many digits beside the penalties of zero entries, and a variable with many labels costs the others nothing.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mrflearn.inference.solve.factor_graph import FactorGraph
from mrflearn.kernels.elimination import Scratch, Separators, Tables, Trees, eliminate, find_slack
from mrflearn.kernels.jit import kernel
from mrflearn.kernels.simd import FORBIDDEN


class Dual:
    """One slave for each subgraph (its separators and its factors), and one for the variables in none."""

    def __init__(self, graph: FactorGraph, subgraphs: Sequence[tuple[Separators, Sequence[int]]]) -> None:
        if alone := {p: () for p, factors in enumerate(graph.factors_of) if not factors}:
            subgraphs = [*subgraphs, (alone, [])]
        self.graph = graph
        self.trees = Trees.of(
            ((tree, [graph.scopes[f] for f in held]) for tree, held in subgraphs), graph.counts
        )
        factors = [f for _, held in subgraphs for f in held]
        uses = Counter(factors)
        self._factors = Tables.dense([graph.tables[f] / uses[f] for f in factors])

        entries = graph.entries(self.trees.nodes)
        copies = np.bincount(entries)
        self._theta = graph.unary[entries] / copies[entries]
        self._shared = np.bincount(self.trees.nodes)[self.trees.nodes] > 1
        # Each entry of theta transfers to the next copy of the same label, and the last copy to the first.
        order, ends = np.argsort(entries, kind="stable"), np.cumsum(copies)
        self._successor = np.empty_like(order)
        self._successor[order] = np.roll(order, -1)
        self._successor[order[ends - 1]] = order[ends - copies]

    @property
    def work(self) -> int:
        """The table entries that one pass fills."""
        return int(self.trees.table_at[-1])

    def ascend(self, passes: int) -> tuple[float, np.ndarray]:
        """Let the slaves exchange min-marginals. Returns a lower bound, and the last pass's labelling."""
        labels = np.full(len(self.graph.counts), -1, np.int32)
        state = self._factors, self._theta, self._shared, self._successor
        return self.graph.constant + _ascend(self.trees, *state, passes, labels, self.trees.scratch()), labels


@kernel
def _ascend(
    trees: Trees,
    factors: Tables,
    theta: np.ndarray,
    shared: np.ndarray,
    successor: np.ndarray,
    passes: int,
    labels: np.ndarray,
    scratch: Scratch,
) -> float:
    flat, own, bound = np.empty(len(theta)), np.empty(len(shared), np.int32), 0.0
    for turn in range(passes):
        bound = 0.0
        for i in range(len(trees.starts) - 1):
            first, end = trees.starts[i], trees.starts[i + 1]
            lo, hi = trees.unary_at[first], trees.unary_at[end]
            minimum, is_shared, tied = eliminate(trees, i, factors, theta[lo:], own, scratch), False, False
            for s in range(first, end):
                is_shared |= shared[s]
                tied |= 0 <= labels[trees.nodes[s]] != own[s - first]
            bound += minimum
            if is_shared:
                find_slack(trees, i, shared[first:], flat[lo:], scratch)
            if turn == passes - 1:
                # Each slave labels the variables that are still free, as well as it can given the others.
                if tied:
                    unary = theta[lo:hi].copy()
                    for s in range(first, end):
                        for label in range(trees.counts[s]):
                            if 0 <= labels[trees.nodes[s]] != label:
                                unary[trees.unary_at[s] - lo + label] = FORBIDDEN
                    eliminate(trees, i, factors, unary, own, scratch)
                for s in range(first, end):
                    labels[trees.nodes[s]] = own[s - first]
            for entry in range(lo, hi if is_shared else lo):
                theta[entry] -= flat[entry]
                theta[successor[entry]] += flat[entry]
    return bound
