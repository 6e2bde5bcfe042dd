"""mrflearn beside the tuned dense CRF, Gaussian smoothing and the scores alone. Needs pydensecrf2.

camvid, hippocampus: train at the defaults, then score and time every method on the test set, on one thread.
holes:               CamVid from masks with a void band, and from scribbles.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from common import Usage, arguments, measure
from scipy import ndimage
from scipy.special import log_softmax
from skimage.morphology import skeletonize

from mrflearn.experiment.weights import read_weights
from mrflearn.io.images import read_mask, write_png
from mrflearn.runtime import threads
from mrflearn.tasks import confusion
from mrflearn.tasks.base import Model
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.reading import Scenes
from mrflearn.tasks.segment.scene import Scene

Method = Callable[[Scene], np.ndarray]
OURS = (sys.executable, "-m", "mrflearn")
VOID = {"camvid": 11, "hippocampus": 255}
SIGMAS = {"camvid": [4], "hippocampus": [0.5, 0.7, 1.0]}


def scores_alone(scene: Scene) -> np.ndarray:
    return scene.full_scores().argmax(axis=-1)


def gaussian(sigma: float, scene: Scene) -> np.ndarray:
    return ndimage.gaussian_filter(scene.full_scores(), sigma, axes=range(len(scene.shape))).argmax(axis=-1)


def dense_crf(scene: Scene) -> np.ndarray:
    """At settings that were tuned for CamVid. Those of its README do harm there."""
    from pydensecrf.densecrf import DenseCRF2D

    costs = -log_softmax(scene.full_scores(), axis=2)
    height, width, labels = costs.shape
    crf = DenseCRF2D(width, height, labels)
    crf.setUnaryEnergy(np.ascontiguousarray(costs.reshape(-1, labels).T))
    crf.addPairwiseGaussian(sxy=3, compat=1)
    crf.addPairwiseBilateral(sxy=10, srgb=3, rgbim=scene.picture().copy(), compat=5)
    return np.argmax(crf.inference(5), axis=0).reshape(height, width)


def learned(trained: Model, scene: Scene) -> np.ndarray:
    return trained.predict(scene).values


def void_band(mask: np.ndarray, radius: int = 2) -> np.ndarray:
    """Void within `radius` pixels of any boundary, as in Pascal VOC."""
    is_near = ndimage.maximum_filter(mask, 2 * radius + 1) != ndimage.minimum_filter(mask, 2 * radius + 1)
    return np.where(is_near, VOID["camvid"], mask)


def scribbles(mask: np.ndarray) -> np.ndarray:
    """Strokes one pixel wide along the middle of each region."""
    inner = void_band(mask, 1)
    strokes = np.any([skeletonize(inner == label) for label in np.unique(inner)], axis=0)
    return np.where(ndimage.maximum_filter(strokes, (2, 1)), inner, VOID["camvid"])


def train(data: Path, source: Path, folder: Path, command: Sequence[str] = OURS) -> tuple[Method, Usage]:
    folder.mkdir(exist_ok=True)
    spec = folder / "defaults.yaml"
    spec.write_text(f"model: {{kind: segment, ignore: {VOID[data.name]}}}\ndata: {{train: '{source}'}}\n")
    usage = measure([*command, "train", spec, "-o", folder / "run", "--quiet"])
    return partial(learned, read_weights(folder / "run/weights.npz")), usage


def with_holes(data: Path, make: Callable[[np.ndarray], np.ndarray], folder: Path) -> tuple[Path, float]:
    """A copy of the training set, and the share of its pixels that are still known."""
    for role in ("images", "scores"):
        shutil.copytree(data / "train" / role, folder / role, copy_function=shutil.copyfile)
    shares = []
    for path in sorted((data / "train/masks").glob("*.png")):
        write_png(folder / "masks" / path.name, mask := make(read_mask(path)))
        shares.append(np.mean(mask != VOID[data.name]))
    return folder, float(np.mean(shares))


def with_full_scores(data: Path, folder: Path) -> Path:
    """A copy of the training set for 0.1.0, which takes scores only at the size of their image."""
    for role in ("images", "masks"):
        shutil.copytree(data / "train" / role, folder / role, copy_function=shutil.copyfile)
    (folder / "scores").mkdir()
    dataset = Scenes(SegmentOptions())
    for entry in dataset.find("train", data, truth=False):
        np.save(folder / "scores" / f"{entry.name}.npy", dataset.load(entry).full_scores())
    return folder


def row(name: str, method: Method, scenes: list[Scene], usage: Usage | None = None) -> str:
    method(scenes[0])  # Loads the kernels.
    start = time.process_time()
    results = [method(scene) for scene in scenes]
    seconds = (time.process_time() - start) / len(scenes)
    matrices = [confusion.confusion_matrix(s.truth, r, 2) for s, r in zip(scenes, results, strict=True)]
    total = confusion.summed(matrices)
    if len(scenes[0].shape) == 2:
        figures = f"{100 * np.trace(total) / total.sum():.2f} | {100 * np.nanmean(confusion.ious(total)):.2f}"
    else:
        each = np.mean([confusion.dices(matrix)[1:] for matrix in matrices])
        figures = f"{confusion.dices(total)[1:].mean():.4f} | {each:.4f}"
    training = f"{usage.seconds:.0f} | {usage.peak_bytes / 1e9:.2f}" if usage else " | "
    return f"| {name} | {figures} | {seconds:.2f} | {training} |"


def table(data: Path, parts: list[str], older: str | None, folder: Path) -> Iterator[str]:
    dataset = Scenes(SegmentOptions(ignore=VOID[data.name]))
    entries, is_volume = dataset.find("test", data, truth=True), data.name == "hippocampus"
    figures = "Dice of the set | mean Dice of a volume" if is_volume else "accuracy, % | mIoU, %"
    yield f"\n| {data.name} | {figures} | prediction, s | training, s | peak, GB |\n|---{'|--:' * 5}|"
    # Training comes first, since a child's peak of memory counts what its parent has ever held.
    trained = {"mrflearn": train(data, data / "train", folder / "full")}
    for name, make in {"a void band": void_band, "scribbles": scribbles}.items():
        if "holes" in parts and not is_volume:
            source, known = with_holes(data, make, folder / name)
            trained[f"mrflearn from {name} ({known:.1%} known)"] = train(data, source, source)
    if older and not is_volume:
        source = with_full_scores(data, folder / "older")
        trained["the older release"] = train(data, source, source, [older])
    scenes = [dataset.load(entry) for entry in entries]
    yield row("the scores alone", scores_alone, scenes)
    if data.name in parts:
        for sigma in SIGMAS[data.name]:
            yield row(f"Gaussian smoothing, σ = {sigma}", partial(gaussian, sigma), scenes)
    for name, (method, usage) in trained.items():
        yield row(name, method, scenes, usage)
    if data.name in parts and not is_volume:
        yield row("dense CRF, tuned", dense_crf, scenes)


def main() -> None:
    parser = arguments(__doc__, ["hippocampus", "camvid", "holes"])
    parser.add_argument(
        "--older",
        metavar="COMMAND",
        help="an older `mrflearn` to train too. Its weights are predicted by this one",
    )
    given = parser.parse_args()
    if not given.data:
        parser.error("--data is needed")
    threads.set_count(1)
    for name in dict.fromkeys("camvid" if part == "holes" else part for part in given.only):
        with tempfile.TemporaryDirectory() as folder:
            for line in table((given.data / name).resolve(), given.only, given.older, Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
