"""The learners that the paper compares itself with."""

from dataclasses import dataclass

import numpy as np

from mrflearn.learning.bound import best_mixture
from mrflearn.learning.learner import Learner, LearnerState, Run
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Batch, Evaluation, Hinge, Problem
from mrflearn.learning.regularizers import Regularizer
from mrflearn.learning.subgradient import Stochastic, Subgradient, SubgradientState
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.relaxation import Minima, Relaxation

_SWEEPS = 3  # Of `DualLoss`, for each step.
# A relaxation is solved once a round of passes gains less than this part of its hinge loss.
_ROUND, _MOST_ROUNDS, _TOLERANCE = 8, 12, 0.001
# A cut is dropped after this many epochs without use, as in SVMstruct.
_MOST_IDLE = 50


class DualLoss(Stochastic):
    """Dual loss, primal weights (Meshi, Sontag, Jaakkola and Globerson, 2010).

    For one sample at a time: a few sweeps of message passing between cliques, then a step on w.
    """

    decomposition = "single"

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if not problem.everywhere(lambda batch: batch.relaxation.can_average):
            raise InputError(
                "train.method dlpw passes min-marginals, and some slaves of this decomposition have only "
                "a minimiser; use another decomposition, or the default method"
            )
        super().__init__(problem, options)

    def subsets(self, batch: Batch) -> int:
        return 1

    def visit(self, batch: Batch, subset: int, w: np.ndarray, dual_step: float) -> np.ndarray:
        return batch.hinge(w, _pass_messages).gradient


def _pass_messages(relaxation: Relaxation) -> Minima:
    return [relaxation.average() for _ in range(_SWEEPS)][-1]


class SolvedSubgradient(Subgradient):
    """Subgradient steps on w alone, with the relaxation solved for each (Ratliff et al., 2007)."""

    def step(self, state: SubgradientState, run: Run) -> tuple[SubgradientState, Evaluation]:
        found = solve_relaxations(self.problem, state.w)
        return self.descend(state, found.gradient, run.epoch), found


def solve_relaxations(problem: Problem, w: np.ndarray) -> Evaluation:
    """The objective at w with the best duals for it, warm-started, which only helps the methods that ask."""
    problem.project_duals(w)
    return problem.evaluate(w, lambda batch: _solve(batch, w))


def _solve(batch: Batch, w: np.ndarray) -> Hinge:
    relaxation = batch.relaxation
    solve = Relaxation.average if relaxation.can_average else Relaxation.minimize
    hinge, gradient, offset = batch.hinge(w, solve)
    for turn in range(1, _MOST_ROUNDS + 1):
        if not (length := relaxation.disagreement()):
            break
        # The solution may be fractional. The mean of the slaves' minimisers over a round approaches it.
        before, step, features = hinge, min(0.01 * hinge / length, hinge / batch.graph.n_nodes) / turn, 0.0
        for _ in range(_ROUND):
            relaxation.ascend(step)
            minima = solve(relaxation)
            hinge = min(hinge, batch.truth_energy(w) - minima.bound)
            features += relaxation.features(minima.clique_features) / _ROUND
        gradient = batch.truth_features - features
        if before - hinge <= _TOLERANCE * hinge:
            break
    return Hinge(hinge, gradient, offset)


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
            multipliers = best_mixture(cuts, regularizer, best or 1, regularizer.inequalities().toarray())
            w = regularizer.lowest(multipliers @ cuts).w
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

    n, rows = regularizer.size, regularizer.inequalities()
    slopes = sparse.vstack([sparse.csr_array(cuts[:, :-1]), -rows])
    height = np.append(-np.ones(len(cuts)), np.zeros(rows.shape[0]))[:, None]
    result = optimize.linprog(
        np.append(np.tile(regularizer.strength, 2), 1),
        sparse.hstack([slopes, -slopes, height]),
        np.append(-cuts[:, -1], np.zeros(rows.shape[0])) - slopes @ regularizer.centre,
    )
    w = regularizer.project(regularizer.centre + result.x[:n] - result.x[n:-1])
    return w, -result.ineqlin.marginals[: len(cuts)]
