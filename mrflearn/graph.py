"""A random field whose energy is linear in the weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from mrflearn.energy import Energy
from mrflearn.potentials import Potential, extended
from mrflearn.potentials.unary import UnaryFeatures, padded_costs
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError

# Learned and clique energies must stay this far below FORBIDDEN, or a forbidden label could win.
_LARGEST_ENERGY = 1e15


@dataclass(eq=False)
class Graph:
    """N nodes, each of which takes one of L labels.

    costs:      [N, L] fixed unary energies, of any number type. `inf` forbids a label, which is how nodes
                get differing label counts.
    potentials: families of cliques.
    unaries:    learned unary energies, added to `costs`.
    """

    costs: np.ndarray
    potentials: Sequence[Potential] = ()
    unaries: Sequence[UnaryFeatures] = ()

    def __post_init__(self) -> None:
        self.costs = arguments.numbers("costs", self.costs)
        if self.costs.ndim != 2 or not self.n_labels:
            raise InputError(f"a graph's costs must be [nodes, labels], not {self.costs.shape}")
        self.potentials = _members("potentials", self.potentials, Potential)
        self.unaries = _members("unaries", self.unaries, UnaryFeatures)

    @property
    def n_nodes(self) -> int:
        return self.costs.shape[0]

    @property
    def n_labels(self) -> int:
        return self.costs.shape[1]

    @property
    def size(self) -> int:
        """The nodes plus the places in cliques: a rough measure of the work in one pass."""
        return self.n_nodes + sum(potential.cliques.size for potential in self.potentials)

    def unary(self, w: np.ndarray, lo: int = 0, hi: int | None = None) -> np.ndarray:
        """The unary energies of nodes lo to hi, float32 [n, padded L], as kernels want them."""
        out = padded_costs(self.costs[lo:hi])
        for unary in self.unaries:
            unary.add_costs(w, self.n_labels, lo, out)
        return out

    def at(self, w: np.ndarray) -> Energy:
        """The energy at weights that have come through `checked_weights`."""
        graph, constant = self, 0.0
        if self.costs.itemsize > 1:  # float32 holds bytes exactly.
            costs, offsets = without_offsets(self.costs, large=0)
            graph, constant = replace(self, costs=costs), float(offsets.sum())
        # A potential remembers layouts of its arrays, which the caller may have changed since.
        potentials = [replace(potential) for potential in self.potentials if len(potential)]
        return Energy(graph.unary(w), self.n_labels, constant, potentials, w)

    def joint_features(self, labels: np.ndarray, n_weights: int) -> np.ndarray:
        """The features of a labelling, [n_weights + 2]. The last entry is its fixed cost."""
        labels = self.labelling(labels)
        nodes = np.arange(self.n_nodes, dtype=np.int32)
        features = np.zeros(n_weights + 2)
        features[-1] = self.costs[nodes, labels].sum(dtype=np.float64)
        for unary in self.unaries:
            unary.add_features(nodes, labels, np.ones(self.n_nodes), features)
        for potential in self.potentials:
            potential.add_features(labels, features)
        return features

    def energy(self, labels: np.ndarray, w: np.ndarray, *, check: bool = True) -> float:
        """`inf` if a label is forbidden. Without `check`, w must have come through `checked_weights`."""
        w = self.checked_weights(w) if check else w
        return float(extended(w) @ self.joint_features(labels, len(w)))

    def subgraph(self, keep: np.ndarray) -> "Graph":
        """The nodes where `keep` (bool [N]) holds, and the cliques that lie wholly among them."""
        if keep.all():
            return self
        number = np.append(np.cumsum(keep, dtype=np.int32) - 1, np.int32(-1))  # The padding stays -1.
        potentials = []
        for potential in self.potentials:
            chosen = np.append(keep, True)[potential.cliques].all(axis=1)
            potentials.append(potential.take(chosen, number[potential.cliques[chosen]]))
        return Graph(self.costs[keep], potentials, [unary.take(keep) for unary in self.unaries])

    def labelling(self, labels: np.ndarray) -> np.ndarray:
        """The argument `labels` as int32 [N], if it has a label for each node."""
        labels = arguments.indices("labels", labels)
        if labels.shape != (self.n_nodes,):
            wanted = (self.n_nodes,)
            raise InputError(f"labels must have shape {wanted}, one for each node, not {labels.shape}")
        if len(labels) and not 0 <= labels.min() <= labels.max() < self.n_labels:
            raise InputError(
                f"labels must be from 0 to {self.n_labels - 1}, but run from {labels.min()} to {labels.max()}"
            )
        return labels

    def check(self, n_weights: int) -> None:
        """Refuse anything that would make a kernel read outside its arrays."""
        self.__post_init__()  # The fields may have been assigned to since.
        costs = self.costs
        if costs.dtype.kind == "f" and not np.isfinite([costs.min(initial=0), costs.max(initial=0)]).all():
            bad = np.flatnonzero(~np.isfinite(costs.min(axis=1)))
            if len(bad):
                raise InputError(f"a graph's costs hold NaN or -inf, or forbid every label, at node {bad[0]}")
        for i, unary in enumerate(self.unaries):
            if problem := unary.validate(costs, n_weights):
                raise InputError(f"the unary features of unaries[{i}] {problem}")
            if not unary.labels_are_classes and any(map(len, self.potentials)):
                raise InputError(
                    f"unaries[{i}] gives each node its own candidates, so potentials would compare their "
                    "positions and not their classes; use a label for each class, or no potentials"
                )
        for i, potential in enumerate(self.potentials):
            if len(potential) and (problem := potential.validate(costs, n_weights)):
                raise InputError(f"potentials[{i}], a {type(potential).__name__} potential, {problem}")

    def checked_weights(self, w: np.ndarray) -> np.ndarray:
        """The argument `w` as float64, once it and the graph are found fit for kernels."""
        w = arguments.weights(w)
        self.check(len(w))
        sizes = [unary.largest_energy(w, self.n_labels) for unary in self.unaries]
        sizes += [potential.largest_energy(w) for potential in self.potentials if len(potential)]
        if (size := max(sizes, default=0)) > _LARGEST_ENERGY:
            raise InputError(
                f"w times the features must give energies of at most {_LARGEST_ENERGY:g}, but may give "
                f"{size:.3g}; use smaller penalties, or forbid a label with a cost of inf"
            )
        return w

    def joins(self, other: "Graph") -> bool:
        """Whether `join` can put the two side by side."""
        pairs: list[tuple[Any, Any]] = [
            *zip_longest(self.potentials, other.potentials),
            *zip_longest(self.unaries, other.unaries),
        ]
        return self.n_labels == other.n_labels and all(a is not None and a.joins(b) for a, b in pairs)


def _members(name: str, given: Any, kind: type) -> list[Any]:
    if not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of {kind.__name__} objects, not one {type(given).__name__}")
    members = list(given)
    for i, member in enumerate(members):
        arguments.instance(f"{name}[{i}]", member, kind)
    return members


def without_offsets(
    costs: np.ndarray, large: float = 2**10, dtype: type = np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Costs [..., L] as `dtype`, and the float64 amount [...] that was first taken from each node's.

    What all of a node's costs have in common changes no choice, and would use up their digits. It
    is taken out if it is `large`: by default, where float32 would keep differences to worse than 1e-4.
    """
    # This is quicker than `min`.
    least = np.take_along_axis(costs, costs.argmin(axis=-1)[..., None], -1).astype(float)
    offsets = np.where((np.abs(least) >= large) & np.isfinite(least), least, 0)
    rest: np.ndarray = np.empty(costs.shape, dtype)
    with np.errstate(over="ignore"):  # A cost beyond float32 forbids its label.
        np.subtract(costs, offsets, out=rest, dtype=float, casting="unsafe")
    return rest, offsets[..., 0]


