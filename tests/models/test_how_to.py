"""The shell commands of the how-to pages, run as written on tiny data."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from support import model_data as data

DOCS = Path(__file__).parents[2] / "docs"


def follow(page, folder):
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    [metrics] = folder.glob("runs/*/metrics.json")
    return json.loads(metrics.read_text())["mean"]


def test_stereo(tmp_path):
    for seed, name in enumerate(["desk", "shelf", "stairs"]):
        data.write_pair(tmp_path / name, seed)
    assert follow("stereo.md", tmp_path)["bad_all"] < 5
    assert (tmp_path / "new/predictions/left.pfm").exists()


def test_segmentation(tmp_path):
    for seed, name in enumerate(["train", "test", "unlabelled"]):
        data.write_segments(tmp_path / name, seed, scores=np.asarray)
    assert follow("segmentation.md", tmp_path)["accuracy"] > 0.85
    assert (tmp_path / "new/predictions/confidence/0.png").exists()


def test_graphs(tmp_path):
    for seed, name in enumerate(["train", "test", "unlabelled"]):
        np.savez(tmp_path / name, **data.grid_graphs(seed, count=6))
    assert follow("graphs.md", tmp_path)["accuracy"] > 0.8
    assert np.load(tmp_path / "new/predictions/unlabelled.npy").shape == (600,)
