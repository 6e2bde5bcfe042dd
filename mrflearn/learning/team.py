"""Learners made of learners: several side by side, and rounds of completing the truth around them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mrflearn.learning import latent
from mrflearn.learning.adaptive import Adaptive
from mrflearn.learning.baselines import CuttingPlanes, DualLoss, SolvedSubgradient
from mrflearn.learning.bound import Votes
from mrflearn.learning.coordinate_ascent import CoordinateAscent
from mrflearn.learning.learner import Learner, Record, Run, has_settled
from mrflearn.learning.likelihood import Likelihood
from mrflearn.learning.losses import Example
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Evaluation, Problem
from mrflearn.learning.qp import QuadraticProgram
from mrflearn.learning.subgradient import Incremental, Stochastic, Subgradient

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


class Member(NamedTuple):
    """A learner, and the epoch at which it joins, starting from the best weights."""

    learner: Learner[Any]
    joins: float = 1


@dataclass(frozen=True)
class TeamState:
    """For each member that has joined, its state and how many steps it has made.

    round: how often the truth has been completed.
    since: how many epochs came before the last time.
    """

    states: dict[str, Any]
    steps: dict[str, int]
    round: int = 0
    since: int = 0


def learner_for(problem: Problem, options: TrainOptions) -> "Team":
    """The learner that the options name, with those that can bound its objective or finish its work."""
    leader = METHODS[options.method](problem, options)
    members = {"method": Member(leader)}
    if not isinstance(leader, QuadraticProgram | CoordinateAscent) and Votes.can_watch(leader):
        members["votes"] = Member(Votes(problem, options), Votes.first_epoch)
    if options.method == "adaptive" and (solver := second_solver(problem, options)):
        members["solver"] = solver
    return (Rounds if problem.latent else Team)(members)


def second_solver(problem: Problem, options: TrainOptions) -> Member | None:
    """A learner that solves a problem of this size and form with a proof, where steps would take too long."""
    if (seconds := QuadraticProgram.seconds(problem, _QP_SECONDS)) < np.inf:
        return Member(QuadraticProgram(problem, options), max(_QP_EPOCH, seconds / _SECONDS_PER_EPOCH))
    has_cycles = not problem.everywhere(lambda batch: not batch.relaxation.has_duals)
    pays, insists = CoordinateAscent.pays(problem), bool(options.gap)
    if (pays or insists) and has_cycles and CoordinateAscent.fits(problem):
        return Member(CoordinateAscent(problem, options, patient=insists), _EARLY if pays else _LATE)
    return None


class Team(Learner[TeamState]):
    """In each epoch every member takes a step, the leader `method` first, until the optimum is proven."""

    def __init__(self, members: dict[str, Member]) -> None:
        self.members, self.leader = members, members["method"].learner
        super().__init__(self.leader.problem, self.leader.options)
        self.exact, self.least_epochs = self.leader.exact, self.leader.least_epochs
        self.proves = any(member.learner.proves for member in members.values())

    def start(self, w: np.ndarray) -> TeamState:
        return TeamState({}, {})

    def step(self, state: TeamState, run: Run) -> tuple[TeamState, Evaluation]:
        state, found = self.lead(state, run)
        run = run._replace(best=run.best.improved_by(found), latest=found)
        for name, member in list(self.members.items())[1:]:
            if run.best.gap <= (self.options.gap or self.options.tolerance):
                break
            if run.epoch - state.since >= member.joins:
                state, other = self._step(name, state, run)
                found = other if other.objective < run.best.objective else found
                run = run._replace(best=run.best.improved_by(other))
        return state, found._replace(lower_bound=run.best.lower_bound)

    def lead(self, state: TeamState, run: Run) -> tuple[TeamState, Evaluation]:
        """A step of the leader alone."""
        if run.epoch % _EPOCHS_PER_PROJECTION == 0 and "method" in state.states:
            self.problem.project_duals(state.states["method"].w)
        return self._step("method", state, run)

    def _step(self, name: str, state: TeamState, run: Run) -> tuple[TeamState, Evaluation]:
        learner, steps = self.members[name].learner, state.steps.get(name, 0) + 1
        own = state.states[name] if name in state.states else learner.start(run.best.w)
        own, found = learner.step(own, run._replace(epoch=steps))
        return replace(state, states=state.states | {name: own}, steps=state.steps | {name: steps}), found

    def has_settled(self, state: TeamState, history: Sequence[Record]) -> bool:
        """Once a second solver has come close, the objective falls too slowly to wait for."""
        is_close = "solver" in state.states and history[-1].gap <= self.options.close_gap
        return is_close or super().has_settled(state, history[state.since :])


class Rounds(Team):
    """Completes the truth's latent nodes `train.rounds` times. The leader is alone until the last."""

    def step(self, state: TeamState, run: Run) -> tuple[TeamState, Evaluation]:
        if self._is_over(state, run.history):
            state = self._complete(state, run)
        if state.round >= self.options.rounds:
            return super().step(state, run)
        state, found = self.lead(state, run)
        return state, found._replace(lower_bound=np.nan)  # This round's optimum may lie above the last's.

    def has_settled(self, state: TeamState, history: Sequence[Record]) -> bool:
        return state.round >= self.options.rounds and super().has_settled(state, history)

    def _is_over(self, state: TeamState, history: Sequence[Record]) -> bool:
        """A round that is not the last needs only rough weights, and leaves time for those after it."""
        options, share = self.options, state.round / self.options.rounds
        if not 0 < share < 1:
            return not share
        out_of_time = options.max_seconds and history[-1].seconds >= share * options.max_seconds
        is_rough = has_settled(history[state.since :], _ROUGH, _ROUGH_EPOCHS)
        return bool(history[-1].epoch >= share * options.epochs or out_of_time or is_rough)

    def _complete(self, state: TeamState, run: Run) -> TeamState:
        if state.round:
            self.problem.complete(lambda example, labels: latent.improved(example, labels, run.best.w))
        else:
            self.problem.complete(self._first_completion())
        states = {name: self.leader.after_completion(own) for name, own in state.states.items()}
        return TeamState(states, state.steps, state.round + 1, len(run.history))

    def _first_completion(self) -> latent.Completion:
        """Take each example's own guess. Without one, predict with the blocks' starting weights, or else with
        those that the known nodes alone teach. If they teach nothing, take the nearest known label.
        """
        guessed = self.problem.everywhere(lambda batch: all(e.guess is not None for _, e in batch.incomplete))
        w: np.ndarray | None = self.problem.regularizer.start()
        if not (guessed or np.any(w)):
            w = self._learn_from_known()

        def first(example: Example, _: np.ndarray) -> np.ndarray:
            if example.guess is not None:
                return latent.from_guess(example, example.guess)
            if w is not None:
                return latent.clamped_prediction(example, w)
            return latent.from_guess(example, latent.nearest_known(example))

        return first

    def _learn_from_known(self) -> np.ndarray | None:
        """Rough weights from the known nodes alone, or None if those barely prefer any to zero."""
        regularizer = self.problem.regularizer
        # The batches' examples have their class weights and the losses of their cliques in them already.
        keys = self.options.model_dump(include={"loss", "loss_limit", "regularizer"})
        options = TrainOptions(**keys, mu=regularizer.mu, unknown="drop")
        examples = [batch.example for batch in self.problem.batches]
        learner = Adaptive(Problem(examples, regularizer.blocks, options, self.problem.comm), options)
        state, best = learner.start(regularizer.start()), Evaluation(regularizer.start())
        objectives = []
        for epoch in range(1, 2 * _ROUGH_EPOCHS + 1):
            state, found = learner.step(state, Run(epoch, best))
            best = best.improved_by(found)
            objectives.append(found.objective)
        return best.w if best.objective < (1 - _ROUGH) * objectives[0] else None
