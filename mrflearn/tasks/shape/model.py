"""The shape model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction, Size
from mrflearn.tasks.bridge import Bridge
from mrflearn.tasks.shape import views
from mrflearn.tasks.shape.cliques import layout, weight_blocks
from mrflearn.tasks.shape.evidence import Evidence
from mrflearn.tasks.shape.geometry import to_xy
from mrflearn.tasks.shape.options import ShapeOptions
from mrflearn.tasks.shape.pose import pose_of
from mrflearn.tasks.shape.refine import refine
from mrflearn.tasks.shape.sample import Sample
from mrflearn.tasks.shape.statistics import Statistics

_STIFFNESSES = (1.0, 4.0, 16.0, 32.0, 64.0)
_USUAL_STIFFNESS = 16.0  # For weights that were saved before one was chosen.
# Refinement takes time in proportion to the triplets, so a dense prior is calibrated on fewer views.
_MOST_VIEWS, _TRIPLETS_IN_ALL_VIEWS = 12, 1800


class Shape(Bridge[ShapeOptions, Sample]):
    """A prediction's `values` are the x and y of all landmarks, [P, 2]."""

    options_type = ShapeOptions

    @classmethod
    def defaults(cls, options: ShapeOptions) -> Mapping[str, Mapping[str, Any]]:
        return {"train": {"regularizer": "l1", "mu": 2200.0, "epochs": 500}}

    @property
    def learned(self) -> Statistics:
        return Statistics.from_arrays(self.fitted)

    @classmethod
    def prepare(cls, options: ShapeOptions, samples: Sequence[Sample]) -> Self:
        return cls(options, Statistics.fit(samples, options.control_points).arrays())

    def blocks(self) -> list[Block]:
        return weight_blocks(self.learned.prior)

    def validate(self, sample: Sample) -> None:
        expected = len(self.learned.outline.places)
        if sample.landmarks is not None and len(sample.landmarks) != expected:
            raise InputError(
                f"the landmarks of {sample.name} are {len(sample.landmarks)} points, but those in training "
                f"are {expected}. Mark the same places, in the same order, in every image."
            )

    def size(self, sample: Sample) -> Size:
        return views.training_size(self.learned)

    def whole(self, sample: Sample) -> Iterable[Example]:
        return views.training_examples(self.learned, sample)

    def predict(self, sample: Sample, w: np.ndarray, options: InferOptions) -> Prediction:
        statistics = self.learned
        canvas = statistics.images.canvas(sample.image)
        evidence = statistics.evidence(canvas.pixels)
        start = self._start(sample, evidence)
        points = refine(statistics.prior, evidence, start, self.stiffened(w), self.options, options)
        return Prediction(to_xy(canvas.to_image(statistics.outline.complete(points))))

    def calibrate(self, samples: Sequence[Sample], w: np.ndarray, options: InferOptions) -> Self:
        """Choose the stiffness that puts the control points nearest to the truth.

        The views are partly hidden, as in training. On whole images that the data terms were fitted to,
        the prior would have nothing to do.
        """
        if self.options.stiffness != "auto":
            return self
        statistics, rng = self.learned, np.random.default_rng(0)
        survivors = int(np.count_nonzero(w[layout(statistics.prior)["triplets"]])) or 1
        count = int(np.clip(_TRIPLETS_IN_ALL_VIEWS // survivors, 1, min(_MOST_VIEWS, 2 * len(samples))))
        errors = np.empty((count, len(_STIFFNESSES)))
        for i in range(count):
            sample = samples[i * len(samples) // count]
            canvas = statistics.images.canvas(sample.image)
            truth = canvas.from_image(sample.truth[statistics.outline.controls])
            evidence = statistics.evidence(views.random_view(canvas.pixels, truth, rng)[0])
            start = self._start(sample, evidence)
            for k, stiffness in enumerate(_STIFFNESSES):
                stiff = self._with_stiffness(stiffness).stiffened(w)
                points = refine(statistics.prior, evidence, start, stiff, self.options, options)
                # With logarithms, a view in which the object was missed counts no more than the others.
                errors[i, k] = np.log(np.abs(points - truth).mean() + 1e-9)
        # The prior knows the training shapes better than new ones, so the least stiffness that is within
        # a standard error of the best is taken.
        excess = errors - errors[:, [errors.mean(axis=0).argmin()]]
        as_good = excess.mean(axis=0) <= excess.std(axis=0) / np.sqrt(count)
        return self._with_stiffness(_STIFFNESSES[as_good.argmax()])

    def stiffened(self, w: np.ndarray) -> np.ndarray:
        """The weights of the energy that prediction minimises."""
        stiffness, triplets, w = self.options.stiffness, layout(self.learned.prior)["triplets"], w.copy()
        if stiffness == "auto" and "stiffness" in self.fitted:
            w[triplets] *= self.fitted["stiffness"]
        else:
            w[triplets] *= _USUAL_STIFFNESS if stiffness == "auto" else stiffness
            survivors = triplets[w[triplets] != 0]
            w[survivors] += w[survivors].sum() / max(len(survivors), 1)
        return w

    def _with_stiffness(self, stiffness: float) -> Self:
        return type(self)(self.options, self.fitted | {"stiffness": np.array(stiffness)})

    def _start(self, sample: Sample, evidence: Evidence) -> np.ndarray:
        """The control points [K] that refinement starts from."""
        poses, given = self.learned.poses, None
        if start := sample.start:
            given = pose_of(
                complex(start.x, start.y), np.exp(1j * np.radians(start.angle)), sample.image.shape
            )
            given[2] = poses.centre[2] + np.log(start.scale)
        return poses.search(evidence, given)
