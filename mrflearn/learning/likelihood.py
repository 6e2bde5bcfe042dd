"""Conditional likelihood for pairwise models: exact on forests, by loopy belief propagation elsewhere."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph
from scipy.special import log_softmax

from mrflearn.graph import Graph
from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.learning.adaptive import Adaptive, AdaptiveState
from mrflearn.learning.latent import adjacency
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Batch, Evaluation, Hinge, Problem
from mrflearn.potentials import Potential, extended, higher_order
from mrflearn.potentials.base import add_state
from mrflearn.runtime.errors import InputError

_TINY = 1e-200  # A floor on probabilities, so that no message is infinite.
_LOOPY_SWEEPS = 2  # For each w. Messages are kept, so they converge as w does.


@dataclass(frozen=True)
class LikelihoodState(AdaptiveState):
    messages: np.ndarray = field(kw_only=True)  # Each batch's in turn. They are updated in place.


class Likelihood(Adaptive):
    """Minimises μ·R(w) − Σ log p(truth; w), for p ∝ exp(−energy), with the default learner's steps on w.

    There is no loss and there are no duals. On graphs with cycles, log Z is the Bethe approximation.
    """

    max_margin = False

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if not problem.everywhere(lambda batch: not higher_order(batch.graph.potentials)):
            raise InputError("train.method likelihood is for pairwise models, and this has larger cliques")
        if options.clique_loss:
            raise InputError(
                "train.method likelihood has no loss, so train.clique_loss must be 0. Remove it, or choose a "
                "max-margin method and a model with cliques (in segmentation, model.energy: grid)"
            )
        if problem.weighted and not problem.everywhere(lambda b: not any(map(len, b.graph.potentials))):
            raise InputError(
                "train.method likelihood can weigh classes only in a model without edges; "
                "use the default method, or set train.class_weights to equal"
            )
        super().__init__(problem, options)
        self.passers = {batch: SumProduct(batch.graph) for batch in problem.batches}
        ends = np.cumsum([0, *(passer.size for passer in self.passers.values())]).tolist()
        self.starts, self.size = dict(zip(problem.batches, ends, strict=False)), ends[-1]
        self.exact = problem.everywhere(lambda batch: self.passers[batch].exact)

    def start(self, w: np.ndarray) -> LikelihoodState:
        return LikelihoodState(**vars(super().start(w)), messages=np.zeros(self.size, np.float32))

    def evaluate(self, state: AdaptiveState, epoch: int, rescaling: float) -> Evaluation:
        assert isinstance(state, LikelihoodState)

        def surprise(batch: Batch) -> Hinge:
            messages, importance = state.messages[self.starts[batch] :], batch.example.importance
            joint, entropy = self.passers[batch].expectations(state.w, messages, importance)
            truth = batch.truth_joint if importance is None else _weighted_truth(batch, importance)
            excess = truth - joint
            return Hinge(extended(state.w) @ excess + entropy, excess[:-2], excess[-1] + entropy)

        return self.problem.evaluate(state.w, surprise)


def _weighted_truth(batch: Batch, importance: np.ndarray) -> np.ndarray:
    nodes, joint = np.arange(len(importance), dtype=np.int32), np.zeros_like(batch.truth_joint)
    joint[-1] = (importance * batch.graph.costs[nodes, batch.truth]).sum(dtype=float)
    for unary in batch.graph.unaries:
        unary.add_features(nodes, batch.truth, importance.astype(float), joint)
    return joint


class _Edges(NamedTuple):
    """A potential's edges: `factors[e, states[a, b]]` is exp(−cost), scaled. Messages go to each end."""

    cliques: np.ndarray
    factors: np.ndarray
    states: np.ndarray
    is_potts: bool
    messages: np.ndarray  # [E, 2, L], in logarithms.


