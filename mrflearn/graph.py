"""A random field whose energy is linear in the weights."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import FORBIDDEN, LANES, aligned, padded, splat, store
from mrflearn.potentials import Potential, extended
from mrflearn.potentials.unary import UnaryFeatures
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
    schedule:   a subclass of `inference.driver.Schedule` that predicts in place of the default.
    """

    costs: np.ndarray
    potentials: Sequence[Potential] = ()
    unaries: Sequence[UnaryFeatures] = ()
    schedule: Callable[["Graph", np.ndarray], Any] | None = None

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
        costs = self.costs[lo:hi]
        out = aligned(len(costs), padded(self.n_labels))
        _pad(arguments.plain(costs), out)
        for unary in self.unaries:
            unary.add_costs(w, self.n_labels, lo, out)
        return out

    def joint_features(self, labels: np.ndarray, n_weights: int) -> np.ndarray:
        """The features of a labelling, [n_weights + 2]. The last entry is its fixed cost."""
        labels = self.labelling(labels)
        nodes = np.arange(self.n_nodes, dtype=np.int32)
        counts = np.zeros(n_weights + 2)
        counts[-1] = self.costs[nodes, labels].sum(dtype=np.float64)
        if counts[-1] == np.inf:  # A table need have no state for a forbidden label.
            return counts
        for unary in self.unaries:
            unary.add_features(nodes, labels, np.ones(self.n_nodes), counts)
        for potential in self.potentials:
            potential.add_features(labels, counts)
        return counts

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
        unaries = [replace(unary, features=unary.features[keep]) for unary in self.unaries]
        return Graph(self.costs[keep], potentials, unaries, self.schedule)

    def labelling(self, labels: np.ndarray) -> np.ndarray:
        """The argument `labels` as int32 [N], if it has a label for each node."""
        labels = arguments.indices("labels", labels)
        if labels.shape != (self.n_nodes,):
            raise InputError(
                f"labels must have shape ({self.n_nodes},), one for each node, not {labels.shape}"
            )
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
            if fault := unary.validate(costs, n_weights):
                raise InputError(f"the unary features of unaries[{i}] {fault}")
        for i, potential in enumerate(self.potentials):
            if len(potential) and (fault := potential.validate(costs, n_weights)):
                raise InputError(f"potentials[{i}], a {type(potential).__name__} potential, {fault}")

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

        def layout(graph: Graph) -> tuple[object, ...]:
            unaries = [(type(unary), unary.offset, unary.features.shape[1:]) for unary in graph.unaries]
            return graph.n_labels, len(graph.potentials), unaries

        return layout(self) == layout(other) and all(
            mine.joins(theirs) for mine, theirs in zip(self.potentials, other.potentials, strict=True)
        )


def _members(name: str, given: Any, kind: type) -> list[Any]:
    if not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of {kind.__name__} objects, not one {type(given).__name__}")
    members = list(given)
    for i, member in enumerate(members):
        arguments.instance(f"{name}[{i}]", member, kind)
    return members


@hot_kernel
def _pad(costs: np.ndarray, out: np.ndarray) -> None:
    for p in range(len(out)):
        store(out, p, out.shape[1] - LANES, splat(FORBIDDEN))
        for label in range(costs.shape[1]):
            out[p, label] = min(np.float32(costs[p, label]), FORBIDDEN)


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
        [replace(parts[0], features=np.concatenate([part.features for part in parts])) for parts in unaries],
        graphs[0].schedule,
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
    across = np.stack([nodes[:, :-1].ravel(), nodes[:, 1:].ravel()], axis=1)
    down = np.stack([nodes[:-1].ravel(), nodes[1:].ravel()], axis=1)
    return np.concatenate([across, down])
