"""The energy Σ matching cost(p, l_p) + Σ f(|left_p − left_q|)·[l_p ≠ l_q], in which w[g] is f(g)."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field

from mrflearn.files.disparity import read_disparity, write_pfm
from mrflearn.files.images import require_same_size, write_png
from mrflearn.graph import Graph, grid_edges
from mrflearn.inference.options import InferOptions
from mrflearn.losses import UNKNOWN, Example
from mrflearn.models.base import Entry, Model, ModelOptions, Prediction, Size
from mrflearn.models.entries import distinct, located
from mrflearn.models.grids import differences, grid_size
from mrflearn.models.pictures import error_picture, grey_picture, rainbow_picture
from mrflearn.models.solving import solve
from mrflearn.models.stereo import matching, occlusion
from mrflearn.models.stereo.demo import MotorcycleData, make_data
from mrflearn.models.stereo.scenes import (
    Pair,
    PairFiles,
    entries_from_paths,
    load_pair,
    pair_entry,
    scene_entry,
)
from mrflearn.potentials import potts
from mrflearn.regularizers import Block, Constraint

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A pixel is bad when its disparity is further than this from the truth.
BAD_ERROR = 1.0


class StereoOptions(ModelOptions):
    """Stereo matching. The defaults give the paper's model."""

    kind: str = "stereo"
    """Which model this is."""
    labels: int | None = Field(None, ge=2)
    """The disparities to search are 0 to labels − 1. A pair may have its own, and Middlebury scenes do."""
    constraint: Constraint = "decreasing"
    """What is known beforehand of the penalty for a jump, as a function of the image gradient."""


class Stereo(Model[StereoOptions, Pair]):
    options_type = StereoOptions
    source_type = list[str | PairFiles]
    train_defaults: ClassVar = {"mu": 0.001}
    main_metric = ("bad_all", -1)
    synthetic = (MotorcycleData, make_data)

    def find(self, source: Sequence[str | PairFiles], root: Path, truth: bool) -> list[Entry]:
        return distinct(
            scene_entry(located(root, item), truth)
            if isinstance(item, str)
            else pair_entry(item, root, truth)
            for item in source
        )

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(entries_from_paths(paths))

    def load(self, entry: Entry) -> Pair:
        return load_pair(entry, self.options.labels)

    def blocks(self) -> list[Block]:
        return [Block("f", (256,), self.options.constraint)]

    def size(self, sample: Pair) -> Size:
        return grid_size(sample.left.shape, sample.labels, sample.labels + 8)

    def graph(self, pair: Pair) -> Graph:
        gradients = np.abs(differences(matching.grey(pair.left)))[:, 0]
        edges = potts(grid_edges(*pair.left.shape[:2]), np.arange(256)[:, None], bins=gradients)
        return Graph(matching.absolute_differences(pair.left, pair.right, pair.labels), [edges])

    def examples(self, sample: Pair) -> Iterable[Example]:
        assert sample.truth is not None
        truth = np.nan_to_num(np.rint(sample.truth), nan=UNKNOWN).astype(np.int32)
        return [Example(self.graph(sample), truth.ravel())]

    def predict(self, sample: Pair, w: np.ndarray, options: InferOptions) -> Prediction:
        prediction = solve(self.graph(sample), w, options, sample.left.shape[:2])
        return replace(prediction, values=prediction.values.astype(np.float32))

    def write(self, sample: Pair, prediction: Prediction, folder: Path, name: str) -> None:
        write_png(folder / f"{name}.png", rainbow_picture(prediction.values, sample.labels - 1))
        write_pfm(folder / f"{name}.pfm", prediction.values)

    def read(self, sample: Pair, folder: Path, name: str) -> Prediction:
        path = folder / f"{name}.pfm"
        disparity = read_disparity(path)
        require_same_size({path: disparity, "its left image": sample.left})
        return Prediction(disparity)

    def score(self, sample: Pair, prediction: Prediction, w: np.ndarray | None) -> dict[str, float]:
        assert sample.truth is not None
        known, bad = np.isfinite(sample.truth), _bad_pixels(prediction.values, sample.truth)
        visible = occlusion.visible_pixels(sample.truth) if sample.visible is None else sample.visible
        scored = {"bad_all": known, "bad_nonocc": known & visible}
        return {name: 100 * float(bad[pixels].mean()) for name, pixels in scored.items() if pixels.any()}

    def pictures(self, sample: Pair, prediction: Prediction) -> dict[str, np.ndarray]:
        pictures = {
            "input": grey_picture(np.broadcast_to(sample.left, (*sample.left.shape[:2], 3))),
            "prediction": rainbow_picture(prediction.values, sample.labels - 1),
        }
        if sample.truth is not None:
            pictures["truth"] = rainbow_picture(sample.truth, sample.labels - 1)
            bad = _bad_pixels(prediction.values, sample.truth)
            pictures["error"] = error_picture(bad, np.isfinite(sample.truth))
        return pictures

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        axes = figure.subplots()
        axes.plot(w)
        axes.set(title="The learned penalty for a jump", xlabel="image gradient g", ylabel="f(g)")


def _bad_pixels(disparity: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Written so that a pixel without a prediction, NaN, is bad."""
    return ~(np.abs(disparity - truth) <= BAD_ERROR)
