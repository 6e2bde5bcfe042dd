"""Nodes and cliques in one form, as factors, and the kernels that read them."""

from typing import NamedTuple

import numpy as np

from mrflearn.kernels.jit import hot_kernel, inline

_ROUNDING = 1e-14  # Mass that is not worth placing.
_MOVES = 3  # At each visit to a factor.
_NEWCOMERS = 3  # States that may join a factor's few when all are priced.


class Factors(NamedTuple):
    """C nodes, or C cliques of one size, of S states. With w extended, the energy of factor c in state s is

        fixed[c, s] + Σ_k values[c, k, s] · w[positions[columns[c, k], s]]
                    + sign · Σ_j λ[links[j], labels[·, s]]

    for j in `starts[c]:starts[c + 1]`. A row of λ belongs to one place in a clique, and links it to its node.
    `fixed` may have one row, `values` one state, and `labels` one row for all of a factor's links.
    """

    fixed: np.ndarray
    values: np.ndarray
    columns: np.ndarray
    positions: np.ndarray
    sign: float
    starts: np.ndarray
    links: np.ndarray
    labels: np.ndarray
    truth: np.ndarray  # [C], states.
    nodes: np.ndarray  # [C, k]. States count through their labellings in C order.


class Marginals(NamedTuple):
    """Factor c puts `masses[c, i]` on `states[c, i]`. Places that are not in use come last, and hold −1."""

    states: np.ndarray
    masses: np.ndarray


