"""Training examples, and the loss Δ(x, truth) by which the truth must win (eq. 12)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike

from mrflearn.graph import Graph, join, without_offsets
from mrflearn.kernels.simd import padded
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Name

LossName = Annotated[Literal["hamming", "absolute", "squared", "tolerance"], Name]

UNKNOWN = -1
# Beyond this, a loss could be mistaken for the cost of a forbidden label.
_LARGEST_LOSS = 1e12
_FACTORS = ("node_weights", "importance")


@dataclass(eq=False)
class Example:
    """A graph and the labelling that should have its least energy.

    truth:         [N], with -1 where it is unknown. Such nodes are latent or dropped, by `train.unknown`.
    node_weights:  [N], a factor on each node's loss, and so on its margin. Default: all 1.
    clique_losses: for some positions in `graph.potentials`, the loss [C, S] of each clique's states.
    guess:         [N], labels that complete the truth in the first round, if nodes are latent.
    label_tolerance: by how many labels a completion may move a known node, if the truth is rounded.
    importance:    [N], a factor on each node's whole term in the objective. Class weights multiply it.
    classes:       [N], each known node's true class, if its labels are candidates and not classes.
    """

    graph: Graph
    truth: np.ndarray
    node_weights: np.ndarray | None = None
    clique_losses: Mapping[int, np.ndarray] = field(default_factory=dict)
    guess: np.ndarray | None = None
    label_tolerance: int = 0
    importance: np.ndarray | None = None
    classes: np.ndarray | None = None

    def true_classes(self) -> np.ndarray:
        """The class of each node whose truth is known."""
        return (self.truth if self.classes is None else self.classes)[self.truth != UNKNOWN]

    def checked(self, n_weights: int) -> "Example":
        """This example with its arrays in the types that training uses. Refuses what makes no sense."""
        graph = self.graph
        graph.check(n_weights)
        truth = _labels("the truth", self.truth, graph, UNKNOWN)
        known = np.flatnonzero(truth != UNKNOWN)
        if not np.isfinite(graph.costs[known, truth[known]]).all():
            raise InputError("the truth takes a label that its node's costs forbid")
        weights, importance = (_factors(name, getattr(self, name), truth) for name in _FACTORS)
        classes = None if self.classes is None else arguments.numbers("classes", self.classes)
        if classes is not None and (
            classes.shape != truth.shape or classes.dtype.kind not in "iu" or (classes[known] < 0).any()
        ):
            raise InputError(f"classes must be {len(truth)} integers, from 0 up where the truth is known")
        if (tolerance := arguments.whole_number("label_tolerance", self.label_tolerance)) > graph.n_labels:
            raise InputError(f"label_tolerance must be at most {graph.n_labels}, not {tolerance}")
        guess = None if self.guess is None else _labels("guess", self.guess, graph, 0)
        losses = self._checked_clique_losses()
        return Example(_without_offsets(graph), truth, weights, losses, guess, tolerance, importance, classes)

    def _checked_clique_losses(self) -> dict[int, np.ndarray]:
        potentials, checked = self.graph.potentials, {}
        if not isinstance(self.clique_losses, Mapping):
            raise InputError("clique_losses must be a dict from positions in graph.potentials to arrays")
        for i, losses in self.clique_losses.items():
            if not isinstance(i, int | np.integer) or not 0 <= i < len(potentials):
                raise InputError(f"clique_losses names potential {i!r}, and the graph has {len(potentials)}")
            shape = len(potentials[i]), potentials[i].n_states
            checked[i] = _numbers(f"clique_losses[{i}]", losses, shape, (1, shape[1]))
        return checked

    def subgraph(self, keep: np.ndarray) -> "Example":
        """The nodes where `keep` (bool [N]) holds, of a result of `with_clique_losses`."""
        if keep.all():
            return self
        arrays = {name: getattr(self, name) for name in ("truth", "guess", "classes", *_FACTORS)}
        kept = {name: array[keep] for name, array in arrays.items() if array is not None}
        return replace(self, graph=self.graph.subgraph(keep), clique_losses={}, **kept)

    def with_clique_losses(self, boundary_loss: float) -> "Example":
        """This example with the losses on its wholly known cliques taken off their energies.

        A clique loses `boundary_loss` when it is uniform and the truth is not, or the other way round.
        Only differences from the truth's energy matter, so that loss is applied up to a constant.
        """
        if not (boundary_loss or self.clique_losses):
            return self
        potentials, known = [], np.append(self.truth != UNKNOWN, True)  # The padding counts as known.
        for i, potential in enumerate(self.graph.potentials):
            whole = known[potential.cliques].all(axis=1, keepdims=True)
            if i in self.clique_losses:
                potential = potential.plus(-self.clique_losses[i] * whole, np.ones(potential.n_states, bool))
            if boundary_loss:
                mixed = potential.mixed_states()
                signs = np.where(mixed[potential.states(np.maximum(self.truth, 0))], 1, -1)
                potential = potential.plus(boundary_loss * signs[:, None] * whole, mixed)
            potentials.append(potential)
        # A known node that moved would earn its cliques' losses, so it stays.
        return replace(
            self, graph=replace(self.graph, potentials=potentials), clique_losses={}, label_tolerance=0
        )


def _without_offsets(graph: Graph) -> Graph:
    """What all of a node's costs have in common cancels in F, and would only use up float32's digits."""
    if graph.costs.itemsize == 1:
        return graph
    costs, offsets = without_offsets(graph.costs)
    return replace(graph, costs=costs) if offsets.any() else graph


def _labels(name: str, values: ArrayLike, graph: Graph, least: int) -> np.ndarray:
    labels = arguments.numbers(name, values)
    if labels.shape != (graph.n_nodes,) or (labels.size and labels.dtype.kind not in "iu"):
        raise InputError(f"{name} must be {graph.n_nodes} integers, not {labels.dtype} {labels.shape}")
    if labels.size and not least <= int(labels.min()) <= int(labels.max()) < graph.n_labels:
        raise InputError(f"{name} runs from {labels.min()} to {labels.max()}, with {graph.n_labels} labels")
    return np.ascontiguousarray(labels, np.int32)


def _factors(name: str, values: ArrayLike | None, truth: np.ndarray) -> np.ndarray | None:
    if values is None:
        return None
    factors = _numbers(name, values, truth.shape)
    if (factors < 0).any():
        raise InputError(f"{name} must not be negative, and one is {factors.min():g}")
    return factors


def _numbers(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    array = arguments.numbers(name, values)
    if array.shape not in shapes:
        raise InputError(f"{name} must be numbers of shape {shapes[0]}, not {array.shape}")
    if not (largest := np.abs(array, dtype=float).max(initial=0)) < _LARGEST_LOSS:
        raise InputError(f"{name} must be finite and below {_LARGEST_LOSS:g}, and holds {largest}")
    return np.ascontiguousarray(array, np.float32)


def join_examples(examples: Sequence[Example]) -> Example:
    """Several results of `with_clique_losses` as one."""
    if len(examples) == 1:
        return examples[0]

    def joined(name: str) -> np.ndarray | None:
        if all(getattr(example, name) is None for example in examples):
            return None
        parts = ((getattr(example, name), len(example.truth)) for example in examples)
        return np.concatenate([np.ones(size) if part is None else part for part, size in parts])

    graph, truth = join([e.graph for e in examples]), np.concatenate([e.truth for e in examples])
    return Example(graph, truth, joined("node_weights"), importance=joined("importance"))


def loss_table(name: LossName, limit: float, n_labels: int) -> np.ndarray:
    """The loss of a node, float32 [true label, padded labels]."""
    error = np.abs(np.arange(n_labels)[:, None] - np.arange(n_labels))
    cut = np.minimum(error, limit)
    table = {"hamming": error > 0, "absolute": cut, "squared": cut**2, "tolerance": error > limit}[name]
    return np.pad(table.astype(np.float32), [(0, 0), (0, padded(n_labels) - n_labels)])
