"""The incremental and stochastic subgradient methods (section 7 of the paper)."""

import numpy as np

from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem, Term
from mrflearn.learning.subgradient import Subgradient, SubgradientState


class Incremental(Subgradient):
    """Each step looks at one subset of one sample's slaves, in a fixed order. Ranks step together."""

    batched = False

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        super().__init__(problem, options)
        self.parts = [(term, subset) for term in problem.terms for subset in range(self.subsets(term))]
        self.rounds = max(problem.comm.gather(len(self.parts)))

    def step(self, state: SubgradientState, epoch: int) -> tuple[SubgradientState, Evaluation]:
        comm = self.problem.comm
        order = self.order(np.random.default_rng([self.options.seed, epoch, comm.rank]))
        for i in range(self.rounds):
            gradient = np.zeros_like(state.w)
            if i < len(order):
                gradient = self.visit(*self.parts[int(order[i])], state.w, self.dual_step(state, epoch))
            state = self.descend(state, comm.sum(gradient), epoch, self.rounds)
        return state, self.problem.evaluate(state.w, lambda term: term.hinge(state.w))

    def subsets(self, term: Term) -> int:
        return min(self.options.subsets, sum(len(slaves) for slaves in term.relaxation.families))

    def order(self, rng: np.random.Generator) -> np.ndarray:
        return np.arange(len(self.parts))

    def visit(self, term: Term, subset: int, w: np.ndarray, dual_step: float) -> np.ndarray:
        """Move the duals along the subgradient of some slaves' hinge losses, and return its part in w."""
        relaxation, subsets = term.relaxation, self.subsets(term)
        relaxation.set_weights(w)
        # A slave that takes the true labels adds nothing to any subgradient, so all the others are made to.
        relaxation.slots.labels[:] = relaxation.slot_labels(term.truth)
        ends = np.cumsum([0] + [len(slaves) for slaves in relaxation.families])
        first, last = ends[-1] * subset // subsets, ends[-1] * (subset + 1) // subsets
        for f in range(len(relaxation.families)):
            lo, hi = max(first, ends[f]) - ends[f], min(last, ends[f + 1]) - ends[f]
            if lo < hi:
                relaxation.minimize_range(f, lo, hi)
        relaxation.ascend(dual_step)
        return term.truth_features - relaxation.features(relaxation.clique_counts())


class Stochastic(Incremental):
    """The same, in a new random order every epoch."""

    def order(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(self.parts))
