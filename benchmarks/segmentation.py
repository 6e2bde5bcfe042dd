"""mrflearn beside the tuned dense CRF and the scores alone, on one thread. Needs pydensecrf2.

camvid, clothes, vessels, hippocampus: the test set, with the shipped weights and after training on the set.
horses:  a kind of image that the shipped weights never saw, with simulated scores.
holes:   CamVid from masks with a void band, and from scribbles.
few:     what training on one image, and on four, gains over the shipped weights.
classes: the time for 150 classes against that for 11.
large:   the command on a 4K frame and on a large volume, both at full resolution.
start:   the command's first run, and a later one. With --older, against that release's `infer`.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from common import Usage, arguments, measure
from scipy import ndimage
from scipy.special import log_softmax
from skimage.morphology import skeletonize

import mrflearn
from mrflearn.runtime import threads
from mrflearn.tasks import task_of
from mrflearn.tasks.classes import confusion_matrix, dices, ious, summed
from mrflearn.tasks.segment.cells import resized
from mrflearn.tasks.segment.results import scores_alone
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.synthetic import simulated_logits
from mrflearn.tasks.segment.task import SegmentOptions

Method = Callable[[Scene], np.ndarray]
OURS = (sys.executable, "-m", "mrflearn")
VOID = {"camvid": 11}
# The bilateral kernel's sxy, srgb and compat that are best on each set in five iterations.
DENSE_CRF = {"camvid": (10, 3, 5), "clothes": (20, 8, 4), "vessels": (10, 3, 5), "horses": (40, 8, 4)}
SETS = ("camvid", "clothes", "vessels", "hippocampus", "horses")
HEADER = "| accuracy, % | mIoU, % | Dice | log loss | seconds | times the dense CRF's speed | training, s |"


def scenes_of(data: Path, split: str) -> list[Scene]:
    task = task_of(SegmentOptions(ignore=VOID.get(data.name, 255)))
    scenes, rng = [task.load(entry) for entry in task.find(split, data, truth=True)], np.random.default_rng(0)
    if data.name != "horses":
        return scenes
    logits = [simulated_logits(rng, scene.truth, 2, max(scene.shape) // 24) for scene in scenes]
    return [
        replace(scene, scores=np.moveaxis(own, 0, -1).astype(np.float32), coding="logits")
        for scene, own in zip(scenes, logits, strict=True)
    ]


def given(scene: Scene) -> np.ndarray:
    """Log-probabilities [*shape, L]."""
    return log_softmax(resized(np.maximum(scene.scores, -1e4), scene.shape), axis=-1)


def dense_crf(setting: tuple[int, int, int], scene: Scene) -> np.ndarray:
    from pydensecrf.densecrf import DenseCRF2D

    (height, width), (sxy, srgb, compat) = scene.shape, setting
    costs = np.minimum(-given(scene), 20).reshape(height * width, -1)
    crf = DenseCRF2D(width, height, costs.shape[1])
    crf.setUnaryEnergy(np.ascontiguousarray(costs.T))
    crf.addPairwiseGaussian(sxy=3, compat=1)
    crf.addPairwiseBilateral(sxy=sxy, srgb=srgb, rgbim=scene.picture().copy(), compat=compat)
    return np.argmax(crf.inference(5), axis=0).reshape(height, width)


def arrays(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The image and the scores, as they were stored."""
    return scene.image, scene.scores if scene.coding == "logits" else np.exp(scene.scores)


def refined(weights: Path | None, scene: Scene, probabilities: bool = False) -> np.ndarray:
    found = mrflearn.refine(*arrays(scene), weights=weights, return_probabilities=probabilities, threads=1)
    return found[1] if probabilities else found


def best_threshold(scenes: list[Scene]) -> Method:
    """The one that gives these very images the best Dice."""
    odds = np.concatenate([np.exp(given(scene)[..., 1]).ravel() for scene in scenes])
    truth = np.concatenate([scene.truth.ravel() for scene in scenes]) == 1
    best = max(
        np.arange(0.1, 0.9, 0.01), key=lambda t: truth[odds > t].sum() / (truth.sum() + (odds > t).sum())
    )
    return lambda scene: (np.exp(given(scene)[..., 1]) > best).astype(int)


def void_band(mask: np.ndarray, radius: int = 2) -> np.ndarray:
    """Void within `radius` pixels of any boundary, as in Pascal VOC."""
    is_near = ndimage.maximum_filter(mask, 2 * radius + 1) != ndimage.minimum_filter(mask, 2 * radius + 1)
    return np.where(is_near, VOID["camvid"], mask)


def scribbles(mask: np.ndarray) -> np.ndarray:
    """Strokes along the middle of each region."""
    inner = void_band(mask, 1)
    strokes = np.any([skeletonize(inner == label) for label in np.unique(inner)], axis=0)
    return np.where(ndimage.maximum_filter(strokes, (2, 1)), inner, VOID["camvid"])


