"""What a learner is: a rule that moves the weights, and says what it found out about the objective."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem, relative_gap
from mrflearn.slaves.decompose import Decomposition


class Record(NamedTuple):
    """One line of the history. `lower_bound` is on the optimum, and NaN where there is none worth giving."""

    epoch: int
    seconds: float
    objective: float
    best_objective: float
    lower_bound: float

    @property
    def gap(self) -> float:
        return relative_gap(self.best_objective, self.lower_bound)


class Run(NamedTuple):
    """What a learner may know of the run that it is in.

    epoch:   counts the learner's own steps, from 1.
    best:    the best weights so far, with the highest lower bound.
    history: the epochs before this one.
    latest:  what the leader of its team has found in this epoch.
    """

    epoch: int
    best: Evaluation
    history: Sequence[Record] = ()
    latest: Evaluation | None = None


@dataclass(frozen=True)
class LearnerState:
    """All that a learner carries from one epoch to the next, besides the slaves' duals.

    `w` is the weights that it goes on from. A checkpoint stores the fields by name, so each is a number or
    an array, whose shape stays as `start` made it unless it starts empty.
    """

    w: np.ndarray


State = TypeVar("State")


class Learner(ABC, Generic[State]):
    """Its constructor refuses a problem that it does not fit."""

    # Whether small examples may be joined into one batch. Learners that step after each example say no.
    batched: ClassVar[bool] = True
    # What `decomposition: auto` means for this learner.
    decomposition: ClassVar[str | Decomposition] = "auto"
    # Whether the objective is F of eq. 22. For any other, graphs are not cut, and keep their `importance`.
    max_margin: ClassVar[bool] = True
    # Whether it gives lower bounds on the optimum.
    proves = False
    # A run is not judged to have settled in fewer epochs.
    least_epochs = 40
    # Whether objectives are exact. If they are not, the latest weights are kept and not the best.
    exact = True

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        self.problem, self.options = problem, options

    @abstractmethod
    def start(self, w: np.ndarray) -> State:
        """The state of a run that begins at w."""

    @abstractmethod
    def step(self, state: State, run: Run) -> tuple[State, Evaluation]:
        """Work for one epoch. Returns the next state, and the objective at some weights."""

    def after_completion(self, state: State) -> State:
        """The state to go on from once the truth's latent nodes have new labels."""
        return state
