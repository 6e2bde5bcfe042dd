"""Segmentation: `refine`, which needs no training, and the estimator."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator, FilePath, predict_each, stored_model, working
from mrflearn.estimators.batches import ImageList
from mrflearn.experiment.weights import adjusted
from mrflearn.io.entries import Samples
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Origin
from mrflearn.tasks.segment.masks import stored_mask
from mrflearn.tasks.segment.refiner import SHIPPED
from mrflearn.tasks.segment.scene import Scene, make_scene, survey
from mrflearn.tasks.segment.task import Form, SegmentOptions
from mrflearn.tasks.segment.writing import output_mask


def refine(
    image: Any,
    scores: Any,
    *,
    known: Any = None,
    return_probabilities: bool = False,
    coding: str | None = None,
    weights: FilePath | None = None,
    threads: int | None = None,
    **keys: Any,
) -> Any:
    """The class of each pixel, from a network's scores and the image's edges.

    image:   [H, W] or [D, H, W], with or without channels.
    scores:  logits or probabilities, classes first or last, at any resolution up to the image's; one sigmoid
             channel; or a mask. A class of probability 0 is never chosen, unless they are a mask.
    known:   in the image's shape, a class where it is fixed and −1 elsewhere.
    return_probabilities: whether to return (labels, probabilities), the latter float32 with classes last.
    coding:  what the scores hold, as `model.scores` says it, if their values do not show that.
    weights: a file from `mrflearn train` or `Segmenter.save`, in place of the shipped weights.
    keys:    those of a spec's `model` section that say how to read the arrays, such as `spacing`.
    """
    given = {"image": image, "scores": scores} | ({} if known is None else {"known": known})
    keys |= {"kind": "segment", "confidence": bool(return_probabilities)} | (
        {"scores": coding} if coding else {}
    )
    try:
        with working(threads):
            model = stored_model(SHIPPED if weights is None else weights, **keys)
            arrays = {name: batches.array(name, value) for name, value in given.items()}
            make = _scene_maker(model.task.options, model.task.statistics)
            scene = make(**arrays, origin=Origin({name: name for name in given}))
            [found] = predict_each(model, [scene], lambda _, prediction: prediction)
    except InputError as error:  # Here `scores` is the array, so that key has another name.
        error.args = (re.sub(r"model\.scores: (\w+)", r"coding='\1'", str(error)),)
        raise
    labels = output_mask(model.task.options, scene, found.values)
    return (labels, found.extras["probabilities"]) if return_probabilities else labels


class Segmenter(Estimator):
    """Learns to label the pixels of images or the voxels of volumes, with or without a network's scores.

    An image is [H, W] or [D, H, W], with or without channels. A mask has its shape, with −1 or 255 where the
    class is unknown. Scores are logits or probabilities, classes first or last, perhaps at a lower
    resolution. In place of `scores=`, each of the `images` may be a pair (image, scores), which is how
    scikit-learn's searches can pass them on. `known` holds masks of the classes that are fixed.
    """

    kind = "segment"
    _metric = ("accuracy", +1)

    def fit(
        self, images: Any, masks: Any, *, scores: Any = None, validation: tuple[Any, ...] | None = None
    ) -> Self:
        """`validation` is (images, masks) or (images, masks, scores), to choose `mu` and the temperature."""
        if scores is not None:
            self._refuse_in_search("scores", "(image, scores)")
        samples = partial(_with_truth, self._next_options(), Form(scores=False))
        return self._fit(samples, (images, masks, scores), validation)

    @property
    def classes_(self) -> np.ndarray:
        """What `predict` gives for each class, in the order of the last axis of `predict_proba`."""
        return stored_mask(np.arange(self._task().statistics.labels), self._task().options)

    def predict(self, images: Any, *, scores: Any = None, known: Any = None) -> Any:
        """The masks: class indices as uint8, or the `stored` values of `classes`."""
        task = self._task()
        samples = _samples(task.options, task.statistics, images, scores, known=known)
        return batches.like(
            images, self._predict(samples, lambda s, p: output_mask(task.options, s, p.values))
        )

    def predict_proba(self, images: Any, *, scores: Any = None, known: Any = None) -> Any:
        """For each image, float32 [H, W, L] or [D, H, W, L]."""
        model = adjusted(self._fitted(), {"confidence": True}, {}, "this Segmenter")
        samples = _samples(model.task.options, model.task.statistics, images, scores, known=known)
        return batches.like(images, self._predict(samples, lambda _, p: p.extras["probabilities"], model))

    def evaluate(self, images: Any, masks: Any, *, scores: Any = None) -> dict[str, Any]:
        """`accuracy`, `miou`, each class's IoU and Dice, and under `baseline` those of the scores alone."""
        task = self._task()
        return self._evaluate(_with_truth(task.options, task.statistics, images, masks, scores))

    def score(self, images: Any, masks: Any, *, scores: Any = None) -> float:
        """The share of known pixels that are labelled rightly."""
        return self._score(self.evaluate(images, masks, scores=scores))


def _with_truth(
    options: SegmentOptions, form: Form, images: Any, masks: Any, scores: Any = None, prefix: str = ""
) -> Samples:
    return _samples(options, form, images, scores, ImageList(f"{prefix}masks", masks), prefix=prefix)


def _samples(
    options: SegmentOptions,
    form: Form,
    images: Any,
    scores: Any,
    masks: ImageList | None = None,
    known: Any = None,
    prefix: str = "",
) -> Samples:
    images, known = ImageList(f"{prefix}images", images), None if known is None else ImageList("known", known)
    if scores is not None:
        scores = ImageList(f"{prefix}scores", scores)
    elif images.are_pairs():
        images, scores = images.unzip(f"{prefix}images", f"{prefix}scores")
    elif form.scores:
        raise InputError(
            "scores must be given, since the model was fitted with them. Pass scores=, or give each "
            "image as a pair (image, scores), as scikit-learn's searches need."
        )
    peers = survey(options, images, scores, masks, f"{prefix}masks")
    make = partial(_scene_maker(options, form), peers=peers)
    return batches.samples_of(make, image=images, scores=scores, mask=masks, known=known)


def _scene_maker(options: SegmentOptions, form: Form) -> Callable[..., Scene]:
    """Arrays are read as those of the training set were."""
    return partial(make_scene, options, dimensions=form.dimensions or None, coding=form.coding)
