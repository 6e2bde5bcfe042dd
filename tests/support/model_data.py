"""Tiny data sets for the models, and the steps of a run without the command line."""

import numpy as np
from pydantic import TypeAdapter
from scipy.ndimage import gaussian_filter

from mrflearn import train
from mrflearn.graph import grid_edges
from mrflearn.inference.options import InferOptions
from mrflearn.io.disparity import write_pfm
from mrflearn.io.images import write_png
from mrflearn.tasks import task_class, task_of
from mrflearn.tasks.base import means
from support import commands


class Kind:
    """A kind of task at some options. `fit` replaces `task` with a prepared one."""

    def __init__(self, kind, **options):
        self.options = task_class(kind).options_type(kind=kind, **options)
        self.task = task_of(self.options)

    def fit(self, samples):
        self.task = self.task.prepare(self.options, samples)
        return self.task


def find(kind, source, root, truth=True):
    return kind.task.find(TypeAdapter(kind.task.source_type).validate_python(source), root, truth)


def load(kind, source, root, truth=True):
    return [kind.task.load(entry) for entry in find(kind, source, root, truth)]


def learn(kind, samples, **options):
    task = kind.fit(samples)
    examples = [example for sample in samples for example in task.examples(sample)]
    defaults = task.defaults.get("train", {})
    defaults = {key: value for key, value in defaults.items() if key != "crops"}
    return train(examples, task.blocks(), **{**defaults, "epochs": 150, **options})


def predict(kind, sample, w):
    return kind.task.predict(sample, w, InferOptions(**kind.task.defaults.get("infer", {})))


def mean_scores(kind, samples, w):
    return means([kind.task.score(sample, predict(kind, sample, w), w) for sample in samples])


def command(*arguments, status=0):
    """Run `mrflearn` in this process, and return what it wrote to stderr."""
    return commands.command(*arguments, "--quiet", status=status).stderr


def write_pair(folder, seed=0, shape=(24, 48), far=2, near=7):
    """A textured square in front of a textured wall. Returns the pair's entry for a spec."""
    rng, (height, width) = np.random.default_rng(seed), shape
    wall, square = rng.uniform(0, 255, (2, height, width + near, 3))
    inside = np.zeros((height, width + near, 1), bool)
    inside[height // 4 : 3 * height // 4, width // 2 : 3 * width // 4] = True
    left = np.where(inside, square, wall)[:, :width]
    right = np.where(inside[:, near:], square[:, near:], wall[:, far : far + width])
    write_png(folder / "left.png", left + rng.normal(0, 2, left.shape))
    write_png(folder / "right.png", right)
    write_pfm(folder / "truth.pfm", np.where(inside[:, :width, 0], near, far).astype(float))
    files = {"left": "left.png", "right": "right.png", "truth": "truth.pfm"}
    return {"name": folder.name} | {role: str(folder / name) for role, name in files.items()}


def blobs(rng, shape, labels):
    return gaussian_filter(rng.normal(size=(*shape, labels)), (4, 4, 0)).argmax(axis=2)


def write_segments(folder, seed=0, count=3, shape=(24, 30), labels=3, scores=None, noise=45):
    """Noisy images of coloured blobs. `scores` turns noisy logits into what is saved."""
    rng, colours = np.random.default_rng(seed), np.array([[90, 90, 150], [150, 90, 90], [90, 150, 90]])
    for i in range(count):
        mask = blobs(rng, shape, labels)
        write_png(folder / "images" / f"{i}.png", colours[mask] + rng.normal(0, noise, (*shape, 3)))
        write_png(folder / "masks" / f"{i}.png", mask)
        logits = 1.5 * np.eye(labels)[mask] + rng.normal(size=(*shape, labels))
        if scores:
            (folder / "scores").mkdir(exist_ok=True)
            np.save(folder / "scores" / f"{i}.npy", scores(logits))


def volume(seed, shape=(12, 14, 10)):
    """A noisy float32 volume of blobs, its three classes, and noisy logits."""
    rng = np.random.default_rng(seed)
    mask = gaussian_filter(rng.normal(size=(*shape, 3)), (3, 3, 3, 0), mode="wrap").argmax(axis=-1)
    image, logits = mask + rng.normal(0, 0.3, shape), 1.5 * np.eye(3)[mask] + rng.normal(size=(*shape, 3))
    return image.astype(np.float32), mask.astype(np.uint8), logits.astype(np.float32)


def grid_graphs(seed=0, count=4, side=10, labels=3):
    """The arrays of a graph file: grids of blobs, whose features are their labels with noise."""
    rng, nodes = np.random.default_rng(seed), side * side
    truth = np.concatenate([blobs(rng, (side, side), labels).ravel() for _ in range(count)])
    return {
        "unary_features": 1.5 * np.eye(labels)[truth] + rng.normal(size=(len(truth), labels)),
        "edges": np.concatenate([grid_edges(side, side) + i * nodes for i in range(count)]),
        "labels": truth,
        "sample": np.arange(count).repeat(nodes),
    }


def scored_blobs(seed, count, shape=(24, 30), noise=45):
    """Noisy images of three classes, their masks, and noisy logits."""
    rng, colours = np.random.default_rng(seed), np.array([[90, 90, 150], [150, 90, 90], [90, 150, 90]])
    masks = np.stack([blobs(rng, shape, 3) for _ in range(count)])
    images = (colours[masks] + rng.normal(0, noise, (*masks.shape, 3))).clip(0, 255).astype(np.uint8)
    return images, masks, 1.5 * np.eye(3)[masks] + rng.normal(size=(*masks.shape, 3))


def ious(truth, given, count):
    pairs = [(truth == label, given == label) for label in range(count)]
    return np.array([(a & b).sum() / (a | b).sum() for a, b in pairs])