def join(graphs: Sequence[Graph]) -> Graph:
    """Several graphs side by side as one, so that Python is entered once for them all."""
    if len(graphs) == 1:
        return graphs[0]
    offsets = np.cumsum([0] + [graph.n_nodes for graph in graphs[:-1]])
    potentials = zip(*(graph.potentials for graph in graphs), strict=True)
    unaries = zip(*(graph.unaries for graph in graphs), strict=True)
    return Graph(
        np.concatenate([graph.costs for graph in graphs]),
        [parts[0].join(parts, offsets) for parts in potentials],
        [parts[0].join(parts) for parts in unaries],
    )


def batches(graphs: Sequence[Graph], size: int = 16_384) -> list[range]:
    """Runs of consecutive graphs to `join`. A run ends once it reaches `size`; larger graphs stay alone."""
    runs: list[range] = []
    total = size
    for i, graph in enumerate(graphs):
        if max(total, graph.size) < size and graphs[runs[-1].start].joins(graph):
            runs[-1], total = range(runs[-1].start, i + 1), total + graph.size
        else:
            runs.append(range(i, i + 1))
            total = graph.size
    return runs


def grid_edges(height: int, width: int) -> np.ndarray:
    """The edges of a 4-connected grid in raster order, [E, 2]: all horizontal ones, then all vertical."""
    height, width = arguments.whole_number("height", height), arguments.whole_number("width", width)
    if height * width >= 2**31:
        raise InputError(f"height × width must be below 2³¹, not {height * width:,}")
    nodes = np.arange(height * width, dtype=np.int32).reshape(height, width)
    return np.column_stack(edge_ends(nodes, np.array([[0, 1], [1, 0]])))


def edge_ends(values: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values [*grid, ...] at the first and at the second end of each edge of a grid, [E, ...] each.

    Edges come a row of `steps` [D, axes] at a time, and within one in the order of their first nodes.
    """

    def end(step: np.ndarray) -> np.ndarray:
        inside = tuple(slice(-by, None) if by <= 0 else slice(-by) for by in step)
        return values[inside].reshape(-1, *values.shape[len(step) :])

    return np.concatenate([*map(end, steps)]), np.concatenate([*map(end, -steps)])
