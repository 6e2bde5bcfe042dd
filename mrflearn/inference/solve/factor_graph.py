"""A UAI model made ready to solve: without the labels that it rules out, and with finite tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from mrflearn.io.uai import UaiModel
from mrflearn.kernels.adjacency import offsets


class Contradiction(Exception):
    """A factor forbids all that the evidence and the other factors leave. The message says which."""


def prune(model: UaiModel, evidence: Mapping[int, int]) -> tuple[UaiModel, list[np.ndarray]]:
    """The model made arc consistent with the evidence, and the labels that each variable keeps.

    Evidence and deterministic tables can leave very few.
    """
    kept = [
        np.array([evidence[p]]) if p in evidence else np.arange(n) for p, n in enumerate(model.label_counts)
    ]
    allowed = {f: np.isfinite(table) for f, table in enumerate(model.energies) if table.max() == np.inf}
    factors_of = defaultdict(list)
    for f in allowed:
        for p in model.scopes[f].tolist():
            factors_of[p].append(f)

    def restricted(table: np.ndarray, scope: np.ndarray) -> np.ndarray:
        for axis, p in enumerate(scope.tolist()):
            table = table.take(kept[p], axis) if len(kept[p]) < table.shape[axis] else table
        return table

    waiting = set(allowed)
    while waiting:
        f = waiting.pop()
        table = restricted(allowed[f], model.scopes[f])
        if not table.any():
            raise Contradiction(f"factor {f}, on the variables {model.scopes[f].tolist()}")
        for axis, p in enumerate(model.scopes[f].tolist()):
            supported = table.any(axis=tuple(other for other in range(table.ndim) if other != axis))
            if not supported.all():
                kept[p] = kept[p][supported]
                waiting.update(factors_of[p])
    energies = list(map(restricted, model.energies, model.scopes))
    return UaiModel(np.array([len(labels) for labels in kept], np.int32), model.scopes, energies), kept


class FactorGraph:
    """Its energy is the model's, except that a forbidden entry costs more than all allowed ones together.

    counts:   each variable's labels.
    unary:    float64, flat: variable p has `unary_at[p]:unary_at[p + 1]`.
    scopes, tables: the factors on two or more variables that have a choice.
    constant: what was taken out to make each table's minimum 0.
    ceiling:  above the energy of any allowed labelling, and below that of any other.
    scale:    the mean range of a factor's allowed energies, where there is one.
    """

    def __init__(self, model: UaiModel) -> None:
        self.counts: list[int] = model.label_counts.tolist()
        self.unary_at = offsets(self.counts)
        self.unary = np.zeros(self.unary_at[-1])
        self.scopes: list[list[int]] = []
        self.tables: list[np.ndarray] = []

        allowed = [table[np.isfinite(table)] for table in model.energies]
        lows = [values.min() if values.size else 0.0 for values in allowed]
        ranges = [np.ptp(values) for values in allowed if values.size]
        spread = float(sum(ranges))
        self.scale = spread / np.count_nonzero(ranges) if spread else 1.0
        self.constant = float(sum(lows))
        self.ceiling = self.constant + spread + 1
        for whole, energies, low in zip(model.scopes, model.energies, lows, strict=True):
            scope = [p for p in whole.tolist() if self.counts[p] > 1]
            table = np.minimum(energies - low, spread + 2).squeeze()
            if len(scope) > 1:
                self.scopes.append(scope)
                self.tables.append(table)
            elif scope:
                self.unary[self.unary_at[scope[0]] : self.unary_at[scope[0] + 1]] += table
            else:
                self.constant += float(table)

    @cached_property
    def factors_of(self) -> list[list[int]]:
        """The factors on each variable."""
        factors: list[list[int]] = [[] for _ in self.counts]
        for f, scope in enumerate(self.scopes):
            for p in scope:
                factors[p].append(f)
        return factors

    def entries(self, nodes: np.ndarray) -> np.ndarray:
        """The places in `unary` of these variables, one after the other."""
        counts = self.unary_at[nodes + 1] - self.unary_at[nodes]
        return np.repeat(self.unary_at[nodes] - offsets(counts)[:-1], counts) + np.arange(counts.sum())

    def energy(self, labels: np.ndarray) -> float:
        tables = self._factor_energy(range(len(self.scopes)), labels.tolist())
        return float(self.constant + self.unary[self.unary_at[:-1] + labels].sum() + tables)

    def fuse(self, labels: np.ndarray, other: np.ndarray) -> None:
        """Copy into `labels` each connected piece in which `other` differs and is no worse."""
        left, old, new = set(np.flatnonzero(labels != other).tolist()), labels.tolist(), other.tolist()
        while left:
            component = [left.pop()]
            for node in component:
                reached = left & {p for f in self.factors_of[node] for p in self.scopes[f]}
                left -= reached
                component += reached
            factors, starts = {f for p in component for f in self.factors_of[p]}, self.unary_at[component]
            gain = (self.unary[starts + labels[component]] - self.unary[starts + other[component]]).sum()
            if gain + self._factor_energy(factors, old) - self._factor_energy(factors, new) >= 0:
                labels[component] = other[component]

    def _factor_energy(self, factors: Iterable[int], labels: list[int]) -> float:
        return sum(self.tables[f].item(*map(labels.__getitem__, self.scopes[f])) for f in factors)
