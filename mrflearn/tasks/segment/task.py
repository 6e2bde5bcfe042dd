"""What both energies of segmentation share: the keys, the checks of a sample, and the results."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from mrflearn.io.entries import Entry, Samples
from mrflearn.learning.losses import UNKNOWN
from mrflearn.learning.regularizers import Constraint
from mrflearn.runtime.errors import InputError, warn
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import Prediction, Score
from mrflearn.tasks.classes import Pairwise
from mrflearn.tasks.grid import GridTask
from mrflearn.tasks.pictures import CHANGES, Panel, draw_tables
from mrflearn.tasks.segment import reading, results, writing
from mrflearn.tasks.segment.checks import Codings, check_image, codings_of, require_alike, truth_of
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.scene import Scene, with_classes
from mrflearn.tasks.segment.synthetic import SegmentData, make_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SegmentOptions(FileOptions):
    """Labelling the pixels of images, or the voxels of volumes."""

    AT_PREDICTION = (*FileOptions.READING, "classes", "max_size", "confidence")
    USUAL = ("classes", "ignore", "confidence")

    energy: Annotated[Literal["refine", "grid"], Name] | None = None
    """`refine` chooses among each pixel's few best classes, and starts from the shipped weights. `grid` has
    every class, and edges. Default: `refine` with scores, unless one of the grid's keys is set: those from
    `neighbours` to `max_size`."""
    shared: bool = False
    """Whether `refine` learns only weights that all classes share. They take any classes and any images."""
    start: Annotated[Literal["shipped", "scores"], Name] = "shipped"
    """What `refine` starts from and is drawn towards: the `shipped` weights, or the `scores` as they are."""
    intensity: Annotated[Literal["colour", "relative"], Name] | None = None
    """`colour` takes pixels as shares of white. `relative` scales each image's channels by their own range.
    Default: `colour` for grey and RGB pictures whose white is known, and otherwise `relative`."""
    neighbours: int | None = None
    """4 or 8 for images, and 6, 18 or 26 for volumes. Default: the fewest."""
    filters: list[Annotated[float, Field(gt=0, le=10_000)]] | None = Field(None, max_length=8)
    """The widths, in cells, of the edge-aware filters of the scores. Default: up to three that suit the
    training images. `[]` leaves a plain grid, with neither filters nor appearance."""
    pairwise: Pairwise | None = None
    """The compatibilities of neighbours: one cost for differing classes (`potts`), one for each unordered
    pair (`symmetric`), or one for each ordered pair (`full`). Default: `symmetric` with filtered scores of
    3 to 16 classes and no `constraint`, and otherwise `potts`."""
    constraint: Constraint = "none"
    """The constraint on the weights of edges and superpixels."""
    reach: NonNegativeInt | None = None
    """Cells this far apart are also joined, by how alike their colours are. 0 joins none. Default: 5 without
    scores, and 0 with them."""
    superpixels: list[Annotated[int, Field(ge=2)]] = Field([])
    """For each layer of Pⁿ Potts cliques, the width of its superpixels in cells."""
    max_size: PositiveInt | None = None
    """Larger images are labelled in cells, this many along the longer side. Default: 128 without scores,
    and a cell for each pixel with them."""
    confidence: bool = False
    """Whether prediction also writes class probabilities and a map of confidence."""

    @property
    def grid_keys(self) -> list[str]:
        """Those that are set, of the keys that only the grid has."""
        keys = "neighbours", "filters", "pairwise", "constraint", "reach", "superpixels", "max_size"
        return [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]

    @property
    def asks_to_refine(self) -> bool:
        return self.energy == "refine" or self.shared or self.start != "shipped"

    @model_validator(mode="after")
    def _has_a_grid(self) -> Self:
        if self.neighbours not in (None, 4, 8, 6, 18, 26):
            raise ValueError("neighbours must be 4 or 8 for images, and 6, 18 or 26 for volumes")
        if self.asks_to_refine and (other := [*self.grid_keys, *["energy: grid"] * (self.energy == "grid")]):
            raise ValueError(
                f"{other[0]} is for the grid, and energy: refine, shared and start are not. Remove one"
            )
        return self


@dataclass(frozen=True, kw_only=True)
class Form(Codings):
    """The samples that a model is for. Weights that take any have 0 for each number."""

    CALIBRATED: ClassVar[tuple[str, ...]] = ("temperature",)

    labels: int = 0
    dimensions: int = 0
    channels: int = 0
    colour: bool = False  # Whether they are pictures whose white is known.
    scores: bool = True
    temperature: float = 1.0  # Of the probabilities.


Stats = TypeVar("Stats", bound=Form)
Shapes = Sequence[tuple[int, ...]]


class SegmentTask(GridTask[SegmentOptions, Scene, Stats]):
    """Labelling the pixels of images, from a network's scores or from the image alone.

    With `model.confidence`, a prediction's extras are `probabilities` [*shape, L] and `confidence` [*shape].
    """

    options_type = SegmentOptions
    source_type = reading.SOURCE_TYPE | list[reading.SOURCE_TYPE]  # type: ignore[valid-type]
    layout = (
        "A folder with images/, masks/ and perhaps scores/, whose files pair by name; or a folder or pattern "
        "for each of the three; or a list of such sets."
    )
    synthetic = (SegmentData, make_data)
    main_metric = ("miou", +1)
    traded_metrics = ("accuracy", "miou")
    headline = {
        "miou": ("mean IoU", "{:.1%}"),
        "boundary_iou": ("boundary IoU", "{:.1%}"),
        "accuracy": ("accuracy", "{:.1%}"),
        "foreground_dice": ("Dice", "{:.1%}"),
    }
    baseline_name = "the scores alone"
    # Filtered scores need neither weights nor energies to the last digit. Further rounds wear down
    # thin objects in the holes of the masks.
    defaults: Mapping[str, Mapping[str, Any]] = {
        "train": {"method": "auto", "mu": 1.0, "tolerance": 0.01, "rounds": 1},
        "infer": {"tolerance": 0.2},
    }

    def __init__(self, options: SegmentOptions, statistics: Stats | None = None) -> None:
        super().__init__(options, statistics)
        if statistics and statistics.dimensions == 3:
            self.main_metric = ("foreground_dice", +1)  # type: ignore[misc]

    def find(self, source: Any, root: Path, truth: bool) -> list[Entry]:
        if not isinstance(source, list):
            return reading.find(self.options, source, root, truth)
        sets = (reading.find(self.options, one, root, truth) for one in source)
        return [replace(e, name=f"{i}-{e.name}") for i, entries in enumerate(sets, 1) for e in entries]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return reading.from_paths(self.options, paths)

    def load(self, entry: Entry) -> Scene:
        return reading.load(self.options, entry, self.statistics.coding if self.is_prepared else None)

    def class_names(self) -> Sequence[str]:
        return self.options.class_names(self.statistics.labels)

    def validate(self, sample: Scene) -> None:
        form = self.statistics
        if form.dimensions:
            check_image(sample, form.dimensions, form.channels, form.colour)
        require_alike(sample, form)
        if sample.known is not None and sample.known.max() >= form.labels > 0:
            raise InputError(
                f"{sample.origin['known']}: holds the class {sample.known.max()}, but the model's are 0 to "
                f"{form.labels - 1}. Mark free pixels with -1 or 255."
            )
        if form.scores and sample.scores is None:
            raise _no_scores(sample.origin["image"], "the model was trained with them")
        if sample.scores is not None and not form.scores:
            warn(
                "some images have scores, which are not used: the model was trained without. Train it with "
                "scores."
            )
        found = 0 if sample.scores is None else sample.scores.shape[-1]
        if form.scores and form.labels and (found > form.labels if sample.hard else found != form.labels):
            raise InputError(
                f"{sample.origin['scores']}: has scores for {found} classes, but the model has "
                f"{form.labels}. Save one score for each pixel and class."
            )

    def score(self, sample: Scene, prediction: Prediction, w: np.ndarray | None = None) -> Score:
        truth, labels = self._truth(sample), prediction.values
        count = (self.is_prepared and self.statistics.labels) or self.options.stated_labels
        counts = results.counts(truth, labels, count or sample.labels_needed())
        if not (found := results.figures(self.options, [counts])):
            return Score({}, counts)
        row = {"accuracy": found["accuracy"]}
        if w is not None:
            alone = self._without_cliques(sample, w, labels)
            row["unary_accuracy"] = float(np.mean((alone == truth)[truth != UNKNOWN]))
        row["iou"] = found["miou"]
        row |= {name: found[name] for name in ("foreground_dice", "boundary_iou") if name in found}
        return Score(row, counts)

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        return results.figures(self.options, [score.counts for score in scores])

    def baseline(self, sample: Scene, w: np.ndarray | None) -> Prediction | None:
        return None if sample.scores is None else Prediction(results.scores_alone(sample))

    def outputs(self, entry: Entry) -> Sequence[str]:
        return writing.outputs(entry, self.options.confidence)

    def write(self, sample: Scene, prediction: Prediction, folder: Path, name: str) -> None:
        writing.write(self.options, sample, prediction, folder, name)

    def read(self, sample: Scene, folder: Path, name: str) -> Prediction:
        return writing.read(self.options, sample, folder, name)

    def pictures(self, sample: Scene, prediction: Prediction) -> dict[str, np.ndarray]:
        truth = None if sample.truth is None else self._truth(sample)
        return results.views(self.options, sample, prediction.values, truth)

    def legend(self, metrics: dict[str, Any]) -> list[dict[str, Sequence[int]]]:
        form = self.statistics if self.is_prepared else Form()
        names = self.options.class_names(max(len(metrics.get("iou", ())), form.labels))
        colours = writing.coloured(self.options, np.arange(UNKNOWN, len(names))).tolist()
        key = dict(zip(names, colours[1:], strict=True)) | {"(ignored)": colours[0]}
        return [key, *[dict(CHANGES)] * form.scores]

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        learned = {name: w[at] for name, at in self.positions.items()}
        draw_tables(figure, self._panels(learned, self.class_names()))

    @abstractmethod
    def _panels(self, learned: dict[str, np.ndarray], names: Sequence[str]) -> list[Panel]:
        """Tables of each block's weights, given the classes' names."""

    def _without_cliques(self, sample: Scene, w: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The labels of the unaries alone, given those of the whole energy."""
        return labels

    def _truth(self, sample: Scene) -> np.ndarray:
        return truth_of(self.options, sample, self.statistics if self.is_prepared else None)

    def _seen(self, sample: Scene) -> Scene:
        """The sample as the energy takes it: with scores for each of its classes, or with none."""
        if sample.scores is None or not self.statistics.scores:
            return replace(sample, scores=None)
        return replace(sample, scores=with_classes(sample.scores, self.statistics.labels))


