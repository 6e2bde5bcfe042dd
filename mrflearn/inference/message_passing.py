"""Sequential message passing: TRW-S (Kolmogorov 2006, 2015) and max-product belief propagation.

TRW-S is dual decomposition over chains that follow the order of the nodes. A node shares its belief out
among the chains through it; belief propagation gives each of them all of it, and so loses the bound.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from mrflearn.energy import Energy, Sweep
from mrflearn.kernels.adjacency import offsets
from mrflearn.kernels.jit import Arrays, hot_kernel, inline
from mrflearn.kernels.simd import (
    FORBIDDEN,
    LANES,
    aligned,
    load,
    minimum,
    padded,
    row_add,
    row_argmin,
    row_copy,
    row_min,
    row_subtract,
    splat,
    store,
)
from mrflearn.potentials.messages import EdgeCosts, add_costs, send

# Slack spreads over flat regions as slowly as heat does. Momentum takes it there in a quarter of the passes.
_MOMENTUM = 0.88
# What is left of the momentum after each pass in which it lowered the bound.
_MOMENTUM_DECAY = 0.9
# The common label of nodes that have none.
_MIXED = -1


class Messages:
    """Keeps a row for each edge (the message that the next sweep reads, then replaces) and clique place.

    The energy may have edges and Pⁿ Potts cliques.
    """

    def __init__(self, energy: Energy) -> None:
        self._energy, self._cliques, self._n_edges = energy, Cliques.of(energy), len(energy.pairwise)
        degrees, places = np.diff(energy.sweep.adjacency.starts).reshape(-1, 2), 0
        if self._cliques is not None:
            degrees, places = degrees + self._cliques.degrees(), len(self._cliques.nodes)
        # In a forest, whole beliefs sent from the leaves to the roots are dynamic programming.
        chains = np.ones(len(degrees)) if energy.sweep.is_forest else np.maximum(*degrees.T).clip(1)
        self._shares = (1 / chains).astype(np.float32)
        self._messages = aligned(self._n_edges + places, energy.unary.shape[1])
        self._previous: np.ndarray | None = None
        self._momentum, self._bound = _MOMENTUM, -np.inf
        self._labels = np.zeros(len(degrees), np.int32)

    def ascend(self, passes: int) -> tuple[float, np.ndarray]:
        """Run TRW-S, and return the best of its bounds and the last pass's labels."""
        best = -np.inf
        for left in reversed(range(passes)):
            if self._bound > -np.inf:
                self._apply_momentum()
            bound = self._energy.constant + self._pass(self._messages, self._shares, decide=not left)
            if bound < self._bound:
                self._momentum *= _MOMENTUM_DECAY
            self._bound, best = bound, max(best, bound)
        return best, self._labels

    def propagate(self, blend: float = 1) -> np.ndarray:
        """The labels after a pass whose shares lie between those of TRW-S (0) and belief propagation (1)."""
        self._previous = None
        self._pass(self._messages, self._shares + np.float32(blend) * (1 - self._shares), decide=True)
        return self._labels

    def beliefs(self) -> np.ndarray:
        """The `beliefs` of a `Solution`: unaries plus incoming messages after one more pass.

        It is made on a copy, in the room that the momentum had, so that asking changes no labels.
        """
        self._previous = None
        beliefs = aligned(*self._energy.unary.shape)
        self._pass(self._messages.copy(), self._shares, beliefs=beliefs)
        beliefs = beliefs[:, : self._energy.n_labels]
        beliefs[beliefs > FORBIDDEN / 2] = np.inf
        return beliefs - beliefs.min(axis=1, keepdims=True)

    def _apply_momentum(self) -> None:
        """Carry on the way that the last pass went. A sweep's bound holds whatever it starts from."""
        if self._previous is None:
            self._previous = self._messages.copy()
        else:
            _extrapolate(self._messages, self._previous, np.float32(self._momentum))

    def _pass(
        self, rows: np.ndarray, shares: np.ndarray, *, decide: bool = False, beliefs: np.ndarray | None = None
    ) -> float:
        """Sweep down the ranks and up again."""
        energy, width, no_labels = self._energy, rows.shape[1], self._labels[:0]
        beliefs = aligned(1, width) if beliefs is None else beliefs
        state = energy.unary, shares, rows[: self._n_edges], rows[self._n_edges :], beliefs
        scratch = aligned(2, width), np.empty(width, np.int32)
        sweep = partial(_sweep, energy.edges, energy.sweep, self._cliques, state + scratch)
        down, up = sweep(0, no_labels), sweep(1, self._labels if decide else no_labels)
        return down if energy.sweep.is_forest else up


