"""Subgradient steps on w alone, with the relaxation solved for each (Ratliff et al., 2007)."""

import numpy as np

from mrflearn.learning.problem import Evaluation, Hinge, Problem, Term
from mrflearn.learning.subgradient import Subgradient, SubgradientState
from mrflearn.slaves.relaxation import Relaxation

_ROUND = 8
_MOST_ROUNDS = 12
_TOLERANCE = 0.001


class SolvedSubgradient(Subgradient):
    def step(self, state: SubgradientState, epoch: int) -> tuple[SubgradientState, Evaluation]:
        found = solve_relaxations(self.problem, state.w)
        return self.descend(state, found.gradient, epoch), found


def solve_relaxations(problem: Problem, w: np.ndarray) -> Evaluation:
    """The objective at w with the best duals for it, warm-started, which only helps the methods that ask."""
    problem.project_duals(w)
    return problem.evaluate(w, lambda term: _solve(term, w))


def _solve(term: Term, w: np.ndarray) -> Hinge:
    relaxation = term.relaxation
    solve = Relaxation.average if relaxation.can_average else Relaxation.minimize
    hinge, gradient = term.hinge(w, solve)
    for turn in range(1, _MOST_ROUNDS + 1):
        if not (length := relaxation.disagreement()):
            break
        # The solution may be fractional. The mean of the slaves' minimisers over a round approaches it.
        before, step, features = hinge, min(0.01 * hinge / length, hinge / term.graph.n_nodes) / turn, 0.0
        for _ in range(_ROUND):
            relaxation.ascend(step)
            minima = solve(relaxation)
            hinge = min(hinge, term.truth_energy(w) - minima.bound)
            features += relaxation.features(minima.clique_counts) / _ROUND
        gradient = term.truth_features - features
        if before - hinge <= _TOLERANCE * hinge:
            break
    return Hinge(hinge, gradient)
