"""F written out as a quadratic programme, which an interior-point method solves whatever its conditioning.

Every node and every clique is a factor with a row for each of its labellings. A row is linear in w and λ,
and gives the margin by which that labelling beats the truth. F is μ·R(w) plus each factor's highest row. This
is the decomposition into single cliques, whose optimum is that of edges, chains and trees too.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mrflearn.learning.gathered import Piece, gather
from mrflearn.learning.latent import adjacency
from mrflearn.learning.method import Finisher, Optimum, Proof
from mrflearn.learning.problem import Problem, Term
from mrflearn.learning.regularizers import Regularizer
from mrflearn.potentials import Potential

# What a solution takes for each entry of the rows, and for each operation of one factorisation.
_PER_ENTRY, _PER_OPERATION, _MOST_SECONDS = 4e-6, 2.5e-8, 15
_FIRST_EPOCH, _SECONDS_PER_EPOCH = 40, 0.02
# A row this far below the truth's, in units of `Problem.energy_scale`, would only spoil the arithmetic.
_OUT_OF_REACH, _NOTHING = 1e4, 1e-8
_PRECISION = {"eps_abs": 1e-9, "eps_rel": 1e-12, "eps_duality_gap_abs": 1e-11, "eps_duality_gap_rel": 1e-6}
# λ is not unique, so the solver's systems are nearly singular. Now and then it needs the slower, safer steps.
_ATTEMPTS = ({"max_iter": 60}, {"max_iter": 120, "tau": 0.9, "iterative_refinement_always_enabled": True})


class Rows(NamedTuple):
    """Row r is `slopes[r] @ w + links[r] @ λ + offsets[r]`. Factor f has `sizes[f]` consecutive rows."""

    slopes: sparse.csr_array
    links: sparse.csr_array
    offsets: np.ndarray
    sizes: np.ndarray


class Programme(Finisher[Proof]):
    """Steps may well be enough, so its one turn comes later the more it would cost."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.seconds = _seconds(problem)

    def start(self) -> Proof:
        return Proof()

    def step(self, state: Proof, epoch: int, best: Optimum) -> tuple[Proof, Optimum | None]:
        if state.finished or epoch < max(_FIRST_EPOCH, self.seconds / _SECONDS_PER_EPOCH):
            return state, None
        found = solve(self.problem, best.objective)
        return Proof(True, found.bound if found else np.nan), found


def _seconds(problem: Problem) -> float:
    """Roughly how long `solve` takes, judged by sizes alone so that runs can be repeated.

    It is infinite for a large problem, and for slaves with cycles, whose optimum lies lower.
    """
    entries, states = problem.total(_entries, 2)
    few, many = sorted([states, problem.n_weights])
    total = _PER_ENTRY * entries + _PER_OPERATION * few * min(few * many, entries) / 2
    if total <= _MOST_SECONDS and problem.everywhere(lambda term: term.relaxation.is_local):
        total += _PER_OPERATION * problem.total(_elimination_work, 1)[0]
        return total if total <= _MOST_SECONDS else np.inf
    return np.inf


def solve(problem: Problem, scale: float) -> Optimum | None:
    """Every rank solves the whole programme. `scale` is roughly the optimum."""
    parts = [_rows(piece, problem.n_weights + 2) for piece in gather(problem)]
    slopes, links, offsets, sizes = zip(*parts, strict=True)
    rows = Rows(
        sparse.vstack(slopes, "csr"), sparse.block_diag(links, "csr"), *map(np.concatenate, (offsets, sizes))
    )
    regularizer = problem.regularizer
    x, bound = _minimize(rows, regularizer, rows.offsets > -_OUT_OF_REACH * problem.energy_scale, scale)
    if not np.isfinite(x).all():
        return None
    w = x[: problem.n_weights]  # Less the centre.
    if regularizer.norm == "l1":  # An interior point never quite reaches zero.
        w = np.where(np.abs(w * problem.feature_scales) < _NOTHING * problem.energy_scale, 0, w)
    w = regularizer.project(regularizer.centre + w)
    margins = rows.slopes @ w + rows.links @ x[problem.n_weights :] + rows.offsets
    objective = regularizer.value(w) + np.maximum.reduceat(margins, np.cumsum(rows.sizes) - rows.sizes).sum()
    return Optimum(w, float(objective), float(np.minimum(bound, objective)))


