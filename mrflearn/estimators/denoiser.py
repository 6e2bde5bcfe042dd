"""The estimator of `kind: denoise`."""

from functools import partial
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator
from mrflearn.io.entries import Samples
from mrflearn.tasks.base import Origin
from mrflearn.tasks.denoise import DenoiseOptions, NoisyImage
from mrflearn.tasks.denoise.reading import like_input, make_sample


class Denoiser(Estimator):
    """Learns to remove noise from grey or colour images.

    An image is [H, W], [H, W, channels] or [channels, H, W], in 0..255, as floats in 0..1, or as uint16.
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
        return make_sample(batches.channels_last(noisy), clean, options, origin)

    return batches.samples_of(make, noisy=(f"{prefix}noisy", noisy), clean=(f"{prefix}clean", clean))


def _like_input(values: np.ndarray, given: Any) -> np.ndarray:
    image = batches.array("noisy", given)
    result = like_input(values, batches.channels_last(image))
    return np.moveaxis(result, -1, 0) if batches.channels_first(image) else result
