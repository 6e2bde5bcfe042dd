"""What a learning method is."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from mrflearn.training.options import TrainOptions
from mrflearn.training.problem import Problem


class Method(ABC):
    """An update rule for w and the duals. Its constructor refuses a problem that it does not fit.

    Every attribute that is a number or an array goes into checkpoints, and nothing else does.
    """

    # Whether small examples may be joined into one term. Methods that step after each example say no.
    batched: ClassVar[bool] = True

    def __init__(self, problem: Problem, options: TrainOptions, w: np.ndarray) -> None:
        self.problem, self.options, self.w = problem, options, w

    @abstractmethod
    def step(self, epoch: int) -> tuple[np.ndarray, float]:
        """Make one pass over the data. Returns some weights and their objective, evaluated exactly."""

    def settled(self, best: list[float]) -> bool:
        """Whether to stop, given the best objective so far at each epoch: has the last half been in vain?"""
        return len(best) >= 100 and best[len(best) // 2] - best[-1] <= self.options.tolerance * abs(best[-1])
