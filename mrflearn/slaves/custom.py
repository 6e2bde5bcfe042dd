"""Slaves that users write or choose, and the checks on them. See docs/custom-slave.md."""

import reprlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mrflearn.graph import Graph
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.base import Slaves

# The cost of a forbidden label is shared among the node's slaves, and is still above this.
_FORBIDDEN_FROM = 1e11


class CliqueSlaves(Slaves):
    """One clique to a slave, in plain Python.

    Write `minimizer`, and name the class in your potential's `slaves` attribute.
    """

    @abstractmethod
    def minimizer(self, unary: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """The labels [k] that minimise Σ_i unary[i, labels[i]] + costs[state of labels], exactly.

        `unary` is float64 [k, labels], with `inf` for a forbidden label. `costs` is float64 [S], of any sign.
        """

    def prepare(self, w: np.ndarray) -> np.ndarray:
        return self.potentials[0].costs(w)

    def minimize(self, prepared: np.ndarray, theta: np.ndarray, labels: np.ndarray, lo: int, hi: int) -> None:
        known = range(self.n_labels)
        for c in range(lo, hi):
            own = slice(self.starts[c], self.starts[c + 1])
            unary = theta[own, : self.n_labels].astype(float)
            unary[unary > _FORBIDDEN_FROM] = np.inf
            found = np.asarray(self.minimizer(unary, prepared[min(c, len(prepared) - 1)].astype(float)))
            if found.shape != (len(unary),) or not all(label in known for label in found.tolist()):
                raise InputError(
                    f"{type(self).__name__}.minimizer must return {len(unary)} labels from 0 to "
                    f"{self.n_labels - 1}, but returned {found}"
                )
            labels[own] = found


def checked_slaves(graph: Graph, families: list[Slaves]) -> list[Slaves]:
    """A user's slaves, if their cliques' features add up to the graph's under a random labelling."""
    if not isinstance(families, Sequence) or not all(isinstance(slaves, Slaves) for slaves in families):
        raise InputError(f"a decomposition must return a list of Slaves, not {reprlib.repr(families)}")
    chances = np.random.default_rng(0).random(graph.costs.shape, np.float32) + np.isfinite(graph.costs)
    labels = chances.argmax(axis=1).astype(np.int32)
    potentials = [*graph.potentials, *(p for slaves in families for p in slaves.potentials)]
    size = 3 + max((potential.index.max() for potential in potentials), default=0)
    whole, parts, scale = np.zeros((3, size))
    for potential in graph.potentials:
        potential.add_features(labels, whole)
        replace(potential, features=np.abs(potential.features)).add_features(labels, scale)
    for slaves in families:
        if slaves.n_labels != graph.n_labels or not np.isin(slaves.nodes, range(graph.n_nodes)).all():
            raise InputError("a decomposition must return slaves of the graph it is given, not of another")
        for potential in slaves.potentials:
            potential.add_features(labels[slaves.nodes], parts)
    if np.any(np.abs(whole - parts) > 1e-5 * scale):
        raise InputError(
            "the slaves of the decomposition do not add up to the graph: put every clique in a slave, with "
            "shares that sum to 1 if it is in several"
        )
    return list(families)
