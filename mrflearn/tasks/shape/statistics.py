"""All that the model takes from the training set before any weight is learned."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_type_hints

import numpy as np

from mrflearn.runtime.errors import InputError
from mrflearn.tasks.shape.canvas import Canvas, mean_side
from mrflearn.tasks.shape.evidence import Evidence
from mrflearn.tasks.shape.geometry import procrustes, radius, signed_area
from mrflearn.tasks.shape.outline import Outline, choose_controls
from mrflearn.tasks.shape.pose import Poses, pose_of
from mrflearn.tasks.shape.prior import Prior
from mrflearn.tasks.shape.profiles import Profiles, pyramid
from mrflearn.tasks.shape.regions import Regions
from mrflearn.tasks.shape.sample import Sample


class Images(NamedTuple):
    """How many training images there were, their channels, and the objects' radius over their mean side."""

    total: np.ndarray
    channels: np.ndarray
    relative_radius: np.ndarray

    def canvas(self, image: np.ndarray) -> Canvas:
        return Canvas.of(image, float(self.relative_radius), int(self.channels))


class Statistics(NamedTuple):
    images: Images
    outline: Outline
    prior: Prior
    regions: Regions
    profiles: Profiles
    poses: Poses

    @classmethod
    def fit(cls, samples: Sequence[Sample], control_points: int | Sequence[int]) -> "Statistics":
        own = [(sample.name, sample.image.shape, sample.truth) for sample in samples]
        names, sizes, outlines = zip(*sorted(own, key=lambda row: row[0]), strict=True)
        shapes = _corresponding(names, outlines)
        controls = _controls(shapes, control_points)
        outline = Outline.fit(procrustes(shapes)[0], controls)
        aligned, factors = procrustes(shapes[:, controls])
        poses = np.array(list(map(pose_of, shapes[:, controls].mean(axis=1), factors, sizes)))
        images = Images(
            np.array(len(shapes)),
            np.array(3 if all(len(size) == 3 for size in sizes) else 1),
            np.exp(np.log(radius(shapes[:, controls]) / list(map(mean_side, sizes))).mean()),
        )

        def outlined() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for sample in samples:
                canvas = images.canvas(sample.image)
                yield canvas.pixels, canvas.from_image(sample.truth)

        regions = Regions.fit(outlined(), int(images.channels))
        pyramids = (
            (pyramid(pixels, regions.likeness(pixels)), truth[controls]) for pixels, truth in outlined()
        )
        profiles = Profiles.fit(pyramids, outline.knots)
        seen = (
            (Evidence(pixels, outline, regions, profiles), truth[controls]) for pixels, truth in outlined()
        )
        return cls(images, outline, Prior.fit(aligned), regions, profiles, Poses.fit(aligned, poses, seen))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Statistics":
        parts = get_type_hints(cls).items()
        return cls(*(kind(*(arrays[f"{name}.{field}"] for field in kind._fields)) for name, kind in parts))

    def arrays(self) -> dict[str, np.ndarray]:
        parts = self._asdict().items()
        return {
            f"{name}.{field}": np.asarray(a) for name, part in parts for field, a in part._asdict().items()
        }

    def evidence(self, pixels: np.ndarray) -> Evidence:
        return Evidence(pixels, self.outline, self.regions, self.profiles)


def _corresponding(names: Sequence[str], outlines: Sequence[np.ndarray]) -> np.ndarray:
    """The outlines as one array [n, P], if their landmarks can stand for the same places."""
    for name, outline in zip(names, outlines, strict=True):
        if len(outline) != len(outlines[0]):
            raise InputError(
                f"the landmarks of {name} are {len(outline)} points, but those of {names[0]} are "
                f"{len(outlines[0])}. Mark the same places, in the same order, in every training image."
            )
        if signed_area(outline) * signed_area(outlines[0]) < 0:
            raise InputError(
                f"the landmarks of {name} and {names[0]} run round the object in opposite directions. "
                "Reverse one list, or flip the image if it shows a mirrored object."
            )
    return np.array(outlines)


def _controls(shapes: np.ndarray, wanted: int | Sequence[int]) -> np.ndarray:
    # A landmark that always repeats the one before it, as when a file closes its polygon, adds nothing.
    distinct = np.flatnonzero((shapes != np.roll(shapes, 1, axis=1)).any(axis=0))
    if isinstance(wanted, int):
        return distinct[choose_controls(procrustes(shapes[:, distinct])[0], wanted)]
    if max(wanted) >= shapes.shape[1]:
        raise InputError(
            f"model.control_points lists landmark {max(wanted)}, but the outlines have {shapes.shape[1]}, "
            f"numbered 0 to {shapes.shape[1] - 1}."
        )
    if not radius(shapes[:, wanted]).all():
        raise InputError("model.control_points lists landmarks that all lie in one place. Choose others.")
    return np.sort(wanted)
