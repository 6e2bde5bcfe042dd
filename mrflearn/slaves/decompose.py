"""Ways to cut a graph into slaves (section 6 of the paper)."""

from collections.abc import Callable

import numpy as np

from mrflearn.graph import Graph
from mrflearn.kernels.adjacency import find_part
from mrflearn.kernels.jit import hot_kernel
from mrflearn.potentials import Pattern, PnPotts, Potential, Table
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.base import Slaves
from mrflearn.slaves.custom import checked_slaves
from mrflearn.slaves.forest import Forest
from mrflearn.slaves.graph_cut import GraphCut, submodular
from mrflearn.slaves.junction_trees import JunctionTrees, clique_scopes, label_counts
from mrflearn.slaves.pattern_chains import PatternChains
from mrflearn.slaves.pn_potts_cliques import PnPottsCliques
from mrflearn.slaves.subgraphs import cover, entries
from mrflearn.slaves.table_cliques import TableCliques

# A decomposition must put every clique in a slave, with shares that sum to 1 if it is in several.
Decomposition = Callable[[Graph], list[Slaves]]

_SLAVES: dict[type[Potential], type[Slaves]] = {
    Table: TableCliques,
    PnPotts: PnPottsCliques,
    Pattern: PatternChains,
}

# The directions of a grid with 8 neighbours, and of one with 26.
_IMAGE_LAYERS, _VOLUME_LAYERS = 4, 13

# `loops` allows tables that are large enough for the cells of a grid, which span three nodes, within these
# bounds. Its slaves stop growing at `_LOOP_NODES`.
_SMALL_TABLE, _LARGE_TABLE, _LOOP_NODES = 2**6, 2**16, 256


def single_cliques(potential: Potential, n_labels: int) -> list[Slaves]:
    """One slave for each clique."""
    return [_slave_class(potential).of_cliques(potential, n_labels)]


def _slave_class(potential: Potential) -> type[Slaves]:
    if kind := Forest if potential.is_pairwise else potential.slaves:
        return kind
    for known, slaves in _SLAVES.items():
        if isinstance(potential, known):
            return slaves
    raise InputError(
        f"no slave solves a {type(potential).__name__} potential; "
        "set its `slaves` attribute to a subclass of CliqueSlaves"
    )


def chains(potential: Potential, n_labels: int) -> list[Slaves]:
    """Chains that run towards higher node numbers, shortest edges first. On a grid: rows, then columns.

    Pattern cliques are chained where they overlap as sliding windows.
    """
    if not potential.is_pairwise:
        return [_slave_class(potential).of_rows(potential, n_labels)]
    edges, families = potential.cliques, []
    left = _shortest_first(edges)
    while len(left):
        taken = np.zeros(len(left), bool)
        _pick_chains(edges, left, np.zeros((edges.max() + 1, 2), bool), taken)
        families.append(Forest.of(potential, left[taken], n_labels))
        left = left[~taken]
    return list(families)


def _shortest_first(edges: np.ndarray) -> np.ndarray:
    lengths = np.abs(edges[:, 0] - edges[:, 1])
    return np.argsort(lengths, kind="stable").astype(np.int32)


def spanning_trees(potential: Potential, n_labels: int) -> list[Slaves]:
    """Spanning forests, enough to cover every edge. An edge in several is shared equally among them.

    A dense core needs many forests, and each would span the sparse rest again. So if they take more slots
    than single edges do, forests that share no edge are used instead.
    """
    if not potential.is_pairwise:
        return single_cliques(potential, n_labels)
    forests = _forests(potential.cliques, spanning=True) or _forests(potential.cliques, spanning=False)
    shares = 1 / np.bincount(np.concatenate(forests))
    return [Forest.of(potential, chosen, n_labels, shares) for chosen in forests]


def _forests(edges: np.ndarray, spanning: bool) -> list[np.ndarray]:
    """The edges of each forest, the least used and shortest first. Empty if their slots exceed 2 an edge.

    A connected part that is covered takes no more forests, so it is cut alike whatever lies beside it.
    """
    from scipy.sparse import csgraph, csr_array

    forests, uses, slots = [], np.zeros(len(edges), np.int32), 0
    left = shortest = _shortest_first(edges)
    nodes = np.arange(edges.max() + 1, dtype=np.int32)
    links = csr_array((np.ones(len(edges), bool), edges.T), shape=(len(nodes),) * 2)
    parts = csgraph.connected_components(links, directed=False)[1][edges[:, 0]]
    while len(left := left[uses[left] == 0]):
        shortest = shortest[np.isin(parts[shortest], parts[left])]
        order = shortest[np.argsort(uses[shortest], kind="stable")] if spanning else left
        taken = np.zeros(len(order), bool)
        _pick_forest(edges, order, nodes.copy(), taken)
        forests.append(order[taken])
        uses[forests[-1]] += 1
        slots += int(np.count_nonzero(np.bincount(edges.take(forests[-1], axis=0).ravel())))
        if slots > edges.size:
            return []
    return forests


