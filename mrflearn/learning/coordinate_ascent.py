"""Coordinate ascent on the dual of F, for pairwise graphs with cycles (after Yen et al., 2016).

The dual has a marginal for each node and edge. An augmented Lagrangian makes each edge agree with its nodes,
and its multipliers are λ. The weights follow the expected features, and Douglas-Rachford splitting ties them
to the regulariser. So every pass gives a (w, λ) at which F is exact, and marginals that give a cut below it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mrflearn.graph import Graph
from mrflearn.kernels.jit import hot_kernel, inline
from mrflearn.learning.cuts import add_cut
from mrflearn.learning.factors import Factors, FactorTable, Marginals, add_features, link, price
from mrflearn.learning.learner import Learner, LearnerState, Run
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.problem import Batch, Evaluation, Problem
from mrflearn.potentials import extended, higher_order
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError

# With fewer weights, subgradient steps reach the optimum far sooner. With more values, a pass takes too long.
_FEWEST_WEIGHTS, _MOST_VALUES = 1000, 3e7
# Pricings in an epoch, and passes after each. With more passes, λ runs away while it waits for a state.
_PRICINGS, _PASSES = 6, 5
_MOVES = 3  # At each visit to a factor.
_MOST_STATES = 24  # A multiple of four.
_STIFFNESS = 2  # The penalty on disagreement, in typical energies of an edge.
_DUAL_STEP = 0.8  # As a part of the stiffness. Beyond 1 the multipliers diverge.
_INERTIA = 0.01  # The weights are held as if this part of all factors moved together.
_RUN = 16  # Factors are shuffled in runs, which suits the cache.
_PACE = 12  # Unless it is patient, it gives up if the gap after t epochs is above (this / t)² / 2.


@dataclass(frozen=True)
class AscentState(LearnerState):
    """`w` is the weights that the factors see. The other arrays are updated in place."""

    stiffness: float
    anchor: np.ndarray  # The variable of the splitting. Its prox is the weights that the regulariser allows.
    duals: np.ndarray
    states: np.ndarray
    masses: np.ndarray
    cuts: np.ndarray
    given_up: bool = False


class CoordinateAscent(Learner[AscentState]):
    """One thread does it, and every rank does the same on all the data."""

    proves = True

    def __init__(self, problem: Problem, options: TrainOptions, patient: bool = True) -> None:
        if not self.fits(problem):
            raise InputError(
                "train.method coordinate-ascent needs l2 with mu > 0, a pairwise model cut into edges, "
                "chains or trees, and about 400 + 50 × labels bytes for each node and edge; use the default"
            )
        super().__init__(problem, options)
        self.patient = patient

    @staticmethod
    def pays(problem: Problem) -> bool:
        """Whether it is likely to reach the optimum sooner than subgradient steps do."""
        return problem.n_weights >= _FEWEST_WEIGHTS and problem.total(_values_and_bytes, 2)[0] <= _MOST_VALUES

    @classmethod
    def fits(cls, problem: Problem) -> bool:
        n_bytes = problem.total(_values_and_bytes, 2)[1] * problem.comm.size
        has_room = cls.pays(problem) or n_bytes < memory.available()
        return problem.regularizer.is_strongly_convex and problem.everywhere(
            lambda batch: has_room and batch.relaxation.is_local and not higher_order(batch.graph.potentials)
        )

    def start(self, w: np.ndarray) -> AscentState:
        """All mass is on the truth."""
        self.table, w = FactorTable(self.problem), _rounded(w)
        truth = np.concatenate([family.truth for family in self.table.families])
        states = np.full((len(truth), _MOST_STATES), -1, np.int32)
        states[:, 0] = truth
        loss = float(np.float32(self.problem.loss_scale))
        stiffness = _STIFFNESS * max(_typical_energy(self.table.graphs, w), loss)
        pull = self._rates(stiffness) * self.problem.regularizer.gradient(w)
        duals, masses, cuts = self.table.first_duals(), 1.0 * (states >= 0), np.zeros((0, len(w) + 1))
        return AscentState(w - pull, stiffness, w + pull, duals, states, masses, cuts)

    def after_completion(self, state: AscentState) -> AscentState:
        return self.start(self.problem.regularizer.prox(state.anchor, self._rates(state.stiffness)))

    def step(self, state: AscentState, run: Run) -> tuple[AscentState, Evaluation]:
        if state.given_up:
            return state, Evaluation(run.best.w)
        ends = np.cumsum([len(family.truth) for family in self.table.families])[:-1]
        marginals = list(map(Marginals, np.split(state.states, ends), np.split(state.masses, ends)))
        seen = extended(state.w)
        w = self._passes(state, seen, marginals, np.random.default_rng(len(run.history) + 1))
        found, cuts = Evaluation(w, self.table.objective(w, state.duals, marginals)), state.cuts
        best = run.best.improved_by(found)
        if (cut := self.table.cut(marginals, seen, state.duals)) is not None:
            cuts, bound = add_cut(cuts, cut, self.problem.regularizer, best.objective)
            found = found._replace(lower_bound=bound)
        # Features far from zero can make it crawl, so the gap has to close at a certain pace.
        slow = best.improved_by(found).lower_bound < (1 - (_PACE / run.epoch) ** 2 / 2) * best.objective
        return replace(state, w=seen[:-2], cuts=cuts, given_up=bool(slow) and not self.patient), found

    def _passes(
        self, state: AscentState, seen: np.ndarray, marginals: list[Marginals], rng: np.random.Generator
    ) -> np.ndarray:
        """Move the extended weights `seen`, λ and the masses. Returns weights that the regulariser allows."""
        regularizer, stiffness = self.problem.regularizer, state.stiffness
        parts, rates = list(zip(self.table.families, marginals, strict=True)), self._rates(stiffness)
        all_rates, scratch = np.append(rates, [0, 0]), np.empty((4, _MOST_STATES))
        sizes = [_sizes(family, all_rates) for family, _ in parts]
        w = regularizer.prox(state.anchor, rates)
        for turn in range(_PRICINGS * _PASSES):
            for (family, own), size in zip(parts, sizes, strict=True):
                if turn and turn % _PASSES == 0:
                    price(family, own, seen, state.duals)
                order = _shuffled(len(size), rng)
                _ascend(family, own, order, size, seen, state.duals, all_rates, stiffness, scratch)
            for family, own in parts:
                _add_imbalance(family, own, _DUAL_STEP * stiffness, state.duals)
            move, before = (seen[:-2] - w) / 2, w
            state.anchor[:] += move
            w = regularizer.prox(state.anchor, rates)
            seen[:-2] += 2 * (w - before) - move
        return w

    def _rates(self, stiffness: float) -> np.ndarray:
        return 1 / (self.problem.regularizer.strength + _INERTIA * self.squares / stiffness)

    @cached_property
    def squares(self) -> np.ndarray:
        """The sum of each weight's squared features."""
        return _rounded(self.problem.feature_moments[0])


