"""The learned sparse shape prior beside all triplets with equal weights, and beside no prior at all.

python benchmarks/shape.py [--data DIR] [--stiffness NUMBER] [--threads N]

DIR holds train/ and test/, itself or in hands/. Without it, the images are those of `shape-demo`.
All share the data terms and the starting pose. The equal weights have the learned ones' sum, or half of it.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from mrflearn.estimators.base import sections
from mrflearn.experiment.fit import Learning
from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Samples
from mrflearn.runtime import threads
from mrflearn.tasks import task_of
from mrflearn.tasks.base import Model
from mrflearn.tasks.shape.energy import layout
from mrflearn.tasks.shape.geometry import radius
from mrflearn.tasks.shape.samples import Sample
from mrflearn.tasks.shape.synthetic import SyntheticShapes, write_shapes
from mrflearn.tasks.shape.task import ShapeOptions, ShapeTask


def learn(samples: Samples, stiffness: str) -> Model:
    start, settings = time.perf_counter(), sections("shape", {"stiffness": stiffness})
    trained, history, _ = Learning(*settings).learn(samples)
    stiffness = trained.task.statistics.stiffness or stiffness
    print(
        f"trained on {len(samples)} images: {len(history)} epochs, "
        f"{time.perf_counter() - start:.0f} s in all, stiffness {stiffness}"
    )
    return trained


def occluded(sample: Sample, seed: int) -> Sample:
    """With a square, about one radius wide and of the image's median colour, over a random landmark."""
    centre, half = np.random.default_rng(seed).choice(sample.truth), 0.45 * radius(sample.truth)
    rows, columns = (slice(max(0, int(at - half)), int(at + half)) for at in (centre.imag, centre.real))
    image = sample.image.copy()
    image[rows, columns] = np.median(image, axis=(0, 1))
    return replace(sample, image=image)


def measure(model: ShapeTask, samples: list[Sample], w: np.ndarray) -> np.ndarray:
    """The mean Dice, point error and seconds of a whole prediction."""
    rows = []
    for sample in samples:
        start = time.perf_counter()
        prediction = model.predict(replace(sample, landmarks=None), w, InferOptions())
        seconds = time.perf_counter() - start
        scores = model.score(sample, prediction, None)
        rows.append((scores["dice"], scores["point_error"], seconds))
    return np.mean(rows, axis=0)


def compare(root: Path, stiffness: str) -> None:
    dataset = task_of(ShapeOptions(kind="shape"))
    train, test = (Samples(dataset.find(part, root, truth=True), dataset.load) for part in ("train", "test"))
    trained, hidden = learn(train, stiffness), [occluded(sample, i) for i, sample in enumerate(test)]
    model, learned = trained.task, trained.w
    triplets = layout(model.statistics.prior)["triplets"]
    mean = learned[triplets].mean()
    priors = {"sparse": learned[triplets], "equal weights": mean, "equal, halved": mean / 2, "no prior": 0}
    measure(model, test[:1], learned)  # Compiles the kernels.

    print("| prior | triplets | Dice | point error | Dice, occluded | point error, occluded | s an image |")
    print("|---|---|---|---|---|---|---|")
    for name, weights in priors.items():
        w = learned.copy()
        w[triplets] = weights
        clear, covered = measure(model, test, w), measure(model, hidden, w)
        print(
            f"| {name} | {np.count_nonzero(w[triplets])} ({np.mean(w[triplets] != 0):.1%}) "
            f"| {clear[0]:.3f} | {clear[1]:.1f} | {covered[0]:.3f} | {covered[1]:.1f} | {clear[2]:.2f} |",
            flush=True,
        )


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
