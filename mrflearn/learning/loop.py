"""The loop that every learner runs in: history, the best weights, stopping, and state for checkpoints."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mrflearn.graph import Graph
from mrflearn.kernels.jit import running_time
from mrflearn.kernels.simd import padded
from mrflearn.learning.learner import Record, Run
from mrflearn.learning.losses import Example
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem
from mrflearn.learning.regularizers import Block
from mrflearn.learning.team import METHODS, Team
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.progress import note
from mrflearn.runtime.ranks import Communicator
from mrflearn.runtime.settings import validate
from mrflearn.slaves.decompose import Decomposition, most_slots

# A run is far from the optimum if its last quarter gained these parts of its best and of its first objective,
# or if it is too short to tell. A proven gap of `_NEAR` overrules both.
_OF_BEST, _OF_FIRST, _TOO_SHORT, _NEAR = 0.03, 0.003, 10, 0.05
_NOTHING = 1e-5  # An energy that stands for zero, where a loss is 1.


class Trainer:
    """Iterating over a trainer runs it, an epoch at a time. It may be left, saved and restored in between.

    best:    the best weights so far, their objective, and the highest lower bound.
    history: a record for each epoch.
    stopped: why it has finished (see `_why_stop`), or "" until then.
    """

    def __init__(
        self,
        examples: Iterable[Example],
        blocks: Sequence[Block],
        options: TrainOptions,
        comm: Communicator | None = None,
        decomposition: Decomposition | None = None,
    ) -> None:
        comm = comm or Communicator()
        if options.method == "auto":
            held = deque(examples)
            has_cliques = any(comm.gather(any(len(p) for e in held for p in e.graph.potentials)))
            options = options.model_copy(update={"method": "adaptive" if has_cliques else "likelihood"})
            examples = (held.popleft() for _ in range(len(held)))  # The problem's copies replace them.
        self.options, method = options, METHODS[options.method]
        how = decomposition or _decomposition(options)
        self.problem = Problem(examples, blocks, options, comm, how, method.batched, method.max_margin)
        self._begin(self.problem.regularizer.start())

    @property
    def w(self) -> np.ndarray:
        return self.best.w

    @property
    def mu(self) -> float:
        return self.problem.regularizer.mu

    def restart(self, mu: float, warm: bool = True) -> None:
        """Begin a new run with another μ: from the present weights and duals, or as a new trainer would."""
        self.problem.regularizer = replace(self.problem.regularizer, mu=mu)
        if not warm:
            self.problem.clear_duals()
        self._begin(self.w if warm else self.problem.regularizer.start())

    def _begin(self, w: np.ndarray) -> None:
        self.team = Team(self.problem, self.options)
        if self.options.gap and not any(member.learner.proves for member in self.team.members.values()):
            raise InputError(
                "train.gap needs a lower bound, which exists only with mu > 0: for problems of up to some "
                "thousands of nodes, and with l2 for pairwise models cut into edges, chains or trees (with "
                "likelihood: on forests); use train.tolerance instead"
            )
        self.best = Evaluation(w)
        self.history: list[Record] = []
        self.stopped = ""

    def __iter__(self) -> Iterator[Record]:
        while not self.stopped:
            epoch, start = len(self.history) + 1, running_time()
            found = self.team.step(Run(epoch, self.best, self.history))
            self.best = best = self.best.improved_by(found) if self.team.leader.learner.exact else found
            seconds = max(self.problem.comm.gather(running_time() - start))
            seconds += self.history[-1].seconds if self.history else 0
            # A bound below half the objective says little more than that F is never negative.
            bound = np.fmin(best.lower_bound, best.objective) if best.gap <= 1 else np.nan
            self.history.append(Record(epoch, seconds, found.objective, best.objective, float(bound)))
            self.stopped = self._why_stop()
            yield self.history[-1]

    def _why_stop(self) -> str:
        """`converged` and `gap` rest on a lower bound. `settled` means only that progress has ended."""
        last, options = self.history[-1], self.options
        if last.gap <= (options.gap or options.tolerance):
            return "gap" if options.gap else "converged"
        if not options.gap and self.team.has_settled(self.history):
            return "converged" if last.gap <= options.close_gap else "settled"
        if last.epoch >= options.epochs:
            return "epochs"
        return "max_seconds" if options.max_seconds and last.seconds >= options.max_seconds else ""

    def finish(self) -> np.ndarray:
        """The weights of a finished run, with a warning if they are unlikely to be what the user wanted.

        Weights that amount to nothing become exact zeros, by which they are known wherever they go.
        """
        _warn_of_failure(self.problem, self.w, self.history, self.stopped)
        return np.zeros_like(self.w) if _are_zero(self.problem, self.w) else self.w

    def state(self) -> dict[str, np.ndarray]:
        """All that this rank needs to go on exactly as it would have. The duals are not copied."""
        joined = {name: member for name, member in self.team.members.items() if member.state}
        values: dict[str, Any] = {
            "w": self.w,
            "objective": self.best.objective,
            "lower_bound": self.best.lower_bound,
            "history": np.reshape(self.history, (-1, len(Record._fields))),
            "mu": self.mu,
            "form": self._form(),
            "round": self.team.round,
            "since": self.team.since,
            "members": np.array(list(joined), str),
            "steps": [member.steps for member in joined.values()],
        }
        for name, member in joined.items():
            values |= {f"{name}.{key}": value for key, value in vars(member.state).items()}
        return {name: np.asarray(value) for name, value in (values | self.problem.arrays()).items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from a `state`, which must come from the same examples and options, limits aside.

        One that is `inexact` may have had its graphs cut otherwise, so its duals serve only where they fit.
        """
        w, names = _stored(state, "w", self.w), _stored(state, "members").tolist()
        self.problem.regularizer = replace(self.problem.regularizer, mu=_stored(state, "mu", 0))
        self._begin(w)
        self.history = [Record(int(epoch), *rest) for epoch, *rest in _stored(state, "history").tolist()]
        if not np.array_equal(_stored(state, "form"), self._form()):
            note("note: the checkpoint had another objective, so only its weights and history carry over")
            self.team.since = len(self.history)
            return
        own, inexact = self.problem.arrays(), "inexact" in state
        for name, fresh in own.items():
            if not inexact or (name in state and state[name].shape == fresh.shape):
                own[name] = _stored(state, name, fresh)
        self.problem.restore(w, own)
        if inexact:
            self.problem.project_duals(w)
        self.best = Evaluation(w, _stored(state, "objective", 0), _stored(state, "lower_bound", 0))
        self.team.round, self.team.since = _stored(state, "round", 0), _stored(state, "since", 0)
        for name, steps in zip(names, _stored(state, "steps", names).tolist(), strict=True):
            if member := self.team.members.get(name):
                first = member.learner.start(w)
                stored = {key: copy(_stored(state, f"{name}.{key}", a)) for key, a in vars(first).items()}
                member.state, member.steps = replace(first, **stored), steps
        self.stopped = self._why_stop() if self.history else ""

    def _form(self) -> list[bool]:
        return [self.problem.latent, self.problem.weighted]


