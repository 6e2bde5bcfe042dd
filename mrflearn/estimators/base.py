"""What all estimators share: parameters, learning, prediction, scoring and the weights file."""

import copy
import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import mrflearn
from mrflearn.estimators.calls import FilePath, file_path, plain, predict_each, working
from mrflearn.experiment.spec import TrainSettings, spec_class
from mrflearn.experiment.weights import adjusted, read_weights, weights_bytes, write_weights
from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Samples
from mrflearn.learning.regularizers import positions
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.settings import dotted, suggestion, validate
from mrflearn.tasks import task_class, task_of
from mrflearn.tasks.base import Model, ModelOptions, Prediction

_CLASSES = {"denoise": "Denoiser", "graph": "GraphCRF", "segment": "Segmenter", "stereo": "StereoMatcher"}
_OWN = {"threads": None, "verbose": False}
_OF_NO_USE = ("kind", "checkpoint_seconds")


def load(path: FilePath) -> "Estimator":
    """The fitted estimator of a weights file, which `save` or `mrflearn train` wrote."""
    model = read_weights(file_path("path", path))
    if (kind := model.task.options.kind) not in _CLASSES:
        raise InputError(
            f"{path}: holds the weights of a {kind} model, which has no estimator. "
            "Predict with `mrflearn infer --weights`."
        )
    return getattr(mrflearn, _CLASSES[kind]).of(model)


class NotFittedError(InputError, AttributeError):
    """Has the bases of scikit-learn's error of this name."""


class _Signature:
    """An estimator's arguments for `help` and `inspect`. Building their schema at import would be slow."""

    def __get__(self, instance: object, owner: "type[Estimator]") -> inspect.Signature:
        defaults, keyword = sections(owner.kind, {}).flat() | _OWN, inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature(
            [inspect.Parameter(name, keyword, default=d) for name, d in defaults.items()]
        )


