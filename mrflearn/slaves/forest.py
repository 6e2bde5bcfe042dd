"""Trees of edges, solved by dynamic programming. Chains and single edges are trees too."""

from functools import cached_property
from typing import Self

import numpy as np

from mrflearn.kernels.jit import ZERO, hot_kernel, inline, kernel
from mrflearn.kernels.simd import (
    LANES,
    aligned,
    prefetch,
    row_add,
    row_argmin,
    row_copy,
    row_min,
    row_subtract,
)
from mrflearn.potentials import Potential
from mrflearn.potentials.messages import POTTS, EdgeCosts, best_reply, send
from mrflearn.slaves import potts_chains
from mrflearn.slaves.base import Exchanging, Slots, transfer

# The part of its min-marginals that a node transfers while many others still wait for their turn. Taking all
# would leave nothing for its neighbours.
_PART = np.float32(0.1)


class Forest(Exchanging):
    """Each slave is a tree whose slots are in depth-first order.

    Every slot but a root has one edge to its parent, and the edges are in the order of those slots.
    """

    is_local = True

    @classmethod
    def of(
        cls, potential: Potential, chosen: np.ndarray, n_labels: int, shares: np.ndarray | None = None
    ) -> Self:
        """The trees formed by the chosen edges of a potential, which must hold no cycle."""
        edges = potential.cliques[chosen]
        nodes, starts, order, slots = _depth_first(edges, int(edges.max()) + 1)
        part = potential.take(chosen[order], slots, None if shares is None else shares[order])
        return cls(nodes, starts, [part], n_labels)

    def prepare(self, w: np.ndarray) -> EdgeCosts:
        return self.potentials[0].edge_costs(w, self.n_labels)

    def minimize(self, prepared: EdgeCosts, theta: np.ndarray, labels: np.ndarray, lo: int, hi: int) -> None:
        (beliefs, lows), task = self._scratch(theta, lo, hi), (self.starts, theta, labels, lo, hi)
        if self._is_potts_chains(prepared):
            potts_chains.minimize(prepared, *task, beliefs, lows, np.empty_like(lows))
        else:
            messages, work = aligned(*beliefs.shape), np.empty(theta.shape[1], np.int32)
            _minimize(prepared, self.potentials[0].cliques, *task, beliefs, messages, lows, work)

    def average(self, prepared: EdgeCosts, slots: Slots, base: int, lo: int, hi: int) -> None:
        (beliefs, lows), task = self._scratch(slots.theta, lo, hi), (self.starts, slots, base, lo, hi, _PART)
        if self._is_potts_chains(prepared):
            potts_chains.average(prepared, *task, beliefs, lows, np.empty_like(lows))
        else:
            messages, work = aligned(*beliefs.shape), np.empty(slots.theta.shape[1], np.int32)
            _exchange(prepared, self.potentials[0].cliques, *task, beliefs, messages, lows, work)

    def _scratch(self, theta: np.ndarray, lo: int, hi: int) -> tuple[np.ndarray, np.ndarray]:
        """A belief and its minimum for each node of the largest tree, and one more belief as scratch."""
        size = int(np.diff(self.starts[lo : hi + 1]).max())
        return aligned(size + 1, theta.shape[1]), np.empty(size, np.float32)

    def _is_potts_chains(self, edges: EdgeCosts) -> bool:
        return (
            edges.kind == POTTS and self._is_plain and bool((edges.tables[:, 1] >= edges.tables[:, 0]).all())
        )

    @cached_property
    def _is_plain(self) -> bool:
        """Whether every tree is a chain and no feature is negative."""
        ends, features = self.potentials[0].cliques, self.potentials[0].features
        return bool((np.abs(ends[:, 0] - ends[:, 1]) == 1).all() and features.min() >= 0)


@inline
def _parent(cliques: np.ndarray, e: int, s: int) -> tuple[int, int]:
    """The other end of edge e, and the side that slot s is on."""
    return cliques[e, 0] + cliques[e, 1] - s, 1 if cliques[e, 1] == s else ZERO


@inline
def _collect(
    edges: EdgeCosts,
    cliques: np.ndarray,
    tree: int,
    first: int,
    end: int,
    theta: np.ndarray,
    base: int,
    beliefs: np.ndarray,
    messages: np.ndarray,
    lows: np.ndarray,
    work: np.ndarray,
) -> None:
    """Send messages from the leaves to the root. Each belief then covers its node's subtree."""
    for s in range(first, end):
        row_copy(beliefs, s - first, theta, base + s)
    for s in range(end - 1, first, -1):
        e, i = s - tree - 1, s - first
        parent, side = _parent(cliques, e, s)
        lows[i] = send(edges, e, side, beliefs, i, messages, i, work)
        row_add(beliefs, parent - first, messages, i)


