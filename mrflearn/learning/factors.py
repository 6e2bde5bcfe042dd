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
from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import FORBIDDEN
from mrflearn.learning.problem import Batch, Problem
from mrflearn.potentials import NONE, Potential, extended

_DISAGREEMENT = 1e-12  # Marginals that differ by no more than this differ by rounding.
_ROUNDING = 1e-14  # Mass that is not worth placing.
_NEWCOMERS = 3  # States that may join a factor's few when all are priced.


class Factors(NamedTuple):
    """C nodes, or C cliques of one size, of S states. With w extended, the energy of factor c in state s is

        fixed[c, s] + Σ_k values[c, k, s] · w[positions[columns[c, k], s]]
                    + sign · Σ_j λ[links[j], labels[·, s]]

    for j in `starts[c]:starts[c + 1]`. A row of λ belongs to one place in a clique, and links it to its node.
    `fixed` may have one row, `values` one state, and `labels` one row for all of a factor's links.
    """

    fixed: np.ndarray
    values: np.ndarray
    columns: np.ndarray
    positions: np.ndarray
    sign: float
    starts: np.ndarray
    links: np.ndarray
    labels: np.ndarray
    truth: np.ndarray  # [C], states.
    nodes: np.ndarray  # [C, k]. States count through their labellings in C order.


class Marginals(NamedTuple):
    """Factor c puts `masses[c, i]` on `states[c, i]`. Places that are not in use come last, and hold −1."""

    states: np.ndarray
    masses: np.ndarray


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
        hinge = sum(price(family, own, extended(w), duals) for family, own in pairs)
        return self.problem.objective(w, hinge)

    def cut(self, marginals: Sequence[Marginals], w: np.ndarray, duals: np.ndarray) -> np.ndarray | None:
        """A plane below the hinge loss, from the nodes' marginals and the cliques' once these agree.

        Mass that has to move goes where the extended `w` and λ make it cheap. The result is None unless the
        marginals are then checked to be a feasible point of the dual.
        """
        pairs = list(zip(self.families, marginals, strict=True))
        of_nodes, joint = np.zeros((self.n_nodes, self.n_labels)), np.zeros(len(w))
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
            _add_cut(family, own, rooms, *_prices(family, w, duals), np.ones(len(w)), joint)
            if rooms.max() > _DISAGREEMENT:
                return None
        return np.delete(joint, -2)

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


def price(factors: Factors, marginals: Marginals, w: np.ndarray, duals: np.ndarray) -> float:
    """The factors' hinge loss at the extended `w`. States without mass give way to the cheapest others."""
    return _price(factors, marginals, *_prices(factors, w, duals))


