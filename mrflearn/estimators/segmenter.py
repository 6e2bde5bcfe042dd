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
from mrflearn.tasks.segment.scene import make_scene, survey
from mrflearn.tasks.segment.task import Form, SegmentOptions, SegmentTask
from mrflearn.tasks.segment.writing import output_mask


class Segmenter(Estimator):
    """Learns to label the pixels of images or the voxels of volumes, with or without a network's scores.

    An image is [H, W] or [D, H, W], with or without channels. A mask has its shape, with −1 or 255 where the
    class is unknown. Scores are logits or probabilities, classes first or last, perhaps at a lower
    resolution. In place of `scores=`, each of the `images` may be a pair (image, scores), which is how
    scikit-learn's searches can pass them on. `known` holds masks of the classes that are fixed.
    """

    kind = "segment"

    def fit(
        self, images: Any, masks: Any, *, scores: Any = None, validation: tuple[Any, ...] | None = None
    ) -> Self:
        """`validation` is (images, masks) or (images, masks, scores), to choose `mu` and the temperature."""
        if scores is not None:
            self._refuse_in_search("scores", "(image, scores)")
        samples = partial(_samples, self._options(fitted=False), Form())
        held_out = samples(*validation, prefix="validation ") if validation else None
        return self._fit(samples(images, batches.required("masks", masks), scores), held_out)

    @property
    def classes_(self) -> np.ndarray:
        """What `predict` gives for each class, in the order of the last axis of `predict_proba`."""
        return stored_mask(np.arange(self._task().statistics.labels), self._task().options)

    def predict(self, images: Any, *, scores: Any = None, known: Any = None) -> Any:
        """The masks: class indices as uint8, or the `stored` values of `classes`."""
        options, samples = self._task().options, self._samples(images, None, scores, known)
        return batches.like(images, self._predict(samples, lambda s, p: output_mask(options, s, p.values)))

    def predict_proba(self, images: Any, *, scores: Any = None, known: Any = None) -> Any:
        """For each image, float32 [H, W, L] or [D, H, W, L]."""
        task, samples = self._task(), self._samples(images, None, scores, known)
        asking = type(task)(task.options.model_copy(update={"confidence": True}), task.statistics)
        model = replace(self._fitted(), task=asking)
        return batches.like(images, self._predict(samples, lambda _, p: p.extras["probabilities"], model))

    def evaluate(self, images: Any, masks: Any, *, scores: Any = None) -> dict[str, Any]:
        """`accuracy`, `miou`, each class's IoU and Dice, and under `baseline` those of the scores alone."""
        return self._evaluate(self._samples(images, batches.required("masks", masks), scores))

    def score(self, images: Any, masks: Any, *, scores: Any = None) -> float:
        """The share of known pixels that are labelled rightly."""
        found = self.evaluate(images, masks, scores=scores)
        self._score(found)  # Refuses masks of which nothing is known.
        return float(found["accuracy"])

    def _task(self) -> SegmentTask[Any]:
        task = self._fitted().task
        assert isinstance(task, SegmentTask)
        return task

    def _samples(self, images: Any, masks: Any, scores: Any, known: Any = None) -> Samples:
        task = self._task()
        if task.statistics.scores and scores is None and not batches.are_pairs(images):
            raise InputError(
                "scores must be given, since the model was fitted with them. Pass scores=, or give each "
                "image as a pair (image, scores), as scikit-learn's searches need."
            )
        return _samples(task.options, task.statistics, images, masks, scores, known=known)


def _samples(
    options: SegmentOptions,
    form: Form,
    images: Any,
    masks: Any,
    scores: Any = None,
    *,
    known: Any = None,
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
    settings = survey(options, *given, f"{prefix}masks")
    return batches.samples_of(
        partial(make_scene, options, dimensions=form.dimensions or None, coding=form.coding, **settings),
        image=(f"{prefix}images", images),
        scores=(f"{prefix}scores", scores),
        mask=(f"{prefix}masks", masks),
        known=("known", known),
    )
