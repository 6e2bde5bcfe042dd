"""Cuts, and the two learners that live on them: one for lower bounds, and the cutting-plane method.

Any marginals of nodes and cliques that agree with each other give a cut: a plane that lies below the relaxed
hinge loss for every w. It is a slope in w followed by an offset. So is any mixture of cuts, and the
regulariser plus a cut has a minimum in closed form, `Regularizer.lowest`, which bounds the optimum.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mrflearn.kernels.jit import Arrays, hot_kernel
from mrflearn.learning.learner import Learner, LearnerState, Run
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Batch, Evaluation, Problem
from mrflearn.learning.regularizers import Regularizer
from mrflearn.learning.subgradient import solve_relaxations
from mrflearn.potentials.base import Potential, add_state
from mrflearn.potentials.messages import EdgeCosts, edge_cost
from mrflearn.runtime import memory, threads
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.base import LoneNodes
from mrflearn.slaves.forest import Forest

_MOST_VOTES = 255
# Trading is quadratic in the pairs of labels, and marginals spread this widely give a poor bound anyway.
_MOST_TRADERS = 20
_MOST_CUTS = 40
_MOST_IDLE = 50  # A cutting plane is dropped after this many epochs without use, as in SVMstruct.
# Cuts are mixed with regard to the constraints only up to this many entries. Any mixture is valid.
_LARGEST_CONSTRAINTS = 300_000


def add_cut(
    cuts: np.ndarray, cut: np.ndarray, regularizer: Regularizer, objective: float
) -> tuple[np.ndarray, float]:
    """The cuts to keep, and the lower bound that their best mixture gives on an l2 `objective`."""
    cuts = np.vstack([np.zeros_like(cut), cuts, cut])  # The first is the truth's own.
    n = len(regularizer.centre)
    is_constrained = 0 < n * np.count_nonzero(regularizer.constraints != "none") <= _LARGEST_CONSTRAINTS
    rows = regularizer.inequalities.toarray() if is_constrained else np.zeros((0, n))
    multipliers = best_mixture(cuts, regularizer, objective or 1, rows)
    mixture = multipliers @ cuts / multipliers.sum()
    # Losses and messages are rounded to float32, which must not lift the bound past the optimum.
    value = regularizer.lowest(mixture)[1] * (1 - 1e-6)
    return cuts[1:] if len(cuts) <= _MOST_CUTS else np.vstack([mixture, cuts[3:]]), max(value, 0)


def best_mixture(cuts: np.ndarray, regularizer: Regularizer, scale: float, rows: np.ndarray) -> np.ndarray:
    """With l2, each cut's multiplier, under the constraints `rows @ w ≥ 0`. `scale` is about the minimum.

    With a slight square added to the height of the highest cut this is a least-distance problem, which
    non-negative least squares solves exactly (Lawson and Hanson, chapter 23).
    """
    from scipy.optimize import nnls

    epsilon, stiffness = 1e-3, np.sqrt(regularizer.mu * scale)
    ones, centre, slopes = np.ones(len(cuts)), regularizer.centre, cuts[:, :-1]
    columns = np.block(
        [
            [-(slopes * regularizer.scale).T / stiffness, (rows * regularizer.scale).T],
            [ones / np.sqrt(epsilon), np.zeros(len(rows))],
            [(cuts[:, -1] + slopes @ centre) / scale - 1 + 1 / epsilon, -rows @ centre * stiffness / scale],
        ]
    )
    columns[-1] *= np.sqrt(epsilon)  # So that the nearest point has a length of about 1.
    norms, target = np.linalg.norm(columns, axis=0), np.eye(1, len(columns), len(columns) - 1)[0]
    columns /= norms
    solution, residual = nnls(columns, target, maxiter=50 * len(norms))
    return (solution / norms)[: len(cuts)] / residual**2 / np.sqrt(epsilon)


@dataclass(frozen=True)
class VotesState(LearnerState):
    votes: np.ndarray  # uint8, the [N, L] of each batch that has duals in turn. Updated in place.
    cuts: np.ndarray  # [cuts, weights + 1]
    sums: np.ndarray  # The summed cuts of the batches without duals, over the last `seen` epochs.
    seen: int = 0


class Votes(Learner[VotesState]):
    """Watches the slaves' minimisers as its team's leader moves them, and now and then makes a cut of them.

    Their recent votes are the nodes' marginals, and each edge couples those of its two ends.
    """

    proves = True
    first_epoch = 24

    @staticmethod
    def can_watch(leader: Learner[Any]) -> bool:
        """The dual is that of l2 and the single-edge relaxation. Loopy slaves have a lower optimum than that.

        An objective without duals, if it is convex and exact, lies above its own tangents.
        """
        problem = leader.problem
        trees = problem.everywhere(
            lambda batch: all(isinstance(s, Forest | LoneNodes) for s in batch.relaxation.families)
        )
        return trees and leader.exact and not leader.proves and problem.regularizer.is_strongly_convex

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        super().__init__(problem, options)
        self.voters = [b for b in problem.batches if b.relaxation.has_duals]
        ends = np.cumsum([0, *(batch.graph.costs.size for batch in self.voters)]).tolist()
        self.starts, self.size = dict(zip(self.voters, ends, strict=False)), ends[-1]

    def start(self, w: np.ndarray) -> VotesState:
        return VotesState(w, np.zeros(self.size, np.uint8), np.zeros((0, len(w) + 1)), np.zeros(len(w) + 1))

    def step(self, state: VotesState, run: Run) -> tuple[VotesState, Evaluation]:
        assert run.latest
        w, regularizer = run.latest.w, self.problem.regularizer
        threads.each(lambda batch: self._vote(batch, state), self.voters)
        state = replace(state, sums=state.sums + run.latest.exact_cut, seen=state.seen + 1)
        if state.seen < min(max(12, (len(run.history) + 1) // 8), 100):
            return state, Evaluation(w)
        cut = self.problem.total(lambda batch: self._cut(batch, state, w), len(state.sums))
        state.votes[:] >>= 1  # Older votes fade.
        memory.give_back()  # Or the cuts' scratch space and the mixture's add up to the peak.
        cuts, bound = add_cut(state.cuts, cut + state.sums / state.seen, regularizer, run.best.objective)
        return VotesState(w, state.votes, cuts, np.zeros_like(cut)), Evaluation(w, lower_bound=bound)

    def _votes(self, batch: Batch, state: VotesState) -> np.ndarray:
        return state.votes[self.starts[batch] :][: batch.graph.costs.size].reshape(batch.graph.costs.shape)

    def _vote(self, batch: Batch, state: VotesState) -> None:
        relaxation = batch.relaxation
        for slaves, base in zip(relaxation.families, relaxation.bases, strict=False):
            _vote(slaves.nodes, relaxation.slots.labels[base:], self._votes(batch, state))

    def _cut(self, batch: Batch, state: VotesState, w: np.ndarray) -> np.ndarray:
        if batch not in self.starts:
            return np.zeros(len(w) + 1)
        graph, votes = batch.graph, self._votes(batch, state)
        size = np.count_nonzero(votes)
        starts, labels, masses = np.zeros(len(votes) + 1, np.int32), np.empty(size, np.int32), np.empty(size)
        joint = np.zeros(len(w) + 2)
        arrays = (votes, np.ascontiguousarray(graph.costs), batch.losses, batch.targets, batch.node_weights)
        joint[-1] = _node_marginals(*arrays, starts, labels, masses)
        for unary in graph.unaries:
            nodes = np.repeat(np.arange(len(votes), dtype=np.int32), np.diff(starts))
            unary.add_features(nodes, labels, masses, joint)
        for potential in graph.potentials:
            _add_coupled_features(potential, w, graph.n_labels, (starts, labels, masses), joint)
        return np.delete(batch.truth_joint - joint, -2)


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
            loss = weights[p] * losses[truth[p], labels[i]]
            expected += masses[i] * (np.float64(costs[p, labels[i]]) - loss)
    return expected


def _add_coupled_features(
    potential: Potential, w: np.ndarray, n_labels: int, marginals: Arrays, joint: np.ndarray
) -> None:
    """Add the expected features of a pairwise potential to `joint`.

    `marginals` are (starts, labels, masses): node p takes `labels[i]` with probability `masses[i]`, for i in
    `starts[p]:starts[p + 1]`. Each edge gets a joint distribution with just those, and a low energy at w.
    """
    if len(potential):
        edges, states = potential.edge_costs(w, n_labels), potential.pair_states(n_labels)
        size = max(2 * n_labels, _MOST_TRADERS + 2)
        arrays = potential.cliques, potential.features, potential.index, potential.bins, states
        _couple(edges, arrays, marginals, (np.empty((size, 2), np.int32), np.empty(size)), joint)


@hot_kernel
def _couple(edges: EdgeCosts, arrays: Arrays, marginals: Arrays, scratch: Arrays, joint: np.ndarray) -> None:
    cliques, features, index, bins, states = arrays
    (starts, labels, masses), (pairs, plan) = marginals, scratch
    for e in range(len(cliques)):
        # Start with both ends' labels in order, which is optimal for convex costs.
        i, j, n = starts[cliques[e, 0]], starts[cliques[e, 1]], 0
        i_end, j_end = starts[cliques[e, 0] + 1], starts[cliques[e, 1] + 1]
        reached, i_mass, j_mass = 0.0, masses[i], masses[j]
        while i < i_end and j < j_end:
            if min(i_mass, j_mass) > reached:
                pairs[n, 0], pairs[n, 1], plan[n] = labels[i], labels[j], min(i_mass, j_mass) - reached
                reached, n = min(i_mass, j_mass), n + 1
            if i_mass <= j_mass:
                i, i_mass = i + 1, i_mass + masses[min(i + 1, i_end - 1)]
            else:
                j, j_mass = j + 1, j_mass + masses[min(j + 1, j_end - 1)]

        # Then let two pairs trade partners whenever that is cheaper.
        x = 1
        while x < n <= _MOST_TRADERS:
            for y in range(x):
                mass = min(plan[x], plan[y])
                a, b, c, d = pairs[x, 0], pairs[x, 1], pairs[y, 0], pairs[y, 1]
                if mass <= 0 or a == c or b == d or n + 2 > len(plan):
                    continue
                kept = edge_cost(edges, e, a, b) + edge_cost(edges, e, c, d)
                if edge_cost(edges, e, a, d) + edge_cost(edges, e, c, b) < kept - 1e-5 * abs(kept):
                    plan[x], plan[y], plan[n], plan[n + 1] = plan[x] - mass, plan[y] - mass, mass, mass
                    pairs[n, 0], pairs[n, 1], pairs[n + 1, 0], pairs[n + 1, 1] = a, d, c, b
                    n += 2
            x += 1
        for x in range(n):
            add_state(features, index, bins, e, states[pairs[x, 0], pairs[x, 1]], plan[x], joint)


@dataclass(frozen=True)
class CuttingPlanesState(LearnerState):
    cuts: np.ndarray  # [cuts, weights + 1]
    idle: np.ndarray  # For how many epochs each has had no part in the minimum.
    best: float = np.inf


class CuttingPlanes(Learner[CuttingPlanesState]):
    """One-slack cutting planes over the relaxation (Finley and Joachims, 2008).

    Each epoch solves the relaxation, adds its tangent to the cuts, and moves to their minimum.
    """

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if not problem.regularizer.mu:
            raise InputError("train.method cutting-planes needs mu > 0, or its first steps have no bound")
        super().__init__(problem, options)

    def start(self, w: np.ndarray) -> CuttingPlanesState:
        return CuttingPlanesState(w, np.zeros((0, len(w) + 1)), np.zeros(0, int))

    def after_completion(self, state: CuttingPlanesState) -> CuttingPlanesState:
        return self.start(state.w)  # The cuts lay below the old truth's loss.

    def step(self, state: CuttingPlanesState, run: Run) -> tuple[CuttingPlanesState, Evaluation]:
        regularizer, found = self.problem.regularizer, solve_relaxations(self.problem, state.w)
        best = min(state.best, found.objective)
        offset = found.objective - regularizer.value(state.w) - found.gradient @ state.w
        # The first cut says that a hinge loss is never negative.
        cuts = np.vstack([np.zeros(len(state.w) + 1), state.cuts, np.append(found.gradient, offset)])
        if regularizer.norm == "l2":
            multipliers = best_mixture(cuts, regularizer, best or 1, regularizer.inequalities.toarray())
            w, _ = regularizer.lowest(multipliers @ cuts)
        else:
            w, multipliers = _minimize_l1(cuts, regularizer)
        idle = np.where(multipliers[1:] > 0, 0, np.append(state.idle, 0) + 1)

        # Early steps are wild, and the duals of much larger weights would be a poor start.
        if np.linalg.norm(w) < np.linalg.norm(state.w) / 2:
            for batch in self.problem.batches:
                batch.relaxation.scale_duals(float(np.linalg.norm(w) / np.linalg.norm(state.w)))
        return CuttingPlanesState(w, cuts[1:][idle < _MOST_IDLE], idle[idle < _MOST_IDLE], best), found


def _minimize_l1(cuts: np.ndarray, regularizer: Regularizer) -> tuple[np.ndarray, np.ndarray]:
    """The best weights and the multiplier of each cut, from a linear program in (w⁺, w⁻, height)."""
    from scipy import optimize, sparse

    n, rows = len(regularizer.centre), regularizer.inequalities
    slopes = sparse.vstack([sparse.csr_array(cuts[:, :-1]), -rows])
    height = np.append(-np.ones(len(cuts)), np.zeros(rows.shape[0]))[:, None]
    result = optimize.linprog(
        np.append(np.tile(regularizer.strength, 2), 1),
        sparse.hstack([slopes, -slopes, height]),
        np.append(-cuts[:, -1], np.zeros(rows.shape[0])) - slopes @ regularizer.centre,
    )
    w = regularizer.project(regularizer.centre + result.x[:n] - result.x[n:-1])
    return w, -result.ineqlin.marginals[: len(cuts)]
