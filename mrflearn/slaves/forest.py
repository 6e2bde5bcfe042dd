"""Trees of edges, solved by dynamic programming. Chains and single edges are trees too."""

from functools import cached_property
from typing import Self

import numpy as np

from mrflearn.kernels.jit import ZERO, hot_kernel, inline, kernel
from mrflearn.kernels.simd import (
    FORBIDDEN,
    LANES,
    aligned,
    load,
    lowest,
    minimum,
    prefetch,
    row_add,
    row_argmin,
    row_copy,
    row_find,
    row_min,
    row_subtract,
    splat,
    store,
)
from mrflearn.potentials import Potential
from mrflearn.potentials.messages import POTTS, EdgeCosts, best_reply, jump_cost, send
from mrflearn.slaves.base import Slots, Sweeping, slack, transfer

# The part of its min-marginals that a node transfers while many others still wait for their turn. Taking all
# would leave nothing for its neighbours.
_PART = np.float32(0.1)
# How many nodes early a chain asks for memory.
_AHEAD = 8


class Forest(Sweeping):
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

    def sweep(self, edges: EdgeCosts, slots: Slots, base: int, lo: int, hi: int, exchange: bool) -> None:
        size, width = int(np.diff(self.starts[lo : hi + 1]).max()), slots.theta.shape[1]
        # A belief and its minimum for each node of the largest tree, and one more belief as scratch.
        beliefs, lows = aligned(size + 1, width), np.empty(size, np.float32)
        task = self.starts, slots, base, lo, hi, exchange, beliefs, lows
        if self._is_potts_chains(edges):
            _sweep_chains(edges, *task, np.empty_like(lows))
        else:
            scratch = aligned(*beliefs.shape), np.empty(width, np.int32)
            _sweep_trees(edges, self.potentials[0].cliques, *task, *scratch)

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


@hot_kernel
def _sweep_trees(
    edges: EdgeCosts,
    cliques: np.ndarray,
    starts: np.ndarray,
    slots: Slots,
    base: int,
    lo: int,
    hi: int,
    exchange: bool,
    beliefs: np.ndarray,
    lows: np.ndarray,
    messages: np.ndarray,
    work: np.ndarray,
) -> None:
    theta, labels, scratch = slots.theta, slots.labels, len(beliefs) - 1
    for tree in range(lo, hi):
        first, end = starts[tree], starts[tree + 1]
        # Send messages from the leaves to the root. Each belief then covers its node's subtree.
        for s in range(first, end):
            row_copy(beliefs, s - first, theta, base + s)
        for s in range(end - 1, first, -1):
            e, i = s - tree - 1, s - first
            parent, side = _parent(cliques, e, s)
            lows[i] = send(edges, e, side, beliefs, i, messages, i, work)
            row_add(beliefs, parent - first, messages, i)
        labels[base + first] = row_argmin(beliefs, ZERO)
        if not exchange:
            for s in range(first + 1, end):
                e, i = s - tree - 1, s - first
                parent, side = _parent(cliques, e, s)
                labels[base + s] = best_reply(edges, e, 1 - side, labels[base + parent], beliefs, i, lows[i])
            continue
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
            part = max(_PART, np.float32(1 / (end - s)))
            transfer(slots, base + s, beliefs, scratch, row_min(beliefs, s - first), part)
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


# The commonest case is chains of Potts edges on which a cut is no gain. Each node then needs a single loop
# over its labels in each direction.


@inline
def _solve_chain(
    edges: EdgeCosts,
    edge: int,
    first: int,
    end: int,
    theta: np.ndarray,
    labels: np.ndarray,
    beliefs: np.ndarray,
    lows: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Label the chain in slots `first` to `end`, whose edges start at `edge`.

    Belief i covers the nodes from i on, and cut i is the cost of a change just before node i.
    """
    n, low, cut = end - first, np.float32(0), np.float32(0)
    for i in range(n - 1, -1, -1):
        least = splat(FORBIDDEN)
        for j in range(0, theta.shape[1], LANES):
            prefetch(theta, first + max(i - _AHEAD, 0), j)
            message = minimum(load(beliefs, i + 1, j) - splat(low), splat(cut)) if i + 1 < n else splat(0.0)
            belief = load(theta, first + i, j) + message
            store(beliefs, i, j, belief)
            least = minimum(least, belief)
        low, e = lowest(least), edge + max(i - 1, 0)
        cut = jump_cost(edges, e, 1) - jump_cost(edges, e, 0)
        lows[i], cuts[i] = low, cut
    label = 0
    for i in range(n):
        if i == 0 or beliefs[i, label] > lows[i] + cuts[i]:
            label = row_find(beliefs, i, lows[i])
        labels[first + i] = label


@hot_kernel
def _sweep_chains(
    edges: EdgeCosts,
    starts: np.ndarray,
    slots: Slots,
    base: int,
    lo: int,
    hi: int,
    exchange: bool,
    beliefs: np.ndarray,
    lows: np.ndarray,
    cuts: np.ndarray,
) -> None:
    theta, behind = slots.theta, len(beliefs) - 1  # That row covers the nodes that have had their turn.
    for c in range(lo, hi):
        first, end = base + starts[c], base + starts[c + 1]
        _solve_chain(edges, starts[c] - c, first, end, theta, slots.labels, beliefs, lows, cuts)
        if not exchange:
            continue
        low = cuts[0] = np.float32(0)
        for j in range(0, theta.shape[1], LANES):
            store(beliefs, behind, j, splat(0.0))
        for s in range(first, end):
            i, label, receiver = s - first, slots.labels[s], slots.successor[s]
            slots.energies[s] = theta[s, label]
            best = splat(beliefs[i, label] + min(beliefs[behind, label] - low, cuts[i]))
            share = splat(max(_PART, np.float32(1) / np.float32(end - s)) * (receiver != s))
            least, soon = splat(FORBIDDEN), slots.successor[min(s + _AHEAD, end - 1)]
            for j in range(0, theta.shape[1], LANES):
                prefetch(theta, soon, j)
                message = minimum(load(beliefs, behind, j) - splat(low), splat(cuts[i]))
                delta = slack(load(beliefs, i, j) + message, best, slots.limit) * share
                kept = load(theta, s, j) - delta
                store(theta, s, j, kept)
                store(theta, receiver, j, load(theta, receiver, j) + delta)
                store(beliefs, behind, j, kept + message)
                least = minimum(least, kept + message)
            low = lowest(least)