def _are_zero(problem: Problem, w: np.ndarray) -> bool:
    """Whether no weight gives an energy worth the name."""
    return bool(len(w) and np.abs(w * problem.feature_scales).max() < _NOTHING * min(problem.energy_scale, 1))


def _warn_of_failure(problem: Problem, w: np.ndarray, history: Sequence[Record], stopped: str) -> None:
    """Warn of weights that are all zero, and of a run that a limit cut short. Every rank must call this."""
    first, last = history[0], history[-1]
    earlier = history[3 * (len(history) - 1) // 4].best_objective
    gain = earlier - last.best_objective
    falling = gain > max(_OF_BEST * last.best_objective, _OF_FIRST * first.objective)
    cut_short = stopped in ("epochs", "max_seconds") and not last.gap <= _NEAR
    if _are_zero(problem, w):
        warn(f"all weights are zero, so the model has learned nothing. {_why_zero(problem, last, cut_short)}")
    if cut_short and (falling or len(history) < _TOO_SHORT):
        evidence = (
            f"the last quarter of the run still lowered the objective by {gain / earlier:.0%}"
            if falling
            else f"{last.epoch} epoch{'s are' if last.epoch > 1 else ' is'} too few to settle"
        )
        warn(
            f"training reached train.{stopped} while it was probably far from the optimum: {evidence}. "
            f"Raise train.{stopped} (--resume goes on from here), or train.mu, which makes training quicker."
        )


def _why_zero(problem: Problem, last: Record, cut_short: bool) -> str:
    if cut_short:
        return "Training was stopped before it found better ones; let it run for longer."
    if last.best_objective == 0:
        return "The fixed costs already give the truth by the full margin; check that they do not contain it."
    causes = ["the features say nothing about the truth (check that it belongs to these inputs)"]
    if problem.regularizer.mu:
        causes.append(f"train.mu = {problem.regularizer.mu:g} is too large for them (lower it)")
    if problem.dropped:
        causes.insert(0, "too few cliques have known truth throughout (set train.unknown to latent)")
    if any(block.constraint != "none" for block in problem.regularizer.blocks):
        causes.append("a constraint forbids the sign that they need (lift it)")
    return f"Likely causes: {'; '.join(causes)}."


def _stored(state: Mapping[str, np.ndarray], name: str, like: Any = ()) -> Any:
    """A checkpoint's number or array. It has the shape of `like`, unless that is empty."""
    if name not in state:
        raise InputError(f"the checkpoint lacks the array '{name}'")
    array = state[name]
    if np.size(like) and array.shape != np.shape(like):
        raise InputError(f"the checkpoint's '{name}' is {array.shape}, and this run needs {np.shape(like)}")
    return array if array.ndim else array.item()


def _decomposition(options: TrainOptions) -> str | Decomposition:
    method = METHODS["adaptive" if options.method == "auto" else options.method]
    return method.decomposition if options.decomposition == "auto" else options.decomposition


def training_bytes(nodes: int, labels: int, places: int, options: TrainOptions, grid_places: int = 0) -> int:
    """The memory that training adds to graphs with this many nodes and places in cliques (2 an edge)."""
    slots, width = most_slots(nodes, places, grid_places, _decomposition(options)), padded(labels)
    duals, indices, votes = 4 * slots * width, 48 * slots + 24 * nodes, nodes * labels
    messages = 4 * places * labels + 8 * nodes * labels if options.method == "likelihood" else 0
    return duals + indices + votes + messages


class Result(NamedTuple):
    """The best weights, their objective, and one record for each epoch."""

    w: np.ndarray
    objective: float
    history: list[Record]


def train(
    examples: Iterable[Example],
    blocks: Sequence[Block],
    decomposition: str | Decomposition = "auto",
    **options: Any,
) -> Result:
    """Learn the weights laid out by `blocks`. `options` are the keys of a spec's `train` section.

    `decomposition` is a name, or a function that cuts a graph into a list of slaves.
    """
    if not np.iterable(examples) or not np.iterable(blocks):
        raise InputError("train takes a list of Example and a list of Block, even if there is only one")
    blocks = list(blocks)
    for block in blocks:
        arguments.instance("each block", block, Block)
    if len(names := [block.name for block in blocks]) > len(set(names)):
        raise InputError(f"each block needs a name of its own, but they are {names}")
    own, named = (decomposition, "auto") if callable(decomposition) else (None, decomposition)
    settings = validate(TrainOptions, options | {"decomposition": named})
    trainer = Trainer(map(_an_example, examples), blocks, settings, decomposition=own)
    history = list(trainer)
    return Result(trainer.finish(), history[-1].best_objective, history)


def _an_example(example: Example) -> Example:
    arguments.instance("each example", example, Example)
    arguments.instance("an example's graph", example.graph, Graph)
    return example
