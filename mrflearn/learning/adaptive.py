"""The default learner, which needs no step size. docs/method.md gives the reason for each part."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mrflearn.learning.features import second_moments
from mrflearn.learning.learner import Learner, LearnerState, Run
from mrflearn.learning.problem import Batch, Evaluation, Problem
from mrflearn.learning.subgradient import decay
from mrflearn.slaves.relaxation import Minima, Relaxation

_GROWTH = 1.5
_AGILE_EPOCHS = 30  # After these the rate changes ever more slowly.
_MEMORY = 6  # Running means cover about the last sixth of the run.
_LEAST_GRADIENT = 0.03  # In cliques. Weights that see no data must not weigh down a monotone projection.
_LEAST_RESCALING = 0.002  # Smaller factors on the duals are saved up, since each costs a pass.
# Features keep their own axes unless the eigenvalues of their correlations differ by this factor.
_ILL_CONDITIONED = 10
_MOST_WORK = 10**8  # The arithmetic in a step along turned axes that has to respect constraints.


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
    def axes(self) -> "Axes":
        return Axes(self.problem)

    @cached_property
    def pace(self) -> _Pace:
        def is_wide(batch: Batch) -> bool:
            return batch.graph.n_labels >= _MANY_LABELS and batch.relaxation.has_duals

        return _CAREFUL if self.problem.everywhere(is_wide) else _USUAL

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

        def solve(relaxation: Relaxation) -> Minima:
            if rescaling != 1:
                relaxation.scale_duals(rescaling)  # Duals that stayed behind would hold w back.
            if relaxation.can_average:
                # Averaging alone can stall, with slaves that disagree for ever. Subgradient steps cannot.
                relaxation.ascend(self.pace.dual_step * state.rate * (epoch > 1))
                return relaxation.average()
            # Slaves that cannot average rely on subgradient steps alone, and need longer ones.
            step = _USUAL.dual_step * max(1, self._largest_energy(state.w)) * decay(epoch) / np.sqrt(epoch)
            relaxation.ascend(step * (epoch > 1))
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
        energies = np.abs(self.axes.weights(state.w)) @ self.axes.scales
        mean_energy = energies / max(np.count_nonzero(state.w), 1)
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
        step = -np.copysign(min(max(size, 1e-4), 0.1), slope)
        w = state.w * (1 + step)
        growth = min(max(w @ found.w / (found.w @ found.w), 0.5), 1.25)
        return replace(state, w=w, radial_step=step, rescaling=state.rescaling * growth)


class Rotation(NamedTuple):
    """Each of the `rows`, [R, G] positions in w, multiplies G features. The `axes` are columns, [G, G].

    They are those of `w[rows] / units`, in which the penalty treats all of a row's weights alike.
    """

    rows: np.ndarray
    axes: np.ndarray
    units: np.ndarray


class Axes:
    """Axes for w along which the features are uncorrelated. `scales` has the typical feature along each.

    A step size for each weight copes with features of any scale, but not with those that rise and fall
    together, as all do that lie far from zero: F then has a narrow valley between the axes. So the weights
    that multiply one vector of features are turned onto its principal axes, which leaves ½‖w‖² as it is.
    """

    def __init__(self, problem: Problem) -> None:
        self.regularizer, self.scales = problem.regularizer, problem.feature_scales.copy()
        self.rotations: list[Rotation] = []
        self._nonnegative = self.regularizer.constraints == "nonnegative"
        taken = self.regularizer.is_monotone.copy()  # Monotone weights have their own projection.
        parts = [(b.graph, np.flatnonzero(b.node_weights), b.targets) for b in problem.batches]
        for rows, moments in second_moments(parts, problem.comm):
            used = np.diag(moments) > 0
            rows, moments = rows[~taken[rows].any(axis=1)][:, used], moments[np.ix_(used, used)]
            if rows.size and len(np.unique(rows)) == rows.size and self._pays(rows, moments):
                self._turn(rows, moments)
                taken[rows] = True

    def _turn(self, rows: np.ndarray, moments: np.ndarray) -> None:
        scale = self.regularizer.scale[rows]
        kinds, kind = np.unique(scale / scale[:, :1], axis=0, return_inverse=True)
        for i, units in enumerate(kinds):
            scaled = moments * np.outer(units, units)
            variances, axes = np.linalg.eigh(scaled)
            self.rotations.append(Rotation(rows[kind == i], axes, units))
            # An axis that no data has any part in is left to the regulariser.
            least = max(1e-4 * np.diag(scaled).min(), 1e-14 * variances[-1])
            self.scales[rows[kind == i]] = np.sqrt(np.maximum(variances, least))

    def _pays(self, rows: np.ndarray, moments: np.ndarray) -> bool:
        if not self._is_smooth(rows) and rows.size * len(moments) ** 2 > _MOST_WORK:
            return False
        if self.regularizer.norm == "l1" and self.regularizer.centre[rows][self._nonnegative[rows]].any():
            return False  # Such a weight has two kinks.
        sizes = np.sqrt(np.diag(moments))
        spectrum = np.linalg.eigvalsh(moments / np.outer(sizes, sizes))
        return bool(spectrum[-1] > _ILL_CONDITIONED * spectrum[0])

    def _is_smooth(self, rows: np.ndarray) -> bool:
        return self.regularizer.norm == "l2" and not self._nonnegative[rows].any()

    def weights(self, w: np.ndarray) -> np.ndarray:
        """The coordinates of weights along the axes."""
        turned = w.copy()
        for rows, axes, units in self.rotations:
            turned[rows] = (w[rows] / units) @ axes
        return turned

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient with respect to those coordinates."""
        turned = gradient.copy()
        for rows, axes, units in self.rotations:
            turned[rows] = (gradient[rows] * units) @ axes
        return turned

    def prox(self, target: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The weights that `Regularizer.prox` would give, for a target and steps along the axes."""
        regularizer = self.regularizer
        w = regularizer.prox(target, steps)
        for rows, axes, units in self.rotations:
            centre, strength = regularizer.centre[rows] / units, regularizer.strength[rows[:, :1]]
            away, lengths, limits = target[rows] - centre @ axes, steps[rows], strength[:, 0]
            if regularizer.norm == "l2":
                shrink = 1 + strength * lengths
                away, lengths, limits = away / shrink, lengths / shrink, 0 * limits
            if self._is_smooth(rows):
                away = away @ axes.T
            else:
                floors = np.where(self._nonnegative[rows], -centre, -np.inf)
                away = np.array(list(map(partial(_kinked_prox, axes), away, lengths, limits, floors)))
            w[rows] = np.where(away == -centre, 0, regularizer.centre[rows] + away * units)
        return w


def _kinked_prox(
    axes: np.ndarray, target: np.ndarray, steps: np.ndarray, limit: float, floors: np.ndarray
) -> np.ndarray:
    """The u ≥ `floors` that minimises `limit·‖u‖₁ + Σ (u @ axes − target)² / (2·steps)`.

    It is bounded least squares in the dual: the pull of the penalty and of the floors on each weight.
    """
    from scipy.optimize import lsq_linear

    bounded = np.isfinite(floors)
    kinked, roots, kinks = bounded | (limit > 0), np.sqrt(steps), np.where(bounded, floors, 0)
    pull, held = np.zeros(len(axes)), np.zeros(len(axes), bool)
    if kinked.any():
        bounds = np.where(bounded, -np.inf, -limit)[kinked], limit
        found = lsq_linear((axes[kinked] * roots).T, (target - kinks @ axes) / roots, bounds, "bvls")
        pull[kinked], held[kinked] = found.x, found.active_mask == 0
    return np.maximum(np.where(held, kinks, axes @ (target - steps * (pull @ axes))), floors)
