"""The paper's stereo energy and its learned form beside OpenCV's untuned SGBM, on Middlebury scenes.

python benchmarks/stereo_paper.py --data DIR
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn.tasks import task_of
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.refinement import fill_from_background
from mrflearn.tasks.stereo.task import StereoOptions

PAPER_SCENES = [f"middlebury2001/{name}" for name in ("venus", "sawtooth", "bull", "poster")]
HARDER_SCENES = ["middlebury2003/teddy", "middlebury2005/Art", "middeval3/Motorcycle"]


def run(experiment: str, folder: Path, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "mrflearn", "run", experiment, "-o", str(folder), "--quiet", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "metrics.json").read_text())


def sgbm(pair: Pair) -> Prediction:
    """OpenCV's semi-global matching: 3×3 blocks, 8 paths, and the penalties that its manual suggests."""
    import cv2

    labels, area = -(-pair.labels // 16) * 16, 9 * pair.left.shape[2]
    matcher = cv2.StereoSGBM.create(0, labels, 3, 8 * area, 32 * area, mode=cv2.STEREO_SGBM_MODE_HH)
    # It gives up on the first `labels` columns and on inconsistent pixels. Padding and filling spare it that.
    images = (
        np.pad(i, ((0, 0), (labels, 0), (0, 0)), "edge").astype(np.uint8) for i in (pair.left, pair.right)
    )
    disparity = matcher.compute(*images)[:, labels:] / 16
    return Prediction(fill_from_background(disparity, disparity >= 0))


def compare_stereo(folder: Path, data: Path) -> None:
    scenes, task = PAPER_SCENES + HARDER_SCENES, task_of(StereoOptions())
    entries = task.find(scenes, data, True)
    arguments = ["--data", str(data), "--set", f"data.test={scenes}"]
    arguments += ["--set", "data.train=[middlebury2001/tsukuba, middlebury2001/map]"]
    rows = {
        name: run(name, folder / name, *arguments)["samples"] for name in ("stereo-paper", "stereo-learned")
    }
    if importlib.util.find_spec("cv2"):
        pairs = {entry.name: task.load(entry) for entry in entries}
        rows["OpenCV SGBM"] = {name: task.score(pair, sgbm(pair)).row for name, pair in pairs.items()}
    else:
        print("OpenCV SGBM is skipped: it needs opencv-python-headless.")
    for metric in ("bad_all", "bad_nonocc"):
        print(f"{metric + ', %':16}", *(f"{entry.name:>10}" for entry in entries), " first four")
        for name, samples in rows.items():
            errors = [samples[entry.name][metric] for entry in entries]
            print(f"{name:16}", *(f"{e:10.2f}" for e in [*errors, np.mean(errors[: len(PAPER_SCENES)])]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=Path("data"), help="the folder that holds middlebury2001/"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare_stereo(Path(folder), options.data.resolve())


if __name__ == "__main__":
    main()