def with_holes(data: Path, make: Callable[[np.ndarray], np.ndarray], folder: Path) -> Path:
    shutil.copytree(data / "train", folder, copy_function=shutil.copyfile)
    for path in (folder / "masks").glob("*.png"):
        iio.imwrite(path, make(iio.imread(path)).astype(np.uint8))
    return folder


def train(data: Path, source: Path, folder: Path, command: Sequence[str] = OURS) -> tuple[Path, Usage]:
    spec, void = folder.with_suffix(".yaml"), VOID.get(data.name, 255)
    spec.write_text(f"model: {{kind: segment, ignore: {void}}}\ndata: {{train: '{source}'}}\n")
    return folder / "weights.npz", measure([*command, "train", spec, "-o", folder, "--threads", 1, "--quiet"])


def matrix(scenes: list[Scene], results: list[np.ndarray]) -> np.ndarray:
    pairs = zip(scenes, results, strict=True)
    return summed([confusion_matrix(scene.truth, result, 2) for scene, result in pairs])


def figures(method: Method, scenes: list[Scene]) -> tuple[str, float]:
    """mIoU is over the classes that the truth has. Dice leaves out the first class."""
    method(scenes[0])  # Loads the kernels.
    start = time.process_time()
    results = [method(scene) for scene in scenes]
    seconds = (time.process_time() - start) / len(scenes)
    total = matrix(scenes, results)
    accuracy, miou = np.trace(total) / total.sum(), ious(total)[total.any(axis=1)].mean()
    dice = f"{dices(total)[1:].mean():.4f}" if len(total) <= 3 else ""
    return f"{100 * accuracy:.2f} | {100 * miou:.2f} | {dice}", seconds


def log_loss(shares: Method, scenes: list[Scene]) -> str:
    """With no probability below 1e-7."""
    true = [np.take_along_axis(shares(s), s.truth[..., None], -1)[s.truth >= 0] for s in scenes]
    return f"{-np.log(np.maximum(np.concatenate(true), 1e-7)).mean(dtype=float):.4f}"


def table(data: Path, parts: list[str], older: str | None, folder: Path) -> Iterator[str]:
    yield f"\n| {data.name} {HEADER}\n|---{'|--:' * 7}|"
    scenes, peer = scenes_of(data, "test"), np.nan
    loss = log_loss(lambda scene: np.exp(given(scene)), scenes)
    yield f"| the scores alone | {figures(scores_alone, scenes)[0]} | {loss} | | | |"
    if data.name == "vessels":
        yield f"| the best threshold | {figures(best_threshold(scenes), scenes)[0]} | | | | |"
    if data.name in DENSE_CRF and data.name in parts:
        found, peer = figures(partial(dense_crf, DENSE_CRF[data.name]), scenes)
        peer -= figures(lambda scene: given(scene).argmax(axis=-1), scenes)[1]  # The resizing of its input.
        yield f"| dense CRF | {found} | | {peer:.3f} | 1 | |"
    sources = {"trained": data / "train"} if data.name != "horses" else {}
    if "holes" in parts and data.name == "camvid":
        sources |= {
            f"from {make.__name__}": with_holes(data, make, folder / make.__name__)
            for make in (void_band, scribbles)
        }
    models = {"with no labels": (None, None)}
    models |= {
        name: train(data, source, folder / f"run{i}") for i, (name, source) in enumerate(sources.items())
    }
    for name, (weights, usage) in models.items():
        found, seconds = figures(partial(refined, weights), scenes)
        loss = log_loss(partial(refined, weights, probabilities=True), scenes)
        training = f"{usage.seconds:.1f}" if usage else ""
        yield f"| {name} | {found} | {loss} | {seconds:.3f} | {peer / seconds:.1f} | {training} |"
    if older and data.name == "camvid":
        ratio = (
            models["trained"][1].seconds / train(data, data / "train", folder / "older", [older])[1].seconds
        )
        yield f"\nTraining takes {ratio:.2f} of the older release's time."


