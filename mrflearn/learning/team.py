"""The learners of one run: a leader, those that join it, and the rounds of completing the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from mrflearn.learning import latent
from mrflearn.learning.adaptive import Adaptive
from mrflearn.learning.coordinate_ascent import CoordinateAscent
from mrflearn.learning.cuts import CuttingPlanes, Votes
from mrflearn.learning.learner import Learner, Record, Run
from mrflearn.learning.likelihood import Likelihood
from mrflearn.learning.losses import Example
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem
from mrflearn.learning.qp import QuadraticProgram
from mrflearn.learning.subgradient import DualLoss, Incremental, SolvedSubgradient, Stochastic, Subgradient

METHODS: dict[str, type[Learner[Any]]] = {
    "adaptive": Adaptive,
    "subgradient": Subgradient,
    "incremental": Incremental,
    "stochastic": Stochastic,
    "dlpw": DualLoss,
    "solved-subgradient": SolvedSubgradient,
    "cutting-planes": CuttingPlanes,
    "likelihood": Likelihood,
    "qp": QuadraticProgram,
    "coordinate-ascent": CoordinateAscent,
}

# The duals are float32. This often, their sums are cleared of rounding errors.
_EPOCHS_PER_PROJECTION = 32
# Steps may well be enough, so the quadratic program's turn comes later the more it would cost.
_QP_EPOCH, _QP_SECONDS, _SECONDS_PER_EPOCH = 40, 15, 0.02
# Coordinate ascent joins early if it is to find the optimum, and late if it is to prove it.
_EARLY, _LATE = 12, 80
# Weights are good enough to complete the truth once the objective has settled to this part of itself.
_ROUGH, _ROUGH_EPOCHS = 0.02, 20


@dataclass
class Member:
    """A learner that `joins` at some epoch of the last round, from the best weights. It counts its steps."""

    learner: Learner[Any]
    joins: float = 1
    state: Any = None
    steps: int = 0

    def step(self, run: Run) -> Evaluation:
        state = self.state or self.learner.start(run.best.w)
        self.steps += 1
        self.state, found = self.learner.step(state, run._replace(epoch=self.steps))
        return found


def second_solver(problem: Problem, options: TrainOptions) -> Member | None:
    """A learner that solves a problem of this size and form with a proof, where steps would take too long."""
    if (seconds := QuadraticProgram.seconds(problem, _QP_SECONDS)) < np.inf:
        return Member(QuadraticProgram(problem, options), max(_QP_EPOCH, seconds / _SECONDS_PER_EPOCH))
    has_cycles = not problem.everywhere(lambda batch: not batch.relaxation.has_duals)
    pays, insists = CoordinateAscent.pays(problem), bool(options.gap)
    if (pays or insists) and has_cycles and CoordinateAscent.fits(problem):
        return Member(CoordinateAscent(problem, options, patient=insists), _EARLY if pays else _LATE)
    return None


class Team:
    """The learner that the options name, with those that can bound its objective or finish its work.

    Latent nodes are completed `train.rounds` times, and the leader is alone until the last.

    round: how often the truth has been completed.
    since: how many epochs came before the last time.
    """

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        self.problem, self.options, self.round, self.since = problem, options, 0, 0
        self.leader = Member(METHODS[options.method](problem, options))
        self.members = {"method": self.leader}
        if Votes.can_watch(self.leader.learner):
            self.members["votes"] = Member(Votes(problem, options), Votes.first_epoch)
        if options.method == "adaptive" and (solver := second_solver(problem, options)):
            self.members["solver"] = solver

    @property
    def is_in_last_round(self) -> bool:
        return not self.problem.latent or self.round >= self.options.rounds

    def step(self, run: Run) -> Evaluation:
        """An epoch, in which each member takes a step until the optimum is proven."""
        if not self.is_in_last_round and self._round_is_over(run.history):
            self._complete(run)
        if run.epoch % _EPOCHS_PER_PROJECTION == 0 and self.leader.state:
            self.problem.project_duals(self.leader.state.w)
        found = self.leader.step(run)
        if not self.is_in_last_round:
            return found._replace(lower_bound=np.nan)  # This round's optimum may lie above the last's.
        run = run._replace(best=run.best.improved_by(found), latest=found)
        for member in list(self.members.values())[1:]:
            if run.best.gap <= (self.options.gap or self.options.tolerance):
                break
            if run.epoch - self.since >= member.joins:
                other = member.step(run)
                found = other if other.objective < run.best.objective else found
                run = run._replace(best=run.best.improved_by(other))
        return found._replace(lower_bound=run.best.lower_bound)

    def has_settled(self, history: Sequence[Record]) -> bool:
        """Whether more epochs are not worth their time, as also once a second solver has come close."""
        solver, options = self.members.get("solver"), self.options
        if solver and solver.steps and history[-1].gap <= options.close_gap:
            return True
        least_epochs = self.leader.learner.least_epochs
        return self.is_in_last_round and _has_settled(history[self.since :], options.tolerance, least_epochs)

    def _round_is_over(self, history: Sequence[Record]) -> bool:
        """A round that is not the last needs only rough weights, and leaves time for those after it."""
        if not self.round:
            return True
        options, share = self.options, self.round / self.options.rounds
        out_of_time = options.max_seconds and history[-1].seconds >= share * options.max_seconds
        is_rough = _has_settled(history[self.since :], _ROUGH, _ROUGH_EPOCHS)
        return bool(history[-1].epoch >= share * options.epochs or out_of_time or is_rough)

    def _complete(self, run: Run) -> None:
        if self.round:
            self.problem.complete(lambda example, labels: latent.improved(example, labels, run.best.w))
        else:
            self.problem.complete(_first_completion(self.problem, self.options))
        self.leader.state = self.leader.state and self.leader.learner.after_completion(self.leader.state)
        self.round, self.since = self.round + 1, len(run.history)


def _has_settled(history: Sequence[Record], tolerance: float, least_epochs: int) -> bool:
    """Whether the best objective is barely below the typical one of the last two thirds of the history.

    Comparing with the best of earlier epochs would take a long detour for the end of progress.
    """
    if len(history) < least_epochs:
        return False
    typical = median([record.objective for record in history[len(history) // 3 :]])
    return bool(abs(typical - history[-1].best_objective) <= tolerance * abs(typical))


def _first_completion(problem: Problem, options: TrainOptions) -> latent.Completion:
    """Take each example's own guess. Without one, predict with the blocks' starting weights, or else with
    those that the known nodes alone teach. If they teach nothing, take the nearest known label.
    """
    guessed = problem.everywhere(lambda batch: all(e.guess is not None for _, e in batch.incomplete))
    start = problem.regularizer.start()
    w = start if guessed or start.any() else _learn_from_known(problem, options)

    def first(example: Example, _: np.ndarray) -> np.ndarray:
        if example.guess is not None:
            return latent.from_guess(example, example.guess)
        if w is not None:
            return latent.clamped_prediction(example, w)
        return latent.from_guess(example, latent.nearest_known(example))

    return first


def _learn_from_known(problem: Problem, options: TrainOptions) -> np.ndarray | None:
    """Rough weights from the known nodes alone, or None if those barely prefer any to zero."""
    # The batches' examples have their class weights and the losses of their cliques in them already.
    examples, regularizer = [batch.example for batch in problem.batches], problem.regularizer
    keys = options.model_dump(include={"loss", "loss_limit", "regularizer"})
    options = TrainOptions(**keys, mu=regularizer.mu, unknown="drop")
    alone = Member(Adaptive(Problem(examples, regularizer.blocks, options, problem.comm), options))
    best = first = alone.step(Run(1, Evaluation(regularizer.start())))
    for epoch in range(2, 2 * _ROUGH_EPOCHS + 1):
        best = best.improved_by(alone.step(Run(epoch, best)))
    return best.w if best.objective < (1 - _ROUGH) * first.objective else None
