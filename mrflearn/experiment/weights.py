"""weights.npz: the weights and all else that prediction needs."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn.experiment import migrate
from mrflearn.experiment.formats import digest_of, from_json, to_json
from mrflearn.experiment.model import Model
from mrflearn.inference.options import InferOptions
from mrflearn.io.arrays import read_npz
from mrflearn.io.reading import decoding
from mrflearn.runtime.atomic import write_bytes
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.settings import validate
from mrflearn.tasks import KINDS, task_class, task_of
from mrflearn.tasks.base import AnyTask

_FITTED = "fitted."


def weights_bytes(model: Model) -> bytes:
    """The content of a weights file. Equal models give equal bytes."""
    task = model.task
    fitted = sorted(task.statistics.arrays().items())
    # Single numbers go in `meta`, so that most kinds need no arrays but `w` and `meta`.
    numbers = {
        name: a.item() for name, a in fitted if not a.ndim and a.dtype.kind in "bif" and np.isfinite(a)
    }
    meta = {
        "model": task.options.model_dump(mode="json", exclude={*task.options.NOT_IN_WEIGHTS}),
        "blocks": [
            {"name": b.name, "shape": [*map(int, b.shape)], "constraint": b.constraint} for b in task.blocks()
        ],
        "mu": model.mu,
        **({"standardized": True} if model.standardized else {}),
        "infer": model.infer.model_dump(mode="json"),
        "finished": model.finished,
        "fitted": numbers,
    }
    tables: dict[str, Any] = {_FITTED + name: array for name, array in fitted if name not in numbers}
    np.savez(file := io.BytesIO(), w=model.w, meta=to_json(meta, migrate.WEIGHTS), **tables)
    return file.getvalue()


def write_weights(path: Path, model: Model) -> None:
    """Only an empty file or other weights are replaced."""
    if path.is_file() and path.stat().st_size:
        try:
            _read(path)
        except InputError:
            raise InputError(
                f"{path}: holds no weights that this mrflearn reads, and saving would replace it. "
                "Move it away, or choose another name."
            ) from None
    write_bytes(path, weights_bytes(model))


def read_weights(
    source: Path | bytes, changes: Mapping[str, Any] | None = None, infer: Mapping[str, Any] | None = None
) -> Model:
    """The model in a file, or in what `weights_bytes` gave, `adjusted` by keys of `model` and `infer`."""
    name, stored, version = _read(source)
    with decoding(name, "a weights file"):
        migrate.weights(stored, version, source)
        meta, kind = stored.meta, stored.meta["model"]["kind"]
        if kind not in KINDS:
            raise InputError(f"{name}: is for a '{kind}' model, which this mrflearn lacks. Upgrade mrflearn.")
        options = validate(task_class(kind).options_type, meta["model"], f"{name}: model.")
        settings = validate(InferOptions, meta["infer"], f"{name}: infer.")
        task = task_of(options, stored.fitted)
        model = Model(task, stored.w, float(meta["mu"]), settings, meta["finished"], "standardized" in meta)
        if _layout(task) != [(block["name"], tuple(block["shape"])) for block in meta["blocks"]]:
            raise ValueError("its blocks are not those of its settings")
    if model.w.shape != (sum(block.size for block in task.blocks()),) or not np.isfinite(model.w).all():
        raise InputError(
            f"{name}: `w` {model.w.shape} is not one finite number for each weight. Train again."
        )
    model = adjusted(model, changes or {}, infer or {}, name)
    if not model.finished:
        warn(f"{name}: holds the best weights of a run that was stopped early. Finish it with --resume.")
    if stored.is_empty or (model.w.size and not model.w.any()):
        warn(f"{name}: all weights are zero, so nothing was learned. Train again with a smaller train.mu.")
    return model


def adjusted(model: Model, changes: Mapping[str, Any], infer: Mapping[str, Any], name: str) -> Model:
    """A trained model with other keys of `model` and `infer`. Each takes effect or is refused.

    Only the keys that a kind lists as `AT_PREDICTION` may change. `name` is what messages call the model.
    """
    task, old = model.task, model.task.options.model_dump(mode="json")
    if changes.get("kind", old["kind"]) != old["kind"]:
        raise InputError(
            f"{name}: holds the weights of a {old['kind']} model. Give those of a {changes['kind']} model, "
            "or predict with these by `mrflearn infer --weights FILE PATH...`."
        )
    options = validate(task.options_type, old | dict(changes), f"{name}: model.")
    new, found = options.model_dump(mode="json"), task.statistics.arrays()
    # Stating what training found for itself, such as the number of classes, changes nothing.
    changed = [
        k
        for k in new
        if new[k] != old[k] and not (old[k] is None and k in found and found[k].tolist() == new[k])
    ]
    fixed = [key for key in changed if key not in options.AT_PREDICTION]
    # `auto` stands for what training chose, which it has not done if it was given a number.
    fixed += [k for k in changed if new[k] == "auto" and k in task.statistics.CALIBRATED and k not in found]
    wanted = type(task)(options, task.statistics)
    if fixed or _layout(wanted) != _layout(task):
        keys = "; ".join(f"model.{k} is {old[k]} in the weights and {new[k]} here" for k in fixed or changed)
        raise InputError(
            f"{name}: holds the weights of another {old['kind']} model: {keys}. That takes effect only in "
            "training: use the value that they were trained with, or train again."
        )
    settings = validate(InferOptions, model.infer.model_dump() | dict(infer), "infer.")
    return replace(model, task=wanted, infer=settings)


def digest(source: Path | bytes) -> str:
    """Equal for equal w and statistics. It goes by what is stored, so no migration changes it."""
    stored = _read(source)[1]
    arrays = [stored.w, *(array for _, array in sorted(stored.fitted.items()))]
    return digest_of(b"".join(array.tobytes() for array in arrays))


def is_finished(path: Path) -> bool:
    return _read(path)[1].meta.get("finished") is not False


def _read(source: Path | bytes) -> tuple[str, migrate.Weights, int]:
    """What messages call the source, what it holds, and the version of its format."""
    name = "the pickled weights" if isinstance(source, bytes) else str(source)
    with decoding(name, "a weights file"):
        arrays = dict(np.load(io.BytesIO(source))) if isinstance(source, bytes) else read_npz(source)
        if not {"w", "meta"} <= arrays.keys():
            raise InputError(
                f"{name}: is not a weights file: it lacks `w` or `meta`. `mrflearn train` writes one."
            )
        meta, version = from_json(str(arrays["meta"]), name, migrate.WEIGHTS)
        fitted = {key.removeprefix(_FITTED): arrays[key] for key in arrays if key.startswith(_FITTED)}
        fitted |= {key: np.array(number) for key, number in meta.pop("fitted", {}).items()}
        return name, migrate.Weights(meta, arrays["w"].astype(float), fitted), version


def _layout(task: AnyTask) -> list[tuple[str, tuple[int, ...]]]:
    return [(block.name, tuple(block.shape)) for block in task.blocks()]
