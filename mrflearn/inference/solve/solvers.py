"""Two uses of junction trees on a factor graph: as slaves for a bound, and as moves of a local search."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from mrflearn.inference.solve.factor_graph import FactorGraph
from mrflearn.kernels.elimination import Scratch, Separators, Tables, Trees, eliminate, find_slack
from mrflearn.kernels.jit import Arrays, hot_kernel
from mrflearn.kernels.simd import FORBIDDEN
from mrflearn.slaves.subgraphs import Subgraph

# A subgraph of the search stops growing at this many variables, or when its tables have this many entries.
_NODES, _ENTRIES = 2**11, 2**22
# Planning for one place in a factor takes about as long as filling this many table entries.
_OVERHEAD = 1000
# The subgraphs that are relabelled without noise after each perturbation.
_REPAIRS = 2
# Noise of this size on the unaries lets the search wander among labellings of equal energy.
_JITTER = 1e-9


class Dual:
    """One slave for each subgraph (its separators and its factors), and one for the variables in none.

    Unlike a `Relaxation`, it keeps the duals in float64 and without padding. Its bound is therefore good to
    many digits beside the penalties of zero entries, and many labels in one variable cost the others nothing.
    """

    def __init__(self, graph: FactorGraph, subgraphs: Sequence[tuple[Separators, Sequence[int]]]) -> None:
        if alone := {p: () for p, factors in enumerate(graph.factors_of) if not factors}:
            subgraphs = [*subgraphs, (alone, [])]
        scopes = [(tree, [graph.scopes[f] for f in held]) for tree, held in subgraphs]
        self.graph, self.trees = graph, Trees.of(scopes, graph.counts)
        factors = [f for _, held in subgraphs for f in held]
        uses = Counter(factors)
        self._factors = Tables.dense([graph.tables[f] / uses[f] for f in factors])

        entries = graph.entries(self.trees.nodes)
        copies = np.bincount(entries)
        self._theta = graph.unary[entries] / copies[entries]
        self._shared = np.bincount(self.trees.nodes)[self.trees.nodes] > 1
        # Each entry of theta transfers to the next copy of the same label, and the last copy to the first.
        order, ends = np.argsort(entries, kind="stable"), np.cumsum(copies)
        self._successor = np.empty_like(order)
        self._successor[order] = np.roll(order, -1)
        self._successor[order[ends - 1]] = order[ends - copies]

    @property
    def work(self) -> int:
        """The table entries that one pass fills."""
        return int(self.trees.table_at[-1])

    def ascend(self, passes: int) -> tuple[float, np.ndarray]:
        """Let the slaves exchange min-marginals. Returns a lower bound, and the last pass's labelling."""
        labels, own = np.full(len(self.graph.counts), -1, np.int32), np.empty(len(self._shared), np.int32)
        state = self._theta, self._shared, self._successor, own
        bound = _ascend(self.trees, self._factors, state, passes, labels, self.trees.scratch())
        return self.graph.constant + bound, labels