def form_of(options: SegmentOptions, samples: Sequence[Scene]) -> tuple[Form, Shapes]:
    """That of a training set, and the shape of each sample."""
    facts: dict[int, tuple[Any, ...]] = {}

    def noted(i: int) -> Scene:  # Reading is much of the training, so one visit serves both.
        s = samples[i]
        unscored = s.origin["image"] if s.scores is None else None
        facts[i] = s.labels_needed(), s.shape, s.image.shape[-1], s.white is not None, unscored
        return s

    codings = codings_of(Samples(range(len(samples)), noted))
    labels, shapes, channels, are_pictures, unscored = zip(*(facts[i] for i in sorted(facts)), strict=True)
    scores = None in unscored or options.asks_to_refine
    if scores and (missing := next(filter(None, unscored), None)):
        raise _no_scores(missing, "others have" if None in unscored else "model.energy: refine needs them")
    dimensions, depth = Counter(zip(map(len, shapes), channels, strict=True)).most_common(1)[0][0]
    colour = options.intensity == "colour" if options.intensity else all(are_pictures)
    count, depth = options.stated_labels or max(labels), 3 if colour else depth
    form = Form(**codings, labels=count, dimensions=dimensions, channels=depth, colour=colour, scores=scores)
    return form, shapes


def _no_scores(image: object, reason: str) -> InputError:
    return InputError(
        f"{image}: has no scores, but {reason}. Add a folder scores/ beside the folder images/, or give "
        "`scores` with the images."
    )
