"""The objective F(w, λ) of eq. 22, as a sum of terms that methods evaluate and move."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph, batches
from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES, load, splat, store
from mrflearn.learning.latent import Completion, anchored_nodes, hidden_and_seen, known_part
from mrflearn.learning.losses import UNKNOWN, Example, balanced_weights, join_examples, loss_table
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.regularizers import Block, Regularizer, check_nonnegative
from mrflearn.potentials import extended
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.ranks import Communicator
from mrflearn.slaves.decompose import Decomposition, decompose
from mrflearn.slaves.relaxation import Minima, Relaxation

_LARGEST_TRANSFER = 256  # In units of `Problem.energy_scale`.


class Hinge(NamedTuple):
    """One term's loss at some w, and its subgradient in w."""

    value: float
    gradient: np.ndarray


class Evaluation(NamedTuple):
    """The objective at w, and the subgradient of its hinge part.

    exact_cut: [weights + 1], the slope and offset of the plane that touches the terms without duals at w.
    """

    w: np.ndarray
    objective: float
    gradient: np.ndarray
    exact_cut: np.ndarray


class Term:
    """The hinge loss of one example, or of a batch of small ones. It owns their duals.

    targets:    [N], the labels from which the loss is measured. Unknown nodes have a node weight of 0.
    truth:      [N], the labelling that should have the least energy: the targets, completed.
    incomplete: the first node and the example of each part that needs completing.
    """

    def __init__(
        self, parts: Sequence[Example], losses: np.ndarray, how: str | Decomposition, n_weights: int
    ) -> None:
        self.example = example = join_examples(parts)
        self.graph, self.losses, self.n_weights = example.graph, losses, n_weights
        self.sizes = [len(part.truth) for part in parts]
        starts = accumulate(self.sizes, initial=0)
        self.incomplete = [
            (start, part)
            for start, part in zip(starts, parts, strict=False)
            if part.label_tolerance or UNKNOWN in part.truth
        ]
        self.targets, weights = example.truth, 1 if example.node_weights is None else example.node_weights
        if self.incomplete:
            self.targets, weights = np.maximum(example.truth, 0), weights * (example.truth != UNKNOWN)
        self.node_weights = np.broadcast_to(np.asarray(weights, np.float32), self.targets.shape)
        self.set_truth(self.targets)
        unary = partial(_augmented_unary, self.graph, losses, self.targets, self.node_weights)
        self.relaxation = Relaxation(self.graph, decompose(self.graph, how), unary)

    def set_truth(self, labels: np.ndarray) -> None:
        self.truth, self.truth_counts = labels, self.graph.joint_features(labels, self.n_weights)
        self.truth_features = self.truth_counts[:-2]

    def complete(self, completion: Completion) -> None:
        """Give the latent nodes new labels."""
        labels = self.truth.copy()
        for start, part in self.incomplete:
            own = labels[start : start + len(part.truth)]
            own[:] = completion(part, own)
        self.set_truth(labels)

    def truth_energy(self, w: np.ndarray) -> float:
        return float(extended(w) @ self.truth_counts)

    def hinge(self, w: np.ndarray, solve: Callable[[Relaxation], Minima] = Relaxation.minimize) -> Hinge:
        """The loss at w, with the slaves minimised by `solve`."""
        self.relaxation.set_weights(w)
        minima = solve(self.relaxation)
        features = self.relaxation.features(minima.clique_counts)
        return Hinge(self.truth_energy(w) - minima.bound, self.truth_features - features)


def _energy_scale(term: Term) -> float:
    costs, known = term.graph.costs, term.example.truth != UNKNOWN
    excess = costs[np.arange(len(costs)), term.targets].astype(float) - costs.min(axis=1)
    return float(max(excess.max(where=known, initial=0), term.losses.max() * term.node_weights.max()))


