"""Trees of edges, solved by dynamic programming. Chains and single edges are trees too."""

from functools import cached_property
from typing import Self

import numpy as np

from mrflearn.kernels.adjacency import ROOT, depth_first, longest
from mrflearn.kernels.jit import Arrays, hot_kernel, inline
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
from mrflearn.slaves.base import Slots, Sweeping, Turn, slack, transfer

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
        """The trees formed by the chosen edges of a potential, which must hold no cycle.

        `shares` is the part of each of the potential's edges that a slave takes. Default: all of it.
        """
        edges = potential.cliques.take(chosen, axis=0)
        degrees = np.bincount(edges.ravel())
        nodes, links = depth_first(edges, len(degrees))
        if not degrees.all():
            nodes = nodes[degrees.take(nodes) > 0]  # A node without an edge is no tree.
        slots, links = np.empty_like(links), links.take(nodes)
        slots.put(nodes, np.arange(len(nodes), dtype=np.int32))
        order = chosen.take(links[links != ROOT] >> 1)
        ends = slots.take(potential.cliques.take(order, axis=0))
        part = potential.take(order, ends, None if shares is None else shares[order])
        return cls(nodes, np.append(np.flatnonzero(links == ROOT), len(nodes)), [part], n_labels)

    def prepare(self, w: np.ndarray) -> EdgeCosts:
        return self.potentials[0].edge_costs(w, self.n_labels)

    def sweep(self, edges: EdgeCosts, turn: Turn) -> None:
        size, width = longest(self.starts[turn.lo : turn.hi + 1]), turn.slots.theta.shape[1]
        # A belief and its minimum for each node of the largest tree, and one more belief as scratch.
        beliefs, lows = aligned(size + 1, width), np.empty(size, np.float32)
        if self._is_potts_chains(edges):
            _sweep_chains(edges, self.starts, turn, (beliefs, lows, np.empty_like(lows)))
        else:
            scratch = beliefs, lows, aligned(size + 1, width), np.empty(width, np.int32)
            _sweep_trees(edges, self.potentials[0].cliques, self.starts, turn, scratch)

    def _is_potts_chains(self, edges: EdgeCosts) -> bool:
        is_potts = edges.kind == POTTS and self._is_plain
        return is_potts and bool((edges.tables[:, 1] >= edges.tables[:, 0]).all())

    @cached_property
    def _is_plain(self) -> bool:
        """Whether every tree is a chain and no feature is negative."""
        ends, features = self.potentials[0].cliques, self.potentials[0].features
        return bool((np.abs(ends[:, 0] - ends[:, 1]) == 1).all() and features.min() >= 0)


@inline
def _parent(ends: np.ndarray, e: int, s: int) -> tuple[int, int]:
    """The other end of edge e, and the side that slot s is on."""
    return ends[e, 0] + ends[e, 1] - s, int(ends[e, 1] == s)


@hot_kernel
def _sweep_trees(edges: EdgeCosts, ends: np.ndarray, starts: np.ndarray, turn: Turn, scratch: Arrays) -> None:
    (slots, base, lo, hi, exchange), (beliefs, lows, messages, work) = turn, scratch
    theta, labels, spare = slots.theta, slots.labels, len(beliefs) - 1
    for tree in range(lo, hi):
        first, end = starts[tree], starts[tree + 1]
        # Send messages from the leaves to the root. Each belief then covers its node's subtree.
        for s in range(first, end):
            row_copy(beliefs, s - first, theta, base + s)
        for s in range(end - 1, first, -1):
            e, i = s - tree - 1, s - first
            parent, side = _parent(ends, e, s)
            lows[i] = send(edges, e, side, beliefs, i, messages, i, work)
            row_add(beliefs, parent - first, messages, i)
        labels[base + first] = row_argmin(beliefs, 0)
        here = first
        for s in range(first, end):
            parent = first
            if s > first:
                e, row = s - tree - 1, spare if exchange else s - first
                parent, side = _parent(ends, e, s)
                if exchange:
                    row_copy(beliefs, spare, beliefs, s - first)
                given = labels[base + parent]
                labels[base + s] = best_reply(edges, e, 1 - side, given, beliefs, row, lows[s - first])
            if not exchange:
                continue
            # Walk round the tree, always carrying a fresh message, so that the belief of the node
            # `here` is its min-marginal after the transfers made so far.
            while here != s:
                child = s if here == parent else here
                e, i = child - tree - 1, child - first
                other, side = _parent(ends, e, child)
                there, side = (s, 1 - side) if here == parent else (other, side)
                row_subtract(beliefs, here - first, messages, i)
                send(edges, e, side, beliefs, here - first, messages, i, work)
                row_add(beliefs, there - first, messages, i)
                here = there
            for j in range(0, theta.shape[1], 2 * LANES):
                prefetch(theta, slots.successor[base + min(s + 4, end - 1)], j)
            slots.energies[base + s] = theta[base + s, labels[base + s]]
            row_copy(beliefs, spare, beliefs, s - first)
            part = max(_PART, np.float32(1 / (end - s)))
            transfer(slots, base + s, beliefs, spare, row_min(beliefs, s - first), part)
            row_subtract(beliefs, s - first, beliefs, spare)


# The commonest case is chains of Potts edges on which a cut is no gain. Each node then needs a single loop
# over its labels in each direction.


@inline
def _solve_chain(edges: EdgeCosts, edge: int, first: int, end: int, slots: Slots, scratch: Arrays) -> None:
    """Label the chain in slots `first` to `end`, whose edges start at `edge`.

    Belief i covers the nodes from i on, and cut i is the cost of a change just before node i.
    """
    theta, labels, (beliefs, lows, cuts) = slots.theta, slots.labels, scratch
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
def _sweep_chains(edges: EdgeCosts, starts: np.ndarray, turn: Turn, scratch: Arrays) -> None:
    (slots, base, lo, hi, exchange), (beliefs, _, cuts) = turn, scratch
    theta, behind = slots.theta, len(beliefs) - 1  # That row covers the nodes that have had their turn.
    for c in range(lo, hi):
        first, end = base + starts[c], base + starts[c + 1]
        _solve_chain(edges, starts[c] - c, first, end, slots, scratch)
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
