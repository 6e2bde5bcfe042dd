"""`predict`, and the solvers, each of which yields ever better solutions. See docs/prediction.md."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mrflearn.energy import Energy
from mrflearn.graph import Graph
from mrflearn.inference.expansion import expansion
from mrflearn.inference.local_search import descend, tree_move
from mrflearn.inference.message_passing import Messages
from mrflearn.inference.options import InferOptions
from mrflearn.inference.solution import Best, Solution
from mrflearn.kernels.simd import FORBIDDEN
from mrflearn.potentials import Potential, higher_order
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import within_step

# The passes of TRW-S for beliefs that no solver has found on its way.
BELIEF_PASSES = 30
# Beliefs tie where the relaxation is loose. Passes that grow ever more like belief propagation settle them.
_BLENDS = np.geomspace(0.02, 0.5, 12)
# Belief propagation stops after this many passes with nothing to show for them.
_PATIENCE = 10
# The first reward as a part of the gap for each dispute, its growth in a pass, and the most passes.
_FIRST_REWARD, _GROWTH, _MOST_REWARDS = 0.01, 1.3, 60
# On a dense graph a descent costs several passes, and one reward changes few labels.
_REWARDS_A_DESCENT = 4
# The tries in one round of local search.
_TREE_MOVES, _RESTARTS = 3, 25


def predict(
    graph: Graph,
    w: np.ndarray,
    options: InferOptions | None = None,
    *,
    beliefs: bool = False,
    polish: bool = True,
) -> Solution:
    """Find a labelling of low energy, and its `beliefs` if they are asked for.

    Without `polish`, the passes of TRW-S are all the work: no search for better labels follows them.
    """
    options = InferOptions() if options is None else options
    arguments.instance("graph", graph, Graph)
    arguments.instance("options", options, InferOptions)
    w = graph.checked_weights(w)
    check_cliques(graph, options)
    energy = graph.at(w)
    for step, found in enumerate(solutions(energy, options, beliefs, polish), 1):  # noqa: B007
        within_step(f"improving the labels, step {step}")
    # Solvers work in float32, so their energy is rounded and a tight bound may be a hair above it.
    exact = graph.energy(found.labels, w, check=False)
    bound = None if found.lower_bound is None else min(found.lower_bound, exact)
    if beliefs and found.beliefs is None:
        found.beliefs = beliefs_of(energy, found.labels)
    return Solution(found.labels, exact, bound, found.beliefs)


def solutions(
    energy: Energy, options: InferOptions, beliefs: bool = False, polish: bool = True
) -> Iterator[Solution]:
    """The steps of the solver that suits the options and the energy. There is at least one."""
    if options.method == "expansion":
        return expansion(energy, options)
    if options.method == "belief-propagation":
        return belief_propagation(energy, options)
    if without_messages(energy.potentials):
        return slave_ascent(energy, options)
    return trws(energy, options, beliefs, polish)


def beliefs_of(energy: Energy, labels: np.ndarray | None, passes: int = BELIEF_PASSES) -> np.ndarray:
    """The beliefs of TRW-S. Potentials `without_messages` add what a node pays to leave `labels` alone."""
    if others := without_messages(energy.potentials):
        assert labels is not None
        unary = replace(energy, potentials=others).local_costs(labels)
        energy = replace(energy, unary=unary, potentials=[p for p in energy.potentials if p not in others])
    messages = Messages(energy)
    if not energy.sweep.is_forest:
        messages.ascend(passes)
    return messages.beliefs()


def without_messages(potentials: Sequence[Potential]) -> list[Potential]:
    """Those that are neither edges nor Pⁿ Potts cliques, and so have no quick messages or moves."""
    return [p for p in higher_order(potentials) if not p.by_agreement]


def check_cliques(graph: Graph, options: InferOptions) -> None:
    """Refuse a solver that cannot take the graph's cliques, whatever the weights."""
    unfit = {
        "expansion": without_messages(graph.potentials),
        "belief-propagation": higher_order(graph.potentials),
    }.get(options.method)
    if unfit:
        raise InputError(
            f"infer.method {options.method} does not fit this model: it has {type(unfit[0]).__name__} "
            f"cliques of order {unfit[0].order}; use dual-decomposition"
        )


