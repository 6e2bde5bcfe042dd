"""Tiny data for each estimator, as arrays and as files, and one fitted model of each."""

import copy
import functools
from typing import NamedTuple

import numpy as np

import mrflearn
from mrflearn.io.disparity import read_disparity, write_pfm
from mrflearn.io.images import read_image, write_png


class Case(NamedTuple):
    """`write(folder, name, x, y)` stores a sample as the command reads it, and `read` reads a prediction."""

    estimator: str
    model: dict
    sample: object
    write: object
    read: object
    metric: str


def bands(rng, labels, shape=(14, 18)):
    return np.broadcast_to(np.sort(rng.integers(labels, size=shape[1])), shape)


def noisy_image(rng):
    clean = 5 * bands(rng, 4)
    return np.rint(clean + rng.normal(0, 1.5, clean.shape)).clip(0, 15).astype("u1"), clean.astype("u1")


def chain(rng):
    labels = bands(rng, 3)[0]
    edges = mrflearn.grid_edges(1, len(labels))
    return (np.eye(3)[labels] + rng.normal(0, 0.6, (len(labels), 3)), edges), labels


def scene(rng):
    mask = bands(rng, 3)
    image = (60 * mask[..., None] + rng.integers(60, size=(*mask.shape, 3))).astype("u1")
    return (image, np.eye(3)[mask] + rng.normal(0, 0.6, (*mask.shape, 3))), mask


def write_scene(folder, name, x, y):
    write_images(folder, name, images=x[0], masks=y)
    (folder / "scores").mkdir(exist_ok=True)
    np.save(folder / "scores" / name, x[1])


def pair(rng):
    """Strips of random texture, each at a disparity of its own."""
    truth = np.repeat(rng.integers(1, 8, 3), 12)[:, None].repeat(48, axis=1)
    right = rng.integers(60, 160, truth.shape)
    left = np.take_along_axis(right, np.maximum(np.arange(48) - truth, 0), 1) + rng.normal(0, 25, truth.shape)
    return (left.clip(0, 255).astype("u1"), right.astype("u1")), truth.astype("f4")


def write_pair(folder, name, x, y):
    write_images(folder, name, left=x[0], right=x[1])
    write_pfm(folder / "truth" / f"{name}.pfm", y)


def write_images(folder, name, **images):
    for role, image in images.items():
        (folder / role).mkdir(exist_ok=True)
        write_png(folder / role / f"{name}.png", image)


CASES = {
    "denoise": Case(
        "Denoiser",
        {"labels": 16},
        noisy_image,
        lambda folder, name, x, y: write_images(folder, name, noisy=x, clean=y),
        lambda stem: read_image(stem.with_suffix(".png")),
        "psnr",
    ),
    "segment": Case(
        "Segmenter", {}, scene, write_scene, lambda stem: read_image(stem.with_suffix(".png")), "accuracy"
    ),
    "stereo": Case(
        "StereoMatcher",
        {"labels": 9},
        pair,
        write_pair,
        lambda stem: read_disparity(stem.with_suffix(".pfm")),
        "bad_all",
    ),
    "graph": Case(
        "GraphCRF",
        {"pairwise": "full"},
        chain,
        lambda folder, name, x, y: np.savez(folder / name, unary_features=x[0], edges=x[1], labels=y),
        lambda stem: np.load(stem.with_suffix(".npy")),
        "accuracy",
    ),
}
TRAIN = {"mu": 0.5, "epochs": 10}


def data(kind, count, seed):
    rng = np.random.default_rng(seed)
    return [list(side) for side in zip(*(CASES[kind].sample(rng) for _ in range(count)), strict=True)]


def estimator(kind, **params):
    return getattr(mrflearn, CASES[kind].estimator)(**CASES[kind].model | TRAIN | {"threads": 1} | params)


def fitted(kind):
    """A copy of the one model that the tests of a kind share."""
    return copy.copy(_fitted(kind))


@functools.cache
def _fitted(kind):
    return estimator(kind).fit(*data(kind, 4, 0))


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))
