"""One Pⁿ Potts clique to a slave, in time linear in its size and in the labels."""

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import (
    FORBIDDEN,
    LANES,
    aligned,
    load,
    minimum,
    row_add,
    row_find,
    row_min,
    row_subtract,
    splat,
    store,
)
from mrflearn.slaves.base import Sweeping, Turn, transfer


class PnPottsCliques(Sweeping):
    """Exact for costs of either sign: a uniform labelling may cost more than a mixed one."""

    is_local = True

    def prepare(self, w: np.ndarray) -> np.ndarray:
        return self.potentials[0].costs(w)

    def sweep(self, costs: np.ndarray, turn: Turn) -> None:
        _sweep(costs, self.starts, turn, aligned(2, turn.slots.theta.shape[1]))


@inline
def _solve(
    costs: np.ndarray, c: int, theta: np.ndarray, labels: np.ndarray, first: int, end: int, rows: np.ndarray
) -> tuple[np.float32, np.float32]:
    """Label one clique. Returns its minimum, and the cost of a mixed clique with every node at its best.

    `rows[0]` is left holding the energy of each uniform labelling.
    """
    c, n_labels = min(c, len(costs) - 1), costs.shape[1] - 1
    for label in range(rows.shape[1]):
        rows[0, label] = costs[c, label] if label < n_labels else 0
    free, agree = costs[c, n_labels], True
    for s in range(first, end):
        row_add(rows, 0, theta, s)
        low = row_min(theta, s)
        labels[s] = row_find(theta, s, low)
        free += low
        agree &= labels[s] == labels[first]

    uniform, mixed = row_min(rows, 0), free
    if agree and free < uniform:
        # The nodes' own choices are not mixed. One of them must take its second best label.
        gap, mover, second = FORBIDDEN, first, 0
        for s in range(first, end):
            for label in range(n_labels):
                extra = theta[s, label] - theta[s, labels[s]]
                if label != labels[s] and extra < gap and end - first > 1:
                    gap, mover, second = extra, s, label
        mixed += gap
        if mixed < uniform:
            labels[mover] = second
    if uniform <= mixed:
        label = row_find(rows, 0, uniform)
        for s in range(first, end):
            labels[s] = label
    return min(uniform, mixed), free


@hot_kernel
def _sweep(costs: np.ndarray, starts: np.ndarray, turn: Turn, rows: np.ndarray) -> None:
    slots, base, lo, hi, exchange = turn
    theta = slots.theta
    for c in range(lo, hi):
        first, end = base + starts[c], base + starts[c + 1]
        best, free = _solve(costs, c, theta, slots.labels, first, end, rows)
        if not exchange:
            continue
        for s in range(first, end):
            slots.energies[s] = theta[s, slots.labels[s]]
            free -= row_min(theta, s)
            # Letting "mixed" labellings be uniform too can only lower a min-marginal, which is safe.
            for j in range(0, theta.shape[1], LANES):
                store(rows, 1, j, minimum(load(rows, 0, j), load(theta, s, j) + splat(free)))
            transfer(slots, s, rows, 1, best, np.float32(1 / (end - first)))
            row_subtract(rows, 0, rows, 1)
            free += row_min(theta, s)
