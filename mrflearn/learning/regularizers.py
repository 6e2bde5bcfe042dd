"""The layout of the weights, their constraints, and the penalty μ·R(w)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import numpy as np

from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Name

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Constraint = Annotated[Literal["none", "nonnegative", "increasing", "decreasing"], Name]
_CONSTRAINTS = get_args(get_args(Constraint)[0])
_MONOTONE = ("increasing", "decreasing")
Norm = Annotated[Literal["l2", "l1"], Name]


@dataclass(frozen=True)
class Block:
    """A named run of weights. `increasing` and `decreasing` hold along the last axis and include w ≥ 0.

    The block's penalty is R((w − centre) / scale). Each of these is a number, or broadcasts to `shape`:

    start:  the weights to train from. Default: the centre.
    centre: the weights that the penalty draws towards.
    scale:  how far a weight may stray from its centre for one unit of R. Default: 1.
    """

    name: str
    shape: tuple[int, ...]
    constraint: Constraint = "none"
    start: float | np.ndarray | None = field(default=None, compare=False)
    centre: float | np.ndarray = field(default=0.0, compare=False)
    scale: float | np.ndarray | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        shape = tuple(self.shape) if np.iterable(self.shape) else (self.shape,)
        if not all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
            raise InputError(f"block {self.name!r}: the shape must be whole numbers, not {self.shape!r}")
        object.__setattr__(self, "shape", shape)
        if self.constraint not in _CONSTRAINTS:
            raise InputError(
                f"block {self.name!r}: unknown constraint {self.constraint!r}; "
                f"choose from {', '.join(_CONSTRAINTS)}"
            )
        for name in ("centre", "start", "scale"):
            try:
                finite = np.isfinite(self.values(name)).all()
            except (TypeError, ValueError):
                finite = False
            if not finite:
                raise InputError(
                    f"block {self.name!r}: {name} must be finite numbers that fit the shape {shape}"
                )
        if (self.values("scale") <= 0).any():
            raise InputError(f"block {self.name!r}: scale must be above zero")

    def values(self, name: str) -> np.ndarray:
        """The `start`, `centre` or `scale` of each weight, [size]."""
        given, default = getattr(self, name), self.centre if name == "start" else 1
        return np.broadcast_to(np.asarray(default if given is None else given, float), self.shape).ravel()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def positions(blocks: Sequence[Block]) -> dict[str, np.ndarray]:
    """Where each block lies in w, as an array of the block's shape: `w[positions(blocks)[name]]`."""
    ends = np.cumsum([block.size for block in blocks])
    return {
        b.name: np.arange(end - b.size, end).reshape(b.shape) for b, end in zip(blocks, ends, strict=True)
    }