@inline
def _link(factors: Factors, c: int, j: int, duals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of λ, and the label that each state has in it."""
    return duals[factors.links[np.uintp(factors.starts[c] + j)]], factors.labels[
        min(j, len(factors.labels) - 1)
    ]


@inline
def _energies(
    factors: Factors, c: int, states: np.ndarray, w: np.ndarray, duals: np.ndarray, out: np.ndarray
) -> None:
    fixed, last = factors.fixed[min(c, len(factors.fixed) - 1)], np.uintp(factors.values.shape[2] - 1)
    # Four states at a time share each feature and hide the latency of the sums.
    for i in range(0, len(states), 4):
        s, t = np.uintp(states[i]), np.uintp(states[min(i + 1, len(states) - 1)])
        u, v = np.uintp(states[min(i + 2, len(states) - 1)]), np.uintp(states[min(i + 3, len(states) - 1)])
        at_s, at_t, at_u, at_v = fixed[s], fixed[t], fixed[u], fixed[v]
        for k in range(factors.columns.shape[1]):
            row, x = factors.positions[factors.columns[c, k]], factors.values[c, k]
            at_s, at_t = at_s + x[min(s, last)] * w[row[s]], at_t + x[min(t, last)] * w[row[t]]
            at_u, at_v = at_u + x[min(u, last)] * w[row[u]], at_v + x[min(v, last)] * w[row[v]]
        for j in range(factors.starts[c + 1] - factors.starts[c]):
            own, labels = _link(factors, c, j, duals)
            at_s, at_t = at_s + factors.sign * own[labels[s]], at_t + factors.sign * own[labels[t]]
            at_u, at_v = at_u + factors.sign * own[labels[u]], at_v + factors.sign * own[labels[v]]
        out[i], out[i + 1], out[i + 2], out[i + 3] = at_s, at_t, at_u, at_v


@inline
def _add_features(
    factors: Factors, c: int, s: int, mass: float, rates: np.ndarray, counts: np.ndarray
) -> None:
    state, own = np.uintp(s), np.uintp(min(s, factors.values.shape[2] - 1))
    for k in range(factors.columns.shape[1]):
        i = factors.positions[factors.columns[c, k], state]
        counts[i] += mass * rates[i] * factors.values[c, k, own]


@inline
def _add_to_links(factors: Factors, c: int, s: int, amount: float, duals: np.ndarray) -> None:
    for j in range(factors.starts[c + 1] - factors.starts[c]):
        own, labels = _link(factors, c, j, duals)
        own[labels[np.uintp(s)]] += factors.sign * amount


@hot_kernel
def ascend(
    factors: Factors,
    marginals: Marginals,
    order: np.ndarray,
    sizes: np.ndarray,
    w: np.ndarray,
    duals: np.ndarray,
    rates: np.ndarray,
    stiffness: float,
    scratch: np.ndarray,
) -> None:
    """In each node or edge, move mass from the dearest state that has any to the cheapest. w and λ follow.

    A weight moves by its rate times the change in its expected feature. In that metric, `sizes[c]` bounds the
    squared distance between two of the factor's states.
    """
    (states, masses), energies, before, first, second = (
        marginals,
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
    )
    for c in order:
        n, own = 0, masses[c]
        while n < states.shape[1] and states[c, n] >= 0:
            s = np.uintp(states[c, n])
            before[n], first[n], second[n], n = own[n], factors.labels[0, s], factors.labels[-1, s], n + 1
        if n < 2:
            continue
        _energies(factors, c, states[c, :n], w, duals, energies)
        # The curvatures that come from w, and from the links in which two states have different labels.
        of_w, of_links = sizes[c] / 2, stiffness * (factors.starts[c + 1] - factors.starts[c]) / 2
        for _ in range(_MOVES):
            best, worst, lowest, highest = 0, 0, np.inf, -np.inf
            for i in range(n):
                if energies[i] < lowest:
                    best, lowest = i, energies[i]
                if (energies[i] > highest) & (own[i] > 0):
                    worst, highest = i, energies[i]
            if highest - lowest <= 1e-9:
                break
            a, b, x, y = first[best], second[best], first[worst], second[worst]
            mass = min((highest - lowest) / (2 * (of_w + of_links * ((a != x) + (b != y)))), own[worst])
            own[best], own[worst] = own[best] + mass, own[worst] - mass
            energies[best], energies[worst] = lowest + mass * of_w, highest - mass * of_w
            for i in range(n):
                energies[i] += (
                    mass
                    * of_links
                    * ((first[i] == a) + (second[i] == b) - (first[i] == x) - (second[i] == y))
                )
        for i in range(n):
            moved = own[i] - before[i]
            if moved != 0:
                _add_features(factors, c, states[c, i], moved, rates, w)
                _add_to_links(factors, c, states[c, i], moved * stiffness, duals)


@hot_kernel
def add_imbalance(factors: Factors, marginals: Marginals, step: float, duals: np.ndarray) -> None:
    """Over nodes and edges together, λ gains `step` times what each edge's end has more than its node."""
    for c in range(len(marginals.states)):
        for i in range(marginals.states.shape[1]):
            if marginals.states[c, i] < 0:
                break
            _add_to_links(factors, c, marginals.states[c, i], step * marginals.masses[c, i], duals)


@inline
def _all_energies(factors: Factors, c: int, tables: np.ndarray, duals: np.ndarray, out: np.ndarray) -> None:
    """`tables` is `w[factors.positions]`."""
    fixed = factors.fixed[min(c, len(factors.fixed) - 1)]
    for s in range(len(out)):
        out[s] = fixed[s]
    for k in range(factors.columns.shape[1]):
        table, values = tables[factors.columns[c, k]], factors.values[c, k]
        if len(values) == 1:
            value = values[0]
            for s in range(len(out)):
                out[s] += value * table[s]
        else:
            for s in range(len(out)):
                out[s] += values[s] * table[s]
    for j in range(factors.starts[c + 1] - factors.starts[c]):
        own, labels = _link(factors, c, j, duals)
        for s in range(len(out)):
            out[s] += factors.sign * own[labels[s]]


@hot_kernel
def price(
    factors: Factors, marginals: Marginals, tables: np.ndarray, duals: np.ndarray, energies: np.ndarray
) -> float:
    """Replace the states that have no mass by the cheapest others. Returns the factors' hinge loss."""
    (states, masses), hinge = marginals, 0.0
    for c in range(len(states)):
        _all_energies(factors, c, tables, duals, energies)
        n, truth, lowest, highest = 0, energies[factors.truth[c]], np.inf, -np.inf
        for i in range(states.shape[1]):
            s, mass = states[c, i], masses[c, i]
            states[c, i], masses[c, i] = -1, 0
            if mass > 0:
                states[c, n], masses[c, n], n = s, mass, n + 1
                lowest, highest, energies[s] = min(lowest, energies[s]), max(highest, energies[s]), np.inf
        for _ in range(_NEWCOMERS):
            best, least = 0, np.inf
            for s in range(len(energies)):
                if energies[s] < least:
                    best, least = s, energies[s]
            lowest = min(lowest, least)
            if least >= highest or n == states.shape[1]:
                break
            states[c, n], energies[best], n = best, np.inf, n + 1
        hinge += truth - lowest
    return hinge


@inline
def _take(
    factors: Factors, c: int, s: int, most: float, room: np.ndarray, ones: np.ndarray, counts: np.ndarray
) -> None:
    """Give a state as much mass as its labels have room for."""
    mass = most
    for j in range(len(room)):
        mass = min(mass, room[j, factors.labels[j, s]])
    for j in range(len(room)):
        room[j, factors.labels[j, s]] -= mass
    if mass > 0:
        _add_features(factors, c, s, -mass, ones, counts)
        counts[-1] -= mass * factors.fixed[min(c, len(factors.fixed) - 1), s]


@inline
def _cheapest_with_room(labels: np.ndarray, energies: np.ndarray, room: np.ndarray) -> int:
    best, least, s, n_labels = -1, np.inf, 0, labels[-1, -1] + 1
    while s < len(energies):
        j, skipped = 0, len(energies) // n_labels
        while j < len(room) and room[j, labels[j, s]] > 0:
            j, skipped = j + 1, max(skipped // n_labels, 1)
        if j == len(room) and energies[s] < least:
            best, least = s, energies[s]
        s += skipped  # A label without room rules out all the states that share it and those before it.
    return best


@hot_kernel
def add_cut(
    factors: Factors,
    marginals: Marginals,
    rooms: np.ndarray,
    tables: np.ndarray,
    duals: np.ndarray,
    energies: np.ndarray,
    ones: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add to `counts` the truth's features, less those of marginals that are near these and fill `rooms`.

    `rooms`, [C, k, L], holds the marginals of the factors' nodes, and is left with what no state has taken.
    A state keeps as much of its mass as its labels have room for. The room that is left fills cheapest first.
    """
    states, masses = marginals
    for c in range(len(states)):
        room = rooms[c]
        _add_features(factors, c, factors.truth[c], 1.0, ones, counts)
        counts[-1] += factors.fixed[min(c, len(factors.fixed) - 1), factors.truth[c]]
        for i in range(states.shape[1]):
            if masses[c, i] > 0:
                _take(factors, c, states[c, i], masses[c, i], room, ones, counts)
        left = 0.0
        for label in range(room.shape[1]):
            left += room[0, label]
        if left < _ROUNDING:
            continue
        _all_energies(factors, c, tables, duals, energies)
        while True:
            s = _cheapest_with_room(factors.labels, energies, room)
            if s < 0:
                break
            _take(factors, c, s, 1.0, room, ones, counts)
