"""Coordinate ascent on the dual of F, for pairwise graphs with cycles (after Yen et al., 2016).

The dual has a marginal for each node and edge. An augmented Lagrangian makes each edge agree with its nodes,
and its multipliers are λ. The weights follow the expected features, and Douglas-Rachford splitting ties them
to the regulariser. So every pass gives a (w, λ) at which F is exact, and marginals that give a cut below it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mrflearn.learning import factor_kernels as kernels
from mrflearn.learning.cuts import add_cut
from mrflearn.learning.factor_kernels import Marginals
from mrflearn.learning.factors import Factors, factors_of
from mrflearn.learning.gathered import Piece, gather
from mrflearn.learning.method import Finisher, Optimum, Proof
from mrflearn.learning.problem import Problem, Term
from mrflearn.potentials import extended, higher_order
from mrflearn.runtime import memory

# With fewer weights, subgradient steps reach the optimum far sooner. With more values, a pass takes too long.
_FEWEST_WEIGHTS, _MOST_VALUES = 1000, 3e7
# It starts from the best weights of this epoch: early if it is to find the optimum, and late to prove it.
_EARLY, _LATE = 12, 80
# Pricings in an epoch, and passes after each. With more passes, λ runs away while it waits for a state.
_PRICINGS, _PASSES = 6, 5
_MOST_STATES = 24  # A multiple of four.
_STIFFNESS = 2  # The penalty on disagreement, in typical energies of an edge.
_DUAL_STEP = 0.8  # As a part of the stiffness. Beyond 1 the multipliers diverge.
_INERTIA = 0.01  # The weights are held as if this part of all factors moved together.
_RUN = 16  # Factors are shuffled in runs, which suits the cache.


@dataclass(frozen=True, kw_only=True)
class AscentState(Proof):
    """Its arrays are empty until the first pass, and then updated in place."""

    stiffness: float = 0.0
    w: np.ndarray  # Extended. These are the weights that the factors see.
    anchor: np.ndarray  # The variable of the splitting. Its prox is the weights that the regulariser allows.
    duals: np.ndarray
    states: np.ndarray
    masses: np.ndarray
    cuts: np.ndarray


class CoordinateAscent(Finisher[AscentState]):
    """One thread does it, and every rank does the same on all the data."""

    @classmethod
    def of(cls, problem: Problem, proof_wanted: bool) -> "CoordinateAscent | None":
        """A finisher if the problem has this form, and if it either pays or the user insists on a proof."""
        regularizer = problem.regularizer
        values, n_bytes = problem.total(_values_and_bytes, 2)
        pays = problem.n_weights >= _FEWEST_WEIGHTS and values <= _MOST_VALUES
        if not (pays or proof_wanted) or regularizer.norm != "l2" or not regularizer.mu:
            return None
        has_room = n_bytes * problem.comm.size < memory.available() or pays
        fits = problem.everywhere(
            lambda term: has_room and term.relaxation.is_local and not higher_order(term.graph.potentials)
        )
        has_cycles = not problem.everywhere(lambda term: not term.relaxation.has_duals)
        return cls(problem, pays, proof_wanted) if fits and has_cycles else None

    def __init__(self, problem: Problem, pays: bool, proof_wanted: bool) -> None:
        super().__init__(problem)
        self.first_epoch, self.patient = _EARLY if pays else _LATE, proof_wanted

    def start(self) -> AscentState:
        empty = np.zeros(0)
        return AscentState(w=empty, anchor=empty, duals=empty, states=empty, masses=empty, cuts=empty)

    def step(self, state: AscentState, epoch: int, best: Optimum) -> tuple[AscentState, Optimum | None]:
        if epoch < self.first_epoch or state.finished:
            return state, None
        state, regularizer = (
            state if state.w.size else self._at_the_truth(_rounded(best.w)),
            self.problem.regularizer,
        )
        ends = np.cumsum([len(family.truth) for family in self.families])[:-1]
        marginals = map(Marginals, np.split(state.states, ends), np.split(state.masses, ends))
        parts = list(zip(self.families, marginals, strict=True))
        w = self._passes(state, parts, np.random.default_rng(epoch))
        hinge = sum(kernels.price(f, own, *_prices(f, extended(w), state)) for f, own in parts)
        cuts, bound = add_cut(state.cuts, self._cut(state, parts), regularizer, best.objective)
        found = Optimum(w, regularizer.value(w) + hinge, np.fmax(state.bound, bound))
        # Features far from zero can make it crawl, so the gap has to close at a certain pace.
        allowed = (_EARLY / (epoch - self.first_epoch + 1)) ** 2 / 2
        too_slow = found.bound < (1 - allowed) * min(best.objective, found.objective) and not self.patient
        return replace(state, finished=too_slow, bound=found.bound, cuts=cuts), found

    def _passes(
        self, state: AscentState, parts: list[tuple[Factors, Marginals]], rng: np.random.Generator
    ) -> np.ndarray:
        """Returns the weights that the regulariser allows."""
        regularizer, stiffness, rates = (
            self.problem.regularizer,
            state.stiffness,
            self._rates(state.stiffness),
        )
        all_rates, scratch = np.append(rates, [0, 0]), np.empty((4, _MOST_STATES))
        sizes = [_sizes(family, all_rates) for family, _ in parts]
        w = regularizer.prox(state.anchor, rates)
        for turn in range(_PRICINGS * _PASSES):
            for (family, own), size in zip(parts, sizes, strict=True):
                if turn and turn % _PASSES == 0:
                    kernels.price(family, own, *_prices(family, state.w, state))
                order = _shuffled(len(size), rng)
                kernels.ascend(family, own, order, size, state.w, state.duals, all_rates, stiffness, scratch)
            for family, own in parts:
                kernels.add_imbalance(family, own, _DUAL_STEP * stiffness, state.duals)
            move, before = (state.w[:-2] - w) / 2, w
            state.anchor[:] += move
            w = regularizer.prox(state.anchor, rates)
            state.w[:-2] += 2 * (w - before) - move
        return w

    def _rates(self, stiffness: float) -> np.ndarray:
        return 1 / (self.problem.regularizer.strength + _INERTIA * self.squares / stiffness)

    def _cut(self, state: AscentState, parts: list[tuple[Factors, Marginals]]) -> np.ndarray:
        """The plane of the nodes' marginals, and of the edges' once they are made to agree with those."""
        counts, ones, waiting = np.zeros(len(state.w)), np.ones(len(state.w)), iter(parts)
        for graph, truth, _ in self.pieces:
            nodes, (states, masses) = next(waiting)
            rows, places = np.nonzero(masses)
            labels, masses, dense = states[rows, places], masses[rows, places], np.zeros(nodes.fixed.shape)
            dense[rows, labels] = masses
            counts -= graph.joint_features(truth, self.problem.n_weights)
            counts[-1] += masses @ nodes.fixed[rows, labels]
            for unary in graph.unaries:
                unary.add_features(rows.astype(np.int32), labels, masses, counts)
            for potential in filter(len, graph.potentials):
                (edges, own), ends = next(waiting), dense[potential.cliques]
                kernels.add_agreeing_features(edges, own, ends, *_prices(edges, state.w, state), ones, counts)
        return -np.delete(counts, -2)

    def _at_the_truth(self, w: np.ndarray) -> AscentState:
        truth = np.concatenate([family.truth for family in self.families])
        states = np.full((len(truth), _MOST_STATES), -1, np.int32)
        states[:, 0] = truth
        of_nodes = [family for family in self.families if family.sign < 0]
        duals = np.zeros((sum(len(f.links) for f in of_nodes), max(f.fixed.shape[1] for f in of_nodes)))
        for nodes in of_nodes:  # A node shares each cost with its edges, so they too avoid a forbidden label.
            degrees = np.diff(nodes.starts)
            duals[nodes.links, : nodes.fixed.shape[1]] = (nodes.fixed / (1 + degrees[:, None])).repeat(
                degrees, 0
            )
        stiffness = _STIFFNESS * max(
            _typical_energy(self.pieces, w), float(np.float32(self.problem.loss_scale))
        )
        pull = self._rates(stiffness) * self.problem.regularizer.gradient(w)
        arrays: dict[str, Any] = {
            "states": states,
            "masses": 1.0 * (states >= 0),
            "cuts": np.zeros((0, len(w) + 1)),
        }
        return AscentState(stiffness=stiffness, w=extended(w - pull), anchor=w + pull, duals=duals, **arrays)

    @cached_property
    def pieces(self) -> list[Piece]:
        return gather(self.problem)

    @cached_property
    def families(self) -> list[Factors]:
        families, links = [], 0
        for piece in self.pieces:
            families += (own := factors_of(piece, self.problem.n_weights, links))
            links += len(own[0].links)
        return families

    @cached_property
    def squares(self) -> np.ndarray:
        """The sum of each weight's squared features."""
        return _rounded(self.problem.feature_moments[0])


