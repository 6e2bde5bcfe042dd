"""The learned denoisers beside hand-tuned ones, each tuned on the training images.

python benchmarks/denoising.py [--data DIR] [--only mosaics|photos]

DIR holds photos/train and photos/test, of clean images.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import common
import imageio.v3 as iio
import numpy as np
import yaml
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle

import mrflearn
from mrflearn.experiment.spec import bundled_specs
from mrflearn.runtime import threads

Images = tuple[list[np.ndarray], list[np.ndarray]]
Method = Callable[[np.ndarray], np.ndarray]


def noisy_set(*options: object) -> tuple[Images, Images]:
    """The noisy and the clean images, for training and for testing."""
    with tempfile.TemporaryDirectory() as folder:
        common.mrflearn("make-denoise-data", "-o", folder, *options)

        def read(part: str, role: str) -> list[np.ndarray]:
            return [iio.imread(path) for path in sorted(Path(folder, part, role).iterdir())]

        return (read("train", "noisy"), read("train", "clean")), (
            read("test", "noisy"),
            read("test", "clean"),
        )


def learned(experiment: str, train: Images, **changes: Any) -> Method:
    spec = yaml.safe_load(bundled_specs()[experiment].read_text())
    del spec["model"]["kind"]
    model = mrflearn.Denoiser(**spec["model"] | spec.get("train", {}) | changes).fit(*train)
    return lambda image: model.predict([image])[0]


def errors(method: Method, images: Images) -> list[np.ndarray]:
    return [
        np.rint(method(noisy)).clip(0, 255) - clean.astype(float)
        for noisy, clean in zip(*images, strict=True)
    ]


def mae(method: Method, images: Images) -> np.ndarray:
    return np.array([np.abs(error).mean() for error in errors(method, images)])


def psnr(method: Method, images: Images) -> np.ndarray:
    return np.array([10 * np.log10(255**2 / np.mean(error**2)) for error in errors(method, images)])


def tuned(family: Callable[..., np.ndarray], settings: Iterable[Any], cost: Callable[[Method], float]) -> Any:
    settings = list(settings)
    best = settings[np.argmin(threads.each(lambda setting: cost(partial(family, setting)), settings))]
    return best, partial(family, best)


def total_variation(weight: float, image: np.ndarray, eps: float = 2e-4) -> np.ndarray:
    return denoise_tv_chambolle(image.astype(float), weight, eps=eps)


def non_local_means(h: float, image: np.ndarray) -> np.ndarray:
    return denoise_nl_means(image.astype(float), 5, 6, h, sigma=25)


def truncated_linear(setting: tuple[float, float], image: np.ndarray) -> np.ndarray:
    costs = np.abs(image.reshape(-1, 1) - np.arange(256)).astype(np.uint8)
    graph = mrflearn.Graph(costs, [mrflearn.Distance(mrflearn.grid_edges(*image.shape), np.arange(256))])
    return mrflearn.predict(graph, np.minimum(setting[0] * np.arange(256), setting[1])).labels.reshape(
        image.shape
    )


def mosaics() -> None:
    """The experiment's ten test images, and fifty more, since ten leave much to chance."""
    train, test = noisy_set("--test", 60)
    methods: dict[str, Method] = {"The noisy images": np.asarray}
    for name, family, settings in (
        ("Total variation, weight", partial(total_variation, eps=1e-5), (5, 10, 15, 20, 25, 30, 40, 60)),
        (
            "Truncated-linear V, slope and cap",
            truncated_linear,
            itertools.product((1, 1.4, 2), (14, 16, 18, 22, 30)),
        ),
    ):
        best, method = tuned(family, settings, lambda method: mae(method, train).mean())
        methods[f"{name} {best}"] = method
    for constraint, knots in itertools.product(("none", "increasing"), (None, 16)):
        name = f"Learned V, `constraint: {constraint}`" + f", `knots: {knots}`" * bool(knots)
        methods[name] = learned("denoise", train, constraint=constraint, knots=knots)
    print("| Method | `mae` on the 10 test images | on 50 more |\n|---|---|---|")
    for name, method in methods.items():
        values = mae(method, test)
        print(f"| {name} | {values[:10].mean():.2f} | {values[10:].mean():.2f} |", flush=True)


def photos(data: Path) -> None:
    train, test = noisy_set("--from", data / "photos", "--sigma", 25)
    methods: dict[str, Method] = {"The noisy images": np.asarray}
    for name, family, settings in (
        ("Total variation, weight", total_variation, range(12, 27, 2)),
        ("Non-local means, h", non_local_means, range(9, 22, 3)),
    ):
        best, method = tuned(family, settings, lambda method: -psnr(method, train).mean())
        methods[f"{name} {best}"] = method
    methods["`denoise-photos`"] = learned("denoise-photos", train)
    print("| Method | PSNR | Seconds an image |\n|---|---|---|")
    for name, method in methods.items():
        start, values = time.process_time(), psnr(method, test)
        seconds = (time.process_time() - start) / len(values)
        print(f"| {name} | {values.mean():.2f} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    options = common.arguments(__doc__, ("mosaics", "photos")).parse_args()
    if "mosaics" in options.only:
        mosaics()
    if "photos" in options.only and options.data:
        photos(options.data)
