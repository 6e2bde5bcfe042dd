"""Min-sum messages along edges: the inner loop of every pairwise slave and predictor.

`Potential.edge_costs` gives the `EdgeCosts` that kernels read. In kernels, `side` says which end of the edge
(0 or 1) the message leaves, or which end has the known label.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.kernels.simd import (
    FORBIDDEN,
    LANES,
    aligned,
    at_most,
    first_bit,
    following,
    following2,
    load,
    minimum,
    padded,
    preceding,
    preceding2,
    row_argmin,
    row_find,
    row_min,
    splat,
    store,
)

# The first three are numbered by the longest jump that has a cost of its own.
POTTS, STEPS, JUMPS, TOEPLITZ, DENSE, SPARSE = range(6)
_FAR = JUMPS + 1

# Toeplitz messages are built this many labels at a time, in registers. An int32 holds a bit for each.
BLOCK = 4 * LANES
_TOEPLITZ_ROWS = 4

# What a message reads and writes: `h`, its row `i`, `out`, and its row `o`.
_Rows = tuple[np.ndarray, int, np.ndarray, int]


class EdgeCosts(NamedTuple):
    """Edge e costs Σ_k factors[e, k] · (table number bins[e] · K + k). `factors` and `bins` may be shared.

    The layout of a table depends on `kind`:
    POTTS, STEPS, JUMPS: one row, of the costs of distance 0, 1, 2 and more.
    TOEPLITZ: the rows of `toeplitz_rows`, over the offsets 1 − width ... width − 1. K is 1.
    DENSE:    2 · labels rows: the matrix, then its transpose.
    SPARSE:   as DENSE. Factors that are zero are left out, and `bins`, [E · K], gives each factor's table.
    """

    kind: int
    labels: int
    tables: np.ndarray
    factors: np.ndarray
    bins: np.ndarray


def dense_tables(matrices: np.ndarray) -> np.ndarray:
    """Matrices [tables, labels, labels] in the DENSE layout."""
    count, labels, _ = matrices.shape
    tables = aligned(count * 2 * labels, padded(labels)).reshape(count, 2, labels, -1)
    tables[:, 0, :, :labels], tables[:, 1, :, :labels] = matrices, matrices.transpose(0, 2, 1)
    return tables.reshape(-1, padded(labels))


def toeplitz_rows(values: np.ndarray) -> np.ndarray:
    """V, and three rows that tell which source labels cannot win, whatever the shape of V. At offset d:

    dominance:      the most that moving a source by d can save at any target but its own label.
    floor, ceiling: the least and the most that a source pays in a block of targets that starts d before it.

    Keeping one's label is often far cheaper than any jump. It is tried apart, so it weakens no such test.
    """
    return _toeplitz_rows(values.astype(np.float32).tobytes())


@lru_cache(maxsize=32)  # Every image and direction of an epoch asks for the same rows.
def _toeplitz_rows(data: bytes) -> np.ndarray:
    values = np.frombuffer(data, np.float32)
    width = (len(values) + 1) // 2
    jumps = np.where(np.arange(len(values)) == width - 1, np.float32(np.inf), values)
    shifted = sliding_window_view(np.pad(jumps, (0, width - 1), constant_values=np.inf), len(values))
    savings = (values - shifted).max(axis=1)
    dominance = np.concatenate([savings[:0:-1], savings])
    floor, ceiling = (sliding_window_view(np.pad(v, (BLOCK - 1, 0), "edge"), BLOCK) for v in (jumps, values))
    return np.stack([values, dominance, floor.min(axis=1), ceiling.max(axis=1)])


@inline
def _first_table(edges: EdgeCosts, e: int) -> tuple[int, int]:
    """The edge's first table, and its row of factors."""
    return edges.bins[min(e, len(edges.bins) - 1)] * edges.factors.shape[1], min(e, len(edges.factors) - 1)


@inline
def _dense_line(edges: EdgeCosts, e: int, k: int, side: int) -> int:
    """Where the table of an edge's factor k begins."""
    if edges.kind == SPARSE:
        return (2 * edges.bins[e * edges.factors.shape[1] + k] + side) * edges.labels
    return (2 * (_first_table(edges, e)[0] + k) + side) * edges.labels


@inline
def jump_cost(edges: EdgeCosts, e: int, distance: int) -> np.float32:
    table, row = _first_table(edges, e)
    cost = edges.factors[row, 0] * edges.tables[table, distance]
    for k in range(1, edges.factors.shape[1]):
        cost += edges.factors[row, k] * edges.tables[table + k, distance]
    return cost


