"""What all potentials share: an energy that is linear in the weights, given each clique's state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.potentials.messages import DENSE, SPARSE, EdgeCosts, add_local_costs, dense_tables
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError

# Two values of `Potential.index` that name no weight. They count from the end of `extended(w)`.
NONE = -2  # The feature is left out.
FIXED = -1  # The feature is a cost as it stands.
_NONE_AND_FIXED = np.array([0.0, 1.0])

# A rough bound on energies is good enough below ORDINARY. In such bounds no feature counts as less than TINY.
ORDINARY, TINY = 1e12, 1e-20


def magnitude(features: np.ndarray) -> float:
    """The largest absolute value, or NaN if there is one."""
    return max(float(features.max(initial=0)), -float(features.min(initial=0)))


def _span(values: np.ndarray) -> str:
    return f"from {values.min()} to {values.max()}"


def extended(w: np.ndarray) -> np.ndarray:
    """The weights followed by 0 and 1. An energy is this times the joint features, fixed costs included."""
    return np.concatenate((w, _NONE_AND_FIXED))


def differ_only_in(names: Sequence[str], one: Any, other: Any) -> bool:
    """Whether two dataclasses are the same but for the rows of the named arrays."""

    def alike(name: str) -> bool:
        a, b = getattr(one, name), getattr(other, name)
        return a.shape[1:] == b.shape[1:] if name in names else a is b or np.array_equal(a, b)

    return type(one) is type(other) and all(alike(own.name) for own in fields(one))


@dataclass(eq=False)
class Potential(ABC):
    """A family of C cliques. A subclass sorts the labellings of a clique into S states, and then

        energy of clique c in state s = Σ_g features[c, s, g] · w[index[bins[c], s, g]]

    cliques:  [C, k] node numbers; smaller cliques are padded with -1 at the end.
    index:    [B, S, G] the weight that multiplies each feature, or NONE or FIXED. Repeats tie weights.
    features: [C, S, G]. The first two axes may have length 1, to be shared. Default: all 1.
    bins:     [C], or [1] to be shared. Default: all 0.

    `index` may also be given as [S] or [S, G], and `features` as [C, G].
    """

    cliques: np.ndarray
    index: np.ndarray
    features: np.ndarray = field(default_factory=lambda: np.ones((1, 1, 1), np.float32))
    bins: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))

    # The fields whose first axis runs over cliques, or has length 1.
    PER_CLIQUE: ClassVar[tuple[str, ...]] = ("cliques", "features", "bins")
    # Whether the states are those of `Distance`, or those of `PnPotts`. Both allow quick messages.
    by_distance: ClassVar[bool] = False
    by_agreement: ClassVar[bool] = False
    # For a user's own potential, the subclass of `Slaves` that solves its cliques.
    slaves: ClassVar[type | None] = None

    def __post_init__(self) -> None:
        self.cliques = arguments.indices("cliques", self.cliques)
        self.bins = np.atleast_1d(arguments.indices("bins", self.bins))
        index = arguments.indices("index", self.index)
        features = arguments.plain(arguments.numbers("features", self.features), np.float32)
        if self.cliques.shape == (0,):  # An empty list of edges.
            self.cliques = self.cliques.reshape(0, 2)
        self.index = index[None, :, None] if index.ndim == 1 else index[None] if index.ndim == 2 else index
        self.features = features[:, None] if features.ndim == 2 else features
        if not (
            (self.cliques.ndim, self.index.ndim, self.features.ndim, self.bins.ndim) == (2, 3, 3, 1)
            and self.order
            and (self.index.size or not len(self))
            and {len(self.features), len(self.bins)} <= {1, len(self)}
            and self.features.shape[1:] in ((1, self.index.shape[2]), self.index.shape[1:])
        ):
            raise InputError(
                f"the arrays of a {type(self).__name__} potential do not fit together: cliques "
                f"{self.cliques.shape}, index {self.index.shape}, features {self.features.shape}, "
                f"bins {self.bins.shape}; they must be [C, k], [B, S, G], [C or 1, S or 1, G] and [C or 1]"
            )

    @abstractmethod
    def states(self, labels: np.ndarray) -> np.ndarray:
        """The state of each clique, int32 [C], given int32 labels for all nodes."""

    @abstractmethod
    def mixed_states(self) -> np.ndarray:
        """Which states, bool [S], are those of a clique whose nodes do not all agree."""

    def __len__(self) -> int:
        return len(self.cliques)

    @property
    def order(self) -> int:
        return self.cliques.shape[1]

    @property
    def n_states(self) -> int:
        return self.index.shape[1]

    @property
    def is_pairwise(self) -> bool:
        """Whether the cliques are edges whose states depend on their two labels alone."""
        return self.by_distance and self.order == 2

    def validate(self, costs: np.ndarray, n_weights: int) -> str | None:
        """What would make a kernel read outside its arrays, in a graph with these `costs`, [N, L]."""
        cliques, ragged = self.cliques, self.by_agreement
        if cliques.max() >= len(costs) or cliques.min() < -ragged or cliques[:, 0].min() < 0:
            return f"names a node outside 0 to {len(costs) - 1}: its cliques run {_span(cliques)}"
        if ragged and np.any((cliques[:, :-1] < 0) & (cliques[:, 1:] >= 0)):
            return "has padding before the end of a clique"
        ordered = cliques if self.order <= 2 else np.sort(cliques, axis=1)
        if ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any():
            return "has the same node twice in one clique"
        if self.index.max() >= n_weights or self.index.min() < -2:
            return (
                f"names a weight outside 0 to {n_weights - 1}: its index runs {_span(self.index)}, "
                f"and w has {n_weights} entries"
            )
        if self.bins.min() < 0 or self.bins.max() >= len(self.index):
            return f"names a bin outside 0 to {len(self.index) - 1}: its bins run {_span(self.bins)}"
        if not np.isfinite(magnitude(self.features)):
            return "has features that are NaN or infinite"
        return None

    def largest_energy(self, w: np.ndarray) -> float:
        """A bound on the size of a clique's energy. A weight must fit float32 even where its feature is 0."""
        weights = np.abs(extended(w)[self.index])
        if (rough := weights.sum(axis=2).max() * max(magnitude(self.features), TINY)) < ORDINARY:
            return rough
        return (weights * np.maximum(np.abs(self.features).max(axis=0), TINY)).sum(axis=2).max()

    def checked_states(self, labels: np.ndarray) -> np.ndarray:
        """`states`, which kernels use as indices. Those of a user's own potential are checked."""
        if type(self).__module__.startswith("mrflearn."):
            return self.states(labels)
        name = f"the result of {type(self).__name__}.states"
        states = arguments.indices(name, self.states(labels))
        if states.shape != (len(self),) or states.view(np.uint32).max(initial=0) >= self.n_states:
            raise InputError(f"{name} must be {len(self)} states from 0 to {self.n_states - 1}, not {states}")
        return states

    def add_features(self, labels: np.ndarray, joint: np.ndarray) -> None:
        """Add the features of a labelling to `joint`, float64 [weights + 2]."""
        _add_features(self.checked_states(labels), self.features, self.index, self.bins, joint)

    def pair_states(self, labels: int) -> np.ndarray:
        """For a pairwise potential, the state of each pair of labels, int32 [labels, labels]."""
        if labels not in self._pair_states:
            pairs = np.indices((labels, labels), np.int32).reshape(2, -1).T
            edges = replace(self, cliques=pairs, features=self.features[:1], bins=self.bins[:1])
            self._pair_states[labels] = edges.states(np.arange(labels, dtype=np.int32)).reshape(labels, -1)
        return self._pair_states[labels]

    @cached_property
    def _pair_states(self) -> dict[int, np.ndarray]:
        return {}

    def costs(self, w: np.ndarray) -> np.ndarray:
        """The energy of each state, float32 [C, S], or [1, S] if all cliques have the same."""
        rows = max(len(self.features), len(self.bins)) if len(self) else 0
        costs = np.empty((rows, self.n_states), np.float32)
        _fill_costs(extended(w)[self.index].astype(np.float32), self.features, self.bins, costs)
        return costs

    def edge_costs(self, w: np.ndarray, labels: int) -> EdgeCosts:
        """A pairwise potential at weights w, as message kernels read it, in a graph with this many labels."""
        factors = np.ones((1, 1), np.float32)
        if len(self.features) == 1 and self.features.shape[1:] != (1, 1):
            tables, bins = (extended(w)[self.index] * self.features).sum(axis=2), self.bins
        elif self.features.shape[1] == 1:
            tables = extended(w)[self.index].transpose(0, 2, 1).reshape(-1, self.n_states)
            factors, bins = self.features[:, 0], self.bins
        else:
            tables = self.costs(w)
            bins = np.arange(len(tables), dtype=np.int32)
        kind, tables = self._lay_out(tables, factors, labels)
        if kind == DENSE and factors.shape[1] > 1 and self._nonzero_features:
            kind, (factors, bins) = SPARSE, self._nonzero_features
        return EdgeCosts(kind, labels, np.ascontiguousarray(tables, np.float32), factors, bins)

    @cached_property
    def _nonzero_features(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The `factors` and `bins` of SPARSE edges, if most features are zero, as one-hot codes make them."""
        features = self.features[:, 0]
        most = max(np.count_nonzero(features, axis=1).max(initial=0), 1)
        if len(features) != len(self) or 2 * most > features.shape[1]:
            return None
        columns = np.argsort(features == 0, axis=1, kind="stable")[:, :most]
        tables = self.bins[:, None] * features.shape[1] + columns
        return np.take_along_axis(features, columns, axis=1), tables.astype(np.int32).ravel()

    def _lay_out(self, tables: np.ndarray, factors: np.ndarray, labels: int) -> tuple[int, np.ndarray]:
        """The `kind` and `tables` of `EdgeCosts`, from the costs of the states, [tables, S]."""
        return DENSE, dense_tables(tables[:, self.pair_states(labels)])

    def local_costs(self, w: np.ndarray, labels: int) -> Callable[[np.ndarray, np.ndarray], None]:
        """A function of (labelling, out) that adds what each label costs a node if the others keep theirs.

        `out` is float32 [N, padded labels]. The result may be off by a constant for each node.
        """
        if self.is_pairwise:
            return partial(add_local_costs, self.edge_costs(w, labels), self.cliques)
        return partial(self._add_by_trial, self.costs(w), labels)

    def _add_by_trial(self, costs: np.ndarray, n_labels: int, labels: np.ndarray, out: np.ndarray) -> None:
        """Give each clique its own copy of its nodes, and try every label in every place."""
        cliques, rows = self.cliques, np.arange(len(costs))
        apart = replace(
            self, cliques=np.where(cliques < 0, -1, np.arange(cliques.size).reshape(cliques.shape))
        )
        for i, nodes in enumerate(cliques.T):
            trial, present = labels[cliques], nodes >= 0
            for label in range(n_labels):
                trial[:, i] = label
                np.add.at(out[:, label], nodes[present], costs[rows, apart.states(trial.ravel())][present])

    def take(self, chosen: np.ndarray, cliques: np.ndarray, shares: np.ndarray | None = None) -> Self:
        """The chosen cliques, on renumbered nodes `cliques`, with their energies scaled by `shares`."""
        arrays = {name: getattr(self, name) for name in self.PER_CLIQUE if name != "cliques"}
        arrays = {name: array if len(array) == 1 else array[chosen] for name, array in arrays.items()}
        if shares is not None and np.any(shares != 1):
            arrays["features"] = arrays["features"] * shares.astype(np.float32)[:, None, None]
        return replace(self, cliques=cliques, **arrays)

    def plus(self, costs: np.ndarray, states: np.ndarray) -> Self:
        """This potential with fixed `costs` ([C, 1] or [C, S]) added in the given states (bool [S])."""
        shape = np.broadcast_shapes(self.features.shape[:2], costs.shape)
        features = np.broadcast_to(self.features, (*shape, self.features.shape[2]))
        column = np.broadcast_to(np.where(states, FIXED, NONE), self.index.shape[:2])
        return replace(
            self,
            features=np.dstack([features, np.broadcast_to(costs, shape)]),
            index=np.dstack([self.index, column]),
        )

    def joins(self, other: "Potential") -> bool:
        """Whether the two differ only in their per-clique arrays."""
        return differ_only_in(self.PER_CLIQUE, self, other)

    @classmethod
    def join(cls, parts: Sequence[Self], offsets: np.ndarray) -> Self:
        """One potential from several that `joins` accepts, their nodes shifted by `offsets`."""
        sizes = [len(part) for part in parts]
        joined = {}
        for name in parts[0].PER_CLIQUE:
            arrays = [getattr(part, name) for part in parts]
            if name != "cliques" and all(len(a) == 1 and a.tobytes() == arrays[0].tobytes() for a in arrays):
                continue
            full = [a if len(a) == n else a.repeat(n, axis=0) for a, n in zip(arrays, sizes, strict=True)]
            joined[name] = np.concatenate(full)
        cliques = joined.pop("cliques")
        shifted = np.where(cliques < 0, -1, cliques + np.repeat(offsets, sizes)[:, None])
        return replace(parts[0], cliques=shifted, **joined)


def higher_order(potentials: Iterable[Potential]) -> list[Potential]:
    """Those that have cliques and are not pairwise."""
    return [potential for potential in potentials if len(potential) and not potential.is_pairwise]


@inline
def add_state(
    features: np.ndarray, index: np.ndarray, bins: np.ndarray, c: int, s: int, mass: float, joint: np.ndarray
) -> None:
    """Add to `joint` the features of clique c in state s, times `mass`."""
    b, row, column = bins[min(c, len(bins) - 1)], min(c, len(features) - 1), min(s, features.shape[1] - 1)
    for g in range(index.shape[2]):
        if index[b, s, g] != NONE and features[row, column, g]:
            joint[index[b, s, g]] += mass * features[row, column, g]


@hot_kernel
def _add_features(
    states: np.ndarray, features: np.ndarray, index: np.ndarray, bins: np.ndarray, joint: np.ndarray
) -> None:
    for c in range(len(states)):
        add_state(features, index, bins, c, states[c], 1.0, joint)


@hot_kernel
def _fill_costs(weights: np.ndarray, features: np.ndarray, bins: np.ndarray, costs: np.ndarray) -> None:
    for c in range(len(costs)):
        b, row = bins[min(c, len(bins) - 1)], min(c, len(features) - 1)
        for s in range(costs.shape[1]):
            column, total = min(s, features.shape[1] - 1), np.float32(0)
            for g in range(weights.shape[2]):
                total += features[row, column, g] * weights[b, s, g]
            costs[c, s] = total
