"""The shell commands of the how-to pages, run as written on tiny data."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import model_data as data

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)


def follow(page, folder):
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL))
    # The shell writes the specs. The commands run in this process, which saves their start.
    for i, part in enumerate(re.split(r"^mrflearn (.*)$", script, flags=re.MULTILINE)):
        if i % 2:
            data.command(*shlex.split(part, comments=True))
        else:
            subprocess.run(["sh", "-ec", part], check=True)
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