@dataclass(frozen=True)
class Regularizer:
    """μ·½‖u‖² or μ·‖u‖₁ for u = (w − centre) / scale, over the weights that the constraints allow."""

    blocks: Sequence[Block]
    norm: Norm
    mu: float

    def __post_init__(self) -> None:
        for block in self.blocks:
            if self.norm == "l1" and block.constraint in _MONOTONE and np.any(block.centre):
                raise InputError(
                    f"train.regularizer l1 cannot draw the {block.constraint} weights `{block.name}` "
                    "towards a centre other than zero; use l2"
                )

    def _values(self, name: str) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(block.values(name) for block in self.blocks)])

    @cached_property
    def centre(self) -> np.ndarray:
        return self._values("centre")

    @cached_property
    def scale(self) -> np.ndarray:
        return self._values("scale")

    @cached_property
    def strength(self) -> np.ndarray:
        """The factor on each weight's ½(w − centre)² or |w − centre|."""
        return self.mu / self.scale ** (2 if self.norm == "l2" else 1)

    @property
    def is_strongly_convex(self) -> bool:
        return self.norm == "l2" and self.mu > 0

    def start(self) -> np.ndarray:
        """The weights that training begins with."""
        return self.project(self._values("start"))

    @cached_property
    def constraints(self) -> np.ndarray:
        """The name of each weight's constraint."""
        return np.repeat([block.constraint for block in self.blocks], [block.size for block in self.blocks])

    @cached_property
    def is_monotone(self) -> np.ndarray:
        return np.isin(self.constraints, _MONOTONE)

    def value(self, w: np.ndarray) -> float:
        away = w - self.centre
        return float((self.strength * (away**2 / 2 if self.norm == "l2" else np.abs(away))).sum())

    def gradient(self, w: np.ndarray) -> np.ndarray:
        return self.strength * (w - self.centre if self.norm == "l2" else np.sign(w - self.centre))

    def prox(self, v: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
        """The allowed w that minimises `value(w) + Σ (w − v)² / (2·steps)`. With l1 it has exact zeros."""
        away, pull = v - self.centre, self.strength * steps
        if self.norm == "l2":
            return self.project(self.centre + away / (1 + pull), 1 / steps + self.strength)
        # Monotone weights are not negative, so ‖w‖₁ is linear in them.
        shrunk = np.maximum(away - pull, 0) + np.minimum(away + pull, 0)
        moved = np.where(self.is_monotone, away - pull, shrunk)
        return self.project(self.centre + moved, np.broadcast_to(1 / steps, v.shape))

    def lowest(self, cut: np.ndarray) -> tuple[np.ndarray, float]:
        """The minimiser and minimum of the penalty plus a plane, which is a slope followed by an offset.

        Unless the penalty is strongly convex, a steep plane falls without end. It is then flattened until it
        does not: a hinge loss is never negative, so it lies above the flatter plane if above the steep one.
        """
        if self.is_strongly_convex:
            w = self.project(self.centre - cut[:-1] / self.strength, self.strength)
        else:
            cut, constraints = cut * self._bounded_share(cut[:-1]), self.constraints
            at_centre = (constraints == "nonnegative") & (cut[:-1] <= self.strength) & (self.centre > 0)
            w = np.where(at_centre | (constraints == "none"), self.centre, 0)
        return w, float(self.value(w) + cut[:-1] @ w + cut[-1])

    def _bounded_share(self, slope: np.ndarray) -> float:
        """How much of a slope the l1 penalty holds against, along every edge of the allowed cone."""
        share = 1.0
        for block, own in self._runs:
            falls = np.abs(slope[own]) if block.constraint == "none" else -slope[own]
            pair = np.array([falls, self.strength[own]])
            if block.constraint in _MONOTONE:
                pair = np.cumsum(pair[:, :: -1 if block.constraint == "increasing" else 1], axis=1)
            fall, rise = pair[:, pair[0] > pair[1]]
            share = (rise / fall).min(initial=share)
        return share

    def project(self, v: np.ndarray, metric: np.ndarray | None = None) -> np.ndarray:
        """The allowed w nearest to v, in the distance `Σ metric · (w − v)²`."""
        w = v.copy()
        for block, own in self._runs:
            if block.constraint in _MONOTONE:
                from scipy.optimize import isotonic_regression

                weights, rises = None if metric is None else metric[own], block.constraint == "increasing"
                w[own] = isotonic_regression(v[own], weights=weights, increasing=rises).x
            if block.constraint != "none":
                w[own] = np.maximum(w[own], 0)
        return w

    @cached_property
    def inequalities(self) -> "csr_array":
        """A sparse matrix C such that the allowed weights are those with `C @ w ≥ 0`."""
        from scipy import sparse

        n = len(self.centre)
        floors = np.full(n, n)  # The weight that each must reach. Row n of `eye` is zero.
        for block, own in self._runs:
            if block.constraint in _MONOTONE:
                rising = np.arange(own.start, own.stop)[:: 1 if block.constraint == "increasing" else -1]
                floors[rising[1:]] = rising[:-1]
        eye, bounded = sparse.eye_array(n + 1, n, format="csr"), np.flatnonzero(self.constraints != "none")
        return eye[bounded] - eye[floors[bounded]]

    @cached_property
    def _runs(self) -> list[tuple[Block, slice]]:
        """The stretches of w on which a constraint acts as a whole."""
        runs, start = [], 0
        for block in self.blocks:
            length = block.shape[-1] if block.shape and block.constraint in _MONOTONE else block.size
            runs += [(block, slice(lo, lo + length)) for lo in range(start, start + block.size, length or 1)]
            start += block.size
        return runs


def check_nonnegative(needed: np.ndarray, blocks: Sequence[Block]) -> None:
    """Refuse blocks that leave any of the weights at the positions `needed` free to become negative."""
    if not len(needed):
        return
    for block, own in zip(blocks, positions(blocks).values(), strict=True):
        if block.constraint == "none" and np.isin(own, needed).any():
            raise InputError(
                f"the graph-cut decomposition needs submodular edges, but the weights `{block.name}` may "
                "become negative; constrain them to be `nonnegative`, or use another decomposition"
            )
