"""Joins the three classes of a kind that is not yet one `Task`. It goes when the last of them is."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import numpy as np

from mrflearn.tasks.base import Options, Region, Sample, Statistics, Task, means
from mrflearn.tasks.grid import GridTask

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Loose(Statistics):
    values: dict[str, np.ndarray] = field(default_factory=dict)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.values

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(dict(arrays))


class Dataset(Generic[Options, Sample]):
    source_type: Any = str
    synthetic: Any = None

    def __init__(self, options: Options) -> None:
        self.options = options

    def divide(self, entries: Any, parts: int) -> Any:
        return [list(entries[i::parts]) for i in range(parts)]


class Presenter(Generic[Options, Sample, Kind]):
    main_metric: Any
    baseline_name = "doing nothing"

    def __init__(self, options: Options, model: Kind | None = None, w: np.ndarray | None = None) -> None:
        self.options, self.model, self.w = options, model, w

    def tally(self, sample: Any, prediction: Any) -> Any:
        return self.score(sample, prediction)  # type: ignore[attr-defined]

    def total(self, tallies: Any) -> Any:
        return means(tallies)

    def baseline(self, sample: Any) -> Any:
        return None

    def improves(self, total: Any, other: Any) -> bool:
        metric, sign = self.main_metric
        return bool(sign * (total.get(metric, np.nan) - other.get(metric, np.nan)) > 0)

    def pictures(self, sample: Any, prediction: Any) -> Any:
        return {}

    def legend(self, total: Any) -> Any:
        return []


def joined(cls: Any, package: str) -> Any:
    cls.DATASET = importlib.import_module(f"{package}.reading").DATASET
    cls.PRESENTER = importlib.import_module(f"{package}.results").PRESENTER
    cls.source_type, cls.synthetic = cls.DATASET.source_type, cls.DATASET.synthetic
    cls.main_metric, cls.baseline_name = cls.PRESENTER.main_metric, cls.PRESENTER.baseline_name
    return cls


class Bridge(Task[Options, Sample, Any]):
    statistics_type = Loose
    DATASET: Any
    PRESENTER: Any

    def __init__(self, options: Options, fitted: Any = None) -> None:
        loose = fitted if fitted is None or isinstance(fitted, Loose) else Loose(dict(fitted))
        super().__init__(options, loose)
        self.fitted: dict[str, np.ndarray] = loose.values if loose else {}

    def having(self, **changes: Any) -> Self:
        return type(self)(self.options, self.fitted | changes)

    @classmethod
    def prepare(cls, options: Options, samples: Sequence[Sample]) -> Self:
        return cls(options, {})

    def _presenter(self, w: Any = None) -> Any:
        return self.PRESENTER(self.options, self if self.is_prepared else None, w)

    def find(self, *arguments: Any, **named: Any) -> Any:
        return self.DATASET(self.options).find(*arguments, **named)

    def from_paths(self, *arguments: Any, **named: Any) -> Any:
        return self.DATASET(self.options).from_paths(*arguments, **named)

    def divide(self, *arguments: Any, **named: Any) -> Any:
        return self.DATASET(self.options).divide(*arguments, **named)

    def load(self, *arguments: Any, **named: Any) -> Any:
        return self.DATASET(self.options).load(*arguments, **named)

    def counts(self, *arguments: Any, **named: Any) -> Any:
        return self._presenter().tally(*arguments, **named)

    def metrics(self, *arguments: Any, **named: Any) -> Any:
        return self._presenter().total(*arguments, **named)

    def improves(self, *arguments: Any, **named: Any) -> Any:
        return self._presenter().improves(*arguments, **named)

    def write(self, *arguments: Any, **named: Any) -> Any:
        return self._presenter().write(*arguments, **named)

    def read(self, *arguments: Any, **named: Any) -> Any:
        return self._presenter().read(*arguments, **named)

    def legend(self, *arguments: Any, **named: Any) -> Any:
        return self._presenter().legend(*arguments, **named)

    def score(self, sample: Any, prediction: Any, w: Any) -> Any:
        return self._presenter(w).score(sample, prediction)

    def baseline(self, sample: Any, w: Any) -> Any:
        return self._presenter(w).baseline(sample)

    def pictures(self, sample: Any, prediction: Any, w: Any) -> Any:
        return self._presenter(w).pictures(sample, prediction)

    def plot_weights(self, w: Any, figure: Any) -> None:
        self._presenter(w).plot_weights(self, w, figure)

    def examples(self, sample: Any, regions: Sequence[Region] | None = None) -> Iterable[Any]:
        return self.whole(sample) if regions is None else self.windows(sample, regions)  # type: ignore[attr-defined]


class GridBridge(Bridge[Options, Sample], GridTask[Options, Sample, Any]):
    def hard_examples(self, sample: Sample) -> np.ndarray:
        return self.known(sample)  # type: ignore[attr-defined]
