"""Stereo on KITTI and Middlebury 2014 beside OpenCV's tuned SGBM: errors, time, threads and memory.

python benchmarks/stereo.py --data DIR [--only kitti middlebury large] [--runs DIR]

DIR holds kitti2015/ and middeval3/. mrflearn runs at its defaults, with no range given and no rig offset.
Times are from arrays to arrays, the least of three for each pair, and the mean over the pairs. On one thread
they are processor time, which other jobs disturb less.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import common
import cv2
import numpy as np
from scipy import ndimage

import mrflearn
from mrflearn.io.disparity import read_disparity
from mrflearn.runtime.limits import allowed_cores
from mrflearn.tasks import task_of
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.stereo.pair import Pair
from mrflearn.tasks.stereo.refinement import fill_from_background
from mrflearn.tasks.stereo.task import StereoOptions

TASK = task_of(StereoOptions())
Matcher = Callable[[np.ndarray, np.ndarray], mrflearn.Match]


class Benchmark(NamedTuple):
    folder: str
    test: list[str]
    metrics: tuple[str, ...]
    sgbm: tuple[int, int, int, int]  # Disparities, the block's side, and P1 and P2 for each of its pixels.


BENCHMARKS = {
    "kitti": Benchmark("kitti2015", ["test"], ("d1", "bad3_nonocc", "error_all"), (128, 5, 4, 64)),
    "middlebury": Benchmark(
        "middeval3", ["Pipes", "Playroom"], ("bad2_nonocc", "bad0.5_nonocc", "error_nonocc"), (80, 3, 8, 32)
    ),
}


def sgbm(benchmark: Benchmark, mode: int, left: np.ndarray, right: np.ndarray) -> mrflearn.Match:
    """It gives up on the first columns and on doubtful pixels. Padding and filling spare it that."""
    labels, side, small, large = benchmark.sgbm
    matcher = cv2.StereoSGBM.create(
        0, labels, side, small * side**2, large * side**2, 1, 63, 10, 100, 2, mode
    )
    greys = (
        np.pad(cv2.cvtColor(i, cv2.COLOR_RGB2GRAY), ((0, 0), (labels, 0)), "edge") for i in (left, right)
    )
    disparity = matcher.compute(*greys)[:, labels:] / np.float32(16)
    return mrflearn.Match(fill_from_background(disparity, disparity >= 0), disparity >= 0, disparity >= 0)


def errors_in_least_confident_tenth(pairs: Sequence[Pair], results: Sequence[mrflearn.Match]) -> float:
    """The percentage of D1's errors that lie there, among the pixels of known truth."""
    found = total = 0
    for pair, result in zip(pairs, results, strict=True):
        known = np.isfinite(pair.truth) & pair.unoccluded()
        error = np.abs(result.disparity - pair.truth)[known]
        wrong = ((error > 3) & (error > 0.05 * pair.truth[known]))[np.argsort(result.confidence[known])]
        found, total = found + wrong[: len(wrong) // 10].sum(), total + wrong.sum()
    return 100 * found / total


def compare(name: str, data: Path, weights: Path) -> None:
    benchmark, two = BENCHMARKS[name], min(allowed_cores(), 2)
    pairs = [TASK.load(entry) for entry in TASK.find(benchmark.test, data / benchmark.folder, truth=True)]
    images = [(pair.left.astype(np.uint8), pair.right.astype(np.uint8)) for pair in pairs]
    seconds: dict[str, float] = {}

    def row(
        title: str, match: Matcher, lower: float = 0, clock: Callable[[], float] = time.process_time
    ) -> None:
        results, times = [], []
        for left, right in images:
            right, own = ndimage.shift(right, (lower, 0, 0), order=1, mode="nearest") if lower else right, []
            for _ in range(3):
                start, result = clock(), match(left, right)
                own.append(clock() - start)
            results.append(result)
            times.append(min(own))
        scores = [TASK.score(p, Prediction(r.disparity)).row for p, r in zip(pairs, results, strict=True)]
        seconds[title] = float(np.mean(times))
        figures = [np.mean([score[metric] for score in scores]) for metric in benchmark.metrics]
        figures += [
            errors_in_least_confident_tenth(pairs, results),
            seconds[title],
            seconds[title] / seconds["SGBM"],
        ]
        print(f"| {title} |", " | ".join(f"{figure:.2f}" for figure in figures), "|", flush=True)

    cv2.setNumThreads(1)
    columns = [
        name,
        *benchmark.metrics,
        "% of errors in the least confident tenth",
        "seconds",
        "× SGBM's time",
    ]
    print("\n|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    row("SGBM", partial(sgbm, benchmark, cv2.STEREO_SGBM_MODE_HH))
    row("SGBM, three-way", partial(sgbm, benchmark, cv2.STEREO_SGBM_MODE_SGBM_3WAY))
    row("SGBM, rows two apart", partial(sgbm, benchmark, cv2.STEREO_SGBM_MODE_HH), lower=2)
    row("shipped", partial(mrflearn.match, threads=1))
    row("shipped, rows two apart", partial(mrflearn.match, threads=1), lower=2)
    row("shipped, two threads", partial(mrflearn.match, threads=two), clock=time.perf_counter)
    for title, keys in {"": {}, ", 1 pass": {"iterations": 1}, ", 8 passes": {"iterations": 8}}.items():
        row(f"trained{title}", mrflearn.load(weights).set_params(threads=1, **keys).match)
    if name == "kitti":
        row(
            "trained, with the rig's offset",
            mrflearn.load(weights).set_params(threads=1, rig_offset=True).match,
        )
    gain = seconds["shipped"] / seconds["shipped, two threads"]
    print(f"\n{two} threads are {gain:.2f} times as quick as one.")


def large(data: Path, folder: Path) -> None:
    """Motorcycle, enlarged to 3000×2000, in a process of its own."""
    scene, size = data / "middeval3/Motorcycle", (3000, 2000)
    for name in ("im0.png", "im1.png"):
        cv2.imwrite(
            str(folder / name), cv2.resize(cv2.imread(str(scene / name)), size, interpolation=cv2.INTER_CUBIC)
        )
    words = "match", folder / "im0.png", folder / "im1.png", "--max-disparity", 299
    usages = {n: common.mrflearn(*words, "-o", folder / f"large{n}", "--threads", n) for n in (2, 1)}
    truth = read_disparity(scene / "disp0GT.pfm")
    found = cv2.resize(read_disparity(folder / "large1/predictions/im0.pfm"), truth.shape[::-1])
    error = np.abs(found * truth.shape[1] / size[0] - truth)[np.isfinite(truth)]
    print(f"3000×2000, 300 disparities: {np.mean(error > 2):.1%} are off by over 2 at quarter size.")
    for n, usage in usages.items():
        print(f"  on {n} threads, the command took {usage.seconds:.1f} s and {usage.peak_bytes / 1e9:.2f} GB")


def main() -> None:
    parser = common.arguments(__doc__, [*BENCHMARKS, "large"])
    parser.add_argument("--runs", type=Path, help="where the trained experiments are kept")
    options = parser.parse_args()
    data = options.data or Path("data")
    with tempfile.TemporaryDirectory() as scratch:
        if "large" in options.only:  # First, since a child inherits its parent's peak of memory.
            large(data, Path(scratch))
        for name in (name for name in options.only if name in BENCHMARKS):
            weights = (options.runs or Path(scratch)) / f"stereo-{name}" / "weights.npz"
            if not weights.exists():
                root = data / BENCHMARKS[name].folder
                usage = common.mrflearn("train", f"stereo-{name}", "--data", root, "-o", weights.parent)
                print(f"\nTraining stereo-{name} took {usage.seconds:.0f} s.")
            compare(name, data, weights)


if __name__ == "__main__":
    main()
