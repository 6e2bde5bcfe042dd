"""A trainer's state as named arrays: each term's duals and truth, and the fields of declared records."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from mrflearn.learning.problem import Problem
from mrflearn.runtime.errors import InputError

Arrays = Mapping[str, np.ndarray]

# Version 1 had no `version`, no latent nodes, and other names for some fields.
_VERSION = 2
_OLD_NAMES = {"method.pull": "method.penalty_gradient", "method.stretch": "method.radial_step"}
_OLD_VALUES = {"method.turned": np.array(False)}


def of_problem(problem: Problem) -> dict[str, np.ndarray]:
    state = {"version": np.array(_VERSION), "latent": np.array(problem.latent)}
    for i, term in enumerate(problem.terms):
        state[f"theta.{i}"], state[f"labels.{i}"] = term.relaxation.slots.theta, term.relaxation.slots.labels
        if term.incomplete:
            state[f"truth.{i}"] = term.truth
    return state


def of_records(records: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        f"{owner}.{field.name}": np.asarray(getattr(record, field.name))
        for owner, record in records.items()
        for field in fields(record)
    }


def restore_problem(problem: Problem, state: Arrays) -> None:
    """Version 1 may have cut its graphs otherwise. Duals of its that do not fit start again from λ = 0."""
    if problem.latent and not state.get("latent"):
        problem.drop_unknown()
    old, w = "version" not in state, state["w"]
    if w.shape != (problem.n_weights,):
        raise InputError(f"the checkpoint has {w.size} weights, and the model has {problem.n_weights}")
    for i, term in enumerate(problem.terms):
        slots = term.relaxation.slots
        term.relaxation.set_weights(w)
        if f"theta.{i}" in state and state[f"theta.{i}"].shape == slots.theta.shape:
            slots.theta[:], slots.labels[:] = state[f"theta.{i}"], state[f"labels.{i}"]
        elif not old:
            raise InputError("the checkpoint's duals do not fit the training data")
        if term.incomplete:
            term.set_truth(state[f"truth.{i}"])
    if old:
        problem.project_duals(w)


def restored_records(fresh: Mapping[str, Any], state: Arrays) -> dict[str, Any]:
    """The records that `state` holds. One that it does not have in this form stays `fresh`."""
    stored = _OLD_VALUES | {_OLD_NAMES.get(key, key): array for key, array in state.items()}
    records = dict(fresh)
    for owner, record in fresh.items():
        keys = {field.name: f"{owner}.{field.name}" for field in fields(record)}
        if all(_fits(stored.get(key), getattr(record, name)) for name, key in keys.items()):
            arrays = {name: stored[key] for name, key in keys.items()}
            records[owner] = replace(
                record, **{n: a.copy() if a.ndim else a.item() for n, a in arrays.items()}
            )
    return records


def _fits(stored: np.ndarray | None, fresh: Any) -> bool:
    """An array that starts empty may have any size."""
    return stored is not None and (not np.size(fresh) or stored.shape == np.shape(fresh))
