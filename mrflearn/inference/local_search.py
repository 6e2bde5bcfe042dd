"""Three ways to a labelling that is no worse: fusion with another, single changes, and moves on trees."""

import numpy as np

from mrflearn.energy import Energy
from mrflearn.kernels.adjacency import ROOT, UNSEEN, Adjacency, find_part
from mrflearn.kernels.jit import Arrays, hot_kernel
from mrflearn.kernels.simd import aligned, row_add, row_argmin, row_copy
from mrflearn.potentials import Potential, extended
from mrflearn.potentials.messages import EdgeCosts, add_costs, send

_MOST_DESCENTS = 50
# The link of a node that `_grow` leaves out.
_OUTSIDE = UNSEEN - 1


def fuse(energy: Energy, labels: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, float]:
    """`labels` with the parts in which `other` is better, and the energy that this saves.

    Where two labellings differ, the nodes fall into parts that share no clique. Each part can be taken from
    either whatever becomes of the others, so the result is at least as good as both: in each connected
    component of the graph, and in each patch of an image.
    """
    differs, weights = other != labels, extended(energy.w)
    nodes = np.flatnonzero(differs)
    parts, savings = np.arange(len(labels), dtype=np.int32), np.zeros(len(labels))
    savings[nodes] = energy.unary[nodes, labels[nodes]]
    savings[nodes] -= energy.unary[nodes, other[nodes]]
    for potential in energy.potentials:
        members = np.empty(len(potential), np.int32)
        _join(potential.cliques, differs, parts, members)
        if len(touched := np.flatnonzero(members >= 0)):
            before, after = (_energies(potential, touched, weights, own) for own in (labels, other))
            savings += np.bincount(members[touched], before - after, len(labels))
    _flatten(parts, nodes)
    by_part = np.bincount(parts[nodes], savings[nodes])
    fused, taken = labels.copy(), nodes[by_part[parts[nodes]] > 0]
    fused[taken] = other[taken]
    return fused, float(by_part[by_part > 0].sum())


def _energies(potential: Potential, chosen: np.ndarray, w: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The energy of each chosen clique, at extended weights."""
    states, (rows, columns, _) = potential.checked_states(labels)[chosen], potential.features.shape
    features = potential.features[chosen if rows > 1 else [0], states if columns > 1 else 0]
    bins = potential.bins.take(chosen, mode="clip")
    return np.einsum("cg,cg->c", features, w[potential.index[bins, states]])


@hot_kernel
def _join(cliques: np.ndarray, differs: np.ndarray, parts: np.ndarray, members: np.ndarray) -> None:
    """Unite the differing nodes of each clique, and note one of them in `members`, or -1."""
    for c in range(len(cliques)):
        members[c] = -1
        for i in range(cliques.shape[1]):
            p = cliques[c, i]
            if p >= 0 and differs[p]:
                if members[c] < 0:
                    members[c] = find_part(parts, p)
                parts[find_part(parts, p)] = members[c]


@hot_kernel
def _flatten(parts: np.ndarray, nodes: np.ndarray) -> None:
    for p in nodes:
        parts[p] = find_part(parts, p)


def descend(energy: Energy, labels: np.ndarray) -> np.ndarray:
    """Iterated conditional modes. In each step, at most one node of a clique moves."""
    labels, nodes = labels.copy(), np.arange(len(labels))
    for _ in range(_MOST_DESCENTS):
        costs = energy.local_costs(labels)
        wanted = costs.argmin(axis=1)
        gains = costs[nodes, labels] - costs[nodes, wanted]
        moving = gains > 0
        if not moving.any():
            break
        for potential in energy.potentials:
            _give_way(potential.cliques, gains, moving)
        labels[moving] = wanted[moving]
    return labels


@hot_kernel
def _give_way(cliques: np.ndarray, gains: np.ndarray, moving: np.ndarray) -> None:
    """Of each clique's moving nodes, leave only the one that gains most."""
    for c in range(len(cliques)):
        leader = -1
        for i in range(cliques.shape[1]):
            p = cliques[c, i]
            if p >= 0 and moving[p]:
                if leader < 0 or gains[p] > gains[leader]:
                    leader, p = p, leader
                if p >= 0:
                    moving[p] = False


def tree_move(energy: Energy, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best labels for a random forest of nodes, given all others. The energy must have edges alone."""
    (n, width), adjacency = energy.unary.shape, energy.sweep.adjacency
    members, links = np.empty(n, np.int32), np.full(n, UNSEEN, np.int32)
    size = _grow(adjacency, rng.random((n,)), members, links, (np.empty(n, np.int32), np.zeros(n, bool)))
    labels, scratch = labels.copy(), (aligned(n, width), aligned(2, width), np.empty(width, np.int32))
    _relabel(energy.edges, adjacency, energy.unary, (members[:size], links), labels, scratch)
    return labels


@hot_kernel
def _grow(
    adjacency: Adjacency, chance: np.ndarray, members: np.ndarray, links: np.ndarray, scratch: Arrays
) -> int:
    """Grow trees from nodes that have at most one edge to those already taken. Returns how many it took."""
    (starts, ends, nodes), (waiting, offered), n = adjacency, scratch, len(links)
    size = count = 0
    root = int(chance[0] * n)
    for turn in range(n):
        if count:
            # Choosing among the latest few keeps the trees long, and their rows close in memory.
            i = count - 1 - int(chance[turn] * min(count, 4))
            p, count = waiting[i], count - 1
            waiting[i] = waiting[count]
        else:
            while offered[root]:
                root = (root + 1) % n
            p, offered[root] = root, True
        link = ROOT
        for i in range(starts[2 * p], starts[2 * p + 2]):
            if links[nodes[ends[i] ^ 1]] >= ROOT:
                link = ends[i] if link == ROOT else _OUTSIDE
        links[p] = link
        if link != _OUTSIDE:
            members[size], size = p, size + 1
            for i in range(starts[2 * p], starts[2 * p + 2]):
                q = nodes[ends[i] ^ 1]
                if not offered[q]:
                    waiting[count], offered[q], count = q, True, count + 1
    return size


@hot_kernel
def _relabel(
    edges: EdgeCosts, graph: Adjacency, unary: np.ndarray, trees: Arrays, labels: np.ndarray, scratch: Arrays
) -> None:
    """Dynamic programming over `members`, in which parents come first. `beliefs` starts as zeros."""
    (starts, ends, nodes), (members, links), (beliefs, rows, work) = graph, trees, scratch
    for turn in range(len(members) - 1, -1, -1):
        p = members[turn]
        row_add(beliefs, p, unary, p)
        for i in range(starts[2 * p], starts[2 * p + 2]):
            end = ends[i] ^ 1
            if links[nodes[end]] == _OUTSIDE:
                add_costs(edges, end >> 1, end & 1, labels[nodes[end]], beliefs, p)
        if links[p] != ROOT:
            row_copy(rows, 0, beliefs, p)
            send(edges, links[p] >> 1, links[p] & 1, rows, 0, rows, 1, work)
            row_add(beliefs, nodes[links[p] ^ 1], rows, 1)
    for turn in range(len(members)):
        p = members[turn]
        if links[p] != ROOT:
            end = links[p] ^ 1
            add_costs(edges, end >> 1, end & 1, labels[nodes[end]], beliefs, p)
        labels[p] = row_argmin(beliefs, p)
