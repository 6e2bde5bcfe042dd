"""The loop that every method runs in: history, the best weights, stopping, and state for checkpoints."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mrflearn.decompose import Decomposition
from mrflearn.errors import InputError
from mrflearn.kernels.jit import running_time
from mrflearn.losses import Example
from mrflearn.regularizers import Block
from mrflearn.team import Team
from mrflearn.training.adaptive import Adaptive
from mrflearn.training.method import Method
from mrflearn.training.options import TrainOptions
from mrflearn.training.problem import Problem

METHODS: dict[str, type[Method]] = {"adaptive": Adaptive}


class Record(NamedTuple):
    """One line of the history. `lower_bound` is on the optimum, and NaN where there is none."""

    epoch: int
    seconds: float
    objective: float
    best_objective: float
    lower_bound: float


class Trainer:
    """Iterating over a trainer runs it, an epoch at a time. It may be left, saved and restored in between.

    w:       the best weights so far.
    history: a record for each epoch.
    stopped: why it has finished (`converged`, `gap`, `epochs` or `max_seconds`), or "" until then.
    """

    def __init__(
        self,
        examples: Iterable[Example],
        blocks: Sequence[Block],
        options: TrainOptions,
        team: Team | None = None,
        decomposition: Decomposition | None = None,
    ) -> None:
        self.options = options
        batched = METHODS[options.method].batched
        self.problem = Problem(examples, blocks, options, team or Team(), decomposition, batched)
        self.w = np.zeros(self.problem.n_weights)
        self.restart(options.mu)

    def restart(self, mu: float) -> None:
        """Begin a new run with another μ, warm-started from the present weights and duals."""
        self.problem.regularizer = replace(self.problem.regularizer, mu=mu)
        self.method = METHODS[self.options.method](self.problem, self.options, self.w)
        self.history: list[Record] = []
        self.stopped = ""

    def __iter__(self) -> Iterator[Record]:
        while not self.stopped:
            last = self.history[-1] if self.history else Record(0, 0.0, np.inf, np.inf, np.nan)
            start = running_time()
            w, objective = self.method.step(last.epoch + 1)
            if objective < last.best_objective:
                self.w = w
            seconds = last.seconds + max(self.problem.team.gather(running_time() - start))
            best = min(objective, last.best_objective)
            self.history.append(Record(last.epoch + 1, seconds, float(objective), float(best), np.nan))
            self.stopped = self._reason_to_stop()
            yield self.history[-1]

    def _reason_to_stop(self) -> str:
        last, options = self.history[-1], self.options
        if self.method.settled([record.best_objective for record in self.history]):
            return "converged"
        if last.epoch >= options.epochs:
            return "epochs"
        return "max_seconds" if options.max_seconds and last.seconds >= options.max_seconds else ""

    def state(self) -> dict[str, np.ndarray]:
        """All that this rank needs to go on exactly as it would have. The duals are not copied."""
        state = {"w": self.w, "history": np.array(self.history), "mu": np.array(self.problem.regularizer.mu)}
        for name, value in vars(self.method).items():
            if isinstance(value, int | float | np.ndarray | np.generic):
                state[f"method.{name}"] = np.asarray(value)
        for i, term in enumerate(self.problem.terms):
            state[f"theta.{i}"], state[f"labels.{i}"] = (
                term.relaxation.slots.theta,
                term.relaxation.slots.labels,
            )
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from a `state`, which must come from the same examples and options, limits aside."""
        self.restart(float(state["mu"]))
        self.w = state["w"]
        for i, term in enumerate(self.problem.terms):
            relaxation = term.relaxation
            if f"theta.{i}" not in state or state[f"theta.{i}"].shape != relaxation.slots.theta.shape:
                raise InputError("the checkpoint's duals do not fit the training data")
            relaxation.set_weights(self.w)
            relaxation.slots.theta[:], relaxation.slots.labels[:] = state[f"theta.{i}"], state[f"labels.{i}"]
        for name in state:
            if name.startswith("method."):
                value = state[name]
                setattr(
                    self.method, name.removeprefix("method."), value.copy() if value.ndim else value.item()
                )
        self.history = [Record(int(epoch), *rest) for epoch, *rest in state["history"].tolist()]
        self.stopped = self._reason_to_stop() if self.history else ""


def training_bytes(nodes: int, labels: int, places: int, options: TrainOptions) -> int:
    """The memory that training adds to graphs with this many nodes and places in cliques (2 an edge)."""
    slots = places if options.decomposition == "single" else max(nodes, places // 2)
    return slots * (4 * -(-labels // 8) * 8 + 48) + 24 * nodes