def _rounded(values: np.ndarray) -> np.ndarray:
    """The last digits of a sum depend on the number of ranks, and the passes would magnify them."""
    return values.astype(np.float32).astype(float)


def _values_and_bytes(batch: Batch) -> np.ndarray:
    """The numbers that one pricing reads or finds, and about the most memory that they need."""
    graph, edges = batch.graph, sum(map(len, batch.graph.potentials))
    features = sum(unary.features.size for unary in graph.unaries)
    features += sum(len(p) * p.features[:1].size for p in graph.potentials)
    held = (16 * _MOST_STATES + 48 * graph.n_labels) * (graph.n_nodes + edges) + 16 * features
    return np.array([edges * (graph.n_labels**2 + 2 * _MOST_STATES) + features, held], float)


def _typical_energy(graphs: list[Graph], w: np.ndarray) -> float:
    """The median range of an edge's energies."""
    potentials = [potential for graph in graphs for potential in graph.potentials if len(potential)]
    samples = [(p, np.arange(0, len(p), 1 + len(p) // 500)) for p in potentials]
    spans = [np.ptp(p.take(own, p.cliques[own]).costs(w), axis=1) for p, own in samples]
    return float(np.median(np.concatenate(spans))) if spans else 0.0


def _sizes(factors: Factors, rates: np.ndarray) -> np.ndarray:
    largest = np.maximum(factors.values.max(axis=2), -factors.values.min(axis=2)).astype(float)
    quickest = rates[factors.positions].max(axis=1)[factors.columns]
    return np.maximum(2 * (largest**2 * quickest).sum(axis=1), 1e-12)


def _shuffled(count: int, rng: np.random.Generator) -> np.ndarray:
    order = (_RUN * rng.permutation(-(-count // _RUN))[:, None] + rng.permutation(_RUN)).ravel()
    return order[order < count]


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
            own, labels = link(factors, c, j, duals)
            at_s, at_t = at_s + factors.sign * own[labels[s]], at_t + factors.sign * own[labels[t]]
            at_u, at_v = at_u + factors.sign * own[labels[u]], at_v + factors.sign * own[labels[v]]
        out[i], out[i + 1], out[i + 2], out[i + 3] = at_s, at_t, at_u, at_v


@inline
def _add_to_links(factors: Factors, c: int, s: int, amount: float, duals: np.ndarray) -> None:
    for j in range(factors.starts[c + 1] - factors.starts[c]):
        own, labels = link(factors, c, j, duals)
        own[labels[np.uintp(s)]] += factors.sign * amount


@hot_kernel
def _ascend(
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
    states, masses = marginals
    energies, before, first, second = scratch[0], scratch[1], scratch[2], scratch[3]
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
                shared = (first[i] == a) + (second[i] == b) - (first[i] == x) - (second[i] == y)
                energies[i] += mass * of_links * shared
        for i in range(n):
            moved = own[i] - before[i]
            if moved != 0:
                add_features(factors, c, states[c, i], moved, rates, w)
                _add_to_links(factors, c, states[c, i], moved * stiffness, duals)


@hot_kernel
def _add_imbalance(factors: Factors, marginals: Marginals, step: float, duals: np.ndarray) -> None:
    """Over nodes and edges together, λ gains `step` times what each edge's end has more than its node."""
    for c in range(len(marginals.states)):
        for i in range(marginals.states.shape[1]):
            if marginals.states[c, i] < 0:
                break
            _add_to_links(factors, c, marginals.states[c, i], step * marginals.masses[c, i], duals)
