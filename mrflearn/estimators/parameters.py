"""An estimator's arguments, which are the keys of a spec, and what scikit-learn asks about them.

The spec's schema is imported where it is needed, since `refine` and `match` can do without.
"""

import copy
import functools
import inspect
import sys
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from mrflearn.inference.options import InferOptions
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import dotted, suggestion, validate
from mrflearn.tasks import task_class
from mrflearn.tasks.base import ModelOptions

if TYPE_CHECKING:
    from mrflearn.experiment.spec import TrainSettings

_OWN = {"threads": None, "verbose": False}
_OF_NO_USE = ("kind", "checkpoint_seconds")


class Sections(NamedTuple):
    model: ModelOptions
    train: "TrainSettings"
    infer: InferOptions

    def flat(self) -> dict[str, Any]:
        """Their keys as one set of arguments."""
        dumped = {name: section.model_dump(mode="json") for name, section in self._asdict().items()}
        return {name: dumped[section][key] for name, (section, key) in places(self.model.kind).items()}


@functools.cache
def places(kind: str) -> dict[str, tuple[str, str]]:
    """Each argument's section and key. A key that an earlier section has too takes its own as a prefix."""
    from mrflearn.experiment.spec import TrainSettings

    found: dict[str, tuple[str, str]] = {}
    schemas: Any = task_class(kind).options_type, TrainSettings, InferOptions
    for section, schema in zip(Sections._fields, schemas, strict=True):
        for key in (key for key in schema.model_fields if key not in _OF_NO_USE):
            found[f"{section}_{key}" if key in found else key] = section, key
    return found


def sections(kind: str, given: Mapping[str, Any], model: ModelOptions | None = None) -> Sections:
    """Validate the arguments, and fill in what a spec would. A fitted `model` replaces its own keys."""
    from mrflearn.experiment.spec import spec_class

    names = {place: name for name, place in places(kind).items()}

    def section(title: str, schema: Any, **keys: Any) -> Any:
        keys |= {key: given[name] for (own, key), name in names.items() if own == title and name in given}
        return validate(
            schema, keys, lambda path: dotted((names[title, str(path[0])], *path[1:])) if path else title
        )

    model = model or section("model", task_class(kind).options_type, kind=kind)
    fields = spec_class(kind, model).model_fields
    return Sections(model, *(section(title, fields[title].annotation) for title in ("train", "infer")))


def plain(value: Any) -> Any:
    """An argument as a spec would hold it: without arrays, NumPy's numbers or tuples."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


class _Signature:
    """An estimator's arguments for `help` and `inspect`. Building their schema at import would be slow."""

    def __get__(self, instance: object, owner: "type[Parameters]") -> inspect.Signature:
        defaults, keyword = sections(owner.kind, {}).flat() | _OWN, inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature(
            [inspect.Parameter(name, keyword, default=d) for name, d in defaults.items()]
        )


class Parameters:
    """Arguments are the keys of a spec's `model`, `train` and `infer`, and `threads` and `verbose`.

    Only those that were given are attributes of the instance. The others follow from them as in a spec.
    """

    kind: ClassVar[str]
    __signature__ = _Signature()

    def __init__(self, **params: Any) -> None:
        self.set_params(**params)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every argument, given or not."""
        try:
            implied = sections(self.kind, self._keys()).flat()
        except InputError:  # Values are refused by `fit`, as in scikit-learn.
            implied = sections(self.kind, {}).flat()
        return implied | _OWN | self._given()

    def set_params(self, **params: Any) -> Self:
        """For the next `fit`. Until then, a prediction either follows a changed argument or refuses it."""
        for name in sorted(params.keys() - self._names()):
            raise InputError(
                f"{type(self).__name__} has no argument '{name}'. {suggestion(name, self._names())}"
            )
        vars(self).update(params)
        return self

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self._names():
            return self.get_params()[name]
        # A property's own AttributeError brings us here too, and must not be hidden.
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._given().items())
        return f"{type(self).__name__}({given})"

    def _names(self) -> list[str]:
        return [*places(self.kind), *_OWN]

    def _given(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._names() if name in vars(self)}

    def _keys(self) -> dict[str, Any]:
        """A copy of the given arguments that are keys of a spec."""
        return {name: plain(value) for name, value in self._given().items() if name not in _OWN}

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
        callers = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(None))
        if "sklearn.model_selection" in callers and not sklearn.get_config()["enable_metadata_routing"]:
            raise InputError(
                f"scikit-learn passes {name}= to `fit` but not to `score`. Give each sample of X as a pair "
                f"{pair}, or call sklearn.set_config(enable_metadata_routing=True)."
            )