class SumProduct:
    """Messages run from the outermost nodes of a breadth-first search inwards, and then outwards again."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.potentials = [potential for potential in graph.potentials if len(potential)]
        self.states = [potential.pair_states(graph.n_labels) for potential in self.potentials]
        edges = np.concatenate([np.empty((0, 2), np.int32), *(p.cliques for p in self.potentials)])
        self.size = edges.size * graph.n_labels
        self.degrees = np.bincount(edges.ravel(), minlength=graph.n_nodes)

        links = adjacency(graph)
        components, component = csgraph.connected_components(links, directed=False)
        self.exact = len(edges) == graph.n_nodes - components
        roots = np.unique(component, return_index=True)[1]
        depths = csgraph.dijkstra(links, directed=False, indices=roots, unweighted=True, min_only=True)[edges]
        order = np.argsort(-depths.max(axis=1), kind="stable")

        # The schedule, as runs of (potential, edges, the side that each message leaves).
        owners: np.ndarray = np.repeat(np.arange(len(self.potentials)), [len(p) for p in self.potentials])
        if not self.exact:
            order = order[np.argsort(owners[order], kind="stable")]
        firsts: np.ndarray = np.searchsorted(owners, owners)
        changes = np.diff(owners[order]).nonzero()[0]
        runs = [run for run in np.split(order, changes + 1) if len(run)]
        inwards = [(owners[run[0]], run - firsts[run], depths[run].argmax(axis=1)) for run in runs]
        self.message_order = inwards + [(k, e[::-1].copy(), 1 - sides[::-1]) for k, e, sides in inwards[::-1]]

    def expectations(
        self, w: np.ndarray, messages: np.ndarray, importance: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """The expected features, [weights + 2], and the entropy. `messages[:size]` is updated in place.

        In a graph without edges, each node's part in both is multiplied by its `importance`.
        """
        graph, n_labels = self.graph, self.graph.n_labels
        beliefs = -graph.unary(w)[:, :n_labels].astype(float)
        families, scratch = [], (np.empty((5, n_labels)), np.empty((3, n_labels, n_labels)))
        for potential, states in zip(self.potentials, self.states, strict=True):
            own, messages = np.split(messages, [potential.cliques.size * n_labels])
            families.append(_edges(potential, states, w, own.reshape(-1, 2, n_labels)))
            _add_messages(families[-1], beliefs)
        for k, edges, sides in self.message_order * (1 if self.exact else _LOOPY_SWEEPS):
            _pass(families[k], edges, sides, beliefs, *scratch)

        logs, joint = log_softmax(beliefs, axis=1), np.zeros(len(w) + 2)
        marginals = np.exp(logs) if importance is None else np.exp(logs) * importance[:, None]
        entropy = (self.degrees - 1) @ (marginals * logs).sum(axis=1)
        for potential, family in zip(self.potentials, families, strict=True):
            arrays = potential.features, potential.index, potential.bins
            entropy += _count(family, *arrays, beliefs, *scratch, np.empty(potential.n_states), joint)
        joint[-1] += (marginals * np.where(marginals > 0, graph.costs, 0)).sum()
        for unary in graph.unaries:
            unary.add_expected_features(marginals, joint)
        return joint, entropy


def _edges(potential: Potential, states: np.ndarray, w: np.ndarray, messages: np.ndarray) -> _Edges:
    costs = potential.costs(w).astype(float)
    factors = np.exp(costs.min(axis=1, keepdims=True) - costs).clip(_TINY)
    is_potts = potential.by_distance and potential.n_states == 2
    return _Edges(potential.cliques, factors, states, is_potts, messages)


@hot_kernel
def _add_messages(edges: _Edges, beliefs: np.ndarray) -> None:
    for e in range(len(edges.cliques)):
        for side in range(2):
            for a in range(beliefs.shape[1]):
                beliefs[edges.cliques[e, side], a] += edges.messages[e, side, a]


@inline
def _cavity(edges: _Edges, e: int, side: int, beliefs: np.ndarray, rows: np.ndarray) -> float:
    """Put an end's belief without this edge in `rows[side]`, its log in `rows[side + 2]`. Returns the sum."""
    p, top, total = edges.cliques[e, side], -np.inf, 0.0
    for a in range(beliefs.shape[1]):
        rows[side + 2, a] = beliefs[p, a] - edges.messages[e, side, a]
        top = max(top, rows[side + 2, a])
    for a in range(beliefs.shape[1]):
        rows[side + 2, a] -= top
        rows[side, a] = np.exp(rows[side + 2, a]) if rows[side + 2, a] > -200 else 0.0
        total += rows[side, a]
    return total


