"""Labelling the pixels of images, from a network's scores or from the image alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Entry, Samples
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block, positions
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks import pictures
from mrflearn.tasks.base import Model, Prediction, Region, Size
from mrflearn.tasks.grid import GridTask
from mrflearn.tasks.segment import reading, refiner, results, writing
from mrflearn.tasks.segment.checks import check_image, codings_of, require_alike, truth_of
from mrflearn.tasks.segment.energy import Form, SegmentEnergy
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import Scene, with_classes
from mrflearn.tasks.segment.synthetic import SegmentData, make_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class _Stored(Form):
    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Any:
        """The record of whichever energy stored these arrays."""
        if "centre" in arrays:
            return refiner.RefinerStatistics.of(arrays)
        from mrflearn.tasks.segment.field import FieldStatistics

        return FieldStatistics.of(arrays)


class SegmentTask(GridTask[SegmentOptions, Scene, Form]):
    """The grid energy is imported only when it is used, since `refine` should start without the solvers."""

    options_type = SegmentOptions
    statistics_type = _Stored
    source_type = reading.SOURCE_TYPE | list[reading.SOURCE_TYPE]  # type: ignore[valid-type]
    layout = (
        "A folder with images/, masks/ and perhaps scores/, whose files pair by name; or a folder or pattern "
        "for each of the three; or a list of such sets."
    )
    synthetic = (SegmentData, make_data)
    main_metric = ("miou", +1)
    traded_metrics = ("accuracy", "miou")
    headline = {  # noqa: RUF012
        "miou": ("mean IoU", "{:.1%}"),
        "boundary_iou": ("boundary IoU", "{:.1%}"),
        "accuracy": ("accuracy", "{:.1%}"),
        "foreground_dice": ("Dice", "{:.1%}"),
    }
    baseline_name = "the scores alone"

    def __init__(self, options: SegmentOptions, statistics: Form | None = None) -> None:
        super().__init__(options, statistics)
        if statistics and statistics.dimensions == 3:
            self.main_metric = ("foreground_dice", +1)  # type: ignore[misc]

    @classmethod
    def defaults(cls, options: SegmentOptions) -> Mapping[str, Mapping[str, Any]]:
        if options.filters == []:
            return {"train": {"mu": 1.0}}
        # Filtered scores need neither weights nor energies to the last digit. Further rounds wear down
        # thin objects in the holes of the masks.
        train = {"method": "auto", "mu": 1.0, "tolerance": 0.01, "rounds": 1}
        return {"train": train, "infer": {"tolerance": 0.2}}

    def find(self, source: Any, root: Path, truth: bool) -> list[Entry]:
        if not isinstance(source, list):
            return reading.find(self.options, source, root, truth)
        sets = (reading.find(self.options, one, root, truth) for one in source)
        return [replace(e, name=f"{i}-{e.name}") for i, entries in enumerate(sets, 1) for e in entries]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return reading.from_paths(self.options, paths)

    def load(self, entry: Entry) -> Scene:
        return reading.load(self.options, entry, self.statistics.coding if self.is_prepared else None)

    @classmethod
    def prepare(cls, options: SegmentOptions, samples: Sequence[Scene]) -> Self:
        facts: dict[int, tuple[Any, ...]] = {}

        def noted(i: int) -> Scene:  # Reading is much of the training, so one visit serves both.
            s = samples[i]
            unscored = s.origin["image"] if s.scores is None else None
            facts[i] = s.labels_needed(), s.shape, s.image.shape[-1], s.white is not None, unscored
            return s

        form = codings_of(Samples(range(len(samples)), noted))
        labels, shapes, channels, pictures, unscored = zip(
            *(facts[i] for i in range(len(samples))), strict=True
        )
        dimensions, depth = Counter(zip(map(len, shapes), channels, strict=True)).most_common(1)[0][0]
        colour = options.intensity == "colour" if options.intensity else all(pictures)
        form |= {
            "labels": options.stated_labels or max(labels),
            "dimensions": dimensions,
            "channels": 3 if colour else depth,
            "colour": colour,
            "scores": None in unscored or options.asks_to_refine,
        }
        if form["scores"] and (missing := [image for image in unscored if image]):
            raise _no_scores(
                missing[0], "model.energy: refine needs them" if options.asks_to_refine else "others have"
            )
        if form["scores"] and options.energy != "grid" and not options.grid_keys:
            return cls(options, refiner.fit_statistics(options, len(samples), form))
        from mrflearn.tasks.segment import field

        return cls(options, field.fit_statistics(options, samples, shapes, form))

    @cached_property
    def energy(self) -> SegmentEnergy[Any]:
        if isinstance(self.statistics, refiner.RefinerStatistics):
            if self.options.max_size:
                raise InputError(
                    "model.max_size is for the grid energy. These weights work in tiles, at any size, so "
                    "leave it out."
                )
            return refiner.Refiner(self.options, self.statistics)
        from mrflearn.tasks.segment.field import Field, FieldStatistics

        assert isinstance(self.statistics, FieldStatistics)
        return Field(self.options, self.statistics)

    def blocks(self) -> list[Block]:
        return self.energy.blocks()

    def class_names(self) -> Sequence[str]:
        """The shared weights serve a class that training never shows."""
        is_refiner = isinstance(self.energy, refiner.Refiner)
        return () if is_refiner else self.options.class_names(self.statistics.labels)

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

    def size(self, sample: Scene) -> Size:
        return self.energy.size(self._seen(sample))

    def hard_examples(self, sample: Scene) -> np.ndarray:
        return self.energy.hard_examples(self._seen(sample))

    def most_nodes(self) -> int | None:
        return self.energy.windows(self.statistics.dimensions)[0]

    def window_size(self, dimensions: int) -> list[int]:
        return self.energy.windows(dimensions)[1] or super().window_size(dimensions)

    def examples(self, sample: Scene, regions: Sequence[Region] | None = None) -> Iterable[Example]:
        return self.energy.examples(self._seen(sample), regions)

    def predict(self, sample: Scene, w: np.ndarray, options: InferOptions) -> Prediction:
        return self.energy.predict(self._seen(sample), [w], options)[0]

    def calibrate(self, samples: Sequence[Scene], w: np.ndarray, options: InferOptions) -> Self:
        return self.having(
            **self.energy.calibrated(Samples(range(len(samples)), lambda i: self._seen(samples[i])), w)
        )

    def score(self, sample: Scene, prediction: Prediction, w: np.ndarray | None) -> dict[str, float]:
        if not (found := self.metrics([self.counts(sample, prediction)])):
            return {}
        row = {"accuracy": found["accuracy"]}
        if w is not None:
            truth, alone = (
                self._truth(sample),
                self.energy.without_cliques(self._seen(sample), w, prediction.values),
            )
            row["unary_accuracy"] = float(np.mean((alone == truth)[truth != UNKNOWN]))
        row["iou"] = found["miou"]
        return row | {name: found[name] for name in ("foreground_dice", "boundary_iou") if name in found}

    def counts(self, sample: Scene, prediction: Prediction) -> results.Counts:
        count = (self.is_prepared and self.statistics.labels) or self.options.stated_labels
        return results.counts(self._truth(sample), prediction.values, count or sample.labels_needed())

    def counts_of(self, sample: Scene, models: Sequence[Model]) -> list[Any]:
        """Calibration moves no label, so the models differ only in w."""
        energy = type(self)(self.options.model_copy(update={"confidence": False}), self.statistics).energy
        predictions = energy.predict(self._seen(sample), [model.w for model in models], models[0].infer)
        return [self.counts(sample, prediction) for prediction in predictions]

    def metrics(self, counts: Sequence[results.Counts]) -> dict[str, Any]:
        return results.figures(self.options, counts)

    def baseline(self, sample: Scene, w: np.ndarray | None) -> Prediction | None:
        return None if sample.scores is None else Prediction(results.scores_alone(sample))

    def describe(self, figures: Sequence[Mapping[str, float]]) -> str:
        shares = [own["in_doubt"] for own in figures if "in_doubt" in own]
        return f"The scores left {np.mean(shares):.0%} of the pixels in doubt." if shares else ""

    def outputs(self, entry: Entry) -> Sequence[str]:
        return writing.outputs(entry, self.options.confidence)

    def write(self, sample: Scene, prediction: Prediction, folder: Path, name: str) -> None:
        writing.write(self.options, sample, prediction, folder, name)

    def read(self, sample: Scene, folder: Path, name: str) -> Prediction:
        return writing.read(self.options, sample, folder, name)

    def pictures(self, sample: Scene, prediction: Prediction, w: np.ndarray | None) -> dict[str, np.ndarray]:
        truth = None if sample.truth is None else self._truth(sample)
        return results.views(self.options, sample, prediction.values, truth)

    def legend(self, metrics: dict[str, Any]) -> list[dict[str, Sequence[int]]]:
        form = self.statistics if self.is_prepared else Form()
        names = self.options.class_names(max(len(metrics.get("iou", ())), form.labels))
        colours = writing.coloured(self.options, np.arange(UNKNOWN, len(names))).tolist()
        key = dict(zip(names, colours[1:], strict=True)) | {"(ignored)": colours[0]}
        return [key, *[dict(pictures.CHANGES)] * form.scores]

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        learned = {name: w[at] for name, at in positions(self.blocks()).items()}
        names = self.options.class_names(self.statistics.labels)
        pictures.draw_tables(figure, self.energy.panels(learned, names))

    def _truth(self, sample: Scene) -> np.ndarray:
        return truth_of(self.options, sample, self.statistics if self.is_prepared else None)

    def _seen(self, sample: Scene) -> Scene:
        """The sample as the energy takes it: with scores for each of its classes, or with none."""
        if sample.scores is None or not self.statistics.scores:
            return replace(sample, scores=None)
        return replace(sample, scores=with_classes(sample.scores, self.statistics.labels))


def _no_scores(image: object, reason: str) -> InputError:
    return InputError(
        f"{image}: has no scores, but {reason}. Add a folder scores/ beside the folder images/, or give "
        "`scores` with the images."
    )
