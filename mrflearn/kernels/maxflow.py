"""Minimum cuts by the algorithm of Boykov and Kolmogorov (2004), on flat arrays.

Two search trees grow from the source and the sink until they touch. Flow is pushed along that path, and the
trees are repaired and kept, which is what makes the method fast on the graphs of vision.
"""

from typing import NamedTuple

import numpy as np

from mrflearn.kernels.adjacency import offsets
from mrflearn.kernels.jit import hot_kernel, inline

# A node's parent is the arc that leads from it towards its tree's terminal, or one of these.
_TERMINAL, _ORPHAN, _FREE = -1, -2, -3
# The columns of a node's record. A node is in the sink's tree if SINK is 1, and its DEPTH in that tree was
# right at the time STAMP. The two NEXT columns link the active nodes and the orphans; -1 is "not listed".
_PARENT, _SINK, _STAMP, _DEPTH, _NEXT_ACTIVE, _NEXT_ORPHAN = range(6)
_FAR = 2**30


class Network(NamedTuple):
    """The topology of a flow network. Build it once with `Network.of`, and cut it any number of times.

    first:  int32 [N + 1], the arcs out of node p are `first[p]:first[p + 1]`.
    head:   int32 [2E], the node that each arc leads to.
    sister: int32 [2E], the same arc the other way.
    arcs:   int32 [E, 2], the arcs p → q and q → p of each edge (p, q).
    """

    first: np.ndarray
    head: np.ndarray
    sister: np.ndarray
    arcs: np.ndarray

    @classmethod
    def of(cls, n_nodes: int, edges: np.ndarray) -> "Network":
        """The network on these edges, [E, 2]. An edge may be repeated."""
        tails = edges.ravel()
        order = np.argsort(tails, kind="stable")
        place = np.empty(len(tails), np.int32)
        place[order] = np.arange(len(tails))
        first = offsets(np.bincount(tails, minlength=n_nodes)).astype(np.int32)
        return cls(first, tails[order ^ 1].astype(np.int32), place[order ^ 1], place.reshape(-1, 2))


