"""The energy of eq. 38, in which a clique whose nodes all take label l costs β_l = w_l · z_l."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from mrflearn.graph import Graph, without_offsets
from mrflearn.inference.options import InferOptions
from mrflearn.io.arrays import read_npz, write_npz
from mrflearn.io.entries import Entry, Role
from mrflearn.io.images import read_mask, require_same_size, write_png
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block, Constraint
from mrflearn.potentials import PnPotts
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError, MissingTruth
from mrflearn.runtime.settings import Settings
from mrflearn.tasks.base import ModelOptions, Origin, Prediction, Sample, Score, Size, Statistics, Task
from mrflearn.tasks.classes import accuracies
from mrflearn.tasks.pictures import error_picture, label_picture
from mrflearn.tasks.solving import solve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The spread of the unary costs. It is large so that the margin of 1 hardly biases the learned weights.
_UNARY_SCALE = 100.0
# The sum of a label's weights and of those of mixed labels. Weaker cliques change few labels, and stronger
# ones make the energy too hard to minimise well.
_UNIFORM_TOTAL, _MIXED_TOTAL = -1.2 * _UNARY_SCALE, 0.4 * _UNARY_SCALE
# The width in nodes of the smooth part of the unary costs. Without it, cliques either change nothing or give
# the whole grid one label.
_BLUR = 3.0


@dataclass(frozen=True)
class WindowGrid(Sample):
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


def read_grid(path: Path, truth: bool) -> WindowGrid:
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
        if "labels" not in arrays:
            raise MissingTruth(f"{path}: has no array 'labels', which training and scoring need. Add it.")
        valid = np.isin(arrays["labels"], range(UNKNOWN, n_labels)).all()
        fits = bool(valid) and shape("labels") == (height, width)
        labels = checked("labels", f"[H, W] from -1 to {n_labels - 1}", fits).astype(np.int32)
        if "true_weights" in arrays:
            weights = checked("true_weights", "[L+1, G]", shape("true_weights") == features.shape[2:])
    costs, offsets = without_offsets(costs)
    features, offset = features.astype(np.float32), float(offsets.sum())
    return WindowGrid(costs, features, labels, weights, offset, origin=Origin(field=path))


class PnPottsData(Settings):
    """Square grids with random unary costs and clique features."""

    train: int = Field(100, ge=1, le=10_000)
    """The number of training samples."""
    test: int = Field(20, ge=1, le=10_000)
    """The number of test samples."""
    size: int = Field(50, ge=2)
    """The height and width of the grid."""
    window: int = Field(3, ge=2)
    """The height and width of a clique."""
    labels: int = Field(5, ge=2, le=256)
    """The number of labels."""
    features: PositiveInt = 3
    """The length of each label's weight vector."""
    seed: NonNegativeInt = 0
    """The seed of the true weights and the samples."""

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.window > self.size:
            raise ValueError(f"a window of {self.window} does not fit a grid of size {self.size}")
        return self


def make_data(settings: PnPottsData, folder: Path) -> dict[str, Any]:
    """Write one .npz file for each sample into `folder`/train and `folder`/test, and return those sources."""
    per_node = 16 * (settings.labels + 8) * (settings.features + settings.window**2)
    memory.require(settings.size**2 * per_node, f"a grid of size {settings.size}", "Lower `size`.")
    weights = _draw_weights(settings, np.random.default_rng(settings.seed))
    counts = {"train": settings.train, "test": settings.test}
    for stream, (part, count) in enumerate(counts.items(), 1):
        rng, names = np.random.default_rng([settings.seed, stream]), [f"{i:03}.npz" for i in range(count)]
        for name in names:
            arrays = vars(_draw_grid(settings, weights, rng))
            write_npz(folder / part / name, {key: array for key, array in arrays.items() if key != "origin"})
    return {part: part for part in counts}


def _draw_weights(settings: PnPottsData, rng: np.random.Generator) -> np.ndarray:
    """[L + 1, G]. Each label shares out the same total in its own way, so that none dominates."""
    shares = rng.dirichlet(np.full(settings.features, 2.0), settings.labels + 1)
    return np.append(np.full(settings.labels, _UNIFORM_TOTAL), _MIXED_TOTAL)[:, None] * shares


def _draw_grid(settings: PnPottsData, weights: np.ndarray, rng: np.random.Generator) -> WindowGrid:
    from scipy.ndimage import gaussian_filter

    smooth, rough = rng.standard_normal((2, settings.size, settings.size, settings.labels), np.float32)
    smooth = gaussian_filter(smooth, (_BLUR, _BLUR, 0))
    windows = settings.size - settings.window + 1
    grid = WindowGrid(
        _UNARY_SCALE * (smooth / smooth.std() + rough),
        rng.random((windows, windows, *weights.shape), np.float32),
    )
    labels = solve(grid.graph(), weights.ravel(), InferOptions(), grid.shape).values
    return replace(grid, labels=labels.astype(np.uint8), true_weights=weights)