@hot_kernel
def _extrapolate(messages: np.ndarray, previous: np.ndarray, momentum: np.float32) -> None:
    for i in range(len(messages)):
        for j in range(0, messages.shape[1], LANES):
            now = load(messages, i, j)
            store(messages, i, j, now + splat(momentum) * (now - load(previous, i, j)))
            store(previous, i, j, now)


@hot_kernel
def _sweep(
    edges: EdgeCosts, sweep: Sweep, cliques: "Cliques | None", state: Arrays, upwards: int, labels: np.ndarray
) -> float:
    """Visit every node and return the bound. `labels` may be empty, and `beliefs` may have only one row."""
    order, (starts, ends, nodes), _ = sweep
    unary, shares, messages, places, beliefs, rows, work = state
    bound = 0.0
    for turn in range(len(order)):
        p = order[turn if upwards else len(order) - 1 - turn]
        b = min(p, len(beliefs) - 1)
        ahead = range(starts[2 * p + upwards], starts[2 * p + upwards + 1])
        behind = range(starts[2 * p + 1 - upwards], starts[2 * p + 2 - upwards])
        row_copy(beliefs, b, unary, p)
        for i in ahead:
            row_add(beliefs, b, messages, ends[i] >> 1)
        if len(labels):
            row_copy(rows, 1, beliefs, b)
        for i in behind:
            row_add(beliefs, b, messages, ends[i] >> 1)
        if cliques is not None:
            own = cliques.places[cliques.node_starts[p] : cliques.node_starts[p + 1]]
            for s in own:
                receive(cliques, s, places, edges.labels)
                row_add(beliefs, b, places, s)

        if len(labels):
            # Taking the labels behind as given settles ties the same way in neighbours.
            for i in behind:
                end = ends[i] ^ 1
                add_costs(edges, end >> 1, end & 1, labels[nodes[end]], rows, 1)
            if cliques is not None:
                for s in own:
                    add_given_behind(cliques, s, places, rows, 1)
            labels[p] = row_argmin(rows, 1)

        share, sent = shares[p], len(ahead)
        for i in ahead:
            e = ends[i] >> 1
            for j in range(0, unary.shape[1], LANES):
                store(rows, 0, j, splat(share) * load(beliefs, b, j) - load(messages, e, j))
            bound += float(send(edges, e, ends[i] & 1, rows, 0, messages, e, work))
        if cliques is not None:
            for s in own:
                if len(labels):
                    note_label(cliques, s, labels[p])
                low, count = send_share(cliques, s, places, beliefs, b, share)
                bound, sent = bound + float(low), sent + count
        kept = 1 - np.float64(share) * sent
        if kept:
            bound += kept * row_min(beliefs, b)
    return bound


class Cliques(NamedTuple):
    """C Pⁿ Potts cliques with S places in all. Clique c has the places `starts[c]:starts[c + 1]`.

    A message takes time linear in the labels, whatever the clique's size. Every place has a row: what its
    node sent the clique, less its minimum. While the node is being visited, the row holds the clique's
    message instead. A clique keeps the sums of the rows ahead and behind.

    nodes, owners:        int32 [S], the node and the clique of each place.
    node_starts, places:  node p has the places `places[node_starts[p]:node_starts[p + 1]]`.
    uniform, mixed:       float32 [C, padded labels] and [C], the costs.
    repulsive:            bool [C], whether some uniform labelling costs more than a mixed one.
    ahead, behind:        float32 [C, padded labels], the sums during a sweep.
    visited, common:      int32 [C], how many nodes are behind, and the label that they all took.
    """

    starts: np.ndarray
    nodes: np.ndarray
    owners: np.ndarray
    node_starts: np.ndarray
    places: np.ndarray
    uniform: np.ndarray
    mixed: np.ndarray
    repulsive: np.ndarray
    ahead: np.ndarray
    behind: np.ndarray
    visited: np.ndarray
    common: np.ndarray

    @classmethod
    def of(cls, energy: Energy) -> Self | None:
        """The energy's Pⁿ Potts cliques, if it has any."""
        if not (potentials := [p for p in energy.potentials if p.by_agreement]):
            return None
        nodes = np.concatenate([p.cliques[p.cliques >= 0] for p in potentials])
        sizes = np.concatenate([(p.cliques >= 0).sum(axis=1) for p in potentials])
        costs = np.concatenate([np.broadcast_to(p.costs(energy.w), (len(p), p.n_states)) for p in potentials])
        count, labels = len(costs), costs.shape[1] - 1
        uniform, ahead, behind = (aligned(count, padded(labels)) for _ in range(3))
        uniform[:, :labels] = costs[:, :labels]
        highest = costs[:, :labels].max(axis=1)
        mixed = np.where(sizes > 1, costs[:, labels], highest)  # One node alone is never mixed.
        return cls(
            offsets(sizes),
            nodes,
            np.repeat(np.arange(count, dtype=np.int32), sizes),
            offsets(np.bincount(nodes, minlength=energy.n_nodes)),
            np.argsort(nodes, kind="stable").astype(np.int32),
            uniform,
            mixed,
            highest > mixed,
            ahead,
            behind,
            np.zeros(count, np.int32),
            np.zeros(count, np.int32),
        )

    def degrees(self) -> np.ndarray:
        """How many of each node's cliques have a lower node, and how many a higher one, [N, 2]."""
        outermost = (extreme.reduceat(self.nodes, self.starts[:-1]) for extreme in (np.minimum, np.maximum))
        total = np.diff(self.node_starts)
        return np.stack([total - np.bincount(ends, minlength=len(total)) for ends in outermost], axis=1)