@inline
def edge_cost(edges: EdgeCosts, e: int, a: int, b: int) -> np.float32:
    """The energy of edge e when its ends take labels a and b."""
    if edges.kind <= JUMPS:
        return jump_cost(edges, e, min(abs(a - b), _FAR))
    table, row = _first_table(edges, e)
    if edges.kind == TOEPLITZ:
        middle = edges.tables.shape[1] // 2
        return edges.factors[row, 0] * edges.tables[_TOEPLITZ_ROWS * table, middle + a - b]
    cost = np.float32(0)
    for k in range(edges.factors.shape[1]):
        cost += edges.factors[row, k] * edges.tables[_dense_line(edges, e, k, 0) + a, b]
    return cost


@inline
def add_costs(edges: EdgeCosts, e: int, side: int, label: int, out: np.ndarray, o: int) -> None:
    """Add to `out[o]` what edge e costs for each label of one end, given the label of end `side`.

    The result may be off by a constant.
    """
    if edges.kind <= JUMPS:
        far = jump_cost(edges, e, _FAR)
        out[o, label] += jump_cost(edges, e, 0) - far
        for distance in range(1, edges.kind + 1):
            near = jump_cost(edges, e, distance) - far
            if label >= distance:
                out[o, label - distance] += near
            if label + distance < edges.labels:
                out[o, label + distance] += near
        return
    table, row = _first_table(edges, e)
    for k in range(edges.factors.shape[1]):
        factor = splat(edges.factors[row, k])
        if edges.kind == TOEPLITZ:
            line, start = _TOEPLITZ_ROWS * table, out.shape[1] - 1 - label
        else:
            line, start = _dense_line(edges, e, k, side) + label, 0
        for j in range(0, out.shape[1], LANES):
            store(out, o, j, load(out, o, j) + factor * load(edges.tables, line, start + j))


@inline
def best_reply(
    edges: EdgeCosts, e: int, side: int, label: int, h: np.ndarray, i: int, low: np.float32
) -> int:
    """The best label under `h[i]`, whose minimum is `low`, when end `side` takes `label`. Spoils `h[i]`."""
    if edges.kind == POTTS:
        cut = jump_cost(edges, e, 1) - jump_cost(edges, e, 0)
        if cut >= 0:
            return label if h[i, label] <= low + cut else row_find(h, i, low)
    add_costs(edges, e, side, label, h, i)
    return row_argmin(h, i)


@inline
def send(
    edges: EdgeCosts, e: int, side: int, h: np.ndarray, i: int, out: np.ndarray, o: int, work: np.ndarray
) -> np.float32:
    """Set `out[o, b] = min_a h[i, a] + cost(a, b) − low` and return `low`, the minimum of `h[i]`.

    The two rows must be different ones. `work` is int32 scratch space, one entry per label.
    """
    low, rows = row_min(h, i), (h, i, out, o)
    if edges.kind <= JUMPS:
        _send_jumps(edges, e, rows, low)
    elif edges.kind == TOEPLITZ:
        _send_toeplitz(edges, e, rows, low, work)
    elif edges.kind == SPARSE:
        _send_sparse(edges, e, side, rows, low)
    # A number of factors that the compiler knows lets it keep them in registers.
    elif edges.factors.shape[1] == 1:
        _send_dense(edges, e, side, 1, rows, low)
    elif edges.factors.shape[1] == 2:
        _send_dense(edges, e, side, 2, rows, low)
    elif edges.factors.shape[1] == 3:
        _send_dense(edges, e, side, 3, rows, low)
    else:
        _send_dense(edges, e, side, edges.factors.shape[1], rows, low)
    return low


@inline
def _send_jumps(edges: EdgeCosts, e: int, rows: _Rows, low: np.float32) -> None:
    h, i, out, o = rows
    width = h.shape[1]
    same, far = jump_cost(edges, e, 0), jump_cost(edges, e, _FAR)
    one = two = far
    if edges.kind == POTTS:
        for j in range(0, width, LANES):
            store(out, o, j, minimum(load(h, i, j) - splat(low - same), splat(far)))
    else:
        one, two = jump_cost(edges, e, 1), jump_cost(edges, e, 2)
        before, here = splat(FORBIDDEN), load(h, i, 0)
        for j in range(0, width, LANES):
            after = load(h, i, j + LANES) if j + LANES < width else splat(FORBIDDEN)
            step = minimum(preceding(before, here), following(here, after)) - splat(low - one)
            if edges.kind == JUMPS:
                jump = minimum(preceding2(before, here), following2(here, after)) - splat(low - two)
                step = minimum(step, jump)
            store(out, o, j, minimum(minimum(here - splat(low - same), step), splat(far)))
            before, here = here, after
    if far < max(same, one, two):
        # Close to the best source, the loops above took a long jump that does not exist.
        best, radius = row_find(h, i, low), max(edges.kind, 1)
        for b in range(max(best - radius, 0), min(best + radius + 1, edges.labels)):
            value = FORBIDDEN
            for a in range(edges.labels):
                d = abs(a - b)
                cost = same if d == 0 else one if d == 1 else two if d == 2 else far
                value = min(value, h[i, a] - low + cost)
            out[o, b] = value