def _rounded(values: np.ndarray) -> np.ndarray:
    """The last digits of a sum depend on the number of ranks, and the passes would magnify them."""
    return values.astype(np.float32).astype(float)


def _values_and_bytes(term: Term) -> np.ndarray:
    """The numbers that one pricing reads or finds, and about the most memory that they need."""
    graph, edges = term.graph, sum(map(len, term.graph.potentials))
    features = sum(u.features.size for u in graph.unaries) + sum(
        len(p) * p.features[:1].size for p in graph.potentials
    )
    held = (16 * _MOST_STATES + 48 * graph.n_labels) * (graph.n_nodes + edges) + 16 * features
    return np.array([edges * (graph.n_labels**2 + 2 * _MOST_STATES) + features, held], float)


def _typical_energy(pieces: list[Piece], w: np.ndarray) -> float:
    """The median range of an edge's energies."""
    potentials = [potential for piece in pieces for potential in piece.graph.potentials if len(potential)]
    samples = [(p, np.arange(0, len(p), 1 + len(p) // 500)) for p in potentials]
    spans = np.concatenate([np.ptp(p.take(own, p.cliques[own]).costs(w), axis=1) for p, own in samples])
    return float(np.median(spans))


def _sizes(factors: Factors, rates: np.ndarray) -> np.ndarray:
    largest = np.maximum(factors.values.max(axis=2), -factors.values.min(axis=2)).astype(float)
    return np.maximum(
        2 * (largest**2 * rates[factors.positions].max(axis=1)[factors.columns]).sum(axis=1), 1e-12
    )


def _prices(factors: Factors, w: np.ndarray, state: AscentState) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments from which a kernel finds the energies of all states."""
    return w[factors.positions], state.duals, np.empty(factors.positions.shape[1])


def _shuffled(count: int, rng: np.random.Generator) -> np.ndarray:
    order = (_RUN * rng.permutation(-(-count // _RUN))[:, None] + rng.permutation(_RUN)).ravel()
    return order[order < count]
