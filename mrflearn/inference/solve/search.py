"""Improving a labelling by minimising large subgraphs exactly while the other variables stay as they are."""

from collections import deque

import numpy as np

from mrflearn.inference.solve.factor_graph import FactorGraph
from mrflearn.kernels.elimination import Factors, Plan, Separators, eliminate
from mrflearn.slaves.regions import Region

# A subgraph stops growing at this many variables, or when its tables could fill this many entries.
_NODES, _ENTRIES = 2**11, 2**22
# Noise of this size on the unaries lets the search wander among labellings of equal energy.
_JITTER = 1e-9
# The search ends after this many rounds over all variables without a gain.
_PATIENCE = 3
# Planning for one place in a factor takes as long as this many table entries.
_OVERHEAD = 1000


def improve(graph: FactorGraph, labels: np.ndarray, seed: int, limit: int, rng: np.random.Generator) -> Plan:
    """Relabel, in place, a subgraph around the variable `seed` whose tables do not pass `limit` entries."""
    inside, scopes, tables = _grow(graph, seed, limit, rng), [], []
    for f in sorted({f for p in inside for f in graph.factors_of[p]}):
        scope = graph.scopes[f]
        scopes.append([p for p in scope if p in inside])
        tables.append(graph.tables[f][tuple(slice(None) if p in inside else labels[p] for p in scope)])
    plan = Plan.of([(inside, scopes)], graph.counts)
    unary = graph.unary[graph.entries(plan.nodes)] + _JITTER * rng.random(plan.unary_at[-1])
    found = np.empty(len(inside), np.int32)
    eliminate(plan, 0, Factors.dense(tables), unary, found, plan.scratch())
    labels[plan.nodes] = found
    return plan


def _grow(graph: FactorGraph, seed: int, limit: int, rng: np.random.Generator) -> Separators:
    """Breadth first in random order, passing over variables that do not fit."""
    region, waiting, offered = Region(graph.counts, limit), deque([seed]), {seed}
    inside = region.separators
    while waiting and len(inside) <= min(_NODES, _ENTRIES // limit):
        node = waiting.popleft()
        scopes = [graph.scopes[f] for f in graph.factors_of[node]]
        if region.add([[node], *([p for p in scope if p in inside or p == node] for scope in scopes)]):
            new = sorted({p for scope in scopes for p in scope} - offered)
            rng.shuffle(new)
            offered.update(new)
            waiting.extend(new)
    return inside


def search(
    graph: FactorGraph, labels: np.ndarray, limit: int, goal: float, work: int, rng: np.random.Generator
) -> float:
    """`improve` until the energy reaches `goal`, stops falling, or `work` is spent. Returns the energy."""
    energy, idle = graph.energy(labels), 0
    while energy > goal and idle < _PATIENCE and work > 0:
        visited = np.zeros(len(labels), bool)
        for seed in rng.permutation(len(labels)).tolist():
            if not visited[seed] and work > 0:
                plan = improve(graph, labels, seed, limit, rng)
                visited[plan.nodes] = True
                work -= int(plan.table_at[-1]) + _OVERHEAD * len(plan.scopes)
        before, energy = energy, graph.energy(labels)
        idle = 0 if energy < before - len(labels) * _JITTER else idle + 1
    return energy