@hot_kernel
def _minimize(
    edges: EdgeCosts,
    cliques: np.ndarray,
    starts: np.ndarray,
    theta: np.ndarray,
    labels: np.ndarray,
    lo: int,
    hi: int,
    beliefs: np.ndarray,
    messages: np.ndarray,
    lows: np.ndarray,
    work: np.ndarray,
) -> None:
    for tree in range(lo, hi):
        first, end = starts[tree], starts[tree + 1]
        _collect(edges, cliques, tree, first, end, theta, ZERO, beliefs, messages, lows, work)
        labels[first] = row_argmin(beliefs, ZERO)
        for s in range(first + 1, end):
            e, i = s - tree - 1, s - first
            parent, side = _parent(cliques, e, s)
            labels[s] = best_reply(edges, e, 1 - side, labels[parent], beliefs, i, lows[i])


@hot_kernel
def _exchange(
    edges: EdgeCosts,
    cliques: np.ndarray,
    starts: np.ndarray,
    slots: Slots,
    base: int,
    lo: int,
    hi: int,
    part: np.float32,
    beliefs: np.ndarray,
    messages: np.ndarray,
    lows: np.ndarray,
    work: np.ndarray,
) -> None:
    theta, labels, scratch = slots.theta, slots.labels, len(beliefs) - 1
    for tree in range(lo, hi):
        first, end = starts[tree], starts[tree + 1]
        _collect(edges, cliques, tree, first, end, theta, base, beliefs, messages, lows, work)
        labels[base + first] = row_argmin(beliefs, ZERO)
        # Walk round the tree, always carrying a fresh message, so that the belief of the node
        # `here` is its min-marginal after the transfers made so far.
        here = first
        for s in range(first, end):
            if s > first:
                e, i = s - tree - 1, s - first
                parent, side = _parent(cliques, e, s)
                row_copy(beliefs, scratch, beliefs, i)
                labels[base + s] = best_reply(
                    edges, e, 1 - side, labels[base + parent], beliefs, scratch, lows[i]
                )
                while here != s:
                    child = s if here == parent else here
                    e, i = child - tree - 1, child - first
                    other, side = _parent(cliques, e, child)
                    there, side = (s, 1 - side) if here == parent else (other, side)
                    row_subtract(beliefs, here - first, messages, i)
                    send(edges, e, side, beliefs, here - first, messages, i, work)
                    row_add(beliefs, there - first, messages, i)
                    here = there
            for j in range(0, theta.shape[1], 2 * LANES):
                prefetch(theta, slots.successor[base + min(s + 4, end - 1)], j)
            slots.energies[base + s] = theta[base + s, labels[base + s]]
            row_copy(beliefs, scratch, beliefs, s - first)
            transfer(
                slots,
                base + s,
                beliefs,
                scratch,
                row_min(beliefs, s - first),
                max(part, np.float32(1 / (end - s))),
            )
            row_subtract(beliefs, s - first, beliefs, scratch)


@kernel
def _depth_first(edges: np.ndarray, n_nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Order a forest: the node of each slot, the trees' starts, the order of the edges, and their slots."""
    # Each node's edge ends, as a linked list. End 2e + side belongs to edge e.
    head, link = np.empty(n_nodes, np.int32), np.empty(2 * len(edges), np.int32)
    slot, stack = np.empty(n_nodes, np.int32), np.empty(n_nodes, np.int32)
    for p in range(n_nodes):
        head[p] = slot[p] = -1
    for end in range(2 * len(edges)):
        p = edges[end // 2, end % 2]
        link[end], head[p] = head[p], end

    nodes, starts = np.empty(n_nodes, np.int32), np.empty(n_nodes + 1, np.int64)
    order, slots = np.empty(len(edges), np.int32), np.empty((len(edges), 2), np.int32)
    n = trees = 0
    for root in range(n_nodes):
        if slot[root] >= 0 or head[root] < 0:
            continue
        starts[trees], nodes[n], slot[root], stack[0] = n, root, n, root
        n, trees, depth = n + 1, trees + 1, 1
        while depth:
            p = stack[depth - 1]
            end = head[p]
            if end < 0:
                depth -= 1
                continue
            head[p] = link[end]
            e, side = end // 2, end % 2
            q = edges[e, 1 - side]
            if slot[q] < 0:
                nodes[n], slot[q], stack[depth] = q, n, q
                order[n - trees], slots[n - trees, side], slots[n - trees, 1 - side] = e, slot[p], n
                n, depth = n + 1, depth + 1
    starts[trees] = n
    return nodes[:n], starts[: trees + 1].copy(), order, slots