@inline
def _expand(edges: _Edges, e: int, tables: np.ndarray) -> None:
    """Write an edge's factors as a matrix over its two labels, and as that matrix's transpose."""
    factors = edges.factors[min(e, len(edges.factors) - 1)]
    for a in range(len(edges.states)):
        for b in range(len(edges.states)):
            tables[0, a, b] = tables[1, b, a] = factors[np.uintp(edges.states[a, b])]


@inline
def _multiply(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for b in range(len(out)):
        out[b] = 0
    for a in range(len(vector)):
        value = vector[a]
        for b in range(len(out)):
            out[b] += value * matrix[a, b]


@hot_kernel
def _pass(
    edges: _Edges,
    order: np.ndarray,
    sides: np.ndarray,
    beliefs: np.ndarray,
    rows: np.ndarray,
    tables: np.ndarray,
) -> None:
    factors, sums = edges.factors, rows[4]
    for i in range(len(order)):
        e, side = order[i], sides[i]
        row, total = min(e, len(factors) - 1), _cavity(edges, e, side, beliefs, rows)
        if edges.is_potts:
            for b in range(len(sums)):
                sums[b] = factors[row, 0] * rows[side, b] + factors[row, 1] * (total - rows[side, b])
        else:
            if i == 0 or len(factors) > 1:
                _expand(edges, e, tables)
            _multiply(rows[side], tables[side], sums)
        for b in range(len(sums)):
            share: float = max(sums[b] / total, _TINY)
            message = np.float32(np.log(share))
            beliefs[edges.cliques[e, 1 - side], b] += np.float64(message) - edges.messages[e, 1 - side, b]
            edges.messages[e, 1 - side, b] = message


@hot_kernel
def _count(
    edges: _Edges,
    features: np.ndarray,
    index: np.ndarray,
    bins: np.ndarray,
    beliefs: np.ndarray,
    rows: np.ndarray,
    tables: np.ndarray,
    masses: np.ndarray,
    joint: np.ndarray,
) -> float:
    """Add the edges' expected features to `joint`, and return the sum of their entropies.

    Edges that all have one table add up their outer products, and are multiplied by it once.
    """
    entropy, n_labels, shared, products = 0.0, beliefs.shape[1], len(edges.factors) == 1, tables[2]
    for e in range(len(edges.cliques)):
        if e == 0 or not shared:
            _expand(edges, e, tables)
            for a in range(n_labels):
                for b in range(n_labels):
                    products[a, b] = 0
        for side in range(2):
            _cavity(edges, e, side, beliefs, rows)
        total = logs = 0.0  # Of the joint belief: its sum, and the sum of belief · log of its two ends.
        for side in range(2):
            _multiply(rows[1 - side], tables[1 - side], rows[4])
            for a in range(n_labels):
                mass = rows[side, a] * rows[4, a]
                total, logs = total + mass / 2, logs + mass * rows[side + 2, a]
        entropy += np.log(total) - logs / total
        for a in range(n_labels):
            value = rows[0, a] / total
            for b in range(n_labels):
                products[a, b] += value * rows[1, b]
        if shared and e + 1 < len(edges.cliques):
            continue
        for s in range(len(masses)):
            masses[s] = 0
        for a in range(n_labels):
            for b in range(n_labels):
                masses[edges.states[a, b]] += products[a, b] * tables[0, a, b]
        for s in range(len(masses)):
            if masses[s] > 0:
                entropy -= masses[s] * np.log(edges.factors[min(e, len(edges.factors) - 1), s])
                add_state(features, index, bins, e, s, masses[s], joint)
    return entropy
