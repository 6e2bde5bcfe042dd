"""The three predictors beside gco's alpha-expansion on the 2001 stereo scenes, on one thread.

python benchmarks/prediction.py --data DIR [--weights FILE] [--scenes NAME ...]

DIR holds middlebury2001/. All minimise the same energy: gco needs integers, so f is rounded for everyone.
gco (pip install gco-wrapper) is left out if it is absent.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from mrflearn.experiment.weights import read_weights, write_weights
from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import predict
from mrflearn.runtime import threads
from mrflearn.tasks import task_of
from mrflearn.tasks.stereo.paper import PaperStereo

Result = TypeVar("Result")

METHODS = ("dual-decomposition", "expansion", "belief-propagation")


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def command(*arguments: object) -> None:
    line = [sys.executable, "-m", "mrflearn", *map(str, arguments), "--quiet"]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


def run_gco(graph: Graph, f: np.ndarray) -> tuple[np.ndarray, float]:
    """Labels at convergence, and the time of the call alone."""
    import gco  # type: ignore

    (edges,) = graph.potentials
    arrays = (edges.cliques, f[edges.bins], graph.costs, 1 - np.eye(graph.n_labels))
    integers = [array.astype(np.int32) for array in arrays]
    return timed(partial(gco.cut_general_graph, *integers, n_iter=-1, down_weight_factor=1))


def compare(scene: Path, weights_file: Path, output: Path) -> None:
    weights = read_weights(weights_file)
    model, f = weights.task, weights.w
    assert isinstance(model, PaperStereo)
    dataset = task_of(model.options)
    pair = dataset.load(dataset.from_paths([scene])[0])
    graph = model.graph(pair, range(pair.labels))

    rows = {}  # name: energy, seconds
    for method in METHODS:
        options = InferOptions.model_validate({"method": method})
        predict(graph.subgraph(np.arange(graph.n_nodes) < 20_000), f, options)  # Compiles the kernels.
        solution, seconds = timed(partial(predict, graph, f, options))
        rows[method] = solution.energy, seconds
        if solution.lower_bound is not None:
            print(f"\n{scene.name}: no energy is below {solution.lower_bound:,.0f}")
    infer = partial(command, "infer", scene, "--weights", weights_file, "--threads", 1, "-o")
    rows["mrflearn infer"] = rows[METHODS[0]][0], min(timed(partial(infer, output / run))[1] for run in "ab")
    if importlib.util.find_spec("gco"):
        labels, seconds = run_gco(graph, f)
        rows["gco"] = graph.energy(labels, f), seconds

    for name, (energy, seconds) in rows.items():
        line = f"  {name:20}{energy:12,.0f}{seconds:8.2f} s"
        if "gco" in rows:
            excess, ratio = energy / rows["gco"][0] - 1, seconds / rows["gco"][1]
            line += f"   against gco: energy {excess:+.3%}, time ratio {ratio:.2f}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--weights", type=Path, help="weights of stereo-paper; trained afresh if not given")
    parser.add_argument("--scenes", nargs="+", default=["venus", "sawtooth", "bull", "poster"])
    arguments = parser.parse_args()
    root = arguments.data / "middlebury2001"
    threads.set_count(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not arguments.weights:
            command("train", "stereo-paper", "--data", root, "-o", folder / "trained")
        weights = read_weights(arguments.weights or folder / "trained" / "weights.npz")
        write_weights(folder / "rounded.npz", replace(weights, w=np.rint(weights.w)))
        for scene in arguments.scenes:
            compare(root / scene, folder / "rounded.npz", folder / scene)


if __name__ == "__main__":
    main()