def _prices(factors: Factors, w: np.ndarray, duals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
    content = b"".join(np.ascontiguousarray(array, np.float32).tobytes() for array in arrays)
    return hashlib.sha256(content).digest()


@inline
def link(factors: Factors, c: int, j: int, duals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of λ, and the label that each state has in it."""
    row = factors.links[np.uintp(factors.starts[c] + j)]
    return duals[row], factors.labels[min(j, len(factors.labels) - 1)]


@inline
def add_features(factors: Factors, c: int, s: int, mass: float, rates: np.ndarray, joint: np.ndarray) -> None:
    state, own = np.uintp(s), np.uintp(min(s, factors.values.shape[2] - 1))
    for k in range(factors.columns.shape[1]):
        i = factors.positions[factors.columns[c, k], state]
        joint[i] += mass * rates[i] * factors.values[c, k, own]


@inline
def _all_energies(factors: Factors, c: int, tables: np.ndarray, duals: np.ndarray, out: np.ndarray) -> None:
    """`tables` is `w[factors.positions]`."""
    fixed = factors.fixed[min(c, len(factors.fixed) - 1)]
    for s in range(len(out)):
        out[s] = fixed[s]
    for k in range(factors.columns.shape[1]):
        table, values = tables[factors.columns[c, k]], factors.values[c, k]
        if len(values) == 1:
            value = values[0]
            for s in range(len(out)):
                out[s] += value * table[s]
        else:
            for s in range(len(out)):
                out[s] += values[s] * table[s]
    for j in range(factors.starts[c + 1] - factors.starts[c]):
        own, labels = link(factors, c, j, duals)
        for s in range(len(out)):
            out[s] += factors.sign * own[labels[s]]


@hot_kernel
def _price(
    factors: Factors, marginals: Marginals, tables: np.ndarray, duals: np.ndarray, energies: np.ndarray
) -> float:
    (states, masses), hinge = marginals, 0.0
    for c in range(len(states)):
        _all_energies(factors, c, tables, duals, energies)
        n, truth, lowest, highest = 0, energies[factors.truth[c]], np.inf, -np.inf
        for i in range(states.shape[1]):
            s, mass = states[c, i], masses[c, i]
            states[c, i], masses[c, i] = -1, 0
            if mass > 0:
                states[c, n], masses[c, n], n = s, mass, n + 1
                lowest, highest, energies[s] = min(lowest, energies[s]), max(highest, energies[s]), np.inf
        for _ in range(_NEWCOMERS):
            best, least = 0, np.inf
            for s in range(len(energies)):
                if energies[s] < least:
                    best, least = s, energies[s]
            lowest = min(lowest, least)
            if least >= highest or n == states.shape[1]:
                break
            states[c, n], energies[best], n = best, np.inf, n + 1
        hinge += truth - lowest
    return hinge


@inline
def _take(
    factors: Factors, c: int, s: int, most: float, room: np.ndarray, ones: np.ndarray, joint: np.ndarray
) -> None:
    """Give a state as much mass as its labels have room for."""
    mass = most
    for j in range(len(room)):
        mass = min(mass, room[j, factors.labels[j, s]])
    for j in range(len(room)):
        room[j, factors.labels[j, s]] -= mass
    if mass > 0:
        add_features(factors, c, s, -mass, ones, joint)
        joint[-1] -= mass * factors.fixed[min(c, len(factors.fixed) - 1), s]


@inline
def _cheapest_with_room(labels: np.ndarray, energies: np.ndarray, room: np.ndarray) -> int:
    best, least, s, n_labels = -1, np.inf, 0, labels[-1, -1] + 1
    while s < len(energies):
        j, skipped = 0, len(energies) // n_labels
        while j < len(room) and room[j, labels[j, s]] > 0:
            j, skipped = j + 1, max(skipped // n_labels, 1)
        if j == len(room) and energies[s] < least:
            best, least = s, energies[s]
        s += skipped  # A label without room rules out all the states that share it and those before it.
    return best


@hot_kernel
def _add_cut(
    factors: Factors,
    marginals: Marginals,
    rooms: np.ndarray,
    tables: np.ndarray,
    duals: np.ndarray,
    energies: np.ndarray,
    ones: np.ndarray,
    joint: np.ndarray,
) -> None:
    """Add to `joint` the truth's features, less those of marginals that are near these and fill `rooms`.

    `rooms`, [C, k, L], holds the marginals of the factors' nodes, and is left with what no state has taken.
    A state keeps as much of its mass as its labels have room for. The room that is left fills cheapest first.
    """
    states, masses = marginals
    for c in range(len(states)):
        room = rooms[c]
        add_features(factors, c, factors.truth[c], 1.0, ones, joint)
        joint[-1] += factors.fixed[min(c, len(factors.fixed) - 1), factors.truth[c]]
        for i in range(states.shape[1]):
            if masses[c, i] > 0:
                _take(factors, c, states[c, i], masses[c, i], room, ones, joint)
        left = 0.0
        for label in range(room.shape[1]):
            left += room[0, label]
        if left < _ROUNDING:
            continue
        _all_energies(factors, c, tables, duals, energies)
        while True:
            s = _cheapest_with_room(factors.labels, energies, room)
            if s < 0:
                break
            _take(factors, c, s, 1.0, room, ones, joint)