def min_cut(network: Network, capacity: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """The x, bool [N], that minimises Σ_p excess[p]·x_p + Σ_arcs capacity[p → q]·(1 − x_p)·x_q.

    capacity: float64 [2E], not negative, by arc: fill it as `capacity[network.arcs] = ...`.
    excess:   float64 [N], the capacity from the source minus that to the sink.

    Where there is a choice, x_p is False. Both arrays are left holding the residual network, which has the
    same minimisers: add a change to them and cut again, and the flow so far is not found twice.
    """
    nodes = np.empty((len(excess) + 1, 6), np.int32)
    _max_flow(network, capacity, excess, nodes)
    return (nodes[:-1, _SINK] == 1) & (nodes[:-1, _PARENT] != _FREE)


@inline
def _append(nodes: np.ndarray, column: int, p: int) -> None:
    """Add p to a queue. Each queue is a ring of nodes, and the extra last record points to its end."""
    if nodes[p, column] < 0:
        end = nodes[len(nodes) - 1, column]
        if end < 0:
            nodes[p, column] = p
        else:
            nodes[p, column], nodes[end, column] = nodes[end, column], p
        nodes[len(nodes) - 1, column] = p


@inline
def _pop(nodes: np.ndarray, column: int) -> int:
    """Take the front of a queue."""
    end = nodes[len(nodes) - 1, column]
    p = nodes[end, column]
    if p == end:
        nodes[len(nodes) - 1, column] = -1
    nodes[end, column] = nodes[p, column]
    nodes[p, column] = -1
    return p


@inline
def _orphan(nodes: np.ndarray, p: int) -> None:
    nodes[p, _PARENT] = _ORPHAN
    _append(nodes, _NEXT_ORPHAN, p)


@inline
def _grow(network: Network, capacity: np.ndarray, nodes: np.ndarray, p: int) -> int:
    """Add p's free neighbours to its tree. Returns an arc from the source's tree to the sink's, or -1."""
    sink = nodes[p, _SINK]
    for out in range(network.first[p], network.first[p + 1]):
        arc = network.sister[out] if sink else out
        if capacity[arc] > 0:
            q = network.head[out]
            if nodes[q, _PARENT] == _FREE:
                _append(nodes, _NEXT_ACTIVE, q)
            elif nodes[q, _SINK] != sink:
                return arc
            elif nodes[q, _STAMP] > nodes[p, _STAMP] or nodes[q, _DEPTH] <= nodes[p, _DEPTH]:
                continue  # Otherwise the way through p is the shorter.
            nodes[q, _PARENT], nodes[q, _SINK] = network.sister[out], sink
            nodes[q, _STAMP], nodes[q, _DEPTH] = nodes[p, _STAMP], nodes[p, _DEPTH] + 1
    return -1


@inline
def _augment(
    network: Network, capacity: np.ndarray, excess: np.ndarray, nodes: np.ndarray, bridge: int
) -> None:
    """Saturate the path through `bridge`. A node whose arc to its parent is used up becomes an orphan."""
    head, sister = network.head, network.sister
    flow = capacity[bridge]
    for sink in range(2):
        p = head[bridge if sink else sister[bridge]]
        while nodes[p, _PARENT] != _TERMINAL:
            up = nodes[p, _PARENT]
            flow, p = min(flow, capacity[up if sink else sister[up]]), head[up]
        flow = min(flow, abs(excess[p]))
    capacity[bridge] -= flow
    capacity[sister[bridge]] += flow
    for sink in range(2):
        p = head[bridge if sink else sister[bridge]]
        while nodes[p, _PARENT] != _TERMINAL:
            up = nodes[p, _PARENT]
            arc = up if sink else sister[up]
            capacity[arc] -= flow
            capacity[sister[arc]] += flow
            if capacity[arc] <= 0:
                _orphan(nodes, p)
            p = head[up]
        excess[p] += flow if sink else -flow
        if excess[p] == 0:
            _orphan(nodes, p)


@inline
def _depth(head: np.ndarray, nodes: np.ndarray, start: int, now: int) -> int:
    """How far a node is from its terminal, or `_FAR` if an orphan is in the way. Stamps the path."""
    p, depth = start, 0
    while nodes[p, _STAMP] != now:
        up = nodes[p, _PARENT]
        if up == _ORPHAN:
            return _FAR
        if up == _TERMINAL:
            nodes[p, _STAMP], nodes[p, _DEPTH] = now, 1
        else:
            p, depth = head[up], depth + 1
    depth += nodes[p, _DEPTH]
    p, left = start, depth
    while nodes[p, _STAMP] != now:
        nodes[p, _STAMP], nodes[p, _DEPTH] = now, left
        p, left = head[nodes[p, _PARENT]], left - 1
    return depth


@inline
def _adopt(network: Network, capacity: np.ndarray, nodes: np.ndarray, p: int, now: int) -> None:
    """Give an orphan the parent nearest to the terminal, or free it and orphan its children."""
    first, head, sister, _ = network
    sink, parent, least = nodes[p, _SINK], _FREE, _FAR
    for out in range(first[p], first[p + 1]):
        q = head[out]
        kin = nodes[q, _SINK] == sink and nodes[q, _PARENT] != _FREE
        if kin and capacity[out if sink else sister[out]] > 0:
            depth = _depth(head, nodes, q, now)
            if depth < least:
                parent, least = out, depth
    nodes[p, _PARENT] = parent
    if parent != _FREE:
        nodes[p, _STAMP], nodes[p, _DEPTH] = now, least + 1
        return
    for out in range(first[p], first[p + 1]):
        q = head[out]
        up = nodes[q, _PARENT]
        if nodes[q, _SINK] == sink and up != _FREE:
            if capacity[out if sink else sister[out]] > 0:
                _append(nodes, _NEXT_ACTIVE, q)
            if up >= 0 and head[up] == p:
                _orphan(nodes, q)


@hot_kernel
def _max_flow(network: Network, capacity: np.ndarray, excess: np.ndarray, nodes: np.ndarray) -> None:
    first, head, sister, _ = network
    # Most paths have one arc, and need no trees.
    for p in range(len(excess)):
        if excess[p] > 0:
            for arc in range(first[p], first[p + 1]):
                flow = min(excess[p], capacity[arc], -excess[head[arc]])
                if flow > 0:
                    excess[p] -= flow
                    excess[head[arc]] += flow
                    capacity[arc] -= flow
                    capacity[sister[arc]] += flow

    nodes[len(excess), _NEXT_ACTIVE] = nodes[len(excess), _NEXT_ORPHAN] = -1
    for p in range(len(excess)):
        nodes[p, _PARENT], nodes[p, _SINK] = _TERMINAL if excess[p] else _FREE, excess[p] < 0
        nodes[p, _STAMP], nodes[p, _DEPTH], nodes[p, _NEXT_ACTIVE], nodes[p, _NEXT_ORPHAN] = 0, 1, -1, -1
        if excess[p]:
            _append(nodes, _NEXT_ACTIVE, p)

    now = 0
    while nodes[len(excess), _NEXT_ACTIVE] >= 0:
        active = _pop(nodes, _NEXT_ACTIVE)
        while nodes[active, _PARENT] != _FREE:
            bridge = _grow(network, capacity, nodes, active)
            if bridge < 0:
                break
            now += 1
            _augment(network, capacity, excess, nodes, bridge)
            while nodes[len(excess), _NEXT_ORPHAN] >= 0:
                _adopt(network, capacity, nodes, _pop(nodes, _NEXT_ORPHAN), now)
