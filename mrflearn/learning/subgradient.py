"""The paper's learner (Fig. 1), its forms of section 7, and the two rivals that take the same steps on w."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrflearn.learning.learner import Learner, LearnerState, Run
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Batch, Evaluation, Hinge, Problem
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.relaxation import Minima, Relaxation

_SWEEPS = 3  # Of `DualLoss`, for each step.
# A relaxation is solved once a round of passes gains less than this part of its hinge loss.
_ROUND, _MOST_ROUNDS, _TOLERANCE = 8, 12, 0.001


@dataclass(frozen=True)
class SubgradientState(LearnerState):
    radius: float  # The largest norm that w has had.
    penalty_gradient: np.ndarray  # The regulariser's and the constraints' part of the last step.
    steps: int = 0
    square: float = 0.0  # The running mean of the gradient's squared norm.


class Subgradient(Learner[SubgradientState]):
    """Projected subgradient steps α = γ / ‖dw‖ with γ → 0 and Σγ = ∞, and a separate rate for the duals.

    The paper leaves γ open. A fair one has the size of the solution, so it follows the radius of w.
    """

    least_epochs = 200

    def step(self, state: SubgradientState, run: Run) -> tuple[SubgradientState, Evaluation]:
        """Fig. 1."""

        def visit(batch: Batch) -> Hinge:
            slaves = batch.relaxation
            slaves.set_weights(state.w)
            hinge = batch.hinge_of(state.w, slaves.minimize())  # With the subgradient in w, eq. 29.
            slaves.ascend(self.dual_step(state, run.epoch))  # λ += α · disagreement, eq. 31.
            return hinge

        found = self.problem.evaluate(state.w, visit)
        return self.descend(state, found.gradient, run.epoch), found

    def descend(
        self, state: SubgradientState, gradient: np.ndarray, epoch: int, parts: int = 1
    ) -> SubgradientState:
        """w ← prox(w − α · gradient), for the gradient of one of `parts` parts of the hinge loss."""
        steps, norm = state.steps + 1, float(np.linalg.norm(gradient + state.penalty_gradient))
        # A running mean of the norm, since dividing each step by its own would bias a stochastic method.
        square = state.square + (norm**2 - state.square) * min(1, 4 / steps)
        length = self.options.step * state.radius * decay(epoch) / np.sqrt(steps)
        rate = length / max(np.sqrt(square), 1e-3 * self.scale)
        target = state.w - rate * gradient
        w = self.problem.regularizer.prox(target, rate / parts)
        radius = max(state.radius, float(np.linalg.norm(w)))
        return SubgradientState(w, radius, (target - w) / rate, steps, square)

    def dual_step(self, state: SubgradientState, epoch: int) -> float:
        """The duals are energies, so their step follows the typical energy that a weight gives."""
        energy = max(1.0, self.scale * state.radius / np.sqrt(max(len(state.w), 1)))
        return self.options.step * energy * decay(epoch) / np.sqrt(epoch)

    def start(self, w: np.ndarray) -> SubgradientState:
        return SubgradientState(w, max(float(np.linalg.norm(w)), 0.1 / self.scale), np.zeros_like(w))

    @cached_property
    def scale(self) -> float:
        """The size of a typical feature."""
        return float(np.median(self.problem.feature_scales)) if self.problem.n_weights else 1.0


def decay(epoch: int) -> float:
    """Turns the 1/√t of early steps, which travels far, into the 1/t of late ones, which settles."""
    return 1 / np.sqrt(1 + epoch / 100)


class Incremental(Subgradient):
    """Each step looks at one subset of one sample's slaves, in a fixed order. Ranks step together."""

    batched = False

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        super().__init__(problem, options)
        self.parts = [(batch, subset) for batch in problem.batches for subset in range(self.subsets(batch))]
        self.turns = max(problem.comm.gather(len(self.parts)))

    def step(self, state: SubgradientState, run: Run) -> tuple[SubgradientState, Evaluation]:
        comm, epoch = self.problem.comm, run.epoch
        order = self.order(np.random.default_rng([self.options.seed, epoch, comm.rank]))
        for i in range(self.turns):
            gradient = np.zeros_like(state.w)
            if i < len(order):
                gradient = self.visit(*self.parts[int(order[i])], state.w, self.dual_step(state, epoch))
            state = self.descend(state, comm.sum(gradient), epoch, self.turns)
        return state, self.problem.evaluate(state.w, lambda batch: batch.hinge(state.w))

    def subsets(self, batch: Batch) -> int:
        return min(self.options.subsets, sum(len(slaves) for slaves in batch.relaxation.families))

    def order(self, rng: np.random.Generator) -> np.ndarray:
        return np.arange(len(self.parts))

    def visit(self, batch: Batch, subset: int, w: np.ndarray, dual_step: float) -> np.ndarray:
        """Move the duals along the subgradient of some slaves' hinge losses, and return its part in w."""
        relaxation, subsets = batch.relaxation, self.subsets(batch)
        relaxation.set_weights(w)
        # A slave that takes the true labels adds nothing to any subgradient, so all the others are made to.
        relaxation.slots.labels[:] = relaxation.slot_labels(batch.truth)
        ends = np.cumsum([0] + [len(slaves) for slaves in relaxation.families])
        first, last = ends[-1] * subset // subsets, ends[-1] * (subset + 1) // subsets
        for f in range(len(relaxation.families)):
            lo, hi = max(first, ends[f]) - ends[f], min(last, ends[f + 1]) - ends[f]
            if lo < hi:
                relaxation.minimize_range(f, lo, hi)
        relaxation.ascend(dual_step)
        return batch.truth_features - relaxation.features(relaxation.clique_features())


