"""Removing the labels that zero entries rule out. Evidence and deterministic tables can leave very few."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from mrflearn.io.uai import UaiModel


class Contradiction(Exception):
    """A factor forbids all that the evidence and the other factors leave. The message says which."""


def prune(model: UaiModel, evidence: Mapping[int, int]) -> tuple[UaiModel, list[np.ndarray]]:
    """The model made arc consistent with the evidence, and the labels that each variable keeps."""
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