@inline
def _send_toeplitz(edges: EdgeCosts, e: int, rows: _Rows, low: np.float32, work: np.ndarray) -> None:
    h, i, out, o = rows
    width, tables = h.shape[1], edges.tables
    table, row = _first_table(edges, e)
    factor, line = splat(edges.factors[row, 0]), _TOEPLITZ_ROWS * table
    dominance, floor, ceiling = line + 1, line + 2, line + 3
    best, groups, same = row_find(h, i, low), 0, factor * splat(tables[line, width - 1])
    # List the groups of sources in which some may beat the best one somewhere, each with a bit for those.
    for group in range(0, width, BLOCK):
        j, bits = min(group, width - BLOCK), 0
        for k in range(0, BLOCK, LANES):
            saving = factor * load(tables, dominance, width - 1 - best + j + k)
            bits |= at_most(load(h, i, j + k) - splat(low), saving) << k
        work[2 * groups], work[2 * groups + 1] = j, bits
        groups += bits != 0
    for block in range(0, width, BLOCK):
        j = min(block, width - BLOCK)
        most = factor * splat(tables[ceiling, width - 1 + best - j])
        m0, m1 = load(h, i, j) + same, load(h, i, j + LANES) + same
        m2, m3 = load(h, i, j + 2 * LANES) + same, load(h, i, j + 3 * LANES) + same
        for n in range(groups):
            first, bits = work[2 * n], 0
            for k in range(0, BLOCK, LANES):
                least = factor * load(tables, floor, width - 1 + first + k - j)
                bits |= at_most(load(h, i, first + k) - splat(low) + least, most) << k
            bits &= work[2 * n + 1]
            while bits:
                a, bits = first + first_bit(bits), bits & (bits - 1)
                cost, start = splat(h[i, np.uintp(a)]), width - 1 - a + j
                m0 = minimum(m0, cost + factor * load(tables, line, start))
                m1 = minimum(m1, cost + factor * load(tables, line, start + LANES))
                m2 = minimum(m2, cost + factor * load(tables, line, start + 2 * LANES))
                m3 = minimum(m3, cost + factor * load(tables, line, start + 3 * LANES))
        store(out, o, j, m0 - splat(low))
        store(out, o, j + LANES, m1 - splat(low))
        store(out, o, j + 2 * LANES, m2 - splat(low))
        store(out, o, j + 3 * LANES, m3 - splat(low))


@inline
def _send_dense(edges: EdgeCosts, e: int, side: int, n_factors: int, rows: _Rows, low: np.float32) -> None:
    h, i, out, o = rows
    table, row = _first_table(edges, e)
    line, stride = (2 * table + side) * edges.labels, 2 * edges.labels
    # Two vectors at a time hide the latency of the minimum. They are the same one if no other is left.
    for j in range(0, h.shape[1], 2 * LANES):
        j2 = min(j + LANES, h.shape[1] - LANES)
        m0 = m1 = splat(FORBIDDEN)
        for a in range(edges.labels):
            c0 = c1 = splat(h[i, a])
            for k in range(n_factors):
                factor = splat(edges.factors[row, k])
                c0 = c0 + factor * load(edges.tables, line + k * stride + a, j)
                c1 = c1 + factor * load(edges.tables, line + k * stride + a, j2)
            m0, m1 = minimum(m0, c0), minimum(m1, c1)
        store(out, o, j, m0 - splat(low))
        store(out, o, j2, m1 - splat(low))


@inline
def _send_sparse(edges: EdgeCosts, e: int, side: int, rows: _Rows, low: np.float32) -> None:
    h, i, out, o = rows
    tables, last = edges.tables, edges.labels - 1
    for j in range(0, h.shape[1], LANES):
        least = splat(FORBIDDEN)
        # Four sources at a time share each factor and hide the latency of the sums.
        for a in range(0, edges.labels, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            ca, cb, cc, cd = splat(h[i, a]), splat(h[i, b]), splat(h[i, c]), splat(h[i, d])
            for k in range(edges.factors.shape[1]):
                factor, line = splat(edges.factors[e, k]), _dense_line(edges, e, k, side)
                ca, cb = ca + factor * load(tables, line + a, j), cb + factor * load(tables, line + b, j)
                cc, cd = cc + factor * load(tables, line + c, j), cd + factor * load(tables, line + d, j)
            least = minimum(least, minimum(minimum(ca, cb), minimum(cc, cd)))
        store(out, o, j, least - splat(low))


@hot_kernel
def add_local_costs(edges: EdgeCosts, cliques: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    for e in range(len(cliques)):
        for side in range(2):
            add_costs(edges, e, side, labels[cliques[e, side]], out, cliques[e, 1 - side])
