"""Dual decomposition of a factor graph into junction trees.

Unlike a `Relaxation`, it keeps the duals in float64 and without padding. Its bound is therefore good to
many digits beside the penalties of zero entries, and a variable with many labels costs the others nothing.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mrflearn.inference.solve.factor_graph import FactorGraph
from mrflearn.kernels.elimination import Factors, Plan, Scratch, Separators, eliminate, find_slack
from mrflearn.kernels.jit import kernel
from mrflearn.kernels.simd import FORBIDDEN


class Dual:
    """One slave for each region (its separators and its factors), and one for the variables in none."""

    def __init__(self, graph: FactorGraph, regions: Sequence[tuple[Separators, Sequence[int]]]) -> None:
        if alone := {p: () for p, factors in enumerate(graph.factors_of) if not factors}:
            regions = [*regions, (alone, [])]
        self.graph = graph
        self.plan = Plan.of(((tree, [graph.scopes[f] for f in held]) for tree, held in regions), graph.counts)
        factors = [f for _, held in regions for f in held]
        uses = Counter(factors)
        self._factors = Factors.dense([graph.tables[f] / uses[f] for f in factors])

        entries = graph.entries(self.plan.nodes)
        copies = np.bincount(entries)
        self._theta = graph.unary[entries] / copies[entries]
        self._shared = np.bincount(self.plan.nodes)[self.plan.nodes] > 1
        # Each entry of theta transfers to the next copy of the same label, and the last copy to the first.
        order, ends = np.argsort(entries, kind="stable"), np.cumsum(copies)
        self._successor = np.empty_like(order)
        self._successor[order] = np.roll(order, -1)
        self._successor[order[ends - 1]] = order[ends - copies]

    @property
    def work(self) -> int:
        """The table entries that one pass fills."""
        return int(self.plan.table_at[-1])

    def ascend(self, passes: int) -> tuple[float, np.ndarray]:
        """Let the slaves exchange min-marginals. Returns a lower bound, and the last pass's labelling."""
        labels = np.full(len(self.graph.counts), -1, np.int32)
        state = self._factors, self._theta, self._shared, self._successor
        return self.graph.constant + _ascend(self.plan, *state, passes, labels, self.plan.scratch()), labels


@kernel
def _ascend(
    plan: Plan,
    factors: Factors,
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
        for i in range(len(plan.starts) - 1):
            first, end = plan.starts[i], plan.starts[i + 1]
            lo, hi = plan.unary_at[first], plan.unary_at[end]
            minimum, is_shared, tied = eliminate(plan, i, factors, theta[lo:], own, scratch), False, False
            for s in range(first, end):
                is_shared |= shared[s]
                tied |= 0 <= labels[plan.nodes[s]] != own[s - first]
            bound += minimum
            if is_shared:
                find_slack(plan, i, shared[first:], flat[lo:], scratch)
            if turn == passes - 1:
                # Each slave labels the variables that are still free, as well as it can given the others.
                if tied:
                    unary = theta[lo:hi].copy()
                    for s in range(first, end):
                        for label in range(plan.counts[s]):
                            if 0 <= labels[plan.nodes[s]] != label:
                                unary[plan.unary_at[s] - lo + label] = FORBIDDEN
                    eliminate(plan, i, factors, unary, own, scratch)
                for s in range(first, end):
                    labels[plan.nodes[s]] = own[s - first]
            for entry in range(lo, hi if is_shared else lo):
                theta[entry] -= flat[entry]
                theta[successor[entry]] += flat[entry]
    return bound