def trws(
    energy: Energy, options: InferOptions, beliefs: bool = False, polish: bool = True
) -> Iterator[Solution]:
    """TRW-S, for edges and Pⁿ Potts cliques. While a gap is left: blended passes, and then local search."""
    messages = Messages(energy)
    best = Best(energy, options, *messages.ascend(1), exact=energy.sweep.is_forest)
    yield from best.ascend(messages.ascend)
    best.beliefs = messages.beliefs() if beliefs else None
    yield best.solution
    if not polish:
        return
    yield from best.round(map(messages.propagate, _BLENDS))
    del messages  # Local search needs the room.
    if higher_order(energy.potentials):
        yield from best.polish(partial(descend, energy), 1)
    else:
        yield from best.polish(partial(tree_move, energy, rng=np.random.default_rng(0)), _TREE_MOVES)


def belief_propagation(energy: Energy, options: InferOptions) -> Iterator[Solution]:
    """Max-product belief propagation, for edges. It need not converge, so the best labels seen are kept."""
    messages = Messages(energy)
    best = Best(energy, options, -np.inf, messages.propagate())
    yield best.solution
    first, saved = best.energy, [0.0]
    for _ in range(0 if energy.sweep.is_forest else options.iterations - 1):
        yield best.offer(messages.propagate())
        saved.append(first - best.energy)
        if len(saved) > _PATIENCE and saved[-1] - saved[-1 - _PATIENCE] <= options.tolerance * saved[-1]:
            return


def slave_ascent(energy: Energy, options: InferOptions) -> Iterator[Solution]:
    """Dual decomposition with the slaves of training, for any potentials."""
    duals = _Duals(energy)
    relaxation, bound = duals.relaxation, duals.step(gap=0)
    best = Best(energy, options, bound, relaxation.node_labels(), exact=not relaxation.disagreement())
    if not relaxation.disagreement():
        yield best.solution
        return
    yield best.offer(descend(energy, best.labels))
    yield from best.ascend(partial(duals.ascend, best), patience=3 if relaxation.can_average else 25)
    yield from best.round(duals.rewarded(best))
    restart = partial(_restart, energy, np.random.default_rng(0))
    yield from best.polish(restart, min(_RESTARTS, options.iterations))
    yield best.offer(descend(energy, best.labels))


class _Duals:
    """Slaves average their min-marginals if they all can. Otherwise the duals take Polyak's steps."""

    def __init__(self, energy: Energy) -> None:
        # Few predictions need the slaves, and importing them takes time.
        from mrflearn.slaves.decompose import decompose
        from mrflearn.slaves.relaxation import Relaxation

        graph = Graph(energy.unary[:, : energy.n_labels], energy.potentials)
        self.relaxation = Relaxation(graph, decompose(graph))
        self.relaxation.set_weights(energy.w)
        self._energy, self._highest, self._rate, self._failures = energy, -np.inf, 1.0, 0

    def step(self, gap: float) -> float:
        """Make one pass, and return its bound."""
        relaxation = self.relaxation
        if relaxation.can_average:
            return self._energy.constant + relaxation.average().bound
        if length := relaxation.disagreement():
            relaxation.ascend(self._rate * gap / length)
        bound = relaxation.minimize().bound
        self._failures = 0 if bound > self._highest else self._failures + 1
        self._highest = max(self._highest, bound)
        if self._failures == 10:  # Steps that keep failing to raise the bound are too long.
            self._rate, self._failures = self._rate / 2, 0
        return self._energy.constant + bound

    def ascend(self, best: Best, passes: int) -> tuple[float, np.ndarray]:
        bound = best.bound
        for _ in range(passes):
            bound = max(bound, self.step(best.energy - bound))
        return bound, descend(self._energy, self.relaxation.node_labels())

    def rewarded(self, best: Best) -> Iterator[np.ndarray]:
        """Reward each node's label more at every pass, so that ties break before anything is forced."""
        relaxation = self.relaxation
        reward = _FIRST_REWARD * best.gap / max(relaxation.disagreement(), 1)
        for turn in range(_MOST_REWARDS):
            if not relaxation.disagreement():
                return
            relaxation.slots.theta[relaxation.rings.first, relaxation.node_labels()] -= reward
            self.step(best.gap)
            labels = relaxation.node_labels()
            yield labels if turn % _REWARDS_A_DESCENT else descend(self._energy, labels)
            reward *= _GROWTH


def _restart(energy: Energy, rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """Descend after giving some random part of the nodes random labels, of those that they allow."""
    n = energy.n_nodes
    drawn = rng.integers(energy.n_labels, size=n, dtype=np.int32)
    chosen = (energy.unary[np.arange(n), drawn] < FORBIDDEN / 2) & (rng.random(n) < rng.random())
    return descend(energy, np.where(chosen, drawn, labels))
