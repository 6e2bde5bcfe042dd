"""Stereo on KITTI and Middlebury 2014 beside OpenCV's tuned SGBM: errors, time and memory.

python benchmarks/stereo.py --data DIR [--only kitti middlebury] [--runs DIR] [--plot FILE.png]

DIR holds kitti2015/ and middeval3/. It trains the bundled experiments, unless --runs holds their weights.
Times are for one pair, from arrays to arrays, and the median over the pairs. On one thread they are
processor time, which other jobs disturb less.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from common import arguments, measure, mrflearn
from matplotlib.figure import Figure
from mrflearn.tasks.stereo.occlusion import fill_from_background
from mrflearn.tasks.stereo.offset import offset_of

from mrflearn.experiment.report.plots import render
from mrflearn.experiment.spec import Request, find_spec
from mrflearn.experiment.weights import read_weights
from mrflearn.io.entries import Entry
from mrflearn.runtime import threads
from mrflearn.runtime.limits import allowed_cores
from mrflearn.tasks.base import Model, Prediction
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.reading import Pairs

PASSES = (1, 2, 4, 8)
MODES = {"SGBM": cv2.STEREO_SGBM_MODE_HH, "SGBM, three-way": cv2.STEREO_SGBM_MODE_SGBM_3WAY}


class Benchmark(NamedTuple):
    folder: str
    metrics: tuple[str, ...]  # The first is plotted.
    sgbm: tuple[int, int, int, int]  # Disparities, the block's side, and P1 and P2 for each of its pixels.


BENCHMARKS = {
    "kitti": Benchmark("kitti2015", ("d1", "bad2_all", "error_all"), (128, 5, 4, 64)),
    "middlebury": Benchmark(
        "middeval3", ("bad2_nonocc", "bad_nonocc", "bad0.5_nonocc", "error_nonocc"), (80, 3, 8, 32)
    ),
}


class Row(NamedTuple):
    errors: list[float]  # Means over the pairs.
    seconds: float


def sgbm_settings(benchmark: Benchmark, mode: int) -> tuple[int, ...]:
    labels, side, small, large = benchmark.sgbm
    return 0, labels, side, small * side**2, large * side**2, 1, 63, 10, 100, 2, mode


def sgbm(settings: tuple[int, ...], pair: Pair) -> np.ndarray:
    """It gives up on the first columns and on doubtful pixels. Padding and filling spare it that."""
    greys = (cv2.cvtColor(image.astype(np.uint8), cv2.COLOR_RGB2GRAY) for image in (pair.left, pair.right))
    images = (np.pad(grey, ((0, 0), (settings[1], 0)), "edge") for grey in greys)
    disparity = cv2.StereoSGBM.create(*settings).compute(*images)[:, settings[1] :] / 16
    return fill_from_background(disparity, disparity >= 0)


def compare(benchmark: Benchmark, trained: Model, pairs: Sequence[Pair]) -> dict[str, Row]:
    def row(match: Callable[[Pair], np.ndarray], cores: int = 1) -> Row:
        threads.set_count(cores)
        cv2.setNumThreads(cores)
        scores, times, clock = [], [], time.process_time if cores == 1 else time.perf_counter
        for pair in pairs:
            start = clock()
            disparity = match(pair)
            times.append(clock() - start)
            scores.append(trained.task.score(pair, Prediction(disparity), None))
        errors = [float(np.mean([score[name] for score in scores])) for name in benchmark.metrics]
        return Row(errors, float(np.median(times)))

    def ours(trained: Model, **infer: int) -> Callable[[Pair], np.ndarray]:
        return lambda pair: (
            replace(trained, infer=trained.infer.model_copy(update=infer)).predict(pair).values
        )

    trained.predict(pairs[0])  # Loads the kernels.
    theirs = {name: partial(sgbm, sgbm_settings(benchmark, mode)) for name, mode in MODES.items()}
    rows = {name: row(match) for name, match in theirs.items()} | {"mrflearn": row(ours(trained))}
    if (cores := allowed_cores()) > 1:
        rows[f"SGBM, {cores} threads"] = row(theirs["SGBM"], cores)
        rows[f"mrflearn, {cores} threads"] = row(ours(trained), cores)
    if "offset" in (model := trained.task).fitted:
        plain = type(model)(model.options.model_copy(update={"rig_offset": False}), model.fitted)
        rows["mrflearn without the rig's offset"] = row(ours(replace(trained, model=plain)))
        rows["SGBM with that offset"] = row(lambda p: theirs["SGBM"](p) + offset_of(model.fitted, p.shape))
    return rows | {f"infer.iterations={passes}": row(ours(trained, iterations=passes)) for passes in PASSES}


def peak_memory(benchmark: Benchmark, weights: Path, entry: Entry, scratch: Path) -> dict[str, int]:
    """Of a whole process that matches one pair."""
    images, settings = (entry.files["left"], entry.files["right"]), sgbm_settings(benchmark, MODES["SGBM"])
    script = (
        f"import sys, cv2, numpy as np; cv2.StereoSGBM.create{settings}.compute("
        f"*(np.pad(cv2.imread(path, 0), ((0, 0), ({settings[1]}, 0)), 'edge') for path in sys.argv[1:]))"
    )
    infer = mrflearn("infer", "--weights", weights, *images, "-o", scratch, "--threads", 1)
    return {"SGBM": measure([sys.executable, "-c", script, *images]).peak_bytes, "mrflearn": infer.peak_bytes}


class Prepared(NamedTuple):
    trained: Model
    entries: list[Entry]
    peaks: dict[str, int]


def prepare(name: str, data: Path, runs: Path, scratch: Path) -> Prepared:
    """All that starts a process. This comes first, since a child inherits its parent's peak of memory."""
    benchmark, experiment = BENCHMARKS[name], f"stereo-{name}"
    root, weights = data / benchmark.folder, runs / experiment / "weights.npz"
    if not weights.exists():
        usage = mrflearn("train", experiment, "--data", root, "-o", weights.parent)
        print(f"Training {experiment} took {usage.seconds:.0f} s and {usage.peak_bytes / 2**20:.0f} MiB.")
    trained = read_weights(weights)
    entries = Pairs(trained.task.options).find(Request(find_spec(experiment)).load().data.test, root, True)
    return Prepared(trained, entries, peak_memory(benchmark, weights, entries[0], scratch / name))