@inline
def receive(cliques: Cliques, s: int, rows: np.ndarray, n_labels: int) -> None:
    """Replace the row of place s with the clique's min-marginals there."""
    c = cliques.owners[s]
    if cliques.visited[c]:
        row_subtract(cliques.ahead, c, rows, s)
    else:
        row_copy(cliques.ahead, c, cliques.uniform, c)
        for j in range(0, rows.shape[1], LANES):
            store(cliques.behind, c, j, splat(0.0))
        for other in range(cliques.starts[c], cliques.starts[c + 1]):
            if other != s:
                low = splat(row_min(rows, other))  # Momentum may have moved it off 0.
                for j in range(0, rows.shape[1], LANES):
                    store(rows, other, j, load(rows, other, j) - low)
                row_add(cliques.ahead, c, rows, other)
    mixed = cliques.mixed[c]
    for j in range(0, rows.shape[1], LANES):
        store(rows, s, j, minimum(load(cliques.ahead, c, j) + load(cliques.behind, c, j), splat(mixed)))
    if cliques.repulsive[c]:
        for label in range(n_labels):
            if cliques.uniform[c, label] > mixed:
                uniform = cliques.ahead[c, label] + cliques.behind[c, label]
                rows[s, label] = min(uniform, mixed + _dissent(cliques, s, label, rows, n_labels))


@inline
def _dissent(cliques: Cliques, s: int, label: int, rows: np.ndarray, n_labels: int) -> np.float32:
    """The least that any other node of the clique pays not to take this label."""
    c, least = cliques.owners[s], FORBIDDEN
    for other in range(cliques.starts[c], cliques.starts[c + 1]):
        if other != s and least > 0:
            for a in range(n_labels):
                if a != label:
                    least = min(least, rows[other, a])
    return least


@inline
def add_given_behind(cliques: Cliques, s: int, rows: np.ndarray, out: np.ndarray, o: int) -> None:
    """Add to `out[o]` the clique's message, were the nodes behind to keep their labels."""
    c = cliques.owners[s]
    label = cliques.common[c]
    if not cliques.visited[c]:
        row_add(out, o, rows, s)
    elif label != _MIXED:
        extra = cliques.ahead[c, label] - cliques.mixed[c]
        if extra < 0 or _is_last(cliques, c):
            out[o, label] += extra


@inline
def note_label(cliques: Cliques, s: int, label: int) -> None:
    c = cliques.owners[s]
    cliques.common[c] = label if not cliques.visited[c] or cliques.common[c] == label else _MIXED


@inline
def send_share(
    cliques: Cliques, s: int, rows: np.ndarray, beliefs: np.ndarray, b: int, share: np.float32
) -> tuple[np.float32, int]:
    """Send a share of `beliefs[b]` if nodes are ahead. Returns the constant taken out, and 1 if it sent."""
    c = cliques.owners[s]
    if _is_last(cliques, c):
        cliques.visited[c] = 0
        return np.float32(0), 0
    cliques.visited[c] += 1
    for j in range(0, rows.shape[1], LANES):
        store(rows, s, j, splat(share) * load(beliefs, b, j) - load(rows, s, j))
    low = row_min(rows, s)
    for j in range(0, rows.shape[1], LANES):
        store(rows, s, j, load(rows, s, j) - splat(low))
    row_add(cliques.behind, c, rows, s)
    return low, 1


@inline
def _is_last(cliques: Cliques, c: int) -> bool:
    return cliques.visited[c] + 1 == cliques.starts[c + 1] - cliques.starts[c]
