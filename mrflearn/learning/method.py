"""What a learning method is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem
from mrflearn.slaves.decompose import Decomposition


@dataclass(frozen=True)
class MethodState:
    """All that a method carries from one epoch to the next, besides the duals. `w` is its next weights.

    A checkpoint stores these fields by name, so each must be a number or an array.
    """

    w: np.ndarray


class Optimum(NamedTuple):
    """Weights, their objective, and a lower bound on the optimum, which may be NaN."""

    w: np.ndarray
    objective: float
    bound: float


State = TypeVar("State", bound=MethodState)


@dataclass(frozen=True)
class Proof:
    """The state of a `Finisher`: whether it has done what it can, and its best lower bound."""

    finished: bool = False
    bound: float = np.nan


ProofState = TypeVar("ProofState", bound=Proof)


class Finisher(ABC, Generic[ProofState]):
    """Solves problems of some size and form with a proof, where subgradient steps would take too long."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def start(self) -> ProofState: ...

    @abstractmethod
    def step(self, state: ProofState, epoch: int, best: Optimum) -> tuple[ProofState, Optimum | None]:
        """An epoch's share of the work. Epochs count from the round's start, and `best` is the best yet."""


class Method(ABC, Generic[State]):
    """An update rule for w and the duals. Its constructor refuses a problem that it does not fit."""

    # Whether small examples may be joined into one term. Methods that step after each example say no.
    batched: ClassVar[bool] = True
    # What `decomposition: auto` means for this method.
    decomposition: ClassVar[str | Decomposition] = "auto"
    # Whether the objective is F of eq. 22.
    max_margin: ClassVar[bool] = True
    # A run is not judged to have settled in fewer epochs.
    least_epochs: ClassVar[int] = 40
    # Whether objectives are exact. If they are not, the latest weights are kept and not the best.
    exact = True

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        self.problem, self.options = problem, options

    @abstractmethod
    def start(self, w: np.ndarray) -> State:
        """The state of a run that begins at w."""

    def after_completion(self, state: State) -> State:
        """The state to go on from once the truth's latent nodes have new labels."""
        return state

    def finisher(self) -> Finisher[Any] | None:
        """A second solver that the loop runs beside this one, in the last round."""
        return None

    @abstractmethod
    def step(self, state: State, epoch: int) -> tuple[State, Evaluation]:
        """Make one pass over the data. Returns the next state, and the objective at some weights."""
