"""Choosing subgraphs, and orders of elimination, whose junction trees have small tables.

A scope is the nodes of a clique, and `counts` holds every node's number of labels.
"""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from mrflearn.kernels.elimination import Separators
from mrflearn.runtime.errors import InputError

Scope = Sequence[int]

# Short cycles are sought among this many of a node's neighbours, which is all of them on a grid.
_NEIGHBOURS = 4


class Subgraph:
    """A subgraph that grows while no table passes `limit` entries. Newer nodes are eliminated first."""

    def __init__(self, counts: Sequence[int], limit: int) -> None:
        self.counts, self.limit = counts, limit
        self.separators: dict[int, frozenset[int]] = {}
        self.size = 0  # The entries of all its tables.
        self._rank: dict[int, int] = {}
        self._sizes: dict[int, int] = {}

    def add(self, scopes: Iterable[Scope]) -> bool:
        """Take in all of these cliques if they fit, and otherwise none. An empty subgraph takes anything."""
        rank, before = self._rank, len(self._rank)
        changed: dict[int, frozenset[int]] = {}
        sizes: dict[int, int] = {}
        for scope in scopes:
            for node in scope:
                if node not in rank:
                    rank[node], changed[node], sizes[node] = len(rank), frozenset(), self.counts[node]
            # The first of the nodes to go needs the others in its separator; then so does the next.
            tied = frozenset(scope)
            while len(tied) > 1:
                node = max(tied, key=rank.__getitem__)
                separator, tied = changed[node] if node in changed else self.separators[node], tied - {node}
                if tied <= separator:
                    break
                changed[node] = tied = tied | separator
                sizes[node] = self.counts[node] * entries(tied, self.counts)
                if before and sizes[node] > self.limit:
                    while len(rank) > before:
                        rank.popitem()
                    return False
        self.size += sum(size - self._sizes.get(node, 0) for node, size in sizes.items())
        self.separators.update(changed)
        self._sizes.update(sizes)
        return True


def entries(nodes: Iterable[int], counts: Sequence[int]) -> int:
    """The size of a table on these nodes."""
    return math.prod(map(counts.__getitem__, nodes))


def cover(
    scopes: Sequence[Scope], counts: Sequence[int], limit: int, most_nodes: int
) -> list[tuple[Separators, list[int]]]:
    """Subgraphs that hold every clique, and short cycles of edges whole, with their positions in `scopes`.

    No table passes `limit` entries unless one clique alone does. Cycles that share an edge may be in
    different subgraphs; the edge is then in both.
    """
    by_nodes = defaultdict(list)
    for c, scope in enumerate(scopes):
        by_nodes[tuple(sorted(scope))].append(c)
    cycles = _cycles([scope for scope in by_nodes if len(scope) == 2])
    units = [unit for unit in cycles if max(counts[p] for edge in unit for p in edge) ** 3 <= limit]
    looped = {edge for unit in units for edge in unit}
    units += [[scope] for scope in by_nodes if scope not in looped]
    touching = defaultdict(list)
    for u, unit in enumerate(units):
        for node in {p for scope in unit for p in scope}:
            touching[node].append(u)

    subgraphs: list[tuple[Separators, list[int]]] = []
    left = set(range(len(units)))
    for seed in range(len(units)):
        if seed not in left:
            continue
        subgraph, waiting, offered, held = Subgraph(counts, limit), deque([seed]), {seed}, {}
        while waiting and len(subgraph.separators) < most_nodes:
            unit = units[u := waiting.popleft()]
            new = {p for scope in unit for p in scope if p not in subgraph.separators}
            if subgraph.add(unit):
                left.remove(u)
                held.update(dict.fromkeys(unit))
                for node in sorted(new):
                    touching[node] = [v for v in touching[node] if v in left]
                    waiting.extend(v for v in touching[node] if v not in offered)
                    offered.update(touching[node])
        subgraphs.append((subgraph.separators, [c for scope in held for c in by_nodes[scope]]))
    return subgraphs


def _cycles(edges: Sequence[Scope]) -> Iterator[list[tuple[int, ...]]]:
    """Triangles and cycles of four edges, at most one for each node and pair of its higher neighbours."""
    around = _neighbours(edges)
    for p in sorted(around):
        for q, r in itertools.combinations(sorted(n for n in around[p] if n > p)[:_NEIGHBOURS], 2):
            if r in around[q]:
                yield [(p, q), (p, r), (q, r)]
            elif (far := min((n for n in around[q] & around[r] if n > p), default=None)) is not None:
                yield [(p, q), (p, r), (min(q, far), max(q, far)), (min(r, far), max(r, far))]


def _neighbours(scopes: Iterable[Scope]) -> dict[int, set[int]]:
    around: dict[int, set[int]] = defaultdict(set)
    for scope in scopes:
        for node in scope:
            around[node].update(scope)
            around[node].remove(node)
    return around


def min_fill(scopes: Iterable[Scope], counts: Sequence[int], limit: int) -> Separators:
    """Eliminate next the node that ties the fewest new pairs. Refuses a table of over `limit` entries."""
    around = _neighbours(scopes)

    def score(node: int) -> tuple[float, int, int]:
        others = around[node]
        if len(others) > 64 or (size := counts[node] * entries(others, counts)) > limit:
            return math.inf, len(others), node
        return sum(len(others - around[p]) - 1 for p in others), size, node

    scores = {node: score(node) for node in around}
    heap = sorted(scores.values())
    separators: dict[int, Collection[int]] = {}
    while heap:
        *_, node = entry = heapq.heappop(heap)
        if scores.get(node) != entry:
            continue
        del scores[node]
        others = separators[node] = around.pop(node)
        if (size := counts[node] * entries(others, counts)) > limit:
            raise InputError(
                f"a junction tree needs a table on {len(others) + 1} nodes, of {_figure(size)} entries, and "
                f"the limit is {limit:,}; use smaller subgraphs or fewer labels"
            )
        for p in others:
            around[p] |= others
            around[p] -= {p, node}
        for p in others:
            scores[p] = score(p)
            heapq.heappush(heap, scores[p])
    return dict(reversed(separators.items()))


def _figure(size: int) -> str:
    return f"{size:,}" if size < 10**15 else f"about 10^{math.log10(size):.0f}"
