"""The estimator of `kind: stereo`."""

from typing import Any, Self

import numpy as np

from mrflearn.estimators import batches
from mrflearn.estimators.base import Estimator
from mrflearn.estimators.match import Match, one_pair
from mrflearn.io.entries import Samples
from mrflearn.tasks.base import Origin
from mrflearn.tasks.stereo.pair import Pair, pair_of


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
        held_out = _with_truth(*validation, prefix="validation ") if validation else None
        return self._fit(_with_truth(left, right, disparities), held_out)

    def predict(self, left: Any, right: Any = None) -> Any:
        """The disparities of the left images, float32 [H, W] each."""
        return batches.like(
            left, self._predict(_samples(left, right), lambda _, p: p.values.astype(np.float32))
        )

    def match(
        self, left: Any, right: Any, *, min_disparity: int | None = None, max_disparity: int | None = None
    ) -> Match:
        """As `mrflearn.match` does for one pair, with these weights."""
        pair = Samples([one_pair(left, right, min_disparity, max_disparity, self._fitted().task)])
        return self._predict(pair, lambda _, prediction: Match.of(prediction))[0]

    def evaluate(self, left: Any, right: Any, disparities: Any = None) -> dict[str, Any]:
        """`d1`, bad pixels and the average error, and under `baseline` those of the best matching cost."""
        return self._evaluate(_with_truth(left, right, disparities))

    def score(self, left: Any, right: Any, disparities: Any = None) -> float:
        """Minus the percent of bad pixels, so that more is better."""
        return self._score(self.evaluate(left, right, disparities))


def _with_truth(left: Any, right: Any, truth: Any = None, *, prefix: str = "") -> Samples:
    right, truth = (None, right) if truth is None else (right, truth)
    return _samples(left, right, batches.required("disparities", truth), prefix)


def _samples(left: Any, right: Any, truth: Any = None, prefix: str = "") -> Samples:
    def make(left: np.ndarray, right: np.ndarray, truth: np.ndarray | None, origin: Origin) -> Pair:
        truth = None if truth is None else batches.channels_last(truth)
        return pair_of(batches.channels_last(left), batches.channels_last(right), truth, origin)

    if right is None:
        left, right = batches.unzip(f"Without `right`, {prefix}left", left, "(left, right)")
    roles = {"left": left, "right": right}
    return batches.samples_of(
        make,
        **{role: (prefix + role, batch) for role, batch in roles.items()},
        truth=(f"{prefix}disparities", truth),
    )
