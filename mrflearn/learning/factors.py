"""F written out as one table of factors, for the learners that do without slaves.

Every node and every clique is a factor, whose energy in each of its labellings is linear in w and λ. F is
μ·R(w) plus what each factor's truth costs above its cheapest labelling. This is the decomposition into single
cliques, whose optimum is that of edges, chains and trees too.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph, batches, join
from mrflearn.kernels.simd import FORBIDDEN
from mrflearn.learning import factor_kernels as kernels
from mrflearn.learning.factor_kernels import Factors, Marginals
from mrflearn.learning.problem import Batch, Problem
from mrflearn.potentials import NONE, Potential, extended

_DISAGREEMENT = 1e-12  # Marginals that differ by no more than this differ by rounding.


class _Part(NamedTuple):
    """Some examples side by side: their graph, its completed truth [N], and each label's loss [N, L]."""

    graph: Graph
    truth: np.ndarray
    losses: np.ndarray


class FactorTable:
    """The whole training set, on every rank, in an order that does not depend on how it was dealt out.

    λ has a row for each place in a clique, and a column for each label.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, parts = problem, _gather(problem)
        self.graphs = [part.graph for part in parts]
        self.families: list[Factors] = []
        self.n_nodes, self.n_links, self.n_labels = 0, 0, max(graph.n_labels for graph in self.graphs)
        for part in parts:
            self._add(part)

    @property
    def node_families(self) -> list[Factors]:
        return [family for family in self.families if family.sign < 0]

    def first_duals(self) -> np.ndarray:
        """A λ at which a node shares each cost with its cliques, so that they too avoid a forbidden label."""
        duals = np.zeros((self.n_links, self.n_labels))
        for nodes in self.node_families:
            degrees = np.diff(nodes.starts)
            shares = nodes.fixed / (1 + degrees[:, None])
            duals[nodes.links, : shares.shape[1]] = shares.repeat(degrees, 0)
        return duals

    def objective(self, w: np.ndarray, duals: np.ndarray, marginals: Sequence[Marginals] = ()) -> float:
        """F at (w, λ). On the way, each of the `marginals` takes in its factor's cheapest states."""
        shapes = [(len(family.truth), 0) for family in self.families]
        marginals = marginals or [Marginals(np.zeros(shape, np.int32), np.zeros(shape)) for shape in shapes]
        pairs = zip(self.families, marginals, strict=True)
        hinge = sum(kernels.price(family, own, *prices(family, extended(w), duals)) for family, own in pairs)
        return self.problem.objective(w, hinge)

    def cut(self, marginals: Sequence[Marginals], w: np.ndarray, duals: np.ndarray) -> np.ndarray | None:
        """A plane below the hinge loss, from the nodes' marginals and the cliques' once these agree.

        Mass that has to move goes where the extended `w` and λ make it cheap. The result is None unless the
        marginals are then checked to be a feasible point of the dual.
        """
        pairs = list(zip(self.families, marginals, strict=True))
        of_nodes, counts = np.zeros((self.n_nodes, self.n_labels)), np.zeros(len(w))
        for family, (states, masses) in pairs:
            if family.sign < 0:
                rows, places = np.nonzero(masses > 0)
                of_nodes[family.nodes[rows, 0], states[rows, places]] = masses[rows, places]
        totals = of_nodes.sum(axis=1, keepdims=True)
        if not (np.isfinite(totals) & (totals > 0)).all():
            return None
        of_nodes /= totals
        for family, own in pairs:
            rooms = of_nodes[family.nodes]
            kernels.add_cut(family, own, rooms, *prices(family, w, duals), np.ones(len(w)), counts)
            if rooms.max() > _DISAGREEMENT:
                return None
        return np.delete(counts, -2)

    def _add(self, part: _Part) -> None:
        cliques, first_link = [], self.n_links
        for potential in part.graph.potentials:
            sizes = (potential.cliques >= 0).sum(axis=1)
            for size in np.unique(sizes):
                chosen = np.flatnonzero(sizes == size)
                cliques.append(self._cliques(part, potential.take(chosen, potential.cliques[chosen]), size))
                self.n_links += len(cliques[-1].links)
        places = np.concatenate([np.empty(0, int), *(family.nodes.ravel() for family in cliques)])
        self.families += [self._nodes(part, places - self.n_nodes, first_link), *cliques]
        self.n_nodes += part.graph.n_nodes

    def _nodes(self, part: _Part, places: np.ndarray, first_link: int) -> Factors:
        """`places` has the node of each row of λ, from `first_link` on."""
        graph, truth, losses = part
        n, n_labels = graph.costs.shape
        index, values = [np.full((1, n_labels), NONE)], [np.zeros((n, 1, 1))]
        columns = [np.zeros((n, 1), np.uint32)]
        for unary in graph.unaries:
            own, features = unary.table(n_labels)
            rows = sum(map(len, index)) + np.arange(own[..., 0].size).reshape(own.shape[:-1])
            index.append(np.broadcast_to(own, (*own.shape[:-1], n_labels)).reshape(-1, n_labels))
            values.append(features)
            columns.append(np.broadcast_to(_unsigned(rows), features.shape[:2]))
        depth = max(own.shape[2] for own in values)
        values = [np.broadcast_to(own, (*own.shape[:2], depth)) for own in values]
        return Factors(
            np.minimum(graph.costs, FORBIDDEN, dtype=float) - losses,
            *_nonzero(np.concatenate(values, axis=1, dtype=np.float32), np.hstack(columns)),
            _unsigned(np.vstack(index) % (self.problem.n_weights + 2)),
            -1.0,
            np.append(0, np.cumsum(np.bincount(places, minlength=n))),
            _unsigned(first_link + np.argsort(places, kind="stable")),
            _unsigned(np.arange(n_labels)[None]),
            truth.astype(int),
            self.n_nodes + np.arange(n).reshape(n, 1),
        )

    def _cliques(self, part: _Part, potential: Potential, size: int) -> Factors:
        """The cliques of `potential` all have `size` nodes."""
        count, width, n_labels = len(potential), potential.index.shape[2], part.graph.n_labels
        nodes, labels = potential.cliques[:, :size], np.indices((n_labels,) * size).reshape(size, -1)
        if potential.is_pairwise:
            states, tables = potential.pair_states(n_labels).reshape(1, -1), potential.bins
            index = potential.index[:, states[0]]
        else:
            states, tables = _states(part, potential, nodes, labels.T), np.arange(count)
            index = potential.index[potential.bins[:, None], states]
        features = np.broadcast_to(potential.features, (count, *potential.features.shape[1:]))
        if features.shape[1] > 1:
            features = np.take_along_axis(features, states[:, :, None], axis=1)
        return Factors(
            np.zeros((1, labels.shape[1])),
            *_nonzero(features.transpose(0, 2, 1), tables[:, None] * width + np.arange(width)),
            _unsigned(index.transpose(0, 2, 1).reshape(-1, labels.shape[1]) % (self.problem.n_weights + 2)),
            1.0,
            size * np.arange(count + 1),
            _unsigned(self.n_links + np.arange(nodes.size)),
            _unsigned(labels),
            np.ravel_multi_index(tuple(part.truth[nodes].T), (n_labels,) * size),
            self.n_nodes + np.ascontiguousarray(nodes, int),
        )


