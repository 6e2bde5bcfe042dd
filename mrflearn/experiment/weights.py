"""weights.npz: the weights and all else that prediction needs."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn.experiment.formats import from_json, to_json
from mrflearn.experiment.identity import differences
from mrflearn.experiment.spec.validation import dotted, validate
from mrflearn.inference.options import InferOptions
from mrflearn.io.arrays import read_npz, write_npz
from mrflearn.io.reading import decoding
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.progress import note
from mrflearn.tasks import KINDS, task_class
from mrflearn.tasks.base import Model

_FITTED = "fitted."


def digest(trained: Model) -> str:
    """Equal for equal w and fitted arrays."""
    arrays = [trained.w, *(array for _, array in sorted(trained.task.statistics.arrays().items()))]
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()[:32]


def write_weights(path: Path, weights: Model) -> None:
    model = weights.task
    blocks = [
        {"name": b.name, "shape": [*map(int, b.shape)], "constraint": b.constraint} for b in model.blocks()
    ]
    meta = {"model": model.options.model_dump(mode="json"), "blocks": blocks, "mu": weights.mu}
    meta |= {"infer": weights.infer.model_dump(mode="json"), "finished": weights.finished}
    # Single numbers go in `meta`, so that most kinds need no arrays but `w` and `meta`.
    fitted = sorted(model.statistics.arrays().items())
    numbers = {name: a.item() for name, a in fitted if not a.ndim and a.dtype in (bool, int, float)}
    tables = {_FITTED + name: array for name, array in fitted if name not in numbers}
    write_npz(path, {"w": weights.w, "meta": to_json(meta | {"fitted": numbers}, 2), **tables})


def is_finished(path: Path) -> bool:
    return bool(from_json(str(read_npz(path).get("meta")), path).get("finished", True))


def read_weights(
    path: Path, changes: dict[str, Any] | None = None, infer: dict[str, Any] | None = None
) -> Model:
    """`changes` are keys of the `model` section. They stand if the weights keep their layout.

    `infer` holds keys that replace those stored with the weights.
    """
    arrays = read_npz(path)
    if not {"w", "meta"} <= arrays.keys():
        raise InputError(
            f"{path}: is not a weights file: it lacks `w` or `meta`. `mrflearn train` writes one."
        )
    meta = from_json(str(arrays["meta"]), path)
    with decoding(path, "a weights file"):
        stored, w, mu = meta["model"], arrays["w"].astype(float), float(meta["mu"])
        kind, layout = stored["kind"], [(block["name"], tuple(block["shape"])) for block in meta["blocks"]]
    if (wanted := (changes or {}).get("kind", kind)) != kind:
        raise InputError(
            f"{path}: holds the weights of a {kind} model, but the spec is for a {wanted} model. "
            "Use the spec that they were trained with."
        )
    if kind not in KINDS:
        raise InputError(f"{path}: is for a '{kind}' model, which this mrflearn lacks. Upgrade mrflearn.")
    if "infer" not in meta:  # Version 1.
        stored = {**task_class(kind).options_type.VERSION_1, **stored}
    section = stored | (changes or {})
    options = validate(task_class(kind).options_type, section, lambda key: f"{path}: model.{dotted(key)}")
    fitted = {name.removeprefix(_FITTED): arrays[name] for name in arrays if name.startswith(_FITTED)}
    with decoding(path, "a weights file"):
        fitted |= {name: np.array(number) for name, number in meta.get("fitted", {}).items()}
        model = task_class(kind)(options, task_class(kind).statistics_type.of(fitted))
        blocks = model.blocks()
    changed = "; ".join(
        f"{key} is {old} in the weights and {new} in the spec"
        for key, old, new in differences(stored, section, "model")
    )
    if [(block.name, tuple(block.shape)) for block in blocks] != layout:
        raise InputError(
            f"{path}: holds the weights of another {kind} model: {changed or 'its blocks differ'}. "
            "Use the spec that they were trained with, or train again."
        )
    if w.shape != (sum(block.size for block in blocks),) or not np.isfinite(w).all():
        raise InputError(f"{path}: `w` {w.shape} is not one finite number for each weight. Train again.")
    if changed:
        note(f"note: {changed}")
    settings = validate(
        InferOptions, meta.get("infer", {}) | (infer or {}), lambda key: f"infer.{dotted(key)}"
    )
    if not (finished := meta.get("finished", True)):
        warn(f"{path}: holds the best weights of a run that was stopped early. Finish it with --resume.")
    return Model(model, w, mu, settings, finished)
