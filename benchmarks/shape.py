"""The learned sparse shape prior beside all triplets with equal weights, and beside no prior at all.

python benchmarks/shape.py [--data DIR] [--stiffness NUMBER] [--threads N]

DIR holds train/ and test/, itself or in hands/. Without it, the images are those of `shape-demo`.
All share the data terms and the starting pose. The equal weights have the learned ones' sum, or half of it.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mrflearn.estimators.parameters import sections
from mrflearn.experiment.fit import fit
from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Samples
from mrflearn.runtime import threads
from mrflearn.tasks import task_of
from mrflearn.tasks.shape.geometry import radius
from mrflearn.tasks.shape.samples import ShapeSample
from mrflearn.tasks.shape.synthetic import SyntheticShapes, write_shapes
from mrflearn.tasks.shape.task import ShapeTask


def occluded(sample: ShapeSample, seed: int) -> ShapeSample:
    """With a square, about one radius wide and of the image's median colour, over a random landmark."""
    centre, half = np.random.default_rng(seed).choice(sample.truth), 0.45 * radius(sample.truth)
    rows, columns = (slice(max(0, int(at - half)), int(at + half)) for at in (centre.imag, centre.real))
    image = sample.image.copy()
    image[rows, columns] = np.median(image, axis=(0, 1))
    return replace(sample, image=image)


def measure(task: ShapeTask, samples: Sequence[ShapeSample], w: np.ndarray) -> np.ndarray:
    """The mean Dice, point error and processor seconds of a whole prediction."""
    rows = []
    for sample in samples:
        start = time.process_time()
        prediction = task.predict(replace(sample, landmarks=None), w, InferOptions())
        seconds = time.process_time() - start
        scores = task.score(sample, prediction).row
        rows.append((scores["dice"], scores["point_error"], seconds))
    return np.mean(rows, axis=0)


def compare(root: Path, stiffness: str) -> None:
    options, settings, infer = sections("shape", {"stiffness": stiffness})
    reader = task_of(options)
    train, test = (Samples(reader.find(part, root, truth=True), reader.load) for part in ("train", "test"))
    model, hidden = fit(reader, train, None, settings, infer), [occluded(s, i) for i, s in enumerate(test)]
    task = model.task
    assert isinstance(task, ShapeTask)
    print(f"trained on {len(train)} images; the stiffness is {task.statistics.stiffness or stiffness}")
    learned = task.triplet_weights(model.w)
    priors = {"sparse": learned, "equal": learned.mean(), "equal, halved": learned.mean() / 2, "none": 0}
    measure(task, test[:1], model.w)  # Compiles the kernels.

    print("| prior | triplets | Dice | point error | Dice, occluded | point error, occluded | time |")
    print("|---|---|---|---|---|---|---|")
    unit = 0.0
    for name, weights in priors.items():
        triplets = task.triplet_weights(w := model.w.copy())
        triplets[:] = weights
        clear, covered = measure(task, test, w), measure(task, hidden, w)
        unit = unit or clear[2]
        print(
            f"| {name} | {np.count_nonzero(triplets)} ({np.mean(triplets != 0):.1%}) | {clear[0]:.3f} "
            f"| {clear[1]:.1f} | {covered[0]:.3f} | {covered[1]:.1f} | {clear[2] / unit:.1f} |",
            flush=True,
        )
    print(f"a time of 1 is {unit:.2f} s an image")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--stiffness", default="auto")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    threads.set_count(arguments.threads)
    if arguments.data:
        compare(
            arguments.data / "hands" if (arguments.data / "hands").is_dir() else arguments.data,
            arguments.stiffness,
        )
        return
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(SyntheticShapes(), Path(folder))
        compare(Path(folder), arguments.stiffness)


if __name__ == "__main__":
    main()
