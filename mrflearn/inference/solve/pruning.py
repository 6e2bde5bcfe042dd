"""Removing the labels that zero entries rule out. Evidence and deterministic tables can leave very few."""

from collections import defaultdict

import numpy as np

from mrflearn.files.uai import UaiModel


def prune(model: UaiModel) -> tuple[UaiModel, list[np.ndarray]] | None:
    """The model made arc consistent, and the labels that each variable keeps. None if nothing is allowed."""
    kept = [np.arange(count) for count in model.label_counts]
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
            return None
        for axis, p in enumerate(model.scopes[f].tolist()):
            supported = table.any(axis=tuple(other for other in range(table.ndim) if other != axis))
            if not supported.all():
                kept[p] = kept[p][supported]
                waiting.update(factors_of[p])
    energies = list(map(restricted, model.energies, model.scopes))
    return UaiModel(np.array([len(labels) for labels in kept], np.int32), model.scopes, energies), kept
