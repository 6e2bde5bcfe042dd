"""What a task is: one kind of sample, from its files to its graphs, and from labels to results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Entry, Role, distinct, files_in, find_files, source_type
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block, positions
from mrflearn.runtime.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A box of a sample's grid: a window to learn from, or a tile to predict.
Region = tuple[slice, ...]


class ModelOptions(Settings):
    """The `model` section of a spec. Each kind extends it."""

    # The keys that act when a sample is read, predicted or written, and so may change after training.
    AT_PREDICTION: ClassVar[tuple[str, ...]] = ()
    # Those of them that each prediction must ask for, since they are wrong for other users of the weights.
    NOT_IN_WEIGHTS: ClassVar[tuple[str, ...]] = ()
    # The two or three keys that most users set, which `mrflearn init` shows.
    USUAL: ClassVar[tuple[str, ...]] = ()

    kind: str
    """Which model this is."""


class Origin(dict[str, object]):
    """What a message calls each part of a sample: its file, or the argument that it came in."""

    def __missing__(self, role: str) -> str:
        return f"the {role}"


@dataclass(frozen=True)
class Sample:
    """The base of every kind's sample."""

    origin: Origin = field(default_factory=Origin, kw_only=True)


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one sample. `figures` (energy, lower bound, ...) go into the results."""

    values: np.ndarray
    figures: Mapping[str, float] = field(default_factory=dict)
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)


class Score(NamedTuple):
    """How good one prediction is.

    row:    the sample's own figures. It is empty if none of its truth is known.
    counts: what else `metrics` needs to add up a set, such as a confusion matrix.
    """

    row: dict[str, float]
    counts: Any = None


class Size(NamedTuple):
    """What a sample's graphs will hold, for estimating memory before they are built."""

    nodes: int
    labels: int
    places: int  # The summed sizes of all cliques: 2 for each edge.
    graph_bytes: int  # Costs, features and cliques.
    # All that predicting the sample takes, if that is not its graph and the general predictor's messages.
    prediction_bytes: int | None = None
    grid_places: int = 0  # Those of the places that are a grid's, which need about half as many duals.
    # What making the examples takes beyond what they keep. Default: the graph that windows are cut from.
    building_bytes: int | None = None


def spread(n: int, count: int) -> list[int]:
    """At most `count` indices that lie evenly among `n` samples."""
    return np.unique(np.linspace(0, n - 1, min(count, n)).round().astype(int)).tolist()


@dataclass(frozen=True)
class Statistics:
    """What a task takes from the training set: numbers, strings and arrays, stored with the weights.

    A field may also be a named tuple of those, whose parts are stored as `field.part`.
    """

    # The fields that `Task.calibrate` fits once the weights are known. The summary prints them.
    CALIBRATED: ClassVar[tuple[str, ...]] = ()

    def arrays(self) -> dict[str, np.ndarray]:
        values: dict[str, Any] = {}
        for name in (own.name for own in fields(self)):
            if hasattr(value := getattr(self, name), "_fields"):
                values |= {f"{name}.{part}": getattr(value, part) for part in value._fields}
            else:
                values[name] = value
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        values: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in arrays.items()}
        for name, kind in ((own.name, own.type) for own in fields(cls)):
            if isinstance(kind, type) and hasattr(kind, "_fields"):
                values[name] = kind(*(values.pop(f"{name}.{part}") for part in kind._fields))
        return cls(**values)


Options = TypeVar("Options", bound=ModelOptions)
Data = TypeVar("Data", bound=Sample)
Stats = TypeVar("Stats", bound=Statistics)


