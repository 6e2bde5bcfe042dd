"""The objective F(w, λ) of eq. 22, as a sum over batches of examples that learners evaluate and move."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from mrflearn.graph import batches
from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES, load, splat, store
from mrflearn.learning import features
from mrflearn.learning.latent import Completion, anchored_nodes, holes_hide_boundaries, known_part
from mrflearn.learning.losses import UNKNOWN, Example, join_examples, loss_table
from mrflearn.learning.options import USUAL_MU, TrainOptions
from mrflearn.learning.regularizers import Block, Regularizer, check_nonnegative
from mrflearn.learning.weighting import class_weights, weighted, with_class_weights
from mrflearn.potentials import extended
from mrflearn.runtime import threads
from mrflearn.runtime.errors import MissingTruth
from mrflearn.runtime.ranks import Communicator
from mrflearn.slaves.decompose import Decomposition, decompose
from mrflearn.slaves.relaxation import Minima, Relaxation

_LARGEST_TRANSFER = 256  # In units of `Problem.energy_scale`.


class Hinge(NamedTuple):
    """One batch's loss at some w, and its subgradient in w.

    offset: for a batch without duals, the height at w = 0 of the plane that touches the loss there.
    """

    value: float
    gradient: np.ndarray
    offset: float = 0.0


class Evaluation(NamedTuple):
    """The objective at w, and a lower bound on its optimum. Either may be unknown.

    gradient:  the subgradient of the hinge loss.
    exact_cut: [weights + 1], the slope and offset of the plane that touches the batches without duals at w.
    """

    w: np.ndarray
    objective: float = np.inf
    lower_bound: float = np.nan
    gradient: np.ndarray = np.zeros(0)
    exact_cut: np.ndarray = np.zeros(0)

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.lower_bound)

    def improved_by(self, other: "Evaluation") -> "Evaluation":
        """The better weights of the two, with the higher bound."""
        better = other if other.objective < self.objective else self
        return Evaluation(better.w, better.objective, np.fmax(self.lower_bound, other.lower_bound))


def relative_gap(objective: float, bound: float) -> float:
    """By at most what fraction an objective exceeds the optimum, or NaN. No objective is below zero."""
    return 0.0 if objective == 0 else max(objective - bound, 0) / bound if bound > 0 else np.nan


class Batch:
    """The hinge loss of one example, or of several small ones. It owns their duals.

    targets:    [N], the labels from which the loss is measured. Unknown nodes have a node weight of 0.
    truth:      [N], the labelling that should have the least energy: the targets, completed.
    incomplete: the first node and the example of each part that needs completing.

    With no decomposition, each node is a slave of its own, and the cliques are left to the learner.
    """

    def __init__(
        self, parts: Sequence[Example], losses: np.ndarray, how: str | Decomposition | None, n_weights: int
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
        self.node_weights = np.full(self.targets.shape, weights, np.float32)
        self.set_truth(self.targets)
        graph, targets, node_weights = self.graph, self.targets, self.node_weights

        # A method would tie batch and relaxation in a cycle, which keeps their memory until a collection.
        def unary_less_loss(w: np.ndarray, lo: int, hi: int) -> np.ndarray:
            unary = graph.unary(w, lo, hi)
            _subtract_losses(losses, targets[lo:hi], node_weights[lo:hi], unary)
            return unary

        self.relaxation = Relaxation(graph, decompose(graph, how) if how else [], unary_less_loss)

    def set_truth(self, labels: np.ndarray) -> None:
        self.truth, self.truth_joint = labels, self.graph.joint_features(labels, self.n_weights)
        self.truth_features = self.truth_joint[:-2]

    def complete(self, completion: Completion) -> None:
        """Give the latent nodes new labels."""
        labels = self.truth.copy()
        for start, part in self.incomplete:
            own = labels[start : start + len(part.truth)]
            own[:] = completion(part, own)
        self.set_truth(labels)

    def excess(self, w: np.ndarray, minima: Minima) -> float:
        """Its term of eq. 22: how far the truth's energy lies above the slaves' minima."""
        return float(extended(w) @ self.truth_joint) - minima.bound

    def hinge(self, w: np.ndarray, solve: Callable[[Relaxation], Minima] = Relaxation.minimize) -> Hinge:
        """The loss at w, with the slaves minimised by `solve`."""
        self.relaxation.set_weights(w)
        return self.hinge_of(w, solve(self.relaxation))

    def hinge_of(self, w: np.ndarray, minima: Minima) -> Hinge:
        """Its `excess` and its part of eq. 29, from the slaves' latest minimisers."""
        value = self.excess(w, minima)
        gradient = self.truth_features - self.relaxation.features(minima.clique_features)
        if self.relaxation.has_duals:
            return Hinge(value, gradient)
        # `value − gradient @ w` would carry the rounding errors of float32 energies into a lower bound.
        labels = self.relaxation.node_labels()
        fixed = self.graph.costs[np.arange(len(labels)), labels].sum(dtype=float) + minima.clique_features[-1]
        loss = (self.node_weights * self.losses[self.targets, labels]).sum(dtype=float)
        return Hinge(value, gradient, self.truth_joint[-1] - fixed + loss)


