"""The estimator of `kind: denoise`."""

from functools import partial
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator
from mrflearn.io.entries import Samples
from mrflearn.tasks.base import Origin
from mrflearn.tasks.denoise.images import NoisyImage, colour_channels, make_sample
from mrflearn.tasks.denoise.task import DenoiseOptions


class Denoiser(Estimator):
    """Learns to remove noise from grey or colour images.

    An image is [H, W], [H, W, channels] or [channels, H, W], of any number type and in any units.
    """

    kind = "denoise"
    _metric = ("psnr", +1)

    def fit(self, noisy: Any, clean: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """`validation` is more of the same two, which choose among several values of `mu`."""
        samples = partial(_samples, self._options(fitted=False))
        return self._fit(
            samples(noisy, batches.required("clean", clean)),
            validation and samples(*validation, prefix="validation "),
        )

    def predict(self, noisy: Any) -> Any:
        """The denoised images, in the shape, type and range that they came in."""
        images = noisy if batches.is_stacked(noisy) else batches.members("noisy", noisy)
        results = self._predict(_samples(self._options(fitted=True), images), lambda _, p: p.values)
        return batches.like(noisy, [*map(_like_input, results, images)])

    def evaluate(self, noisy: Any, clean: Any) -> dict[str, Any]:
        """`mae` and `psnr`, and under `baseline` those of the noisy images."""
        return self._evaluate(_samples(self._options(fitted=True), noisy, batches.required("clean", clean)))

    def score(self, noisy: Any, clean: Any) -> float:
        """The mean PSNR, in decibels."""
        return self._score(self.evaluate(noisy, clean))


def _samples(options: DenoiseOptions, noisy: Any, clean: Any = None, prefix: str = "") -> Samples:
    def make(noisy: np.ndarray, clean: np.ndarray | None, origin: Origin) -> NoisyImage:
        clean = None if clean is None else batches.channels_last(clean)
        return make_sample(batches.channels_last(noisy), clean, options.labels, origin)

    return batches.samples_of(make, noisy=(f"{prefix}noisy", noisy), clean=(f"{prefix}clean", clean))


def _like_input(values: np.ndarray, given: Any) -> np.ndarray:
    result = batches.array("noisy", given).copy()
    colour_channels(batches.channels_last(result))[:] = np.atleast_3d(
        values > 127 if result.dtype == bool else values
    )
    return result
