"""Bringing what earlier releases stored up to today's formats. No other module knows those formats.

Each step takes plain data from one version to the next, in place. A changed format gets a higher version
below and one more step in its chain. Release 0.1.0 wrote version 1 of everything. Release 0.2.0 wrote
version 2 of specs, weights and checkpoints, and the first manifests.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from mrflearn.experiment.formats import MAX_BYTES, digest_of, read_json
from mrflearn.io.entries import Entry
from mrflearn.io.folders import safe_name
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
    is_empty: bool = False  # Whether nothing was learned, though w is not exactly zero.


def weights(stored: Weights, version: int, source: Path | bytes) -> None:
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
    stored.is_empty = version < 3 and stored.w.size > 0 and _were_called_zero(stored, source)


def _were_called_zero(stored: Weights, source: Path | bytes) -> bool:
    """Whether training warned that it had learned nothing, in a version that did not then store exact zeros.

    It judged by the features' sizes, which are not stored. Away from its training.json, we go by weights
    that are both tiny and unpenalised: large features and a μ to match make only the first true.
    """
    if (
        isinstance(source, Path)
        and source.name == "weights.npz"
        and _starts(record := source.with_name("training.json"), _JSON + b'.*"warnings"')
    ):
        return _starts(record, b'.*"all weights are zero')
    return bool(np.abs(stored.w).max() < 1e-7 and stored.meta["mu"] * (stored.w @ stored.w) < 1e-3)


def _segment_weights_from_1(stored: Weights) -> None:
    unstated = {"dimensions": 2, "channels": 3, "colour": True}
    stored.fitted = {name: np.array(value) for name, value in unstated.items()} | stored.fitted


def _segment_weights_from_2(stored: Weights) -> None:
    stored.fitted.pop("hiding", None)
    renamed = {"softness": "score_temperature", "caution": "feature_scale"}
    stored.fitted = {renamed.get(name, name): array for name, array in stored.fitted.items()}
    if "probabilities" in stored.fitted:
        stored.fitted["coding"] = np.array(
            "probabilities" if stored.fitted.pop("probabilities") else "logits"
        )


def _denoise_weights_from_2(stored: Weights) -> None:
    stored.fitted.pop("levels", None)  # It only repeated `model.levels`.


_WEIGHTS_FROM_1: dict[str, Callable[[Weights], None]] = {
    "segment": _segment_weights_from_1,
}
_WEIGHTS_FROM_2: dict[str, Callable[[Weights], None]] = {
    "denoise": _denoise_weights_from_2,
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
    if "method.messages" in state:  # Likelihood kept duals that it never used, of slaves that it now lacks.
        state["inexact"] = np.array(True)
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
    meta["arrays"] = [*state]


# Run folders.


def manifest(content: Tree, version: int, folder: Path) -> Tree:
    """Version 0 is a folder with no manifest: a new one, or one with a file for each part of it."""
    _chain(version + 1, [_manifest_from_0, _manifest_from_1], content, folder)
    return content


def _manifest_from_0(content: Tree, folder: Path) -> None:
    def record(name: str) -> Tree:
        return read_json(folder / name) if _starts(folder / name, _JSON) else {}

    training, prediction, spec = record("training.json"), record("inference.json"), {}
    if (training or prediction) and _starts(folder / "spec.yaml", _SIGNS["spec"]["spec.yaml"]):
        spec = read_yaml(folder / "spec.yaml")[0]
        spec["data"]["root"] = str((folder / spec["data"]["root"]).resolve())
        if spec["format_version"] == "1":
            spec["train"] |= {"unknown": "drop"}
    receipts = (folder / "inference").glob("*.json") if prediction else ()
    content |= {"spec": spec, "synthetic": record("synthetic/sources.json"), "training": training}
    content |= {
        "prediction": prediction,
        "samples": {unquote(path.stem): read_json(path) for path in receipts},
    }


# These manifests had no digests of their files, so we go by how each of ours began.
_JSON = rb'\{\n  "format_version": 1,\n  "(request|mean|weights|kind|files|energy)"'
_SIGNS = {
    "spec": {"spec.yaml": rb"# Written by mrflearn"},
    "training": {
        "weights.npz": rb"PK.{28}w\.npy.*meta\.npy",
        "history.csv": rb"epoch,seconds,objective,best_objective",
        "validation.csv": rb"mu,\w+,epochs,chosen",
        "training.json": _JSON,
    },
    "snapshots": {"figures/snapshots.png": rb"\x89PNG"},
    "prediction": {"inference.json": _JSON, "inference/*.json": _JSON},
    "synthetic": {"synthetic/sources.json": _JSON, "synthetic/train/**/*": b"", "synthetic/test/**/*": b""},
    "evaluation": {"metrics.json": _JSON, "report.html": rb"<!doctype html>.* model, by mrflearn "},
    "comparison": {"comparison.csv": rb"[^\n]*,best_objective,seconds_to_1%,"},
}
# What each kind wrote for a sample before manifests listed it.
_OUTPUTS_IN_0 = {
    "graph": ["{}.npy"],
    "segment": ["{}.png", "overlays/{}.png", "confidence/{}.png"],
    "shape": ["{}.csv", "{}.png", "{}.overlay.png"],
    "stereo": ["{}.pfm", "{}.png"],
}


def _manifest_from_1(content: Tree, folder: Path) -> None:
    """It had a section for each step, and listed no files but the predictions."""
    spec, synthetic, training, made = (
        content.pop(k) for k in ("spec", "synthetic", "training", "prediction")
    )
    steps: dict[str, Tree] = {"spec": {"tree": spec}} if spec else {}
    if synthetic:
        inputs = {key: synthetic[key] for key in ("kind", "settings")}
        steps["synthetic"] = (
            {"inputs": inputs, "sources": synthetic["sources"]} if "sources" in synthetic else {}
        )
    if training:
        steps["training"] = {key: training[key] for key in ("request", "limits")}
        stated = [override.partition("=")[0].strip() for override in training["request"]["set"]]
        stated += _beyond_former_defaults(spec) if spec else []
        steps["training"] |= {"stated": stated, "inputs": training["data"]}
        if "stopped" in training:
            steps["training"]["summary"] = training
        steps["snapshots"] = {}
    if made:
        tree = settings({"model": made["model"], "infer": made["infer"]}, 1)
        inputs = {"digest": made["digest"], "model": tree["model"], "infer": tree["infer"]}
        steps["prediction"] = {"request": made.get("request"), "weights": made["weights"], "inputs": inputs}
    for step in [*steps, "evaluation", "comparison"]:
        paths = [
            path for name, sign in _SIGNS[step].items() for path in folder.glob(name) if _starts(path, sign)
        ]
        steps.setdefault(step, {})["files"] = _digests(folder, paths)
    if "report.html" in steps["evaluation"]["files"]:
        page = (folder / "report.html").read_bytes()
        shown = [
            path
            for path in folder.glob("figures/*.png")
            if path.is_file() and b64encode(path.read_bytes()) + b'"' in page
        ]
        steps["evaluation"]["files"] |= _digests(folder, shown)
    if steps["comparison"]["files"]:
        steps["comparison"]["files"] |= _digests(folder, [folder / "comparison.png"])
    for name, sample in content.pop("samples").items():
        former = (
            output.format(safe_name(name)) for output in _OUTPUTS_IN_0.get(made["model"]["kind"], ["{}.png"])
        )
        files = _digests(
            folder, [folder / "predictions" / output for output in sample.get("outputs", former)]
        )
        inputs = sample["files"] | ({"settings": sample["settings"]} if "settings" in sample else {})
        steps[f"sample {name}"] = {"inputs": inputs, "figures": sample["figures"], "files": files}
        if len(files) < len(sample.get("outputs", [name])):
            steps[f"sample {name}"]["coming"] = {}
    content["steps"] = {step: record for step, record in steps.items() if record != {"files": {}}}


# The defaults of `model` and `train` that have changed since either release, besides `unknown: drop`.
_FORMER_DEFAULTS: dict[str, Tree] = {
    "graph": {"mu": 1.0},
    "segment": {"pairwise": "potts", "method": "adaptive", "rounds": 3, "tolerance": 0.001},
    "shape": {"stiffness": 16.0},
    "stereo": {"energy": "paper", "mu": 0.001, "loss": "hamming", "loss_limit": 1.0, "tolerance": 0.001},
}


def _beyond_former_defaults(spec: Tree) -> list[str]:
    """Which keys a spec's file had was not stored. To count one that has today's default does no harm."""
    former = _FORMER_DEFAULTS.get(spec["model"]["kind"], {})
    return [
        f"{section}.{key}"
        for section in ("model", "train")
        for key, value in spec[section].items()
        if value is not None and str(value) != str({"unknown": "drop", **former}.get(key))
    ]


def data_digests(*sets: Sequence[tuple[Entry, Mapping[str, str]]]) -> list[str]:
    """What the first manifests would hold for the training and validation sets, given each sample's digests.

    The validation set counted only if it chose μ.
    """
    lines: set[str] = set()
    digests = []
    for samples in sets:
        lines |= {
            f"{role} {path.name} {own[role]}"
            for e, own in samples
            for role, path in e.files.items()
            if role in own
        }
        digests.append(digest_of(ascii(sorted(lines)).encode()))
    return digests


def lone_solution(path: Path) -> Tree:
    """The record of a result of `solve`, which used to keep none."""
    return {
        "files": _digests(path.parent, [path] if _starts(path, _JSON + b': [^\n]*\n  "lower_bound"') else [])
    }


def _starts(path: Path, sign: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(sign, file.read(MAX_BYTES // 16), re.DOTALL))


def _digests(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): digest_of(path) for path in paths if path.is_file()}
