"""The default learner, which needs no step size. docs/method.md gives the reason for each part."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mrflearn.learning.axes import Axes
from mrflearn.learning.learner import Learner, LearnerState, Run
from mrflearn.learning.problem import Batch, Evaluation
from mrflearn.learning.subgradient import decay
from mrflearn.slaves.relaxation import Minima, Relaxation

_GROWTH = 1.5
_AGILE_EPOCHS = 30  # After these the rate changes ever more slowly.
_MEMORY = 6  # Running means cover about the last sixth of the run.
_LEAST_GRADIENT = 0.03  # In cliques. Weights that see no data must not weigh down a monotone projection.
_LEAST_RESCALING = 0.002  # Smaller factors on the duals are saved up, since each costs a pass.


class _Pace(NamedTuple):
    first_rate: float  # As a part of a node's largest loss.
    success: float  # The factor on the rate after F has fallen,
    failure: float  # and after it has not.
    relative_step: float  # A weight can move by this / epoch of its own size, and by half at most.
    dual_step: float  # As a part of the rate.


_USUAL = _Pace(0.1, 1.05, 0.85, 3, 0.3)
# Among very many labels, a long step on one dual leaves a spike that averaging needs many epochs to level.
# F then goes on falling through the duals alone, which says nothing for the rate.
_CAREFUL, _MANY_LABELS = _Pace(1, 1, 0.7, 1.5, 0.06), 128


@dataclass(frozen=True)
class AdaptiveState(LearnerState):
    """Its vectors, all but w, are along the `Axes`."""

    mean: np.ndarray  # The running mean of the hinge loss's gradient.
    square: np.ndarray  # The running mean of the whole gradient's square.
    penalty_gradient: np.ndarray  # The regulariser's and the constraints' part of the last step.
    move: np.ndarray  # The last step.
    rate: float  # How far a weight with a steady gradient moves the energy in one epoch.
    growing: bool = True  # Whether the rate has yet to overshoot.
    previous: float = np.inf  # The last objective.
    radial_step: float = 0.0  # The signed relative step along w itself, where F is a long flat valley.
    rescaling: float = 1.0  # The factor by which w has grown since the duals last followed it.


class Adaptive(Learner[AdaptiveState]):
    """Slaves average their min-marginals, and w takes a proximal momentum step scaled for each weight."""

    @cached_property
    def axes(self) -> Axes:
        return Axes(self.problem)

    @cached_property
    def pace(self) -> _Pace:
        def is_wide(batch: Batch) -> bool:
            return batch.graph.n_labels >= _MANY_LABELS and batch.relaxation.has_duals

        return _CAREFUL if self.problem.max_margin and self.problem.everywhere(is_wide) else _USUAL

    def start(self, w: np.ndarray) -> AdaptiveState:
        zero = np.zeros_like(w)
        rate = max(self.pace.first_rate * self.problem.loss_scale, 0.01 * self._largest_energy(w))
        return AdaptiveState(w, zero, zero, zero, zero, rate)

    def step(self, state: AdaptiveState, run: Run) -> tuple[AdaptiveState, Evaluation]:
        epoch = run.epoch
        rescaling = state.rescaling if abs(state.rescaling - 1) > _LEAST_RESCALING else 1.0
        found = self.evaluate(state, epoch, rescaling)
        improved = found.objective < state.previous
        state = replace(state, previous=found.objective, rescaling=state.rescaling / rescaling)
        gradient = self.axes.gradient(found.gradient)
        if epoch > 1:
            state = self._adapt_rate(state, gradient, epoch, improved)
        state = self._descend(state, gradient, epoch)
        if not state.growing and found.w.any():
            state = self._step_radially(state, found, improved)
        return state, found

    def evaluate(self, state: AdaptiveState, epoch: int, rescaling: float) -> Evaluation:
        """Multiply the duals by `rescaling`, improve them, and find the objective at the state's w."""
        # Slaves that cannot average rely on subgradient steps alone, and need longer ones.
        long_step = _USUAL.dual_step * max(1, self._largest_energy(state.w)) * decay(epoch) / np.sqrt(epoch)

        short_step = self.pace.dual_step * state.rate

        def solve(relaxation: Relaxation) -> Minima:
            if rescaling != 1:
                relaxation.scale_duals(rescaling)  # Duals that stayed behind would hold w back.
            if relaxation.can_average:
                # Averaging alone can stall, with slaves that disagree for ever. Subgradient steps cannot.
                relaxation.ascend(short_step * (epoch > 1))
                return relaxation.average()
            relaxation.ascend(long_step * (epoch > 1))
            return relaxation.minimize()

        return self.problem.evaluate(state.w, lambda batch: batch.hinge(state.w, solve))

    def _largest_energy(self, w: np.ndarray) -> float:
        return float(np.abs(self.axes.weights(w) * self.axes.scales).max(initial=0))

    def _adapt_rate(
        self, state: AdaptiveState, gradient: np.ndarray, epoch: int, improved: bool
    ) -> AdaptiveState:
        if state.growing and improved and (gradient + state.penalty_gradient) @ state.move <= 0:
            return replace(state, rate=state.rate * _GROWTH)
        rate = state.rate / 2 if state.growing else state.rate
        rate *= (self.pace.success if improved else self.pace.failure) ** min(1, _AGILE_EPOCHS / epoch)
        mean_energy = (
            np.abs(self.axes.weights(state.w)) @ self.axes.scales / max(np.count_nonzero(state.w), 1)
        )
        # Steps must sum to infinity.
        return replace(state, growing=False, rate=max(rate, mean_energy / (2 * epoch)))

    def _descend(self, state: AdaptiveState, gradient: np.ndarray, epoch: int) -> AdaptiveState:
        here = self.axes.weights(state.w)
        scales, fresh = self.axes.scales, min(1, max(_MEMORY / epoch, 0.03))
        mean = state.mean + fresh * (gradient - state.mean)
        whole = gradient + state.penalty_gradient
        square = state.square + min(1, max(_MEMORY / epoch, 0.02)) * (whole**2 - state.square)
        lengths = np.maximum(state.rate / scales, min(self.pace.relative_step / epoch, 0.5) * np.abs(here))
        steps = lengths / np.maximum(np.sqrt(square), _LEAST_GRADIENT * scales)
        target = here - steps * (mean + fresh * (gradient - mean))  # Nesterov's look-ahead.
        w = self.axes.prox(target, steps)
        there = self.axes.weights(w)
        return replace(
            state, w=w, mean=mean, square=square, penalty_gradient=(target - there) / steps, move=there - here
        )

    def _step_radially(self, state: AdaptiveState, found: Evaluation, improved: bool) -> AdaptiveState:
        """Rprop in one dimension: speed up while the slope keeps its sign, and halve when it turns.

        The slope ignores λ, so growth must also pay off: else w would chase its own duals without end.
        """
        slope = (found.gradient + self.problem.regularizer.gradient(found.w)) @ found.w
        onwards = slope * state.radial_step < 0 and (improved or state.radial_step < 0)
        size = abs(state.radial_step) * (1.3 if onwards else 0.5) or 0.01
        step = -np.copysign(np.clip(size, 1e-4, 0.1), slope)
        w = state.w * (1 + step)
        growth = np.clip(w @ found.w / (found.w @ found.w), 0.5, 1.25)
        return replace(state, w=w, radial_step=step, rescaling=state.rescaling * growth)
