"""Local search on edges: the best labels for a random forest of nodes, given those of all the others."""

import numpy as np

from mrflearn.inference.frozen import Adjacency, FrozenGraph
from mrflearn.kernels.jit import ONE, ZERO, hot_kernel
from mrflearn.kernels.simd import aligned, row_add, row_argmin, row_copy
from mrflearn.potentials.messages import EdgeCosts, add_costs, send

# What `_grow` records for a node in place of its own end of the edge to its parent.
_ROOT, _OUTSIDE, _UNSEEN = -1, -2, -3


def tree_move(frozen: FrozenGraph, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labels that are no worse, in a graph without cliques."""
    n, width = frozen.unary.shape
    members, links = np.empty(n, np.int32), np.full(n, _UNSEEN, np.int32)
    size = _grow(frozen.adjacency, rng.random((n,)), members, links, np.empty(n, np.int32), np.zeros(n, bool))
    labels, scratch = labels.copy(), (aligned(n, width), aligned(2, width), np.empty(width, np.int32))
    _relabel(frozen.edges, frozen.adjacency, frozen.unary, members[:size], links, labels, *scratch)
    return labels


@hot_kernel
def _grow(
    adjacency: Adjacency,
    chance: np.ndarray,
    members: np.ndarray,
    links: np.ndarray,
    waiting: np.ndarray,
    offered: np.ndarray,
) -> int:
    """Grow trees from nodes that have at most one edge to those already taken. Returns how many it took."""
    starts, ends, nodes = adjacency
    n = len(links)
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
        link = _ROOT
        for i in range(starts[2 * p], starts[2 * p + 2]):
            if links[nodes[ends[i] ^ 1]] >= _ROOT:
                link = ends[i] if link == _ROOT else _OUTSIDE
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
    edges: EdgeCosts,
    adjacency: Adjacency,
    unary: np.ndarray,
    members: np.ndarray,
    links: np.ndarray,
    labels: np.ndarray,
    beliefs: np.ndarray,
    rows: np.ndarray,
    work: np.ndarray,
) -> None:
    """Dynamic programming over `members`, in which parents come first. `beliefs` starts as zeros."""
    starts, ends, nodes = adjacency
    for turn in range(len(members) - 1, -1, -1):
        p = members[turn]
        row_add(beliefs, p, unary, p)
        for i in range(starts[2 * p], starts[2 * p + 2]):
            end = ends[i] ^ 1
            if links[nodes[end]] == _OUTSIDE:
                add_costs(edges, end >> 1, end & 1, labels[nodes[end]], beliefs, p)
        if links[p] != _ROOT:
            row_copy(rows, ZERO, beliefs, p)
            send(edges, links[p] >> 1, links[p] & 1, rows, ZERO, rows, ONE, work)
            row_add(beliefs, nodes[links[p] ^ 1], rows, ONE)
    for p in members:
        if links[p] != _ROOT:
            end = links[p] ^ 1
            add_costs(edges, end >> 1, end & 1, labels[nodes[end]], beliefs, p)
        labels[p] = row_argmin(beliefs, p)