def _minimize(
    rows: Rows, regularizer: Regularizer, kept: np.ndarray, scale: float
) -> tuple[np.ndarray, float]:
    """The best (w, λ) for the `kept` rows, and a lower bound on F, which is NaN if the solver failed.

    The further variables are the height of each factor and, with l1, the size of each weight.
    """
    import piqp

    n, duals, factors = regularizer.size, rows.links.shape[1], len(rows.sizes)
    is_l1, mu, eye = regularizer.norm == "l1", regularizer.strength, sparse.eye_array(n, format="csr")
    heights = sparse.eye_array(factors, format="csr")[np.repeat(np.arange(factors), rows.sizes)[kept]]
    blocks = [
        [rows.slopes[kept], rows.links[kept], -heights, sparse.csr_array((kept.sum(), n * is_l1))],
        [-regularizer.inequalities(), None, None, None],
        *([[eye, None, None, -eye], [-eye, None, None, -eye]] if is_l1 else []),
    ]
    matrix = sparse.csc_matrix(sparse.block_array(blocks))
    limits = np.pad(-rows.offsets[kept], (0, matrix.shape[0] - kept.sum()))
    limits -= matrix[:, :n] @ regularizer.centre * (np.arange(len(limits)) < len(limits) - 2 * n * is_l1)
    curvature = np.pad(mu * (not is_l1), (0, matrix.shape[1] - n))
    prices = np.concatenate([np.zeros(n + duals), np.ones(factors), mu[: n * is_l1]])

    # The solver's own regularisation would swamp a tiny objective.
    unit = 2 ** np.round(np.log2(min(scale, 1)) / 2)
    curvature, prices = curvature / unit, prices / unit
    for attempt in _ATTEMPTS:
        solver = piqp.SparseSolver()
        for name, value in (_PRECISION | attempt).items():
            setattr(solver.settings, name, value)
        solver.setup(sparse.csc_matrix(sparse.diags_array(curvature)), prices, G=matrix, h_u=limits)
        solver.solve()
        x, multipliers = solver.result.x.copy(), np.maximum(solver.result.z_u, 0)
        # The Lagrangian's minimum, less what its remaining slope could gain over twice the solution's size.
        slope = curvature * x + prices + matrix.T @ multipliers
        bound = -(curvature @ x**2) / 2 - limits @ multipliers - 2 * np.abs(slope) @ np.abs(x)
        if abs(prices @ x + curvature @ x**2 / 2 - bound) <= 0.01 * bound:
            return x[: n + duals], unit * bound
    return x[: n + duals], np.nan


def _entries(term: Term) -> np.ndarray:
    """About how many nonzero entries the rows have, and how many labels the nodes have."""
    graph = term.graph
    entries = graph.costs.size * (1 + 2 * sum(unary.features.shape[1] for unary in graph.unaries))
    for p in graph.potentials:
        entries += len(p) * float(graph.n_labels) ** min(p.order, 64) * (1 + p.order + 2 * p.index.shape[2])
    return np.array([entries, graph.costs.size], float)


def _elimination_work(term: Term) -> np.ndarray:
    """The arithmetic of eliminating each clique, and then the nodes in an order that keeps them banded."""
    graph, links = term.graph, adjacency(term.graph)
    order = csgraph.reverse_cuthill_mckee(links + links.T, symmetric_mode=True)
    ends = np.argsort(order)[np.array(links.nonzero())]
    first = np.arange(graph.n_nodes)
    np.minimum.at(first, ends.max(axis=0, initial=0), ends.min(axis=0, initial=graph.n_nodes))
    widths = np.arange(graph.n_nodes) - first + 1.0
    cliques = sum(len(p) * p.order**3 for p in graph.potentials)
    return np.array([(widths @ widths + cliques) * graph.n_labels**3])