class PnPottsOptions(ModelOptions):
    """Pⁿ Potts cliques on every window of a grid."""

    kind: str = "pn-potts"
    """Which model this is."""
    labels: PositiveInt | None = None
    """The number of labels. Default: as many as the training files have."""
    constraint: Constraint = "none"
    """The constraint on each label's weights."""


@dataclass(frozen=True)
class PnPottsStatistics(Statistics):
    shape: np.ndarray  # Of the weights: L + 1 and G.
    true_weights: np.ndarray | None = None  # If the training files state them.


class PnPottsTask(Task[PnPottsOptions, WindowGrid, PnPottsStatistics]):
    """A prediction's `values` are labels, [H, W]."""

    options_type, statistics_type = PnPottsOptions, PnPottsStatistics
    roles = {"field": Role("grids", (".npz",), folder="")}
    layout = "A folder of .npz files, one for each grid."
    synthetic = (PnPottsData, make_data)
    main_metric = ("accuracy", +1)
    headline = {"accuracy": ("accuracy", "{:.1%}")}
    baseline_name = "the unary costs alone"
    defaults = {"train": {"mu": 0.001}}

    def load(self, entry: Entry) -> WindowGrid:
        grid = read_grid(entry.files["field"], entry.settings.get("truth", False))
        if self.options.labels not in (None, labels := grid.unary_costs.shape[2]):
            raise InputError(
                f"{entry.files['field']}: has {labels} labels, but model.labels is {self.options.labels}. "
                "Correct it, or leave it out."
            )
        return grid

    @classmethod
    def prepare(cls, options: PnPottsOptions, samples: Sequence[WindowGrid]) -> Self:
        first = samples[0]
        return cls(options, PnPottsStatistics(np.array(first.weights_shape), first.true_weights))

    def blocks(self) -> list[Block]:
        return [Block("cliques", tuple(self.statistics.shape.tolist()), self.options.constraint)]

    def size(self, sample: WindowGrid) -> Size:
        nodes, labels = sample.unary_costs[..., 0].size, sample.unary_costs.shape[2]
        places = nodes * sample.window**2
        stored = sample.unary_costs.nbytes + sample.clique_features.nbytes
        return Size(nodes=nodes, labels=labels, places=places, graph_bytes=stored + 4 * places)

    def validate(self, sample: WindowGrid) -> None:
        if sample.weights_shape != (shape := self.blocks()[0].shape):
            raise InputError(
                f"{sample.origin['field']}: its clique_features end in {sample.weights_shape}, but the "
                f"model takes {shape}. Give every file the same labels and features."
            )

    def examples(self, sample: WindowGrid) -> Iterable[Example]:
        assert sample.labels is not None
        return [Example(sample.graph(), sample.labels.ravel())]

    def predict(self, sample: WindowGrid, w: np.ndarray, options: InferOptions) -> Prediction:
        return solve(sample.graph(), w, options, sample.shape, sample.offset)

    def score(self, sample: WindowGrid, prediction: Prediction, w: np.ndarray | None = None) -> Score:
        assert sample.labels is not None
        return Score(accuracies(sample.labels, prediction.values, self.baseline(sample, w).values))

    def baseline(self, sample: WindowGrid, w: np.ndarray | None) -> Prediction:
        return Prediction(sample.unary_costs.argmin(axis=2))

    def write(self, sample: WindowGrid, prediction: Prediction, folder: Path, name: str) -> None:
        write_png(folder / f"{name}.png", prediction.values)

    def read(self, sample: WindowGrid, folder: Path, name: str) -> Prediction:
        values, labels = read_mask(path := folder / f"{name}.png"), sample.unary_costs.shape[2]
        require_same_size({path: values, sample.origin["field"]: sample.unary_costs})
        if not 0 <= values.min() <= values.max() < labels:
            raise InputError(
                f"{path}: holds values from {values.min()} to {values.max()}, but the labels are 0 to "
                f"{labels - 1}. Run `infer` again."
            )
        return Prediction(values)

    def pictures(self, sample: WindowGrid, prediction: Prediction) -> dict[str, np.ndarray]:
        maps = {"unaries alone": self.baseline(sample, None).values, "prediction": prediction.values}
        shown = {title: label_picture(labels) for title, labels in maps.items()}
        if (truth := sample.labels) is not None:
            shown["truth"] = label_picture(truth)
            shown["error"] = error_picture(prediction.values != truth, truth >= 0)
        return shown

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        axes, (states, features) = figure.subplots(), self.blocks()[0].shape
        places = (np.arange(states)[:, None] + 0.8 * (np.arange(features) + 0.5) / features - 0.4).ravel()
        axes.bar(places, w, 0.7 / features, label="learned")
        if (true := self.statistics.true_weights) is not None:
            axes.plot(places, true.ravel(), "D", color="black", label="true")
        axes.set_xticks(range(states), [*map(str, range(states - 1)), "mixed"])
        axes.set_title("The weights of the cliques")
        axes.set(xlabel="label, with a bar for each feature", ylabel="weight")
        axes.legend()