def fitting(potential: Potential, n_labels: int) -> list[Slaves]:
    """Chains where a few layers of long ones cover the edges, as on a grid, and trees otherwise."""
    if potential.is_pairwise:
        edges = potential.cliques
        layers = max(np.bincount(ends).max() for ends in (np.minimum(*edges.T), np.maximum(*edges.T)))
        per_node = len(edges) / np.count_nonzero(np.bincount(edges.ravel()))
        # Most nodes of a volume have an edge in every layer. In an irregular graph, half at most.
        is_volume = layers <= _VOLUME_LAYERS and per_node > 0.6 * layers
        if per_node < 1 or (layers > _IMAGE_LAYERS and not is_volume):
            return spanning_trees(potential, n_labels)
    return chains(potential, n_labels)


def most_slots(nodes: int, places: int, grid_places: int = 0, how: str | Decomposition = "auto") -> int:
    """The most slots that a graph is cut into, given the summed sizes of its cliques (2 for an edge).

    `grid_places` of those are a grid's, whose chains or trees have a slot for each node and direction.
    """
    if how == "loops":
        return nodes + 3 * places // 2  # An edge may be in several of its slaves.
    if how == "single" or not grid_places:
        return nodes + places
    return nodes * -(-grid_places // (2 * nodes)) + places - grid_places


def by_potential(cut: Callable[[Potential, int], list[Slaves]]) -> Decomposition:
    """The decomposition that cuts each of a graph's potentials on its own."""
    return lambda graph: [
        slaves
        for potential in graph.potentials
        if len(potential)
        for slaves in cut(potential, graph.n_labels)
    ]


def loops(graph: Graph) -> list[Slaves]:
    """Loopy subgraphs with small junction trees. Cliques too large for them keep their usual slaves."""
    limit, counts = max(graph.n_labels**3, _SMALL_TABLE), label_counts(graph)
    if limit > _LARGE_TABLE:
        raise InputError(
            f"with {graph.n_labels} labels, the loops decomposition needs tables of {limit:,} entries, "
            f"and the limit is {_LARGE_TABLE:,}; use fewer labels or another decomposition"
        )
    scopes = {
        (k, c): scope
        for k, potential in enumerate(graph.potentials)
        for c, scope in enumerate(clique_scopes(potential))
        if entries(scope, counts) <= limit
    }
    taken = [
        np.array([(k, c) in scopes for c in range(len(p))], bool) for k, p in enumerate(graph.potentials)
    ]
    if not scopes:
        return _the_rest(graph, taken)
    cliques, subgraphs = list(scopes), cover(list(scopes.values()), counts, limit, _LOOP_NODES)
    trees, groups = [tree for tree, _ in subgraphs], [[cliques[i] for i in held] for _, held in subgraphs]
    return [JunctionTrees.of_trees(graph, trees, groups), *_the_rest(graph, taken)]


def graph_cut(graph: Graph) -> list[Slaves]:
    """One slave for all edges that are submodular when w ≥ 0. Other cliques keep their usual slaves."""
    if graph.n_labels != 2:
        raise InputError(
            f"the graph-cut decomposition needs two labels, not {graph.n_labels}; use another decomposition"
        )
    taken = [submodular(potential) for potential in graph.potentials]
    parts = [(p, np.flatnonzero(own)) for p, own in zip(graph.potentials, taken, strict=True) if own.any()]
    return [*([GraphCut.of(parts)] if parts else []), *_the_rest(graph, taken)]


def _the_rest(graph: Graph, taken: list[np.ndarray]) -> list[Slaves]:
    """The usual slaves of the cliques that are not taken (bool [C] for each potential)."""
    parts = [
        p.take(~own, p.cliques[~own]) if own.any() else p
        for p, own in zip(graph.potentials, taken, strict=True)
    ]
    return by_potential(fitting)(Graph(graph.costs, parts))


DECOMPOSITIONS: dict[str, Decomposition] = {
    "auto": by_potential(fitting),
    "single": by_potential(single_cliques),
    "rows-columns": by_potential(chains),
    "trees": by_potential(spanning_trees),
    "loops": loops,
    "graph-cut": graph_cut,
}


def decompose(graph: Graph, how: str | Decomposition = "auto") -> list[Slaves]:
    """Cut a graph by a named decomposition, or by a function of your own."""
    if callable(how):
        return checked_slaves(graph, how(graph))
    if how not in DECOMPOSITIONS:
        raise InputError(f"unknown decomposition {how!r}; choose from {', '.join(DECOMPOSITIONS)}")
    return DECOMPOSITIONS[how](graph)


@hot_kernel
def _pick_chains(edges: np.ndarray, order: np.ndarray, busy: np.ndarray, taken: np.ndarray) -> None:
    """Take edges greedily, at most one up and one down from each node."""
    for i in range(len(order)):
        p, q = edges[order[i], 0], edges[order[i], 1]
        p, q = min(p, q), max(p, q)
        if not (busy[p, 0] or busy[q, 1]):
            busy[p, 0] = busy[q, 1] = taken[i] = True


@hot_kernel
def _pick_forest(edges: np.ndarray, order: np.ndarray, root: np.ndarray, taken: np.ndarray) -> None:
    """Kruskal's algorithm."""
    for i in range(len(order)):
        p, q = find_part(root, edges[order[i], 0]), find_part(root, edges[order[i], 1])
        if p != q:
            root[max(p, q)], taken[i] = min(p, q), True
