"""Alpha-expansion (Boykov, Veksler and Zabih 2001), with the Pⁿ Potts moves of Kohli, Kumar and Torr."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from mrflearn.energy import Energy
from mrflearn.inference.message_passing import Cliques
from mrflearn.inference.options import InferOptions
from mrflearn.inference.solution import Best, Solution
from mrflearn.kernels.jit import Arrays, hot_kernel
from mrflearn.kernels.maxflow import Network, min_cut
from mrflearn.potentials.messages import JUMPS, EdgeCosts, edge_cost
from mrflearn.runtime.errors import InputError

# The part of their size by which float32 costs may seem to break the triangle inequality.
_ROUNDING = 1e-6


def expansion(energy: Energy, options: InferOptions) -> Iterator[Solution]:
    """Let each label in turn take over the nodes where it pays, until none can."""
    edges, cliques = energy.pairwise.cliques, Cliques.of(energy)
    if reason := _objection(energy, cliques):
        raise InputError(f"infer.method expansion does not fit this model: {reason}; use dual-decomposition")
    network = _network(energy, cliques)
    best = Best(energy, options, -np.inf, energy.unary.argmin(axis=1).astype(np.int32))
    settled = 0  # The labels in a row that cannot expand.
    for alpha in islice(cycle(range(energy.n_labels)), options.iterations * energy.n_labels):
        labels, capacity, excess = best.labels, np.zeros(network.arcs.size), np.zeros(len(network.first) - 1)
        _wire_edges(energy.edges, edges, energy.unary, labels, alpha, (network.arcs, capacity, excess))
        if cliques is not None:
            _wire_cliques(cliques, labels, alpha, (network.arcs[len(edges) :], capacity, excess))
        yield best.offer(np.where(min_cut(network, capacity, excess)[: len(labels)], np.int32(alpha), labels))
        settled = settled + 1 if np.array_equal(best.labels, labels) else 1
        if settled == energy.n_labels:
            return


def _network(energy: Energy, cliques: Cliques | None) -> Network:
    if cliques is None:
        return Network.of(energy.n_nodes, energy.pairwise.cliques)
    # Two more nodes for each clique: one says that all its nodes move, and the other that some do.
    hubs = np.column_stack([cliques.nodes, energy.n_nodes + 2 * cliques.owners])
    links = np.concatenate([energy.pairwise.cliques, hubs, hubs + np.array([0, 1])])
    return Network.of(energy.n_nodes + 2 * len(cliques.mixed), links)


def _objection(energy: Energy, cliques: Cliques | None) -> str | None:
    """Why some move would not be a minimum cut."""
    if cliques is not None and cliques.repulsive.any():
        return "a Pⁿ Potts clique costs more when its nodes agree than when they do not"
    edges, distinct = energy.edges, np.arange(len(energy.pairwise))
    if edges.factors.shape[1] == 1 and len(distinct):  # A positive factor changes nothing.
        distinct = np.unique(3 * edges.bins + np.sign(edges.factors[:, 0]).astype(int), return_index=True)[1]
    elif len(edges.factors) == len(edges.bins) == 1:
        distinct = distinct[:1]
    # Seven labels show every way in which jumps of 0, 1, 2 and more can combine.
    a, via, b = _shortcut(edges, distinct, min(edges.labels, 7) if edges.kind <= JUMPS else edges.labels)
    if via >= 0:
        return f"its pairwise costs are not a metric (labels {a} and {b} are closer by way of {via})"
    return None


@hot_kernel
def _shortcut(edges: EdgeCosts, chosen: np.ndarray, labels: int) -> tuple[int, int, int]:
    """Three labels that break the triangle inequality on a chosen edge, or -1s."""
    for e in chosen:
        for via in range(labels):
            stay = edge_cost(edges, e, via, via)
            for a in range(labels):
                first = edge_cost(edges, e, a, via)
                for b in range(labels):
                    direct, second = edge_cost(edges, e, a, b), edge_cost(edges, e, via, b)
                    size = abs(direct) + abs(stay) + abs(first) + abs(second)
                    if direct + stay - first - second > _ROUNDING * size:
                        return a, via, b
    return -1, -1, -1


@hot_kernel
def _wire_edges(
    costs: EdgeCosts, edges: np.ndarray, unary: np.ndarray, labels: np.ndarray, alpha: int, flow: Arrays
) -> None:
    arcs, capacity, excess = flow
    for p in range(len(labels)):
        excess[p] = np.float64(unary[p, alpha]) - unary[p, labels[p]]
    for e in range(len(edges)):
        p, q = edges[e, 0], edges[e, 1]
        now = np.float64(edge_cost(costs, e, labels[p], labels[q]))
        p_moves = edge_cost(costs, e, alpha, labels[q]) - now
        q_moves = edge_cost(costs, e, labels[p], alpha) - now
        total = max(p_moves + q_moves - (edge_cost(costs, e, alpha, alpha) - now), 0.0)
        # Any split of the total between the two arcs is right. This one leaves the least flow to find.
        forward = min(max(q_moves, 0.0), total)
        capacity[arcs[e, 0]], capacity[arcs[e, 1]] = forward, total - forward
        excess[p] += p_moves - (total - forward)
        excess[q] += q_moves - forward


def _wire_cliques(cliques: Cliques, labels: np.ndarray, alpha: int, flow: Arrays) -> None:
    """A clique saves on its mixed cost if all its nodes move, and keeps its present saving if none does."""
    arcs, capacity, excess = flow
    held, firsts = labels[cliques.nodes], cliques.starts[:-1]
    agree = np.minimum.reduceat(held, firsts) == np.maximum.reduceat(held, firsts)
    gained = cliques.mixed - cliques.uniform[:, alpha]
    lost = agree * (cliques.mixed - cliques.uniform[np.arange(len(firsts)), held[firsts]])
    excess[len(labels) :: 2], excess[len(labels) + 1 :: 2] = -gained, lost
    capacity[arcs[: len(held), 0]] = (held != alpha) * gained[cliques.owners]
    capacity[arcs[len(held) :, 1]] = (held != alpha) * lost[cliques.owners]
