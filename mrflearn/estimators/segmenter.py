"""The estimator of `kind: segment`."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator
from mrflearn.io.entries import Samples
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.segment.masks import stored_mask
from mrflearn.tasks.segment.model import Segment
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import make_scene, survey


class Segmenter(Estimator):
    """Learns to label the pixels of images or the voxels of volumes, with or without a network's scores.

    An image is [H, W] or [D, H, W], with or without channels. A mask has its shape, with −1 or 255 where the
    class is unknown. Scores are logits or probabilities, classes first or last, perhaps at a lower
    resolution. In place of `scores=`, each of the `images` may be a pair (image, scores), which is how
    scikit-learn's searches can pass them on.
    """

    kind = "segment"

    def fit(
        self, images: Any, masks: Any, *, scores: Any = None, validation: tuple[Any, ...] | None = None
    ) -> Self:
        """`validation` is (images, masks) or (images, masks, scores), to choose `mu` and the temperature."""
        samples = partial(_samples, self._options(fitted=False), None)
        held_out = samples(*validation, prefix="validation ") if validation else None
        return self._fit(samples(images, batches.required("masks", masks), scores), held_out)

    @property
    def classes_(self) -> np.ndarray:
        """What `predict` gives for each class, in the order of the last axis of `predict_proba`."""
        return stored_mask(np.arange(self._model.labels), self._model.options)

    def predict(self, images: Any, *, scores: Any = None) -> Any:
        """The masks: class indices as uint8, or the `stored` values of `classes`."""
        options = self._model.options
        masks = self._predict(
            self._samples(images, None, scores), lambda _, p: stored_mask(p.values, options)
        )
        return batches.like(images, masks)

    def predict_proba(self, images: Any, *, scores: Any = None) -> Any:
        """For each image, float32 [H, W, L] or [D, H, W, L], from min-marginals."""
        trained, model = self._fitted(), self._model
        asking = Segment(model.options.model_copy(update={"confidence": True}), model.statistics.arrays())
        samples = self._samples(images, None, scores)
        results = self._predict(
            samples, lambda _, p: p.extras["probabilities"], replace(trained, task=asking)
        )
        return batches.like(images, results)

    def evaluate(self, images: Any, masks: Any, *, scores: Any = None) -> dict[str, Any]:
        """`accuracy`, `miou`, each class's IoU and Dice, and under `baseline` those of the scores alone."""
        return self._evaluate(self._samples(images, batches.required("masks", masks), scores))

    def score(self, images: Any, masks: Any, *, scores: Any = None) -> float:
        """The share of known pixels that are labelled rightly."""
        return self._score(self.evaluate(images, masks, scores=scores))

    @property
    def _model(self) -> Segment:
        model = self._fitted().task
        assert isinstance(model, Segment)
        return model

    def _samples(self, images: Any, masks: Any, scores: Any) -> Samples:
        model = self._model
        if model.facts["scores"] and scores is None and not batches.are_pairs(images):
            raise InputError(
                "scores must be given, since the model was fitted with them. Pass scores=, or give each "
                "image as a pair (image, scores), as scikit-learn's searches need."
            )
        return _samples(model.options, int(model.facts["dimensions"]), images, masks, scores)


def _samples(
    options: SegmentOptions,
    dimensions: int | None,
    images: Any,
    masks: Any,
    scores: Any = None,
    *,
    prefix: str = "",
) -> Samples:
    if scores is None and batches.are_pairs(images):
        images, scores = batches.unzip(f"{prefix}images", images, "(image, scores)")

    def arrays(name: str, batch: Any) -> Any:
        if batch is None:
            return None
        items = batches.images_in(prefix + name, batch)
        return Samples(range(len(items)), lambda i: batches.array(f"{prefix}{name}[{i}]", items[i]))

    given = arrays("images", images), arrays("scores", scores), arrays("masks", masks)
    return batches.samples_of(
        partial(make_scene, options, dimensions=dimensions, **survey(options, *given, f"{prefix}masks")),
        image=(f"{prefix}images", images),
        scores=(f"{prefix}scores", scores),
        mask=(f"{prefix}masks", masks),
    )
