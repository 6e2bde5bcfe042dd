"""One-slack cutting planes over the relaxation (Finley and Joachims, 2008)."""

from dataclasses import dataclass

import numpy as np

from mrflearn.learning.cuts import l2_weights, minimize_l1, minimize_l2
from mrflearn.learning.method import Method, MethodState
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem
from mrflearn.learning.solved_subgradient import solve_relaxations
from mrflearn.runtime.errors import InputError

# A cut is dropped after this many epochs without use, as in SVMstruct.
_MOST_IDLE = 50


@dataclass(frozen=True)
class CuttingPlanesState(MethodState):
    cuts: np.ndarray  # [cuts, weights + 1]
    idle: np.ndarray  # For how many epochs each has had no part in the minimum.
    best: float = np.inf


class CuttingPlanes(Method[CuttingPlanesState]):
    """Each epoch solves the relaxation, adds its tangent to the cuts, and moves to their minimum."""

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if not problem.regularizer.mu:
            raise InputError("train.method cutting-planes needs mu > 0, or its first steps have no bound")
        super().__init__(problem, options)

    def start(self, w: np.ndarray) -> CuttingPlanesState:
        return CuttingPlanesState(w, np.zeros((0, len(w) + 1)), np.zeros(0, int))

    def after_completion(self, state: CuttingPlanesState) -> CuttingPlanesState:
        return self.start(state.w)  # The cuts lay below the old truth's loss.

    def step(self, state: CuttingPlanesState, epoch: int) -> tuple[CuttingPlanesState, Evaluation]:
        regularizer, found = self.problem.regularizer, solve_relaxations(self.problem, state.w)
        best = min(state.best, found.objective)
        offset = found.objective - regularizer.value(state.w) - found.gradient @ state.w
        # The first cut says that a hinge loss is never negative.
        cuts = np.vstack([np.zeros(len(state.w) + 1), state.cuts, np.append(found.gradient, offset)])
        if regularizer.norm == "l2":
            multipliers = minimize_l2(cuts, regularizer, best or 1, regularizer.inequalities().toarray())
            w = l2_weights(multipliers @ cuts[:, :-1], regularizer)
        else:
            w, multipliers = minimize_l1(cuts, regularizer)
        idle = np.where(multipliers[1:] > 0, 0, np.append(state.idle, 0) + 1)

        # Early steps are wild, and the duals of much larger weights would be a poor start.
        if np.linalg.norm(w) < np.linalg.norm(state.w) / 2:
            for term in self.problem.terms:
                term.relaxation.scale_duals(float(np.linalg.norm(w) / np.linalg.norm(state.w)))
        return CuttingPlanesState(w, cuts[1:][idle < _MOST_IDLE], idle[idle < _MOST_IDLE], best), found
