"""Dual decomposition with the slaves of training, for graphs with any potentials."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.driver import Progress, Schedule
from mrflearn.inference.frozen import centred_unary
from mrflearn.inference.incumbent import Fusion
from mrflearn.inference.local_costs import LocalCosts
from mrflearn.inference.options import InferOptions
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.relaxation import Relaxation

# The first reward as a part of the gap for each dispute, its growth in a pass, and the most passes.
_FIRST_REWARD, _GROWTH, _MOST_REWARDS = 0.01, 1.3, 60
# On a dense graph a descent costs several passes, and one reward changes few labels.
_REWARDS_A_DESCENT = 4
# The random restarts in one round of local search.
_RESTARTS = 25


class SlaveAscent(Schedule):
    """Slaves exchange min-marginals if they all can. Otherwise the duals take Polyak's steps."""

    def __init__(self, graph: Graph, w: np.ndarray) -> None:
        self._graph, self._w = graph, w
        unary, self._constant = centred_unary(graph, w)
        self._unary = unary
        self._descend = partial(LocalCosts(graph.potentials, w, graph.n_labels).descend, unary)
        self._relaxation = Relaxation(graph, decompose(graph), lambda w, lo, hi: unary[lo:hi].copy())
        self._relaxation.set_weights(w)
        self._highest, self._rate, self._failures = -np.inf, 1.0, 0

    def start(self, options: InferOptions) -> Progress:
        relaxation = self._relaxation
        bound = (
            self._constant + (relaxation.average() if relaxation.can_average else relaxation.minimize()).bound
        )
        best = Fusion(self._graph, self._w, self._unary, relaxation.node_labels())
        exact = not relaxation.disagreement()
        if not exact:
            best.offer(self._descend(best.labels))
        return Progress(best, bound, options, exact, patience=3 if relaxation.can_average else 25)

    def ascend(self, passes: int, progress: Progress) -> tuple[float, np.ndarray]:
        bound = progress.bound
        for _ in range(passes):
            bound = max(bound, self._pass(progress.best.energy - bound))
        return bound, self._descend(self._relaxation.node_labels())

    def _pass(self, gap: float) -> float:
        relaxation = self._relaxation
        if relaxation.can_average:
            return self._constant + relaxation.average().bound
        if length := relaxation.disagreement():
            relaxation.ascend(self._rate * gap / length)
        bound = relaxation.minimize().bound
        self._failures = 0 if bound > self._highest else self._failures + 1
        self._highest = max(self._highest, bound)
        if self._failures == 10:  # Steps that keep failing to raise the bound are too long.
            self._rate, self._failures = self._rate / 2, 0
        return self._constant + bound

    def round(self, progress: Progress) -> Iterator[np.ndarray]:
        """Reward each node's label more at every pass, so that ties break before anything is forced."""
        relaxation = self._relaxation
        reward = _FIRST_REWARD * progress.gap / max(relaxation.disagreement(), 1)
        for turn in range(_MOST_REWARDS):
            if not relaxation.disagreement():
                return
            relaxation.slots.theta[relaxation.first_slot, relaxation.node_labels()] -= reward
            self._pass(progress.gap)
            labels = relaxation.node_labels()
            yield labels if turn % _REWARDS_A_DESCENT else self._descend(labels)
            reward *= _GROWTH

    def polish(self, progress: Progress) -> Iterator[np.ndarray]:
        """Descend after giving some random part of the nodes random labels, of those that they allow."""
        graph, rng, n = self._graph, progress.rng, self._graph.n_nodes
        for _ in range(min(_RESTARTS, progress.options.iterations)):
            drawn = rng.integers(graph.n_labels, size=n, dtype=np.int32)
            chosen = np.isfinite(graph.costs[np.arange(n), drawn]) & (rng.random(n) < rng.random())
            yield self._descend(np.where(chosen, drawn, progress.best.labels))

    def finish(self, progress: Progress) -> None:
        if not progress.exact:
            progress.best.offer(self._descend(progress.best.labels))
