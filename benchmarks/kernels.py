"""The inner loops against plain numba and against copying memory, on one thread.

python benchmarks/kernels.py
"""

from functools import partial

import numba
import numpy as np
from common import fastest

from mrflearn import Distance, Graph, PnPotts, grid_edges, potts
from mrflearn.kernels.simd import aligned
from mrflearn.potentials.messages import EdgeCosts, send
from mrflearn.runtime import threads
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.relaxation import Relaxation

rng = np.random.default_rng(0)


@numba.njit(fastmath=True)
def plain_messages(table: np.ndarray, h: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(h)):
        out[i] = np.inf
        for a in range(len(table)):
            for b in range(len(table)):
                out[i, b] = min(out[i, b], h[i, a] + table[a, b])


@numba.njit
def our_messages(edges: EdgeCosts, h: np.ndarray, out: np.ndarray, work: np.ndarray) -> None:
    for i in range(len(h)):
        send(edges, i, i % 2, h, i, out, i, work)


def message(labels: int = 256, count: int = 500) -> None:
    distances = np.arange(labels)
    v = np.minimum(3 * distances, 40) + rng.normal(size=labels)
    table = v[np.abs(distances[:, None] - distances)].astype(np.float32)
    edges = Distance([[0, 1]], distances).edge_costs(v, labels)
    inputs = {
        "denoising unaries": np.abs(distances - rng.integers(labels, size=(count, 1))),
        "flat unaries, where no source can be skipped": rng.random((count, labels)),
    }
    for name, values in inputs.items():
        h, plain, ours = (aligned(count, labels) for _ in range(3))
        h[:] = values
        slow = fastest(partial(plain_messages, table, h, plain))
        fast = fastest(partial(our_messages, edges, h, ours, np.empty(labels, np.int32)))
        np.testing.assert_allclose(ours + h.min(axis=1, keepdims=True), plain, atol=1e-3)
        print(f"{labels}-label message, {name}: {1e6 * fast / count:.2f} µs, plain numba / {slow / fast:.1f}")


def relaxed(graph: Graph, w: np.ndarray) -> Relaxation:
    relaxation = Relaxation(graph, decompose(graph))
    relaxation.set_weights(w)
    return relaxation


def potts_pass(height: int = 383, width: int = 434, labels: int = 32) -> None:
    edges = grid_edges(height, width)
    truth = np.arange(height * width) % width * labels // width
    costs = rng.exponential(20, (height * width, labels)).astype(np.float32)
    costs[np.arange(len(costs)), truth] /= 4
    graph = Graph(costs, [potts(edges, np.arange(256)[:, None], bins=rng.integers(256, size=len(edges)))])
    relaxation = relaxed(graph, np.linspace(30, 15, 256))
    copy = fastest(partial(np.copyto, np.empty_like(costs), costs), 20)
    passes = {
        "minimisers and λ update": lambda: (relaxation.minimize(), relaxation.ascend(1)),
        "averaging of min-marginals": relaxation.average,
    }
    for name, work in passes.items():
        seconds = fastest(work, 20) / 2
        print(f"Potts pass, {name}: {1e3 * seconds:.1f} ms a direction, {seconds / copy:.1f} times a copy")


def pn_potts_pass(cliques: int = 2000) -> None:
    def seconds(order: int, labels: int) -> float:
        nodes = (np.arange(cliques)[:, None] + np.arange(order)) % cliques
        graph = Graph(rng.normal(size=(cliques, labels)), [PnPotts(nodes, np.arange(labels + 1))])
        return fastest(relaxed(graph, np.append(-rng.random(labels), 0)).average)

    for name, sizes in {
        "clique size": [(9, 8), (36, 8), (144, 8)],
        "labels": [(9, 8), (9, 32), (9, 128)],
    }.items():
        first, *others = (seconds(*size) for size in sizes)
        print(
            f"Pⁿ Potts pass, {name} × 4 and × 16: time × {others[0] / first:.1f}, × {others[1] / first:.1f}"
        )


if __name__ == "__main__":
    threads.set_count(1)
    message()
    potts_pass()
    pn_potts_pass()
