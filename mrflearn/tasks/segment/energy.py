"""What the task asks of an energy, and what every energy takes from the training set."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block
from mrflearn.tasks.base import Prediction, Region, Size
from mrflearn.tasks.pictures import Panel
from mrflearn.tasks.segment.checks import Codings, truth_of
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import Scene


@dataclass(frozen=True, kw_only=True)
class Form(Codings):
    """The samples that a model is for. Weights that take any have 0 for each number."""

    CALIBRATED: ClassVar[tuple[str, ...]] = ("temperature",)

    labels: int = 0
    dimensions: int = 0
    channels: int = 0
    colour: bool = False  # Whether they are pictures whose white is known.
    scores: bool = True
    temperature: float = 1.0  # Of the probabilities.


Stats = TypeVar("Stats", bound=Form)


class SegmentEnergy(ABC, Generic[Stats]):
    """The part of the task between samples and labels. Its methods are as in `GridTask`."""

    def __init__(self, options: SegmentOptions, statistics: Stats) -> None:
        self.options, self.statistics = options, statistics

    def truth(self, sample: Scene) -> np.ndarray:
        return truth_of(self.options, sample, self.statistics)

    @abstractmethod
    def blocks(self) -> list[Block]: ...

    @abstractmethod
    def size(self, sample: Scene) -> Size: ...

    @abstractmethod
    def hard_examples(self, sample: Scene) -> np.ndarray: ...

    def windows(self, dimensions: int) -> tuple[int | None, list[int] | None]:
        """`most_nodes` and `window_size`, where they are not the usual ones."""
        return None, None

    @abstractmethod
    def examples(self, sample: Scene, regions: Sequence[Region] | None) -> Iterable[Example]: ...

    @abstractmethod
    def predict(
        self, sample: Scene, weights: Sequence[np.ndarray], options: InferOptions
    ) -> list[Prediction]:
        """For each of several w, from one filtering of the sample.

        With `model.confidence` the extras are `probabilities` [*shape, L] and each label's `confidence`.
        """

    def without_cliques(self, sample: Scene, w: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The labels of the unaries alone, given those of the whole energy."""
        return labels

    @abstractmethod
    def calibrated(self, samples: Sequence[Scene], w: np.ndarray) -> dict[str, Any]:
        """The statistics that are fitted once w is known."""

    @abstractmethod
    def panels(self, learned: dict[str, np.ndarray], names: Sequence[str]) -> list[Panel]:
        """Tables of each block's weights, given the classes' names."""