def few(data: Path, folder: Path) -> Iterator[str]:
    """Up to five disjoint draws of training images, each judged on the test set."""

    def ious(weights: Path | None, scenes: list[Scene]) -> np.ndarray:
        total = matrix(scenes, [refined(weights, scene) for scene in scenes])
        return 100 * ious(total)[total.any(axis=1)]

    yield "\n| gain in IoU, points | images | mean | worst draw | worst class |\n|---|--:|--:|--:|--:|"
    for name in SETS[:4]:
        known, scenes = (scenes_of(data / name, split) for split in ("train", "test"))
        shipped = ious(None, scenes)
        for count in (1, 4):
            gains, draws = [], min(5, len(known) // count)
            for draw in range(draws):
                chosen, model = known[draw::draws][:count], mrflearn.Segmenter(threads=1)
                model.fit([*map(arrays, chosen)], [s.truth for s in chosen]).save(path := folder / "w.npz")
                gains.append(ious(path, scenes) - shipped)
            means = np.mean(gains, axis=1)
            yield f"| {name} | {count} | {means.mean():+.2f} | {means.min():+.2f} | {np.min(gains):+.1f} |"


def classes(data: Path, _: Path) -> Iterator[str]:
    """First the further classes score as the network's least likely ones do. Then all classes contend."""
    some, rng = scenes_of(data / "camvid", "test")[::3], np.random.default_rng(0)
    extra = [np.sort(s.scores, axis=-1)[..., :1] + rng.normal(size=(*s.scores.shape[:2], 139)) for s in some]
    many = [
        replace(s, scores=np.dstack([s.scores, e]).astype(np.float32))
        for s, e in zip(some, extra, strict=True)
    ]
    times = [figures(partial(refined, None), scenes)[1] for scenes in (some, many)]
    yield f"\n150 classes take {times[1] / times[0]:.2f} times as long as 11."
    for name, width in (("smooth random fields", 2), ("noise", 0)):
        field = ndimage.gaussian_filter(rng.normal(size=many[0].scores.shape), width, axes=(0, 1))
        field = (3 * field / field.std()).astype(np.float32)
        sets = ([replace(s, scores=field[..., :count].copy()) for s in some] for count in (11, 150))
        times = [figures(partial(refined, None), scenes)[1] for scenes in sets]
        yield f"If the scores are {name}, {times[1] / times[0]:.2f} times."


def write_large(folder: Path, shape: tuple[int, ...], labels: int) -> None:
    """Regions about 60 pixels wide, and float32 logits for each pixel, classes first."""
    rng = np.random.default_rng(0)
    logits = resized(3 * rng.normal(size=(*(length // 32 for length in shape), labels)), shape)
    image = rng.uniform(30, 220, (labels, 3 if len(shape) == 2 else 1)).astype(np.float32)[
        logits.argmax(axis=-1)
    ]
    image = (image + rng.normal(0, 5, image.shape)).clip(0, 255).astype(np.uint8)
    np.save(folder / "image.npy", image if len(shape) == 2 else image[..., 0])
    logits = np.ascontiguousarray(np.moveaxis(logits, -1, 0))
    for plane in logits:  # Detail at every pixel, so that nothing can be done at a lower resolution.
        plane += 0.3 * rng.standard_normal(shape, np.float32)
    np.save(folder / "scores.npy", logits)


def large(folder: Path) -> Iterator[str]:
    yield "\n| full-resolution scores | seconds | for a million pixels | peak, GB |\n|---|--:|--:|--:|"
    for shape, labels in (((1080, 1920), 19), ((2160, 3840), 19), ((128, 256, 256), 14)):
        # In another process, since a child's peak of memory counts what its parent has ever held.
        (writer := get_context("spawn").Process(target=write_large, args=(folder, shape, labels))).start()
        writer.join()
        files = folder / "image.npy", folder / "scores.npy"
        usage = measure([*OURS, "refine", *files, "-o", folder / str(shape[0]), "--threads", 1, "--quiet"])
        name, each = "×".join(map(str, (*shape[::-1], labels))), 1e6 * usage.seconds / np.prod(shape)
        yield f"| {name} | {usage.seconds:.1f} | {each:.2f} | {usage.peak_bytes / 1e9:.2f} |"


def start(data: Path, older: str | None, folder: Path) -> Iterator[str]:
    image = min((data / "camvid/test/images").iterdir())
    [scores] = (data / "camvid/test/scores").glob(f"{image.stem}.*")
    lines = {"refine": [*OURS, "refine", image, scores]}
    if older:
        weights, _ = train(data / "camvid", data / "camvid/train", folder / "older", [older])
        lines["older"] = [older, "infer", "--weights", weights, image]
    times = {
        name: [
            measure(
                [*line, "-o", folder / f"{name}{run}", "--quiet"], {"NUMBA_CACHE_DIR": str(folder / name)}
            ).seconds
            for run in range(4)
        ]
        for name, line in lines.items()
    }
    for title, runs in (("The first run", slice(1)), ("A later run", slice(1, None))):
        ours = min(times["refine"][runs])
        ratio = f", {ours / min(times['older'][runs]):.2f} of the older release's" if older else ""
        yield f"{title} takes {ours:.1f} s{ratio}."


def main() -> None:
    parser = arguments(__doc__, [*SETS, "holes", "few", "classes", "large", "start"])
    parser.add_argument("--older", metavar="COMMAND", help="an older `mrflearn` to compare times with")
    chosen = parser.parse_args()
    if not chosen.data:
        parser.error("--data is needed")
    data, parts = chosen.data.resolve(), chosen.only
    jobs: list[Callable[[Path], Iterator[str]]] = [large] * ("large" in parts)
    for name in SETS:
        if name in parts or (name == "camvid" and "holes" in parts):
            jobs.append(partial(table, data / name, parts, chosen.older))
    jobs += [partial(job, data) for job in (few, classes) if job.__name__ in parts]
    jobs += [partial(start, data, chosen.older)] * ("start" in parts)
    for job in jobs:
        with tempfile.TemporaryDirectory() as folder, threads.using(1):
            for line in job(Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
