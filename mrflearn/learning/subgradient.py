"""The paper's learner (Fig. 1), and the step sizes that all subgradient methods share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrflearn.learning.method import Method, MethodState
from mrflearn.learning.problem import Evaluation, Hinge, Term


@dataclass(frozen=True)
class SubgradientState(MethodState):
    radius: float  # The largest norm that w has had.
    penalty_gradient: np.ndarray  # The regulariser's and the constraints' part of the last step.
    steps: int = 0
    square: float = 0.0  # The running mean of the gradient's squared norm.


class Subgradient(Method[SubgradientState]):
    """Projected subgradient steps α = γ / ‖dw‖ with γ → 0 and Σγ = ∞, and a separate rate for the duals.

    The paper leaves γ open. A fair one has the size of the solution, so it follows the radius of w.
    """

    least_epochs = 200

    def step(self, state: SubgradientState, epoch: int) -> tuple[SubgradientState, Evaluation]:
        """Fig. 1."""

        def visit(term: Term) -> Hinge:
            slaves = term.relaxation
            slaves.set_weights(state.w)
            minima = slaves.minimize()
            gradient = term.truth_features - slaves.features(minima.clique_counts)  # Eq. 29.
            slaves.ascend(self.dual_step(state, epoch))  # λ += α · disagreement, eq. 31.
            return Hinge(term.truth_energy(state.w) - minima.bound, gradient)

        found = self.problem.evaluate(state.w, visit)
        return self.descend(state, found.gradient, epoch), found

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
