"""The results of segmentation."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.learning.regularizers import positions
from mrflearn.tasks import confusion, pictures
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.bridge import Presenter
from mrflearn.tasks.classes import accuracies, pairwise_panels
from mrflearn.tasks.pictures import Panel, draw_tables
from mrflearn.tasks.segment import cliques, writing
from mrflearn.tasks.segment.cells import resized_labels
from mrflearn.tasks.segment.model import Segment
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.slices import slices_through
from mrflearn.tasks.solving import unary_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Tally(NamedTuple):
    matrix: np.ndarray
    is_volume: bool


class SegmentPresenter(Presenter[SegmentOptions, Scene, Segment]):
    main_metric = ("accuracy", +1)
    baseline_name = "the scores alone"

    def write(self, sample: Scene, prediction: Prediction, folder: Path, name: str) -> None:
        writing.write(self.options, sample, prediction, folder, name)

    def read(self, sample: Scene, folder: Path, name: str) -> Prediction:
        return writing.read(self.options, sample, folder, name)

    def baseline(self, sample: Scene) -> Prediction | None:
        return None if sample.scores is None else Prediction(sample.full_scores().argmax(axis=-1))

    def score(self, sample: Scene, prediction: Prediction) -> dict[str, float]:
        unaries_alone = None
        if self.model and self.w is not None:
            cells = unary_labels(self.model.graph_at(sample, self.w), self.w)
            unaries_alone = resized_labels(cells.reshape(self.model.cells(sample)), sample.shape)
        if not (metrics := accuracies(self._truth(sample), prediction.values, unaries_alone)):
            return {}
        matrix = self.tally(sample, prediction).matrix
        metrics["iou"] = float(np.nanmean(confusion.ious(matrix)))
        return metrics | self._foreground(matrix, len(sample.shape) == 3)

    def tally(self, sample: Scene, prediction: Prediction) -> Tally:
        count = self.model.labels if self.model else self.options.stated_labels or sample.labels_needed()
        return Tally(
            confusion.confusion_matrix(self._truth(sample), prediction.values, count), len(sample.shape) == 3
        )

    def total(self, tallies: Sequence[Tally]) -> dict[str, Any]:
        matrix = confusion.summed([tally.matrix for tally in tallies])
        if not matrix.any():
            return {}
        figures = confusion.figures(matrix, self.options.class_names(len(matrix)))
        return figures | self._foreground(matrix, tallies[0].is_volume)

    def improves(self, total: dict[str, Any], other: dict[str, Any]) -> bool:
        """Class weights give up accuracy for mIoU on purpose."""
        return any(total.get(name, np.nan) > other.get(name, np.nan) for name in ("accuracy", "miou"))

    def pictures(self, sample: Scene, prediction: Prediction) -> dict[str, np.ndarray]:
        labels, baseline = prediction.values, self.baseline(sample)
        truth = None if sample.truth is None else self._truth(sample)
        view = slices_through(labels if truth is None else truth, sample.spacing)
        shown, known = view(labels), None if truth is None else view(truth)
        views = {"image": view(sample.picture())}
        views |= {"scores alone": self._coloured(view(baseline.values))} if baseline else {}
        views["result"] = self._coloured(shown)
        views |= {} if known is None else {"truth": self._coloured(known)}
        if baseline:
            views["changed"] = pictures.change_picture(view(baseline.values), shown, known)
        elif known is not None:
            views["error"] = pictures.error_picture(shown != known, known != UNKNOWN)
        return {title: view.framed(picture) for title, picture in views.items()}

    def legend(self, total: dict[str, Any]) -> list[dict[str, Sequence[int]]]:
        count = max(len(total.get("iou", ())), self.model.labels if self.model else 0)
        names = self.options.class_names(count)
        colours = self._coloured(np.arange(UNKNOWN, len(names))).tolist()
        key = dict(zip(names, colours[1:], strict=True)) | {"(ignored)": colours[0]}
        return [key, *[dict(pictures.CHANGES)] * (not self.model or bool(self.model.facts["scores"]))]

    def plot_weights(self, model: Segment, w: np.ndarray, figure: "Figure") -> None:
        learned, names = {name: w[at] for name, at in positions(model.blocks()).items()}, model.class_names()
        looks = model.caution * np.column_stack(
            [learned[name] for name in ("bias", "appearance") if name in learned]
        )
        pairs = learned["pairwise"] * (1 if model.pairwise == "potts" else model.caution)
        panels = [
            Panel("Trust in each source of evidence", learned["trust"][:, None], model.evidence, ""),
            Panel("Cost of each class", looks, names, ["bias", *model.appearance]),
            *pairwise_panels(model.pairwise, model.labels, pairs, [*cliques.EDGE_FEATURES], names),
        ]
        if model.reach:
            panels.append(
                Panel("Cost at a distance", learned["distant"][:, None], [*cliques.DISTANT_FEATURES], "")
            )
        for rewards, width in zip(learned.get("superpixels", ()), self.options.superpixels, strict=True):
            panels.append(
                Panel(f"Reward, superpixels of {width}", rewards, names, cliques.SUPERPIXEL_FEATURES)
            )
        draw_tables(figure, panels)

    def _truth(self, sample: Scene) -> np.ndarray:
        assert sample.truth is not None
        return self.model.truth(sample) if self.model else sample.truth

    def _coloured(self, labels: np.ndarray) -> np.ndarray:
        return writing.coloured(self.options, labels)

    def _foreground(self, matrix: np.ndarray, is_volume: bool) -> dict[str, float]:
        """Where the first class is a background, papers leave it out of the mean Dice."""
        dices = confusion.dices(matrix)[1:]
        has_background = is_volume or self.options.class_names(1)[0].lower() == "background"
        return (
            {"foreground_dice": float(np.nanmean(dices))}
            if has_background and np.isfinite(dices).any()
            else {}
        )


PRESENTER = SegmentPresenter