def _energy_scale(batch: Batch) -> float:
    costs, known = batch.graph.costs, batch.example.truth != UNKNOWN
    excess = costs[np.arange(len(costs)), batch.targets].astype(float) - costs.min(axis=1)
    return float(max(excess.max(where=known, initial=0), batch.losses.max() * batch.node_weights.max()))


@hot_kernel
def _subtract_losses(losses: np.ndarray, truth: np.ndarray, weights: np.ndarray, unary: np.ndarray) -> None:
    for p in range(len(unary)):
        for j in range(0, unary.shape[1], LANES):
            store(unary, p, j, load(unary, p, j) - splat(weights[p]) * load(losses, truth[p], j))


class Problem:
    """A training set. Under MPI it holds this rank's examples, and its sums run over all ranks.

    latent, dropped: what became of the nodes of unknown truth, if there were any.
    weighted:        whether some nodes are more important than others.
    """

    def __init__(
        self,
        examples: Iterable[Example],
        blocks: Sequence[Block],
        options: TrainOptions,
        comm: Communicator,
        decomposition: str | Decomposition = "auto",
        batched: bool = True,
        max_margin: bool = True,
    ) -> None:
        def anywhere(condition: Callable[[Example], object]) -> bool:
            return any(comm.gather(any(map(condition, prepared))))

        self.comm, self.n_weights = comm, sum(block.size for block in blocks)
        prepared = [e.checked(self.n_weights).with_clique_losses(options.clique_loss) for e in examples]
        prepared = [example for example in prepared if (example.truth != UNKNOWN).any()]
        if not any(comm.gather(len(prepared))):
            raise MissingTruth("there is nothing to learn from: no training sample has any known truth")

        holes = anywhere(lambda example: UNKNOWN in example.truth)
        if options.unknown == "latent":
            self.latent = holes or anywhere(lambda example: example.label_tolerance)
        else:
            self.latent = holes and not options.unknown and holes_hide_boundaries(prepared, comm)
        self.dropped = holes and not self.latent
        by_class = class_weights(prepared, options, comm)
        self.weighted = by_class is not None or anywhere(lambda example: example.importance is not None)
        if options.is_standardized:
            blocks = features.standardized(blocks, prepared, comm)
        mu = USUAL_MU if options.mu is None else options.mu
        self.regularizer = Regularizer(blocks, options.regularizer, mu)

        for i, example in enumerate(prepared):  # One by one, so that no second copy of all graphs exists.
            example = example.subgraph(anchored_nodes(example)) if self.latent else known_part(example)
            example = with_class_weights(example, by_class)
            prepared[i] = weighted(example) if max_margin else example
        losses = cache(partial(loss_table, options.loss, options.loss_limit))
        graphs, how = [example.graph for example in prepared], decomposition if max_margin else None
        self.batches = [
            Batch(prepared[run.start : run.stop], losses(graphs[run.start].n_labels), how, self.n_weights)
            for run in (batches(graphs) if batched else [range(i, i + 1) for i in range(len(graphs))])
        ]
        # The largest loss, or the most that a true label costs above its node's cheapest.
        self.energy_scale = max(comm.gather(max(map(_energy_scale, self.batches), default=0))) or 1.0
        for relaxation in (batch.relaxation for batch in self.batches):
            for slaves in relaxation.families:
                check_nonnegative(slaves.nonnegative_weights(), blocks)
            limit = min(relaxation.slots.limit, _LARGEST_TRANSFER * self.energy_scale)
            relaxation.slots = relaxation.slots._replace(limit=np.float32(limit))

    def complete(self, completion: Completion) -> None:
        """Give the latent nodes new labels."""
        threads.each(lambda batch: batch.complete(completion), self.batches)

    def total(self, function: Callable[[Batch], np.ndarray], size: int) -> np.ndarray:
        """The sum of `function(batch)`, [size], over all batches: in parallel, but added in a fixed order."""
        return self.comm.sum(sum(threads.each(function, self.batches), np.zeros(size)))

    def everywhere(self, condition: Callable[[Batch], bool]) -> bool:
        return all(self.comm.gather(all(condition(batch) for batch in self.batches)))

    def objective(self, w: np.ndarray, hinge: float) -> float:
        """F, given the whole hinge loss at w. Only rounding takes that below zero."""
        return self.regularizer.value(w) + max(float(hinge), 0)

    def evaluate(self, w: np.ndarray, hinge: Callable[[Batch], Hinge]) -> Evaluation:
        """The objective at w, given each batch's loss there."""
        sums = np.zeros((2, self.n_weights + 2))  # Of the batches without duals, and of those with.
        for batch, own in zip(self.batches, threads.each(hinge, self.batches), strict=True):
            total = sums[int(batch.relaxation.has_duals)]
            total[:-2] += own.gradient
            total[-2:] += own.offset, own.value
        exact, relaxed = self.comm.sum(sums)
        total = exact + relaxed
        return Evaluation(w, self.objective(w, total[-1]), gradient=total[:-2], exact_cut=exact[:-1])

    def project_duals(self, w: np.ndarray) -> None:
        """Make each node's slots sum to its unary at w again, as rounding to float32 lets them drift."""
        threads.each(lambda batch: batch.relaxation.set_weights(w, project=True), self.batches)

    def clear_duals(self) -> None:
        for relaxation in (batch.relaxation for batch in self.batches):
            relaxation.slots.theta[:], relaxation.slots.labels[:], relaxation.w = 0, 0, None

    def arrays(self) -> dict[str, np.ndarray]:
        """What training changes: each batch's duals, its slaves' minimisers, and its completed truth."""
        arrays: dict[str, np.ndarray] = {}
        for i, batch in enumerate(self.batches):
            slots = batch.relaxation.slots
            arrays |= {f"theta.{i}": slots.theta, f"labels.{i}": slots.labels}
            if batch.incomplete:
                arrays[f"truth.{i}"] = batch.truth
        return arrays

    def restore(self, w: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
        """The inverse of `arrays`."""
        for i, batch in enumerate(self.batches):
            batch.relaxation.set_weights(w)
            slots = batch.relaxation.slots
            slots.theta[:], slots.labels[:] = arrays[f"theta.{i}"], arrays[f"labels.{i}"]
            if batch.incomplete:
                batch.set_truth(arrays[f"truth.{i}"].copy())

    @cached_property
    def loss_scale(self) -> float:
        """The mean of a node's largest loss, among the nodes that have any."""

        def sums(batch: Batch) -> np.ndarray:
            largest = batch.node_weights * batch.losses.max(axis=1)[batch.targets]
            return np.array([largest.sum(dtype=float), np.count_nonzero(largest)])

        total, count = self.total(sums, 2)
        return float(total / count) if count else 1.0

    @cached_property
    def feature_moments(self) -> np.ndarray:
        """[2, weights]: the sum of the squares of each weight's features, and how many are not zero."""
        n = self.n_weights
        return self.total(lambda batch: features.moments(batch.graph, n).ravel(), 2 * n).reshape(2, n)

    @cached_property
    def feature_scales(self) -> np.ndarray:
        """The typical size of the feature that each weight multiplies, where it is not zero."""
        return features.sizes(self.feature_moments)
