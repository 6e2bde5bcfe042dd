"""A lower bound on the optimum, from the factored dual of max-margin Markov networks.

Any node and edge marginals that agree with each other give a plane that lies below the relaxed hinge loss
for every w. Node marginals come from the slaves' recent votes, and each edge couples those of its two ends.
The regulariser plus any mixture of such cuts has a minimum in closed form, and that is the bound.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.learning.cuts import add_cut
from mrflearn.learning.method import Method
from mrflearn.learning.problem import Evaluation, Term
from mrflearn.potentials.couplings import add_coupled_counts
from mrflearn.runtime import memory, threads
from mrflearn.slaves.base import LoneNodes
from mrflearn.slaves.forest import Forest

_FIRST_EPOCH = 24
_MOST_VOTES = 255


def has_bound(method: Method[Any]) -> bool:
    """The dual is that of l2 and the single-edge relaxation. Loopy slaves have a lower optimum than that.

    Any other convex objective lies above its own tangents, if they are exact.
    """
    problem = method.problem
    trees = problem.everywhere(
        lambda term: all(isinstance(s, Forest | LoneNodes) for s in term.relaxation.families)
    )
    has_cuts = trees if method.max_margin else method.exact
    return has_cuts and problem.regularizer.norm == "l2" and problem.regularizer.mu > 0


@dataclass(frozen=True)
class BoundState:
    votes: np.ndarray  # uint8, each term's [N, L] in turn, updated in place. Terms without duals have none.
    cuts: np.ndarray  # [cuts, weights + 1]
    sums: np.ndarray  # The summed cuts of the terms without duals, over the last `seen` epochs.
    seen: int = 0
    value: float = np.nan  # The best bound so far.


class LowerBound:
    """Watches the slaves' minimisers, whatever method moves them, and now and then makes a cut of them."""

    def __init__(self, method: Method[Any]) -> None:
        self.problem = problem = method.problem
        self.voters = [term for term in problem.terms if method.max_margin and term.relaxation.has_duals]
        ends = np.cumsum([0, *(term.graph.costs.size for term in self.voters)]).tolist()
        self.starts, self.size = dict(zip(self.voters, ends, strict=False)), ends[-1]

    def start(self) -> BoundState:
        width = self.problem.n_weights + 1
        return BoundState(np.zeros(self.size, np.uint8), np.zeros((0, width)), np.zeros(width))

    def update(self, state: BoundState, epoch: int, found: Evaluation, objective: float) -> BoundState:
        """Take in the minimisers of the latest evaluation."""
        if epoch < _FIRST_EPOCH:
            return state
        threads.each(lambda term: self._vote(term, state), self.voters)
        state = replace(state, sums=state.sums + found.exact_cut, seen=state.seen + 1)
        if state.seen < min(max(12, epoch // 8), 100):
            return state
        cut = self.problem.total(lambda term: self._cut(term, state, found.w), len(state.sums))
        state.votes[:] >>= 1  # Older votes fade.
        memory.give_back()  # Or the cuts' scratch space and the mixture's add up to the peak.
        cuts, value = add_cut(state.cuts, cut + state.sums / state.seen, self.problem.regularizer, objective)
        return BoundState(state.votes, cuts, np.zeros_like(cut), 0, np.fmax(state.value, value))

    def _votes(self, term: Term, state: BoundState) -> np.ndarray:
        return state.votes[self.starts[term] :][: term.graph.costs.size].reshape(term.graph.costs.shape)

    def _vote(self, term: Term, state: BoundState) -> None:
        relaxation = term.relaxation
        for slaves, base in zip(relaxation.families, relaxation.bases, strict=False):
            _vote(slaves.nodes, relaxation.slots.labels[base:], self._votes(term, state))

    def _cut(self, term: Term, state: BoundState, w: np.ndarray) -> np.ndarray:
        if term not in self.starts:
            return np.zeros(len(w) + 1)
        graph, votes = term.graph, self._votes(term, state)
        size = np.count_nonzero(votes)
        starts, labels, masses = np.zeros(len(votes) + 1, np.int32), np.empty(size, np.int32), np.empty(size)
        counts = np.zeros(len(w) + 2)
        arrays = (votes, np.ascontiguousarray(graph.costs), term.losses, term.targets, term.node_weights)
        counts[-1] = _node_marginals(*arrays, starts, labels, masses)
        for unary in graph.unaries:
            nodes = np.repeat(np.arange(len(votes), dtype=np.int32), np.diff(starts))
            unary.add_features(nodes, labels, masses, counts)
        for potential in graph.potentials:
            add_coupled_counts(potential, w, graph.n_labels, starts, labels, masses, counts)
        return np.delete(term.truth_counts - counts, -2)


@hot_kernel
def _vote(nodes: np.ndarray, labels: np.ndarray, votes: np.ndarray) -> None:
    for s in range(len(nodes)):
        p, label = np.uintp(nodes[s]), np.uintp(labels[s])
        if votes[p, label] == _MOST_VOTES:
            for other in range(votes.shape[1]):
                votes[p, other] //= 2
        votes[p, label] += 1


@hot_kernel
def _node_marginals(
    votes: np.ndarray,
    costs: np.ndarray,
    losses: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    labels: np.ndarray,
    masses: np.ndarray,
) -> float:
    """Turn votes into sparse marginals. Returns their expected fixed cost less their expected loss."""
    n, expected = 0, 0.0
    for p in range(len(votes)):
        total = 0.0
        for label in range(votes.shape[1]):
            if votes[p, label]:
                labels[n], total, n = label, total + votes[p, label], n + 1
        starts[p + 1] = n
        for i in range(starts[p], n):
            masses[i] = votes[p, labels[i]] / total
            expected += masses[i] * (
                np.float64(costs[p, labels[i]]) - weights[p] * losses[truth[p], labels[i]]
            )
    return expected
