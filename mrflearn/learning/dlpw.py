"""Dual loss, primal weights (Meshi, Sontag, Jaakkola and Globerson, 2010)."""

import numpy as np

from mrflearn.learning.incremental import Stochastic
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Problem, Term
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.relaxation import Minima, Relaxation

_SWEEPS = 3


class DualLoss(Stochastic):
    """For one sample at a time: a few sweeps of message passing between cliques, then a step on w."""

    decomposition = "single"

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if not problem.everywhere(lambda term: term.relaxation.can_average):
            raise InputError(
                "train.method dlpw passes min-marginals, and some slaves of this decomposition have only "
                "a minimiser; use another decomposition, or the default method"
            )
        super().__init__(problem, options)

    def subsets(self, term: Term) -> int:
        return 1

    def visit(self, term: Term, subset: int, w: np.ndarray, dual_step: float) -> np.ndarray:
        return term.hinge(w, _pass_messages).gradient


def _pass_messages(relaxation: Relaxation) -> Minima:
    return [relaxation.average() for _ in range(_SWEEPS)][-1]
