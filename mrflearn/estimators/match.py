"""Stereo from two images alone."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.calls import FilePath, predict_one
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import AnyTask, Origin, Prediction
from mrflearn.tasks.stereo.pair import Pair, pair_of
from mrflearn.tasks.stereo.rig import Camera

SHIPPED = Path(__file__).parents[1] / "shipped" / "match.npz"


@dataclass(frozen=True)
class Match:
    """The left image's disparities. All arrays are [H, W].

    disparity:  float32, in pixels, with the holes filled.
    valid:      bool: whether both views agree on the pixel, within the range, and it is not blank.
    confidence: float32 from 0 to 1, about the chance that the disparity is right.
    """

    disparity: np.ndarray
    valid: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        return cls(prediction.values, prediction.extras["valid"], prediction.extras["confidence"])

    def depth(self, focal: float, baseline: float, doffs: float = 0) -> np.ndarray:
        """focal · baseline / (disparity + doffs), float32. It is NaN where not valid, or not finite."""
        given = {"focal": focal, "baseline": baseline, "doffs": doffs}
        for name, value in given.items():
            if (shape := arguments.numbers(name, value).shape) != ():
                raise InputError(f"{name} must be one number, not an array of shape {shape}")
        camera = Camera(float(focal), float(baseline), float(doffs))
        return camera.checked("depth").depth(self.disparity, self.valid)


def match(
    left: Any,
    right: Any,
    *,
    min_disparity: int | None = None,
    max_disparity: int | None = None,
    check: bool = True,
    weights: FilePath | None = None,
    threads: int | None = None,
) -> Match:
    """Match one rectified pair, in which left (y, x) shows what right (y, x − d) does.

    An image is [H, W], [H, W, channels] or [channels, H, W]. The range comes from the pair unless it is
    given, with both ends included. `weights` is a file of your own, in place of the shipped ones.
    With `check=False`, a pair that seems swapped, unrelated or badly rectified is matched regardless.
    """

    def pair(task: AnyTask) -> Pair:
        return one_pair(left, right, min_disparity, max_disparity, task)

    path, keys = SHIPPED if weights is None else weights, {} if check else {"check": False}
    return Match.of(predict_one("stereo", path, pair, threads, **keys)[1])


def one_pair(
    left: Any, right: Any, min_disparity: int | None, max_disparity: int | None, task: AnyTask
) -> Pair:
    ours, theirs = (
        batches.channels_last(batches.array(*named)) for named in (("left", left), ("right", right))
    )
    pair = pair_of(ours, theirs, None, Origin(left="left", right="right"))
    first, labels = task.options.stated_range(min_disparity, max_disparity)
    return replace(pair, min_disparity=first, labels=labels)