def run(name: str, trained: Model, entries: list[Entry], peaks: dict[str, int]) -> dict[str, Row]:
    benchmark = BENCHMARKS[name]
    rows = compare(benchmark, trained, [*map(Pairs(trained.task.options).load, entries)])
    print()
    print(
        "|", " | ".join([f"stereo-{name}", *benchmark.metrics, "seconds", "× SGBM's time", "peak MiB"]), "|"
    )
    print("|---" * (len(benchmark.metrics) + 4) + "|")
    for title, (errors, seconds) in rows.items():
        figures = (f"{value:.2f}" for value in (*errors, seconds, seconds / rows["SGBM"].seconds))
        peak = f"{peaks[title] / 2**20:.0f}" if title in peaks else ""
        print("|", " | ".join([title, *figures, peak]), "|", flush=True)
    return rows


def draw(results: dict[str, dict[str, Row]], figure: Figure) -> None:
    for axes, (name, rows) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        points = {title: (row.seconds, row.errors[0]) for title, row in rows.items()}
        curve = [points[f"infer.iterations={passes}"] for passes in PASSES]
        axes.plot(*zip(*curve, strict=True), "o-", label="mrflearn, by infer.iterations")
        for passes, point in zip(PASSES, curve, strict=True):
            axes.annotate(str(passes), point, (0, 7), textcoords="offset points", ha="center", color="C0")
        for title, marker in zip(MODES, "s^", strict=True):
            axes.plot(*points[title], marker, color="C1", label=title)
        axes.set(title=f"stereo-{name}", xlabel="seconds for a pair, on one core", xlim=0, ylim=0)
        axes.set_ylim(top=1.1 * axes.get_ylim()[1])
        axes.set_ylabel(f"{BENCHMARKS[name].metrics[0]}, %")
        axes.grid()
        axes.legend(loc="lower right")


def main() -> None:
    parser = arguments(__doc__, list(BENCHMARKS))
    parser.add_argument("--runs", type=Path, help="where the trained experiments are kept")
    parser.add_argument("--plot", type=Path, help="a PNG for the curves of error against time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data, scratch = options.data or Path("data"), Path(folder)
        prepared = {name: prepare(name, data, options.runs or scratch, scratch) for name in options.only}
    results = {name: run(name, *parts) for name, parts in prepared.items()}
    if options.plot:
        options.plot.write_bytes(render(partial(draw, results), (4.5 * len(results), 3.6)))


if __name__ == "__main__":
    main()
