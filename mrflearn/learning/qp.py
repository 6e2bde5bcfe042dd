"""F as a quadratic program, which an interior-point method solves whatever its conditioning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from mrflearn.learning.factors import Factors, FactorTable, Marginals
from mrflearn.learning.latent import adjacency
from mrflearn.learning.learner import Learner, LearnerState, Run
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Batch, Evaluation, Problem
from mrflearn.potentials import extended
from mrflearn.runtime.errors import InputError

# What a solution takes for each entry of the rows, and for each operation of one factorisation.
_PER_ENTRY, _PER_OPERATION, _MOST_SECONDS = 4e-6, 2.5e-8, 60
# A row this far below the truth's, in units of `Problem.energy_scale`, would only spoil the arithmetic.
_OUT_OF_REACH, _NOTHING = 1e4, 1e-8
_PRECISION = {"eps_abs": 1e-9, "eps_rel": 1e-12, "eps_duality_gap_abs": 1e-11, "eps_duality_gap_rel": 1e-6}
# λ is not unique, so the solver's systems are nearly singular. Now and then it needs the slower, safer steps.
_ATTEMPTS = ({"max_iter": 60}, {"max_iter": 120, "tau": 0.9, "iterative_refinement_always_enabled": True})
_SOLVED = 1e-3  # The proven gap that makes another attempt needless.


@dataclass(frozen=True)
class QpState(LearnerState):
    solved: bool = False
    objective: float = np.inf


class QuadraticProgram(Learner[QpState]):
    """Its first step solves the whole program, on every rank."""

    least_epochs = 1

    def __init__(self, problem: Problem, options: TrainOptions) -> None:
        if self.seconds(problem, _MOST_SECONDS) == np.inf:
            raise InputError(
                "train.method qp is for some thousands of nodes with a few labels, cut into cliques, chains "
                "or trees; use the default method"
            )
        super().__init__(problem, options)
        self.proves = problem.regularizer.mu > 0  # Otherwise only a slope of exactly zero is feasible.

    @staticmethod
    def seconds(problem: Problem, most: float) -> float:
        """Roughly how long it takes, judged by sizes alone so that runs can be repeated.

        It is infinite beyond `most`, and for slaves with cycles, whose optimum lies lower.
        """
        entries, states = problem.total(_entries, 2)
        few, many = sorted([states, problem.n_weights])
        total = _PER_ENTRY * entries + _PER_OPERATION * few * min(few * many, entries) / 2
        if total > most or not problem.everywhere(lambda batch: batch.relaxation.is_local):
            return np.inf
        total += _PER_OPERATION * problem.total(_elimination_work, 1)[0]
        return total if total <= most else np.inf

    def start(self, w: np.ndarray) -> QpState:
        return QpState(w)

    def after_completion(self, state: QpState) -> QpState:
        return self.start(state.w)

    def step(self, state: QpState, run: Run) -> tuple[QpState, Evaluation]:
        """The solver's word counts for nothing: F is evaluated at its weights, and its dual is checked."""
        if state.solved:
            return state, Evaluation(state.w, state.objective)
        table = FactorTable(self.problem)
        found = Evaluation(state.w, table.objective(state.w, table.first_duals()))
        for w, duals, marginals in _solutions(table, min(found.objective, run.best.objective)):
            cut = table.cut(marginals, extended(w), duals)
            bound = np.nan if cut is None else self.problem.regularizer.lowest(cut)[1]
            found = found.improved_by(Evaluation(w, table.objective(w, duals), bound))
            if found.gap <= _SOLVED:
                break
        return QpState(found.w, True, found.objective), found