class Search:
    """Its tables stay within `limit` entries, and it stops after about `work` entries in all."""

    def __init__(self, graph: FactorGraph, limit: int, work: int, rng: np.random.Generator) -> None:
        self.graph, self.limit, self.work, self.rng = graph, limit, work, rng

    def sweep(self, labels: np.ndarray) -> np.ndarray:
        """Labels that are no worse, after subgraphs all over the graph have been minimised."""
        labels, visited = labels.copy(), np.zeros(len(labels), bool)
        for seed in self.rng.permutation(len(labels)).tolist():
            if not visited[seed] and self.work > 0:
                visited[self._relabel(labels, seed, self.limit)] = True
        return labels

    def perturb(self, labels: np.ndarray) -> np.ndarray:
        """Leave a local minimum: relabel a part under noise, repair it, and keep whatever got better."""
        labels, trial = labels.copy(), labels.copy()
        temperature = self.graph.scale * 2 ** self.rng.uniform(-2, 1)
        limit = int(self.limit ** self.rng.uniform(0.5, 1))
        self._relabel(trial, int(self.rng.integers(len(labels))), limit, temperature)
        for _ in range(_REPAIRS):
            if len(changed := np.flatnonzero(trial != labels)):
                self._relabel(trial, int(self.rng.choice(changed)), limit)
        self.graph.fuse(labels, trial)
        return labels

    def _relabel(self, labels: np.ndarray, seed: int, limit: int, temperature: float = 0.0) -> np.ndarray:
        """Minimise a subgraph around a variable, and return its variables.

        `temperature` adds noise of that size, and softens the factors so that zero entries can be crossed.
        """
        graph, inside, scopes, tables = self.graph, self._grow(seed, limit), [], []
        for f in sorted({f for p in inside for f in graph.factors_of[p]}):
            scope = graph.scopes[f]
            scopes.append([p for p in scope if p in inside])
            tables.append(graph.tables[f][tuple(slice(None) if p in inside else labels[p] for p in scope)])
        trees, factors = Trees.of([(inside, scopes)], graph.counts), Tables.dense(tables)
        if temperature:
            np.minimum(factors.values, graph.scale * 2 ** self.rng.uniform(-1, 2), out=factors.values)
        noise = max(temperature, _JITTER) * self.rng.random(trees.unary_at[-1])
        # One pass over a single slave, which shares nothing, minimises it.
        unary, shared = graph.unary[graph.entries(trees.nodes)] + noise, np.zeros(len(inside), bool)
        state = unary, shared, np.empty(0, np.intp), np.empty(len(inside), np.int32)
        labels[trees.nodes] = -1
        _ascend(trees, factors, state, 1, labels, trees.scratch())
        self.work -= int(trees.table_at[-1]) + _OVERHEAD * (len(trees.scopes) + len(trees.nodes))
        return trees.nodes

    def _grow(self, seed: int, limit: int) -> Separators:
        """Breadth first in random order, passing over variables that do not fit."""
        graph, waiting, offered = self.graph, deque([seed]), {seed}
        subgraph = Subgraph(graph.counts, limit)
        inside = subgraph.separators
        while waiting and len(inside) < _NODES and subgraph.size < _ENTRIES:
            node = waiting.popleft()
            scopes = [graph.scopes[f] for f in graph.factors_of[node]]
            if subgraph.add([[node], *([p for p in scope if p in inside or p == node] for scope in scopes)]):
                new = sorted({p for scope in scopes for p in scope} - offered)
                self.rng.shuffle(new)
                offered.update(new)
                waiting.extend(new)
        return inside


@hot_kernel
def _ascend(
    trees: Trees, factors: Tables, state: Arrays, passes: int, labels: np.ndarray, scratch: Scratch
) -> float:
    """The last pass's bound. That pass also fills in the `labels` that are -1."""
    (theta, shared, successor, own), bound = state, 0.0
    for turn in range(passes):
        bound = 0.0
        for i in range(len(trees.starts) - 1):
            first, end = trees.starts[i], trees.starts[i + 1]
            lo, hi = trees.unary_at[first], trees.unary_at[end]
            bound += eliminate(trees, i, factors, theta[lo:], own, scratch)
            is_shared = tied = False
            for s in range(first, end):
                is_shared |= shared[s]
                tied |= 0 <= labels[trees.nodes[s]] != own[s - first]
            if is_shared:
                find_slack(trees, i, shared[first:], scratch)
            if turn == passes - 1:
                # Each slave labels the variables that are still free, as well as it can given the others.
                if tied:
                    for s in range(first, end):
                        for entry in range(trees.unary_at[s], trees.unary_at[s + 1]):
                            is_out = 0 <= labels[trees.nodes[s]] != entry - trees.unary_at[s]
                            scratch.unary[entry - lo] = FORBIDDEN if is_out else theta[entry]
                    eliminate(trees, i, factors, scratch.unary, own, scratch)
                for s in range(first, end):
                    labels[trees.nodes[s]] = own[s - first]
            for entry in range(lo, hi if is_shared else lo):
                theta[entry] -= scratch.slack[entry - lo]
                theta[successor[entry]] += scratch.slack[entry - lo]
    return bound
