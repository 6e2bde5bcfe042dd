"""What all estimators share: parameters, learning, prediction, scoring and the weights file."""

import copy
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before its threads can be limited.

from mrflearn.estimators.parameters import places, sections
from mrflearn.experiment.fit import Learning
from mrflearn.experiment.sizing import Budget
from mrflearn.experiment.spec.validation import suggestion
from mrflearn.experiment.weights import write_weights
from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Samples
from mrflearn.learning.regularizers import positions
from mrflearn.runtime import arguments, progress, threads
from mrflearn.runtime.errors import InputError, deferring
from mrflearn.tasks.base import Model, ModelOptions, Prediction

_OWN = {"threads": None, "verbose": False}


class NotFittedError(InputError, AttributeError):
    """Has the bases of scikit-learn's error of this name."""


class Estimator:
    """Arguments are the keys of a spec's `model`, `train` and `infer`, and `threads` and `verbose`.

    Only those that were given are attributes of the instance. The others follow from them as in a spec.
    """

    kind: ClassVar[str]
    # The figure that `score` gives, and +1 if more of it is better. Default: the one that chooses μ.
    _metric: ClassVar[tuple[str, int] | None] = None

    def __init_subclass__(cls) -> None:
        defaults, keyword = sections(cls.kind, {}).flat() | _OWN, inspect.Parameter.KEYWORD_ONLY
        cls.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, keyword, default=default) for name, default in defaults.items()]
        )

    def __init__(self, **params: Any) -> None:
        self.set_params(**params)

    @classmethod
    def of(cls, trained: Model) -> Self:
        """An estimator that predicts as `trained` does."""
        usual = sections(cls.kind, {}).flat()
        stored = sections(cls.kind, {"mu": trained.mu}, trained.task.options)._replace(infer=trained.infer)
        estimator = cls(**{name: value for name, value in stored.flat().items() if value != usual[name]})
        # Defaults depend on the model's keys, so a value may be the usual one and still need saying.
        implied = estimator.get_params()
        estimator.set_params(
            **{name: value for name, value in stored.flat().items() if value != implied[name]}
        )
        return estimator._keep(trained)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every argument, given or not."""
        try:
            implied = sections(self.kind, self._given()).flat()
        except InputError:  # Values are refused by `fit`, as in scikit-learn.
            implied = sections(self.kind, {}).flat()
        return implied | _OWN | self._given()

    def set_params(self, **params: Any) -> Self:
        """Keys of `infer` apply to the next prediction, and the others to the next `fit`."""
        for name in params.keys() - self._names():
            raise InputError(
                f"{type(self).__name__} has no argument '{name}'. {suggestion(name, self._names())}"
            )
        vars(self).update(params)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `mrflearn.load` and `mrflearn infer --weights` read."""
        write_weights(Path(path).expanduser(), self._fitted())

    def __getattr__(self, name: str) -> Any:
        if name in self._names():
            return self.get_params()[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._given().items())
        return f"{type(self).__name__}({given})"

    def __sklearn_clone__(self) -> Self:
        return type(self)(**copy.deepcopy(self._given()))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=True), input_tags=InputTags(two_d_array=False))

    def _names(self) -> list[str]:
        return [*places(self.kind), *_OWN]

    def _given(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._names() if name in vars(self)}

    def _options(self, fitted: bool) -> Any:
        """The `model` section that reads samples: that of the last `fit`, or the one for the next."""
        options: ModelOptions = (
            self._fitted().task.options if fitted else sections(self.kind, self._given()).model
        )
        return options

    def _fit(self, train: Samples, validation: Samples | None, **fitted: np.ndarray) -> Self:
        """`fitted` is added to what the model takes from the training set."""
        with self._working() as given:
            trained, history, summary = Learning(*sections(self.kind, self._given())).learn(train, validation)
        self.history_, self.n_iter_ = [record._asdict() for record in history], len(history)
        self.training_ = summary | {"warnings": given}
        return self._keep(replace(trained, task=trained.task.having(**fitted)))

    def _keep(self, trained: Model) -> Self:
        # A kind's own class of options is made on the fly, and cannot be pickled.
        self._trained = replace(trained, infer=InferOptions(**trained.infer.model_dump()))
        self.w_, self.mu_ = trained.w, trained.mu
        self.weights_ = {name: trained.w[at] for name, at in positions(trained.task.blocks()).items()}
        return self

    def _fitted(self) -> Model:
        if "_trained" not in vars(self):
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted yet. Call `fit`, or use mrflearn.load."
            )
        infer = {
            name: value
            for name, value in self._given().items()
            if places(self.kind).get(name, "?")[0] == "infer"
        }
        return replace(self._trained, infer=sections(self.kind, infer, self._trained.task.options).infer)

    def _predict(
        self, samples: Samples, result: Callable[[Any, Prediction], Any], trained: Model | None = None
    ) -> list[Any]:
        """`result(sample, prediction)` for each sample."""
        chosen, budget = trained or self._fitted(), Budget()

        def predict(i: int) -> Any:
            chosen.task.validate(sample := samples[i])
            prediction = budget.predict(chosen, sample)
            bar.advance()
            return result(sample, prediction)

        with self._working(), progress.Progress("predicting", len(samples), "sample") as bar:
            return threads.each(predict, range(len(samples)))

    def _evaluate(self, samples: Samples, trained: Model | None = None) -> dict[str, Any]:
        """The `total` of metrics.json, and under `baseline` the same for doing nothing, if there is one."""
        task = (trained or self._fitted()).task

        def tallies(sample: Any, prediction: Prediction) -> list[Any]:
            return [
                task.counts(sample, p)
                for p in (prediction, task.baseline(sample, (trained or self._fitted()).w))
                if p
            ]

        total, *baseline = map(task.metrics, zip(*self._predict(samples, tallies, trained), strict=False))
        return total | ({"baseline": baseline[0]} if baseline else {})

    def _score(self, figures: dict[str, Any]) -> float:
        metric, sign = self._metric or self._fitted().task.main_metric
        if metric not in figures:
            raise InputError("the samples cannot be scored: none of their truth is known")
        return sign * float(figures[metric])

    @contextmanager
    def _working(self) -> Iterator[list[str]]:
        """The conditions that the command works under."""
        own = _OWN | self._given()
        count = None if own["threads"] is None else arguments.whole_number("threads", own["threads"], 1)
        with deferring() as given, threads.using(count), progress.showing(own["verbose"]):
            yield given
