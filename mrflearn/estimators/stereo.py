"""Stereo: `match`, which needs no training, and the estimator."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator, FilePath, predict_each, stored_model, working
from mrflearn.estimators.batches import ImageList, channels_last
from mrflearn.io.entries import Samples
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import AnyTask, Origin, Prediction
from mrflearn.tasks.stereo.pair import Pair, pair_of
from mrflearn.tasks.stereo.real_scenes import SHIPPED
from mrflearn.tasks.stereo.rig import Camera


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
    keys = {} if check else {"check": False}
    with working(threads):
        model = stored_model(SHIPPED if weights is None else weights, kind="stereo", **keys)
        pair = _one_pair(model.task, left, right, min_disparity, max_disparity)
        return predict_each(model, [pair], _match_of)[0]


class StereoMatcher(Estimator):
    """Learns to match rectified pairs, in which left (y, x) matches right (y, x − d).

    An image is [H, W], [H, W, channels] or [channels, H, W]. Disparities are [H, W], in pixels, and NaN or
    infinite where unknown; in an array of integers, 0 is unknown. One argument of pairs (left, right) may
    stand for `left` and `right`, as scikit-learn's searches need: `fit(pairs, disparities)`.
    """

    kind = "stereo"

    def fit(
        self, left: Any, right: Any, disparities: Any = None, *, validation: tuple[Any, ...] | None = None
    ) -> Self:
        """`validation` is more of the same, which choose among several values of `mu`."""
        if disparities is not None:
            self._refuse_in_search("disparities", "(left, right)")
        return self._fit(_with_truth, (left, right, disparities), validation)

    def predict(self, left: Any, right: Any = None) -> Any:
        """The disparities of the left images, float32 [H, W] each."""
        disparities = self._predict(_samples(left, right), lambda _, p: p.values.astype(np.float32))
        return batches.like(left, disparities)

    def match(
        self, left: Any, right: Any, *, min_disparity: int | None = None, max_disparity: int | None = None
    ) -> Match:
        """As `mrflearn.match` does for one pair, with these weights."""
        pair = _one_pair(self._task(), left, right, min_disparity, max_disparity)
        return self._predict([pair], _match_of)[0]

    def evaluate(self, left: Any, right: Any, disparities: Any = None) -> dict[str, Any]:
        """`d1`, bad pixels and the average error, and under `baseline` those of the best matching cost."""
        return self._evaluate(_with_truth(left, right, disparities))

    def score(self, left: Any, right: Any, disparities: Any = None) -> float:
        """Minus the percent of bad pixels, so that more is better."""
        return self._score(self.evaluate(left, right, disparities))


def _with_truth(left: Any, right: Any, truth: Any = None, prefix: str = "") -> Samples:
    right, truth = (None, right) if truth is None else (right, truth)
    return _samples(left, right, ImageList(f"{prefix}disparities", truth), prefix)


def _samples(left: Any, right: Any, truth: ImageList | None = None, prefix: str = "") -> Samples:
    if right is None:
        left, right = ImageList(f"Without `right`, {prefix}left", left).unzip(
            f"{prefix}left", f"{prefix}right"
        )
    else:
        left, right = ImageList(f"{prefix}left", left), ImageList(f"{prefix}right", right)
    return batches.samples_of(_pair, left=left, right=right, truth=truth)


def _pair(left: np.ndarray, right: np.ndarray, truth: np.ndarray | None, origin: Origin) -> Pair:
    return pair_of(channels_last(left), channels_last(right), channels_last(truth), origin)


def _one_pair(task: AnyTask, left: Any, right: Any, least: int | None, most: int | None) -> Pair:
    origin = Origin(left="left", right="right")
    pair = _pair(batches.array("left", left), batches.array("right", right), None, origin)
    first, labels = task.options.stated_range(least, most)
    return replace(pair, min_disparity=first, labels=labels)


def _match_of(_: Pair, prediction: Prediction) -> Match:
    return Match(prediction.values, prediction.extras["valid"], prediction.extras["confidence"])
