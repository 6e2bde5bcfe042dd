"""The base of the estimators, and its way to predict, which `refine` and `match` take too."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import mrflearn
from mrflearn.estimators.parameters import Parameters, places, plain, sections
from mrflearn.experiment.model import Budget, Model
from mrflearn.experiment.weights import adjusted, read_weights, weights_bytes, write_weights
from mrflearn.io.entries import Samples
from mrflearn.io.folders import located
from mrflearn.runtime import arguments, progress, threads
from mrflearn.runtime.errors import InputError, deferring, recording, warn
from mrflearn.tasks import task_class, task_of
from mrflearn.tasks.base import Prediction

FilePath = str | os.PathLike[str]

_CLASSES = {"denoise": "Denoiser", "graph": "GraphCRF", "segment": "Segmenter", "stereo": "StereoMatcher"}


def load(path: FilePath) -> "Estimator":
    """The fitted estimator of a weights file, which `save` or `mrflearn train` wrote."""
    model = read_weights(_file_path("path", path))
    if (kind := model.task.options.kind) not in _CLASSES:
        raise InputError(
            f"{path}: holds the weights of a {kind} model, which has no estimator. "
            "Predict with `mrflearn infer --weights`."
        )
    return getattr(mrflearn, _CLASSES[kind]).of(model)


class NotFittedError(InputError, AttributeError):
    """Has the bases of scikit-learn's error of this name."""


class Estimator(Parameters):
    """A subclass makes samples of its arguments, and arrays of the predictions."""

    _fitted_with: dict[str, Any]  # The `_keys` of the last `fit`.
    # The figure that `score` gives, and +1 if more of it is better. Default: the one that chooses μ.
    _metric: ClassVar[tuple[str, int] | None] = None

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("mrflearn."):
            cls.__module__ = "mrflearn"  # The name that pickles hold.

    @classmethod
    def of(cls, model: Model) -> Self:
        """An estimator that predicts as `model` does."""
        usual = sections(cls.kind, {}).flat()
        penalty = {"mu": model.mu, "standardize": model.standardized or None}
        stored = sections(cls.kind, penalty, model.task.options)._replace(infer=model.infer).flat()
        estimator = cls(**{name: value for name, value in stored.items() if value != usual[name]})
        # Defaults depend on the model's keys, so a value may be the usual one and still need saying.
        implied = estimator.get_params()
        estimator.set_params(**{name: value for name, value in stored.items() if value != implied[name]})
        estimator._fitted_with = estimator._keys()
        return estimator._keep(model)

    def save(self, path: FilePath) -> None:
        """Write the file that `mrflearn.load` and `mrflearn infer --weights` read."""
        write_weights(_file_path("path", path), self._fitted())

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            self._require_fitted()
        return super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        """The model as the bytes of a weights file, so that a pickle names no class but the estimator's."""
        state = {name: value for name, value in vars(self).items() if name not in ("w_", "weights_", "mu_")}
        if "_kept" in state:
            state["_kept"] = weights_bytes(self._kept)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_kept" in state:
            unstored = task_class(self.kind).options_type.NOT_IN_WEIGHTS & self._fitted_with.keys()
            self._keep(read_weights(state["_kept"], {key: self._fitted_with[key] for key in unstored}))

    # For subclasses.

    def _next_options(self) -> Any:
        """The `model` section of the next `fit`."""
        return sections(self.kind, self._keys()).model

    def _task(self) -> Any:
        return self._fitted().task

    def _fit(self, samples: Callable[..., Samples], train: tuple[Any, ...], validation: Any) -> Self:
        """`samples` takes the arguments of `fit`, and the `prefix` of their names in messages."""
        import scipy.linalg  # noqa: F401  Its BLAS must be loaded before its threads can be limited.

        from mrflearn.experiment.fit import Monitor, fit  # Prediction can do without the learners.

        if validation is not None and not (
            isinstance(validation, tuple | list) and 2 <= len(validation) <= len(train)
        ):
            raise InputError("validation must be a tuple of samples and their truth, as `fit` takes them")
        (options, settings, infer), monitor = sections(self.kind, self._keys()), Monitor()
        with self._working() as given:
            held_out = samples(*validation, prefix="validation ") if validation else None
            model = fit(task_of(options), samples(*train), held_out, settings, infer, monitor)
        self.history_, self.n_iter_ = [record._asdict() for record in monitor.history], len(monitor.history)
        self.training_, self._fitted_with = monitor.summary | {"warnings": given}, self._keys()
        return self._keep(model)

    def _fitted(self) -> Model:
        """The model with the arguments that were set since. Each takes effect or is refused."""
        self._require_fitted()
        before, now, model = self._fitted_with, self._keys(), self._kept
        if not (changed := {name: v for name, v in now.items() if name not in before or before[name] != v}):
            return model
        old, new = (sections(self.kind, given, model.task.options).flat() for given in (before, now))
        keys: dict[str, dict[str, Any]] = {"model": {}, "train": {}, "infer": {}}
        for name, value in changed.items():
            section, key = places(self.kind)[name]
            keys[section][key] = value
            if section == "train" and new[name] != old[name] and (name, value) != ("mu", model.mu):
                raise InputError(
                    f"this {type(self).__name__} was fitted with {name}={old[name]!r}, and {name}={value!r} "
                    "takes effect only in training. Call `fit` again, or set it back."
                )
        return adjusted(model, keys["model"], keys["infer"], f"this {type(self).__name__}")

    def _predict(
        self, samples: Sequence[Any], result: Callable[[Any, Prediction], Any], model: Model | None = None
    ) -> list[Any]:
        """`result(sample, prediction)` for each sample."""
        model = model or self._fitted()
        with self._working():
            if model.w.size and not model.w.any():
                warn(f"all weights of this {type(self).__name__} are zero: training learned nothing.")
            return predict_each(model, samples, result)

    def _evaluate(self, samples: Samples) -> dict[str, Any]:
        """The `total` of metrics.json, and under `baseline` the same for doing nothing, if there is one."""
        model = self._fitted()
        task, w = model.task, model.w

        def scores(sample: Any, prediction: Prediction) -> list[Any]:
            return [task.score(sample, p) for p in (prediction, task.baseline(sample, w)) if p]

        total, *baseline = map(task.metrics, zip(*self._predict(samples, scores, model), strict=False))
        return total | ({"baseline": baseline[0]} if baseline else {})

    def _score(self, figures: dict[str, Any]) -> float:
        metric, sign = self._metric or self._fitted().task.main_metric
        if metric not in figures:
            raise InputError("the samples cannot be scored: none of their truth is known")
        return sign * float(figures[metric])

    def _working(self) -> Any:
        given = self._given()
        return working(given.get("threads"), bool(given.get("verbose")))

    def _keep(self, model: Model) -> Self:
        self._kept, self.w_, self.mu_ = model, model.w, model.mu
        self.weights_ = {name: model.w[at] for name, at in model.task.positions.items()}
        return self

    def _require_fitted(self) -> None:
        if "_kept" not in vars(self):
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted yet. Call `fit`, or use mrflearn.load."
            )