def _augmented_unary(
    graph: Graph,
    losses: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    w: np.ndarray,
    lo: int,
    hi: int,
) -> np.ndarray:
    unary = graph.unary(w, lo, hi)
    _subtract_losses(losses, targets[lo:hi], weights[lo:hi], unary)
    return unary


@hot_kernel
def _subtract_losses(losses: np.ndarray, truth: np.ndarray, weights: np.ndarray, unary: np.ndarray) -> None:
    for p in range(len(unary)):
        for j in range(0, unary.shape[1], LANES):
            store(unary, p, j, load(unary, p, j) - splat(weights[p]) * load(losses, truth[p], j))


class Problem:
    """A training set. Under MPI it holds this rank's examples, and its sums run over all ranks."""

    def __init__(
        self,
        examples: Iterable[Example],
        blocks: Sequence[Block],
        options: TrainOptions,
        comm: Communicator,
        decomposition: str | Decomposition,
        batched: bool,
    ) -> None:
        self.comm, self.decomposition = comm, decomposition
        self.regularizer = Regularizer(blocks, options.regularizer, options.mu)
        self.n_weights = self.regularizer.size

        prepared = [e.checked(self.n_weights).with_clique_losses(options.clique_loss) for e in examples]
        prepared = [example for example in prepared if (example.truth != UNKNOWN).any()]
        if not any(comm.gather(len(prepared))):
            raise InputError("there is nothing to learn from: no training sample has any known truth")
        holes = any(comm.gather(any(UNKNOWN in example.truth for example in prepared)))
        self.latent = self._wants_latent(prepared, holes, options)
        self.dropped = holes and not self.latent
        for i, example in enumerate(prepared):  # One by one, so that no second copy of all graphs exists.
            prepared[i] = example.subgraph(anchored_nodes(example)) if self.latent else known_part(example)
        class_weights = self._class_weights(prepared, options)
        runs = (
            batches([e.graph for e in prepared])
            if batched
            else [range(i, i + 1) for i in range(len(prepared))]
        )
        tables = {
            labels: loss_table(options.loss, options.loss_limit, labels, class_weights)
            for labels in {example.graph.n_labels for example in prepared}
        }
        self.terms = [
            Term(
                prepared[run.start : run.stop],
                tables[prepared[run.start].graph.n_labels],
                decomposition,
                self.n_weights,
            )
            for run in runs
        ]
        for term in self.terms:
            for slaves in term.relaxation.families:
                check_nonnegative(slaves.nonnegative_weights(), blocks)
        # The largest loss, or the most that a true label costs above its node's cheapest.
        self.energy_scale = max(comm.gather(max(map(_energy_scale, self.terms), default=0))) or 1.0
        self._limit_transfers()

    def _limit_transfers(self) -> None:
        for relaxation in (term.relaxation for term in self.terms):
            limit = min(relaxation.slots.limit, _LARGEST_TRANSFER * self.energy_scale)
            relaxation.slots = relaxation.slots._replace(limit=np.float32(limit))

    def _wants_latent(self, examples: Sequence[Example], holes: bool, options: TrainOptions) -> bool:
        if options.unknown == "latent":
            return holes or any(self.comm.gather(any(example.label_tolerance for example in examples)))
        if options.unknown == "drop" or not holes:
            return False
        hidden, seen = self.comm.sum(hidden_and_seen(examples))
        return bool(hidden > seen)

    def drop_unknown(self) -> None:
        """Become the problem that `unknown: drop` gives."""
        self.latent, self.dropped = False, True
        for i, term in enumerate(self.terms):
            self.terms[i] = Term([known_part(term.example)], term.losses, self.decomposition, self.n_weights)
        self._limit_transfers()

    def complete(self, completion: Completion) -> None:
        """Give the latent nodes new labels."""
        threads.each(lambda term: term.complete(completion), self.terms)

    def _class_weights(self, examples: Sequence[Example], options: TrainOptions) -> np.ndarray | None:
        if options.class_weights == "equal":
            return None
        n_labels = max(self.comm.gather(max((example.graph.n_labels for example in examples), default=0)))
        if options.class_weights == "balanced":
            counts = sum(
                (np.bincount(e.truth[e.truth != UNKNOWN], minlength=n_labels) for e in examples),
                np.zeros(n_labels),
            )
            return balanced_weights(self.comm.sum(counts))
        if len(options.class_weights) != n_labels:
            raise InputError(
                f"train.class_weights has {len(options.class_weights)} values for {n_labels} labels"
            )
        return np.array(options.class_weights)

    def total(self, function: Callable[[Term], np.ndarray], size: int) -> np.ndarray:
        """The sum of `function(term)`, [size], over all terms: in parallel, but added in a fixed order."""
        return self.comm.sum(sum(threads.each(function, self.terms), np.zeros(size)))

    def everywhere(self, condition: Callable[[Term], bool]) -> bool:
        return all(self.comm.gather(all(condition(term) for term in self.terms)))

    def evaluate(self, w: np.ndarray, hinge: Callable[[Term], Hinge]) -> Evaluation:
        """The objective at w, given each term's loss there."""
        sums = np.zeros((2, self.n_weights + 1))  # Of the terms without duals, and of those with.
        for term, own in zip(self.terms, threads.each(hinge, self.terms), strict=True):
            sums[int(term.relaxation.has_duals)] += np.append(own.gradient, own.value)
        exact, relaxed = self.comm.sum(sums)
        total = exact + relaxed
        exact[-1] -= exact[:-1] @ w
        # Only rounding takes a hinge loss below zero.
        return Evaluation(w, self.regularizer.value(w) + max(total[-1], 0), total[:-1], exact)

    def project_duals(self, w: np.ndarray) -> None:
        """Make each node's slots sum to its unary at w again, as rounding to float32 lets them drift."""
        threads.each(lambda term: term.relaxation.set_weights(w, project=True), self.terms)

    @cached_property
    def loss_scale(self) -> float:
        """The mean of a node's largest loss, among the nodes that have any."""

        def sums(term: Term) -> np.ndarray:
            largest = term.node_weights * term.losses.max(axis=1)[term.targets]
            return np.array([largest.sum(dtype=float), np.count_nonzero(largest)])

        total, count = self.total(sums, 2)
        return float(total / count) if count else 1.0

    @cached_property
    def feature_moments(self) -> np.ndarray:
        """[2, weights]: the sum of the squares of each weight's features, and how many are not zero."""
        return self.total(self._feature_moments, 2 * (self.n_weights + 2)).reshape(2, -1)[:, :-2]

    @cached_property
    def feature_scales(self) -> np.ndarray:
        """The typical size of the feature that each weight multiplies, where it is not zero."""
        squares, counts = self.feature_moments
        return np.sqrt(np.divide(squares, counts, out=np.ones(self.n_weights), where=squares > 0))

    def _feature_moments(self, term: Term) -> np.ndarray:
        moments = np.zeros((2, self.n_weights + 2))
        for unary in term.graph.unaries:
            own = unary.moments(term.graph.n_labels)
            moments[:, unary.offset : unary.offset + own.shape[1]] += own
        for potential in term.graph.potentials:
            if len(potential):
                sums = np.zeros((2, len(potential.index), *potential.features.shape[1:]))
                _add_moments(potential.features, potential.bins, sums)
                for row, own in zip(moments, sums, strict=True):
                    np.add.at(row, potential.index, own)
        return moments.ravel()


@hot_kernel
def _add_moments(features: np.ndarray, bins: np.ndarray, sums: np.ndarray) -> None:
    for c in range(max(len(features), len(bins))):
        b, row = bins[min(c, len(bins) - 1)], min(c, len(features) - 1)
        for s in range(features.shape[1]):
            for g in range(features.shape[2]):
                sums[0, b, s, g] += features[row, s, g] ** 2
                sums[1, b, s, g] += features[row, s, g] != 0
