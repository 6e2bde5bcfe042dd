"""The loop that every method runs in: history, the best weights, stopping, and state for checkpoints."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mrflearn.kernels.jit import running_time
from mrflearn.kernels.simd import padded
from mrflearn.learning import checkpoint, status
from mrflearn.learning.adaptive import Adaptive
from mrflearn.learning.bound import LowerBound, has_bound
from mrflearn.learning.cutting_planes import CuttingPlanes
from mrflearn.learning.dlpw import DualLoss
from mrflearn.learning.incremental import Incremental, Stochastic
from mrflearn.learning.likelihood import Likelihood
from mrflearn.learning.losses import Example
from mrflearn.learning.method import Method, Optimum, Proof
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem
from mrflearn.learning.regularizers import Block
from mrflearn.learning.rounds import Round, complete_again, complete_first
from mrflearn.learning.solved_subgradient import SolvedSubgradient
from mrflearn.learning.status import Record
from mrflearn.learning.subgradient import Subgradient
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.ranks import Communicator
from mrflearn.slaves.decompose import Decomposition, most_slots

METHODS: dict[str, type[Method[Any]]] = {
    "adaptive": Adaptive,
    "subgradient": Subgradient,
    "incremental": Incremental,
    "stochastic": Stochastic,
    "dlpw": DualLoss,
    "solved-subgradient": SolvedSubgradient,
    "cutting-planes": CuttingPlanes,
    "likelihood": Likelihood,
}

# The duals are float32. This often, their sums are cleared of rounding errors.
_EPOCHS_PER_PROJECTION = 32
# Weights are good enough to complete the truth once the objective has settled to this part of itself.
_ROUGH, _ROUGH_EPOCHS = 0.02, 20


class Trainer:
    """Iterating over a trainer runs it, an epoch at a time. It may be left, saved and restored in between.

    w:       the best weights so far.
    history: a record for each epoch.
    stopped: why it has finished (see `status.reason_to_stop`), or "" until then.
    """

    def __init__(
        self,
        examples: Iterable[Example],
        blocks: Sequence[Block],
        options: TrainOptions,
        comm: Communicator | None = None,
        decomposition: Decomposition | None = None,
    ) -> None:
        self.options = options
        method = METHODS[options.method]
        named = method.decomposition if options.decomposition == "auto" else options.decomposition
        self.problem = Problem(
            examples, blocks, options, comm or Communicator(), decomposition or named, method.batched
        )
        self.w = self.problem.regularizer.start()
        self.restart(options.mu)

    def restart(self, mu: float) -> None:
        """Begin a new run with another μ, warm-started from the present weights and duals."""
        self.problem.regularizer = replace(self.problem.regularizer, mu=mu)
        self.method = METHODS[self.options.method](self.problem, self.options)
        self.finisher = self.method.finisher()
        self.bound = LowerBound(self.method) if has_bound(self.method) else None
        self.records: dict[str, Any] = {
            "method": self.method.start(self.w),
            "round": Round(last=not self.problem.latent),
            "proof": self.finisher.start() if self.finisher else Proof(),
        }
        if self.bound:
            self.records["bound"] = self.bound.start()
        if self.options.gap and not self.bound:
            raise InputError(
                "train.gap needs a lower bound, which exists only with l2 and mu > 0, on pairwise models cut "
                "into edges, chains or trees (with likelihood: on forests); use train.tolerance instead"
            )
        self.history: list[Record] = []
        self.stopped = ""

    def __iter__(self) -> Iterator[Record]:
        while not self.stopped:
            last = self.history[-1] if self.history else Record(0, 0.0, np.inf, np.inf, np.nan)
            epoch, best, start = last.epoch + 1, last.best_objective, running_time()
            if self._round_is_over():
                self._begin_round()
            if epoch % _EPOCHS_PER_PROJECTION == 0:
                self.problem.project_duals(self.records["method"].w)
            self.records["method"], found = self.method.step(self.records["method"], epoch)
            if found.objective < best or not self.method.exact:
                self.w, best = found.w, found.objective
            record = Record(epoch, last.seconds, float(found.objective), float(best), np.nan)
            if self.records["round"].last:  # Earlier rounds' optima may lie above the last's.
                record = self._prove(record, found)
            seconds = last.seconds + max(self.problem.comm.gather(running_time() - start))
            self.history.append(record._replace(seconds=seconds))
            self.stopped = self._reason_to_stop()
            yield self.history[-1]

    def _prove(self, record: Record, found: Evaluation) -> Record:
        """The epoch's record with a lower bound, and with the finisher's weights if they are better."""
        records, (epoch, _, objective, best, bound) = self.records, record
        if self.bound:
            records["bound"] = self.bound.update(records["bound"], epoch, found, best)
            bound = records["bound"].value
        proven = record._replace(lower_bound=bound).gap <= (self.options.gap or self.options.tolerance)
        if self.finisher and best and not proven:
            records["proof"], other = self.finisher.step(
                records["proof"], epoch - records["round"].start, Optimum(self.w, best, bound)
            )
            # An earlier objective can lie below the bound only by float32's rounding.
            if other and (other.objective < best or best < other.bound):
                self.w, objective, best = other.w, other.objective, other.objective
        return Record(
            epoch, 0, objective, best, status.informative(np.fmax(bound, records["proof"].bound), best)
        )

    def _round_is_over(self) -> bool:
        """A round that is not the last needs only rough weights, and leaves time for those after it."""
        current, options = self.records["round"], self.options
        if current.last or not current.number:
            return not current.last
        last, share = self.history[-1], current.number / options.rounds
        out_of_time = options.max_seconds and last.seconds >= share * options.max_seconds
        return bool(
            last.epoch >= share * options.epochs or out_of_time or self._settled(_ROUGH, _ROUGH_EPOCHS)
        )

    def _begin_round(self) -> None:
        number = self.records["round"].number + 1
        if number == 1:
            complete_first(self.problem, self._learn_from_known)
        else:
            complete_again(self.problem, self.w)
            self.records["method"] = self.method.after_completion(self.records["method"])
        self.records["round"] = Round(number, len(self.history), number >= self.options.rounds)

    def _learn_from_known(self) -> np.ndarray | None:
        """Rough weights from the known nodes alone, or None if those barely prefer any to zero."""
        problem = self.problem
        keys = {
            name: getattr(self.options, name)
            for name in ("loss", "loss_limit", "class_weights", "regularizer")
        }
        options = TrainOptions(**keys, mu=problem.regularizer.mu, unknown="drop", epochs=2 * _ROUGH_EPOCHS)
        trainer = Trainer(
            [term.example for term in problem.terms], problem.regularizer.blocks, options, problem.comm
        )
        trainer.finisher = None
        history = list(trainer)
        return trainer.w if history[-1].best_objective < (1 - _ROUGH) * history[0].objective else None

    def _reason_to_stop(self) -> str:
        last, options = self.history[-1], self.options
        settled = self.records["round"].last and self._settled(options.tolerance, self.method.least_epochs)
        return status.reason_to_stop(last, settled, last.lower_bound <= self.records["proof"].bound, options)

    def _settled(self, tolerance: float, least_epochs: int) -> bool:
        return status.has_settled(self.history[self.records["round"].start :], tolerance, least_epochs)

    def warn_of_failure(self) -> None:
        """Warn if the finished run is unlikely to be what the user wanted."""
        status.warn_of_failure(self.problem, self.w, self.history, self.stopped)

    def state(self) -> dict[str, np.ndarray]:
        """All that this rank needs to go on exactly as it would have. The duals are not copied."""
        run = {"w": self.w, "history": np.array(self.history), "mu": np.array(self.problem.regularizer.mu)}
        return run | checkpoint.of_problem(self.problem) | checkpoint.of_records(self.records)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from a `state`, which must come from the same examples and options, limits aside."""
        self.w = state["w"]
        checkpoint.restore_problem(self.problem, state)
        self.restart(float(state["mu"]))
        self.records = checkpoint.restored_records(self.records, state)
        self.history = [Record(int(epoch), *rest) for epoch, *rest in state["history"].tolist()]
        self.stopped = self._reason_to_stop() if self.history else ""


def training_bytes(nodes: int, labels: int, places: int, options: TrainOptions, grid_places: int = 0) -> int:
    """The memory that training adds to graphs with this many nodes and places in cliques (2 an edge)."""
    how = METHODS[options.method].decomposition if options.decomposition == "auto" else options.decomposition
    slots, width = most_slots(nodes, places, grid_places, how), padded(labels)
    duals, indices, votes = 4 * slots * width, 48 * slots + 24 * nodes, nodes * labels
    messages = 4 * places * labels + 8 * nodes * labels if options.method == "likelihood" else 0
    return duals + indices + votes + messages
