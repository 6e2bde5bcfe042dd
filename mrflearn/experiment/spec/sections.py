"""The schema of a spec, which depends on the kind of model."""

import functools
import json
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, create_model

from mrflearn.experiment import migrate
from mrflearn.inference.options import InferOptions
from mrflearn.learning.options import TrainOptions
from mrflearn.runtime.settings import Settings
from mrflearn.tasks import task_class
from mrflearn.tasks.base import ModelOptions

SPLITS = ("train", "validation", "test")

Source = TypeVar("Source")
Synthetic = TypeVar("Synthetic")


class DataSettings(Settings, Generic[Source, Synthetic]):
    """Where the samples are."""

    root: str = "."
    """The folder that all other paths start from, itself relative to the spec file."""
    train: Source | None = None
    """The samples to learn from."""
    validation: Source | None = None
    """The samples that choose among several values of `train.mu`."""
    test: Source | None = None
    """The samples to predict and score."""
    synthetic: Synthetic | None = None
    """Settings for generated data, which stands in for `train` and `test` where they are not given.
    Its `labels` default to `model.labels`."""


class Crops(Settings):
    """Windows around random nodes of known truth. `train.seed` places them."""

    size: Annotated[list[PositiveInt], Field(min_length=2, max_length=3)]
    """The height and width of a window or, in a volume, its three sides in the order of the array's axes."""
    count: int | None = Field(None, ge=1, le=100_000)
    """The windows from each sample. Default: 1, or as many as `total` allows."""
    total: PositiveInt | None = None
    """The most windows in all, spread evenly over the samples."""


class TrainSettings(TrainOptions):
    """How to learn the weights."""

    mu: NonNegativeFloat | Annotated[list[NonNegativeFloat], Field(min_length=1)] | None = None  # type: ignore[assignment]
    """The weight μ of the penalty, against a sum (not a mean) over all nodes. Given a list, validation
    chooses from it. Left out: the kind's own, or else chosen from the data."""
    crops: Crops | None = None
    """Learn from windows of images or volumes. Default: whole samples, unless they do not fit in memory or
    are more than the model needs."""
    folds: int = Field(3, ge=2, le=1000)
    """The folds of the cross-validation that chooses μ when there is no `data.validation`."""
    checkpoint_seconds: PositiveFloat = 60.0
    """The seconds between checkpoints."""

    def options(self, mu: float) -> TrainOptions:
        keys = {name: getattr(self, name) for name in TrainOptions.model_fields}
        return TrainOptions(**keys | {"mu": mu, "standardize": self.is_standardized})


class Spec(Settings):
    """An experiment. `spec_class` narrows the sections to those of one kind of model."""

    format_version: int = Field(migrate.SPEC, ge=1)
    """The version of this format. A newer one is refused. With an older one, keys mean what they did
    then."""
    name: str = ""
    """The title of the report, and the default output folder under `runs/`. Default: the file's stem."""
    model: ModelOptions
    data: DataSettings[Any, Any]
    train: TrainSettings
    infer: InferOptions

    def plain(self) -> dict[str, Any]:
        """Every key, with the defaults filled in, as dicts, lists and scalars."""
        return self.model_dump(mode="json")


def spec_class(kind: str, options: ModelOptions | None = None) -> type[Spec]:
    """The schema of one kind, whose defaults are those that go with `options`."""
    model = task_class(kind)
    return _spec_class(kind, json.dumps(model.defaults(options or model.options_type(kind=kind))))


@functools.cache
def _spec_class(kind: str, defaults: str) -> type[Spec]:
    def section(name: str, base: type[Settings]) -> Any:
        fields: dict[str, Any] = {}
        for key, value in json.loads(defaults).get(name, {}).items():
            field = base.model_fields[key]
            fields[key] = (
                field.rebuild_annotation(),
                Field(value, description=field.description, validate_default=True),
            )
        return create_model(base.__name__, __base__=base, **fields), ...

    dataset = task_class(kind)
    data: Any = DataSettings
    return create_model(
        "Spec",
        __base__=Spec,
        model=(task_class(kind).options_type, ...),
        data=(data[dataset.source_type, dataset.synthetic[0] if dataset.synthetic else None], ...),
        train=section("train", TrainSettings),
        infer=section("infer", InferOptions),
    )
