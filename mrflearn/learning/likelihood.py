"""Conditional likelihood for pairwise models: exact on forests, by loopy belief propagation elsewhere."""

from dataclasses import dataclass, field

import numpy as np

from mrflearn.learning.adaptive import Adaptive, AdaptiveState
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Hinge, Problem, Term
from mrflearn.learning.sum_product import SumProduct
from mrflearn.potentials import extended, higher_order
from mrflearn.runtime.errors import InputError


@dataclass(frozen=True)
class LikelihoodState(AdaptiveState):
    messages: np.ndarray = field(kw_only=True)  # Each term's in turn. They are updated in place.


class Likelihood(Adaptive):
    """Minimises μ·R(w) − Σ log p(truth; w), for p ∝ exp(−energy), with the default method's steps on w.

    There is no loss and there are no duals. On graphs with cycles, log Z is the Bethe approximation.
    """

    max_margin = False

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if not problem.everywhere(lambda term: not higher_order(term.graph.potentials)):
            raise InputError(
                "train.method likelihood is for pairwise models, and this one has larger cliques"
            )
        if options.clique_loss:
            raise InputError("train.method likelihood has no loss, so train.clique_loss must be 0")
        super().__init__(problem, options)
        self.passers = {term: SumProduct(term.graph) for term in problem.terms}
        ends = np.cumsum([0, *(passer.size for passer in self.passers.values())]).tolist()
        self.starts, self.size = dict(zip(problem.terms, ends, strict=False)), ends[-1]
        self.exact = problem.everywhere(lambda term: self.passers[term].exact)

    def start(self, w: np.ndarray) -> LikelihoodState:
        return LikelihoodState(**vars(super().start(w)), messages=np.zeros(self.size, np.float32))

    def finisher(self) -> None:
        return None

    def evaluate(self, state: AdaptiveState, epoch: int, rescaling: float) -> Evaluation:
        assert isinstance(state, LikelihoodState)

        def surprise(term: Term) -> Hinge:
            counts, entropy = self.passers[term].expectations(state.w, state.messages[self.starts[term] :])
            excess = term.truth_counts - counts
            return Hinge(extended(state.w) @ excess + entropy, excess[:-2])

        found = self.problem.evaluate(state.w, surprise)
        offset = found.objective - self.problem.regularizer.value(found.w) - found.gradient @ found.w
        return found._replace(exact_cut=np.append(found.gradient, offset))
