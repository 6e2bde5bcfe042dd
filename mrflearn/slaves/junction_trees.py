"""Loopy subgraphs with cliques of any kinds, solved exactly by variable elimination."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.kernels.adjacency import longest, offsets
from mrflearn.kernels.elimination import Scratch, Separators, Tables, Trees, eliminate, find_slack
from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import aligned
from mrflearn.potentials import Potential
from mrflearn.runtime import arguments, memory
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.base import Sweeping, Turn, transfer
from mrflearn.slaves.subgraphs import min_fill

# A clique of a graph: the position of its potential, and its own position in that.
Clique = tuple[int, int]

LARGEST_TABLE = 2**22


@dataclass(eq=False)
class JunctionTrees(Sweeping):
    """`trees` says how to eliminate, and `factors` finds each clique's table among the potentials' costs."""

    trees: Trees
    factors: Tables

    @classmethod
    def of(cls, graph: Graph, groups: Iterable[Iterable[Clique]], limit: int = LARGEST_TABLE) -> Self:
        """One slave for each group of cliques. A clique in several groups is shared equally among them.

        Refuses a group whose junction tree needs a table of more than `limit` entries.
        """
        arguments.instance("graph", graph, Graph)
        graph.check(2**31)  # Any weights will do.
        counts, scopes = label_counts(graph), [clique_scopes(potential) for potential in graph.potentials]
        lists, limit = _checked_groups(graph, groups), arguments.whole_number("limit", limit, 1)
        orders = [min_fill((scopes[k][c] for k, c in group), counts, limit) for group in lists]
        return cls.of_trees(graph, orders, lists)

    @classmethod
    def of_trees(cls, graph: Graph, orders: Sequence[Separators], groups: Sequence[Sequence[Clique]]) -> Self:
        """Like `of`, with each group's order of elimination already chosen."""
        scopes = [clique_scopes(potential) for potential in graph.potentials]
        subgraphs = zip(orders, ([scopes[k][c] for k, c in group] for group in groups), strict=True)
        trees = Trees.of(subgraphs, label_counts(graph))
        memory.require(8 * longest(trees.table_at[trees.starts]), "a junction tree", "Use smaller subgraphs.")

        cliques = [clique for group in groups for clique in group]
        uses = Counter(cliques)
        kinds, positions = np.array(cliques).T
        shares = 1 / np.array([uses[clique] for clique in cliques])
        value_at, state_at = np.empty((2, len(cliques)), np.int64)
        potentials: list[Potential] = []
        states: list[np.ndarray] = []
        n_values = 0
        for kind in np.unique(kinds):
            own, whole = np.flatnonzero(kinds == kind), graph.potentials[kind]
            present = whole.cliques[positions[own]] >= 0
            slots = np.full(present.shape, -1)
            slots[present] = trees.scopes[(trees.scope_at[own, None] + np.arange(whole.order))[present]]
            part = whole.take(positions[own], slots, shares[own])
            tables, table_of = _state_tables(part, np.where(present, trees.counts[slots], 0))
            state_at[own] = sum(map(len, states)) + offsets([len(table) for table in tables])[table_of]
            rows = max(len(part.features), len(part.bins))  # As many as `costs` has.
            value_at[own] = n_values + np.minimum(np.arange(len(own)), rows - 1) * part.n_states
            n_values += rows * part.n_states
            potentials.append(part)
            states += tables
        factors = Tables(np.empty(0), value_at, np.concatenate(states).astype(np.uint32), state_at)
        return cls(trees.nodes.astype(np.int32), trees.starts, potentials, graph.n_labels, trees, factors)

    def prepare(self, w: np.ndarray) -> Tables:
        costs = [potential.costs(w) for potential in self.potentials]
        return self.factors._replace(values=np.concatenate(costs, axis=None, dtype=float))

    def sweep(self, factors: Tables, turn: Turn) -> None:
        shared, delta = np.empty(longest(self.starts), bool), aligned(1, turn.slots.theta.shape[1])
        _solve(self.trees, factors, turn, self.trees.scratch(), shared, delta)


def _checked_groups(graph: Graph, groups: Iterable[Iterable[Clique]]) -> list[list[Clique]]:
    lists = []
    for i, group in enumerate(groups):
        cliques = arguments.indices(f"groups[{i}]", list(group) if isinstance(group, Iterable) else group)
        if cliques.shape[1:] != (2,) or not len(cliques):
            raise InputError(
                f"groups[{i}] must be a list of pairs (potential, clique), not of shape {cliques.shape}"
            )
        lists.append([(k, c) for k, c in cliques.tolist()])
        for k, c in lists[-1]:
            if not (0 <= k < len(graph.potentials) and 0 <= c < len(graph.potentials[k])):
                sizes = [len(potential) for potential in graph.potentials]
                raise InputError(
                    f"groups[{i}] names the clique {k, c}, but the potentials have {sizes} cliques"
                )
    if not lists:
        raise InputError("groups must hold at least one group of cliques, but is empty")
    return lists


def label_counts(graph: Graph) -> list[int]:
    """For each node, one more than its last allowed label."""
    return (graph.n_labels - np.isfinite(graph.costs[:, ::-1]).argmax(axis=1)).tolist()


def clique_scopes(potential: Potential) -> list[list[int]]:
    """Each clique's nodes, without the padding."""
    return [[p for p in clique if p >= 0] for clique in potential.cliques.tolist()]


def _state_tables(potential: Potential, shapes: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The state of every labelling, for each sort of clique, and the sort of each clique.

    `shapes` is [C, k], the label counts of the cliques' nodes, with 0 for padding.
    """
    # States depend on nothing but labels, unless a subclass has per-clique arrays of its own.
    alike = Potential.PER_CLIQUE == potential.PER_CLIQUE
    keys = shapes if alike else np.arange(len(shapes))[:, None]
    _, examples, sorts = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    bare = replace(potential, features=potential.features[:1, :1], bins=potential.bins[:1])
    tables = []
    for c in examples:
        shape = shapes[c][shapes[c] > 0]
        labels = np.indices(shape, np.int32).reshape(len(shape), -1)
        cliques = np.full((labels.shape[1], potential.order), -1, np.int32)
        cliques[:, : len(shape)] = np.arange(labels.size, dtype=np.int32).reshape(labels.shape).T
        tables.append(bare.take(np.full(len(cliques), c), cliques).checked_states(labels.ravel()))
    return tables, sorts.ravel()


@hot_kernel
def _solve(
    trees: Trees, factors: Tables, turn: Turn, scratch: Scratch, shared: np.ndarray, delta: np.ndarray
) -> None:
    slots, base, lo, hi, exchange = turn
    for i in range(lo, hi):
        first, end = trees.starts[i], trees.starts[i + 1]
        start = trees.unary_at[first]
        for s in range(first, end):
            for label in range(trees.counts[s]):
                scratch.unary[trees.unary_at[s] - start + label] = slots.theta[base + s, label]
        eliminate(trees, i, factors, scratch.unary, slots.labels[base + first :], scratch)
        if not exchange:
            continue
        for s in range(base + first, base + end):
            slots.energies[s] = slots.theta[s, slots.labels[s]]
            shared[s - base - first] = slots.successor[s] != s
        find_slack(trees, i, shared, scratch)
        for s in range(first, end):
            for label in range(delta.shape[1]):
                is_own = label < trees.counts[s]
                delta[0, label] = scratch.slack[trees.unary_at[s] - start + label] if is_own else 0
            transfer(slots, base + s, delta, 0, np.float32(0), np.float32(1))
