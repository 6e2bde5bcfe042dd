"""Improving a labelling by minimising large subgraphs exactly while the other variables stay as they are."""

from collections import deque

import numpy as np

from mrflearn.inference.solve.factor_graph import FactorGraph
from mrflearn.kernels.elimination import Separators, Tables, Trees, eliminate
from mrflearn.slaves.subgraphs import Subgraph

# A subgraph stops growing at this many variables, or when its tables have this many entries.
_NODES, _ENTRIES = 2**11, 2**22
# Planning for one place in a factor takes about as long as filling this many table entries.
_OVERHEAD = 1000
# The subgraphs that are relabelled without noise after each perturbation.
_REPAIRS = 2
# Noise of this size on the unaries lets the search wander among labellings of equal energy.
_JITTER = 1e-9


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
        found = np.empty(len(inside), np.int32)
        eliminate(trees, 0, factors, graph.unary[graph.entries(trees.nodes)] + noise, found, trees.scratch())
        labels[trees.nodes] = found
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