class _Rows(NamedTuple):
    """The margins by which the factors' states beat the truth, but for those that are out of reach.

    They are `slopes @ (w − centre) + links @ (λ − first duals)[free] + offsets`.
    """

    slopes: sparse.csr_array
    links: sparse.csr_array
    offsets: np.ndarray
    kept: np.ndarray  # Of all the factors' states in turn.
    free: np.ndarray  # Of λ, flat.

    @classmethod
    def of(cls, table: FactorTable) -> "_Rows":
        problem, n, duals = table.problem, table.problem.n_weights, table.first_duals()
        margins = sparse.vstack([_margins(family, n + 2, duals) for family in table.families], "csr")
        offsets = margins @ np.concatenate([extended(problem.regularizer.centre), duals.ravel(), [1]])
        kept = offsets > -_OUT_OF_REACH * problem.energy_scale
        slopes, links = margins[kept][:, :n], margins[kept][:, n + 2 : -1]
        free = (np.bincount(links.indices, minlength=duals.size) > 0).reshape(duals.shape)
        for nodes in table.node_families:  # Only differences from the true label's λ matter.
            free[nodes.links, nodes.truth.repeat(np.diff(nodes.starts))] = False
        return cls(slopes, links[:, free.ravel()], offsets[kept], kept, free.ravel())


def _margins(factors: Factors, width: int, duals: np.ndarray) -> sparse.csr_array:
    """A row for each state of each factor. Columns are the extended w, then λ, then a constant."""
    count, n_states = len(factors.truth), factors.positions.shape[1]
    c, s = np.indices((count, n_states)).reshape(2, -1)
    values = factors.values[c, :, s % factors.values.shape[2]]
    rows, places = np.nonzero(values)
    columns = factors.positions[factors.columns[c[rows], places], s[rows]]
    weights = sparse.csr_array((values[rows, places].astype(float), (rows, columns)), (len(c), width))

    owners = np.arange(count).repeat(np.diff(factors.starts))
    places = np.minimum(np.arange(len(owners)) - factors.starts[owners], len(factors.labels) - 1)
    rows = (owners[:, None] * n_states + np.arange(n_states)).ravel()
    columns = (factors.links[:, None] * duals.shape[1] + factors.labels[places]).ravel()
    links = sparse.csr_array((np.full(len(rows), factors.sign), (rows, columns)), (len(c), duals.size))

    fixed = sparse.csr_array(np.broadcast_to(factors.fixed, (count, n_states)).reshape(-1, 1))
    energies = sparse.hstack([weights, links, fixed], "csr")
    return energies[c * n_states + factors.truth[c]] - energies


