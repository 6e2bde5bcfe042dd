"""Graphs in flat arrays: runs, each node's edges, a depth-first order, and connected parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline

# A node's link is its own end of the edge to its parent, or one of these.
ROOT, UNSEEN = -1, -2


def offsets(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where runs of these sizes start, and where the last ends, as int64."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=starts[1:])
    return starts


def longest(starts: np.ndarray) -> int:
    """The size of the longest run, given their `offsets`."""
    return int((starts[1:] - starts[:-1]).max(initial=0))


class Adjacency(NamedTuple):
    """End 2e + side is that end of edge e. Node p has the ends `ends[starts[2p]:starts[2p + 2]]`.

    Those before `starts[2p + 1]` lead to nodes of a lower rank, and the rest to nodes of a higher one.
    `nodes[end]` is the node at an end, so `nodes[end ^ 1]` is its neighbour.
    """

    starts: np.ndarray
    ends: np.ndarray
    nodes: np.ndarray

    @classmethod
    def of(cls, edges: np.ndarray, rank: np.ndarray) -> "Adjacency":
        """From int32 `edges` [E, 2] and the `rank` [N] of each node."""
        adjacency = cls(np.zeros(2 * len(rank) + 1, np.int32), np.empty(edges.size, np.int32), edges.ravel())
        _sort_ends(adjacency, rank)
        return adjacency


@hot_kernel
def _sort_ends(adjacency: Adjacency, rank: np.ndarray) -> None:
    """A counting sort."""
    starts, ends, nodes = adjacency
    for end in range(len(nodes)):
        starts[2 * nodes[end] + (rank[nodes[end ^ 1]] > rank[nodes[end]])] += 1
    for i in range(1, len(starts)):
        starts[i] += starts[i - 1]
    for end in range(len(nodes) - 1, -1, -1):
        i = 2 * nodes[end] + (rank[nodes[end ^ 1]] > rank[nodes[end]])
        starts[i] -= 1
        ends[starts[i]] = end


def depth_first(edges: np.ndarray, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in depth-first order, and each node's link, both int32 [N].

    Stored duals lie in this order, so it must not change.
    """
    order, links = np.zeros(n_nodes, np.int32), np.full(n_nodes, UNSEEN, np.int32)
    adjacency = Adjacency.of(edges, order)
    _search(adjacency, adjacency.starts[2::2].copy(), order, links)
    return order, links


@hot_kernel
def _search(adjacency: Adjacency, tried: np.ndarray, order: np.ndarray, links: np.ndarray) -> None:
    """Node p has followed its ends from `tried[p]` on."""
    starts, ends, nodes = adjacency
    found = 0
    for root in range(len(order)):
        if links[root] != UNSEEN:
            continue
        order[found], links[root], p, found = root, ROOT, root, found + 1
        while tried[p] > starts[2 * p] or p != root:
            if tried[p] == starts[2 * p]:
                p = nodes[links[p] ^ 1]
                continue
            tried[p] -= 1
            end = ends[tried[p]] ^ 1
            if links[nodes[end]] == UNSEEN:
                p = nodes[end]
                order[found], links[p], found = p, end, found + 1


@inline
def find_part(parts: np.ndarray, p: int) -> int:
    """The node that stands for p's part, where each node points towards it. Halves the path."""
    while parts[p] != p:
        parts[p] = parts[parts[p]]
        p = parts[p]
    return p
