"""Writes `version-1/runs/`. It needs the first release, b26742e, installed from git with its `tests/`:

PYTHONPATH=RELEASE/tests RELEASE_VENV/bin/python tests/formats/make_version_1.py
"""

import shutil
from pathlib import Path

import numpy as np
from make_runs import make_runs
from mrflearn.models.denoise.synthetic import DenoiseData, make_data
from mrflearn.models.pn_potts.synthetic import PnPottsData
from mrflearn.models.pn_potts.synthetic import make_data as make_fields
from mrflearn.models.shape.synthetic import SyntheticShapes, write_shapes
from support import model_data

ROOT = Path(__file__).resolve().with_name("version-1") / "runs"
RICH = {"matching": ["colour", "census"], "small_jumps": True, "gradient_bins": 3, "occlusions": True}
METHODS = ["subgradient", "stochastic", "dlpw", "solved-subgradient", "cutting-planes", "likelihood"]


def write_data():
    data = Path("data")
    make_data(DenoiseData(train=2, test=0, size=8, labels=8, sigma=1), data / "denoise")
    make_fields(PnPottsData(train=2, test=1, size=6), data / "fields")
    shutil.rmtree(data / "fields/test")
    write_shapes(SyntheticShapes(train=4, test=1, size=64), data / "shapes")
    model_data.write_segments(data / "scored", count=2, shape=(12, 14), scores=np.float32)
    model_data.write_segments(data / "plain", count=2, shape=(12, 14), labels=2)
    graphs = model_data.grid_graphs(count=3, side=6)
    graphs["labels"][::7] = -1
    np.savez(data / "grids.npz", **graphs)
    return [model_data.write_pair(data / "pair", shape=(8, 20), far=1, near=4)]


def cases():
    pair, shapes = write_data(), "data/shapes/train"
    pair[0] |= {"labels": 6}
    yield "denoise", {"kind": "denoise", "labels": 8}, "data/denoise/train", {"mu": 1}
    yield "stereo", {"kind": "stereo"}, pair, {}
    yield "rich-stereo", {"kind": "stereo", **RICH}, pair, {"loss": "tolerance", "mu": 1}
    yield "segment", {"kind": "segment", "confidence": True}, "data/scored", {}
    yield "segment-cues", {"kind": "segment", "superpixels": [4]}, "data/plain", {}
    yield "graph", {"kind": "graph", "pairwise": "symmetric"}, "data/grids.npz", {}
    yield "folds", {"kind": "graph"}, "data/grids.npz", {"mu": [1, 10], "folds": 2, "epochs": 30}
    yield "pn-potts", {"kind": "pn-potts"}, "data/fields/train", {}
    yield "shape", {"kind": "shape", "control_points": 6}, shapes, {"mu": 100}
    for method in METHODS:
        yield method, {"kind": "denoise", "labels": 8}, "data/denoise/train", {"mu": 1, "method": method}


if __name__ == "__main__":
    make_runs(ROOT, cases, lambda _: 39, ("figures", "checkpoint", "predictions/overlays"))
    for path in ROOT.glob("*/*/training.json"):
        path.write_text(path.read_text().replace(f"{ROOT}/", ""))
