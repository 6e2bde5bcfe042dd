"""Exact minimisation by variable elimination, in float64 on flat tables.

Each node has a cluster: itself and its separator, the nodes that it is tied to when it is eliminated. The
clusters form a junction tree. Nodes are numbered by slot, depth first from the root, and clusters list their
slots in falling order: first the node itself, then its parent.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.kernels.adjacency import longest, offsets
from mrflearn.kernels.jit import inline, subroutine

# Each node's separator, from the node eliminated last to the one eliminated first.
Separators = Mapping[int, Collection[int]]

# The least part of its min-marginals that a node transfers; the rest is left for the nodes after it.
_PART = 0.25


class Scratch(NamedTuple):
    """Room for one message, an index into one table, and any one subgraph's tables, unaries and slack."""

    message: np.ndarray
    places: np.ndarray
    tables: np.ndarray
    unary: np.ndarray
    slack: np.ndarray


class Trees(NamedTuple):
    """Junction trees for some subgraphs. All arrays are int64, and each `x_at` cuts a flat array into runs.

    nodes, counts: [slots], the node in each slot and its number of labels.
    starts:        [subgraphs + 1], their slots.  factors_at: [subgraphs + 1], their factors.
    clusters, cluster_at: each slot's cluster.    scopes, scope_at: each factor's slots.
    runs:          [slots], the labellings of each separator.
    table_at:      [slots + 1], room for each cluster's table, [label, separator's labels].
    unary_at:      [slots + 1], room for each slot's labels.
    """

    nodes: np.ndarray
    counts: np.ndarray
    starts: np.ndarray
    factors_at: np.ndarray
    clusters: np.ndarray
    cluster_at: np.ndarray
    scopes: np.ndarray
    scope_at: np.ndarray
    runs: np.ndarray
    table_at: np.ndarray
    unary_at: np.ndarray

    @classmethod
    def of(
        cls, subgraphs: Iterable[tuple[Separators, Sequence[Sequence[int]]]], counts: Sequence[int]
    ) -> "Trees":
        """From each subgraph's separators and its factors' nodes, and every node's label count."""
        nodes: list[int] = []
        clusters, scopes, runs, starts, factors_at = [], [], [], [0], [0]
        for separators, factors in subgraphs:
            slot: dict[int, int] = {}
            for node in _depth_first(separators):
                slot[node] = len(nodes)
                nodes.append(node)
                clusters.append([slot[node], *sorted((slot[p] for p in separators[node]), reverse=True)])
                runs.append(math.prod(counts[p] for p in separators[node]))
            scopes += [[slot[p] for p in scope] for scope in factors]
            starts.append(len(nodes))
            factors_at.append(len(scopes))
        own = np.array([counts[p] for p in nodes], np.int64)
        arrays = (nodes, own, starts, factors_at, *_flat(clusters), *_flat(scopes), runs)
        return cls._make(np.array(a, np.int64) for a in (*arrays, offsets(own * runs), offsets(own)))

    def scratch(self) -> Scratch:
        tables, unary = (np.empty(longest(at[self.starts])) for at in (self.table_at, self.unary_at))
        places = np.empty(longest(self.table_at), np.uint32)
        return Scratch(np.empty(self.runs.max()), places, tables, unary, np.empty_like(unary))


class Tables(NamedTuple):
    """Entry i of factor f's C-ordered table is `values[value_at[f] + states[state_at[f] + i]]` (float64)."""

    values: np.ndarray
    value_at: np.ndarray
    states: np.ndarray
    state_at: np.ndarray

    @classmethod
    def dense(cls, tables: Sequence[np.ndarray]) -> "Tables":
        sizes = [table.size for table in tables]
        values = np.concatenate([np.empty(0), *tables], axis=None)
        states = np.arange(max(sizes, default=0), dtype=np.uint32)
        return cls(values, offsets(sizes), states, np.zeros(len(sizes), np.int64))


def _flat(lists: list[list[int]]) -> tuple[list[int], np.ndarray]:
    return [item for items in lists for item in items], offsets([len(items) for items in lists])


def _depth_first(separators: Separators) -> list[int]:
    rank = {node: i for i, node in enumerate(separators)}
    children: dict[int, list[int]] = {node: [] for node in (-1, *separators)}
    for node, separator in separators.items():
        children[max(separator, key=rank.__getitem__, default=-1)].append(node)
    order, waiting = [], children[-1]
    while waiting:
        order.append(waiting.pop())
        waiting += children[order[-1]]
    return order


@inline
def _separator(trees: Trees, s: int) -> slice:
    return slice(trees.cluster_at[s] + 1, trees.cluster_at[s + 1])


@inline
def _parent(trees: Trees, s: int) -> int:
    """-1 for a root."""
    second = trees.cluster_at[s] + 1
    return trees.clusters[second] if second < trees.cluster_at[s + 1] else -1


@inline
def _table(trees: Trees, first: int, s: int) -> slice:
    return slice(trees.table_at[s] - trees.table_at[first], trees.table_at[s + 1] - trees.table_at[first])