def _rows(piece: Piece, width: int) -> Rows:
    """`width` is that of `extended(w)`. λ covers each place in a clique and each label but the true one."""
    (graph, truth, losses), n_labels = piece, piece.graph.n_labels
    potentials = [potential for potential in graph.potentials if len(potential)]
    places = np.concatenate([np.empty(0, int), *(p.cliques.ravel() for p in potentials)])
    allowed = np.isfinite(graph.costs)
    free = (allowed & (np.arange(n_labels) != truth[:, None]))[places] & (places >= 0)[:, None]
    columns = np.where(free, np.cumsum(free).reshape(free.shape) - 1, -1)  # [places, L]
    # A node shares each cost with its cliques, so that a huge one puts all their rows out of reach.
    costs = np.where(allowed, graph.costs, 0).astype(float)
    shares = costs[np.arange(len(truth)), truth, None] - costs
    shares /= 1 + np.bincount(places[places >= 0], minlength=len(truth))[:, None]

    nodes, labels = np.nonzero(allowed)
    slopes = sparse.csr_array((len(nodes), width))
    for unary in graph.unaries:
        index, features = unary.table(n_labels)
        for sign, chosen in ((1, truth[nodes]), (-1, labels)):
            values = features[nodes, :, chosen % features.shape[2]]
            slopes += sign * _matrix(index.T[chosen % index.shape[1]], values, slopes.shape[1])
    row_of = np.cumsum(allowed).reshape(allowed.shape) - 1
    links = sparse.csr_array(
        (-np.ones(free.sum()), (row_of[places][free], columns[free])), (len(nodes), free.sum())
    )
    parts, first = [Rows(slopes, links, (shares + losses)[allowed], allowed.sum(axis=1))], 0
    for potential in potentials:
        own = columns[first : (first := first + potential.cliques.size)].reshape(*potential.cliques.shape, -1)
        parts.append(_clique_rows(piece, potential, own, shares, links.shape[1], width))
    slopes, links = (sparse.vstack([part[i] for part in parts], "csr") for i in range(2))
    offsets, sizes = (np.concatenate([part[i] for part in parts]) for i in (2, 3))
    return Rows(slopes[:, :-2], links, offsets + slopes[:, [-1]].toarray().ravel(), sizes)


def _clique_rows(
    piece: Piece, potential: Potential, columns: np.ndarray, shares: np.ndarray, duals: int, width: int
) -> Rows:
    """`columns`, [C, k, L], gives positions in λ."""
    cliques, order, n_labels = potential.cliques, potential.order, piece.graph.n_labels
    # The padding of a smaller clique counts as a node with one label and no cost.
    allowed = np.vstack([np.isfinite(piece.graph.costs), np.arange(n_labels) == 0])
    labellings = np.indices((n_labels,) * order, np.int32).reshape(order, -1).T
    owners, chosen = np.nonzero(allowed[cliques[:, None], labellings].all(axis=2))
    labels, nodes = labellings[chosen], cliques[owners]
    apart = potential.take(owners, np.where(nodes < 0, -1, np.arange(nodes.size).reshape(nodes.shape)))

    def features(labels: np.ndarray) -> sparse.csr_array:
        states, shape = apart.checked_states(labels.ravel()), (len(apart), *apart.index.shape[1:])
        values = np.broadcast_to(apart.features, shape)[np.arange(len(apart)), states]
        return _matrix(apart.index[apart.bins, states] % (width), values, width)

    positions = columns[owners[:, None], np.arange(order), labels]
    return Rows(
        features(piece.truth[nodes]) - features(labels),
        _matrix(np.maximum(positions, 0), positions >= 0, max(duals, 1))[:, :duals],
        (shares[nodes, labels] * (nodes >= 0)).sum(axis=1),
        np.bincount(owners),
    )


def _matrix(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    """A row for each row of `columns` and `values`. Repeated columns add up."""
    rows, places = np.nonzero(values)
    entries = values[rows, places].astype(float), (rows, columns[rows, places])
    return sparse.csr_array(entries, (len(values), width))