class Task(ABC, Generic[Options, Data, Stats]):
    """One kind of problem. It never changes, and knows nothing of specs, run folders or ranks.

    Until `prepare` has given it statistics, a task can only read samples and score predictions.
    Where a method takes `w`, None means that the prediction is another program's.
    """

    options_type: ClassVar[type[ModelOptions]]
    statistics_type: ClassVar[type[Statistics]] = Statistics
    # The files that make a sample, the input first, and which of them is the truth if it has its own file.
    # `source_type`, `find` and `from_paths` follow from these. A kind without roles writes those itself.
    roles: ClassVar[Mapping[str, Role]] = {}
    truth_role: ClassVar[str | None] = None
    # The type of `data.train`, `data.validation` and `data.test`. Paths in it are strings.
    source_type: ClassVar[Any] = str
    # What such a source is, as a sentence for `mrflearn init` and the manual.
    layout: ClassVar[str] = ""
    # For `data.synthetic`: its settings, and the function that writes `train` and `test` into a folder
    # and returns the sources that name them, relative to that folder: {"train": ..., "test": ...}.
    synthetic: ClassVar[tuple[type[Settings], Callable[[Any, Path], dict[str, Any]]] | None] = None
    # The figure of `metrics` that validation goes by, and +1 if more of it is better or -1 if less is.
    main_metric: ClassVar[tuple[str, int]]
    # Figures, of which more is better, that class weights trade for each other: a gain in any is a gain.
    traded_metrics: ClassVar[tuple[str, ...]] = ()
    # The figures that people are shown, with words and a format: {"psnr": ("PSNR", "{:.2f} dB")}.
    headline: ClassVar[Mapping[str, tuple[str, str]]] = {}
    # What `baseline` is, to follow "than" in a sentence.
    baseline_name: ClassVar[str] = "doing nothing"
    # Whether a class that training never shows is worth a warning. Weights that classes share may serve it.
    needs_every_class: ClassVar[bool] = True
    # Under `train` and `infer`, where this kind's defaults differ from the general ones.
    defaults: Mapping[str, Mapping[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "roles" in vars(cls):
            cls.source_type = source_type(cls.roles)

    def __init__(self, options: Options, statistics: Stats | None = None) -> None:
        self.options, self._statistics = options, statistics

    @property
    def is_prepared(self) -> bool:
        return self._statistics is not None

    @property
    def statistics(self) -> Stats:
        assert self._statistics is not None, "this needs a task from `prepare`"
        return self._statistics

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """Where each of the `blocks` lies in w."""
        return positions(self.blocks())

    def having(self, **changes: Any) -> Self:
        """This task with some of its statistics replaced."""
        return type(self)(self.options, replace(self.statistics, **changes))

    @classmethod
    def variant(cls, options: Options, fitted: Mapping[str, np.ndarray]) -> "type[AnyTask]":
        """In a kind with several energies, the subclass for these options and any stored statistics."""
        return cls

    # From files to samples.

    def find(self, source: Any, root: Path, truth: bool) -> list[Entry]:
        """List a source's samples. With `truth`, each must have it; without, it is not looked for.

        If the truth has no file of its own, `load` finds `truth` among the entry's settings.
        """
        roles, settings = dict(self.roles), {}
        if self.truth_role:
            roles[self.truth_role] = replace(roles[self.truth_role], wanted=truth)
        else:
            settings = {"truth": truth}
        return [Entry(name, files, settings) for name, files in find_files(source, root, roles).items()]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        """List the samples, without truth, in files or folders given on the command line."""
        first, role = next(iter(self.roles.items()))
        return distinct(Entry(name, {first: path}) for name, path in files_in(paths, role))

    def cut(self, entry: Entry, parts: int) -> list[Entry]:
        """An entry in at most this many pieces, for a set that has fewer entries than ranks or folds."""
        return [entry]

    @abstractmethod
    def load(self, entry: Entry) -> Data:
        """Read and check a sample, with its truth if the entry has it."""

    # From samples to graphs, and from labels to predictions.

    @classmethod
    @abstractmethod
    def prepare(cls, options: Options, samples: Sequence[Data]) -> "AnyTask":
        """The task for a training set. Each visit to a sample may read it from disk, so keep none."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The layout of w."""

    def class_names(self) -> Sequence[str]:
        """What to call each label, if the labels are classes."""
        return ()

    def validate(self, sample: Data) -> None:
        """Refuse a sample that does not suit this task."""

    @abstractmethod
    def size(self, sample: Data) -> Size:
        """How large the sample's graphs are."""

    @abstractmethod
    def examples(self, sample: Data) -> Iterable[Example]:
        """The graphs to learn from."""

    @abstractmethod
    def predict(self, sample: Data, w: np.ndarray, options: InferOptions) -> Prediction:
        """Predict a sample, never looking at its truth."""

    def calibrate(self, samples: Sequence[Data], w: np.ndarray, options: InferOptions) -> Self:
        """This task with whatever is fitted after w, on the validation set or else on the training set."""
        return self

    # From predictions to results.

    @abstractmethod
    def score(self, sample: Data, prediction: Prediction, w: np.ndarray | None = None) -> Score:
        """Compare a prediction with the truth. With `w`, the row may have figures that need the weights."""

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        """The figures of a whole set, as plain values. `main_metric` is among them if any truth is known."""
        return means(scores)

    def baseline(self, sample: Data, w: np.ndarray | None) -> Prediction | None:
        """The answer that the user has without a random field, if there is one."""
        return None

    def outputs(self, entry: Entry) -> Sequence[str]:
        """The files that `write` may make, with {} for the name. It needs no statistics."""
        return ["{}.png"]

    @abstractmethod
    def write(self, sample: Data, prediction: Prediction, folder: Path, name: str) -> None:
        """Write a prediction's files atomically. `name` is safe to use as the stem of a file."""

    @abstractmethod
    def read(self, sample: Data, folder: Path, name: str) -> Prediction:
        """Read back as much of a prediction as `score` and `pictures` need, and check that it fits."""

    def describe(self, figures: Sequence[Mapping[str, float]]) -> str:
        """A sentence for `infer` to print, given the `figures` of each prediction."""
        return ""

    def pictures(self, sample: Data, prediction: Prediction) -> dict[str, np.ndarray]:
        """Titled uint8 images, [H, W] or [H, W, 3], for the report. The sample may have no truth."""
        return {}

    def legend(self, metrics: dict[str, Any]) -> list[dict[str, Sequence[int]]]:
        """What the colours of the pictures mean: rows that map names to red, green and blue."""
        return []

    @abstractmethod
    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        """Draw what was learned on an empty figure."""


AnyTask = Task[Any, Any, Any]


def main_figure(task: AnyTask, scores: Sequence[Score]) -> float:
    """The `main_metric` of a set, or NaN if none of its truth is known."""
    return float(task.metrics(scores).get(task.main_metric[0], np.nan))


def means(scores: Sequence[Score]) -> dict[str, float]:
    """Each figure's mean over the rows in which it is finite."""

    def mean(name: str) -> float:
        finite = [row[name] for row, _ in scores if np.isfinite(row.get(name, np.nan))]
        return float(np.mean(finite)) if finite else np.nan

    return {name: mean(name) for name in dict.fromkeys(name for row, _ in scores for name in row)}
