"""The default method: slaves exchange min-marginals, and each weight finds its own step."""

import numpy as np

from mrflearn.relaxation import Relaxation
from mrflearn.training.method import Method
from mrflearn.training.options import TrainOptions
from mrflearn.training.problem import Problem


class Adaptive(Method):
    def __init__(self, problem: Problem, options: TrainOptions, w: np.ndarray) -> None:
        super().__init__(problem, options, w)
        self.mean, self.square = np.zeros_like(w), np.zeros_like(w)
        self.exchanging = problem.everywhere(lambda term: term.relaxation.can_exchange)

    def step(self, epoch: int) -> tuple[np.ndarray, float]:
        w, problem = self.w, self.problem
        scales = problem.feature_scales
        rate = max(0.1, 0.1 * np.abs(w * scales).max()) / (1 + epoch / 20)

        def solve(relaxation: Relaxation) -> float:
            if self.exchanging:
                return relaxation.exchange()
            relaxation.ascend(rate)
            return relaxation.minimize()

        objective, gradient = problem.evaluate(w, solve)
        self.mean += (gradient - self.mean) * max(0.3, 1 / epoch)
        self.square += ((gradient + problem.regularizer.gradient(w)) ** 2 - self.square) * max(0.1, 1 / epoch)
        steps = rate / scales / np.maximum(np.sqrt(self.square), scales)
        self.w = problem.regularizer.prox(w - steps * self.mean, steps)
        return w, objective
