"""Grids with a clique on every window: reading them, and drawing random ones whose weights are known."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import NonNegativeInt, PositiveInt

from mrflearn.graph import Graph, without_offsets
from mrflearn.inference.options import InferOptions
from mrflearn.io.arrays import read_npz, write_npz
from mrflearn.learning.losses import UNKNOWN
from mrflearn.potentials import PnPotts
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Settings
from mrflearn.tasks.base import Arrays, Origin
from mrflearn.tasks.solving import solve

# The spread of the unary costs. It is large so that the margin of 1 hardly biases the learned weights.
UNARY_SCALE = 100.0
# The sum of a label's weights and of those of mixed labels. Weaker cliques change few labels, and stronger
# ones make the energy too hard to minimise well.
UNIFORM_TOTAL, MIXED_TOTAL = -1.2 * UNARY_SCALE, 0.4 * UNARY_SCALE
# The width in nodes of the smooth part of the unary costs. Without it, cliques either change nothing or give
# the whole grid one label.
BLUR = 3.0


@dataclass(frozen=True)
class WindowGrid(Arrays):
    """A grid with a clique on every s×s window. State l of a clique costs `w[l] @ clique_features[y, x, l]`.

    unary_costs:     [H, W, L].
    clique_features: [H − s + 1, W − s + 1, L + 1, G]. The last state is that of mixed labels.
    labels:          [H, W], the truth.
    true_weights:    [L + 1, G], those that made the truth. They are only drawn, never learned from.
    offset:          what was taken out of the costs, and so out of every labelling's energy.
    """

    unary_costs: np.ndarray
    clique_features: np.ndarray
    labels: np.ndarray | None = None
    true_weights: np.ndarray | None = None
    offset: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.unary_costs.shape[:2]

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.clique_features.shape[2:]

    @property
    def window(self) -> int:
        return len(self.unary_costs) - len(self.clique_features) + 1

    def graph(self) -> Graph:
        costs = self.unary_costs.reshape(-1, self.unary_costs.shape[2])
        windows = sliding_window_view(np.arange(len(costs)).reshape(self.shape), (self.window, self.window))
        features = self.clique_features.reshape(-1, *self.weights_shape)
        index = np.arange(features[0].size).reshape(self.weights_shape)
        return Graph(costs, [PnPotts(windows.reshape(len(features), -1), index, features)])


def read_field(path: Path, truth: bool) -> WindowGrid:
    arrays = read_npz(path)

    def checked(name: str, layout: str, fits: bool) -> np.ndarray:
        array = arrays.get(name, np.empty(0))
        if not (fits and array.size and array.dtype.kind in "iuf" and np.isfinite(array).all()):
            found = f"{array.dtype} of shape {array.shape}" if name in arrays else "missing"
            raise InputError(f"{path}: array '{name}' is {found}, but must be finite numbers, {layout}.")
        return array

    def shape(name: str) -> tuple[int, ...]:
        return arrays[name].shape if name in arrays else ()

    costs = checked("unary_costs", "[H, W, L]", len(shape("unary_costs")) == 3)
    height, width, n_labels = costs.shape
    windows = [(height - s, width - s, n_labels + 1) for s in range(1, min(height, width))]
    features = checked("clique_features", "[H−s+1, W−s+1, L+1, G]", shape("clique_features")[:-1] in windows)
    labels = weights = None
    if truth:
        valid = np.isin(arrays.get("labels", 0), range(UNKNOWN, n_labels)).all()
        fits = bool(valid) and shape("labels") == (height, width)
        labels = checked("labels", f"[H, W] from -1 to {n_labels - 1}", fits).astype(np.int32)
        if "true_weights" in arrays:
            weights = checked("true_weights", "[L+1, G]", shape("true_weights") == features.shape[2:])
    costs, offsets = without_offsets(costs)
    return WindowGrid(
        costs, features.astype(np.float32), labels, weights, float(offsets.sum()), origin=Origin(field=path)
    )


class PnPottsData(Settings):
    """Square grids with random unary costs and clique features."""

    train: int = pydantic.Field(100, ge=1, le=10_000)
    """The number of training samples."""
    test: int = pydantic.Field(20, ge=1, le=10_000)
    """The number of test samples."""
    size: int = pydantic.Field(50, ge=2)
    """The height and width of the grid."""
    window: int = pydantic.Field(3, ge=2)
    """The height and width of a clique."""
    labels: int = pydantic.Field(5, ge=2, le=256)
    """The number of labels."""
    features: PositiveInt = 3
    """The length of each label's weight vector."""
    seed: NonNegativeInt = 0
    """The seed of the true weights and the samples."""

    @pydantic.model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.window > self.size:
            raise ValueError(f"a window of {self.window} does not fit a grid of size {self.size}")
        return self


def make_data(settings: PnPottsData, folder: Path) -> dict[str, Any]:
    """Write one .npz file for each sample into `folder`/train and `folder`/test, and return those sources."""
    per_node = 16 * (settings.labels + 8) * (settings.features + settings.window**2)
    memory.require(settings.size**2 * per_node, f"a grid of size {settings.size}", "Lower `size`.")
    weights = draw_weights(settings, np.random.default_rng(settings.seed))
    counts = {"train": settings.train, "test": settings.test}
    for stream, (part, count) in enumerate(counts.items(), 1):
        rng, names = np.random.default_rng([settings.seed, stream]), [f"{i:03}.npz" for i in range(count)]
        for name in names:
            arrays = vars(draw_field(settings, weights, rng))
            write_npz(folder / part / name, {key: array for key, array in arrays.items() if key != "origin"})
    return {part: part for part in counts}


def draw_weights(settings: PnPottsData, rng: np.random.Generator) -> np.ndarray:
    """[L + 1, G]. Each label shares out the same total in its own way, so that none dominates."""
    shares = rng.dirichlet(np.full(settings.features, 2.0), settings.labels + 1)
    return np.append(np.full(settings.labels, UNIFORM_TOTAL), MIXED_TOTAL)[:, None] * shares


def draw_field(settings: PnPottsData, weights: np.ndarray, rng: np.random.Generator) -> WindowGrid:
    from scipy.ndimage import gaussian_filter

    smooth, rough = rng.standard_normal((2, settings.size, settings.size, settings.labels), np.float32)
    smooth = gaussian_filter(smooth, (BLUR, BLUR, 0))
    windows = settings.size - settings.window + 1
    field = WindowGrid(
        UNARY_SCALE * (smooth / smooth.std() + rough),
        rng.random((windows, windows, *weights.shape), np.float32),
    )
    labels = solve(field.graph(), weights.ravel(), InferOptions(), field.shape).values
    return replace(field, labels=labels.astype(np.uint8), true_weights=weights)