class Stochastic(Incremental):
    """The same, in a new random order every epoch."""

    def order(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(self.parts))


class DualLoss(Stochastic):
    """Dual loss, primal weights (Meshi, Sontag, Jaakkola and Globerson, 2010).

    For one sample at a time: a few sweeps of message passing between cliques, then a step on w.
    """

    decomposition = "single"

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if not problem.everywhere(lambda batch: batch.relaxation.can_average):
            raise InputError(
                "train.method dlpw passes min-marginals, and some slaves of this decomposition have only "
                "a minimiser; use another decomposition, or the default method"
            )
        super().__init__(problem, options)

    def subsets(self, batch: Batch) -> int:
        return 1

    def visit(self, batch: Batch, subset: int, w: np.ndarray, dual_step: float) -> np.ndarray:
        return batch.hinge(w, _pass_messages).gradient


def _pass_messages(relaxation: Relaxation) -> Minima:
    return [relaxation.average() for _ in range(_SWEEPS)][-1]


class SolvedSubgradient(Subgradient):
    """Subgradient steps on w alone, with the relaxation solved for each (Ratliff et al., 2007)."""

    def step(self, state: SubgradientState, run: Run) -> tuple[SubgradientState, Evaluation]:
        found = solve_relaxations(self.problem, state.w)
        return self.descend(state, found.gradient, run.epoch), found


def solve_relaxations(problem: Problem, w: np.ndarray) -> Evaluation:
    """The objective at w with the best duals for it, warm-started, which only helps the methods that ask."""
    problem.project_duals(w)
    return problem.evaluate(w, lambda batch: _solve(batch, w))


def _solve(batch: Batch, w: np.ndarray) -> Hinge:
    relaxation = batch.relaxation
    solve = Relaxation.average if relaxation.can_average else Relaxation.minimize
    hinge, gradient, offset = batch.hinge(w, solve)
    for turn in range(1, _MOST_ROUNDS + 1):
        if not (length := relaxation.disagreement()):
            break
        # The solution may be fractional. The mean of the slaves' minimisers over a round approaches it.
        before, step, features = hinge, min(0.01 * hinge / length, hinge / batch.graph.n_nodes) / turn, 0.0
        for _ in range(_ROUND):
            relaxation.ascend(step)
            minima = solve(relaxation)
            hinge = min(hinge, batch.excess(w, minima))
            features += relaxation.features(minima.clique_features) / _ROUND
        gradient = batch.truth_features - features
        if before - hinge <= _TOLERANCE * hinge:
            break
    return Hinge(hinge, gradient, offset)