@subroutine
def _align(trees: Trees, s: int, scope: np.ndarray, places: np.ndarray) -> None:
    """For each entry of the table of slot s, its place in a table over `scope`, a part of the cluster."""
    places[0], done = 0, 1
    for axis in range(trees.cluster_at[s + 1] - 1, trees.cluster_at[s] - 1, -1):
        slot, stride = trees.clusters[axis], 0
        for other in scope:
            stride = 1 if other == slot else stride * trees.counts[other]
        for label in range(1, trees.counts[slot]):
            block, shift = places[label * done :], np.uint32(label * stride)
            for j in range(done):
                block[j] = places[j] + shift
        done *= trees.counts[slot]


@subroutine
def _send_up(trees: Trees, first: int, s: int, scratch: Scratch) -> None:
    """Move the minima for each labelling of its separator from the table of slot s to its parent's."""
    table, separator = scratch.tables[_table(trees, first, s)], trees.clusters[_separator(trees, s)]
    message, places = scratch.message[: trees.runs[s]], scratch.places
    message.fill(np.inf)
    for label in range(trees.counts[s]):
        row = table[label * len(message) :]
        for j in range(len(message)):
            message[j] = min(message[j], row[j])
    for label in range(trees.counts[s]):
        row = table[label * len(message) :]
        for j in range(len(message)):
            row[j] -= message[j]
    above = scratch.tables[_table(trees, first, separator[0])]
    _align(trees, separator[0], separator, places)
    for j in range(len(above)):
        above[j] += message[places[j]]


@subroutine
def _send_down(trees: Trees, first: int, s: int, scratch: Scratch) -> None:
    """The reverse: move the minima for each labelling of the separator of slot s from its parent to it."""
    table, separator = scratch.tables[_table(trees, first, s)], trees.clusters[_separator(trees, s)]
    message, places = scratch.message[: trees.runs[s]], scratch.places
    above = scratch.tables[_table(trees, first, separator[0])]
    _align(trees, separator[0], separator, places)
    message.fill(np.inf)
    for j in range(len(above)):
        message[places[j]] = min(message[places[j]], above[j])
    for j in range(len(above)):
        above[j] -= message[places[j]]
    for label in range(trees.counts[s]):
        row = table[label * len(message) :]
        for j in range(len(message)):
            row[j] += message[j]


@subroutine
def eliminate(
    trees: Trees, i: int, factors: Tables, unary: np.ndarray, labels: np.ndarray, scratch: Scratch
) -> float:
    """Minimise subgraph i, and return its minimum.

    `unary` (float64, finite, laid out by `unary_at`) and `labels` (int32) start at the subgraph's first slot.
    """
    first, end, places = trees.starts[i], trees.starts[i + 1], scratch.places
    for s in range(first, end):
        table, run = scratch.tables[_table(trees, first, s)], trees.runs[s]
        for label in range(trees.counts[s]):
            cost = unary[trees.unary_at[s] - trees.unary_at[first] + label]
            table[label * run : (label + 1) * run].fill(cost)
    for f in range(trees.factors_at[i], trees.factors_at[i + 1]):
        scope, home = trees.scopes[trees.scope_at[f] : trees.scope_at[f + 1]], first
        for s in scope:
            home = max(home, s)
        table = scratch.tables[_table(trees, first, home)]
        values, states = factors.values[factors.value_at[f] :], factors.states[factors.state_at[f] :]
        _align(trees, home, scope, places)
        for j in range(len(table)):
            table[j] += values[states[places[j]]]
    for s in range(end - 1, first, -1):
        if _parent(trees, s) >= 0:
            _send_up(trees, first, s, scratch)

    minimum = 0.0
    for s in range(first, end):
        table, place, best = scratch.tables[_table(trees, first, s)], 0, np.inf
        for other in trees.clusters[_separator(trees, s)]:
            place = place * trees.counts[other] + labels[other - first]
        for label in range(trees.counts[s]):
            if table[label * trees.runs[s] + place] < best:
                best, labels[s - first] = table[label * trees.runs[s] + place], label
        minimum += best
    return minimum


@subroutine
def find_slack(trees: Trees, i: int, shared: np.ndarray, scratch: Scratch) -> None:
    """After `eliminate`: what can be taken off the unaries with no change to the minimum or its minimisers.

    Only slots that are `shared` (bool) have any. It is left in `scratch.slack`, laid out like the unaries.
    """
    first, end, waiting = trees.starts[i], trees.starts[i + 1], 0
    for s in range(first, end):
        waiting += shared[s - first]
    # Walk round the tree with the minima in hand, so that the table `here` holds true min-marginals.
    here = first
    for s in range(first, end):
        if _parent(trees, s) >= 0:
            while here != _parent(trees, s):
                _send_up(trees, first, here, scratch)
                here = _parent(trees, here)
            _send_down(trees, first, s, scratch)
        here = s
        table, run, low = scratch.tables[_table(trees, first, s)], trees.runs[s], np.inf
        own = scratch.slack[trees.unary_at[s] - trees.unary_at[first] :][: trees.counts[s]]
        own.fill(0.0)
        if not shared[s - first]:
            continue
        for label in range(len(own)):
            least = np.inf
            for value in table[label * run : (label + 1) * run]:
                least = min(least, value)
            own[label], low = least, min(low, least)
        for label in range(len(own)):
            amount, row = (own[label] - low) * max(_PART, 1 / waiting), table[label * run :]
            own[label] = amount
            for j in range(run):
                row[j] -= amount
        waiting -= 1
