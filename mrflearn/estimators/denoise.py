"""The estimator of `kind: denoise`."""

from functools import partial
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator
from mrflearn.estimators.batches import ImageList, channels_last
from mrflearn.io.entries import Samples
from mrflearn.io.images import colour_channels
from mrflearn.tasks.base import Origin
from mrflearn.tasks.denoise.images import NoisyImage, make_sample
from mrflearn.tasks.denoise.task import DenoiseOptions


class Denoiser(Estimator):
    """Learns to remove noise from grey or colour images.

    An image is [H, W], [H, W, channels] or [channels, H, W], of any number type and in any units.
    """

    kind = "denoise"
    _metric = ("psnr", +1)

    def fit(self, noisy: Any, clean: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """`validation` is more of the same two, which choose among several values of `mu`."""
        return self._fit(partial(_with_truth, self._next_options()), (noisy, clean), validation)

    def predict(self, noisy: Any) -> Any:
        """The denoised images, in the shape, type and range that they came in."""
        options, images = self._task().options, ImageList("noisy", noisy)
        results = self._predict(_samples(options, images), lambda _, p: p.values)
        return batches.like(noisy, [*map(_like_input, results, images)])

    def evaluate(self, noisy: Any, clean: Any) -> dict[str, Any]:
        """`mae` and `psnr`, and under `baseline` those of the noisy images."""
        return self._evaluate(_with_truth(self._task().options, noisy, clean))

    def score(self, noisy: Any, clean: Any) -> float:
        """The mean PSNR, in decibels."""
        return self._score(self.evaluate(noisy, clean))


def _with_truth(options: DenoiseOptions, noisy: Any, clean: Any, prefix: str = "") -> Samples:
    return _samples(options, ImageList(f"{prefix}noisy", noisy), ImageList(f"{prefix}clean", clean))


def _samples(options: DenoiseOptions, noisy: ImageList, clean: ImageList | None = None) -> Samples:
    def make(noisy: np.ndarray, clean: np.ndarray | None, origin: Origin) -> NoisyImage:
        return make_sample(channels_last(noisy), channels_last(clean), options.labels, origin)

    return batches.samples_of(make, noisy=noisy, clean=clean)


def _like_input(values: np.ndarray, given: np.ndarray) -> np.ndarray:
    result = given.copy()
    colour_channels(channels_last(result))[:] = np.atleast_3d(values > 127 if given.dtype == bool else values)
    return result
