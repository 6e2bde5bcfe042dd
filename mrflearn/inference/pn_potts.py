"""Messages between nodes and Pⁿ Potts cliques, each in time linear in the labels whatever the clique's size.

Every place in a clique has a row: what its node sent the clique, less its minimum. While the node is being
visited, the row holds the clique's message instead. A clique keeps the sums of the rows ahead and behind.
"""

from typing import NamedTuple

import numpy as np

from mrflearn.energy import Energy
from mrflearn.kernels.jit import inline
from mrflearn.kernels.simd import (
    FORBIDDEN,
    LANES,
    aligned,
    load,
    minimum,
    padded,
    row_add,
    row_copy,
    row_min,
    row_subtract,
    splat,
    store,
)

_MIXED = -1


class Cliques(NamedTuple):
    """C cliques with S places in all. Clique c has the places `starts[c]:starts[c + 1]`.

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
    def of(cls, energy: Energy) -> "Cliques | None":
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
            np.append(0, np.cumsum(sizes)),
            nodes,
            np.repeat(np.arange(count, dtype=np.int32), sizes),
            np.append(0, np.cumsum(np.bincount(nodes, minlength=energy.n_nodes))),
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