def prices(factors: Factors, w: np.ndarray, duals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments from which a kernel finds the energies of all states, at the extended `w`."""
    return w[factors.positions], duals, np.empty(factors.positions.shape[1])


def _states(part: _Part, potential: Potential, nodes: np.ndarray, labellings: np.ndarray) -> np.ndarray:
    """The potential's state for each clique and labelling, [C, S]. A forbidden label need have none."""
    allowed = np.isfinite(part.graph.costs)[nodes[:, None], labellings]
    labels = np.where(allowed, labellings, part.truth[nodes[:, None]]).astype(np.int32)
    apart = np.arange(labels.size).reshape(-1, nodes.shape[1])
    apart = np.pad(apart, [(0, 0), (0, potential.order - nodes.shape[1])], constant_values=-1)
    copies = potential.take(np.arange(len(nodes)).repeat(len(labellings)), apart)
    return copies.checked_states(labels.ravel()).reshape(len(nodes), -1)


def _nonzero(values: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `values`, [C, G, S or 1], and `columns`, [C or 1, G], of factors, with few of the zeros."""
    absent = ~values.any(axis=2)
    kept = np.argsort(absent, axis=1, kind="stable")[:, : (~absent).sum(axis=1).max()]
    values = np.take_along_axis(values, kept[:, :, None], axis=1)
    return np.ascontiguousarray(values, np.float32), _unsigned(np.take_along_axis(columns, kept, axis=1))


def _unsigned(indices: np.ndarray) -> np.ndarray:
    """Kernels need not ask whether these count from the end."""
    return np.ascontiguousarray(indices, np.uint32)


def _gather(problem: Problem) -> list[_Part]:
    """There is one part, unless the examples' graphs differ in their layout."""
    own = [part for batch in problem.batches for part in _examples(batch)]
    parts = sorted(
        (part for share in problem.comm.gather(own) for part in share),
        key=lambda part: (part.graph.n_labels, _digest(part)),
    )
    runs = [parts[run.start : run.stop] for run in batches([part.graph for part in parts], sys.maxsize)]
    return [
        _Part(join(graphs), np.concatenate(truths), np.concatenate(losses))
        for graphs, truths, losses in (zip(*run, strict=True) for run in runs)
    ]


def _examples(batch: Batch) -> Iterator[_Part]:
    losses = batch.node_weights[:, None] * batch.losses[batch.targets, : batch.graph.n_labels]
    owners = np.repeat(np.arange(len(batch.sizes)), batch.sizes)
    for i in range(len(batch.sizes)):
        own = owners == i
        yield _Part(batch.graph.subgraph(own), batch.truth[own], losses[own])


def _digest(part: _Part) -> bytes:
    graph = part.graph
    arrays = [part.truth, part.losses, graph.costs, *(unary.features for unary in graph.unaries)]
    for p in graph.potentials:
        arrays += [p.cliques, np.broadcast_to(p.features[: len(p)], (len(p), *p.features.shape[1:]))]
    return hashlib.sha256(
        b"".join(np.ascontiguousarray(array, np.float32).tobytes() for array in arrays)
    ).digest()
