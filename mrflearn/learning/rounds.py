"""When and how the truth is completed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mrflearn.learning import latent
from mrflearn.learning.losses import Example
from mrflearn.learning.problem import Problem


@dataclass(frozen=True)
class Round:
    """A run of epochs on one completion of the truth."""

    number: int = 0  # From 1. It is 0 before the first completion.
    start: int = 0  # How many epochs came before it.
    last: bool = False


def complete_first(problem: Problem, learn_from_known: Callable[[], np.ndarray | None]) -> None:
    """Take each example's own guess. Without one, predict with the blocks' starting weights, or else with
    those that the known nodes alone teach. If they teach nothing, take the nearest known label.
    """
    guessed = problem.everywhere(lambda term: all(e.guess is not None for _, e in term.incomplete))
    w: np.ndarray | None = problem.regularizer.start()
    if not (guessed or np.any(w)):
        w = learn_from_known()

    def first(example: Example, _: np.ndarray) -> np.ndarray:
        if example.guess is not None:
            return latent.from_guess(example, example.guess)
        if w is not None:
            return latent.clamped_prediction(example, w)
        return latent.from_guess(example, latent.nearest_known(example))

    problem.complete(first)


def complete_again(problem: Problem, w: np.ndarray) -> None:
    problem.complete(lambda example, labels: latent.improved(example, labels, w))