class Estimator:
    """Arguments are the keys of a spec's `model`, `train` and `infer`, and `threads` and `verbose`.

    Only those that were given are attributes of the instance. The others follow from them as in a spec.
    """

    kind: ClassVar[str]
    _fitted_with: dict[str, Any]  # The `_keys` of the last `fit`.
    # The figure that `score` gives, and +1 if more of it is better. Default: the one that chooses μ.
    _metric: ClassVar[tuple[str, int] | None] = None

    __signature__ = _Signature()

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("mrflearn."):
            cls.__module__ = "mrflearn"  # The name that pickles hold.

    def __init__(self, **params: Any) -> None:
        self.set_params(**params)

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

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every argument, given or not."""
        try:
            implied = sections(self.kind, self._keys()).flat()
        except InputError:  # Values are refused by `fit`, as in scikit-learn.
            implied = sections(self.kind, {}).flat()
        return implied | _OWN | self._given()

    def set_params(self, **params: Any) -> Self:
        """For the next `fit`. Until then, a prediction either follows a changed argument or refuses it."""
        for name in params.keys() - self._names():
            raise InputError(
                f"{type(self).__name__} has no argument '{name}'. {suggestion(name, self._names())}"
            )
        vars(self).update(params)
        return self

    def save(self, path: FilePath) -> None:
        """Write the file that `mrflearn.load` and `mrflearn infer --weights` read."""
        write_weights(file_path("path", path), self._fitted())

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            if name in self._names():
                return self.get_params()[name]
            if name.endswith("_"):
                self._require_fitted()
        # A property's own AttributeError brings us here too, and must not be hidden.
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._given().items())
        return f"{type(self).__name__}({given})"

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

    # scikit-learn's protocols.

    def __sklearn_clone__(self) -> Self:
        return type(self)(**copy.deepcopy(self._given()))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=True), input_tags=InputTags(two_d_array=False))

    def get_metadata_routing(self) -> Any:
        """With routing enabled, a search divides `scores=` and the like, and gives `score` its part."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "predict", "predict_proba", "score"):
            if function := getattr(self, method, None):
                for name in inspect.signature(function).parameters.keys() & {"scores", "disparities"}:
                    getattr(request, method).add_request(param=name, alias=True)
        return request

    def _refuse_in_search(self, name: str, pair: str) -> None:
        """For a `fit` that was given `name` beside X and y. Without routing, a search keeps it from `score`.

        The search would turn the error of `score` into NaN and go on. It stops only if every `fit` fails.
        """
        sklearn: Any = sys.modules.get("sklearn")
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        if sklearn and not sklearn.get_config()["enable_metadata_routing"] and "_fit_and_score" in callers:
            raise InputError(
                f"scikit-learn passes {name}= to `fit` but not to `score`. Give each sample of X as a pair "
                f"{pair}, or call sklearn.set_config(enable_metadata_routing=True)."
            )

    # For subclasses.

    def _options(self, fitted: bool) -> Any:
        """The `model` section that reads samples: that of the last `fit`, or the one for the next."""
        return self._fitted().task.options if fitted else sections(self.kind, self._keys()).model

    def _fit(self, train: Samples, validation: Samples | None, **fitted: np.ndarray) -> Self:
        """`fitted` is added to what the model takes from the training set."""
        import scipy.linalg  # noqa: F401  Its BLAS must be loaded before its threads can be limited.

        from mrflearn.experiment.fit import Monitor, fit  # Prediction can do without the learners.

        (options, settings, infer), monitor = sections(self.kind, self._keys()), Monitor()
        with self._working() as given:
            model = fit(task_of(options), train, validation, settings, infer, monitor)
        self.history_, self.n_iter_ = [record._asdict() for record in monitor.history], len(monitor.history)
        self.training_, self._fitted_with = monitor.summary | {"warnings": given}, self._keys()
        return self._keep(replace(model, task=model.task.having(**fitted)))

    def _fitted(self) -> Model:
        """The model with the arguments that were set since. Each takes effect or is refused."""
        self._require_fitted()
        before, now, model = self._fitted_with, self._keys(), self._kept
        if not (changed := {name: v for name, v in now.items() if name not in before or before[name] != v}):
            return model
        old, new = (sections(self.kind, given, model.task.options).flat() for given in (before, now))
        keys: dict[str, dict[str, Any]] = {"model": {}, "train": {}, "infer": {}}
        for name, value in changed.items():
            section, key = _places(self.kind)[name]
            keys[section][key] = value
            if section == "train" and new[name] != old[name] and (name, value) != ("mu", model.mu):
                raise InputError(
                    f"this {type(self).__name__} was fitted with {name}={old[name]!r}, and {name}={value!r} "
                    "takes effect only in training. Call `fit` again, or set it back."
                )
        return adjusted(model, keys["model"], keys["infer"], f"this {type(self).__name__}")

    def _predict(
        self, samples: Samples, result: Callable[[Any, Prediction], Any], model: Model | None = None
    ) -> list[Any]:
        """`result(sample, prediction)` for each sample."""
        model = model or self._fitted()
        with self._working():
            if model.w.size and not model.w.any():
                warn(f"all weights of this {type(self).__name__} are zero: training learned nothing.")
            return predict_each(model, samples, result)

    def _evaluate(self, samples: Samples, model: Model | None = None) -> dict[str, Any]:
        """The `total` of metrics.json, and under `baseline` the same for doing nothing, if there is one."""
        model = model or self._fitted()
        task, w = model.task, model.w

        def counts(sample: Any, prediction: Prediction) -> list[Any]:
            return [task.counts(sample, p) for p in (prediction, task.baseline(sample, w)) if p]

        total, *baseline = map(task.metrics, zip(*self._predict(samples, counts, model), strict=False))
        return total | ({"baseline": baseline[0]} if baseline else {})

    def _score(self, figures: dict[str, Any]) -> float:
        metric, sign = self._metric or self._fitted().task.main_metric
        if metric not in figures:
            raise InputError("the samples cannot be scored: none of their truth is known")
        return sign * float(figures[metric])

    def _working(self) -> Any:
        own = _OWN | self._given()
        return working(own["threads"], bool(own["verbose"]))

    def _names(self) -> list[str]:
        return [*_places(self.kind), *_OWN]

    def _given(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._names() if name in vars(self)}

    def _keys(self) -> dict[str, Any]:
        """A copy of the given arguments that are keys of a spec."""
        return {name: plain(value) for name, value in self._given().items() if name not in _OWN}

    def _keep(self, model: Model) -> Self:
        self._kept, self.w_, self.mu_ = model, model.w, model.mu
        self.weights_ = {name: model.w[at] for name, at in positions(model.task.blocks()).items()}
        return self

    def _require_fitted(self) -> None:
        if "_kept" not in vars(self):
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted yet. Call `fit`, or use mrflearn.load."
            )


class _Sections(NamedTuple):
    model: ModelOptions
    train: TrainSettings
    infer: InferOptions

    def flat(self) -> dict[str, Any]:
        """Their keys as one set of arguments."""
        dumped = {name: section.model_dump(mode="json") for name, section in self._asdict().items()}
        return {name: dumped[section][key] for name, (section, key) in _places(self.model.kind).items()}


@functools.cache
def _places(kind: str) -> dict[str, tuple[str, str]]:
    """Each argument's section and key. A key that an earlier section has too takes its own as a prefix."""
    found: dict[str, tuple[str, str]] = {}
    schemas: Any = task_class(kind).options_type, TrainSettings, InferOptions
    for section, schema in zip(_Sections._fields, schemas, strict=True):
        for key in (key for key in schema.model_fields if key not in _OF_NO_USE):
            found[f"{section}_{key}" if key in found else key] = section, key
    return found


def sections(kind: str, given: Mapping[str, Any], model: ModelOptions | None = None) -> _Sections:
    """Validate the arguments, and fill in what a spec would. A fitted `model` replaces its own keys."""
    names = {place: name for name, place in _places(kind).items()}

    def section(title: str, schema: Any, **keys: Any) -> Any:
        keys |= {key: given[name] for (own, key), name in names.items() if own == title and name in given}
        return validate(
            schema, keys, lambda path: dotted((names[title, str(path[0])], *path[1:])) if path else title
        )

    model = model or section("model", task_class(kind).options_type, kind=kind)
    fields = spec_class(kind, model).model_fields
    return _Sections(model, *(section(title, fields[title].annotation) for title in ("train", "infer")))
