"""Writes `version-2/runs/`. It needs the second release, ffca7a0, installed from git with its `tests/`:

PYTHONPATH=RELEASE/tests RELEASE_VENV/bin/python tests/formats/make_version_2.py
"""

import shutil
from pathlib import Path

import nibabel
import numpy as np
from make_runs import make_runs
from mrflearn.datasets.synthetic import denoise, pn_potts, shape
from mrflearn.files.images import write_png
from support import model_data

ROOT = Path(__file__).resolve().with_name("version-2") / "runs"
METHODS = "subgradient incremental stochastic dlpw solved-subgradient cutting-planes likelihood".split()  # noqa: SIM905
PHOTOS = {"knots": 4, "levels": 8, "neighbours": 8, "data_term": "learned", "guide_bins": 2}


def write_data():
    data = Path("data")
    denoise.make_data(denoise.DenoiseData(train=2, test=0, size=8, labels=8, sigma=1), data / "denoise")
    rng = np.random.default_rng(0)
    for i in range(2):
        clean = rng.uniform(40, 200, (3, 3))[model_data.blobs(rng, (12, 14), 3)]
        write_png(data / f"photos/clean/{i}.png", clean)
        write_png(data / f"photos/noisy/{i}.png", clean + rng.normal(0, 15, clean.shape))
        for role, array in zip(("images", "masks", "scores"), model_data.volume(i, (7, 8, 6)), strict=True):
            (data / "volumes" / role).mkdir(parents=True, exist_ok=True)
            nibabel.save(
                nibabel.Nifti1Image(array, np.diag([1, 1, 2, 1])), data / f"volumes/{role}/{i}.nii.gz"
            )
    pn_potts.make_data(pn_potts.PnPottsData(train=2, test=1, size=6), data / "fields")
    shape.write_shapes(shape.SyntheticShapes(train=4, test=1, size=64), data / "shapes")
    for unused in ("fields/test", "shapes/test"):
        shutil.rmtree(data / unused)
    model_data.write_segments(
        data / "scored", count=2, shape=(24, 28), scores=lambda s: np.float32(s[::2, ::2])
    )
    model_data.write_segments(data / "plain", count=2, shape=(12, 14), labels=2)
    graphs = model_data.grid_graphs(count=3, side=6)
    np.savez(data / "whole.npz", **graphs)
    chains = np.flatnonzero(np.diff(graphs["sample"]) == 0)
    np.savez(data / "chains.npz", **graphs | {"edges": np.column_stack([chains, chains + 1])})
    graphs["labels"][::7] = -1
    np.savez(data / "grids.npz", **graphs)
    return [model_data.write_pair(data / "pair", shape=(16, 40), far=1, near=4) | {"labels": 8}]


def cases():
    pair = write_data()
    yield "denoise", {"kind": "denoise", "labels": 8}, "data/denoise/train", {"mu": 1}
    photos = {"kind": "denoise", **PHOTOS, "colour": "opponent", "smoothing": "auto"}
    yield "denoise-photos", photos, "data/photos", {"mu": 1}
    yield "stereo", {"kind": "stereo", "energy": "paper"}, pair, {}
    yield "stereo-real", {"kind": "stereo", "energy": "real-scenes"}, pair, {}
    yield "segment", {"kind": "segment", "confidence": True}, "data/scored", {}
    yield "segment-unfiltered", {"kind": "segment", "filters": []}, "data/scored", {}
    yield "segment-cues", {"kind": "segment", "superpixels": [4]}, "data/plain", {}
    yield "segment-volumes", {"kind": "segment"}, "data/volumes", {"crops": {"size": [4, 4, 4], "count": 3}}
    yield "graph", {"kind": "graph", "pairwise": "symmetric"}, "data/grids.npz", {}
    yield "graph-l1", {"kind": "graph"}, "data/whole.npz", {"regularizer": "l1"}
    yield "chains", {"kind": "graph", "pairwise": "full"}, "data/chains.npz", {}
    yield "folds", {"kind": "graph"}, "data/grids.npz", {"mu": [1, 10], "folds": 2, "epochs": 30}
    yield "pn-potts", {"kind": "pn-potts"}, "data/fields/train", {}
    yield "shape", {"kind": "shape", "control_points": 6}, "data/shapes/train", {"mu": 100}
    for method in METHODS:
        yield method, {"kind": "denoise", "labels": 8}, "data/denoise/train", {"mu": 1, "method": method}


if __name__ == "__main__":
    make_runs(ROOT, cases, lambda epochs: 2 * epochs // 3, ("figures", "checkpoint"))
    # The tests put the folder that they have copied these to in place of ROOT.
    for path in ROOT.glob("*/*/*.json"):
        path.write_text(path.read_text().replace(str(ROOT), "ROOT"))
