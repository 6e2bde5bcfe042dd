"""The shape model, which is a reconstruction: see docs/shape.md."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator

from mrflearn.inference.options import InferOptions
from mrflearn.io.entries import Entry, Role, distinct
from mrflearn.io.folders import IMAGE_SUFFIXES
from mrflearn.io.images import write_png
from mrflearn.io.landmarks import LANDMARK_SUFFIXES, read_landmarks, write_landmarks
from mrflearn.learning.losses import Example
from mrflearn.learning.regularizers import Block
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Name
from mrflearn.tasks.base import ModelOptions, Prediction, Score, Size, Task
from mrflearn.tasks.calibration import fit_factor, scaled
from mrflearn.tasks.shape import graphs
from mrflearn.tasks.shape.evidence import Evidence
from mrflearn.tasks.shape.geometry import dice, fill, to_complex, to_xy
from mrflearn.tasks.shape.samples import ShapeSample, check_agreement, read_sample
from mrflearn.tasks.shape.statistics import ShapeStatistics, pose_of
from mrflearn.tasks.shape.synthetic import SyntheticShapes, write_shapes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The triplets grow with the cube of this.
_MOST_CONTROL_POINTS = 40
_STIFFNESSES = (1.0, 4.0, 16.0, 32.0, 64.0)
_USUAL_STIFFNESS = 16.0  # Where the search starts, and what holds until it is made.
# The prior knows the training shapes better than new ones, so a small gain is no reason to move.
_LEAST_GAIN = 0.02
# Refinement takes time in proportion to the triplets, so a dense prior is calibrated on fewer views.
_MOST_VIEWS, _TRIPLETS_IN_ALL_VIEWS = 12, 1800
_PREDICTED, _TRUE = (255, 214, 0), (0, 200, 255)


class ShapeOptions(ModelOptions):
    """An outline of control points, with a clique on every three of them."""

    AT_PREDICTION = ("candidates", "rounds", "stiffness")
    USUAL = ("control_points",)

    control_points: int | list[NonNegativeInt] = 24
    """How many landmarks to choose as control points (3 to 40), or a list of them, counted from 0."""
    candidates: Annotated[int, Field(ge=4, le=32)] = 24
    """The positions that a control point chooses among in each round of prediction."""
    rounds: Annotated[int, Field(ge=1, le=100)] = 3
    """The rounds of prediction at each of the three levels of detail."""
    stiffness: NonNegativeFloat | Annotated[Literal["auto"], Name] = "auto"
    """The weight of the prior against the image, which makes up for how far l1 has shrunk the triplets.
    `auto` chooses it after training, on the validation or training images. A number sets it by hand, and
    first adds their mean to the weights of the surviving triplets."""
    constraint: Annotated[Literal["nonnegative"], Name] = "nonnegative"
    """The constraint on the weights. A negative one would reward an unlikely shape, so there is no other."""

    @field_validator("control_points")
    @classmethod
    def _usable(cls, value: int | list[int]) -> int | list[int]:
        if isinstance(value, list) and len(set(value)) < len(value):
            raise ValueError("lists a landmark twice")
        if not 3 <= (value if isinstance(value, int) else len(value)) <= _MOST_CONTROL_POINTS:
            raise ValueError(f"needs 3 to {_MOST_CONTROL_POINTS} control points")
        return value


class ShapeTask(Task[ShapeOptions, ShapeSample, ShapeStatistics]):
    """A prediction's `values` are the x and y of all landmarks, [P, 2]."""

    options_type, statistics_type = ShapeOptions, ShapeStatistics
    roles = {
        "image": Role("images", IMAGE_SUFFIXES),
        "landmarks": Role("landmarks", LANDMARK_SUFFIXES),
        "start": Role("starts", (".yaml", ".yml"), required=False, partial=True),
    }
    truth_role = "landmarks"
    layout = "A folder with images/, landmarks/ and perhaps starts/, or a pattern for each of those."
    synthetic = (SyntheticShapes, write_shapes)
    main_metric = ("dice", +1)
    headline = {"dice": ("Dice", "{:.3f}"), "point_error": ("landmarks off by", "{:.1f} px")}
    defaults = {"train": {"regularizer": "l1", "mu": 2200.0, "epochs": 500}}

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        """A folder that has images/ may also have starts/."""
        entries = []
        for path in paths:
            is_source = (path / "images").is_dir()
            entries += self.find(".", path, truth=False) if is_source else super().from_paths([path])
        return distinct(entries)

    def load(self, entry: Entry) -> ShapeSample:
        return read_sample(entry)

    @classmethod
    def prepare(cls, options: ShapeOptions, samples: Sequence[ShapeSample]) -> Self:
        check_agreement(samples)
        return cls(options, ShapeStatistics.fit(samples, options.control_points))

    def blocks(self) -> list[Block]:
        return graphs.weight_blocks(len(self.statistics.prior.triplets))

    def validate(self, sample: ShapeSample) -> None:
        if sample.landmarks is None:
            return
        if len(sample.landmarks) != (expected := len(self.statistics.outline.places)):
            raise InputError(
                f"the landmarks of {sample.name} are {len(sample.landmarks)} points, but those in training "
                f"are {expected}. Mark the same places, in the same order, in every image."
            )
        check_agreement([sample])

    def size(self, sample: ShapeSample) -> Size:
        return graphs.training_size(self.statistics)

    def examples(self, sample: ShapeSample) -> Iterable[Example]:
        return graphs.training_examples(self.statistics, sample)

    def predict(self, sample: ShapeSample, w: np.ndarray, options: InferOptions) -> Prediction:
        canvas = self.statistics.images.canvas(sample.image)
        evidence = self.statistics.evidence(canvas.pixels)
        points = self._refine(evidence, self._start(sample, evidence), self.stiffened(w), options)
        return Prediction(to_xy(canvas.to_image(self.statistics.outline.complete(points))))

    def calibrate(self, samples: Sequence[ShapeSample], w: np.ndarray, options: InferOptions) -> Self:
        """Choose the stiffness that puts the control points nearest to the truth.

        The views are partly hidden, as in training. On whole images that the data terms were fitted to,
        the prior would have nothing to do.
        """
        if self.options.stiffness != "auto":
            return self
        statistics, rng, views = self.statistics, np.random.default_rng(0), []
        survivors = int(np.count_nonzero(self.triplet_weights(w))) or 1
        count = int(np.clip(_TRIPLETS_IN_ALL_VIEWS // survivors, 1, min(_MOST_VIEWS, 2 * len(samples))))
        for i in range(count):
            sample = samples[i * len(samples) // count]
            canvas = statistics.images.canvas(sample.image)
            truth = canvas.from_image(sample.truth[statistics.outline.controls])
            evidence = statistics.evidence(graphs.random_view(canvas.pixels, truth, rng)[0])
            views.append((evidence, self._start(sample, evidence), truth))

        def error(stiffness: float) -> float:
            stiff = scaled(w, self.positions["triplets"], stiffness)
            errors = threads.each(
                lambda view: np.abs(self._refine(view[0], view[1], stiff, options) - view[2]).mean(), views
            )
            # In a geometric mean, a view in which the object was missed counts no more than the others.
            return float(np.exp(np.log(np.add(errors, 1e-9)).mean()))

        return self.having(stiffness=fit_factor(error, _STIFFNESSES, _USUAL_STIFFNESS, _LEAST_GAIN))

    def triplet_weights(self, w: np.ndarray) -> np.ndarray:
        """A view of them."""
        return w[: len(self.statistics.prior.triplets)]

    def stiffened(self, w: np.ndarray) -> np.ndarray:
        """The weights of the energy that prediction minimises."""
        stated, fitted = self.options.stiffness, self.statistics.stiffness
        if stated == "auto" and fitted is not None:
            return scaled(w, self.positions["triplets"], fitted)
        survivors = np.flatnonzero(self.triplet_weights(w))
        w = scaled(w, self.positions["triplets"], _USUAL_STIFFNESS if stated == "auto" else stated)
        triplets = self.triplet_weights(w)
        triplets[survivors] += triplets[survivors].sum() / max(len(survivors), 1)
        return w

    def _start(self, sample: ShapeSample, evidence: Evidence) -> np.ndarray:
        """The control points [K] that refinement starts from."""
        poses, given = self.statistics.poses, None
        if start := sample.start:
            turn = np.exp(1j * np.radians(start.angle))
            given = pose_of(complex(start.x, start.y), turn, sample.image.shape)
            given[2] = poses.centre[2] + np.log(start.scale)
        return poses.search(evidence, given)

    def _refine(
        self, evidence: Evidence, start: np.ndarray, w: np.ndarray, infer: InferOptions
    ) -> np.ndarray:
        prior, options = self.statistics.prior, self.options
        return graphs.refine(prior, evidence, start, w, options.candidates, options.rounds, infer)

    def score(self, sample: ShapeSample, prediction: Prediction, w: np.ndarray | None = None) -> Score:
        outline, truth, size = to_complex(prediction.values), sample.truth, sample.image.shape
        row = {
            "dice": dice(fill(outline, size), fill(truth, size)),
            "point_error": float(np.abs(outline - truth).mean()),
        }
        if w is not None:
            row["nonzero_triplets"] = float(np.mean(self.triplet_weights(w) != 0))
        return Score(row)

    def outputs(self, entry: Entry) -> Sequence[str]:
        return ["{}.csv", "{}.png", "{}.overlay.png"]

    def write(self, sample: ShapeSample, prediction: Prediction, folder: Path, name: str) -> None:
        outline = to_complex(prediction.values)
        dots = outline[self.statistics.outline.controls] if self.is_prepared else outline
        write_landmarks(folder / f"{name}.csv", prediction.values)
        write_png(folder / f"{name}.png", fill(outline, sample.image.shape))
        write_png(folder / f"{name}.overlay.png", _overlay(sample.image, outline, dots, _PREDICTED))

    def read(self, sample: ShapeSample, folder: Path, name: str) -> Prediction:
        points = read_landmarks(path := folder / f"{name}.csv")
        if sample.landmarks is not None and len(points) != len(sample.landmarks):
            raise InputError(
                f"{path}: has {len(points)} points, but the landmarks of {sample.name} are "
                f"{len(sample.landmarks)}. Mark the same places as in the training images."
            )
        return Prediction(points)

    def pictures(self, sample: ShapeSample, prediction: Prediction) -> dict[str, np.ndarray]:
        image, outline = sample.image, to_complex(prediction.values)
        shown = {"input": _in_colour(image), "prediction": _overlay(image, outline, outline, _PREDICTED)}
        if (truth := sample.landmarks) is not None:
            shown["truth"] = _overlay(image, truth, truth, _TRUE)
            predicted, true = fill(outline, image.shape), fill(truth, image.shape)
            shown["error"] = error = _in_colour(image) // 2
            error[predicted & ~true], error[true & ~predicted] = _PREDICTED, _TRUE
        return shown

    def plot_weights(self, w: np.ndarray, figure: "Figure") -> None:
        """The triplets whose weights are not zero, on the mean shape, the heaviest on top."""
        from matplotlib.collections import LineCollection

        points, weights = self.statistics.poses.mean, self.triplet_weights(w)
        outline, kept = self.statistics.outline.complete(points), np.count_nonzero(weights)
        order = np.argsort(weights)[len(weights) - kept :]
        corners = to_xy(points[self.statistics.prior.triplets[order][:, [0, 1, 2, 0]]])
        widths = 0.4 + 1.8 * weights[order] / (weights.max() or 1)
        lines = LineCollection([*corners], array=weights[order], cmap="viridis_r", lw=widths, alpha=0.8)
        axes = figure.add_subplot(aspect="equal")
        axes.fill(outline.real, outline.imag, facecolor="0.92", edgecolor="0.4")
        axes.add_collection(lines)
        axes.plot(points.real, points.imag, "o", color="black", markersize=4)
        axes.set_title(f"{kept:,} of {len(weights):,} triplets survive ({kept / len(weights):.1%})")
        axes.invert_yaxis()
        axes.set_axis_off()
        figure.colorbar(lines, ax=axes, label="weight", shrink=0.7)


def _in_colour(image: np.ndarray) -> np.ndarray:
    """uint8 [H, W, 3]."""
    return np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)).round().astype(np.uint8)


def _overlay(image: np.ndarray, outline: np.ndarray, dots: np.ndarray, colour: tuple[int, ...]) -> np.ndarray:
    """The image with a closed outline and some dots drawn on it."""
    from PIL import Image, ImageDraw

    picture = Image.fromarray(_in_colour(image))
    pen, width = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 350))
    pen.line(to_xy(np.append(outline, outline[0])).round().ravel().tolist(), colour, width)
    for x, y in to_xy(dots).round():
        pen.ellipse((x - 2 * width, y - 2 * width, x + 2 * width, y + 2 * width), colour)
    return np.asarray(picture)