@contextmanager
def working(count: int | None, verbose: bool = False) -> Iterator[list[str]]:
    """Threads and progress for one call. Its warnings are listed, and at the end point at the caller."""
    count = None if count is None else arguments.whole_number("threads", count, 1)
    with deferring() as given, threads.using(count), progress.showing(verbose):
        yield given


def predict_each(model: Model, samples: Sequence[Any], result: Callable[[Any, Prediction], Any]) -> list[Any]:
    """`result(sample, prediction)` for each sample."""
    budget = Budget()

    def predict(i: int) -> Any:
        model.task.validate(sample := samples[i])
        return result(sample, budget.predict(model, sample))

    return progress.counting("predicting", predict, range(len(samples)))


def stored_model(weights: FilePath, **keys: Any) -> Model:
    """The model in a weights file. `keys` are its `kind`, and keys of `model` that act in prediction."""
    path = _file_path("weights", weights)
    # By content, so that a loop over images reads the weights once and still notices new ones.
    model, warnings = _stored(path, path.read_bytes() if path.is_file() else None)
    for message in warnings:
        warn(message)
    return adjusted(model, plain(keys), {}, str(path))


@functools.lru_cache(maxsize=8)
def _stored(path: Path, content: bytes | None) -> tuple[Model, list[str]]:
    with recording() as given:
        return read_weights(path), given


def _file_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be the path of a weights file, not {type(value).__name__}")
    return located(Path(), os.fspath(value))
