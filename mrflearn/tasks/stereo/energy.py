"""What the stereo model asks of each of its energies."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block
from mrflearn.tasks.base import Prediction, Region, Size
from mrflearn.tasks.stereo.options import StereoOptions
from mrflearn.tasks.stereo.pair import Pair


@dataclass(frozen=True)
class Energy(ABC):
    """Label l stands for `disparities[l]`. The methods are those of `GridTask`, given the pair's range."""

    options: StereoOptions
    fitted: Mapping[str, np.ndarray]

    defaults: ClassVar[Mapping[str, Mapping[str, Any]]]
    most_nodes: ClassVar[int | None] = None
    window_size: ClassVar[tuple[int, int]] = (128, 128)
    # The share of a pair's truth that may lie above its range, at the price of a warning.
    tolerated: ClassVar[float] = 0

    @abstractmethod
    def blocks(self) -> list[Block]: ...

    @abstractmethod
    def thresholds(self) -> np.ndarray:
        """The gradient at which each bin but the first begins."""

    @abstractmethod
    def size(self, pair: Pair, disparities: range) -> Size: ...

    @abstractmethod
    def graph(self, pair: Pair, disparities: range) -> Graph: ...

    @abstractmethod
    def examples(self, pair: Pair, disparities: range, windows: Sequence[Region] | None) -> Iterable[Example]:
        """Of some windows, or of the whole pair."""

    @abstractmethod
    def predict(self, pair: Pair, disparities: range, w: np.ndarray, options: InferOptions) -> Prediction: ...

    @abstractmethod
    def best_matches(self, pair: Pair, disparities: range, w: np.ndarray) -> np.ndarray:
        """Each pixel's label of least matching cost, [H, W]."""

    def calibrate(
        self, pairs: Iterable[tuple[Pair, range]], w: np.ndarray, options: InferOptions
    ) -> dict[str, np.ndarray]:
        """What to add to `fitted` after training, given some pairs with truth and their ranges."""
        return {}
