"""Each node's edges, for kernels that visit one node at a time."""

from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel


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


@hot_kernel
def breadth_first(adjacency: Adjacency, order: np.ndarray, rank: np.ndarray) -> int:
    """Fill in `order` and its inverse `rank`, which starts as -1. Returns the number of components."""
    starts, ends, nodes = adjacency
    found = root = components = 0
    for visited in range(len(order)):
        if visited == found:
            while rank[root] >= 0:
                root += 1
            order[found], rank[root] = root, found
            found, components = found + 1, components + 1
        p = order[visited]
        for i in range(starts[2 * p], starts[2 * p + 2]):
            q = nodes[ends[i] ^ 1]
            if rank[q] < 0:
                order[found], rank[q] = q, found
                found += 1
    return components
