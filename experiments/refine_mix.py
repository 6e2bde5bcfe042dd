"""Write the training sets of refine.yaml: python experiments/refine_mix.py DATA MIX

DATA holds camvid/, clothes/, vessels/ and hippocampus/, as data/README.md describes them. Only their train/
folders are read. Beside the networks' own scores, the mix has what other users' look like: other strides,
grey images, noise, and hard masks.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from mrflearn.io.arrays import write_npy
from mrflearn.tasks import task_of
from mrflearn.tasks.segment.cells import resized, resized_labels
from mrflearn.tasks.segment.measures import gaps
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.task import SegmentOptions

Change = Callable[[Scene], Scene]
RANDOM = np.random.default_rng(0)


def shape_over(scene: Scene, factor: float) -> list[int]:
    return [round(length / factor) for length in scene.shape]


def finite(scene: Scene) -> np.ndarray:
    """Logits, with a probability of 0 taken for one that 8 bits could not show."""
    return np.nan_to_num(-gaps(scene.scores), neginf=-6.5)


def shrunk(factor: float) -> Change:
    """A smaller image under the same scores, which makes their stride smaller."""

    def change(scene: Scene) -> Scene:
        shape = shape_over(scene, factor)
        image = np.rint(resized(scene.image, shape)).astype(np.uint8)
        return replace(scene, image=image, truth=resized_labels(scene.truth, shape))

    return change


def at_stride(stride: float) -> Change:
    return lambda scene: replace(scene, scores=resized(finite(scene), shape_over(scene, stride)))


def grey(scene: Scene) -> Scene:
    return replace(scene, image=np.rint(scene.image.mean(axis=-1, keepdims=True)).astype(np.uint8))


def from_truth(blur: float) -> Change:
    """A network that is right but for this much blur. Nothing should spoil such scores."""

    def change(scene: Scene) -> Scene:
        shares = np.eye(scene.scores.shape[-1], dtype=np.float32)[scene.truth] * (scene.truth >= 0)[..., None]
        return replace(scene, scores=6 * gaussian_filter(shares, blur, axes=range(len(scene.shape))))

    return change


def noise(size: float, grain: float = 0) -> Change:
    def change(scene: Scene) -> Scene:
        values = gaussian_filter(RANDOM.normal(size=scene.scores.shape), grain, axes=range(len(scene.shape)))
        return replace(scene, scores=size * values / values.std() + finite(scene))

    return change


def hard(scene: Scene) -> Scene:
    return replace(scene, scores=np.eye(scene.scores.shape[-1])[scene.scores.argmax(axis=-1)])


# For each set of the mix: where samples come from, every how manyth of them is taken, and how it is changed.
MIX: dict[str, list[tuple[str, int, list[Change]]]] = {
    "coarse": [
        ("camvid", 1, []),
        ("clothes", 1, []),
        *((name, 6, [change]) for name in ("camvid", "clothes") for change in (shrunk(2), shrunk(3.5), grey)),
        ("camvid", 10, [from_truth(0), at_stride(8), noise(1)]),
        ("clothes", 10, [from_truth(0), at_stride(4), noise(0.7)]),
        ("vessels", 4, [at_stride(4)]),
        ("hippocampus", 5, [at_stride(3)]),
    ],
    "fine": [
        ("vessels", 1, []),
        ("hippocampus", 4, [at_stride(2)]),
        *((name, 10, [shrunk(7)]) for name in ("camvid", "clothes")),
        ("camvid", 20, [from_truth(1.5), noise(1, 1.5)]),
    ],
    "sharp": [
        ("hippocampus", 1, []),
        ("vessels", 3, [shrunk(2), at_stride(1)]),
        ("vessels", 4, [from_truth(0.7), noise(0.4)]),
        ("camvid", 14, [shrunk(2), from_truth(0.7), noise(1, 0.7)]),
    ],
    "noisy": [
        *((name, 10, [shrunk(3), at_stride(1), noise(1.5)]) for name in ("camvid", "clothes")),
        *(("camvid", 14, [shrunk(2), from_truth(0), noise(size)]) for size in (1.5, 3)),
        *(("vessels", 4, [from_truth(blur), noise(1.5)]) for blur in (0, 0.7)),
        ("hippocampus", 5, [noise(2)]),
    ],
    "coarse-masks": [
        *((name, 4, changes) for name in ("camvid", "clothes") for changes in ([hard], [at_stride(1), hard])),
        ("camvid", 10, [from_truth(2), noise(0.7, 6), hard]),
        ("clothes", 10, [from_truth(2), noise(0.5, 6), hard]),
    ],
    "fine-masks": [
        ("vessels", 2, [hard]),
        ("hippocampus", 3, [hard]),
        *((name, 10, [shrunk(7), hard]) for name in ("camvid", "clothes")),
        ("camvid", 14, [shrunk(2), from_truth(0), noise(2), hard]),
        *((name, step, [from_truth(0), hard]) for name, step in (("camvid", 14), ("vessels", 4))),
    ],
}


def main(data: Path, out: Path) -> None:
    tasks = {name: task_of(SegmentOptions()) for name in ("clothes", "vessels", "hippocampus")}
    tasks["camvid"] = task_of(SegmentOptions(ignore=11))
    entries = {name: task.find("train", data / name, truth=True) for name, task in tasks.items()}
    for folder, recipes in MIX.items():
        for number, (name, step, changes) in enumerate(recipes):
            for entry in entries[name][number % step :: step]:
                scene = tasks[name].load(entry)
                for change in changes:
                    scene = change(scene)
                scores = scene.scores.astype(np.uint8) if hard in changes else -gaps(scene.scores)
                arrays = {"images": scene.image, "masks": scene.truth, "scores": scores}
                for role, values in arrays.items():
                    values = values.astype(np.float16) if role == "scores" and hard not in changes else values
                    write_npy(out / folder / role / f"{number}-{name}-{entry.name}.npy", values)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
