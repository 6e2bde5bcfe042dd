"""Refining a network's scores in one call, with no training."""

import re
from typing import Any

from mrflearn.estimators import batches
from mrflearn.estimators.calls import FilePath, predict_one
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import AnyTask, Origin
from mrflearn.tasks.segment.refiner import SHIPPED
from mrflearn.tasks.segment.scene import Scene, make_scene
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
    made: list[Scene] = []

    def scene(task: AnyTask) -> Scene:
        arrays: dict[str, Any] = {name: batches.array(name, value) for name, value in given.items()}
        form, origin = task.statistics, Origin({name: name for name in given})
        arrays |= {"dimensions": form.dimensions or None, "coding": form.coding, "origin": origin}
        made.append(make_scene(task.options, **arrays))
        return made[0]

    keys |= {"confidence": bool(return_probabilities)} | ({"scores": coding} if coding else {})
    try:
        task, found = predict_one("segment", SHIPPED if weights is None else weights, scene, threads, **keys)
    except InputError as error:  # Here `scores` is the array, so that key has another name.
        error.args = (re.sub(r"model\.scores: (\w+)", r"coding='\1'", str(error)),)
        raise
    labels = output_mask(task.options, made[0], found.values)
    return (labels, found.extras["probabilities"]) if return_probabilities else labels
