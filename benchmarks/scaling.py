"""Whole commands: start-up, threads, MPI ranks, memory, and growth with the size of the data.

python benchmarks/scaling.py [--data DIR] [--only PART ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import REFERENCE, arguments, history, measure, mrflearn

from mrflearn.io.images import write_png

EPOCHS = {"train__epochs": 60, "train__tolerance": 0}


def idle_bytes(folder: Path, case: str = "stereo-l2", ranks: int = 1) -> int:
    """The peak of a training run with next to no data: the interpreter, its libraries and the kernels."""
    line = ("train", REFERENCE / case / "spec.yaml", "-o", folder / "idle", "--force")
    return min(mrflearn(*line, ranks=ranks, **EPOCHS).peak_bytes for _ in range(2))


def start(folder: Path, data: Path | None) -> None:
    helps = [measure([sys.executable, "-m", "mrflearn", "--help"]).seconds for _ in range(3)]
    print(f"--help: {min(helps):.2f} s")
    cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
    cold, warm = (mrflearn("run", "denoise", "-o", folder / run, env=cache).seconds for run in "ab")
    print(
        f"run denoise: {warm:.0f} s, of which training {history(folder / 'b')[-1]['seconds']:.0f} s, "
        f"and {cold - warm:.0f} s more to compile the first time"
    )


def experiments(folder: Path, data: Path | None) -> None:
    roots = {"stereo-demo": None, "pn-potts": None, "shape-demo": None}
    if data:
        scenes = data / "middlebury2001"
        roots |= {"stereo-paper": scenes, "stereo-learned": scenes, "shape-hands": data / "hands"}
    for name, root in roots.items():
        seconds = mrflearn("run", name, "-o", folder / name, *(["--data", root] if root else [])).seconds
        print(f"run {name}: {seconds:.0f} s, of which training {history(folder / name)[-1]['seconds']:.0f} s")


def parallel(folder: Path, data: Path | None) -> None:
    runs = {"one": (1, 1), "two threads": (2, 1), "two ranks": (1, 2)}
    images = {"data__synthetic__train": 20, **EPOCHS}
    mrflearn("train", "denoise", "-o", folder / "one", **images | {"train__epochs": 1})  # Makes the data.
    seconds, held = {}, {}
    for name, (count, ranks) in runs.items():
        line = ("train", "denoise", "-o", folder / name, "--force", "--threads", count)
        held[name] = mrflearn(*line, ranks=ranks, **images).peak_bytes - idle_bytes(
            folder, "denoise-l2", ranks
        )
        last = history(folder / name)[-1]
        seconds[name] = last["seconds"]
        print(
            f"denoise, {name}: objective {last['objective']:.1f}, {seconds['one'] / seconds[name]:.2f} times "
            f"sooner than one, {held[name] / held['one']:.2f} of the memory in a process"
        )


def memory(folder: Path, data: Path | None) -> None:
    # Known pixels times labels, for each training sample.
    cases = {"denoise": (10 * 64 * 64 * 256, [])}
    if data:
        cases["stereo-paper"] = (87_696 * 16 + 61_344 * 30, ["--data", data / "middlebury2001"])
    for name, (entries, words) in cases.items():
        peak = mrflearn("train", name, "-o", folder / name, *words, **EPOCHS).peak_bytes - idle_bytes(folder)
        print(
            f"train {name}: {peak / 1e6:.0f} MB above the interpreter, {peak / 4 / entries:.2f} cost volumes"
        )


def growth(folder: Path, data: Path | None) -> None:
    rng, results = np.random.default_rng(0), []
    for width in (400, 4000):
        scene = folder / str(width)
        truth = np.kron(rng.integers(1, 16, (8, width // 50)), np.ones((50, 50), int))
        right = rng.integers(256, size=truth.shape)
        left = np.take_along_axis(right, np.maximum(np.arange(width) - truth, 0), axis=1)
        for name, image in {"l": left + rng.normal(0, 8, left.shape), "r": right, "t": truth}.items():
            write_png(scene / f"{name}.png", image.clip(0, 255).astype(np.uint8))
        entry = "[{name: a, left: l.png, right: r.png, truth: t.png, scale: 1}]"
        spec = scene / "spec.yaml"
        spec.write_text(
            f"model: {{kind: stereo, energy: paper, labels: 16}}\ndata: {{train: {entry}, test: {entry}}}\n"
        )
        train = mrflearn("train", spec, "-o", scene / "out", **EPOCHS).peak_bytes - idle_bytes(folder)
        infer = mrflearn("infer", spec, "-o", scene / "out")
        results.append([history(scene / "out")[-1]["seconds"], train, infer.seconds, infer.peak_bytes])
    ratios = np.divide(results[1], results[0])
    print(
        f"stereo on 1.6 million pixels against a tenth: training time × {ratios[0]:.1f}, "
        f"memory × {ratios[1]:.1f}; "
        f"the whole infer command, time × {ratios[2]:.1f}, memory × {ratios[3]:.1f}"
    )


def small_graphs(folder: Path, data: Path | None, nodes: int = 100_000, length: int = 10) -> None:
    rng, seconds = np.random.default_rng(0), []
    features, chain = (
        rng.normal(size=(nodes, 16)),
        np.stack([np.arange(nodes - 1), np.arange(1, nodes)], axis=1),
    )
    for sample in (np.zeros(nodes, int), np.arange(nodes) // length):
        arrays = {"unary_features": features, "labels": features[:, :8].argmax(axis=1), "sample": sample}
        np.savez(folder / "graphs.npz", edges=chain[sample[:-1] == sample[1:]], **arrays)
        (folder / "spec.yaml").write_text("model: {kind: graph, pairwise: full}\ndata: {train: graphs.npz}\n")
        mrflearn("train", folder / "spec.yaml", "-o", folder / "graphs", "--force", "--threads", 1, **EPOCHS)
        seconds.append(history(folder / "graphs")[-1]["seconds"])
    print(f"{nodes // length:,} chains of {length} nodes against one: time × {seconds[1] / seconds[0]:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, experiments, parallel, memory, growth, small_graphs)}
    chosen = arguments(__doc__, list(parts)).parse_args()
    for part in chosen.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch), chosen.data)