def _solutions(table: FactorTable, scale: float) -> Iterator[tuple[np.ndarray, np.ndarray, list[Marginals]]]:
    """The w, λ and marginals of each attempt. `scale` is roughly the optimum.

    The variables are w, λ, the height of each factor's highest row and, with l1, the size of each weight.
    """
    import piqp

    problem, rows = table.problem, _Rows.of(table)
    regularizer, n, n_duals = problem.regularizer, problem.n_weights, rows.links.shape[1]
    is_l1, power = regularizer.norm == "l1", 2 if regularizer.norm == "l2" else 1
    # The solver's tolerances are absolute, so energies, weights and the objective each get a unit near 1.
    energy = _power_of_two(problem.loss_scale)
    of_penalty = (regularizer.strength / energy) ** (1 / power)
    stiffness = np.maximum(_typical_entries(rows.slopes) / energy, of_penalty)
    units, worth = 1 / _power_of_two(stiffness), _power_of_two(np.sqrt(min(scale / energy, 1) or 1))
    strength, n_sizes = regularizer.strength * units**power / energy, n * is_l1

    states = np.concatenate([np.full(len(f.truth), f.positions.shape[1]) for f in table.families])
    heights = sparse.eye_array(len(states), format="csr")[np.arange(len(states)).repeat(states)[rows.kept]]
    allowed, eye = regularizer.inequalities, sparse.eye_array(n, format="csr")
    allowed = allowed / (abs(allowed) @ units)[:, None]
    blocks = [
        [rows.slopes * (units / energy), rows.links, -heights, sparse.csr_array((rows.kept.sum(), n_sizes))],
        [-allowed * units, None, None, None],
        *([[eye, None, None, -eye], [-eye, None, None, -eye]] if is_l1 else []),
    ]
    matrix = sparse.csc_matrix(sparse.block_array(blocks))
    slack = allowed.tocsr() @ regularizer.centre
    limits = np.concatenate([-rows.offsets / energy, slack, np.zeros(2 * n_sizes)])
    curvature = sparse.diags_array(np.pad(strength * (not is_l1), (0, matrix.shape[1] - n)))
    costs = np.concatenate([np.zeros(n + n_duals), np.ones(len(states)), strength[:n_sizes]])

    for attempt in _ATTEMPTS:
        solver = piqp.SparseSolver()
        for name, value in (_PRECISION | attempt).items():
            setattr(solver.settings, name, value)
        solver.setup(sparse.csc_matrix(curvature / worth), costs / worth, G=matrix, h_u=limits)
        solver.solve()
        if not np.isfinite(x := solver.result.x.copy()).all():
            continue
        # An interior point never quite reaches the zeros of l1.
        away = np.where(is_l1 & (np.abs(x[:n]) < _NOTHING), 0, x[:n])
        duals, masses = table.first_duals(), np.zeros(len(rows.kept))
        duals.reshape(-1)[rows.free] += energy * x[n : n + n_duals]
        masses[rows.kept] = worth * np.maximum(solver.result.z_u[: len(rows.offsets)], 0)
        yield regularizer.project(regularizer.centre + units * away), duals, list(_marginals(table, masses))


def _marginals(table: FactorTable, masses: np.ndarray) -> Iterator[Marginals]:
    """The heaviest states come first, so that they keep their mass if some has to move."""
    for family in table.families:
        own, masses = np.split(masses, [len(family.truth) * family.positions.shape[1]])
        own = own.reshape(len(family.truth), -1)
        states = np.argsort(-own, axis=1, kind="stable").astype(np.int32)
        yield Marginals(states, np.take_along_axis(own, states, axis=1))


def _typical_entries(matrix: sparse.csr_array) -> np.ndarray:
    """The geometric mean of each column's entries, which one outlier does not move. It is 1 with none."""
    width = matrix.shape[1]
    logs = np.bincount(matrix.indices, np.log(np.abs(matrix.data)), width)
    return np.exp(logs / np.maximum(np.bincount(matrix.indices, minlength=width), 1))


def _power_of_two(size: ArrayLike) -> np.ndarray:
    """Scaling by one rounds nothing, and hides the last digits, which depend on the number of ranks."""
    return 2 ** np.round(np.log2(size))


def _entries(batch: Batch) -> np.ndarray:
    """About how many nonzero entries the rows have, and how many labels the nodes have."""
    graph = batch.graph
    entries = graph.costs.size * (1 + 2 * sum(unary.features.shape[1] for unary in graph.unaries))
    for p in graph.potentials:
        entries += len(p) * float(graph.n_labels) ** min(p.order, 64) * (1 + p.order + 2 * p.index.shape[2])
    return np.array([entries, graph.costs.size], float)


def _elimination_work(batch: Batch) -> np.ndarray:
    """The arithmetic of eliminating each clique, and then the nodes in an order that keeps them banded."""
    graph, links = batch.graph, adjacency(batch.graph)
    order = csgraph.reverse_cuthill_mckee(links + links.T, symmetric_mode=True)
    ends = np.argsort(order)[np.array(links.nonzero())]
    first = np.arange(graph.n_nodes)
    np.minimum.at(first, ends.max(axis=0, initial=0), ends.min(axis=0, initial=graph.n_nodes))
    widths = np.arange(graph.n_nodes) - first + 1.0
    cliques = sum(len(p) * p.order**3 for p in graph.potentials)
    return np.array([(widths @ widths + cliques) * graph.n_labels**3])
