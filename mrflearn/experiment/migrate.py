"""Bringing what earlier releases stored up to today's formats. No other module knows those formats.

Each step takes plain data from one version to the next, in place. A changed format gets a higher version
below and one more step in its chain. Release 0.1.0 wrote version 1 of everything. Release 0.2.0 wrote
version 2 of specs, weights and checkpoints, and the first manifests.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from mrflearn.experiment.formats import read_json
from mrflearn.io.yaml_text import read_yaml
from mrflearn.runtime.progress import note

SPEC = WEIGHTS = CHECKPOINT = 3
MANIFEST = 2

Tree = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _chain(version: int, steps: list[Callable[..., None]], *stored: Any) -> None:
    for step in steps[version - 1 :]:
        step(*stored)


# Settings. These steps serve a spec, and the `model` and `infer` sections kept in weights and manifests.
# Every section is a mapping, which may be empty. Values from a spec are text, and not yet validated.


def settings(tree: Tree, version: int) -> Tree:
    for section in ("model", "data", "train", "infer"):
        tree.setdefault(section, {})
    _chain(version, [_settings_from_1, _settings_from_2], tree)
    return tree


# For keys of `model` that a version lacked or had another default for, the values that mean what it did.
_MODEL_IN_1: dict[str, Tree] = {
    "segment": {"filters": [], "intensity": "colour", "pairwise": "potts"},
    "shape": {"stiffness": 16.0},
    "stereo": {"energy": "paper"},
}
_MODEL_IN_2: dict[str, Tree] = {"segment": {"energy": "grid"}}


def _settings_from_1(tree: Tree) -> None:
    tree["model"] = _MODEL_IN_1.get(tree["model"]["kind"], {}) | tree["model"]


def _settings_from_2(tree: Tree) -> None:
    tree["model"] = _MODEL_IN_2.get(tree["model"]["kind"], {}) | tree["model"]
    _training_from_2(tree)
    # It was true by default, so whoever stored it did not ask for it.
    tree["model"].pop("rig_offset", None)


def _training_from_2(tree: Tree) -> None:
    """The penalty was never standardized or chosen unasked, and `likelihood` ignored class weights."""
    train = tree["train"]
    if tree["model"]["kind"] == "graph":
        train.setdefault("mu", 1.0)
    if isinstance(train.get("mu"), list):
        train.setdefault("standardize", False)
    if train.get("method") == "likelihood":
        train.pop("class_weights", None)


# Weights.


@dataclass
class Weights:
    """What a weights file holds.

    meta:   `model`, `infer`, `mu`, `finished`, and `blocks`, the `name` and `shape` of each part of w.
    fitted: the fields of the kind's `Statistics`. Single numbers and strings are arrays with no axes.
    """

    meta: Tree
    w: np.ndarray
    fitted: Arrays


def weights(stored: Weights, version: int) -> None:
    """A kind's step sees today's `model` section."""
    tree = settings({name: stored.meta.get(name, {}) for name in ("model", "infer")}, version)
    stored.meta |= {
        "model": tree["model"],
        "infer": tree["infer"],
        "finished": stored.meta.get("finished", True),
    }
    for steps in (_WEIGHTS_FROM_1, _WEIGHTS_FROM_2)[version - 1 :]:
        if step := steps.get(tree["model"]["kind"]):
            step(stored)


def _segment_weights_from_1(stored: Weights) -> None:
    unstated = {"dimensions": 2, "channels": 3, "colour": True}
    stored.fitted = {name: np.array(value) for name, value in unstated.items()} | stored.fitted


def _segment_weights_from_2(stored: Weights) -> None:
    stored.fitted.pop("hiding", None)
    if "probabilities" in stored.fitted:
        stored.fitted["coding"] = np.array(
            "probabilities" if stored.fitted.pop("probabilities") else "logits"
        )


_WEIGHTS_FROM_1: dict[str, Callable[[Weights], None]] = {
    "segment": _segment_weights_from_1,
}
_WEIGHTS_FROM_2: dict[str, Callable[[Weights], None]] = {
    "segment": _segment_weights_from_2,
}


# Checkpoints.


def checkpoint(meta: Tree, state: Arrays, version: int) -> None:
    """One rank's part. `state` is the trainer's, and `meta` holds the `trials` of μ and the `crops`."""
    _chain(version, [_checkpoint_from_1, _checkpoint_from_2], meta, state)


def _checkpoint_from_1(meta: Tree, state: Arrays) -> None:
    """It knew no latent nodes. Its running means lie along other axes, and are soon forgotten."""
    meta.setdefault("crops", None)
    for old, new in (("method.pull", "method.penalty_gradient"), ("method.stretch", "method.radial_step")):
        if old in state:
            state[new] = state.pop(old)
    unstated = {"inexact": True, "latent": False, "round.number": 0, "round.start": 0}
    state |= {name: np.array(value) for name, value in unstated.items()}


def _checkpoint_from_2(meta: Tree, state: Arrays) -> None:
    """Its lower bounds were not checked, so they are found again, and a second solver starts afresh."""
    history = state["history"].reshape(-1, 5)
    if "inexact" in state or np.size(state.get("proof.w", ())):
        note(
            "note: an earlier release wrote the checkpoint: its weights, duals and history carry over, "
            "but training does not go on exactly as it would have there"
        )
    values = {
        "objective": history[-1, 3] if len(history) else np.inf,
        "lower_bound": np.nan,
        "form": [state.pop("latent"), False],
        "round": state.pop("round.number"),
        "since": state.pop("round.start"),
        "members": ["method"],
        "steps": [len(history)],
    }
    state |= {name: np.asarray(value) for name, value in values.items()}


# Run folders.


def folder_without_manifest(folder: Path) -> Tree:
    """The first manifest, for a folder that kept each part of it in a file of its own."""
    training, prediction = read_json(folder / "training.json"), read_json(folder / "inference.json")
    spec = (
        read_yaml(folder / "spec.yaml")[0]
        if (training or prediction) and (folder / "spec.yaml").exists()
        else {}
    )
    if not isinstance(spec, dict) or "format_version" not in spec:
        spec = {}
    elif spec["format_version"] == "1":
        spec["train"] |= {"unknown": "drop"}
    if spec:
        spec["data"]["root"] = str((folder / spec["data"]["root"]).resolve())
    receipts = (folder / "inference").glob("*.json") if prediction else ()
    return {
        "spec": spec,
        "synthetic": read_json(folder / "synthetic" / "sources.json"),
        "training": training,
        "prediction": prediction,
        "samples": {unquote(path.stem): read_json(path) for path in receipts},
    }
